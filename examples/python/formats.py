"""Turns the JSON form of Quorate's values into the bytes that are hashed, as docs/formats.md lays them out.

Each type is a function from JSON to BCS. It raises Invalid for a value of another shape.
"""

import base64
import hashlib
import re
from collections.abc import Callable
from typing import Any, TypeAlias

from bech32m import codecs

Json: TypeAlias = Any
Type: TypeAlias = Callable[[Json], bytes]


class Invalid(ValueError):
    """A value is malformed, or a proof does not hold."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Invalid(otherwise)


def sha256(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


def uleb128(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + uleb128(number >> 7)


def matching(pattern: str, value: Json, what: str) -> str:
    require(
        isinstance(value, str) and re.fullmatch(pattern, value, re.DOTALL), f"{value!r:.80} is not {what}"
    )
    return str(value)


def unsigned(size: int) -> Type:
    def encode(value: Json) -> bytes:
        require(type(value) is int and 0 <= value < 256**size, f"{value!r:.80} is not a u{8 * size}")
        return int(value).to_bytes(size, "little")

    return encode


def decimal(size: int) -> Type:
    return lambda value: unsigned(size)(int(matching("[0-9]{1,39}", value, "a decimal string")))


def hexadecimal(size: int) -> Type:
    return lambda value: bytes.fromhex(matching(f"[0-9a-fA-F]{{{2 * size}}}", value, f"{size} bytes in hex"))


def boolean(value: Json) -> bytes:
    require(isinstance(value, bool), f"{value!r:.80} is not a boolean")
    return bytes([value])


def string(value: Json) -> bytes:
    encoded = matching(".*", value, "a string").encode()
    return uleb128(len(encoded)) + encoded


def delta(value: Json) -> bytes:
    text = matching("-?[0-9]+", value, "a change of balance")
    return boolean(text.startswith("-")) + units(text.removeprefix("-"))


def key(value: Json) -> bytes:
    try:
        prefix, words, checksum = codecs.bech32_decode(matching(".{61}", value, "an address"))
        require(prefix == "qr" and checksum is codecs.Encoding.BECH32M, f"{value!r} is not an address")
        return bytes(codecs.convertbits(words, 5, 8, pad=False))
    except codecs.DecodeError:
        raise Invalid(f"the address {value!r} is mistyped") from None


def key_text(raw: bytes) -> str:
    return codecs.bech32_encode("qr", bytes(codecs.convertbits(raw, 8, 5)), codecs.Encoding.BECH32M)


def blob(value: Json) -> bytes:
    raw = base64.b64decode(matching("[A-Za-z0-9+/]*={0,2}", value, "base64"))
    return uleb128(len(raw)) + raw


def payment_id(value: Json) -> bytes:
    transaction, index = matching("[0-9a-f]{64}:[0-9]{1,5}", value, "a payment's id").split(":")
    return digest(transaction) + u16(int(index))


def vec(item: Type) -> Type:
    def encode(value: Json) -> bytes:
        require(isinstance(value, list), f"{value!r:.80} is not a list")
        return uleb128(len(value)) + b"".join(map(item, value))

    return encode


def option(item: Type) -> Type:
    return lambda value: b"\0" if value is None else b"\1" + item(value)


def pair(first: Type, second: Type) -> Type:
    def encode(value: Json) -> bytes:
        require(isinstance(value, list) and len(value) == 2, f"{value!r:.80} is not a pair")
        return first(value[0]) + second(value[1])

    return encode


def struct(fields: dict[str, Type]) -> Type:
    def encode(value: Json) -> bytes:
        require(isinstance(value, dict) and value.keys() == fields.keys(), f"expected {', '.join(fields)}")
        return b"".join(field(value[name]) for name, field in fields.items())

    return encode


def one_of(names: list[str]) -> Type:
    def encode(value: Json) -> bytes:
        require(value in names, f"{value!r:.80} is not one of {', '.join(names)}")
        return uleb128(names.index(value))

    return encode


def variants(**kinds: dict[str, Type]) -> Type:
    tag = one_of(list(kinds))

    def encode(value: Json) -> bytes:
        tag(value.get("type") if isinstance(value, dict) else value)
        require(isinstance(value, dict), "expected an object with a type")
        return struct({"type": tag} | kinds[value["type"]])(value)

    return encode


u8, u16, u32, u64 = map(unsigned, (1, 2, 4, 8))
units = decimal(16)
digest = hexadecimal(32)
signature = hexadecimal(64)

change = variants(
    add_validator={"name": string, "key": key, "admin": key, "address": string},
    remove_validator={"name": string},
    replace_key={"name": string, "key": key, "address": string},
    replace_admin={"name": string, "admin": key},
    add_observer={"name": string, "key": key},
    remove_observer={"name": string},
    register_asset={"code": string, "decimals": u8, "issuer": key},
    freeze={"account": key},
    unfreeze={"account": key},
    set_params={"values": vec(pair(string, u64))},
    upgrade={"protocol_version": u32},
    name={"name": string, "account": key},
    unname={"name": string},
    revoke_registrar={"registrar": key},
    restore_registrar={"registrar": key},
    freeze_line={"registrar": key},
    unfreeze_line={"registrar": key},
    remove_servicer={"account": key},
)
money: dict[str, Type] = {"from": key, "to": key, "asset": string, "units": units}
settled = struct({"id": payment_id} | money | {"reference": string})
operation = variants(
    transfer={"from": key, "to": key, "asset": string, "units": units, "reference": string},
    open={"by": key, "address": key, "registrar": boolean},
    mint={"by": key, "to": key, "asset": string, "units": units, "reference": string},
    burn={"by": key, "asset": string, "units": units, "reference": string},
    set_keys={"account": key, "keys": vec(key), "threshold": u8},
    hold={"from": key, "to": key, "asset": string, "units": units, "deadline_ms": u64, "reference": string},
    capture={"by": key, "payer": key, "hold": u64, "units": units, "reference": string},
    release={"by": key, "payer": key, "hold": u64, "reference": string},
    propose={"by": key, "change": change},
    approve={"by": key, "proposal": u64},
    ready={"node": key},
    queue=money | {"urgent": boolean, "deadline_ms": u64, "reference": string},
    cancel_queued={"by": key, "payment": payment_id},
    prioritise={"by": key, "payment": payment_id, "urgent": boolean},
    settle={"by": key, "payments": vec(settled), "lapsed": vec(payment_id)},
    set_servicer={"account": key, "servicer": option(key), "recovery_delay_ms": u64},
    set_blocked={"by": key, "account": key, "blocked": boolean},
    start_recovery={"by": key, "account": key, "keys": vec(key), "threshold": u8},
    complete_recovery={"by": key, "account": key, "keys": vec(key), "threshold": u8},
    object={"account": key},
    publish_key={"account": key, "key": digest},
    attach={"by": key, "text": struct({"key_hash": digest, "envelopes": blob, "ciphertext": blob})},
)
sender = struct({"address": key, "nonce": decimal(8)})
body = struct(
    {
        "version": u8,
        "senders": vec(sender),
        "expires_at_ms": u64,
        "memo": string,
        "operations": vec(operation),
    }
)
signed = struct({"key": key, "signature": signature})
transaction = struct({"body": body, "signatures": vec(signed)})

REASONS = """
    malformed bad_signature expired expires_too_late nonce_used unknown_sender unauthorized frozen pool_full
    insufficient_funds unknown_recipient unknown_asset zero_amount overflow not_registrar account_exists
    unusable_key not_issuer unknown_hold too_many_holds not_party deadline_passed deadline_not_reached
    exceeds_hold not_admin unknown_proposal too_many_proposals already_approved unknown_account
    unknown_member name_in_use key_in_use admin_in_use limit_reached unworkable not_joining
    queue_full unknown_payment not_waiting not_payer not_as_queued out_of_order blocked not_servicer
    no_recovery line_revoked not_top_of_line unknown_name deadline_too_late
"""
failure = struct({"operation": u16, "reason": one_of(REASONS.split())})
movement = struct(
    {
        "operation": u16,
        "account": key,
        "seq": u64,
        "previous_seq": u64,
        "asset": string,
        "delta": delta,
        "balance_after": units,
    }
)
outcome = struct({"failure": option(failure), "movements": vec(movement)})

header = struct(
    {
        "protocol_version": u32,
        "height": u64,
        "parent": digest,
        "time_ms": u64,
        "epoch": u64,
        "proposer": string,
        "transaction_count": u64,
        "body_hash": digest,
        "results_root": digest,
        "state_root": digest,
        "history_root": digest,
        "next_validators": digest,
    }
)
validator_set = struct({"epoch": u64, "validators": vec(struct({"name": string, "key": key}))})
certified = struct(
    {"header": header, "certificate": option(struct({"view": u64, "signatures": vec(signed)}))}
)
link = struct({"block": certified, "next_validators": validator_set})
anchor = struct({"links": vec(link), "block": certified})
inclusion = struct(
    {
        "hash": digest,
        "transaction": body,
        "outcome": outcome,
        "index": u64,
        "path": vec(digest),
        "header": header,
        "history": vec(digest),
    }
)
receipt = struct(
    {"kind": string, "format": u32, "chain_id": digest, "inclusion": inclusion, "anchor": anchor}
)


def transaction_hash(chain_id: bytes, value: Json) -> bytes:
    return sha256(b"quorate/transaction/1", chain_id, body(value))


def block_hash(value: Json) -> bytes:
    return sha256(b"quorate/block/1", header(value))


def to_units(amount: str, decimals: int) -> int:
    """Reads an amount such as 12.50. Excess decimals are refused, never rounded."""
    whole, _, fraction = matching(r"[0-9]+(\.[0-9]+)?", amount, "an amount").partition(".")
    require(len(fraction) <= decimals, f"{amount} has more than {decimals} decimals")
    return int(whole + fraction.ljust(decimals, "0"))
