//! What leaves by the links or by gossip, and what arrives by gossip.

use std::{rc::Rc, sync::atomic::Ordering::Relaxed};

use bytes::Bytes;
use libp2p::{
    PeerId,
    gossipsub::{self, MessageAcceptance, MessageId},
};
use tokio::sync::oneshot;

use super::{Chore, Driver};
use crate::{
    crypto::PublicKey,
    encoding::{decode, encode},
    network::{
        Arrival, Certificate,
        link::Link,
        peer::Peer,
        wire::{self, Frame, PREFIX, Payload},
    },
    replica::{BatchNumber, Dialect, Input, Outgoing},
};

impl Driver {
    /// Forwards what an admitted author may gossip, within its rate; transactions only once they
    /// are checked.
    pub(super) fn on_gossip(&mut self, id: MessageId, source: PeerId, message: gossipsub::Message) {
        let size = message.data.len();
        let author = self
            .author_of(&message)
            .filter(|(author, _)| author.may_gossip(size));
        let Some((author, Ok(frame))) =
            author.map(|(author, frame)| (author, decode::<Frame>(frame)))
        else {
            return self.judge(&id, &source, false);
        };
        if !frame.payload.may_be_gossiped(self.setup.protocol) {
            return self.judge(&id, &source, false);
        }
        let is_batch = matches!(frame.payload, Payload::Transactions(_));
        let is_wanted = author.hear(&frame) || is_batch;
        let Some(permit) = author
            .gossip_allowance(frame.payload.lane(Dialect::First), size)
            .filter(|_| is_wanted)
        else {
            return self.judge(&id, &source, !is_batch);
        };
        let mut arrival = frame.payload.arrival(author.contact.borrow().key, permit);
        match &mut arrival {
            Arrival::Transactions(batch) => {
                let (is_sound, verdict) = oneshot::channel();
                batch.is_sound = Some(is_sound);
                self.chores.push(Box::pin(async move {
                    Chore::Judged(id, source, verdict.await == Ok(true))
                }));
            }
            Arrival::Input(..) => self.judge(&id, &source, true),
        }
        (self.setup.deliver)(arrival);
    }

    /// The admitted node that wrote a message, and its frame. One with a transport key puts its
    /// certificate first, since those who need gossip have no link on which to have seen that.
    fn author_of<'a>(&self, message: &'a gossipsub::Message) -> Option<(Rc<Peer>, &'a [u8])> {
        let signer = message.source?;
        if let Some(entry) = self.entries.get(&signer) {
            return Some((entry.peer.clone(), &message.data));
        }
        let (certificate, frame) = message.data.split_at_checked(Certificate::BYTES)?;
        let (node, _) = decode::<Certificate>(certificate)
            .ok()?
            .check(&signer, self.setup.chain_id)?;
        Some((self.entries.get(&node)?.peer.clone(), frame))
    }

    pub(super) fn judge(&mut self, message: &MessageId, source: &PeerId, forward: bool) {
        let verdict = if forward {
            MessageAcceptance::Accept
        } else {
            MessageAcceptance::Ignore
        };
        self.swarm
            .behaviour_mut()
            .gossip
            .report_message_validation_result(message, source, verdict);
    }

    pub(super) fn link(&self, key: &PublicKey) -> Option<Rc<Link>> {
        self.entries
            .get(self.ids.get(key)?)?
            .peer
            .link
            .borrow()
            .clone()
    }

    /// Tells the replica how the links are, unless it has yet to take the last reading.
    pub(super) fn report_gauges(&self) {
        let gauges: Vec<_> = self
            .ids
            .keys()
            .filter_map(|key| Some((*key, self.link(key)?.outbox.gauge())))
            .collect();
        if let Ok(permit) = self.reading.clone().try_acquire_owned()
            && !gauges.is_empty()
        {
            (self.setup.deliver)(Arrival::Input(Input::Gauges(gauges), Some(permit)));
        }
    }

    pub(super) fn send(&mut self, outgoing: Outgoing) {
        match outgoing {
            Outgoing::Message {
                to,
                gossip,
                message,
            } => self.emit(&to, gossip, Payload::Message(message)),
            Outgoing::Transactions {
                to,
                batch: Some(number),
                transactions,
            } => self.spread(to, number, transactions),
            Outgoing::Transactions {
                to,
                batch: None,
                transactions,
            } => self.emit_transactions(&to, false, transactions),
            Outgoing::GossipedTransactions(transactions) => {
                self.emit_transactions(&[], true, transactions)
            }
            Outgoing::Withdraw(block) => {
                self.ids
                    .keys()
                    .filter_map(|key| self.link(key))
                    .for_each(|link| link.outbox.withdraw(block));
            }
        }
    }

    fn spread(&mut self, to: Vec<PublicKey>, number: BatchNumber, transactions: Vec<Bytes>) {
        let knows_numbers = |key: &PublicKey| {
            self.link(key)
                .is_some_and(|link| link.outbox.dialect > Dialect::First)
        };
        let (numbered, unnumbered): (Vec<_>, Vec<_>) = to.into_iter().partition(knows_numbers);
        if !unnumbered.is_empty() {
            self.emit_transactions(&unnumbered, false, transactions.clone());
        }
        self.emit(&numbered, false, Payload::Batch(number, transactions));
    }

    fn emit_transactions(&mut self, to: &[PublicKey], gossip: bool, transactions: Vec<Bytes>) {
        for batch in wire::batches(transactions) {
            self.emit(to, gossip, Payload::Transactions(batch));
        }
    }

    fn emit(&mut self, to: &[PublicKey], gossip: bool, payload: Payload) {
        self.sequence += 1;
        let (frame, counters) = (
            Frame {
                sequence: self.sequence,
                payload,
            },
            &self.setup.counters,
        );
        let (payload, frame) = (&frame.payload, frame.encode());
        // The link may have been replaced by one in another dialect since the replica chose the
        // message.
        let links = to
            .iter()
            .filter_map(|key| self.link(key))
            .filter(|link| link.outbox.dialect >= payload.dialect());
        for link in links {
            let postage = payload.postage(link.outbox.dialect, frame.len());
            let traffic = &counters.lanes[postage.lane as usize];
            match link.outbox.push(postage, frame.clone()) {
                true => traffic.count(frame.len()),
                false => drop(traffic.dropped.fetch_add(1, Relaxed)),
            }
        }
        if gossip {
            let certificate = self.setup.certificate.as_ref();
            let mut data = certificate.map_or(Vec::new(), |latest| encode(&*latest.borrow()));
            data.extend_from_slice(&frame[PREFIX..]);
            match self
                .swarm
                .behaviour_mut()
                .gossip
                .publish(self.topic.hash(), data)
            {
                Ok(_) => counters.gossip.count(frame.len()),
                Err(gossipsub::PublishError::NoPeersSubscribedToTopic) => {}
                Err(_) => drop(counters.gossip.dropped.fetch_add(1, Relaxed)),
            }
        }
    }
}
