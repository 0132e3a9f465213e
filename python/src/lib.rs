//! The Rust client, as the `quorate` package calls it. Requests and answers cross as JSON, and the
//! Python side gives them their types.

mod client;
mod documents;
mod failure;
mod feed;
mod files;
mod keys;
mod paying;
mod proofs;
mod runtime;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        client::{Client, to_units},
        documents::Document,
        failure::Failed,
        feed::Feed,
        keys::{Key, SealingKey},
        proofs::verify,
    };
}
