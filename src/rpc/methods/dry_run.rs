//! Tries a transaction on the latest state, and keeps nothing of it.
//!
//! It takes no signatures, so that no node is handed what it could commit.

use std::sync::Arc;

use super::{Answer, Backend, Caller, Fault, Json};
use crate::{
    api::{Entry, requests::DryRun},
    chain::Head,
    clock::now_ms,
    crypto::Signature,
    ledger::{Transaction, execution::Execution},
    replica::intake::ledger_time_ms,
};

pub(super) async fn dry_run(
    backend: &Arc<Backend>,
    request: DryRun,
    caller: &Caller,
) -> Answer<Json> {
    backend.wait_for_height(request.min_height).await?;
    let blank = Signature::from_bytes([0; 64]);
    let signatures = request.keys.into_iter().map(|key| (key, blank)).collect();
    let chain_id = backend.node.genesis.chain_id();
    let transaction =
        Transaction::new(&chain_id, request.transaction, signatures).map_err(Fault::invalid)?;
    let read = move |_: &Backend, head: &Head| {
        let mut execution = Execution::new(&head.state, ledger_time_ms(head, now_ms()));
        let hash = transaction.hash();
        let entry = match execution.apply(&transaction)? {
            Ok(outcome) => Entry::proved(
                hash,
                head.height().next(),
                transaction.body().clone(),
                outcome,
            ),
            Err(reason) => Entry::rejected(Some(hash), reason),
        };
        Ok(Entry {
            is_final: false,
            transaction: None,
            ..entry
        })
    };
    backend.read_reply(caller, read).await
}
