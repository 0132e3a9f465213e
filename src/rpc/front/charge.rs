//! Requests and replies, each counted against the budget for as long as it is held.

use std::sync::Arc;

use super::{budget::Exhausted, clients::Admission};
use crate::api::MAX_REQUEST_BYTES;

/// A connection reads one message at a time, and this much of it is not counted, so that even a
/// connection with no room left can learn which call it is refusing.
const UNCOUNTED_UPLOAD_BYTES: usize = 4 << 10;
/// What a call takes whatever its size, and more than any refusal of it.
pub(super) const CALL_BYTES: usize = 2 << 10;

/// Memory that is counted until this is dropped. It keeps its connection's place, so that closing
/// and connecting again gains nothing.
pub(crate) struct Charge {
    admission: Arc<Admission>,
    bytes: usize,
}

impl Charge {
    pub(super) fn new(admission: &Arc<Admission>) -> Self {
        Self {
            admission: admission.clone(),
            bytes: 0,
        }
    }

    /// A refusal leaves it as it was.
    pub(super) fn resize(&mut self, bytes: usize) -> Result<(), Exhausted> {
        self.admission.memory.exchange(self.bytes, bytes)?;
        self.bytes = bytes;
        Ok(())
    }

    pub(super) fn grow(&mut self, bytes: usize) -> Result<(), Exhausted> {
        self.resize(self.bytes + bytes)
    }

    pub(super) fn shrink_to(&mut self, bytes: usize) {
        // Giving back is never refused.
        let _ = self.resize(bytes.min(self.bytes));
    }

    /// Takes over another charge of the same connection.
    pub(super) fn absorb(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum UploadError {
    #[error("the request is over the limit of {MAX_REQUEST_BYTES} bytes: split it")]
    TooLarge,
    #[error(transparent)]
    Exhausted(#[from] Exhausted),
}

/// A message that is being received. It is charged as it arrives, and not by the length that it
/// announces, which would cost its sender nothing.
pub(super) struct Upload {
    pub bytes: Vec<u8>,
    pub charge: Charge,
}

impl Upload {
    pub fn new(admission: &Arc<Admission>) -> Self {
        Self {
            bytes: Vec::new(),
            charge: Charge::new(admission),
        }
    }

    pub fn push(&mut self, part: &[u8]) -> Result<(), UploadError> {
        let needed = self.bytes.len() + part.len();
        if needed > MAX_REQUEST_BYTES {
            return Err(UploadError::TooLarge);
        }
        if needed > self.bytes.capacity() {
            let capacity = (2 * self.bytes.capacity()).clamp(needed, MAX_REQUEST_BYTES);
            self.charge
                .resize(capacity.saturating_sub(UNCOUNTED_UPLOAD_BYTES))?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(part);
        Ok(())
    }
}

/// Text for a client, counted until it has been written.
pub(super) struct Reply {
    text: String,
    _charge: Charge,
}

impl Reply {
    pub fn new(text: String, mut charge: Charge) -> Self {
        charge.shrink_to(text.len() + CALL_BYTES);
        Self {
            text,
            _charge: charge,
        }
    }
}

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}
