//! Fetches an account's movements, and the files that prove things offline.

use std::ops::Range;

use serde::Serialize;

use super::{
    Answer, Client, Error, Node, ensure_honest,
    error::lie,
    lock,
    pages::{History, Place, Proof},
};
use crate::{
    api::{AnchorReply, EpochsReply, EvidenceReply, MAX_PAGE, MovementReply, requests},
    chain::{
        Anchor, Certified, Checkpoint, EvidenceFile, Header, Height, Line, Link, Period,
        ProofError, Receipt, Statement,
    },
    crypto::Hash,
    ledger::{Address, Movement, PaymentId},
};

/// The most movements in one statement, which takes about 4 KB for each.
const MAX_STATEMENT_MOVEMENTS: u64 = 100_000;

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
    /// Up to `limit` movements, and at most 1,000, that follow number `after_seq`. One that an
    /// operation from a later release made has no counterparty and no reference.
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
            for proof in history
                .proofs(&history.hashes(after_seq..last).await?)
                .await?
            {
                let lines = match proof {
                    Proof::Readable(inclusion) => {
                        inclusion.verify(&self.chain_id(), &header)?;
                        inclusion.lines(address).collect()
                    }
                    Proof::Unreadable(place, problem) => {
                        let lines = self.lines_of_unknown_operations(node, address, place);
                        lines.await?.ok_or(problem)?
                    }
                };
                let is_asked_for = |line: &Line| after_seq < line.seq && line.seq <= last;
                movements.extend(lines.into_iter().filter(is_asked_for));
            }
            let seqs = movements.iter().map(|line| line.seq - 1);
            ensure_honest(seqs.eq(after_seq..last), "it left out a movement")?;
            Ok(Movements {
                height: header.height,
                total,
                movements,
            })
        })
        .await
    }

    /// What a transaction moved in an account, proved by its whole block. `None` unless it is the
    /// operations, and only those, that this version cannot decode.
    async fn lines_of_unknown_operations(
        &self,
        node: &Node,
        address: Address,
        place: Place,
    ) -> Answer<Option<Vec<Line>>> {
        let (hash, height) = (place.hash, place.header.height);
        let (entry, time_ms) = self.entry_in_block(node, height, hash).await?;
        let (None, Some(outcome)) = (entry.transaction, entry.outcome) else {
            return Ok(None);
        };
        let line = |movement: Movement| Line {
            seq: movement.seq,
            height,
            time_ms,
            hash,
            asset: movement.asset,
            delta: movement.delta,
            balance_after: movement.balance_after,
            counterparty: None,
            reference: String::new(),
            payment: PaymentId::new(hash, movement.operation),
        };
        let movements = outcome.movements.into_iter();
        let own = movements.filter(|movement| movement.account == address);
        Ok(Some(own.map(line).collect()))
    }

    /// Offline proof of a transaction's outcome, **which may be a failure**. `None` if no node has
    /// it in a block.
    pub async fn receipt(
        &self,
        hash: Hash,
        checkpoint: Option<Checkpoint>,
    ) -> Result<Option<Receipt>, Error> {
        let receipt = self.find(|node| async move {
            node.wait_for_height(checkpoint.map(|checkpoint| checkpoint.height))
                .await?;
            let receipt = self
                .receipt_at(node, hash, checkpoint.map(|checkpoint| checkpoint.height))
                .await?;
            if let Some(genesis) = self.genesis() {
                receipt.verify(genesis, None)?;
            }
            Ok(receipt)
        });
        let receipt = receipt.await?;
        if let (Some(receipt), Some(genesis), Some(_)) = (&receipt, self.genesis(), checkpoint) {
            receipt
                .verify(genesis, checkpoint)
                .map_err(off_checkpoint)?;
        }
        Ok(receipt)
    }

    /// Offline proof of all that moved in an account at block times within `times_ms`, with what it
    /// proves. Use `0..u64::MAX` for all time. **The chain may not have reached the end of the
    /// period**: see [`Period::reaches`].
    pub async fn statement(
        &self,
        address: Address,
        times_ms: Range<u64>,
        checkpoint: Option<Checkpoint>,
    ) -> Result<(Statement, Period), Error> {
        if times_ms.is_empty() {
            return Err(Error::Invalid("the period ends before it starts".into()));
        }
        // Another node may have more of the period than the client has seen.
        if self.0.nodes.len() > 1 && lock(&self.0.progress).newest().time_ms < times_ms.end {
            self.learn_newest_header().await;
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
        node.wait_for_height(checkpoint.map(|checkpoint| checkpoint.height))
            .await?;
        let reply = self.account_at(node, address).await?;
        let Some((account, proof)) = reply.account.zip(reply.proof) else {
            return Ok(Err(Error::Invalid(format!(
                "{address} has no account at block {}, so it has no statement",
                reply.height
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
        let mut moved_later: Vec<_> = account
            .balances
            .iter()
            .filter(|b| b.last_seq > end)
            .map(|b| b.asset)
            .collect();
        let mut hashes = Vec::new();
        let mut note = |movement: MovementReply| {
            if movement.seq > start {
                moved_later.retain(|asset| *asset != movement.asset);
            }
            hashes.push(movement.hash);
            true
        };
        history
            .walk(start.saturating_sub(1)..total.min(end + 1), &mut note)
            .await?;
        hashes.dedup();
        let witnesses = history
            .witnesses(end + 1..total, moved_later, hashes.last())
            .await?;

        let anchor = self.anchor_at(node, header, checkpoint).await?;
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
        ensure_honest(is_as_asked, "it gave a statement of another period")?;
        Ok(Ok((statement, period)))
    }

    /// The way from the genesis to a header that this client has verified.
    pub(crate) async fn anchor(&self, block: &Certified) -> Result<Anchor, Error> {
        self.ask(|node| self.anchor_at(node, &block.header, None))
            .await
    }

    pub(super) async fn anchor_at(
        &self,
        node: &Node,
        header: &Header,
        checkpoint: Option<Checkpoint>,
    ) -> Answer<Anchor> {
        node.wait_for_height(Some(header.height)).await?;
        let request = requests::GetAnchor {
            height: header.height,
            checkpoint_height: checkpoint.map(|checkpoint| checkpoint.height),
        };
        let AnchorReply { anchor } = node.call("get_anchor", request).await?;
        ensure_honest(anchor.block.header == *header, "it gave another block")?;
        if let Some(genesis) = self.genesis() {
            anchor.verify(genesis, None)?;
        }
        Ok(anchor)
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
                self.verify_certified(
                    node,
                    &last.ok_or_else(|| lie("it cannot prove an epoch"))?.block,
                )
                .await?;
                links.extend(page.links);
            }
            let way = links[..evidence.epoch as usize].to_vec();
            let file = EvidenceFile::new(self.chain_id(), evidence, way);
            if let Some(genesis) = self.genesis() {
                file.verify(genesis)?;
            }
            files.push(file);
        }
        Ok(files)
    }
}
