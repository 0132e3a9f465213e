//! How a connection becomes a link: its streams are opened, and both ends say which chain they are
//! on.

use std::time::Duration;

use futures::{AsyncReadExt, AsyncWriteExt, future::join_all};
use libp2p::{Stream, StreamProtocol};

use super::{
    Ended,
    streams::{NotOpened, Streams},
    wire::{self, FIRST_PROTOCOLS, Greeting, PROTOCOLS},
};
use crate::{crypto::Hash, replica::Dialect};

/// Release 0.1.0 drops a stream that arrives together with another peer's.
const OPEN_ATTEMPTS: u32 = 5;

pub(super) struct Greeted {
    pub dialect: Dialect,
    /// In the order of [`Lane::ALL`](crate::replica::Lane::ALL).
    pub lanes: Vec<Stream>,
    /// Release 0.1.0 has none.
    pub control: Option<Stream>,
}

pub(super) async fn as_dialler(streams: &Streams, chain_id: Hash) -> Result<Greeted, Ended> {
    match join_all(PROTOCOLS.map(|protocol| streams.open(protocol)))
        .await
        .into_iter()
        .collect()
    {
        Ok(opened) => greet(opened, chain_id).await,
        Err(NotOpened::Closed) => Err(Ended::NoGreeting),
        Err(NotOpened::UnknownProtocol) => {
            let mut lanes = Vec::new();
            for protocol in FIRST_PROTOCOLS {
                lanes.push(open_first(streams, protocol, chain_id).await?);
            }
            Ok(Greeted {
                dialect: Dialect::First,
                lanes,
                control: None,
            })
        }
    }
}

pub(super) async fn as_listener(streams: &mut Streams, chain_id: Hash) -> Result<Greeted, Ended> {
    let (mut opened, mut first) = (PROTOCOLS.map(|_| None), Vec::new());
    while opened.iter().any(Option::is_none) {
        let (protocol, mut stream) = streams.accept().await.ok_or(Ended::NoGreeting)?;
        match PROTOCOLS.iter().position(|known| *known == protocol) {
            Some(index) => opened[index] = Some(stream),
            None if protocol == FIRST_PROTOCOLS[first.len()] => {
                greet_first(&mut stream, chain_id).await?;
                first.push(stream);
                if first.len() == FIRST_PROTOCOLS.len() {
                    return Ok(Greeted {
                        dialect: Dialect::First,
                        lanes: first,
                        control: None,
                    });
                }
            }
            None => return Err(Ended::Malformed),
        }
    }
    greet(opened.into_iter().flatten().collect(), chain_id).await
}

/// `streams` are in the order of [`PROTOCOLS`].
async fn greet(mut streams: Vec<Stream>, ours: Hash) -> Result<Greeted, Ended> {
    let mut control = streams.pop().ok_or(Ended::NoGreeting)?;
    control
        .write_all(&wire::framed(&Greeting::new(ours), 0))
        .await
        .map_err(|_| Ended::NoGreeting)?;
    let greeting: Greeting = wire::read_small(&mut control)
        .await
        .map_err(|ended| match ended {
            Ended::Lost => Ended::NoGreeting,
            other => other,
        })?;
    check_chain(greeting.chain_id, ours)?;
    Ok(Greeted {
        dialect: greeting.dialect(),
        lanes: streams,
        control: Some(control),
    })
}

async fn open_first(
    streams: &Streams,
    protocol: StreamProtocol,
    chain_id: Hash,
) -> Result<Stream, Ended> {
    for attempt in 0..OPEN_ATTEMPTS {
        let mut stream = streams
            .open(protocol.clone())
            .await
            .map_err(|_| Ended::NoGreeting)?;
        match greet_first(&mut stream, chain_id).await {
            Err(Ended::NoGreeting) => tokio::time::sleep(Duration::from_millis(5 << attempt)).await,
            other => return other.map(|()| stream),
        }
    }
    Err(Ended::NoGreeting)
}

/// Release 0.1.0 begins each stream with the bare chain id.
async fn greet_first(stream: &mut Stream, ours: Hash) -> Result<(), Ended> {
    let mut theirs = Hash::default();
    let exchange = async {
        stream.write_all(&ours.0).await?;
        stream.flush().await?;
        stream.read_exact(&mut theirs.0).await
    };
    exchange.await.map_err(|_| Ended::NoGreeting)?;
    check_chain(theirs, ours)
}

fn check_chain(theirs: Hash, ours: Hash) -> Result<(), Ended> {
    if theirs == ours {
        Ok(())
    } else {
        Err(Ended::OtherChain { theirs, ours })
    }
}
