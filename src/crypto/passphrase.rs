//! Private keys under a passphrase, as encrypted PKCS#8 in PEM.

use pkcs8::{
    EncryptedPrivateKeyInfoRef, PrivateKeyInfoRef,
    der::pem::{self, LineEnding},
    pkcs5::pbes2::{Kdf, Parameters},
};

use super::{
    KeyError,
    keys::{random_bytes, tidy_pem},
};

const LABEL: &str = "ENCRYPTED PRIVATE KEY";
const ROUNDS: u32 = 600_000;
/// A file says how much work it takes to open, so that is limited: to a few seconds, and 256 MiB.
const MAX_ROUNDS: u32 = 10_000_000;
const MAX_SCRYPT_BLOCKS: u128 = 1 << 21;

/// Whether this PEM needs [`decrypt_pem`] before it can be read.
pub fn is_encrypted_pem(text: &str) -> bool {
    text.contains(&format!("BEGIN {LABEL}"))
}

/// Encrypts a private key in PKCS#8 PEM, with PBKDF2-SHA256 and AES-256-CBC. OpenSSL reads it.
pub fn encrypt_pem(text: &str, passphrase: &str) -> Result<String, KeyError> {
    let (_, der) = pem::decode_vec(tidy_pem(text).as_bytes()).map_err(KeyError::new)?;
    let key = PrivateKeyInfoRef::try_from(&der[..]).map_err(KeyError::new)?;
    let random = random_bytes()?;
    let halves = random.as_chunks::<16>().0;
    let parameters = Parameters::generate_pbkdf2_sha256_aes256cbc(ROUNDS, &halves[0], halves[1]);
    let encrypted = key.encrypt_with_params(parameters.map_err(KeyError::new)?, passphrase);
    let encrypted = encrypted.map_err(KeyError::new)?;
    pem::encode_string(LABEL, LineEnding::LF, encrypted.as_bytes()).map_err(KeyError::new)
}

/// The plain PEM of an encrypted key.
pub fn decrypt_pem(text: &str, passphrase: &str) -> Result<String, KeyError> {
    let unreadable = |error: &dyn std::fmt::Display| {
        KeyError::new(format_args!(
            "the encrypted key is damaged, or its cipher is not AES ({error}); \
             'openssl pkcs8 -topk8' encrypts it anew"
        ))
    };
    let (_, der) = pem::decode_vec(tidy_pem(text).as_bytes()).map_err(|e| unreadable(&e))?;
    let key = EncryptedPrivateKeyInfoRef::try_from(&der[..]).map_err(|e| unreadable(&e))?;
    let is_affordable = match key.encryption_algorithm.pbes2().map(|scheme| &scheme.kdf) {
        Some(Kdf::Pbkdf2(work)) => work.iteration_count <= MAX_ROUNDS,
        Some(Kdf::Scrypt(work)) => {
            let lanes = u128::from(work.block_size) * u128::from(work.parallelization);
            u128::from(work.cost_parameter) * lanes <= MAX_SCRYPT_BLOCKS
        }
        _ => return Err(unreadable(&"it is not PBES2")),
    };
    if !is_affordable {
        return Err(KeyError::new(format_args!(
            "opening it would take over {MAX_ROUNDS} rounds of PBKDF2, or 256 MiB of scrypt"
        )));
    }
    let wrong = |_| KeyError::new("the passphrase is wrong");
    let plain = key.decrypt(passphrase).map_err(wrong)?;
    pem::encode_string("PRIVATE KEY", LineEnding::LF, plain.as_bytes()).map_err(KeyError::new)
}
