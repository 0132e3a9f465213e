//! What a new leader must keep of its predecessors' work, and what it may replace.

use super::*;

/// Figure 7 of the Raft paper: a leader comes to power among followers with every kind of log.
#[test]
fn a_new_leader_brings_logs_that_are_short_long_and_stale_into_line() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 7);
        stage.make_blocks(1, A);
        stage.agree(T);
        // F will lack blocks, and have in their place an entry that was never committed.
        let stale = stage.propose_to(&[F]);
        [A, F].into_iter().for_each(|id| stage.crash(id));
        stage.get_proposals.set(ALL);
        stage.elect(B);
        stage.wait(T, |world| world.height(G) == 2);
        // G will lack several blocks, and E one.
        stage.crash(G);
        stage.start(A);
        stage.make_blocks(2, A);
        stage.agree(T);
        stage.crash(E);
        stage.make_blocks(1, A);
        stage.agree(T);
        // B and C will have an entry more than the leader.
        let extra = stage.propose_to(&[C]);
        [B, C].into_iter().for_each(|id| stage.crash(id));

        stage.lose(FOR_EVER, |l| l.kind == Kind::Page);
        [E, F, G].into_iter().for_each(|id| stage.start(id));
        stage.get_proposals.set(0);
        stage.elect(D);
        [B, C].into_iter().for_each(|id| stage.start(id));
        assert_eq!(
            [A, B, C, D, E, F, G].map(|id| stage.height(id)),
            [5, 5, 5, 5, 4, 1, 2]
        );
        stage.let_go();
        stage.wait(5 * T, |world| world.ids().all(|id| world.height(id) == 6));
        assert_ne!(stage.chosen_at(2), Some(stale));
        assert_ne!(stage.chosen_at(6), Some(extra));
        assert_eq!(stage.leader(), D);
        stage.reached(Mark::Truncated);
    }
}

/// Figure 8 of the Raft paper up to (c), with A to E for S1 to S5. A leads again, and has sent its
/// old block to these followers. Nobody knows that block to be committed, and E holds a rival from
/// the term between. Returns the two blocks.
fn figure_8(stage: &mut Stage, followers: &[Id]) -> (BlockHash, BlockHash) {
    let old = stage.propose_to(&[B]);
    // B is away, or Paxos's phase 1 might hear of its block.
    [A, B].into_iter().for_each(|id| stage.crash(id));
    stage.get_proposals.set(0);
    stage.elect(E);
    let rival = stage.propose_to(&[]);
    assert_ne!(old, rival);
    stage.crash(E);

    [A, B].into_iter().for_each(|id| stage.start(id));
    stage.lose(FOR_EVER, |l| l.kind == Kind::Prepare);
    stage.elect(A);
    stage.get_proposals.set(nodes(followers.iter().copied()));
    stage.pass(T / 2 + AT_ONCE);
    assert!(
        followers
            .iter()
            .all(|&id| stage.accepted_by(id) == Some(old))
    );
    assert_eq!(stage.chosen_at(1), None);
    stage.crash(A);
    stage.net.rules.truncate(1);
    stage.get_proposals.set(ALL);
    (old, rival)
}

/// (d): the old block is on too few nodes, and is overwritten.
#[test]
fn an_inherited_block_that_reached_no_majority_may_be_replaced() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 5);
        let (_, rival) = figure_8(&mut stage, &[]);
        stage.start(E);
        stage.elect(E);
        stage.start(A);
        stage.agree(2 * T);
        assert_eq!(stage.chosen_at(1), Some(rival));
    }
}

/// (e): a majority holds the old block under an empty entry of A's new term.
#[test]
fn under_raft_the_holder_of_a_rival_can_then_no_longer_be_elected() {
    let mut stage = Stage::new(Protocol::Raft, 5);
    let (old, _) = figure_8(&mut stage, &[B, C]);
    let entries = stage.nodes[C]
        .disk
        .majority_journal()
        .unwrap()
        .accepted
        .unwrap();
    assert_eq!(
        (entries.inherited_from, entries.view()),
        (Some(View(1)), View(3))
    );
    stage.start(E);
    stage.may_stand.set(1 << E);
    stage.pass(10 * T);
    assert_eq!(stage.leaders(), 3);
    stage.let_go();
    stage.agree(2 * T);
    assert_eq!(stage.chosen_at(1), Some(old));
}

#[test]
fn under_paxos_the_holder_of_a_rival_may_lead_and_must_adopt_the_chosen_block() {
    let mut stage = Stage::new(Protocol::Paxos, 5);
    let (old, _) = figure_8(&mut stage, &[B, C]);
    stage.start(E);
    stage.elect(E);
    stage.agree(2 * T);
    assert_eq!(stage.chosen_at(1), Some(old));
    stage.reached(Mark::FetchedByHash);
}

/// The voters accept a block after they have granted their pre-votes, so only the election itself
/// can protect it.
#[test]
fn a_block_that_is_committed_during_an_election_survives_it() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 3);
        stage.delay(2 * T, |l| (l.from, l.kind) == (C, Kind::ViewChange));
        stage.lose(FOR_EVER, |l| {
            matches!((l.from, l.to), (A, C) | (C, A)) || l.kind == Kind::Page
        });
        stage.lose(FOR_EVER, |l| (l.from, l.kind) == (A, Kind::Status));
        stage.may_stand.set(1 << C);
        stage.wait(2 * T, |world| {
            world.nodes[C].disk.majority_journal().unwrap().voted_for == Some(world.nodes[C].public)
                || world.replica(C).unwrap().view() > world.replica(A).unwrap().view()
        });
        // C says nothing more that would tell B of its view.
        stage.may_stand.set(0);
        stage.pay(C);
        let payment = stage.pay(A);
        stage.commits(payment, AT_ONCE);
        stage.crash(A);
        stage.pass(6 * T);
        assert_eq!((stage.height(C), stage.leaders()), (0, 1));
        stage.let_go();
        stage.wait(10 * T, |world| world.chain.committed.len() == 2);
    }
}

#[test]
fn a_deposed_leaders_late_proposal_is_not_accepted() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 3);
        stage.lose(FOR_EVER, |l| {
            (l.from, l.to) == (A, B) || (l.from == A && l.kind != Kind::Proposal)
        });
        stage.delay(3 * T, |l| l.from == A);
        stage.pay(A);
        stage.pass(10);
        stage.lose(FOR_EVER, |l| l.to == A);
        stage.elect(B);
        stage.pass(4 * T);
        assert_eq!((stage.accepted_by(C), stage.chosen_at(1)), (None, None));
        stage.make_blocks(1, C);
    }
}

#[test]
fn a_block_that_a_majority_accepted_survives_a_blackout_whoever_returns() {
    for protocol in BOTH {
        for survivors in [[A, D, E], [C, D, E]] {
            let mut stage = Stage::new(protocol, 5);
            stage.lose(FOR_EVER, |l| l.kind == Kind::Prepare);
            let block = stage.propose_to(&[B, C]);
            stage.blackout(&survivors);
            stage.make_blocks(1, D);
            assert_eq!(stage.chosen_at(1), Some(block));
        }
    }
}

#[test]
fn nothing_leaves_before_a_slow_disk_has_it() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 5);
        stage.let_go();
        stage
            .net
            .speeds
            .iter_mut()
            .for_each(|speed| speed.sync_ms = 400);
        stage.make_blocks(1, B);
        stage.crash(A);
        let payment = stage.pay(B);
        stage.commits(payment, 10 * T);
    }
}
