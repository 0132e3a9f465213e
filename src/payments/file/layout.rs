//! Finds the header of a table, whatever stands above it, and says which column holds what.

use std::{fmt, str::FromStr};

use csv::StringRecord;

use crate::{
    payments::{Error, Problem},
    words,
};

/// How many rows may stand above the header.
pub(super) const MAX_TITLE_ROWS: usize = 100;

/// What a column of a table can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Column {
    Reference,
    To,
    Amount,
    Asset,
    /// What the payment is for. It travels sealed, and may repeat from row to row.
    Text,
    /// The beneficiary's name, which travels sealed.
    Name,
    /// The bank to pay, if `to` is no known account.
    Bic,
}

/// Each with its usual heading. The first four are needed.
const COLUMNS: [(Column, &str); 7] = [
    (Column::Reference, "reference"),
    (Column::To, "to"),
    (Column::Amount, "amount"),
    (Column::Asset, "asset"),
    (Column::Text, "text"),
    (Column::Name, "name"),
    (Column::Bic, "bic"),
];

impl FromStr for Column {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let known = COLUMNS
            .iter()
            .find(|(_, name)| name.eq_ignore_ascii_case(text));
        let unknown = || {
            Error::Invalid(format!(
                "{text:.20?} is none of {}",
                words::list(COLUMNS.map(|(_, name)| name))
            ))
        };
        known.map(|(column, _)| *column).ok_or_else(unknown)
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(COLUMNS[*self as usize].1)
    }
}

/// What the user has said of a table's columns.
#[derive(Clone, Debug, Default)]
pub(super) struct Headings {
    pub mapped: [Option<String>; COLUMNS.len()],
    pub is_asset_given: bool,
}

impl Headings {
    fn of(&self, column: Column) -> &str {
        self.mapped[column as usize]
            .as_deref()
            .unwrap_or(COLUMNS[column as usize].1)
    }

    fn needed(&self) -> impl Iterator<Item = Column> {
        let is_needed = |column: &Column| match column {
            _ if self.mapped[*column as usize].is_some() => true,
            Column::Reference | Column::To | Column::Amount => true,
            Column::Asset => !self.is_asset_given,
            Column::Text | Column::Name | Column::Bic => false,
        };
        COLUMNS
            .into_iter()
            .map(|(column, _)| column)
            .filter(is_needed)
    }

    fn places(&self, column: Column, header: &StringRecord) -> Vec<usize> {
        let wanted = self.of(column).trim().to_lowercase();
        let fitting = header
            .iter()
            .enumerate()
            .filter(|(_, heading)| heading.to_lowercase() == wanted);
        fitting.map(|(place, _)| place).collect()
    }

    fn missing(&self, header: &StringRecord) -> Vec<&str> {
        let missing = self
            .needed()
            .filter(|column| self.places(*column, header).is_empty());
        missing.map(|column| self.of(column)).collect()
    }
}

/// Where the table is in the file.
pub(super) struct Layout {
    /// `None` in a workbook.
    pub delimiter: Option<u8>,
    pub header_row: usize,
    header: StringRecord,
    places: [Option<usize>; COLUMNS.len()],
}

impl Layout {
    /// Each candidate is a row's delimiter, number and cells.
    pub fn find(
        candidates: impl Iterator<Item = (Option<u8>, usize, StringRecord)>,
        headings: &Headings,
    ) -> Result<Self, Problem> {
        let needed = Vec::from_iter(headings.needed().map(|column| headings.of(column)));
        let best = candidates.min_by_key(|(_, row, header)| (headings.missing(header).len(), *row));
        let advice = "--column to=HEADING names another column";
        let Some((delimiter, header_row, header)) =
            best.filter(|(.., header)| headings.missing(header).len() < needed.len())
        else {
            return Err(format!(
                "there is no header row, which must name the columns {}; {advice}",
                words::list(needed)
            )
            .into());
        };
        let refuse = |cause| Err(Problem::in_row(header_row, cause));
        let missing = headings.missing(&header);
        if !missing.is_empty() {
            return refuse(format!(
                "the header lacks {}; it needs {}; {advice}",
                words::list(missing),
                words::list(needed)
            ));
        }
        let mut places = [None; COLUMNS.len()];
        for (column, _) in COLUMNS {
            let is_needed = headings.needed().any(|needed| needed == column);
            match headings.places(column, &header)[..] {
                [place] if is_needed || !places.contains(&Some(place)) => {
                    places[column as usize] = Some(place)
                }
                [_, _, ..] if is_needed || column == Column::Asset => {
                    return refuse(format!(
                        "the header has two columns named {}",
                        headings.of(column)
                    ));
                }
                _ => {}
            }
        }
        Ok(Self {
            delimiter,
            header_row,
            header,
            places,
        })
    }

    pub fn place(&self, column: Column) -> Option<usize> {
        self.places[column as usize]
    }

    pub fn cell<'a>(&self, record: &'a StringRecord, column: Column) -> &'a str {
        self.place(column)
            .and_then(|place| record.get(place))
            .unwrap_or_default()
    }

    /// Each column that has a say, with its place.
    pub fn columns(&self) -> impl Iterator<Item = (Column, usize)> {
        COLUMNS
            .into_iter()
            .filter_map(|(column, _)| Some((column, self.place(column)?)))
    }

    pub fn amount_place(&self) -> usize {
        self.place(Column::Amount).expect("a table has its amounts")
    }

    pub fn is_extra(&self, place: usize) -> bool {
        !self.places.contains(&Some(place))
    }

    pub fn headings(&self) -> impl Iterator<Item = &str> {
        self.header.iter()
    }

    /// Finds the slips that would otherwise pay a wrong amount, or lose rows, without a word.
    pub fn check_shape(&self, record: &StringRecord) -> Result<(), String> {
        let after_amount = self.amount_place() + 1;
        let is_unnamed = self.header.get(after_amount).is_none_or(str::is_empty);
        let spills = self.delimiter == Some(b',')
            && (is_unnamed || record.len() > self.header.len())
            && record
                .get(after_amount)
                .is_some_and(|cell| cell.starts_with(|c: char| c.is_ascii_digit()));
        if spills {
            let (amount, rest) = (self.cell(record, Column::Amount), &record[after_amount]);
            return Err(format!(
                "the amount is ambiguous: a comma may have cut {amount:.20},{rest:.20} in two"
            ));
        }
        // A line with an address, or with all the columns and a number for its amount.
        let is_row = |line: &str| {
            let cells = Vec::from_iter(line.split(|c| self.delimiter.map(char::from) == Some(c)));
            let is_number = |cell: &str| {
                cell.trim().starts_with(|c: char| c.is_ascii_digit())
                    && !cell.contains(char::is_alphabetic)
            };
            line.to_lowercase().contains("qr1")
                || (cells.len() >= self.header.len() && is_number(cells[self.amount_place()]))
        };
        let holds_rows = |cell: &str| cell.split('\n').skip(1).any(is_row);
        if self.delimiter.is_some() && record.iter().any(holds_rows) {
            return Err(
                "a quotation mark is not closed, so one cell runs on over the rows below".into(),
            );
        }
        if self.delimiter.is_some()
            && record
                .iter()
                .skip(self.header.len())
                .any(|cell| !cell.is_empty())
        {
            return Err(format!(
                "it has {} cells, and the header {}",
                record.len(),
                self.header.len()
            ));
        }
        Ok(())
    }
}
