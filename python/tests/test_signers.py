"""Keys that are encrypted or kept elsewhere, and what several parties sign."""

import pytest
import quorate
from conftest import Devnet
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


def test_a_swap_needs_both_parties_and_either_may_use_the_command(net: Devnet) -> None:
    alice, bob = net.key("alice").address, net.key("bob").address
    swap = net.client.prepare(
        [quorate.Transfer(alice, bob, 110, "USD"), quorate.Transfer(bob, alice, 100, "EUR")]
    )
    assert "110.00 USD" in swap.describe(net.genesis)[0]
    assert "All of these happen, or none does" in swap.describe(net.genesis)[0]
    swap.save(net.path("swap.json"))
    swap.sign(net.key("alice"))
    with pytest.raises(quorate.Refused):
        net.client.submit(swap)

    net.cli("tx sign swap.json --key accounts/bob.key")
    swap.merge(quorate.Transaction.load(net.path("swap.json")))
    assert sorted(swap.signers) == sorted([alice, bob])
    assert net.client.submit(swap).hash == net.client.submit(swap).hash == swap.hash
    assert net.client.balance(alice, "EUR") == 1_000_100
    with pytest.raises(quorate.InvalidInput, match="changed"):
        quorate.Transaction(swap.to_json().replace('"11000"', '"1100"'))


def test_an_encrypted_key_and_a_service_sign_a_bundle_for_one_account(net: Devnet) -> None:
    service = Ed25519PrivateKey.generate()
    public = service.public_key().public_bytes_raw()
    remote = quorate.Key.external(public, service.sign)
    net.cli("key new officer.key --encrypt")
    with pytest.raises(quorate.InvalidInput, match="passphrase is wrong"):
        quorate.Key.load(net.path("officer.key"), "wrong")
    officer = quorate.Key.load(net.path("officer.key"), "correct-horse")
    treasury, bob = net.key("alice").address, net.key("bob").address
    net.cli(f"account set-keys {officer.address} {remote.address} --threshold 2 --key accounts/alice.key")

    net.path("may.csv").write_text(f"reference,to,amount,asset\na,{bob},1,USD\nb,{bob},2,USD\n")
    bundle = net.client.bundle(treasury, net.path("may.csv"), batch="may")
    assert bundle and '3.00 USD in batch "may"; rows: 2' in bundle.describe(net.genesis)[0]
    bundle.sign(officer)
    with pytest.raises(quorate.Refused):
        net.client.submit(bundle)
    bundle.sign(remote)
    assert [row.status for row in net.client.submit(bundle).rows] == ["paid", "paid"]
    assert net.client.bundle(treasury, net.path("may.csv"), batch="may") is None

    def pay(second: quorate.Key) -> None:
        account = quorate.Account(treasury, [officer, second])
        net.client.pay(account, to=bob, amount=4, asset="USD", batch="may", reference="c")

    def away(_digest: bytes) -> bytes:
        raise ConnectionError("the service is away")

    for sign, cause in [(away, "is away"), (Ed25519PrivateKey.generate().sign, "no signature by")]:
        with pytest.raises(quorate.SignerError, match=cause):
            pay(quorate.Key.external(public, sign))
    pay(remote)
    assert net.client.balance(bob, "USD") == 1_000_007
