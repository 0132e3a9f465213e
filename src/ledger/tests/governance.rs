//! Proposals, approvals, and each change that they can make.

use super::*;
use crate::crypto::PublicKey;

const WEEK_MS: u64 = 7 * 24 * 3_600_000;

fn observer(who: &str) -> Change {
    Change::AddObserver {
        name: name(who),
        key: at(who).0,
    }
}

fn remove(who: &str) -> Change {
    Change::RemoveValidator { name: name(who) }
}

fn new_key(member: &str, who: &str) -> Change {
    Change::ReplaceKey {
        name: name(member),
        key: at(who).0,
        address: String::new(),
    }
}

fn new_admin(member: &str, who: &str) -> Change {
    Change::ReplaceAdmin {
        name: name(member),
        admin: at(who),
    }
}

fn asset(text: &str, issuer: &str) -> Change {
    Change::RegisterAsset {
        code: code(text),
        decimals: 3,
        issuer: at(issuer),
    }
}

fn set(setting: &str, value: u64) -> Change {
    Change::SetParams {
        values: vec![(setting.into(), value)],
    }
}

impl Bank {
    fn propose(&mut self, admin: &str, change: Change) -> Result<(), Reason> {
        self.run(admin, propose(admin, change))
    }

    fn ready(&mut self, node: &str) -> Result<(), Reason> {
        self.run(node, Operation::Ready { node: at(node) })
    }

    /// The epoch and its members.
    fn seats(&self) -> String {
        let names: Vec<_> = self
            .state
            .governance
            .members
            .iter()
            .map(|member| member.name.as_str())
            .collect();
        format!("{}: {}", self.state.governance.epoch, names.join(" "))
    }

    fn observers(&self) -> usize {
        self.state.governance.observers.len()
    }
}

#[test]
fn two_quorums_share_an_honest_member_and_the_honest_make_one() {
    assert_eq!(
        [1, 2, 3, 4, 5, 6, 7, 100].map(quorum),
        [1, 2, 2, 3, 4, 4, 5, 67]
    );
    for n in 1..=MAX_VALIDATORS {
        let faulty = (n - 1) / 3;
        assert!(2 * quorum(n) - n > faulty && quorum(n) <= n - faulty);
    }
}

#[test]
fn a_change_needs_a_quorum_of_distinct_members() {
    let mut bank = Bank::with_validators(5);
    assert_eq!(bank.propose("alice", observer("o")), Err(Reason::NotAdmin));
    bank.propose("v0-admin", observer("o")).unwrap();
    assert_eq!(bank.approve("v0-admin", 1), Err(Reason::AlreadyApproved));
    assert_eq!(bank.approve("alice", 1), Err(Reason::NotAdmin));
    assert_eq!(bank.approve("v1-admin", 2), Err(Reason::UnknownProposal));
    for admin in ["v1-admin", "v2-admin", "v3-admin"] {
        assert_eq!(bank.observers(), 0);
        bank.approve(admin, 1).unwrap();
    }
    assert_eq!(bank.observers(), 1);
    assert_eq!(bank.approve("v4-admin", 1), Err(Reason::UnknownProposal));
    bank.enact(Change::RemoveObserver { name: name("o") })
        .unwrap();
    assert_eq!((bank.observers(), bank.state.governance.epoch), (0, 0));
}

#[test]
fn a_member_has_four_proposals_open_for_a_week_each() {
    let mut bank = Bank::new();
    (0..4).for_each(|_| bank.propose("v0-admin", observer("o")).unwrap());
    bank.time_ms += WEEK_MS - 1;
    assert_eq!(
        bank.propose("v0-admin", observer("o")),
        Err(Reason::TooManyProposals)
    );
    assert_eq!(bank.propose("v1-admin", observer("o")), Ok(()));
    assert_eq!(bank.approve("v1-admin", 1), Ok(()));
    bank.time_ms += 1;
    assert_eq!(bank.approve("v2-admin", 1), Err(Reason::UnknownProposal));
    assert_eq!(bank.propose("v0-admin", observer("o")), Ok(()));
    assert_eq!(
        bank.state
            .governance
            .proposals
            .iter()
            .map(|p| p.id)
            .collect::<Vec<_>>(),
        [5, 6]
    );
}

#[test]
fn a_newcomer_counts_only_once_its_own_node_is_ready() {
    let mut bank = Bank::new();
    bank.enact(add_validator("a")).unwrap();
    assert_eq!(bank.seats(), "0: v0 v1 v2 v3");
    assert_eq!(
        bank.propose("a-admin", observer("o")),
        Err(Reason::NotAdmin)
    );
    assert_eq!(bank.ready("a-admin"), Err(Reason::NotJoining));
    assert_eq!(bank.ready("a"), Ok(()));
    assert_eq!(bank.seats(), "1: a v0 v1 v2 v3");
    assert_eq!(bank.state.governance.previous_members.len(), 4);
    assert_eq!(bank.ready("a"), Err(Reason::NotJoining));
    assert_eq!(bank.propose("a-admin", observer("o")), Ok(()));
}

#[test]
fn a_new_key_takes_the_seat_when_ready_and_the_old_one_is_nobody() {
    let mut bank = Bank::new();
    bank.enact(new_key("v1", "mistaken")).unwrap();
    bank.enact(new_key("v1", "fresh")).unwrap();
    bank.enact(new_admin("v1", "alice")).unwrap();
    assert_eq!(
        (
            bank.state.governance.members[1].key,
            bank.state.governance.epoch
        ),
        (at("v1").0, 0)
    );
    bank.ready("fresh").unwrap();
    assert_eq!(bank.seats(), "1: v0 v1 v2 v3");
    let member = &bank.state.governance.members[1];
    assert_eq!((member.key, member.admin), (at("fresh").0, at("alice")));
    for retired in ["v1", "mistaken"] {
        let body = bank.body(&[retired], vec![Operation::Ready { node: at(retired) }]);
        assert_eq!(bank.submit(&body, &[retired]), Err(Reason::UnknownSender));
    }
}

#[test]
fn a_removed_member_cannot_return_by_a_key_that_was_waiting() {
    let mut bank = Bank::new();
    bank.enact(new_key("v3", "fresh")).unwrap();
    bank.enact(remove("v3")).unwrap();
    assert_eq!(bank.seats(), "1: v0 v1 v2");
    assert_eq!(bank.state.governance.joining, []);
}

#[test]
fn several_changes_of_seats_in_one_block_start_one_epoch() {
    let mut bank = Bank::new();
    ["a", "b"]
        .iter()
        .for_each(|who| bank.enact(add_validator(who)).unwrap());
    let notices = ["a", "b"].map(|who| {
        sign(
            &bank.body(&[who], vec![Operation::Ready { node: at(who) }]),
            &[who],
        )
    });
    bank.block(&notices);
    assert_eq!(bank.seats(), "1: a b v0 v1 v2 v3");
}

#[test]
fn what_a_removed_or_replaced_admin_said_no_longer_counts() {
    for change in [remove("v4"), new_admin("v4", "successor")] {
        let mut bank = Bank::with_validators(5);
        bank.propose("v4-admin", observer("theirs")).unwrap();
        bank.propose("v0-admin", observer("ours")).unwrap();
        bank.approve("v4-admin", 2).unwrap();
        bank.enact(change).unwrap();
        let open: Vec<_> = bank
            .state
            .governance
            .proposals
            .iter()
            .map(|p| (p.id, &p.approvals[..]))
            .collect();
        assert_eq!(open, [(2, &[name("v0")][..])]);
        assert_eq!(bank.approve("v4-admin", 2), Err(Reason::NotAdmin));
    }
}

#[test]
fn a_proposal_that_a_smaller_quorum_already_backs_passes_when_approved_again() {
    let mut bank = Bank::with_validators(5);
    bank.propose("v0-admin", observer("o")).unwrap();
    ["v1-admin", "v2-admin"]
        .iter()
        .for_each(|admin| bank.approve(admin, 1).unwrap());
    bank.enact(remove("v4")).unwrap();
    assert_eq!(bank.observers(), 0);
    bank.approve("v0-admin", 1).unwrap();
    assert_eq!(bank.observers(), 1);
}

#[test]
fn a_change_is_judged_again_when_it_passes() {
    let mut bank = Bank::with_validators(2);
    bank.propose("v0-admin", remove("v0")).unwrap();
    bank.enact(remove("v1")).unwrap();
    assert_eq!(bank.approve("v0-admin", 1), Err(Reason::Unworkable));
    assert_eq!(bank.seats(), "1: v0");
}

#[test]
fn a_registrar_cannot_veto_a_node_by_opening_an_account_at_its_key() {
    for change in [add_validator("x"), new_key("v1", "x"), observer("x")] {
        let mut bank = Bank::new();
        bank.propose("v0-admin", change.clone()).unwrap();
        assert_eq!(bank.run("alice", open("alice", "x")), Err(Reason::KeyInUse));
        assert_eq!(
            bank.approve("v1-admin", 1).and(bank.approve("v2-admin", 1)),
            Ok(())
        );

        let mut bank = Bank::new();
        bank.propose("v0-admin", change).unwrap();
        bank.time_ms += WEEK_MS;
        assert_eq!(bank.run("alice", open("alice", "x")), Ok(()));
    }
}

#[test]
fn a_change_that_cannot_work_is_refused_when_it_is_proposed() {
    let mut bank = Bank::new();
    bank.enact(observer("o")).unwrap();
    bank.enact(Change::Freeze { account: at("bob") }).unwrap();
    let newcomer = |key, admin| Change::AddValidator {
        name: name("n"),
        key,
        admin,
        address: String::new(),
    };
    for (change, reason) in [
        (add_validator("v1"), Reason::NameInUse),
        (add_validator("o"), Reason::NameInUse),
        (newcomer(at("v1").0, at("x")), Reason::KeyInUse),
        (newcomer(at("x").0, at("x")), Reason::KeyInUse),
        (newcomer(at("x").0, at("v1-admin")), Reason::AdminInUse),
        (newcomer(PublicKey([0; 32]), at("x")), Reason::UnusableKey),
        (
            newcomer(at("x").0, PublicKey([0; 32]).into()),
            Reason::UnusableKey,
        ),
        (remove("o"), Reason::UnknownMember),
        (new_key("v1", "alice"), Reason::KeyInUse),
        (new_key("v1", "o"), Reason::KeyInUse),
        (new_key("x", "x"), Reason::UnknownMember),
        (new_admin("v1", "v2-admin"), Reason::AdminInUse),
        (new_admin("v1", "v2"), Reason::KeyInUse),
        (new_admin("v1", "bob"), Reason::Frozen),
        (
            Change::RemoveObserver { name: name("v1") },
            Reason::UnknownMember,
        ),
        (asset("USD", "alice"), Reason::NameInUse),
        (asset("GBP", "nobody"), Reason::UnknownAccount),
        (
            Change::Freeze {
                account: at("v1-admin"),
            },
            Reason::AdminInUse,
        ),
        (
            Change::Freeze {
                account: at("nobody"),
            },
            Reason::UnknownAccount,
        ),
        (set("view_timeout_ms", 99), Reason::Unworkable),
        (set("max_view_timeout_ms", 1_999), Reason::Unworkable),
        (set("max_block_bytes", 262_143), Reason::Unworkable),
        (set("max_block_signatures", 31), Reason::Unworkable),
        (set("max_block_operations", 1_023), Reason::Unworkable),
        (set("term_ms", u64::MAX), Reason::Unworkable),
        (
            Change::Upgrade {
                protocol_version: 1,
            },
            Reason::Unworkable,
        ),
        (
            Change::Upgrade {
                protocol_version: 3,
            },
            Reason::Unworkable,
        ),
    ] {
        assert_eq!(
            bank.propose("v0-admin", change.clone()),
            Err(reason),
            "{change:?}"
        );
    }
}

#[test]
fn settings_assets_and_the_version_change_as_proposed() {
    let mut bank = Bank::new();
    bank.enact(set("view_timeout_ms", 5_000)).unwrap();
    bank.enact(asset("GOLD", "alice")).unwrap();
    bank.enact(Change::Upgrade {
        protocol_version: 2,
    })
    .unwrap();
    let stored = State::new(bank.state.tree.clone()).unwrap();
    assert_eq!(
        stored.governance.params,
        Params {
            view_timeout_ms: 5_000,
            ..Params::default()
        }
    );
    assert_eq!(stored.governance.protocol_version, 2);
    assert_eq!(
        stored.assets[1],
        Asset {
            code: code("GOLD"),
            decimals: 3,
            issuer: at("alice"),
            supply: Units(0)
        }
    );
}

#[test]
fn validators_observers_and_assets_stop_at_their_limits() {
    let mut bank = Bank::with_validators(1);
    let mut room = |change: &dyn Fn(&str) -> Change, prefix| {
        let refusal = (0..200).find_map(|index| {
            Some(index).zip(bank.enact(change(&format!("{prefix}{index}"))).err())
        });
        refusal.unwrap()
    };
    assert_eq!(room(&add_validator, "n"), (99, Reason::LimitReached));
    assert_eq!(room(&observer, "o"), (100, Reason::LimitReached));
    assert_eq!(
        room(&|text| asset(text, "alice"), "A"),
        (62, Reason::LimitReached)
    );
}
