"""Slows the disks of running nodes."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from clusters import Network, wait_until


def is_traced(pid: int) -> bool:
    return all(
        "TracerPid:\t0\n" not in task.read_text() for task in Path(f"/proc/{pid}").glob("task/*/status")
    )


@contextmanager
def slow_disks(network: Network, delay_ms: int) -> Iterator[None]:
    """Every sync of every node takes that much longer. Tracing slows other calls a little too."""
    calls = "fsync,fdatasync"
    options = f"-f -qq -o /dev/null -e trace={calls} -e inject={calls}:delay_exit={1000 * delay_ms}"
    pids = [node.pid for node in network.nodes.values()]
    with ExitStack() as tracers:
        for pid in pids:
            tracer = tracers.enter_context(subprocess.Popen(["strace", *options.split(), "-p", str(pid)]))
            tracers.callback(tracer.kill)
        wait_until(lambda: all(map(is_traced, pids)), 10, "strace did not attach to the nodes")
        yield
