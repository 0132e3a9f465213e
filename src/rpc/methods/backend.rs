//! What the methods need of a node, and the ways in which they wait for it.

use std::{pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::{Semaphore, oneshot, watch};

use super::{Answer, Fault, opened::Cache};
use crate::{
    api::{Status, code},
    chain::{Genesis, Head, Height},
    crypto::PublicKey,
    replica::{Replica, intake::Screening},
    rpc::front::Charge,
    storage::Chain,
};

/// Reads of stored blocks that run at once; the others wait.
const READERS: usize = 2;
/// Questions that the replica may be asked at once; the others wait.
const QUESTIONS: usize = 1_024;
/// How long a call waits for the node to reach its `min_height`.
const MIN_HEIGHT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long `status` waits for the replica, before it gives the last diagnosis.
const STATUS_TIMEOUT: Duration = Duration::from_secs(1);

/// Run on the replica's thread, between steps.
pub(crate) type Question = Box<dyn FnOnce(&Replica) + Send>;

/// A client's transactions, on their way through the intake to the pool.
pub(crate) struct Submission {
    pub caller: u64,
    pub transactions: Vec<Bytes>,
    pub _charge: Option<Charge>,
    /// What has `Passed` is in the pool.
    pub reply: oneshot::Sender<Vec<Screening>>,
}

pub(crate) struct Node {
    pub key: PublicKey,
    pub genesis: Genesis,
    pub chain: Arc<Chain>,
    /// Published once its block is synced.
    pub head: watch::Receiver<Head>,
    pub submit: Box<dyn Fn(Submission) + Send + Sync>,
    pub ask: Box<dyn Fn(Question) + Send + Sync>,
    /// Never blocks, and may do nothing if it was called a moment ago.
    pub request_block: Box<dyn Fn() + Send + Sync>,
    /// Makes a diagnosis, which `/ready` and `/metrics` follow from then on.
    pub diagnose: Arc<dyn Fn(&Replica) -> Status + Send + Sync>,
    /// The last diagnosis, once there is one.
    pub last_status: Box<dyn Fn() -> Option<Status> + Send + Sync>,
    /// The `lie-rpc` misbehaviour.
    pub lies: bool,
}

pub(super) struct Backend {
    pub(super) node: Node,
    pub(super) blocks: Cache,
    readers: Arc<Semaphore>,
    questions: Arc<Semaphore>,
}

impl Backend {
    pub(super) fn new(node: Node) -> Self {
        let [readers, questions] = [READERS, QUESTIONS].map(|n| Semaphore::new(n).into());
        Self {
            node,
            blocks: Cache::default(),
            readers,
            questions,
        }
    }

    pub(super) fn head(&self) -> Head {
        self.node.head.borrow().clone()
    }

    pub(super) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Replica) -> T + Send + 'static,
    ) -> Answer<T> {
        let permit = self
            .questions
            .clone()
            .acquire_owned()
            .await
            .map_err(|_| Fault::stopping())?;
        let (reply, answer) = oneshot::channel();
        (self.node.ask)(Box::new(move |replica| {
            let _ = reply.send(question(replica));
            drop(permit);
        }));
        answer.await.map_err(|_| Fault::stopping())
    }

    /// A replica that waits for a slow disk answers late, and that is just when somebody asks.
    pub(super) async fn status(&self) -> Answer<Status> {
        let diagnose = self.node.diagnose.clone();
        let mut fresh = pin!(self.ask(move |replica| diagnose(replica)));
        if let Ok(answer) = tokio::time::timeout(STATUS_TIMEOUT, &mut fresh).await {
            return answer;
        }
        match (self.node.last_status)() {
            Some(status) => Ok(status),
            None => fresh.await,
        }
    }

    pub(super) async fn wait_for_height(&self, height: Option<Height>) -> Answer<()> {
        let (Some(height), mut head) = (height, self.node.head.clone()) else {
            return Ok(());
        };
        let reached = async { head.wait_for(|head| head.height() >= height).await.is_ok() };
        if tokio::time::timeout(MIN_HEIGHT_TIMEOUT, reached).await == Ok(true) {
            return Ok(());
        }
        let own = self.head().height();
        Err(Fault::Refused(
            code::BEHIND,
            format!("this node is at height {own}, and has not reached {height}"),
        ))
    }

    /// State that an old head left on disk may have been written over, so a failure counts only on
    /// the latest.
    pub(super) fn read<T>(&self, read: impl Fn(&Head) -> Answer<T>) -> Answer<T> {
        loop {
            let head = self.head();
            match read(&head) {
                Err(Fault::Read(_)) if self.head().height() > head.height() => {}
                result => return result,
            }
        }
    }

    /// As [`Self::read`], for work that must not hold up other calls.
    pub(super) async fn read_blocks<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl Fn(&Self, &Head) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        let permit = self
            .readers
            .clone()
            .acquire_owned()
            .await
            .map_err(|_| Fault::stopping())?;
        let backend = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            (backend.read(|head| read(&backend, head)), permit).0
        });
        task.await.map_err(|_| Fault::stopping())?
    }
}
