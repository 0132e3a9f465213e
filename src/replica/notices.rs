//! The transactions that a node sends with its own key: to come to vote, or to make a block.

use std::mem;

use super::{Context, own_transaction::OwnTransaction, pool::Pool};
use crate::{
    chain::Height,
    consensus::{Participation, Timer},
    crypto::{Hash, Signature},
    ledger::{Body, Nonce, Operation, Sender, Verified},
};

const LIFETIME_MS: u64 = 24 * 3_600_000;

pub(super) struct Notices {
    /// Random, and new at each start.
    seed: Hash,
    /// The hash of its latest notice.
    latest: Option<Hash>,
    /// That notice, while it is with the signer.
    unsigned: Option<OwnTransaction>,
    /// On which head it was drafted, and when.
    drafted: Option<(Height, u64)>,
    pub is_block_wanted: bool,
}

impl Notices {
    pub fn new(seed: Hash) -> Self {
        Self {
            seed,
            latest: None,
            unsigned: None,
            drafted: None,
            is_block_wanted: false,
        }
    }

    /// Returns the digest to sign, if a notice is due and the last one is no longer pending.
    pub fn draft(&mut self, context: &Context, pool: &Pool) -> Option<Hash> {
        let is_wanted = mem::take(&mut self.is_block_wanted) && context.can_vote();
        let operations = due_operations(context).or(is_wanted.then(Vec::new))?;
        if self.unsigned.is_some()
            || self
                .latest
                .is_some_and(|hash| pool.pending().contains(&hash))
        {
            return None;
        }
        // The pool has refused it, and would do so again at once.
        let (height, now_ms) = (context.head.height(), context.now.steady_ms);
        let pause_ms = context.duration_ms(Timer::Heartbeat);
        if self
            .drafted
            .is_some_and(|(on, ms)| on == height && now_ms < ms + pause_ms)
        {
            return None;
        }
        self.drafted = Some((height, now_ms));
        let unique = Hash::tagged("quorate/notice/1", &(self.seed, height));
        let sender = Sender {
            address: context.me.into(),
            nonce: Nonce(u64::from_le_bytes(unique.0.as_chunks().0[0])),
        };
        let expires_at_ms = context.ledger_time_ms().saturating_add(LIFETIME_MS);
        let notice =
            OwnTransaction::new(context, Body::new(vec![sender], expires_at_ms, operations));
        self.latest = Some(notice.digest());
        self.unsigned = Some(notice);
        self.latest
    }

    /// The notice, if this is its signature.
    pub fn on_signed(
        &mut self,
        context: &Context,
        digest: Hash,
        signature: Signature,
    ) -> Option<Verified> {
        let notice = self.unsigned.take_if(|own| own.digest() == digest)?;
        notice.signed(context, signature)
    }
}

fn due_operations(context: &Context) -> Option<Vec<Operation>> {
    let governance = &context.head.state.governance;
    let is_newcomer = governance
        .joining
        .iter()
        .any(|member| member.key == context.me);
    match context.consensus.status().participation {
        // An idle chain would never reach the height from which it votes again.
        Participation::Recovering { .. } if is_newcomer || context.is_validator(&context.me) => {
            Some(Vec::new())
        }
        Participation::Following if is_newcomer && is_caught_up(context) => {
            Some(vec![Operation::Ready {
                node: context.me.into(),
            }])
        }
        _ => None,
    }
}

fn is_caught_up(context: &Context) -> bool {
    context.live_validators().count() >= context.head.quorum() && !context.is_behind()
}
