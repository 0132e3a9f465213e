//! Looks for damage in a running node's chain and mends it, one short step at a time.

use std::{
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use tracing::info;

use super::{
    CHAIN_DIR, Chain, FEW_FILES, JOURNAL_FILE, Limits, Result, StorageError, Store,
    appender::Appender,
    database::{Checks, Database},
    error::or_damage,
    folders::{self, COPY_DIR, SALVAGE_DIR},
    journal,
    scrub::{Scrubbed, Scrubber},
};
use crate::{
    chain::{CertifiedBlock, Height},
    crypto::Verifier,
    replica::{Fatal, Input, Mender, PAGE_BLOCKS, PAGE_BYTES, StoredBlocks},
};

/// The longest between two steps, and so before damage that a reader has met is taken up.
const POLL: Duration = Duration::from_millis(250);
/// Between two looks at whether the replica has taken the blocks that it was offered.
const SALVAGE_POLL: Duration = Duration::from_millis(10);
/// After which blocks are offered from where the replica stands, though it has not taken all.
const OFFER_AGAIN: Duration = Duration::from_secs(1);
/// After which the status says that a block does not come.
const PATIENCE: Duration = Duration::from_secs(5);
/// After a copy has failed, or has found no room.
const RETRY: Duration = Duration::from_secs(30);
/// What a copy leaves free, for the blocks that the node goes on committing.
const RESERVE_BYTES: u64 = 256 << 20;

/// What to give the replica, and how long to wait before the next step.
pub(crate) struct Step {
    pub input: Option<Input>,
    pub pause: Duration,
}

impl Step {
    fn pause(pause: Duration) -> Self {
        Self { input: None, pause }
    }
}

fn lock(store: &Mutex<Store>) -> Result<MutexGuard<'_, Store>> {
    let poisoned = |_| StorageError::Failed("a write panicked".into());
    store.lock().map_err(poisoned)
}

/// A chain that was set aside, and the last page that was offered from it.
struct Salvage {
    /// `None` if it does not open at all.
    database: Option<Database>,
    offered: Option<(Height, Height, Instant)>,
}

impl StoredBlocks for Salvage {
    fn block(&self, height: Height) -> std::result::Result<Option<CertifiedBlock>, Fatal> {
        let Some(database) = &self.database else {
            return Ok(None);
        };
        Ok(or_damage(database.block(height))?.unwrap_or(None))
    }
}

/// The sound chain that is being made.
struct SoundCopy {
    appender: Appender,
    mender: Mender,
    /// Its own, so that old certificates push nothing out of the node's cache.
    verifier: Verifier,
    /// Whether it has caught up with the chain once, and then written its state.
    has_caught_up: bool,
}

impl SoundCopy {
    /// Returns false if the next block must come from a peer.
    fn advance(&mut self, chain: &Chain, last: Height) -> Result<bool> {
        let commits = self.mender.advance(chain, &self.verifier, last)?;
        if !commits.is_empty() {
            self.appender.append(&commits)?;
        }
        Ok(!commits.is_empty())
    }

    fn advance_to(&mut self, chain: &Chain, last: Height) -> Result<bool> {
        while self.appender.head.height() < last {
            if !self.advance(chain, last)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Brings it level with a store that is held still. Returns false if a block must come first.
    fn complete(&mut self, store: &Store) -> Result<bool> {
        let live = &store.appender;
        // Its state on disk must be no older than the chain's, and no newer than any head.
        if self.appender.written_back < live.written_back {
            if !self.advance_to(&live.chain, live.chain.published())? {
                return Ok(false);
            }
            self.appender.write_back()?;
        }
        self.appender.finish_run()?;
        if !self.advance_to(&live.chain, live.head.height())? {
            return Ok(false);
        }
        if self.appender.head.hash != live.head.hash || self.appender.chain.health.is_damaged() {
            return Err(StorageError::Failed("it differs from the chain".into()));
        }
        for evidence in &store.evidence {
            self.appender.keep_evidence(evidence)?;
        }
        Ok(true)
    }
}

pub(crate) struct Repair {
    data: PathBuf,
    chain: Arc<Chain>,
    limits: Limits,
    scrubber: Scrubber,
    scrub_due: Instant,
    salvage: Option<Salvage>,
    copy: Option<SoundCopy>,
    copy_due: Instant,
    /// The block that is waited for, and since when.
    lacked: Option<(Height, Instant)>,
}

impl Repair {
    pub fn new(store: &Store) -> Self {
        Self {
            data: store.data.clone(),
            chain: store.chain(),
            limits: Limits {
                state_bytes: store.limits.state_bytes / 2,
                open_files: FEW_FILES,
            },
            scrubber: Scrubber::new(&store.data.join(CHAIN_DIR)),
            scrub_due: Instant::now(),
            salvage: None,
            copy: None,
            copy_due: Instant::now(),
            lacked: None,
        }
    }

    /// Takes the replica's answer to [`Input::Refetch`].
    pub fn on_fetched(&mut self, blocks: Vec<CertifiedBlock>) {
        if let Some(copy) = &mut self.copy {
            copy.mender.on_fetched(blocks);
        }
    }

    /// Fails only if the node cannot go on.
    pub fn step(&mut self, store: &Mutex<Store>) -> Result<Step> {
        self.chain.health.set_kept(folders::kept(&self.data));
        if let Some(committed) = self.chain.health.lost_until() {
            return self.regain(committed);
        }
        if self.chain.health.is_damaged() {
            return self.mend(store);
        }
        if Instant::now() >= self.scrub_due {
            match self.scrubber.step(self.chain.height()) {
                Scrubbed::Pause(pause) => self.scrub_due = Instant::now() + pause,
                Scrubbed::Finished(rest) => {
                    self.scrub_due = Instant::now() + rest;
                    // Commits wait only if there is something to mend.
                    if journal::peek(&self.data.join(JOURNAL_FILE)).is_err() {
                        lock(store)?.mend_journal()?;
                    }
                }
                Scrubbed::Damage(cause) => self.chain.health.on_damage(&cause),
            }
        }
        let pause = self.scrub_due.saturating_duration_since(Instant::now());
        Ok(Step::pause(pause.min(POLL)))
    }

    fn wait_for(&mut self, height: Height) {
        let (lacked, since) = self.lacked.get_or_insert((height, Instant::now()));
        if *lacked != height {
            (*lacked, *since) = (height, Instant::now());
        }
        let obstacle = || format!("no peer has served block {height}");
        let is_late = since.elapsed() >= PATIENCE;
        self.chain.health.set_obstacle(is_late.then(obstacle));
    }

    /// Offers the replica what a chain that was set aside still holds, until it has all its blocks
    /// again. It asks its peers too, as any node does that is behind.
    fn regain(&mut self, committed: Height) -> Result<Step> {
        let (path, next) = (self.data.join(SALVAGE_DIR), self.chain.height().next());
        if self.salvage.is_none() && path.exists() {
            let opened = Database::open_to_read(&path, Some(FEW_FILES), Checks::Lenient);
            self.salvage = Some(Salvage {
                database: or_damage(opened)?.ok(),
                offered: None,
            });
        }
        if let Some(salvage) = &mut self.salvage {
            let offered = salvage.offered;
            if offered.is_some_and(|(_, last, when)| next <= last && when.elapsed() < OFFER_AGAIN) {
                return Ok(Step::pause(SALVAGE_POLL));
            }
            // A page that the replica has refused would be refused again.
            let page = match offered {
                Some((first, ..)) if first == next => Vec::new(),
                _ => salvage.page(next, PAGE_BLOCKS, PAGE_BYTES)?,
            };
            if let Some(last) = page.last() {
                salvage.offered = Some((next, last.block.header.height, Instant::now()));
                self.chain.health.set_obstacle(None);
                return Ok(Step {
                    input: Some(Input::Salvaged(page)),
                    pause: SALVAGE_POLL,
                });
            }
        }
        if next <= committed {
            self.wait_for(next);
            return Ok(Step::pause(POLL));
        }
        if self.salvage.take().is_some() {
            let kept = folders::keep(&self.data, SALVAGE_DIR, committed)?;
            info!("the damaged chain is kept in {}", kept.display());
        }
        info!("mended: every block up to {committed} is back");
        let health = &self.chain.health;
        health.set_kept(folders::kept(&self.data));
        health.set_obstacle(None);
        health.set_loss(None);
        Ok(Step::pause(Duration::ZERO))
    }

    /// The node has the damaged chain to go on with, so trouble with the copy never stops it.
    fn mend(&mut self, store: &Mutex<Store>) -> Result<Step> {
        if Instant::now() < self.copy_due {
            return Ok(Step::pause(POLL));
        }
        let mut copy = match self.extend_copy() {
            Ok((copy, true)) => copy,
            Ok((copy, false)) => return Ok(self.go_on_with(copy)),
            Err(error) => return Ok(self.give_up_copy(&error)),
        };
        let mut store = lock(store)?;
        store.appender.finish_run()?;
        match copy.complete(&store) {
            Ok(true) => {}
            Ok(false) => return Ok(self.go_on_with(copy)),
            Err(error) => {
                drop((store, copy));
                return Ok(self.give_up_copy(&error));
            }
        }
        let kept = store.exchange(copy.appender)?;
        info!("mended; the damaged chain is kept in {}", kept.display());
        self.scrub_due = Instant::now();
        Ok(Step::pause(Duration::ZERO))
    }

    /// Adds a page of blocks to the copy, which it first makes or resumes if need be. Also returns
    /// whether so little is left that commits may wait for the rest.
    fn extend_copy(&mut self) -> Result<(SoundCopy, bool)> {
        let mut copy = match self.copy.take() {
            Some(copy) => copy,
            None => self.open_copy()?,
        };
        self.check_room(0)?;
        // A run of the copy's must not be of a block that the replica has yet to publish.
        let published = self.chain.published();
        if copy.appender.head.height() < published {
            let written_back = copy.appender.written_back;
            copy.advance(&self.chain, published)?;
            copy.appender.poll()?;
            if copy.appender.written_back > written_back {
                copy.mender.on_written_back(copy.appender.written_back);
            }
        }
        let is_level = copy.appender.head.height() >= published;
        if is_level && !copy.has_caught_up {
            copy.appender.write_back()?;
            copy.has_caught_up = true;
            return Ok((copy, false));
        }
        Ok((copy, is_level))
    }

    /// Keeps the copy for the next step, and asks for its next block if the chain has lost that.
    fn go_on_with(&mut self, copy: SoundCopy) -> Step {
        let (height, is_lacking) = (copy.appender.head.height(), copy.mender.is_lacking());
        self.copy = Some(copy);
        self.chain.health.set_copied(height);
        self.wait_for(height.next());
        if !is_lacking {
            return Step::pause(Duration::ZERO);
        }
        Step {
            input: Some(Input::Refetch(height.next())),
            pause: POLL,
        }
    }

    fn open_copy(&mut self) -> Result<SoundCopy> {
        let (chain, path) = (self.data.join(CHAIN_DIR), self.data.join(COPY_DIR));
        self.scrubber = Scrubber::new(&chain);
        let device = |path: &PathBuf| path.symlink_metadata().map(|found| found.dev()).ok();
        if device(&chain) != device(&self.data.join(".")) {
            let cause = "it is a volume of its own, so no copy can take its place; mount data/";
            return Err(StorageError::at(&chain, cause));
        }
        self.check_room(folders::size(&chain).saturating_sub(folders::size(&path)))?;
        let open = || Appender::open(&path, &self.chain.genesis, self.limits, None);
        // What an earlier process left is used only if it fits below this one's head.
        let appender = match or_damage(open())? {
            Ok(appender) if appender.head.height() <= self.chain.published() => appender,
            unfit => {
                drop(unfit);
                folders::remove_folder(&path)?;
                open()?
            }
        };
        let height = appender.head.height().next();
        info!("making a sound copy of the chain, from block {height}; the node goes on meanwhile");
        Ok(SoundCopy {
            mender: Mender::new(appender.head.clone()),
            appender,
            verifier: Verifier::default(),
            has_caught_up: false,
        })
    }

    fn check_room(&self, bytes: u64) -> Result<()> {
        let volume =
            rustix::fs::statvfs(&self.data).map_err(|error| StorageError::at(&self.data, error))?;
        if volume.f_bavail.saturating_mul(volume.f_frsize) >= bytes + RESERVE_BYTES {
            return Ok(());
        }
        let needed_mib = (folders::size(&self.data.join(CHAIN_DIR)) + RESERVE_BYTES) >> 20;
        Err(StorageError::Failed(format!(
            "it needs {needed_mib} MiB of free space"
        )))
    }

    fn give_up_copy(&mut self, error: &StorageError) -> Step {
        // It may be what has filled the disk. One that stays is looked over before it is resumed.
        let _ = folders::remove_folder(&self.data.join(COPY_DIR));
        let health = &self.chain.health;
        health.set_copied(Height(0));
        health.set_obstacle(Some(format!("no copy can be made: {error}")));
        self.copy_due = Instant::now() + RETRY;
        Step::pause(POLL)
    }
}
