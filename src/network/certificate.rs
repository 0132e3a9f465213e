//! Lets a node whose key is in a module link with another key, which the node key has certified.
//!
//! libp2p needs a key's raw seed. So such a node makes a transport key at each start, and shows its
//! certificate after Noise. From there on the connection goes by the node key, like any other.

use std::{io, time::Duration};

use futures::{AsyncRead, AsyncWrite, AsyncWriteExt, FutureExt, future::BoxFuture};
use libp2p::{
    PeerId,
    core::{
        ConnectedPoint,
        upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade, UpgradeInfo},
    },
    identity,
    multiaddr::Protocol,
};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use yamux::Mode;

use super::{multiplexer::Multiplexer, wire};
use crate::{
    clock::now_ms,
    crypto::{Hash, Key, KeyError, PublicKey, Signature, SignatureCheck},
};

/// How long a stolen transport key is of use, and how long a node can link without its module.
const LIFETIME_MS: u64 = 7 * 24 * 3_600_000;
const PLAIN: &str = "/yamux/1.0.0";
/// Each end sends its certificate, or that it has none, and then speaks yamux.
const CERTIFIED: &str = "/quorate/certified-yamux/1";

pub(super) fn peer_id(key: &PublicKey) -> Option<PeerId> {
    let key = identity::ed25519::PublicKey::try_from_bytes(&key.0).ok()?;
    Some(identity::PublicKey::from(key).to_peer_id())
}

/// An Ed25519 key is short enough to be its own peer id.
pub(super) fn key_in(id: &PeerId) -> Option<PublicKey> {
    let key = PublicKey(*id.as_ref().digest().last_chunk()?);
    (peer_id(&key)? == *id).then_some(key)
}

/// A node key's word that a transport key speaks for it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Certificate {
    pub node: PublicKey,
    expires_at_ms: u64,
    signature: Signature,
}

impl Certificate {
    /// As it goes before a gossiped frame.
    pub(super) const BYTES: usize = 32 + 8 + 64;

    pub fn issue(node: &Key, transport: PublicKey, chain_id: Hash) -> Result<Self, KeyError> {
        Self::issue_until(node, transport, chain_id, now_ms() + LIFETIME_MS)
    }

    fn issue_until(
        node: &Key,
        transport: PublicKey,
        chain_id: Hash,
        expires_at_ms: u64,
    ) -> Result<Self, KeyError> {
        Ok(Self {
            node: node.public(),
            expires_at_ms,
            signature: node.sign(&digest(chain_id, transport, expires_at_ms))?,
        })
    }

    /// The node that `bearer` speaks for, and for how much longer.
    pub(super) fn check(&self, bearer: &PeerId, chain_id: Hash) -> Option<(PeerId, Duration)> {
        let left_ms = self.expires_at_ms.saturating_sub(now_ms());
        let digest = digest(chain_id, key_in(bearer)?, self.expires_at_ms);
        // Twice the lifetime, since clocks differ.
        let holds = (1..=2 * LIFETIME_MS).contains(&left_ms)
            && SignatureCheck::new(&self.node, &digest, &self.signature).holds();
        Some((
            peer_id(&self.node).filter(|_| holds)?,
            Duration::from_millis(left_ms),
        ))
    }
}

fn digest(chain_id: Hash, transport: PublicKey, expires_at_ms: u64) -> Hash {
    Hash::tagged(
        "quorate/transport-key/1",
        &(chain_id, transport, expires_at_ms),
    )
}

/// The step of a handshake between Noise and yamux.
#[derive(Clone)]
pub(super) struct Introduction {
    own: Option<Certificate>,
    chain_id: Hash,
    /// By Noise.
    remote: PeerId,
    offers: &'static [&'static str],
}

impl Introduction {
    pub fn factory(
        certificate: Option<watch::Receiver<Certificate>>,
        chain_id: Hash,
    ) -> impl Fn(&PeerId, &ConnectedPoint) -> Self + Clone + Send + Unpin + use<> {
        move |remote, endpoint| {
            let own = certificate.as_ref().map(|latest| *latest.borrow());
            let is_as_dialled = matches!(endpoint, ConnectedPoint::Dialer { address, .. }
                if address.iter().last() == Some(Protocol::P2p(*remote)));
            Self {
                own,
                chain_id,
                remote: *remote,
                offers: match (own, is_as_dialled) {
                    (Some(_), _) => &[CERTIFIED],
                    // A single offer takes no round trip.
                    (None, true) => &[PLAIN],
                    (None, false) => &[CERTIFIED, PLAIN],
                },
            }
        }
    }

    async fn run<S>(self, mut socket: S, protocol: &str, mode: Mode) -> io::Result<Multiplexer<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        if protocol == PLAIN {
            return Ok(Multiplexer::new(socket, mode));
        }
        socket.write_all(&wire::framed(&self.own, 0)).await?;
        socket.flush().await?;
        let theirs: Option<Certificate> = wire::read_small(&mut socket)
            .await
            .map_err(io::Error::other)?;
        let multiplexer = Multiplexer::new(socket, mode);
        let Some(certificate) = theirs else {
            return Ok(multiplexer);
        };
        let (node, left) = certificate
            .check(&self.remote, self.chain_id)
            .ok_or_else(|| {
                io::Error::other(
                    "its transport key's certificate has expired, or is of another chain",
                )
            })?;
        Ok(multiplexer.certified(node, left))
    }
}

impl UpgradeInfo for Introduction {
    type Info = &'static str;
    type InfoIter = Vec<&'static str>;

    fn protocol_info(&self) -> Self::InfoIter {
        self.offers.into()
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> InboundConnectionUpgrade<S>
    for Introduction
{
    type Output = Multiplexer<S>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Multiplexer<S>>>;

    fn upgrade_inbound(self, socket: S, protocol: Self::Info) -> Self::Future {
        self.run(socket, protocol, Mode::Server).boxed()
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> OutboundConnectionUpgrade<S>
    for Introduction
{
    type Output = Multiplexer<S>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Multiplexer<S>>>;

    fn upgrade_outbound(self, socket: S, protocol: Self::Info) -> Self::Future {
        self.run(socket, protocol, Mode::Client).boxed()
    }
}

#[test]
fn a_certificate_holds_for_one_transport_key_on_one_chain_for_a_limited_time() {
    use crate::{crypto::SecretKey, encoding::encode};
    let [node, transport, thief] =
        [1, 2, 3].map(|seed| Key::from(SecretKey::from_seed([seed; 32])));
    let (id, chain) = (|key: &Key| peer_id(&key.public()).unwrap(), Hash([1; 32]));
    let until = |ms| Certificate::issue_until(&node, transport.public(), chain, ms).unwrap();
    let sound = until(now_ms() + LIFETIME_MS);
    assert_eq!(encode(&sound).len(), Certificate::BYTES);
    assert_eq!(sound.check(&id(&transport), chain).unwrap().0, id(&node));
    assert!(sound.check(&id(&thief), chain).is_none());
    assert!(sound.check(&id(&transport), Hash([2; 32])).is_none());
    let forged = Certificate {
        node: thief.public(),
        ..sound
    };
    for bad in [
        until(now_ms() - 1),
        until(now_ms() + 3 * LIFETIME_MS),
        forged,
    ] {
        assert!(bad.check(&id(&transport), chain).is_none());
    }
}
