"""What the wide-area measure and tests put a network through.

`patience` bounds each wait, in seconds. A scenario that does not come to its end raises one of `FAILURES`.
"""

import time
from dataclasses import dataclass

import payments
from clusters import Json, Network, Process, result, wait_until
from links import Links, Shape

FAILURES = (OSError, RuntimeError)
FAST = Shape(mbit=1_000, least_ms=1, most_ms=1)

# As docs/formats.md encodes them: a signed transfer of `quorate bench`, the two operations that open and
# fund one of its accounts, and a header with three signatures.
TRANSFER_BYTES, ACCOUNT_BYTES, BLOCK_BYTES = 235, 152, 523


def send(network: Network, rate: int, seconds: int, targets: list[int] | None = None) -> Process:
    """Starts a load. Its accounts are few, since they are funded over the same links."""
    load = network.load(
        f"--rate {rate} --seconds {seconds} --accounts {accounts_for(rate * seconds)}", targets
    )
    if load.poll() is not None:
        result(load)
    return load


def accounts_for(transfers: int) -> int:
    """Each gets 100 units, so none runs dry in whatever order its 50 transfers commit."""
    return max(2, transfers // 50)


def wait_for_all(network: Network, height: int, patience: float) -> None:
    failure = f"not every node reached block {height}"
    wait_until(lambda: min(network.each("height")) >= height, patience, failure)


@dataclass
class Burst:
    report: Json
    # From the last outcome until the slowest node had it too.
    lag_seconds: float
    wire_bytes: int
    # The bytes on the wire, against each transaction reaching each other node once.
    wire_ratio: float
    funding_view_changes: list[int]
    view_changes: list[int]
    block_views: list[int]


def burst(
    network: Network,
    links: Links,
    transfers: int,
    patience: float,
    targets: list[int] | None = None,
    change: str | None = None,
) -> Burst:
    """Offers all the transfers within a second. The `change` to the links is made as they begin."""
    load = send(network, transfers, 1, targets)
    if change:
        links.change(change)
    sent, started = links.sent_bytes(), time.monotonic()
    height, funding = max(network.each("height")), network.each("view_changes_total")
    funded = max(network.each("transactions_total"))

    def cost(taken: int) -> tuple[int, float, list[int]]:
        wire = links.sent_bytes() - sent
        changes = [now - then for now, then in zip(network.each("view_changes_total"), funding, strict=True)]
        return wire, wire / (taken * TRANSFER_BYTES * (network.size - 1)), changes

    try:
        report = result(load, patience)
        ended = time.monotonic()
        wait_for_all(network, max(network.each("height")), patience)
    except FAILURES as cause:
        done, seconds = max(network.each("transactions_total")) - funded, time.monotonic() - started
        wire, ratio, changes = cost(transfers)
        raise RuntimeError(
            f"{f'{done} of {transfers}' if done else 'nothing'} committed in {seconds:.0f} s,"
            f" {done / seconds:.0f}/s; {wire / 1e6:.1f} MB on the wire, {ratio:.1f} x;"
            f" view changes {changes}; {cause}"
        ) from None
    lag = time.monotonic() - ended
    wire, ratio, changes = cost(transfers - report["pool_full"])
    views = [block["certificate"]["view"] for block in network.blocks(0, height)]
    return Burst(report, lag, wire, ratio, funding, changes, views)


@dataclass
class Recovery:
    report: Json
    # From the fault's end until the first node, and until every node, had a new block; and until the
    # whole load had committed, since one block may be followed by none.
    first_seconds: float
    all_seconds: float
    settled_seconds: float


def recovery(network: Network, links: Links, fault: str, fault_seconds: int, patience: float) -> Recovery:
    """Breaks the links under a load of 200 transfers a second, which ends 5 s after the fault does."""
    load = send(network, 200, 3 + fault_seconds + 5)
    time.sleep(3)
    links.change(fault)
    ended = time.monotonic() + fault_seconds
    # Packets that were under way may still complete a block, which is no recovery.
    time.sleep(max(fault_seconds, 0.5))
    height = max(network.each("height"))
    wait_until(lambda: max(network.each("height")) > height, patience, "nothing committed")
    first = time.monotonic() - ended
    wait_for_all(network, height + 1, patience)
    every = time.monotonic() - ended
    try:
        return Recovery(result(load, patience), first, every, time.monotonic() - ended)
    except FAILURES as cause:
        blocks, seconds = max(network.each("height")) - height, time.monotonic() - ended
        raise RuntimeError(f"{blocks} blocks in the {seconds:.0f} s after the fault; {cause}") from None


@dataclass
class CatchUp:
    chain_bytes: int
    received_bytes: int
    # From the start of the process.
    seconds: float


def catch_up(network: Network, links: Links, transfers: int, shape: Shape, patience: float) -> CatchUp:
    """Three nodes make a chain over fast links, and the fourth then fetches all of it over these."""
    late = network.size - 1
    network.kill(late)
    links.reshape(FAST)
    committed = result(send(network, transfers // 5, 5), patience)["committed"]
    height = max(network.each("height"))
    wait_for_all(network, height, patience)
    chain = committed * TRANSFER_BYTES + accounts_for(transfers) * ACCOUNT_BYTES + height * BLOCK_BYTES

    links.reshape(shape)
    before, started = links.received_bytes(late), time.monotonic()
    network.start(late)
    try:
        wait_until(lambda: network.metrics(late).get("height", 0) >= height, patience)
    except TimeoutError:
        raise TimeoutError(
            f"{network.each('transactions_total')[late]} of {committed} transfers fetched in {patience:.0f} s,"
            f" for which it received {(links.received_bytes(late) - before) / 1e6:.1f} MB"
        ) from None
    return CatchUp(chain, links.received_bytes(late) - before, time.monotonic() - started)


def one_transfer(network: Network, patience: float) -> float:
    """The seconds that it takes."""
    started, height = time.monotonic(), max(network.each("height"))
    try:
        result(payments.transfer(network, f"--timeout {2 * patience:.0f}"), patience)
    except TimeoutError:
        if max(network.each("height")) > height:
            raise
        raise TimeoutError(
            f"nothing committed in {patience:.0f} s, at views {network.each('view')}"
        ) from None
    return time.monotonic() - started


def break_amid_payments(network: Network, links: Links, fault: str, rows: int, patience: float) -> None:
    """Breaks the links once the first of so many rows are paid, on a network that has seen no others."""
    wait_until(lambda: max(network.each("height")) > 0, patience, "nothing committed")
    links.change(fault)
    if max(network.each("transactions_total")) >= rows:
        raise RuntimeError("all rows were paid before the fault, which so proves nothing")
