//! The node's key at work: in memory, or in a module that has a thread of its own.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::watch;

use super::engine::Event;
use crate::{
    crypto::{Hash, Key, KeyError, PublicKey, SecretKey},
    network::Certificate,
    replica::Input,
};

const RETRY: Duration = Duration::from_millis(500);
/// An idle node tries its module this often, so that it knows of a fault before it must vote.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3_600);

/// The engine's end.
pub(super) enum Signer {
    AtOnce(Arc<SecretKey>),
    /// The replica asks for one signature at a time, which bounds the queue.
    Module(Sender<Hash>),
}

impl Signer {
    /// The answer, unless it comes later as an event.
    pub fn sign(&self, digest: Hash) -> Option<Input> {
        match self {
            Self::AtOnce(key) => {
                let signature = key.sign(&digest);
                Some(Input::Signed { digest, signature })
            }
            Self::Module(requests) => {
                // A thread that has ended is the supervisor's concern.
                let _ = requests.send(digest);
                None
            }
        }
    }
}

/// What each part of the node gets of its key.
pub(super) struct Keys {
    pub signer: Signer,
    pub for_links: Arc<SecretKey>,
    pub certificate: Option<watch::Receiver<Certificate>>,
    pub module: Option<Module>,
}

impl Keys {
    pub fn new(key: &Key, chain_id: Hash) -> Result<Self, KeyError> {
        if let Some(key) = key.in_memory() {
            return Ok(Self {
                signer: Signer::AtOnce(key.clone()),
                for_links: key.clone(),
                certificate: None,
                module: None,
            });
        }
        let transport = SecretKey::generate()?;
        let (certificate, latest) =
            watch::channel(Certificate::issue(key, transport.public(), chain_id)?);
        let (requests, requested) = crossbeam_channel::unbounded();
        Ok(Self {
            module: Some(Module {
                key: key.clone(),
                chain_id,
                transport: transport.public(),
                certificate,
                requested,
            }),
            signer: Signer::Module(requests),
            for_links: transport.into(),
            certificate: Some(latest),
        })
    }
}

/// The thread that waits for the module, however long that takes.
pub(super) struct Module {
    key: Key,
    chain_id: Hash,
    transport: PublicKey,
    certificate: watch::Sender<Certificate>,
    requested: Receiver<Hash>,
}

impl Module {
    /// Ends with the engine.
    pub fn run(self, events: Sender<Event>) -> Result<()> {
        let tell = |input| events.send(Event::Input(input, None)).is_ok();
        let mut renewed = Instant::now();
        loop {
            let digest = match self.requested.recv_timeout(PROBE_INTERVAL) {
                Ok(digest) => digest,
                Err(RecvTimeoutError::Timeout) => Hash::tagged("quorate/probe/1", &self.chain_id),
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            let signature = loop {
                match self.key.sign(&digest) {
                    Ok(signature) => break signature,
                    Err(error) if tell(Input::SignerFailed(error.to_string())) => {
                        thread::sleep(RETRY)
                    }
                    Err(_) => return Ok(()),
                }
            };
            tell(Input::Signed { digest, signature });
            if renewed.elapsed() > RENEWAL_INTERVAL
                && let Ok(certificate) =
                    Certificate::issue(&self.key, self.transport, self.chain_id)
            {
                self.certificate.send_replace(certificate);
                renewed = Instant::now();
            }
        }
    }
}
