//! The intake's rounds, and what it makes of a peer that passes on what no honest node would.

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::*;
use crate::{chain::tests::TestChain, ledger::tests::key, replica::BatchNumber};

fn batch(peer: &str, number: Option<u64>, transaction: Bytes) -> Job {
    batch_of(peer, number, vec![transaction])
}

fn batch_of(peer: &str, number: Option<u64>, transactions: Vec<Bytes>) -> Job {
    Job::Peer(Batch {
        from: key(peer).public(),
        number: number.map(BatchNumber),
        transactions,
        permit: Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap(),
        is_sound: None,
    })
}

#[test]
fn a_peer_that_passes_on_a_forgery_is_ignored_and_others_in_its_round_are_not() {
    let mut chain = TestChain::new(4);
    chain.time_ms = chain.time_ms.max(now_ms()) + 24 * 3_600_000;
    let intake = Intake {
        verifier: Arc::default(),
        head: watch::channel(chain.head().clone()).1,
        room: watch::channel(Arc::default()).1,
        events: crossbeam_channel::unbounded().0,
    };
    let mut sound = || chain.sign("alice", Vec::new()).bytes().clone();
    let mut badly_signed = sound().to_vec();
    let in_signature = badly_signed.len() - 10;
    badly_signed[in_signature] ^= 1;

    for forgery in [badly_signed, b"no transaction".to_vec()] {
        let mut queues = Queues::default();
        let mut passed_from = |jobs: Vec<Job>| {
            jobs.into_iter().for_each(|job| queues.push(job));
            intake.check_round(&mut queues).unwrap();
            let finished = queues.take_finished();
            assert!(queues.is_empty());
            let sender = |work: Work| match (work.job, &work.screened[..]) {
                (Job::Peer(batch), [Screening::Passed(_)]) => batch.from,
                (_, screened) => panic!("{screened:?}"),
            };
            finished.into_iter().map(sender).collect::<Vec<_>>()
        };
        let first = vec![
            batch("v1", Some(1), forgery.into()),
            batch("v1", Some(2), sound()),
            batch("v2", Some(1), sound()),
        ];
        assert_eq!(passed_from(first), [key("v2").public()]);
        let later = vec![
            batch("v1", Some(3), sound()),
            batch("v1", None, sound()),
            batch("v2", None, sound()),
        ];
        assert_eq!(passed_from(later), [key("v2").public()]);
    }
}

#[test]
fn rounds_become_short_once_a_single_payment_comes_and_it_is_in_the_next() {
    let mut chain = TestChain::new(4);
    let one = chain.sign("alice", Vec::new()).bytes().clone();
    let mut queues = Queues::default();
    let mut slices_after = |job| {
        queues.push(job);
        let round = queues.take_round(&chain.head().chain_id, 3).into_iter();
        let mut sizes: Vec<_> = round
            .map(|(_, work)| work.slice.drain(..).count())
            .collect();
        sizes.sort_unstable();
        sizes
    };
    assert_eq!(
        slices_after(batch_of("v1", Some(1), vec![one.clone(); 4_000])),
        [3 * 1_024]
    );
    assert_eq!(slices_after(batch("v1", None, one)), [1, 255]);
}
