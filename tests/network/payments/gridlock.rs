//! The gridlocks of Project Ubin, on real nodes.
//!
//! The figures are from the Monetary Authority of Singapore, "Project Ubin Phase 2, Technical
//! Documentation: Functional Testing" (2017), by section, with the results of its Quorum prototype.

use quorate::{
    client::Client,
    crypto::SecretKey,
    ledger::{Address, AssetCode, Operation, Units},
    payments::{Payer, QueueTerms},
};

use super::*;
use crate::harness::{block_on, wait_until};

/// The banks' opening balances, their payments in order, and their closing balances. `AB8` is 8 from
/// bank A to bank B, and a question mark says that it stays in the queue.
#[rustfmt::skip]
const CASES: &[(&str, &[u128], &str, &[u128])] = &[
    ("2.1.1", &[0, 0], "BA2 AB2", &[0, 0]),
    ("2.1.3", &[5, 6], "AB8 BA10 BA20 AB17", &[10, 1]),
    ("2.2.2", &[10, 8], "AB20 BA15 AB30? AB15? BA80?", &[5, 13]),
    ("2.3.1", &[0, 0, 0], "AC2 BC3 CB5 BA2", &[0, 0, 0]),
    ("2.3.3", &[3, 4, 5], "AB5 BA7 BC8 CB7", &[5, 1, 6]),
    ("2.4.2", &[5, 6, 7], "AB8 BC7 CA9 AB20? BA7 AB40? BC80? CB10?", &[13, 0, 5]),
    ("2.4.4", &[5, 6, 7], "CB9 BC8 AB7? BA20?", &[5, 7, 6]),
    ("2.5.2", &[0, 0, 0, 0, 0], "AB2 BC3 CD5 DE6 EA2 EB1 EC2 ED1", &[0, 0, 0, 0, 0]),
    ("2.5.4", &[3, 4, 5, 8, 3], "EA8 ED9 DE15 AB14 BC15 CA10", &[7, 3, 10, 2, 1]),
    ("2.6.2", &[3, 4, 5, 4, 3], "AE8 ED9 DA10 AB15? BC6? CA7?", &[5, 4, 5, 3, 2]),
    ("2.6.3", &[3, 4, 5, 4, 3], "AB5 BC6 BC30? CD8 CE80? DE7 AC6 EA8 EB100? DA5", &[5, 3, 9, 0, 2]),
    ("2.7.1", &[3, 4, 5, 4, 3], "AB8? BC10? BC20? CD30? DA40?", &[3, 4, 5, 4, 3]),
    ("2.7.3", &[3, 4, 5, 4, 3], "AB15? BC6? CA7? AE8? ED9? DA20?", &[3, 4, 5, 4, 3]),
];

fn usd() -> AssetCode {
    "USD".parse().unwrap()
}

fn transfer(from: Address, to: Address, units: u128) -> Operation {
    Operation::Transfer {
        from,
        to,
        asset: usd(),
        units: Units(units),
        reference: String::new(),
    }
}

fn open_banks(net: &Network, client: &Client, opening: &[u128]) -> Vec<(Address, Payer)> {
    let (by, mut operations, mut banks) = (net.address("alice"), Vec::new(), Vec::new());
    for &units in opening {
        let key = SecretKey::generate().unwrap();
        let address = key.public().into();
        operations.push(Operation::Open {
            by,
            address,
            registrar: false,
        });
        operations.extend((units > 0).then(|| transfer(by, address, units)));
        banks.push((address, Payer::new(client, address, [key])));
    }
    block_on(Payer::new(client, by, [net.key("alice")]).commit(None, operations)).unwrap();
    banks
}

#[test]
fn every_published_gridlock_ends_as_published() {
    let net = &Network::launch_version_2(4);
    let client = net.client(&[1]);
    for (section, opening, payments, closing) in CASES {
        let (banks, mut entries) = (open_banks(net, &client, opening), Vec::new());
        for payment in payments.split(' ') {
            let [(from, payer), (to, _)] =
                [0, 1].map(|at| &banks[usize::from(payment.as_bytes()[at] - b'A')]);
            let units = payment[2..].trim_end_matches('?').parse().unwrap();
            let queue = QueueTerms::default().apply(transfer(*from, *to, units), client.time_ms());
            entries.push(block_on(payer.commit(None, vec![queue])).unwrap().entry);
        }
        wait_until("nothing to be left to settle", || {
            block_on(client.settlement(None))
                .unwrap()
                .payments
                .is_empty()
        });
        net.wait_same_head(&[0, 1, 2, 3]);
        block_on(client.refresh(&mut entries)).unwrap();
        for (payment, entry) in payments.split(' ').zip(&entries) {
            assert_eq!(
                entry.is_settled(),
                !payment.ends_with('?'),
                "{section}: {payment}"
            );
        }
        let balance = |(address, _): &(Address, Payer)| {
            block_on(client.account(*address))
                .unwrap()
                .account
                .unwrap()
                .balance(usd())
                .0
        };
        assert_eq!(
            Vec::from_iter(banks.iter().map(balance)),
            *closing,
            "{section}"
        );
    }
}
