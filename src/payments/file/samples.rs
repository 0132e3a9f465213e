//! Packs sheets into the least that counts as a workbook, for tests and fuzzers.

use std::io::{Cursor, Write};

use zip::{ZipWriter, write::SimpleFileOptions};

pub(crate) fn workbook_of(sheets: &[(&str, &[u8])]) -> Vec<u8> {
    let kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let (mut names, mut links) = (String::new(), String::new());
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, bytes: &[u8]| {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    };
    for (index, (name, xml)) in sheets.iter().enumerate() {
        names += &format!(r#"<sheet name="{name}" sheetId="{index}" r:id="r{index}"/>"#);
        links += &format!(
            r#"<Relationship Id="r{index}" Type="{kinds}/worksheet" Target="worksheets/{index}.xml"/>"#
        );
        add(&format!("xl/worksheets/{index}.xml"), xml);
    }
    let root =
        format!(r#"<Relationship Id="r" Type="{kinds}/officeDocument" Target="xl/workbook.xml"/>"#);
    for (name, xml) in [
        (
            "_rels/.rels",
            format!("<Relationships>{root}</Relationships>"),
        ),
        (
            "xl/_rels/workbook.xml.rels",
            format!("<Relationships>{links}</Relationships>"),
        ),
        (
            "xl/workbook.xml",
            format!(r#"<workbook xmlns:r="{kinds}"><sheets>{names}</sheets></workbook>"#),
        ),
    ] {
        add(name, xml.as_bytes());
    }
    zip.finish().unwrap().into_inner()
}
