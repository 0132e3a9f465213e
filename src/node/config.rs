//! A node's settings: config.toml, its checks, and the commented file that a new home gets.

use std::{
    net::SocketAddr,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use libp2p::{Multiaddr, multiaddr::Protocol};
use serde::{Deserialize, Deserializer, de};

use crate::{
    chain::MemberCard,
    crypto::PublicKey,
    encoding::ParseError,
    files::{self, FileError},
    ledger::{MAX_OBSERVERS, MAX_VALIDATORS, Name},
    rpc,
};

const FORMAT: u32 = 1;
const POOL_MB: usize = 32;
const STATE_CACHE_MB: usize = 512;

/// What one operator decides alone. What all validators must agree on is in the chain.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    pub format: u32,
    /// Stands in where the chain has no name for this node.
    #[serde(deserialize_with = "name")]
    pub name: String,
    #[serde(deserialize_with = "address")]
    pub listen: Multiaddr,
    /// A file, from the home, or a PKCS#11 URI. Without it the key is `node.key`.
    #[serde(default)]
    pub key: Option<PathBuf>,
    #[serde(default)]
    pub peers: Vec<Peer>,
    #[serde(default = "constant::<POOL_MB>")]
    pub pool_mb: usize,
    #[serde(default = "constant::<STATE_CACHE_MB>")]
    pub state_cache_mb: usize,
    #[serde(default)]
    pub log: Log,
    #[serde(default)]
    pub rpc: rpc::Settings,
}

/// Where to dial a node, in place of what the genesis file or the chain says.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Peer {
    pub key: PublicKey,
    #[serde(deserialize_with = "address")]
    pub address: Multiaddr,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Log {
    pub level: Level,
    pub json: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

impl From<Level> for tracing::Level {
    fn from(level: Level) -> Self {
        match level {
            Level::Error => Self::ERROR,
            Level::Warn => Self::WARN,
            Level::Info => Self::INFO,
            Level::Debug => Self::DEBUG,
            Level::Trace => Self::TRACE,
        }
    }
}

fn constant<const VALUE: usize>() -> usize {
    VALUE
}

fn name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    Name::deserialize(input).map(|name| name.to_string())
}

fn address<'de, D: Deserializer<'de>>(input: D) -> Result<Multiaddr, D::Error> {
    parse_address(&String::deserialize(input)?).map_err(de::Error::custom)
}

/// Reads the one kind of multiaddr that a node speaks: a host and a TCP port.
pub(crate) fn parse_address(text: &str) -> Result<Multiaddr, ParseError> {
    use Protocol::{Dns, Dns4, Dns6, Ip4, Ip6, Tcp};
    let is_tcp = |address: &Multiaddr| {
        matches!(
            address.iter().collect::<Vec<_>>()[..],
            [Ip4(_) | Ip6(_) | Dns(_) | Dns4(_) | Dns6(_), Tcp(1..)]
        )
    };
    let form = "write it as /dns4/north.example/tcp/7500 or /ip4/10.0.0.5/tcp/7500";
    (text
        .parse()
        .ok()
        .filter(|address| is_tcp(address) && !text.contains(char::is_whitespace)))
    .ok_or_else(|| ParseError::new(text, "a node's address", form))
}

/// A member may give no address, and then has to do the dialling itself.
pub(crate) fn check_hint(card: &MemberCard) -> Result<(), String> {
    if card.address.is_empty() {
        return Ok(());
    }
    parse_address(&card.address)
        .map(drop)
        .map_err(|error| format!("address: {error}"))
}

fn within(field: &str, value: usize, range: RangeInclusive<usize>) -> Result<(), String> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(format!(
        "{field} must be {} to {}, not {value}",
        range.start(),
        range.end()
    ))
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        Self::parse(&files::read_text(path, files::SMALL)?)
            .map_err(|cause| FileError::new(path, cause))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let config: Self = files::parse_toml(text)?;
        if !matches!(
            config.listen.iter().next(),
            Some(Protocol::Ip4(_) | Protocol::Ip6(_))
        ) {
            return Err(
                "listen: give an IP address and not a name, such as /ip4/0.0.0.0/tcp/7500".into(),
            );
        }
        within("pool_mb", config.pool_mb, 1..=4_096)?;
        // One client gets half, which must hold the largest request or block.
        within(
            "rpc.memory_mb",
            config.rpc.memory_mb.get().into(),
            64..=65_535,
        )?;
        within("state_cache_mb", config.state_cache_mb, 1..=1_048_576)?;
        within(
            "the number of peers",
            config.peers.len(),
            0..=MAX_VALIDATORS + MAX_OBSERVERS,
        )?;
        for (index, peer) in config.peers.iter().enumerate() {
            if config.peers[..index]
                .iter()
                .any(|other| other.key == peer.key)
            {
                return Err(format!(
                    "peers[{index}]: the key {} is a duplicate",
                    peer.key
                ));
            }
        }
        Ok(config)
    }
}

/// The config.toml of a new home. Defaults stay commented out, so that a later release may improve
/// them.
pub(crate) fn template(name: &Name, listen: &Multiaddr, rpc_listen: SocketAddr) -> String {
    let rpc::Settings {
        max_connections,
        max_connections_per_client,
        memory_mb,
        calls_per_second,
        loopback_calls_per_second,
        request_timeout_seconds,
        ..
    } = rpc::Settings::default();
    format!(
        r##"# The settings of one Quorate node, read when it starts. A line such as "#pool_mb = {POOL_MB}" shows a
# default or an example: remove the # to set it. Timeouts and block limits are not here, because all
# validators must agree on them: see 'quorate gov propose'.
format = {FORMAT}

# What this node calls itself while the chain has no name for it.
name = "{name}"

# Where the other nodes connect. They must be able to reach this port.
listen = "{listen}"

# The node's key: a file, encrypted or not, or a URI such as "pkcs11:token=...;object=...?module-path=...".
#key = "node.key"

# Megabytes of transactions that may wait for a block, 1 to 4096. Past that, clients get pool_full.
#pool_mb = {POOL_MB}

# Megabytes of ledger state kept in memory. A larger state still works, more slowly.
#state_cache_mb = {STATE_CACHE_MB}

[log]
# One of error, warn, info, debug and trace. The log goes to standard error.
#level = "info"
# One JSON object a line, for a collector.
#json = false

[rpc]
# Where clients, the explorer, /health, /ready and /metrics are served. Any address but loopback also
# needs access_file, token_file or public.
listen = "{rpc_listen}"

# Names each client, with its token or certificate and what it may do; docs/security.md shows how. Relative
# paths start at this folder. The node reads this file, tokens and certificates again when they change.
#access_file = "access.toml"

# A file that holds one bearer token, which may do everything.
#token_file = "rpc.token"
# Serve anyone who can reach the port, with no token. They can read the whole ledger.
#public = false
# The DNS names under which a browser may use a node that has no token.
#hosts = ["ledger.north.example"]

# Serve HTTPS, with a certificate chain and its key in PEM.
#tls_certificate_file = "tls.crt"
#tls_key_file = "tls.key"

# The authority that signs the certificates of the clients in access_file.
#tls_client_authority_file = "clients.crt"

# Open connections: in all, and from one address other than loopback.
#max_connections = {max_connections}
#max_connections_per_client = {max_connections_per_client}
# Megabytes for the requests and replies of all connections, at least 64. Past it, large ones are refused.
#memory_mb = {memory_mb}
# Calls a second: from one address other than loopback, and from loopback.
#calls_per_second = {calls_per_second}
#loopback_calls_per_second = {loopback_calls_per_second}
# Seconds allowed for each of the TLS handshake, a request's headers and its body.
#request_timeout_seconds = {request_timeout_seconds}

# Addresses come from the genesis file and the chain. Add one such table for each node that has moved,
# or that this node cannot know of yet because it is far behind.
#[[peers]]
#key = "qr1..."
#address = "/dns4/south.example/tcp/7500"
"##
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::SecretKey;

    fn written() -> String {
        let listen = parse_address("/ip4/0.0.0.0/tcp/7500").unwrap();
        template(
            &"north".parse().unwrap(),
            &listen,
            rpc::Settings::default().listen,
        )
    }

    #[test]
    fn the_template_shows_every_setting_with_its_true_default() {
        let key = SecretKey::from_seed([1; 32]).public().to_string();
        let text = written()
            .replace("\n# ", "\n## ")
            .replace("\n#", "\n")
            .replace("qr1...", &key);
        let (mut shown, default) = (
            Config::parse(&text).unwrap(),
            Config::parse(&written()).unwrap(),
        );
        for field in serde_json::to_value(&default.rpc)
            .unwrap()
            .as_object()
            .unwrap()
            .keys()
        {
            assert!(
                text.contains(&format!("\n{field} = ")),
                "the template lacks rpc.{field}"
            );
        }
        // The rest are examples.
        assert_eq!(shown.peers.drain(..).count(), 1);
        shown.rpc.hosts.clear();
        (
            shown.key,
            shown.rpc.access_file,
            shown.rpc.tls_client_authority_file,
        ) = (None, None, None);
        (
            shown.rpc.token_file,
            shown.rpc.tls_certificate_file,
            shown.rpc.tls_key_file,
        ) = (None, None, None);
        assert_eq!(shown, default);
    }

    #[test]
    fn a_wrong_setting_is_named() {
        for (old, new, expected) in [
            (
                "#pool_mb = 32\n",
                "pool_mib = 32\n",
                "line 16: pool_mib: unknown field",
            ),
            (
                "#pool_mb = 32\n",
                "pool_mb = 0\n",
                "pool_mb must be 1 to 4096, not 0",
            ),
            (
                "#pool_mb = 32\n",
                "pool_mb = \"32\"\n",
                "pool_mb: invalid type",
            ),
            ("#json = false", "json = no", "line 25: "),
            (
                "#level = \"info\"",
                "level = \"loud\"",
                "log.level: unknown variant",
            ),
            ("#public", "publik", "rpc.publik: unknown field"),
            (
                "/ip4/0.0.0.0/tcp/7500",
                "0.0.0.0:7500",
                "listen: \"0.0.0.0:7500\" is not a node's address",
            ),
            (
                "/ip4/0.0.0.0/tcp/7500",
                "/ip4/0.0.0.0/udp/7500",
                "is not a node's address",
            ),
            (
                "/ip4/0.0.0.0",
                "/dns4/north.example",
                "listen: give an IP address",
            ),
            ("name = \"north\"", "", "missing field `name`"),
            (
                "format = 1",
                "format = 2\nfuture = true",
                "reads format 1, not 2",
            ),
        ] {
            let error = Config::parse(&written().replace(old, new)).unwrap_err();
            assert!(error.contains(expected), "{new:?} gave {error:?}");
        }
    }
}
