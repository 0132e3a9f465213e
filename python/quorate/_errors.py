"""The exceptions. Only after `Unknown` may a call that failed still move money."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from . import _native
from ._results import Outcome, Problem, Run


class Error(Exception):
    """Any failure that this package reports."""

    outcome: Outcome | None = None
    """The transaction that it is about, if there is one."""
    run: Run | None = None
    """For a file of which some rows were sent, what has become of each."""


class InvalidInput(Error, ValueError):
    """An argument or a file cannot be used. Nothing was sent."""


class FileRefused(InvalidInput):
    """Rows of a payment file are wrong, so none was sent."""

    problems: list[Problem]


class Refused(Error):
    """The ledger has not taken the transaction, and never will. For a file, see `run`: other rows may have paid."""

    reason: str | None = None
    """A stable code such as `insufficient_funds`."""


class Conflict(Refused):
    """The reference has been paid in this batch with another payee, amount or asset. `outcome` is that payment."""


class Unknown(Error):
    """It was sent, and may still pay. Make the same call again to find out, and never pay it another way."""


class StillQueued(Unknown):
    """The payment waits in its payer's queue."""


class Unavailable(Error):
    """No node gave an answer that holds. This call sent nothing, and says nothing about earlier ones."""


class NodeLied(Unavailable):
    """As `Unavailable`, and a node's answer is proved false. The message names it."""


class TooNew(Error):
    """The network follows a later protocol version, so this package must be upgraded."""


class SignerError(Error):
    """A key that is kept elsewhere did not sign. Nothing was sent."""


class ProofError(Error):
    """The proof does not hold."""


_KINDS: dict[str, type[Error]] = {
    "invalid": InvalidInput,
    "file": FileRefused,
    "refused": Refused,
    "conflict": Conflict,
    "unknown": Unknown,
    "unavailable": Unavailable,
    "lied": NodeLied,
    "too_new": TooNew,
    "signer": SignerError,
    "unproved": ProofError,
}


def failure(kind: type[Error], message: str, outcome: Outcome | None = None, run: Run | None = None) -> Error:
    if kind is Unknown and outcome and "waiting" in outcome.queued.values():
        kind = StillQueued
    error = kind(message)
    error.outcome, error.run = outcome, run
    if isinstance(error, Refused) and outcome:
        error.reason = outcome.reason
    return error


@contextmanager
def translated() -> Iterator[None]:
    """Raises what the Rust side reports as the exception of its kind."""
    try:
        yield
    except _native.Failed as failed:
        report = json.loads(failed.args[0])
        outcome = Outcome._of(report["entry"]) if "entry" in report else None
        error = failure(_KINDS[report["kind"]], report["message"], outcome)
        if isinstance(error, Refused) and "reason" in report:
            error.reason = report["reason"]
        if isinstance(error, FileRefused):
            error.problems = [Problem(**problem) for problem in report["problems"]]
        raise error from None


def require_settled(outcome: Outcome, may_wait: bool = False) -> Outcome:
    """Passes on a transaction that has paid or, if it `may_wait`, is queued."""
    if outcome.status != "committed":
        raise failure(Refused, f"transaction {outcome.hash} failed: {outcome.reason}", outcome)
    if "waiting" in outcome.queued.values():
        if may_wait:
            return outcome
        raise failure(StillQueued, f"payment {outcome.id} is queued, and may still settle", outcome)
    if not outcome.settled:
        raise failure(Refused, f"payment {outcome.id} has lapsed or been cancelled", outcome)
    return outcome


def require_paid(run: Run, may_wait: bool) -> Run:
    """Passes on a run whose rows have all paid or, if they `may_wait`, are queued."""
    statuses = [row.status for row in run.rows]

    def some(*kinds: str) -> str:
        return f"{sum(status in kinds for status in statuses)} of {len(statuses)} rows"

    has_failures = not {"failed", "conflict", "unpaid"}.isdisjoint(statuses)
    if "unknown" in statuses:
        raise failure(
            Unknown, f"{some('unknown', 'queued')} may still pay; make the same call again", run=run
        )
    if "queued" in statuses and (has_failures or not may_wait):
        raise failure(StillQueued, f"{some('queued')} are queued, and may still settle", run=run)
    if has_failures:
        raise failure(Refused, f"{some('failed', 'conflict', 'unpaid')} were not paid", run=run)
    return run
