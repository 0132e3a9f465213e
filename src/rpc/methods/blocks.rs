//! Stored blocks as clients see them: one by its height, or all in order.

use std::sync::Arc;

use jsonrpsee::{
    PendingSubscriptionSink,
    core::SubscriptionResult,
    types::{ErrorObjectOwned, Params},
};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::watch::error::RecvError;

use super::{
    Answer, Backend, Fault,
    opened::{Form, Opened, lock},
    parse,
};
use crate::{
    api::{
        BlockReply, CertificateReply, Entry, RawBlockReply,
        requests::{GetBlock, SubscribeBlocks},
    },
    chain::{Certified, Head, Header, Height, ValidatorSet, View},
    rpc::Outbox,
    storage::Position,
};

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum AnyBlockReply {
    Decoded(BlockReply),
    Raw(RawBlockReply),
}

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

    fn block(&self, head: &Head, height: Height, form: Form) -> Answer<AnyBlockReply> {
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
        let certificate = CertificateReply {
            view,
            signers,
            signatures,
        };
        let hash = header.hash();
        let transactions = match form {
            Form::Omitted => Vec::new(),
            Form::Decoded => self.entries(&header, Opened::entry)?,
            Form::Raw => {
                return Ok(AnyBlockReply::Raw(RawBlockReply {
                    transactions: self.entries(&header, Opened::raw_entry)?,
                    hash,
                    header,
                    certificate,
                }));
            }
        };
        Ok(AnyBlockReply::Decoded(BlockReply {
            hash,
            header,
            transactions,
            certificate,
        }))
    }

    fn entries<T>(
        &self,
        header: &Header,
        entry: fn(&Opened, usize) -> Answer<T>,
    ) -> Answer<Vec<T>> {
        if header.transaction_count == 0 {
            return Ok(Vec::new());
        }
        let opened = self.open(header.height)?;
        (0..opened.stored.outcomes.len())
            .map(|index| entry(&opened, index))
            .collect()
    }
}

pub(super) async fn block(backend: Arc<Backend>, request: GetBlock) -> Answer<AnyBlockReply> {
    let form = Form::requested(request.transactions, request.raw);
    let read = move |backend: &Backend, head: &Head| {
        backend.block(head, request.height.unwrap_or(head.height()), form)
    };
    backend.read_blocks(read).await
}

async fn notification(backend: &Arc<Backend>, height: Height, form: Form) -> Answer<Arc<RawValue>> {
    let key = (height, form);
    let cached = move |backend: &Backend| lock(&backend.blocks.notifications).get(&key).cloned();
    if let Some(json) = cached(backend) {
        return Ok(json);
    }
    let make = move |backend: &Backend, head: &Head| {
        // Another subscriber may have made it while this one waited its turn.
        if let Some(json) = cached(backend) {
            return Ok(json);
        }
        let json: Arc<RawValue> = backend.json(&backend.block(head, height, form)?)?.into();
        lock(&backend.blocks.notifications).insert(key, json.clone());
        Ok(json)
    };
    backend.read_blocks(make).await
}

/// Each subscriber reads the stored chain at its own pace, so a slow one holds nothing up and
/// misses nothing.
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
    let form = Form::requested(request.transactions, request.raw);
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
        let json = notification(&backend, height, form)
            .await
            .map_err(ErrorObjectOwned::from)?;
        turn.send(&sink, RawValue::to_owned(&json)).await?;
        height = height.next();
    }
}
