//! A background stream of transfers that remembers what was acknowledged, and checks it afterwards.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use quorate::{
    api::{Entry, Standing},
    client::Client,
    crypto::SecretKey,
    ledger::{Address, AssetCode, Operation, Transaction, Units},
};
use serde_json::json;

use super::{Network, block_on, wait_until};

const BATCH: usize = 8;
const OPENING_UNITS: u128 = 100_000_000;

/// Carol pays bob one cent of EUR at a time, so a test may use USD as it likes. One for each
/// network.
pub struct Load {
    shared: Arc<Shared>,
    /// Ends with the transfers whose outcome it did not learn.
    worker: Option<JoinHandle<Vec<Transaction>>>,
}

#[derive(Default)]
struct Shared {
    acknowledged: Mutex<Vec<Entry>>,
    is_over: AtomicBool,
}

fn euro() -> AssetCode {
    "EUR".parse().unwrap()
}

fn work(shared: &Shared, client: &Client, carol: &SecretKey, to: Address) -> Vec<Transaction> {
    let (from, mut open) = (carol.public().into(), Vec::new());
    while !shared.is_over.load(Relaxed) {
        open.resize_with(BATCH, || {
            let transfer = Operation::Transfer {
                from,
                to,
                asset: euro(),
                units: Units(1),
                reference: String::new(),
            };
            client
                .body(from, client.next_nonce(), vec![transfer])
                .sign(&client.chain_id(), [carol])
                .unwrap()
        });
        let mut entries = block_on(client.send_all(&open)).into_iter();
        open.retain(|_| {
            let entry = entries.next().unwrap();
            let is_open = !entry.is_final;
            shared
                .acknowledged
                .lock()
                .unwrap()
                .extend(entry.is_final.then_some(entry));
            is_open
        });
        // Leaves the processor to the nodes, and to other tests.
        thread::sleep(Duration::from_millis(60));
    }
    assert_eq!(client.liars().len(), 0, "{:?}", client.liars());
    open
}

impl Load {
    /// Sends through these nodes, failing over between them.
    pub fn start(network: &Network, nodes: &[usize]) -> Self {
        let builder = Client::builder(nodes.iter().map(|&index| network.url(index)))
            .genesis(network.genesis());
        let client = block_on(builder.timeout(Duration::from_secs(5)).connect()).unwrap();
        let (shared, carol, bob) = (
            Arc::<Shared>::default(),
            network.key("carol"),
            network.address("bob"),
        );
        let theirs = shared.clone();
        Self {
            shared,
            worker: Some(thread::spawn(move || work(&theirs, &client, &carol, bob))),
        }
    }

    pub fn acknowledged(&self) -> usize {
        self.shared.acknowledged.lock().unwrap().len()
    }

    /// Waits until transfers that are first sent after this call have committed.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let goal = self.acknowledged() + 2 * BATCH;
        wait_until("more transfers to commit", || self.acknowledged() >= goal);
    }

    /// Stops, settles what is in doubt, and demands of each of these nodes that every transfer is
    /// in the block that was acknowledged and was applied exactly once.
    #[track_caller]
    pub fn finish(mut self, network: &Network, nodes: &[usize]) {
        self.shared.is_over.store(true, Relaxed);
        let open = self.worker.take().unwrap().join().unwrap();
        let mut entries = self.shared.acknowledged.lock().unwrap().clone();
        assert!(!entries.is_empty(), "the load never got through");
        entries.extend(block_on(network.client(nodes).send_all(&open)));
        assert_eq!(
            entries
                .iter()
                .find(|entry| entry.status != Standing::Committed),
            None
        );
        network.wait_same_head(nodes);

        let paid = entries.len() as u128;
        for &index in nodes {
            for (account, units) in [
                ("carol", OPENING_UNITS - paid),
                ("bob", OPENING_UNITS + paid),
            ] {
                let reply =
                    block_on(network.client(&[index]).account(network.address(account))).unwrap();
                assert_eq!(
                    reply.balances[&euro()],
                    Units(units),
                    "{account}'s balance on node{index}"
                );
            }
        }
        // The nodes have one head, and so one history: they can share the look-ups.
        for (entry, &index) in entries.iter().zip(nodes.iter().cycle()) {
            let found = network.rpc(index, "get_transaction", json!({ "hash": entry.hash }));
            assert_eq!(
                (&found["status"], &found["height"]),
                (&json!("committed"), &json!(entry.height))
            );
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Relaxed);
    }
}
