"""Measures Quorate, and etcd beside it. Every node and the load share this machine."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median

import floods
import settlement
import wan_report
from clusters import (
    QUORATE,
    SIZES,
    Json,
    Network,
    clean_up_on_signals,
    cpu_by_thread,
    cpu_seconds,
    etcd,
    get,
    memory_mb,
    quorate,
    result,
    wait_until,
)

MISBEHAVIOURS = (
    "silent equivocate double-vote censor invalid-block starve withhold lie-view-change view-spam flood "
    "lie-sync"
)


def bench(options: str, misbehave: str | None = None, targets: list[int] | None = None) -> Json:
    with quorate(misbehave=misbehave) as network:
        return result(network.load(options, targets))


def totals(network: Network) -> Counter[str]:
    """Every counter and the CPU time of every thread, summed over the nodes."""
    total: Counter[str] = Counter()
    for index, node in network.nodes.items():
        total.update({name: int(value) for name, value in network.metrics(index).items() if "_total" in name})
        total.update({f"cpu {thread}": used for thread, used in cpu_by_thread(node).items()})
    total["load"] = round(1000 * cpu_seconds(Path(f"/proc/{network.loads[-1].pid}/stat")))
    return total


def profiled(seconds: int, size: int = 4, options: str = "") -> tuple[Json, Counter[str]]:
    """A saturated run, and what the nodes used during it."""
    with quorate(size) as network:
        load = network.load(f"--seconds {seconds} {options}")
        before = totals(network)
        time.sleep(seconds - 1)
        used = totals(network) - before
        return result(load), used


def compare(args: argparse.Namespace) -> None:
    """Throughput and latency against three members of etcd, in turn; CPU time per transfer"""
    runs, puts = [], []
    for _ in range(args.rounds):
        runs.append(profiled(args.seconds))
        puts.append(etcd(args.seconds, 1024))
        print(f"  round: Quorate {runs[-1][0]['transfers_per_s']:.0f}/s, etcd {puts[-1]['puts_per_s']}/s")
    ours, theirs = median(r["transfers_per_s"] for r, _ in runs), median(p["puts_per_s"] for p in puts)
    print(
        f"etcd: {theirs:.0f} puts/s, its load using {median(p['client_cores'] for p in puts):.2f} of a core"
    )
    print(f"one transfer a transaction: {ours:.0f}/s, {ours / theirs:.2f} x etcd")
    many = bench(f"--seconds {args.seconds} --transfers-per-tx 100")["transfers_per_s"]
    print(f"100 transfers a transaction: {many:.0f}/s, {many / theirs:.2f} x etcd")
    alone, put = bench("--seconds 5 --in-flight 1")["p50_ms"], etcd(5, 1)["p50_ms"]
    print(f"one client, median: {alone:.2f} ms, etcd {put:.2f} ms, {alone / put:.1f} x etcd")

    check_us, cores = min(r["signature_us"] for r, _ in runs), len(os.sched_getaffinity(0))
    print(f"signature limit: {cores} cores / (4 x {check_us:.1f} us) = {cores * 1e6 / 4 / check_us:.0f}/s")
    used = sum((used for _, used in runs), Counter[str]())
    count = used["transactions_total"]
    stages = {name[4:]: 1000 * ms / count for name, ms in used.items() if name.startswith("cpu ")}
    shares = ", ".join(f"{name} {us:.1f}" for name, us in sorted(stages.items()))
    print(f"CPU per transfer per validator: {sum(stages.values()):.1f} us ({shares})")
    print(
        f"in series, on the replica and execution: {(stages['replica'] + stages['execution']) / sum(stages.values()):.0%}"
    )
    print(f"CPU per transfer in the load: {4000 * used['load'] / count:.1f} us")
    print(f"signature checks per signature per node: {used['signature_checks_total'] / count:.3f}")


def wait_for_a_dead_primary(binary: str = QUORATE, consensus: str = "pbft") -> float:
    """The longest wait of one client, in ms."""
    own = SIZES[consensus] - 1
    for _ in range(20):
        with quorate(SIZES[consensus], binary=binary, consensus=consensus) as network:
            load = network.load("--seconds 3 --rate 200 --accounts 100", [own])
            time.sleep(1)
            primary = int(network.call(own, "status")["primary"].removeprefix("node"))
            if primary != own:
                network.kill(primary)
                return float(result(load)["max_ms"])
    raise RuntimeError("the client's own node was the primary every time")


def spread(figures: list[float], digits: int = 0) -> str:
    return f"{median(figures):.{digits}f} ({min(figures):.{digits}f} to {max(figures):.{digits}f})"


def protocols(args: argparse.Namespace) -> None:
    """PBFT on four nodes, Raft and Paxos on three, and etcd, in turn; and the messages that a block takes"""
    rates: dict[str, list[float]] = {name: [] for name in [*SIZES, "etcd"]}
    latencies: dict[str, list[float]] = {name: [] for name in rates}
    for _ in range(args.rounds):
        for name, size in SIZES.items():
            with quorate(size, consensus=name) as network:
                rates[name].append(result(network.load(f"--seconds {args.seconds}"))["tx_per_s"])
            with quorate(size, consensus=name) as network:
                latencies[name].append(result(network.load("--seconds 3 --in-flight 1"))["p50_ms"])
        rates["etcd"].append(etcd(args.seconds, 1024)["puts_per_s"])
        latencies["etcd"].append(etcd(3, 1)["p50_ms"])
    for name, figures in rates.items():
        print(
            f"{name}: {spread(figures)}/s, {median(figures) / median(rates['pbft']):.2f} x PBFT;"
            f" one client's median {spread(latencies[name], 2)} ms"
        )
    for name in SIZES:
        for size in (3, 4, 5, 7, 10, 16, 31):
            command = f"simulate --json --latency --consensus {name} --validators {size}"
            print(name, json.loads(subprocess.check_output([QUORATE, *command.split()])), flush=True)


def failover(args: argparse.Namespace) -> None:
    """The longest that one client waits when the primary is killed"""
    waits = [wait_for_a_dead_primary(consensus=args.consensus) for _ in range(args.rounds + 2)]
    print(
        f"primary killed, longest wait: median {median(waits):.0f} ms, worst {max(waits):.0f} ms of {len(waits)}"
    )


def day(_: argparse.Namespace) -> None:
    """A day of 100,000 payments among 20 banks, with netting and without; draws docs/netting.svg"""
    settlement.day()


def backlog(args: argparse.Namespace) -> None:
    """The rate of ordinary transfers while 100,000 payments wait in queues"""
    settlement.backlog(args.seconds, args.rounds)


def release(args: argparse.Namespace) -> None:
    """One client, a killed primary and throughput: the released binary and this one, in turn"""

    def figure(binary: str, options: str, name: str) -> float:
        with quorate(binary=binary) as network:
            return float(result(network.load(options))[name])

    trials: dict[str, Callable[[str], float]] = {
        "one client, median ms": lambda binary: figure(binary, "--seconds 5 --in-flight 1", "p50_ms"),
        "primary killed, longest wait in ms": wait_for_a_dead_primary,
        "transfers a second": lambda binary: figure(binary, f"--seconds {args.seconds}", "tx_per_s"),
    }
    for name, trial in trials.items():
        rounds = [(trial(os.environ["QUORATE_RELEASED"]), trial(QUORATE)) for _ in range(args.rounds)]
        released, present = (median(figures) for figures in zip(*rounds, strict=True))
        print(f"{name}: released {released:g}, present {present:g}, {present / released:.2f} x; {rounds}")


def wan(args: argparse.Namespace) -> None:
    """Slow, lossy and broken links, and slow disks; needs root"""
    wan_report.run(args.case or list(wan_report.CASES), args.patience, args.consensus)


def faults(args: argparse.Namespace) -> None:
    """Throughput with the first primary down or misbehaving; the load goes to the other three"""
    options, others = f"--seconds {args.seconds}", [1, 2, 3]
    healthy = bench(options, targets=others)["tx_per_s"]
    print(f"healthy: {healthy:.0f}/s")
    with quorate() as network:
        network.kill(0)
        rate = result(network.load(options))["tx_per_s"]
        print(f"down: {rate:.0f}/s, {rate / healthy:.0%}")
    for kind in MISBEHAVIOURS.split():
        run = bench(options, kind, others)
        rate = run["tx_per_s"]
        print(f"{kind}: {rate:.0f}/s, {rate / healthy:.0%}; longest wait {run['max_ms']:.0f} ms")


def flood(args: argparse.Namespace) -> None:
    """What an honest payer sees while one account, or one caller, floods; fails past a target"""
    if not floods.run(args.flood or floods.NAMES, args.seconds, args.capped):
        sys.exit(1)


def worst(_: argparse.Namespace) -> None:
    """The time of the costliest blocks, and the time and memory of the costliest calls"""
    # It needs a package that the other measures do not.
    from worst import run

    run()


def overload(args: argparse.Namespace) -> None:
    """Twice the peak rate, offered"""
    peak = bench(f"--seconds {args.seconds}")["tx_per_s"]
    run, used = profiled(args.seconds, options=f"--rate {2 * peak:.0f}")
    print(
        f"offered {2 * peak:.0f}/s: {run['tx_per_s']:.0f}/s commit, {run['tx_per_s'] / peak:.0%} of the peak;"
        f" {run['pool_full']} pool_full; {used['view_changes_total']} view changes"
    )


def million(args: argparse.Namespace) -> None:
    """A million accounts: throughput, memory, and a restart after SIGKILL"""
    usual = bench(f"--seconds {args.seconds}")["tx_per_s"]
    with quorate() as network:
        rate = result(network.load(f"--seconds {args.seconds} --accounts 1000000"))["tx_per_s"]
        most = max(memory_mb(node, "VmHWM") for node in network.nodes.values())
        network.kill(0)
        started = time.monotonic()
        network.start(0)
        wait_until(lambda: get(network.url(0) + "/ready"))
        print(
            f"1,000,000 accounts: {rate:.0f}/s, {rate / usual:.0%} of the rate with 10,000; at most {most} MB a node;"
            f" ready in {time.monotonic() - started:.1f} s"
        )


def soak(_: argparse.Namespace) -> None:
    """Ten minutes at full load"""
    with quorate() as network:
        time.sleep(5)
        print(f"idle: {max(map(memory_mb, network.nodes.values()))} MB")
        load, memory = network.load("--seconds 600"), []
        for _minute in range(10):
            time.sleep(59.9)
            memory.append(max(map(memory_mb, network.nodes.values())))
        run = result(load)
        rates = [round(mean(run["committed_each_second"][start : start + 60])) for start in range(0, 600, 60)]
        size = sum(file.stat().st_size for file in (network.folder / "node0/data").rglob("*"))
        print(f"by minute: {rates}/s; {memory} MB; the last has {rates[-1] / rates[0]:.0%} of the first")
        print(f"disk: {size / run['committed']:.0f} bytes a transfer")


def catch_up(args: argparse.Namespace) -> None:
    """How fast a node that was away fetches and checks the chain"""
    with quorate() as network:
        network.kill(0)
        rate = result(network.load(f"--seconds {args.seconds}"))["tx_per_s"]
        height, started = network.metrics(1)["height"], time.monotonic()
        network.start(0)
        wait_until(lambda: network.metrics(0).get("height", 0) >= height)
        synced = network.metrics(0)["transactions_total"] / (time.monotonic() - started)
        print(f"made at {rate:.0f}/s by three, caught up at {synced:.0f}/s, {synced / rate:.1f} x")


def sizes(args: argparse.Namespace) -> None:
    """4, 7, 10 and 16 validators: throughput, and what a block costs the network"""
    for size in (4, 7, 10, 16):
        run, used = profiled(args.seconds, size)
        blocks = used["blocks_total"] / size
        messages = used['sent_messages_total{lane="consensus"}'] / blocks
        sent = {
            lane: used[f'sent_bytes_total{{lane="{lane}"}}'] / blocks / 1024
            for lane in ("consensus", "transactions")
        }
        print(
            f"{size} validators: {run['tx_per_s']:.0f}/s; per block {used['transactions_total'] / size / blocks:.0f}"
            f" transfers, {messages:.0f} messages (2n(n-1) = {2 * size * (size - 1)}), {sent['consensus']:.0f} KiB"
            f" of consensus and {sent['transactions']:.0f} KiB of transactions; {used['view_changes_total'] / size:.0f}"
            " view changes"
        )


def curve(args: argparse.Namespace) -> None:
    """Latency against load; draws docs/latency.svg"""
    peak, rows = bench(f"--seconds {args.seconds}")["tx_per_s"], ""
    for share in (0.02, 0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.9):
        run = bench(f"--seconds {args.seconds} --rate {share * peak:.0f}")
        rows += f"{run['tx_per_s']:.0f} {run['p50_ms']} {run['p99_ms']}\n"
    print(f"transfers/s, p50 ms, p99 ms\n{rows}", end="")
    plot = f"""$runs << END\n{rows}END
        set terminal svg size 680,360 font 'sans-serif,13' background 'white'; set output 'docs/latency.svg'
        set xlabel 'committed transfers a second'; set ylabel 'latency, ms'; set logscale y; set grid
        set key left top; set xrange [0:*]; set style data linespoints
        plot $runs using 1:3 title '99th percentile' lw 2 pt 7 lc '#b45309', \
             $runs using 1:2 title 'median' lw 2 pt 7 lc '#1d4ed8'"""
    subprocess.run(["gnuplot"], input=plot, text=True, check=True)


def main() -> None:
    every: list[Callable[[argparse.Namespace], None]]
    every = [compare, failover, faults, flood, worst, overload, million, soak, catch_up, sizes, curve]
    every += [protocols, day, backlog, wan, release]
    named = {measure.__name__.replace("_", "-"): measure for measure in every}
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark",
        description=__doc__,
        epilog="\n".join(f"  {name:10}{measure.__doc__}" for name, measure in named.items())
        + "\n\ncases of wan, with round trips of 50 to 150 ms unless they say otherwise:\n"
        + "\n".join(f"  {name:13}{case.title}" for name, case in wan_report.CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("measure", nargs="?", default="compare", choices=named)
    parser.add_argument(
        "--seconds", type=int, default=30, choices=range(2, 601), metavar="N", help="of each run: 30"
    )
    parser.add_argument(
        "--rounds", type=int, default=3, choices=range(1, 100), metavar="N", help="for a median: 3"
    )
    parser.add_argument(
        "--case", action="append", choices=wan_report.CASES, metavar="NAME", help="of wan, repeatable: all"
    )
    parser.add_argument("--consensus", default="pbft", choices=SIZES, help="of failover and wan: pbft")
    parser.add_argument("--flood", action="append", choices=floods.NAMES, help="of flood, repeatable: all")
    parser.add_argument(
        "--capped",
        action="store_true",
        help="of flood: hold the node whose connections are flooded to 1 GB; needs root and cgroups v1",
    )
    parser.add_argument(
        "--patience", type=int, default=180, metavar="SECONDS", help="for each wait in a case of wan: 180"
    )
    args = parser.parse_args()
    clean_up_on_signals()
    named[args.measure](args)


if __name__ == "__main__":
    main()
