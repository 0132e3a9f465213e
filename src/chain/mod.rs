//! Blocks, who certifies them, and how anyone checks that with the genesis file alone.

// A new operation, change or kind of entry must not compile until every match has considered it.
#![warn(
    clippy::wildcard_enum_match_arm,
    clippy::match_wildcard_for_single_variants
)]

mod block;
mod evidence;
mod finality;
mod genesis;
pub(crate) mod head;
mod header;
mod light;
mod proof;
mod receipt;
mod statement;
#[cfg(test)]
pub(crate) mod tests;
mod validators;
mod vote;

pub use evidence::{Evidence, EvidenceFile};
pub use finality::Protocol;
pub use genesis::{Genesis, GenesisError};
pub use header::{BlockHash, Header, Height, View};
pub use light::{Anchor, Certified, Checkpoint, Link};
pub use proof::ProofError;
pub use receipt::{Inclusion, Receipt};
pub use statement::{Line, Period, PeriodBalance, Statement, StatementCheck};
pub use validators::{Validator, ValidatorSet};
pub use vote::{Certificate, Phase, Signed, Vote};

pub(crate) use block::{Block, CertifiedBlock, result_leaf};
pub(crate) use genesis::{Consensus, GenesisAccount, GenesisAsset, GenesisFile, MemberCard};
pub(crate) use head::Head;
pub(crate) use light::Trust;
pub(crate) use proof::FILE_FORMAT;
