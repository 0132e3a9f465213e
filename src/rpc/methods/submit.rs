//! `submit`: hands transactions to the node, and tells each one's true standing, at once or when it
//! settles.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{
    Answer, Backend, Caller, Fault, Params, Submission, opened::READ_BYTES, parse,
    queries::add_queued,
};
use crate::{
    api::{Entry, MAX_SUBMIT, Standing, Submitted, code, requests::Submit},
    chain::Head,
    clock::now_ms,
    crypto::Hash,
    ledger::{Operation, Reason, Transaction, execution::Execution},
    replica::intake::{Screening, charge, ledger_time_ms},
    storage::{Located, Position},
};

const MAX_WAIT: Duration = Duration::from_secs(30);
/// How often a waiting call looks for transactions that have left the pool without committing.
/// A commit is noticed at once.
const RECHECK_INTERVAL: Duration = Duration::from_millis(500);
/// What is kept for each transaction until the reply, and more than its entry takes in that.
const ENTRY_BYTES: usize = 1 << 10;

/// Transactions, each with its place in the results.
type Unresolved = Vec<(usize, Arc<Transaction>)>;

fn malformed(cause: impl ToString) -> Entry {
    Entry {
        message: Some(cause.to_string()),
        ..Entry::rejected(None, Reason::Malformed)
    }
}

fn in_block(hash: Hash, located: Located) -> Entry {
    Entry::in_block(hash, located.position.height, located.failure)
}

pub(super) async fn submit(
    backend: &Arc<Backend>,
    params: Params,
    caller: &mut Caller,
) -> Answer<Submitted> {
    let request: Submit = parse(&params)?;
    if request.transactions.len() > MAX_SUBMIT {
        let count = request.transactions.len();
        return Err(Fault::invalid(format!(
            "{count} transactions, where at most {MAX_SUBMIT} are allowed"
        )));
    }
    if !backend
        .node
        .head
        .borrow()
        .state
        .governance
        .is_node_key(&backend.node.key)
    {
        let cause =
            "this node is not admitted to the network, as far as it has synced; use another";
        return Err(Fault::Refused(code::BEHIND, cause.into()));
    }
    caller.reserve(request.transactions.len() * ENTRY_BYTES)?;
    let (mut results, mut places, mut transactions) = (Vec::new(), Vec::new(), Vec::new());
    for (place, text) in request.transactions.iter().enumerate() {
        results.push(match BASE64_STANDARD.decode(text.0.as_bytes()) {
            Ok(bytes) => {
                places.push(place);
                transactions.push(Bytes::from(bytes));
                Entry::new(None, Standing::Unknown)
            }
            Err(error) => malformed(format_args!(
                "malformed transaction: it is not base64: {error}"
            )),
        });
    }
    let wait = request.wait;
    drop(params);

    // The intake keeps them even if the caller goes away.
    let sizes = transactions.iter().map(|bytes| charge(bytes.len()));
    let _charge = Some(caller.charge_apart(sizes.sum())?);
    let (reply, screened) = oneshot::channel();
    (backend.node.submit)(Submission {
        caller: caller.id(),
        transactions,
        _charge,
        reply,
    });
    let (mut pending, mut spent) = (Unresolved::new(), Unresolved::new());
    for (place, screening) in places
        .into_iter()
        .zip(screened.await.map_err(|_| Fault::stopping())?)
    {
        results[place] = match screening {
            Screening::Malformed(cause) => malformed(cause),
            Screening::Passed(transaction) => {
                pending.push((place, transaction.shared().clone()));
                Entry::new(Some(transaction.hash()), Standing::Pending)
            }
            Screening::Rejected(transaction, reason) => {
                if matches!(reason, Reason::NonceUsed | Reason::Expired) {
                    spent.push((place, transaction.clone()));
                }
                Entry::rejected(Some(transaction.hash()), reason)
            }
        };
    }
    let mut queueing: Unresolved = pending.iter().chain(&spent).cloned().collect();
    queueing.retain(|(_, transaction)| transaction.body().operations.iter().any(is_queue));
    let operations = queueing.iter().flat_map(|(_, one)| &one.body().operations);
    caller.reserve(operations.filter(|one| is_queue(one)).count() * ENTRY_BYTES / 2)?;
    resolve(backend, caller, spent, &mut results).await?;
    if wait {
        watch(backend, caller, pending, &mut results).await?;
    }
    queueing.retain(|(place, _)| results[*place].status == Standing::Committed);
    if !queueing.is_empty() {
        let read = move |_: &Backend, head: &Head| {
            let mut results = results.clone();
            for (place, transaction) in &queueing {
                add_queued(&mut results[*place], transaction.body(), head)?;
            }
            Ok(results)
        };
        results = backend.read_blocks(read).await?;
    }
    Ok(Submitted { results })
}

fn is_queue(operation: &Operation) -> bool {
    matches!(operation, Operation::Queue { .. })
}

async fn watch(
    backend: &Arc<Backend>,
    caller: &Caller,
    mut pending: Unresolved,
    results: &mut [Entry],
) -> Answer<()> {
    let (mut head, started) = (backend.node.head.clone(), Instant::now());
    let mut recheck_at = started + RECHECK_INTERVAL;
    loop {
        let height = head.borrow_and_update().height();
        let hashes: Vec<Hash> = pending
            .iter()
            .map(|(_, transaction)| transaction.hash())
            .collect();
        let mut found = backend.node.chain.locate_recent(hashes.iter()).into_iter();
        pending.retain(|(place, transaction)| {
            let located = found
                .next()
                .flatten()
                .filter(|located| located.position.height <= height);
            located
                .inspect(|&located| results[*place] = in_block(transaction.hash(), located))
                .is_none()
        });
        if !pending.is_empty() && Instant::now() >= recheck_at {
            let part = move |replica: &crate::replica::Replica| -> (Unresolved, Unresolved) {
                pending
                    .into_iter()
                    .partition(|(_, transaction)| replica.pending(&transaction.hash()).is_some())
            };
            let gone;
            (pending, gone) = backend.ask(part).await?;
            resolve(backend, caller, gone, results).await?;
            recheck_at = Instant::now() + RECHECK_INTERVAL;
        }
        if pending.is_empty() || started.elapsed() >= MAX_WAIT {
            return Ok(());
        }
        if let Ok(Err(_)) = timeout_at(recheck_at, head.changed()).await {
            return Ok(());
        }
    }
}

/// Finds out what has become of transactions that are not in the pool.
async fn resolve(
    backend: &Arc<Backend>,
    caller: &Caller,
    open: Unresolved,
    results: &mut [Entry],
) -> Answer<()> {
    if open.is_empty() {
        return Ok(());
    }
    let clock_ms = now_ms();
    let read = move |backend: &Backend, head: &Head| {
        let (mut entries, mut superseded) = (Vec::new(), Vec::new());
        for (place, transaction) in &open {
            let (entry, spender) = current_entry(backend, head, transaction, clock_ms)?;
            superseded.extend(spender.map(|position| (position, entries.len())));
            entries.push((*place, entry));
        }
        // Naming a spender costs reading its block. Those past the limit stay open, for another
        // call.
        superseded.sort_by_key(|(position, _)| position.height);
        let mut bytes = 0;
        for in_block in superseded.chunk_by(|a, b| a.0.height == b.0.height) {
            let opened = backend.open(in_block[0].0.height)?;
            for (position, index) in in_block {
                let (other, outcome) = opened.transaction(position.index.into())?;
                let mut spent_by = Entry::in_block(other.hash(), position.height, outcome.failure);
                add_queued(&mut spent_by, other.body(), head)?;
                let entry = &mut entries[*index].1;
                (entry.is_final, entry.spent_by) = (true, Some(Box::new(spent_by)));
            }
            bytes += opened.stored.block.size();
            if bytes >= READ_BYTES {
                break;
            }
        }
        Ok(entries)
    };
    let _turn = caller.reading_turn().await;
    backend
        .read_blocks(read)
        .await?
        .into_iter()
        .for_each(|(place, entry)| results[place] = entry);
    Ok(())
}

/// Final only if the chain itself rules the transaction out; this node's clock proves nothing. With
/// it comes the position of another transaction that spent its nonce.
fn current_entry(
    backend: &Backend,
    head: &Head,
    transaction: &Transaction,
    clock_ms: u64,
) -> Answer<(Entry, Option<Position>)> {
    let hash = transaction.hash();
    if let Some(located) = backend.locate(head, &hash)? {
        return Ok((in_block(hash, located), None));
    }
    for sender in &transaction.body().senders {
        if let Some(position) = backend.spender(head, sender)? {
            return Ok((
                Entry::rejected(Some(hash), Reason::NonceUsed),
                Some(position),
            ));
        }
    }
    let is_final = head.header.time_ms >= transaction.body().expires_at_ms;
    let entry =
        match Execution::new(&head.state, ledger_time_ms(head, clock_ms)).admit(transaction)? {
            Err(reason) => Entry {
                is_final,
                ..Entry::rejected(Some(hash), reason)
            },
            Ok(()) => Entry::new(Some(hash), Standing::Unknown),
        };
    Ok((entry, None))
}
