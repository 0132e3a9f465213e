"""Checks a receipt against a genesis file, with no network."""

import argparse
import json
import sys
from pathlib import Path

import formats
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from formats import Invalid, Json, block_hash, digest, key, require, sha256, u64

from genesis import Genesis, read_genesis


def merkle_root(leaf: bytes, index: int, size: int, path: list[str]) -> bytes:
    """The root to which an RFC 6962 path leads."""
    require(index < size and (size > 1) == bool(path), "a Merkle path does not fit its list")
    if size == 1:
        return sha256(b"\0", leaf)
    left = 1 << ((size - 1).bit_length() - 1)
    if index < left:
        return sha256(b"\1", merkle_root(leaf, index, left, path[:-1]), digest(path[-1]))
    return sha256(b"\1", digest(path[-1]), merkle_root(leaf, index - left, size - left, path[:-1]))


def check_certificate(genesis: Genesis, validator_set: Json, block: Json) -> None:
    header, certificate = block["header"], block["certificate"]
    require(header["epoch"] == validator_set["epoch"], "an epoch is missing")
    # Only block 0 has none, and no receipt needs that block.
    require(certificate, "a block has no certificate")
    validators = {key(validator["key"]) for validator in validator_set["validators"]}
    signers = [key(signed["key"]) for signed in certificate["signatures"]]
    require(len(signers) == genesis.quorum(len(validators)), "a certificate is not exactly a quorum")
    require(signers == sorted(validators.intersection(signers)), "a signer is repeated, or no validator")
    commit = b"\1" + u64(header["height"]) + u64(certificate["view"]) + block_hash(header)
    vote = sha256(b"quorate/vote/1", genesis.chain_id, commit)
    for signed in certificate["signatures"]:
        signer = Ed25519PublicKey.from_public_bytes(key(signed["key"]))
        try:
            signer.verify(formats.signature(signed["signature"]), vote)
        except InvalidSignature:
            raise Invalid(f"block {header['height']} has a wrong signature") from None


def check_anchor(genesis: Genesis, anchor: Json) -> Json:
    """Follows the epochs from genesis, and returns the certified header."""
    heights = [link["block"]["header"]["height"] for link in [*anchor["links"], anchor]]
    require(heights == sorted(set(heights)), "the headers are out of order")
    current = genesis.validator_set
    for link in anchor["links"]:
        check_certificate(genesis, current, link["block"])
        following = formats.validator_set(link["next_validators"])
        named = digest(link["block"]["header"]["next_validators"])
        require(sha256(b"quorate/validators/1", following) == named, "a header names other validators")
        unchanged = following == formats.validator_set(current)
        require(unchanged or link["next_validators"]["epoch"] == current["epoch"] + 1, "an epoch is skipped")
        current = link["next_validators"]
    check_certificate(genesis, current, anchor["block"])
    return anchor["block"]["header"]


def check_receipt(genesis: Genesis, receipt: Json) -> Json:
    """Returns the proved inclusion. It may be a failure, or not the transaction that you expect."""
    formats.receipt(receipt)  # Refuses any other shape, so that no field below can be missing.
    require((receipt["kind"], receipt["format"]) == ("receipt", 1), "it is not a receipt of format 1")
    require(digest(receipt["chain_id"]) == genesis.chain_id, "it is of another chain")
    certified = check_anchor(genesis, receipt["anchor"])

    inclusion = receipt["inclusion"]
    header, hashed = inclusion["header"], formats.transaction_hash(genesis.chain_id, inclusion["transaction"])
    require(hashed == digest(inclusion["hash"]), "the transaction does not match its hash")
    leaf = hashed + formats.outcome(inclusion["outcome"])
    results = merkle_root(leaf, inclusion["index"], header["transaction_count"], inclusion["path"])
    require(results == digest(header["results_root"]), "the block does not hold this outcome")
    if block_hash(header) != block_hash(certified) or inclusion["history"]:
        history = merkle_root(block_hash(header), header["height"], certified["height"], inclusion["history"])
        require(history == digest(certified["history_root"]), "the block is not in the certified history")
    return inclusion


def report(inclusion: Json) -> None:
    """Prints what was proved, and exits with status 1 unless it took effect."""
    if failure := inclusion["outcome"]["failure"]:
        sys.exit(f"{inclusion['hash']} failed: {failure['reason']}")
    moved = {movement["operation"] for movement in inclusion["outcome"]["movements"]}
    for index, operation in enumerate(inclusion["transaction"]["operations"]):
        if operation["type"] == "queue" and index not in moved:
            sys.exit(f"{inclusion['hash']}:{index} was queued, and this does not prove that it was paid")
    print(f"{inclusion['hash']} committed in block {inclusion['header']['height']}")
    for movement in inclusion["outcome"]["movements"]:
        print(f"{movement['account']} {int(movement['delta']):+} units of {movement['asset']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("receipt", type=Path)
    parser.add_argument("--genesis", type=Path, required=True)
    options = parser.parse_args()
    try:
        genesis = read_genesis(options.genesis)
        report(check_receipt(genesis, json.loads(options.receipt.read_bytes())))
        print(f"Under {genesis.protocol}, a proof assumes that {genesis.assumption()}.")
    except (OSError, ValueError) as error:
        sys.exit(f"not verified: {error}")


if __name__ == "__main__":
    main()
