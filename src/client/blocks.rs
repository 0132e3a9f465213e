//! Reads whole blocks, one at a time or as they come, each checked against its certificate.

use jsonrpsee::{core::client::Subscription, ws_client::WsClient};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::{
    Answer, Client, Error, Node, Problem, Url, ensure_honest,
    error::lie,
    lock,
    node::{REQUEST_TIMEOUT, unreadable},
};
use crate::{
    api::{BlockReply, Entry, RawBlockReply, RawEntry, Status, requests},
    chain::{Block, Height},
    crypto::{Hash, merkle},
    encoding::encode,
    ledger::Transaction,
};

impl Client {
    /// One node's diagnosis. Its head is verified; the rest is that node's word.
    pub async fn status(&self) -> Result<Status, Error> {
        self.ask(|node| async move {
            let status: Status = node.call("status", requests::Nothing {}).await?;
            node.wait_for_height(Some(status.height)).await?;
            let head = match self.header_at(node, Some(status.height)).await {
                Err(Problem::NotFound(_)) => {
                    return Err(lie("it claims a height whose block it lacks"));
                }
                head => head?,
            };
            let proved = (head.hash, head.header.state_root, head.header.time_ms);
            let reported = (status.block_hash, status.state_root, status.time_ms);
            ensure_honest(
                reported == proved,
                "the head in its status is not the certified one",
            )?;
            Ok(status)
        })
        .await
    }

    /// The block at a height, or a node's latest, with its transactions. `None` if no node has it.
    /// A transaction from a later release is listed too: see [`Entry::is_too_new`].
    pub async fn block(&self, height: Option<Height>) -> Result<Option<BlockReply>, Error> {
        self.find(|node| async move {
            let floor = self.min_height().filter(|_| height.is_none());
            node.wait_for_height(floor).await?;
            let block = self.block_at(node, height).await?;
            ensure_honest(
                Some(block.header.height) >= floor,
                "it passed off an old block as its latest",
            )?;
            Ok(self.decode(block))
        })
        .await
    }

    /// Every block from `from_height` on, in order and with no gap, whichever nodes come and go.
    pub fn subscribe(&self, from_height: Height) -> Blocks {
        Blocks {
            client: self.clone(),
            height: from_height,
            feed: None,
        }
    }

    /// A verified header and its certificate, with no transactions.
    pub(super) async fn header_at(
        &self,
        node: &Node,
        height: Option<Height>,
    ) -> Answer<RawBlockReply> {
        let request = requests::GetBlock {
            height,
            transactions: false,
            raw: false,
        };
        let block = node.call("get_block", request).await?;
        check_height(&block, height)?;
        self.check_header(node, &block).await?;
        Ok(block)
    }

    /// A verified block, with nothing in it decoded.
    pub(super) async fn block_at(
        &self,
        node: &Node,
        height: Option<Height>,
    ) -> Answer<RawBlockReply> {
        let block = self.certified_block(node, height).await?;
        let first_of = |block: &RawBlockReply| block.transactions.first().map(|first| first.hash);
        let (mut header, mut first) = (block.header.clone(), first_of(&block));
        // An empty block has no receipt, so the next block vouches for it. An epoch's last is never
        // empty.
        while first.is_none()
            && header.height > Height(0)
            && lock(&self.0.progress).later_end(&header).is_some()
        {
            let next = self
                .certified_block(node, Some(header.height.next()))
                .await?;
            ensure_honest(
                next.header.parent == header.hash(),
                "its blocks do not follow each other",
            )?;
            (first, header) = (first_of(&next), next.header);
        }
        if let Some(first) = first {
            self.confirm_if_old(node, &header, first).await?;
        }
        Ok(block)
    }

    /// A block that its own epoch's validators have certified.
    async fn certified_block(&self, node: &Node, height: Option<Height>) -> Answer<RawBlockReply> {
        let request = |raw| requests::GetBlock {
            height,
            transactions: true,
            raw,
        };
        // A refusal is not remembered, since the node may be upgraded while this client lives.
        let block = match node.call("get_block", request(true)).await {
            Err(Problem::InvalidParams(_)) => {
                let decoded = node.call("get_block", request(false)).await?;
                encode_again(&self.chain_id(), decoded)?
            }
            block => block?,
        };
        check_height(&block, height)?;
        check_transactions(&block)?;
        self.check_header(node, &block).await?;
        Ok(block)
    }

    fn decode(&self, block: RawBlockReply) -> BlockReply {
        let decode = |raw| Entry::decode(&self.chain_id(), block.header.height, raw);
        BlockReply {
            transactions: block.transactions.iter().map(decode).collect(),
            hash: block.hash,
            header: block.header,
            certificate: block.certificate,
        }
    }

    async fn check_header(&self, node: &Node, block: &RawBlockReply) -> Answer<()> {
        ensure_honest(
            block.hash == block.header.hash(),
            "a block's hash is not its header's",
        )?;
        let certified = block.certified();
        self.verify_certified(node, &certified).await?;
        let progress = lock(&self.0.progress);
        let Some(trust) = progress.trust() else {
            return Ok(());
        };
        let signatures = certified
            .certificate
            .iter()
            .flat_map(|certificate| &certificate.signatures);
        let names =
            signatures.map(|signed| trust.validators(block.header.epoch)?.name_of(&signed.key));
        let certificate = &block.certificate;
        let agree = certificate.signers.len() == certificate.signatures.len()
            && names.eq(certificate.signers.iter().map(Some));
        ensure_honest(agree, "it misnamed a block's signers")
    }
}

fn check_height(block: &RawBlockReply, asked: Option<Height>) -> Answer<()> {
    let is_as_asked = asked.is_none_or(|height| height == block.header.height);
    ensure_honest(is_as_asked, "it gave another block")
}

/// Recovers the bytes of a block from release 0.1.0, which gives blocks only decoded. That release
/// has no operation and no reason that this one lacks.
fn encode_again(chain_id: &Hash, block: BlockReply) -> Answer<RawBlockReply> {
    let mut transactions = Vec::new();
    for entry in block.transactions {
        let parts = (entry.transaction, entry.signatures, entry.outcome);
        let (Some(body), Some(signatures), Some(outcome)) = parts else {
            return Err(lie("it left out part of a block"));
        };
        let signatures = signatures
            .iter()
            .map(|signed| (signed.key, signed.signature));
        let transaction = Transaction::new(chain_id, body, signatures.collect())
            .map_err(|_| lie("a block that it gave holds a malformed transaction"))?;
        transactions.push(RawEntry {
            hash: transaction.hash(),
            transaction_bytes: transaction.bytes().clone(),
            outcome_bytes: encode(&outcome).into(),
        });
    }
    Ok(RawBlockReply {
        hash: block.hash,
        header: block.header,
        transactions,
        certificate: block.certificate,
    })
}

/// Ties the entries to the header: their bytes by the body hash, and their hashes and outcomes by
/// the results root.
fn check_transactions(block: &RawBlockReply) -> Answer<()> {
    let entries = block.transactions.iter();
    let (bodies, leaves): (Vec<_>, Vec<_>) = entries
        .map(|raw| (raw.transaction_bytes.clone(), raw.result_leaf()))
        .unzip();
    let header = &block.header;
    let holds = Block::body_hash(&bodies) == header.body_hash
        && merkle::root(&leaves) == header.results_root;
    ensure_honest(
        holds,
        &format!(
            "the transactions or outcomes that it gave are not those of block {}",
            header.height
        ),
    )
}

/// A subscription to verified blocks.
pub struct Blocks {
    client: Client,
    height: Height,
    feed: Option<Feed>,
}

struct Feed {
    url: Url,
    blocks: Subscription<Box<RawValue>>,
    /// False with a node of release 0.1.0.
    is_raw: bool,
    has_delivered: bool,
    _socket: WsClient,
}

impl Blocks {
    /// Waits for the next block. After an error, or if the wait is cancelled, calling it again goes
    /// on from the same height.
    pub async fn next(&mut self) -> Result<BlockReply, Error> {
        let client = &self.client;
        let mut faults = Vec::new();
        loop {
            let mut feed = match self.feed.take() {
                Some(feed) => feed,
                None => client.ask(|node| Feed::open(node, self.height)).await?,
            };
            let Some(node) = client
                .candidates()
                .into_iter()
                .find(|node| node.url == feed.url)
            else {
                continue;
            };
            match client
                .ask_node(node, feed.next(client, node, self.height))
                .await
            {
                Ok(Some(block)) => {
                    (self.height, self.feed) = (self.height.next(), Some(feed));
                    return Ok(block);
                }
                // The chain may be idle, or this node may be keeping blocks back.
                Ok(None) => client.fail_over(node),
                Err(fault) if faults.len() < client.0.nodes.len() => faults.push(fault),
                Err(_) => return Err(Error::from_faults(faults)),
            }
        }
    }
}

impl Feed {
    async fn open(node: &Node, height: Height) -> Answer<Self> {
        let request = |raw| requests::SubscribeBlocks {
            from_height: Some(height),
            transactions: true,
            raw,
        };
        let (is_raw, (_socket, blocks)) = match node.subscribe(request(true)).await {
            Err(Problem::InvalidParams(_)) => (false, node.subscribe(request(false)).await?),
            subscription => (true, subscription?),
        };
        Ok(Self {
            url: node.url.clone(),
            blocks,
            is_raw,
            has_delivered: false,
            _socket,
        })
    }

    /// `None` if the subscription should be made afresh.
    async fn next(
        &mut self,
        client: &Client,
        node: &Node,
        height: Height,
    ) -> Answer<Option<BlockReply>> {
        let json = match timeout(REQUEST_TIMEOUT, self.blocks.next()).await {
            Err(_) => return Ok(None),
            Ok(None) if self.has_delivered => return Ok(None),
            Ok(None) => return Err(Problem::Unavailable("closed the subscription".into())),
            Ok(Some(json)) => json.map_err(|error| unreadable(&error))?,
        };
        let block: RawBlockReply = if self.is_raw {
            parse(&json)?
        } else {
            encode_again(&client.chain_id(), parse(&json)?)?
        };
        if block.header.height != height {
            // A reader that falls behind loses blocks at this end, but never the first.
            return ensure_honest(self.has_delivered, "it skipped a block").map(|()| None);
        }
        check_transactions(&block)?;
        client.check_header(node, &block).await?;
        self.has_delivered = true;
        Ok(Some(client.decode(block)))
    }
}

fn parse<T: DeserializeOwned>(json: &RawValue) -> Answer<T> {
    serde_json::from_str(json.get()).map_err(|error| unreadable(&error))
}
