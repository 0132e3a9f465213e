//! Keeps the proposals and decisions of heights that have not begun here.

use std::collections::BTreeMap;

use super::{Decision, Offer, SMALL_BYTES};
use crate::{
    chain::{Height, View},
    consensus::{EARLY_HEIGHTS, Proposal, Refusal, Stale},
    crypto::PublicKey,
    ledger::Params,
};

/// The room for one height's decision, and for its block's header and framing.
const BESIDE_A_BLOCK_BYTES: usize = 64 << 10;

/// What a leader says of one height.
pub(super) enum Order {
    Proposal(Proposal, Offer),
    Decision(Decision),
}

impl Order {
    pub fn height(&self) -> Height {
        match self {
            Self::Proposal(proposal, _) => proposal.height(),
            Self::Decision(decision) => decision.height,
        }
    }

    fn view(&self) -> View {
        match self {
            Self::Proposal(proposal, _) => proposal.view(),
            Self::Decision(decision) => decision.certificate.view,
        }
    }

    fn size(&self) -> usize {
        match self {
            Self::Proposal(proposal, Offer::Whole(block)) => proposal.size() + block.size(),
            Self::Proposal(_, Offer::Outline(outline)) => outline.size(),
            Self::Decision(decision) => SMALL_BYTES + 96 * decision.certificate.signatures.len(),
        }
    }
}

/// For each height the latest proposal, and after it the latest decision.
#[derive(Default)]
pub(super) struct EarlyOrders(BTreeMap<(Height, bool), (PublicKey, Order)>);

impl EarlyOrders {
    /// With room for the open height's too, which wait for the next tick.
    pub fn budget(params: &Params) -> usize {
        (EARLY_HEIGHTS as usize + 1) * (params.max_block_bytes as usize + BESIDE_A_BLOCK_BYTES)
    }

    pub fn bytes(&self) -> usize {
        self.0.values().map(|(_, order)| order.size()).sum()
    }

    pub fn buffer(
        &mut self,
        from: PublicKey,
        order: Order,
        params: &Params,
    ) -> Result<(), Refusal> {
        let key = (order.height(), matches!(order, Order::Decision(_)));
        let held = self.0.get(&key);
        if held.is_some_and(|(_, held)| held.view() > order.view()) {
            return Err(Stale::OldView.into());
        }
        self.0.remove(&key);
        if self.bytes() + order.size() > Self::budget(params) {
            return Err(Refusal::OverBudget);
        }
        self.0.insert(key, (from, order));
        Ok(())
    }

    /// The next height has begun.
    pub fn on_height(&mut self, open: Height, params: &Params) {
        self.0.retain(|(height, _), _| *height >= open);
        // The members may just have lowered the size of a block.
        while self.bytes() > Self::budget(params) {
            self.0.pop_last();
        }
    }

    pub fn take_due(&mut self, open: Height) -> Vec<(PublicKey, Order)> {
        let due = self.0.extract_if(.., |(height, _), _| *height == open);
        due.map(|(_, order)| order).collect()
    }
}
