//! Fetches an account's movements, and the files that prove things offline.

use std::ops::Range;

use serde::Serialize;

use super::{Answer, Client, Error, Node, Problem, error::lie, expect};
use crate::{
    api::{
        AnchorReply, EpochsReply, EvidenceReply, InclusionsReply, MAX_INCLUSIONS, MAX_PAGE,
        MovementReply, MovementsReply, requests,
    },
    chain::{
        Checkpoint, EvidenceFile, Header, Height, Inclusion, Line, Link, Period, ProofError,
        Receipt, Statement,
    },
    crypto::Hash,
    ledger::{Address, AssetCode},
};

/// The most movements in one statement, which takes about 4 KB for each.
const MAX_STATEMENT_MOVEMENTS: u64 = 100_000;
/// A proof holds its whole transaction, so their size is bounded too. As JSON, each takes about 5 KB,
/// and 1 KB more for each operation.
const MAX_PROOFS_KB: usize = 800_000;

/// A page of an account's history, proved line by line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Movements {
    pub height: Height,
    /// How many movements the account had at that height.
    pub total: u64,
    pub movements: Vec<Line>,
}

/// A proof that holds but for the checkpoint is the caller's problem, and no lie.
fn off_checkpoint(error: ProofError) -> Error {
    Error::Invalid(error.0)
}

impl Client {
    /// Up to `limit` movements, and at most 1,000, that follow number `after_seq`.
    pub async fn movements(
        &self,
        address: Address,
        after_seq: u64,
        limit: usize,
    ) -> Result<Movements, Error> {
        self.ask(|node| async move {
            let reply = self.account_at(node, address).await?;
            let total = reply.account.map_or(0, |account| account.movements);
            let header = reply
                .proof
                .ok_or_else(|| lie("it withheld a proof"))?
                .block
                .header;
            let last = after_seq
                .saturating_add(limit.min(MAX_PAGE) as u64)
                .min(total);
            let history = History {
                node,
                address,
                header: &header,
            };
            let mut movements = Vec::new();
            for inclusion in history
                .inclusions(&history.hashes(after_seq..last).await?)
                .await?
            {
                inclusion.verify(&self.chain_id(), &header)?;
                movements.extend(
                    inclusion
                        .lines(address)
                        .filter(|line| after_seq < line.seq && line.seq <= last),
                );
            }
            let seqs = movements.iter().map(|line| line.seq - 1);
            expect(seqs.eq(after_seq..last), "it left out a movement")?;
            Ok(Movements {
                height: header.height,
                total,
                movements,
            })
        })
        .await
    }

    /// Offline proof of a transaction's outcome, **which may be a failure**. `None` if no node has it in
    /// a block.
    pub async fn receipt(
        &self,
        hash: Hash,
        checkpoint: Option<Checkpoint>,
    ) -> Result<Option<Receipt>, Error> {
        let receipt = self.find(|node| async move {
            node.reach(checkpoint.map(|checkpoint| checkpoint.height))
                .await?;
            let receipt = self
                .receipt_at(node, hash, checkpoint.map(|checkpoint| checkpoint.height))
                .await?;
            self.genesis()
                .map(|genesis| receipt.verify(genesis, None))
                .transpose()?;
            Ok(receipt)
        });
        let receipt = receipt.await?;
        if let Some((receipt, genesis)) = receipt
            .as_ref()
            .zip(self.genesis())
            .filter(|_| checkpoint.is_some())
        {
            receipt
                .verify(genesis, checkpoint)
                .map_err(off_checkpoint)?;
        }
        Ok(receipt)
    }

    /// Offline proof of all that moved in an account at block times within `times_ms`, with what it
    /// proves. Use `0..u64::MAX` for all time.
    pub async fn statement(
        &self,
        address: Address,
        times_ms: Range<u64>,
        checkpoint: Option<Checkpoint>,
    ) -> Result<(Statement, Period), Error> {
        if times_ms.is_empty() {
            return Err(Error::Invalid("the period ends before it starts".into()));
        }
        let (statement, period) = self
            .ask(|node| self.statement_at(node, address, &times_ms, checkpoint))
            .await??;
        if let Some(genesis) = self.genesis() {
            statement
                .anchor
                .verify(genesis, checkpoint)
                .map_err(off_checkpoint)?;
        }
        Ok((statement, period))
    }

    async fn statement_at(
        &self,
        node: &Node,
        address: Address,
        times_ms: &Range<u64>,
        checkpoint: Option<Checkpoint>,
    ) -> Answer<Result<(Statement, Period), Error>> {
        node.reach(checkpoint.map(|checkpoint| checkpoint.height))
            .await?;
        let reply = self.account_at(node, address).await?;
        let Some((account, proof)) = reply.account.zip(reply.proof) else {
            return Ok(Err(Error::Invalid(format!(
                "{address} has no account, so it has no statement"
            ))));
        };
        let (header, total) = (&proof.block.header, account.movements);
        let history = History {
            node,
            address,
            header,
        };
        let start = history.count_before(times_ms.start, 0..total).await?;
        let end = history.count_before(times_ms.end, start..total).await?;
        if end - start > MAX_STATEMENT_MOVEMENTS {
            return Ok(Err(Error::Invalid(format!(
                "the period has {} movements, and a statement holds {MAX_STATEMENT_MOVEMENTS}; ask for shorter periods",
                end - start
            ))));
        }
        let mut unsettled: Vec<_> = account
            .balances
            .iter()
            .filter(|b| b.last_seq > end)
            .map(|b| b.asset)
            .collect();
        let mut hashes = Vec::new();
        let mut note = |movement: MovementReply| {
            if movement.seq > start {
                unsettled.retain(|asset| *asset != movement.asset);
            }
            hashes.push(movement.hash);
            true
        };
        history
            .walk(start.saturating_sub(1)..total.min(end + 1), &mut note)
            .await?;
        hashes.dedup();
        let witnesses = history
            .witnesses(end + 1..total, unsettled, hashes.last())
            .await?;

        let request = requests::GetAnchor {
            height: header.height,
            checkpoint_height: checkpoint.map(|c| c.height),
        };
        let AnchorReply { anchor } = node.call("get_anchor", request).await?;
        expect(anchor.block.header == *header, "it gave another block")?;
        let mut statement = Statement::new(self.chain_id(), address, account, proof.state, anchor);
        let mut run = history.inclusions(&hashes).await?.into_iter();
        statement.before = if start > 0 { run.next() } else { None };
        statement.after = if end < total { run.next_back() } else { None };
        statement.movements = run.collect();
        statement.witnesses = history.inclusions(&witnesses).await?;

        let period = self.genesis().map_or_else(
            || statement.period(),
            |genesis| statement.verify(genesis, None),
        )?;
        let is_as_asked = period.after_ms.is_none_or(|time| time < times_ms.start)
            && period.before_ms.is_none_or(|time| time >= times_ms.end)
            && period
                .movements
                .iter()
                .all(|line| times_ms.contains(&line.time_ms));
        expect(is_as_asked, "it gave a statement of another period")?;
        Ok(Ok((statement, period)))
    }

    /// The proofs of double voting that any of the nodes holds, since a culprit would hide its own.
    pub async fn evidence(&self) -> Result<Vec<EvidenceFile>, Error> {
        let mut all = self.ask(|node| self.evidence_at(node)).await?;
        for node in self.candidates().into_iter().skip(1) {
            for file in self
                .ask_node(node, self.evidence_at(node))
                .await
                .unwrap_or_default()
            {
                if !all.iter().any(|known| known.evidence == file.evidence) {
                    all.push(file);
                }
            }
        }
        Ok(all)
    }

    async fn evidence_at(&self, node: &Node) -> Answer<Vec<EvidenceFile>> {
        let EvidenceReply { evidence } = node.call("get_evidence", requests::Nothing {}).await?;
        let (mut links, mut files) = (Vec::<Link>::new(), Vec::new());
        for evidence in evidence {
            while (links.len() as u64) < evidence.epoch {
                let from_epoch = links.len() as u64;
                let page: EpochsReply = node
                    .call("get_epochs", requests::GetEpochs { from_epoch })
                    .await?;
                let last = page
                    .links
                    .last()
                    .filter(|last| last.block.header.epoch >= from_epoch);
                self.accept(
                    node,
                    &last.ok_or_else(|| lie("it cannot prove an epoch"))?.block,
                )
                .await?;
                links.extend(page.links);
            }
            let way = links[..evidence.epoch as usize].to_vec();
            let file = EvidenceFile::new(self.chain_id(), evidence, way);
            self.genesis()
                .map(|genesis| file.verify(genesis))
                .transpose()?;
            files.push(file);
        }
        Ok(files)
    }
}

/// One node's unproved word on an account up to a header: only a guide to which proofs to fetch.
/// A range here counts movements from 0, so `a..b` is those with `seq` from `a + 1` to `b`.
struct History<'a> {
    node: &'a Node,
    address: Address,
    header: &'a Header,
}

impl History<'_> {
    /// Visits each movement, for as long as `visit` says to go on.
    async fn walk(
        &self,
        mut range: Range<u64>,
        mut visit: impl FnMut(MovementReply) -> bool,
    ) -> Answer<()> {
        while !range.is_empty() {
            let limit = (range.end - range.start).min(MAX_PAGE as u64) as usize;
            let (address, min_height) = (self.address, Some(self.header.height));
            let request = requests::GetMovements {
                address,
                after_seq: range.start,
                limit: Some(limit),
                min_height,
            };
            let page: MovementsReply = self.node.call("get_movements", request).await?;
            expect(
                (1..=limit).contains(&page.movements.len()),
                "it left out a movement",
            )?;
            for movement in page.movements {
                range.start += 1;
                expect(movement.seq == range.start, "it left out a movement")?;
                if !visit(movement) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    async fn hashes(&self, range: Range<u64>) -> Answer<Vec<Hash>> {
        let mut hashes = Vec::new();
        let note = |movement: MovementReply| {
            hashes.push(movement.hash);
            true
        };
        self.walk(range, note).await?;
        hashes.dedup();
        Ok(hashes)
    }

    /// How many movements are earlier than a time, given that the answer is in `range` or at its end.
    async fn count_before(&self, time_ms: u64, mut range: Range<u64>) -> Answer<u64> {
        if time_ms > self.header.time_ms {
            return Ok(range.end);
        }
        while time_ms > 0 && !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            let narrow = |movement: MovementReply| {
                range = if movement.time_ms < time_ms {
                    middle + 1..range.end
                } else {
                    range.start..middle
                };
                false
            };
            self.walk(middle..middle + 1, narrow).await?;
        }
        Ok(range.start)
    }

    /// The first transaction in `range` for each asset, but for `held`, which the statement has anyway.
    async fn witnesses(
        &self,
        range: Range<u64>,
        mut assets: Vec<AssetCode>,
        held: Option<&Hash>,
    ) -> Answer<Vec<Hash>> {
        let mut hashes = Vec::new();
        if !assets.is_empty() {
            let note = |movement: MovementReply| {
                if assets.contains(&movement.asset) && held != Some(&movement.hash) {
                    hashes.push(movement.hash);
                }
                assets.retain(|asset| *asset != movement.asset);
                !assets.is_empty()
            };
            self.walk(range, note).await?;
        }
        hashes.dedup();
        Ok(hashes)
    }

    async fn inclusions(&self, hashes: &[Hash]) -> Answer<Vec<Inclusion>> {
        let (mut all, mut size_kb) = (Vec::new(), 0);
        while all.len() < hashes.len() {
            let hashes: Vec<_> = hashes[all.len()..]
                .iter()
                .copied()
                .take(MAX_INCLUSIONS)
                .collect();
            let asked = hashes.len();
            let request = requests::GetInclusions {
                hashes,
                anchor_height: self.header.height,
            };
            let InclusionsReply { inclusions } = self.node.call("get_inclusions", request).await?;
            expect(
                (1..=asked).contains(&inclusions.len()),
                "it cannot prove a movement",
            )?;
            size_kb += inclusions
                .iter()
                .map(|each| 5 + each.transaction.operations.len())
                .sum::<usize>();
            if size_kb > MAX_PROOFS_KB {
                let cause = format!(
                    "has over {} MB of proofs for that; ask for less at a time",
                    MAX_PROOFS_KB / 1_000
                );
                return Err(Problem::Unavailable(cause));
            }
            all.extend(inclusions);
        }
        Ok(all)
    }
}
