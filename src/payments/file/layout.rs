//! Finds the table in a CSV file, whatever its delimiter and whatever stands above its header.

use csv::StringRecord;

use crate::{payments::Problem, words};

const COLUMNS: [&str; 4] = ["reference", "to", "amount", "asset"];
/// How many rows may stand above the header.
const MAX_TITLE_ROWS: usize = 100;

/// One row of the file.
pub(super) struct Record<'a> {
    /// As a spreadsheet counts, with the empty lines that the reader skips.
    pub number: usize,
    pub cells: StringRecord,
    /// As it stands in the file, with any quotation marks.
    pub text: &'a str,
}

pub(super) fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Record<'_>> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let (mut number, mut read) = (0, StringRecord::new());
    std::iter::from_fn(move || {
        let start = reader.position().byte() as usize;
        // With text in memory and rows of any length, nothing is left that could be an error.
        reader.read_record(&mut read).ok()?.then_some(())?;
        let text = text
            .get(start..reader.position().byte() as usize)
            .unwrap_or_default();
        number += 1 + text.bytes().take_while(|&byte| byte == b'\n').count();
        let mut cells = read.clone();
        cells.trim();
        Some(Record {
            number,
            cells,
            text,
        })
    })
}

/// Where the table is in the file.
pub(super) struct Layout {
    pub delimiter: u8,
    pub header_row: usize,
    header: StringRecord,
    /// The place of each of [`COLUMNS`].
    places: [usize; 4],
}

fn place(header: &StringRecord, column: &str) -> Option<usize> {
    header
        .iter()
        .position(|heading| heading.eq_ignore_ascii_case(column))
}

impl Layout {
    pub fn find(text: &str) -> Result<Self, Problem> {
        let candidates = [b',', b';', b'\t', b'|'].into_iter().flat_map(|delimiter| {
            records(text, delimiter)
                .take(MAX_TITLE_ROWS + 1)
                .map(move |record| (delimiter, record.number, record.cells))
        });
        let missing = |header: &StringRecord| -> Vec<&str> {
            COLUMNS
                .into_iter()
                .filter(|column| place(header, column).is_none())
                .collect()
        };
        let best = candidates.min_by_key(|(_, row, header)| (missing(header).len(), *row));
        let Some((delimiter, header_row, header)) =
            best.filter(|(.., header)| missing(header).len() < 4)
        else {
            let cause = format!(
                "there is no header row, which must name the columns {}",
                words::list(COLUMNS)
            );
            return Err(Problem::in_file(cause));
        };
        let refuse = |cause| Problem::in_row(header_row, cause);
        let mut places = [0; 4];
        for (column, slot) in COLUMNS.into_iter().zip(&mut places) {
            *slot = place(&header, column).ok_or_else(|| {
                refuse(format!(
                    "the header lacks {}; it needs {}",
                    words::list(missing(&header)),
                    words::list(COLUMNS)
                ))
            })?;
            if header
                .iter()
                .skip(*slot + 1)
                .any(|heading| heading.eq_ignore_ascii_case(column))
            {
                return Err(refuse(format!("the header has two columns named {column}")));
            }
        }
        Ok(Self {
            delimiter,
            header_row,
            header,
            places,
        })
    }

    pub fn cells<'a>(&self, record: &'a StringRecord) -> [&'a str; 4] {
        self.places
            .map(|place| record.get(place).unwrap_or_default())
    }

    pub fn amount_place(&self) -> usize {
        self.places[2]
    }

    /// Whether a column is none of the four that make a payment.
    pub fn is_extra(&self, place: usize) -> bool {
        !self.places.contains(&place)
    }

    pub fn headings(&self) -> impl Iterator<Item = &str> {
        self.header.iter()
    }

    /// Finds the slips that would otherwise pay a wrong amount, or lose rows, without a word.
    pub fn check_shape(&self, record: &StringRecord) -> Result<(), String> {
        let after_amount = self.places[2] + 1;
        let is_unnamed = self.header.get(after_amount).is_none_or(str::is_empty);
        let spills = self.delimiter == b','
            && (is_unnamed || record.len() > self.header.len())
            && record
                .get(after_amount)
                .is_some_and(|cell| cell.starts_with(|c: char| c.is_ascii_digit()));
        if spills {
            let (amount, rest) = (self.cells(record)[2], &record[after_amount]);
            return Err(format!(
                "the amount is ambiguous: a comma may have cut {amount:.20},{rest:.20} in two"
            ));
        }
        let holds_rows = |cell: &str| {
            cell.split('\n')
                .skip(1)
                .any(|line| line.to_lowercase().contains("qr1"))
        };
        if record.iter().any(holds_rows) {
            return Err(
                "a quotation mark is not closed, so one cell runs on over the rows below".into(),
            );
        }
        if record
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
