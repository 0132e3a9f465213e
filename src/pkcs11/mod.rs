//! Ed25519 keys in a hardware module, through PKCS#11.
//!
//! ```no_run
//! # fn example(pin: &str) -> Result<(), quorate::crypto::KeyError> {
//! use quorate::{crypto::Key, pkcs11::ModuleKey};
//!
//! let uri = "pkcs11:token=bank;object=treasury?module-path=/usr/lib/libmodule.so".parse()?;
//! let key = Key::external(ModuleKey::open(&uri, pin)?);
//! # Ok(()) }
//! ```

mod token;
mod uri;

use std::{
    sync::{Mutex, PoisonError},
    thread,
    time::Duration,
};

use cryptoki::{
    context::Pkcs11,
    object::{ObjectClass, ObjectHandle},
    types::AuthPin,
};

pub use uri::Uri;

use crate::crypto::{Hash, KeyError, PublicKey, Signature, Signer};
use token::{Fault, Token};

/// How often a key's token is sought at first, and the pause between two tries.
const TRIES: u32 = 20;
const PAUSE: Duration = Duration::from_millis(50);

/// A key in a module. After a failure it connects again by itself.
pub struct ModuleKey {
    uri: Uri,
    public: PublicKey,
    // A session serves one thread at a time.
    connection: Mutex<Connection>,
}

struct Connection {
    open: Option<(Token, ObjectHandle)>,
    module: Pkcs11,
    /// `None` once the token has refused it, since a few more tries would lock the token.
    pin: Option<AuthPin>,
}

fn described<T>(uri: &Uri, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, KeyError> {
    work().map_err(|fault| KeyError::new(format_args!("{uri}: {fault}")))
}

/// A token may vanish for a moment while another process logs in to it, as SoftHSM's does.
fn patiently<T>(
    mut attempt: impl FnMut() -> Result<T, Fault>,
    mut between: impl FnMut(),
) -> Result<T, Fault> {
    for _ in 1..TRIES {
        match attempt() {
            Err(Fault::Unavailable(_)) => between(),
            result => return result,
        }
    }
    attempt()
}

/// Many modules see a token that has come back only once they are started afresh.
fn stop(module: &Pkcs11) {
    let _ = module.clone().finalize();
}

/// Opens the token, and logs in if there is a PIN.
fn first_session(
    module: &Pkcs11,
    uri: &Uri,
    may_write: bool,
    pin: Option<&AuthPin>,
) -> Result<Token, Fault> {
    let attempt = || {
        let token = Token::open(module, uri, may_write)?;
        pin.map_or(Ok(()), |pin| token.log_in(pin))?;
        Ok(token)
    };
    patiently(attempt, || {
        stop(module);
        thread::sleep(PAUSE);
    })
}

impl ModuleKey {
    /// Logs in, and finds both halves of the key.
    pub fn open(uri: &Uri, pin: &str) -> Result<Self, KeyError> {
        described(uri, || {
            let (module, pin) = (Pkcs11::new(&uri.module)?, pin.into());
            let token = first_session(&module, uri, false, Some(&pin))?;
            let key = token.find(uri, ObjectClass::PRIVATE_KEY)?;
            Ok(Self {
                uri: uri.clone(),
                public: token.public_key(uri)?,
                connection: Mutex::new(Connection {
                    open: Some((token, key)),
                    module,
                    pin: Some(pin),
                }),
            })
        })
    }

    /// Makes a key inside the token, unless the URI already names one.
    pub fn generate(uri: &Uri, pin: &str) -> Result<Self, KeyError> {
        let _module = described(uri, || {
            let module = Pkcs11::new(&uri.module)?;
            let token = first_session(&module, uri, true, Some(&pin.into()))?;
            for class in [ObjectClass::PRIVATE_KEY, ObjectClass::PUBLIC_KEY] {
                if !matches!(token.find(uri, class), Err(Fault::NoKey)) {
                    return Err(Fault::Other(
                        "it already exists, and is never overwritten".into(),
                    ));
                }
            }
            token.generate(uri)?;
            Ok(module)
        })?;
        Self::open(uri, pin)
    }

    /// The public half, if the token shows that without a PIN.
    pub fn public_key(uri: &Uri) -> Result<Option<PublicKey>, KeyError> {
        described(uri, || {
            match first_session(&Pkcs11::new(&uri.module)?, uri, false, None)?.public_key(uri) {
                Err(Fault::NoKey) => Ok(None),
                found => found.map(Some),
            }
        })
    }
}

impl Connection {
    fn token(&mut self, uri: &Uri) -> Result<&(Token, ObjectHandle), Fault> {
        let open = match self.open.take() {
            Some(open) => open,
            None => {
                let pin = self.pin.as_ref().ok_or(Fault::WrongPin)?;
                let token = Token::open(&self.module, uri, false)?;
                if let Err(fault) = token.log_in(pin) {
                    self.pin.take_if(|_| matches!(fault, Fault::WrongPin));
                    return Err(fault);
                }
                let key = token.find(uri, ObjectClass::PRIVATE_KEY)?;
                (token, key)
            }
        };
        Ok(self.open.insert(open))
    }

    fn sign(&mut self, uri: &Uri, digest: &Hash) -> Result<Signature, Fault> {
        let result = self
            .token(uri)
            .and_then(|(token, key)| token.sign(*key, digest));
        if result.is_err() {
            self.open = None;
            stop(&self.module);
        }
        result
    }
}

impl Signer for ModuleKey {
    fn public(&self) -> PublicKey {
        self.public
    }

    fn sign(&self, digest: &Hash) -> Result<Signature, KeyError> {
        let mut connection = self
            .connection
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        // A second try gets past a session that has merely timed out.
        described(&self.uri, || {
            connection
                .sign(&self.uri, digest)
                .or_else(|_| connection.sign(&self.uri, digest))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_is_unavailable_is_sought_again_but_a_wrong_pin_is_tried_once() {
        let run = |failures: u32, fault: fn() -> Fault| {
            let mut tries = 0;
            let attempt = || {
                tries += 1;
                if tries > failures {
                    Ok(())
                } else {
                    Err(fault())
                }
            };
            (patiently(attempt, || {}).is_ok(), tries)
        };
        let unavailable = || Fault::Unavailable(String::new());
        assert_eq!(run(2, unavailable), (true, 3));
        assert_eq!(run(u32::MAX, unavailable), (false, TRIES));
        assert_eq!(run(2, || Fault::WrongPin), (false, 1));
    }
}
