"""Checks proofs with the genesis file alone."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _native
from ._errors import require_settled, translated
from ._keys import File
from ._results import Balance, Evidence, Json, Movement, Outcome, Period, time_of


def verify(
    proof: Mapping[str, Any] | File | bytes,
    *,
    genesis: File,
    checkpoint: str | None = None,
    decimals: Mapping[str, int] | None = None,
) -> Outcome | Period | Evidence:
    """Checks a receipt, a statement or evidence offline, and returns what it proves.

    `proof` is what the client gave, a file's name, or a file's bytes. `checkpoint` is a block that you
    trust, as `HEIGHT:HASH`. `decimals` gives those of assets that were registered after the genesis.

    Raises `ProofError` if the proof does not hold. A genuine receipt raises `Refused` if its transaction
    failed, and `StillQueued` if it proves only that a payment was queued. Look at the result too, since a
    true proof of another payment also passes.
    """
    if isinstance(proof, Mapping):
        proof = json.dumps(dict(proof)).encode()
    content = proof if isinstance(proof, bytes) else Path(proof).read_bytes()
    with translated():
        answer = json.loads(_native.verify(content, Path(genesis).read_bytes(), checkpoint))
    proved = answer["proved"]
    if answer["kind"] == "receipt":
        return require_settled(Outcome._of(proved))
    if answer["kind"] == "evidence":
        return Evidence(proved["validator"], proved["first"]["height"])
    founding = {asset["code"]: asset["decimals"] for asset in answer["assets"]}
    return _period(proved, {**(decimals or {}), **founding})


def _period(proved: Json, decimals: Mapping[str, int]) -> Period:
    def balance(one: Json) -> Balance:
        units = (int(one[name]) for name in ("opening", "closing", "held"))
        return Balance(one["asset"], decimals.get(one["asset"]), *units)

    account = proved["address"]
    return Period(
        account=account,
        after=None if proved["after_ms"] is None else time_of(proved["after_ms"]),
        before=None if proved["before_ms"] is None else time_of(proved["before_ms"]),
        as_of=time_of(proved["time_ms"]),
        height=proved["height"],
        balances={one["asset"]: balance(one) for one in proved["balances"]},
        movements=[Movement._of(account, line, decimals.get(line["asset"])) for line in proved["movements"]],
    )
