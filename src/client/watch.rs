//! Follows accounts, and gives each of their movements once, proved and in order.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{Client, Error};
use crate::{
    api::MAX_PAGE,
    chain::{Height, Line},
    ledger::Address,
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// For each account, the `seq` of the last movement that has been dealt with. It is 0 before the first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Cursor(pub BTreeMap<Address, u64>);

/// A feed of movements with no gap. **An error loses nothing**: call again, and it goes on.
///
/// To deal with each movement exactly once across crashes, store it and its `seq` in one step, and
/// start from what is stored.
pub struct Watch {
    client: Client,
    cursor: Cursor,
    /// The height up to which each account has been read.
    read_until: BTreeMap<Address, Height>,
}

impl Client {
    /// Follows the accounts of the cursor, from where it stands.
    pub fn watch(&self, cursor: Cursor) -> Watch {
        Watch {
            client: self.clone(),
            cursor,
            read_until: BTreeMap::new(),
        }
    }
}

impl Watch {
    /// Past all that has been returned.
    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// Some movements of one account, or `None` if it has caught up with the newest block that the
    /// client knows of. Dropping the future loses nothing.
    pub async fn try_next(&mut self) -> Result<Option<(Address, Vec<Line>)>, Error> {
        // Fixed, so that it ends however fast blocks come.
        let height = self.client.height();
        self.next_up_to(height).await
    }

    /// As [`Self::try_next`], but content once every account has been read as far as `height`.
    pub(crate) async fn next_up_to(
        &mut self,
        height: Height,
    ) -> Result<Option<(Address, Vec<Line>)>, Error> {
        loop {
            // The one that has waited longest goes first, so that a busy account starves none.
            let read_until = |address| self.read_until.get(address).copied();
            let next = self
                .cursor
                .0
                .iter()
                .min_by_key(|(address, _)| read_until(address));
            let is_behind = |address| read_until(address).is_none_or(|read| read < height);
            let Some((&address, &seq)) = next.filter(|(address, _)| is_behind(address)) else {
                return Ok(None);
            };
            let page = self.client.movements(address, seq, MAX_PAGE).await?;
            if page.total < seq {
                return Err(Error::Invalid(format!(
                    "the cursor is at movement {seq} of {address}, which at block {} has had only {}; \
                     the nodes are behind, or the cursor is of another history",
                    page.height, page.total
                )));
            }
            let last = page.movements.last();
            let is_all = last.is_none_or(|line| line.seq == page.total);
            let until = match last {
                Some(line) if !is_all => Height(line.height.0.saturating_sub(1)),
                _ => page.height,
            };
            self.read_until.insert(address, until);
            if let Some(line) = last {
                self.cursor.0.insert(address, line.seq);
                return Ok(Some((address, page.movements)));
            }
        }
    }

    /// Waits for the next movements. It asks every node for news, so one that has fallen behind
    /// cannot hold it up.
    pub async fn next(&mut self) -> Result<(Address, Vec<Line>), Error> {
        loop {
            if let Some(found) = self.try_next().await? {
                return Ok(found);
            }
            sleep(POLL_INTERVAL).await;
            if !self.client.learn_newest_header().await {
                // This says why no node answers.
                self.client.assets().await?;
            }
        }
    }
}
