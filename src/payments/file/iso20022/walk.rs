//! Goes through the one ISO 20022 document in a file, within any envelope, and keeps nothing.

use encoding_rs::Encoding;
use quick_xml::{
    NsReader, Reader, XmlVersion,
    escape::resolve_xml_entity,
    events::{BytesStart, Event},
    name::{Namespace, ResolveResult},
};

use crate::xml::ISO_20022;

const MAX_DEPTH: usize = 64;
const MAX_TEXT_BYTES: usize = 64 << 10;
/// Of a path, and of a tag with its attributes.
const MAX_NAME_BYTES: usize = 8 << 10;

/// A path starts below the document's one child, as in `/PmtInf/CdtTrfTxInf/Amt/InstdAmt`.
pub(super) trait Visitor {
    /// `name` is the likes of `pain.001.001.03`.
    fn begin(&mut self, name: &str) -> Result<(), String>;
    /// An element has ended. A `Ccy` attribute comes as one too.
    fn end(&mut self, path: &str, text: &str) -> Result<(), String>;
}

/// What the file's XML declaration says, where that can be read without knowing it.
pub(in crate::payments::file) fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let start = bytes
        .split_inclusive(|byte| *byte == b'>')
        .next()
        .filter(|start| start.starts_with(b"<?xml"))?;
    let Ok(Event::Decl(declaration)) = Reader::from_str(str::from_utf8(start).ok()?).read_event()
    else {
        return None;
    };
    // A declaration that could be read this way is not in UTF-16, whatever it says.
    Encoding::for_label(declaration.encoding()?.ok()?.as_bytes()).map(Encoding::output_encoding)
}

#[derive(Default)]
struct Walk {
    depth: usize,
    root: Option<String>,
    /// The document's namespace once it has begun, and its depth while it is open.
    namespace: Option<String>,
    document_depth: Option<usize>,
    path: String,
    text: String,
}

impl Walk {
    fn start(
        &mut self,
        namespace: &str,
        element: &BytesStart,
        visitor: &mut impl Visitor,
    ) -> Result<(), String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(format!("its elements are nested over {MAX_DEPTH} deep"));
        }
        if self.path.len() + element.len() > MAX_NAME_BYTES {
            return Err(format!("a tag has over {MAX_NAME_BYTES} bytes"));
        }
        let name = element.local_name();
        let name: &str = name.as_ref();
        self.root
            .get_or_insert_with(|| format!("{name:.40} in the namespace {namespace:.100?}"));
        self.text.clear();
        match (self.document_depth, namespace.strip_prefix(ISO_20022)) {
            (None, Some(message)) if name == "Document" => {
                if self.namespace.replace(namespace.into()).is_some() {
                    return Err("it holds several documents; give each a file of its own".into());
                }
                self.document_depth = Some(self.depth);
                visitor.begin(message)?;
            }
            (Some(document), _) if self.depth > document + 1 => {
                // Another namespace's element never passes for one of ours.
                self.path += if self.namespace.as_deref() == Some(namespace) {
                    "/"
                } else {
                    "/?"
                };
                self.path += name;
                if let Some(currency) = element
                    .try_get_attribute("Ccy")
                    .map_err(|error| error.to_string())?
                {
                    let currency = currency
                        .normalized_value(XmlVersion::Implicit1_0)
                        .map_err(|error| error.to_string())?;
                    visitor.end(&format!("{}/Ccy", self.path), currency.trim())?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, visitor: &mut impl Visitor) -> Result<(), String> {
        if let Some(slash) = self.path.rfind('/') {
            visitor.end(&self.path, self.text.trim())?;
            self.path.truncate(slash);
        }
        self.text.clear();
        self.document_depth.take_if(|depth| *depth == self.depth);
        self.depth -= 1;
        Ok(())
    }

    fn add_text(&mut self, text: &str) -> Result<(), String> {
        // An envelope's signature and a document's supplements may be of any size.
        if !self.path.is_empty() && !self.path.contains("/SplmtryData") {
            if self.text.len() + text.len() > MAX_TEXT_BYTES {
                return Err(format!("an element holds over {MAX_TEXT_BYTES} bytes"));
            }
            self.text += text;
        }
        Ok(())
    }

    /// Returns whether the file has ended.
    fn take(
        &mut self,
        namespace: &str,
        event: Event,
        visitor: &mut impl Visitor,
    ) -> Result<bool, String> {
        match event {
            Event::Start(element) => self.start(namespace, &element, visitor)?,
            Event::Empty(element) => {
                self.start(namespace, &element, visitor)?;
                self.end(visitor)?;
            }
            Event::End(_) => self.end(visitor)?,
            Event::Text(text) => self.add_text(&text.xml10_content())?,
            Event::CData(text) => self.add_text(&text.xml10_content())?,
            Event::GeneralRef(name) => {
                match name.resolve_char_ref().map_err(|error| error.to_string())? {
                    Some(character) => self.add_text(character.encode_utf8(&mut [0; 4]))?,
                    None => self.add_text(
                        resolve_xml_entity(&name)
                            .ok_or_else(|| format!("&{:.20}; is no entity of XML", &*name))?,
                    )?,
                }
            }
            Event::DocType(_) => {
                return Err("it has a DOCTYPE, which no ISO 20022 message has".into());
            }
            Event::Decl(_) | Event::Comment(_) | Event::PI(_) => {}
            Event::Eof if self.depth > 0 => return Err("it is cut off before its end".into()),
            Event::Eof => return Ok(true),
        }
        Ok(false)
    }
}

pub(super) fn walk(text: &str, visitor: &mut impl Visitor) -> Result<(), String> {
    let (mut reader, mut walk) = (NsReader::from_str(text), Walk::default());
    loop {
        let step = match reader.read_resolved_event() {
            Ok((ResolveResult::Bound(Namespace(namespace)), event)) => {
                walk.take(namespace, event, visitor)
            }
            Ok((_, event)) => walk.take("", event, visitor),
            Err(error) => Err(format!(
                "it is not well-formed XML: {:.200}",
                error.to_string()
            )),
        };
        match step {
            Ok(false) => {}
            Ok(true) if walk.namespace.is_some() => return Ok(()),
            Ok(true) => {
                let root = walk.root.unwrap_or_default();
                return Err(format!(
                    "it is XML with the root {root}, and holds no pain.001, pacs.008 or pacs.009"
                ));
            }
            Err(cause) => {
                let read = &text.as_bytes()[..text.len().min(reader.buffer_position() as usize)];
                return Err(format!(
                    "line {}: {cause}",
                    1 + read.iter().filter(|byte| **byte == b'\n').count()
                ));
            }
        }
    }
}
