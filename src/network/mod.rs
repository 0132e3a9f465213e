//! libp2p over TCP, with Noise and yamux. A node's key is its peer identity.
//!
//! Each link has a stream for each [`Lane`](crate::replica::Lane), and one that measures it and
//! paces its bulk, so that neither transactions nor sync delay a vote. Gossipsub carries what must
//! get round a link that is down.

mod certificate;
mod dial;
mod flow;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod greeting;
mod link;
mod multiplexer;
mod outbox;
mod peer;
mod streams;
mod swarm;
#[cfg(test)]
mod tests;
mod transport;
mod wire;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use libp2p::Multiaddr;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot, watch};

pub(crate) use certificate::Certificate;
pub(crate) use swarm::Service;

use crate::{
    chain::Protocol,
    crypto::{Hash, PublicKey, SecretKey},
    replica::{BatchNumber, Input, Outgoing},
};

/// Steps of the replica that may wait for the network's thread. No peer can hold that thread up.
const COMMANDS: usize = 256;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct NetworkError(String);

/// Why a link ended, or never came up.
#[derive(Debug, thiserror::Error)]
enum Ended {
    #[error(
        "it is on chain {theirs:.16}, this node on {ours:.16}: compare the genesis files with 'quorate genesis check'"
    )]
    OtherChain { theirs: Hash, ours: Hash },
    #[error("it hung up before greeting")]
    NoGreeting,
    #[error("it sent a message that is malformed or too large")]
    Malformed,
    #[error("its connection closed or fell silent")]
    Lost,
}

impl From<io::Error> for Ended {
    fn from(_: io::Error) -> Self {
        Self::Lost
    }
}

/// A node that may stay connected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Contact {
    pub key: PublicKey,
    pub name: String,
    /// Without any, it has to dial this node.
    pub addresses: Vec<Multiaddr>,
    /// Validators and configured peers may send at full rate.
    pub is_trusted: bool,
}

/// Counts against its sender's window until dropped; a full window stops the reading of that lane.
pub(crate) type Permit = OwnedSemaphorePermit;

/// What the network hands to the node.
pub(crate) enum Arrival {
    Input(Input, Option<Permit>),
    Transactions(Batch),
}

pub(crate) struct Batch {
    pub from: PublicKey,
    pub number: Option<BatchNumber>,
    pub transactions: Vec<Bytes>,
    pub permit: Permit,
    /// For gossip, which is forwarded only once this has said `true`.
    pub is_sound: Option<oneshot::Sender<bool>>,
}

/// What has left by one lane.
#[derive(Default)]
pub(crate) struct Traffic {
    pub messages: AtomicU64,
    pub bytes: AtomicU64,
    /// For want of room in a queue.
    pub dropped: AtomicU64,
}

impl Traffic {
    fn count(&self, bytes: usize) {
        self.messages.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    pub lanes: [Traffic; 3],
    pub gossip: Traffic,
    pub links: AtomicU64,
}

pub(crate) struct Setup {
    /// The node's key, or with a certificate a transport key.
    pub key: Arc<SecretKey>,
    pub certificate: Option<watch::Receiver<Certificate>>,
    pub chain_id: Hash,
    pub protocol: Protocol,
    pub listen: Multiaddr,
    pub counters: Arc<Counters>,
    /// Must not block.
    pub deliver: Box<dyn Fn(Arrival) + Send>,
}

enum Command {
    Send(Vec<Outgoing>),
    Admit(Vec<Contact>),
}

/// The replica's end of the network. The [`Service`] runs until this is dropped.
pub(crate) struct Network(mpsc::Sender<Command>);

impl Network {
    pub fn new(setup: Setup) -> Result<(Self, Service), NetworkError> {
        dial::check_free(&setup.listen)?;
        let (sender, commands) = mpsc::channel(COMMANDS);
        Ok((Self(sender), Service { setup, commands }))
    }

    /// Any message may be lost.
    pub fn send(&self, outgoing: Vec<Outgoing>) {
        if !outgoing.is_empty() {
            self.command(Command::Send(outgoing));
        }
    }

    /// Replaces the contacts, and closes the links of all others.
    pub fn admit(&self, contacts: Vec<Contact>) {
        self.command(Command::Admit(contacts));
    }

    fn command(&self, command: Command) {
        // The service reports its own end.
        let _ = self.0.blocking_send(command);
    }
}
