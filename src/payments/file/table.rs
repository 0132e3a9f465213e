//! Makes payments of the rows of a table, from CSV or a workbook, and names every row that is wrong.

use std::collections::BTreeSet;

use csv::StringRecord;

use super::{
    FileReader, MAX_ROWS, Row, Table,
    amount::{self, DecimalMark, Style},
    conditions::Conditions,
    extras::Extras,
    layout::{Column, Layout},
    names::Creditor,
    repeated_references,
};
use crate::{
    books::looks_like_iban,
    client::Details,
    ledger::AssetCode,
    payments::{Problem, batch::trim_reference},
    text::FORMULA_MARKS,
    words,
};

/// How far left of the amount a cut number is looked for, so that a very wide row stays quick.
const MAX_CUT_DISTANCE: usize = 32;

/// One row of the file.
pub(super) struct Record<'a> {
    /// As a spreadsheet counts, with the empty lines that the reader skips.
    pub number: usize,
    pub cells: StringRecord,
    /// In CSV, as it stands in the file, with any quotation marks.
    pub text: &'a str,
    /// In a workbook, what each cell held.
    pub forms: Vec<Form>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Text,
    /// Its text is plain, with a decimal point.
    Number,
    /// It makes no part of a payment, for this reason.
    Unusable(&'static str),
}

pub(super) struct TableReader<'a> {
    reader: &'a FileReader<'a>,
    layout: &'a Layout,
    style: Style,
    is_damaged: bool,
    extras: Extras,
    /// The columns of which a cell was left out, because it does not decode.
    undecoded: BTreeSet<String>,
    rows: Vec<Row>,
    problems: Vec<Problem>,
}

impl<'a> TableReader<'a> {
    pub fn new(
        reader: &'a FileReader<'a>,
        layout: &'a Layout,
        style: Style,
        is_damaged: bool,
    ) -> Self {
        Self {
            reader,
            layout,
            style,
            is_damaged,
            extras: Extras::new(layout),
            undecoded: BTreeSet::new(),
            rows: Vec::new(),
            problems: Vec::new(),
        }
    }

    /// An error ends the reading.
    pub fn push(&mut self, record: &Record) -> Result<(), Problem> {
        if record.cells.as_slice().is_empty() {
            return Ok(());
        }
        let header_row = self.layout.header_row;
        if record.number > header_row {
            match self.row(record) {
                Ok(row) => self.rows.push(row),
                Err(problem) => self.problems.push(problem.at(record.number)),
            }
        } else if self.looks_like_a_payment(&record.cells) {
            let cause =
                format!("it looks like a payment, and stands above the header in row {header_row}");
            self.problems.push(Problem::in_row(record.number, cause));
        }
        if self.rows.len() + self.problems.len() > MAX_ROWS {
            return Err(format!("it has over {MAX_ROWS} rows; split it").into());
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Table, Vec<Problem>> {
        let Self {
            rows,
            mut problems,
            extras,
            undecoded,
            ..
        } = self;
        problems.extend(repeated_references(&rows));
        problems.sort_by_key(|problem| problem.row);
        if !problems.is_empty() {
            return Err(problems);
        }
        if rows.is_empty() {
            return Err(vec![Problem::in_file(
                "there are no payments under the header".into(),
            )]);
        }
        Ok(Table {
            rows,
            ignored_columns: undecoded.into_iter().chain(extras.ignored()).collect(),
            message: None,
        })
    }

    fn row(&mut self, record: &Record) -> Result<Row, Problem> {
        let mut style = self.style;
        self.layout.check_shape(&record.cells)?;
        for (column, place) in self.layout.columns() {
            let refuse =
                |cause: &str| format!("the cell in the column \"{column}\" {cause}").into();
            match record.forms.get(place) {
                Some(Form::Unusable(cause)) if !matches!(column, Column::Text | Column::Name) => {
                    return Err(refuse(cause));
                }
                Some(Form::Number) if column == Column::Amount => {
                    style.mark = Some(DecimalMark::Point);
                }
                _ => {}
            }
            let cell = self.layout.cell(&record.cells, column);
            if self.is_damaged && cell.contains(char::REPLACEMENT_CHARACTER) {
                if !self.is_incidental(column) {
                    return Err(refuse(
                        "is not UTF-8 text; save the file as UTF-8, or give the likes of --encoding windows-1252",
                    ));
                }
                self.undecoded.insert(column.to_string());
            }
        }
        let mut row = self.payment(record.number, &record.cells, style)?;
        let asset = row.payment.asset();
        if self.layout.delimiter == Some(b',') {
            self.check_commas(record, asset)?;
        }
        row.conditions = Conditions {
            details: row.conditions.details,
            ..self
                .extras
                .read(&record.cells, self.reader.assets, asset, self.reader.names)?
        };
        Ok(row)
    }

    /// Refuses a row that is also a payment, and another one, if a comma between two of its cells
    /// is part of a number. A short row is legal, so the count of cells does not show that.
    fn check_commas(&self, record: &Record, asset: AssetCode) -> Result<(), String> {
        let (cells, layout, style) = (&record.cells, self.layout, self.style);
        let decimals = self
            .reader
            .assets
            .named(asset.as_str())
            .map_or(0, |a| a.decimals);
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
            if self.payment(record.number, &shifted, style).is_ok() {
                return Err(format!(
                    "the amount is ambiguous: a comma may have cut {joined:.40} in two; if so, put \
                     that number in quotation marks, and if not, put {start:.20} in them or give \
                     it its decimals"
                ));
            }
        }
        Ok(())
    }

    fn payment(&self, number: usize, cells: &StringRecord, style: Style) -> Result<Row, Problem> {
        let cell = |column| match self.layout.cell(cells, column) {
            text if self.is_incidental(column) && text.contains(char::REPLACEMENT_CHARACTER) => "",
            text => text,
        };
        let (to, reference) = (cell(Column::To), cell(Column::Reference));
        if to.is_empty() {
            return Err(Problem::in_file(
                "it names nobody to pay; remove any totals or notes from under the header".into(),
            ));
        }
        check_reference(trim_reference(reference)?)?;
        let creditor = Creditor {
            account: to,
            name: cell(Column::Name),
            bank: cell(Column::Bic),
        };
        let payee = self.reader.names.payee(creditor);
        let payee = payee.map_err(|problem| format!("in the column \"to\", {}", problem.cause))?;
        let asset = self.reader.asset_named(cell(Column::Asset))?;
        let units = amount::read(
            amount::bare(cell(Column::Amount), asset.code),
            asset.decimals,
            style,
        )?;
        let mut details = Details::new(cell(Column::Text));
        details.creditor = creditor.name.into();
        if payee.is_bank() || looks_like_iban(to) {
            details.creditor_account = to.into();
        }
        Ok(payee.row(number, (asset.code, units), reference, details)?)
    }

    /// Whether a payment can do without a cell of this column that does not decode: nobody has asked
    /// for the column, and no bank needs it. Release 0.1.0 paid such files.
    fn is_incidental(&self, column: Column) -> bool {
        self.is_damaged
            && matches!(column, Column::Name | Column::Text)
            && self.reader.headings.mapped[column as usize].is_none()
            && self.layout.columns().all(|(other, _)| other != Column::Bic)
    }

    fn looks_like_a_payment(&self, cells: &StringRecord) -> bool {
        let [to, amount] =
            [Column::To, Column::Amount].map(|column| self.layout.cell(cells, column));
        (looks_like_iban(to) || matches!(self.reader.names.find(to), Ok(Some(_))))
            && amount.contains(|c: char| c.is_ascii_digit())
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
