//! Who is primary in each view, and how long a view lasts.

use std::sync::Arc;

use crate::{
    chain::{Header, Validator, ValidatorSet, View},
    ledger::Params,
};

/// The order of primaries at one height.
#[derive(Clone)]
pub(crate) struct Schedule {
    pub validators: Arc<ValidatorSet>,
    first: u64,
}

impl Schedule {
    /// The parent's proposer stays first until its term ends. So a dead primary costs one view
    /// change and not one per block, and a slow one gets no more time than the others.
    pub fn after(
        parent: &Header,
        grandparent_time_ms: u64,
        validators: Arc<ValidatorSet>,
        term_ms: u64,
    ) -> Self {
        let proposer = validators.validators.iter().position(|v| v.name == parent.proposer);
        let term_ended = grandparent_time_ms / term_ms != parent.time_ms / term_ms;
        let first = match proposer {
            Some(index) if parent.epoch == validators.epoch => index as u64 + u64::from(term_ended),
            _ => validators.epoch,
        };
        Self { validators, first }
    }

    pub fn primary(&self, view: View) -> &Validator {
        let n = self.validators.len() as u64;
        &self.validators.validators[((self.first % n + view.0 % n) % n) as usize]
    }
}

/// T × 1.5^view, up to the cap.
pub(crate) fn view_timeout_ms(params: &Params, view: View) -> u64 {
    let cap = params.max_view_timeout_ms;
    // The least T passes the greatest cap long before view 64.
    (0..view.0.min(64)).fold(params.view_timeout_ms, |timeout, _| (timeout + timeout / 2).min(cap))
}
