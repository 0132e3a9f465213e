//! The RFC 7512 URI that names a key in a module.

use std::{fmt, path::PathBuf, str::FromStr};

use cryptoki::{
    object::{Attribute, KeyType, ObjectClass},
    slot::TokenInfo,
};
use percent_encoding::percent_decode_str;

use crate::crypto::KeyError;

const SCHEME: &str = "pkcs11:";
const EXAMPLE: &str = "pkcs11:token=bank;object=treasury?module-path=/usr/lib/libmodule.so";

/// Such as `pkcs11:token=bank;object=treasury?module-path=/usr/lib/softhsm/libsofthsm2.so`.
#[derive(Clone, Debug, Default)]
pub struct Uri {
    text: String,
    pub(super) module: PathBuf,
    /// The token's label, manufacturer, model and serial number.
    token: [Option<String>; 4],
    pub(super) slot: Option<u64>,
    label: Option<Vec<u8>>,
    id: Option<Vec<u8>>,
    pin_source: Option<PathBuf>,
}

impl Uri {
    /// Whether this text is meant as such a URI, and not as a file's name.
    pub fn is_meant(text: &str) -> bool {
        let start = text.get(..SCHEME.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(SCHEME))
    }

    /// The file that it names as holding the PIN.
    pub fn pin_source(&self) -> Option<&PathBuf> {
        self.pin_source.as_ref()
    }

    /// Whether it gives a token's label, serial number or slot.
    pub(super) fn names_one_token(&self) -> bool {
        let [label, _, _, serial] = &self.token;
        label.is_some() || serial.is_some() || self.slot.is_some()
    }

    pub(super) fn fits(&self, token: &TokenInfo) -> bool {
        let found = [
            token.label(),
            token.manufacturer_id(),
            token.model(),
            token.serial_number(),
        ];
        let mut pairs = self.token.iter().zip(found);
        pairs.all(|(wanted, found)| wanted.as_ref().is_none_or(|wanted| wanted == found))
    }

    /// What picks one half of the key out of a token's objects.
    pub(super) fn template(&self, class: ObjectClass) -> Vec<Attribute> {
        let mut template = vec![Attribute::Class(class)];
        template.extend(self.label.clone().map(Attribute::Label));
        template.extend(self.id.clone().map(Attribute::Id));
        template
    }

    pub(super) fn new_object(&self, class: ObjectClass) -> Vec<Attribute> {
        let kind = [
            Attribute::KeyType(KeyType::EC_EDWARDS),
            Attribute::Token(true),
        ];
        [self.template(class), kind.into()].concat()
    }
}

impl FromStr for Uri {
    type Err = KeyError;

    /// No error repeats a value, since one of them might be a PIN.
    fn from_str(text: &str) -> Result<Self, KeyError> {
        let refuse = |cause: &str| {
            KeyError::new(format_args!(
                "the pkcs11 URI {cause}; write it as {EXAMPLE}"
            ))
        };
        if !Self::is_meant(text) {
            return Err(refuse("must start with pkcs11:"));
        }
        let rest = &text[SCHEME.len()..];
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut uri = Self {
            text: text.into(),
            ..Self::default()
        };
        for pair in path
            .split(';')
            .chain(query.split('&'))
            .filter(|pair| !pair.is_empty())
        {
            let (name, value) = pair
                .split_once('=')
                .ok_or_else(|| refuse("has a part with no ="))?;
            let bytes: Vec<u8> = percent_decode_str(value).collect();
            let value = String::from_utf8_lossy(&bytes).into_owned();
            match name {
                _ if pair.contains("pin-value") => {
                    return Err(KeyError::new(
                        "the pkcs11 URI holds a PIN, which the process list would show; set \
                         QUORATE_PIN or QUORATE_PIN_FILE in place of pin-value",
                    ));
                }
                "token" => uri.token[0] = Some(value),
                "manufacturer" => uri.token[1] = Some(value),
                "model" => uri.token[2] = Some(value),
                "serial" => uri.token[3] = Some(value),
                "slot-id" => {
                    uri.slot = Some(
                        value
                            .parse()
                            .map_err(|_| refuse("has a slot-id that is no number"))?,
                    )
                }
                "object" => uri.label = Some(bytes),
                "id" => uri.id = Some(bytes),
                "module-path" => uri.module = value.into(),
                "pin-source" => uri.pin_source = Some(value.trim_start_matches("file:").into()),
                // Both halves of the key are used, whichever it names.
                "type" => {}
                _ => {
                    return Err(refuse(&format!(
                        "has the attribute {name:.30?}, which is not known here"
                    )));
                }
            }
        }
        if uri.module.as_os_str().is_empty() {
            return Err(refuse(
                "lacks module-path (a shell cuts it at ; unless it is quoted)",
            ));
        }
        if uri.label.is_none() && uri.id.is_none() {
            return Err(refuse("names neither an object nor an id"));
        }
        Ok(uri)
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[test]
fn a_uri_is_decoded_and_no_refusal_repeats_a_pin() {
    let uri: Uri = "pkcs11:token=my%20bank;id=%01%ff;type=private?module-path=/m.so"
        .parse()
        .unwrap();
    assert_eq!(
        (uri.token[0].as_deref(), uri.id),
        (Some("my bank"), Some(vec![1, 255]))
    );
    for (text, cause) in [
        ("pkcs11:token=bank", "lacks module-path"),
        ("pkcs11:token=bank?module-path=/m.so", "neither an object"),
        ("pkcs11:objet=a?module-path=/m.so", "\"objet\""),
        (
            "pkcs11:object=a?module-path=/m.so&pin-value=7351",
            "holds a PIN",
        ),
        (
            "pkcs11:object=a?module-path=/m.so;pin-value=7351",
            "holds a PIN",
        ),
    ] {
        let error = text.parse::<Uri>().unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("7351"), "{error}");
    }
}
