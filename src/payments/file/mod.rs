//! Reads a payment file of any kind that a bank holds: CSV, xlsx, pain.001, pacs.008 or pacs.009.

mod amount;
mod conditions;
mod delimited;
mod extras;
mod iso20022;
mod layout;
mod names;
#[cfg(any(test, fuzzing))]
pub(crate) mod samples;
mod table;
#[cfg(test)]
mod tests;
mod workbook;

use std::collections::{HashMap, hash_map::Entry};

pub use amount::DecimalMark;
use conditions::Conditions;
use encoding_rs::{Encoding, UTF_8};
pub use iso20022::Message;
pub(super) use iso20022::{IdKind, Ids};
pub use layout::Column;
use layout::Headings;
use names::Names;
pub(super) use names::Need;

use super::{Error, Payment, Problem};
use crate::{
    amounts::Assets,
    books::AddressBook,
    ledger::{Address, Alias, Asset, AssetCode, Directory, Nonce},
    words,
    xml::is_uetr,
};

pub(crate) const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_CSV_BYTES: usize = 256 << 20;
const MAX_ROWS: usize = 1_000_000;

/// How files of other kinds begin.
const OTHER_KINDS: [(&[u8], &str); 9] = [
    (
        b"\xd0\xcf\x11\xe0",
        "an Excel 97 workbook (xls), or one with a password; save it as xlsx, with none",
    ),
    (b"%PDF", "a PDF, and no payment file"),
    (b"\x1f\x8b", "compressed with gzip; unpack it"),
    (
        b"{1:",
        "a SWIFT MT message; export pain.001 or pacs.008 in its place",
    ),
    (
        b":20:",
        "a SWIFT MT message; export pain.001 or pacs.008 in its place",
    ),
    (
        b"{\n",
        "JSON, and no payment file; a bundle goes to 'quorate tx submit'",
    ),
    (
        b"{\"",
        "JSON, and no payment file; a bundle goes to 'quorate tx submit'",
    ),
    (b"UNA:", "EDIFACT; export pain.001 in its place"),
    (
        b"-----BEGIN",
        "a key, a certificate or an encrypted message, and no payment file",
    ),
];

/// One payment among many.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// What messages call it. In a file, it is the number that a spreadsheet shows.
    pub number: usize,
    pub payment: Payment,
    /// The name by which the file gave the payee, which a person should be shown beside its address.
    pub payee_name: Option<Alias>,
    pub(super) conditions: Conditions,
}

impl Row {
    /// For payments that come from somewhere other than a file.
    pub fn new(number: usize, payment: Payment) -> Self {
        Self {
            number,
            payment,
            payee_name: None,
            conditions: Conditions::default(),
        }
    }

    /// Whether its payee is a bank, which is to credit a customer.
    pub(super) fn is_for_a_bank(&self) -> bool {
        self.conditions.details == Need::Beneficiary
    }

    /// Whether it has been exported without the UETR that this earlier reference is.
    pub(super) fn may_have_lost(&self, reference: &str) -> bool {
        is_uetr(reference) && !is_uetr(self.payment.reference())
    }

    /// Its reference, and whatever else an earlier run may have known it by.
    pub(super) fn spellings(&self) -> impl Iterator<Item = &str> {
        let others = self.conditions.other_ids.iter().map(String::as_str);
        others.chain([self.payment.reference()])
    }
}

/// What was read of a payment file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Table {
    pub rows: Vec<Row>,
    /// The heading of each column that had no say, or the likes of `column 6` if it has none.
    pub ignored_columns: Vec<String>,
    /// For an ISO 20022 file, what a [`StatusReport`](super::StatusReport) answers.
    pub message: Option<Message>,
}

/// Reads a file of up to a million payments. A table has the columns `reference`, `to`, `amount` and
/// `asset`, and may have the others of [`Column`].
#[derive(Clone, Debug)]
#[must_use]
pub struct FileReader<'a> {
    assets: &'a Assets,
    names: Names<'a>,
    headings: Headings,
    asset: Option<AssetCode>,
    decimal_mark: Option<DecimalMark>,
    encoding: Option<&'static Encoding>,
    sheet: Option<String>,
    payer: Option<Address>,
}

impl<'a> FileReader<'a> {
    /// A reader of amounts in these assets.
    pub fn new(assets: &'a Assets) -> Self {
        Self {
            assets,
            names: Names::default(),
            headings: Headings::default(),
            asset: None,
            decimal_mark: None,
            encoding: None,
            sheet: None,
            payer: None,
        }
    }

    /// Lets payees be names and BICs from the directory, as well as addresses.
    pub fn directory(mut self, directory: &'a Directory) -> Self {
        self.names.directory = Some(directory);
        self
    }

    /// Lets payees be IBANs and other names from the bank's own book.
    pub fn addresses(mut self, book: &'a AddressBook) -> Self {
        self.names.book = Some(book);
        self
    }

    /// Says which heading a column of the table has.
    pub fn column(mut self, column: Column, heading: &str) -> Self {
        self.headings.mapped[column as usize] = Some(heading.into());
        self
    }

    /// The asset of every row, so that a table needs no column for it. A row in another is refused.
    pub fn asset(mut self, asset: AssetCode) -> Self {
        (self.asset, self.headings.is_asset_given) = (Some(asset), true);
        self
    }

    /// Says how to read an amount such as `1,250`, which is otherwise refused as ambiguous.
    pub fn decimal_mark(mut self, mark: DecimalMark) -> Self {
        self.decimal_mark = Some(mark);
        self
    }

    /// The encoding of a file with no byte order mark, by a label such as `windows-1252`.
    pub fn encoding(mut self, label: &str) -> Result<Self, Error> {
        let unknown = || {
            Error::Invalid(format!(
                "{label:.40?} is no encoding such as utf-8 or windows-1252"
            ))
        };
        self.encoding =
            Some(Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(unknown)?);
        Ok(self)
    }

    /// The sheet to read, of a workbook in which several have payments.
    pub fn sheet(mut self, name: &str) -> Self {
        self.sheet = Some(name.into());
        self
    }

    /// The account that will pay. If the directory names it, a pain.001 for another bank is refused.
    pub fn paying_from(mut self, payer: Address) -> Self {
        self.payer = Some(payer);
        self
    }

    /// Every row, or [`Error::Rows`] with everything that is wrong.
    pub fn read(&self, bytes: &[u8]) -> Result<Vec<Row>, Error> {
        Ok(self.read_table(bytes)?.rows)
    }

    /// As [`Self::read`], with the columns that were ignored, which a person should be shown.
    pub fn read_table(&self, bytes: &[u8]) -> Result<Table, Error> {
        let mut message = None;
        let table = self.read_noting(bytes, &mut message)?;
        Ok(Table { message, ..table })
    }

    /// As [`Self::read_table`], but it gives the `message` even if the file is refused.
    pub(crate) fn read_noting(
        &self,
        bytes: &[u8],
        message: &mut Option<Message>,
    ) -> Result<Table, Error> {
        let refuse = |cause: String| Err(Error::Rows(vec![Problem::coded("FF01", cause)]));
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return refuse(format!(
                "it is over the limit of {} MiB",
                MAX_FILE_BYTES >> 20
            ));
        }
        if bytes.starts_with(b"PK\x03\x04") {
            return workbook::read(self, bytes).map_err(Error::Rows);
        }
        if let Some((_, kind)) = OTHER_KINDS
            .iter()
            .find(|(start, _)| bytes.starts_with(start))
        {
            return refuse(format!("it is {kind}"));
        }
        let encoding = self.encoding.or_else(|| iso20022::declared_encoding(bytes));
        let (text, encoding, is_damaged) = encoding.unwrap_or(UTF_8).decode(bytes);
        if text.contains('\0') {
            return refuse(
                "it is not text; if it is UTF-16 with no byte order mark, give --encoding utf-16le"
                    .into(),
            );
        }
        match (text.trim_start().starts_with('<'), is_damaged) {
            (true, true) => refuse(format!(
                "it is not {} text, as it claims; give the right --encoding",
                encoding.name()
            )),
            (true, false) => iso20022::read(self, &text, message).map_err(Error::Rows),
            (false, _) if bytes.len() > MAX_CSV_BYTES => refuse(format!(
                "it is over the limit of {} MiB",
                MAX_CSV_BYTES >> 20
            )),
            (false, _) => delimited::read(self, &text, is_damaged).map_err(Error::Rows),
        }
    }

    /// The asset that a row names, or the one that was given for all.
    fn asset_named(&self, text: &str) -> Result<&'a Asset, Problem> {
        let code = self
            .asset
            .as_ref()
            .map(AssetCode::as_str)
            .filter(|_| text.is_empty());
        match (self.assets.named(code.unwrap_or(text)), self.asset) {
            (Ok(asset), Some(given)) if asset.code != given => {
                Err(format!("it is in {}, and --asset says {given}", asset.code))
            }
            (named, _) => named.map_err(|error| error.to_string()),
        }
        .map_err(|cause| Problem::coded("AM03", cause))
    }
}

/// The rows that would have the nonce of an earlier row.
pub(super) fn repeated_references(rows: &[Row]) -> Vec<Problem> {
    let (mut first_rows, mut problems) = (HashMap::new(), Vec::new());
    for Row {
        number, payment, ..
    } in rows
    {
        match first_rows.entry(Nonce::normal_reference(payment.reference())) {
            Entry::Vacant(slot) => {
                slot.insert(number);
            }
            Entry::Occupied(first) => {
                let (reference, first) = (words::quote(payment.reference()), first.get());
                let cause = format!("the reference {reference} repeats that of row {first}");
                problems.push(Problem::coded("AM05", cause).at(*number));
            }
        }
    }
    problems
}
