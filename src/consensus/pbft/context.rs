//! What the rules are applied in: the facts of one height.

use std::sync::Arc;

use super::schedule::Schedule;
use crate::{
    chain::{Head, Height, Validator, ValidatorSet, View, Vote},
    consensus::Refusal,
    crypto::{Hash, PublicKey, Verifier},
    ledger::{Governance, Name, Params},
};

/// What is fixed for a whole height. It follows from the parent block, so all nodes agree on it.
pub(super) struct Context {
    pub me: PublicKey,
    pub verifier: Arc<Verifier>,
    pub chain_id: Hash,
    pub height: Height,
    pub parent_time_ms: u64,
    /// Whether this binary knows the rules of the height.
    pub is_supported: bool,
    schedule: Schedule,
    governance: Arc<Governance>,
}

impl Context {
    pub fn after(head: &Head, me: PublicKey, verifier: Arc<Verifier>) -> Self {
        Self {
            me,
            verifier,
            chain_id: head.chain_id,
            height: head.height().next(),
            parent_time_ms: head.header.time_ms,
            is_supported: head.needs_upgrade().is_none(),
            schedule: Schedule::after(head),
            governance: head.state.governance.clone(),
        }
    }

    pub fn params(&self) -> &Params {
        &self.governance.params
    }

    pub fn validators(&self) -> &ValidatorSet {
        &self.schedule.validators
    }

    pub fn other_validators(&self) -> Vec<PublicKey> {
        self.validators()
            .keys()
            .filter(|key| *key != self.me)
            .collect()
    }

    pub fn epoch(&self) -> u64 {
        self.validators().epoch
    }

    pub fn quorum(&self) -> usize {
        self.validators().quorum()
    }

    pub fn primary(&self, view: View) -> &Validator {
        self.schedule.primary(view)
    }

    /// A validator, or a newcomer that may be one at a later height.
    pub fn has_seat(&self, key: &PublicKey) -> bool {
        self.governance.nodes().any(|node| node.key == *key)
    }

    /// The validator that has this key in this epoch or had it in the last, and that epoch.
    pub fn owner_of(&self, key: &PublicKey) -> Option<(Name, u64)> {
        if let Some(name) = self.validators().name_of(key) {
            return Some((name.clone(), self.epoch()));
        }
        let mut previous = self.governance.previous_members.iter();
        let member = previous.find(|member| member.key == *key)?;
        Some((member.name.clone(), self.epoch().saturating_sub(1)))
    }

    /// Only validators count. Nobody relays another's message, so its sender answers for it.
    pub fn check_sender(&self, from: &PublicKey, signer: &PublicKey) -> Result<(), Refusal> {
        if from != signer {
            return Err(Refusal::NotItsSigner);
        }
        if !self.validators().contains(signer) {
            return Err(Refusal::NotAValidator);
        }
        Ok(())
    }

    pub fn check_signature(&self, vote: &Vote) -> Result<(), Refusal> {
        if !vote.is_signed(&self.chain_id, &self.verifier) {
            return Err(Refusal::BadSignature);
        }
        Ok(())
    }
}
