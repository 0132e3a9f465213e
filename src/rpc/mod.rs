//! The JSON-RPC server and the explorer page.

mod explorer;
mod settings;

pub(crate) use settings::Settings;
