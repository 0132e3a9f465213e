//! The signature rule against its vectors, the Merkle list against another implementation, and text
//! forms.

use std::convert::Infallible;

use bech32::{Bech32, Bech32m, Hrp};
use ct_merkle::mem_backed_tree::MemoryBackedTree;
use serde::Deserialize;
use sha2::Sha256;

use super::{merkle::Frontier, *};

struct Case {
    name: String,
    key: PublicKey,
    message: Vec<u8>,
    signature: Signature,
    valid: bool,
}

impl Case {
    fn claim(&self) -> SignatureCheck<'_> {
        SignatureCheck {
            key: &self.key,
            message: &self.message,
            signature: &self.signature,
        }
    }

    fn honest(number: u8) -> Self {
        // Few keys, so that a batch folds several signatures into one key's term.
        let (key, digest) = (SecretKey::from_seed([number % 7; 32]), Hash([number; 32]));
        let (name, message) = ("honest".into(), digest.0.to_vec());
        Self {
            name,
            key: key.public(),
            message,
            signature: key.sign(&digest),
            valid: true,
        }
    }
}

fn vectors() -> Vec<Case> {
    #[derive(Deserialize)]
    struct Row {
        name: String,
        key: Hash,
        message: String,
        signature: Signature,
        valid: bool,
    }
    let rows: Vec<Row> =
        serde_json::from_str(include_str!("../../tests/vectors/signatures.json")).unwrap();
    assert_eq!(rows.len(), 12);
    let case = |Row {
                    name,
                    key,
                    message,
                    signature,
                    valid,
                }| Case {
        name,
        key: PublicKey(key.0),
        message: hex::decode(message).unwrap(),
        signature,
        valid,
    };
    rows.into_iter().map(case).collect()
}

#[track_caller]
fn assert_batch(cases: &[&Case], what: &str) {
    let claims: Vec<_> = cases.iter().map(|case| case.claim()).collect();
    let expected: Vec<_> = cases.iter().map(|case| case.valid).collect();
    assert_eq!(Verifier::default().check_all(&claims), expected, "{what}");
}

#[test]
fn each_signature_vector_has_its_verdict_alone() {
    for case in vectors() {
        assert_eq!(case.claim().holds(), case.valid, "{}", case.name);
        assert_eq!(
            Verifier::default().check(case.claim()),
            case.valid,
            "{}",
            case.name
        );
    }
}

#[test]
fn each_signature_vector_has_the_same_verdict_anywhere_in_a_batch() {
    let honest: Vec<_> = (0..200).map(Case::honest).collect();
    for case in vectors() {
        // The sizes straddle the split into groups, and the library's change of algorithm at 190
        // terms.
        for size in [0, 1, 31, 32, 200] {
            for position in [0, size / 2, size] {
                let mut batch: Vec<_> = honest[..size].iter().collect();
                batch.insert(position, &case);
                assert_batch(&batch, &case.name);
            }
        }
    }
}

#[test]
fn no_signature_vector_changes_the_verdict_of_another() {
    let cases = vectors();
    for first in &cases {
        for second in &cases {
            assert_batch(
                &[first, second],
                &format!("{} with {}", first.name, second.name),
            );
        }
    }
    assert_batch(&cases.iter().collect::<Vec<_>>(), "all together");
}

#[test]
fn a_valid_signature_is_checked_once_and_vouches_for_nothing_else() {
    let (verifier, good, other) = (Verifier::default(), Case::honest(1), Case::honest(2));
    assert_eq!(
        verifier.check_all(&[good.claim(), other.claim()]),
        [true, true]
    );
    assert_eq!(
        verifier.check_all(&[other.claim(), good.claim()]),
        [true, true]
    );
    assert_eq!(verifier.batch_checks(), 2);
    for forged in [
        SignatureCheck {
            key: &other.key,
            ..good.claim()
        },
        SignatureCheck {
            message: &other.message,
            ..good.claim()
        },
        SignatureCheck {
            signature: &other.signature,
            ..good.claim()
        },
    ] {
        assert_eq!(verifier.check_all(&[good.claim(), forged]), [true, false]);
        assert!(!verifier.check(forged));
    }
}

#[test]
fn the_cache_keeps_at_least_its_capacity_and_at_most_twice_that() {
    let mut recent = Recent::new(10);
    for newest in 0..100 {
        recent.insert(newest, ());
        assert!((newest.max(9) - 9..=newest).all(|key| recent.get(&key).is_some()));
        assert!((0..=newest).filter(|key| recent.get(key).is_some()).count() <= 20);
    }
}

#[test]
fn the_merkle_list_agrees_with_an_independent_rfc_6962() {
    let mut theirs = MemoryBackedTree::<Sha256, Vec<u8>>::new();
    let (mut leaves, mut frontier, mut completed) = (Vec::new(), Frontier::default(), Vec::new());
    assert_eq!(frontier.root().0[..], theirs.root().as_bytes()[..]);
    for size in 1..=70u64 {
        let item = vec![size as u8; size as usize - 1];
        leaves.push(merkle::leaf(&item));
        completed.push(frontier.push(merkle::leaf(&item)));
        theirs.push(item);
        let root = merkle::root(&leaves);
        assert_eq!(root.0[..], theirs.root().as_bytes()[..]);
        assert_eq!(frontier.root(), root);

        let stored =
            |last: u64, level: u32| Ok::<_, Infallible>(completed[last as usize][level as usize]);
        assert_eq!(Frontier::of_range(0..size, stored).unwrap().root(), root);
        for index in 0..size {
            let path = merkle::Levels::new(leaves.clone()).path(index);
            let bytes: Vec<u8> = path.iter().flat_map(|hash| hash.0).collect();
            assert_eq!(bytes, theirs.prove_inclusion(index as usize).as_bytes());
            assert_eq!(merkle::path_with(index, size, stored).unwrap(), path);
            assert_eq!(
                merkle::root_from_path(leaves[index as usize], index, size, &path),
                Some(root)
            );
        }
    }
}

#[test]
fn a_merkle_path_proves_one_place_only() {
    let leaves: Vec<_> = (0..13).map(|number| merkle::leaf(&[number])).collect();
    let root = Some(merkle::root(&leaves));
    for (index, &leaf) in (0..).zip(&leaves) {
        let path = merkle::Levels::new(leaves.clone()).path(index);
        for other in (0..20).chain([u64::MAX]).filter(|&other| other != index) {
            assert_ne!(merkle::root_from_path(leaf, other, 13, &path), root);
        }
        assert_eq!(merkle::root_from_path(leaf, index, 13, &path[1..]), None);
        assert_eq!(
            merkle::root_from_path(leaf, index, 13, &[&path[..], &[leaf]].concat()),
            None
        );
        assert_eq!(merkle::root_from_path(leaf, index, 0, &[]), None);
        assert_eq!(merkle::root_from_path(leaf, index, u64::MAX, &path), None);
    }
}

#[test]
fn a_key_reads_in_either_case_and_no_single_typo_passes() {
    let key = SecretKey::from_seed([1; 32]).public();
    let text = key.to_string();
    assert_eq!(text.parse(), Ok(key));
    assert_eq!(text.to_uppercase().parse(), Ok(key));
    for index in 0..text.len() {
        for typo in ('a'..='z')
            .chain('0'..='9')
            .map(String::from)
            .chain(["".into(), "é".into()])
        {
            let mistyped = [&text[..index], &typo, &text[index + 1..]].concat();
            assert_eq!(
                mistyped.parse::<PublicKey>().is_ok(),
                mistyped == text,
                "{mistyped}"
            );
        }
    }
}

#[test]
fn a_wrong_key_text_is_refused_with_its_cause() {
    let prefix = |text| Hrp::parse(text).unwrap();
    for (text, cause) in [
        (String::new(), "start with qr1"),
        (
            bech32::encode::<Bech32m>(prefix("bc"), &[1; 32]).unwrap(),
            "start with qr1",
        ),
        (
            bech32::encode::<Bech32>(prefix("qr"), &[1; 32]).unwrap(),
            "checksum",
        ),
        (
            bech32::encode::<Bech32m>(prefix("qr"), &[1; 31]).unwrap(),
            "32 bytes",
        ),
        (
            bech32::encode::<Bech32m>(prefix("qr1x"), &[1; 32]).unwrap(),
            "32 bytes",
        ),
        (format!("qr1{}", "q".repeat(100_000)), "checksum"),
    ] {
        let error = text.parse::<PublicKey>().unwrap_err().to_string();
        assert!(error.contains(cause) && error.len() < 300, "{error}");
    }
}

#[test]
fn a_key_file_has_the_form_of_rfc_8410_and_survives_editors() {
    // The example of RFC 8410, section 10.3, and the public key of its section 10.1.
    let body = "MC4CAQAwBQYDK2VwBCIEINTuctv5E1hK1bbY8fdp+K06/nwoy/HU++CXqI9EdVhC";
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----\n");
    let public = "19bf44096984cdfe8541bac167dc3b96c85086aa30b6b6cb0c5c38ad703166e1";
    assert_eq!(SecretKey::from_pem(&pem).unwrap().to_pem().unwrap(), pem);
    for saved in [
        pem.clone(),
        pem.replace('\n', "\r\n"),
        pem.replace('\n', " \n\n  "),
        pem.trim().into(),
    ] {
        let key = SecretKey::from_pem(&saved).unwrap();
        assert_eq!(hex::encode(key.public().0), public);
        assert_eq!(format!("{key:?}"), format!("SecretKey({})", key.public()));
    }
    assert!(SecretKey::from_pem(&pem.replace("PRIVATE", "PUBLIC")).is_err());
    assert!(SecretKey::from_pem(&pem[..60]).is_err());
}

#[test]
fn both_ways_to_sha_256_agree_at_every_length_around_a_block() {
    let bytes = Vec::from_iter(0..=200);
    for length in 0..=bytes.len() {
        let (first, second) = bytes[..length].split_at(length / 3);
        let whole = Hash::by_ring(&[&bytes[..length]]);
        assert_eq!(Hash::by_sha2(&[first, second]), whole, "{length}");
        assert_eq!(Hash::by_ring(&[first, second]), whole, "{length}");
    }
}
