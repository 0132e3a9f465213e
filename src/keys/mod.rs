//! Opens and makes the keys that a person names: plain files, encrypted ones, and keys in modules.

mod secrets;

use std::{
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Result, bail};

use crate::{
    crypto::{
        Key, PublicKey, SealingKey, SealingSecret, SecretKey, Signer, decrypt_pem, encrypt_pem,
        is_encrypted_pem,
    },
    files::{self, FileError},
    pkcs11::{ModuleKey, Uri},
};
use secrets::{PASSPHRASE, PIN};

/// The public half of a key of either kind.
pub(crate) enum Public {
    Signing(PublicKey),
    Sealing(SealingKey),
}

/// `None` if this is a file's name.
pub(crate) fn uri_in(place: &Path) -> Result<Option<Uri>> {
    let text = place.to_str().filter(|text| Uri::is_meant(text));
    Ok(text.map(str::parse).transpose()?)
}

fn pin_for(uri: &Uri) -> Result<String> {
    match uri.pin_source() {
        Some(path) => secrets::read_file(path),
        None => PIN.of(&uri.to_string()),
    }
}

/// A signing key, from a file or a URI.
pub(crate) fn open(place: &Path) -> Result<Key> {
    Ok(match uri_in(place)? {
        Some(uri) => Key::external(ModuleKey::open(&uri, &pin_for(&uri)?)?),
        None => read(place)?.into(),
    })
}

/// A signing key that must be in a file.
pub(crate) fn read(path: &Path) -> Result<SecretKey> {
    Ok(signing_key(path, &read_pem(path)?)?)
}

fn signing_key(path: &Path, pem: &str) -> Result<SecretKey, FileError> {
    SecretKey::from_pem(pem).map_err(|error| {
        let cause = if pem.contains("OPENSSH PRIVATE KEY") || pem.starts_with("ssh-") {
            "it is an OpenSSH key, and not an Ed25519 private key in PKCS#8 PEM".into()
        } else if pem.contains("PUBLIC KEY") {
            "it is a public key, and not an Ed25519 private key".into()
        } else if SealingSecret::from_pem(pem).is_ok() {
            "it is an X25519 sealing key, and not an Ed25519 private key".into()
        } else {
            error.to_string()
        };
        FileError::new(path, format_args!("{cause}; 'quorate key new' makes one"))
    })
}

pub(crate) fn read_sealing_secret(path: &Path) -> Result<SealingSecret> {
    Ok(SealingSecret::from_pem(&read_pem(path)?).map_err(|error| not_for_sealing(path, error))?)
}

/// From a file with the private key, or with the public one alone.
pub(crate) fn read_sealing_key(path: &Path) -> Result<SealingKey> {
    Ok(SealingKey::from_pem(&read_pem(path)?).map_err(|error| not_for_sealing(path, error))?)
}

fn not_for_sealing(path: &Path, error: impl std::fmt::Display) -> FileError {
    FileError::new(
        path,
        format_args!("{error}; 'quorate key new --sealing' makes one"),
    )
}

/// Of whatever key is there. It asks for a secret only if it must.
pub(crate) fn public_half(place: &Path) -> Result<Public> {
    if let Some(uri) = uri_in(place)? {
        return Ok(Public::Signing(match ModuleKey::public_key(&uri)? {
            Some(key) => key,
            None => ModuleKey::open(&uri, &pin_for(&uri)?)?.public(),
        }));
    }
    let pem = read_pem(place)?;
    Ok(
        match (SealingKey::from_pem(&pem), PublicKey::from_pem(&pem)) {
            (Ok(key), _) => Public::Sealing(key),
            (_, Ok(key)) => Public::Signing(key),
            (_, Err(error)) if pem.contains("BEGIN PUBLIC KEY") => {
                bail!(FileError::new(place, error))
            }
            _ => Public::Signing(signing_key(place, &pem)?.public()),
        },
    )
}

/// The file's PEM, decrypted if need be.
pub(crate) fn read_pem(path: &Path) -> Result<String> {
    if uri_in(path)?.is_some() {
        bail!("this key must be a file, and cannot be in a module");
    }
    let pem = files::read_pem(path)?;
    let mode = path
        .metadata()
        .map_or(0, |found| found.permissions().mode());
    if mode & 0o044 != 0 && path.is_file() && pem.contains("PRIVATE KEY") {
        // Only a warning, since release 0.1.0 took such a file.
        let _ = writeln!(
            io::stderr(),
            "warning: other users can read the key {0} (mode {1:o}); run 'chmod 600 {0}'",
            path.display(),
            mode & 0o777
        );
    }
    if !is_encrypted_pem(&pem) {
        return Ok(pem);
    }
    let passphrase = PASSPHRASE.of(&path.display().to_string())?;
    Ok(decrypt_pem(&pem, &passphrase).map_err(|error| FileError::new(path, error))?)
}

/// Makes a signing key in a file or a module. Nothing is ever overwritten.
pub(crate) fn create(place: &Path, is_encrypted: bool) -> Result<PublicKey> {
    if let Some(uri) = uri_in(place)? {
        if is_encrypted {
            bail!("a key in a module has no file to encrypt; leave out --encrypt");
        }
        return Ok(ModuleKey::generate(&uri, &pin_for(&uri)?)?.public());
    }
    let key = SecretKey::generate()?;
    write(place, key.to_pem()?, is_encrypted)?;
    Ok(key.public())
}

pub(crate) fn create_sealing(path: &Path, is_encrypted: bool) -> Result<SealingKey> {
    if uri_in(path)?.is_some() {
        bail!("a sealing key must be a file, which --encrypt protects");
    }
    let key = SealingSecret::generate()?;
    write(path, key.to_pem()?, is_encrypted)?;
    Ok(key.public())
}

fn write(path: &Path, mut pem: String, is_encrypted: bool) -> Result<()> {
    if is_encrypted {
        pem = encrypt_pem(&pem, &PASSPHRASE.for_new(&path.display().to_string())?)?;
    }
    Ok(files::create_private(path, &pem)?)
}
