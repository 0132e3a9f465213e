//! `equivocate` under Raft and Paxos, where one leader that lies is enough for a fork.

use super::{Adversary, Letter};
use crate::{
    chain::{Certificate, Phase, Signed, Vote},
    consensus::{
        Proposal,
        majority::{self, Decision},
    },
    replica::{Input, Message, Replica},
};

impl Adversary {
    /// Half its followers get a rival block. Decisions come from [`Self::certify_either`] alone.
    pub(super) fn lead_two_ways(&mut self, letter: Letter, replica: &Replica) {
        let (proposal, block) = match &letter.message {
            Message::Majority(majority::Message::Proposal(proposal, block)) => (proposal, block),
            Message::Majority(majority::Message::Decision(_)) => return,
            _ => return self.pass(letter),
        };
        let Some(rival) = self.forger.rival(replica, block) else {
            return self.pass(letter);
        };
        let (head, slot) = (replica.head(), (proposal.height(), proposal.view()));
        let vote = self.forger.vote(head, Phase::Commit, slot, rival.hash());
        let mut lie = proposal.clone();
        match &mut lie {
            Proposal::Raft(entries) => entries.acknowledgement = vote,
            Proposal::Paxos(accept) => accept.acknowledgement = vote,
            Proposal::Pbft(pre_prepare) => pre_prepare.vote = vote,
        }
        let honest = self.forger.honest(head, vote.view);
        let is_deceived = |key: &&_| honest[..honest.len() / 2].contains(key);
        let (deceived, rest) = letter.to.iter().partition(is_deceived);
        self.whisper(deceived, lie.with(rival).into());
        self.whisper(rest, letter.message);
    }

    /// Tells those who have acknowledged a block that it is decided, once it can prove that.
    pub(super) fn certify_either(&mut self, input: &Input, replica: &Replica) {
        let Input::Message {
            from,
            message: Message::Majority(majority::Message::Acknowledgement(vote)),
        } = input
        else {
            return;
        };
        let (
            head,
            Vote {
                height,
                view,
                block,
                ..
            },
        ) = (replica.head(), *vote);
        let own = self.forger.vote(head, Phase::Commit, (height, view), block);
        self.echoed.extend([(*from, *vote), (own.key, own)]);
        let alike = self
            .echoed
            .values()
            .filter(|one| (one.view, one.block) == (view, block));
        let signed = |&Vote { key, signature, .. }| Signed { key, signature };
        let signatures: Vec<Signed> = alike.map(signed).collect();
        if signatures.len() == head.quorum() {
            let certificate = Certificate { view, signatures };
            let to = certificate.signers().collect();
            let decision = Decision {
                height,
                block,
                certificate,
            };
            self.whisper(to, Message::Majority(majority::Message::Decision(decision)));
        }
    }
}
