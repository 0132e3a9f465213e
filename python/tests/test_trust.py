"""Proofs, and nodes that lie, fail or want credentials."""

import json
import os
import signal
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import clusters
import pytest
import quorate
from conftest import Devnet


def pay(
    net: Devnet, reference: str, client: quorate.Client | None = None, text: str | None = None
) -> quorate.Outcome:
    bob = net.key("bob").address
    return (client or net.client).pay(
        net.key("alice"), to=bob, amount="12.50", asset="USD", batch="may", reference=reference, text=text
    )


def test_a_lying_node_is_named_and_passed_over(net: Devnet) -> None:
    bob = net.key("bob").address
    client = quorate.Client([net.liar, *net.honest], genesis=net.genesis)
    assert pay(net, "a", client).settled
    assert client.balance(bob, "USD") == Decimal("1000012.50")
    assert len(client.liars()) == 1 and net.liar in client.liars()[0]
    with pytest.raises(quorate.NodeLied):
        quorate.Client(net.liar, genesis=net.genesis).balance(bob, "USD")


def test_proofs_hold_offline_and_a_changed_one_does_not(net: Devnet) -> None:
    start, bob = datetime.now(UTC) - timedelta(hours=1), net.key("bob").address
    paid = pay(net, "a")
    receipt, statement = net.client.receipt(paid.hash), net.client.statement(bob)
    assert "1000012.50" in net.client.camt053(bob, start, datetime.now(UTC), asset="USD")
    net.path("receipt.json").write_text(json.dumps(receipt), "utf-16")
    net.cli("verify receipt.json")
    for index in range(4):
        net.network.kill(index)

    proved = quorate.verify(net.path("receipt.json"), genesis=net.genesis)
    assert isinstance(proved, quorate.Outcome) and proved.hash == paid.hash
    period = quorate.verify(statement, genesis=net.genesis)
    assert isinstance(period, quorate.Period)
    assert [(one.delta, one.reference) for one in period.movements] == [(Decimal("12.50"), "a")]
    assert period.balances["USD"].closing == Decimal("1000012.50")
    for forged in (
        json.dumps(receipt).replace('"1250"', '"12500"').encode(),
        statement | {"movements": []},
        b"{",
    ):
        with pytest.raises(quorate.ProofError):
            quorate.verify(forged, genesis=net.genesis)
    with pytest.raises(quorate.Unavailable):
        pay(net, "b")


def test_watching_opens_texts_outlasts_its_node_and_resumes_with_no_gap(net: Devnet) -> None:
    bob = net.key("bob").address
    net.cli("key new --sealing bob.seal")
    net.cli("account publish-key bob.seal --key accounts/bob.key")
    keys = [quorate.SealingKey.load(net.path("bob.seal"))]
    feed = quorate.Client(net.honest[0], genesis=net.genesis, timeout=1).watch(bob, sealing_keys=keys)
    pay(net, "a", text="For Zoë")
    first = next(feed)
    assert (first.seq, first.kind, first.details) == (1, "transfer", quorate.Details("For Zoë"))

    net.network.kill(1)
    pay(net, "b")
    restart = threading.Timer(2, net.network.start, [1])
    restart.start()
    try:
        assert next(feed).reference == "b"
    finally:
        restart.join()
    assert [one.seq for one in net.client.watch(bob, after={bob: 1}, once=True)] == [2]


def test_a_stalled_payment_is_unknown_and_ctrl_c_ends_the_wait_for_it(net: Devnet) -> None:
    impatient = quorate.Client(net.honest[0], genesis=net.genesis, timeout=1)
    patient = quorate.Client(net.honest[0], genesis=net.genesis, timeout=3_600)
    net.network.kill(2)
    net.network.kill(3)
    with pytest.raises(quorate.Unknown):
        pay(net, "a", impatient)

    # This thread can run only if the waiting call has let go of the interpreter.
    def interrupt() -> None:
        clusters.wait_until(lambda: net.network.call(1, "status")["pending"] == 2)
        os.kill(os.getpid(), signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        pay(net, "b", patient)
    signal.signal(signal.SIGINT, handler)

    net.network.start(2)
    assert pay(net, "a", patient).settled and pay(net, "b", patient).settled
    assert patient.balance(net.key("bob").address, "USD") == 1_000_025


def test_a_forked_child_needs_a_client_of_its_own(net: Devnet) -> None:
    if (child := os.fork()) == 0:
        status = 1
        try:
            with pytest.raises(quorate.InvalidInput, match="fork"):
                net.client.assets()
            pay(net, "a", quorate.Client(net.honest, genesis=net.genesis))
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_a_node_gets_its_own_token_over_tls(net: Devnet) -> None:
    home, token = net.network.home(1), "the-token-of-node-one"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    signed = "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
    for name, options in [("ca", ""), ("rpc", signed)]:
        subprocess.check_call(
            f"{request} -subj /CN={name} {options} -keyout {name}.key -out {name}.crt".split(), cwd=home
        )
    (home / "rpc.token").write_text(token)
    settings = "token_file = 'rpc.token'\ntls_certificate_file = 'rpc.crt'\ntls_key_file = 'rpc.key'"
    config = home / "config.toml"
    config.write_text(config.read_text().replace("#public = false", settings))
    net.network.stop(1)
    net.network.start(1)

    url = net.honest[0].replace("http", "https")
    node = quorate.Node(url, token=token, authority=home / "ca.crt")
    assert token not in repr(node)

    def answers() -> bool:
        try:
            return bool(quorate.Client(node, genesis=net.genesis).assets())
        except quorate.Unavailable:
            return False

    clusters.wait_until(answers, 60)
    for stranger, cause in [
        (quorate.Node(url, authority=home / "ca.crt"), "token"),
        (quorate.Node(url, token), "certificate"),
    ]:
        with pytest.raises(quorate.Unavailable, match=cause):
            quorate.Client(stranger, genesis=net.genesis, timeout=1).assets()
