//! Lists in the state, linked both ways, so that a change costs the same however long one is.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Address, PaymentId, ReadError,
    overlay::{HasTable, Overlay},
    queue::QueueId,
    reader::Reader,
    state::{Key, TypedKey},
};

/// Names a list, and is the key of its [`Ends`].
pub(super) trait List: TypedKey<Value = Ends<Self::Item>> {
    type Item: Copy + Eq + std::hash::Hash + Serialize + DeserializeOwned + Send + Sync + 'static;

    fn link_key(self, item: Self::Item) -> Key;
}

/// An empty list has no such entry.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Ends<T> {
    pub first: T,
    pub last: T,
    pub length: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Link<T> {
    previous: Option<T>,
    next: Option<T>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LinkKey<L: List>(L, L::Item);

impl<L: List> TypedKey for LinkKey<L> {
    type Value = Link<L::Item>;

    fn untyped(self) -> Key {
        self.0.link_key(self.1)
    }
}

/// The urgent payments of a queue, or its normal ones, oldest first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Lane {
    pub queue: QueueId,
    pub urgent: bool,
}

impl Lane {
    /// In the order in which they are paid.
    pub fn both(queue: QueueId) -> [Self; 2] {
        [true, false].map(|urgent| Self { queue, urgent })
    }
}

impl TypedKey for Lane {
    type Value = Ends<PaymentId>;

    fn untyped(self) -> Key {
        Key::Lane(self.queue, self.urgent)
    }
}

impl List for Lane {
    type Item = PaymentId;

    fn link_key(self, payment: PaymentId) -> Key {
        Key::LaneLink(self.queue, self.urgent, payment)
    }
}

/// The queues in which anything waits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Queues;

impl TypedKey for Queues {
    type Value = Ends<QueueId>;

    fn untyped(self) -> Key {
        Key::Queues
    }
}

impl List for Queues {
    type Item = QueueId;

    fn link_key(self, queue: QueueId) -> Key {
        Key::QueuesLink(queue)
    }
}

/// The open holds in an account's favour, each by its payer and its id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct HoldsFor(pub Address);

impl TypedKey for HoldsFor {
    type Value = Ends<(Address, u64)>;

    fn untyped(self) -> Key {
        Key::HoldsFor(self.0)
    }
}

impl List for HoldsFor {
    type Item = (Address, u64);

    fn link_key(self, (payer, hold): (Address, u64)) -> Key {
        Key::HoldsForLink(self.0, payer, hold)
    }
}

fn broken() -> ReadError {
    ReadError("a list in the state is broken".into())
}

impl Overlay {
    pub fn length<L: List + HasTable>(&mut self, list: L) -> Result<u64, ReadError> {
        Ok(self.get(list)?.map_or(0, |ends| ends.length))
    }

    /// Adds an item that the list does not hold, at its end.
    pub fn push<L: List + HasTable>(&mut self, list: L, item: L::Item) -> Result<(), ReadError>
    where
        LinkKey<L>: HasTable<Value = Link<L::Item>>,
    {
        let before = self.get(list)?.copied();
        let previous = before.map(|ends| ends.last);
        if let Some(previous) = previous {
            self.link_mut(list, previous)?.next = Some(item);
        }
        let next = None;
        self.put(LinkKey(list, item), Link { previous, next })?;
        let ends = Ends {
            first: before.map_or(item, |ends| ends.first),
            last: item,
            length: before.map_or(0, |ends| ends.length) + 1,
        };
        self.put(list, ends)
    }

    /// Takes an item out, if the list holds it.
    pub fn remove<L: List + HasTable>(&mut self, list: L, item: L::Item) -> Result<(), ReadError>
    where
        LinkKey<L>: HasTable<Value = Link<L::Item>>,
    {
        let Some(&Link { previous, next }) = self.get(LinkKey(list, item))? else {
            return Ok(());
        };
        self.delete(LinkKey(list, item))?;
        if previous.is_none() && next.is_none() {
            return self.delete(list);
        }
        let mut ends = *self.get(list)?.ok_or_else(broken)?;
        ends.length -= 1;
        match previous {
            Some(previous) => self.link_mut(list, previous)?.next = next,
            None => ends.first = next.ok_or_else(broken)?,
        }
        match next {
            Some(next) => self.link_mut(list, next)?.previous = previous,
            None => ends.last = previous.ok_or_else(broken)?,
        }
        self.put(list, ends)
    }

    fn link_mut<L: List>(&mut self, list: L, item: L::Item) -> Result<&mut Link<L::Item>, ReadError>
    where
        LinkKey<L>: HasTable<Value = Link<L::Item>>,
    {
        let link = self.entry_mut(LinkKey(list, item))?;
        link.as_mut().ok_or_else(broken)
    }
}

impl Reader<'_> {
    /// Up to `limit` items, from the first or from the one that follows `after`. `None` if the list
    /// does not hold `after`.
    pub(super) fn items<L: List>(
        &mut self,
        list: L,
        after: Option<L::Item>,
        limit: usize,
    ) -> Result<Option<Vec<L::Item>>, ReadError> {
        let mut next = match after {
            None => self.get(list)?.map(|ends| ends.first),
            Some(after) => match self.get(LinkKey(list, after))? {
                Some(link) => link.next,
                None => return Ok(None),
            },
        };
        let mut items = Vec::new();
        while let Some(item) = next.filter(|_| items.len() < limit) {
            items.push(item);
            next = self.get(LinkKey(list, item))?.ok_or_else(broken)?.next;
        }
        Ok(Some(items))
    }
}
