//! Writes and reads a proof file with only one of a statement's transactions in memory at a time.

use std::{
    fmt,
    fs::File,
    io::{BufReader, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Value, json, value::RawValue};

use crate::{
    chain::{Inclusion, Statement},
    files::{self, Draft, FileError},
};

const MOVEMENTS: &str = "movements";

type Visit<'a> = &'a mut dyn FnMut(&RawValue) -> Result<()>;

pub(super) struct StatementWriter {
    file: Draft,
    is_first: bool,
}

impl StatementWriter {
    pub fn new(path: &Path) -> Result<Self> {
        let mut file = Draft::new(path)?;
        write!(file, "{{\n  \"kind\": \"statement\",\n  \"{MOVEMENTS}\": [")?;
        Ok(Self {
            file,
            is_first: true,
        })
    }

    pub fn push(&mut self, inclusion: &Inclusion) -> Result<()> {
        let comma = if std::mem::take(&mut self.is_first) {
            ""
        } else {
            ","
        };
        write!(self.file, "{comma}\n    ")?;
        Ok(serde_json::to_writer(&mut self.file, inclusion)?)
    }

    /// Adds all of the statement but its movements.
    pub fn finish(mut self, statement: &Statement) -> Result<()> {
        write!(self.file, "\n  ]")?;
        let fields = json!(statement);
        for (name, value) in fields.as_object().into_iter().flatten() {
            if name != "kind" && name != MOVEMENTS {
                write!(self.file, ",\n  {}: {value}", Value::from(name.as_str()))?;
            }
        }
        writeln!(self.file, "\n}}")?;
        Ok(self.file.finish()?)
    }
}

/// A file that is read twice: for all but its movements, and then for those.
pub(super) struct ProofFile {
    path: PathBuf,
    /// What cannot be read twice, such as a pipe.
    kept: Option<Vec<u8>>,
}

impl ProofFile {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let kept = (!path.is_file()).then(|| files::read_bytes(path, files::LARGE));
        Ok(Self {
            path: path.into(),
            kept: kept.transpose()?,
        })
    }

    /// The file's JSON with an empty list of movements. With `visit`, that gets each of them.
    pub fn read(&self, visit: Option<Visit>) -> Result<String> {
        let bytes: Box<dyn Read> = match &self.kept {
            Some(bytes) => Box::new(&bytes[..]),
            None => Box::new(File::open(&self.path).map_err(|error| {
                FileError::new(&self.path, format_args!("cannot read it: {error}"))
            })?),
        };
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(bytes);
        let mut json =
            serde_json::Deserializer::from_reader(BufReader::with_capacity(64 << 10, text));
        let mut movements = Movements {
            visit,
            failure: None,
        };
        let frame = json
            .deserialize_map(Frame(&mut movements))
            .and_then(|frame| json.end().map(|()| frame));
        frame.map_err(|error| {
            movements.failure.unwrap_or_else(|| {
                anyhow!("it is not a receipt, statement, evidence or transaction file: {error}")
            })
        })
    }
}

struct Movements<'a> {
    visit: Option<Visit<'a>>,
    failure: Option<anyhow::Error>,
}

struct Frame<'a, 'b>(&'a mut Movements<'b>);

impl<'de> Visitor<'de> for Frame<'_, '_> {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<String, A::Error> {
        let mut fields = Vec::new();
        while let Some(name) = map.next_key::<String>()? {
            let value = if name == MOVEMENTS {
                map.next_value_seed(&mut *self.0).map(|()| "[]".into())?
            } else {
                map.next_value::<Box<RawValue>>()?.to_string()
            };
            fields.push(format!("{}:{value}", Value::from(name)));
        }
        Ok(format!("{{{}}}", fields.join(",")))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Movements<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for &mut Movements<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of movements")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let Some(visit) = &mut self.visit else {
            while list.next_element::<IgnoredAny>()?.is_some() {}
            return Ok(());
        };
        while let Some(json) = list.next_element::<Box<RawValue>>()? {
            if let Err(error) = visit(&json) {
                self.failure = Some(error);
                return Err(de::Error::custom("a movement is refused"));
            }
        }
        Ok(())
    }
}
