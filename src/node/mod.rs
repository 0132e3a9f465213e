//! The real shell around a replica: its home folder, its settings and its threads.

pub(crate) mod config;
mod contacts;
mod engine;
pub(crate) mod home;
mod intake;
mod log;
mod metrics;
mod open_files;
mod priority;
mod reachability;
mod relay;
mod signing;
mod supervisor;
mod watchdog;
mod wiring;

pub(crate) use config::Config;
pub(crate) use home::Home;
pub(crate) use wiring::{NeedsRestart, Options, run};
