"""The costliest blocks and calls that the default limits allow: how long they take, and how much memory."""

import base64
import functools
import itertools
import json
import os
import struct
import subprocess
import time
import urllib.request
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from clusters import LOOPBACK, Json, Network, memory_mb, quorate
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey as Key
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_private_key

GRINDER = Path(__file__).parent / "path-grinder/target/release/path-grinder"
SIGNATURES, OPERATIONS = 2048, 4096
# Enough for each signer of a block to pay two others.
ACCOUNTS = SIGNATURES + OPERATIONS
SHARED_BITS, CROWDED_NONCES = 15, 16_000
REQUEST_BYTES = 4 << 20
USD = b"\3USD"


def length(count: int) -> bytes:
    return bytes([count]) if count < 0x80 else bytes([count & 0x7F | 0x80]) + length(count >> 7)


def vector(items: Sequence[bytes]) -> bytes:
    return length(len(items)) + b"".join(items)


def address(key: Key) -> bytes:
    return key.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)


def transfer(payer: bytes, payee: bytes, units: int = 1) -> bytes:
    return b"\0" + payer + payee + USD + units.to_bytes(16, "little") + b"\x40" + b"r" * 64


def opening(registrar: bytes, account: bytes) -> bytes:
    return b"\1" + registrar + account + b"\0"


def set_keys(account: bytes, keys: list[bytes]) -> bytes:
    return b"\4" + account + vector(sorted(keys)) + b"\1"


def hold(payer: bytes, payee: bytes) -> bytes:
    return b"\5" + payer + payee + USD + (1).to_bytes(16, "little") + struct.pack("<Q", 1 << 62) + b"\0"


def parts(items: list[bytes], size: int) -> Iterator[list[bytes]]:
    return (items[first : first + size] for first in range(0, len(items), size))


def new_keys(count: int) -> list[Key]:
    return [Key.generate() for _ in range(count)]


@functools.cache
def crowded(prefix: bytes, count: int) -> list[int]:
    """Numbers that end a state key with this prefix, such that all the paths start alike."""
    output = subprocess.check_output([GRINDER, prefix.hex(), str(SHARED_BITS), str(count)])
    return [int(line) for line in output.split()]


def call(method: str, **params: object) -> Json:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def submission(transactions: list[bytes], wait: bool) -> Json:
    return call("submit", transactions=[base64.b64encode(one).decode() for one in transactions], wait=wait)


class Stage:
    """A network whose accounts are as large as keys and holds can make them. All calls go to node 0."""

    def __init__(self, network: Network, crowder: Key) -> None:
        self.network, self.crowder = network, crowder
        self.chain_id = bytes.fromhex(network.call(0, "status")["chain_id"])
        self.alice, self.carol = self.read_key("alice"), self.read_key("carol")
        self.accounts, self.cosigners = new_keys(ACCOUNTS), new_keys(31)
        # Each nonce is in a page of its own.
        self.nonces = itertools.count(1 << 60, 256)
        # One transaction in each of many large blocks, each with a movement of carol's.
        self.landmarks: dict[int, str] = {}

    def read_key(self, name: str) -> Key:
        key = load_pem_private_key((self.network.folder / f"accounts/{name}.key").read_bytes(), None)
        assert isinstance(key, Key)
        return key

    def sign(self, keys: list[Key], operations: Sequence[bytes], nonce: int | None = None) -> bytes:
        """The first key's account is the sender."""
        sender = address(keys[0]) + struct.pack("<Q", next(self.nonces) if nonce is None else nonce)
        expiry = struct.pack("<Q", int(time.time() + 3600) * 1000)
        body = b"\1" + vector([sender]) + expiry + b"\0" + vector(operations)
        digest = sha256(b"quorate/transaction/1" + self.chain_id + body).digest()
        return body + vector(sorted(address(key) + key.sign(digest) for key in keys))

    def by_alice(self, operations: Iterable[bytes], size: int = 1024) -> list[bytes]:
        return [self.sign([self.alice], part) for part in parts(list(operations), size)]

    def post(self, request: object) -> tuple[Any, float, int]:
        """The reply, its seconds and its bytes."""
        body = json.dumps(request, separators=(",", ":")).encode()
        sent = urllib.request.Request(self.network.url(0), body, {"content-type": "application/json"})
        started = time.monotonic()
        with LOOPBACK.open(sent, timeout=600) as reply:
            text = reply.read()
        seconds = time.monotonic() - started
        return json.loads(text), seconds, len(text)

    def commit(self, transactions: list[bytes], status: str = "committed") -> tuple[list[Json], float]:
        reply, seconds, _ = self.post(submission(transactions, wait=True))
        entries: list[Json] = reply["result"]["results"]
        for entry in entries:
            if entry["status"] != status:
                raise RuntimeError(f"a transaction was not {status}: {entry}")
        return entries, seconds

    def prepare(self) -> None:
        alice, carol, crowder = address(self.alice), address(self.carol), address(self.crowder)
        accounts, cosigners = list(map(address, self.accounts)), list(map(address, self.cosigners))
        self.commit(self.by_alice(opening(alice, account) for account in [*accounts, crowder]))
        self.commit(self.by_alice(transfer(alice, account, 1000) for account in accounts))
        enlarging = [
            self.sign([key], [set_keys(me, [me, *cosigners]), *[hold(me, alice)] * 64, transfer(me, carol)])
            for key, me in zip(self.accounts, accounts, strict=True)
        ]
        for part in parts(enlarging, 256):
            self.landmarks |= {entry["height"]: entry["hash"] for entry in self.commit(part)[0]}
        pages = crowded(b"\1" + crowder, CROWDED_NONCES)
        for part in parts([self.sign([self.crowder], [], 256 * page) for page in pages], 4096):
            self.commit(part)

    def restart(self, state_cache_mb: int) -> None:
        for index in list(self.network.nodes):
            self.network.stop(index)
        for index in range(self.network.size):
            config = self.network.home(index) / "config.toml"
            config.write_text(f"state_cache_mb = {state_cache_mb}\n{config.read_text()}")
            self.network.start(index)
        self.network.wait_until_ready()

    def blocks(self) -> Iterator[tuple[str, list[bytes], str]]:
        """A block's worth of each shape, and how its transactions end."""
        alice = address(self.alice)
        accounts = list(map(address, self.accounts))
        openings = (opening(alice, address(key)) for key in new_keys(OPERATIONS))
        yield "4,096 new accounts", self.by_alice(openings), "committed"
        keys = parts([address(key) for key in new_keys(OPERATIONS // 32 * 31)], 31)
        changes = (set_keys(alice, [alice, *others]) for others in keys)
        yield "128 changes of 32 keys", self.by_alice(changes, 32), "committed"
        transfers = (transfer(alice, payee) for payee in accounts[:OPERATIONS])
        yield "4,096 transfers to large accounts", self.by_alice(transfers), "committed"

        strangers = [os.urandom(32) for _ in range(OPERATIONS)]
        neighbours = [bytes(24) + struct.pack("<Q", end) for end in crowded(bytes(25), OPERATIONS)]
        # A sender that has failed so much is slowed, so each is used once.
        for paths, key, payees in [("random", self.carol, strangers), ("crowded", self.crowder, neighbours)]:
            failing = parts([transfer(address(key), payee) for payee in payees], 1024)
            signed = [self.sign([key], part) for part in failing]
            yield f"4,096 failing transfers to {paths} paths", signed, "failed"

        pairs = zip(self.accounts, parts(accounts[SIGNATURES:], 2), strict=False)
        paying = [self.sign([key], [transfer(address(key), payee) for payee in two]) for key, two in pairs]
        yield "2,048 large accounts each pay two others", paying, "committed"

    def calls(self) -> Iterator[tuple[str, object]]:
        height, hashes = self.network.call(0, "status")["height"], list(self.landmarks.values())
        block = call("get_block", height=height)
        yield "get_block of the last of those blocks", block
        yield "256 of those in a batch", [block] * 256
        receipts = itertools.islice(itertools.cycle(hashes), 256)
        yield "256 get_receipt, each of another block", [call("get_receipt", hash=one) for one in receipts]
        movements = call("get_movements", address=self.network.addresses["carol"], limit=1000)
        yield "256 get_movements of 1,000, from large blocks", [movements] * 256
        inclusions = call("get_inclusions", hashes=hashes[:200], anchor_height=height)
        yield "get_inclusions, each of another block", inclusions
        yield "256 of those in a batch", [inclusions] * 256
        yield "4 MiB of parameters that are wrong", call("status", junk=[0] * (REQUEST_BYTES // 2 - 100))
        signed = [self.sign([key, *self.cosigners], []) for key in self.accounts[:990]]
        yield "submit of 990 transactions with 32 signatures", submission(signed, wait=False)


def measure_blocks(stage: Stage) -> None:
    for title, transactions, status in stage.blocks():
        before = max(stage.network.each("view_changes_total"))
        entries, seconds = stage.commit(transactions, status)
        blocks = len({entry["height"] for entry in entries})
        view_changes = max(stage.network.each("view_changes_total")) - before
        print(
            f"  {title}: {1000 * seconds:.0f} ms, {blocks} block(s), {view_changes} view changes", flush=True
        )


def measure_calls(stage: Stage) -> None:
    node = stage.network.nodes[0]
    for title, request in stage.calls():
        # Resets the peak.
        Path(f"/proc/{node.pid}/clear_refs").write_text("5")
        before = memory_mb(node)
        reply, seconds, size = stage.post(request)
        replies = reply if isinstance(reply, list) else [reply]
        errors = sorted({one["error"]["code"] for one in replies if "error" in one})
        print(
            f"  {title}: {1000 * seconds:.0f} ms, a reply of {size / 1e6:.1f} MB, errors {errors};"
            f" the node grew from {before} to {memory_mb(node, 'VmHWM')} MB",
            flush=True,
        )


def run() -> None:
    crowder = Key.generate()
    for size in (1, 4):
        with quorate(size) as network:
            network.wait_until_ready()
            stage = Stage(network, crowder)
            stage.prepare()
            stage.restart(state_cache_mb=1)
            print(f"From submit to commit, with {size} validator(s) and the state on disk:", flush=True)
            measure_blocks(stage)
            if size == 1:
                print("One call:", flush=True)
                measure_calls(stage)
