"""Starts Quorate and etcd on loopback, and reads what they use."""

import json
import os
import subprocess
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

QUORATE = os.environ["QUORATE"]
BASE_PORT = int(os.environ.get("BASE_PORT", "17400"))
ETCD_LOAD = Path(__file__).parent / "etcd-load/target/release/etcd-load"
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))

Json = dict[str, Any]
Process = subprocess.Popen[str]


def wait_until(condition: Callable[[], object], seconds: float = 300) -> None:
    """A node that does not answer yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if condition():
                return
        except OSError:
            pass
        time.sleep(0.02)
    raise TimeoutError("a cluster did not get ready")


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
            if name in ("intake", "replica", "network", "rpc"):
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

    def __init__(self, folder: Path, size: int) -> None:
        self.folder, self.size = folder, size
        self.nodes: dict[int, Process] = {}
        self.loads: list[Process] = []
        options = f"--init-only --validators {size} --base-port {BASE_PORT} --dir".split()
        subprocess.run([QUORATE, "devnet", *options, folder], check=True, capture_output=True)

    def url(self, index: int) -> str:
        return f"http://127.0.0.1:{BASE_PORT + index}"

    def start(self, index: int, *options: str) -> None:
        with open(self.folder / f"node{index}.log", "a") as log:
            command = [QUORATE, "run", "--home", str(self.folder / f"node{index}"), *options]
            self.nodes[index] = subprocess.Popen(command, stderr=log, text=True)

    def kill(self, index: int) -> None:
        node = self.nodes.pop(index)
        node.kill()
        node.wait()

    def metrics(self, index: int) -> dict[str, float]:
        lines = (line.rsplit(" ", 1) for line in get(self.url(index) + "/metrics").splitlines())
        return {name.removeprefix("quorate_"): float(value) for name, value in lines if name[0] != "#"}

    def call(self, index: int, method: str, **params: object) -> Json:
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        request = urllib.request.Request(self.url(index), body.encode(), {"content-type": "application/json"})
        with LOOPBACK.open(request, timeout=10) as reply:
            return dict(json.load(reply)["result"])

    def load(self, options: str, targets: list[int] | None = None) -> Process:
        """Starts `quorate bench`, and returns once it is sending."""
        urls = ",".join(map(self.url, targets or self.nodes))
        options += f" --json --genesis genesis.json --key accounts/bob.key --timeout 120 --rpc {urls}"
        command, pipe = [QUORATE, "bench", *options.split()], subprocess.PIPE
        load = subprocess.Popen(command, cwd=self.folder, stdout=pipe, stderr=pipe, text=True)
        self.loads.append(load)
        for line in load.stderr or []:
            if line.startswith("Sending"):
                break
        return load


def result(load: Process) -> Json:
    report = dict(json.loads(load.communicate()[0]))
    if load.returncode != 0:
        raise RuntimeError(report["error"])
    return report


@contextmanager
def quorate(size: int = 4, misbehave: str | None = None) -> Iterator[Network]:
    """With `misbehave`, node 0, the first primary, does so."""
    with tempfile.TemporaryDirectory() as folder:
        network = Network(Path(folder) / "devnet", size)
        try:
            for index in range(size):
                network.start(index, *(["--misbehave", misbehave] if misbehave and index == 0 else []))
            wait_until(lambda: all(get(network.url(index) + "/ready") for index in range(1, size)))
            yield network
        finally:
            for process in [*network.nodes.values(), *network.loads]:
                process.kill()
                process.wait()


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
