//! ISO 20022, workbooks, and tables with a bank's own columns and names.

use super::super::{samples::workbook_of, *};
use crate::ledger::{Units, tests::at};

const PAIN: &str = include_str!("pain.001.xml");
const PACS: &str = include_str!("pacs.009.xml");
const SHEET: &str = include_str!("sheet.xml");

fn with_bob(text: &str) -> String {
    text.replace("@bob", &at("bob").to_string())
}

fn read_with(bytes: &[u8], set: impl Fn(FileReader) -> FileReader) -> Result<Vec<Row>, String> {
    let (code, issuer) = ("EUR".parse().unwrap(), at("treasury"));
    let assets = Assets::new(&[Asset {
        code,
        decimals: 2,
        issuer,
        supply: Units(0),
    }]);
    let mut book = AddressBook::default();
    book.insert("STHBDEFF", at("south")).unwrap();
    book.insert("NRTHNL2A", at("north")).unwrap();
    set(FileReader::new(&assets).addresses(&book))
        .read(bytes)
        .map_err(|error| error.to_string())
}

fn read(text: &str) -> Result<Vec<Row>, String> {
    read_with(with_bob(text).as_bytes(), |reader| reader)
}

fn payments(rows: &[Row]) -> Vec<(&str, Address, u128)> {
    rows.iter()
        .map(|row| {
            (
                row.payment.reference(),
                row.payment.to(),
                row.payment.units().0,
            )
        })
        .collect()
}

#[test]
fn a_pain_001_pays_the_creditor_or_else_its_bank() {
    let rows = read(PAIN).unwrap();
    assert_eq!(
        payments(&rows),
        [("E-1", at("south"), 150_000), ("I-2", at("bob"), 1_250)]
    );
    assert_eq!(
        rows[0].payment.details().unwrap().to_string(),
        "for DE89370400440532013000 Zoë & Co; from NL91ABNA0417164300 Acme; =1+1 <b>Invoice 7</b>"
    );
    assert_eq!(
        [rows[0].conditions.details, rows[1].conditions.details],
        [Need::Beneficiary, Need::Optional]
    );

    let exported_again = PAIN
        .replace("MSG-1", "MSG-2")
        .replace("001.09", "001.03")
        .replace("BICFI", "BIC");
    assert_eq!(read(&exported_again).unwrap(), rows);
    let latin = with_bob(&PAIN.replace("UTF-8", "ISO-8859-1").replace("&#235;", "ë"));
    assert_eq!(
        read_with(&encoding_rs::WINDOWS_1252.encode(&latin).0, |reader| reader).unwrap(),
        rows
    );
    let repeated = read(&PAIN.replace("NOTPROVIDED", "E-1")).unwrap();
    assert_eq!(Vec::from_iter(repeated[0].spellings()), ["E-1", "I-1"]);
}

#[test]
fn a_pacs_009_in_an_envelope_goes_by_its_uetr_and_names_its_payer() {
    let rows = read(PACS).unwrap();
    assert_eq!(
        payments(&rows),
        [("8a562c67-ca16-48ba-b074-65581be6f011", at("south"), 95_000)]
    );
    assert!(rows[0].conditions.check_payer(at("north")).is_ok());
    assert!(rows[0].conditions.check_payer(at("bob")).is_err());
    let midnight_ms = 1_780_005_600_000;
    assert!(rows[0].conditions.check_date(midnight_ms - 1).is_err());
    assert!(rows[0].conditions.check_date(midnight_ms).is_ok());
}

#[test]
fn whatever_could_move_other_money_refuses_the_message() {
    let nested = "<a>".repeat(100_000);
    for (old, new, cause) in [
        ("1512.5<", "1512.51<", "its payments come to 1512.5"),
        (
            "<NbOfTxs>2</NbOfTxs><C",
            "<NbOfTxs>3</NbOfTxs><C",
            "has 2 payments",
        ),
        ("<NbOfTxs>2</NbOfTxs><C", "<C", "lacks its NbOfTxs"),
        (
            "<Document ",
            "<!DOCTYPE d [<!ENTITY a 'b'>]><Document ",
            "DOCTYPE",
        ),
        ("<Nm>Bob", &nested, "nested over 64"),
        ("</Document>", "", "cut off"),
        ("pain.001.001.09", "pain.008.001.02", "a direct debit"),
        ("pain.001.001.09", "camt.053.001.02", "a statement"),
        ("urn:iso:std", "urn:other", "holds no pain.001"),
        ("13000<", "13001<", "check digits"),
        ("STHBDEFF123", "OTHRDEFF", "nor its bank"),
        ("TRF", "CHK", "only transfers"),
        ("\"EUR\">12", "\"GBP\">12", "not a registered asset"),
        ("1500.00<", "1,500.00<", "not a number"),
        (
            "</InstdAmt></Amt>",
            "</InstdAmt><InstdAmt Ccy='EUR'>1</InstdAmt></Amt>",
            "given twice",
        ),
        (
            "</PmtInf>",
            "<ReqdExctnDt>2999-01-01</ReqdExctnDt></PmtInf>",
            "given twice",
        ),
        (
            "</PmtInf>",
            "<CtrlSum>1</CtrlSum></PmtInf>",
            "comes after payments",
        ),
        ("<InstrId>I-2</InstrId>", "", "no UETR"),
        ("2026-05-29</Dt>", "soon</Dt>", "not a date"),
    ] {
        let error = read(&PAIN.replace(old, new)).unwrap_err();
        assert!(error.contains(cause), "{cause}: {error}");
    }
    assert!(
        read(&format!("<All>{PACS}{PACS}</All>"))
            .unwrap_err()
            .contains("several documents")
    );
}

#[test]
fn a_workbook_is_read_as_it_is_shown_and_its_sheet_is_never_guessed() {
    let sheet = with_bob(SHEET);
    let book = |sheets: &[(&str, &str)]| {
        workbook_of(&Vec::from_iter(
            sheets.iter().map(|(name, xml)| (*name, xml.as_bytes())),
        ))
    };
    let read = |sheets: &[_]| read_with(&book(sheets), |reader| reader);
    let rows = read(&[
        ("Notes", "<worksheet><sheetData/></worksheet>"),
        ("May", &sheet),
    ])
    .unwrap();
    assert_eq!(
        payments(&rows),
        [("1007", at("bob"), 30), ("B-2", at("bob"), 125_050)]
    );
    assert_eq!(rows[1].number, 900_000);

    let blank = "<row r='900001'><c r='A900001' t='str'><f>A5</f><v></v></c></row></sheetData>";
    let padded = book(&[("May", &sheet.replace("</sheetData>", blank))]);
    assert_eq!(read_with(&padded, |reader| reader).unwrap(), rows);

    let both = [("May", &sheet[..]), ("June", &sheet)];
    assert!(read(&both).unwrap_err().contains("--sheet"));
    assert_eq!(
        read_with(&book(&both), |reader| reader.sheet("june")).unwrap(),
        rows
    );
    for (old, new, cause) in [
        ("1007", "1234567890123456789", "over 15 digits"),
        ("0.30000000000000004", "0.305", "nothing is rounded"),
        (
            "</sheetData>",
            "<row r='900001'><c r='A900001'><f>A4</f><v></v></c></row></sheetData>",
            "formula with no result",
        ),
        (
            "\"C4\"><v>0.30000000000000004",
            "\"C4\" t=\"e\"><v>#REF!",
            "formula's error",
        ),
        (
            "<sheetData>",
            &format!("<sheetData>{}", " ".repeat(17 << 20)),
            "unpacks to more",
        ),
    ] {
        let error =
            read_with(&book(&[("May", &sheet.replace(old, new))]), |reader| reader).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_banks_own_table_is_read_by_its_headings_asset_and_encoding() {
    let text = "Id;Begünstigter;IBAN;BIC;Betrag;Zweck\n1;Zoë;de89 3704 0044 0532 0130 00;sthbdeff;1.000,00 €;Lohn\n2;;NRTHNL2A;;,5;Lohn\n";
    fn mapped(reader: FileReader) -> FileReader {
        let columns = [
            (Column::Reference, "id"),
            (Column::Name, "Begünstigter"),
            (Column::To, "IBAN"),
            (Column::Amount, "Betrag"),
            (Column::Text, "Zweck"),
        ];
        let reader = reader.asset("EUR".parse().unwrap());
        columns
            .into_iter()
            .fold(reader, |reader, (column, heading)| {
                reader.column(column, heading)
            })
    }
    let bytes = encoding_rs::WINDOWS_1252.encode(text).0;
    let rows = read_with(&bytes, |reader| mapped(reader).encoding("cp1252").unwrap()).unwrap();
    assert_eq!(
        payments(&rows),
        [("1", at("south"), 100_000), ("2", at("north"), 50)]
    );
    assert_eq!(
        rows[0].payment.details().unwrap().to_string(),
        "for DE89370400440532013000 Zoë; Lohn"
    );
    assert!(
        read_with(&bytes, mapped)
            .unwrap_err()
            .contains("--encoding")
    );

    let ignored = b"reference,to,amount,asset,note\nA,STHBDEFF,12.50,EUR,Zo\xeb\n";
    assert_eq!(
        payments(&read_with(ignored, |reader| reader).unwrap()),
        [("A", at("south"), 1_250)]
    );
    let runs_on =
        read("reference,to,amount,asset,note\nA,STHBDEFF,1,EUR,\"open\nB,STHBDEFF,2,EUR,x\n");
    assert!(runs_on.unwrap_err().contains("not closed"));
}

#[test]
fn a_file_of_another_kind_is_named() {
    for (bytes, kind) in [
        (&b"%PDF-1.7"[..], "PDF"),
        (b"\xd0\xcf\x11\xe0\xa1", "Excel 97"),
        (b"{1:F01", "SWIFT MT"),
        (b"<html></html>", "root html"),
        (b"r\0e\0f\0", "utf-16le"),
    ] {
        let error = read_with(bytes, |reader| reader).unwrap_err();
        assert!(error.contains(kind), "{error}");
    }
}

#[test]
fn a_name_that_does_not_decode_is_left_out_and_said_to_be_unless_it_was_asked_for() {
    let text = with_bob("name;reference;to;amount;asset\nJürgen;A-1;@bob;12,50;EUR\n");
    let bytes = encoding_rs::WINDOWS_1252.encode(&text).0;
    let rows = read_with(&bytes, |reader| reader).unwrap();
    assert_eq!(payments(&rows), [("A-1", at("bob"), 1_250)]);
    assert_eq!(rows[0].payment.details(), None);
    let error = read_with(&bytes, |reader| reader.column(Column::Name, "name")).unwrap_err();
    assert!(error.contains("--encoding"), "{error}");
}
