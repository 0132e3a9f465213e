//! Replacing a primary: rules V1 to V4.

use std::cmp::Reverse;

use super::{
    Justification, Prepared, Round, SignedClaim, Step, Turn, ViewChange, statement::Statement,
};
use crate::{
    chain::{BlockHash, Phase, Protocol, View},
    consensus::{Output, Refusal, Stale},
};

impl Round {
    /// V1. The only place where the view changes.
    pub(super) fn enter_view(&mut self, view: View, turn: &mut Turn) {
        assert!(view > self.view, "V1: the view only rises");
        self.view = view;
        self.step = Step::AwaitingProposal;
        self.timer_started_ms = None;
        self.cast(Statement::ViewChange {
            view,
            prepared: self.prepared.clone(),
        });
        self.drop_unclaimed_blocks();
        turn.emit(Output::EnteredView(view));
    }

    fn drop_unclaimed_blocks(&mut self) {
        let others = self
            .view_changes
            .values()
            .filter(|change| change.signed.key != self.context.me);
        let claimed = others
            .flat_map(|change| &change.prepared)
            .chain(&self.prepared);
        let mut needed: Vec<BlockHash> = claimed.map(|prepared| prepared.block).collect();
        needed.extend(self.decided_block());
        self.blocks.retain(|hash, _| needed.contains(hash));
    }

    pub(super) fn on_view_change(
        &mut self,
        change: ViewChange,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        let signed = change.signed;
        let held = self.view_changes.get(&signed.key);
        if signed.view <= held.map_or(View(0), |held| held.signed.view) {
            return Err(Stale::Repeated.into());
        }
        self.check_claim(&signed)?;
        if signed.claim != change.prepared.as_ref().map(Prepared::claim) {
            return Err(Refusal::ClaimUnproved);
        }
        if let Some(prepared) = &change.prepared {
            self.check_prepared(prepared)?;
        }
        self.view_changes.insert(signed.key, change);
        self.join_higher_view(turn);
        Ok(())
    }

    pub(super) fn join_higher_view(&mut self, turn: &mut Turn) {
        // V2. One of f+1 is honest, so the faulty alone move nobody.
        let faulty = self.context.validators().faults_tolerated();
        let asked = self.highest_view_asked_by(faulty + 1);
        if asked > self.view {
            self.enter_view(asked, turn);
        }
        // V3.
        if self.view > View(0) && self.highest_view_asked_by(self.context.quorum()) >= self.view {
            self.start_timer(turn);
        }
    }

    /// The highest view that `count` validators have asked for or passed. All start in view 0.
    fn highest_view_asked_by(&self, count: usize) -> View {
        let mut views: Vec<View> = self
            .view_changes
            .values()
            .map(|change| change.signed.view)
            .collect();
        views.sort_unstable_by_key(|view| Reverse(*view));
        views.get(count - 1).copied().unwrap_or(View(0))
    }

    pub(super) fn view_changes_for_this_view(&self) -> impl Iterator<Item = &ViewChange> {
        self.view_changes
            .values()
            .filter(|change| change.signed.view == self.view)
    }

    /// V4, for the primary. It uses a VIEW-CHANGE only once it holds the block claimed, so a claim
    /// whose block never comes cannot stop it.
    pub(super) fn justify(&self) -> Option<Justification> {
        let is_usable = |change: &&ViewChange| match &change.prepared {
            Some(prepared) => self.blocks.contains_key(&prepared.block),
            None => true,
        };
        let usable = self.view_changes_for_this_view().filter(is_usable);
        let chosen: Vec<&ViewChange> = usable.take(self.context.quorum()).collect();
        if chosen.len() < self.context.quorum() {
            return None;
        }
        let claimed = chosen.iter().flat_map(|change| &change.prepared);
        Some(Justification {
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
        let is_quorum = claims.len() == self.context.quorum()
            && claims.is_sorted_by(|a, b| a.key < b.key)
            && claims
                .iter()
                .all(|signed| self.context.validators().contains(&signed.key));
        // A VIEW-CHANGE for an earlier view would say nothing of what was prepared since.
        let is_for_this_view =
            |signed: &SignedClaim| (signed.height, signed.view) == (self.context.height, view);
        if !is_quorum || !claims.iter().all(is_for_this_view) {
            return Err(Refusal::Unjustified);
        }
        for signed in claims {
            self.check_claim(signed)?;
        }

        // One view has at most one prepared block, so the view alone picks the certificate.
        let claimed_views = claims
            .iter()
            .filter_map(|signed| signed.claim)
            .map(|(view, _)| view);
        match (claimed_views.max(), prepared) {
            (None, None) => Ok(None),
            (Some(highest), Some(prepared)) if prepared.certificate.view == highest => {
                self.check_prepared(prepared)?;
                Ok(Some(prepared.block))
            }
            _ => Err(Refusal::NotTheHighestCertificate),
        }
    }

    fn check_claim(&self, signed: &SignedClaim) -> Result<(), Refusal> {
        if signed.claim.is_some_and(|(view, _)| view >= signed.view) {
            return Err(Refusal::ClaimNotLower);
        }
        if !signed.is_signed(&self.context.chain_id, &self.context.verifier) {
            return Err(Refusal::BadSignature);
        }
        Ok(())
    }

    fn check_prepared(&self, prepared: &Prepared) -> Result<(), Refusal> {
        let context = &self.context;
        let subject = (Phase::Prepare, context.height, prepared.block);
        let certificate = &prepared.certificate;
        Ok(certificate.check(
            Protocol::Pbft,
            &context.chain_id,
            context.validators(),
            &context.verifier,
            subject,
        )?)
    }
}
