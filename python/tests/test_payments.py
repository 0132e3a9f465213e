"""Payments, queues, holds and files, each made once."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal, localcontext

import pytest
import quorate
from conftest import Devnet

OPENING = Decimal(1_000_000)


def test_a_reference_is_paid_once_by_any_number_of_threads_and_by_the_command(net: Devnet) -> None:
    alice, bob = net.key("alice"), net.key("bob").address

    def pay(amount: Decimal | str = Decimal("12.50")) -> quorate.Outcome:
        return net.client.pay(alice, to=bob, amount=amount, asset="USD", batch="may", reference="INV-1")

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(pay, ["12.5"] * 8))
    assert len({outcome.hash for outcome in outcomes}) == 1 and all(one.settled for one in outcomes)
    assert pay().repeat
    net.cli(
        f"transfer --key accounts/alice.key --to {bob} --amount 12.50 --asset USD --batch may --reference INV-1"
    )
    with localcontext(prec=3):
        assert str(net.client.balance(bob, "USD")) == "1000012.50"

    with pytest.raises(quorate.Conflict) as conflict:
        pay("13")
    assert conflict.value.outcome and conflict.value.outcome.hash == outcomes[0].hash
    assert not net.client.cancel(alice, batch="may", reference="INV-1")
    assert net.client.cancel(alice, batch="may", reference="INV-2")

    net.client.return_payment(net.key("bob"), outcomes[0].id)
    assert net.client.return_payment(net.key("bob"), outcomes[0].hash).repeat
    assert net.client.balances(bob) == {"EUR": OPENING, "USD": OPENING}


def test_what_is_no_exact_amount_is_refused_before_anything_is_sent(net: Devnet) -> None:
    alice, bob = net.key("alice"), net.key("bob").address

    def pay(**changes: object) -> None:
        usual = {"to": bob, "amount": 1, "asset": "USD", "batch": "may", "reference": "a"}
        net.client.pay(alice, **(usual | changes))  # type: ignore[arg-type]

    for inexact in (12.5, True, None):
        with pytest.raises(TypeError):
            pay(amount=inexact)
    for wrong in ("1.005", "1,000", "", ".", -1, 0, Decimal("NaN"), Decimal("1e999999999"), 10**50):
        with pytest.raises(quorate.InvalidInput):
            pay(amount=wrong)
    for changes in ({"asset": "GBP"}, {"to": "NOBODY"}, {"to": bob[:-1]}, {"reference": ""}, {"batch": ""}):
        with pytest.raises(quorate.InvalidInput):
            pay(**changes)
    with pytest.raises(quorate.InvalidInput, match="tzinfo"):
        pay(queue=quorate.Queue(deadline=datetime(2100, 1, 1)))
    assert net.network.call(1, "status")["height"] == 0

    with pytest.raises(quorate.Refused) as refused:
        pay(amount=Decimal("2E+6"))
    assert refused.value.reason == "insufficient_funds"


def test_a_queued_payment_is_not_paid_until_it_settles(net: Devnet) -> None:
    alice, bob, client = net.key("alice"), net.key("bob"), net.client

    def queue(payer: quorate.Key, to: quorate.Key, reference: str, wait: bool = False) -> quorate.Outcome:
        return client.pay(
            payer,
            to=to.address,
            amount=3 * OPENING,
            asset="EUR",
            batch="day",
            reference=reference,
            queue=True,
            wait=wait,
        )

    first, second = queue(alice, bob, "a"), queue(alice, bob, "b")
    assert not first.settled
    with pytest.raises(quorate.StillQueued):
        client.receipt(first.id)
    with pytest.raises(quorate.StillQueued):
        quorate.verify(client.receipt(first.hash), genesis=net.genesis)
    with pytest.raises(quorate.StillQueued):
        client.pay(alice, to=bob.address, amount=3 * OPENING, asset="EUR", batch="day", reference="a")

    client.prioritise(alice, second.id)
    assert [(one.reference, one.urgent) for one in client.queue(alice.address, "EUR")] == [
        ("b", True),
        ("a", False),
    ]
    client.cancel_queued(alice, second.id)
    with pytest.raises(quorate.Refused):
        client.receipt(second.id)

    assert queue(bob, alice, "c", wait=True).settled
    assert client.transaction(first.hash).settled
    proved = quorate.verify(client.receipt(first.id), genesis=net.genesis)
    assert isinstance(proved, quorate.Outcome) and proved.operations[0]["type"] == "settle"


def test_a_hold_is_made_once_and_captured_in_part_or_released(net: Devnet) -> None:
    alice, bob, client = net.key("alice"), net.key("bob"), net.client
    deadline = datetime.now(UTC) + timedelta(hours=1)

    def hold(nonce: int) -> quorate.Hold:
        return client.hold(
            alice, to=bob.address, amount=300, asset="USD", deadline=deadline, reference="room", nonce=nonce
        )

    first, again, second = hold(1), hold(1), hold(2)
    assert first == again
    assert client.holds(alice.address) == client.holds_for(bob.address) == [first, second]
    assert client.capture(bob, first, "280").operations[0]["reference"] == "room"
    with pytest.raises(quorate.Refused):
        client.release(alice, second)
    client.release(bob, second)
    assert client.balance(alice.address, "USD") == OPENING - 280


def test_a_file_is_checked_whole_and_each_row_paid_once(net: Devnet) -> None:
    alice, bob, file = net.key("alice"), net.key("bob").address, net.path("may.csv")
    net.path("book.csv").write_text(f"name,address\nZoë,{bob}\n", "utf-8")
    layout = quorate.Layout(
        addresses=net.path("book.csv"), columns={"to": "Empfänger"}, asset="EUR", encoding="windows-1252"
    )
    file.write_text("reference;Empfänger;amount\na;Zoë;1.250,50\nb;Zoë;x\n", "cp1252")
    with pytest.raises(quorate.FileRefused) as refused:
        net.client.pay_file(alice, file, batch="may", layout=layout)
    assert [problem.row for problem in refused.value.problems] == [3]

    file.write_text("reference;Empfänger;amount\na;Zoë;1.250,50\nb;Zoë;2\n", "cp1252")
    for dry_run, status in [(True, "unpaid"), (False, "paid"), (False, "already_paid")]:
        run = net.client.pay_file(alice, file, batch="may", layout=layout, dry_run=dry_run)
        assert [(row.status, row.amount) for row in run.rows] == [(status, Decimal("1250.50")), (status, 2)]
    assert net.client.balance(bob, "EUR") == OPENING + Decimal("1252.50")
