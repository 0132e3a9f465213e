//! Every kind of file damaged in every kind of way: what notices, and what the repair makes of it.

use std::{
    path::PathBuf,
    sync::Mutex,
    time::{Duration, Instant},
};

use super::*;
use crate::{
    chain::CertifiedBlock,
    replica::{Input, StoredBlocks},
    storage::{
        database::Family,
        folders::{COPY_DIR, KEPT_DIR, SALVAGE_DIR},
    },
};

const BLOCKS: u64 = 24;
const DEADLINE: Duration = Duration::from_secs(60);

/// A stopped node's data: two table files of each family of blocks, several runs, and a log.
struct Folder {
    root: tempfile::TempDir,
    chain: TestChain,
}

impl Folder {
    fn new() -> Self {
        let (root, mut chain) = (tempfile::tempdir().unwrap(), TestChain::new(5));
        let mut store = open(&root.path().join("sound"), &chain).unwrap().store;
        for height in 1..=BLOCKS {
            match height {
                6 => chain.enact(Change::RemoveValidator { name: name("v4") }),
                _ => pay(&mut chain),
            }
            store_last(&mut store, &chain);
            if [10, 20].contains(&height) {
                store.write_back().unwrap();
                flush(&store);
            }
        }
        Self { root, chain }
    }

    /// A new copy, to damage.
    fn copy(&self) -> PathBuf {
        let data = self.root.path().join("data");
        let _ = fs::remove_dir_all(&data);
        copy_folder(&self.root.path().join("sound"), &data);
        data
    }

    /// The files that hold anything, with their bytes.
    fn files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let names = folders::listing(&self.root.path().join("sound/chain"));
        let paths = names.into_iter().map(|name| Path::new("chain").join(name));
        let read = |path: PathBuf| {
            let bytes = fs::read(self.root.path().join("sound").join(&path)).unwrap();
            (path, bytes)
        };
        let matters = |(path, bytes): &(PathBuf, Vec<u8>)| {
            let name = path.to_str().unwrap();
            let kinds = [".sst", ".log", "MANIFEST", "CURRENT"];
            !bytes.is_empty() && kinds.iter().any(|kind| name.contains(kind))
        };
        paths.map(read).filter(matters).collect()
    }

    /// The file that holds the transactions of this block, and where.
    fn find(&self, height: u64) -> (PathBuf, usize) {
        let sought = &self.chain.blocks[height as usize - 1].block.transactions[0];
        let position = |(path, bytes): (PathBuf, Vec<u8>)| {
            let offset = bytes.windows(sought.len()).position(|at| at == sought)?;
            Some((path, offset))
        };
        self.files().into_iter().find_map(position).unwrap()
    }

    fn committed(&self, height: Height) -> Committed {
        let link = &self.chain.links[height.0 as usize];
        Committed {
            executed: self.chain.blocks[height.0 as usize - 1].clone(),
            certificate: link.block.certificate.clone().unwrap(),
        }
    }

    fn certified(&self, height: Height) -> CertifiedBlock {
        let committed = self.committed(height);
        CertifiedBlock {
            block: committed.executed.block,
            certificate: committed.certificate,
        }
    }
}

fn flush(store: &Store) {
    let flush = |database: &database::Database| {
        database.flush();
        Ok(())
    };
    store.chain().read(flush).unwrap();
}

fn write_to_log(chain: &Chain) -> Result<()> {
    let mut batch = rocksdb::WriteBatch::default();
    batch.put(b"anything", [0; 32]);
    chain.write(|database| database.write_synced(batch))
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for name in folders::listing(from) {
        match from.join(&name) {
            folder if folder.is_dir() => copy_folder(&folder, &to.join(name)),
            file => drop(fs::copy(file, to.join(name)).unwrap()),
        }
    }
}

fn flip(path: &Path, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 0x10;
    fs::write(path, bytes).unwrap();
}

/// All that an audit reads.
fn audit(data: &Path) -> Result<Height> {
    let archive = Archive::open(data)?;
    archive.check_end()?;
    archive.check_files().map(|()| archive.height())
}

/// A store with its repair. The test is its replica and its peers.
struct Node<'a> {
    folder: &'a Folder,
    store: Mutex<Store>,
    chain: Arc<Chain>,
    repair: Repair,
    /// The blocks that have come from peers.
    fetched: Vec<u64>,
}

impl<'a> Node<'a> {
    fn start(folder: &'a Folder, data: &Path) -> Self {
        let store = open(data, &folder.chain).unwrap().store;
        Self {
            folder,
            chain: store.chain(),
            repair: Repair::new(&store),
            store: Mutex::new(store),
            fetched: Vec::new(),
        }
    }

    fn is_damaged(&self) -> bool {
        self.chain.health.damage(self.chain.height()).is_some()
    }

    fn commit(&self, height: Height) {
        let mut store = self.store.lock().unwrap();
        store.poll().unwrap();
        store.commit(&[self.folder.committed(height)]).unwrap();
    }

    fn step(&mut self) {
        let next = self.chain.height().next();
        match self.repair.step(&self.store).unwrap().input {
            Some(Input::Refetch(height)) => {
                self.fetched.push(height.0);
                self.repair.on_fetched(vec![self.folder.certified(height)]);
            }
            Some(Input::Salvaged(blocks)) => {
                for (height, block) in (next.0..).map(Height).zip(blocks) {
                    assert_eq!(block, self.folder.certified(height));
                    self.commit(height);
                }
            }
            _ if self
                .chain
                .health
                .lost_until()
                .is_some_and(|last| next <= last) =>
            {
                self.fetched.push(next.0);
                self.commit(next);
            }
            _ => std::thread::yield_now(),
        }
    }

    #[track_caller]
    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + DEADLINE;
        while !is_done(self) {
            assert!(Instant::now() < deadline, "it did not happen");
            self.step();
        }
    }

    /// Waits until the damage has been found and mended.
    #[track_caller]
    fn mend(&mut self) {
        self.run_until(Self::is_damaged);
        self.run_until(|node| !node.is_damaged());
        assert_holds(&self.chain, &self.folder.chain);
    }
}

#[test]
fn no_flipped_bit_lets_an_audit_pass_unless_all_is_still_there() {
    let folder = Folder::new();
    let data = folder.copy();
    assert_eq!(audit(&data).unwrap(), Height(BLOCKS));
    let (mut tried, mut passed) = (0, 0);
    for (path, bytes) in folder.files() {
        // Densely through the end of a file, where a table has its indexes and its footer.
        let tail = bytes.len().saturating_sub(1_500);
        for offset in (0..tail)
            .step_by(997)
            .chain((tail..bytes.len()).step_by(97))
        {
            flip(&data.join(&path), offset);
            tried += 1;
            if let Ok(height) = audit(&data) {
                // Padding, or a record that only says what is no longer needed.
                assert_eq!(height, Height(BLOCKS), "{path:?} at {offset}");
                let copy = folder.root.path().join(format!("passed-{tried}"));
                copy_folder(&data, &copy);
                let node = Node::start(&folder, &copy);
                assert!(!node.is_damaged(), "{path:?} at {offset}");
                assert_holds(&node.chain, &folder.chain);
                passed += 1;
            }
            flip(&data.join(&path), offset);
        }
    }
    assert!(passed * 10 < tried, "{passed} of {tried} passed");
}

#[test]
fn every_file_flipped_cut_short_or_deleted_fails_audit_and_backup_and_is_mended_and_kept() {
    let folder = Folder::new();
    for (path, bytes) in folder.files() {
        for way in ["flipped", "cut short", "deleted"] {
            let (data, case) = (folder.copy(), format!("{path:?} {way}"));
            match way {
                "flipped" => flip(&data.join(&path), 10),
                "cut short" => fs::write(data.join(&path), &bytes[..bytes.len() / 2]).unwrap(),
                _ => fs::remove_file(data.join(&path)).unwrap(),
            }
            let evidence = fs::read(data.join(&path)).ok();
            assert!(refusal(audit(&data)).contains("damaged"), "{case}");
            let to = tempfile::tempdir().unwrap();
            assert!(
                refusal(backup(&data, to.path())).contains("damaged"),
                "{case}"
            );

            let mut node = Node::start(&folder, &data);
            node.mend();
            assert_eq!(audit(&data).ok(), Some(Height(BLOCKS)), "{case}");
            let name = path.file_name().unwrap();
            let mut kept = node.chain.health.kept().into_iter();
            let holds_it = |folder| fs::read(data.join(KEPT_DIR).join(folder).join(name)).ok();
            assert!(kept.any(|folder| holds_it(folder) == evidence), "{case}");
            drop(node);
            assert!(!Node::start(&folder, &data).is_damaged(), "{case}");
        }
    }
}

#[test]
fn a_bad_record_in_the_log_costs_only_the_blocks_from_there_and_is_reported_at_every_start() {
    let folder = Folder::new();
    let (data, (log, offset)) = (folder.copy(), folder.find(22));
    flip(&data.join(log), offset);
    for _ in 0..2 {
        assert!(refusal(audit(&data)).contains("blocks 22 to 24"));
        let node = Node::start(&folder, &data);
        let damage = node.chain.health.damage(Height(21)).unwrap();
        assert!(damage.cause.starts_with("blocks 22 to 24"), "{damage:?}");
        assert_eq!(node.chain.health.kept().len(), 1);
    }
    let mut node = Node::start(&folder, &data);
    node.mend();
    assert_eq!(node.fetched, [22, 23, 24]);
}

#[test]
fn a_bad_log_is_kept_though_the_node_stopped_just_after_it_noted_damage() {
    let folder = Folder::new();
    let (data, (log, offset)) = (folder.copy(), folder.find(22));
    flip(&data.join(&log), offset);
    let evidence = fs::read(data.join(&log)).unwrap();
    let (is_usable, cause) = (true, "a bad record in its log".into());
    let note = health::Note { is_usable, cause };
    note.write(&data.join(CHAIN_DIR)).unwrap();

    let mut node = Node::start(&folder, &data);
    node.mend();
    let name = log.file_name().unwrap();
    let mut kept = node.chain.health.kept().into_iter();
    let copy_in = |folder| fs::read(data.join(KEPT_DIR).join(folder).join(name)).ok();
    assert!(kept.any(|folder| copy_in(folder).as_ref() == Some(&evidence)));
}

#[test]
fn a_record_of_what_was_committed_that_cannot_be_read_fails_audit_and_backup() {
    let folder = Folder::new();
    for name in [JOURNAL_FILE, committed::FILE] {
        let data = folder.copy();
        let _ = fs::remove_file(data.join(name));
        assert_eq!(audit(&data).unwrap(), Height(BLOCKS));
        // Unlike a file without permissions, not even root can read this.
        fs::create_dir(data.join(name)).unwrap();
        let to = tempfile::tempdir().unwrap();
        for cause in [refusal(audit(&data)), refusal(backup(&data, to.path()))] {
            assert!(cause.contains(&format!("data/{name}")), "{cause}");
        }
    }
}

#[test]
fn the_journal_shows_lost_blocks_in_a_folder_that_the_first_release_wrote() {
    let folder = Folder::new();
    let (data, (log, offset)) = (folder.copy(), folder.find(22));
    fs::remove_file(data.join(committed::FILE)).unwrap();
    let (mut journal, _) = Journal::open(&data.join("journal"), key("v0").public()).unwrap();
    journal
        .write(&VoteRecord::from(VoteState::empty_at(Height(25))))
        .unwrap();
    assert_eq!(audit(&data).unwrap(), Height(BLOCKS));
    let bytes = fs::read(data.join(&log)).unwrap();
    fs::write(data.join(log), &bytes[..offset]).unwrap();
    assert!(refusal(audit(&data)).contains("blocks 22 to 24"));
}

#[test]
fn damage_that_a_peer_meets_is_mended_while_blocks_commit_and_state_is_written_back() {
    let mut folder = Folder::new();
    let (data, (table, offset)) = (folder.copy(), folder.find(3));
    (0..40).for_each(|_| pay(&mut folder.chain));
    flip(&data.join(table), offset);
    let mut node = Node::start(&folder, &data);
    assert!(!node.is_damaged());
    assert_eq!(node.chain.block(Height(3)).unwrap(), None);
    assert!(node.is_damaged());
    for height in (BLOCKS + 1..=BLOCKS + 40).map(Height) {
        if height.0 % 3 == 0 {
            node.store.lock().unwrap().write_back().unwrap();
        }
        node.commit(height);
        if node.is_damaged() {
            node.step();
        }
    }
    assert!(!node.is_damaged());
    assert!(node.fetched.contains(&3) && node.fetched.iter().all(|height| *height <= 10));
    assert_holds(&node.chain, &folder.chain);
    drop(node);
    assert_holds(&Node::start(&folder, &data).chain, &folder.chain);
}

#[test]
fn damage_to_files_that_are_open_and_cached_is_found_in_the_background() {
    let folder = Folder::new();
    let (table, offset) = folder.find(3);
    for way in ["flipped", "deleted", "log"] {
        let data = folder.copy();
        let mut node = Node::start(&folder, &data);
        assert_holds(&node.chain, &folder.chain);
        match way {
            "flipped" => flip(&data.join(&table), offset),
            "deleted" => fs::remove_file(data.join(&table)).unwrap(),
            _ => {
                write_to_log(&node.chain).unwrap();
                let names = folders::listing(&data.join("chain"));
                let log = names
                    .iter()
                    .rfind(|name| name.to_str().unwrap().ends_with(".log"));
                flip(&data.join("chain").join(log.unwrap()), 20);
            }
        }
        node.mend();
        assert_eq!(audit(&data).unwrap(), Height(BLOCKS), "{way}");
    }
}

#[test]
fn a_crash_after_any_step_of_a_repair_or_between_its_renames_only_delays_it() {
    let folder = Folder::new();
    let (table, offset) = folder.find(3);
    // Damage that the node can run on, and damage that it cannot.
    for (table, offset) in [(table, offset), folder.find(20)] {
        let data = folder.copy();
        flip(&data.join(table), offset);
        Node::start(&folder, &data).run_until(Node::is_damaged);
        for steps in 1.. {
            let mut node = Node::start(&folder, &data);
            (0..steps).for_each(|_| node.step());
            if !node.is_damaged() {
                break;
            }
            assert!(audit(&data).is_err() || data.join(COPY_DIR).exists());
        }
        assert_eq!(audit(&data).unwrap(), Height(BLOCKS));
    }

    let data = folder.copy();
    fs::rename(data.join("chain"), data.join(COPY_DIR)).unwrap();
    assert!(!Node::start(&folder, &data).is_damaged());
    fs::rename(data.join("chain"), data.join(SALVAGE_DIR)).unwrap();
    let mut node = Node::start(&folder, &data);
    node.mend();
    assert!(node.fetched.is_empty());
}

#[test]
fn a_false_block_from_a_peer_never_enters_the_copy() {
    let folder = Folder::new();
    let (data, (table, offset)) = (folder.copy(), folder.find(1));
    flip(&data.join(table), offset);
    let mut node = Node::start(&folder, &data);
    assert_eq!(node.chain.block(Height(1)).unwrap(), None);
    let forgeries: [fn(&mut CertifiedBlock); 3] = [
        |forged| drop(Arc::make_mut(&mut forged.block).transactions.pop()),
        |forged| Arc::make_mut(&mut forged.block).header.time_ms += 1,
        |forged| forged.certificate.signatures.truncate(1),
    ];
    for forge in forgeries {
        let mut forged = folder.certified(Height(1));
        forge(&mut forged);
        node.repair.step(&node.store).unwrap();
        node.repair.on_fetched(vec![forged]);
        let input = node.repair.step(&node.store).unwrap().input;
        assert!(matches!(input, Some(Input::Refetch(Height(1)))));
    }
    node.mend();
}

#[test]
fn a_compaction_that_meets_damage_asks_for_a_restart_after_which_blocks_commit() {
    const LAST: u64 = 220;
    let mut folder = Folder::new();
    let data = folder.copy();
    (0..LAST - BLOCKS).for_each(|_| pay(&mut folder.chain));
    let node = Node::start(&folder, &data);
    // A run of several pages. Only its first and last have been read, so the rest are in no cache.
    (BLOCKS + 1..=LAST - 12).for_each(|height| node.commit(Height(height)));
    node.store.lock().unwrap().write_back().unwrap();
    let blocks = &folder.chain.blocks[BLOCKS as usize..LAST as usize - 12];
    let transactions = blocks.iter().flat_map(|block| &block.transactions);
    let mut hashes: Vec<_> = transactions.map(|each| each.hash()).collect();
    hashes.sort();
    let hash = hashes[hashes.len() / 2];
    let names = folders::listing(&data.join("chain"));
    let holds_it = |name| {
        let path = data.join("chain").join(name);
        let bytes = fs::read(&path).unwrap();
        Some((path, bytes.windows(24).position(|at| at == &hash.0[8..])?))
    };
    let (table, offset) = names.iter().find_map(holds_it).unwrap();
    flip(&table, offset);

    // Enough runs for a compaction, which fails a write whenever it gets there.
    for height in (LAST - 11..=LAST).map(Height) {
        let mut store = node.store.lock().unwrap();
        if store.commit(&[folder.committed(height)]).is_err() || store.write_back().is_err() {
            break;
        }
    }
    let deadline = Instant::now() + DEADLINE;
    while write_to_log(&node.chain).is_ok() {
        assert!(Instant::now() < deadline, "no compaction met the damage");
    }
    assert!(node.chain.health.needs_restart());
    drop(node);

    let mut node = Node::start(&folder, &data);
    assert!(node.is_damaged());
    node.run_until(|node| !node.is_damaged());
    for height in node.chain.height().0 + 1..=LAST {
        node.commit(Height(height));
    }
    assert_holds(&node.chain, &folder.chain);
}

#[test]
fn a_journal_that_lacks_a_vote_which_a_stored_certificate_holds_counts_as_lost() {
    let folder = Folder::new();
    for (height, is_lost) in [(BLOCKS + 1, false), (BLOCKS, true), (3, true)] {
        let data = folder.copy();
        let (mut journal, _) = Journal::open(&data.join("journal"), key("v0").public()).unwrap();
        journal
            .write(&VoteRecord::from(VoteState::empty_at(Height(height))))
            .unwrap();
        let opened = open(&data, &folder.chain).unwrap();
        assert_eq!(opened.vote_state.is_none(), is_lost, "at {height}");
        assert_eq!(data.join("journal").exists(), !is_lost);
    }
}

#[test]
fn a_journal_that_is_damaged_while_its_node_runs_fails_an_audit_and_is_written_again() {
    let folder = Folder::new();
    let data = folder.copy();
    let (mut node, vote_state) = (
        Node::start(&folder, &data),
        VoteRecord::from(VoteState::empty_at(Height(25))),
    );
    node.store.lock().unwrap().journal(&vote_state).unwrap();
    flip(&data.join("journal"), PAGE + 20);
    assert!(refusal(audit(&data)).contains("journal is damaged"));
    node.run_until(|node| !node.chain.health.kept().is_empty());
    assert_eq!(audit(&data).unwrap(), Height(BLOCKS));
    drop(node);
    let reopened = open(&data, &folder.chain).unwrap();
    assert_eq!(reopened.vote_state, Some(vote_state));
}

#[test]
fn commits_are_neither_slowed_nor_stopped_while_nothing_is_compacted() {
    let (folder, mut chain) = (tempfile::tempdir().unwrap(), TestChain::new(4));
    let mut store = open(folder.path(), &chain).unwrap().store;
    let stored = store.chain();
    let hold = |database: &database::Database| {
        database.hold_compactions();
        Ok(())
    };
    stored.read(hold).unwrap();
    // RocksDB would slow all writes at 20 files of one family, and stop them at 36.
    for _ in 0..40 {
        pay(&mut chain);
        store_last(&mut store, &chain);
        store.write_back().unwrap();
        flush(&store);
        assert!(!stored.read(|db| Ok(db.is_holding_up_writes())).unwrap());
    }
    assert!(folders::listing(&folder.path().join("chain")).len() > 40 * (Family::ALL.len() - 1));
    assert_holds(&stored, &chain);
}
