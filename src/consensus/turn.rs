//! The time and the outputs of one call of `step`.

use super::{Now, Output, PeerMessage, Refusal, Timers};
use crate::crypto::PublicKey;

pub(super) struct Turn {
    pub now: Now,
    pub timers: Timers,
    pub outputs: Vec<Output>,
}

impl Turn {
    pub fn new(now: Now, timers: Timers) -> Self {
        Self {
            now,
            timers,
            outputs: Vec::new(),
        }
    }

    pub fn emit(&mut self, output: Output) {
        self.outputs.push(output);
    }

    pub fn send(&mut self, to: Vec<PublicKey>, message: PeerMessage) {
        self.emit(Output::Send { to, message });
    }

    pub fn report_refusal(&mut self, from: PublicKey, result: Result<(), Refusal>) {
        if let Err(refusal) = result {
            self.emit(Output::Refused { from, refusal });
        }
    }
}
