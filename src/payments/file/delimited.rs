//! Reads CSV as spreadsheets save it, whatever its delimiter.

use csv::StringRecord;

use super::{
    FileReader, Table,
    amount::Style,
    layout::{Column, Layout, MAX_TITLE_ROWS},
    table::{Record, TableReader},
};
use crate::{payments::Problem, text::CSV_DELIMITERS};

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Record<'_>> {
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
            forms: Vec::new(),
        })
    })
}

/// `is_damaged` says that some bytes did not decode, which matters only in the cells that are used.
pub(super) fn read(
    reader: &FileReader,
    text: &str,
    is_damaged: bool,
) -> Result<Table, Vec<Problem>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let candidates = CSV_DELIMITERS.into_iter().flat_map(|delimiter| {
        let first = records(&text, delimiter).take(MAX_TITLE_ROWS + 1);
        first.map(move |record| (Some(delimiter), record.number, record.cells))
    });
    let layout = Layout::find(candidates, &reader.headings).map_err(|mut problem| {
        if is_damaged {
            problem.cause += "; and it is not UTF-8 text, so save it as that or give --encoding";
        }
        vec![problem]
    })?;
    let delimiter = layout.delimiter.unwrap_or(b',');
    let has_comma = |record: Record| layout.cell(&record.cells, Column::Amount).contains(',');
    let style = Style {
        mark: reader.decimal_mark,
        is_plain: delimiter == b',' && !records(&text, delimiter).any(has_comma),
    };
    let mut table = TableReader::new(reader, &layout, style, is_damaged);
    for record in records(&text, delimiter) {
        table.push(&record).map_err(|problem| vec![problem])?;
    }
    table.finish()
}
