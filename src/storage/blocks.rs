//! Blocks on disk, each stored once under its height.

use std::sync::Arc;

use bytes::Bytes;
use rocksdb::WriteBatch;
use serde::de::DeserializeOwned;

use super::{
    Result, StorageError,
    database::{Database, END, Family},
    decode,
};
use crate::{
    chain::{Block, Certificate, CertifiedBlock, Header, Height},
    crypto::Hash,
    encoding::encode_into,
    ledger::Outcome,
    replica::Committed,
};

const TRANSACTIONS: u8 = 0;
const OUTCOMES: u8 = 1;

/// All that is kept of a block.
pub(crate) struct Stored {
    pub block: Arc<Block>,
    pub certificate: Certificate,
    pub outcomes: Vec<Outcome>,
}

/// With the roots of the history subtrees that end with the block, by level.
type HeaderRecord = (Header, Certificate, Vec<Hash>);

fn body_key(height: Height, part: u8) -> [u8; 9] {
    let mut key = [part; 9];
    key[..8].copy_from_slice(&height.0.to_be_bytes());
    key
}

/// Fails if this key, which follows so many others in its family, shows that a block is missing.
pub(super) fn check_key(family: Family, count: u64, key: &[u8]) -> Result<()> {
    let (height, is_next) = match family {
        Family::Headers => (Height(count + 1), key == (count + 1).to_be_bytes()),
        Family::Bodies => {
            let height = Height(count / 2 + 1);
            let part = [TRANSACTIONS, OUTCOMES][count as usize % 2];
            (height, key == body_key(height, part))
        }
        Family::Metadata | Family::Derived => return Ok(()),
    };
    is_next.then_some(()).ok_or_else(|| missing(height))
}

impl Database {
    pub fn append(&self, blocks: &[Committed]) -> Result<()> {
        let size: usize = blocks
            .iter()
            .map(|committed| 2 * committed.executed.block.size())
            .sum();
        let (mut batch, mut value) = (WriteBatch::with_capacity_bytes(size), Vec::new());
        for Committed {
            executed,
            certificate,
        } in blocks
        {
            let (header, height) = (&executed.block.header, executed.head.height());
            let mut put = |family, key: &[u8], encode: &dyn Fn(&mut Vec<u8>)| {
                value.clear();
                encode(&mut value);
                batch.put_cf(self.handle(family), key, &value);
            };
            let record = (header, certificate, &executed.subtrees);
            put(Family::Headers, &height.0.to_be_bytes(), &|value| {
                encode_into(value, &record)
            });
            let (transactions, outcomes) = (&executed.block.transactions, &executed.outcomes);
            put(Family::Bodies, &body_key(height, TRANSACTIONS), &|value| {
                encode_into(value, transactions)
            });
            put(Family::Bodies, &body_key(height, OUTCOMES), &|value| {
                encode_into(value, outcomes)
            });
        }
        self.write_synced(batch)
    }

    pub fn height(&self) -> Result<Height> {
        let Some(key) = self.last_key(Family::Headers)? else {
            return Ok(Height(0));
        };
        let key = key
            .try_into()
            .map_err(|_| StorageError::damaged("a header's key is no height"))?;
        Ok(Height(u64::from_be_bytes(key)))
    }

    /// The height, if the blocks in the log go on from those in tables with no gap. A list of files
    /// that is cut short leaves one, and so does a log that is gone from among several.
    pub fn unbroken_height(&self) -> Result<Height> {
        let height = self.height()?;
        for (family, per_block) in [(Family::Headers, 1), (Family::Bodies, 2)] {
            let mut from = self.last_flushed_key(family)?.unwrap_or_default();
            let flushed = from.first_chunk().map_or(0, |key| u64::from_be_bytes(*key));
            let mut count = flushed.saturating_mul(per_block);
            from.push(0);
            self.scan(family, (&from, END), |key, _| {
                check_key(family, count, key)?;
                count += 1;
                Ok(true)
            })?;
            if count / per_block < height.0 {
                return Err(missing(Height(count / per_block + 1)));
            }
        }
        Ok(height)
    }

    pub fn header(&self, height: Height) -> Result<Option<HeaderRecord>> {
        let bytes = self.get(Family::Headers, &height.0.to_be_bytes())?;
        bytes
            .map(|bytes| decode(format_args!("header {height}"), &bytes))
            .transpose()
    }

    fn body<T: DeserializeOwned>(&self, height: Height, part: u8) -> Result<T> {
        let bytes = self
            .get(Family::Bodies, &body_key(height, part))?
            .ok_or_else(|| missing(height))?;
        decode(format_args!("block {height}"), &bytes)
    }

    pub fn block(&self, height: Height) -> Result<Option<CertifiedBlock>> {
        let Some((header, certificate, _)) = self.header(height)? else {
            return Ok(None);
        };
        let transactions: Vec<Bytes> = self.body(height, TRANSACTIONS)?;
        Ok(Some(CertifiedBlock {
            block: Arc::new(Block {
                header,
                transactions,
            }),
            certificate,
        }))
    }

    pub fn stored(&self, height: Height) -> Result<Option<Stored>> {
        let Some(CertifiedBlock { block, certificate }) = self.block(height)? else {
            return Ok(None);
        };
        Ok(Some(Stored {
            block,
            certificate,
            outcomes: self.body(height, OUTCOMES)?,
        }))
    }
}

pub(super) fn missing(height: Height) -> StorageError {
    StorageError::damaged(format_args!("block {height} is missing"))
}
