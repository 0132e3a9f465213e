"""Writes all the mutants of a source file into one copy of it, each behind a switch.

cargo-mutants would build each mutant apart, which takes a day for this crate.
"""

from dataclasses import dataclass, field
from typing import Any

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

# MUTANT turns one switch on. With REACHED set, each switch prints its number when it is first met.
SWITCH = """
fn is_mutant(number: usize) -> bool {
    use std::{env::var, sync::{LazyLock, atomic::{AtomicBool, Ordering::Relaxed}}};
    static ON: LazyLock<Option<usize>> = LazyLock::new(|| var("MUTANT").ok()?.parse().ok());
    static MET: [AtomicBool; 4096] = [const { AtomicBool::new(false) }; 4096];
    if !MET[number].load(Relaxed) && !MET[number].swap(true, Relaxed) && var("REACHED").is_ok() {
        eprintln!("reached {number}");
    }
    *ON == Some(number)
}
"""


@dataclass
class Mutant:
    number: int
    file: str
    line: int
    # Names it whatever line it has moved to.
    name: str
    # The source that it wraps, and what goes before and after that.
    start: int
    end: int
    before: str
    after: str = ""
    # Where `before` stands in the copy.
    placed: range = field(default=range(0))


def text(node: Node) -> str:
    return (node.text or b"").decode()


def offset(source: bytes, position: dict[str, int]) -> int:
    lines = source.decode().splitlines(keepends=True)
    line, column = position["line"] - 1, position["column"] - 1
    return len(("".join(lines[:line]) + lines[line][:column]).encode())


def parse(number: int, listed: dict[str, Any], source: bytes) -> Mutant | None:
    """None for one that cannot be written as a switch, such as an `||` in a chain of `let`."""
    start, end = (offset(source, listed["span"][edge]) for edge in ("start", "end"))
    root = Parser(Language(tree_sitter_rust.language())).parse(source).root_node
    node = root.named_descendant_for_byte_range(start, end) or root
    on, new = f"crate::is_mutant({number})", listed["replacement"]
    _, line, _, name = listed["name"].split(":", 3)

    def mutant(start: int, end: int, before: str, after: str = "") -> Mutant:
        return Mutant(number, listed["file"], int(line), name.strip(), start, end, before, after)

    def instead(start: int, end: int, wrong: str) -> Mutant:
        return mutant(start, end, f"(if {on} {{ {wrong} }} else {{ ", " })")

    match listed["genre"], node.type:
        # An iterator's type must not depend on the switch.
        case "FnValue", _ if new == "::std::iter::empty()":
            return mutant(start, end, "({ ", f" }}).take_while(|_| !{on})")
        case "FnValue", _ if new.startswith("::std::iter::"):
            return None
        case "FnValue", _:
            return mutant(start, start, f"if {on} {{ return {new}; }} ")
        case "MatchArmGuard", _:
            return instead(start, end, new)
        case "MatchArm", "match_arm":
            pattern_end = node.children[0].end_byte
            return mutant(pattern_end, pattern_end, f" if !{on}")
        case "StructField", "field_initializer":
            value = node.children[-1]
            return instead(value.start_byte, value.end_byte, "Default::default()")
        case "StructField", "identifier" | "shorthand_field_initializer":
            return mutant(start, end, f"{text(node)}: if {on} {{ Default::default() }} else {{ ", " }")
        case "BinaryOperator" | "UnaryOperator", kind if kind.endswith(("_expression", "_expr")):
            wrong = source[node.start_byte : start].decode() + new + source[end : node.end_byte].decode()
            name += f": {' '.join(text(node).split())}"
            return instead(node.start_byte, node.end_byte, wrong)
    return None


def switched(source: bytes, mutants: list[Mutant]) -> bytes:
    """Also notes where each mutant is placed."""
    # At one offset: what ends there, innermost first, and then what begins, outermost first.
    edges = [((m.start, 1, -m.end if m.after else -len(source), m.number), m) for m in mutants]
    edges += [((m.end, 0, -m.start, -m.number), m) for m in mutants if m.after]
    copy, done = bytearray(), 0
    for (at, is_start, _, _), mutant in sorted(edges, key=lambda edge: edge[0]):
        copy += source[done:at]
        done, first = at, len(copy)
        copy += (mutant.before if is_start else mutant.after).encode()
        if is_start:
            mutant.placed = range(first, len(copy))
    return bytes(copy + source[done:])
