//! A checked genesis file, which is the root of all trust in a chain.

mod file;
mod founding;

use std::{
    collections::BTreeSet,
    fmt::{self, Display},
    sync::Arc,
};

pub(crate) use file::{Consensus, GenesisAccount, GenesisAsset, GenesisFile, MemberCard};

use super::{Head, Header, Protocol, ValidatorSet};
use crate::{
    crypto::{Hash, SignatureCheck},
    encoding::from_json,
    ledger::Asset,
};

const FORMAT: u32 = 1;

/// What is wrong with a genesis file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct GenesisError(String);

/// A checked genesis file: all that is needed to verify anything on its chain. Cheap to clone.
#[derive(Clone)]
pub struct Genesis(Arc<(GenesisFile, Head)>);

impl Genesis {
    /// Parses and checks the text of a genesis file.
    pub fn parse(text: &str) -> Result<Self, GenesisError> {
        /// A later format is named as such, and not by its first unknown field.
        #[derive(serde::Deserialize)]
        struct Version {
            format: u32,
        }
        let Version { format } = from_json(text).map_err(GenesisError)?;
        check_format(format).map_err(GenesisError)?;
        Self::new(from_json(text).map_err(GenesisError)?)
    }

    pub(crate) fn new(file: GenesisFile) -> Result<Self, GenesisError> {
        let head = founding::first_head(&file).map_err(GenesisError)?;
        let genesis = Self(Arc::new((file, head)));
        genesis.check_signatures().map_err(GenesisError)?;
        Ok(genesis)
    }

    /// The hash of the content, which every signature on the chain covers.
    pub fn chain_id(&self) -> Hash {
        self.head().chain_id
    }

    /// The network's name.
    pub fn name(&self) -> &str {
        &self.file().name
    }

    /// How the network orders its blocks, and so what its proofs assume.
    pub fn protocol(&self) -> Protocol {
        self.head().protocol
    }

    /// The founding validators.
    pub fn validators(&self) -> &ValidatorSet {
        &self.head().validators
    }

    /// The founding assets.
    pub fn assets(&self) -> &[Asset] {
        &self.head().state.assets
    }

    /// Block 0.
    pub fn header(&self) -> &Header {
        &self.head().header
    }

    pub(crate) fn file(&self) -> &GenesisFile {
        &self.0.0
    }

    pub(crate) fn head(&self) -> &Head {
        &self.0.1
    }

    /// What a founder signs to say that it agrees to this content.
    pub(crate) fn endorsement(&self) -> Hash {
        Hash::tagged("quorate/genesis-signature/1", &self.chain_id())
    }

    fn check_signatures(&self) -> Result<(), String> {
        let signatures = &self.file().signatures;
        check_distinct(
            "signatures: the key",
            signatures.iter().map(|signed| signed.key),
        )?;
        for signed in signatures {
            let name = self.validators().name_of(&signed.key).ok_or(format!(
                "signatures: {} is not a validator's key",
                signed.key
            ))?;
            if !SignatureCheck::new(&signed.key, &self.endorsement(), &signed.signature).holds() {
                return Err(format!(
                    "signatures: {name} signed other content, so the file has changed since; undo \
                     the change, or remove \"signatures\" and have every member sign again"
                ));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Genesis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Genesis({:?}, {})", self.name(), self.chain_id())
    }
}

fn check_format(format: u32) -> Result<(), String> {
    if format == FORMAT {
        return Ok(());
    }
    Err(format!(
        "format: this version reads format {FORMAT}, not {format}"
    ))
}

fn check_distinct<T: Ord + Display>(
    what: &str,
    items: impl Iterator<Item = T>,
) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for item in items {
        if let Some(repeated) = seen.replace(item) {
            return Err(format!("{what} {repeated} is a duplicate"));
        }
    }
    Ok(())
}
