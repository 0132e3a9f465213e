//! Signing keys, wherever they are kept, and sealing keys.

use encoding_rs::UTF_8;
use pyo3::{prelude::*, types::PyBytes};
use quorate::{
    crypto::{
        self, Hash, KeyError, PublicKey, SealingSecret, SecretKey, Signature, Signer, decrypt_pem,
        is_encrypted_pem,
    },
    pkcs11::{ModuleKey, Uri},
};

use crate::{
    failure::{Answer, Failure},
    runtime::compute,
};

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Key(pub crypto::Key);

#[pymethods]
impl Key {
    #[staticmethod]
    fn from_pem(py: Python<'_>, file: Vec<u8>, passphrase: Option<String>) -> PyResult<Self> {
        compute(py, move || {
            Ok(Self(
                SecretKey::from_pem(&plain(&file, passphrase)?)?.into(),
            ))
        })
    }

    #[staticmethod]
    fn in_module(py: Python<'_>, uri: String, pin: Option<String>) -> PyResult<Self> {
        compute(py, move || {
            let uri: Uri = uri.parse()?;
            let pin = match uri.pin_source() {
                Some(path) => std::fs::read_to_string(path)?
                    .lines()
                    .next()
                    .map(Into::into),
                None => pin,
            };
            // An empty one would use up one of the token's tries.
            let pin = pin.filter(|pin: &String| !pin.is_empty());
            let pin = pin.ok_or_else(|| Failure::invalid("give the PIN, or set QUORATE_PIN"))?;
            Ok(Self(crypto::Key::external(ModuleKey::open(&uri, &pin)?)))
        })
    }

    #[staticmethod]
    fn external(public: [u8; 32], sign: Py<PyAny>) -> Self {
        let public = PublicKey(public);
        Self(crypto::Key::external(Callback { public, sign }))
    }

    fn public(&self) -> String {
        self.0.public().to_string()
    }
}

struct Callback {
    public: PublicKey,
    sign: Py<PyAny>,
}

impl Signer for Callback {
    fn public(&self) -> PublicKey {
        self.public
    }

    fn sign(&self, digest: &Hash) -> Result<Signature, KeyError> {
        let signed = Python::try_attach(|py| {
            let signature = self.sign.call1(py, (PyBytes::new(py, &digest.0),));
            let bytes = signature.and_then(|signature| signature.extract(py));
            bytes.map(Signature::from_bytes).map_err(KeyError::new)
        });
        signed.unwrap_or_else(|| Err(KeyError::new("Python is shutting down")))
    }
}

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct SealingKey(pub SealingSecret);

#[pymethods]
impl SealingKey {
    #[staticmethod]
    fn from_pem(py: Python<'_>, file: Vec<u8>, passphrase: Option<String>) -> PyResult<Self> {
        compute(py, move || {
            Ok(Self(SealingSecret::from_pem(&plain(&file, passphrase)?)?))
        })
    }
}

fn plain(file: &[u8], passphrase: Option<String>) -> Answer<String> {
    let (pem, ..) = UTF_8.decode(file);
    match passphrase {
        _ if !is_encrypted_pem(&pem) => Ok(pem.into()),
        Some(passphrase) => Ok(decrypt_pem(&pem, &passphrase)?),
        None => Err(Failure::invalid(
            "the key is encrypted; give its passphrase, or set QUORATE_PASSPHRASE",
        )),
    }
}
