//! Writes XML in which nobody's text can become markup.

use std::io;

use quick_xml::{
    Writer,
    events::{BytesDecl, BytesEnd, BytesStart, BytesText, Event},
};

use crate::text::Escaped;

/// What the namespace of every ISO 20022 message starts with.
pub(crate) const ISO_20022: &str = "urn:iso:std:iso:20022:tech:xsd:";
/// Stands for an id that is required, where there is none.
pub(crate) const NOT_PROVIDED: &str = "NOTPROVIDED";

/// Text without the characters that XML forbids, and those that would hide others.
pub(crate) fn printable(text: &str) -> String {
    Escaped(text)
        .to_string()
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// The start of a text, for an element that holds so many characters.
pub(crate) fn start_of(text: &str, characters: usize) -> String {
    printable(text).chars().take(characters).collect()
}

/// A path such as `Id/Othr/Id` stands for elements within one another.
pub(crate) struct Document<W: io::Write>(Writer<W>);

impl<W: io::Write> Document<W> {
    /// `message` is the likes of `pain.002.001.03`.
    pub fn write(
        to: W,
        message: &str,
        content: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut document = Self(Writer::new_with_indent(to, b' ', 1));
        document
            .0
            .write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
        let namespace = format!("{ISO_20022}{message}");
        let root = BytesStart::new("Document").with_attributes([("xmlns", namespace.as_str())]);
        document.0.write_event(Event::Start(root))?;
        content(&mut document)?;
        document
            .0
            .write_event(Event::End(BytesEnd::new("Document")))?;
        document.0.get_mut().write_all(b"\n")
    }

    pub fn within(
        &mut self,
        path: &str,
        content: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        for name in path.split('/') {
            self.0.write_event(Event::Start(BytesStart::new(name)))?;
        }
        content(self)?;
        for name in path.rsplit('/') {
            self.0.write_event(Event::End(BytesEnd::new(name)))?;
        }
        Ok(())
    }

    /// Nothing is written for an empty text, which no element of ISO 20022 may hold.
    pub fn text(&mut self, path: &str, text: &str) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        self.within(path, |xml| {
            xml.0
                .write_event(Event::Text(BytesText::new(&printable(text))))
        })
    }

    pub fn amount(&mut self, name: &str, currency: &str, amount: &str) -> io::Result<()> {
        let element = self
            .0
            .create_element(name)
            .with_attribute(("Ccy", currency));
        element.write_text_content(BytesText::new(amount)).map(drop)
    }
}

/// Whether this has the form of a UETR, which is a UUID of version 4 in lower case.
pub(crate) fn is_uetr(text: &str) -> bool {
    let is_hex = |c: char| matches!(c, '0'..='9' | 'a'..='f' | '-');
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(is_hex)
        && text[14..].starts_with('4')
        && text[19..].starts_with(['8', '9', 'a', 'b'])
}
