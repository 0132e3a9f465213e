"""Puts a devnet on emulated links, inside a network namespace from which nothing else can be reached."""

import ctypes
import fcntl
import json
import os
import re
import socket
import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from clusters import BASE_PORT, Json, Network, devnet, wait_until

EMULATOR = Path(__file__).parent / "link-emulator/target/release/link-emulator"
# link-emulator/src/packet.rs explains the addresses.
OWN_ADDRESS = "10.0.0.1"
FIRST_PEER_PORT = BASE_PORT + 100

CLONE_NEWNET = 0x4000_0000
TUNSETIFF = 0x4004_54CA
IFF_TUN, IFF_NO_PI = 0x0001, 0x1000


class Unavailable(Exception):
    """This machine, or this user, cannot emulate links."""


@dataclass(frozen=True)
class Shape:
    """The rate is that of each host, up and down. The pairs' round trips are spread evenly."""

    mbit: float = 10
    loss_percent: float = 0
    least_ms: float = 50
    most_ms: float = 150


@dataclass(frozen=True)
class Links:
    """The controls of a running emulator."""

    control: Path

    def change(self, order: str) -> Json:
        """Returns the IP bytes that each host has `sent` and `received` so far."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as caller:
            caller.bind("")
            caller.settimeout(10)
            caller.sendto(order.encode(), str(self.control))
            reply = dict(json.loads(caller.recv(65_536)))
        if "error" in reply:
            raise ValueError(reply["error"])
        return reply

    def reshape(self, shape: Shape) -> None:
        self.change(f"rate {shape.mbit}")
        self.change(f"loss {shape.loss_percent}")
        self.change(f"round-trips {shape.least_ms} {shape.most_ms}")

    def sent_bytes(self) -> int:
        return int(sum(self.change("count")["sent"]))

    def received_bytes(self, host: int) -> int:
        return int(self.change("count")["received"][host])


def enter_namespace() -> None:
    """Moves this thread, and all that it starts from now on, into a new and empty network namespace."""
    if os.geteuid() != 0:
        raise Unavailable("emulated links need root")
    libc = ctypes.CDLL(None, use_errno=True)
    if not hasattr(libc, "unshare"):
        raise Unavailable("emulated links need Linux")
    if libc.unshare(CLONE_NEWNET) != 0:
        cause = os.strerror(ctypes.get_errno())
        raise Unavailable(f"cannot make a network namespace ({cause}); a container needs --privileged")
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        raise Unavailable("emulated links need /dev/net/tun")


@contextmanager
def emulator(hosts: int, control: Path) -> Iterator[Links]:
    enter_namespace()
    with open("/dev/net/tun", "r+b", buffering=0) as device:
        fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"wan", IFF_TUN | IFF_NO_PI))
        os.set_blocking(device.fileno(), False)
        for command in (
            "link set dev lo up",
            # Only the emulator's queues may drop packets.
            "link set dev wan up txqueuelen 20000",
            f"address add {OWN_ADDRESS}/32 dev wan",
            # The usual default, whatever this machine's is.
            "route add 10.0.0.0/8 dev wan congctl cubic",
        ):
            subprocess.run(["ip", *command.split()], check=True)
        process = subprocess.Popen([EMULATOR, str(hosts), control], stdin=device)
    with process:
        try:
            # Busy nodes must not make the links slow.
            with suppress(PermissionError):
                os.setpriority(os.PRIO_PROCESS, process.pid, -10)
            wait_until(control.exists, 10, "the link emulator did not start")
            yield Links(control)
        finally:
            process.kill()


def route_over_links(network: Network, index: int) -> None:
    """The node no longer listens for peers on loopback, so none can go around the links."""
    path = network.home(index) / "config.toml"
    config = re.sub(r'(?m)^listen = "/ip4/127\.0\.0\.1/', f'listen = "/ip4/{OWN_ADDRESS}/', path.read_text())
    for other, validator in enumerate(
        json.loads((network.folder / "genesis.json").read_text())["validators"]
    ):
        if other != index:
            address = f"/ip4/10.{index + 1}.0.{other + 1}/tcp/{FIRST_PEER_PORT + other}"
            config += f'\n[[peers]]\nkey = "{validator["key"]}"\naddress = "{address}"\n'
    path.write_text(config)


@contextmanager
def wide_area(shape: Shape, size: int = 4, consensus: str = "pbft") -> Iterator[tuple[Network, Links]]:
    """A running devnet, in which every node has a link to every other. Its RPC is on plain loopback."""
    with (
        devnet(size, consensus=consensus) as network,
        emulator(size, network.folder / "links.socket") as links,
    ):
        links.reshape(shape)
        for index in range(size):
            route_over_links(network, index)
            network.start(index)
        wait_until(lambda: min(network.each("peers_connected")) == size - 1, 60, "the nodes did not connect")
        network.wait_until_ready()
        yield network, links
