//! Lists what the disk must write and delete to catch up with the tree.

use std::{collections::BTreeSet, sync::Arc};

use super::{Kind, Node, Tree};
use crate::crypto::Hash;

/// The paths that recent blocks deleted, which the disk may still hold. A deleted entry leaves no
/// trace among the nodes, so these are kept beside them.
#[derive(Clone, Default)]
pub(super) struct Tombstones(Arc<Vec<Deletion>>);

#[derive(Clone)]
struct Deletion {
    version: u64,
    paths: Arc<[Hash]>,
}

impl Tombstones {
    pub fn with(&self, paths: Vec<Hash>, version: u64) -> Self {
        let mut all = self.clone();
        if !paths.is_empty() {
            let paths = paths.into();
            Arc::make_mut(&mut all.0).push(Deletion { version, paths });
        }
        all
    }

    /// Those of the blocks after `version`.
    pub fn after(&self, version: u64) -> Self {
        let later = self.0.iter().filter(|deletion| deletion.version > version);
        Self(Arc::new(later.cloned().collect()))
    }

    fn paths(&self) -> BTreeSet<Hash> {
        let paths = self.0.iter().flat_map(|deletion| deletion.paths.iter());
        paths.copied().collect()
    }
}

impl Tree {
    /// Calls `visit`, in order of path, with each entry that was written after block `since`, and
    /// with `None` for each that was deleted. If `since` is `None` the disk is empty, and gets
    /// every entry that is in memory.
    ///
    /// Only a tree with a backing store records its deletions.
    pub fn changes<E>(
        &self,
        since: Option<u64>,
        mut visit: impl FnMut(&Hash, Option<&[u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        let deleted = match since {
            Some(since) => self.tombstones.after(since).paths(),
            None => BTreeSet::new(),
        };
        let mut deleted = deleted.iter().peekable();
        self.for_each_written(since, |path, value| {
            while let Some(earlier) = deleted.next_if(|deleted| *deleted < path) {
                visit(earlier, None)?;
            }
            // An entry that is in the tree was written again after its deletion.
            deleted.next_if_eq(&path);
            visit(path, Some(value))
        })?;
        deleted.try_for_each(|path| visit(path, None))
    }

    fn for_each_written<E>(
        &self,
        since: Option<u64>,
        mut visit: impl FnMut(&Hash, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let is_new = |version: u64| since.is_none_or(|since| version > since);
        let mut stack: Vec<&Arc<Node>> = self.root.iter().collect();
        while let Some(node) = stack.pop() {
            if !is_new(node.version) {
                continue;
            }
            match &node.kind {
                Kind::Page(page) => {
                    for (index, slot) in page.slots.iter().enumerate() {
                        if is_new(slot.version) {
                            visit(&slot.path, page.value(index))?;
                        }
                    }
                }
                Kind::Inner { children, .. } => stack.extend(children.iter().rev().flatten()),
                Kind::Evicted { .. } => {}
            }
        }
        Ok(())
    }
}
