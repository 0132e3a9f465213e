//! The real shell around a replica: its home folder, its settings and its threads.

pub(crate) mod config;
pub(crate) mod home;

pub(crate) use config::Config;
pub(crate) use home::Home;
