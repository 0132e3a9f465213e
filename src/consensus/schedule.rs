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
        let proposer = validators
            .validators
            .iter()
            .position(|v| v.name == parent.proposer);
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

/// What a replica has learned of its network. With neither part, a view lasts as the settings say.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timeouts {
    /// Takes the place of T, the setting `view_timeout_ms`, where it is longer.
    pub learned_ms: u64,
    /// Added to every view, for the time that syncs and round trips are known to take.
    pub slack_ms: u64,
}

impl Timeouts {
    /// Each view lasts half as long again as the last, up to `max_view_timeout_ms`, and from there an eighth of
    /// that longer. With no last limit, some view outlasts any delay.
    pub fn of_view(&self, params: &Params, view: View) -> u64 {
        let cap_ms = params.max_view_timeout_ms;
        let (mut timeout_ms, mut views) = (params.view_timeout_ms.max(self.learned_ms), view.0);
        while views > 0 && timeout_ms < cap_ms {
            (timeout_ms, views) = ((timeout_ms + timeout_ms / 2).min(cap_ms), views - 1);
        }
        timeout_ms
            .saturating_add(views.saturating_mul(cap_ms / 8))
            .saturating_add(self.slack_ms)
    }
}
