//! Notices a thread that has not ended, and yet does no more work.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use crate::rpc::Submission;

/// Longer than any one piece of work takes. The replica renews its diagnosis four times per view
/// timeout, which is at most a minute.
pub(super) const HUNG: Duration = Duration::from_secs(20);
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// Since when a thread has been at one piece of work.
#[derive(Default)]
pub(super) struct Busy(Mutex<Option<Instant>>);

impl Busy {
    fn set(&self, since: Option<Instant>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = since;
    }

    fn since(&self) -> Option<Instant> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        self.set(Some(Instant::now()));
        let result = work();
        self.set(None);
        result
    }
}

/// The replica is watched through its diagnosis, and the network through the peers that it hears.
#[derive(Default)]
pub(super) struct Watchdog {
    pub storage: Busy,
    pub execution: Busy,
    intake: Busy,
}

impl Watchdog {
    /// A thread that has been at one piece of work for too long by then.
    pub fn hung(&self, now: Instant) -> Option<&'static str> {
        let threads = [
            ("storage", &self.storage),
            ("execution", &self.execution),
            ("intake", &self.intake),
        ];
        let is_hung = |busy: &Busy| busy.since().is_some_and(|since| now > since + HUNG);
        let hung = threads.into_iter().find(|(_, busy)| is_hung(busy));
        hung.map(|(name, _)| name)
    }

    /// Keeps sending an empty submission the way that a client's goes, so that a hang shows before
    /// any client meets it. Ends when the node stops.
    pub async fn probe_intake(self: Arc<Self>, submit: impl Fn(Submission)) {
        loop {
            let (reply, answer) = oneshot::channel();
            self.intake.set(Some(Instant::now()));
            submit(Submission {
                // No client has this number.
                caller: u64::MAX,
                transactions: Vec::new(),
                _charge: None,
                reply,
            });
            if answer.await.is_err() {
                return;
            }
            self.intake.set(None);
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    fn much_later() -> Instant {
        Instant::now() + HUNG + Duration::from_secs(1)
    }

    #[test]
    fn a_thread_hangs_only_while_one_piece_of_work_lasts() {
        let watchdog = Watchdog::default();
        for (name, busy) in [
            ("storage", &watchdog.storage),
            ("execution", &watchdog.execution),
        ] {
            busy.during(|| {
                assert_eq!(watchdog.hung(Instant::now()), None);
                assert_eq!(watchdog.hung(much_later()), Some(name));
            });
            assert_eq!(watchdog.hung(much_later()), None);
        }
    }

    #[tokio::test]
    async fn an_intake_that_does_not_answer_hangs_though_no_client_has_come() {
        let (watchdog, (jobs, mut queue)) = (Arc::<Watchdog>::default(), mpsc::unbounded_channel());
        tokio::spawn(
            watchdog
                .clone()
                .probe_intake(move |job| drop(jobs.send(job))),
        );
        let probe = queue.recv().await.unwrap();
        assert_eq!(watchdog.hung(Instant::now()), None);
        assert_eq!(watchdog.hung(much_later()), Some("intake"));

        assert!(probe.reply.send(Vec::new()).is_ok());
        let recovery = async {
            while watchdog.hung(much_later()).is_some() {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(HUNG, recovery).await.unwrap();
    }
}
