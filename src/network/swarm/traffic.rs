//! What leaves by the links or by gossip, and what arrives by gossip.

use std::sync::atomic::Ordering::Relaxed;

use libp2p::{
    PeerId,
    gossipsub::{self, MessageAcceptance, MessageId},
};
use tokio::sync::oneshot;

use super::{Chore, Driver};
use crate::{
    crypto::PublicKey,
    encoding::decode,
    network::{
        Arrival, link,
        wire::{self, Frame, PREFIX, Payload},
    },
    replica::Outgoing,
};

impl Driver {
    /// Forwards what an admitted author may gossip, within its rate; transactions only once they are checked.
    pub(super) fn on_gossip(&mut self, id: MessageId, source: PeerId, message: gossipsub::Message) {
        let size = message.data.len();
        let author =
            message.source.and_then(|author| self.entries.get(&author)).map(|entry| entry.peer.clone());
        let author = author.filter(|author| author.may_gossip(size));
        let Some((author, Ok(frame))) = author.map(|author| (author, decode::<Frame>(&message.data))) else {
            return self.judge(&id, &source, false);
        };
        if !frame.payload.may_be_gossiped() {
            return self.judge(&id, &source, false);
        }
        let is_batch = matches!(frame.payload, Payload::Transactions(_));
        let is_wanted = author.hear(&frame) || is_batch;
        let Some(permit) = author.gossip_allowance(frame.payload.lane(), size).filter(|_| is_wanted) else {
            return self.judge(&id, &source, !is_batch);
        };
        let mut arrival = link::arrival(author.contact.borrow().key, frame.payload, permit);
        match &mut arrival {
            Arrival::Transactions(batch) => {
                let (is_sound, verdict) = oneshot::channel();
                batch.is_sound = Some(is_sound);
                self.chores
                    .push(Box::pin(async move { Chore::Judged(id, source, verdict.await == Ok(true)) }));
            }
            Arrival::Input(..) => self.judge(&id, &source, true),
        }
        (self.setup.deliver)(arrival);
    }

    pub(super) fn judge(&mut self, message: &MessageId, source: &PeerId, forward: bool) {
        let verdict = if forward { MessageAcceptance::Accept } else { MessageAcceptance::Ignore };
        self.swarm.behaviour_mut().gossip.report_message_validation_result(message, source, verdict);
    }

    pub(super) fn send(&mut self, outgoing: Vec<Outgoing>) {
        let mut for_all = Vec::new();
        for item in outgoing {
            match item {
                Outgoing::Message { to, gossip, message } => {
                    self.emit(&to, gossip, Payload::Message(message))
                }
                Outgoing::Transactions { to: None, transactions } => for_all.extend(transactions),
                Outgoing::Transactions { to: Some(to), transactions } => {
                    self.spread(&to, false, transactions)
                }
            }
        }
        if !for_all.is_empty() {
            // Gossip costs each receiver several copies, so it is only for a validator with no link.
            let peers = self.entries.values().map(|entry| &entry.peer);
            let validators = peers.filter(|peer| peer.contact.borrow().is_validator);
            let gossip = validators.clone().any(|peer| !peer.is_linked() && peer.is_heard());
            let to: Vec<_> = validators.map(|peer| peer.contact.borrow().key).collect();
            self.spread(&to, gossip, for_all);
        }
    }

    fn spread(&mut self, to: &[PublicKey], gossip: bool, transactions: Vec<bytes::Bytes>) {
        for batch in wire::batches(transactions) {
            self.emit(to, gossip, Payload::Transactions(batch));
        }
    }

    fn emit(&mut self, to: &[PublicKey], gossip: bool, payload: Payload) {
        self.sequence += 1;
        let (lane, counters) = (payload.lane(), &self.setup.counters);
        let frame = Frame { sequence: self.sequence, payload }.encode();
        for entry in to.iter().filter_map(|key| self.entries.get(self.ids.get(key)?)) {
            entry.peer.enqueue(lane, &frame, &counters.lanes[lane as usize]);
        }
        if gossip {
            match self.swarm.behaviour_mut().gossip.publish(self.topic.hash(), &frame[PREFIX..]) {
                Ok(_) => {
                    counters.gossip.messages.fetch_add(1, Relaxed);
                    counters.gossip.bytes.fetch_add(frame.len() as u64, Relaxed);
                }
                Err(gossipsub::PublishError::NoPeersSubscribedToTopic) => {}
                Err(_) => drop(counters.gossip.dropped.fetch_add(1, Relaxed)),
            }
        }
    }
}
