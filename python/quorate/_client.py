"""The client's calls that sign and send."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, overload

from ._connection import Connection, read_optional
from ._documents import Bundle, Transaction
from ._errors import require_paid, require_settled, translated
from ._keys import File, Payer, native_keys
from ._results import Hold, Json, Outcome, Problem, Row, Run, time_of
from ._terms import Amount, Layout, Queue, Transfer, When, deadline_of, milliseconds, queue_of


class Client(Connection):
    """A connection to a network, which threads may share. Calls block, and Ctrl-C ends them.

    A payment that Ctrl-C has interrupted may still be made, as after `Unknown`. Wherever a call takes
    another's account, it takes an address or a name from the directory.
    """

    def _act(self, payer: Payer | None, order: str, /, **arguments: object) -> Any:
        keys = [] if payer is None else native_keys(payer)
        with translated():
            return json.loads(self._native.act(json.dumps({order: arguments}), keys))

    def _commit(self, payer: Payer, nonce: int | None, /, **operation: object) -> Json:
        chosen = None if nonce is None else str(nonce)
        return dict(
            self._act(payer, "commit", terms={"from": payer.address}, nonce=chosen, operations=[operation])
        )

    def pay(
        self,
        payer: Payer,
        *,
        to: str,
        amount: Amount,
        asset: str,
        batch: str,
        reference: str,
        text: str | None = None,
        auditors: Sequence[str] = (),
        memo: str = "",
        queue: Queue | bool = False,
        wait: bool = False,
    ) -> Outcome:
        """Pays `reference` once within `batch`, however often and from wherever it is called.

        Every member can read `reference` and `memo`. `text` is sealed to the payee, the payer and
        `auditors`. With `queue`, a payment that the balance does not cover waits in the payer's queue: the
        call then returns with `settled` false or, with `wait`, raises `StillQueued` if it has not settled
        by the timeout.

        Raises `Refused` if this call has not paid and never will, and `Unknown` if it may still.
        """
        terms = {
            "from": payer.address,
            "queue": queue_of(queue),
            "memo": memo,
            "auditors": [self.resolve(auditor) for auditor in auditors],
            "wait": wait,
        }
        payment = {"to": self.resolve(to), "asset": asset, "units": self._units(amount, asset), "text": text}
        answer = self._act(payer, "pay", terms=terms, batch=batch, reference=reference, **payment)
        return _outcome(answer, may_wait=bool(queue) and not wait)

    def cancel(self, payer: Payer, *, batch: str, reference: str) -> bool:
        """Ends the doubt about a payment. True: nothing sent so far can pay it. False: it has been made."""
        return bool(
            self._act(payer, "cancel", terms={"from": payer.address}, batch=batch, reference=reference)
        )

    def return_payment(self, payee: Payer, payment: str) -> Outcome:
        """Sends a payment back, once. `payment` is its id, or its hash if that paid the account only once."""
        hash, _, index = payment.partition(":")
        terms = {"from": payee.address}
        return _outcome(
            self._act(payee, "return", terms=terms, hash=hash, index=int(index) if index else None)
        )

    def cancel_queued(self, payer: Payer, id: str) -> Outcome:
        """Withdraws a waiting payment. Raises `Refused` if it no longer waits."""
        return _outcome(self._commit(payer, None, type="cancel_queued", by=payer.address, payment=id))

    def prioritise(self, payer: Payer, id: str, urgent: bool = True) -> Outcome:
        """Moves a waiting payment to the end of the payer's urgent payments, or of its normal ones."""
        return _outcome(
            self._commit(payer, None, type="prioritise", by=payer.address, payment=id, urgent=urgent)
        )

    def hold(
        self,
        payer: Payer,
        *,
        to: str,
        amount: Amount,
        asset: str,
        deadline: datetime,
        reference: str = "",
        nonce: int | None = None,
    ) -> Hold:
        """Reserves funds, which the payee can capture until the deadline.

        With a `nonce` of your own, any number below 2**64 that the account has not used, the same call
        again reports the first. Without one, it reserves again.
        """
        payee, units, deadline_ms = self.resolve(to), self._units(amount, asset), milliseconds(deadline)
        hold = {"from": payer.address, "to": payee, "asset": asset, "units": units, "reference": reference}
        entry = self._commit(payer, nonce, type="hold", deadline_ms=deadline_ms, **hold)["entry"]
        # A hold's id is the number of the movement that reserved its funds.
        id = entry["outcome"]["movements"][0]["seq"]
        return Hold(id, payer.address, payee, self._amount(hold), asset, time_of(deadline_ms))

    def capture(
        self, payee: Payer, hold: Hold, amount: Amount | None = None, *, nonce: int | None = None
    ) -> Outcome:
        """Takes all of a hold or a part, under the hold's reference. The rest goes back to the payer."""
        made = self._ask("movement", address=hold.payer, seq=hold.id)
        capture = {
            "payer": hold.payer,
            "hold": hold.id,
            "units": self._units(hold.amount if amount is None else amount, hold.asset),
            "reference": made["reference"] if made else "",
        }
        return _outcome(self._commit(payee, nonce, type="capture", by=payee.address, **capture))

    def release(self, party: Payer, hold: Hold, *, nonce: int | None = None) -> Outcome:
        """Gives a hold back to its payer. The payee may at any time, and the payer from the deadline on."""
        release = {"by": party.address, "payer": hold.payer, "hold": hold.id, "reference": ""}
        return _outcome(self._commit(party, nonce, type="release", **release))

    def pay_file(
        self,
        payer: Payer,
        file: File,
        *,
        batch: str,
        layout: Layout | None = None,
        queue: Queue | bool = False,
        wait: bool = False,
        dry_run: bool = False,
        allow_repeats: bool = False,
        public_text: bool = False,
    ) -> Run:
        """Pays each row of a CSV, xlsx, pain.001, pacs.008 or pacs.009 file once within `batch`.

        All is checked first: if a row is wrong, it raises `FileRefused` and sends nothing. If a row fails
        later, or stays in doubt, it raises `Refused` or `Unknown`, whose `run` has every row. With
        `public_text`, a row's names and text become public where its payee has no sealing key.
        """
        terms = {"from": payer.address, "queue": queue_of(queue), "wait": wait}
        order = {"terms": terms, "batch": batch, "allow_repeats": allow_repeats, "public_text": public_text}
        run = _run(self._send_file(payer, file, layout, order | {"purpose": "check" if dry_run else "pay"}))
        return run if dry_run else require_paid(run, may_wait=bool(queue) and not wait)

    def bundle(
        self,
        account: str,
        file: File,
        *,
        batch: str,
        layout: Layout | None = None,
        queue: Queue | bool = False,
        expires: When = timedelta(days=1),
    ) -> Bundle | None:
        """Checks a payment file with no key, for officers to sign apart. `None` if no row is left to pay."""
        terms = {"from": self.resolve(account), "queue": queue_of(queue), "expiry": deadline_of(expires)}
        order = {"terms": terms, "batch": batch, "allow_repeats": False, "public_text": False}
        content = self._send_file(None, file, layout, order | {"purpose": "bundle"})
        return None if content is None else Bundle(content)

    def prepare(
        self, transfers: Iterable[Transfer], *, memo: str = "", expires: When = timedelta(days=1)
    ) -> Transaction:
        """A transaction in which all of these happen or none does, for each payer's keys to sign."""
        operations = [
            {
                "type": "transfer",
                "from": self.resolve(one.payer),
                "to": self.resolve(one.to),
                "asset": one.asset,
                "units": self._units(one.amount, one.asset),
                "reference": one.reference,
            }
            for one in transfers
        ]
        return Transaction(
            self._act(None, "prepare", operations=operations, memo=memo, expiry=deadline_of(expires))
        )

    @overload
    def submit(self, signed: Transaction, *, wait: bool = False) -> Outcome: ...
    @overload
    def submit(self, signed: Bundle, *, wait: bool = False) -> Run: ...
    def submit(self, signed: Transaction | Bundle, *, wait: bool = False) -> Outcome | Run:
        """Sends what has been signed. Anybody may, and any number of times: it pays once.

        Payments that were prepared to queue may still wait when it returns, unless it is told to `wait`.
        """
        with translated():
            answer = json.loads(self._native.submit(json.dumps(wait), signed._native))
        if isinstance(signed, Bundle):
            return require_paid(_run(answer), may_wait=not wait)
        return _outcome(answer, may_wait=not wait)

    def _send_file(self, payer: Payer | None, file: File, layout: Layout | None, order: Json) -> Any:
        layout = layout or Layout()
        keys = [] if payer is None else native_keys(payer), [key._native for key in layout.sealing_keys]
        content, book = Path(file).read_bytes(), read_optional(layout.addresses)
        plain = {name: getattr(layout, name) for name in ("asset", "decimal_mark", "encoding", "sheet")}
        request = order | {"layout": plain | {"columns": dict(layout.columns)}}
        with translated():
            return json.loads(self._native.pay_file(json.dumps(request), keys, content, book))


def _run(answer: Json) -> Run:
    rows = [Row(**row | {"amount": Decimal(row["amount"])}) for row in answer["rows"]]
    warnings = [Problem(**warning) for warning in answer["warnings"]]
    if answer["uncompared"]:
        cause = (
            "rows that were sent to a bank before were not compared by customer, for want of a sealing key"
        )
        warnings.append(Problem(None, f"{cause}: {answer['uncompared']}"))
    return Run(rows, warnings, answer.get("report"))


def _outcome(answer: Json, may_wait: bool = False) -> Outcome:
    return require_settled(Outcome._of(answer["entry"], answer["is_repeat"]), may_wait)
