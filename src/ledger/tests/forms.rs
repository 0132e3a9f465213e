//! Amounts, codes and names as text, and the limits that need no state.

use super::*;
use crate::{
    crypto::Verifier,
    encoding::{encode, from_json},
};

#[test]
fn amounts_are_exact_in_both_directions() {
    for (amount, decimals, units) in [
        ("12.50", 2, 1_250),
        ("0.01", 2, 1),
        ("0.00", 2, 0),
        ("7", 0, 7),
    ] {
        assert_eq!(Units::from_amount(amount, decimals), Ok(Units(units)));
        assert_eq!(Units(units).to_amount(decimals), amount);
    }
    for short in ["5", "5.0", "005.00"] {
        assert_eq!(Units::from_amount(short, 2), Ok(Units(500)));
    }
    for decimals in 0..=MAX_DECIMALS {
        for units in (0..128).map(|shift| Units(u128::MAX >> shift)) {
            assert_eq!(
                Units::from_amount(&units.to_amount(decimals), decimals),
                Ok(units)
            );
        }
    }
}

#[test]
fn an_amount_that_would_need_guessing_or_rounding_is_refused() {
    let cause = |text: &str| Units::from_amount(text, 2).unwrap_err().to_string();
    for text in [
        "", ".", "5.", ".5", "-1", "+1", "1,250", "1 250", " 1", "1e3", "1.2E+11", "1.2.3", "١٢",
        "NaN",
    ] {
        assert!(cause(text).contains("write digits"), "{text}");
    }
    assert!(cause("1.005").contains("has 2 decimals"));
    assert!(cause("1.000").contains("has 2 decimals"));
    assert!(cause("3402823669209384634633746074317682114.56").contains("too large"));
}

#[test]
fn large_numbers_are_strings_in_json_and_nothing_else() {
    assert_eq!(from_json("\"18446744073709551615\""), Ok(Nonce(u64::MAX)));
    assert!(
        from_json::<Nonce>("\"18446744073709551616\"")
            .unwrap_err()
            .contains("too large")
    );
    for json in ["5", "\"+5\"", "\"-5\"", "\"5.0\"", "\"\"", "\"5\" x"] {
        assert!(from_json::<Units>(json).is_err(), "{json}");
    }
    for delta in [
        Delta::debit(Units(u128::MAX)),
        Delta::credit(Units(u128::MAX)),
    ] {
        assert_eq!(
            from_json(&serde_json::to_string(&delta).unwrap()),
            Ok(delta)
        );
        assert_eq!(delta.apply(Units(1)), None);
    }
}

#[test]
fn codes_and_names_hold_only_what_is_safe_to_show() {
    assert_eq!(code("ABCDEFGHIJ12").as_str(), "ABCDEFGHIJ12");
    assert!(code("A") < code("A0") && code("A0") < code("B"));
    for text in ["", "usd", "ABCDEFGHIJ123", "US D", "US\0", "É"] {
        assert!(text.parse::<AssetCode>().is_err(), "{text}");
    }
    assert_eq!(name("North-2_b.c").as_str(), "North-2_b.c");
    for text in ["", "-x", "=1", "a b", "a\n", "<b>", "é", &"a".repeat(33)] {
        assert!(text.parse::<Name>().is_err(), "{text}");
        assert!(
            crate::encoding::decode::<Name>(&encode(text)).is_err(),
            "{text}"
        );
    }
}

fn payment_with(reference: String) -> Operation {
    Operation::Transfer {
        from: at("alice"),
        to: at("bob"),
        asset: code("USD"),
        units: Units(1),
        reference,
    }
}

#[test]
fn the_largest_body_is_legal_and_fits_the_smallest_block() {
    let names: Vec<_> = (0..31)
        .map(|index| index.to_string())
        .chain(["alice".into()])
        .collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let (from, to, asset, reference) =
        (at("alice"), at("bob"), code("ABCDEFGHIJ12"), "é".repeat(32));
    let largest = Operation::Hold {
        from,
        to,
        asset,
        units: Units(1),
        deadline_ms: 0,
        reference,
    };
    let mut body = Bank::new().body(&names[16..], vec![largest; 1_024]);
    body.memo = "m".repeat(256);
    let least = Load {
        bytes: MAX_TRANSACTION_BYTES as u64,
        signatures: 32,
        operations: 1_024,
    };
    assert!(sign(&body, &names).load().fits(least));
}

#[test]
fn each_limit_of_a_body_is_named_when_it_is_passed() {
    fn only(body: &mut Body, change: Change) {
        body.operations = vec![propose("alice", change)];
    }
    fn settings(names: &[&str]) -> Change {
        Change::SetParams {
            values: names.iter().map(|&name| (name.into(), 5_000)).collect(),
        }
    }
    fn new_key(address: &str) -> Change {
        Change::ReplaceKey {
            name: name("v0"),
            key: at("x").0,
            address: address.into(),
        }
    }
    type Spoil = fn(&mut Body);
    let cases: [(&str, Spoil); 17] = [
        ("version 2", |b| b.version = 2),
        ("0 senders", |b| b.senders.clear()),
        ("17 senders", |b| b.senders = vec![b.senders[0]; 17]),
        ("is repeated", |b| {
            b.senders.push(Sender {
                address: at("alice"),
                nonce: Nonce(9),
            })
        }),
        ("257 bytes of memo", |b| b.memo = "m".repeat(257)),
        ("1025 operations", |b| {
            b.operations = vec![payment_with(String::new()); 1_025]
        }),
        ("1040 operations", |b| {
            b.operations = vec![
                Operation::Approve {
                    by: at("alice"),
                    proposal: 1
                };
                65
            ]
        }),
        ("operation 0: 66 bytes of reference", |b| {
            b.operations = vec![payment_with("é".repeat(33))]
        }),
        ("operation 1: it acts for", |b| {
            b.operations.push(pay("bob", "alice", "USD", 1))
        }),
        ("1 to 32 keys", |b| {
            b.operations = vec![set_keys("alice", &[], 0)]
        }),
        ("distinct", |b| {
            b.operations = vec![set_keys("alice", &["x", "x"], 2)]
        }),
        ("threshold must be 1 to 1, not 0", |b| {
            b.operations = vec![set_keys("alice", &["x"], 0)]
        }),
        ("threshold must be 1 to 1, not 2", |b| {
            b.operations = vec![set_keys("alice", &["x"], 2)]
        }),
        ("each once", |b| only(b, settings(&["term_ms", "term_ms"]))),
        ("is not a setting", |b| {
            only(b, settings(&[&"x".repeat(100_000)]))
        }),
        ("visible ASCII", |b| only(b, new_key("a\u{1b}b"))),
        ("30 decimals", |b| {
            only(
                b,
                Change::RegisterAsset {
                    code: code("X"),
                    decimals: 31,
                    issuer: at("x"),
                },
            )
        }),
    ];
    let good = sign(
        &Bank::new().body(&["alice"], vec![payment_with(String::new())]),
        &["alice"],
    );
    for (cause, spoil) in cases {
        let mut body = good.body().clone();
        spoil(&mut body);
        let error = Transaction::decode(&CHAIN, &encode(&(&body, good.signatures())))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(cause) && error.len() < 400,
            "{cause}: {error}"
        );
    }
}

#[test]
fn signatures_are_one_to_32_strictly_ascending_and_all_valid() {
    let good = sign(
        &Bank::new().body(&["alice", "bob"], vec![]),
        &["alice", "bob"],
    );
    let &[first, second] = good.signatures() else {
        panic!("two keys signed")
    };
    let decode =
        |signatures: &[_]| Transaction::decode(&CHAIN, &encode(&(good.body(), signatures)));
    for signatures in [&[][..], &[first, first], &[second, first], &[first; 200]] {
        assert!(decode(signatures).is_err());
    }
    let spoiled = decode(&[(first.0, second.1), second]).unwrap();
    assert_eq!(spoiled.hash(), good.hash());
    let verdicts = Verified::all(&Verifier::default(), vec![spoiled.into(), good.into()]);
    assert!(matches!(verdicts[..], [None, Some(_)]));
}

#[test]
fn a_claimed_length_is_refused_without_being_allocated() {
    assert!(Transaction::decode(&CHAIN, &[1, 0xff, 0xff, 0xff, 0xff, 0x07]).is_err());
    let error = Transaction::decode(&CHAIN, &vec![0; MAX_TRANSACTION_BYTES + 1]).unwrap_err();
    assert!(error.to_string().contains("262145 bytes"));
}
