//! Blocks, who certifies them, and how anyone checks that with the genesis file alone.

mod block;
mod evidence;
mod genesis;
pub(crate) mod head;
mod light;
mod receipt;
mod statement;
#[cfg(test)]
pub(crate) mod tests;
mod validators;
mod vote;

pub use block::{BlockHash, Header, Height, View};
pub use evidence::{Evidence, EvidenceFile};
pub use genesis::{Genesis, GenesisError};
pub use light::{Anchor, Certified, Checkpoint, Link, ProofError};
pub use receipt::{Inclusion, Receipt};
pub use statement::{Line, Period, PeriodBalance, Statement};
pub use validators::{Validator, ValidatorSet};
pub use vote::{Certificate, Phase, Signed, Vote};

pub(crate) use block::{Block, CertifiedBlock, result_leaf};
pub(crate) use genesis::{Consensus, GenesisAccount, GenesisAsset, GenesisFile, MemberCard};
pub(crate) use head::Head;
pub(crate) use light::{FILE_FORMAT, Trust};
