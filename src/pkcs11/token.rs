//! One session with the token that a URI names.

use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    error::{Error, RvError},
    mechanism::{
        Mechanism,
        eddsa::{EddsaParams, EddsaSignatureScheme},
    },
    object::{Attribute, AttributeType, ObjectClass, ObjectHandle},
    session::{Session, UserType},
    slot::Slot,
    types::AuthPin,
};

use super::Uri;
use crate::crypto::{Hash, PublicKey, Signature};

/// The object identifier of Ed25519, in DER.
const ED25519: [u8; 5] = [0x06, 0x03, 0x2b, 0x65, 0x70];

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("the PIN is wrong")]
    WrongPin,
    #[error("the token's PIN is locked or has expired; its security officer must reset it")]
    LockedPin,
    #[error("the token has no such key; check object and id, or make it with 'quorate key new'")]
    NoKey,
    /// The token is not there, or has failed to answer. That may soon pass.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Other(String),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Pkcs11(
                RvError::PinIncorrect | RvError::PinInvalid | RvError::PinLenRange,
                _,
            ) => Self::WrongPin,
            Error::Pkcs11(RvError::PinLocked | RvError::PinExpired, _) => Self::LockedPin,
            Error::Pkcs11(code, function) => {
                Self::Unavailable(format!("the module answered {code:?} to {function:?}"))
            }
            Error::LibraryLoading(cause) => Self::Other(format!(
                "the module cannot be loaded ({cause}); check module-path"
            )),
            other => Self::Other(other.to_string()),
        }
    }
}

/// Another key of this process may already have started the module, or logged in.
fn allow(result: Result<(), Error>, harmless: RvError) -> Result<(), Error> {
    match result {
        Err(Error::Pkcs11(code, _)) if code == harmless => Ok(()),
        result => result,
    }
}

/// Some modules call a wrong PIN a general error, and a few more tries would lock the token. So a
/// login is worth repeating only if the PIN cannot have been looked at.
fn login_fault(error: Error) -> Fault {
    let is_absent = matches!(
        error,
        Error::Pkcs11(RvError::UserPinNotInitialized | RvError::DeviceRemoved, _)
    );
    match error.into() {
        Fault::Unavailable(cause) if !is_absent => Fault::Other(cause),
        fault => fault,
    }
}

/// A token that has answered.
struct Seen {
    slot: Slot,
    label: String,
    fits: bool,
}

/// The one token that fits. Another's fault does not matter, unless the URI might mean that too.
fn choose(present: Vec<Result<Seen, Fault>>, is_named: bool) -> Result<Slot, Fault> {
    let (mut fitting, mut labels, mut fault) = (Vec::new(), Vec::new(), None);
    for token in present {
        match token {
            Ok(token) if token.fits => fitting.push(token.slot),
            Ok(token) => labels.push(token.label),
            Err(cause) => fault = Some(cause),
        }
    }
    match (&fitting[..], fault) {
        ([slot], None) => Ok(*slot),
        ([slot], Some(_)) if is_named => Ok(*slot),
        ([_], Some(fault)) => Err(fault),
        ([], fault) => {
            let unread = fault.map_or(String::new(), |fault| format!(", and of another {fault}"));
            Err(Fault::Unavailable(format!(
                "that token is not present; the module has {labels:?}{unread}"
            )))
        }
        _ => Err(Fault::Other(
            "several tokens fit; add token or serial to the URI".into(),
        )),
    }
}

pub(super) struct Token(Session);

impl Token {
    pub fn open(module: &Pkcs11, uri: &Uri, may_write: bool) -> Result<Self, Fault> {
        let started = module.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK));
        allow(started, RvError::CryptokiAlreadyInitialized)?;
        let mut present = Vec::new();
        for slot in module.get_slots_with_token()? {
            present.push(match module.get_token_info(slot) {
                Ok(token) if !token.token_initialized() => continue,
                Ok(token) => Ok(Seen {
                    fits: uri.fits(&token) && uri.slot.is_none_or(|id| id == slot.id()),
                    label: token.label().into(),
                    slot,
                }),
                Err(error) => Err(error.into()),
            });
        }
        let slot = choose(present, uri.names_one_token())?;
        Ok(Self(if may_write {
            module.open_rw_session(slot)?
        } else {
            module.open_ro_session(slot)?
        }))
    }

    pub fn log_in(&self, pin: &AuthPin) -> Result<(), Fault> {
        let result = self.0.login(UserType::User, Some(pin));
        allow(result, RvError::UserAlreadyLoggedIn).map_err(login_fault)
    }

    pub fn find(&self, uri: &Uri, class: ObjectClass) -> Result<ObjectHandle, Fault> {
        match self.0.find_objects(&uri.template(class))?[..] {
            [only] => Ok(only),
            [] => Err(Fault::NoKey),
            _ => Err(Fault::Other("several keys fit; add id to the URI".into())),
        }
    }

    pub fn public_key(&self, uri: &Uri) -> Result<PublicKey, Fault> {
        let object = self.find(uri, ObjectClass::PUBLIC_KEY)?;
        let attributes = self.0.get_attributes(object, &[AttributeType::EcPoint])?;
        let key = match &attributes[..] {
            // Modules differ on whether the point is wrapped in a DER string.
            [Attribute::EcPoint(point)] if matches!(point.len(), 32 | 34) => point.last_chunk(),
            _ => None,
        };
        let key = key.ok_or_else(|| Fault::Other("that key is not an Ed25519 key".into()))?;
        Ok(PublicKey(*key))
    }

    /// The private half can never be read out.
    pub fn generate(&self, uri: &Uri) -> Result<(), Fault> {
        let mut public = uri.new_object(ObjectClass::PUBLIC_KEY);
        public.extend([
            Attribute::EcParams(ED25519.into()),
            Attribute::Private(false),
            Attribute::Verify(true),
        ]);
        let mut private = uri.new_object(ObjectClass::PRIVATE_KEY);
        private.extend([
            Attribute::Private(true),
            Attribute::Sensitive(true),
            Attribute::Extractable(false),
            Attribute::Sign(true),
        ]);
        self.0
            .generate_key_pair(&Mechanism::EccEdwardsKeyPairGen, &public, &private)?;
        Ok(())
    }

    pub fn sign(&self, key: ObjectHandle, digest: &Hash) -> Result<Signature, Fault> {
        let mechanism = Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure));
        let bytes = self.0.sign(&mechanism, key, &digest.0)?.try_into();
        let bytes =
            bytes.map_err(|_| Fault::Other("the signature does not have 64 bytes".into()))?;
        Ok(Signature::from_bytes(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(id: u64, fits: bool) -> Result<Seen, Fault> {
        Ok(Seen {
            slot: id.try_into().unwrap(),
            label: format!("token{id}"),
            fits,
        })
    }

    #[test]
    fn a_login_is_repeated_only_if_it_cannot_have_counted_against_the_pin() {
        let is_repeated = |code| {
            let error = Error::Pkcs11(code, cryptoki::context::Function::Login);
            matches!(login_fault(error), Fault::Unavailable(_))
        };
        assert!(is_repeated(RvError::UserPinNotInitialized));
        assert!(!is_repeated(RvError::GeneralError) && !is_repeated(RvError::PinIncorrect));
    }

    #[test]
    fn a_token_that_fails_to_answer_stops_only_a_uri_that_might_mean_it() {
        let failing = || Err(Fault::Unavailable("the module failed".into()));
        let chosen = |present, is_named| match choose(present, is_named) {
            Ok(slot) => slot.id().to_string(),
            Err(fault) => fault.to_string(),
        };
        assert_eq!(chosen(vec![failing(), seen(1, true)], true), "1");
        assert_eq!(chosen(vec![seen(0, false), seen(1, true)], false), "1");
        assert_eq!(
            chosen(vec![failing(), seen(1, true)], false),
            "the module failed"
        );
        assert_eq!(
            chosen(vec![failing(), seen(1, false)], true),
            r#"that token is not present; the module has ["token1"], and of another the module failed"#
        );
        assert!(chosen(vec![seen(0, true), seen(1, true)], true).starts_with("several"));
    }
}
