//! The network's event loop: admits and dials peers, and starts their links.

mod traffic;

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant as StdInstant},
};

use futures::{
    StreamExt,
    future::{LocalBoxFuture, join_all},
    stream::FuturesUnordered,
};
use libp2p::{
    Multiaddr, PeerId, Swarm,
    allow_block_list::{self, AllowedPeers, NotAllowed},
    connection_limits::{self, ConnectionLimits, Exceeded},
    gossipsub::{self, IdentTopic, MessageAuthenticity, MessageId},
    identity::Keypair,
    swarm::{
        self, ConnectionId, DialError, ListenError, NetworkBehaviour, SwarmEvent,
        dial_opts::DialOpts,
    },
};
use tokio::{
    sync::{Semaphore, mpsc},
    task::{JoinSet, LocalSet},
    time::{Instant, MissedTickBehavior, interval, sleep_until},
};

use super::{
    Command, Contact, Ended, NetworkError, Setup,
    certificate::{Introduction, key_in, peer_id},
    dial::{self, Redial},
    link,
    peer::Peer,
    streams,
    transport::transport,
    wire::MAX_FRAME_BYTES,
};
use crate::{clock, crypto::PublicKey};

const GAUGE_INTERVAL: Duration = Duration::from_millis(250);
/// After so many refusals in a row, a peer is dialled seldom.
const REFUSALS: u32 = 8;
const HANDSHAKES: u32 = 256;
/// A complaint that still holds is logged again after this.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

/// The two gates come first, so that the others never hear of a connection that they refuse. A peer
/// has one connection at a time, since gossipsub introduces itself only on the first.
#[derive(NetworkBehaviour)]
struct Behaviour {
    admitted: allow_block_list::Behaviour<AllowedPeers>,
    limits: connection_limits::Behaviour,
    gossip: gossipsub::Behaviour,
    streams: streams::Behaviour,
}

fn failed(cause: impl std::fmt::Display) -> NetworkError {
    NetworkError(format!("the network failed: {cause}"))
}

fn build_swarm(setup: &Setup) -> Result<Swarm<Behaviour>, NetworkError> {
    let keypair = Keypair::ed25519_from_bytes(setup.key.seed()).map_err(failed)?;
    let gossip = gossipsub::ConfigBuilder::default()
        .validate_messages()
        .max_transmit_size(MAX_FRAME_BYTES)
        .connection_handler_queue_len(256)
        .history_length(2)
        .history_gossip(1)
        .build()
        .map_err(failed)?;
    let limits = ConnectionLimits::default();
    let limits = limits
        .with_max_established_per_peer(Some(1))
        .with_max_pending_incoming(Some(HANDSHAKES));
    let behaviour = Behaviour {
        admitted: Default::default(),
        limits: connection_limits::Behaviour::new(limits),
        gossip: gossipsub::Behaviour::new(MessageAuthenticity::Signed(keypair.clone()), gossip)
            .map_err(failed)?,
        streams: streams::Behaviour::default(),
    };
    let node = setup
        .certificate
        .as_ref()
        .map(|certificate| certificate.borrow().node);
    let id = node
        .and_then(|node| peer_id(&node))
        .unwrap_or(keypair.public().to_peer_id());
    let config = swarm::Config::with_tokio_executor();
    Ok(Swarm::new(
        transport(
            &keypair,
            Introduction::factory(setup.certificate.clone(), setup.chain_id),
        )
        .map_err(failed)?,
        behaviour,
        id,
        config,
    ))
}

fn key_of(id: &PeerId) -> String {
    key_in(id).map_or_else(|| id.to_string(), |key| key.to_string())
}

/// The network's own end, to be run on a thread of its own.
pub(crate) struct Service {
    pub(super) setup: Setup,
    pub(super) commands: mpsc::Receiver<Command>,
}

impl Service {
    pub fn run(self) -> Result<(), NetworkError> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(failed)?;
        let result = LocalSet::new().block_on(&runtime, async {
            let mut swarm = build_swarm(&self.setup)?;
            let topic = IdentTopic::new(format!("quorate/1/{}", self.setup.chain_id));
            swarm
                .behaviour_mut()
                .gossip
                .subscribe(&topic)
                .map_err(failed)?;
            swarm.listen_on(self.setup.listen.clone()).map_err(failed)?;
            let driver = Driver {
                setup: Rc::new(self.setup),
                swarm,
                topic,
                sequence: clock::since_1970().as_micros() as u64,
                entries: BTreeMap::new(),
                ids: HashMap::new(),
                links: JoinSet::new(),
                chores: FuturesUnordered::new(),
                reading: Arc::new(Semaphore::new(1)),
                stranger_logged: None,
            };
            driver.run(self.commands).await
        });
        // A name lookup that hangs must not keep the process.
        runtime.shutdown_background();
        result
    }
}

struct Entry {
    peer: Rc<Peer>,
    redial: Redial,
    connection: Option<ConnectionId>,
    /// How long the last connection took to be established.
    handshake: Duration,
    has_link_task: bool,
    was_ever_linked: bool,
    /// Connections in a row that never became links.
    refusals: u32,
    /// Failures since the link was last up, and the last one logged.
    failures: u32,
    complaint: Option<(String, StdInstant)>,
}

impl Entry {
    fn is_quiet(&self) -> bool {
        self.peer
            .link
            .borrow()
            .as_ref()
            .is_some_and(|link| link.is_quiet())
    }

    /// Two nodes that dial each other at once each keep another connection, and so lose both.
    /// However long the link, they part if one of them `yields` for as long as a handshake takes.
    fn dial_again(&mut self, yields: bool) {
        match self.refusals > REFUSALS {
            true => self.redial.much_later(),
            false => self.redial.later(if yields {
                self.handshake
            } else {
                Duration::ZERO
            }),
        }
    }

    /// `patience` is how many failures in a row are ordinary, as when two nodes start together.
    fn complain(&mut self, cause: String, patience: u32) {
        self.failures += 1;
        let is_old = |(last, when): &(String, StdInstant)| {
            *last == cause && when.elapsed() < COMPLAINT_INTERVAL
        };
        if self.failures > patience && !self.complaint.as_ref().is_some_and(is_old) {
            tracing::warn!("no link to {}: {cause}", self.peer.contact.borrow().name);
            self.complaint = Some((cause, StdInstant::now()));
        }
    }
}

/// Something that had to be waited for.
enum Chore {
    Resolved(PeerId, Vec<Multiaddr>),
    Judged(MessageId, PeerId, bool),
}

struct Driver {
    setup: Rc<Setup>,
    swarm: Swarm<Behaviour>,
    topic: IdentTopic,
    sequence: u64,
    entries: BTreeMap<PeerId, Entry>,
    ids: HashMap<PublicKey, PeerId>,
    links: JoinSet<(PeerId, (bool, Ended))>,
    chores: FuturesUnordered<LocalBoxFuture<'static, Chore>>,
    /// Lets one reading of the gauges wait for the replica.
    reading: Arc<Semaphore>,
    stranger_logged: Option<StdInstant>,
}

impl Driver {
    async fn run(mut self, mut commands: mpsc::Receiver<Command>) -> Result<(), NetworkError> {
        let mut gauges = interval(GAUGE_INTERVAL);
        gauges.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let due = self
                .entries
                .values()
                .filter_map(|entry| entry.redial.due)
                .min();
            tokio::select! {
                // The swarm first: a connection's end must be known before the next dial.
                biased;
                event = self.swarm.select_next_some() => self.on_event(event)?,
                _ = gauges.tick() => self.report_gauges(),
                Some(ended) = self.links.join_next() => self.on_link_ended(ended.map_err(failed)?),
                Some(chore) = self.chores.next() => self.on_chore(chore),
                () = async { sleep_until(due.unwrap_or_else(Instant::now)).await }, if due.is_some() => self.dial(),
                command = commands.recv() => match command {
                    Some(Command::Send(outgoing)) => outgoing.into_iter().for_each(|item| self.send(item)),
                    Some(Command::Admit(contacts)) => self.admit(contacts),
                    None => return Ok(()),
                },
            }
        }
    }

    fn admit(&mut self, contacts: Vec<Contact>) {
        self.ids = contacts
            .iter()
            .filter_map(|c| Some((c.key, peer_id(&c.key)?)))
            .collect();
        let admitted = &mut self.swarm.behaviour_mut().admitted;
        self.entries.retain(|id, entry| {
            self.ids.contains_key(&entry.peer.contact.borrow().key) || !admitted.disallow_peer(*id)
        });
        for contact in contacts {
            let Some(&id) = self.ids.get(&contact.key) else {
                continue;
            };
            admitted.allow_peer(id);
            let entry = self.entries.entry(id).or_insert_with(|| Entry {
                peer: Rc::new(Peer::new(contact.clone())),
                redial: Redial::now(),
                connection: None,
                handshake: Duration::ZERO,
                has_link_task: false,
                was_ever_linked: false,
                refusals: 0,
                failures: 0,
                complaint: None,
            });
            if entry.peer.contact.replace(contact.clone()).addresses != contact.addresses {
                entry.redial = Redial::now();
            }
        }
    }

    fn dial(&mut self) {
        for (&id, entry) in &mut self.entries {
            let addresses = entry.peer.contact.borrow().addresses.clone();
            let is_due = entry
                .redial
                .due
                .take_if(|due| *due <= Instant::now())
                .is_some();
            if is_due && entry.connection.is_none() && !addresses.is_empty() {
                let resolved = join_all(addresses.into_iter().map(dial::resolve));
                self.chores.push(Box::pin(async move {
                    Chore::Resolved(id, resolved.await.concat())
                }));
            }
        }
    }

    fn on_chore(&mut self, chore: Chore) {
        match chore {
            Chore::Judged(message, source, is_sound) => self.judge(&message, &source, is_sound),
            Chore::Resolved(id, addresses) => {
                let options = DialOpts::peer_id(id)
                    .addresses(addresses)
                    .allocate_new_port()
                    .build();
                if let Err(error) = self.swarm.dial(options) {
                    self.on_dial_failed(id, error);
                }
            }
        }
    }

    fn on_dial_failed(&mut self, id: PeerId, error: DialError) {
        let Some(entry) = self
            .entries
            .get_mut(&id)
            .filter(|entry| entry.connection.is_none())
        else {
            return;
        };
        entry.redial.later(Duration::ZERO);
        let addresses: Vec<_> = entry
            .peer
            .contact
            .borrow()
            .addresses
            .iter()
            .map(Multiaddr::to_string)
            .collect();
        let at = addresses.join(" or ");
        match error {
            DialError::WrongPeerId { obtained, .. } => {
                let cause = format!(
                    "the node at {at} has another key, {}: check the address, and compare the genesis files \
                     with 'quorate genesis check'",
                    key_of(&obtained)
                );
                entry.complain(cause, 0);
            }
            DialError::NoAddresses => {
                entry.complain(format!("the name in {at} does not resolve"), 5)
            }
            DialError::Transport(_) if self.setup.certificate.is_some() => {
                let cause = format!(
                    "nothing answers at {at}, or release 0.1.0 does, which refuses a key in a module"
                );
                entry.complain(cause, 5)
            }
            DialError::Transport(_) => entry.complain(format!("nothing answers at {at}"), 5),
            _ => {}
        }
    }

    fn on_event(&mut self, event: SwarmEvent<BehaviourEvent>) -> Result<(), NetworkError> {
        match event {
            SwarmEvent::ConnectionEstablished {
                peer_id,
                connection_id,
                endpoint,
                established_in,
                ..
            } => self.start_link(peer_id, connection_id, endpoint.is_dialer(), established_in),
            SwarmEvent::ConnectionClosed { peer_id, .. } => {
                if let Some(entry) = self.entries.get_mut(&peer_id) {
                    entry.connection = None;
                    entry.dial_again(self.swarm.local_peer_id() > &peer_id);
                }
            }
            SwarmEvent::OutgoingConnectionError {
                peer_id: Some(id),
                error,
                ..
            } => self.on_dial_failed(id, error),
            SwarmEvent::IncomingConnectionError {
                peer_id: Some(id),
                error: ListenError::Denied { cause },
                ..
            } if cause.downcast_ref::<NotAllowed>().is_some()
                && self
                    .stranger_logged
                    .is_none_or(|when| when.elapsed() > COMPLAINT_INTERVAL) =>
            {
                self.stranger_logged = Some(StdInstant::now());
                tracing::warn!(
                    "refused {}: that key is no validator or observer of this chain",
                    key_of(&id)
                );
            }
            // A peer that dials again has given its old connection up, or is a second node with one
            // key.
            SwarmEvent::IncomingConnectionError {
                peer_id: Some(id),
                error: ListenError::Denied { cause },
                ..
            } if cause.downcast_ref::<Exceeded>().is_some()
                && self.entries.get(&id).is_some_and(Entry::is_quiet) =>
            {
                let _ = self.swarm.disconnect_peer_id(id);
            }
            SwarmEvent::ListenerClosed { reason, .. } => {
                return Err(failed(
                    reason
                        .err()
                        .map_or("its listener closed".into(), |e| e.to_string()),
                ));
            }
            SwarmEvent::Behaviour(BehaviourEvent::Gossip(gossipsub::Event::Message {
                propagation_source,
                message_id,
                message,
            })) => self.on_gossip(message_id, propagation_source, message),
            _ => {}
        }
        Ok(())
    }

    fn start_link(
        &mut self,
        id: PeerId,
        connection: ConnectionId,
        is_dialler: bool,
        handshake: Duration,
    ) {
        let streams = self.swarm.behaviour_mut().streams.take(connection);
        // One at a time, or the end of the old link would be reported after the start of the new.
        let Some((entry, streams)) = self
            .entries
            .get_mut(&id)
            .filter(|entry| !entry.has_link_task)
            .zip(streams)
        else {
            self.swarm.close_connection(connection);
            return;
        };
        (entry.connection, entry.handshake, entry.has_link_task) =
            (Some(connection), handshake, true);
        let (setup, peer) = (self.setup.clone(), entry.peer.clone());
        self.links
            .spawn_local(async move { (id, link::run(&setup, &peer, streams, is_dialler).await) });
    }

    fn on_link_ended(&mut self, (id, (was_up, ended)): (PeerId, (bool, Ended))) {
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        entry
            .connection
            .map(|connection| self.swarm.close_connection(connection));
        (entry.has_link_task, entry.refusals) = (false, entry.refusals + 1);
        if was_up {
            (entry.redial, entry.failures, entry.complaint) = (Redial::now(), 0, None);
            (entry.was_ever_linked, entry.refusals) = (true, 0);
            entry.dial_again(self.swarm.local_peer_id() > &id);
        }
        let likely_cause = match entry.was_ever_linked {
            true => "it may still hold an old connection, or no longer admit this node's key",
            false => {
                "it may not have admitted this node's key, or may be on another chain; compare the genesis files \
                 with 'quorate genesis check'"
            }
        };
        match ended {
            Ended::NoGreeting if entry.refusals <= 3 => {}
            Ended::NoGreeting => entry.complain(format!("{ended}: {likely_cause}"), 0),
            _ => entry.complain(ended.to_string(), 0),
        }
    }
}
