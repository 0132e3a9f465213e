//! Writes CSV in which nobody's text can become a formula.

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::Result;

use crate::{
    files::Draft,
    text::{Escaped, FORMULA_MARKS},
};

/// Puts an apostrophe wherever a formula could start. That includes the place after a semicolon,
/// at which a spreadsheet in much of Europe splits the line whatever the quotes say.
fn guard_formulas(text: &str) -> String {
    let guard = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        format!(
            "{}{part}",
            if start.starts_with(FORMULA_MARKS) {
                "'"
            } else {
                ""
            }
        )
    };
    Escaped(text)
        .to_string()
        .split(';')
        .map(guard)
        .collect::<Vec<_>>()
        .join(";")
}

/// The option of every command that writes CSV.
#[derive(Clone, Copy, clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Spreadsheet {
    /// Start the CSV with a byte order mark, without which Excel garbles accents
    #[arg(long)]
    bom: bool,
}

impl Spreadsheet {
    pub fn write<Row: IntoIterator<Item = String>>(
        self,
        path: &Path,
        headings: impl IntoIterator<Item = &'static str>,
        rows: impl IntoIterator<Item = io::Result<Row>>,
    ) -> Result<()> {
        let mut file = Draft::new(path)?;
        if self.bom {
            file.write_all("\u{feff}".as_bytes())?;
        }
        let mut writer = csv::Writer::from_writer(file);
        writer.write_record(headings)?;
        for row in rows {
            writer.write_record(row?.into_iter().map(|cell| guard_formulas(&cell)))?;
        }
        Ok(writer
            .into_inner()
            .map_err(csv::IntoInnerError::into_error)?
            .finish()?)
    }
}

#[cfg(test)]
mod tests {
    use super::guard_formulas;

    #[test]
    fn a_formula_stays_text_wherever_a_cell_could_start() {
        for (text, written) in [
            ("=1+1", "'=1+1"),
            (" +1", "' +1"),
            ("-2", "'-2"),
            ("@SUM(A1)", "'@SUM(A1)"),
            ("a;=1+1", "a;'=1+1"),
            ("a;\"=1", "a;'\"=1"),
            ("\t=1\r\n=2", r"\t=1\r\n=2"),
            ("INV-7, Zoë", "INV-7, Zoë"),
        ] {
            assert_eq!(guard_formulas(text), written);
        }
    }
}
