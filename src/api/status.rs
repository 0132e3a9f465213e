//! The result of `status`: one node's diagnosis of itself and the network. None of it is proved.

use serde::{Deserialize, Serialize};

use crate::{
    chain::{BlockHash, Height, Protocol, View},
    crypto::{Hash, PublicKey},
    ledger::Name,
};

/// What a node is to the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// A validator that votes.
    Validator,
    /// A validator that must not vote yet, because it lost its journal or its chain.
    Recovering,
    /// Admitted, and a validator once it has caught up.
    Joining,
    Observer,
    /// Removed, or not admitted as far as this node has synced.
    Outsider,
    /// A role of a later release.
    #[serde(other)]
    Unknown,
}

/// What the chain is doing, as a node sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activity {
    /// There is nothing to commit, and a quorum is in reach.
    Idle,
    Committing,
    /// This node is behind the others.
    Syncing,
    /// No quorum is in reach, or work has waited two view timeouts with no block.
    Stalled,
    /// One that a later release added. No node says this of itself.
    #[serde(other)]
    Unknown,
}

/// One node's view of the network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    pub name: String,
    pub key: PublicKey,
    /// The node's release.
    pub version: String,
    /// The name in the genesis file.
    pub network: String,
    pub chain_id: Hash,
    pub protocol_version: u32,
    pub epoch: u64,
    pub height: Height,
    pub block_hash: BlockHash,
    pub state_root: Hash,
    /// The last block's time.
    pub time_ms: u64,
    /// How the network orders blocks, and so what its proofs assume.
    #[serde(default)]
    pub consensus: Protocol,
    /// The view at the next height, and its primary. Under Raft and Paxos they are the term or
    /// ballot, and the last leader that the node knows of.
    pub view: View,
    pub primary: Name,
    /// Whether a view change or an election is under way.
    #[serde(default)]
    pub changing_primary: bool,
    pub quorum: usize,
    /// How many more validators may stop before the chain does; negative when too many have.
    pub spare: i64,
    pub role: Role,
    pub voting: bool,
    /// For a recovering validator, the height at which it votes again, once that is known.
    pub votes_from: Option<Height>,
    pub activity: Activity,
    /// What `/ready` says: caught up, in reach of a quorum, and voting if it is a validator, with
    /// no thread that hangs and no lasting stall.
    pub ready: bool,
    /// The transactions in its pool, and how long the oldest has been there.
    pub pending: usize,
    pub oldest_pending_ms: u64,
    /// The validators whose messages it needs next.
    pub waiting_for: Vec<Name>,
    /// Whether the others make a quorum without this node.
    pub safe_to_stop: bool,
    /// The validators that it holds evidence against.
    pub evidence: Vec<Name>,
    pub validators: Vec<ValidatorStatus>,
    /// How long view 0 lasts at present: `view_timeout_ms`, or more where links, disks or blocks
    /// are slow.
    #[serde(default)]
    pub timeout_ms: u64,
    /// The validators whose link from this node is slow enough to hold up blocks.
    #[serde(default)]
    pub slow_links: Vec<Name>,
    /// The validators, this one included, whose disk is.
    #[serde(default)]
    pub slow_disks: Vec<Name>,
    /// How far the last block's time is ahead of this node's clock, if by more than clocks may
    /// differ.
    #[serde(default)]
    pub time_ahead_ms: Option<u64>,
    /// Why its key cannot sign at present. It follows the chain meanwhile, and does not vote.
    #[serde(default)]
    pub signer_fault: Option<String>,
    /// How long its last signature took.
    #[serde(default)]
    pub signing_ms: u64,
    /// The nodes that still run release 0.1.0, and so refuse a peer whose key is in a module.
    #[serde(default)]
    pub not_upgraded: Vec<Name>,
    /// A thread of this node that has long been stuck.
    #[serde(default)]
    pub hung: Option<String>,
    /// What is wrong with its stored data, until that is mended.
    #[serde(default)]
    pub damage: Option<Damage>,
    /// The folders in its `data/damaged`, which hold the evidence until an operator deletes them.
    #[serde(default)]
    pub damage_kept: Vec<String>,
}

/// Damage that a node has found in its data, and how far it has come with mending it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Damage {
    pub cause: String,
    /// All is sound up to `mended_height`, and the work is done at `needed_height`.
    pub mended_height: Height,
    pub needed_height: Height,
    /// What holds the work up, if anything does.
    pub obstacle: Option<String>,
}

/// What a node last heard from a validator. The options are `None` until it has heard anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ValidatorStatus {
    pub name: Name,
    pub key: PublicKey,
    /// Whether it is being heard, directly or through others.
    pub connected: bool,
    pub voting: bool,
    pub height: Option<Height>,
    pub view: Option<View>,
    pub version: Option<String>,
    /// Its clock less this node's, the delay of the network included.
    pub clock_skew_ms: Option<i64>,
    /// How long its disk has lately taken to sync, by its own word.
    #[serde(default)]
    pub sync_ms: Option<u64>,
    /// The direct link to it, if there is one.
    #[serde(default)]
    pub link: Option<LinkStatus>,
}

/// What a node has measured of its link to another. Release 0.1.0 acknowledges nothing, so a link
/// to it has only a backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkStatus {
    /// With the wait in queues that a vote has too.
    pub round_trip_ms: Option<u64>,
    /// What it carried outwards when it last had all that it could take; `None` until it has.
    pub bytes_per_s: Option<u64>,
    /// What waits for the link, or is on it.
    pub backlog_bytes: u64,
}
