//! How far the chain is known to have come: its newest header, and where each epoch ended.
//!
//! The keys of an epoch that has ended may have been sold or lost since. What they sign therefore
//! never counts as newer than the end of their epoch.

use std::collections::BTreeMap;

use crate::chain::{Certified, Checkpoint, Genesis, Header, Height, Link, ProofError, Trust};

/// The place of a header. A later epoch is newer, whatever height the other claims.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    epoch: u64,
    pub height: Height,
    pub time_ms: u64,
    pub protocol_version: u32,
}

impl Place {
    fn of(header: &Header) -> Self {
        Self {
            epoch: header.epoch,
            height: header.height,
            time_ms: header.time_ms,
            protocol_version: header.protocol_version,
        }
    }
}

pub(super) struct Progress {
    /// `None` without a genesis, and then every header is believed.
    trust: Option<Trust>,
    /// The last block of each epoch that is known to have ended.
    ends: BTreeMap<u64, Checkpoint>,
    newest: Place,
}

impl Progress {
    pub fn new(genesis: Option<&Genesis>) -> Self {
        Self {
            trust: genesis.map(Trust::new),
            ends: BTreeMap::new(),
            newest: Place::default(),
        }
    }

    pub fn trust(&self) -> Option<&Trust> {
        self.trust.as_ref()
    }

    pub fn newest(&self) -> Place {
        self.newest
    }

    /// The epoch whose end must be followed before this header can be checked, if any.
    pub fn missing_epoch(&self, header: &Header) -> Option<u64> {
        let known = self.trust.as_ref()?.latest().epoch;
        (known < header.epoch).then_some(known)
    }

    /// The height at which a header's epoch ended, if that is known and later than the header.
    pub fn later_end(&self, header: &Header) -> Option<Height> {
        let end = self.ends.get(&header.epoch)?.height;
        (header.height < end).then_some(end)
    }

    /// Moves on past the end of an epoch, unless another task already has.
    pub fn follow(&mut self, link: &Link) -> Result<(), ProofError> {
        let header = &link.block.header;
        if let Some(trust) = &mut self.trust
            && header.epoch >= trust.latest().epoch
        {
            trust.follow(link)?;
            self.record(header);
        }
        Ok(())
    }

    /// Checks a header of a known epoch, and remembers it.
    pub fn accept(&mut self, block: &Certified) -> Result<(), ProofError> {
        let header = &block.header;
        if let Some(trust) = &self.trust {
            trust.check(block)?;
        }
        let Some(end) = self.ends.get(&header.epoch) else {
            self.record(header);
            return Ok(());
        };
        if header.height >= end.height && !end.is(header) {
            return Err(ProofError(format!(
                "its block {} is signed by the validators of epoch {}, which ended with block \
                 {end}",
                header.height, header.epoch
            )));
        }
        Ok(())
    }

    fn record(&mut self, header: &Header) {
        let validators = self.trust().and_then(|t| t.validators(header.epoch));
        if validators.is_none_or(|set| set.hash() == header.next_validators) {
            self.newest = self.newest.max(Place::of(header));
            return;
        }
        let (height, hash) = (header.height, header.hash());
        self.ends.insert(header.epoch, Checkpoint { height, hash });
        // Whatever this epoch's keys have signed beyond its end was false, and is forgotten.
        if self.newest.epoch <= header.epoch {
            self.newest = Place::of(header);
        }
    }
}
