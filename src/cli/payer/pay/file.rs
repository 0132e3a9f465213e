//! Reads a payment file as spreadsheets save it, and names every row that is wrong.

use std::collections::{HashMap, hash_map::Entry};

use csv::StringRecord;

use super::amount::{self, Mark, Style};
use crate::{
    cli::common::{assets::Assets, batch, spreadsheet::FORMULA_MARKS, words},
    ledger::{Address, AssetCode, Nonce, Units},
};

const COLUMNS: [&str; 4] = ["reference", "to", "amount", "asset"];
/// How many rows may stand above the header.
const MAX_TITLE_ROWS: usize = 100;
const MAX_ROWS: usize = 1_000_000;

/// One payment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Row {
    /// As a spreadsheet numbers it.
    pub number: usize,
    pub reference: String,
    pub to: Address,
    pub asset: AssetCode,
    pub units: Units,
}

/// Why a row, or with no row the whole file, cannot be paid.
#[derive(Debug, PartialEq, Eq, serde::Serialize)]
pub(super) struct Problem {
    pub row: Option<usize>,
    pub cause: String,
}

/// Each record with its row number. The reader skips empty lines, which a spreadsheet counts.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut builder = csv::ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true);
    // With text in memory and rows of any length, nothing is left that could be an error.
    builder
        .from_reader(text.as_bytes())
        .into_records()
        .flatten()
        .scan(0, |number, mut record| {
            let start = record
                .position()
                .map_or(0, |position| position.byte() as usize);
            *number += 1 + text.as_bytes()[start..]
                .iter()
                .take_while(|&&byte| byte == b'\n')
                .count();
            record.trim();
            Some((*number, record))
        })
}

/// Where the table is in the file.
struct Layout {
    delimiter: u8,
    header_row: usize,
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
    fn find(text: &str) -> Result<Self, Problem> {
        let candidates = [b',', b';', b'\t', b'|'].into_iter().flat_map(|delimiter| {
            records(text, delimiter)
                .take(MAX_TITLE_ROWS + 1)
                .map(move |(row, header)| (delimiter, row, header))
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
            return Err(Problem { row: None, cause });
        };
        let refuse = |cause| Problem {
            row: Some(header_row),
            cause,
        };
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

    fn cells<'a>(&self, record: &'a StringRecord) -> [&'a str; 4] {
        self.places
            .map(|place| record.get(place).unwrap_or_default())
    }

    /// Finds the slips that would otherwise pay a wrong amount, or lose rows, without a word.
    fn check_shape(&self, record: &StringRecord) -> Result<(), String> {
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

fn row(number: usize, cells: [&str; 4], assets: &Assets, style: Style) -> Result<Row, String> {
    let [reference, to, amount, asset] = cells;
    if to.is_empty() {
        return Err(
            "it names nobody to pay; remove any totals or notes from under the header".into(),
        );
    }
    let reference = batch::reference(reference).map_err(|error| error.to_string())?;
    check_reference(reference)?;
    let to = to
        .parse()
        .map_err(|error| format!("in the column \"to\", {error}"))?;
    let asset = assets.named(asset).map_err(|error| error.to_string())?;
    let units = amount::read(amount, asset.decimals, style)?;
    Ok(Row {
        number,
        reference: reference.into(),
        to,
        asset: asset.code,
        units,
    })
}

/// Every row, or everything that is wrong.
pub(super) fn read(
    text: &str,
    assets: &Assets,
    mark: Option<Mark>,
) -> Result<Vec<Row>, Vec<Problem>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let layout = Layout::find(&text).map_err(|problem| vec![problem])?;
    let filled =
        || records(&text, layout.delimiter).filter(|(_, record)| !record.as_slice().is_empty());
    let is_plain = layout.delimiter == b','
        && !filled().any(|(_, record)| layout.cells(&record)[2].contains(','));
    let (mut rows, mut problems, mut seen) = (Vec::new(), Vec::new(), HashMap::new());
    for (index, (number, record)) in filled().enumerate() {
        if index > MAX_ROWS {
            return Err(vec![Problem {
                row: None,
                cause: format!("it has over {MAX_ROWS} rows; split it"),
            }]);
        }
        let cells = layout.cells(&record);
        let mut refuse = |cause| {
            problems.push(Problem {
                row: Some(number),
                cause,
            })
        };
        if number <= layout.header_row {
            if cells[1].parse::<Address>().is_ok()
                && cells[2].contains(|c: char| c.is_ascii_digit())
            {
                refuse(format!(
                    "it looks like a payment, and stands above the header in row {}",
                    layout.header_row
                ));
            }
            continue;
        }
        match layout
            .check_shape(&record)
            .and_then(|()| row(number, cells, assets, Style { mark, is_plain }))
        {
            Err(cause) => refuse(cause),
            Ok(row) => match seen.entry(Nonce::normal_reference(&row.reference).to_owned()) {
                Entry::Occupied(first) => {
                    refuse(format!(
                        "the reference {} repeats that of row {}",
                        words::quote(&row.reference),
                        first.get()
                    ));
                }
                Entry::Vacant(slot) => {
                    slot.insert(number);
                    rows.push(row);
                }
            },
        }
    }
    if rows.is_empty() && problems.is_empty() {
        problems.push(Problem {
            row: None,
            cause: "there are no payments under the header".into(),
        });
    }
    if problems.is_empty() {
        Ok(rows)
    } else {
        Err(problems)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{crypto::SecretKey, ledger::Asset};

    fn bob() -> Address {
        SecretKey::from_seed([2; 32]).public().into()
    }

    fn parse(text: &str) -> Result<Vec<Row>, Vec<Problem>> {
        let asset = |code: &str, decimals| Asset {
            code: code.parse().unwrap(),
            decimals,
            issuer: bob(),
            supply: Units(0),
        };
        read(
            &text.replace("BOB", &bob().to_string()),
            &Assets(vec![asset("KWD", 3), asset("USD", 2)]),
            None,
        )
    }

    #[test]
    fn a_file_as_spreadsheets_save_it_reads_as_a_clean_one() {
        for text in [
            "reference,to,amount,asset\nA-1,BOB,1250.50,USD\n007,BOB,3,USD\n",
            "reference,to,amount,asset\r\nA-1,BOB,\"1,250.50\",USD\r\n007,BOB,3.00,USD",
            "reference,to,amount,asset\rA-1,BOB,1250.5,USD\r007,BOB,3,USD\r",
            "sep=;\nreference;to;amount;asset\nA-1;BOB;1.250,50;USD\n007;BOB;3,00;USD\n",
            "Asset\tAMOUNT\tTo\tReference\nusd\t1250,50\tBOB\tA-1\nUSD\t3\tBOB\t007\n",
            " reference , to ,amount,asset \n A-1\u{a0}, BOB , 1250.50 , USD\n007,BOB,3,USD,\n",
            "name,reference,to,amount,asset,note\n\"Ng, Al\",A-1,BOB,1250.50,USD,\"two\nlines\"\n,007,BOB,3,USD\n",
            "\"Payroll; May\",,,\nPaid from,BOB\n\nreference,to,amount,asset\n,,,\nA-1,BOB,1250.50,USD\n\n007,BOB,3,USD\n , ,,\n",
        ] {
            let rows = parse(text).unwrap_or_else(|problems| panic!("{text:?}: {problems:?}"));
            let rows: Vec<_> = rows
                .iter()
                .map(|r| (&*r.reference, r.to, r.units.0, r.asset.as_str()))
                .collect();
            assert_eq!(
                rows,
                [("A-1", bob(), 125_050, "USD"), ("007", bob(), 300, "USD")],
                "{text:?}"
            );
        }
    }

    #[test]
    fn a_wrong_row_is_named_as_a_spreadsheet_numbers_it() {
        let start =
            "Title\r\n\r\nreference,to,asset,amount,\r\n7,BOB,USD,1,\"two\r\nlines\"\r\n\r\n";
        for (row, cause) in [
            ("b,BOB,USD,\"1,250\"", "ambiguous"),
            ("b,BOB,USD,1,250", "cut 1,250 in two"),
            ("b,BOB,USD,1.2E+11", "scientific"),
            ("b,BOBq,USD,1", "checksum"),
            ("b,BOB,GBP,1", "has KWD, USD"),
            (" 007,BOB,USD,1", "repeats that of row 4"),
            (",BOB,USD,1", "reference is empty"),
            ("1.23457E+11,BOB,USD,1", "shortened"),
            ("'007,BOB,USD,1", "apostrophe"),
            (" \"b\",BOB,USD,1", "quotation marks"),
            ("b,BOB,USD,1,,x", "6 cells"),
            ("b,BOB,USD,1,\"open\nc,BOB,USD,2", "not closed"),
            ("Total,,,1", "nobody to pay"),
        ] {
            let problems = parse(&format!("{start}{row}\r\n")).unwrap_err();
            assert!(
                matches!(&problems[..], [p] if p.row == Some(6) && p.cause.contains(cause)),
                "{row}: {problems:?}"
            );
        }
    }

    #[test]
    fn a_file_with_no_usable_table_says_why() {
        for (text, cause) in [
            ("", "no header"),
            ("a,BOB,1,USD\n", "no header"),
            ("reference;payee;amount;asset\n", "lacks to"),
            (
                "reference,to,amount,asset,Amount\n",
                "two columns named amount",
            ),
            ("reference,to,amount,asset\n\n", "no payments"),
            (
                "a,BOB,1,USD\nreference,to,amount,asset\nz,BOB,1,USD\n",
                "above the header",
            ),
        ] {
            assert!(
                parse(text).unwrap_err()[0].cause.contains(cause),
                "{text:?}"
            );
        }
    }

    #[test]
    fn three_decimals_are_decimals_only_in_a_file_of_the_documented_form() {
        assert_eq!(
            parse("reference,to,amount,asset\na,BOB,1.250,KWD\n").unwrap()[0].units,
            Units(1_250)
        );
        for text in [
            "reference;to;amount;asset\na;BOB;1.250;KWD\n",
            "reference,to,amount,asset\na,BOB,1.250,KWD\nb,BOB,\"2,5\",KWD\n",
        ] {
            assert!(
                parse(text).unwrap_err()[0].cause.contains("ambiguous"),
                "{text:?}"
            );
        }
    }
}
