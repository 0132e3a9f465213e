//! Tests of the data folder, against a chain that is kept in memory.

mod damage;

use std::{collections::BTreeMap, fs, path::Path, sync::Arc};

use super::{journal::Journal, *};
use crate::{
    chain::{Height, Phase, View, Vote, tests::TestChain},
    consensus::{VoteRecord, majority, pbft::VoteState},
    crypto::{Hash, merkle},
    ledger::{
        Change, Operation, Units,
        tests::{at, key, name},
        tree::{Leaf, Tree},
    },
    replica::{Committed, Disk},
};

const PAGE: usize = 4096;

fn limits(state_bytes: usize) -> Limits {
    Limits {
        state_bytes,
        open_files: 100,
    }
}

fn open(data: &Path, chain: &TestChain) -> Result<Opened> {
    Store::open(data, &chain.genesis, key("v0").public(), limits(1 << 20))
}

fn refusal<T>(result: Result<T>) -> String {
    result.err().expect("it should be refused").to_string()
}

/// A block in which alice pays bob twice, and bob fails to pay alice.
fn pay(chain: &mut TestChain) {
    let transfer = |from, to, units| Operation::Transfer {
        from: at(from),
        to: at(to),
        asset: "USD".parse().unwrap(),
        units: Units(units),
        reference: String::new(),
    };
    let paid = chain.sign("alice", vec![transfer("alice", "bob", 1); 2]);
    let failed = chain.sign("bob", vec![transfer("bob", "alice", 1 << 40)]);
    chain.commit(&[failed, paid]);
}

fn store_last(store: &mut Store, chain: &TestChain) {
    let certificate = chain
        .links
        .last()
        .unwrap()
        .block
        .certificate
        .clone()
        .unwrap();
    store
        .commit(&[Committed {
            executed: chain.blocks.last().unwrap().clone(),
            certificate,
        }])
        .unwrap();
}

fn assert_holds(stored: &Chain, chain: &TestChain) {
    let mut movements = Vec::new();
    for executed in &chain.blocks {
        let height = executed.head.height();
        assert_eq!(
            stored.certified(height).unwrap(),
            chain.links[height.0 as usize].block
        );
        assert_eq!(stored.stored(height).unwrap().outcomes, executed.outcomes);
        for ((index, transaction), outcome) in
            (0..).zip(&executed.transactions).zip(&executed.outcomes)
        {
            let (position, failure) = (Position { height, index }, outcome.failure);
            assert_eq!(
                stored.locate(&transaction.hash()).unwrap(),
                Some(Located { position, failure })
            );
            assert_eq!(
                stored.spender(&transaction.body().senders[0]).unwrap(),
                Some(position)
            );
            movements.extend(
                outcome
                    .movements
                    .iter()
                    .filter(|m| m.account == at("bob"))
                    .map(|_| position),
            );
        }
    }
    for after in 0..movements.len() {
        let expected = &movements[after..movements.len().min(after + 5)];
        assert_eq!(
            stored
                .movements(&at("bob"), after as u64, expected.len())
                .unwrap(),
            expected
        );
    }
    for link in chain
        .links
        .iter()
        .filter(|link| link.next_validators.epoch > link.block.header.epoch)
    {
        assert_eq!(stored.epoch_end(link.block.header.epoch).unwrap(), *link);
    }
    let leaves: Vec<_> = chain
        .links
        .iter()
        .map(|link| link.block.header.hash().leaf())
        .collect();
    let path = merkle::path_with(1, leaves.len() as u64, |last, level| {
        stored.subtree(last, level)
    });
    assert_eq!(path.unwrap(), merkle::Levels::new(leaves).path(1));
}

#[test]
fn every_answer_is_the_same_from_memory_from_runs_and_after_a_crash() {
    let (folder, mut chain) = (tempfile::tempdir().unwrap(), TestChain::new(5));
    let mut store = open(folder.path(), &chain).unwrap().store;
    for round in 1..=14 {
        match round {
            6 => chain.enact(Change::RemoveValidator { name: name("v4") }),
            _ => pay(&mut chain),
        }
        store_last(&mut store, &chain);
        assert_holds(&store.chain(), &chain);
        if round % 4 == 0 {
            store.write_back().unwrap();
        }
        if round % 3 == 0 {
            drop(store);
            let opened = open(folder.path(), &chain).unwrap();
            let (ours, theirs) = (&opened.head, chain.head());
            assert_eq!(opened.store.written_back(), Height(round / 4 * 4));
            assert_eq!(
                (ours.hash, ours.parent_time_ms),
                (theirs.hash, theirs.parent_time_ms)
            );
            assert_eq!(ours.history.root(), theirs.history.root());
            store = opened.store;
        }
        assert_holds(&store.chain(), &chain);
    }
}

/// Commits a block whose state is `tree`, with no transaction to account for it.
fn commit_tree(store: &mut Store, chain: &mut TestChain, tree: Tree) {
    chain.commit(&[]);
    let mut altered = chain.clone();
    let executed = altered.blocks.last_mut().unwrap();
    executed.head.header.state_root = tree.root();
    executed.head.state.tree = tree;
    Arc::make_mut(&mut executed.block).header = executed.head.header.clone();
    store_last(store, &altered);
}

#[test]
fn a_deleted_entry_is_gone_from_the_disk_from_evicted_subtrees_and_from_a_backup() {
    let (folder, mut chain) = (tempfile::tempdir().unwrap(), TestChain::new(4));
    let (data, copy) = (folder.path().join("data"), folder.path().join("copy"));
    let genesis = chain.genesis.clone();
    // With no budget, all that is on disk is evicted.
    let open = |data: &Path| Store::open(data, &genesis, key("v0").public(), limits(0)).unwrap();
    let path = |number: u8| Hash::tagged("test entry", &number);
    let assert_holds = |tree: &Tree, expected: &BTreeMap<u8, Vec<u8>>| {
        for number in 0..120 {
            let (path, value) = (path(number), expected.get(&number).map(Vec::as_slice));
            assert_eq!(tree.get(&path, <[u8]>::to_vec).unwrap().as_deref(), value);
            assert!(
                tree.prove(&path)
                    .unwrap()
                    .proves(&tree.root(), &path, value)
            );
        }
    };

    let Opened {
        mut store, head, ..
    } = open(&data);
    let (mut tree, mut expected) = (head.state.tree, BTreeMap::new());
    // Each block puts one range and then deletes another. Blocks 2 and 3 share a run, and 4 and 5.
    let blocks = [
        (0..100, 0..0),
        (100..120, 0..40),
        (0..10, 110..120),
        (20..30, 0..5),
        (0..0, 25..105),
    ];
    for (height, (put, deleted)) in (1..).zip(blocks) {
        let value = vec![height as u8; 300];
        let leaves = put.clone().map(|n| Leaf::new(path(n), &value[..]));
        tree = tree.update(leaves.collect(), height).unwrap();
        tree = tree
            .delete(deleted.clone().map(path).collect(), height)
            .unwrap();
        expected.extend(put.map(|number| (number, value.clone())));
        expected.retain(|number, _| !deleted.contains(number));
        commit_tree(&mut store, &mut chain, tree.clone());
        if height % 2 == 1 {
            store.write_back().unwrap();
        }
        tree = tree.evict(store.written_back().0);
        assert_holds(&tree, &expected);
    }
    backup(&data, &copy).unwrap();
    let root = tree.root();
    drop((store, tree));
    for folder in [data, copy] {
        let tree = open(&folder).head.state.tree;
        assert_eq!(tree.root(), root);
        assert_holds(&tree, &expected);
    }
}

#[test]
fn a_backup_of_an_open_folder_has_the_whole_chain_and_no_journal() {
    let (folder, mut chain) = (tempfile::tempdir().unwrap(), TestChain::new(4));
    let (data, copy) = (folder.path().join("data"), folder.path().join("copy"));
    create(&data, key("v0").public()).unwrap();
    let mut store = open(&data, &chain).unwrap().store;
    for round in 0..5 {
        pay(&mut chain);
        store_last(&mut store, &chain);
        if round == 2 {
            store.write_back().unwrap();
        }
    }
    assert_eq!(backup(&data, &copy).unwrap(), Height(5));
    assert!(refusal(backup(&data, &copy)).contains("not empty"));
    let restored = open(&copy, &chain).unwrap();
    assert_eq!(
        (restored.head.hash, restored.vote_state),
        (chain.head().hash, None)
    );
    assert_holds(&restored.store.chain(), &chain);
}

#[test]
fn a_folder_of_another_chain_or_a_newer_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    drop(open(folder.path(), &TestChain::new(4)).unwrap());
    assert!(refusal(open(folder.path(), &TestChain::new(5))).contains("it holds chain"));
    fs::write(folder.path().join("format"), "2\n").unwrap();
    assert!(refusal(open(folder.path(), &TestChain::new(4))).contains("upgrade quorate"));
}

/// Writes three records, of which the second refers to the first one's block.
fn journal_of_three(path: &Path) -> Vec<VoteRecord> {
    let mut chain = TestChain::new(4);
    Journal::create(path, key("v0").public()).unwrap();
    let (mut journal, fresh) = Journal::open(path, key("v0").public()).unwrap();
    let mut written = vec![fresh.unwrap()];
    for (is_new, view) in [(true, 0), (false, 1), (true, 0)] {
        is_new.then(|| pay(&mut chain));
        let (block, height) = (
            chain.blocks.last().unwrap().block.clone(),
            chain.head().height(),
        );
        let vote = Vote::sign(
            &key("v0"),
            &chain.head().chain_id,
            Phase::Prepare,
            height,
            View(view),
            block.hash(),
        );
        written.push(
            VoteState {
                view: View(view),
                prepare: Some(vote),
                blocks: vec![block],
                ..VoteState::empty_at(height)
            }
            .into(),
        );
        journal.write(written.last().unwrap()).unwrap();
    }
    written
}

#[test]
fn a_torn_record_is_dropped_and_the_journal_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal");
    let (written, bytes) = (journal_of_three(&path), fs::read(&path).unwrap());
    for length in (2 * PAGE..=7 * PAGE).step_by(PAGE / 2) {
        fs::write(&path, [&bytes[..length], b"torn"].concat()).unwrap();
        let (mut journal, vote_state) = Journal::open(&path, key("v0").public()).unwrap();
        assert_eq!(
            vote_state.as_ref(),
            Some(&written[(length / PAGE - 2).min(3)])
        );
        journal.write(&written[2]).unwrap();
        assert_eq!(
            Journal::open(&path, key("v0").public()).unwrap().1.as_ref(),
            Some(&written[2])
        );
    }
}

#[test]
fn damage_to_any_synced_record_is_refused_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal");
    journal_of_three(&path);
    let whole = fs::read(&path).unwrap();
    for offset in
        (0..5).flat_map(|page| [0, 9, 13, 100, PAGE - 1].map(|within| page * PAGE + within))
    {
        let mut bytes = whole.clone();
        bytes[offset] ^= 1;
        fs::write(&path, &bytes).unwrap();
        assert!(
            refusal(Journal::open(&path, key("v0").public())).contains("damaged"),
            "at {offset}"
        );
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

#[test]
fn another_keys_journal_counts_as_lost_even_if_it_is_new() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal");
    Journal::create(&path, key("v0").public()).unwrap();
    assert_eq!(Journal::open(&path, key("v1").public()).unwrap().1, None);
    journal_of_three(&path);
    assert_eq!(Journal::open(&path, key("v1").public()).unwrap().1, None);
}

#[test]
fn a_journal_stays_small_and_keeps_its_blocks_through_a_rotation() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal");
    let Some(VoteRecord::Pbft(mut vote_state)) = journal_of_three(&path).pop() else {
        panic!("it wrote PBFT's");
    };
    let (mut journal, _) = Journal::open(&path, key("v0").public()).unwrap();
    let mut block = (*vote_state.blocks[0]).clone();
    block.transactions = vec![vec![7; 6 << 20].into()];
    for time_ms in 0..8 {
        block.header.time_ms = time_ms;
        vote_state.prepare.as_mut().unwrap().block = block.hash();
        vote_state.blocks = vec![block.clone().into()];
        let vote_state = VoteRecord::from(vote_state.clone());
        (0..2).for_each(|_| journal.write(&vote_state).unwrap());
        let bytes = fs::read(&path).unwrap();
        assert!(bytes.len() < 23 << 20);
        assert!(Journal::open(&path, key("v0").public()).unwrap().1.as_ref() == Some(&vote_state));
    }
}

#[test]
fn a_new_journal_goes_on_under_raft_or_paxos_and_writes_an_accepted_block_once() {
    let folder = tempfile::tempdir().unwrap();
    let (path, me) = (folder.path().join("journal"), key("v0"));
    let mut chain = TestChain::new(3);
    pay(&mut chain);
    let mut block = (*chain.blocks[0].block).clone();
    block.transactions = vec![vec![7; 1 << 20].into()];
    let chain_id = chain.head().chain_id;
    Journal::create(&path, me.public()).unwrap();
    for view in [2, 3].map(View) {
        let acknowledgement =
            Vote::sign(&me, &chain_id, Phase::Commit, Height(1), view, block.hash());
        let record = VoteRecord::Majority(majority::State {
            view,
            voted_for: Some(key("v1").public()),
            height: Height(1),
            accepted: Some(majority::Accepted {
                acknowledgement,
                inherited_from: Some(View(1)),
            }),
            block: Some(block.clone().into()),
            ..Default::default()
        });
        Journal::open(&path, me.public())
            .unwrap()
            .0
            .write(&record)
            .unwrap();
        assert!(Journal::open(&path, me.public()).unwrap().1 == Some(record));
    }
    assert!(fs::metadata(&path).unwrap().len() < 2 << 20);
}
