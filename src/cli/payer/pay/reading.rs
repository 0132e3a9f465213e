//! The options that say how a payment file is read.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;

use crate::{
    amounts::Assets,
    books::AddressBook,
    cli::common::{Exit, Output},
    ledger::Directory,
    payments::{Column, DecimalMark, FileReader, Table},
    words,
};

#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Reading the file")]
pub(super) struct Reading {
    /// Your own names for accounts, such as IBANs: CSV with the columns name and address
    #[arg(long, value_name = "BOOK.csv")]
    pub addresses: Option<PathBuf>,
    /// The heading of a column, as in to=Beneficiary; for reference, to, amount, asset, text, name or bic
    #[arg(long, value_name = "COLUMN=HEADING", value_parser = column)]
    column: Vec<(Column, String)>,
    /// The asset of every row, for a table that has no column for it
    #[arg(long, value_name = "CODE")]
    asset: Option<String>,
    /// How to read an amount such as 1,250, which is otherwise refused
    #[arg(long, value_name = "MARK")]
    decimal_mark: Option<Mark>,
    /// The file's encoding, such as windows-1252 [default: UTF-8, or what the file announces]
    #[arg(long, value_name = "LABEL")]
    encoding: Option<String>,
    /// The sheet of a workbook [default: the only one with payments]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mark {
    /// 1,250.00
    Point,
    /// 1.250,00
    Comma,
}

fn column(text: &str) -> Result<(Column, String), String> {
    let (column, heading) = text.split_once('=').ok_or("write it as to=Beneficiary")?;
    Ok((
        column.trim().parse().map_err(|error| format!("{error}"))?,
        heading.into(),
    ))
}

impl Reading {
    pub fn reader<'a>(
        &self,
        assets: &'a Assets,
        directory: Option<&'a Directory>,
        book: &'a AddressBook,
    ) -> Result<FileReader<'a>> {
        let mut reader = FileReader::new(assets);
        if let Some(directory) = directory {
            reader = reader.directory(directory);
        }
        if self.addresses.is_some() {
            reader = reader.addresses(book);
        }
        for (column, heading) in &self.column {
            reader = reader.column(*column, heading);
        }
        if let Some(code) = &self.asset {
            reader = reader.asset(assets.named(code)?.code);
        }
        if let Some(label) = &self.encoding {
            reader = reader.encoding(label).map_err(Exit::usage)?;
        }
        if let Some(name) = &self.sheet {
            reader = reader.sheet(name);
        }
        Ok(match self.decimal_mark {
            Some(Mark::Point) => reader.decimal_mark(DecimalMark::Point),
            Some(Mark::Comma) => reader.decimal_mark(DecimalMark::Comma),
            None => reader,
        })
    }
}

/// Says what was left out of the file, and what its names stand for.
pub(super) fn describe(table: &Table, out: &Output) {
    if !table.ignored_columns.is_empty() {
        let names = table.ignored_columns.iter().map(|name| words::quote(name));
        out.note(format_args!(
            "note: these columns are ignored: {}",
            words::list(names)
        ));
    }
    let named = table
        .rows
        .iter()
        .filter_map(|row| Some((row.payee_name.as_ref()?, row.payment.to())));
    for (name, address) in BTreeMap::from_iter(named) {
        out.note(format_args!("{name} is {address}"));
    }
}
