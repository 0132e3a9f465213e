//! Reads a payment file as spreadsheets save it, and names every row that is wrong.

mod amount;
mod conditions;
mod extras;
mod layout;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, hash_map::Entry};

pub use amount::DecimalMark;
use amount::Style;
use conditions::Conditions;
use csv::StringRecord;
use extras::Extras;
use layout::{Layout, Record, records};

use super::{Error, Payment, Problem, batch::trim_reference};
use crate::{
    amounts::Assets,
    encoding::ParseError,
    ledger::{Address, Alias, Directory, Nonce},
    text::{self, FORMULA_MARKS},
    words,
};

pub(crate) const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_ROWS: usize = 1_000_000;
/// How far left of the amount a cut number is looked for, so that a very wide row stays quick.
const MAX_CUT_DISTANCE: usize = 32;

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
}

/// What was read of a payment file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Table {
    pub rows: Vec<Row>,
    /// The heading of each column that had no say, or the likes of `column 6` if it has none.
    pub ignored_columns: Vec<String>,
}

/// Reads CSV with the columns `reference`, `to`, `amount` and `asset`, of up to a million rows.
#[derive(Clone, Debug)]
#[must_use]
pub struct FileReader<'a> {
    assets: &'a Assets,
    directory: Option<&'a Directory>,
    decimal_mark: Option<DecimalMark>,
}

impl<'a> FileReader<'a> {
    /// A reader of amounts in these assets.
    pub fn new(assets: &'a Assets) -> Self {
        Self {
            assets,
            directory: None,
            decimal_mark: None,
        }
    }

    /// Lets the column `to` hold names from the directory, as well as addresses.
    pub fn directory(self, directory: &'a Directory) -> Self {
        Self {
            directory: Some(directory),
            ..self
        }
    }

    /// Says how to read an amount such as `1,250`, which is otherwise refused as ambiguous.
    pub fn decimal_mark(self, mark: DecimalMark) -> Self {
        Self {
            decimal_mark: Some(mark),
            ..self
        }
    }

    /// Every row, or [`Error::Rows`] with everything that is wrong. The bytes are UTF-8, or UTF-16
    /// with a byte order mark.
    pub fn read(&self, bytes: &[u8]) -> Result<Vec<Row>, Error> {
        Ok(self.read_table(bytes)?.rows)
    }

    /// As [`Self::read`], with the columns that were ignored, which a person should be shown.
    pub fn read_table(&self, bytes: &[u8]) -> Result<Table, Error> {
        let refuse = |cause| Error::Rows(vec![Problem::in_file(cause)]);
        if bytes.len() as u64 > MAX_FILE_BYTES {
            let limit = MAX_FILE_BYTES >> 20;
            return Err(refuse(format!("it is over the limit of {limit} MiB")));
        }
        self.read_text(&text::decode(bytes).map_err(refuse)?)
    }

    /// As [`Self::read_table`], for a file that has been decoded.
    pub(crate) fn read_text(&self, text: &str) -> Result<Table, Error> {
        let refuse = |problem| Error::Rows(vec![problem]);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let layout = Layout::find(&text).map_err(refuse)?;
        let filled = || {
            records(&text, layout.delimiter).filter(|record| !record.cells.as_slice().is_empty())
        };
        let style = Style {
            mark: self.decimal_mark,
            is_plain: layout.delimiter == b','
                && !filled().any(|record| layout.cells(&record.cells)[2].contains(',')),
        };

        let mut extras = Extras::new(&layout);
        let (mut rows, mut problems) = (Vec::new(), Vec::new());
        for (index, record) in filled().enumerate() {
            if index > MAX_ROWS {
                let cause = format!("it has over {MAX_ROWS} rows; split it");
                return Err(refuse(Problem::in_file(cause)));
            }
            if record.number > layout.header_row {
                match self.row(&record, &layout, style, &mut extras) {
                    Ok(row) => rows.push(row),
                    Err(cause) => problems.push(Problem::in_row(record.number, cause)),
                }
            } else if self.looks_like_a_payment(layout.cells(&record.cells)) {
                let cause = format!(
                    "it looks like a payment, and stands above the header in row {}",
                    layout.header_row
                );
                problems.push(Problem::in_row(record.number, cause));
            }
        }
        problems.extend(repeated_references(&rows));
        problems.sort_by_key(|problem| problem.row);

        if !problems.is_empty() {
            return Err(Error::Rows(problems));
        }
        if rows.is_empty() {
            let cause = "there are no payments under the header";
            return Err(refuse(Problem::in_file(cause.into())));
        }
        Ok(Table {
            rows,
            ignored_columns: extras.ignored(),
        })
    }

    fn row(
        &self,
        record: &Record,
        layout: &Layout,
        style: Style,
        extras: &mut Extras,
    ) -> Result<Row, String> {
        layout.check_shape(&record.cells)?;
        let payment = self.payment(layout.cells(&record.cells), style)?;
        if layout.delimiter == b',' {
            self.check_commas(record, layout, style, &payment)?;
        }
        Ok(Row {
            payee_name: layout.cells(&record.cells)[1].parse().ok(),
            conditions: extras.read(&record.cells, self.assets, payment.asset())?,
            ..Row::new(record.number, payment)
        })
    }

    /// Refuses a row that is also a payment, and another one, if a comma between two of its cells
    /// is part of a number. A short row is legal, so the count of cells does not show that.
    fn check_commas(
        &self,
        record: &Record,
        layout: &Layout,
        style: Style,
        payment: &Payment,
    ) -> Result<(), String> {
        let (cells, asset) = (&record.cells, payment.asset());
        let decimals = self.assets.named(asset.as_str()).map_or(0, |a| a.decimals);
        let is_digit = |c: char| c.is_ascii_digit();
        let amount = layout.amount_place();
        for place in amount.saturating_sub(MAX_CUT_DISTANCE)..=amount {
            let (start, Some(next)) = (&cells[place], cells.get(place + 1)) else {
                continue;
            };
            let unit = next.strip_suffix(asset.as_str()).unwrap_or(next);
            let rest = unit.trim_end_matches(|c: char| !c.is_alphanumeric());
            if !rest.starts_with(is_digit) {
                continue;
            }
            let joined = format!("{start},{rest}");
            if !record.text.contains(&joined) || !amount::is_number(&joined, decimals, style.mark) {
                continue;
            }
            let others = cells.iter().enumerate().filter(|(at, _)| *at != place + 1);
            let shifted: StringRecord = others.map(|(_, cell)| cell).collect();
            if self.payment(layout.cells(&shifted), style).is_ok() {
                return Err(format!(
                    "the amount is ambiguous: a comma may have cut {joined:.40} in two; if so, put \
                     that number in quotation marks, and if not, put {start:.20} in them or give \
                     it its decimals"
                ));
            }
        }
        Ok(())
    }

    fn payee(&self, text: &str) -> Result<Address, ParseError> {
        match self.directory {
            Some(directory) => directory.resolve(text),
            None => text.parse(),
        }
    }

    fn payment(&self, cells: [&str; 4], style: Style) -> Result<Payment, String> {
        let [reference, to, amount, asset] = cells;
        if to.is_empty() {
            return Err(
                "it names nobody to pay; remove any totals or notes from under the header".into(),
            );
        }
        check_reference(trim_reference(reference)?)?;
        let to = self
            .payee(to)
            .map_err(|error| format!("in the column \"to\", {error}"))?;
        let asset = self
            .assets
            .named(asset)
            .map_err(|error| error.to_string())?;
        let units = amount::read(amount, asset.decimals, style)?;
        Payment::new(to, asset.code, units, reference).map_err(|error| error.to_string())
    }

    fn looks_like_a_payment(&self, [_, to, amount, _]: [&str; 4]) -> bool {
        self.payee(to).is_ok() && amount.contains(|c: char| c.is_ascii_digit())
    }
}

/// A reference decides the nonce, so one that a program has rewritten could be paid a second time.
fn check_reference(reference: &str) -> Result<(), String> {
    let is_number = reference
        .chars()
        .all(|c| c.is_ascii_digit() || ".,Ee+".contains(c));
    let is_guarded = |rest: &str| {
        rest.starts_with(FORMULA_MARKS) || rest.starts_with(|c: char| c.is_ascii_digit())
    };
    let cause = if is_number && amount::is_scientific(reference) {
        "is a long number that a spreadsheet has shortened; format the column as text, and enter it again"
    } else if reference.starts_with('"') || reference.starts_with("=\"") {
        "has quotation marks that may or may not be part of it; remove them"
    } else if reference.strip_prefix('\'').is_some_and(is_guarded) {
        "starts with an apostrophe that may or may not be part of it; remove that"
    } else {
        return Ok(());
    };
    Err(format!("the reference {} {cause}", words::quote(reference)))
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
                problems.push(Problem::in_row(*number, cause));
            }
        }
    }
    problems
}
