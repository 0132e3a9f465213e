"""The cases of `scripts/benchmark wan`. Each runs on a new network of four, with default settings."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import payments
import scenarios
from clusters import Network, result
from disks import slow_disks
from links import Links, Shape, Unavailable, wide_area

ORDINARY = Shape(mbit=10)


def burst(
    network: Network,
    links: Links,
    patience: float,
    transfers: int,
    targets: list[int] | None = None,
    change: str | None = None,
) -> str:
    run = scenarios.burst(network, links, transfers, patience, targets, change)
    report, later = run.report, sum(view > 0 for view in run.block_views)
    return (
        f"{report['tx_per_s']:.0f}/s: {report['committed']} in {report['seconds']:.1f} s,"
        f" {report['failed']} failed, {report['pool_full']} pool_full;"
        f" the last node had them {run.lag_seconds:.1f} s later\n"
        f"  {run.wire_bytes / 1e6:.1f} MB on the wire, {run.wire_ratio:.2f} x\n"
        f"  view changes by node {run.view_changes}, and {run.funding_view_changes} before the burst;"
        f" {later} of {len(run.block_views)} blocks committed above view 0"
    )


def recovery(network: Network, links: Links, patience: float, fault: str, fault_seconds: int = 0) -> str:
    run = scenarios.recovery(network, links, fault, fault_seconds, patience)
    return (
        f"commits resume after {run.first_seconds:.1f} s, and on every node after {run.all_seconds:.1f} s;"
        f" all {run.report['committed']} had committed after {run.settled_seconds:.1f} s"
    )


def catch_up(network: Network, links: Links, patience: float) -> str:
    run = scenarios.catch_up(network, links, 60_000, ORDINARY, patience)
    mbit = 8 * run.chain_bytes / run.seconds / 1e6
    return (
        f"{mbit / ORDINARY.mbit:.0%} of the link: {run.chain_bytes / 1e6:.1f} MB of blocks in {run.seconds:.1f} s;"
        f" it received {run.received_bytes / run.chain_bytes:.2f} x that"
    )


def slow_syncs(network: Network, _: Links, patience: float, delay_ms: int) -> str:
    with slow_disks(network, delay_ms):
        seconds = scenarios.one_transfer(network, patience)
        return f"committed in {seconds:.1f} s; view changes by node {network.each('view_changes_total')}"


def pay(network: Network, links: Links, patience: float) -> str:
    rows, started = 50_000, time.monotonic()
    client = payments.pay(network, "wan", rows)
    scenarios.break_amid_payments(network, links, "outage 10", rows, patience)
    paid = result(client, patience)["paid"]
    return f"status 0: {paid} rows paid in {time.monotonic() - started:.1f} s"


@dataclass
class Case:
    title: str
    target: str
    run: Callable[[Network, Links, float], str]
    shape: Shape = ORDINARY


THRIFT = "at most 1.5 x on the wire and one view change"
RESUMES = "within 10 s"
SLOWER = "slower in proportion, and never stopped"
CASES = {
    "burst": Case("10 Mbit/s, a burst of 36,000", f"3,500/s, {THRIFT}", partial(burst, transfers=36_000)),
    "fast": Case(
        "50 Mbit/s, a burst of 36,000", f"5,000/s, {THRIFT}", partial(burst, transfers=36_000), Shape(mbit=50)
    ),
    "loss": Case(
        "50 Mbit/s, 1% loss, a burst of 20,000",
        "800/s, at most 1.5 x on the wire",
        partial(burst, transfers=20_000),
        Shape(mbit=50, loss_percent=1),
    ),
    "outage": Case(
        "10 Mbit/s, 200/s, all links out for 10 s",
        RESUMES,
        partial(recovery, fault="outage 10", fault_seconds=10),
    ),
    "forget": Case("10 Mbit/s, 200/s, all flows go silent", RESUMES, partial(recovery, fault="forget")),
    "forget-one": Case(
        "10 Mbit/s, 200/s, one member's flows go silent", RESUMES, partial(recovery, fault="forget 0")
    ),
    "late-node": Case("10 Mbit/s, a node catches up on 60,000 transfers", "70% of the link", catch_up),
    "slow-disk": Case("every sync takes 1.2 s", "it commits", partial(slow_syncs, delay_ms=1_200)),
    "slower-disk": Case("every sync takes 5 s", "it commits", partial(slow_syncs, delay_ms=5_000)),
    "thin": Case("1 Mbit/s, a burst of 6,000", SLOWER, partial(burst, transfers=6_000), Shape(mbit=1)),
    "thinner": Case(
        "256 kbit/s, a burst of 2,000", SLOWER, partial(burst, transfers=2_000), Shape(mbit=0.256)
    ),
    "long": Case(
        "10 Mbit/s, round trips of 600 ms, a burst of 20,000",
        SLOWER,
        partial(burst, transfers=20_000),
        Shape(least_ms=600, most_ms=600),
    ),
    # The link is thinned after the funding, or that node would refuse senders that it does not know yet.
    "thin-member": Case(
        "10 Mbit/s but one member at 1 Mbit/s, a burst of 12,000",
        SLOWER,
        partial(burst, transfers=12_000, change="rate 1 3"),
    ),
    "one-node": Case(
        "10 Mbit/s, a burst of 20,000 at one node", SLOWER, partial(burst, transfers=20_000, targets=[1])
    ),
    "pay": Case("10 Mbit/s, a file of 50,000 rows through an outage of 10 s", "status 0", pay),
}


def run(names: list[str], patience: float, consensus: str) -> None:
    """A case that does not finish is reported, and the next one runs. The exit status is then 1."""
    unfinished = []
    for name in names:
        case = CASES[name]
        print(f"{name}: {case.title} (target: {case.target})", flush=True)
        try:
            with wide_area(case.shape, consensus=consensus) as (network, links):
                print(f"  {case.run(network, links, patience)}", flush=True)
        except Unavailable as cause:
            sys.exit(f"error: {cause}")
        except scenarios.FAILURES as cause:
            print(f"  FAILED: {cause}", flush=True)
            unfinished.append(name)
    if unfinished:
        sys.exit(f"error: these did not finish: {', '.join(unfinished)}")
