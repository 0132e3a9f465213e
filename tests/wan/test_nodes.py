"""Real nodes on slow and broken links, and on slow disks. Run them with scripts/test-wan.

They assert outcomes and bytes, never speed, which is for `scripts/benchmark wan`.
"""

import unittest

import payments
import scenarios
from clusters import Json, Network, clean_up_on_signals, result, wait_until
from disks import slow_disks
from links import Links, Shape, Unavailable, enter_namespace, wide_area

PATIENCE = 60
ORDINARY = Shape(mbit=10)


def setUpModule() -> None:
    clean_up_on_signals()
    try:
        enter_namespace()
    except Unavailable as cause:
        raise unittest.SkipTest(str(cause)) from None


def status(network: Network) -> Json:
    return result(network.command("status", [0]), PATIENCE)


class WideArea(unittest.TestCase):
    def start(self, shape: Shape = ORDINARY) -> tuple[Network, Links]:
        return self.enterContext(wide_area(shape))

    def assert_recovers(self, fault: str, fault_seconds: int = 0) -> None:
        report = scenarios.recovery(*self.start(), fault, fault_seconds, PATIENCE).report
        self.assertEqual((report["failed"], report["pool_full"]), (0, 0))

    def assert_paid_once(self, network: Network, references: list[str]) -> None:
        scenarios.wait_for_all(network, max(network.each("height")), PATIENCE)
        paid = [movement["reference"] for movement in payments.received(network, 0)]
        self.assertCountEqual(paid, references)

    def test_commits_resume_after_an_outage(self) -> None:
        self.assert_recovers("outage 10", 10)

    def test_a_member_returns_after_its_firewall_forgets_its_flows(self) -> None:
        self.assert_recovers("forget 0")

    def test_a_burst_crosses_each_link_about_once_and_status_shows_the_links(self) -> None:
        network, links = self.start()
        burst = scenarios.burst(network, links, 20_000, PATIENCE)
        self.assertEqual(burst.report["committed"], 20_000)
        self.assertLess(burst.wire_ratio, 2)
        others = [validator for validator in status(network)["validators"] if validator["name"] != "node0"]
        self.assertEqual(len(others), 3)
        for validator in others:
            self.assertGreaterEqual(validator["link"]["round_trip_ms"], 40, validator)
            self.assertGreater(validator["link"]["bytes_per_s"], 0, validator)

    def test_a_burst_and_a_file_are_paid_despite_loss(self) -> None:
        network, links = self.start(Shape(mbit=50, loss_percent=1))
        self.assertEqual(scenarios.burst(network, links, 2_000, PATIENCE).report["committed"], 2_000)
        result(payments.pay(network, "lossy", 5_000), 2 * PATIENCE)
        self.assert_paid_once(network, payments.references("lossy", 5_000))

    def test_files_at_two_nodes_are_paid_after_a_firewall_forgets_all_flows(self) -> None:
        (network, links), rows, payers = self.start(), 5_000, ["alice", "bob"]
        clients = [payments.pay(network, payer, rows, [index], payer) for index, payer in enumerate(payers)]
        scenarios.break_amid_payments(network, links, "forget", rows * len(payers), PATIENCE)
        for client in clients:
            result(client, PATIENCE)
        self.assert_paid_once(network, [row for payer in payers for row in payments.references(payer, rows)])

    def test_a_late_node_fetches_the_chain_about_once(self) -> None:
        run = scenarios.catch_up(*self.start(), 20_000, ORDINARY, PATIENCE)
        self.assertLess(run.received_bytes / run.chain_bytes, 1.5)

    def test_a_transfer_commits_on_slow_disks_and_status_names_them(self) -> None:
        network, _ = self.start()

        def names_slow_disks() -> bool:
            report = status(network)
            slowest = max(validator.get("sync_ms") or 0 for validator in report["validators"])
            return slowest >= 1_000 and bool(report.get("slow_disks"))

        with slow_disks(network, 1_200):
            scenarios.one_transfer(network, PATIENCE)
            wait_until(names_slow_disks, 20, "status named no slow disk")
