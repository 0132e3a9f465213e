//! Validators that have forgotten a vote, a promise or a block.

use super::*;

impl World {
    fn has_no_journal(&self, id: Id) -> bool {
        self.nodes[id].disk.journal.is_none()
    }
}

#[test]
fn a_wiped_node_votes_again_on_an_idle_chain_and_unseats_nobody() {
    for (protocol, validators) in BOTH.into_iter().flat_map(|p| [(p, 3), (p, 5)]) {
        let mut stage = Stage::new(protocol, validators);
        stage.let_go();
        stage.make_blocks(2, A);
        stage.wipe(B, Height(0));
        stage.start(B);
        stage.wait(3 * T, |world| world.is_voting(B));
        assert_eq!((stage.height(B), stage.leaders()), (4, 1));
        stage.prove_that_it_votes(B);
    }
}

#[test]
fn a_majority_that_leaves_out_the_candidate_with_the_forgotten_vote_is_not_enough() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 5);
        let view = |world: &World, id: Id| world.nodes[id].disk.majority_journal().unwrap().view;
        let before = view(&stage, A);
        // Only C hears that B stands.
        stage.lose(FOR_EVER, |l| {
            l.from == B && l.to != C && l.kind == Kind::ViewChange
        });
        stage.may_stand.set(1 << B);
        stage.crash(A);
        stage.wait(T, |world| view(world, C) > before);
        stage.pass(10);
        stage.may_stand.set(0);
        stage.lose(FOR_EVER, |l| l.from == B);
        stage.wipe(C, Height(0));
        [A, C].into_iter().for_each(|id| stage.start(id));
        stage.pass(10 * T);
        assert_eq!([A, D, E].map(|id| view(&stage, id)), [before; 3]);
        assert!(stage.has_no_journal(C));

        stage.net.rules.pop();
        stage.wait(T, |world| !world.has_no_journal(C));
        let state = stage.nodes[C].disk.majority_journal().unwrap();
        assert_eq!(
            (state.view, state.voted_for.is_some()),
            (view(&stage, B), true)
        );
        stage.let_go();
        stage.prove_that_it_votes(C);
    }
}

#[test]
fn a_node_that_has_forgotten_a_committed_block_elects_nobody_who_lacks_it() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 3);
        stage.lose(FOR_EVER, |l| matches!(l.kind, Kind::Page | Kind::Block));
        let block = stage.propose_to(&[B]);
        assert_eq!((stage.chosen_at(1), stage.height(C)), (Some(block), 0));
        stage.wipe(B, Height(0));
        stage.start(B);
        stage.wait(T, |world| !world.has_no_journal(B));
        stage.crash(A);
        stage.let_go();
        stage.pay(C);
        stage.pass(10 * T);
        assert_eq!((stage.leaders(), stage.is_voting(B)), (1, false));
        stage.start(A);
        stage.prove_that_it_votes(B);
    }
}

/// The others are a block behind it, since they have yet to hear that they decided that block.
#[test]
fn a_wiped_leader_sits_out_the_height_that_it_had_proposed() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 5);
        stage.lose(FOR_EVER, |l| matches!(l.kind, Kind::Commit | Kind::Page));
        stage.make_blocks(1, A);
        stage.propose_to(&[]);
        stage.may_stand.set(0);
        stage.wipe(A, Height(0));
        stage.start(A);
        stage.wait(T, |world| !world.has_no_journal(A));
        assert_eq!(stage.status(A).votes_from, Some(Height(3)));
        stage.let_go();
        stage.prove_that_it_votes(A);
    }
}

#[test]
fn two_of_five_recover_together_and_three_need_the_operator() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 5);
        stage.let_go();
        stage.make_blocks(1, A);
        [A, B].into_iter().for_each(|id| stage.wipe(id, Height(0)));
        [A, B].into_iter().for_each(|id| stage.start(id));
        stage.wait(5 * T, |world| world.is_voting(A) && world.is_voting(B));
        stage.pass(T);

        [C, D, E]
            .into_iter()
            .for_each(|id| stage.wipe(id, Height(0)));
        [C, D, E].into_iter().for_each(|id| stage.start(id));
        stage.pass(10 * T);
        assert!([C, D, E].iter().all(|&id| stage.has_no_journal(id)));
        stage.crash(C);
        stage.nodes[C].vote_without_journal = true;
        stage.start(C);
        stage.wait(10 * T, |world| world.ids().all(|id| world.is_voting(id)));
    }
}

/// B may have won an election with C's forgotten vote, after D answered and before it was wiped.
#[test]
fn answers_from_before_anothers_loss_do_not_count() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 5);
        stage.lose(FOR_EVER, |l| (l.from, l.kind) == (B, Kind::Answer));
        stage.wipe(C, Height(0));
        stage.start(C);
        stage.pass(T);
        stage.net.rules.pop();
        stage.lose(FOR_EVER, |l| (l.from, l.kind) == (D, Kind::Answer));
        stage.wipe(B, Height(0));
        stage.start(B);
        stage.pass(5 * T);
        assert!(stage.has_no_journal(C));
        stage.let_go();
        stage.prove_that_it_votes(C);
    }
}

#[test]
fn a_recovery_is_repeated_if_its_epoch_ends_first() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 5);
        stage.lose(FOR_EVER, |l| {
            (l.from, l.kind) == (B, Kind::Transactions) || (l.from, l.kind) == (B, Kind::Overdue)
        });
        stage.wipe(B, Height(0));
        stage.start(B);
        stage.wait(T, |world| !world.has_no_journal(B));
        stage.enact(
            &Change::RemoveValidator {
                name: fixtures::name(E),
            },
            A,
        );
        stage.let_go();
        stage.prove_that_it_votes(B);
        stage.reached(Mark::AskedAgain);
    }
}

/// Were it to sit out two blocks, too few would be left to commit them.
#[test]
fn without_a_majority_that_remembers_a_node_waits_for_the_operator_and_then_votes_at_once() {
    for (protocol, validators) in BOTH.into_iter().flat_map(|p| [(p, 2), (p, 4)]) {
        let mut stage = Stage::new(protocol, validators);
        stage.let_go();
        stage.make_blocks(1, A);
        let wiped = validators / 2..validators;
        wiped.clone().for_each(|id| stage.wipe(id, Height(0)));
        wiped.clone().for_each(|id| stage.start(id));
        stage.pass(5 * T);
        assert!(wiped.clone().all(|id| stage.has_no_journal(id)));
        stage.crash(wiped.start);
        stage.nodes[wiped.start].vote_without_journal = true;
        stage.start(wiped.start);
        stage.wait(10 * T, |world| world.ids().all(|id| world.is_voting(id)));
        stage.make_blocks(1, A);
    }
}

impl Stage {
    /// Only A commits the first block, and then it cannot read it.
    fn strand_a_block_with_the_leader(&mut self) {
        self.lose(FOR_EVER, |l| matches!(l.kind, Kind::Commit | Kind::Page));
        self.make_blocks(1, A);
        self.damage_block(A, Height(1), 0);
        self.pass(10);
        self.let_go();
    }
}

#[test]
fn a_block_that_only_its_leader_has_committed_and_cannot_read_is_committed_again() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 5);
        stage.strand_a_block_with_the_leader();
        stage.agree(12 * T);
        stage.wait(2 * T, |world| world.nodes[A].disk.damaged.is_empty());
    }
}

#[test]
fn a_leader_that_cannot_read_its_block_does_not_outrun_a_slow_voter_for_ever() {
    for protocol in BOTH {
        for (sync_ms, is_idle) in [(1_200, false), (1_200, true), (3_000, true)] {
            let mut stage = Stage::new(protocol, 3);
            stage.net.speeds[C].sync_ms = sync_ms;
            stage.strand_a_block_with_the_leader();
            if is_idle {
                // A restart empties their pools.
                stage.crash(B);
                stage.crash(C);
                stage.start(B);
                stage.start(C);
            }
            stage.agree(300 * T);
        }
    }
}
