//! Reads whole blocks, one at a time or as they come, each checked against its certificate.

use jsonrpsee::{core::client::Subscription, ws_client::WsClient};
use tokio::time::timeout;

use super::{
    Answer, Client, Error, Node, Problem,
    error::lie,
    expect, lock,
    node::{PATIENCE, problem},
    outcomes::settled,
};
use crate::{
    api::{BlockReply, Status, requests},
    chain::{Block, Height, result_leaf},
    crypto::{Hash, merkle},
    ledger::Transaction,
};

impl Client {
    /// One node's diagnosis. Its head is verified; the rest is that node's word.
    pub async fn status(&self) -> Result<Status, Error> {
        self.ask(|node| async move {
            let status: Status = node.call("status", requests::Nothing {}).await?;
            node.reach(Some(status.height)).await?;
            let head = match self.block_at(node, Some(status.height), false).await {
                Err(Problem::NotFound(_)) => {
                    return Err(lie("it claims a height whose block it lacks"));
                }
                head => head?,
            };
            let proved = (head.hash, head.header.state_root, head.header.time_ms);
            let told = (status.block_hash, status.state_root, status.time_ms);
            expect(
                told == proved,
                "the head in its status is not the certified one",
            )?;
            Ok(status)
        })
        .await
    }

    /// The block at a height, or a node's latest, with its transactions. `None` if no node has it.
    pub async fn block(&self, height: Option<Height>) -> Result<Option<BlockReply>, Error> {
        self.find(|node| async move {
            let floor = self.min_height().filter(|_| height.is_none());
            node.reach(floor).await?;
            let block = self.block_at(node, height, true).await?;
            expect(
                Some(block.header.height) >= floor,
                "it passed off an old block as its latest",
            )?;
            Ok(block)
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

    pub(super) async fn block_at(
        &self,
        node: &Node,
        height: Option<Height>,
        transactions: bool,
    ) -> Answer<BlockReply> {
        let mut block: BlockReply = node
            .call(
                "get_block",
                requests::GetBlock {
                    height,
                    transactions,
                },
            )
            .await?;
        expect(
            height.is_none_or(|height| height == block.header.height),
            "it gave another block",
        )?;
        if transactions {
            check_transactions(&self.chain_id(), &mut block)?;
        }
        self.check_header(node, &block).await?;
        Ok(block)
    }

    async fn check_header(&self, node: &Node, block: &BlockReply) -> Answer<()> {
        expect(
            block.hash == block.header.hash(),
            "a block's hash is not its header's",
        )?;
        let certified = block.certified();
        self.accept(node, &certified).await?;
        let Some(trust) = &self.0.trust else {
            return Ok(());
        };
        let trust = lock(trust);
        let signatures = certified
            .certificate
            .iter()
            .flat_map(|certificate| &certificate.signatures);
        let names =
            signatures.map(|signed| trust.validators(block.header.epoch)?.name_of(&signed.key));
        let certificate = &block.certificate;
        let agree = certificate.signers.len() == certificate.signatures.len()
            && names.eq(certificate.signers.iter().map(Some));
        expect(agree, "it misnamed a block's signers")
    }
}

/// Ties the entries to the header, and makes each again from the parts that the header covers.
fn check_transactions(chain_id: &Hash, block: &mut BlockReply) -> Answer<()> {
    let (mut bodies, mut leaves) = (Vec::new(), Vec::new());
    for entry in &mut block.transactions {
        let parts = (
            entry.transaction.take(),
            entry.signatures.take(),
            entry.outcome.take(),
        );
        let (Some(body), Some(signatures), Some(outcome)) = parts else {
            return Err(lie("it left out part of a block"));
        };
        let pairs = signatures
            .iter()
            .map(|signed| (signed.key, signed.signature))
            .collect();
        let transaction = Transaction::new(chain_id, body.clone(), pairs)
            .map_err(|_| lie("a block that it gave holds a malformed transaction"))?;
        bodies.push(transaction.bytes().clone());
        leaves.push(result_leaf(&transaction.hash(), &outcome));
        let proved = settled(transaction.hash(), block.header.height, body, outcome);
        expect(
            proved.agrees_with(entry),
            "an entry in a block is not that of its transaction",
        )?;
        *entry = proved;
        entry.signatures = Some(signatures);
    }
    let header = &block.header;
    let holds = Block::body_hash(&bodies) == header.body_hash
        && merkle::root(&leaves) == header.results_root;
    expect(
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
    url: String,
    blocks: Subscription<BlockReply>,
    has_delivered: bool,
    _socket: WsClient,
}

impl Blocks {
    /// Waits for the next block. After an error, or if the wait is cancelled, calling it again goes on
    /// from the same height.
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
                Ok(None) => client.pass_over(node),
                Err(fault) if faults.len() < client.0.nodes.len() => faults.push(fault),
                Err(_) => return Err(Error::Unanswered(faults)),
            }
        }
    }
}

impl Feed {
    async fn open(node: &Node, height: Height) -> Answer<Self> {
        let request = requests::SubscribeBlocks {
            from_height: Some(height),
            transactions: true,
        };
        let (_socket, blocks) = node.subscribe(request).await?;
        Ok(Self {
            url: node.url.clone(),
            blocks,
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
        let mut block = match timeout(PATIENCE, self.blocks.next()).await {
            Err(_) => return Ok(None),
            Ok(None) if self.has_delivered => return Ok(None),
            Ok(None) => return Err(Problem::Unavailable("closed the subscription".into())),
            Ok(Some(block)) => block.map_err(|error| problem(error.into()))?,
        };
        if block.header.height != height {
            // A reader that falls behind loses blocks at this end, but never the first.
            return expect(self.has_delivered, "it skipped a block").map(|()| None);
        }
        check_transactions(&client.chain_id(), &mut block)?;
        client.check_header(node, &block).await?;
        self.has_delivered = true;
        Ok(Some(block))
    }
}
