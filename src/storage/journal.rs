//! The vote journal: an append-only file that can tell a torn tail from damage.
//!
//! A record is `salt ‖ checksum ‖ length ‖ payload`, padded to whole pages so that no write touches
//! an earlier one. The first record is empty and fixes the salt, which keeps the bytes of a
//! transaction from passing for a record. After each sync, an empty record (the seal) is written
//! where the next record will overwrite it. So a bad record with a good one after it had been
//! synced, and is damage.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{JOURNAL_FILE, Result, StorageError, rename, replace};
use crate::{
    chain::{Block, BlockHash},
    consensus::VoteRecord,
    crypto::PublicKey,
    encoding::{decode, encode_into},
};

const PAGE: usize = 4096;
const HEAD: usize = 16;
/// Past this size, the next record starts a new file.
const ROTATE_BYTES: u64 = 16 << 20;
/// Zeros written ahead of small records. A sync is much faster if the file need not grow.
const AHEAD: usize = 64 * PAGE;
/// How often a journal is read while its node keeps writing it.
const PEEKS: usize = 5;

type Salt = [u8; 8];
/// What a payload of Raft or Paxos begins with. PBFT's begins with a key, which is never this.
const MAJORITY_TAG: &[u8] = b"quorate/journal/majority/1";

/// Whose vote state it is, and those of its blocks that the file does not hold yet.
fn decode_payload(payload: &[u8]) -> Option<(PublicKey, VoteRecord, Vec<Arc<Block>>)> {
    match payload.strip_prefix(MAJORITY_TAG) {
        Some(rest) => {
            let (key, state, blocks) = decode(rest).ok()?;
            Some((key, VoteRecord::Majority(state), blocks))
        }
        None => {
            let (key, state, blocks) = decode(payload).ok()?;
            Some((key, VoteRecord::Pbft(state), blocks))
        }
    }
}

fn encode_payload(
    bytes: &mut Vec<u8>,
    key: PublicKey,
    record: &VoteRecord,
    blocks: &[&Arc<Block>],
) {
    match record {
        VoteRecord::Majority(state) => {
            bytes.extend(MAJORITY_TAG);
            encode_into(bytes, &(key, state, blocks));
        }
        VoteRecord::Pbft(state) => encode_into(bytes, &(key, state, blocks)),
    }
}

struct Tail {
    file: File,
    salt: Salt,
    end: u64,
    length: u64,
    blocks: Vec<BlockHash>,
}

pub(super) struct Journal {
    path: PathBuf,
    key: PublicKey,
    /// `None` while the journal is lost.
    tail: Option<Tail>,
}

fn record(salt: Salt, write_payload: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(PAGE);
    bytes.resize(HEAD, 0);
    write_payload(&mut bytes);
    let length = (bytes.len() - HEAD) as u32;
    bytes.resize(bytes.len().next_multiple_of(PAGE), 0);
    bytes[..8].copy_from_slice(&salt);
    bytes[12..HEAD].copy_from_slice(&length.to_le_bytes());
    let checksum = checksum(&bytes);
    bytes[8..12].copy_from_slice(&checksum);
    bytes
}

/// Covers the salt too: with a damaged one, every later record would pass for a torn tail.
fn checksum(record: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&record[..8]);
    hasher.update(&record[12..]);
    hasher.finalize().to_le_bytes()
}

fn empty_record(salt: Salt) -> Vec<u8> {
    record(salt, |_| {})
}

/// The payload of the record that `bytes` start with, and the record's size.
fn parse(salt: Salt, bytes: &[u8]) -> Option<(&[u8], usize)> {
    let (stored, rest) = bytes.strip_prefix(&salt)?.split_first_chunk()?;
    let length = u32::from_le_bytes(*rest.first_chunk()?) as usize;
    let whole = bytes.get(..(HEAD + length).next_multiple_of(PAGE))?;
    (checksum(whole) == *stored).then(|| (&whole[HEAD..][..length], whole.len()))
}

/// What a journal's bytes hold.
pub(super) struct Content {
    salt: Salt,
    end: usize,
    latest: Option<(PublicKey, VoteRecord)>,
}

/// Fails with the offset of the damage.
pub(super) fn read(bytes: &[u8]) -> std::result::Result<Content, usize> {
    let salt = *bytes.first_chunk().ok_or(0usize)?;
    let (_, mut end) = parse(salt, bytes).ok_or(0usize)?;
    let mut latest: Option<(PublicKey, VoteRecord)> = None;
    while let Some((payload, size)) =
        parse(salt, &bytes[end..]).filter(|(payload, _)| !payload.is_empty())
    {
        let (key, mut vote_state, mut blocks) = decode_payload(payload).ok_or(end)?;
        blocks.extend(
            latest
                .into_iter()
                .flat_map(|(_, earlier)| earlier.blocks().to_vec()),
        );
        let find = |hash| {
            blocks
                .iter()
                .find(|block| block.hash() == hash)
                .cloned()
                .ok_or(end)
        };
        let named = vote_state.named_blocks().into_iter().map(find);
        vote_state.set_blocks(named.collect::<std::result::Result<_, _>>()?);
        (latest, end) = (Some((key, vote_state)), end + size);
    }
    if (end..bytes.len())
        .step_by(PAGE)
        .skip(1)
        .any(|offset| parse(salt, &bytes[offset..]).is_some())
    {
        return Err(end);
    }
    Ok(Content { salt, end, latest })
}

/// The latest vote state in a journal that a node may be writing, whoever's it is. Fails with the
/// offset of the damage.
pub(super) fn peek(path: &Path) -> std::result::Result<Option<VoteRecord>, usize> {
    let attempt = || match fs::read(path) {
        Ok(bytes) => Ok(read(&bytes)?.latest.map(|(_, vote_state)| vote_state)),
        Err(_) => Ok(None),
    };
    // A read that overlaps a write can look like damage, but not at one place twice.
    let mut suspect = None;
    for _ in 0..PEEKS {
        match attempt() {
            Err(offset) if suspect != Some(offset) => suspect = Some(offset),
            result => return result,
        }
    }
    Ok(None)
}

pub(super) fn damaged(path: &Path, offset: usize) -> StorageError {
    let cause = format!(
        "the vote journal is damaged at byte {offset}; check the disk, then start once with \
         --restored, and the node votes again when it is safe"
    );
    StorageError::at(path, cause)
}

fn new_salt(path: &Path) -> Result<Salt> {
    getrandom::u64()
        .map(u64::to_le_bytes)
        .map_err(|error| StorageError::at(path, error))
}

impl Journal {
    /// Says that this key has signed nothing.
    pub fn create(path: &Path, key: PublicKey) -> Result<()> {
        Self {
            path: path.into(),
            key,
            tail: None,
        }
        .write(&VoteRecord::default())
    }

    /// The vote state is `None` if the journal is missing, or is not this key's.
    pub fn open(path: &Path, key: PublicKey) -> Result<(Self, Option<VoteRecord>)> {
        let mut journal = Self {
            path: path.into(),
            key,
            tail: None,
        };
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((journal, None)),
            other => other.map_err(|error| StorageError::at(path, error))?,
        };
        let Content { salt, end, latest } = read(&bytes).map_err(|offset| damaged(path, offset))?;
        let Some((_, vote_state)) = latest.filter(|(owner, _)| *owner == key) else {
            return Ok((journal, None));
        };
        // A record that a crash left unsynced is about to be acted on.
        let resume = |file: File| {
            file.set_len(end as u64)?;
            file.sync_all()?;
            file.write_all_at(&empty_record(salt), end as u64)
                .map(|()| file)
        };
        let file = OpenOptions::new().write(true).open(path).and_then(resume);
        let file = file.map_err(|error| StorageError::at(path, error))?;
        journal.tail = Some(Tail {
            file,
            salt,
            end: end as u64,
            length: end as u64,
            blocks: vote_state.named_blocks(),
        });
        Ok((journal, Some(vote_state)))
    }

    /// Moves the file away, after which the journal counts as lost.
    pub fn move_to(&mut self, folder: &Path) -> Result<()> {
        self.tail = None;
        rename(&self.path, &folder.join(JOURNAL_FILE))
    }

    /// Replaces the file with one that holds only this.
    pub fn rewrite(&mut self, vote_state: &VoteRecord) -> Result<()> {
        self.tail = None;
        self.write(vote_state)
    }

    /// Returns once the vote state is synced.
    pub fn write(&mut self, vote_state: &VoteRecord) -> Result<()> {
        let encode = |salt, held: &[BlockHash]| {
            let blocks: Vec<_> = vote_state
                .blocks()
                .iter()
                .filter(|b| !held.contains(&b.hash()))
                .collect();
            record(salt, |bytes| {
                bytes.reserve(2 * PAGE + blocks.iter().map(|block| block.size()).sum::<usize>());
                encode_payload(bytes, self.key, vote_state, &blocks);
            })
        };
        let failed = |error| StorageError::at(&self.path, error);
        let (file, salt, end, length) =
            match self.tail.take().filter(|tail| tail.end < ROTATE_BYTES) {
                Some(Tail {
                    file,
                    salt,
                    end,
                    length,
                    blocks,
                }) => {
                    let mut bytes = encode(salt, &blocks);
                    let next = end + bytes.len() as u64;
                    if next >= length
                        && bytes.len() < AHEAD
                        && vote_state.blocks().iter().all(|b| b.size() < AHEAD / 8)
                    {
                        bytes.resize(AHEAD, 0);
                    }
                    file.write_all_at(&bytes, end)
                        .and_then(|()| file.sync_data())
                        .map_err(failed)?;
                    (file, salt, next, length.max(end + bytes.len() as u64))
                }
                None => {
                    let salt = new_salt(&self.path)?;
                    let bytes = [empty_record(salt), encode(salt, &[])].concat();
                    (replace(&self.path, &bytes)?, salt, bytes.len() as u64, 0)
                }
            };
        file.write_all_at(&empty_record(salt), end)
            .map_err(failed)?;
        self.tail = Some(Tail {
            file,
            salt,
            end,
            length,
            blocks: vote_state.named_blocks(),
        });
        Ok(())
    }
}

/// Reads the bytes as a file and, since no fuzzer guesses a checksum, as the payload of a sound
/// record.
#[cfg(fuzzing)]
pub(crate) fn fuzz_journal(bytes: &[u8]) {
    let sound = [
        empty_record([1; 8]),
        record([1; 8], |payload| payload.extend(bytes)),
    ]
    .concat();
    for file in [bytes, &sound, &[&sound[..PAGE + HEAD - 4], bytes].concat()] {
        assert!(read(file).map_or_else(|offset| offset, |content| content.end) <= file.len());
    }
}
