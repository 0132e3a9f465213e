//! Which protocol version a block's operations are held to.

use std::collections::BTreeMap;

use super::*;
use crate::{
    crypto::Hash,
    ledger::{
        Body, Nonce, Operation, Params, Sender,
        tests::{at, key, pay},
    },
};

fn state_at(protocol_version: u32) -> State {
    let accounts = BTreeMap::from([(at("alice"), Account::new(at("alice"), true))]);
    let governance = Governance {
        protocol_version,
        ..Governance::founding(Vec::new(), Params::default(), 1)
    };
    State::founding(&accounts, &[], &governance).unwrap()
}

fn from_alice(operations: Vec<Operation>) -> Transaction {
    let sender = Sender {
        address: at("alice"),
        nonce: Nonce(0),
    };
    let body = Body::new(vec![sender], 1, operations);
    body.sign(&Hash::default(), [&key("alice")]).unwrap()
}

/// No chain is at version 0. It stands for any version before the one that an operation needs.
#[test]
fn an_operation_is_rejected_until_the_block_after_the_upgrade_that_brings_it() {
    let payment = from_alice(vec![pay("alice", "alice", "USD", 1)]);
    let mut execution = Execution::new(&state_at(0), 0);
    assert_eq!(execution.admit(&from_alice(vec![])).unwrap(), Ok(()));
    assert_eq!(execution.admit(&payment).unwrap(), Err(Reason::Malformed));

    execution.state.governance_mut().unwrap().protocol_version = 1;
    assert_eq!(execution.apply(&payment).unwrap(), Err(Reason::Malformed));

    let (upgraded, _) = execution.finish(1).unwrap();
    for parent in [upgraded, state_at(2)] {
        assert_eq!(Execution::new(&parent, 0).admit(&payment).unwrap(), Ok(()));
    }
}
