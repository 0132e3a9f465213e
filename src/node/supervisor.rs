//! Watches the node's threads, so that none can end unnoticed.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    thread,
};

use anyhow::{Context, Result, anyhow};
use tokio::sync::mpsc;

type Ending = (&'static str, Result<()>);

pub(super) struct Supervisor {
    sender: mpsc::UnboundedSender<Ending>,
    endings: mpsc::UnboundedReceiver<Ending>,
}

impl Supervisor {
    pub fn new() -> Self {
        let (sender, endings) = mpsc::unbounded_channel();
        Self { sender, endings }
    }

    pub fn spawn(
        &self,
        name: &'static str,
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let sender = self.sender.clone();
        let run = move || {
            let result = catch_unwind(AssertUnwindSafe(work));
            let _ = sender.send((
                name,
                result.unwrap_or_else(|_| Err(anyhow!("the {name} thread panicked"))),
            ));
        };
        thread::Builder::new()
            .name(name.into())
            .spawn(run)
            .map(drop)
            .context("cannot start a thread")
    }

    /// The next thread to end, and how.
    pub async fn ended(&mut self) -> Ending {
        self.endings
            .recv()
            .await
            .expect("the supervisor holds a sender")
    }

    /// Waits until the thread `last` has ended, which `stop` asks of it as soon as any other ends
    /// or `signal` comes. Only a signal makes that a success.
    pub async fn run(
        mut self,
        last: &str,
        signal: impl Future<Output = Result<()>>,
        stop: impl FnOnce(),
    ) -> Result<()> {
        let unasked = |name| Err(anyhow!("the {name} thread ended unasked"));
        let (mut failure, mut is_unasked) = (None, None);
        tokio::select! {
            result = signal => failure = result.err(),
            (name, result) = self.ended() => match result {
                _ if name == last => return result.and_then(|()| unasked(name)),
                Err(error) => failure = Some(error),
                // Threads also end for want of the last one, whose error is then the cause.
                Ok(()) => is_unasked = Some(name),
            },
        }
        stop();
        loop {
            if let (name, result) = self.ended().await
                && name == last
            {
                return failure
                    .map_or(result, Err)
                    .and_then(|()| is_unasked.map_or(Ok(()), unasked));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, sync::mpsc::channel};

    use super::*;

    type Work = fn() -> Result<()>;

    async fn outcome(other: Work, signal: impl Future<Output = Result<()>>) -> Result<()> {
        let (supervisor, (stop, stopped)) = (Supervisor::new(), channel());
        supervisor
            .spawn("replica", move || Ok(stopped.recv()?))
            .unwrap();
        supervisor.spawn("network", other).unwrap();
        supervisor
            .run("replica", signal, || stop.send(()).unwrap())
            .await
    }

    #[tokio::test]
    async fn any_thread_that_ends_stops_the_node_with_the_cause() {
        let cases: [(Work, _); 3] = [
            (|| panic!("a bug"), "the network thread panicked"),
            (|| Err(anyhow!("no socket")), "no socket"),
            (|| Ok(()), "the network thread ended unasked"),
        ];
        for (other, cause) in cases {
            assert_eq!(
                outcome(other, pending()).await.unwrap_err().to_string(),
                cause
            );
        }
    }

    #[tokio::test]
    async fn a_signal_stops_the_node_without_error() {
        let idle = || loop {
            thread::park();
        };
        outcome(idle, async { Ok(()) }).await.unwrap();
    }
}
