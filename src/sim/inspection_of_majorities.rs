//! Looks at what an honest node journals and sends under Raft and Paxos.

use super::{Id, invariants::majority::Acceptance, marks::Mark, net::Kind, world::World};
use crate::{
    chain::{Protocol, View, Vote},
    consensus::{
        Outline,
        majority::{self, Note, State},
        paxos::Phase1,
        raft::Election,
    },
    crypto::PublicKey,
    replica::Message,
};

impl World {
    /// With a liar no invariant holds, and the run is to show the fork itself.
    fn has_majority_invariants(&self) -> bool {
        self.setting.protocol != Protocol::Pbft && self.setting.faulty.is_empty()
    }

    /// An acknowledgement counts from when it is on a disk, whether or not it has left.
    pub fn inspect_journal(&mut self, id: Id) {
        let journal = self.nodes[id].disk.majority_journal();
        let Some(accepted) = journal.and_then(|state| state.accepted) else {
            return;
        };
        if !self.has_majority_invariants() {
            return;
        }
        let mut result = self.on_acceptance(id, &accepted.acknowledgement, "accepts");
        if self.setting.protocol == Protocol::Raft {
            result = result.and(self.majorities.check_log_matching(accepted));
        }
        if let Err(what) = result {
            self.violate(id, what);
        }
    }

    fn on_acceptance(&mut self, id: Id, vote: &Vote, verb: &str) -> Result<(), String> {
        let Vote {
            height,
            view,
            block,
            ..
        } = *vote;
        let Some(parent) = self.chain.at(height.previous()) else {
            return Err(format!(
                "{verb} at height {height}, where nobody has the parent"
            ));
        };
        let acceptance = Acceptance {
            epoch: parent.validators.epoch,
            validators: parent.validators.len(),
            height,
            view,
            block,
        };
        if self
            .majorities
            .on_acceptance(id, acceptance, &mut self.marks)?
        {
            self.sightings.push((id, Kind::Prepare));
            self.log(
                id,
                format_args!("{verb} {block:.8} at height {height} in view {view}"),
            );
        }
        Ok(())
    }

    pub fn inspect_majority(
        &mut self,
        id: Id,
        to: &[PublicKey],
        message: &Message,
    ) -> Result<(), String> {
        if !self.has_majority_invariants() {
            return Ok(());
        }
        match message {
            Message::Outline(Outline { proposal, .. })
            | Message::Majority(majority::Message::Proposal(proposal, _)) => {
                self.inspect_acknowledgement(id, proposal.vote())
            }
            Message::Majority(majority::Message::Acknowledgement(vote)) => {
                self.inspect_acknowledgement(id, vote)
            }
            Message::Majority(majority::Message::Decision(_)) => {
                self.sightings.push((id, Kind::Commit));
                Ok(())
            }
            Message::Majority(majority::Message::Note { epoch, view, note }) => {
                self.inspect_note(id, to, (*epoch, *view), note)
            }
            _ => Ok(()),
        }
    }

    fn inspect_acknowledgement(&mut self, id: Id, vote: &Vote) -> Result<(), String> {
        let journal = self.nodes[id].disk.journal.as_ref();
        if journal.is_none_or(|record| record.is_before_commit(vote.height, vote.view)) {
            return Err(format!(
                "sends an acknowledgement at height {} that is not on its disk",
                vote.height
            ));
        }
        self.on_acceptance(id, vote, "has accepted")
    }

    fn inspect_note(
        &mut self,
        id: Id,
        to: &[PublicKey],
        (epoch, view): (u64, View),
        note: &Note,
    ) -> Result<(), String> {
        let me = self.nodes[id].public;
        // Whom it has bound itself to.
        let candidate = match note {
            Note::Heartbeat => return self.inspect_leader(id, epoch, view),
            Note::Raft(Election::RequestVote { .. }) | Note::Paxos(Phase1::Prepare { .. }) => {
                Some(me)
            }
            Note::Raft(Election::Vote { .. }) | Note::Paxos(Phase1::Promise(_)) => {
                to.first().copied()
            }
            _ => None,
        };
        let Some((candidate, backed)) = candidate.and_then(|key| Some((key, self.id_of(&key)?)))
        else {
            return Ok(());
        };
        let is_paxos = self.setting.protocol == Protocol::Paxos;
        let holds_it = |state: &State| {
            (state.epoch, state.view) > (epoch, view)
                || ((state.epoch, state.view) == (epoch, view)
                    && (is_paxos || state.voted_for == Some(candidate)))
        };
        if !self.nodes[id].disk.majority_journal().is_some_and(holds_it) {
            return Err(format!(
                "sends a vote or a promise for view {view} that is not on its disk"
            ));
        }
        if let Note::Paxos(Phase1::Promise(promise)) = note {
            let is_behind = self.nodes[backed].disk.height().next() < promise.open_height;
            self.marks.note(is_behind.then_some(Mark::LeaderBehind));
        }
        if self
            .majorities
            .on_vote(id, (epoch, view), backed, &mut self.marks)?
        {
            self.sightings.push((id, Kind::ViewChange));
            let name = self.nodes[backed].name.clone();
            self.log(
                id,
                format_args!("backs {name} in view {view} of epoch {epoch}"),
            );
        }
        Ok(())
    }

    fn inspect_leader(&mut self, id: Id, epoch: u64, view: View) -> Result<(), String> {
        if !self.majorities.on_leader(id, (epoch, view))? {
            return Ok(());
        }
        self.log(id, format_args!("leads view {view} of epoch {epoch}"));
        if self.setting.protocol == Protocol::Raft {
            self.majorities
                .check_leader_completeness((epoch, view), &self.nodes[id].disk)?;
        }
        Ok(())
    }
}
