//! The JSON-RPC server and the explorer page.

mod explorer;
mod front;
mod methods;
mod settings;

#[cfg(fuzzing)]
pub(crate) use front::fuzz;
pub(crate) use front::{Counters, MAX_TURNED_AWAY, Probes, Server};
pub(crate) use methods::{Node, Question, Submission, methods};
pub(crate) use settings::Settings;
