//! One sender floods, and the others keep their pace.

use super::{fairness::narrow, slowness::wide_area, *};
use crate::{
    ledger::{Address, Operation, Params, Reason},
    sim::load::transfer,
};

/// Three blocks of [`narrow`], and the way to the primary.
const PROMPTLY: u64 = 600;
const FULL: Result<(), Reason> = Err(Reason::PoolFull);

impl Scene {
    fn verdicts_on(&mut self, via: Id, batch: &[Transaction]) -> Vec<Result<(), Reason>> {
        let ticket = self.submit(via, batch);
        self.wait(T, |world| world.verdicts.contains_key(&ticket));
        self.verdicts[&ticket].clone()
    }

    fn accepted(&mut self, via: Id, payer: usize, count: usize) -> usize {
        let batch: Vec<_> = (0..count).map(|_| self.payment(payer, via)).collect();
        let verdicts = self.verdicts_on(via, &batch);
        assert!(verdicts.iter().all(|v| v.is_ok() || *v == FULL));
        verdicts.iter().filter(|verdict| verdict.is_ok()).count()
    }

    fn fail(&mut self, via: Id, count: usize) -> usize {
        let too_much = vec![transfer(fixtures::BOB, fixtures::ALICE, "USD", u128::MAX)];
        let batch: Vec<_> = (0..count)
            .map(|_| self.load.sign(self.world.head(), too_much.clone()))
            .collect();
        let verdicts = self.verdicts_on(via, &batch);
        verdicts.iter().filter(|verdict| verdict.is_ok()).count()
    }

    fn drain(&mut self) {
        self.wait(30 * T, |world| {
            world
                .ids()
                .all(|id| world.replica(id).unwrap().pool_bytes().0 == 0)
        });
    }
}

/// Nothing commits, and a node's clients have room for about 300 payments.
fn halted_with_a_small_pool() -> Scene {
    let mut scene = Scene::of(Setting {
        pool_bytes: 1 << 20,
        ..Setting::honest(4)
    });
    scene.lose(FOR_EVER, |l| l.kind == Kind::Prepare);
    scene
}

fn freeze() -> Change {
    Change::Freeze {
        account: fixtures::address(fixtures::user(fixtures::BOB)),
    }
}

#[test]
fn a_payment_waits_for_one_round_of_a_flood_and_not_for_its_backlog() {
    for flooded in [&[C][..], &[A], &[A, B, C, D]] {
        let mut scene = narrow(Vec::new());
        for via in flooded {
            scene.pay_many(1_000, *via);
        }
        // The first 256 of each came before there was a backlog.
        let first = 256 * flooded.len();
        scene.wait(10 * T, |world| world.chain.committed.len() >= first);
        // A round is 64 payments, and the flooded origins share blocks of 32.
        let round_ms = 150 * 2 * flooded.len() as u64;
        let payment = scene.pay_from(fixtures::ALICE, flooded[0]);
        scene.commits(payment, round_ms + PROMPTLY);
        assert!(scene.chain.committed.len() < 1_000 * flooded.len() / 2);
        scene.drain();
        assert_eq!(scene.chain.committed.len(), 1_000 * flooded.len() + 1);
        scene.changed_no_view();
    }
}

#[test]
fn a_small_payment_goes_before_transactions_that_each_fill_a_quarter_of_a_block() {
    let mut scene = narrow(Vec::new());
    for via in scene.ids() {
        let batch: Vec<_> = (0..8)
            .map(|_| scene.load.bulky(scene.world.head(), 1_024))
            .collect();
        scene.submit(via, &batch);
    }
    scene.pass(T / 5);
    let payment = scene.pay_from(fixtures::ALICE, C);
    scene.commits(payment, PROMPTLY);
    assert!(scene.chain.committed.len() <= 20);
    scene.drain();
    assert_eq!(scene.chain.committed.len(), 33);
    scene.changed_no_view();
}

#[test]
fn a_payment_is_sent_ahead_of_a_flood_that_has_yet_to_cross_a_slow_link() {
    let mut scene = wide_area(125_000);
    scene.pay_many(8_000, C);
    scene.pass(2 * T);
    let payment = scene.pay_from(fixtures::ALICE, C);
    scene.commits(payment, 10 * T);
    assert!(scene.chain.committed.len() < 4_000);
    scene.changed_no_view();
}

#[test]
fn payments_with_no_backlog_keep_their_order_whoever_sends_them() {
    let mut scene = Scene::new(4);
    let mut batch: Vec<_> = (0..200).map(|_| scene.payment(fixtures::BOB, A)).collect();
    // More than the treasury has until every payment before it has arrived.
    let all = transfer(
        fixtures::TREASURY,
        fixtures::BOB,
        "USD",
        100_000_000 + 200 * 100,
    );
    batch.push(scene.load.sign(scene.world.head(), vec![all]));
    scene.submit(A, &batch);
    scene.commits(batch[200].hash(), T);
    let treasury = fixtures::address(fixtures::user(fixtures::TREASURY));
    let account = scene.head().state.account(&treasury).unwrap().unwrap();
    assert_eq!(account.balance(fixtures::asset("USD")).0, 0);
}

#[test]
fn the_sender_that_holds_most_of_a_full_pool_is_the_one_that_is_refused() {
    let mut scene = halted_with_a_small_pool();
    let flood = scene.accepted(C, fixtures::BOB, 1_000);
    assert!((250..400).contains(&flood), "{flood}");
    assert_eq!(scene.accepted(C, fixtures::BOB, 1), 0);
    assert_eq!(scene.accepted(C, fixtures::ALICE, 10), 10);
    // A second flooder leaves room too.
    assert!((10..flood / 2).contains(&scene.accepted(C, fixtures::CAROL, 1_000)));
    assert_eq!(scene.accepted(C, fixtures::VAULT, 1), 1);
    // However many there are, they leave room for a vote.
    for payer in [fixtures::VAULT, fixtures::TREASURY, fixtures::ALICE] {
        scene.accepted(C, payer, 100);
    }
    let vote = motion(&mut scene.load, scene.world.head(), &freeze());
    assert_eq!(scene.verdicts_on(C, &[vote]), [Ok(())]);
}

#[test]
fn a_vote_comes_first_though_its_own_account_floods() {
    let mut scene = narrow(Vec::new());
    let admin: Address = fixtures::address(fixtures::admin(0));
    let open = |index| Operation::Open {
        by: admin,
        address: fixtures::address(fixtures::user(index)),
        registrar: false,
    };
    let flood: Vec<_> = (0..1_000)
        .map(|_| scene.load.sign(scene.world.head(), vec![open(0)]))
        .collect();
    scene.submit(C, &flood);
    for payer in [fixtures::ALICE, fixtures::CAROL, fixtures::VAULT] {
        scene.accepted(C, payer, 64);
    }
    let vote = motion(&mut scene.load, scene.world.head(), &freeze());
    scene.submit(C, std::slice::from_ref(&vote));
    scene.commits(vote.hash(), PROMPTLY);
}

#[test]
fn a_sender_that_keeps_failing_is_slowed_at_every_node_until_it_stops() {
    let mut scene = Scene::new(4);
    assert_eq!(scene.fail(C, 400), 400);
    scene.drain();
    assert_eq!(scene.fail(C, 1_000), 1_000);
    scene.drain();
    for via in [C, D] {
        let mut accepted = 0;
        for _ in 0..8 {
            accepted += scene.fail(via, 200);
            scene.pass(T / 4);
        }
        // 64 KiB a second, and a second's worth at once.
        assert!((100..500).contains(&accepted), "{accepted}");
        assert_eq!(scene.accepted(via, fixtures::ALICE, 600), 600);
    }
    scene.pass(30 * T);
    assert_eq!(scene.accepted(C, fixtures::BOB, 600), 600);
}

#[test]
fn a_busy_sender_is_not_slowed_for_a_few_failures_among_its_payments() {
    let mut scene = Scene::new(4);
    for _ in 0..6 {
        assert_eq!(scene.fail(C, 200), 200);
        assert_eq!(scene.accepted(C, fixtures::BOB, 300), 300);
        scene.drain();
    }
}

#[test]
fn a_censor_loses_its_seat_though_a_flood_is_older_than_its_victim() {
    let mut scene = narrow(vec![(A, Conduct::Misbehaves(Misbehaviour::Censor))]);
    scene.pay_many(2_000, C);
    scene.pass(T / 5);
    let victims = scene.pay_from(fixtures::ALICE, C);
    scene.commits(victims, 4 * T);
    assert!(scene.chain.committed.len() < 1_000);
}

#[test]
fn large_transactions_at_most_origins_leave_another_origin_its_share_of_each_block() {
    let mut scene = Scene::new(7);
    scene.net.weather.delay_ms = (50, 50);
    for via in 0..4 {
        let batch: Vec<_> = (0..6)
            .map(|_| scene.load.bulky(scene.world.head(), 1_024))
            .collect();
        scene.submit(via, &batch);
    }
    let batch: Vec<_> = (0..200)
        .map(|_| scene.payment(fixtures::ALICE, E))
        .collect();
    scene.submit(E, &batch);
    scene.commits(batch[199].hash(), 3 * T);
    assert!(scene.chain.committed.len() < 200 + 12);
}

#[test]
fn a_sender_that_has_long_been_served_beside_a_trickle_shares_equally_with_a_newcomer() {
    let mut scene = narrow(Vec::new());
    let old: Vec<_> = (0..2_000)
        .map(|_| scene.payment(fixtures::BOB, C))
        .collect();
    scene.submit(C, &old);
    let served = |world: &World| {
        let committed = &world.chain.committed;
        old.iter().filter(|t| committed.contains(&t.hash())).count()
    };
    while served(&scene) < 1_000 {
        scene.pay_from(fixtures::ALICE, C);
        scene.pass(T / 10);
    }
    let before = served(&scene);
    let new: Vec<_> = (0..500)
        .map(|_| scene.payment(fixtures::CAROL, C))
        .collect();
    scene.submit(C, &new);
    scene.commits(new[499].hash(), 10 * T);
    assert!((400..600).contains(&(served(&scene) - before)));
}

/// An eighth of a block of [`quick`].
const RATION: usize = 32;
const WHOLE: usize = 8 * RATION;

/// A block holds 256 payments, and a round trip takes twice `delay_ms`.
fn with_delay(delay_ms: u64) -> Scene {
    let params = Params {
        max_block_signatures: WHOLE as u64,
        ..Params::default()
    };
    let mut scene = Scene::of(Setting {
        params,
        ..Setting::honest(4)
    });
    scene.net.weather.delay_ms = (delay_ms, delay_ms);
    scene.pass(2 * T);
    scene
}

fn quick() -> Scene {
    with_delay(2)
}

impl Scene {
    /// How many transactions each block holds, from this height on.
    fn block_sizes(&self, first: u64) -> Vec<usize> {
        let heads = self.chain.heads[first as usize..].iter();
        heads
            .map(|head| head.header.transaction_count as usize)
            .collect()
    }

    /// A block of one light payment, which takes half a timeout.
    fn begin_a_slow_block(&mut self) {
        self.delay(T / 2, |l| l.kind == Kind::Prepare);
        self.pay_from(fixtures::ALICE, A);
        self.pass(10);
        self.net.rules.clear();
    }

    /// Has one sender flood the primary, and gives the sizes of the blocks that follow. The first
    /// is left out, since it holds only what can be sent whole.
    fn blocks_of_a_flood(&mut self) -> Vec<usize> {
        let first = self.head().height().0 + 2;
        self.pay_many(1_000, A);
        self.pass(T / 10);
        self.drain();
        self.changed_no_view();
        self.block_sizes(first)
    }
}

#[test]
fn a_flood_gets_an_eighth_of_each_block_only_while_a_light_sender_is_expected() {
    let mut scene = quick();
    assert_eq!(scene.blocks_of_a_flood()[..2], [WHOLE; 2]);
    // Nor is the flooder's own trickle a reason.
    scene.make_blocks(1, C);
    assert_eq!(scene.blocks_of_a_flood()[..2], [WHOLE; 2]);

    let payment = scene.pay_from(fixtures::ALICE, C);
    scene.commits(payment, AT_ONCE);
    assert_eq!(scene.blocks_of_a_flood()[..10], [RATION; 10]);
    scene.pass(5 * T);
    assert_eq!(scene.blocks_of_a_flood()[..2], [WHOLE; 2]);
}

#[test]
fn a_flood_keeps_whole_blocks_where_their_time_is_round_trips() {
    let mut scene = with_delay(50);
    let payment = scene.pay_from(fixtures::ALICE, C);
    scene.commits(payment, T);
    assert!(scene.blocks_of_a_flood().contains(&WHOLE));
}

#[test]
fn a_vote_is_no_reason_to_ration_a_flood() {
    let mut scene = quick();
    let change = Change::Freeze {
        account: fixtures::address(fixtures::user(fixtures::CAROL)),
    };
    scene.enact(&change, C);
    assert_eq!(scene.blocks_of_a_flood()[..2], [WHOLE; 2]);
}

#[test]
fn light_senders_pass_a_rationed_flood_at_its_own_origin_and_each_sender_keeps_its_order() {
    let mut scene = quick();
    let mut batch: Vec<_> = (0..1_000)
        .map(|_| scene.payment(fixtures::BOB, A))
        .collect();
    let light = [fixtures::ALICE, fixtures::CAROL].repeat(10);
    batch.extend(light.iter().map(|payer| scene.payment(*payer, A)));
    scene.submit(A, &batch);
    scene.commits(batch[1_019].hash(), AT_ONCE);
    assert_eq!(scene.block_sizes(1), [RATION + 20]);
    scene.drain();

    let blocks = (1..=scene.height(A)).map(|height| scene.block(A, height).0);
    let mut committed: Vec<_> = blocks
        .flat_map(|block| block.transactions.clone())
        .collect();
    let light_ones: Vec<_> = committed.drain(RATION..RATION + 20).collect();
    committed.extend(light_ones);
    assert!(committed.iter().eq(batch.iter().map(Transaction::bytes)));
}

#[test]
fn light_senders_still_fill_a_block_beside_a_rationed_flood() {
    let mut scene = quick();
    scene.begin_a_slow_block();
    scene.pay_many(1_000, A);
    for via in scene.ids() {
        for payer in [fixtures::ALICE, fixtures::CAROL, fixtures::TREASURY] {
            assert_eq!(scene.accepted(via, payer, 25), 25);
        }
    }
    scene.drain();
    assert_eq!(scene.block_sizes(1)[..2], [1, WHOLE]);
}

#[test]
fn a_transaction_that_is_larger_than_the_ration_goes_in() {
    let mut scene = quick();
    let payment = scene.pay_from(fixtures::ALICE, C);
    scene.commits(payment, AT_ONCE);
    let batch: Vec<_> = (0..6)
        .map(|_| scene.load.bulky(scene.world.head(), 1_024))
        .collect();
    scene.submit(A, &batch);
    scene.commits(batch[5].hash(), AT_ONCE);
    assert_eq!(scene.block_sizes(2), [1; 6]);
}

#[test]
fn the_overdue_go_in_on_top_of_the_ration() {
    let mut scene = quick();
    scene.begin_a_slow_block();
    scene.pay_many(1_000, C);
    scene.pass(T / 10);
    scene.drain();
    // A backup watches eight, of which the first was in the slow block.
    assert_eq!(scene.block_sizes(1)[..3], [1, 7 + RATION, RATION]);
    scene.changed_no_view();
}
