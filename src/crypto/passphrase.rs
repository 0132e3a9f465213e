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
        // The library would panic at 0.
        Some(Kdf::Scrypt(work)) if !work.cost_parameter.is_power_of_two() => {
            return Err(unreadable(&"its scrypt cost is no power of two"));
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_asks_for_impossible_work_is_refused() {
        for (cost, block_size, lanes, cause) in [
            (0, 8, 1, "no power of two"),
            (3, 8, 1, "no power of two"),
            (2, 0, 1, "passphrase is wrong"),
            (2, 8, 0, "passphrase is wrong"),
        ] {
            // PBES2 with scrypt and AES-256-CBC, and with a salt, an IV and a text of zeros.
            let der = format!(
                "3062304e06092a864886f70d01050d3041302006092b06010401da47040b30130408{}\
                 0201{cost:02x}0201{block_size:02x}0201{lanes:02x}301d060960864801650304012a0410{}0410{}",
                "00".repeat(8),
                "00".repeat(16),
                "00".repeat(16),
            );
            let text = pem::encode_string(LABEL, LineEnding::LF, &hex::decode(der).unwrap());
            let error = decrypt_pem(&text.unwrap(), "secret").unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
