//! The methods about queues, customers, names and holds.

use std::{collections::BTreeMap, sync::Arc};

use super::{Answer, Backend, Caller, Fault, Json};
use crate::{
    api::{
        Entry, Queued, SettlementReply,
        queries::{MAX_LISTED, ProvedEntry, Query, QueryReply, Witness},
        requests::GetSettlement,
    },
    chain::Head,
    ledger::{Body, Operation, PaymentId, QueueStatus, Reader},
    replica::Replica,
};

pub(super) async fn answer<Q: Query>(
    backend: &Arc<Backend>,
    mut query: Q,
    caller: &Caller,
) -> Answer<Json> {
    if query.size() > MAX_LISTED {
        return Err(Fault::invalid(format!(
            "ask for at most {MAX_LISTED} at a time, not {}",
            query.size()
        )));
    }
    let (&mut min_height, &mut wants_proof) = query.options();
    backend.wait_for_height(min_height).await?;
    let read = move |backend: &Backend, head: &Head| {
        let (tree, mut read) = (&head.state.tree, BTreeMap::new());
        let value = query.answer(&mut Reader::new(|path| {
            let value = tree.get(&path, <[u8]>::to_vec)?;
            if wants_proof {
                read.insert(path, value.clone());
            }
            Ok(value)
        }))?;
        let mut entries = Vec::new();
        for (path, value) in read {
            entries.push(ProvedEntry {
                state: tree.prove(&path)?,
                value: value.unwrap_or_default().into(),
                path,
            });
        }
        let block = wants_proof.then(|| backend.node.chain.certified(head.height()));
        Ok(QueryReply {
            height: head.height(),
            time_ms: head.header.time_ms,
            value,
            proof: block.transpose()?.map(|block| Witness { block, entries }),
        })
    };
    backend.read_reply(caller, read).await
}

/// The most queues that `get_settlement` describes, and the most payees of each.
const LISTED_DEBTS: usize = 64;

pub(super) async fn settlement(
    backend: &Arc<Backend>,
    request: GetSettlement,
    caller: &Caller,
) -> Answer<Json> {
    backend.wait_for_height(request.min_height).await?;
    let look = move |replica: &Replica| {
        let mut incoming = BTreeMap::new();
        for asset in replica.head().state.assets.iter() {
            let units = request
                .address
                .map(|payee| replica.incoming(payee, asset.code));
            incoming.extend(
                units
                    .filter(|units| units.0 > 0)
                    .map(|units| (asset.code, units)),
            );
        }
        let plan = replica.settlement();
        let (queues, debts) = replica.debts(if request.address.is_none() {
            LISTED_DEBTS
        } else {
            0
        });
        let reply = SettlementReply {
            queues,
            debts,
            height: replica.head().height(),
            waiting: replica.queued_payments(),
            payments: Vec::new(),
            lapsed: Vec::new(),
            too_large: plan.too_large.clone(),
            incoming,
        };
        (reply, request.address.is_none().then(|| plan.clone()))
    };
    let (reply, plan) = backend.ask(look).await?;
    backend.wait_for_height(Some(reply.height)).await?;
    let read = move |_: &Backend, head: &Head| {
        let plan = plan.clone().unwrap_or_default();
        Ok(SettlementReply {
            payments: plan.entries(&head.state)?,
            lapsed: plan.lapsed,
            ..reply.clone()
        })
    };
    backend.read_reply(caller, read).await
}

/// Says in the entry of a committed transaction where those of its payments stand that had to wait.
pub(super) fn add_queued(entry: &mut Entry, body: &Body, head: &Head) -> Answer<()> {
    let (Some(hash), mut queued) = (entry.hash, Vec::new()) else {
        return Ok(());
    };
    for (index, operation) in (0..).zip(&body.operations) {
        let id = PaymentId::new(hash, index);
        if matches!(operation, Operation::Queue { .. })
            && let Some(payment) = Reader::of(&head.state).payment(id)?
            && (payment.status, payment.ended_by) != (QueueStatus::Settled, Some(hash))
        {
            let mut one = Queued::waiting(id);
            one.update(&payment, head.header.time_ms);
            queued.push(one);
        }
    }
    entry.queued = queued;
    Ok(())
}
