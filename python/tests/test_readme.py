"""The README's example, as a reader would run it but for the ports."""

import runpy
from pathlib import Path

import pytest
from conftest import Devnet


def test_the_example_pays_once(
    net: Devnet, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    readme = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
    example = readme.split("```python\n")[1].split("```")[0]
    for port, url in zip((7400, 7401), net.honest):
        example = example.replace(f"http://127.0.0.1:{port}", url)
    monkeypatch.chdir(net.network.folder.parent)
    Path("example.py").write_text(example, "utf-8")
    for _ in range(2):
        runpy.run_path("example.py")
        assert capsys.readouterr().out == "1000012.50\n1 12.50 INV-1\n"
