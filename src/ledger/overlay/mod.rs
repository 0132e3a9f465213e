//! A working copy of the state, in which any kind of entry can be read, written, deleted and
//! restored.
//!
//! An entry is read from the tree once, or again after an undo, and written to it once, by
//! [`Overlay::finish`].

mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use table::{Savepoint, Table, Writes};

use super::{
    Asset, Governance, PaymentId, QueuedPayment, ReadError, State,
    list::{HoldsFor, Lane, LinkKey, Queues},
    state::{
        AccountKey, AssetsKey, DirectoryKey, GovernanceKey, LineKey, NoncePageKey, ProfileKey,
        QueueTotalsKey, TypedKey, missing_entry,
    },
};

/// A kind of key for which the overlay has a table.
pub(super) trait HasTable: TypedKey {
    fn table(tables: &mut Tables) -> &mut Table<Self>;
}

/// Declares a table for each kind of entry, so that none can be left out of an undo or a block.
macro_rules! tables {
    ($($name:ident: $key:ty,)*) => {
        #[derive(Default)]
        pub(super) struct Tables {
            $($name: Table<$key>,)*
        }

        $(impl HasTable for $key {
            fn table(tables: &mut Tables) -> &mut Table<Self> {
                &mut tables.$name
            }
        })*

        impl Tables {
            fn commit(&mut self) {
                $(self.$name.commit();)*
            }

            fn undo(&mut self) {
                $(self.$name.undo();)*
            }

            fn writes(&self) -> Writes {
                let mut writes = Writes::with_capacity(0 $(+ self.$name.len())*);
                $(self.$name.add_writes(&mut writes);)*
                writes
            }
        }
    };
}

tables! {
    accounts: AccountKey,
    nonces: NoncePageKey,
    assets: AssetsKey,
    governance: GovernanceKey,
    profiles: ProfileKey,
    lines: LineKey,
    directory: DirectoryKey,
    payments: PaymentId,
    queue_totals: QueueTotalsKey,
    lanes: Lane,
    lane_links: LinkKey<Lane>,
    queues: Queues,
    queue_links: LinkKey<Queues>,
    holds_for: HoldsFor,
    hold_links: LinkKey<HoldsFor>,
}

pub(super) struct Overlay {
    base: State,
    tables: Tables,
    /// What [`Self::undo`] would return to. While there is none, changes are final.
    savepoint: Option<Savepoint>,
    savepoints_made: u64,
}

impl Overlay {
    pub fn new(base: &State) -> Self {
        Self {
            base: base.clone(),
            tables: Tables::default(),
            savepoint: None,
            savepoints_made: 0,
        }
    }

    /// The state without any of the overlay's changes.
    pub fn base(&self) -> &State {
        &self.base
    }

    /// Reads these entries all at once. It changes no result, and is much faster than reading each
    /// when its turn comes.
    pub fn prefetch<K: HasTable>(&mut self, keys: Vec<K>) -> Result<(), ReadError> {
        K::table(&mut self.tables).prefetch(&self.base, keys)
    }

    pub fn get<K: HasTable>(&mut self, key: K) -> Result<Option<&K::Value>, ReadError> {
        K::table(&mut self.tables).get(&self.base, key)
    }

    /// The entry, to change in place. Filling it creates the entry, and emptying it deletes it.
    pub fn entry_mut<K: HasTable>(&mut self, key: K) -> Result<&mut Option<K::Value>, ReadError> {
        K::table(&mut self.tables).entry_mut(&self.base, key, self.savepoint)
    }

    pub fn put<K: HasTable>(&mut self, key: K, value: K::Value) -> Result<(), ReadError> {
        *self.entry_mut(key)? = Some(value);
        Ok(())
    }

    pub fn delete<K: HasTable>(&mut self, key: K) -> Result<(), ReadError> {
        *self.entry_mut(key)? = None;
        Ok(())
    }

    /// Makes a savepoint, which either [`Self::commit`] or [`Self::undo`] must end.
    pub fn begin(&mut self) {
        assert!(self.savepoint.is_none(), "savepoints do not nest");
        self.savepoints_made += 1;
        self.savepoint = Some(Savepoint(self.savepoints_made));
    }

    /// Keeps every change since [`Self::begin`].
    pub fn commit(&mut self) {
        self.savepoint = None;
        self.tables.commit();
    }

    /// Reverts every change since [`Self::begin`].
    pub fn undo(&mut self) {
        self.savepoint = None;
        self.tables.undo();
    }

    /// The assets, which the state keeps decoded, so that reading them cannot fail.
    pub fn assets(&self) -> &Arc<Vec<Asset>> {
        let changed = self.tables.assets.changed(&AssetsKey);
        changed.unwrap_or(&self.base.assets)
    }

    /// As [`Self::assets`], for governance.
    pub fn governance(&self) -> &Arc<Governance> {
        let changed = self.tables.governance.changed(&GovernanceKey);
        changed.unwrap_or(&self.base.governance)
    }

    pub fn assets_mut(&mut self) -> Result<&mut Vec<Asset>, ReadError> {
        let entry = self.entry_mut(AssetsKey)?;
        entry.as_mut().map(Arc::make_mut).ok_or_else(missing_entry)
    }

    pub fn governance_mut(&mut self) -> Result<&mut Governance, ReadError> {
        let entry = self.entry_mut(GovernanceKey)?;
        entry.as_mut().map(Arc::make_mut).ok_or_else(missing_entry)
    }

    /// The queued payments that it has made or changed, in no particular order.
    pub fn changed_payments(&self) -> Vec<(PaymentId, QueuedPayment)> {
        self.tables.payments.all_changed()
    }

    /// The state with every change, as made by block `height`.
    pub fn finish(mut self, height: u64) -> Result<State, ReadError> {
        let writes = self.tables.writes();
        let tree = self.base.tree.write(writes.entries(), height)?;
        Ok(State {
            tree: tree.delete(writes.deleted, height)?,
            assets: self.get(AssetsKey)?.ok_or_else(missing_entry)?.clone(),
            governance: self.get(GovernanceKey)?.ok_or_else(missing_entry)?.clone(),
        })
    }
}
