"""What calls take: amounts, times, and the terms of payments and files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

from . import _native
from ._errors import InvalidInput, translated
from ._keys import File, SealingKey
from ._results import EPOCH, MILLISECOND, Json

Amount = Decimal | int | str
When = datetime | timedelta
END_OF_TIME = 2**64 - 1
# An amount's 128 bits hold 39 digits. Writing out an exponent far beyond that could fill the memory.
_LARGEST_EXPONENT = 100


def units_of(amount: Amount, decimals: int) -> str:
    if isinstance(amount, bool) or not isinstance(amount, Amount):
        raise TypeError(f"an amount is a Decimal, an int or a str, and never a {type(amount).__name__}")
    if not isinstance(amount, str):
        exact = Decimal(amount)
        if not exact.is_finite() or abs(exact.adjusted()) > _LARGEST_EXPONENT:
            raise InvalidInput(f"{exact:.3} is not an amount")
        amount = f"{exact:f}"
    if amount.count(".") == 1:
        amount = amount.rstrip("0").rstrip(".")
    with translated():
        return str(_native.to_units(amount, decimals))


def milliseconds(time: datetime) -> int:
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise InvalidInput(f"{time!r} is ambiguous; give a datetime with its tzinfo")
    return max(0, (time - EPOCH) // MILLISECOND)


def deadline_of(when: When) -> Json:
    if isinstance(when, timedelta):
        return {"after_ms": max(0, when // MILLISECOND)}
    return {"at_ms": milliseconds(when)}


def period_of(start: datetime | None, end: datetime | None) -> list[int]:
    return [0 if start is None else milliseconds(start), END_OF_TIME if end is None else milliseconds(end)]


@dataclass(frozen=True)
class Queue:
    """How a payment waits, if the funds are not there yet."""

    urgent: bool = False
    """It goes ahead of the payer's normal payments."""
    deadline: When = timedelta(days=1)
    """When it lapses if it has not settled."""


def queue_of(queue: Queue | bool) -> Json | None:
    if not queue:
        return None
    terms = queue if isinstance(queue, Queue) else Queue()
    return {"urgent": terms.urgent, "deadline": deadline_of(terms.deadline)}


@dataclass(frozen=True)
class Transfer:
    """One leg of a transaction that `Client.prepare` makes."""

    payer: str
    to: str
    amount: Amount
    asset: str
    reference: str = ""


@dataclass(frozen=True)
class Layout:
    """How a payment file is read, where the file does not say."""

    addresses: File | None = None
    """Your own names for accounts, such as IBANs: CSV with the columns `name` and `address`."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """Headings, as in `{"to": "Beneficiary"}`."""
    asset: str | None = None
    decimal_mark: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None
    sealing_keys: Sequence[SealingKey] = ()
    """The payer's own, with which a row for a bank is compared with the customers of an earlier payment."""
