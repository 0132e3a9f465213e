//! Keeps messages for heights that have not begun here.

use std::{collections::BTreeMap, mem};

use super::Message;
use crate::{
    chain::Height,
    consensus::{Outline, Refusal},
    crypto::PublicKey,
    ledger::Params,
};

/// How many heights ahead a message may be and still be kept.
pub(crate) const EARLY_HEIGHTS: u64 = 3;
/// The room for one height's votes and view changes, beside its block.
const VOTES_BYTES: usize = 64 << 10;

/// A message about one height.
pub(super) enum HeightMessage {
    Whole(Message),
    Outline(Outline),
}

impl HeightMessage {
    pub fn height(&self) -> Height {
        match self {
            Self::Whole(message) => message.height(),
            Self::Outline(outline) => outline.proposal.height(),
        }
    }

    pub fn signer(&self) -> PublicKey {
        match self {
            Self::Whole(message) => message.signer(),
            Self::Outline(outline) => outline.proposal.proposer(),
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
    pub message: HeightMessage,
    /// A proposal's time is judged by the clock at its arrival.
    pub clock_ms: u64,
}

#[derive(Default)]
struct Kept {
    bytes: usize,
    arrivals: Vec<Arrival>,
}

/// Within a budget for each sender, so that none can push out another's.
#[derive(Default)]
pub(super) struct EarlyMessages {
    later: BTreeMap<PublicKey, Kept>,
    /// Those whose height has just begun.
    due: Vec<Arrival>,
}

impl EarlyMessages {
    pub fn budget(params: &Params) -> usize {
        EARLY_HEIGHTS as usize * (params.max_block_bytes as usize + VOTES_BYTES)
    }

    /// The most that is kept for any one sender.
    pub fn most_bytes(&self) -> usize {
        self.later
            .values()
            .map(|kept| kept.bytes)
            .max()
            .unwrap_or(0)
    }

    pub fn buffer(&mut self, arrival: Arrival, params: &Params) -> Result<(), Refusal> {
        let kept = self.later.entry(arrival.from).or_default();
        let bytes = kept.bytes + arrival.message.size();
        if bytes > Self::budget(params) {
            return Err(Refusal::OverBudget);
        }
        kept.bytes = bytes;
        kept.arrivals.push(arrival);
        Ok(())
    }

    /// The next height has begun.
    pub fn on_height(&mut self, height: Height, params: &Params) {
        self.due.clear();
        for arrival in mem::take(&mut self.later)
            .into_values()
            .flat_map(|kept| kept.arrivals)
        {
            if arrival.message.height() == height {
                self.due.push(arrival);
            } else {
                // It is dropped only if the members have just lowered the size of a block.
                let _ = self.buffer(arrival, params);
            }
        }
    }

    pub fn take_due(&mut self) -> Vec<Arrival> {
        mem::take(&mut self.due)
    }
}
