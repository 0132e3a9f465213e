//! The JSON-RPC server and the explorer page.

mod explorer;
mod front;
mod settings;

pub(crate) use front::{Probes, Server};
pub(crate) use settings::Settings;
