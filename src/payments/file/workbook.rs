//! Reads one sheet of an xlsx workbook, a cell at a time.

use std::io::{self, Cursor, Read};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};
use csv::StringRecord;
use zip::ZipArchive;

use super::{
    FileReader, Table,
    amount::{self, Style},
    layout::{Layout, MAX_TITLE_ROWS},
    table::{Form, Record, TableReader},
};
use crate::{payments::Problem, words};

/// A workbook may unpack to this many times its size, within the two bounds below.
const MAX_EXPANSION: u64 = 100;
const ALWAYS_UNPACKED_BYTES: u64 = 16 << 20;
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// The shared strings are kept in memory, at several times their size.
const MAX_SHARED_BYTES: u64 = 128 << 20;
const MAX_SHEETS: usize = 256;
/// Cells further right are not read.
const MAX_COLUMNS: usize = 1_024;
/// What a spreadsheet keeps of a number.
const DIGITS: usize = 15;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

fn unreadable(error: impl std::fmt::Display) -> Problem {
    format!("the workbook cannot be read: {error:.200}").into()
}

/// A zip's own word on its sizes may be false, so it is unpacked once, and nothing is kept.
fn check_archive(bytes: &[u8]) -> Result<(), Problem> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
    let has = |part| archive.index_for_name(part).is_some();
    if !has("xl/workbook.xml") {
        let kind = if has("xl/workbook.bin") {
            "a binary workbook (xlsb); save it as xlsx"
        } else if has("content.xml") {
            "an OpenDocument file, such as ods; save it as xlsx or CSV"
        } else if has("word/document.xml") {
            "a Word document, and no payment file"
        } else {
            "a zip archive that is no xlsx workbook; unpack it"
        };
        return Err(format!("it is {kind}").into());
    }
    let limit =
        (MAX_EXPANSION * bytes.len() as u64).clamp(ALWAYS_UNPACKED_BYTES, MAX_UNPACKED_BYTES);
    let mut room = limit;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(unreadable)?;
        let is_shared = part
            .name()
            .is_ok_and(|name| name.to_lowercase().contains("sharedstrings"));
        let most = if is_shared {
            room.min(MAX_SHARED_BYTES)
        } else {
            room
        };
        let size = io::copy(&mut part.take(most + 1), &mut io::sink()).map_err(unreadable)?;
        if size > most {
            return Err(format!(
                "it unpacks to more than a workbook of its size may, which is {} MiB",
                limit.min(most.max(MAX_SHARED_BYTES)) >> 20
            )
            .into());
        }
        room -= size;
    }
    Ok(())
}

/// A number as a spreadsheet shows it in full, with none of the noise of binary fractions.
fn number(value: f64) -> (String, Form) {
    let rounded: f64 = format!("{value:.*e}", DIGITS - 1).parse().unwrap_or(value);
    if rounded.abs() < 10_f64.powi(DIGITS as i32) {
        return (amount::unpadded(&rounded.to_string()).into(), Form::Number);
    }
    let cause = "is a number of over 15 digits, of which a spreadsheet loses the last; format it as text, and enter it again";
    (format!("{value:e}"), Form::Unusable(cause))
}

fn content(value: &DataRef) -> (String, Form) {
    let date = Form::Unusable(
        "holds a date, which a spreadsheet may have made of what was typed; format it as text, and enter it again",
    );
    match value {
        DataRef::Empty => (String::new(), Form::Text),
        DataRef::String(text) => (text.trim().into(), Form::Text),
        DataRef::SharedString(text) => (text.trim().into(), Form::Text),
        DataRef::Int(value) => number(*value as f64),
        DataRef::Float(value) => number(*value),
        DataRef::DateTime(time) => {
            let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
            (
                format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z"),
                date,
            )
        }
        DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => (text.clone(), date),
        DataRef::Bool(value) => (value.to_string(), Form::Unusable("holds true or false")),
        DataRef::Error(error) => (error.to_string(), Form::Unusable("holds a formula's error")),
    }
}

/// Gives each row of a sheet to `visit`, for as long as that says to go on.
fn visit_rows(
    workbook: &mut Workbook,
    sheet: &str,
    mut visit: impl FnMut(Record) -> Result<bool, Problem>,
) -> Result<(), Problem> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(unreadable)?;
    let empty = |number| Record {
        number,
        cells: StringRecord::new(),
        text: "",
        forms: Vec::new(),
    };
    // One shared string can stand in any number of cells.
    let (mut record, mut room) = (empty(0), MAX_UNPACKED_BYTES / 2);
    while let Some(cell) = cells
        .next_cell_with_formula_metadata()
        .map_err(unreadable)?
    {
        let (row, column) = (cell.pos.0 as usize + 1, cell.pos.1 as usize);
        let (text, form) = match (&cell.value, &cell.formula) {
            (DataRef::Empty, Some(_)) => {
                let cause = "holds a formula with no result; open the workbook in a spreadsheet, and save it";
                ("=".into(), Form::Unusable(cause))
            }
            (value, _) => content(value),
        };
        if text.is_empty() || column >= MAX_COLUMNS {
            continue;
        }
        if (row, column) < (record.number, record.cells.len()) {
            return Err(unreadable(format_args!(
                "its cells are out of order in row {row}"
            )));
        }
        if row > record.number && !visit(std::mem::replace(&mut record, empty(row)))? {
            return Ok(());
        }
        let cost = text.len() + column - record.cells.len();
        room = room
            .checked_sub(cost as u64)
            .ok_or_else(|| unreadable("its cells hold over 512 MiB"))?;
        while record.cells.len() < column {
            record.cells.push_field("");
        }
        record.cells.push_field(&text);
        record.forms.resize(column, Form::Text);
        record.forms.push(form);
    }
    visit(record).map(drop)
}

fn layout_of(workbook: &mut Workbook, sheet: &str, reader: &FileReader) -> Result<Layout, Problem> {
    let mut first = Vec::new();
    visit_rows(workbook, sheet, |record| {
        first.push((None, record.number, record.cells));
        Ok(first.len() <= MAX_TITLE_ROWS + 1)
    })?;
    Layout::find(first.into_iter(), &reader.headings)
}

/// The sheet that the user has named, or else the only visible one that has a table of payments.
fn choose(workbook: &mut Workbook, reader: &FileReader) -> Result<(String, Layout), Problem> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    if sheets.len() > MAX_SHEETS {
        return Err(format!("it has over {MAX_SHEETS} sheets").into());
    }
    let all = words::list(sheets.iter().map(|sheet| words::quote(&sheet.name)));
    sheets.retain(|sheet| match &reader.sheet {
        Some(name) => sheet.name.to_lowercase() == name.to_lowercase(),
        None => sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible,
    });
    let (mut found, mut first_problem) = (Vec::new(), None);
    for sheet in sheets {
        match layout_of(workbook, &sheet.name, reader) {
            Ok(layout) => found.push((sheet.name, layout)),
            Err(problem) => drop(first_problem.get_or_insert(problem)),
        }
    }
    if found.len() > 1 {
        let names = words::list(found.iter().map(|(name, _)| words::quote(name)));
        return Err(
            format!("the sheets {names} each have payments; choose one with --sheet").into(),
        );
    }
    found.pop().ok_or_else(|| {
        first_problem.unwrap_or(format!("it has no such sheet; --sheet chooses among {all}").into())
    })
}

pub(super) fn read(reader: &FileReader, bytes: &[u8]) -> Result<Table, Vec<Problem>> {
    let refuse = |problem| vec![problem];
    check_archive(bytes).map_err(refuse)?;
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(|error| refuse(unreadable(error)))?;
    let (sheet, layout) = choose(&mut workbook, reader).map_err(refuse)?;
    let style = Style {
        mark: reader.decimal_mark,
        is_plain: false,
    };
    let mut table = TableReader::new(reader, &layout, style, false);
    visit_rows(&mut workbook, &sheet, |record| {
        table.push(&record).map(|()| true)
    })
    .map_err(refuse)?;
    table.finish()
}

#[test]
fn a_number_is_read_as_a_spreadsheet_shows_it() {
    for (value, text) in [
        (0.1 + 0.2, "0.3"),
        (1234567.89, "1234567.89"),
        (100.0, "100"),
        (1e-5, "0.00001"),
        (999_999_999_999_999.0, "999999999999999"),
    ] {
        assert!(number(value) == (text.into(), Form::Number), "{text}");
    }
    assert!(
        [1e15, f64::NAN, f64::INFINITY]
            .iter()
            .all(|value| number(*value).1 != Form::Number)
    );
}
