//! What the rules are applied in: the facts of one height.

use std::sync::Arc;

use super::{Message, Note, Process};
use crate::{
    chain::{Head, Height, View},
    consensus::{Output, PeerMessage},
    crypto::{PublicKey, Verifier},
};

pub(in crate::consensus) struct Context {
    pub me: PublicKey,
    pub process: Process,
    pub verifier: Arc<Verifier>,
    /// The last committed block.
    pub head: Head,
}

impl Context {
    /// The open height.
    pub fn height(&self) -> Height {
        self.head.height().next()
    }

    pub fn epoch(&self) -> u64 {
        self.head.validators.epoch
    }

    pub fn majority(&self) -> usize {
        self.head.quorum()
    }

    pub fn is_validator(&self, key: &PublicKey) -> bool {
        self.head.validators.contains(key)
    }

    pub fn other_validators(&self) -> Vec<PublicKey> {
        let validators = self.head.validators.keys();
        validators.filter(|key| *key != self.me).collect()
    }

    /// The other validators, the newcomers and the observers.
    pub(super) fn other_nodes(&self) -> Vec<PublicKey> {
        let governance = &self.head.state.governance;
        let seated = governance.nodes().map(|node| node.key);
        let observers = governance.observers.iter().map(|observer| observer.key);
        let all = seated.chain(observers);
        all.filter(|key| *key != self.me).collect()
    }

    /// A validator, or a newcomer that may be one at a later height.
    pub(super) fn has_seat(&self, key: &PublicKey) -> bool {
        let governance = &self.head.state.governance;
        governance.nodes().any(|node| node.key == *key)
    }

    pub(super) fn note(&self, to: Vec<PublicKey>, view: View, note: Note) -> Output {
        let epoch = self.epoch();
        let message = PeerMessage::Majority(Message::Note { epoch, view, note });
        Output::Send { to, message }
    }
}
