"""One caller against the rest: what an honest payer sees during each kind of flood."""

import json
import os
import resource
import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from clusters import BASE_PORT, Network, devnet, memory_mb, quorate, result

TRANSACTION_FLOODS = ["empty", "failing", "bulk", "accounts", "forged"]
MEDIAN_MS = 250
MEMORY_MB = 1024
# The node that the payer uses. It is a backup when the flood begins.
VICTIM = 1
UPGRADE = (
    b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


def post(length: int) -> bytes:
    head = f"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {length}"
    return head.encode() + b"\r\n\r\n"


def frame_header(length: int) -> bytes:
    """Of a whole text message, with a mask of zeros."""
    return struct.pack(">BBQI", 0x81, 0xFF, length, 0)


def get_block(number: int, height: int) -> bytes:
    call = {"jsonrpc": "2.0", "id": number, "method": "get_block", "params": {"height": height}}
    return json.dumps(call).encode()


def pipelined(height: int) -> tuple[int, list[bytes]]:
    calls = [get_block(number, height) for number in range(250)]
    return 30, [UPGRADE, b"".join(frame_header(len(call)) + call for call in calls)]


def batches(height: int) -> tuple[int, list[bytes]]:
    batch = b"[" + b",".join(get_block(number, height) for number in range(250)) + b"]"
    return 300, [post(len(batch)) + batch]


def uploads(_: int) -> tuple[int, list[bytes]]:
    return 2620, [post(4 << 20) + b" " * ((4 << 20) - 1)]


def frames(_: int) -> tuple[int, list[bytes]]:
    return 400, [UPGRADE, frame_header(4 << 20) + b" " * ((4 << 20) - 1)]


# Each gives a number of connections, and what each of them sends without ever reading a reply.
CONNECTION_FLOODS: dict[str, tuple[str, Callable[[int], tuple[int, list[bytes]]]]] = {
    "pipelined": ("30 WebSockets, each with 250 unread full blocks", pipelined),
    "batches": ("300 unread batches of 250 full blocks", batches),
    "uploads": ("2,620 unfinished uploads of 4 MiB", uploads),
    "frames": ("400 unfinished WebSocket messages of 4 MiB", frames),
}
NAMES = [*TRANSACTION_FLOODS, *CONNECTION_FLOODS]


def fullest_block(network: Network) -> int:
    """Makes full blocks, and returns the height of one."""
    result(network.load("--seconds 2 --accounts 1000 --transfers-per-tx 4"))
    blocks = network.blocks(VICTIM, 0)
    return int(max(blocks, key=lambda block: block["header"]["transaction_count"])["header"]["height"])


@contextmanager
def connections(count: int, parts: list[bytes]) -> Iterator[None]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as stack:
        for _ in range(count):
            # The node closes those that it has refused.
            with suppress(OSError):
                link = stack.enter_context(socket.create_connection(("127.0.0.1", BASE_PORT + VICTIM), 2))
                for part in parts:
                    link.sendall(part)
                    if part == UPGRADE:
                        link.recv(1024)
        yield


@contextmanager
def memory_cap() -> Iterator[list[str]]:
    """A launcher of a process that the kernel kills if it needs more than MEMORY_MB."""
    entries = (line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = next((path for _, controllers, path in entries if controllers == "memory"), None)
    if own is None:
        raise SystemExit("--capped needs the memory controller of cgroups v1, which this machine lacks")
    group = Path(f"/sys/fs/cgroup/memory{own}/quorate-{os.getpid()}")
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(f"{MEMORY_MB}M")
        (group / "memory.swappiness").write_text("0")
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(group / "cgroup.procs")]
        peak = int((group / "memory.max_usage_in_bytes").read_text()) >> 20
        print(f"  under the cap, the flooded node and its cached files took at most {peak} MB", flush=True)
    finally:
        group.rmdir()


def judge(title: str, network: Network, payer: dict[str, float], view_changes: int) -> bool:
    view_changes = max(network.each("view_changes_total")) - view_changes
    memory = max(memory_mb(node, "VmHWM") for node in network.nodes.values())
    is_met = (
        payer["p50_ms"] < MEDIAN_MS and not view_changes and not payer["pool_full"] and memory < MEMORY_MB
    )
    print(
        f"{title}: the payer's median {payer['p50_ms']:.0f} ms, longest {payer['max_ms']:.0f} ms;"
        f" {payer['pool_full']} pool_full; {view_changes} view changes; at most {memory} MB a node"
        + ("" if is_met else "; MISSED"),
        flush=True,
    )
    return is_met


def transaction_flood(kind: str, targets: list[int], seconds: int) -> bool:
    with quorate() as network:
        payer = network.load(f"--seconds {seconds} --rate 10 --accounts 2", [VICTIM])
        started, before = time.monotonic(), network.metrics(VICTIM)
        flood = network.command(f"bench --flood {kind} --seconds {seconds} --key accounts/alice.key", targets)
        paid = result(payer)
        rate = (network.metrics(VICTIM)["transactions_total"] - before["transactions_total"]) / (
            time.monotonic() - started
        )
        title = (
            f"{kind} at {len(targets)} of 4 nodes ({rate:.0f} commit a second; {result(flood)['verdicts']})"
        )
        return judge(title, network, paid, int(before["view_changes_total"]))


def connection_flood(name: str, seconds: int, is_capped: bool) -> bool:
    title, make = CONNECTION_FLOODS[name]
    with ExitStack() as stack:
        launcher = stack.enter_context(memory_cap()) if is_capped else []
        network = stack.enter_context(devnet())
        for index in range(network.size):
            network.start(index, launcher=launcher if index == VICTIM else [])
        network.wait_until_ready()
        count, parts = make(fullest_block(network))
        before = max(network.each("view_changes_total"))
        payer = network.load(f"--seconds {seconds} --rate 10 --accounts 2", [VICTIM])
        with connections(count, parts):
            paid = result(payer)
            return judge(title, network, paid, before)


def run(names: list[str], seconds: int, is_capped: bool) -> bool:
    """Says whether every target was met."""
    met = []
    for name in names:
        if name in CONNECTION_FLOODS:
            met.append(connection_flood(name, seconds, is_capped))
        else:
            met += [transaction_flood(name, targets, seconds) for targets in ([VICTIM], [0, 1, 2, 3])]
    return all(met)
