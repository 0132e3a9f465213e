"""What calls return. Addresses, hashes and ids are text, amounts are `Decimal`, and times are in UTC."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, Self

Json = dict[str, Any]
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)


def time_of(time_ms: int) -> datetime:
    """A deadline may lie beyond the year 9999."""
    last = datetime.max.replace(tzinfo=UTC)
    return last if time_ms > (last - EPOCH) // MILLISECOND else EPOCH + time_ms * MILLISECOND


def amount_of(units: int | str, decimals: int) -> Decimal:
    """Exact, whatever the precision of the decimal context."""
    return Decimal(f"{units}E-{decimals}")


def _known(decimals: int | None, asset: str) -> int:
    if decimals is None:
        raise LookupError(f"{asset} is not in the genesis file; give verify() its decimals, or use the units")
    return decimals


@dataclass(frozen=True)
class Outcome:
    """What has become of a transaction. Money has moved only if `settled`."""

    hash: str
    status: Literal["committed", "failed", "rejected", "pending", "unknown"]
    settled: bool
    """It has committed, and none of its payments waits in a queue, has lapsed or was cancelled."""
    final: bool
    """Its status is proved, and can never change."""
    height: int | None
    reason: str | None
    """A stable code such as `insufficient_funds`, if it has not committed."""
    queued: dict[str, Literal["waiting", "settled", "cancelled", "lapsed"]]
    """Its payments that had to wait, by id."""
    repeat: bool
    """An earlier call had sent it, so this one did nothing."""
    operations: list[Json]
    """As the ledger has them, with amounts in units."""

    @classmethod
    def _of(cls, entry: Json, repeat: bool = False) -> Self:
        queued = {payment["id"]: payment["status"] for payment in entry.get("queued", [])}
        return cls(
            hash=entry["hash"],
            status=entry["status"],
            settled=entry["status"] == "committed" and all(end == "settled" for end in queued.values()),
            final=entry["final"],
            height=entry.get("height"),
            reason=entry.get("reason"),
            queued=queued,
            repeat=repeat,
            operations=entry.get("transaction", {}).get("operations", []),
        )

    @property
    def id(self) -> str:
        """The id of its first payment, by which a queue knows it."""
        return next(iter(self.queued), f"{self.hash}:0")


@dataclass(frozen=True)
class Details:
    """A sealed text that has been opened. What the payer did not give is empty."""

    text: str = ""
    debtor: str = ""
    debtor_account: str = ""
    creditor: str = ""
    creditor_account: str = ""
    end_to_end_id: str = ""


@dataclass(frozen=True)
class Movement:
    """One proved change of a balance. An account's movements count up from `seq` 1, with no gap."""

    account: str
    seq: int
    time: datetime
    height: int
    hash: str
    payment: str
    """The id of the payment, which `Client.return_payment` takes."""
    kind: str
    """Such as `transfer`, `settle`, `mint` or `capture`."""
    counterparty: str | None
    reference: str
    memo: str
    details: Details | None
    asset: str
    decimals: int | None
    delta_units: int
    balance_units: int

    @classmethod
    def _of(cls, account: str, line: Json, decimals: int | None, details: Json | None = None) -> Self:
        plain = ["seq", "height", "hash", "payment", "kind", "counterparty", "reference", "memo", "asset"]
        return cls(
            account=account,
            time=time_of(line["time_ms"]),
            details=None if details is None else Details(**details),
            decimals=decimals,
            delta_units=int(line["delta"]),
            balance_units=int(line["balance_after"]),
            **{name: line[name] for name in plain},
        )

    @property
    def delta(self) -> Decimal:
        """Negative for a debit."""
        return amount_of(self.delta_units, _known(self.decimals, self.asset))

    @property
    def balance_after(self) -> Decimal:
        return amount_of(self.balance_units, _known(self.decimals, self.asset))


@dataclass(frozen=True)
class Balance:
    """What an account could spend of one asset at the two ends of a period."""

    asset: str
    decimals: int | None
    opening_units: int
    closing_units: int
    held_units: int

    @property
    def opening(self) -> Decimal:
        return amount_of(self.opening_units, _known(self.decimals, self.asset))

    @property
    def closing(self) -> Decimal:
        return amount_of(self.closing_units, _known(self.decimals, self.asset))

    @property
    def held(self) -> Decimal:
        """What was in holds when the statement was made."""
        return amount_of(self.held_units, _known(self.decimals, self.asset))


@dataclass(frozen=True)
class Period:
    """What a statement proves: these are all the movements later than `after` and earlier than `before`."""

    account: str
    after: datetime | None
    """`None` if it starts with the account's first movement."""
    before: datetime | None
    """`None` if it ends with the last movement up to `as_of`."""
    as_of: datetime
    height: int
    balances: dict[str, Balance]
    movements: list[Movement]


@dataclass(frozen=True)
class Evidence:
    """A validator is proved to have voted twice."""

    validator: str
    height: int


@dataclass(frozen=True)
class QueuedPayment:
    """A payment that waits. It has not been made."""

    id: str
    to: str
    amount: Decimal
    asset: str
    reference: str
    urgent: bool
    deadline: datetime


@dataclass(frozen=True)
class Hold:
    """Funds that a payer has reserved for a payee."""

    id: int
    payer: str
    payee: str
    amount: Decimal
    asset: str
    deadline: datetime


@dataclass(frozen=True)
class Problem:
    """What is wrong with a row or, with no `row`, with the whole file."""

    row: int | None
    cause: str


@dataclass(frozen=True)
class Row:
    """One payment of a file, and what has become of it."""

    number: int
    reference: str
    to: str
    amount: Decimal
    asset: str
    status: Literal["paid", "already_paid", "unpaid", "failed", "conflict", "unknown", "queued"]
    hash: str | None
    id: str | None
    """Its id in a queue, if it had to wait."""
    reason: str | None
    message: str | None


@dataclass(frozen=True)
class Run:
    """What has become of a file's payments."""

    rows: list[Row]
    warnings: list[Problem]
    """Rows that may repeat earlier payments, or be mistaken for them."""
    report: str | None
    """For an ISO 20022 file, the pain.002 or pacs.002 that answers it."""
