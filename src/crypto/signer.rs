//! A key that signs, wherever it is kept.

use std::{fmt, sync::Arc};

use super::{Hash, KeyError, PublicKey, SecretKey, Signature, SignatureCheck};

/// Something outside this process that holds an Ed25519 key, such as a cloud service.
pub trait Signer: Send + Sync + 'static {
    /// The key that it signs with, which never changes.
    fn public(&self) -> PublicKey;

    /// Signs the 32 bytes of the digest with pure Ed25519. It may block, since asynchronous code
    /// calls it on a thread of its own.
    fn sign(&self, digest: &Hash) -> Result<Signature, KeyError>;
}

/// A [`SecretKey`], or any [`Signer`]. Cheap to clone.
#[derive(Clone)]
pub struct Key(Place);

#[derive(Clone)]
enum Place {
    Memory(Arc<SecretKey>),
    Outside(Arc<dyn Signer>),
}

impl Key {
    /// A key that is kept elsewhere. Every signature that comes back is checked.
    pub fn external(signer: impl Signer) -> Self {
        Self(Place::Outside(Arc::new(signer)))
    }

    /// The public half.
    pub fn public(&self) -> PublicKey {
        match &self.0 {
            Place::Memory(key) => key.public(),
            Place::Outside(signer) => signer.public(),
        }
    }

    /// Signs a digest. For an external key this blocks, and may fail.
    pub fn sign(&self, digest: &Hash) -> Result<Signature, KeyError> {
        let signer = match &self.0 {
            Place::Memory(key) => return Ok(key.sign(digest)),
            Place::Outside(signer) => signer,
        };
        let (key, signature) = (signer.public(), signer.sign(digest)?);
        if !SignatureCheck::new(&key, digest, &signature).holds() {
            return Err(KeyError::new(format_args!(
                "the signer returned what is no signature by {key}; it may hold another key, or \
                 hash before it signs"
            )));
        }
        Ok(signature)
    }

    /// The key itself, if it is in this process, and so signs at once.
    pub(crate) fn in_memory(&self) -> Option<&Arc<SecretKey>> {
        match &self.0 {
            Place::Memory(key) => Some(key),
            Place::Outside(_) => None,
        }
    }
}

impl From<SecretKey> for Key {
    fn from(key: SecretKey) -> Self {
        Self(Place::Memory(key.into()))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({})", self.public())
    }
}

#[test]
fn a_signature_by_another_key_is_not_passed_on() {
    struct Swapped(u8);
    impl Signer for Swapped {
        fn public(&self) -> PublicKey {
            SecretKey::from_seed([1; 32]).public()
        }
        fn sign(&self, digest: &Hash) -> Result<Signature, KeyError> {
            Ok(SecretKey::from_seed([self.0; 32]).sign(digest))
        }
    }
    let sign = |seed| Key::external(Swapped(seed)).sign(&Hash::default());
    assert!(sign(1).is_ok());
    assert!(sign(2).unwrap_err().0.contains("no signature by"));
}
