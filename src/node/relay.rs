//! Two threads that take turns to step the replica and to make its synced writes.
//!
//! Handing a write to another thread and its answer back costs two wake-ups, which is a quarter of
//! a lone payment's time. So the thread that was stepping lets go of the engine and writes. The
//! other takes the engine up: at once if the write may be slow, and otherwise only if it proves so.
//!
//! A third thread checks and repairs the store. It ends with them, so that it has no database open
//! as the process exits.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use crossbeam_channel::{Receiver, Sender, bounded};

use super::{
    engine::{Ending, Engine, Event, Pause},
    priority::give_way,
    watchdog::Watchdog,
};
use crate::{
    chain::CertifiedBlock,
    ledger::PROTOCOL_VERSION,
    replica::{Disk, Input, Write, Written},
    storage::{Repair, Store},
};

/// The longest that a write which was expected to be quick holds up the replica.
const TAKEOVER: Duration = Duration::from_millis(20);
/// A write is expected to be quick if it is this small, and syncs have lately taken no longer.
const QUICK_BYTES: usize = 16 << 10;
const QUICK_SYNC_MS: u64 = 2;

struct Relay {
    /// `None` once it has ended, so that a replica that has failed takes no more steps.
    engine: Mutex<Option<Engine>>,
    store: Mutex<Store>,
    events: Sender<Event>,
    wake: Sender<()>,
    woken: Receiver<()>,
    has_ended: AtomicBool,
    watchdog: Arc<Watchdog>,
    wake_repair: Sender<Vec<CertifiedBlock>>,
}

/// Runs the engine until it is asked to stop or fails, and closes the store.
pub(super) fn run(
    engine: Engine,
    store: Store,
    events: Sender<Event>,
    refetched: Receiver<Vec<CertifiedBlock>>,
) -> Result<()> {
    let ((wake, woken), repair) = (bounded(1), Repair::new(&store));
    let relay = Relay {
        watchdog: engine.metrics.watchdog.clone(),
        wake_repair: engine.refetched.clone(),
        engine: Mutex::new(Some(engine)),
        store: Mutex::new(store),
        events,
        wake,
        woken,
        has_ended: AtomicBool::new(false),
    };
    let ending = thread::scope(|scope| {
        // Also if a thread cannot be started.
        let _ends_all = EndsAll(&relay);
        let named = |name: &str| thread::Builder::new().name(name.into());
        let second = named("replica")
            .spawn_scoped(scope, || relay.serve())
            .context("cannot start a thread")?;
        let third = named("repair")
            .spawn_scoped(scope, || relay.repair(repair, refetched))
            .context("cannot start a thread")?;
        let first = relay.serve();
        let (second, third) = (second.join(), third.join());
        let second = second.map_err(|_| anyhow!("the replica thread panicked"))?;
        let third = third.map_err(|_| anyhow!("the repair thread panicked"))?;
        // A store that the repair has left closed fails the others too, and a failed write the
        // repair, so the first cause may be in either.
        match (first.and_then(|first| Ok(first.max(second?))), third) {
            (Err(error), Err(other)) => Err(anyhow!("{error:#}; in the repair: {other:#}")),
            (ending, repaired) => repaired.and(ending),
        }
    })?;
    let store = relay.store.into_inner();
    store
        .map_err(|_| anyhow!("a write panicked"))?
        .write_back()?;
    match ending {
        Ending::Asked => Ok(()),
        Ending::NeedsUpgrade(needed) => bail!(
            "the members have raised the protocol version to {needed}, and this binary knows only \
             {PROTOCOL_VERSION}: upgrade quorate and start it again"
        ),
    }
}

/// However one thread ends, the others do too.
struct EndsAll<'a>(&'a Relay);

impl Drop for EndsAll<'_> {
    fn drop(&mut self) {
        self.0.has_ended.store(true, Relaxed);
        let _ = self.0.events.send(Event::Stop);
        let _ = self.0.wake.try_send(());
        let _ = self.0.wake_repair.try_send(Vec::new());
    }
}

impl Relay {
    fn repair(&self, mut repair: Repair, refetched: Receiver<Vec<CertifiedBlock>>) -> Result<()> {
        let _ends_all = EndsAll(self);
        give_way();
        while !self.has_ended.load(Relaxed) {
            let step = repair.step(&self.store)?;
            if let Some(input) = step.input {
                let _ = self.events.send(Event::Input(input, None));
            }
            if let Ok(blocks) = refetched.recv_timeout(step.pause) {
                repair.on_fetched(blocks);
            }
        }
        Ok(())
    }

    fn serve(&self) -> Result<Ending> {
        let _ends_all = EndsAll(self);
        let mut written = None;
        while !self.has_ended.load(Relaxed) {
            let Ok(mut engine) = self.engine.try_lock() else {
                if let Some(written) = written.take() {
                    let _ = self
                        .events
                        .send(Event::Input(Input::Written(written), None));
                }
                let _ = self.woken.recv_timeout(TAKEOVER);
                if let Ok(mut store) = self.store.try_lock() {
                    store.check_run()?;
                }
                continue;
            };
            match engine
                .as_mut()
                .map_or(Ok(Pause::End(Ending::Asked)), |engine| {
                    engine.run(written.take())
                }) {
                Ok(Pause::Write(write)) => {
                    drop(engine);
                    written = Some(self.watchdog.storage.during(|| self.write(write))?);
                }
                Ok(Pause::End(ending)) => {
                    *engine = None;
                    return Ok(ending);
                }
                Err(error) => {
                    *engine = None;
                    return Err(error);
                }
            }
        }
        Ok(Ending::Asked)
    }

    fn write(&self, write: Write) -> Result<Written> {
        let mut store = self.store.lock().map_err(|_| anyhow!("a write panicked"))?;
        if write.bytes() > QUICK_BYTES || store.sync_ms() > QUICK_SYNC_MS {
            let _ = self.wake.try_send(());
        }
        // A write is started only after the last one's blocks have been published.
        store.poll()?;
        Ok(write.perform(&mut *store)?)
    }
}
