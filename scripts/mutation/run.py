"""Runs the tests on each mutant of consensus and of the checking of certificates.

Each mutant meets the tests that reach it, quickest first, until one fails or hangs. The random runs
are left out, so that what is caught is caught by a test that says why.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from switches import SWITCH, Mutant, parse, switched

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
COPY = TARGET / "mutants"
FILES = ["src/consensus/**", "src/chain/{evidence,finality,light,proof,validators,vote}.rs"]


class Test(NamedTuple):
    seconds: float
    name: str
    reached: set[int]


def list_mutants() -> tuple[int, list[Mutant]]:
    command = ["cargo", "mutants", "--list", "--json", *(f"--file={file}" for file in FILES)]
    listed = json.loads(subprocess.check_output(command, cwd=ROOT))
    parsed = (parse(number, one, (ROOT / one["file"]).read_bytes()) for number, one in enumerate(listed))
    return len(listed), [mutant for mutant in parsed if mutant]


def copy_source(mutants: list[Mutant]) -> None:
    shutil.rmtree(COPY, ignore_errors=True)
    for folder in ["docs", "examples", "src", "tests"]:
        shutil.copytree(ROOT / folder, COPY / folder, copy_function=shutil.copy)
    for file in ["Cargo.toml", "Cargo.lock", "build.rs"]:
        shutil.copy(ROOT / file, COPY)
    with (COPY / "src/lib.rs").open("a") as library:
        library.write(SWITCH)
    for file in {mutant.file for mutant in mutants}:
        own = [mutant for mutant in mutants if mutant.file == file]
        (COPY / file).write_bytes(switched((ROOT / file).read_bytes(), own))


def is_blamed(mutant: Mutant, span: dict[str, Any]) -> bool:
    while span["expansion"]:
        span = span["expansion"]["span"]
    return span["file_name"] == mutant.file and span["byte_start"] in mutant.placed


def build(mutants: list[Mutant]) -> tuple[str, list[Mutant]]:
    """Returns the test binary, and the mutants in it: those that compile."""
    while True:
        copy_source(mutants)
        command = ["cargo", "test", "--lib", "--no-run", "--locked", "--message-format=json"]
        # From the checkout, whose cargo settings the dependencies were built with.
        command += [f"--manifest-path={COPY}/Cargo.toml", f"--target-dir={TARGET}"]
        built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
        messages = [json.loads(line) for line in built.stdout.splitlines()]
        if built.returncode == 0:
            return next(m["executable"] for m in messages if m.get("executable")), mutants
        errors = [m["message"] for m in messages if m.get("message", {}).get("level") == "error"]
        spans = [span for error in errors for span in error["spans"]]
        viable = [mutant for mutant in mutants if not any(is_blamed(mutant, span) for span in spans)]
        if len(viable) == len(mutants):
            sys.exit("".join(error["rendered"] for error in errors) + built.stderr)
        mutants = viable
        print(f"{len(mutants)} may compile", flush=True)


def run_test(binary: str, name: str, setting: dict[str, str], seconds: float) -> str | None:
    """What it wrote to standard error, or None if it failed or hung."""
    # A mutant may loop, and allocate as it does.
    command = ["prlimit", f"--as={4 << 30}", binary, "--exact", name, "--nocapture"]
    try:
        return subprocess.run(
            command, cwd=COPY, env=os.environ | setting, capture_output=True, timeout=seconds, check=True
        ).stderr.decode()
    except subprocess.SubprocessError:
        return None


def measure(binary: str, name: str) -> Test:
    started = time.monotonic()
    output = run_test(binary, name, {"REACHED": "1"}, 1800)
    if output is None:
        sys.exit(f"error: {name} fails with no mutant; mend that first")
    reached = {int(number) for number in re.findall(r"^reached (\d+)$", output, re.MULTILINE)}
    return Test(time.monotonic() - started, name, reached)


def survives(binary: str, tests: list[Test], mutant: Mutant) -> bool:
    setting = {"MUTANT": str(mutant.number)}
    reaching = (test for test in tests if mutant.number in test.reached)
    return all(run_test(binary, test.name, setting, 10 + 10 * test.seconds) is not None for test in reaching)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/mutants", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="of a mutant's file and name")
    parser.add_argument("--quicker-than", type=float, default=1800, metavar="SECONDS", help="of a test")
    args = parser.parse_args()
    explained = tomllib.loads((Path(__file__).parent / "survivors.toml").read_text())
    reasons = {name for group in explained["survivors"] for name in group["mutants"]}

    count, mutants = list_mutants()
    print(f"Building a copy with {count} mutants", flush=True)
    binary, mutants = build(mutants)
    print(f"{len(mutants)} compile. Finding the tests that reach each", flush=True)
    names = re.findall(r"^(\S+): test$", subprocess.check_output([binary, "--list"], text=True), re.MULTILINE)
    names = [name for name in names if re.match(r"(sim|chain|consensus)::(?!tests::seeds)", name)]
    mutants = [mutant for mutant in mutants if re.search(args.only, f"{mutant.file}: {mutant.name}")]
    survivors = unexplained = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        tests = sorted(threads.map(lambda name: measure(binary, name), names))
        tests = [test for test in tests if test.seconds < args.quicker_than]
        verdicts = threads.map(lambda mutant: survives(binary, tests, mutant), mutants)
        for mutant, has_survived in zip(mutants, verdicts, strict=True):
            survivors += has_survived
            if has_survived and mutant.name not in reasons:
                unexplained += 1
                print(f"SURVIVED {mutant.file}:{mutant.line}: {mutant.name}", flush=True)
    print(f"Of {len(mutants)} mutants the tests caught {len(mutants) - survivors}.")
    print(f"Of the other {survivors}, {survivors - unexplained} have a reason in survivors.toml.")
    sys.exit(1 if unexplained else 0)


if __name__ == "__main__":
    main()
