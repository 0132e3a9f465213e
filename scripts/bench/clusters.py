"""Starts Quorate and etcd on loopback, and reads what they use."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

QUORATE = os.environ["QUORATE"]
BASE_PORT = int(os.environ.get("BASE_PORT", "17400"))
ETCD_LOAD = Path(__file__).parent / "etcd-load/target/release/etcd-load"
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# The fewest validators that tolerate a fault.
SIZES = {"pbft": 4, "raft": 3, "paxos": 3}

Json = dict[str, Any]
Process = subprocess.Popen[str]


def clean_up_on_signals() -> None:
    """Turns a request to stop into an exception, on whose way out the nodes are stopped too."""
    for kind in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(kind, lambda number, _: sys.exit(128 + number))


def wait_until(
    condition: Callable[[], object], seconds: float = 300, failure: str = "a cluster did not get ready"
) -> None:
    """A node that does not answer yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if condition():
                return
        except OSError:
            pass
        time.sleep(0.02)
    raise TimeoutError(f"{failure} in {seconds:.0f} s")


def get(url: str) -> str:
    with LOOPBACK.open(url, timeout=10) as reply:
        return str(reply.read().decode())


def cpu_seconds(stat: Path) -> float:
    fields = stat.read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def cpu_by_thread(process: Process) -> Counter[str]:
    """Milliseconds; threads that come and go count as `other`."""
    home = Path(f"/proc/{process.pid}")
    used: Counter[str] = Counter()
    for task in home.glob("task/*"):
        try:
            name = (task / "comm").read_text().strip()
            if name in ("intake", "replica", "execution", "workers", "network", "rpc"):
                used[name] += round(1000 * cpu_seconds(task / "stat"))
        except OSError:
            continue
    used["other"] = round(1000 * cpu_seconds(home / "stat")) - used.total()
    return used


def memory_mb(process: Process, field: str = "VmRSS") -> int:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) // 1024


class Network:
    """A devnet with default settings, whose nodes can be stopped one by one."""

    def __init__(self, folder: Path, size: int, binary: str, consensus: str, version: int) -> None:
        self.folder, self.size = folder, size
        self.client = binary
        self.binaries = [binary] * size
        self.nodes: dict[int, Process] = {}
        self.loads: list[Process] = []
        options = f"--json --init-only --validators {size} --base-port {BASE_PORT} --dir".split()
        # Release 0.1.0 lacks these options.
        if consensus != "pbft":
            options.insert(0, f"--consensus={consensus}")
        if version > 1:
            options.insert(0, f"--protocol-version={version}")
        made = json.loads(subprocess.check_output([binary, "devnet", *options, folder]))
        self.addresses: dict[str, str] = {account["name"]: account["address"] for account in made["accounts"]}

    def home(self, index: int) -> Path:
        return self.folder / f"node{index}"

    def url(self, index: int) -> str:
        return f"http://127.0.0.1:{BASE_PORT + index}"

    def start(self, index: int, *options: str, launcher: Sequence[str] = ()) -> None:
        """`launcher` is a command that becomes the one after it."""
        with open(self.folder / f"node{index}.log", "a") as log:
            command = [*launcher, self.binaries[index], "run", "--home", str(self.home(index)), *options]
            self.nodes[index] = subprocess.Popen(command, stderr=log, text=True)

    def wait_until_ready(self) -> None:
        wait_until(lambda: all(get(self.url(index) + "/ready") for index in self.nodes), 60)

    def stop(self, index: int) -> None:
        """As an operator would."""
        self.nodes[index].terminate()
        self.nodes[index].wait(60)
        del self.nodes[index]

    def kill(self, index: int) -> None:
        node = self.nodes.pop(index)
        node.kill()
        node.wait()

    def metrics(self, index: int) -> dict[str, float]:
        lines = (line.rsplit(" ", 1) for line in get(self.url(index) + "/metrics").splitlines())
        return {name.removeprefix("quorate_"): float(value) for name, value in lines if name[0] != "#"}

    def each(self, metric: str) -> list[int]:
        """Of the nodes that run."""
        return [int(self.metrics(index).get(metric, 0)) for index in sorted(self.nodes)]

    def blocks(self, index: int, after: int) -> list[Json]:
        """Those that a node has above a height, without their transactions."""
        heights = range(after + 1, self.call(index, "status")["height"] + 1)
        return [self.call(index, "get_block", height=height, transactions=False) for height in heights]

    def call(self, index: int, method: str, **params: object) -> Json:
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        request = urllib.request.Request(self.url(index), body.encode(), {"content-type": "application/json"})
        with LOOPBACK.open(request, timeout=10) as reply:
            return dict(json.load(reply)["result"])

    def command(self, arguments: str, targets: list[int] | None = None) -> Process:
        """Starts a client command that answers in JSON. It ends with the network, at the latest."""
        urls = ",".join(map(self.url, targets or self.nodes))
        command = [self.client, *arguments.split(), "--json", "--genesis", "genesis.json", "--rpc", urls]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, cwd=self.folder, stdout=pipe, stderr=pipe, text=True)
        self.loads.append(process)
        return process

    def load(self, options: str, targets: list[int] | None = None) -> Process:
        """Starts `quorate bench`, and returns once it is sending or has given up."""
        load = self.command(f"bench {options} --key accounts/bob.key --timeout 120", targets)
        for line in load.stderr or []:
            if line.startswith("Sending"):
                break
        return load


def result(load: Process, seconds: float | None = None) -> Json:
    try:
        output, errors = load.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        load.kill()
        load.communicate()
        raise TimeoutError(f"the client did not finish in {seconds:.0f} s") from None
    report = dict(json.loads(output or "{}"))
    if load.returncode != 0:
        cause = report.get("error") or errors.strip().rpartition("\n")[2]
        raise RuntimeError(f"the client ended with status {load.returncode}: {cause}")
    return report


@contextmanager
def devnet(
    size: int = 4, binary: str = QUORATE, consensus: str = "pbft", version: int = 1
) -> Iterator[Network]:
    """None of its nodes runs yet."""
    with tempfile.TemporaryDirectory() as folder:
        network = Network(Path(folder) / "devnet", size, binary, consensus, version)
        try:
            yield network
        finally:
            for process in [*network.nodes.values(), *network.loads]:
                with process:
                    process.kill()


@contextmanager
def quorate(
    size: int = 4,
    misbehave: str | None = None,
    binary: str = QUORATE,
    consensus: str = "pbft",
    version: int = 1,
) -> Iterator[Network]:
    """With `misbehave`, node 0, the first primary, does so."""
    with devnet(size, binary, consensus, version) as network:
        for index in range(size):
            network.start(index, *(["--misbehave", misbehave] if misbehave and index == 0 else []))
        wait_until(lambda: all(get(network.url(index) + "/ready") for index in range(1, size)))
        yield network


def etcd(seconds: int, in_flight: int) -> Json:
    """Runs three members with default settings. The load goes to the leader, which is fastest."""
    clients, peers = ([f"127.0.0.1:{BASE_PORT + base + i}" for i in range(3)] for base in (200, 300))
    cluster = ",".join(f"m{i}=http://{peer}" for i, peer in enumerate(peers))
    with tempfile.TemporaryDirectory() as folder:
        members = []
        try:
            for i, (client, peer) in enumerate(zip(clients, peers, strict=True)):
                command = (
                    f"etcd --name m{i} --data-dir m{i} --initial-cluster {cluster}"
                    f" --listen-client-urls http://{client} --advertise-client-urls http://{client}"
                    f" --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer}"
                )
                members.append(subprocess.Popen(command.split(), cwd=folder, stderr=subprocess.DEVNULL))
            wait_until(lambda: all("true" in get(f"http://{client}/health") for client in clients))
            leader = next(c for c in clients if "etcd_server_is_leader 1" in get(f"http://{c}/metrics"))
            before = os.times()
            output = subprocess.check_output([ETCD_LOAD, str(seconds), str(in_flight), leader])
            after = os.times()
            used = after.children_user + after.children_system - before.children_user - before.children_system
            return {**json.loads(output), "client_cores": used / seconds}
        finally:
            for member in members:
                member.kill()
                member.wait()
