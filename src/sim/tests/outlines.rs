//! Proposals that name their transactions, and primaries that abuse the names.

use super::*;
use crate::consensus::{Outline, Part, ShortName};

impl Scene {
    /// The bytes of transactions that have crossed any link in this kind of message.
    pub(super) fn carried(&self, kind: Kind) -> usize {
        self.net
            .traffic
            .0
            .values()
            .filter_map(|carried| carried.bytes.get(&kind))
            .sum()
    }
}

#[test]
fn a_large_block_names_what_the_backups_hold_and_they_fetch_only_what_they_lack() {
    for is_starved in [false, true] {
        let mut scene = Scene::new(4);
        scene.lose(FOR_EVER, move |l| {
            is_starved && (l.kind, l.to) == (Kind::Transactions, D)
        });
        scene.crash(C);
        scene.pay_many(500, B);
        scene.wait(T, |world| world.chain.committed.len() == 500);
        let each = scene.net.traffic.0[&(B, A)].distinct_bytes;
        // A little goes whole to each backup that has not acknowledged it.
        assert!(scene.carried(Kind::Proposal) < each / 2);
        assert_eq!(scene.carried(Kind::Parts) > each / 2, is_starved);
        assert!(scene.carried(Kind::Parts) <= each);
        scene.changed_no_view();
    }
}

#[test]
fn a_primary_that_withholds_what_it_names_loses_its_seat() {
    let mut scene = Scene::with(A, Misbehaviour::Withhold);
    scene.pay(A);
    let payment = scene.pay(C);
    scene.commits(payment, 2 * T);
    assert_eq!(scene.head().header.proposer, fixtures::name(B));
    assert!(scene.net.sent[Kind::FetchParts as usize] >= 3);
}

#[test]
fn names_that_give_other_transactions_get_no_vote_until_the_true_block_has_come() {
    let (mut scene, forger) = Scene::with_puppet(A);
    scene.lose(FOR_EVER, |l| l.from == A || l.to == A);
    let (pooled, block) = (scene.payment(fixtures::BOB, B), scene.new_block(A));
    scene.submit(B, std::slice::from_ref(&pooled));
    let whole = forger.proposal(scene.head(), (Height(1), View(0)), None, block.clone());
    let Message::Consensus(crate::consensus::Message::PrePrepare(proposal, _)) = whole else {
        panic!()
    };
    let parts = vec![Part::Named(ShortName::new(
        &block.hash(),
        pooled.as_bytes(),
    ))];
    scene.inject(
        A,
        B,
        Message::Outline(Outline {
            proposal: proposal.into(),
            header: Box::new(block.header.clone()),
            parts,
        }),
    );
    assert_eq!(
        (
            scene.journal(B).prepare,
            scene.net.sent[Kind::Fetch as usize]
        ),
        (None, 1)
    );
    scene.inject(A, B, Message::Block(block.clone()));
    assert_eq!(
        scene.journal(B).prepare.map(|vote| vote.block),
        Some(block.hash())
    );
}

#[test]
fn parts_that_are_not_the_named_ones_get_no_vote() {
    let (mut scene, forger) = Scene::with_puppet(A);
    scene.lose(FOR_EVER, |l| l.from == A || l.to == A);
    let (other, block) = (scene.payment(fixtures::BOB, B), scene.new_block(A));
    let whole = forger.proposal(scene.head(), (Height(1), View(0)), None, block.clone());
    let Message::Consensus(crate::consensus::Message::PrePrepare(proposal, _)) = whole else {
        panic!()
    };
    scene.inject(
        A,
        B,
        Message::Outline(Outline::new(proposal, &block, |_, _| true)),
    );
    scene.inject(
        A,
        B,
        Message::Parts {
            block: block.hash(),
            transactions: vec![other.bytes().clone()],
        },
    );
    assert_eq!(scene.journal(B).prepare, None);
    scene.wait(T, |world| world.net.sent[Kind::FetchParts as usize] == 2);
    scene.inject(
        A,
        B,
        Message::Parts {
            block: block.hash(),
            transactions: block.transactions.clone(),
        },
    );
    assert!(scene.has_voted_in(B, 0));
}

#[test]
fn validators_of_both_dialects_make_one_quorum_whichever_is_primary() {
    for first_dialect in [nodes([A]), nodes([B]), nodes([A, C])] {
        let mut scene = Scene::speaking(first_dialect);
        scene.crash(D);
        [A, B, C]
            .into_iter()
            .for_each(|via| scene.pay_many(100, via));
        scene.wait(T, |world| world.chain.committed.len() == 300);
        scene.changed_no_view();
    }
}

#[test]
fn no_more_is_kept_for_an_outline_than_a_block_may_hold() {
    let (mut scene, forger) = Scene::with_puppet(A);
    scene.lose(FOR_EVER, |l| l.from == A || l.to == A);
    let mut block = Block::clone(&scene.new_block(A));
    let size = scene.head().params().max_block_bytes as usize / 2 + 1;
    block.transactions = [1, 2].map(|byte| vec![byte; size].into()).into();
    (block.header.body_hash, block.header.transaction_count) =
        (Block::body_hash(&block.transactions), 2);
    let whole = forger.proposal(
        scene.head(),
        (Height(1), View(0)),
        None,
        block.clone().into(),
    );
    let Message::Consensus(crate::consensus::Message::PrePrepare(proposal, _)) = whole else {
        panic!()
    };
    scene.inject(
        A,
        B,
        Message::Outline(Outline::new(proposal, &block, |_, _| true)),
    );
    scene.inject(
        A,
        B,
        Message::Parts {
            block: block.hash(),
            transactions: block.transactions.clone(),
        },
    );
    // Had it taken both, it would have had the block, and refused it.
    assert_eq!(
        (
            scene.marks[Mark::InvalidBlock],
            scene.net.sent[Kind::Fetch as usize]
        ),
        (0, 1)
    );
}

#[test]
fn parts_that_come_too_late_for_one_block_serve_the_next() {
    let mut scene = Scene::new(4);
    scene.lose(FOR_EVER, |l| {
        matches!(l.kind, Kind::Transactions | Kind::Overdue)
    });
    scene.delay(3 * T / 2, |l| l.kind == Kind::Parts);
    let bulky = scene.load.bulky(scene.world.head(), 100);
    scene.submit(A, std::slice::from_ref(&bulky));
    scene.wait(3 * T, |world| world.head().height() == Height(1));
    scene.pass(T);
    assert!(scene.chain.committed.is_empty());
    // No more parts come, and A is primary again once the others have gone through their views.
    scene.lose(FOR_EVER, |l| {
        l.kind == Kind::Parts || (l.kind == Kind::Proposal && l.from != A)
    });
    scene.pay(C);
    scene.pay(D);
    scene.commits(bulky.hash(), 20 * T);
}
