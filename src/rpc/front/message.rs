//! JSON-RPC 2.0 as text: reading a call or a batch, and writing replies.

use jsonrpsee::types::{
    ErrorCode, ErrorObjectOwned, TwoPointZero, error::reject_too_big_batch_request,
};
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::{json, value::RawValue};

use crate::api::MAX_BATCH;

/// A call's parameters, unless it has none.
pub(crate) type Params = Option<Box<RawValue>>;

/// A string, a number or null. It goes back as it was written, so every number survives.
pub(super) struct Id(Box<RawValue>);

impl Id {
    pub fn null() -> Self {
        Self(RawValue::NULL.to_owned())
    }

    fn new(raw: &RawValue) -> Option<Self> {
        let is_allowed = !raw.get().starts_with(['{', '[', 't', 'f']);
        is_allowed.then(|| Self(raw.to_owned()))
    }

    pub fn success(&self, result: &RawValue) -> String {
        self.reply("result", result.get())
    }

    pub fn failure(&self, error: &ErrorObjectOwned) -> String {
        self.reply("error", &json!(error).to_string())
    }

    fn reply(&self, name: &str, value: &str) -> String {
        let id = self.0.get();
        [
            r#"{"jsonrpc":"2.0","id":"#,
            id,
            ",\"",
            name,
            "\":",
            value,
            "}",
        ]
        .concat()
    }
}

pub(super) struct Call {
    pub method: String,
    pub params: Params,
}

/// What is owed an answer: a call, or something that only stands where one should.
pub(super) struct Entry {
    pub id: Id,
    pub call: Option<Call>,
}

pub(super) struct Message {
    pub is_batch: bool,
    /// Notifications are left out, since they are neither run nor answered.
    pub entries: Vec<Entry>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(rename = "jsonrpc")]
    _version: TwoPointZero,
    #[serde(default, borrow, deserialize_with = "present")]
    id: Option<&'a RawValue>,
    method: String,
    params: Params,
}

#[derive(Deserialize)]
struct Identified<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
}

/// Tells an `id` that is null from one that is left out.
fn present<'a, D: Deserializer<'a>>(input: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(input).map(Some)
}

/// Why a message as a whole is refused.
pub(super) enum Unreadable {
    /// It does not even begin as an object or a list.
    NotJson,
    Refused(ErrorObjectOwned),
}

impl Unreadable {
    pub fn reply(self) -> String {
        Id::null().failure(&match self {
            Self::NotJson => ErrorCode::ParseError.into(),
            Self::Refused(error) => error,
        })
    }
}

impl Message {
    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        let refuse = |code: ErrorCode| Unreadable::Refused(code.into());
        let not_json = |_| refuse(ErrorCode::ParseError);
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        match bytes.trim_ascii_start().first() {
            Some(b'{') => {
                let entry = match serde_json::from_slice(bytes) {
                    Ok(envelope) => Entry::new(envelope),
                    Err(_) => Entry::parse(serde_json::from_slice(bytes).map_err(not_json)?),
                };
                Ok(Self {
                    is_batch: false,
                    entries: Vec::from_iter(entry),
                })
            }
            Some(b'[') => {
                // Counting takes no memory, however many there are.
                let all: Vec<IgnoredAny> = serde_json::from_slice(bytes).map_err(not_json)?;
                if all.is_empty() {
                    return Err(refuse(ErrorCode::InvalidRequest));
                }
                if all.len() > MAX_BATCH {
                    return Err(Unreadable::Refused(reject_too_big_batch_request(MAX_BATCH)));
                }
                let batch: Vec<&RawValue> = serde_json::from_slice(bytes).map_err(not_json)?;
                Ok(Self {
                    is_batch: true,
                    entries: batch.into_iter().filter_map(Entry::parse).collect(),
                })
            }
            _ => Err(Unreadable::NotJson),
        }
    }

    /// Clients match a batch's replies by id, and would not understand one refusal for the whole.
    pub fn refuse_each(&self, error: &ErrorObjectOwned) -> Option<String> {
        let replies = self.entries.iter().map(|entry| entry.id.failure(error));
        join(self.is_batch, replies.collect())
    }
}

impl Entry {
    /// `None` for a notification.
    fn new(envelope: Envelope) -> Option<Self> {
        let Envelope {
            id, method, params, ..
        } = envelope;
        Some(match Id::new(id?) {
            Some(id) => Self {
                id,
                call: Some(Call { method, params }),
            },
            None => Self::invalid(None),
        })
    }

    fn parse(json: &RawValue) -> Option<Self> {
        // serde would take a list for an object's fields in order.
        if !json.get().starts_with('{') {
            return Some(Self::invalid(None));
        }
        if let Ok(envelope) = serde_json::from_str(json.get()) {
            return Self::new(envelope);
        }
        let id = serde_json::from_str(json.get()).ok();
        Some(Self::invalid(id.and_then(|Identified { id }| Id::new(id))))
    }

    fn invalid(id: Option<Id>) -> Self {
        Self {
            id: id.unwrap_or_else(Id::null),
            call: None,
        }
    }
}

/// The one message that carries these replies, if there are any.
pub(super) fn join(is_batch: bool, mut replies: Vec<String>) -> Option<String> {
    if !is_batch || replies.is_empty() {
        return replies.pop();
    }
    let mut text =
        String::with_capacity(replies.iter().map(|reply| reply.len() + 1).sum::<usize>() + 1);
    for reply in replies {
        text.push(if text.is_empty() { '[' } else { ',' });
        text.push_str(&reply);
    }
    text.push(']');
    Some(text)
}

/// Whatever is sent, the answer is JSON.
#[cfg(fuzzing)]
pub(crate) fn fuzz(bytes: &[u8]) {
    let reply = match Message::parse(bytes) {
        Ok(message) => message.refuse_each(&ErrorCode::InternalError.into()),
        Err(unreadable) => Some(unreadable.reply()),
    };
    assert!(reply.is_none_or(|reply| serde_json::from_str::<&RawValue>(&reply).is_ok()));
}
