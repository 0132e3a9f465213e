"""The files that several parties sign. They are those of `quorate tx`, so each party may use either."""

from pathlib import Path
from typing import ClassVar, Self

from . import _native
from ._errors import InvalidInput, translated
from ._keys import File, Key


class _Document:
    _IS_BUNDLE: ClassVar[bool]

    def __init__(self, content: str | bytes) -> None:
        """From its JSON. Content that has changed since it was signed is refused."""
        with translated():
            self._native = _native.Document(content.encode() if isinstance(content, str) else content)
        if self._native.is_bundle() != self._IS_BUNDLE:
            raise InvalidInput(f"it is a {'Transaction' if self._IS_BUNDLE else 'Bundle'}; load it as one")

    @classmethod
    def load(cls, file: File) -> Self:
        """Reads a file."""
        return cls(Path(file).read_bytes())

    def save(self, file: File) -> None:
        """Writes it with its signatures so far."""
        Path(file).write_text(self.to_json(), "utf-8")

    def to_json(self) -> str:
        """What `save` writes."""
        return self._native.to_json()

    @property
    def hash(self) -> str:
        """It covers all but the signatures, so the parties can compare it."""
        return self._native.hash()

    @property
    def signers(self) -> list[str]:
        """The keys that have signed."""
        return self._native.signers()

    def describe(self, genesis: File) -> list[str]:
        """What a signer agrees to, in sentences. It asks no node."""
        with translated():
            return self._native.describe(Path(genesis).read_bytes())

    def sign(self, key: Key) -> None:
        """Adds a signature. It asks no node."""
        with translated():
            self._native = self._native.signed(key._native)

    def merge(self, copy: Self) -> None:
        """Adds the signatures of a copy that was signed apart."""
        with translated():
            self._native = self._native.merged(copy._native)


class Transaction(_Document):
    """One transaction, in which all happens or nothing does."""

    _IS_BUNDLE = False


class Bundle(_Document):
    """The rows of a payment file. Each is paid once, whether by this or by `Client.pay_file`."""

    _IS_BUNDLE = True
