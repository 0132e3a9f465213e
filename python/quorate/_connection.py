"""The client's connection, and all that it reads."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from logging import getLogger
from pathlib import Path
from typing import Any, Literal

from . import _native
from ._errors import InvalidInput, Refused, StillQueued, Unavailable, Unknown, translated
from ._keys import File, SealingKey
from ._results import Hold, Json, Movement, Outcome, QueuedPayment, amount_of, time_of
from ._terms import Amount, period_of, units_of

_RETRY_SECONDS = 1


@dataclass(frozen=True)
class Node:
    """One node, with credentials that no other node is shown."""

    url: str
    token: str | None = field(default=None, repr=False)
    authority: File | None = None
    """The certificates to trust in place of the system's, in PEM."""
    certificate: tuple[File, File] | None = None
    """A client certificate and its private key, in PEM."""

    def _credentials(self) -> Json:
        def pem(file: File) -> str:
            return Path(file).read_text("utf-8-sig")

        return {
            "token": self.token,
            "authority": self.authority and pem(self.authority),
            "identity": self.certificate and [pem(file) for file in self.certificate],
        }


def read_optional(file: File | None) -> bytes | None:
    return None if file is None else Path(file).read_bytes()


class Connection:
    """The half of `Client` that needs no key."""

    def __init__(
        self,
        nodes: Sequence[str | Node] | str | Node,
        *,
        genesis: File | None = None,
        timeout: float = 30,
        min_height: int = 0,
    ) -> None:
        """Connects to a network through these nodes, which it tries in order.

        With `genesis`, your own copy of the network's genesis file, every answer is verified, and a node
        that lies is passed over. Without it the nodes are trusted. `timeout` is how many seconds a call
        waits for an outcome. State from before `min_height` is refused.
        """
        given = [nodes] if isinstance(nodes, str | Node) else nodes
        settings = {
            "urls": [node if isinstance(node, str) else node.url for node in given],
            "credentials": {node.url: node._credentials() for node in given if isinstance(node, Node)},
            "timeout_ms": round(1000 * min(timeout, 86_400)),
            "min_height": min_height,
        }
        with translated():
            self._native = _native.Client(json.dumps(settings), read_optional(genesis))
        self._node_count = len(given)
        self._known_decimals: dict[str, int] = {}

    def _ask(self, question: str, /, **arguments: object) -> Any:
        with translated():
            return json.loads(self._native.ask(json.dumps({question: arguments})))

    def _decimals(self, asset: str) -> int:
        # An asset's decimals never change.
        known = self._known_decimals if asset in self._known_decimals else self.assets()
        if asset not in known:
            raise InvalidInput(
                f"{asset!r:.20} is not a registered asset; this network has {', '.join(known)}"
            )
        return known[asset]

    def _units(self, amount: Amount, asset: str) -> str:
        units = units_of(amount, self._decimals(asset))
        if units == "0":
            raise InvalidInput("the amount is zero")
        return units

    def _amount(self, item: Json) -> Decimal:
        return amount_of(item["units"], self._decimals(item["asset"]))

    def _account(self, account: str) -> Json:
        found: Json | None = self._ask("account", address=self.resolve(account))
        if found is None:
            raise InvalidInput(f"{account} has no account; a registrar can open it")
        return found

    def _hold(self, hold: Json, payer: str) -> Hold:
        deadline = time_of(hold["deadline_ms"])
        return Hold(hold["id"], payer, hold["payee"], self._amount(hold), hold["asset"], deadline)

    def assets(self) -> dict[str, int]:
        """The registered assets, each with its number of decimals."""
        self._known_decimals = {asset["code"]: asset["decimals"] for asset in self._ask("assets")}
        return dict(self._known_decimals)

    def resolve(self, account: str) -> str:
        """The address for a name or a BIC in the directory. An address stays as it is."""
        address: str = self._ask("resolve", text=account)
        return address

    def liars(self) -> list[str]:
        """The nodes that have been caught lying, each with its lie. They are not asked again."""
        return list(self._ask("liars"))

    def balance(self, account: str, asset: str) -> Decimal:
        """What an account can spend of an asset. It is as new as any block that this client has seen."""
        return self.balances(account).get(asset, amount_of(0, self._decimals(asset)))

    def balances(self, account: str) -> dict[str, Decimal]:
        """As `balance`, for every asset that the account has had."""
        return {balance["asset"]: self._amount(balance) for balance in self._account(account)["balances"]}

    def transaction(self, hash: str) -> Outcome:
        """What has become of a transaction. Unless that is `final`, it is only a node's word."""
        return Outcome._of(self._ask("transaction", hash=hash))

    def queue(self, account: str, asset: str) -> list[QueuedPayment]:
        """The account's waiting payments, in the order in which they will be paid."""
        return [
            QueuedPayment(
                amount=self._amount(one),
                deadline=time_of(one["deadline_ms"]),
                **{name: one[name] for name in ("id", "to", "asset", "reference", "urgent")},
            )
            for one in self._ask("queue", address=self.resolve(account), asset=asset)
        ]

    def holds(self, payer: str) -> list[Hold]:
        """What an account has reserved for others."""
        address = self.resolve(payer)
        return [self._hold(hold, address) for hold in self._account(address)["holds"]]

    def holds_for(self, payee: str) -> list[Hold]:
        """What others have reserved for an account."""
        return [
            self._hold(hold, hold["payer"]) for hold in self._ask("holds_for", address=self.resolve(payee))
        ]

    def receipt(self, target: str) -> Json:
        """Offline proof of a transaction by its hash, or of a queued payment's settlement by its id.

        It is the JSON of a receipt file. Raises `Unknown` while there is nothing to prove.
        """
        if ":" in target:
            target = self._settlement_of(target)
        receipt: Json | None = self._ask("receipt", hash=target)
        if receipt is None:
            raise Unknown(f"no node that answered has {target} in a block, so there is no receipt yet")
        return receipt

    def _settlement_of(self, id: str) -> str:
        payment = self._ask("payment", id=id)
        if payment is None:
            raise Unknown(f"nothing is queued as {id}; for a plain transfer, give its hash alone")
        if payment["status"] == "waiting":
            raise StillQueued(f"payment {id} is queued, so there is no receipt yet")
        if payment["status"] != "settled":
            raise Refused(f"payment {id} is {payment['status']}, and is never made")
        return str(payment["ended_by"])

    def statement(self, account: str, start: datetime | None = None, end: datetime | None = None) -> Json:
        """Offline proof of all that moved from `start` until before `end`, of up to 100,000 movements.

        It is the JSON of a statement file, and `verify` gives its balances and movements.
        """
        return dict(self._ask("statement", address=self.resolve(account), times_ms=period_of(start, end)))

    def camt053(
        self,
        account: str,
        start: datetime,
        end: datetime,
        *,
        version: Literal[2, 8] = 8,
        asset: str | None = None,
        addresses: File | None = None,
        sealing_keys: Sequence[SealingKey] = (),
    ) -> str:
        """The verified statement of a period as ISO 20022 camt.053, with the texts that these keys open."""
        order = {
            "address": self.resolve(account),
            "times_ms": period_of(start, end),
            "version": version,
            "asset": asset,
        }
        keys = [key._native for key in sealing_keys]
        with translated():
            return str(json.loads(self._native.camt053(json.dumps(order), read_optional(addresses), keys)))

    def watch(
        self,
        *accounts: str,
        after: Mapping[str, int] | None = None,
        sealing_keys: Sequence[SealingKey] = (),
        once: bool = False,
    ) -> Iterator[Movement]:
        """Yields each movement of these accounts once, proved and in order, as it happens.

        `after` gives, by account, the `seq` of the last movement that you have dealt with. Store that in
        the same step as the movement, and a crash neither loses nor repeats one. While no node answers, it
        logs a warning and tries again. With `once`, it raises instead, and ends when it has caught up.
        """
        cursor = {self.resolve(account): 0 for account in accounts}
        if not cursor:
            raise InvalidInput("name at least one account")
        dealt_with = {self.resolve(account): seq for account, seq in (after or {}).items()}
        cursor = {address: dealt_with.get(address, 0) for address in cursor}
        while True:
            try:
                yield from self._follow(cursor, sealing_keys, once)
                return
            except Unavailable as error:
                # A node that has lied is never asked again.
                if once or len(self.liars()) == self._node_count:
                    raise
                getLogger("quorate").warning("watching is held up: %s", error)
                time.sleep(_RETRY_SECONDS)

    def _follow(self, cursor: dict[str, int], keys: Sequence[SealingKey], once: bool) -> Iterator[Movement]:
        with translated():
            feed = self._native.watch(json.dumps(cursor), [key._native for key in keys])
            while page := json.loads(feed.page(not once)):
                account, bookings = page
                for booking in bookings:
                    line = booking["line"]
                    movement = Movement._of(account, line, self._decimals(line["asset"]), booking["details"])
                    cursor[account] = movement.seq
                    yield movement
