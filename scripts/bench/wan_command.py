"""Runs a command beside a new devnet whose nodes talk over emulated wide-area links. Needs root.

The command gets QUORATE, QUORATE_RPC, QUORATE_GENESIS and DEVNET, the devnet's folder, which is deleted
afterwards. QUORATE_RPC lists every node. The command reaches them over plain loopback, and nothing outside.
Its exit status is passed on. The first run builds Quorate and the link emulator, and installs what they need.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

from clusters import clean_up_on_signals
from disks import slow_disks
from links import Links, Shape, Unavailable, wide_area

CHANGES = """The command can change the links with 'scripts/wan change ...'. Each change prints the IP bytes that each
node has sent and received so far. Nodes count from 0.
  rate MBIT [NODE]          of every node's link, or of one
  round-trips LEAST MOST    in ms
  loss PERCENT
  outage SECONDS            nothing passes; it returns at once
  forget [NODE]             a firewall drops the open flows of all nodes, or of one, for good; new ones pass
  count                     changes nothing

example:
  scripts/wan --mbit 50 -- sh -c '
    (sleep 5; scripts/wan change outage 10) &
    $QUORATE bench --key $DEVNET/accounts/alice.key --accounts 500 --rate 200'"""


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/wan",
        usage="%(prog)s [options] -- COMMAND...\n       %(prog)s change ...",
        description=__doc__,
        epilog=CHANGES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--validators", type=int, default=4, choices=range(2, 17), metavar="N", help="2 to 16 (default 4)")
    add("--mbit", type=float, default=Shape.mbit, help="of each node's line, each way (default 10)")
    add("--loss", type=float, default=Shape.loss_percent, metavar="PERCENT", help="of packets (default 0)")
    add(
        "--round-trips",
        type=float,
        nargs=2,
        default=[Shape.least_ms, Shape.most_ms],
        metavar=("LEAST", "MOST"),
        help="in ms, spread evenly over the pairs of nodes (default 50 150)",
    )
    add("--sync-ms", type=int, default=0, metavar="N", help="added to each sync of every disk (default 0)")
    add("command", nargs="+", metavar="COMMAND")
    args = parser.parse_args()
    if args.sync_ms < 0:
        parser.error("--sync-ms cannot be negative")
    return args


def run(args: argparse.Namespace) -> int:
    with wide_area(Shape(args.mbit, args.loss, *args.round_trips), args.validators) as (network, links):
        environment = os.environ | {
            "QUORATE_RPC": ",".join(map(network.url, network.nodes)),
            "QUORATE_GENESIS": str(network.folder / "genesis.json"),
            "DEVNET": str(network.folder),
            "WAN_CONTROL": str(links.control),
        }
        with slow_disks(network, args.sync_ms) if args.sync_ms else nullcontext():
            status = subprocess.call(args.command, env=environment)
    # As a shell reports a signal.
    return status if status >= 0 else 128 - status


def change(order: list[str]) -> None:
    if "WAN_CONTROL" not in os.environ:
        sys.exit("error: only a command that scripts/wan runs can change the links")
    print(json.dumps(Links(Path(os.environ["WAN_CONTROL"])).change(" ".join(order))))


def main() -> None:
    clean_up_on_signals()
    try:
        if sys.argv[1:2] == ["change"]:
            change(sys.argv[2:])
        else:
            sys.exit(run(arguments()))
    except (Unavailable, ValueError, OSError) as cause:
        sys.exit(f"error: {cause}")


if __name__ == "__main__":
    main()
