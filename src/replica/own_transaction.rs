//! A transaction that a node sends with its own key, while it is with the signer.

use std::sync::Arc;

use super::Context;
use crate::{
    crypto::{Hash, Signature},
    ledger::{Body, Transaction, Verified},
};

pub(super) struct OwnTransaction {
    body: Body,
    digest: Hash,
}

impl OwnTransaction {
    pub fn new(context: &Context, body: Body) -> Self {
        let digest = body.hash(&context.head.chain_id);
        Self { body, digest }
    }

    pub fn digest(&self) -> Hash {
        self.digest
    }

    /// `None` if the signer has answered with something that is no signature of it.
    pub fn signed(self, context: &Context, signature: Signature) -> Option<Verified> {
        let signatures = vec![(context.me, signature)];
        let transaction = Transaction::new(&context.head.chain_id, self.body, signatures).ok()?;
        Verified::all(&context.verifier, vec![Arc::new(transaction)]).pop()?
    }
}
