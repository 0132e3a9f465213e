//! One bank's own names for accounts. IBANs stay here, and off the chain.

use std::collections::HashMap;

use iban::{BaseIban, Iban, IbanLike, ParseIbanError};

use super::Error;
use crate::{
    ledger::{Address, Alias},
    text,
};

/// IBANs, BICs and any other words, each for one account. Neither spaces nor case matter.
#[derive(Clone, Debug, Default)]
pub struct AddressBook {
    addresses: HashMap<String, Address>,
    /// In the order in which they were added.
    names: HashMap<Address, Vec<String>>,
}

fn compact(text: &str) -> String {
    text.replace(char::is_whitespace, "").to_uppercase()
}

/// Two letters, two digits, and then enough more, of which most are digits.
pub(crate) fn looks_like_iban(text: &str) -> bool {
    let text = compact(text);
    match text.as_bytes() {
        [
            b'A'..=b'Z',
            b'A'..=b'Z',
            b'0'..=b'9',
            b'0'..=b'9',
            rest @ ..,
        ] => {
            (11..=32).contains(&rest.len())
                && rest.iter().all(u8::is_ascii_alphanumeric)
                && rest.iter().filter(|byte| byte.is_ascii_digit()).count() >= 6
        }
        _ => false,
    }
}

/// Its electronic form, if its check digits and its country's layout hold.
pub(crate) fn as_iban(text: &str) -> Result<String, String> {
    let refuse = |cause| Err(format!("{text:.50?} is not a valid IBAN: {cause}"));
    match compact(text).parse::<BaseIban>().map(Iban::try_from) {
        Ok(Ok(iban)) => Ok(iban.electronic_str().into()),
        Ok(Err(ParseIbanError::UnknownCountry(iban))) => Ok(iban.electronic_str().into()),
        Ok(Err(_)) => refuse("it does not have its country's length and layout"),
        Err(_) => refuse("its check digits fail, so a character is mistyped or missing"),
    }
}

/// A BIC is the same with `XXX` at its end and without.
fn normal(name: &str) -> String {
    let name = compact(name);
    name.parse::<Alias>()
        .map_or(name, |alias| alias.to_string())
}

impl AddressBook {
    /// Reads CSV with the columns `name` and `address`, in UTF-8 or with a byte order mark.
    pub fn read(bytes: &[u8]) -> Result<Self, Error> {
        let text = text::decode(bytes).map_err(Error::Invalid)?;
        for delimiter in text::CSV_DELIMITERS {
            let mut reader = csv::ReaderBuilder::new();
            let reader = reader
                .delimiter(delimiter)
                .flexible(true)
                .trim(csv::Trim::All);
            let mut reader = reader.from_reader(text.as_bytes());
            let header = reader.headers().cloned().unwrap_or_default();
            let places = |column| {
                let fitting = header
                    .iter()
                    .enumerate()
                    .filter(|(_, heading)| heading.eq_ignore_ascii_case(column));
                Vec::from_iter(fitting.map(|(place, _)| place))
            };
            let (&[name], &[address]) = (&places("name")[..], &places("address")[..]) else {
                continue;
            };
            let mut book = Self::default();
            for record in reader
                .records()
                .flatten()
                .filter(|record| !record.as_slice().is_empty())
            {
                let line = record.position().map_or(0, csv::Position::line);
                let refuse = |cause: String| Error::Invalid(format!("line {line}: {cause}"));
                let cell = |place| record.get(place).unwrap_or_default();
                let address = cell(address)
                    .parse()
                    .map_err(|error| refuse(format!("{error}")))?;
                book.insert(cell(name), address)
                    .map_err(|error| refuse(error.to_string()))?;
            }
            return Ok(book);
        }
        Err(Error::Invalid(
            "its first row must name the columns name and address, once each".into(),
        ))
    }

    /// Refuses an IBAN whose check digits fail, and a name that stands for another account already.
    pub fn insert(&mut self, name: &str, address: Address) -> Result<(), Error> {
        let key = normal(name);
        if key.is_empty() || key.starts_with("QR1") || name.contains(['\n', '\r']) {
            return Err(Error::Invalid(format!(
                "{name:.50?} cannot be a name: it must be one line, and no address"
            )));
        }
        if looks_like_iban(name) {
            as_iban(name).map_err(Error::Invalid)?;
        }
        match self.addresses.get(&key) {
            Some(other) if *other != address => {
                return Err(Error::Invalid(format!(
                    "{name:.50?} already stands for {other}"
                )));
            }
            Some(_) => {}
            None => {
                self.addresses.insert(key, address);
                self.names
                    .entry(address)
                    .or_default()
                    .push(name.trim().into());
            }
        }
        Ok(())
    }

    /// The account that has this name.
    pub fn find(&self, name: &str) -> Option<Address> {
        self.addresses.get(&normal(name)).copied()
    }

    /// Every name of an account.
    pub fn names_of(&self, address: Address) -> &[String] {
        self.names.get(&address).map_or(&[], Vec::as_slice)
    }
}

#[test]
fn an_iban_matches_in_any_spelling_and_a_wrong_or_twofold_one_is_refused() {
    use crate::ledger::tests::at;
    let (bob, carol) = (at("bob"), at("carol"));
    let read =
        |rows: String| AddressBook::read(format!("\u{feff}Name;Address\r\n{rows}").as_bytes());
    let book = read(format!(
        "de89 3704 0044 0532 0130 00;{bob}\r\n;\r\nCOBADEFFXXX;{carol}\r\n"
    ))
    .unwrap();
    assert_eq!(book.find("DE89370400440532013000"), Some(bob));
    assert_eq!(
        (book.find("cobadeff"), book.find("other")),
        (Some(carol), None)
    );
    for (rows, cause) in [
        (format!("DE89370400440532013001;{bob}"), "check digits"),
        (
            format!("Acme;{bob}\nACME;{carol}"),
            "line 3: \"ACME\" already stands for",
        ),
        (format!("{carol};{bob}"), "no address"),
    ] {
        let error = read(rows).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
