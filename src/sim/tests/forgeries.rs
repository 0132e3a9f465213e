//! Forged, changed and repeated signatures, and keys that sign twice.

use super::*;
use crate::{
    adversary::forge::phantom,
    chain::{CertifiedBlock, Evidence, Phase, Vote},
    consensus::{
        self, Answer,
        pbft::{Prepared, SignedClaim, ViewChange},
    },
    encoding::{decode, encode},
    ledger::MAX_BLOCK_SIGNATURES,
    replica::PeerStatus,
};

const FIRST: (Height, View) = (Height(1), View(0));

fn ballot(vote: Vote) -> Message {
    Message::Consensus(consensus::Message::Vote(vote))
}

fn asking(change: ViewChange) -> Message {
    Message::Consensus(consensus::Message::ViewChange(change))
}

#[test]
fn a_vote_that_is_sent_three_times_counts_once() {
    let (mut scene, forger) = Scene::with_puppet(A);
    scene.crash(A);
    scene.pass(10);
    let block = scene.new_block(A);
    scene.inject(
        A,
        B,
        forger.proposal(scene.head(), FIRST, None, block.clone()),
    );
    for phase in [Phase::Prepare, Phase::Commit].repeat(3) {
        scene.inject(
            A,
            B,
            ballot(forger.vote(scene.head(), phase, FIRST, block.hash())),
        );
    }
    assert!(scene.has_voted_in(B, 0));
    assert_eq!((scene.prepared(B), scene.height(B)), (None, 0));
}

#[test]
fn a_certificate_with_a_repeated_false_foreign_or_missing_signer_is_refused_in_view_change_and_sync()
 {
    for way in 0..4 {
        let (mut scene, forger) = Scene::with_puppet(D);
        scene.lose(FOR_EVER, |l| l.from == D);
        scene.pass(10);
        let block = scene.new_block(A);
        let forge = |phase| forger.certificate(scene.head(), phase, FIRST, block.hash(), way);
        let prepared = Prepared {
            block: block.hash(),
            certificate: forge(Phase::Prepare),
        };
        let page = Message::Page(vec![CertifiedBlock {
            block: block.clone(),
            certificate: forge(Phase::Commit),
        }]);
        let change = forger.view_change(scene.head(), (Height(1), View(1)), Some(prepared));
        scene.is_refused(D, B, asking(change), Mark::BadCertificate);

        scene.inject(
            D,
            B,
            Message::Status(PeerStatus {
                height: Height(9),
                ..PeerStatus::default()
            }),
        );
        scene.is_refused(D, B, page, Mark::BadCertificate);
        assert_eq!(scene.height(B), 0);
    }
}

#[test]
fn a_signature_covers_every_field_and_the_chain() {
    let (mut scene, forger) = Scene::with_puppet(D);
    let (chain, relaunch) = (
        scene.head().chain_id,
        fixtures::genesis("relaunch", 4, Default::default(), 1).chain_id(),
    );
    let (key, other_key, block) = (
        &*forger.key,
        &**fixtures::node_key(C),
        scene.new_block(A).hash(),
    );
    let (one, two) = (Height(1), Height(2));

    // Each was signed with one thing different, and is shown as the message that is due.
    let due = Vote::sign(key, &chain, Phase::Commit, one, View(0), block);
    for Vote { signature, .. } in [
        Vote::sign(key, &relaunch, Phase::Commit, one, View(0), block),
        Vote::sign(key, &chain, Phase::Prepare, one, View(0), block),
        Vote::sign(key, &chain, Phase::Commit, two, View(0), block),
        Vote::sign(key, &chain, Phase::Commit, one, View(1), block),
        Vote::sign(key, &chain, Phase::Commit, one, View(0), phantom(block)),
        Vote::sign(other_key, &chain, Phase::Commit, one, View(0), block),
    ] {
        scene.is_refused(D, B, ballot(Vote { signature, ..due }), Mark::BadSignature);
    }
    let borrowed = Vote::sign(other_key, &chain, Phase::Commit, one, View(0), block);
    scene.is_refused(D, B, ballot(borrowed), Mark::WrongSender);

    let due = SignedClaim::sign(key, &chain, one, View(1), None);
    for SignedClaim { signature, .. } in [
        SignedClaim::sign(key, &relaunch, one, View(1), None),
        SignedClaim::sign(key, &chain, two, View(1), None),
        SignedClaim::sign(key, &chain, one, View(2), None),
        SignedClaim::sign(key, &chain, one, View(1), Some((View(0), block))),
        SignedClaim::sign(other_key, &chain, one, View(1), None),
    ] {
        let signed = SignedClaim { signature, ..due };
        scene.is_refused(
            D,
            B,
            asking(ViewChange {
                signed,
                prepared: None,
            }),
            Mark::BadSignature,
        );
    }
    let signed = SignedClaim::sign(key, &chain, one, View(1), Some((View(0), block)));
    scene.is_refused(
        D,
        B,
        asking(ViewChange {
            signed,
            prepared: None,
        }),
        Mark::BadClaim,
    );

    scene.lose(FOR_EVER, |l| l.kind == Kind::Answer);
    scene.wipe(B, Height(0));
    scene.start(B);
    let seed = Hash::tagged(
        "quorate/start",
        &(scene.setting.seed, B as u64, scene.now_ms),
    );
    let challenge = Hash::tagged("quorate/challenge/1", &(seed, 0u64));
    let due = Answer::sign(key, &chain, challenge, one);
    for Answer { signature, .. } in [
        Answer::sign(key, &relaunch, challenge, one),
        Answer::sign(key, &chain, seed, one),
        Answer::sign(key, &chain, challenge, two),
    ] {
        scene.is_refused(
            D,
            B,
            Message::Answer(Answer { signature, ..due }),
            Mark::BadSignature,
        );
    }
}

#[test]
fn a_proposal_is_refused_if_its_block_was_changed_or_is_not_its_senders_to_make() {
    type Edit = fn(&mut Block);
    let edits: [(Edit, bool, Mark); 9] = [
        (|block| block.header.time_ms += 1, false, Mark::WrongBlock),
        (
            |block| block.transactions.push(block.transactions[0].clone()),
            false,
            Mark::InvalidBlock,
        ),
        (|block| block.transactions.clear(), true, Mark::InvalidBlock),
        (
            |block| (block.transactions, block.header.transaction_count) = (Vec::new(), 0),
            true,
            Mark::NotNew,
        ),
        (
            |block| block.header.proposer = fixtures::name(B),
            true,
            Mark::NotNew,
        ),
        (|block| block.header.time_ms += 11 * T, true, Mark::Untimely),
        (|block| block.header.time_ms -= 11 * T, true, Mark::Untimely),
        (
            |block| block.header.state_root = Hash::default(),
            true,
            Mark::InvalidBlock,
        ),
        (|block| block.header.epoch += 1, true, Mark::InvalidBlock),
    ];
    for (edit, is_signed_again, mark) in edits {
        let (mut scene, forger) = Scene::with_puppet(A);
        let mut message = forger.proposal(scene.head(), FIRST, None, scene.new_block(A));
        let Message::Consensus(consensus::Message::PrePrepare(proposal, block)) = &mut message
        else {
            panic!()
        };
        edit(Arc::make_mut(block));
        if is_signed_again {
            proposal.vote = forger.vote(scene.head(), Phase::Prepare, FIRST, block.hash());
        }
        scene.is_refused(A, B, message, mark);
    }
    let (mut scene, forger) = Scene::with_puppet(D);
    let block = scene.new_block(D);
    let [usurping, unjustified] =
        [0, 3].map(|v| forger.proposal(scene.head(), (Height(1), View(v)), None, block.clone()));
    scene.is_refused(D, B, usurping, Mark::WrongSender);
    scene.is_refused(D, B, unjustified, Mark::Unjustified);
}

#[test]
fn a_backup_votes_for_only_the_first_of_two_blocks_in_a_view_and_keeps_the_evidence() {
    let (mut scene, forger) = Scene::with_puppet(A);
    let blocks = [(); 2].map(|()| {
        let block = scene.new_block(A);
        scene.inject(
            A,
            B,
            forger.proposal(scene.head(), FIRST, None, block.clone()),
        );
        block.hash()
    });
    assert_ne!(blocks[0], blocks[1]);
    assert_eq!(scene.journal(B).prepare.unwrap().block, blocks[0]);
    assert_eq!(scene.nodes[B].disk.evidence.len(), 1);
}

#[test]
fn commits_with_bad_signatures_enter_no_certificate_and_a_fresh_node_syncs() {
    let (mut scene, forger) = Scene::with_puppet(D);
    scene.delay(20, |l| l.kind == Kind::Commit);
    scene.lose(FOR_EVER, |l| l.kind == Kind::Commit && l.from == D);
    for height in (1..=3).map(Height) {
        scene.pay(A);
        scene.wait(AT_ONCE, |world| world.journal(A).height == height);
        let mut vote = forger.vote(
            scene.head(),
            Phase::Commit,
            (height, View(0)),
            scene.journal(A).blocks[0].hash(),
        );
        vote.signature.0[1][0] ^= 1;
        [A, B, C]
            .into_iter()
            .for_each(|id| scene.inject(D, id, ballot(vote)));
        scene.wait(AT_ONCE, |world| {
            world.ids().all(|id| world.height(id) == height.0)
        });
        assert!(
            scene
                .block(B, height.0)
                .1
                .signatures
                .iter()
                .all(|signed| signed.key != vote.key)
        );
    }
    assert_eq!(scene.marks[Mark::BadSignature], 9);
    scene.wipe(C, Height(0));
    scene.start(C);
    scene.wait(T, |world| world.height(C) >= 3);
}

#[test]
fn small_mutations_of_the_primarys_messages_signed_again_fork_nothing() {
    let mut evidence = 0;
    for seed in 0..20 {
        let mut scene = Scene::of(Setting {
            seed,
            faulty: vec![(A, Conduct::Mutates)],
            ..Setting::honest(4)
        });
        scene.lose(3 * T, |l| l.kind == Kind::Commit && l.view == View(0));
        scene.make_blocks(3, B);
        scene.agree(3 * T);
        evidence += scene.marks[Mark::Evidence];
    }
    assert!(evidence > 0);
}

#[test]
fn one_key_running_twice_across_a_partition_forks_nothing_but_two_do() {
    for twins in [&[A][..], &[A, B]] {
        let faulty = twins.iter().map(|&id| (id, Conduct::SharesKey)).collect();
        let mut scene = Scene::of(Setting {
            faulty,
            ..Setting::honest(4)
        });
        let far_side = nodes(twins.iter().map(|&id| scene.add_twin(id))) | 1 << D;
        scene.sever(far_side, !far_side);
        let payments = [scene.pay(C), scene.pay(D)];
        scene.run_for(2 * T);
        if twins.len() == 2 {
            assert!(
                scene
                    .violation
                    .as_ref()
                    .unwrap()
                    .contains("forks the chain")
            );
            continue;
        }
        assert_ne!(scene.journal(D).height, Height(0));
        assert_eq!((scene.height(C), scene.height(D)), (1, 0));
        scene.heal();
        payments
            .into_iter()
            .for_each(|payment| scene.commits(payment, 5 * T));
        scene.agree(T);
    }
}

#[test]
fn evidence_of_double_votes_is_bounded_kept_and_spread_to_a_node_that_was_away() {
    for kind in [Misbehaviour::DoubleVote, Misbehaviour::Equivocate] {
        let mut scene = Scene::with(A, kind);
        for _ in 0..8 {
            scene.make_blocks(1, B);
            scene.agree(T);
        }
        scene.pass(T);
        scene.wipe(D, Height(0));
        scene.blackout(&[B, C, D]);
        scene.pass(T);
        for id in [B, C, D] {
            assert_eq!(scene.replica(id).unwrap().evidence().len(), 4, "{kind}");
            assert_eq!(
                scene.replica(id).unwrap().diagnose("", "").evidence,
                [fixtures::name(A)]
            );
        }
    }
}

#[test]
fn an_honest_validator_cannot_be_framed() {
    let (mut scene, forger) = Scene::with_puppet(D);
    scene.make_blocks(2, A);
    let (chain, key) = (scene.head().chain_id, fixtures::node_key(A));
    let vote = |phase, h| {
        Vote::sign(
            key,
            &chain,
            phase,
            Height(h),
            View(0),
            scene.chain.heads[h as usize].hash,
        )
    };
    let first = vote(Phase::Commit, 1);
    let forged = Vote {
        key: first.key,
        ..forger.vote(scene.head(), Phase::Commit, FIRST, phantom(first.block))
    };
    for second in [
        first,
        forged,
        vote(Phase::Commit, 2),
        vote(Phase::Prepare, 1),
    ] {
        let evidence = Evidence {
            validator: fixtures::name(A),
            epoch: 0,
            first,
            second,
        };
        scene.is_refused(
            D,
            B,
            Message::Evidence(Box::new(evidence)),
            Mark::BadCertificate,
        );
    }
}

#[test]
fn an_observer_cannot_make_a_validator_check_signatures() {
    let mut scene = Scene::new(4);
    let (observer, change) = scene.observer();
    scene.enact(&change, A);
    scene.pass(AT_ONCE);
    // A signature that was checked would be found wrong, and the honest sender blamed.
    let vote = |block| {
        Vote::sign(
            fixtures::node_key(D),
            &Hash::default(),
            Phase::Commit,
            Height(2),
            View(0),
            block,
        )
    };
    let [first, second] = [scene.head().hash, phantom(scene.head().hash)].map(vote);
    let evidence = Box::new(Evidence {
        validator: fixtures::name(D),
        epoch: 0,
        first,
        second,
    });
    for message in [
        ballot(first),
        Message::Evidence(evidence),
        Message::Challenge(Hash::default()),
    ] {
        scene.inject(observer, B, message);
    }
    assert_eq!(
        scene.marks[Mark::BadCertificate] + scene.marks[Mark::BadSignature],
        0
    );
    assert_eq!(scene.net.sent[Kind::Answer as usize], 0);
}

#[test]
fn a_small_message_cannot_decode_to_a_huge_list() {
    let decodes = |count| {
        decode::<Message>(&encode(&Message::Overdue(vec![Default::default(); count]))).is_ok()
    };
    assert!(decodes(MAX_BLOCK_SIGNATURES) && !decodes(MAX_BLOCK_SIGNATURES + 1));
}

#[test]
fn a_primary_with_invalid_blocks_loses_its_seat() {
    for (seed, via) in (0..12).flat_map(|seed| [(seed, A), (seed, C)]) {
        let faulty = vec![(A, Conduct::Misbehaves(Misbehaviour::InvalidBlock))];
        let mut scene = Scene::of(Setting {
            seed,
            faulty,
            ..Setting::honest(4)
        });
        scene.make_blocks(1, via);
        assert_eq!(scene.head().header.proposer, fixtures::name(B));
        // Its own payment goes whole. A block that names one twice is never put together, and so
        // never judged.
        assert!(via == C || scene.marks[Mark::InvalidBlock] + scene.marks[Mark::Untimely] >= 3);
    }
}

#[test]
fn a_peer_that_keeps_forging_signatures_is_ignored_until_the_next_heartbeat() {
    let (mut scene, forger) = Scene::with_puppet(D);
    let block = scene.new_block(A).hash();
    let vote = |phase| forger.vote(scene.head(), phase, FIRST, block);
    let forged = ballot(Vote {
        signature: vote(Phase::Commit).signature,
        ..vote(Phase::Prepare)
    });
    // All of this is within one heartbeat.
    for _ in 0..100 {
        scene.inject(D, B, forged.clone());
    }
    assert_eq!(scene.marks[Mark::BadSignature], 32);
    scene.is_refused(D, C, forged.clone(), Mark::BadSignature);
    scene.pass(T / 4);
    scene.is_refused(D, B, forged, Mark::BadSignature);
}
