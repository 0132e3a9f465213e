"""Verifies a receipt, and prints the sealed texts in it that a key opens."""

import argparse
import base64
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import formats
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from formats import Invalid, Json, sha256
from verify import check_receipt

from genesis import read_genesis

SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
ENVELOPE_BYTES = 80


def texts(chain_id: bytes, body: Json, secret: X25519PrivateKey) -> Iterator[str]:
    for index, operation in enumerate(body["operations"]):
        if operation["type"] != "attach":
            continue
        [sender] = (sender for sender in body["senders"] if sender["address"] == operation["by"])
        context = b"quorate/sealed/1" + chain_id + formats.sender(sender) + formats.u16(index - 1)
        sealed = operation["text"]
        envelopes, ciphertext = (base64.b64decode(sealed[name]) for name in ("envelopes", "ciphertext"))
        for start in range(0, len(envelopes), ENVELOPE_BYTES):
            # The envelope is another reader's.
            with suppress(InvalidTag):
                key = SUITE.decrypt(envelopes[start : start + ENVELOPE_BYTES], secret, context)
                if sha256(b"quorate/text-key/1", key) == formats.digest(sealed["key_hash"]):
                    yield json.loads(ChaCha20Poly1305(key).decrypt(bytes(12), ciphertext, context))["text"]
                    break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("receipt", type=Path)
    parser.add_argument("--genesis", type=Path, required=True)
    parser.add_argument("--sealing-key", type=Path, required=True)
    options = parser.parse_args()
    try:
        secret = load_pem_private_key(options.sealing_key.read_bytes(), None)
        if not isinstance(secret, X25519PrivateKey):
            raise Invalid(f"{options.sealing_key} is not an X25519 key")
        genesis = read_genesis(options.genesis)
        inclusion = check_receipt(genesis, json.loads(options.receipt.read_bytes()))
        opened = list(texts(genesis.chain_id, inclusion["transaction"], secret))
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"not opened: {error}")
    if not opened:
        sys.exit("the key opens no text of this transaction")
    # As JSON, so that a text cannot send orders to the terminal.
    print(json.dumps(opened))


if __name__ == "__main__":
    main()
