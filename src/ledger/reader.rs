//! Questions that take several state entries to answer.
//!
//! A node answers one from its tree, and proves each entry that it has read. A client answers the
//! same question again from those entries alone, so it needs no check of its own for any of them.

use serde::{Deserialize, Serialize};

use super::{
    Address, AssetCode, Directory, Hold, LineState, PaymentId, Profile, QueueStatus, QueuedPayment,
    ReadError, Reason, State, Units,
    list::{HoldsFor, Lane, Queues},
    queue::QueueId,
    state::{
        AccountKey, DirectoryKey, GovernanceKey, LineKey, ProfileKey, TypedKey, missing_entry,
    },
};
use crate::{crypto::Hash, encoding::decode};

/// Gives the bytes of the entry at a path, if there is one.
type Source<'a> = dyn FnMut(Hash) -> Result<Option<Vec<u8>>, ReadError> + 'a;

pub(crate) struct Reader<'a>(Box<Source<'a>>);

/// An account's profile, with what follows from its line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Customer {
    pub profile: Profile,
    /// The registrar at the top of its line, which may be itself.
    pub top: Address,
    pub line: LineState,
    /// Why nothing may leave it: `frozen` or `blocked`.
    pub stopped: Option<Reason>,
}

/// A queued payment with its id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InQueue {
    pub id: PaymentId,
    #[serde(flatten)]
    pub payment: QueuedPayment,
}

/// One account's queue in one asset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Queue {
    /// How many payments it holds in all.
    pub length: u64,
    /// What the payer can spend.
    pub balance: Units,
    /// Why nothing may leave the payer: `frozen` or `blocked`.
    pub stopped: Option<Reason>,
    /// Those that were asked for, in the order in which they will be paid.
    pub payments: Vec<InQueue>,
}

/// A hold, as its payee sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IncomingHold {
    pub payer: Address,
    #[serde(flatten)]
    pub hold: Hold,
}

/// The holds in an account's favour that were made under protocol version 2.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IncomingHolds {
    /// How many there are in all.
    pub length: u64,
    /// Those that were asked for, oldest first.
    pub holds: Vec<IncomingHold>,
}

fn dangling() -> ReadError {
    ReadError("a list in the state names an entry that is not there".into())
}

impl<'a> Reader<'a> {
    pub fn new(source: impl FnMut(Hash) -> Result<Option<Vec<u8>>, ReadError> + 'a) -> Self {
        Self(Box::new(source))
    }

    pub fn of(state: &'a State) -> Self {
        Self::new(|path| state.tree.get(&path, <[u8]>::to_vec))
    }

    pub(super) fn get<K: TypedKey>(&mut self, key: K) -> Result<Option<K::Value>, ReadError> {
        let path = key.untyped().path();
        let value = (self.0)(path)?.map(|bytes| decode(&bytes)).transpose();
        value.map_err(|error| ReadError(format!("state entry {path} is damaged: {error}")))
    }

    pub fn payment(&mut self, id: PaymentId) -> Result<Option<QueuedPayment>, ReadError> {
        self.get(id)
    }

    pub fn directory(&mut self) -> Result<Directory, ReadError> {
        Ok(self.get(DirectoryKey)?.unwrap_or_default())
    }

    pub fn customer(&mut self, address: Address) -> Result<Customer, ReadError> {
        let is_frozen = self.get(AccountKey(address))?.is_some_and(|one| one.frozen);
        let profile = self.get(ProfileKey(address))?.unwrap_or_default();
        let top = profile.line.unwrap_or(address);
        let line = self.get(LineKey(top))?.unwrap_or_default();
        let is_frozen_with_line = line.frozen && {
            let governance = self.get(GovernanceKey)?.ok_or_else(missing_entry)?;
            !governance.is_admin(&address)
        };
        let stopped = if is_frozen || is_frozen_with_line {
            Some(Reason::Frozen)
        } else {
            profile.blocked.then_some(Reason::Blocked)
        };
        Ok(Customer {
            profile,
            top,
            line,
            stopped,
        })
    }

    /// `None` if `after` is not in that queue.
    pub fn queue(
        &mut self,
        payer: Address,
        asset: AssetCode,
        after: Option<PaymentId>,
        limit: usize,
    ) -> Result<Option<Queue>, ReadError> {
        let (mut length, mut ids, mut after) = (0, Vec::new(), after);
        for lane in Lane::both(QueueId { asset, payer }) {
            length += self.get(lane)?.map_or(0, |ends| ends.length);
            if let Some(items) = self.items(lane, after, limit - ids.len())? {
                ids.extend(items);
                after = None;
            }
        }
        if after.is_some() {
            return Ok(None);
        }
        let mut payments = Vec::new();
        for id in ids {
            let waiting = self.get(id)?.filter(|p| p.status == QueueStatus::Waiting);
            let payment = waiting.ok_or_else(dangling)?;
            payments.push(InQueue { id, payment });
        }
        let account = self.get(AccountKey(payer))?;
        Ok(Some(Queue {
            length,
            balance: account.map_or(Units(0), |account| account.balance(asset)),
            stopped: self.customer(payer)?.stopped,
            payments,
        }))
    }

    /// Every queue in which anything waits.
    pub fn queues(&mut self) -> Result<Vec<QueueId>, ReadError> {
        Ok(self.items(Queues, None, usize::MAX)?.unwrap_or_default())
    }

    /// `None` if `after`, which is a payer and a hold's id, is not among them.
    pub fn holds_for(
        &mut self,
        payee: Address,
        after: Option<(Address, u64)>,
        limit: usize,
    ) -> Result<Option<IncomingHolds>, ReadError> {
        let length = self.get(HoldsFor(payee))?.map_or(0, |ends| ends.length);
        let Some(items) = self.items(HoldsFor(payee), after, limit)? else {
            return Ok(None);
        };
        let mut holds = Vec::new();
        for (payer, id) in items {
            let account = self.get(AccountKey(payer))?.ok_or_else(dangling)?;
            let hold = account.holds.into_iter().find(|hold| hold.id == id);
            let hold = hold.ok_or_else(dangling)?;
            holds.push(IncomingHold { payer, hold });
        }
        Ok(Some(IncomingHolds { length, holds }))
    }
}
