"""Real nodes for the package's tests. Run them with scripts/test-python."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import clusters
import pytest
import quorate


class Devnet:
    """Four validators, of which the first lies to its clients."""

    def __init__(self, network: clusters.Network) -> None:
        self.network = network
        self.genesis = network.folder / "genesis.json"
        self.liar, *self.honest = map(network.url, range(4))
        self.client = quorate.Client(self.honest, genesis=self.genesis)

    def key(self, name: str) -> quorate.Key:
        return quorate.Key.load(self.network.folder / f"accounts/{name}.key")

    def cli(self, words: str) -> str:
        environment = {
            "QUORATE_RPC": ",".join(self.honest),
            "QUORATE_GENESIS": str(self.genesis),
            "QUORATE_PASSPHRASE": "correct-horse",
        }
        command = [clusters.QUORATE, *words.split()]
        output = subprocess.check_output(command, cwd=self.network.folder, env=environment, text=True)
        # A new client starts from the newest block, and so reads what the command has done.
        self.client = quorate.Client(self.honest, genesis=self.genesis)
        return output.strip()

    def path(self, name: str) -> Path:
        return self.network.folder / name


@pytest.fixture
def net() -> Iterator[Devnet]:
    with clusters.quorate(misbehave="lie-rpc", version=2) as network:
        yield Devnet(network)
