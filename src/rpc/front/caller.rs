//! What a method may ask of its caller's share: memory, and a turn to read.

use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;

use super::{budget::Exhausted, charge::Charge, link::Link, outbox::MAX_UNSENT_BYTES};

/// A method's view of who has called it.
pub(crate) struct Caller {
    link: Arc<Link>,
    pub(super) charge: Charge,
}

/// While a caller has one, no other call of its connection or its address reads stored blocks.
pub(crate) struct ReadingTurn {
    _guards: [OwnedMutexGuard<()>; 2],
}

impl Caller {
    pub(super) fn new(link: &Arc<Link>) -> Self {
        Self {
            link: link.clone(),
            charge: Charge::new(&link.admission),
        }
    }

    /// The same for all connections of one address. On loopback, each connection has its own.
    pub fn id(&self) -> u64 {
        self.link.admission.client.id
    }

    /// Sets memory aside for the reply, so that no work is done for one that must be refused.
    pub fn reserve(&mut self, bytes: usize) -> Result<(), Exhausted> {
        self.charge.grow(bytes)
    }

    /// Counts memory that may outlive the call.
    pub fn charge_apart(&self, bytes: usize) -> Result<Charge, Exhausted> {
        let mut charge = Charge::new(&self.link.admission);
        charge.grow(bytes)?;
        Ok(charge)
    }

    /// However many calls one caller makes, others wait for one of them at most. A connection
    /// that is slow to read its replies holds up only itself.
    pub async fn reading_turn(&self) -> ReadingTurn {
        let connection = self.link.reading.clone().lock_owned().await;
        self.link.unsent.fall_to(MAX_UNSENT_BYTES).await;
        let client = &self.link.admission.client;
        ReadingTurn {
            _guards: [connection, client.reading.clone().lock_owned().await],
        }
    }
}
