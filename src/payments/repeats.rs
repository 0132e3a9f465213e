//! Finds rows that would be paid afresh, and look like payments that the account has already made.
//!
//! A nonce protects a row only while its batch and its reference stay as they were. So the rows to
//! pay are compared with the account's latest movements and its queues, by recipient, asset and
//! amount.

use std::collections::{HashMap, HashSet};

use super::{Batch, Error, Payer, Payment, Problem, Row, rewriting::Index};
use crate::{
    api::MovementReply,
    client::Found,
    crypto::Hash,
    ledger::{AssetCode, Delta, Nonce, Operation, PaymentId, Units},
    words,
    xml::is_uetr,
};

const WEEK_MS: u64 = 7 * 86_400_000;
/// How many movements are compared with a file, beyond one for each of its rows.
const FILE_MOVEMENTS: u64 = 100_000;
/// How many are compared with a single payment, which must stay quick.
const SINGLE_MOVEMENTS: u64 = 256;
/// The most payments of one kind that are proved for no more than a warning.
const MAX_WARNINGS: usize = 2_048;

/// The rows that look like repeats.
#[derive(Default)]
pub(super) struct Repeats {
    /// This batch has paid each of these, under what may be the same reference.
    pub rewritten: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

/// How an earlier payment with a row's recipient and sum is related to it, the closest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    /// Of this batch, missing from the rows, and with a reference that may be the row's.
    Rewritten,
    /// Of another batch or none, recent, and with a reference that is or may be the row's.
    OtherBatch,
    /// Of this batch, missing from the rows, and recent.
    Missing,
}

impl Payer {
    /// A warning, if the account's last movements hold a payment that this one would seem to
    /// repeat, under another batch or another spelling of the reference.
    pub(super) async fn repeat_warning(
        &self,
        batch: &Batch,
        payment: &Payment,
    ) -> Result<Option<String>, Error> {
        let row = Row::new(1, payment.clone());
        let comparison = Comparison::new(self, batch, vec![&row], HashSet::new(), false);
        let Repeats {
            rewritten,
            warnings,
        } = comparison.run(SINGLE_MOVEMENTS).await?;
        let mut problems = rewritten.into_iter().chain(warnings);
        Ok(problems.next().map(|problem| problem.cause))
    }

    /// Compares the rows that are `owed`, which are some of `all`.
    pub(super) async fn repeats<'a>(
        &self,
        batch: &Batch,
        all: &[&'a Row],
        owed: Vec<&'a Row>,
    ) -> Result<Repeats, Error> {
        if owed.is_empty() {
            return Ok(Repeats::default());
        }
        let listed: HashSet<_> = all.iter().map(|row| normal(&row.payment)).collect();
        let limit = FILE_MOVEMENTS + listed.len() as u64;
        let comparison = Comparison::new(self, batch, owed, listed, true);
        comparison.run(limit).await
    }
}

fn normal(payment: &Payment) -> &str {
    Nonce::normal_reference(payment.reference())
}

fn sum(payment: &Payment) -> (AssetCode, Units) {
    (payment.asset(), payment.units())
}

struct Comparison<'a> {
    payer: &'a Payer,
    batch: &'a Batch,
    owed: Vec<&'a Row>,
    /// The references of all rows, paid or not.
    listed: HashSet<&'a str>,
    /// Whether the rows stand for the whole batch, so that a payment can be missing from them.
    is_whole: bool,
    recent_from_ms: u64,
}

impl<'a> Comparison<'a> {
    fn new(
        payer: &'a Payer,
        batch: &'a Batch,
        owed: Vec<&'a Row>,
        listed: HashSet<&'a str>,
        is_whole: bool,
    ) -> Self {
        Self {
            recent_from_ms: payer.client.time_ms().saturating_sub(WEEK_MS),
            payer,
            batch,
            owed,
            listed,
            is_whole,
        }
    }

    async fn run(&self, limit: u64) -> Result<Repeats, Error> {
        let sums: HashSet<_> = self.owed.iter().map(|row| sum(&row.payment)).collect();
        let is_relevant = |movement: &MovementReply| {
            movement.delta.is_debit() && sums.contains(&(movement.asset, movement.delta.units()))
        };
        let (client, address) = (&self.payer.client, self.payer.address);
        // First, so that a payment which settles meanwhile is found in one place or the other.
        let mut waiting = self.waiting(&sums, limit).await?;
        waiting.retain(is_relevant);
        let choose = |moved: &[MovementReply]| self.choose(&[moved, &waiting].concat());
        let search = client.search_movements(address, limit, is_relevant, choose);
        let search = search.await?;
        let mut repeats = self.judge(&search.found);
        if search.found.len() >= MAX_WARNINGS && !repeats.warnings.is_empty() {
            let cause = format!(
                "warnings cover about {MAX_WARNINGS} similar payments, so rows that are not named \
                 may be repeats too"
            );
            repeats.warnings.insert(0, Problem::in_file(cause));
        }
        if let Some(time_ms) = search.cut_at_ms
            && self.is_whole
            && time_ms >= self.recent_from_ms
        {
            repeats.warnings.push(Problem::in_file(format!(
                "the account is so busy that only payments since {} were searched for repeats",
                words::time(time_ms)
            )));
        }
        Ok(repeats)
    }

    /// The payer's queued payments, as the movements that they will be.
    async fn waiting(
        &self,
        sums: &HashSet<(AssetCode, Units)>,
        limit: u64,
    ) -> Result<Vec<MovementReply>, Error> {
        let (client, mut movements) = (&self.payer.client, Vec::new());
        if !client.has_version_2().await? {
            return Ok(movements);
        }
        for asset in HashSet::<AssetCode>::from_iter(sums.iter().map(|(asset, _)| *asset)) {
            let queue = client
                .queue(self.payer.address, asset, limit as usize)
                .await?;
            movements.extend(queue.value.payments.into_iter().map(|one| MovementReply {
                seq: u64::MAX,
                height: queue.height,
                time_ms: one.payment.queued_ms,
                hash: one.id.transaction(),
                asset,
                delta: Delta::debit(one.payment.units),
                balance_after: queue.value.balance,
                reference: one.payment.reference,
                settles: None,
                kind: None,
                counterparty: Some(one.payment.to),
            }));
        }
        Ok(movements)
    }

    /// The transactions that are worth a proof. A movement shows neither recipient nor batch.
    fn choose(&self, movements: &[MovementReply]) -> Vec<Hash> {
        let owed: HashSet<_> = self.owed.iter().map(|row| normal(&row.payment)).collect();
        let (mut same, mut missing) = (Vec::new(), Vec::new());
        for movement in movements.iter().rev() {
            let reference = Nonce::normal_reference(&movement.reference);
            if owed.contains(reference) {
                same.push(movement);
            } else if !self.listed.contains(reference) && !reference.is_empty() {
                missing.push(movement);
            }
        }
        let mut chosen = self.respelled(&missing);
        if !self.is_whole {
            missing.clear();
        }
        for movements in [same, missing] {
            let recent = movements
                .iter()
                .filter(|m| m.time_ms >= self.recent_from_ms);
            chosen.extend(recent.take(MAX_WARNINGS));
        }
        // In the chain's order, so that the node opens each block once.
        chosen.sort_by_key(|movement| movement.seq);
        let mut hashes: Vec<_> = chosen
            .iter()
            .map(|one| one.settles.map_or(one.hash, PaymentId::transaction))
            .collect();
        hashes.dedup();
        hashes
    }

    /// The movements that have a row's sum, and a reference that may be the row's.
    fn respelled<'m>(&self, movements: &[&'m MovementReply]) -> Vec<&'m MovementReply> {
        if movements.is_empty() {
            return Vec::new();
        }
        let mut index = Index::default();
        for (id, movement) in movements.iter().enumerate() {
            index.insert(&movement.reference, id);
        }
        let mut found = Vec::new();
        for row in &self.owed {
            let matches = row.spellings().flat_map(|text| index.matches(text));
            let matches = matches.map(|id| movements[id]);
            found.extend(matches.filter(|m| (m.asset, m.delta.units()) == sum(&row.payment)));
        }
        found
    }

    fn judge(&self, found: &[Found]) -> Repeats {
        let (address, mut repeats) = (self.payer.address, Repeats::default());
        let (mut earlier, mut index, mut missing) = (Vec::new(), Index::default(), HashMap::new());
        for found in found {
            let Some((_, payment)) = Payment::of(&found.body).filter(|(from, _)| *from == address)
            else {
                continue;
            };
            let is_of_batch = (self.batch).has_attempt(address, payment.reference(), &found.body);
            let is_recent = found.time_ms >= self.recent_from_ms;
            let likeness = match is_of_batch {
                // Another run has paid it since the rows were looked up.
                true if self.listed.contains(normal(&payment)) => continue,
                true => Likeness::Rewritten,
                false if is_recent => Likeness::OtherBatch,
                false => continue,
            };
            if is_of_batch && is_recent && self.is_whole {
                // One with a UETR is kept over any other, since it may refuse the row.
                let kept = missing
                    .entry((payment.to(), sum(&payment)))
                    .or_insert(earlier.len());
                if is_uetr(payment.reference()) {
                    *kept = earlier.len();
                }
            }
            index.insert(payment.reference(), earlier.len());
            earlier.push((likeness, payment, found));
        }
        if earlier.is_empty() {
            return repeats;
        }
        for row in &self.owed {
            let content = (row.payment.to(), sum(&row.payment));
            let matches = row.spellings().flat_map(|text| index.matches(text));
            let closest = matches
                .filter(|&id| (earlier[id].1.to(), sum(&earlier[id].1)) == content)
                .map(|id| (earlier[id].0, id))
                .chain(missing.get(&content).map(|&id| (Likeness::Missing, id)))
                .min();
            let Some((likeness, id)) = closest else {
                continue;
            };
            let (_, payment, found) = &earlier[id];
            let problem = Problem::in_row(row.number, explain(likeness, row, payment, found));
            match likeness {
                Likeness::Rewritten => repeats.rewritten.push(problem),
                Likeness::Missing if row.may_have_lost(payment.reference()) => {
                    repeats.rewritten.push(problem)
                }
                Likeness::OtherBatch | Likeness::Missing => repeats.warnings.push(problem),
            }
        }
        repeats
    }
}

fn explain(likeness: Likeness, row: &Row, earlier: &Payment, found: &Found) -> String {
    let [new, old] = [&row.payment, earlier].map(|payment| words::quote(payment.reference()));
    let paid = format!(
        "with the same recipient and amount at {} (transaction {})",
        words::time(found.time_ms / 1_000 * 1_000),
        found.hash
    );
    let verb = match found.body.operations.first() {
        Some(Operation::Queue { .. }) => "queued",
        _ => "paid",
    };
    match likeness {
        Likeness::Rewritten => {
            format!("the reference {new} may be {old} rewritten, which this batch {verb} {paid}")
        }
        Likeness::OtherBatch => format!(
            "{new} may be a repeat: {old} was already {verb} {paid}, under another batch name or none"
        ),
        Likeness::Missing => format!(
            "{new} may be a repeat: this batch already {verb} {old}, which is no longer listed, \
             {paid}"
        ),
    }
}
