//! Whom the network may talk to, and where: from the chain, the genesis file and the config.

use std::sync::Arc;

use libp2p::Multiaddr;

use super::config::{Peer, parse_address};
use crate::{
    chain::{Genesis, Head},
    crypto::PublicKey,
    ledger::Governance,
    network::{Contact, Network},
    replica::{Admitted, admitted},
};

pub(super) struct Contacts {
    me: PublicKey,
    genesis: Genesis,
    configured: Vec<Peer>,
    /// All that the list depends on.
    seen: Option<(Arc<Governance>, u64)>,
}

impl Contacts {
    pub fn new(me: PublicKey, genesis: Genesis, configured: Vec<Peer>) -> Self {
        Self {
            me,
            genesis,
            configured,
            seen: None,
        }
    }

    pub fn update(&mut self, head: &Head, network: &Network) {
        let (governance, epoch) = (&head.state.governance, head.header.epoch);
        if !self
            .seen
            .as_ref()
            .is_some_and(|seen| Arc::ptr_eq(&seen.0, governance) && seen.1 == epoch)
        {
            self.seen = Some((governance.clone(), epoch));
            network.admit(self.list(head));
        }
    }

    fn list(&self, head: &Head) -> Vec<Contact> {
        let contact = |node: Admitted| Contact {
            key: node.key,
            name: node.name.to_string(),
            addresses: address_of(&self.genesis, &node).into_iter().collect(),
            is_trusted: node.is_validator,
        };
        let mut contacts: Vec<Contact> = admitted(head).into_iter().map(contact).collect();
        for Peer { key, address } in &self.configured {
            let addresses = vec![address.clone()];
            match contacts.iter_mut().find(|contact| contact.key == *key) {
                Some(contact) => (contact.addresses, contact.is_trusted) = (addresses, true),
                None => contacts.push(Contact {
                    key: *key,
                    name: key.to_string(),
                    addresses,
                    is_trusted: true,
                }),
            }
        }
        contacts.retain(|contact| contact.key != self.me);
        contacts
    }
}

/// The chain's word or, for a founder that has not moved, the genesis file's.
pub(super) fn address_of(genesis: &Genesis, node: &Admitted) -> Option<Multiaddr> {
    let mut founders = genesis.file().validators.iter();
    let founder = founders.find(|card| card.name == node.name);
    let hint = founder
        .filter(|_| node.address.is_empty())
        .map_or(&node.address, |card| &card.address);
    parse_address(hint).ok()
}
