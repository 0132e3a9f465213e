//! Who is primary in each view.

use std::sync::Arc;

use crate::chain::{Head, Validator, ValidatorSet, View};

/// The order of primaries at one height.
pub(super) struct Schedule {
    pub validators: Arc<ValidatorSet>,
    first: u64,
}

impl Schedule {
    /// The parent's proposer stays first until its term ends. So a dead primary costs one view
    /// change and not one per block, and a slow one gets no more time than the others.
    pub fn after(head: &Head) -> Self {
        let (parent, validators) = (&head.header, head.validators.clone());
        let proposer = validators
            .validators
            .iter()
            .position(|v| v.name == parent.proposer);
        let term_ms = head.params().term_ms;
        let has_term_ended = head.parent_time_ms / term_ms != parent.time_ms / term_ms;
        let first = match proposer {
            Some(index) if parent.epoch == validators.epoch => {
                index as u64 + u64::from(has_term_ended)
            }
            _ => validators.epoch,
        };
        Self { validators, first }
    }

    pub fn primary(&self, view: View) -> &Validator {
        let n = self.validators.len() as u64;
        &self.validators.validators[((self.first % n + view.0 % n) % n) as usize]
    }
}
