"""Derives the chain id and the first validators from a genesis file that 'quorate genesis check' accepts."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from formats import (
    Invalid,
    Json,
    boolean,
    key,
    require,
    sha256,
    string,
    to_units,
    u8,
    u32,
    u64,
    uleb128,
    units,
    vec,
)

DEFAULTS = {
    "view_timeout_ms": 1_000,
    "max_view_timeout_ms": 60_000,
    "term_ms": 30_000,
    "max_clock_drift_ms": 10_000,
    "max_block_bytes": 1_048_576,
    "max_block_signatures": 2_048,
    "max_block_operations": 4_096,
}
EMPTY_LIST = b"\0"
PROTOCOLS = ["pbft", "raft", "paxos"]


@dataclass(frozen=True)
class Genesis:
    chain_id: bytes
    protocol: str
    validator_set: Json

    def quorum(self, validators: int) -> int:
        return (2 * validators + 2) // 3 if self.protocol == "pbft" else validators // 2 + 1

    def assumption(self) -> str:
        return "fewer than a third of the validators lie" if self.protocol == "pbft" else "no validator lies"


def joined(items: list[bytes]) -> bytes:
    """A Vec of items that are already encoded."""
    return uleb128(len(items)) + b"".join(items)


def tree_root(entries: dict[bytes, bytes], depth: int = 0) -> bytes:
    """The root of the sparse Merkle tree with these values, by path."""
    if not entries:
        return bytes(32)
    if len(entries) == 1:
        [(path, value)] = entries.items()
        return sha256(b"\0", path, sha256(value))
    sides: list[dict[bytes, bytes]] = [{}, {}]
    for path, value in entries.items():
        sides[path[depth // 8] >> (7 - depth % 8) & 1][path] = value
    return sha256(b"\1", *(tree_root(side, depth + 1) for side in sides))


def state_root(file: Json, members: list[Json]) -> bytes:
    assets = sorted(file.get("assets", []), key=lambda asset: asset["code"])
    decimals = {asset["code"]: asset["decimals"] for asset in assets}
    supply = dict.fromkeys(decimals, 0)
    implied = [member["admin"] for member in members] + [asset["issuer"] for asset in assets]
    state = {}
    for account in [{"address": address} for address in implied] + file.get("accounts", []):
        balances = []
        for code, amount in sorted(account.get("balances", {}).items()):
            if held := to_units(amount, decimals[code]):
                supply[code] += held
                balances.append(string(code) + units(str(held)) + u64(0))
        keys = sorted(account.get("keys") or [account["address"]], key=key)
        authority = vec(key)(keys) + u8(account.get("threshold") or 1) + boolean(True) + boolean(False)
        state[b"\0" + key(account["address"])] = authority + u64(0) + joined(balances) + EMPTY_LIST

    state[b"\2"] = joined(
        [
            string(a["code"]) + u8(a["decimals"]) + key(a["issuer"]) + units(str(supply[a["code"]]))
            for a in assets
        ]
    )
    params = b"".join(u64(file.get("consensus", {}).get(name, value)) for name, value in DEFAULTS.items())
    seats = joined([string(m["name"]) + key(m["key"]) + key(m["admin"]) + string("") for m in members])
    state[b"\3"] = u32(file.get("protocol_version") or 1) + params + u64(0) + seats + 4 * EMPTY_LIST + u64(1)
    return tree_root({sha256(name): value for name, value in state.items()})


def derive(file: Json) -> Genesis:
    require(u32(file["format"]) == u32(1), "its format is not 1")
    members = sorted(file["validators"], key=lambda member: member["name"])
    age = datetime.fromisoformat(file["created_at"]) - datetime.fromtimestamp(0, UTC)
    content = (
        string(file["name"]) + u64(age // timedelta(milliseconds=1)) + boolean(file.get("testing", False))
    )
    protocol = file.get("consensus", {}).get("protocol", "pbft")
    chain_id = sha256(b"quorate/genesis/1", content, u8(PROTOCOLS.index(protocol)), state_root(file, members))
    validators = [{"name": member["name"], "key": member["key"]} for member in members]
    return Genesis(chain_id, protocol, {"epoch": 0, "validators": validators})


def read_genesis(path: Path) -> Genesis:
    try:
        return derive(json.loads(path.read_bytes()))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Invalid(f"{path}: {error!r}; 'quorate genesis check' says what is wrong with it") from None
