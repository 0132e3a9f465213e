//! Routes what peers send, and the news of their links.

use std::sync::Arc;

use crate::{
    chain::Block,
    consensus::{self, PeerMessage},
    crypto::PublicKey,
    replica::{
        Dialect, Failure, Message, Replica,
        catch_up::{PAGE_BLOCKS, PAGE_BYTES, Wanted},
        statuses,
    },
};

impl Replica {
    pub(in crate::replica) fn on_message(
        &mut self,
        from: PublicKey,
        message: Message,
    ) -> Result<(), Failure> {
        let (context, outbox) = (&mut self.context, &mut self.outbox);
        context.peers.hear(from, context.now);
        if let Some(height) = message.senders_height() {
            context.peers.hint(from, height);
        }
        match message {
            Message::Consensus(message) => {
                self.tell_consensus(from, PeerMessage::Ordering(message))
            }
            Message::Outline(outline) => self.tell_consensus(from, PeerMessage::Outline(outline)),
            Message::Challenge(challenge) => {
                self.tell_consensus(from, PeerMessage::Challenge(challenge))
            }
            Message::Answer(answer) => self.tell_consensus(from, PeerMessage::Answer(answer)),
            Message::Evidence(evidence) => {
                self.tell_consensus(from, PeerMessage::Evidence(evidence))
            }
            Message::Majority(message) => self.tell_consensus(from, PeerMessage::Majority(message)),

            Message::Status(status) => {
                context.peers.on_status(from, status, context.now);
                self.proposer.on_status(context, &self.pool, from, outbox);
            }
            Message::Progress(progress) => {
                self.pool.on_acknowledged(context, from, progress.batch);
                context.peers.on_progress(from, progress, context.now);
                self.proposer.on_status(context, &self.pool, from, outbox);
            }

            Message::Holdings(taken) => self.pool.on_holdings(context, from, taken),
            Message::Overdue(transactions) => self.pool.on_overdue(context, from, transactions)?,
            Message::OverdueNames(names) => {
                self.pool.on_overdue_names(context, from, names, outbox)?
            }
            Message::FetchOverdue(names) => {
                self.pool.on_fetch_overdue(context, from, names, outbox)?
            }
            Message::OverdueParts(transactions) => {
                self.pool.on_overdue_parts(context, from, transactions)?
            }

            Message::Fetch {
                height,
                block: None,
            } => {
                self.server.on_request(
                    from,
                    height,
                    Wanted::Page {
                        count: PAGE_BLOCKS,
                        bytes: PAGE_BYTES,
                    },
                );
            }
            Message::Fetch {
                height,
                block: Some(block),
            } => self.server.on_request(from, height, Wanted::Block(block)),
            Message::FetchRange {
                first,
                count,
                bytes,
            } => {
                self.server.on_request(
                    from,
                    first,
                    Wanted::Page {
                        count: count.into(),
                        bytes: bytes as usize,
                    },
                );
            }
            Message::FetchParts {
                height,
                block,
                positions,
            } => {
                self.server
                    .on_request(from, height, Wanted::Parts(block, positions));
            }

            Message::Parts {
                block,
                transactions,
            } => self.rebuilder.on_parts(from, block, transactions)?,
            Message::Block(block) => self.on_block(from, block)?,
            Message::Page(blocks) => self.catch_up.on_page(context, from, blocks, outbox)?,
        }
        Ok(())
    }

    fn tell_consensus(&mut self, from: PublicKey, message: PeerMessage) {
        self.consult(consensus::Input::Message { from, message });
    }

    fn on_block(&mut self, from: PublicKey, block: Arc<Block>) -> Result<(), Failure> {
        if self.rebuilder.on_whole(&from, &block.hash()) {
            self.on_rebuilt(block);
            return Ok(());
        }
        self.catch_up.on_block(&self.context, from, &block)?;
        self.judge_missing(block);
        Ok(())
    }

    pub(in crate::replica) fn on_link(&mut self, peer: PublicKey, dialect: Option<Dialect>) {
        self.context.peers.on_link(peer, dialect, self.context.now);
        let (context, outbox) = (&self.context, &mut self.outbox);
        self.catch_up.on_link(&peer);
        self.server.on_link(&peer);
        self.pulse.on_link();
        self.pool.on_link(context, peer, dialect);
        if dialect.is_none() {
            // If only the link has failed, the peer learns at once that this node is not gone.
            statuses::gossip(context, outbox);
            return;
        }
        statuses::send(context, &mut self.pool, peer, outbox);
        for evidence in context.consensus.evidence() {
            outbox.send_direct(context, peer, Message::Evidence(Box::new(evidence.clone())));
        }
        if context.is_validator(&peer) {
            self.proposer.on_link(context, &self.pool, peer, outbox);
            self.consult(consensus::Input::Linked(peer));
        }
    }
}
