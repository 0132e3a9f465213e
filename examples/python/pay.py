"""Signs a transfer, submits it, and believes only its receipt. The same nonce never pays twice."""

import argparse
import base64
import json
import sys
import time
import urllib.request
from http.client import HTTPException
from pathlib import Path

import formats
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from formats import Invalid, Json, require
from verify import check_receipt, report

from genesis import Genesis, read_genesis


def call(url: str, method: str, **params: Json) -> Json:
    message = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    request = urllib.request.Request(url, message, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=60) as response:
        reply = json.load(response)
    require("result" in reply, f"{method} was refused: {reply.get('error')!r}")
    return reply["result"]


def read_key(path: Path) -> Ed25519PrivateKey:
    try:
        secret = load_pem_private_key(path.read_bytes(), password=None)
    except (ValueError, TypeError):
        raise Invalid(f"{path} is not an unencrypted private key in PEM") from None
    if not isinstance(secret, Ed25519PrivateKey):
        raise Invalid(f"{path} is not an Ed25519 key")
    return secret


def address_of(secret: Ed25519PrivateKey) -> str:
    return formats.key_text(secret.public_key().public_bytes_raw())


def chain_time_ms(url: str) -> int:
    """The node's word. A false time can put the payment off, and its nonce still pays only once."""
    return int(call(url, "status")["time_ms"])


def sign(
    genesis: Genesis, secret: Ed25519PrivateKey, nonce: int, operations: list[Json], not_before_ms: int = 0
) -> Json:
    body = {
        "version": 1,
        "senders": [{"address": address_of(secret), "nonce": str(nonce)}],
        "expires_at_ms": max(int(time.time() * 1000), not_before_ms) + 600_000,
        "memo": "",
        "operations": operations,
    }
    signature = secret.sign(formats.transaction_hash(genesis.chain_id, body))
    return {"body": body, "signatures": [{"key": address_of(secret), "signature": signature.hex()}]}


def settle(url: str, genesis: Genesis, transaction: Json) -> Json:
    """Submits, and returns the verified receipt of whichever transaction has spent the nonce."""
    encoded = base64.b64encode(formats.transaction(transaction)).decode()
    [entry] = call(url, "submit", transactions=[encoded], wait=True)["results"]
    entry = entry.get("spent_by", entry)
    in_block = entry["status"] in ("committed", "failed")
    require(in_block, f"the node says {entry['status']!r}: {entry.get('message')!r}")
    receipt = call(url, "get_receipt", hash=entry["hash"])["receipt"]
    spenders = check_receipt(genesis, receipt)["transaction"]["senders"]
    require(transaction["body"]["senders"][0] in spenders, "the node sent another payment's receipt")
    return receipt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rpc", default="http://127.0.0.1:7400")
    parser.add_argument("--genesis", type=Path, required=True)
    parser.add_argument("--key", type=Path, required=True)
    parser.add_argument("--to", required=True)
    parser.add_argument("--units", required=True, help="in the asset's smallest unit: 1250 for 12.50")
    parser.add_argument("--asset", required=True)
    parser.add_argument("--nonce", type=int, required=True, help="your own number for this payment")
    parser.add_argument("--reference", default="")
    parser.add_argument("--receipt", type=Path, help="a new file for the receipt")
    options = parser.parse_args()
    try:
        genesis, secret = read_genesis(options.genesis), read_key(options.key)
        transfer = {"type": "transfer", "from": address_of(secret)}
        transfer |= {name: getattr(options, name) for name in ("to", "asset", "units", "reference")}
        transaction = sign(genesis, secret, options.nonce, [transfer], chain_time_ms(options.rpc))
    except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
        sys.exit(f"nothing was sent: {error}")
    try:
        receipt = settle(options.rpc, genesis, transaction)
    except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
        print(f"no outcome is proved: {error}; run this again with the same nonce", file=sys.stderr)
        sys.exit(3)

    proved = receipt["inclusion"]["transaction"]["operations"]
    if list(map(formats.operation, proved)) != [formats.operation(transfer)]:
        sys.exit(f"nonce {options.nonce} was spent on something else, by {receipt['inclusion']['hash']}")
    if options.receipt:
        try:
            with options.receipt.open("x") as file:
                json.dump(receipt, file, indent=2)
        except OSError as error:
            print(f"warning: the receipt was not saved: {error}", file=sys.stderr)
    report(receipt["inclusion"])


if __name__ == "__main__":
    main()
