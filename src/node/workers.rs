//! The threads that do the replica's slow tasks, and send it their results.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};

use super::{engine::Event, supervisor::Supervisor};
use crate::{
    crypto::SecretKey,
    replica::{Input, Job, Task, Write},
    storage::Store,
};

/// How soon an idle node notices that writing state back has failed.
const IDLE_CHECK: Duration = Duration::from_millis(250);

enum Order {
    Write(Write),
    /// With `true`, it leaves nothing for the next start to replay.
    Close(bool, Sender<Result<()>>),
}

/// The replica starts one write at a time, and a job or two for each view, which bounds the queues.
pub(super) struct Workers {
    key: Arc<SecretKey>,
    jobs: Sender<Job>,
    orders: Sender<Order>,
}

impl Workers {
    pub fn spawn(
        supervisor: &Supervisor,
        key: Arc<SecretKey>,
        store: Store,
        events: &Sender<Event>,
    ) -> Result<Self> {
        let (jobs, job_queue) = unbounded::<Job>();
        let results = events.clone();
        supervisor.spawn("execution", move || {
            for job in job_queue {
                let _ = results.send(Event::Input(Input::Executed(Box::new(job.run())), None));
            }
            Ok(())
        })?;
        let (orders, order_queue) = unbounded();
        let results = events.clone();
        supervisor.spawn("disk", move || write_all(store, order_queue, &results))?;
        Ok(Self { key, jobs, orders })
    }

    /// Returns the answer if it has it at once. A thread that has ended is the supervisor's
    /// concern.
    pub fn start(&self, task: Task) -> Option<Input> {
        match task {
            // A key in memory signs sooner than another thread would wake.
            Task::Sign(digest) => {
                return Some(Input::Signed {
                    digest,
                    signature: self.key.sign(&digest),
                });
            }
            Task::Execute(job) => drop(self.jobs.send(job)),
            Task::Write(write) => drop(self.orders.send(Order::Write(write))),
        }
        None
    }

    /// Returns once the store is closed. With `writes_back`, the next start has nothing to replay.
    pub fn close(self, writes_back: bool) -> Result<()> {
        let (reply, closed) = bounded(1);
        let _ = self.orders.send(Order::Close(writes_back, reply));
        closed.recv().unwrap_or(Ok(()))
    }
}

fn write_all(mut store: Store, orders: Receiver<Order>, results: &Sender<Event>) -> Result<()> {
    loop {
        match orders.recv_timeout(IDLE_CHECK) {
            Ok(Order::Write(write)) => {
                // A write is started only after the last one's blocks have been published.
                store.poll()?;
                let written = write.perform(&mut store)?;
                let _ = results.send(Event::Input(Input::Written(written), None));
            }
            Ok(Order::Close(writes_back, reply)) => {
                let result = if writes_back {
                    store.write_back()
                } else {
                    Ok(())
                };
                drop(store);
                let _ = reply.send(result.map_err(Into::into));
                return Ok(());
            }
            Err(RecvTimeoutError::Timeout) => store.check_run()?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}
