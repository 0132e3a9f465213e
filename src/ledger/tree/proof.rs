//! Proofs that the state holds an entry, or does not.

use serde::{Deserialize, Serialize};

use super::{
    ReadError, Tree, bit, hash_of, leaf_hash,
    page::{self, Page},
};
use crate::crypto::{Hash, merkle};

/// The way from the state root to where an entry is, or would be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StateProof {
    /// The sibling at each depth, from the root down.
    pub(crate) siblings: Vec<Hash>,
    /// The path and value hash of another entry that stands where the absent one would be.
    pub(crate) other: Option<(Hash, Hash)>,
}

impl StateProof {
    /// Whether the tree with this root has `value` at `path`; `None` claims that it has nothing
    /// there.
    pub(crate) fn proves(&self, root: &Hash, path: &Hash, value: Option<&[u8]>) -> bool {
        let end = match (value, &self.other) {
            (Some(value), None) => leaf_hash(path, &Hash::of(&[value])),
            (None, None) => Hash::default(),
            (None, Some((other, value))) if other != path => leaf_hash(other, value),
            _ => return false,
        };
        let climb = |hash, (depth, sibling)| match bit(path, depth) {
            0 => merkle::inner(&hash, sibling),
            _ => merkle::inner(sibling, &hash),
        };
        self.siblings.len() <= 256 && self.siblings.iter().enumerate().rfold(end, climb) == *root
    }
}

impl Tree {
    pub fn prove(&self, path: &Hash) -> Result<StateProof, ReadError> {
        let mut siblings = Vec::new();
        let mut on_sibling = |sibling: &_| siblings.push(hash_of(sibling));
        let in_page = |page: Option<&Page>, depth| match page {
            Some(page) => page.prove(path, depth),
            None => (Vec::new(), None),
        };
        let (within, other) = self.descend((&self.root, 0), path, &mut on_sibling, in_page)?;
        siblings.extend(within);
        Ok(StateProof { siblings, other })
    }
}

impl Page {
    /// The rest of a proof, from this page's depth down.
    fn prove(&self, path: &Hash, mut depth: usize) -> (Vec<Hash>, Option<(Hash, Hash)>) {
        let (mut slots, mut siblings) = (&self.slots[..], Vec::new());
        while slots.len() > 1 {
            let halves: [_; 2] = slots.split_at(page::left_count(slots, depth)).into();
            let side = bit(path, depth);
            siblings.push(page::root(halves[1 - side], depth + 1));
            (slots, depth) = (halves[side], depth + 1);
        }
        let other = match slots {
            [other] if other.path != *path => self
                .get(&other.path)
                .map(|value| (other.path, Hash::of(&[value]))),
            _ => None,
        };
        (siblings, other)
    }
}
