//! The JSON-RPC server and the explorer page.

mod explorer;
mod front;
mod methods;
mod settings;

use front::Outbox;
pub(crate) use front::{Probes, Server};
pub(crate) use methods::{Node, Question, Submission, methods};
pub(crate) use settings::Settings;
