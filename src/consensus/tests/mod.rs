//! An exhaustive search of the three real cores, at small bounds, with `stateright`.
//!
//! Whatever has been sent may reach its receivers at any time, any number of times, or never. Any
//! timer may end, and any node may crash and restart, at any time. The search shows that no two
//! blocks are decided at one height, and that no assertion fails. It says nothing of progress.
//!
//! Two things keep it finite enough. Signing, syncing and executing take no time; the simulator
//! covers what comes between them. And a vote that has no effect yet is delivered only together
//! with the others of its kind that give it one, which loses no behaviour of a node that only
//! counts such votes, since they stay in the network.

mod model;
mod network;
mod node;
mod traitor;

use model::{Bounds, search};

use crate::chain::Protocol::{self, Paxos, Pbft, Raft};

/// Four validators, of which these are traitors, in views 0 and 1 of one height.
fn pbft(traitors: &'static [usize]) -> Bounds {
    Bounds {
        protocol: Pbft,
        validators: 4,
        traitors,
        last_view: 1,
        heights: 1,
        wipes: 0,
        forgets_in_a_crash: false,
    }
}

fn three(protocol: Protocol, last_view: u64, heights: u64) -> Bounds {
    Bounds {
        protocol,
        validators: 3,
        traitors: &[],
        last_view,
        heights,
        ..pbft(&[])
    }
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
    for traitor in [&[0], &[1], &[2]] {
        is_safe(pbft(traitor));
    }
}

#[test]
fn raft_is_safe() {
    is_safe(three(Raft, 3, 1));
    is_safe(three(Raft, 2, 2));
}

#[test]
fn paxos_is_safe() {
    is_safe(three(Paxos, 4, 1));
    is_safe(three(Paxos, 3, 2));
}

#[test]
fn raft_and_paxos_are_safe_with_a_lost_journal() {
    for protocol in [Raft, Paxos] {
        is_safe(Bounds {
            wipes: 1,
            ..three(protocol, 2, 3)
        });
    }
}

#[test]
fn the_search_finds_the_forks_that_a_second_traitor_or_a_forgetful_disk_allows() {
    let forgetful = |bounds| Bounds {
        forgets_in_a_crash: true,
        ..bounds
    };
    for bounds in [
        pbft(&[0, 1]),
        forgetful(pbft(&[0])),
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

#[test]
#[ignore]
fn probe() {
    let text = std::env::var("B").unwrap();
    let words: Vec<&str> = text.split(' ').collect();
    let n = |i: usize| words[i].parse::<u64>().unwrap();
    let traitors = if words[0] == "pbft" {
        vec![n(6) as usize].leak()
    } else {
        &mut [][..]
    };
    is_safe(Bounds {
        protocol: words[0].parse().unwrap(),
        validators: n(1) as usize,
        last_view: n(2),
        heights: n(3),
        wipes: n(5) as u8,
        traitors,
        forgets_in_a_crash: false,
    });
}
