//! The methods of protocol version 2, each a question that takes several state entries to answer.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    chain::{Certified, Height},
    crypto::Hash,
    encoding::base64_in_json,
    ledger::{
        Address, AssetCode, Customer, Debts, Directory, Gridlock, IncomingHolds, PaymentId, Queue,
        QueuedPayment, ReadError, Reader, Settled, StateProof, Units,
    },
};

/// The most payments or holds in one reply.
pub(crate) const MAX_LISTED: usize = 256;

/// A method's parameters. Node and client both [`answer`](Self::answer) it: the one from its state,
/// and the other from the entries that the node has proved.
pub(crate) trait Query:
    Clone + Serialize + DeserializeOwned + Send + Sync + 'static
{
    const METHOD: &'static str;
    type Answer: Serialize;

    fn answer(&self, reader: &mut Reader) -> Result<Self::Answer, ReadError>;

    fn options(&mut self) -> (&mut Option<Height>, &mut bool);

    /// How many items it asks for.
    fn size(&self) -> usize;
}

macro_rules! queries {
    ($($(#[$meta:meta])* $name:ident $method:literal { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* }
        -> $answer:ty, |$query:pat_param, $reader:ident| $read:expr, size: $size:expr;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct $name {
            $($(#[$field_meta])* $field: $type,)*
            min_height: Option<Height>,
            #[serde(default)]
            proof: bool,
        }

        impl $name {
            pub fn new($($field: $type),*) -> Self {
                Self { $($field,)* min_height: None, proof: false }
            }
        }

        impl Query for $name {
            const METHOD: &'static str = $method;
            type Answer = $answer;

            fn answer(&self, $reader: &mut Reader) -> Result<$answer, ReadError> {
                let $query = self;
                $read
            }

            fn options(&mut self) -> (&mut Option<Height>, &mut bool) {
                (&mut self.min_height, &mut self.proof)
            }

            #[allow(unused_variables)]
            fn size(&self) -> usize {
                let $query = self;
                $size
            }
        }
    )*};
}

fn most() -> usize {
    MAX_LISTED
}

queries! {
    GetCustomer "get_customer" {
        address: Address,
    } -> Customer, |query, reader| reader.customer(query.address), size: 1;

    GetDirectory "get_directory" {} -> Directory, |_, reader| reader.directory(), size: 1;

    /// `None` for an id that nothing has been queued under.
    GetPayments "get_payments" {
        ids: Vec<PaymentId>,
    } -> Vec<Option<QueuedPayment>>,
    |query, reader| query.ids.iter().map(|id| reader.payment(*id)).collect(),
    size: query.ids.len();

    /// `None` if `after` has left the queue.
    GetQueue "get_queue" {
        address: Address,
        asset: AssetCode,
        after: Option<PaymentId>,
        #[serde(default = "most")]
        limit: usize,
    } -> Option<Queue>,
    |query, reader| reader.queue(query.address, query.asset, query.after, query.limit),
    size: query.limit;

    /// `after` is a payer and the id of its hold. `None` if that hold has ended.
    GetHolds "get_holds" {
        address: Address,
        after: Option<(Address, u64)>,
        #[serde(default = "most")]
        limit: usize,
    } -> Option<IncomingHolds>,
    |query, reader| reader.holds_for(query.address, query.after, query.limit),
    size: query.limit;
}

/// The result of any [`Query`].
#[derive(Serialize, Deserialize)]
pub(crate) struct QueryReply<T> {
    pub height: Height,
    pub time_ms: u64,
    pub value: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<Witness>,
}

/// Every entry that was read for an answer.
#[derive(Serialize, Deserialize)]
pub(crate) struct Witness {
    pub block: Certified,
    pub entries: Vec<ProvedEntry>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ProvedEntry {
    pub path: Hash,
    /// Empty if the state has no such entry. No entry is empty.
    #[serde(with = "base64_in_json")]
    pub value: Bytes,
    pub state: StateProof,
}

/// The result of `get_settlement`. It is a node's own reckoning, and nothing in it is proved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SettlementReply {
    pub height: Height,
    /// How many payments wait, in all queues.
    pub waiting: usize,
    /// What one `settle` could settle and clear away. Empty if an address was given.
    pub payments: Vec<Settled>,
    pub lapsed: Vec<PaymentId>,
    /// What could settle together, and does not fit in one.
    pub too_large: Vec<Gridlock>,
    /// What waits in favour of the address that was given, by asset.
    pub incoming: BTreeMap<AssetCode, Units>,
    /// How many queues have a payment.
    pub queues: usize,
    /// Of the first 64 of them, by asset and payer. Empty if an address was given.
    pub debts: Vec<Debts>,
}
