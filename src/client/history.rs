//! Fetches an account's movements, and the files that prove things offline.

use serde::Serialize;

use super::{
    Answer, Client, Error, Node, ensure_honest,
    error::lie,
    pages::{History, Place, Proof, proofs},
};
use crate::{
    api::{AnchorReply, EpochsReply, EvidenceReply, MAX_PAGE, requests},
    chain::{
        Anchor, Certified, Checkpoint, EvidenceFile, Header, Height, Line, Link, ProofError,
        Receipt,
    },
    crypto::Hash,
    ledger::{Address, Movement, PaymentId, UNKNOWN_KIND},
};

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
pub(super) fn off_checkpoint(error: ProofError) -> Error {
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
            let mut hashes = &history.hashes(after_seq..last).await?[..];
            while !hashes.is_empty() {
                let page = proofs(node, hashes, header.height).await?;
                hashes = &hashes[page.len()..];
                for proof in page {
                    let lines = self.lines_of(proof, &history).await?;
                    let is_asked_for = |line: &Line| after_seq < line.seq && line.seq <= last;
                    movements.extend(lines.into_iter().filter(is_asked_for));
                }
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

    async fn lines_of(&self, proof: Proof, history: &History<'_>) -> Answer<Vec<Line>> {
        match proof {
            Proof::Readable(inclusion) => {
                inclusion.verify(&self.chain_id(), history.header)?;
                Ok(inclusion.lines(history.address).collect())
            }
            Proof::Unreadable(place, problem) => {
                let lines = self.lines_of_unknown_operations(history.node, history.address, place);
                lines.await?.ok_or(problem)
            }
        }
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
            kind: UNKNOWN_KIND.into(),
            memo: String::new(),
            has_text: false,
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
