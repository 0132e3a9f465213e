//! Raft's log, read from the chain and the journal.

use std::sync::Arc;

use crate::{
    chain::{Block, Height, View},
    consensus::majority::{Accepted, Position},
};

pub(super) struct Log {
    /// Every block below it is committed.
    open_height: Height,
    pub uncommitted: Option<Uncommitted>,
}

/// The entry of a block, and perhaps an empty entry above it.
pub(super) struct Uncommitted {
    pub block: Arc<Block>,
    /// The term in which the block was first appended.
    pub term: View,
    /// The term of the empty entry. Each leader that inherits the block appends one, and only the
    /// last matters. It cannot be a block, since the inherited one may end its epoch.
    empty_entry: Option<View>,
}

impl Log {
    pub fn new(open_height: Height, accepted: Option<(Accepted, Arc<Block>)>) -> Self {
        let entries = |(accepted, block): (Accepted, _)| match accepted.inherited_from {
            Some(term) => Uncommitted {
                block,
                term,
                empty_entry: Some(accepted.view()),
            },
            None => Uncommitted {
                block,
                term: accepted.view(),
                empty_entry: None,
            },
        };
        Self {
            open_height,
            uncommitted: accepted.map(entries),
        }
    }

    /// E3: the greater position is the more up-to-date log.
    pub fn position(&self) -> Position {
        let last_term = match &self.uncommitted {
            Some(entries) => entries.empty_entry.unwrap_or(entries.term),
            None => View(0),
        };
        Position {
            open_height: self.open_height,
            last_term,
        }
    }
}
