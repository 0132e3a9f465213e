//! Leaders that are lost, and those that must not be.

use super::*;
use crate::api::Activity;

#[test]
fn a_majority_decides_and_a_minority_does_not() {
    for (protocol, validators) in BOTH.into_iter().flat_map(|p| [(p, 3), (p, 4), (p, 5)]) {
        let mut stage = Stage::new(protocol, validators);
        let majority = validators / 2 + 1;
        (majority..validators).for_each(|id| stage.crash(id));
        stage.make_blocks(2, B);
        assert_eq!(stage.block(B, 2).1.signatures.len(), majority);
        assert_eq!(
            (stage.status(B).quorum, stage.status(B).spare),
            (majority, 0)
        );

        stage.crash(B);
        stage.let_go();
        let payment = stage.pay(A);
        stage.pass(20 * T);
        assert_eq!(stage.head().height().0, 2);
        assert_eq!(stage.status(A).activity, Activity::Stalled);
        stage.start(validators - 1);
        stage.commits(payment, T);
    }
}

#[test]
fn an_idle_network_keeps_its_leader_and_makes_no_blocks() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 3);
        stage.let_go();
        stage.pass(100 * T);
        assert_eq!((stage.leaders(), stage.head().height().0), (1, 0));
        let status = stage.status(C);
        assert_eq!(
            (status.activity, status.changing_primary),
            (Activity::Idle, false)
        );
        assert_eq!(
            (status.consensus, status.primary),
            (protocol, fixtures::name(A))
        );
    }
}

#[test]
fn a_killed_leader_is_replaced_by_one_election_within_a_tenth_of_the_timeout() {
    for (protocol, seed) in BOTH
        .into_iter()
        .flat_map(|p| (0..30).map(move |seed| (p, seed)))
    {
        let validators = 3 + 2 * (seed as usize % 2);
        let mut stage = Stage::of(Setting {
            protocol,
            seed,
            ..Setting::honest(validators)
        });
        stage.let_go();
        stage.make_blocks(1, B);
        stage.crash(A);
        let payment = stage.pay(C);
        stage.commits(payment, T / 10);
        assert_eq!(stage.leaders(), 2);
    }
}

#[test]
fn a_node_that_was_cut_off_or_restarted_does_not_unseat_the_leader() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 3);
        stage.let_go();
        stage.isolate(C);
        stage.pay(C);
        stage.pass(30 * T);
        stage.mend_links();
        stage.agree(T);
        stage.crash(B);
        stage.start(B);
        stage.make_blocks(2, B);
        stage.pass(5 * T);
        assert_eq!(stage.leaders(), 1);
        stage.changed_no_view();
    }
}

#[test]
fn a_follower_that_hears_its_leader_only_through_another_keeps_up_and_deposes_nobody() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 3);
        stage.let_go();
        stage.sever(1 << A, 1 << C);
        stage.pass(5 * T);
        stage.make_blocks(3, C);
        assert_eq!(stage.leaders(), 1);
    }
}

#[test]
fn a_leader_in_a_minority_commits_nothing_steps_down_and_loses_its_entry() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 5);
        stage.sever(nodes([A, B]), nodes([C, D, E]));
        let stranded = stage.propose_to(&[B]);
        stage.let_go();
        stage.make_blocks(1, D);
        stage.pass(3 * T);
        assert_eq!(stage.height(A), 0);
        assert!(stage.status(A).changing_primary);

        let leader = stage.leader();
        stage.mend_links();
        stage.wait(2 * T, |world| world.chain.committed.len() == 2);
        stage.agree(T);
        assert_ne!(stage.chosen_at(1), Some(stranded));
        assert_eq!((stage.leader(), stage.leaders()), (leader, 2));
    }
}

#[test]
fn a_leader_that_can_send_and_not_receive_is_replaced() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 3);
        stage.let_go();
        stage.cut(nodes([B, C]), 1 << A);
        stage.pass(5 * T);
        assert_ne!(stage.leader(), A);
        stage.make_blocks(1, B);
    }
}

#[test]
fn a_leader_whose_clock_jumps_dates_no_block_by_it_and_is_replaced() {
    for (protocol, skew_ms) in BOTH
        .into_iter()
        .flat_map(|p| [(p, 3_600_000), (p, -3_600_000)])
    {
        let mut stage = Stage::new(protocol, 3);
        stage.let_go();
        stage.pass(4 * T);
        stage.nodes[A].skew_ms = skew_ms;
        let payment = stage.pay(B);
        stage.commits(payment, 3 * T);
        assert!(stage.head().header.time_ms.abs_diff(stage.clock_ms()) < T);
        assert_ne!(stage.leader(), A);
    }
}

#[test]
fn a_split_vote_elects_nobody_and_a_later_term_does() {
    let mut stage = Stage::new(Protocol::Raft, 5);
    stage.may_stand.set(nodes([B, E]));
    // Both get their pre-votes before either is heard to stand. Then each reaches one voter.
    stage.delay(100, |l| l.kind == Kind::ViewChange);
    stage.lose(FOR_EVER, |l| match (l.from, l.to) {
        (B, E) | (E, B) => true,
        (B, D) | (E, C) => l.kind == Kind::ViewChange,
        _ => false,
    });
    stage.crash(A);
    let payment = stage.pay(C);
    stage.pass(T);
    stage.reached(Mark::SplitVote);
    assert_eq!(stage.leaders(), 1);
    stage.let_go();
    stage.commits(payment, 3 * T);
}

#[test]
fn duelling_proposers_choose_nothing_twice_and_one_wins_once_they_hear_each_other() {
    let mut stage = Stage::new(Protocol::Paxos, 5);
    stage.may_stand.set(nodes([B, E]));
    // Each wins phase 1, and then reaches too few with phase 2 before the other starts again.
    stage.lose(FOR_EVER, |l| match (l.from, l.to) {
        (B, E) | (E, B) => true,
        (B, D) | (E, C) if l.kind == Kind::Proposal => true,
        (B | E, _) => l.kind == Kind::Status,
        _ => false,
    });
    stage.crash(A);
    let payment = stage.pay(C);
    stage.wait(60 * T, |world| world.leaders() == 6);
    let leaders = Vec::from_iter(stage.majorities.leaders.values().copied());
    assert!(leaders.contains(&B) && leaders.contains(&E), "{leaders:?}");
    assert_eq!(stage.chosen_at(1), None);
    stage.let_go();
    stage.commits(payment, 10 * T);
    stage.agree(T);
    stage.reached(Mark::CarriedOver);
}

#[test]
fn a_voter_that_restarts_does_not_vote_again_in_its_term() {
    let mut stage = Stage::new(Protocol::Raft, 5);
    stage.may_stand.set(nodes([B, E]));
    stage.delay(100, |l| l.kind == Kind::ViewChange);
    stage.lose(FOR_EVER, |l| matches!((l.from, l.to), (B, E) | (E, B)));
    // At first C hears only B.
    stage.lose(150, |l| (l.from, l.to, l.kind) == (E, C, Kind::ViewChange));
    stage.lose(FOR_EVER, |l| {
        (l.from, l.to, l.kind) == (B, D, Kind::ViewChange)
    });
    stage.crash(A);
    let voted_for = |world: &World| world.nodes[C].disk.majority_journal().unwrap().voted_for;
    let b = Some(stage.nodes[B].public);
    stage.wait(T, |world| voted_for(world) == b);
    stage.may_stand.set(0);
    stage.crash(C);
    stage.start(C);
    stage.pass(3 * T);
    assert_eq!((voted_for(&stage), stage.leaders()), (b, 1));
}

#[test]
fn an_observer_knows_the_leader() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 3);
        let (observer, change) = stage.observer();
        stage.enact(&change, A);
        stage.start(observer);
        stage.agree(T);
        stage.crash(A);
        stage.elect(C);
        let (seen, known) = (stage.status(observer), stage.status(B));
        assert_eq!((seen.primary, seen.view), (fixtures::name(C), known.view));
        stage.make_blocks(1, observer);
    }
}

#[test]
fn support_that_gossip_brings_to_another_is_no_pre_vote_for_it() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 3);
        stage.let_go();
        stage.sever(1 << A, 1 << B);
        stage.pass(T);
        stage.lose(FOR_EVER, |l| (l.from, l.to) == (A, C));
        stage.pass(10 * T);
        assert_eq!(stage.leaders(), 1);
    }
}

#[test]
fn a_network_whose_clocks_all_differ_says_that_it_is_stalled_though_nothing_waits() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 3);
        stage.let_go();
        stage.nodes[A].skew_ms = 60_000;
        stage.nodes[B].skew_ms = -60_000;
        stage.pass(15 * T);
        stage.reached(Mark::Untimely);
        let status = stage.status(C);
        assert_eq!((status.activity, status.ready), (Activity::Stalled, false));
        stage.nodes[B].skew_ms = 0;
        stage.make_blocks(1, C);
        assert!(stage.status(C).ready);
    }
}
