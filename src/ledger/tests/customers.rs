//! Lines, servicers, names and sealed texts at their edges. The [model](super::model) covers the rest.

use super::*;
use crate::{
    crypto::SealedText,
    encoding::{decode, encode},
};

/// It has the right sizes, and opens for nobody.
pub(super) fn sealed_text(readers: usize, bytes: usize) -> SealedText {
    decode(&encode(&(
        CHAIN,
        vec![1_u8; 80 * readers],
        vec![2_u8; bytes + 16],
    )))
    .unwrap()
}

fn open_registrar(by: &str, who: &str) -> Operation {
    Operation::Open {
        by: at(by),
        address: at(who),
        registrar: true,
    }
}

impl Bank {
    fn rejection(&mut self, who: &str, operation: Operation) -> Option<Reason> {
        let body = self.body(&[who], vec![operation]);
        self.submit(&body, &[who]).err()
    }
}

#[test]
fn one_vote_stops_a_line_however_deep_and_never_an_admin() {
    let mut bank = Bank::under_version_2();
    for (by, who) in [("v3-admin", "a"), ("a", "b"), ("b", "c")] {
        bank.run(by, open_registrar(by, who)).unwrap();
    }
    assert_eq!(
        bank.enact(Change::RevokeRegistrar { registrar: at("a") }),
        Err(Reason::NotTopOfLine)
    );
    let registrar = at("v3-admin");
    bank.enact(Change::RevokeRegistrar { registrar }).unwrap();
    for by in ["v3-admin", "c"] {
        assert_eq!(bank.run(by, open(by, "d")), Err(Reason::LineRevoked));
    }
    bank.run("alice", open("alice", "d")).unwrap();

    bank.enact(Change::FreezeLine { registrar }).unwrap();
    assert!(bank.changes.is_any_line_changed);
    assert_eq!(
        bank.rejection("c", pay("c", "bob", "USD", 1)),
        Some(Reason::Frozen)
    );
    bank.run(
        "v3-admin",
        propose("v3-admin", Change::UnfreezeLine { registrar }),
    )
    .unwrap();
}

#[test]
fn an_account_at_a_nodes_key_vetoes_nothing_even_if_it_is_frozen() {
    let mut bank = Bank::under_version_2();
    bank.run("alice", open("alice", "v4")).unwrap();
    bank.enact(Change::FreezeLine {
        registrar: at("alice"),
    })
    .unwrap();
    bank.enact(add_validator("v4")).unwrap();
    bank.run("v4", Operation::Ready { node: at("v4") }).unwrap();
    assert_eq!(bank.state.governance.members.len(), 5);
    assert_eq!(
        bank.rejection("v4", pay("v4", "bob", "USD", 1)),
        Some(Reason::Frozen)
    );
}

#[test]
fn a_recovery_waits_out_its_delay_yields_to_an_objection_and_does_not_run_during_a_freeze() {
    let mut bank = Bank::under_version_2();
    let (by, account, threshold) = (at("bob"), at("alice"), 1);
    let start = || Operation::StartRecovery {
        by,
        account,
        keys: vec![at("new").0],
        threshold,
    };
    let complete = || Operation::CompleteRecovery {
        by,
        account,
        keys: vec![at("new").0],
        threshold,
    };
    assert_eq!(bank.run("bob", start()), Err(Reason::NotServicer));
    bank.run(
        "alice",
        Operation::SetServicer {
            account,
            servicer: Some(by),
            recovery_delay_ms: 5_000,
        },
    )
    .unwrap();
    bank.run(
        "bob",
        Operation::SetBlocked {
            by,
            account,
            blocked: true,
        },
    )
    .unwrap();
    assert_eq!(
        bank.rejection("alice", pay("alice", "bob", "USD", 1)),
        Some(Reason::Blocked)
    );
    assert_eq!(
        bank.rejection("alice", Operation::Object { account }),
        Some(Reason::Blocked)
    );

    bank.run("bob", start()).unwrap();
    bank.run("alice", Operation::Object { account }).unwrap();
    bank.time_ms += 5_000;
    assert_eq!(bank.run("bob", complete()), Err(Reason::NoRecovery));

    bank.run("bob", start()).unwrap();
    bank.enact(Change::FreezeLine { registrar: account })
        .unwrap();
    bank.time_ms += 5_000;
    assert_eq!(bank.run("bob", complete()), Err(Reason::Frozen));
    bank.enact(Change::UnfreezeLine { registrar: account })
        .unwrap();
    bank.time_ms += 4_999;
    assert_eq!(bank.run("bob", complete()), Err(Reason::DeadlineNotReached));
    bank.time_ms += 1;
    bank.run("bob", complete()).unwrap();
    assert_eq!(bank.account("alice").keys, [at("new").0]);
}

#[test]
fn a_name_has_one_spelling_in_bytes_and_a_bic_is_found_in_both_lengths() {
    let alias = |text: &str| text.parse::<Alias>().map(|alias| alias.to_string()).ok();
    assert_eq!(alias("deutDEffxxx").as_deref(), Some("DEUTDEFF"));
    assert_eq!(alias("DEUTDEFF500").as_deref(), Some("DEUTDEFF500"));
    assert_eq!(alias("bank-no.xxx").as_deref(), Some("BANK-NO.XXX"));
    for text in ["", "qr1abc", "a b", "Bänk", "-a", &"a".repeat(33)] {
        assert_eq!(alias(text), None, "{text}");
    }
    for text in ["north", "DEUTDEFFXXX"] {
        assert!(decode::<Alias>(&encode(text)).is_err(), "{text}");
    }
}

#[test]
fn a_sealed_text_follows_a_payment_of_its_sender_and_has_a_padded_size() {
    let mut bank = Bank::under_version_2();
    let attach = |by, readers, bytes| Operation::Attach {
        by: at(by),
        text: sealed_text(readers, bytes).into(),
    };
    let payment = || pay("alice", "bob", "USD", 1);
    assert_eq!(
        bank.body(&["alice"], vec![payment(), attach("alice", 8, 4_096)])
            .check(),
        Ok(())
    );
    for operations in [
        vec![attach("alice", 1, 256)],
        vec![payment(), attach("bob", 1, 256)],
        vec![payment(), attach("alice", 1, 256), attach("alice", 1, 256)],
        vec![payment(), attach("alice", 0, 256)],
        vec![payment(), attach("alice", 9, 256)],
        vec![payment(), attach("alice", 1, 255)],
        vec![payment(), attach("alice", 1, 4_352)],
    ] {
        assert!(bank.body(&["alice", "bob"], operations).check().is_err());
    }
}
