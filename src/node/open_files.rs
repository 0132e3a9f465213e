//! Shares out the files that the process may open, so that no caller can take what storage needs.

use std::num::NonZeroU16;

use crate::{
    ledger::{MAX_OBSERVERS, MAX_VALIDATORS},
    rpc::MAX_TURNED_AWAY,
    storage::FEW_FILES,
};

/// The standard streams, locks, ports and event queues, the journal, RocksDB's logs, the files
/// that it is writing, and the tables of a check or a repair.
const FIXED: usize = 44 + FEW_FILES;
const MOST_TABLES: usize = 400;
/// Every handshake that the network allows, and a link and a dial for every node. Its transport
/// also keeps to a quarter of the limit.
const MOST_PEER_SOCKETS: usize = 256 + 2 * (MAX_VALIDATORS + MAX_OBSERVERS);
/// A node that no operator could ask would be worse than one that may run out.
const LEAST_CONNECTIONS: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Shares {
    pub tables: usize,
    pub rpc_connections: NonZeroU16,
}

/// All that is set aside before the RPC's connections, and the tables' part of it.
fn reserved(limit: usize) -> (usize, usize) {
    let tables = (limit / 8).clamp(FEW_FILES, MOST_TABLES);
    let peers = (limit / 4).min(MOST_PEER_SOCKETS);
    (FIXED + tables + peers + MAX_TURNED_AWAY, tables)
}

pub(super) fn share(limit: usize, wanted: NonZeroU16) -> Shares {
    let (reserved, tables) = reserved(limit);
    let room = limit.saturating_sub(reserved).max(LEAST_CONNECTIONS);
    let room = u16::try_from(room).ok().and_then(NonZeroU16::new);
    Shares {
        tables,
        rpc_connections: room.map_or(wanted, |room| room.min(wanted)),
    }
}

/// A limit under which nothing is cut down.
pub(super) fn ample(wanted: NonZeroU16) -> usize {
    let (reserved, _) = reserved(usize::MAX);
    reserved + usize::from(wanted.get())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_fit_the_limit_and_connections_give_way_first() {
        let wanted = NonZeroU16::new(512).unwrap();
        let connections = |limit| usize::from(share(limit, wanted).rpc_connections.get());
        for limit in 220..5_000 {
            assert!(reserved(limit).0 + connections(limit) <= limit, "{limit}");
        }
        let limits = [0, 256, 1_024, ample(wanted), usize::MAX];
        assert_eq!(limits.map(connections), [8, 32, 512, 512, 512]);
        assert_eq!(share(usize::MAX, wanted).tables, MOST_TABLES);
    }
}
