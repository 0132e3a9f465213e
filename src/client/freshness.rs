//! Keeps answers as new as the nodes allow, and says when they may be old.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};

use super::{Answer, Client, Node, Problem, ensure_honest, error::lie, lock};
use crate::{
    api::{EpochsReply, requests},
    chain::{Anchor, Certified, Header, Height},
    crypto::{Hash, merkle},
};

/// How long to wait for any node's last header. A client also works with no node in reach.
const FIRST_HEADER_TIMEOUT: Duration = Duration::from_secs(2);
/// How much longer the other nodes have, once one has answered.
const OTHER_HEADERS_TIMEOUT: Duration = Duration::from_secs(1);

/// The parts of a receipt that tie its block to its anchor, and that every release can read.
#[derive(Deserialize)]
struct Ancestry {
    inclusion: Ancestor,
    anchor: Anchor,
}

#[derive(Deserialize)]
struct Ancestor {
    history: Vec<Hash>,
}

impl Client {
    /// Asks every node for its last header. No older state is accepted afterwards, so a node that
    /// lags behind another is passed over. Whatever else is wrong with a node comes out at the
    /// first question that it is asked. Returns whether any answered.
    pub(super) async fn learn_newest_header(&self) -> bool {
        let header = |node| async move {
            // Without a genesis, only its word shows that it is on this chain.
            if self.genesis().is_none() {
                self.identify(node).await?;
            }
            self.header_at(node, None).await
        };
        let mut headers: FuturesUnordered<_> = self.candidates().into_iter().map(header).collect();
        let (mut deadline, mut is_answered) = (Instant::now() + FIRST_HEADER_TIMEOUT, false);
        while let Ok(Some(answer)) = timeout_at(deadline, headers.next()).await {
            if answer.is_ok() {
                deadline = deadline.min(Instant::now() + OTHER_HEADERS_TIMEOUT);
                is_answered = true;
            }
        }
        is_answered
    }

    /// The height of the newest header so far.
    pub(crate) fn height(&self) -> Height {
        lock(&self.0.progress).newest().height
    }

    /// Why the answers may be old, if the node that gave the last one admitted as much when it was
    /// first asked.
    pub(crate) fn staleness(&self) -> Option<String> {
        let node = *self.candidates().first()?;
        let (name, cause) = (node.name.get()?, node.staleness.get()?);
        Some(format!("{name} at {} {cause}", node.url))
    }

    /// Checks a header's certificate, first following any epochs that have passed. Every other
    /// check ties an answer to such a header, so this is the only step that a client without a
    /// genesis skips.
    pub(super) async fn verify_certified(&self, node: &Node, block: &Certified) -> Answer<()> {
        let missing_epoch = || lock(&self.0.progress).missing_epoch(&block.header);
        while let Some(from_epoch) = missing_epoch() {
            let reply: EpochsReply = node
                .call("get_epochs", requests::GetEpochs { from_epoch })
                .await?;
            for link in &reply.links {
                lock(&self.0.progress).follow(link)?;
            }
            ensure_honest(
                missing_epoch() != Some(from_epoch),
                "it cannot prove the epoch of a header",
            )?;
        }
        Ok(lock(&self.0.progress).accept(block)?)
    }

    /// As [`Self::verify_certified`], for the header that vouches for a past transaction. It may be
    /// old, but not from within an epoch that had ended by `floor`, the height known when asking.
    pub(super) async fn verify_anchor(
        &self,
        node: &Node,
        block: &Certified,
        floor: Option<Height>,
    ) -> Answer<()> {
        self.verify_certified(node, block).await?;
        match lock(&self.0.progress).later_end(&block.header) {
            Some(end) if Some(end) <= floor => Err(Problem::Unavailable(format!(
                "is behind: its proof rests on the validators of epoch {}, which ended with block \
                 {end}",
                block.header.epoch
            ))),
            _ => Ok(()),
        }
    }

    /// Has the present validators vouch for a block of an epoch that has ended, through the receipt
    /// of one of its transactions. Its own certificate is no longer enough.
    pub(super) async fn confirm_if_old(
        &self,
        node: &Node,
        header: &Header,
        transaction: Hash,
    ) -> Answer<()> {
        #[derive(Deserialize)]
        struct Reply {
            receipt: Ancestry,
        }
        if lock(&self.0.progress).later_end(header).is_none() {
            return Ok(());
        }
        let floor = self.min_height();
        let request = requests::GetReceipt {
            hash: transaction,
            checkpoint_height: None,
        };
        let Reply { receipt } = match node.call("get_receipt", request).await {
            Err(Problem::NotFound(_)) => return Err(lie("it cannot prove a block that it gave")),
            reply => reply?,
        };
        let anchor = &receipt.anchor.block;
        self.verify_anchor(node, anchor, floor).await?;
        let root = merkle::root_from_path(
            header.hash().leaf(),
            header.height.0,
            anchor.header.height.0,
            &receipt.inclusion.history,
        );
        ensure_honest(
            root == Some(anchor.header.history_root),
            "a block that it gave is not in the certified history",
        )
    }
}
