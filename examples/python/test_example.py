"""Holds the example to the vectors, the fixtures, and the devnet in QUORATE_RPC and QUORATE_GENESIS."""

import json
import os
import re
import unittest
from collections.abc import Iterator
from pathlib import Path

import formats
from formats import Invalid, Json
from pay import address_of, read_key, settle, sign
from verify import check_receipt

from genesis import read_genesis

ROOT = Path(__file__).resolve().parents[2]


def changes(value: Json) -> Iterator[Json]:
    """Copies with one value altered, one item dropped or doubled, or one field added."""
    match value:
        case dict():
            yield value | {"added": 1}
            yield from (value | {name: other} for name in value for other in changes(value[name]))
        case list():
            for index, item in enumerate(value):
                for middle in [[], [item, item], *([other] for other in changes(item))]:
                    yield value[:index] + middle + value[index + 1 :]
        case bool():
            yield not value
        case int():
            yield value ^ 1
        case str():
            yield ("2" if value.startswith("1") else "1") + value[1:]
        case None:
            yield {"operation": 0, "reason": "frozen"}


class Offline(unittest.TestCase):
    def test_transactions_match_the_vectors(self) -> None:
        vectors = json.loads((ROOT / "tests/vectors/transactions.json").read_bytes())
        self.assertEqual(len(vectors["transactions"]), 5)
        for row in vectors["transactions"]:
            body = {"version": 1} | {
                name: row[name] for name in ("senders", "expires_at_ms", "memo", "operations")
            }
            self.assertEqual(formats.body(body).hex(), row["body"])
            self.assertEqual(
                formats.transaction_hash(bytes.fromhex(vectors["chain_id"]), body).hex(), row["hash"]
            )

    def test_reasons_are_those_of_the_manual(self) -> None:
        listed = re.findall(r"^\| \d+ \| `(\w+)`", (ROOT / "docs/ledger.md").read_text("utf-8"), re.MULTILINE)
        self.assertEqual(formats.REASONS.split(), listed)

    def test_the_example_genesis_has_its_published_chain_id(self) -> None:
        chain_id = read_genesis(ROOT / "genesis/five-banks.json").chain_id
        self.assertIn(chain_id.hex(), (ROOT / "genesis/README.md").read_text("utf-8"))

    def test_a_receipt_verifies_across_epochs_and_no_change_to_it_does(self) -> None:
        genesis = read_genesis(ROOT / "tests/fixtures/home/genesis.json")
        receipt = json.loads((ROOT / "tests/fixtures/receipt.json").read_bytes())
        self.assertIsNone(check_receipt(genesis, receipt)["outcome"]["failure"])
        self.assertTrue(receipt["anchor"]["links"] and receipt["inclusion"]["history"])
        for changed in changes(receipt):
            self.assertRaises(Invalid, check_receipt, genesis, changed)


class OnRealNodes(unittest.TestCase):
    def test_a_node_reads_every_operation_and_change_as_it_was_meant(self) -> None:
        path = Path(os.environ["QUORATE_GENESIS"])
        genesis, secret = read_genesis(path), read_key(path.parent / "accounts/carol.key")
        me = address_of(secret)
        bob, admin = (
            address_of(read_key(path.parent / f"accounts/{name}.key")) for name in ("bob", "admin0")
        )
        money = {"asset": "USD", "units": "5", "reference": "Счёт"}
        proposals: list[Json] = [
            {
                "type": "add_validator",
                "name": "n",
                "key": bob,
                "admin": admin,
                "address": "/ip4/127.0.0.1/tcp/1",
            },
            {"type": "remove_validator", "name": "n"},
            {"type": "replace_key", "name": "n", "key": bob, "address": ""},
            {"type": "replace_admin", "name": "n", "admin": admin},
            {"type": "add_observer", "name": "n", "key": bob},
            {"type": "remove_observer", "name": "n"},
            {"type": "register_asset", "code": "GOLD", "decimals": 3, "issuer": bob},
            {"type": "freeze", "account": bob},
            {"type": "unfreeze", "account": bob},
            {"type": "set_params", "values": [["term_ms", 5000]]},
            {"type": "upgrade", "protocol_version": 2},
            {"type": "name", "name": "NORTDEFF", "account": bob},
            {"type": "unname", "name": "NORTDEFF"},
            {"type": "revoke_registrar", "registrar": bob},
            {"type": "restore_registrar", "registrar": bob},
            {"type": "freeze_line", "registrar": bob},
            {"type": "unfreeze_line", "registrar": bob},
            {"type": "remove_servicer", "account": bob},
        ]
        payment, new_keys = "ab" * 32 + ":258", {"account": bob, "keys": [admin], "threshold": 1}
        settled = {"id": payment, "from": bob, "to": me} | money
        operations: list[Json] = [
            {"type": "transfer", "from": me, "to": bob} | money,
            {"type": "open", "by": me, "address": bob, "registrar": True},
            {"type": "mint", "by": me, "to": bob} | money,
            {"type": "burn", "by": me} | money,
            {"type": "set_keys", "account": me, "keys": [bob], "threshold": 1},
            {"type": "hold", "from": me, "to": bob, "deadline_ms": 2**64 - 1} | money,
            {"type": "capture", "by": me, "payer": bob, "hold": 7, "units": "5", "reference": "x"},
            {"type": "release", "by": me, "payer": bob, "hold": 7, "reference": "x"},
            {"type": "approve", "by": me, "proposal": 9},
            {"type": "ready", "node": me},
            {"type": "queue", "from": me, "to": bob, "urgent": True, "deadline_ms": 7} | money,
            {"type": "cancel_queued", "by": me, "payment": payment},
            {"type": "prioritise", "by": me, "payment": payment, "urgent": False},
            {"type": "settle", "by": me, "payments": [settled], "lapsed": [payment]},
            {"type": "set_servicer", "account": me, "servicer": bob, "recovery_delay_ms": 1000},
            {"type": "set_blocked", "by": me, "account": bob, "blocked": True},
            {"type": "start_recovery", "by": me} | new_keys,
            {"type": "complete_recovery", "by": me} | new_keys,
            {"type": "object", "account": me},
            {"type": "publish_key", "account": me, "key": "cd" * 32},
            *({"type": "propose", "by": me, "change": change} for change in proposals),
        ]
        inclusion = settle(os.environ["QUORATE_RPC"], genesis, sign(genesis, secret, 1, operations))[
            "inclusion"
        ]
        self.assertEqual(inclusion["transaction"]["operations"], operations)
        self.assertEqual(inclusion["outcome"]["failure"], {"operation": 1, "reason": "account_exists"})
