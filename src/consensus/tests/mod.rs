//! An exhaustive search of the three real cores, at small bounds, with `stateright`.
//!
//! Whatever has been sent may reach its receivers at any time, any number of times, or never. Any
//! timer may end, and any node may crash and restart, at any time and any number of times. The
//! search shows that no two blocks are decided at one height, and that no assertion fails. It says
//! nothing of progress.
//!
//! These keep it small enough:
//! - Signing, syncing and executing take no time. The simulator covers what comes between them.
//! - A vote that has no effect yet is delivered only with the others of its kind that give it one.
//!   A node that only counts such votes loses no behaviour, since they stay in the network.
//! - States are merged if they differ only in who signed a certificate, in votes that have been
//!   counted, or in old messages that no receiver heeds any more.

mod model;
mod network;
mod node;
mod traitor;

use model::{Bounds, search};

use crate::chain::Protocol::{self, Paxos, Pbft, Raft};

/// Four validators at one height, where a traitor that is primary has two blocks to offer.
fn pbft(traitors: &'static [usize], last_view: u64) -> Bounds {
    Bounds {
        validators: 4,
        traitors,
        ..three(Pbft, last_view, 1)
    }
}

fn three(protocol: Protocol, last_view: u64, heights: u64) -> Bounds {
    Bounds {
        protocol,
        validators: 3,
        traitors: &[],
        last_view,
        heights,
        wipes: 0,
        forgets_in_a_crash: false,
    }
}

fn wiped(bounds: Bounds) -> Bounds {
    Bounds { wipes: 1, ..bounds }
}

#[track_caller]
fn is_safe(bounds: Bounds) {
    let outcome = search(bounds);
    println!("{bounds:?}: {} states", outcome.states);
    if let Some(violation) = outcome.violation {
        // `scripts/planted-bugs` reads this line.
        panic!("violation: {violation}");
    }
    assert_eq!(outcome.unreached, [""; 0], "{bounds:?}");
}

#[test]
fn pbft_is_safe_with_a_traitor_in_any_seat() {
    for traitor in [&[0], &[1], &[2], &[3]] {
        is_safe(pbft(traitor, 1));
    }
}

#[test]
fn raft_is_safe() {
    is_safe(three(Raft, 2, 2));
    is_safe(three(Raft, 3, 1));
    is_safe(wiped(three(Raft, 1, 3)));
}

#[test]
fn paxos_is_safe() {
    is_safe(three(Paxos, 3, 2));
    is_safe(three(Paxos, 4, 1));
    is_safe(wiped(three(Paxos, 1, 3)));
    is_safe(wiped(three(Paxos, 2, 2)));
}

#[test]
#[ignore = "takes minutes, and some gigabytes"]
fn all_three_hold_at_wider_bounds() {
    is_safe(pbft(&[3], 2));
    is_safe(pbft(&[0], 2));
    is_safe(wiped(three(Raft, 2, 1)));
    is_safe(three(Paxos, 5, 1));
    is_safe(wiped(three(Paxos, 2, 3)));
}

#[test]
fn the_search_finds_the_forks_that_a_second_traitor_or_a_forgetful_disk_allows() {
    let forgetful = |bounds| Bounds {
        forgets_in_a_crash: true,
        ..bounds
    };
    for bounds in [
        pbft(&[0, 1], 1),
        forgetful(pbft(&[0], 1)),
        forgetful(three(Raft, 2, 1)),
        forgetful(three(Paxos, 2, 1)),
    ] {
        let violation = search(bounds).violation.unwrap_or_default();
        assert!(
            violation.starts_with("two blocks are decided"),
            "{bounds:?}: {violation}"
        );
    }
}
