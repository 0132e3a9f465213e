"""Pays exactly once on a Quorate ledger, and verifies every answer.

    client = quorate.Client(["https://node.example"], genesis="genesis.json")
    paid = client.pay(quorate.Key.load("alice.key"), to=bob, amount=Decimal("12.50"), asset="USD",
                      batch="may", reference="INV-1")
    quorate.verify(client.receipt(paid.hash), genesis="genesis.json")

After `Unknown`, money may still move. After any other error of a call that pays, that call moves none.
"""

from ._client import Client
from ._connection import Node
from ._documents import Bundle, Transaction
from ._errors import (
    Conflict,
    Error,
    FileRefused,
    InvalidInput,
    NodeLied,
    ProofError,
    Refused,
    SignerError,
    StillQueued,
    TooNew,
    Unavailable,
    Unknown,
)
from ._keys import Account, Key, SealingKey
from ._proofs import verify
from ._results import (
    Balance,
    Details,
    Evidence,
    Hold,
    Movement,
    Outcome,
    Period,
    Problem,
    QueuedPayment,
    Row,
    Run,
)
from ._terms import Layout, Queue, Transfer

__all__ = [
    "Account",
    "Balance",
    "Bundle",
    "Client",
    "Conflict",
    "Details",
    "Error",
    "Evidence",
    "FileRefused",
    "Hold",
    "InvalidInput",
    "Key",
    "Layout",
    "Movement",
    "Node",
    "NodeLied",
    "Outcome",
    "Period",
    "Problem",
    "ProofError",
    "Queue",
    "QueuedPayment",
    "Refused",
    "Row",
    "Run",
    "SealingKey",
    "SignerError",
    "StillQueued",
    "TooNew",
    "Transaction",
    "Transfer",
    "Unavailable",
    "Unknown",
    "verify",
]
