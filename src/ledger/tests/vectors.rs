//! The bytes of transactions, addresses and payment nonces, against a separate implementation's.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::*;
use crate::{crypto::Verifier, encoding::encode};

fn vectors() -> Value {
    serde_json::from_str(include_str!("../../../tests/vectors/transactions.json")).unwrap()
}

fn field<T: DeserializeOwned>(row: &Value, name: &str) -> T {
    serde_json::from_value(row[name].clone()).unwrap()
}

fn rows(name: &str, count: usize) -> Vec<Value> {
    let rows: Vec<Value> = field(&vectors(), name);
    assert_eq!(rows.len(), count);
    rows
}

fn secret(row: &Value) -> SecretKey {
    SecretKey::from_seed(field::<Hash>(row, "seed").0)
}

#[test]
fn seeds_give_the_keys_and_addresses_of_the_vectors() {
    for row in rows("keys", 2) {
        assert_eq!(hex::encode(secret(&row).public().0), row["public"]);
        assert_eq!(Address(secret(&row).public()).to_string(), row["address"]);
    }
}

#[test]
fn transactions_match_the_vectors_byte_for_byte() {
    let chain_id: Hash = field(&vectors(), "chain_id");
    let keys: Vec<_> = rows("keys", 2).iter().map(secret).collect();
    for row in rows("transactions", 5) {
        let mut body = Body::new(
            field(&row, "senders"),
            field(&row, "expires_at_ms"),
            field(&row, "operations"),
        );
        body.memo = field(&row, "memo");
        assert_eq!(
            serde_json::to_value(&body.operations).unwrap(),
            row["operations"]
        );
        assert_eq!(hex::encode(encode(&body)), row["body"]);
        assert_eq!(body.hash(&chain_id), field(&row, "hash"));

        let signers = keys
            .iter()
            .filter(|key| body.senders.iter().any(|s| s.address.0 == key.public()));
        let signed = body.clone().sign(&chain_id, signers).unwrap();
        assert_eq!(hex::encode(signed.as_bytes()), row["bytes"]);
        assert_eq!(signed.hash(), field(&row, "hash"));
        assert_eq!(
            Transaction::decode(&chain_id, signed.as_bytes()).as_ref(),
            Ok(&signed)
        );

        let elsewhere = Transaction::decode(&CHAIN, signed.as_bytes()).unwrap();
        let verdicts = Verified::all(&Verifier::default(), vec![elsewhere.into(), signed.into()]);
        assert!(matches!(verdicts[..], [None, Some(_)]));
    }
}

#[test]
fn payment_nonces_match_the_vectors() {
    for row in rows("pay_nonces", 5) {
        let (batch, reference): (String, String) = (field(&row, "batch"), field(&row, "reference"));
        assert_eq!(
            Nonce::for_payment(&batch, &reference, field(&row, "attempt")),
            field(&row, "nonce")
        );
    }
    for (written, meant) in [
        ("000", "0"),
        ("0", "0"),
        ("0100", "100"),
        ("007a", "007a"),
        (" ", ""),
    ] {
        assert_eq!(Nonce::normal_reference(written), meant);
    }
}

#[test]
fn no_changed_cut_or_added_byte_leaves_a_valid_transaction() {
    let (chain_id, verifier) = (field(&vectors(), "chain_id"), Verifier::default());
    for row in rows("transactions", 5) {
        let bytes = hex::decode(field::<String>(&row, "bytes")).unwrap();
        assert!(Transaction::decode(&chain_id, &[&bytes[..], &[0]].concat()).is_err());
        for index in 0..bytes.len() {
            assert!(Transaction::decode(&chain_id, &bytes[..index]).is_err());
            for flip in [0x01, 0x80] {
                let mut changed = bytes.clone();
                changed[index] ^= flip;
                let Ok(decoded) = Transaction::decode(&chain_id, &changed) else {
                    continue;
                };
                assert_eq!(
                    encode(&(decoded.body(), decoded.signatures())),
                    changed,
                    "a second spelling"
                );
                assert!(Verified::all(&verifier, vec![decoded.into()])[0].is_none());
            }
        }
    }
}
