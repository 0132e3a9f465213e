//! Holds the numbers in the manual to those in the bytes, which may never change.

use serde::de::DeserializeOwned;

use super::*;
use crate::encoding::decode;

#[test]
fn the_manual_lists_every_reason_with_its_number() {
    let manual = include_str!("../../../docs/ledger.md");
    let listed: Vec<_> = manual
        .lines()
        .skip_while(|line| !line.starts_with("| 0 |"))
        .collect();
    let row = |number| {
        let reason: Reason = decode(&[number]).ok()?;
        Some(format!(
            "| {number} | `{}` | {} |",
            reason.code(),
            reason.message()
        ))
    };
    assert_eq!(listed, (0..128).map_while(row).collect::<Vec<_>>());
}

/// The names of an enum's variants in order, which serde gives when it refuses another.
fn variants<T: DeserializeOwned + std::fmt::Debug>() -> Vec<String> {
    let error = serde_json::from_str::<T>(r#"{"type": "?"}"#)
        .unwrap_err()
        .to_string();
    error
        .split('`')
        .skip(3)
        .step_by(2)
        .map(String::from)
        .collect()
}

#[test]
fn the_manual_lists_every_operation_and_change_with_its_number() {
    let (formats, rules) = (
        include_str!("../../../docs/formats.md"),
        include_str!("../../../docs/ledger.md"),
    );
    for names in [variants::<Operation>(), variants::<Change>()] {
        assert!(names.len() >= 11, "{names:?}");
        for (number, name) in names.iter().enumerate() {
            assert!(
                formats.contains(&format!("\n  {number} {name} ")),
                "{number} {name}"
            );
            assert!(rules.contains(&format!("\n| `{name}` |")), "{name}");
        }
    }
}
