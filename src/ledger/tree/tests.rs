//! The state tree against one that is recomputed from a sorted map each time.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::*;

type Map = BTreeMap<Hash, Vec<u8>>;

fn naive_root(entries: &[(&Hash, &Vec<u8>)], depth: usize) -> Hash {
    match entries {
        [] => Hash([0; 32]),
        [(path, value)] => Hash::of(&[&[0], &path.0, &Hash::of(&[value]).0]),
        _ => {
            let (left, right): (Vec<_>, Vec<_>) = entries
                .iter()
                .partition(|(path, _)| path.0[depth / 8] & (0x80 >> (depth % 8)) == 0);
            Hash::of(&[
                &[1],
                &naive_root(&left, depth + 1).0,
                &naive_root(&right, depth + 1).0,
            ])
        }
    }
}

/// A new path, a known one, or one that differs from a known one in a single bit at any depth.
fn some_path(random: &mut ChaCha8Rng, map: &Map) -> Hash {
    let fresh = Hash(random.random());
    let Some((&(mut known), _)) = map.range(fresh..).next() else {
        return fresh;
    };
    match random.random_range(0..4) {
        0 => return known,
        1 => known.0[random.random_range(0..32)] ^= 1 << random.random_range(0..8),
        _ => return fresh,
    }
    known
}

fn some_writes(random: &mut ChaCha8Rng, map: &Map) -> Map {
    let count = random.random_range(0..20);
    let write = |_| {
        let longest = if random.random_ratio(1, 10) {
            6_000
        } else {
            40
        };
        (
            some_path(random, map),
            vec![random.random(); random.random_range(0..longest)],
        )
    };
    (0..count).map(write).collect()
}

fn leaves<'a>(entries: impl IntoIterator<Item = (&'a Hash, &'a Vec<u8>)>) -> Vec<Leaf> {
    entries
        .into_iter()
        .map(|(path, value)| Leaf::new(*path, &value[..]))
        .collect()
}

fn assert_same(tree: &Tree, map: &Map, random: &mut ChaCha8Rng) {
    let root = naive_root(&map.iter().collect::<Vec<_>>(), 0);
    assert_eq!(tree.root(), root);
    for _ in 0..12 {
        let path = some_path(random, map);
        let value = map.get(&path).map(Vec::as_slice);
        assert_eq!(tree.get(&path, <[u8]>::to_vec).unwrap().as_deref(), value);
        let mut found = Vec::new();
        let note = |value: Option<&[u8]>| {
            found.push(value.map(<[u8]>::to_vec));
            Ok(())
        };
        tree.get_each(&[path, Hash([7; 32])], note).unwrap();
        assert_eq!(found, [value.map(<[u8]>::to_vec), None]);
        let proof = tree.prove(&path).unwrap();
        assert!(proof.proves(&root, &path, value));
        assert!(!proof.proves(&root, &path, Some(b"never written")));
        assert_eq!(proof.proves(&root, &path, None), value.is_none());
    }
}

#[derive(Default)]
struct Disk(Mutex<Map>);

impl StoredEntries for Disk {
    fn scan(&self, first: &Hash, last: &Hash) -> Result<Vec<Leaf>, ReadError> {
        Ok(leaves(self.0.lock().unwrap().range(first..=last)))
    }
}

impl Disk {
    fn open(self: &Arc<Self>, bucket_depth: usize, budget_bytes: usize) -> Tree {
        let mut loader = Loader::new(BackingStore {
            entries: self.clone(),
            bucket_depth,
            budget_bytes,
        });
        leaves(&*self.0.lock().unwrap())
            .into_iter()
            .for_each(|leaf| loader.push(leaf).unwrap());
        loader.finish().unwrap()
    }

    fn write_back(&self, tree: &Tree, since: u64) {
        let mut stored = self.0.lock().unwrap();
        for (path, value) in changes(tree, Some(since)) {
            match value {
                Some(value) => stored.insert(path, value),
                None => stored.remove(&path),
            };
        }
    }

    fn filled(count: u32) -> Arc<Self> {
        let entry = |number: u32| {
            (
                Hash::of(&[&number.to_le_bytes()]),
                number.to_le_bytes().to_vec(),
            )
        };
        Arc::new(Self(Mutex::new((0..count).map(entry).collect())))
    }
}

type Changes = BTreeMap<Hash, Option<Vec<u8>>>;

fn changes(tree: &Tree, since: Option<u64>) -> Changes {
    let mut changes = Changes::new();
    let Ok(()) = tree.changes(since, |path, value| {
        assert!(changes.keys().next_back() < Some(path), "out of order");
        changes.insert(*path, value.map(<[u8]>::to_vec));
        Ok::<_, Infallible>(())
    });
    changes
}

fn as_changes(writes: &Map) -> Changes {
    let written = |(path, value): (&Hash, &Vec<u8>)| (*path, Some(value.clone()));
    writes.iter().map(written).collect()
}

#[test]
fn every_version_keeps_the_root_values_and_proofs_of_the_naive_tree() {
    for seed in 0..10 {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut versions = vec![(Tree::default(), Map::new())];
        for version in 1..20 {
            let (tree, mut map) = versions.last().unwrap().clone();
            let writes = some_writes(random, &map);
            let tree = tree.update(leaves(writes.iter().rev()), version).unwrap();
            assert_eq!(changes(&tree, Some(version - 1)), as_changes(&writes));
            map.extend(writes);
            assert_eq!(changes(&tree, None), as_changes(&map));
            versions.push((tree, map));
        }
        versions
            .iter()
            .for_each(|(tree, map)| assert_same(tree, map, random));
    }
}

#[test]
fn eviction_late_write_back_and_reopening_change_nothing() {
    let mut evictions = 0;
    for seed in 0..24 {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let (depth, budget) = (
            [1, 3, 8, 63][seed as usize % 4],
            [0, 20_000, 200_000][seed as usize % 3],
        );
        let (disk, mut map, mut written) = (Arc::<Disk>::default(), Map::new(), 0);
        let mut tree = disk.open(depth, budget);
        for version in 1..25 {
            let writes = some_writes(random, &map);
            tree = tree.update(leaves(&writes), version).unwrap();
            map.extend(writes);
            if random.random_ratio(1, 3) {
                disk.write_back(&tree, written);
                written = version;
                assert_eq!(*disk.0.lock().unwrap(), map);
                if random.random_ratio(1, 3) {
                    tree = disk.open(depth, budget);
                }
            }
            let before = tree.resident_bytes();
            tree = tree.evict(written);
            evictions += usize::from(tree.resident_bytes() < before);
            assert_same(&tree, &map, random);
        }
    }
    assert!(evictions > 50, "only {evictions} evictions freed anything");
}

#[test]
fn deletions_reach_the_root_the_proofs_and_the_disk_whatever_is_evicted() {
    let (mut deleted_entries, mut emptied_trees) = (0, 0);
    for seed in 0..48 {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let depth = [1, 3, 8, 63][seed as usize % 4];
        let budget = [0, 20_000, usize::MAX][seed as usize % 3];
        let (disk, mut map, mut written) = (Arc::<Disk>::default(), Map::new(), 0);
        let mut tree = disk.open(depth, budget);
        let mut deleted: Vec<Hash> = Vec::new();
        for version in 1..40 {
            let mut writes = some_writes(random, &map);
            if let Some(again) = deleted.first() {
                writes.insert(*again, vec![version as u8]);
            }
            tree = tree.update(leaves(&writes), version).unwrap();
            map.extend(writes);

            let share = [0.0, 0.02, 0.02, 0.1, 0.1, 0.1, 0.8, 1.0][random.random_range(0..8)];
            deleted = map.keys().copied().collect();
            deleted.retain(|_| random.random_bool(share));
            deleted_entries += deleted.len();
            // Perhaps absent, perhaps a repeat.
            deleted.push(some_path(random, &map));
            tree = tree.delete(deleted.clone(), version).unwrap();
            map.retain(|path, _| !deleted.contains(path));
            emptied_trees += usize::from(map.is_empty());

            if random.random_ratio(1, 2) {
                disk.write_back(&tree, written);
                written = version;
                assert_eq!(*disk.0.lock().unwrap(), map, "seed {seed}");
                if random.random_ratio(1, 4) {
                    tree = disk.open(depth, budget);
                }
            }
            tree = tree.evict(written);
            assert_same(&tree, &map, random);
            for path in deleted.iter().take(4) {
                assert!(tree.prove(path).unwrap().proves(&tree.root(), path, None));
            }
        }
    }
    assert!(deleted_entries > 5_000 && emptied_trees > 50);
}

#[test]
fn an_evicted_entry_moves_up_when_its_only_sibling_is_deleted() {
    let paths = [Hash([0x00; 32]), Hash([0x10; 32])];
    for (gone, kept) in [(paths[0], paths[1]), (paths[1], paths[0])] {
        // Too large to share a page.
        let mut map = Map::from(paths.map(|path| (path, vec![1; 3_000])));
        let disk = Arc::new(Disk(Mutex::new(map.clone())));
        // The disk still holds both, so the survivor must not be evicted yet.
        let tree = disk.open(8, 0).delete(vec![gone], 1).unwrap().evict(0);
        map.remove(&gone);
        assert_eq!(tree.get(&kept, <[u8]>::len).unwrap(), Some(3_000));
        assert_same(&tree, &map, &mut ChaCha8Rng::seed_from_u64(0));
        assert_eq!(changes(&tree, Some(0)), Changes::from([(gone, None)]));

        disk.write_back(&tree, 0);
        let tree = tree.evict(1);
        assert_eq!(tree.resident_bytes(), NODE_BYTES);
        assert_eq!(tree.get(&kept, <[u8]>::len).unwrap(), Some(3_000));
        assert_eq!(changes(&tree, Some(0)), Changes::new());
    }
}

#[test]
fn a_tree_far_larger_than_its_budget_keeps_within_it() {
    let (disk, budget) = (Disk::filled(5_000), 100_000);
    assert!(disk.open(6, usize::MAX).resident_bytes() > 5 * budget);
    let tree = disk.open(6, budget);
    assert!(tree.resident_bytes() <= budget);
    let map = disk.0.lock().unwrap().clone();
    assert_same(&tree, &map, &mut ChaCha8Rng::seed_from_u64(0));
    assert_eq!(
        [1, 63].map(|depth| disk.open(depth, 0).root()),
        [tree.root(); 2]
    );
    let everything = leaves(&*disk.0.lock().unwrap());
    let rewritten = tree.update(everything, 1).unwrap();
    assert!(
        rewritten.evict(0).resident_bytes() > 5 * budget,
        "it evicted what the disk lacks"
    );
    assert!(rewritten.evict(1).resident_bytes() <= budget);
}

#[test]
fn a_damaged_or_lost_entry_is_a_read_error_and_never_an_answer() {
    let damages: [fn(&mut Map, Hash); 2] = [
        |map, path| drop(map.insert(path, vec![9])),
        |map, path| drop(map.remove(&path)),
    ];
    for damage in damages {
        let disk = Disk::filled(100);
        let (tree, path) = (disk.open(2, 0), Hash::of(&[&7u32.to_le_bytes()]));
        damage(&mut disk.0.lock().unwrap(), path);
        assert!(tree.get(&path, <[u8]>::len).is_err());
        assert!(tree.prove(&path).is_err());
        assert!(tree.update(vec![Leaf::new(path, [1])], 1).is_err());
        assert!(tree.delete(vec![path], 1).is_err());
    }
}

#[test]
fn no_forged_proof_denies_an_entry() {
    let tree = Disk::filled(100).open(2, usize::MAX);
    let (root, path, value) = (
        tree.root(),
        Hash::of(&[&7u32.to_le_bytes()]),
        7u32.to_le_bytes(),
    );
    let honest = tree.prove(&path).unwrap();
    let itself = StateProof {
        other: Some((path, Hash::of(&[&value]))),
        ..honest.clone()
    };
    assert!(!itself.proves(&root, &path, None));
    assert!(!itself.proves(&root, &path, Some(&value)));

    // An inner node passed off as another entry's leaf.
    let mut siblings = honest.siblings.clone();
    let (leaf, sibling) = (
        leaf_hash(&path, &Hash::of(&[&value])),
        siblings.pop().unwrap(),
    );
    for other in [Some((leaf, sibling)), Some((sibling, leaf)), None] {
        assert!(
            !StateProof {
                siblings: siblings.clone(),
                other
            }
            .proves(&root, &path, None)
        );
    }
    assert!(
        !StateProof {
            siblings: vec![root; 257],
            other: None
        }
        .proves(&root, &path, None)
    );
}

/// Remembers the most entries that one scan has returned.
struct Counted(Arc<Disk>, AtomicUsize);

impl StoredEntries for Counted {
    fn scan(&self, first: &Hash, last: &Hash) -> Result<Vec<Leaf>, ReadError> {
        let leaves = self.0.scan(first, last)?;
        self.1.fetch_max(leaves.len(), Relaxed);
        Ok(leaves)
    }
}

#[test]
fn paths_that_crowd_one_bucket_cost_no_more_to_read_than_random_ones() {
    let crowded = |number: u32, shared_bytes: usize| {
        let mut path = Hash::of(&[b"crowded", &number.to_le_bytes()]);
        path.0[..shared_bytes].fill(0x5a);
        path
    };
    for shared_bytes in [2, 3, 9] {
        let disk = Disk::filled(1_000);
        let paths = (0..16_000).map(|number| (crowded(number, shared_bytes), vec![1]));
        disk.0.lock().unwrap().extend(paths);
        let counted = Arc::new(Counted(disk.clone(), AtomicUsize::new(0)));
        let mut loader = Loader::new(BackingStore {
            entries: counted.clone(),
            bucket_depth: 20,
            budget_bytes: 0,
        });
        let all = leaves(&*disk.0.lock().unwrap());
        all.into_iter().for_each(|leaf| loader.push(leaf).unwrap());
        let tree = loader.finish().unwrap();

        let wanted: Vec<_> = (15_000..17_000).map(|n| crowded(n, shared_bytes)).collect();
        let mut found = 0;
        let count = |value: Option<&[u8]>| {
            found += usize::from(value.is_some());
            Ok(())
        };
        tree.get_each(&wanted, count).unwrap();
        let written = wanted.iter().map(|path| Leaf::new(*path, [2])).collect();
        tree.update(written, 1).unwrap();
        assert_eq!((found, counted.1.load(Relaxed)), (1_000, 16));
    }
}
