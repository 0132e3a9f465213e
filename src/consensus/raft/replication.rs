//! How a leader's log becomes its followers': rules A1 to A3.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Raft;
use crate::{
    chain::{Block, View, Vote},
    consensus::{
        Output, Proposal, Refusal, Turn,
        majority::{Accepted, Offer},
    },
};

/// All of a leader's uncommitted entries. The block travels beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AppendEntries {
    /// The leader's own. It names the leader, its term, the height and the block.
    pub acknowledgement: Vote,
    /// The term of the block's entry, if that is earlier. An empty entry of the leader's term then
    /// follows it.
    pub inherited_from: Option<View>,
}

impl Raft {
    /// A1.
    pub(super) fn append(&mut self, turn: &mut Turn) {
        match self.log().uncommitted {
            // An earlier leader may have committed it, without this one having heard.
            Some(entries) => self.member.propose(entries.block, Some(entries.term), turn),
            None => self.member.build(turn),
        }
    }

    pub(super) fn send_entries(&self, accepted: Accepted, block: Arc<Block>, turn: &mut Turn) {
        let entries = AppendEntries {
            acknowledgement: accepted.acknowledgement,
            inherited_from: accepted.inherited_from,
        };
        turn.emit(Output::Propose(Proposal::Raft(entries), block));
    }

    /// A2, A3. The consistency check is that the entries are for this node's open height, and that
    /// the block names its last as parent. A follower that is behind catches up first. The block and
    /// the empty entry reach the journal in one write, so it never holds the one without the other.
    pub(super) fn on_append_entries(
        &mut self,
        entries: AppendEntries,
        offer: Offer,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        self.member
            .accept(entries.acknowledgement, entries.inherited_from, offer, turn)
    }
}
