//! How a leader has a block chosen: rules P2a and P2b.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Paxos;
use crate::{
    chain::{Block, Vote},
    consensus::{
        Output, Proposal, Refusal, Turn,
        majority::{Accepted, Offer},
    },
};

/// The block travels beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Accept {
    /// The leader's own, as an acceptor. It names the leader, its ballot, the height and the block.
    pub acknowledgement: Vote,
}

impl Paxos {
    /// P2a.
    pub(super) fn choose_value(&mut self, turn: &mut Turn) {
        let height = self.member.context.height();
        match self.adopted.take_if(|block| block.header.height == height) {
            // An earlier ballot may have chosen it.
            Some(block) => self.member.propose(block, None, turn),
            None => self.member.build(turn),
        }
    }

    pub(super) fn send_accept(&self, accepted: Accepted, block: Arc<Block>, turn: &mut Turn) {
        let acknowledgement = accepted.acknowledgement;
        turn.emit(Output::Propose(
            Proposal::Paxos(Accept { acknowledgement }),
            block,
        ));
    }

    /// P2b. It need not have been asked to promise this ballot: accepting it promises it.
    pub(super) fn on_accept(
        &mut self,
        accept: Accept,
        offer: Offer,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        let leaders = accept.acknowledgement;
        if leaders.key != self.owner(leaders.view) {
            return Err(Refusal::NotThePrimary);
        }
        self.member.accept(leaders, None, offer, turn)
    }
}
