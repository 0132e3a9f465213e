"""Upgrades a network of the release one node at a time, while the released client pays.

Its members then vote in protocol version 2.
"""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import payments
from clusters import QUORATE, Json, Network, clean_up_on_signals, devnet, result, wait_until

RELEASED = os.environ["QUORATE_RELEASED"]
SIZE = 4
PATIENCE = 90
FILE_ROWS = 1_500
LARGE_BLOCK = 200
# Short, so that every node is soon the primary.
TERM_MS = 2_000


def require(holds: object, failure: str) -> None:
    if not holds:
        raise RuntimeError(failure)


class Upgrade:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.versions = ["old"] * SIZE
        self.acknowledged: list[str] = []
        self.files = count()

    def found(self) -> None:
        for path in self.network.folder.rglob("genesis.json"):
            genesis = json.loads(path.read_text())
            genesis["consensus"]["term_ms"] = TERM_MS
            path.write_text(json.dumps(genesis))
        for index in range(SIZE):
            self.network.start(index)
        self.network.wait_until_ready()

    def pay_singly(self, enough: Event) -> None:
        """Through each node in turn. The client must get past one that is down by itself."""
        for number in count():
            reference, order = f"single-{number}", [(number + step) % SIZE for step in range(SIZE)]
            options = f"--batch singles --reference {reference} --timeout {PATIENCE}"
            result(payments.transfer(self.network, options, order), 2 * PATIENCE)
            self.acknowledged.append(reference)
            if enough.wait(0.05):
                return

    def pay_file(self, index: int) -> None:
        """Through one node alone, from which the others must get the transactions."""
        batch = f"file{next(self.files)}"
        result(payments.pay(self.network, batch, FILE_ROWS, [index]), PATIENCE)
        self.acknowledged += payments.references(batch, FILE_ROWS)

    def stop(self, index: int) -> None:
        require(self.network.nodes[index].poll() is None, f"node{index} ended by itself")
        self.network.stop(index)

    def rejoin(self, index: int) -> None:
        height = max(self.network.each("height"))
        sources = " and ".join(sorted({self.versions[other] for other in self.network.nodes}))
        self.network.start(index)
        failure = f"node{index} did not catch up"
        wait_until(lambda: self.network.metrics(index).get("height", 0) >= height, PATIENCE, failure)
        self.network.wait_until_ready()
        print(f"  node{index}, {self.versions[index]}, caught up from {sources} nodes", flush=True)

    def restart(self, index: int, version: str) -> None:
        """It misses a payment file meanwhile."""
        self.stop(index)
        self.pay_file(min(self.network.nodes))
        self.versions[index] = version
        self.network.binaries[index] = QUORATE if version == "new" else RELEASED
        self.rejoin(index)

    def kind(self, block: Json) -> tuple[str, str]:
        """Its proposer's version, and its size."""
        header = block["header"]
        sizes = {
            "single": header["transaction_count"] == 1,
            "large": header["transaction_count"] >= LARGE_BLOCK,
        }
        size = next((name for name, holds in sizes.items() if holds), "other")
        return self.versions[int(header["proposer"].removeprefix("node"))], size

    def need_both(self, absent: int) -> None:
        """With one node stopped each block needs all the others, whichever version proposes it."""
        self.stop(absent)
        running = sorted(self.network.nodes)
        require({self.versions[index] for index in running} == {"old", "new"}, "the quorum is not mixed")
        missing = {(version, size) for version in ("old", "new") for size in ("single", "large")}
        # The stopped node may have had a part in the next block.
        height, deadline = max(self.network.each("height")) + 1, time.monotonic() + PATIENCE
        for turn in count():
            self.pay_file(running[turn % len(running)])
            time.sleep(0.7)
            blocks = self.network.blocks(running[0], height)
            height += len(blocks)
            missing -= set(map(self.kind, blocks))
            if not missing and turn + 1 >= len(running):
                break
            require(time.monotonic() < deadline, f"no block of these primaries and sizes: {sorted(missing)}")
        quorum = ", ".join(self.versions[index] for index in running)
        print(f"  a quorum of {quorum} committed single and large blocks of both versions", flush=True)
        self.rejoin(absent)

    def roll(self) -> None:
        self.pay_file(0)
        for index, absent in enumerate([3, 0, 1]):
            print(f"Upgrading node{index}", flush=True)
            self.restart(index, "new")
            if index == SIZE - 2:
                self.restart(SIZE - 1, "old")
            self.need_both(absent)
        print(f"Upgrading node{SIZE - 1}", flush=True)
        self.restart(SIZE - 1, "new")
        self.pay_file(SIZE - 1)

    def vote(self, words: str) -> None:
        """A quorum of admins proposes a change, and approves it."""
        command = self.network.command
        proposal = result(command(f"gov propose {words} --key accounts/admin0.key"), PATIENCE)["proposal"]
        for admin in (1, 2):
            result(command(f"gov approve {proposal} --key accounts/admin{admin}.key"), PATIENCE)

    def raise_version(self) -> None:
        """One member is late with its upgrade. The released client still pays meanwhile."""
        network, late = self.network, SIZE - 1
        result(payments.transfer(network, "--reference old --receipt old.json"), PATIENCE)
        self.acknowledged.append("old")
        self.restart(late, "old")
        file = payments.pay(network, "amid-the-vote", FILE_ROWS, [0])
        self.vote("upgrade 2")
        result(file, PATIENCE)
        self.acknowledged += payments.references("amid-the-vote", FILE_ROWS)

        status = network.nodes.pop(late).wait(PATIENCE)
        last_words = (network.folder / f"node{late}.log").read_text().splitlines()[-1]
        require(status != 0 and "upgrade" in last_words.lower(), f"the released node said: {last_words}")
        print(f"  node{late}, old, stopped: {last_words}", flush=True)
        self.versions[late], network.binaries[late] = "new", QUORATE
        self.rejoin(late)

    def net_two_payments(self) -> None:
        network = self.network
        network.client = QUORATE
        for payer, payee, wait in [("bob", "alice", ""), ("alice", "bob", "--wait")]:
            payment = f"--to {network.addresses[payee]} --amount 5000000 --asset EUR --queue {wait}"
            queued = result(network.command(f"transfer {payment} --key accounts/{payer}.key"), PATIENCE)
            require(queued["settled"] == bool(wait), f"a queued payment gave {queued}")
        verify = [QUORATE, "verify", "old.json", "--genesis", "genesis.json"]
        checked = subprocess.run(verify, cwd=network.folder, capture_output=True, text=True, check=False)
        require(checked.returncode == 0, f"the old receipt does not verify: {checked.stderr}")
        print("  under version 2, two payments were netted and the old receipt verified", flush=True)

    def check_books(self, opening: dict[str, int]) -> None:
        network, paid = self.network, len(self.acknowledged)
        wait_until(lambda: len(set(network.each("height"))) == 1, PATIENCE, "the heights did not meet")
        heads = {network.call(index, "get_block", transactions=False)["hash"] for index in range(SIZE)}
        require(len(heads) == 1, f"the heads differ: {heads}")
        expected = Counter(self.acknowledged)
        closing = {"alice": opening["alice"] - paid, payments.PAYEE: opening[payments.PAYEE] + paid}
        for index in range(SIZE):
            found = Counter(movement["reference"] for movement in payments.received(network, index))
            require(not expected - found, f"node{index} lacks payments: {list(expected - found)[:5]}")
            require(not found - expected, f"node{index} has too many payments: {list(found - expected)[:5]}")
            held = {account: payments.cents(network, index, account) for account in closing}
            require(held == closing, f"node{index} has the balances {held}, not {closing}")
            require(not network.call(index, "get_evidence")["evidence"], f"node{index} holds evidence")

    def audit(self) -> None:
        for index in range(SIZE):
            self.stop(index)
            command = [QUORATE, "audit", "--home", str(self.network.home(index))]
            audit = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
            require(audit.returncode == 0, f"the audit of node{index} failed: {audit.stderr}")

    def run(self) -> None:
        self.found()
        opening = {account: payments.cents(self.network, 0, account) for account in self.network.addresses}
        enough, background = Event(), ThreadPoolExecutor()
        singles = background.submit(self.pay_singly, enough)
        try:
            self.roll()
            print("Voting in protocol version 2", flush=True)
            self.raise_version()
        finally:
            enough.set()
            if singles.done():
                singles.result()
        singles.result()
        self.net_two_payments()
        self.check_books(opening)
        self.audit()
        print(
            f"Passed: {len(self.acknowledged)} payments, each there once; one head; no evidence; four audits"
        )


def main() -> None:
    clean_up_on_signals()
    with devnet(SIZE, RELEASED) as network:
        try:
            Upgrade(network).run()
        except (OSError, RuntimeError, subprocess.TimeoutExpired) as cause:
            for log in sorted(network.folder.glob("node*.log")):
                print(
                    f"\nThe end of {log.name}:",
                    *log.read_text().splitlines()[-10:],
                    sep="\n",
                    file=sys.stderr,
                )
            sys.exit(f"\nerror: {cause}")


if __name__ == "__main__":
    main()
