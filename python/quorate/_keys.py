"""Keys, and the accounts that they sign for."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from . import _native
from ._errors import InvalidInput, translated

File = str | os.PathLike[str]


def _secret(given: str | None, variable: str) -> str | None:
    """The same places as the command line's, but for its prompt."""
    if given is not None:
        return given
    if value := os.environ.get(variable):
        return value
    if path := os.environ.get(f"{variable}_FILE"):
        return Path(path).read_text("utf-8-sig").partition("\n")[0]
    return None


class Key:
    """An Ed25519 key that signs, wherever it is kept."""

    def __init__(self, native: _native.Key) -> None:
        self._native = native

    @classmethod
    def load(cls, place: File, secret: str | None = None) -> Self:
        """Opens a key file, encrypted or not, or a key in a module by its `pkcs11:` URI.

        `secret` is the passphrase or the PIN. Without it, `QUORATE_PASSPHRASE` or `QUORATE_PIN` gives
        it, or the file that the same name with `_FILE` names.
        """
        with translated():
            if isinstance(place, str) and place.startswith("pkcs11:"):
                return cls(_native.Key.in_module(place, _secret(secret, "QUORATE_PIN")))
            return cls(_native.Key.from_pem(Path(place).read_bytes(), _secret(secret, "QUORATE_PASSPHRASE")))

    @classmethod
    def external(cls, public: bytes, sign: Callable[[bytes], bytes]) -> Self:
        """A key that something else holds, such as a cloud service.

        `public` is its 32 bytes. `sign` gets 32 bytes, on a thread of its own, and returns the 64 bytes
        of their pure Ed25519 signature. Every signature that comes back is checked.
        """
        if len(public) != 32:
            raise InvalidInput(f"a public key has 32 bytes, not {len(public)}")
        return cls(_native.Key.external(public, sign))

    @property
    def address(self) -> str:
        """The public key as text, which is also the address of an account that was opened for it."""
        return self._native.public()

    def __repr__(self) -> str:
        return f"<Key {self.address}>"


class SealingKey:
    """An X25519 key, which opens the texts that are sealed to its account."""

    def __init__(self, native: _native.SealingKey) -> None:
        self._native = native

    @classmethod
    def load(cls, file: File, passphrase: str | None = None) -> Self:
        """Opens a file that `quorate key new --sealing` or OpenSSL wrote, as `Key.load` does."""
        with translated():
            secret = _secret(passphrase, "QUORATE_PASSPHRASE")
            return cls(_native.SealingKey.from_pem(Path(file).read_bytes(), secret))


@dataclass(frozen=True)
class Account:
    """An account that has several keys, or whose key has changed. Each of `keys` signs everything."""

    address: str
    keys: Sequence[Key]


Payer = Key | Account


def native_keys(payer: Payer) -> list[_native.Key]:
    return [payer._native] if isinstance(payer, Key) else [key._native for key in payer.keys]
