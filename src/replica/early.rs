//! Keeps messages for heights that have not begun here.

use std::{collections::BTreeMap, mem};

use super::outline::Outline;
use crate::{
    chain::Height,
    consensus::{self, Refusal},
    crypto::PublicKey,
    ledger::Params,
};

/// How many heights ahead a message may be and still be kept.
pub(super) const EARLY_HEIGHTS: u64 = 3;

/// A message about one height.
pub(super) enum Addressed {
    Whole(consensus::Message),
    Outline(Outline),
}

impl Addressed {
    pub fn height(&self) -> Height {
        match self {
            Self::Whole(message) => message.height(),
            Self::Outline(outline) => outline.proposal.vote.height,
        }
    }

    fn size(&self) -> usize {
        match self {
            Self::Whole(message) => message.size(),
            Self::Outline(outline) => outline.size(),
        }
    }
}

pub(super) struct Arrival {
    pub from: PublicKey,
    pub message: Addressed,
    /// A proposal's time is judged by the clock at its arrival.
    pub clock_ms: u64,
}

/// Within a byte budget for each sender.
#[derive(Default)]
pub(super) struct Early(BTreeMap<PublicKey, (usize, Vec<Arrival>)>);

impl Early {
    pub fn budget(params: &Params) -> usize {
        EARLY_HEIGHTS as usize * (params.max_block_bytes as usize + (64 << 10))
    }

    /// The most that is kept for any one sender.
    pub fn most_bytes(&self) -> usize {
        self.0.values().map(|(bytes, _)| *bytes).max().unwrap_or(0)
    }

    pub fn keep(&mut self, arrival: Arrival, params: &Params) -> Result<(), Refusal> {
        let (bytes, arrivals) = self.0.entry(arrival.from).or_default();
        let (size, budget) = (arrival.message.size(), Self::budget(params));
        if *bytes + size > budget {
            return Err(Refusal::OverBudget);
        }
        *bytes += size;
        arrivals.push(arrival);
        Ok(())
    }

    pub fn take(&mut self) -> impl Iterator<Item = Arrival> + use<> {
        mem::take(&mut self.0)
            .into_values()
            .flat_map(|(_, arrivals)| arrivals)
    }
}
