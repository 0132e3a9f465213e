//! Queues at their edges. The [model](super::model) covers the rest.

use super::*;
use crate::ledger::netting::Book;

fn queue(from: &str, to: &str, units: u128) -> Operation {
    Operation::Queue {
        from: at(from),
        to: at(to),
        asset: code("USD"),
        units: Units(units),
        urgent: false,
        deadline_ms: START_MS + MAX_LIFETIME_MS,
        reference: format!("{from}-{units}"),
    }
}

impl Bank {
    fn enqueue(&mut self, who: &str, operations: Vec<Operation>) -> (PaymentId, Outcome) {
        let body = self.body(&[who], operations);
        (
            PaymentId::new(body.hash(&CHAIN), 0),
            self.submit(&body, &[who]).unwrap(),
        )
    }

    fn entry(&self, id: PaymentId) -> Settled {
        Settled::new(id, &Reader::of(&self.state).payment(id).unwrap().unwrap())
    }

    fn settle(&mut self, payments: &[&Settled]) -> Result<(), Reason> {
        let payments = payments.iter().copied().cloned().collect();
        self.run(
            "treasury",
            Operation::Settle {
                by: at("treasury"),
                payments,
                lapsed: Vec::new(),
            },
        )
    }
}

#[test]
fn no_settlement_passes_the_order_overdraws_repeats_or_alters_a_payment() {
    let mut bank = Bank::under_version_2();
    let ids = [
        ("alice", "bob", 5_000),
        ("alice", "bob", 1),
        ("bob", "alice", 4_500),
    ]
    .map(|(from, to, units)| bank.enqueue(from, vec![queue(from, to, units)]).0);
    let [large, small, back] = ids.map(|id| bank.entry(id));
    assert_eq!(bank.settle(&[&small]), Err(Reason::OutOfOrder));
    assert_eq!(
        bank.settle(&[&small, &large, &back]),
        Err(Reason::OutOfOrder)
    );
    assert_eq!(bank.settle(&[&large]), Err(Reason::InsufficientFunds));
    assert_eq!(
        bank.settle(&[&large, &back, &back]),
        Err(Reason::NotWaiting)
    );
    let diverted = Settled {
        to: at("treasury"),
        ..back.clone()
    };
    assert_eq!(bank.settle(&[&large, &diverted]), Err(Reason::NotAsQueued));
    assert_eq!(bank.balances("USD"), [1_000, 1_000]);

    assert_eq!(bank.settle(&[&back, &large]), Ok(()));
    assert_eq!(bank.balances("USD"), [500, 1_500]);
    assert_eq!(bank.settle(&[&back, &large]), Err(Reason::NotWaiting));
}

#[test]
fn each_movement_of_a_settlement_names_its_own_counterparty_and_reference() {
    let mut bank = Bank::under_version_2();
    let mut ids = Vec::new();
    for (from, to, units) in [
        ("alice", "bob", 5_000),
        ("bob", "treasury", 4_500),
        ("treasury", "alice", 4_400),
    ] {
        let (id, outcome) = bank.enqueue(from, vec![queue(from, to, units)]);
        assert_eq!(outcome, Outcome::default());
        ids.push(id);
    }
    let settle = Book::load(&bank.state)
        .unwrap()
        .plan(bank.time_ms, 0)
        .operation(at("bob"), &bank.state)
        .unwrap();
    let body = bank.body(&["bob"], vec![pay("bob", "alice", "EUR", 1), settle]);
    let outcome = bank.submit(&body, &["bob"]).unwrap();
    let own = body
        .legs(&outcome)
        .filter(|leg| leg.movement.account == at("alice"));
    let lines = own.map(|leg| {
        (
            leg.movement.delta.to_string(),
            leg.counterparty.unwrap(),
            leg.reference,
            leg.settles,
        )
    });
    assert_eq!(
        Vec::from_iter(lines),
        [
            ("1".into(), at("bob"), "", None),
            ("4400".into(), at("treasury"), "treasury-4400", Some(ids[2])),
            ("-5000".into(), at("bob"), "alice-5000", Some(ids[0])),
        ]
    );
}

#[test]
fn a_queue_holds_its_limit_and_is_read_in_pages() {
    let mut bank = Bank::under_version_2();
    let ids: Vec<_> = (0..16)
        .map(|_| {
            bank.enqueue("alice", vec![queue("alice", "bob", 2_000); 1_024])
                .0
        })
        .collect();
    assert_eq!(
        bank.run("alice", queue("alice", "bob", 1)),
        Err(Reason::QueueFull)
    );
    let (by, payment) = (at("alice"), ids[9]);
    bank.run(
        "alice",
        Operation::Prioritise {
            by,
            payment,
            urgent: true,
        },
    )
    .unwrap();

    let page = |after| {
        let queue = Reader::of(&bank.state)
            .queue(by, code("USD"), after, 2)
            .unwrap()?;
        assert_eq!(queue.length, 16_384);
        Some(Vec::from_iter(queue.payments.iter().map(|one| one.id)))
    };
    let nth = |index| PaymentId::new(ids[0].transaction(), index);
    assert_eq!(page(None), Some(vec![payment, nth(0)]));
    assert_eq!(page(Some(payment)), Some(vec![nth(0), nth(1)]));
    assert_eq!(page(Some(nth(1))), Some(vec![nth(2), nth(3)]));
    assert_eq!(page(Some(nth(2_000))), None);

    bank.run("alice", Operation::CancelQueued { by, payment })
        .unwrap();
    assert_eq!(bank.run("alice", queue("alice", "bob", 1)), Ok(()));
}

#[test]
fn lapsed_payments_leave_room_for_others_and_nothing_passes_one_that_stays() {
    let mut bank = Bank::under_version_2();
    let mut brief = queue("alice", "bob", 2_000);
    if let Operation::Queue { deadline_ms, .. } = &mut brief {
        *deadline_ms = bank.time_ms + 1;
    }
    bank.enqueue("alice", vec![brief; 600]);
    let behind = bank.enqueue("alice", vec![queue("alice", "bob", 1)]).0;
    let ring = [("bob", "treasury"), ("treasury", "bob")]
        .map(|(from, to)| bank.enqueue(from, vec![queue(from, to, 9_000)]).0);
    bank.time_ms += 1;
    for (lapsed, expected) in [(512, BTreeSet::from(ring)), (88, [behind].into())] {
        let plan = Book::load(&bank.state).unwrap().plan(bank.time_ms, 0);
        assert_eq!(
            (
                plan.lapsed.len(),
                BTreeSet::from_iter(plan.payments.clone())
            ),
            (lapsed, expected)
        );
        bank.run("v0", plan.operation(at("v0"), &bank.state).unwrap())
            .unwrap();
    }
}

#[test]
fn nothing_waits_past_30_days_and_a_frozen_payers_queue_can_be_cleared() {
    let mut bank = Bank::under_version_2();
    let mut lasting = queue("alice", "bob", 9_000);
    if let Operation::Queue { deadline_ms, .. } = &mut lasting {
        *deadline_ms = bank.time_ms + MAX_LIFETIME_MS + 1;
    }
    assert_eq!(bank.run("alice", lasting), Err(Reason::DeadlineTooLate));

    let id = bank.enqueue("alice", vec![queue("alice", "bob", 9_000)]).0;
    let clear = Operation::Settle {
        by: at("bob"),
        payments: Vec::new(),
        lapsed: vec![id],
    };
    assert_eq!(
        bank.run("bob", clear.clone()),
        Err(Reason::DeadlineNotReached)
    );
    let account = at("alice");
    bank.enact(Change::Freeze { account }).unwrap();
    let book = Book::load(&bank.state).unwrap();
    assert_eq!(Vec::from_iter(book.frozen(bank.time_ms)), [id]);
    assert!(book.plan(bank.time_ms, 0).is_empty());
    assert_eq!(bank.run("bob", clear), Ok(()));
    let payment = Reader::of(&bank.state).payment(id).unwrap().unwrap();
    assert_eq!(payment.status, QueueStatus::Cancelled);
}

#[test]
fn a_plan_for_a_slow_signer_leaves_out_what_would_lapse_meanwhile() {
    let mut bank = Bank::under_version_2();
    for (from, to) in [("alice", "bob"), ("bob", "alice")] {
        bank.enqueue(from, vec![queue(from, to, 9_000)]);
    }
    let (book, time_ms) = (
        Book::load(&bank.state).unwrap(),
        START_MS + MAX_LIFETIME_MS - 10,
    );
    assert_eq!(book.plan_lasting(time_ms, 9, 0).payments.len(), 2);
    assert!(book.plan_lasting(time_ms, 10, 0).is_empty());
}
