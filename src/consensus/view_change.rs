//! Replacing a primary: rules V1 to V4.

use std::cmp::Reverse;

use super::{
    Context, Justification, Message, Pbft, Prepared, Refusal, SignedClaim, Timeouts, ViewChange,
};
use crate::{
    chain::{BlockHash, Phase, View},
    crypto::PublicKey,
};

impl Pbft {
    pub fn set_timeouts(&mut self, timeouts: Timeouts) {
        self.timeouts = timeouts;
    }

    pub fn timeout_ms(&self, view: View) -> u64 {
        self.timeouts.of_view(&self.context.params, view)
    }

    /// Since when the view's timer has run. In view 0 it also runs from `watched_since_ms`, when the replica
    /// began to wait for a transaction.
    pub fn timer_since_ms(&self, watched_since_ms: Option<u64>) -> Option<u64> {
        let watched = watched_since_ms.filter(|_| self.view() == View(0));
        self.timer_started_ms.into_iter().chain(watched).min()
    }

    /// When the view ends, if it is to. Nobody who waits for a block waits past `primary_gone_ms`.
    pub fn deadline_ms(
        &self,
        watched_since_ms: Option<u64>,
        has_work: bool,
        primary_gone_ms: u64,
    ) -> Option<u64> {
        // Once the block is decided, another primary is no help in fetching it.
        if self.decision().is_some() {
            return None;
        }
        match self.timer_since_ms(watched_since_ms) {
            Some(since_ms) => Some(
                since_ms
                    .saturating_add(self.timeout_ms(self.view()))
                    .min(primary_gone_ms),
            ),
            None if has_work && self.view() == View(0) => Some(primary_gone_ms),
            None => None,
        }
    }

    /// V1: the deadline has come.
    pub fn time_out(&mut self, now_ms: u64) {
        if let Some(next) = self.view().0.checked_add(1) {
            self.enter(View(next));
            self.follow(now_ms);
        }
    }

    /// V1. The only place where the view changes, and it only rises.
    pub(super) fn enter(&mut self, view: View) {
        let Context {
            key,
            chain_id,
            height,
            ..
        } = &self.context;
        let prepared = self.promises.prepared.clone();
        let signed = SignedClaim::sign(
            key,
            chain_id,
            *height,
            view,
            prepared.as_ref().map(Prepared::claim),
        );
        let change = ViewChange { signed, prepared };
        self.view_changes.insert(signed.key, change.clone());
        self.outbox.push(Message::ViewChange(change.clone()));
        self.promises.view = view;
        self.promises.view_change = Some(change);
        (
            self.promises.proposal,
            self.promises.prepare,
            self.promises.commit,
        ) = (None, None, None);
        self.promised = true;
        self.timer_started_ms = None;

        let claimed = self
            .view_changes
            .values()
            .filter_map(|change| change.prepared.as_ref());
        let named: Vec<_> = claimed
            .map(|p| p.block)
            .chain(self.decision().map(|d| d.0))
            .collect();
        self.blocks.retain(|hash, _| named.contains(hash));
    }

    pub fn on_view_change(
        &mut self,
        from: &PublicKey,
        change: ViewChange,
        now_ms: u64,
    ) -> Result<(), Refusal> {
        let signed = change.signed;
        self.context
            .check_sender(from, &signed.key, signed.height)?;
        if signed.view
            <= self
                .view_changes
                .get(from)
                .map_or(View(0), |held| held.signed.view)
        {
            return Err(Refusal::Stale);
        }
        self.check_claim(&signed)?;
        if signed.claim != change.prepared.as_ref().map(Prepared::claim) {
            return Err(Refusal::BadClaim);
        }
        change
            .prepared
            .iter()
            .try_for_each(|prepared| self.check_prepared(prepared))?;
        self.view_changes.insert(signed.key, change);
        self.follow(now_ms);
        Ok(())
    }

    /// V2, V3.
    fn follow(&mut self, now_ms: u64) {
        let faulty = self.context.schedule.validators.faults_tolerated();
        if let Some(view) = self.asked_by(faulty + 1).filter(|view| *view > self.view()) {
            self.enter(view);
        }
        if self.view() > View(0) && self.asked_by(self.context.quorum()) >= Some(self.view()) {
            self.timer_started_ms.get_or_insert(now_ms);
        }
    }

    /// The highest view that `count` validators have asked for or passed.
    fn asked_by(&self, count: usize) -> Option<View> {
        let mut views: Vec<View> = self
            .view_changes
            .values()
            .map(|change| change.signed.view)
            .collect();
        views.sort_unstable_by_key(|view| Reverse(*view));
        views.get(count - 1).copied()
    }

    pub(super) fn view_changes_for(&self, view: View) -> impl Iterator<Item = &ViewChange> {
        self.view_changes
            .values()
            .filter(move |change| change.signed.view == view)
    }

    /// V4, for the primary. It uses a VIEW-CHANGE only once it holds the block claimed, so a claim
    /// whose block never comes cannot stop it.
    pub(super) fn justify(&self) -> Option<Justification> {
        let is_usable = |change: &&ViewChange| {
            change
                .prepared
                .iter()
                .all(|p| self.blocks.contains_key(&p.block))
        };
        let quorum = self.context.quorum();
        let chosen: Vec<_> = self
            .view_changes_for(self.view())
            .filter(is_usable)
            .take(quorum)
            .collect();
        let claimed = chosen.iter().filter_map(|change| change.prepared.as_ref());
        (chosen.len() == quorum).then(|| Justification {
            claims: chosen.iter().map(|change| change.signed).collect(),
            prepared: claimed
                .max_by_key(|prepared| prepared.certificate.view)
                .cloned(),
        })
    }

    /// V4, for a backup: the block that the NEW-VIEW must carry, if any.
    pub(super) fn check_justification(
        &self,
        justification: &Justification,
        view: View,
    ) -> Result<Option<BlockHash>, Refusal> {
        let Justification { claims, prepared } = justification;
        let belongs = |signed: &SignedClaim| {
            (signed.height, signed.view) == (self.context.height, view)
                && self.context.schedule.validators.contains(&signed.key)
        };
        let distinct = claims.is_sorted_by(|a, b| a.key < b.key);
        if claims.len() != self.context.quorum() || !distinct || !claims.iter().all(belongs) {
            return Err(Refusal::Unjustified);
        }
        claims
            .iter()
            .try_for_each(|signed| self.check_claim(signed))?;

        // One view has at most one prepared block, so the view alone picks the certificate.
        let highest = claims
            .iter()
            .filter_map(|signed| signed.claim)
            .map(|(view, _)| view)
            .max();
        if highest != prepared.as_ref().map(|prepared| prepared.certificate.view) {
            return Err(Refusal::BadClaim);
        }
        prepared
            .iter()
            .try_for_each(|prepared| self.check_prepared(prepared))?;
        Ok(prepared.as_ref().map(|prepared| prepared.block))
    }

    fn check_claim(&self, signed: &SignedClaim) -> Result<(), Refusal> {
        if signed.claim.is_some_and(|(view, _)| view >= signed.view) {
            return Err(Refusal::BadClaim);
        }
        let is_signed = signed.is_signed(&self.context.chain_id, &self.context.verifier);
        is_signed.then_some(()).ok_or(Refusal::BadSignature)
    }

    fn check_prepared(&self, prepared: &Prepared) -> Result<(), Refusal> {
        let Context {
            chain_id,
            height,
            schedule,
            verifier,
            ..
        } = &self.context;
        let subject = (Phase::Prepare, *height, prepared.block);
        Ok(prepared
            .certificate
            .check(chain_id, &schedule.validators, verifier, subject)?)
    }
}
