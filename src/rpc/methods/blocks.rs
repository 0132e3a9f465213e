//! Stored blocks as clients see them: one by its height, or all in order.

use std::sync::Arc;

use jsonrpsee::{
    PendingSubscriptionSink,
    core::SubscriptionResult,
    types::{ErrorObjectOwned, Params},
};
use serde_json::value::RawValue;
use tokio::sync::watch::error::RecvError;

use super::{
    Answer, Backend, Fault,
    opened::{Opened, lock},
    parse,
};
use crate::{
    api::{
        BlockReply, CertificateReply, Entry,
        requests::{GetBlock, SubscribeBlocks},
    },
    chain::{Certified, Head, Height, ValidatorSet, View},
    rpc::Outbox,
    storage::Position,
};

impl Backend {
    pub(super) fn open(&self, height: Height) -> Answer<Arc<Opened>> {
        if let Some(opened) = lock(&self.blocks.opened).get(&height) {
            return Ok(opened.clone());
        }
        let stored = self.node.chain.stored(height)?;
        let opened = Arc::new(Opened::new(stored, self.node.genesis.chain_id()));
        lock(&self.blocks.opened).insert(height, opened.clone());
        Ok(opened)
    }

    pub(super) fn entry_at(&self, position: Position) -> Answer<Entry> {
        self.open(position.height)?.entry(position.index.into())
    }

    pub(super) fn certified(&self, head: &Head, height: Height) -> Answer<Certified> {
        if height > head.height() {
            return Err(Fault::not_found(format!(
                "there is no block {height} here; the latest is {}",
                head.height()
            )));
        }
        Ok(self.node.chain.certified(height)?)
    }

    /// Of an epoch that has begun.
    pub(super) fn validators(&self, epoch: u64) -> Answer<ValidatorSet> {
        Ok(match epoch.checked_sub(1) {
            Some(before) => self.node.chain.epoch_end(before)?.next_validators,
            None => self.node.genesis.validators().clone(),
        })
    }

    fn block(&self, head: &Head, height: Height, with_transactions: bool) -> Answer<BlockReply> {
        let Certified {
            header,
            certificate,
        } = self.certified(head, height)?;
        let (view, signatures) =
            certificate.map_or((View(0), Vec::new()), |c| (c.view, c.signatures));
        let validators = self.validators(header.epoch)?;
        let signers = signatures
            .iter()
            .filter_map(|signed| validators.name_of(&signed.key).cloned())
            .collect();
        let mut transactions = Vec::new();
        if with_transactions && header.transaction_count > 0 {
            let opened = self.open(height)?;
            transactions = (0..opened.stored.outcomes.len())
                .map(|i| opened.entry(i))
                .collect::<Answer<_>>()?;
        }
        let certificate = CertificateReply {
            view,
            signers,
            signatures,
        };
        Ok(BlockReply {
            hash: header.hash(),
            header,
            transactions,
            certificate,
        })
    }
}

pub(super) async fn block(backend: Arc<Backend>, request: GetBlock) -> Answer<BlockReply> {
    let GetBlock {
        height,
        transactions,
    } = request;
    backend
        .read_blocks(move |backend, head| {
            backend.block(head, height.unwrap_or(head.height()), transactions)
        })
        .await
}

async fn notice(
    backend: &Arc<Backend>,
    key @ (height, transactions): (Height, bool),
) -> Answer<Arc<RawValue>> {
    let cached = move |backend: &Backend| lock(&backend.blocks.notices).get(&key).cloned();
    if let Some(notice) = cached(backend) {
        return Ok(notice);
    }
    let make = move |backend: &Backend, head: &Head| {
        // Another subscriber may have made it while this one waited its turn.
        cached(backend).map_or_else(
            || {
                let notice: Arc<RawValue> = backend
                    .json(&backend.block(head, height, transactions)?)?
                    .into();
                lock(&backend.blocks.notices).insert(key, notice.clone());
                Ok(notice)
            },
            Ok,
        )
    };
    backend.read_blocks(make).await
}

/// Each subscriber reads the stored chain at its own pace, so a slow one holds nothing up and misses nothing.
pub(super) async fn subscribe(
    backend: Arc<Backend>,
    params: Params<'static>,
    pending: PendingSubscriptionSink,
    outbox: Outbox,
) -> SubscriptionResult {
    let request: SubscribeBlocks = match parse(&params) {
        Ok(request) => request,
        Err(fault) => {
            pending.reject(fault).await;
            return Ok(());
        }
    };
    let mut height = request
        .from_height
        .unwrap_or(backend.head().height().next());
    let (sink, mut head) = (pending.accept().await?, backend.node.head.clone());
    loop {
        let due = async {
            head.wait_for(|head| head.height() >= height)
                .await
                .map(drop)?;
            Ok::<_, RecvError>(outbox.turn().await)
        };
        let turn = tokio::select! {
            () = sink.closed() => return Ok(()),
            turn = due => turn?,
        };
        let notice = notice(&backend, (height, request.transactions))
            .await
            .map_err(ErrorObjectOwned::from)?;
        turn.send(&sink, RawValue::to_owned(&notice)).await?;
        height = height.next();
    }
}
