"""Pays from a devnet's accounts with the ordinary commands, on their default settings."""

from collections.abc import Iterable

from clusters import Json, Network, Process

PAYEE = "carol"


def references(batch: str, rows: int) -> list[str]:
    return [f"{batch}-{row}" for row in range(rows)]


def pay(
    network: Network, batch: str, rows: int, targets: list[int] | None = None, payer: str = "alice"
) -> Process:
    """Starts `quorate pay` on a file in which each row is one cent."""
    lines = (f"{reference},{network.addresses[PAYEE]},0.01,USD\n" for reference in references(batch, rows))
    (network.folder / f"{batch}.csv").write_text("reference,to,amount,asset\n" + "".join(lines))
    return network.command(f"pay {batch}.csv --batch {batch} --key accounts/{payer}.key", targets)


def transfer(network: Network, options: str, targets: list[int] | None = None) -> Process:
    """Starts `quorate transfer` for one cent."""
    payment = f"--key accounts/alice.key --to {network.addresses[PAYEE]} --amount 0.01 --asset USD"
    return network.command(f"transfer {payment} {options}", targets)


def cents(network: Network, index: int, account: str) -> int:
    return int(network.call(index, "get_account", address=network.addresses[account])["balances"]["USD"])


def received(network: Network, index: int) -> Iterable[Json]:
    """The payee's movements since the genesis block, as one node has them."""
    seen = 0
    while page := network.call(index, "get_movements", address=network.addresses[PAYEE], after_seq=seen)[
        "movements"
    ]:
        yield from (movement for movement in page if movement["height"] > 0)
        seen = page[-1]["seq"]
