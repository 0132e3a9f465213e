"""What netting saves in a day, and what waiting payments cost the others."""

import json
import subprocess
import time
from statistics import median

from clusters import QUORATE, Network, quorate, result

BANKS, WAITING = 20, 100_000


def day() -> None:
    days = json.loads(subprocess.check_output([QUORATE, "simulate", "--day", "--json"]))["days"]
    blocks = ""
    for name, is_netted in [("gross", False), ("netted", True)]:
        rows = "".join(
            f"{one['funds_per_mille'] / 10} {100 * one['settled']:.2f} {one['mean_delay_s'] / 60:.2f}\n"
            for one in days
            if one["is_netted"] == is_netted
        )
        print(f"{name}: opening funds in %, settled in %, mean delay in minutes\n{rows}", end="")
        blocks += f"${name} << END\n{rows}END\n"
    lines = (
        "$netted using 1:{0} title 'with netting' lw 2 pt 7 lc '#1d4ed8',"
        " $gross using 1:{0} title 'without' lw 2 pt 7 lc '#b45309'"
    )
    plot = f"""{blocks}
        set terminal svg size 860,340 font 'sans-serif,13' background 'white'; set output 'docs/netting.svg'
        set multiplot layout 1,2; set style data linespoints; set grid; set logscale x; set xrange [0.4:50]
        set xtics (0.5, 1, 2, 5, 10, 20, 40); set xlabel "opening funds, % of a bank's payments in the day"
        set ylabel 'settled by the end of the day, %'; set yrange [0:102]; set key right bottom
        plot {lines.format(2)}
        set ylabel 'mean delay of those, minutes'; set yrange [0:*]; set key right top
        plot {lines.format(3)}"""
    subprocess.run(["gnuplot"], input=plot, text=True, check=True)


def open_banks(network: Network) -> list[str]:
    keys = [str(network.folder / f"bank{index}.key") for index in range(BANKS)]
    made = (subprocess.check_output([QUORATE, "key", "new", key], stderr=subprocess.DEVNULL) for key in keys)
    banks = [address.decode().strip() for address in made]
    result(network.command(f"account open {' '.join(banks)} --key accounts/alice.key"))
    return banks


def fill_queues(network: Network, banks: list[str]) -> None:
    """Each bank owes all that come after it, and the last owes carol. So nothing can settle."""
    for index in range(BANKS):
        payees = [*banks[index + 1 :], network.addresses["carol"]]
        rows = (f"{row},{payees[row % len(payees)]},{1000 + row},USD\n" for row in range(WAITING // BANKS))
        (network.folder / "day.csv").write_text("reference,to,amount,asset\n" + "".join(rows))
        result(network.command(f"pay day.csv --batch day --queue --key bank{index}.key"))


def rate(seconds: int, version: int, is_waiting: bool) -> float:
    """Meanwhile a bank gets a cent ten times a second, which has every node solve again."""
    with quorate(version=version) as network:
        network.wait_until_ready()
        banks = open_banks(network)
        if is_waiting:
            fill_queues(network, banks)
        load = network.load(f"--seconds {seconds}")
        for _ in range(10 * seconds):
            cent = f"transfer --key accounts/alice.key --to {banks[0]} --amount 0.01 --asset USD"
            network.command(cent)
            time.sleep(0.1)
        measured = float(result(load)["tx_per_s"])
        if is_waiting and (left := network.call(0, "get_settlement")["waiting"]) != WAITING:
            raise RuntimeError(f"{left} payments waited, and not {WAITING}")
        return measured


def backlog(seconds: int, rounds: int) -> None:
    cases = [(1, False), (2, False), (2, True)]
    runs = [[rate(seconds, *case) for case in cases] for _ in range(rounds)]
    first, empty, full = (median(rates) for rates in zip(*runs, strict=True))
    print(f"version 1: {first:.0f}/s; version 2: {empty:.0f}/s, {empty / first:.0%} of that")
    print(f"with {WAITING:,} waiting: {full:.0f}/s, {full / empty:.0%} of the rate with none; {runs}")
