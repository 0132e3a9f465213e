//! What a command prints, for people or as JSON, and the status with which it exits.

use std::{
    fmt::Display,
    io::{self, BufWriter, Write},
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::{Value, json};

use crate::text::Escaped;

/// An error with an exit status other than 1.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Exit {
    status: u8,
    message: String,
}

impl Exit {
    /// Status 2: the arguments make no sense together.
    pub fn usage(message: impl Display) -> anyhow::Error {
        Self {
            status: 2,
            message: message.to_string(),
        }
        .into()
    }

    /// Status 3: signed bytes have left and may yet pay. The message gives the command that finds
    /// out.
    pub fn unknown(message: impl Display) -> anyhow::Error {
        Self {
            status: 3,
            message: message.to_string(),
        }
        .into()
    }
}

/// Standard output and standard error. Unlike `println!`, nothing here panics on a closed pipe.
pub(crate) struct Output {
    json: bool,
    printed: AtomicBool,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self {
            json,
            printed: AtomicBool::new(false),
        }
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    /// Prints the command's result, once. If the command then fails, this stays its one JSON value.
    pub fn print(&self, json: impl Serialize, text: impl Display) -> Result<()> {
        self.printed.store(true, Ordering::Relaxed);
        let mut stdout = BufWriter::new(io::stdout().lock());
        let written = if self.json {
            serde_json::to_writer_pretty(&mut stdout, &json).map_err(Into::into)
        } else {
            write!(stdout, "{}", escape_lines(&text.to_string()).trim_end())
        };
        match written
            .and_then(|()| writeln!(stdout))
            .and_then(|()| stdout.flush())
        {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.context("cannot write to standard output"),
        }
    }

    /// As [`Self::print`], for an outcome on the ledger, whose exit status a full disk must not
    /// change.
    pub fn report(&self, json: impl Serialize, text: impl Display) {
        if let Err(error) = self.print(json, text) {
            self.note(format_args!("warning: {error:#}"));
        }
    }

    /// Tells the user something on standard error.
    pub fn note(&self, text: impl Display) {
        let _ = writeln!(io::stderr().lock(), "{}", escape_lines(&text.to_string()));
    }

    /// A bar on standard error, drawn only on a terminal and cleared when dropped.
    pub fn progress(&self, total: u64, what: &'static str) -> ProgressBar {
        let style =
            ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} {msg}, {eta} left");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        ProgressBar::new(total).with_style(style).with_message(what)
    }

    pub fn finish(&self, result: Result<()>) -> ExitCode {
        let Err(error) = result else {
            return ExitCode::SUCCESS;
        };
        self.note(format_args!("error: {error:#}"));
        self.fail_silently(&error)
    }

    /// For an error that is already on standard error.
    pub fn fail_silently(&self, error: &anyhow::Error) -> ExitCode {
        let status = error.downcast_ref::<Exit>().map_or(1, |exit| exit.status);
        if self.json && !self.printed.load(Ordering::Relaxed) {
            let _ = self.print(
                json!({ "error": format!("{error:#}"), "exit_status": status }),
                "",
            );
        }
        ExitCode::from(status)
    }
}

/// The last guard for whole messages, which may quote a file or a node.
fn escape_lines(text: &str) -> String {
    let lines: Vec<_> = text
        .split('\n')
        .map(|line| Escaped(line).to_string())
        .collect();
    lines.join("\n")
}

/// One object with the fields of both.
pub(crate) fn merge(mut value: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (value.as_object_mut(), more) {
        fields.extend(more);
    }
    value
}

/// Lines up rows under their headings. A heading that starts with `>` aligns its column right.
pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let titles = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let cells = rows
        .into_iter()
        .map(|row| row.map(|cell| Escaped(&cell).to_string()));
    let rows: Vec<_> = [titles].into_iter().chain(cells).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells: [String; N] = std::array::from_fn(|column| {
            let (cell, width) = (&row[column], widths[column]);
            if headings[column].starts_with('>') {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_lines_up_its_columns() {
        let rows = [["USD", "12.50"], ["GOLD", "1000.00"]].map(|row| row.map(String::from));
        assert_eq!(
            table(["asset", ">amount"], rows),
            "asset   amount\nUSD      12.50\nGOLD   1000.00"
        );
    }
}
