//! Checks that no ordinary run needs, each against the one input that does.

use super::*;
use crate::{
    chain::Phase,
    consensus::{self, Answer, Outline},
    ledger::Reason,
    replica::{Input, Source, intake},
};

#[test]
fn a_newcomers_vote_does_not_count_before_it_has_its_seat() {
    let mut scene = Scene::new(4);
    let (newcomer, change) = scene.newcomer();
    scene.enact(&change, A);
    scene.agree(T);
    scene.nodes[newcomer].conduct = Conduct::SharesKey;
    let forger = Forger::new(fixtures::node_key(newcomer).clone(), Vec::new(), 0);
    scene.crash(C);
    scene.crash(D);
    scene.pay(A);
    scene.pass(AT_ONCE);
    let vote = scene.journal(B).prepare.unwrap();
    assert_eq!(vote.height, Height(2));
    for phase in [Phase::Prepare, Phase::Commit] {
        let vote = forger.vote(scene.head(), phase, (vote.height, vote.view), vote.block);
        let message = Message::Consensus(consensus::Message::Vote(vote));
        scene.is_refused(newcomer, B, message, Mark::WrongSender);
    }
    assert_eq!(scene.prepared(B), None);
}

#[test]
fn a_block_that_was_executed_does_not_vouch_for_other_transactions_under_its_header() {
    let (mut scene, forger) = Scene::with_puppet(B);
    scene.lose(FOR_EVER, |l| {
        l.kind == Kind::Commit || (l.kind == Kind::Proposal && l.from == B)
    });
    scene.pay(A);
    scene.wait(2 * T, |world| world.has_voted_in(B, 1));
    let mut block = Block::clone(&scene.journal(C).blocks[0]);
    let carrying = scene.journal(B).pre_prepare.clone().unwrap();
    assert_eq!(carrying.block(), block.hash());
    block.transactions.clear();
    let lie = forger.proposal(
        scene.head(),
        (Height(1), View(1)),
        carrying.justification,
        block.into(),
    );
    scene.pass(20);
    scene.is_refused(B, C, lie, Mark::InvalidBlock);
}

#[test]
fn a_block_that_has_just_committed_is_refused_at_the_next_height() {
    let (mut scene, forger) = Scene::with_puppet(A);
    scene.lose(FOR_EVER, |l| l.kind == Kind::Commit && l.to == B);
    scene.pay(A);
    scene.wait(AT_ONCE, |world| world.height(C) == 1);
    let (block, _) = scene.block(C, 1);
    // B has executed it, keeps this until its height begins, and gets the block again in a page.
    scene.inject(
        A,
        B,
        forger.proposal(scene.head(), (Height(2), View(0)), None, block),
    );
    scene.wait(2 * T, |world| world.height(B) == 1);
    scene.pass(10);
    scene.reached(Mark::WrongBlock);
    assert_eq!(scene.journal(B).height, Height(1));
}

#[test]
fn copies_of_a_missing_block_are_executed_once() {
    let (mut scene, forger) = Scene::with_puppet(A);
    scene.lose(FOR_EVER, |l| {
        l.to == D
            && matches!(
                l.kind,
                Kind::Proposal | Kind::Block | Kind::Page | Kind::Commit
            )
    });
    scene.crash(A);
    scene.pay(D);
    scene.wait(T, |world| world.journal(D).view == View(1));
    scene.lose(FOR_EVER, |_| true);
    scene.pass(10);
    let (block, first) = (scene.new_block(A), (Height(1), View(0)));
    let Message::Consensus(consensus::Message::PrePrepare(proposal, _)) =
        forger.proposal(scene.head(), first, None, block.clone())
    else {
        panic!()
    };
    // The test knows every key, and so can show D a decision that the others never reached.
    for id in [A, B, C] {
        let vote = Forger::new(fixtures::node_key(id).clone(), Vec::new(), 0).vote(
            scene.head(),
            Phase::Commit,
            first,
            block.hash(),
        );
        scene.inject(id, D, Message::Consensus(consensus::Message::Vote(vote)));
    }
    scene.net.speeds[D].execute_ns_per_byte = 1_000_000;
    let outline = Outline::new(proposal, &block, |_, _| false);
    for _ in 0..20 {
        scene.inject(A, D, Message::Outline(outline.clone()));
    }
    let execution_ms = block.size() as u64;
    scene.wait(execution_ms, |world| world.height(D) == 1);
    assert_eq!(
        scene.nodes[D].process.as_ref().unwrap().workers.next_ms(),
        u64::MAX
    );
}

impl Scene {
    /// Restarts a validator with an empty disk, and returns its challenge in this epoch.
    fn lose_journal(&mut self, id: Id, epoch: u64) -> Hash {
        self.wipe(id, Height(0));
        self.start(id);
        let seed = Hash::tagged(
            "quorate/start",
            &(self.setting.seed, id as u64, self.now_ms),
        );
        Hash::tagged("quorate/challenge/1", &(seed, epoch))
    }

    fn answer(&mut self, from: Id, to: Id, challenge: Hash, height: u64) {
        let chain_id = self.head().chain_id;
        let answer = Answer::sign(
            fixtures::node_key(from),
            &chain_id,
            challenge,
            Height(height),
        );
        self.inject(from, to, Message::Answer(answer));
    }
}

#[test]
fn an_answer_to_another_challenge_neither_counts_nor_displaces_the_true_one() {
    let mut scene = Scene::new(4);
    scene.lose(FOR_EVER, |l| l.kind == Kind::Answer);
    let challenge = scene.lose_journal(B, 0);
    let (mut forged, before) = (
        Answer::sign(
            fixtures::node_key(A),
            &Hash::default(),
            challenge,
            Height(0),
        ),
        scene.marks[Mark::BadSignature],
    );
    // Were its signature checked, an honest validator would be blamed.
    forged.challenge = Hash::default();
    scene.inject(A, B, Message::Answer(forged));
    assert_eq!(scene.marks[Mark::BadSignature], before);

    for id in [A, C, D] {
        scene.answer(id, B, Hash::default(), 0);
        assert_eq!(scene.nodes[B].disk.journal, None);
        scene.answer(id, B, challenge, 0);
    }
    assert_eq!(scene.journal(B).height, Height(3));
}

#[test]
fn answers_from_one_epoch_do_not_count_in_the_next() {
    let mut scene = Scene::new(5);
    scene.lose(FOR_EVER, |l| l.kind == Kind::Answer);
    let challenge = scene.lose_journal(B, 0);
    for id in [A, C, D] {
        scene.answer(id, B, challenge, 0);
    }
    // Three of the four that remain are a quorum.
    scene.enact(
        &Change::RemoveValidator {
            name: fixtures::name(E),
        },
        A,
    );
    scene.wait(T, |world| world.height(B) == 1);
    scene.pass(T);
    assert_eq!(scene.nodes[B].disk.journal, None);
}

/// Validators that have since left may have certified the parent, while those who answer lagged.
#[test]
fn low_answers_do_not_let_a_validator_vote_at_the_first_height_of_an_epoch() {
    let mut scene = Scene::new(5);
    scene.make_blocks(4, A);
    scene.enact(
        &Change::RemoveValidator {
            name: fixtures::name(E),
        },
        A,
    );
    scene.agree(T);
    scene.lose(FOR_EVER, |l| {
        l.kind == Kind::Answer || (l.from == B && l.kind == Kind::Transactions)
    });
    let challenge = scene.lose_journal(B, 1);
    scene.wait(T, |world| world.height(B) == 5);
    for id in [A, C, D] {
        scene.answer(id, B, challenge, 3);
    }
    assert_eq!(
        (scene.journal(B).height, scene.is_voting(B)),
        (Height(7), false)
    );
}

#[test]
fn a_validator_that_is_itself_recovering_answers_no_challenge() {
    let mut scene = Scene::new(4);
    scene.make_blocks(1, A);
    scene.lose(FOR_EVER, |l| l.kind == Kind::Challenge);
    scene.lose_journal(B, 0);
    scene.pass(T);
    scene.inject(C, B, Message::Challenge(Hash::default()));
    assert_eq!(scene.net.sent[Kind::Answer as usize], 0);
    scene.inject(C, A, Message::Challenge(Hash::default()));
    assert_eq!(scene.net.sent[Kind::Answer as usize], 1);
}

#[test]
fn a_transaction_that_expires_between_intake_and_the_pool_is_refused() {
    let mut scene = Scene::new(4);
    let clock_ms = scene.now_at(A).clock_ms;
    scene.load.expires_at_ms = Some(clock_ms + 5);
    let payment = scene.load.payment(scene.world.head(), fixtures::ALICE);
    let batch = [payment.bytes().clone()];
    let mut screened = intake::screen(scene.head(), &scene.verifier, clock_ms, batch).unwrap();
    let input = Input::Transactions {
        source: Source::Client(7),
        transactions: vec![screened.remove(0).passed().unwrap()],
        admitted_at: Some(Height(0)),
    };
    scene.pass(10);
    scene.give(A, input);
    scene.pass(10);
    assert_eq!(scene.verdicts[&7], [Err(Reason::Expired)]);
}

#[test]
fn a_transaction_that_a_block_makes_invalid_between_intake_and_the_pool_is_refused() {
    for blocks_after in 0..5 {
        let mut scene = Scene::new(4);
        let payments = [fixtures::ALICE, fixtures::CAROL].map(|payer| scene.payment(payer, A));
        let (clock_ms, batch) = (
            scene.clock_ms(),
            payments.each_ref().map(|t| t.bytes().clone()),
        );
        let screened = intake::screen(scene.head(), &scene.verifier, clock_ms, batch).unwrap();
        let arrive = |scene: &mut Scene, index: usize| {
            let input = Input::Transactions {
                source: Source::Client(7),
                transactions: Vec::from_iter(screened[index].clone().passed()),
                admitted_at: Some(Height(0)),
            };
            scene.give(A, input);
            scene.pass(10);
            scene.verdicts[&7].clone()
        };
        scene.submit(A, &payments[..1]);
        scene.agree(T);
        scene.make_blocks(blocks_after, A);
        assert_eq!(arrive(&mut scene, 0), [Err(Reason::NonceUsed)]);

        let account = payments[1].body().senders[0].address;
        scene.enact(&Change::Freeze { account }, A);
        scene.agree(T);
        assert_eq!(arrive(&mut scene, 1), [Err(Reason::Frozen)]);
    }
}
