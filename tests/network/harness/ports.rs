//! Hands each test a block of ports that no other test, in any process, is using.

use std::net::{Ipv4Addr, TcpListener};

const BLOCK: u16 = 20;

/// The ports `base + i` and `base + 100 + i` for i below 19, as a devnet lays them out.
pub struct Ports {
    pub base: u16,
    /// The block's last port. Holding it is the lock, and it ends with the process.
    _claim: TcpListener,
}

impl Ports {
    pub fn claim() -> Self {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok();
        // Below the range from which the system picks the ports of outgoing connections.
        let mut bases = (10_000..20_000)
            .step_by(BLOCK.into())
            .filter(|base| base % 200 < 100);
        let claim = |base: u16| {
            let claim = bind(base + BLOCK - 1)?;
            let is_free =
                (base..base + BLOCK - 1).all(|port| bind(port).and(bind(port + 100)).is_some());
            is_free.then_some(Self {
                base,
                _claim: claim,
            })
        };
        bases.find_map(claim).expect("no block of ports is free")
    }

    pub fn rpc(&self, index: usize) -> u16 {
        assert!(index < usize::from(BLOCK - 1));
        self.base + index as u16
    }

    pub fn peer(&self, index: usize) -> u16 {
        self.rpc(index) + 100
    }
}
