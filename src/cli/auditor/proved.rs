//! What a statement has proved, for people, for programs and as CSV. Its lines wait on the disk.

use std::{
    env,
    fs::File,
    io::{self, BufReader, BufWriter, Seek, Write},
    path::Path,
};

use anyhow::{Context, Result};
use serde::{
    Serialize, Serializer,
    ser::{Error, SerializeSeq},
};
use serde_json::{Value, json};

use crate::{
    amounts::Assets,
    chain::{Period, PeriodBalance},
    cli::common::{
        Output,
        output::{merge, table},
        spreadsheet::Spreadsheet,
        texts,
    },
    client::Booking,
    files, words,
};

/// So many sealed texts are shown on a terminal.
const SHOWN_TEXTS: usize = 1_000;

/// The lines of a statement, in a file with no name.
pub(super) struct Spool {
    file: BufWriter<File>,
    count: usize,
    /// Whether the reader has keys for sealed texts.
    has_texts: bool,
}

impl Spool {
    /// Beside a file that is to be written, since the system's own folder may be memory.
    pub fn new(beside: Option<&Path>, has_texts: bool) -> Result<Self> {
        let folder = beside.map_or_else(env::temp_dir, |path| files::folder_of(path).into());
        let file = tempfile::tempfile_in(&folder)
            .with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(Self {
            file: BufWriter::new(file),
            count: 0,
            has_texts,
        })
    }

    pub fn extend(&mut self, bookings: impl IntoIterator<Item = Booking>) -> io::Result<()> {
        for booking in bookings {
            serde_json::to_writer(&mut self.file, &booking)?;
            self.count += 1;
        }
        Ok(())
    }

    pub fn proves(mut self, period: Period) -> io::Result<Proved> {
        self.file.flush()?;
        Ok(Proved {
            period,
            spool: self,
        })
    }
}

pub(super) struct Proved {
    pub period: Period,
    spool: Spool,
}

impl Proved {
    /// From the first again. Only one reading may be under way.
    pub fn bookings(&self) -> io::Result<impl Iterator<Item = io::Result<Booking>>> {
        let mut file = self.spool.file.get_ref();
        file.rewind()?;
        let bookings = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter();
        Ok(bookings.map(|booking| Ok(booking?)))
    }

    /// Without the movements, which [`Self::print`] adds.
    pub fn summary(&self, assets: &Assets) -> (Value, String) {
        let period = &self.period;
        let start = period.after_ms.map_or("after the genesis".into(), |ms| {
            format!("after {}", words::time(ms))
        });
        let end = match period.before_ms {
            Some(ms) => format!("and before {}", words::time(ms)),
            None => format!(
                "and up to block {} ({})",
                period.height,
                words::time(period.time_ms)
            ),
        };
        let has_held = period.balances.iter().any(|balance| balance.held.0 > 0);
        let row = |balance: &PeriodBalance| {
            let [opening, closing, held] = [balance.opening, balance.closing, balance.held]
                .map(|units| assets.amount(balance.asset, units));
            [
                balance.asset.to_string(),
                opening,
                closing,
                if has_held { held } else { String::new() },
            ]
        };
        let text = format!(
            "Statement of {}\n{}, which is all that moved {start} {end}\n\n{}",
            period.address,
            words::count(self.spool.count, "movement"),
            table(
                [
                    "asset",
                    ">opening",
                    ">closing",
                    if has_held { ">also held" } else { "" }
                ],
                period.balances.iter().map(row)
            )
        );
        (merge(json!(period), json!({ "kind": "statement" })), text)
    }

    /// A line for each of the first texts that were opened.
    pub fn texts(&self) -> io::Result<String> {
        if !self.spool.has_texts {
            return Ok(String::new());
        }
        let (mut lines, mut count) = (String::new(), 0);
        for booking in self.bookings()? {
            let Booking {
                line,
                details: Some(details),
                ..
            } = booking?
            else {
                continue;
            };
            count += 1;
            if count > SHOWN_TEXTS {
                return Ok(lines + "\nThere are more sealed texts, which --csv lists.");
            }
            lines += &format!(
                "\nSealed text of movement {}: {}",
                line.seq,
                words::quote(&details.to_string())
            );
        }
        Ok(lines)
    }

    pub fn print(&self, mut summary: Value, text: String, out: &Output) -> Result<()> {
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            summary: Value,
            movements: &'a Proved,
        }
        summary
            .as_object_mut()
            .map(|fields| fields.remove("movements"));
        out.print(
            Whole {
                summary,
                movements: self,
            },
            text,
        )
    }

    /// Money in and out have a column each, so that no cell starts with a minus sign.
    pub fn write_csv(&self, path: &Path, spreadsheet: Spreadsheet, assets: &Assets) -> Result<()> {
        let has_texts = self.spool.has_texts;
        let row = |Booking { line, details, .. }| {
            let size = assets.amount(line.asset, line.delta.units());
            let (debit, credit) = if line.delta.is_debit() {
                (size, String::new())
            } else {
                (String::new(), size)
            };
            [
                line.seq.to_string(),
                words::exact_time(line.time_ms),
                line.asset.to_string(),
                debit,
                credit,
                assets.amount(line.asset, line.balance_after),
                line.counterparty
                    .map(|other| other.to_string())
                    .unwrap_or_default(),
                line.reference.clone(),
                line.height.to_string(),
                line.hash.to_string(),
            ]
            .into_iter()
            .chain(has_texts.then(|| {
                details
                    .map(|details| details.to_string())
                    .unwrap_or_default()
            }))
        };
        let headings = [
            "seq",
            "time",
            "asset",
            "debit",
            "credit",
            "balance",
            "counterparty",
            "reference",
            "height",
            "hash",
        ];
        let headings = headings.into_iter().chain(has_texts.then_some("text"));
        spreadsheet.write(
            path,
            headings,
            self.bookings()?.map(|booking| booking.map(row)),
        )
    }
}

/// As the list of its movements.
impl Serialize for Proved {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut list = to.serialize_seq(Some(self.spool.count))?;
        for booking in self.bookings().map_err(S::Error::custom)? {
            let Booking { line, details, .. } = booking.map_err(S::Error::custom)?;
            let mut movement = json!(line);
            if self.spool.has_texts {
                texts::add_details(&mut movement, details.as_ref());
            }
            list.serialize_element(&movement)?;
        }
        list.end()
    }
}
