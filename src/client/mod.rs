//! An asynchronous client that believes no node: given the genesis file, it checks every answer.
//!
//! It asks one node at a time. A node that does not answer is passed over, and one that lies is
//! reported and never asked again. No state is older than one that the client has already seen, or
//! than any node had when it connected, but **a proof cannot show that it is the newest**.
//!
//! Somebody else's use of a later release does not stop it. Blocks are checked as bytes, and what
//! does not decode is marked by [`Entry::is_too_new`](crate::api::Entry::is_too_new). Where the
//! answer itself cannot be read, the error is [`Error::TooNew`], and never [`Error::is_forged`].
//!
//! ```no_run
//! # async fn example(genesis: quorate::chain::Genesis, address: quorate::ledger::Address)
//! # -> Result<(), quorate::client::Error> {
//! use quorate::client::Client;
//!
//! let client = Client::builder(["http://127.0.0.1:7400"]).genesis(genesis).connect().await?;
//! println!("{:?}", client.account(address).await?.balances);
//! # Ok(()) }
//! ```

mod authority;
mod blocks;
mod connector;
mod decode;
mod error;
mod freshness;
mod history;
mod node;
mod outcomes;
mod pages;
mod progress;
mod proposals;
mod queries;
mod queued;
mod report;
mod search;
mod send;
mod state;
mod statement;
mod texts;
mod transport;
mod url;
mod watch;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use serde::Deserialize;
use tokio::time::{Instant, sleep};

pub(crate) use authority::Authority;
pub use authority::Consent;
pub use blocks::Blocks;
pub use connector::Credentials;
pub use error::{Error, Fault};
pub use history::Movements;
pub(crate) use proposals::{Fate, Motion};
pub use queries::Proved;
pub(crate) use search::Found;
pub use statement::StatementPages;
pub use texts::{Booking, Details, Keyring, Opened};
pub(crate) use url::Url;
pub use watch::{Cursor, Watch};

use crate::{
    api::{Activity, Role, requests},
    chain::{Genesis, Height},
    clock::now_ms,
    crypto::Hash,
    ledger::PROTOCOL_VERSION,
};
use error::{Answer, Problem, ensure_honest};
pub(crate) use node::Node;
use progress::Progress;

/// How long a client keeps trying, unless told otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The wait before a node that was busy or away is asked again.
const RETRY_DELAY: Duration = Duration::from_millis(200);

type Listener = Box<dyn Fn(&Fault) + Send + Sync>;

/// The settings of a [`Client`].
#[must_use]
pub struct Builder {
    urls: Vec<String>,
    genesis: Option<Genesis>,
    token: Option<String>,
    credentials: BTreeMap<String, Credentials>,
    timeout: Duration,
    min_height: Height,
    listener: Listener,
}

impl Builder {
    /// Verifies every answer against this genesis. Without one, the client trusts the nodes'
    /// headers.
    pub fn genesis(self, genesis: Genesis) -> Self {
        Self {
            genesis: Some(genesis),
            ..self
        }
    }

    /// What to show the node with this URL, and no other. It gets nothing of [`Self::token`].
    pub fn credentials(mut self, url: &str, credentials: Credentials) -> Self {
        self.credentials.insert(same_node(url), credentials);
        self
    }

    /// The nodes as they are given, before any has been asked.
    pub(crate) fn nodes(&self) -> Result<Vec<Node>, Error> {
        let shared = Credentials::default();
        let shared = self.token.iter().fold(shared, Credentials::token);
        let own = |url: &str| self.credentials.get(&same_node(url)).unwrap_or(&shared);
        self.urls
            .iter()
            .map(|url| Node::new(url, own(url)))
            .collect()
    }

    /// The bearer token to give **every** node that has no [`Self::credentials`] of its own.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self {
            token: Some(token.into()),
            ..self
        }
    }

    /// How long to wait for an outcome, or for a busy node: 30 seconds by default, a day at most.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: timeout.min(Duration::from_secs(86_400)),
            ..self
        }
    }

    /// Refuses state from before this height, such as that of a payment made by another process.
    pub fn min_height(self, min_height: Height) -> Self {
        Self { min_height, ..self }
    }

    /// Calls `listener` when a node lies, and when it stops answering.
    pub fn on_fault(self, listener: impl Fn(&Fault) + Send + Sync + 'static) -> Self {
        Self {
            listener: Box::new(listener),
            ..self
        }
    }

    /// Makes the client. It asks each node for its last header and, without a genesis, must be
    /// told the chain id.
    pub async fn connect(self) -> Result<Client, Error> {
        if self.urls.is_empty() {
            return Err(Error::Invalid("give the URL of at least one node".into()));
        }
        // The other half would be shown as a URL that does not parse.
        if (self.urls.iter()).any(|url| url.contains('@') && !url.contains("://")) {
            return Err(Error::Invalid(
                "a URL with a password must start with http:// or https://, and a comma in the \
                 password must be written as %2C"
                    .into(),
            ));
        }
        let mut start = [0; 8];
        getrandom::fill(&mut start[1..])
            .map_err(|error| Error::Invalid(format!("the system has no randomness: {error}")))?;
        let client = Client(Arc::new(Inner {
            nodes: self.nodes()?,
            current: AtomicUsize::new(0),
            chain_id: self
                .genesis
                .as_ref()
                .map_or_else(OnceLock::new, |genesis| genesis.chain_id().into()),
            progress: Mutex::new(Progress::new(self.genesis.as_ref())),
            genesis: self.genesis,
            min_height: self.min_height,
            next_nonce: AtomicU64::new(u64::from_le_bytes(start)),
            blocks: outcomes::BlockCache::default(),
            timeout: self.timeout,
            listener: self.listener,
        }));
        if client.0.genesis.is_none() {
            client.ask(|_| async { Ok(()) }).await?;
        }
        client.learn_newest_header().await;
        Ok(client)
    }
}

fn same_node(url: &str) -> String {
    url.trim().trim_end_matches('/').into()
}

/// A connection to a network through one or more of its nodes. Cheap to clone; needs a tokio
/// runtime.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    nodes: Vec<Node>,
    /// The index of the node to ask first.
    current: AtomicUsize,
    chain_id: OnceLock<Hash>,
    genesis: Option<Genesis>,
    progress: Mutex<Progress>,
    /// As the caller gave it.
    min_height: Height,
    next_nonce: AtomicU64,
    blocks: outcomes::BlockCache,
    timeout: Duration,
    listener: Listener,
}

/// The part of a node's status that every call needs. The rest may be from a later release.
#[derive(Deserialize)]
struct Identity {
    name: String,
    chain_id: Hash,
    activity: Option<Activity>,
    role: Option<Role>,
}

impl Identity {
    /// What the node admits, to follow its name.
    fn staleness(&self) -> Option<&'static str> {
        match (self.activity?, self.role?) {
            (Activity::Syncing, _) => Some("is still catching up with the others"),
            (Activity::Stalled, _) => Some("is cut off from the others, or the chain has stalled"),
            (_, Role::Outsider) => Some("is not admitted to the network"),
            _ => None,
        }
    }
}

/// Nothing behind these locks is ever half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Client {
    /// Starts a client for these `http://` or `https://` URLs, which it tries in order. Each must
    /// lead to one node: behind a balancer, a node that lags would look like a liar.
    pub fn builder(urls: impl IntoIterator<Item = impl Into<String>>) -> Builder {
        Builder {
            urls: urls.into_iter().map(Into::into).collect(),
            genesis: None,
            token: None,
            credentials: BTreeMap::new(),
            timeout: DEFAULT_TIMEOUT,
            min_height: Height(0),
            listener: Box::new(|_| ()),
        }
    }

    /// The chain that signatures must be made for.
    pub fn chain_id(&self) -> Hash {
        // Set before `connect` returns.
        self.0.chain_id.get().copied().unwrap_or_default()
    }

    /// The genesis that answers are verified against, if there is one.
    pub fn genesis(&self) -> Option<&Genesis> {
        self.0.genesis.as_ref()
    }

    /// The time from which expiries and deadlines count: this machine's clock, or the last block's
    /// time if that is later. The ledger's time never goes back, so after a block that was dated
    /// ahead it waits there.
    pub fn time_ms(&self) -> u64 {
        now_ms().max(lock(&self.0.progress).newest().time_ms)
    }

    /// The nodes that have been caught lying.
    pub fn liars(&self) -> Vec<Fault> {
        self.0
            .nodes
            .iter()
            .filter_map(|node| node.lie.get().cloned())
            .collect()
    }

    fn min_height(&self) -> Option<Height> {
        Some(self.height().max(self.0.min_height))
    }

    /// The nodes not known to lie, starting with the one that answered last.
    fn candidates(&self) -> Vec<&Node> {
        let (earlier, later) = self.0.nodes.split_at(self.0.current.load(Relaxed));
        later
            .iter()
            .chain(earlier)
            .filter(|node| node.lie.get().is_none())
            .collect()
    }

    /// Makes the next node the first to be asked, if this one was.
    fn fail_over(&self, node: &Node) {
        let (nodes, current) = (&self.0.nodes, self.0.current.load(Relaxed));
        if self
            .candidates()
            .first()
            .is_some_and(|first| std::ptr::eq(*first, node))
        {
            let index = nodes
                .iter()
                .position(|other| std::ptr::eq(other, node))
                .unwrap_or(current);
            self.0.current.store((index + 1) % nodes.len(), Relaxed);
        }
    }

    /// Records what went wrong with a node, and tells the listener if it is news.
    fn record_fault(&self, node: &Node, problem: Problem) -> Fault {
        let fault = Fault {
            url: node.url.clone(),
            name: node.name.get().cloned(),
            problem,
        };
        let is_new = match fault.problem {
            Problem::Lie(_) => node.lie.set(fault.clone()).is_ok(),
            Problem::Unavailable(_)
            | Problem::InvalidParams(_)
            | Problem::Forbidden(_)
            | Problem::Unreadable(_)
            | Problem::TooNew { .. } => !node.is_unavailable.swap(true, Relaxed),
            Problem::Busy(_) | Problem::NotFound(_) => return fault,
        };
        self.fail_over(node);
        if is_new {
            (self.0.listener)(&fault);
        }
        fault
    }

    /// Puts a question to one node, having made sure once that it is on this chain.
    async fn ask_node<T>(
        &self,
        node: &Node,
        question: impl Future<Output = Answer<T>>,
    ) -> Result<T, Fault> {
        let answer = async {
            if node.name.get().is_none() {
                self.identify(node).await?;
            }
            match question.await {
                Err(Problem::Unreadable(cause)) => {
                    Err(Box::pin(self.explain_unreadable(node, cause)).await)
                }
                answer => answer,
            }
        };
        let answer = answer
            .await
            .map_err(|problem| self.record_fault(node, problem))?;
        node.is_unavailable.store(false, Relaxed);
        Ok(answer)
    }

    /// Learns a node's name, if it is on this chain.
    async fn identify(&self, node: &Node) -> Answer<()> {
        let identity: Identity = node.call("status", requests::Nothing {}).await?;
        let theirs = identity.chain_id;
        let ours = *self.0.chain_id.get_or_init(|| theirs);
        if theirs != ours {
            return Err(Problem::Unavailable(format!(
                "is on chain {theirs:.12}, not {ours:.12}: check the URL, and compare the genesis \
                 files with 'quorate genesis check'"
            )));
        }
        if let Some(cause) = identity.staleness() {
            let _ = node.staleness.set(cause);
        }
        let name = identity.name.chars().take(32);
        let _ = node.name.set(name.flat_map(char::escape_default).collect());
        Ok(())
    }

    /// Any node can send what does not parse. It counts as too new only if a quorum has certified
    /// a protocol version that this client lacks.
    async fn explain_unreadable(&self, node: &Node, cause: String) -> Problem {
        match self.header_at(node, None).await {
            Ok(head) if head.header.protocol_version > PROTOCOL_VERSION => Problem::TooNew {
                protocol_version: head.header.protocol_version,
            },
            Err(lie @ Problem::Lie(_)) => lie,
            Ok(_) | Err(_) => Problem::Unreadable(cause),
        }
    }

    /// Asks the nodes in turn until one gives an answer that holds, and again while any is only
    /// busy.
    async fn ask<'a, T, F>(&'a self, question: impl Fn(&'a Node) -> F) -> Result<T, Error>
    where
        F: Future<Output = Answer<T>>,
    {
        let deadline = Instant::now() + self.0.timeout;
        loop {
            let mut faults = self.liars();
            for node in self.candidates() {
                match self.ask_node(node, question(node)).await {
                    Ok(answer) => return Ok(answer),
                    Err(fault) => faults.push(fault),
                }
            }
            let is_busy = faults
                .iter()
                .any(|fault| matches!(fault.problem, Problem::Busy(_)));
            if !is_busy || Instant::now() >= deadline {
                return Err(Error::from_faults(faults));
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// As [`Self::ask`], with `None` if no node has the thing and at least one says so.
    async fn find<'a, T, F>(&'a self, question: impl Fn(&'a Node) -> F) -> Result<Option<T>, Error>
    where
        F: Future<Output = Answer<T>>,
    {
        let lacks = |fault: &Fault| matches!(fault.problem, Problem::NotFound(_));
        match self.ask(question).await {
            Err(Error::Unanswered(faults)) if faults.iter().any(lacks) => Ok(None),
            result => result.map(Some),
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.0.nodes.iter().map(|node| &node.url))
            .finish()
    }
}
