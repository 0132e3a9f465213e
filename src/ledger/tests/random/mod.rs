//! Seeded runs of every operation through both the ledger and its [`Model`].

mod version_2;

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng, seq::IteratorRandom};

use super::{
    model::{Fate, Holder, Model, seats},
    *,
};
use crate::{
    crypto::{PublicKey, Signature},
    ledger::netting::Book,
};

struct Run {
    random: ChaCha8Rng,
    bank: Bank,
    model: Model,
    /// As a node keeps it, from block to block.
    book: Book,
    /// Few enough that operations often meet: accounts, admins, nodes and strangers.
    cast: Vec<Address>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let version = if seed.is_multiple_of(3) { 1 } else { 2 };
        let bank = Bank::founded(1 + seed as usize % 4, version);
        let (state, founders) = (&bank.state, &bank.state.governance.members);
        let mut cast = ["alice", "bob", "treasury", "a", "b", "c", "d", "e", "f"]
            .map(at)
            .to_vec();
        cast.extend(
            founders
                .iter()
                .flat_map(|member| [member.admin, member.key.into()]),
        );
        let model = Model {
            accounts: accounts(state, &cast),
            issuers: state
                .assets
                .iter()
                .map(|asset| (asset.code, asset.issuer))
                .collect(),
            members: seats(founders),
            upgrades: version - 1,
            ..Model::default()
        };
        Self {
            random: ChaCha8Rng::seed_from_u64(seed),
            bank,
            model,
            book: Book::default(),
            cast,
        }
    }

    fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> T {
        choices.into_iter().choose(&mut self.random).unwrap()
    }

    fn anyone(&mut self) -> Address {
        self.pick(self.cast.clone())
    }

    /// Mostly one of those for whom the operation could work.
    fn likely(&mut self, fitting: Vec<Address>) -> Address {
        if fitting.is_empty() || self.random.random_ratio(1, 10) {
            self.anyone()
        } else {
            self.pick(fitting)
        }
    }

    fn change(&mut self) -> Change {
        if self.is_of_version_2(3) {
            return self.change_of_version_2();
        }
        let name = name(self.pick(["v0", "v1", "v2", "v3", "n"]));
        let (key, account, address) = (self.anyone().0, self.anyone(), String::new());
        match self.random.random_range(0..13) {
            0..=2 => Change::AddValidator {
                name,
                key,
                admin: account,
                address,
            },
            3 => Change::RemoveValidator { name },
            4 => Change::ReplaceKey { name, key, address },
            5 => Change::ReplaceAdmin {
                name,
                admin: account,
            },
            6 => Change::AddObserver { name, key },
            7 => Change::RemoveObserver { name },
            8 => Change::RegisterAsset {
                code: code("GOLD"),
                decimals: 0,
                issuer: account,
            },
            9 => Change::Freeze { account },
            10 => Change::Unfreeze { account },
            11 => Change::SetParams {
                values: vec![("term_ms".into(), self.pick([5, 5_000, 9_000]))],
            },
            _ => Change::Upgrade {
                protocol_version: self.pick(1..4),
            },
        }
    }

    fn operation(&mut self) -> Operation {
        if self.is_of_version_2(2) {
            return self.operation_of_version_2();
        }
        let model = self.model.clone();
        let holders: Vec<_> = model.accounts.keys().copied().collect();
        let (from, to) = (
            self.likely(vec![at("alice"), at("bob"), at("treasury")]),
            self.likely(holders),
        );
        let (asset, reference) = (
            code(self.pick(["USD", "USD", "EUR", "EUR", "GOLD"])),
            String::new(),
        );
        let units = Units(self.pick([0, 1, 1, 7, 7, 50, 50, 400, 1_000, u128::MAX / 2, u128::MAX]));
        let issuer = self.likely(model.issuers.get(&asset).into_iter().copied().collect());
        let admin = self.likely(model.members.values().map(|seat| seat.1).collect());
        let holds = model
            .accounts
            .iter()
            .flat_map(|(&payer, a)| a.holds.values().map(move |h| (payer, h.id, h.payee)));
        let (payer, hold, payee) = self.pick(holds.chain([(from, 1, to)]));
        match self.random.random_range(0..18) {
            0..=2 => Operation::Transfer {
                from,
                to,
                asset,
                units,
                reference,
            },
            3 => Operation::Open {
                by: to,
                address: self.likely(vec![at("a"), at("b")]),
                registrar: self.random.random(),
            },
            4 => Operation::Mint {
                by: issuer,
                to,
                asset,
                units,
                reference,
            },
            5 => Operation::Burn {
                by: issuer,
                asset,
                units,
                reference,
            },
            6 => {
                let keys: BTreeSet<_> = (0..self.pick(1..4)).map(|_| self.anyone().0).collect();
                let threshold = self.pick(1..=keys.len() as u8);
                Operation::SetKeys {
                    account: to,
                    keys: keys.into_iter().collect(),
                    threshold,
                }
            }
            7..=8 => Operation::Hold {
                from,
                to,
                asset,
                units,
                deadline_ms: model.now_ms + self.pick(0..12),
                reference,
            },
            9 => Operation::Capture {
                by: self.likely(vec![payee]),
                payer,
                hold,
                units,
                reference,
            },
            10 => Operation::Release {
                by: self.likely(vec![payer, payee]),
                payer,
                hold,
                reference,
            },
            11..=13 => Operation::Propose {
                by: admin,
                change: self.change().into(),
            },
            14..=16 => Operation::Approve {
                by: admin,
                proposal: self.pick(model.proposals.keys().copied().chain([1])),
            },
            _ => Operation::Ready {
                node: self.likely(model.joining.values().map(|seat| seat.0.into()).collect()),
            },
        }
    }

    fn transaction(&mut self) -> (Body, BTreeSet<PublicKey>) {
        let mut operations: Vec<_> = (0..self.pick([0, 1, 1, 1, 1, 1, 2, 2, 4]))
            .map(|_| self.operation())
            .collect();
        self.sometimes_attach_a_text(&mut operations);
        let mut actors: BTreeSet<_> = operations.iter().map(Operation::actor).collect();
        if actors.is_empty() {
            actors.insert(self.anyone());
        }
        let (mut senders, mut signers) = (Vec::new(), BTreeSet::new());
        for address in actors {
            senders.push(Sender {
                address,
                nonce: Nonce(self.random.random_range(0..600)),
            });
            match self.model.accounts.get(&address) {
                Some(holder) => signers.extend(
                    holder
                        .keys
                        .iter()
                        .sample(&mut self.random, holder.threshold.into()),
                ),
                None => signers.extend([address.0]),
            }
        }
        match self.random.random_range(0..30) {
            0 => signers.extend([self.anyone().0]),
            1 if signers.len() > 1 => signers = signers.into_iter().skip(1).collect(),
            _ => {}
        }
        let lifetime_ms = match self.random.random_range(0..40) {
            0 => 0,
            1 => MAX_LIFETIME_MS + 1,
            _ => self.pick([1, MAX_LIFETIME_MS]),
        };
        (
            Body::new(senders, self.model.now_ms + lifetime_ms, operations),
            signers,
        )
    }

    /// Whoever may send, with the keys that they need.
    fn authorities(&self) -> BTreeMap<Address, (Vec<PublicKey>, u8)> {
        let holders = self
            .model
            .accounts
            .iter()
            .filter(|(address, _)| !self.model.is_stopped(**address));
        let holders =
            holders.map(|(&address, holder)| (address, (holder.keys.clone(), holder.threshold)));
        holders
            .chain(
                self.model
                    .nodes()
                    .map(|node| (node.0.into(), (vec![node.0], 1))),
            )
            .collect()
    }

    fn assert_same_state(&self) {
        // Read back from the tree, since that is what a header certifies.
        let (state, model) = (
            State::new(self.bank.state.tree.clone()).unwrap(),
            &self.model,
        );
        assert_eq!(
            (&state.assets, &state.governance),
            (&self.bank.state.assets, &self.bank.state.governance)
        );
        assert_eq!(accounts(&state, &self.cast), model.accounts);
        let assets = model
            .issuers
            .iter()
            .map(|(&code, &issuer)| (code, issuer, model.supply(code)));
        assert!(
            state
                .assets
                .iter()
                .map(|asset| (asset.code, asset.issuer, asset.supply.0))
                .eq(assets)
        );
        let governance = &state.governance;
        assert_eq!(
            (&seats(&governance.members), &seats(&governance.joining)),
            (&model.members, &model.joining)
        );
        let observers = governance
            .observers
            .iter()
            .map(|observer| (observer.name.clone(), observer.key));
        assert_eq!(observers.collect::<BTreeMap<_, _>>(), model.observers);
        assert_eq!(
            (governance.params, governance.protocol_version),
            (model.params, 1 + model.upgrades)
        );
        for proposal in governance
            .proposals
            .iter()
            .filter(|proposal| proposal.expires_at_ms > model.now_ms)
        {
            assert_eq!(proposal.approvals, model.proposals[&proposal.id].approvals);
        }
    }
}

fn accounts(state: &State, cast: &[Address]) -> BTreeMap<Address, Holder> {
    cast.iter()
        .filter_map(|address| Some((*address, state.account(address).unwrap()?.into())))
        .collect()
}

fn fate(result: &Result<Outcome, Reason>) -> Fate {
    match result {
        Err(_) => Fate::Rejected,
        Ok(Outcome {
            failure: Some(failure),
            movements,
        }) if movements.is_empty() => Fate::Failed(failure.operation),
        Ok(outcome) => Fate::Applied(
            outcome
                .movements
                .iter()
                .map(|m| (m.account, m.seq, m.delta, m.balance_after.0))
                .collect(),
        ),
    }
}

/// The `type` that JSON gives an operation, or the change that it proposes.
fn kind(operation: &Operation) -> String {
    let json = serde_json::to_value(operation).unwrap();
    json.get("change").unwrap_or(&json)["type"].to_string()
}

#[test]
fn every_operation_does_what_a_plain_model_does() {
    let (mut kinds, mut reasons, mut epochs) = (BTreeSet::new(), BTreeSet::new(), 0);
    for seed in 0..90 {
        let mut run = Run::new(seed);
        for _ in 0..100 {
            run.bank.time_ms += match run.random.random_range(0..25) {
                0 => 4 * 86_400_000,
                1 => 1_000,
                _ => run.pick(0..3),
            };
            (run.model.now_ms, run.model.version) = (run.bank.time_ms, 1 + run.model.upgrades);
            let (mut block, mut fates, before) = (Vec::new(), Vec::new(), run.authorities());
            for _ in 0..run.pick(1..8) {
                let (body, signers) = run.transaction();
                fates.push(run.model.apply(&body, &signers));
                // Execution trusts its caller for the signatures, so none need be made.
                let signatures = signers
                    .iter()
                    .map(|&key| (key, Signature::from_bytes([0; 64])));
                block.push(Transaction::new(&CHAIN, body, signatures.collect()).unwrap());
            }
            let results = run.bank.block(&block);
            let outcomes: Vec<_> = results.iter().flatten().cloned().collect();
            run.book
                .on_block(&run.bank.state, &outcomes, &run.bank.changes)
                .unwrap();
            for ((transaction, result), expected) in block.iter().zip(results).zip(fates) {
                assert_eq!(
                    fate(&result),
                    expected,
                    "seed {seed}: {result:?} for {:?}",
                    transaction.body()
                );
                match result {
                    Err(reason)
                    | Ok(Outcome {
                        failure: Some(Failure { reason, .. }),
                        ..
                    }) => reasons.extend([reason]),
                    Ok(_) => kinds.extend(transaction.body().operations.iter().map(kind)),
                }
            }
            run.assert_same_state();
            run.assert_same_state_of_version_2();
            let after = run.authorities();
            for (sender, _) in before
                .iter()
                .filter(|&(sender, keys)| after.get(sender) != Some(keys))
            {
                assert!(
                    run.bank.changes.authority.contains(sender)
                        || run.bank.changes.is_any_line_changed,
                    "seed {seed}: the pool is not told"
                );
            }
        }
        assert!(
            run.model
                .spent
                .iter()
                .all(|sender| run.bank.state.is_spent(sender).unwrap())
        );
        epochs += run.bank.state.governance.epoch;
    }
    // Every operation besides `propose`, and each of its changes.
    assert_eq!(kinds.len(), 21 + 18, "only these ever applied: {kinds:?}");
    assert!(
        reasons.len() >= 42 && epochs >= 30,
        "{epochs} epochs, and only {reasons:?}"
    );
}
