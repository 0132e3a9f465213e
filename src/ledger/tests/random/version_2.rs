//! The operations and the state of protocol version 2, in those runs.

use super::*;
use crate::{crypto::SealingKey, ledger::tests::customers::sealed_text};

impl Run {
    /// One time in so many under version 2, and seldom before it.
    pub(super) fn is_of_version_2(&mut self, times: u32) -> bool {
        let times = if self.model.version >= 2 { times } else { 50 };
        self.random.random_ratio(1, times)
    }

    pub(super) fn change_of_version_2(&mut self) -> Change {
        let name = self.pick(["A", "B"]).parse().unwrap();
        let account = self.anyone();
        let registrar = self.likely(vec![at("alice"), at("bob"), at("a")]);
        match self.random.random_range(0..9) {
            0 | 1 => Change::Name { name, account },
            2 => Change::Unname { name },
            3 => Change::RevokeRegistrar { registrar },
            4 => Change::RestoreRegistrar { registrar },
            5 => Change::FreezeLine { registrar },
            6 | 7 => Change::UnfreezeLine { registrar },
            _ => Change::RemoveServicer { account },
        }
    }

    pub(super) fn operation_of_version_2(&mut self) -> Operation {
        let banks = || vec![at("alice"), at("bob"), at("treasury"), at("a")];
        let (from, to) = (self.likely(banks()), self.likely(banks()));
        let waiting = self
            .model
            .waiting
            .iter()
            .map(|one| (one.entry.id, one.entry.from));
        let ended = self.model.ended.keys().take(1).map(|id| (*id, from));
        let known: Vec<_> = waiting
            .chain(ended)
            .chain([(PaymentId::new(CHAIN, 0), from)])
            .collect();
        let (payment, payer) = self.pick(known);
        let entitled = self.model.blocker(payer).unwrap_or(payer);
        let (by, urgent) = (self.likely(vec![entitled]), self.random.random_ratio(1, 3));
        match self.random.random_range(0..16) {
            0..=4 => Operation::Queue {
                from,
                to,
                asset: code(self.pick(["USD", "USD", "USD", "EUR", "GOLD"])),
                units: Units(self.pick([0, 7, 700, 1_500, 1_500, 2_000, 2_000, u128::MAX])),
                urgent,
                deadline_ms: self.model.now_ms
                    + self.pick([0, 3, 20, 5_000, 5_000, 5_000, 1 << 32]),
                reference: self.pick(["", "r"]).into(),
            },
            5 => Operation::CancelQueued { by, payment },
            6 => Operation::Prioritise {
                by,
                payment,
                urgent,
            },
            7..=9 => self.settlement(payment),
            _ => self.servicing(),
        }
    }

    /// What a node would send, and often that with a mistake in it.
    fn settlement(&mut self, any: PaymentId) -> Operation {
        let plan = self.book.plan(self.model.now_ms, 0);
        let (mut payments, mut lapsed) = (plan.entries(&self.bank.state).unwrap(), plan.lapsed);
        let waiting = self.model.waiting.iter().map(|one| one.entry.clone());
        let other = waiting.choose(&mut self.random);
        match self.random.random_range(0..12) {
            0 => payments.reverse(),
            1 => payments.truncate(1),
            2 => payments.extend(payments.first().cloned()),
            3 => payments.extend(other),
            4 => payments.iter_mut().for_each(|one| one.reference.push('!')),
            5 => payments.iter_mut().for_each(|one| one.to = at("b")),
            6 => lapsed.push(any),
            7 => lapsed.clear(),
            _ => {}
        }
        if payments.is_empty() && lapsed.is_empty() {
            lapsed.push(any);
        }
        Operation::Settle {
            by: self.anyone(),
            payments,
            lapsed,
        }
    }

    fn servicing(&mut self) -> Operation {
        let account = self.likely(vec![at("bob"), at("a")]);
        let by = self.likely(vec![at("treasury")]);
        let (keys, threshold) = (vec![self.likely(vec![at("bob")]).0], 1);
        match self.random.random_range(0..12) {
            0 | 1 => Operation::SetServicer {
                account,
                servicer: Some(by).filter(|by| *by != account),
                recovery_delay_ms: 1_000,
            },
            2..=4 => Operation::SetBlocked {
                by,
                account,
                blocked: self.random.random_ratio(1, 3),
            },
            5 | 6 => Operation::StartRecovery {
                by,
                account,
                keys,
                threshold,
            },
            7..=9 => Operation::CompleteRecovery {
                by,
                account,
                keys,
                threshold,
            },
            10 => Operation::Object { account },
            _ => Operation::PublishKey {
                account,
                key: SealingKey(self.random.random()),
            },
        }
    }

    pub(super) fn sometimes_attach_a_text(&mut self, operations: &mut Vec<Operation>) {
        let payment = operations.last().filter(|last| last.parties().is_some());
        if let Some(by) = payment.map(Operation::actor)
            && self.is_of_version_2(10)
        {
            operations.push(Operation::Attach {
                by,
                text: sealed_text(1, 256).into(),
            });
        }
    }

    pub(super) fn assert_same_state_of_version_2(&self) {
        let (state, model) = (&self.bank.state, &self.model);
        let mut reader = Reader::of(state);
        for &who in &self.cast {
            let customer = reader.customer(who).unwrap();
            assert_eq!(customer.profile, model.profile(who));
            assert_eq!(
                LineState {
                    waiting: 0,
                    ..customer.line
                },
                model.line(who)
            );
            assert_eq!(customer.stopped.is_some(), model.is_stopped(who));

            let listed = reader
                .holds_for(who, None, usize::MAX)
                .unwrap()
                .unwrap()
                .holds;
            let is_its = |(payer, id): &(Address, u64)| {
                model.accounts[payer]
                    .holds
                    .get(id)
                    .is_some_and(|hold| hold.payee == who)
            };
            assert!(
                listed.iter().map(|one| (one.payer, one.hold.id)).eq(model
                    .listed_holds
                    .iter()
                    .copied()
                    .filter(is_its))
            );
        }
        let mut queues = reader.queues().unwrap();
        queues.sort();
        let expected: BTreeSet<_> = model
            .waiting
            .iter()
            .map(|one| (one.entry.asset, one.entry.from))
            .collect();
        assert!(
            queues
                .iter()
                .map(|id| (id.asset, id.payer))
                .eq(expected.clone())
        );
        for (asset, payer) in expected {
            let queue = reader
                .queue(payer, asset, None, usize::MAX)
                .unwrap()
                .unwrap();
            let entries = queue
                .payments
                .iter()
                .map(|one| Settled::new(one.id, &one.payment));
            assert!(entries.eq(model.queue(payer, asset).into_iter().map(|one| one.entry)));
            assert_eq!(queue.length, queue.payments.len() as u64);
        }
        for (id, status) in &model.ended {
            assert_eq!(reader.payment(*id).unwrap().unwrap().status, *status);
        }
        let names = reader.directory().unwrap().names;
        assert!(
            names
                .into_iter()
                .map(|one| (one.name, one.account))
                .eq(model.names.clone())
        );
        self.assert_the_plan_holds();
    }

    /// The book that has followed the blocks agrees with a new one, and the model takes its plan.
    fn assert_the_plan_holds(&self) {
        let (state, now_ms) = (&self.bank.state, self.model.now_ms);
        let (plan, fresh) = (
            self.book.plan(now_ms, 0),
            Book::load(state).unwrap().plan(now_ms, 0),
        );
        assert_eq!(
            (&plan.payments, &plan.lapsed),
            (&fresh.payments, &fresh.lapsed)
        );
        if plan.is_empty() {
            return;
        }
        let address: Address = state.governance.members[0].key.into();
        let sender = Sender {
            address,
            nonce: Nonce(u64::MAX),
        };
        let body = Body::new(
            vec![sender],
            now_ms + 1,
            vec![plan.operation(address, state).unwrap()],
        );
        let fate = self.model.clone().apply(&body, &[address.0].into());
        assert!(matches!(fate, Fate::Applied(_)), "{fate:?} for {body:?}");
    }
}
