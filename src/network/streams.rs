//! Opens and accepts the streams of one connection, and hands them to that connection's link.

use std::{
    collections::HashMap,
    convert::Infallible,
    future::{Ready, ready},
    task::{Context, Poll},
};

use libp2p::{
    InboundUpgrade, Multiaddr, PeerId, Stream, StreamProtocol,
    core::{Endpoint, UpgradeInfo, transport::PortUse, upgrade::ReadyUpgrade},
    swarm::{
        ConnectionDenied, ConnectionHandler, ConnectionHandlerEvent, ConnectionId, FromSwarm,
        NetworkBehaviour, StreamUpgradeError, SubstreamProtocol, ToSwarm, handler::ConnectionEvent,
    },
};
use tokio::sync::{mpsc, oneshot};

use super::wire::{FIRST_PROTOCOLS, PROTOCOLS};

pub(super) enum NotOpened {
    UnknownProtocol,
    Closed,
}

type Reply = oneshot::Sender<Result<Stream, NotOpened>>;

/// A link's end of its connection.
pub(super) struct Streams {
    requests: mpsc::UnboundedSender<(StreamProtocol, Reply)>,
    accepted: mpsc::Receiver<(StreamProtocol, Stream)>,
}

impl Streams {
    pub async fn open(&self, protocol: StreamProtocol) -> Result<Stream, NotOpened> {
        let (reply, opened) = oneshot::channel();
        self.requests
            .send((protocol, reply))
            .map_err(|_| NotOpened::Closed)?;
        opened.await.unwrap_or(Err(NotOpened::Closed))
    }

    pub async fn accept(&mut self) -> Option<(StreamProtocol, Stream)> {
        self.accepted.recv().await
    }

    /// Ends with the connection.
    pub async fn closed(&self) {
        self.requests.closed().await;
    }
}

/// Holds each new connection's [`Streams`] until the swarm has announced it.
#[derive(Default)]
pub(super) struct Behaviour(HashMap<ConnectionId, Streams>);

impl Behaviour {
    pub fn take(&mut self, connection: ConnectionId) -> Option<Streams> {
        self.0.remove(&connection)
    }

    fn handler(&mut self, connection: ConnectionId) -> Handler {
        let (requests, requested) = mpsc::unbounded_channel();
        let (accept, accepted) = mpsc::channel(PROTOCOLS.len());
        self.0.insert(connection, Streams { requests, accepted });
        Handler { requested, accept }
    }
}

impl NetworkBehaviour for Behaviour {
    type ConnectionHandler = Handler;
    type ToSwarm = Infallible;

    fn handle_established_inbound_connection(
        &mut self,
        connection: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(self.handler(connection))
    }

    fn handle_established_outbound_connection(
        &mut self,
        connection: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(self.handler(connection))
    }

    fn on_swarm_event(&mut self, _: FromSwarm) {}

    fn on_connection_handler_event(&mut self, _: PeerId, _: ConnectionId, _: Infallible) {}

    fn poll(&mut self, _: &mut Context) -> Poll<ToSwarm<Infallible, Infallible>> {
        Poll::Pending
    }
}

pub(super) struct Handler {
    requested: mpsc::UnboundedReceiver<(StreamProtocol, Reply)>,
    accept: mpsc::Sender<(StreamProtocol, Stream)>,
}

impl ConnectionHandler for Handler {
    type FromBehaviour = Infallible;
    type ToBehaviour = Infallible;
    type InboundProtocol = AnyOfOurs;
    type OutboundProtocol = ReadyUpgrade<StreamProtocol>;
    type InboundOpenInfo = ();
    type OutboundOpenInfo = Reply;

    fn listen_protocol(&self) -> SubstreamProtocol<AnyOfOurs> {
        SubstreamProtocol::new(AnyOfOurs, ())
    }

    fn connection_keep_alive(&self) -> bool {
        !self.accept.is_closed()
    }

    fn poll(
        &mut self,
        context: &mut Context,
    ) -> Poll<ConnectionHandlerEvent<Self::OutboundProtocol, Reply, Infallible>> {
        let Poll::Ready(Some((protocol, reply))) = self.requested.poll_recv(context) else {
            return Poll::Pending;
        };
        let protocol = SubstreamProtocol::new(ReadyUpgrade::new(protocol), reply);
        Poll::Ready(ConnectionHandlerEvent::OutboundSubstreamRequest { protocol })
    }

    fn on_behaviour_event(&mut self, _: Infallible) {}

    fn on_connection_event(
        &mut self,
        event: ConnectionEvent<AnyOfOurs, Self::OutboundProtocol, (), Reply>,
    ) {
        match event {
            // More streams than a link has are dropped.
            ConnectionEvent::FullyNegotiatedInbound(inbound) => {
                drop(self.accept.try_send(inbound.protocol))
            }
            ConnectionEvent::FullyNegotiatedOutbound(outbound) => {
                drop(outbound.info.send(Ok(outbound.protocol)))
            }
            ConnectionEvent::DialUpgradeError(failed) => {
                let is_unknown = matches!(failed.error, StreamUpgradeError::NegotiationFailed);
                let _ = failed.info.send(Err(if is_unknown {
                    NotOpened::UnknownProtocol
                } else {
                    NotOpened::Closed
                }));
            }
            _ => {}
        }
    }
}

pub(super) struct AnyOfOurs;

impl UpgradeInfo for AnyOfOurs {
    type Info = StreamProtocol;
    type InfoIter = Vec<StreamProtocol>;

    fn protocol_info(&self) -> Self::InfoIter {
        PROTOCOLS.into_iter().chain(FIRST_PROTOCOLS).collect()
    }
}

impl InboundUpgrade<Stream> for AnyOfOurs {
    type Output = (StreamProtocol, Stream);
    type Error = Infallible;
    type Future = Ready<Result<Self::Output, Infallible>>;

    fn upgrade_inbound(self, stream: Stream, protocol: StreamProtocol) -> Self::Future {
        ready(Ok((protocol, stream)))
    }
}
