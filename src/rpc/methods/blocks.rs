//! Stored blocks as clients see them: one by its height, or all in order.

use std::{sync::Arc, time::Duration};

use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    Answer, Backend, Caller, Fault, Json, Sink,
    opened::{Form, Opened, lock},
};
use crate::{
    api::{
        BlockReply, CertificateReply, Entry, RawBlockReply, code,
        requests::{GetBlock, RequestBlock, SubscribeBlocks},
    },
    chain::{Certified, Head, Header, Height, ValidatorSet, View},
    storage::Position,
};

/// A subscriber that is at most this far behind gets what is made once for all of them.
const LATEST_BLOCKS: u64 = 2;
/// How long a subscription waits when there is no memory for its next block.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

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

pub(super) async fn block(
    backend: &Arc<Backend>,
    request: GetBlock,
    caller: &mut Caller,
) -> Answer<Json> {
    let form = Form::requested(request.transactions, request.raw);
    let height = request.height.unwrap_or_else(|| backend.head().height());
    read_block(backend, height, form, caller).await
}

async fn read_block(
    backend: &Arc<Backend>,
    height: Height,
    form: Form,
    caller: &mut Caller,
) -> Answer<Json> {
    let read = move |backend: &Backend, head: &Head| backend.block(head, height, form);
    if form == Form::Omitted {
        return backend.read_reply(caller, read).await;
    }
    let _turn = caller.reading_turn().await;
    let _only_one = backend.blocks.whole.lock().await;
    let measure = move |backend: &Backend, head: &Head| {
        if backend.certified(head, height)?.header.transaction_count == 0 {
            return Ok(0);
        }
        Ok(backend.open(height)?.json_bytes())
    };
    caller.reserve(backend.read_blocks(measure).await?)?;
    backend
        .read_blocks(move |backend, head| backend.json(&read(backend, head)?))
        .await
}

async fn notification(
    backend: &Arc<Backend>,
    height: Height,
    form: Form,
    caller: &mut Caller,
) -> Answer<Arc<RawValue>> {
    if height.0 + LATEST_BLOCKS < backend.head().height().0 {
        return Ok(read_block(backend, height, form, caller).await?.into());
    }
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
pub(super) fn subscribe(
    backend: Arc<Backend>,
    request: SubscribeBlocks,
    sink: Sink,
) -> impl Future<Output = Fault> {
    let mut height = request
        .from_height
        .unwrap_or(backend.head().height().next());
    let form = Form::requested(request.transactions, request.raw);
    async move {
        loop {
            match notify(&backend, height, form, &sink).await {
                Ok(()) => height = height.next(),
                Err(Fault::Refused(code::BUSY, _)) => tokio::time::sleep(RETRY_PAUSE).await,
                Err(fault) => return fault,
            }
        }
    }
}

async fn notify(backend: &Arc<Backend>, height: Height, form: Form, sink: &Sink) -> Answer<()> {
    let mut head = backend.node.head.clone();
    let is_due = head.wait_for(|head| head.height() >= height).await.is_ok();
    if !is_due {
        return Err(Fault::stopping());
    }
    let mut turn = sink.turn().await;
    let json = notification(backend, height, form, &mut turn.caller).await?;
    Ok(turn.send(&json)?)
}

/// Has this validator make a block, unless one is already dated `time_ms` or later. Says which.
pub(super) fn request(backend: &Backend, RequestBlock { time_ms }: RequestBlock) -> Answer<bool> {
    let head = backend.node.head.borrow().clone();
    if head.header.time_ms >= time_ms {
        return Ok(false);
    }
    if !head.validators.contains(&backend.node.key) {
        return Err(Fault::not_found(
            "this node is no validator, and so cannot make a block",
        ));
    }
    (backend.node.request_block)();
    Ok(true)
}
