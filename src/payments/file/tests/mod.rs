//! Payment files as people save them, and each way in which one can be wrong.

mod bank_files;

use super::*;
use crate::{
    crypto::SecretKey,
    ledger::{Asset, Units},
};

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
    let assets = Assets::new(&[asset("KWD", 3), asset("USD", 2)]);
    let text = text.replace("BOB", &bob().to_string());
    FileReader::new(&assets)
        .read(text.as_bytes())
        .map_err(|error| match error {
            Error::Rows(problems) => problems,
            other => panic!("{other}"),
        })
}

#[test]
fn a_file_as_spreadsheets_save_it_reads_as_a_clean_one() {
    let usd = "USD".parse().unwrap();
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
            .map(|row| &row.payment)
            .map(|p| (p.reference(), p.to(), p.units().0, p.asset()))
            .collect();
        assert_eq!(
            rows,
            [("A-1", bob(), 125_050, usd), ("007", bob(), 300, usd)],
            "{text:?}"
        );
    }
}

#[test]
fn a_wrong_row_is_named_as_a_spreadsheet_numbers_it() {
    let start = "Title\r\n\r\nreference,to,asset,amount,\r\n7,BOB,USD,1,\"two\r\nlines\"\r\n\r\n";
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
        parse("reference,to,amount,asset\na,BOB,1.250,KWD\n").unwrap()[0]
            .payment
            .units(),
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

#[test]
fn a_number_that_a_comma_may_have_cut_is_refused_whatever_column_takes_the_rest() {
    for (header, row) in [
        ("reference,to,asset,amount,note", "a,BOB,USD,3,400.00"),
        ("reference,to,asset,amount,note", "a,BOB,USD,3,400"),
        ("reference,to,asset,amount,note", "a,BOB,USD,34,50"),
        ("reference,to,asset,amount,note", "a,BOB,USD,3,400.00 USD"),
        ("reference,to,asset,amount,note", "a,BOB,KWD,3.400,50"),
        ("reference,to,asset,amount,x,y", "a,BOB,USD,3,400,000.00"),
        ("to,asset,amount,reference,note", "BOB,USD,3,400.00,a"),
        (
            "reference,to,asset,gross,amount,x",
            "a,BOB,USD,3,400.00,900",
        ),
    ] {
        let problems = parse(&format!("{header}\n{row}\n")).unwrap_err();
        assert!(
            matches!(&problems[..], [p] if p.row == Some(2) && p.cause.contains("ambiguous")),
            "{row}: {problems:?}"
        );
    }
    for text in [
        "reference,to,asset,amount,centre\na,BOB,USD,3.00,400",
        "reference,to,asset,amount,centre\na,BOB,USD,\"3\",400",
        "reference,to,asset,amount,centre\na, BOB, USD, 3, 400",
        "reference,to,asset,amount,centre\na,BOB,USD,3,4001",
        "reference,to,asset,amount,date\na,BOB,USD,3,12/01/2026",
        "reference;to;asset;amount;centre\na;BOB;USD;3;400",
        "reference,to,amount,centre,asset\na,BOB,3,400,USD",
        "to,asset,amount,reference\nBOB,USD,3,400",
        "to,asset,reference,amount\nBOB,USD,1,3",
    ] {
        assert_eq!(
            parse(text).unwrap()[0].payment.units(),
            Units(300),
            "{text}"
        );
    }
}

#[test]
fn a_row_keeps_the_payer_and_the_date_that_its_file_gives_it() {
    let read = |heading: &str, cell: &str| {
        let text = format!("reference;to;amount;asset;{heading}\na;BOB;1;USD;{cell}\n");
        parse(&text).map(|rows| rows[0].conditions.clone())
    };
    let carol = SecretKey::from_seed([3; 32]).public().into();
    for heading in ["from", "From Account", "payer", "debtor_account"] {
        let conditions = read(heading, "BOB").unwrap();
        assert!(conditions.check_payer(bob()).is_ok() && conditions.check_payer(carol).is_err());
    }
    assert!(
        read("from", "Head office")
            .unwrap()
            .check_payer(carol)
            .is_ok()
    );

    let noon: jiff::Timestamp = "2031-03-04T12:00:00Z".parse().unwrap();
    for (date, is_due) in [
        ("", true),
        ("2031-03-04", true),
        ("20310304", true),
        ("28/02/31", true),
        ("4 Mar 2031", true),
        ("2031-03-04T13:00:00+02:00", true),
        ("2031-03-05", false),
        ("2031-03-04 15:00", false),
        ("3/14/2031", false),
        ("14.03.2031", false),
        ("47912", false),
        // It may be the third of April.
        ("04/03/2031", false),
    ] {
        for heading in ["execution date", "Value_Date"] {
            let conditions = read(heading, date).unwrap();
            let verdict = conditions.check_date(noon.as_millisecond() as u64);
            assert_eq!(verdict.is_ok(), is_due, "{date}");
        }
    }
    for (heading, cell, cause) in [
        ("from", "BOBq", "checksum"),
        ("execution date", "next week", "not a date"),
        ("Currency", "KWD", "not the row's asset"),
    ] {
        assert!(
            read(heading, cell).unwrap_err()[0].cause.contains(cause),
            "{cell}"
        );
    }
}
