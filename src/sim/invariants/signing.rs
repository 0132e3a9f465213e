//! All that honest keys have signed in a run, and the invariants of it.
//!
//! These are the steps of the safety argument. A broken step shows here in the first run that takes
//! it, where a fork might need a million.

use std::collections::{BTreeMap, BTreeSet};

use crate::sim::{
    Id,
    disk::SimDisk,
    invariants::chain::quorum,
    marks::{Mark, Marks},
    net::{Kind, Nodes},
};
use crate::{
    chain::{BlockHash, Height, Phase, View},
    consensus::{Message, pbft::VoteState},
};

/// One signed message, without its signer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sim) struct SignedMessage {
    pub height: Height,
    pub view: View,
    /// `Prepare`, which a proposal is too, `Commit` or `ViewChange`.
    pub kind: Kind,
    /// The block voted for, or the certificate claimed.
    pub subject: Option<(View, BlockHash)>,
}

impl SignedMessage {
    pub fn of(message: &Message) -> Self {
        let vote = match message {
            Message::PrePrepare(proposal, _) => proposal.vote,
            Message::Vote(vote) => *vote,
            Message::ViewChange(change) => {
                let signed = change.signed;
                let (height, view) = (signed.height, signed.view);
                return Self {
                    height,
                    view,
                    kind: Kind::ViewChange,
                    subject: signed.claim,
                };
            }
        };
        let kind = if vote.phase == Phase::Prepare {
            Kind::Prepare
        } else {
            Kind::Commit
        };
        Self {
            height: vote.height,
            view: vote.view,
            kind,
            subject: Some((vote.view, vote.block)),
        }
    }

    /// Whether the journal holds it, or has gone past it.
    fn is_on(&self, disk: &SimDisk) -> bool {
        let holds = |vote_state: &VoteState| match self.kind {
            Kind::Prepare => vote_state.prepare.is_some(),
            Kind::Commit => vote_state.commit.is_some() && vote_state.prepared.is_some(),
            _ => vote_state.view_change.is_some(),
        };
        let slot = (self.height, self.view);
        disk.pbft_journal().is_some_and(|state| {
            (state.height, state.view) > slot
                || ((state.height, state.view) == slot && holds(state))
        })
    }
}

#[derive(Default)]
struct Signer {
    history: BTreeMap<(Height, View, Kind), Option<(View, BlockHash)>>,
    /// The highest height at which it had signed when it lost its journal.
    forgotten: Height,
    has_recovered: bool,
}

#[derive(Default)]
pub(in crate::sim) struct SigningRecord {
    signers: BTreeMap<Id, Signer>,
    voters: BTreeMap<(Height, Kind, View, BlockHash), Nodes>,
    /// The view and block that enough have sent COMMIT for that the faulty could decide it.
    locked: BTreeMap<Height, (View, BlockHash)>,
    prepared: BTreeMap<Height, BlockHash>,
    /// The views above 0 that an honest validator has entered.
    pub views: BTreeSet<(Height, View)>,
}

impl SigningRecord {
    pub fn on_journal_lost(&mut self, node: Id) {
        let signer = self.signers.entry(node).or_default();
        signer.forgotten = signer
            .history
            .last_key_value()
            .map_or(Height(0), |((height, ..), _)| *height);
        signer.has_recovered = false;
    }

    /// Returns whether it had already recovered from this loss.
    pub fn on_recovered(&mut self, node: Id) -> bool {
        std::mem::replace(
            &mut self.signers.entry(node).or_default().has_recovered,
            true,
        )
    }

    /// Takes what one step of a node released, and returns what is new in it, in order of signing.
    pub fn on_step(
        &mut self,
        node: Id,
        mut messages: Vec<SignedMessage>,
        disk: &SimDisk,
    ) -> Result<Vec<SignedMessage>, String> {
        let signer = self.signers.entry(node).or_default();
        messages.sort_by_key(|signed| {
            (
                signed.height,
                signed.view,
                signed.kind != Kind::ViewChange,
                signed.kind,
            )
        });
        let mut new = Vec::new();
        for signed @ SignedMessage {
            height,
            view,
            kind,
            subject,
        } in messages
        {
            let at = || format!("a {kind:?} at height {height} in view {view}");
            if !signed.is_on(disk) {
                return Err(format!("sends {} that is not on its disk", at()));
            }
            if height <= signer.forgotten {
                return Err(format!(
                    "signs {}, where it may have signed before it lost its journal",
                    at()
                ));
            }
            match signer.history.get(&(height, view, kind)) {
                Some(earlier) if *earlier == subject => continue,
                Some(_) => return Err(format!("signs twice: {} for something else", at())),
                None => {}
            }
            if signer
                .history
                .last_key_value()
                .is_some_and(|((h, v, _), _)| (*h, *v) > (height, view))
            {
                return Err(format!("signs {}, which it has left", at()));
            }
            let mut earlier = signer
                .history
                .range((height, View(0), Kind::Proposal)..)
                .rev();
            let committed = earlier.find(|((_, v, kind), _)| *kind == Kind::Commit && *v < view);
            if kind == Kind::ViewChange
                && committed.is_some_and(|(_, prepared)| subject < *prepared)
            {
                return Err(format!("signs {} that hides what it prepared", at()));
            }
            signer.history.insert((height, view, kind), subject);
            self.views
                .extend((view > View(0)).then_some((height, view)));
            new.push(signed);
        }
        Ok(new)
    }

    /// The invariants that hold only while the `faulty` are less than a third of the `validators`.
    pub fn check_quorums(
        &mut self,
        node: Id,
        SignedMessage {
            height,
            view,
            kind,
            subject,
        }: SignedMessage,
        (validators, faulty): (usize, usize),
        marks: &mut Marks,
    ) -> Result<(), String> {
        let Some((_, block)) = subject.filter(|_| kind != Kind::ViewChange) else {
            return Ok(());
        };
        let mut is_quorum = |kind| {
            let voters = self.voters.entry((height, kind, view, block)).or_default();
            *voters |= 1 << node;
            voters.count_ones() as usize + faulty >= quorum(validators)
        };
        let is_prepared = is_quorum(Kind::Prepare);
        if kind == Kind::Commit {
            if !is_prepared {
                return Err(format!(
                    "signs a Commit at height {height} for {block:.8}, which no quorum prepared"
                ));
            }
            if is_quorum(Kind::Commit) {
                self.locked.entry(height).or_insert((view, block));
            }
            let is_rival = self
                .prepared
                .insert(height, block)
                .is_some_and(|other| other != block);
            marks.note(is_rival.then_some(Mark::RivalCertificates));
        }
        match self.locked.get(&height) {
            Some((since, locked)) if *since < view && *locked != block => Err(format!(
                "votes for {block:.8} at height {height} in view {view}, though view {since} may have decided \
                 {locked:.8}"
            )),
            _ => Ok(()),
        }
    }
}
