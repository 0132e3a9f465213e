//! What a validator must not forget, and what waits until that is synced: rules S2 and S3.

use std::{collections::VecDeque, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    chain::{Block, BlockHash, Height, View, Vote},
    consensus::{Output, Turn, VoteRecord},
    crypto::PublicKey,
};

/// The content of the vote journal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct State {
    pub epoch: u64,
    /// Raft's current term, or the highest ballot that Paxos has promised.
    pub view: View,
    /// Raft only: who has its vote in that term.
    pub voted_for: Option<PublicKey>,
    /// Its owner takes no part below this height.
    pub height: Height,
    /// What it last accepted at that height.
    pub accepted: Option<Accepted>,
    /// Set while `height` rests on what the others said after a journal was lost.
    pub is_recovering: bool,
    /// The accepted block. The journal writes it once, apart from the rest.
    #[serde(skip)]
    pub block: Option<Arc<Block>>,
}

impl State {
    pub(super) fn empty(epoch: u64, height: Height) -> Self {
        Self {
            epoch,
            height,
            ..Self::default()
        }
    }

    /// Its view and vote go on to a later height, where it has accepted nothing.
    pub(super) fn at(self, height: Height) -> Self {
        Self {
            view: self.view,
            voted_for: self.voted_for,
            ..Self::empty(self.epoch, height)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Accepted {
    /// This node's own.
    pub acknowledgement: Vote,
    /// Raft only: the term of the block's entry, if an empty entry of a later term follows it.
    pub inherited_from: Option<View>,
}

impl Accepted {
    pub fn view(&self) -> View {
        self.acknowledgement.view
    }

    pub fn block(&self) -> BlockHash {
        self.acknowledgement.block
    }
}

/// Something that may not happen before a sync.
pub(super) enum Held {
    Send(Output),
    /// This node has accepted a block from this leader, which may be itself.
    Acknowledgement {
        accepted: Accepted,
        leader: PublicKey,
    },
}

pub(super) struct Journal {
    /// `None` while it is lost.
    pub state: Option<State>,
    /// For each write that is under way, what waits for it.
    unsynced: VecDeque<Vec<Held>>,
}

impl Journal {
    pub fn new(record: Option<VoteRecord>) -> Self {
        let state = match record {
            Some(VoteRecord::Majority(state)) => Some(state),
            Some(record) if record == VoteRecord::default() => Some(State::default()),
            Some(VoteRecord::Pbft(_)) | None => None,
        };
        Self {
            state,
            unsynced: VecDeque::new(),
        }
    }

    pub fn write(&mut self, state: State, turn: &mut Turn) {
        turn.emit(Output::Persist(VoteRecord::Majority(state.clone())));
        self.state = Some(state);
        self.unsynced.push_back(Vec::new());
    }

    pub fn is_synced(&self) -> bool {
        self.unsynced.is_empty()
    }

    /// S2.
    pub fn send_once_synced(&mut self, send: Output, turn: &mut Turn) {
        match self.unsynced.back_mut() {
            Some(held) => held.push(Held::Send(send)),
            None => turn.emit(send),
        }
    }

    /// S2. The last guard too: no message of a peer can make it fail, only a bug here.
    pub fn accept(
        &mut self,
        accepted: Accepted,
        block: Arc<Block>,
        leader: PublicKey,
        turn: &mut Turn,
    ) {
        let state = self.state.clone().expect("a voter has a journal");
        assert_eq!(
            (accepted.acknowledgement.height, accepted.view()),
            (state.height, state.view),
            "S1, S3: about to accept at another height, or in another view"
        );
        assert!(
            state.accepted.is_none_or(|last| last.view() < state.view),
            "S4: about to accept twice in one view"
        );
        let state = State {
            accepted: Some(accepted),
            block: Some(block),
            ..state
        };
        self.write(state, turn);
        let held = self.unsynced.back_mut().expect("a write has just begun");
        held.push(Held::Acknowledgement { accepted, leader });
    }

    /// The oldest write is synced.
    pub fn on_persisted(&mut self) -> Vec<Held> {
        self.unsynced.pop_front().expect("a write was under way")
    }
}
