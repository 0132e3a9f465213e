//! One real core, with a signer, a disk and an executor that answer at once.

use std::collections::VecDeque;

use super::{
    model::Bounds,
    network::{Disk, Fact, FactId, Network, Progress, without_signers},
};
use crate::{
    chain::{BlockHash, Protocol},
    consensus::{
        Conditions, Consensus, Contact, Input, Now, Output, Participation, PeerMessage, Setup,
        Turn,
        majority::{self, Event, Member, Note},
    },
    crypto::{Hash, PublicKey},
    ledger::tests::START_MS,
};

const CALM: Conditions = Conditions {
    can_sign: true,
    has_work: true,
    watched_since_ms: None,
    primary: Contact::HeardAt(u64::MAX),
    is_behind: false,
    is_committing: false,
};

/// What may happen to a running node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Happening {
    Hears(FactId),
    /// It changes view or stands for election, whatever its timer and the pre-votes would say.
    TimesOut,
    /// As leader. A PBFT primary proposes as soon as it can.
    Proposes,
    /// It has lost its journal.
    Asks,
    CatchesUp(BlockHash),
}

pub(super) struct Node<'a> {
    pub disk: Disk,
    core: Consensus,
    now: Now,
    bounds: Bounds,
    network: &'a mut Network,
    /// What it has given out since the last happening began.
    pub sent: Vec<FactId>,
}

impl<'a> Node<'a> {
    pub fn start(disk: Disk, bounds: Bounds, network: &'a mut Network) -> Self {
        let now = Now {
            steady_ms: 0,
            clock_ms: START_MS,
        };
        let setup = Setup {
            me: network.keys[disk.seat].public(),
            verifier: network.verifier.clone(),
            vote_state: disk.journal.clone(),
            evidence: Vec::new(),
            // After a mere crash it is the same, so that even replies to its last process count.
            seed: Hash::tagged("", &(disk.seat as u64, disk.was_wiped)),
            vote_without_journal: false,
        };
        let mut node = Self {
            core: Consensus::new(setup, network.head(disk.head), now),
            disk,
            now,
            bounds,
            network,
            sent: Vec::new(),
        };
        node.step(Input::Start);
        node.settle();
        node
    }

    pub fn progress(&self) -> Progress {
        Progress {
            open_height: self.network.head(self.disk.head).height().next(),
            view: self.member().map_or(self.core.status().view, Member::view),
            is_candidate: self.member().is_some_and(Member::is_candidate),
            has_journal: self.disk.journal.is_some(),
        }
    }

    fn member(&self) -> Option<&Member> {
        match &self.core {
            Consensus::Pbft(_) => None,
            Consensus::Raft(raft) => Some(&raft.member),
            Consensus::Paxos(paxos) => Some(&paxos.member),
        }
    }

    /// What it goes on from, and what it has heard besides.
    pub fn fingerprint(&self) -> (String, String) {
        let (core, heard) = match &self.core {
            Consensus::Pbft(pbft) => (pbft.fingerprint(), pbft.heard()),
            Consensus::Raft(raft) => (raft.fingerprint(), String::new()),
            Consensus::Paxos(paxos) => (paxos.fingerprint(), String::new()),
        };
        (without_signers(&(&self.disk, core)), heard)
    }

    /// What shows that a message has had an effect, though nothing was sent.
    pub fn outlook(&self) -> String {
        format!("{:?} {}", self.disk, self.is_leader())
    }

    fn is_leader(&self) -> bool {
        self.member()
            .is_some_and(|member| member.leadership.is_leader())
    }

    pub fn is_within_bounds(&self) -> bool {
        self.core.status().view.0 <= self.bounds.last_view
    }

    pub fn undergo(&mut self, happening: Happening) {
        self.sent.clear();
        match happening {
            Happening::Hears(fact) => {
                let (from, message) = self.network.fact(fact).message();
                let from = self.network.keys[from].public();
                self.step(Input::Message { from, message });
            }
            Happening::TimesOut => self.time_out(),
            Happening::Proposes => self.propose(),
            Happening::Asks if self.disk.journal.is_none() => self.step(Input::Heartbeat),
            Happening::Asks => {}
            Happening::CatchesUp(block) => {
                let outputs = self.commit(block);
                self.carry_out(outputs);
            }
        }
        self.settle();
    }

    fn time_out(&mut self) {
        if self.core.status().participation != Participation::Voting {
            return;
        }
        let mut turn = Turn::new(self.now, self.core.timers());
        match &mut self.core {
            Consensus::Raft(raft) => raft.on_event(Event::Stand, &mut turn),
            Consensus::Paxos(paxos) => paxos.on_event(Event::Stand, &mut turn),
            Consensus::Pbft(pbft) => pbft.time_out(&mut turn),
        }
        self.carry_out(turn.outputs);
    }

    fn propose(&mut self) {
        if !self.is_leader() {
            return;
        }
        // By L4 it builds only once it has compared clocks.
        let (of, clock_ms) = (self.network.keys[self.disk.seat].public(), START_MS);
        for from in Vec::from_iter(self.network.genesis.validators().keys()) {
            let message = PeerMessage::Majority(majority::Message::Note {
                epoch: 0,
                view: self.core.status().view,
                note: Note::Support { of, clock_ms },
            });
            if from != of {
                self.step(Input::Message { from, message });
            }
        }
        self.step(Input::ReadyToBuild);
    }

    /// Does what a replica does after each input.
    fn settle(&mut self) {
        if self.disk.journal.is_none() {
            self.step(Input::Tick(CALM));
        }
        for (hash, _) in self.core.missing() {
            let block = self.network.block(&hash);
            self.step(Input::Judged {
                block,
                verdict: Ok(()),
            });
        }
        if self.bounds.protocol == Protocol::Pbft {
            self.step(Input::ReadyToBuild);
        }
    }

    fn step(&mut self, input: Input) {
        let outputs = self.core.step(input, self.now);
        self.carry_out(outputs);
    }

    fn carry_out(&mut self, outputs: Vec<Output>) {
        let mut outputs = VecDeque::from(outputs);
        while let Some(output) = outputs.pop_front() {
            let answer = match output {
                Output::Persist(record) => {
                    self.disk.journal = Some(record);
                    Input::Persisted
                }
                Output::Sign(digest) => {
                    let signature = self.network.sign(self.disk.seat, digest);
                    Input::Signed { digest, signature }
                }
                Output::Build { view, .. } => {
                    let block = Some(self.network.build(self.disk.head, self.disk.seat, view.0));
                    Input::Built { view, block }
                }
                Output::Judge(block) => Input::Judged {
                    block,
                    verdict: Ok(()),
                },
                Output::Send { to, message } => {
                    self.send(&to, message);
                    continue;
                }
                Output::Propose(proposal, block) => {
                    let all = Vec::from_iter(self.network.genesis.validators().keys());
                    self.send(&all, proposal.with(block));
                    continue;
                }
                Output::Decide(block, certificate) => {
                    if certificate.view.0 == self.bounds.last_view {
                        self.give_out(Fact::LastViewDecided);
                    }
                    self.give_out(Fact::Decided(block.header.height, block.hash()));
                    self.network
                        .certificates
                        .entry(block.hash())
                        .or_insert(certificate);
                    if block.header.height.0 < self.bounds.heights {
                        outputs.extend(self.commit(block.hash()));
                    }
                    continue;
                }
                _ => continue,
            };
            outputs.extend(self.core.step(answer, self.now));
        }
    }

    fn commit(&mut self, block: BlockHash) -> Vec<Output> {
        self.disk.head = block;
        let committed = Input::Committed {
            head: self.network.head(block),
            certificate: &self.network.certificates[&block],
            conditions: CALM,
        };
        self.core.step(committed, self.now)
    }

    fn send(&mut self, to: &[PublicKey], message: PeerMessage) {
        let from = self.disk.seat;
        let message = match message {
            PeerMessage::Ordering(message) => return self.give_out(Fact::Pbft { from, message }),
            PeerMessage::Majority(message) => message,
            _ => return,
        };
        match &message {
            // These decide only who stands and when, and here anybody may at any time.
            majority::Message::Note {
                note: Note::Heartbeat | Note::PreVote(_) | Note::Support { .. } | Note::Outdated,
                ..
            } => return,
            majority::Message::Acknowledgement(_) if self.disk.was_wiped => {
                self.give_out(Fact::Rejoined)
            }
            _ => {}
        }
        let seats = to.iter().map(|key| self.network.seat_of(key));
        let to = seats.filter(|seat| *seat != from).collect();
        self.give_out(Fact::Majority { from, to, message });
    }

    fn give_out(&mut self, fact: Fact) {
        self.sent.push(self.network.number(fact));
    }
}
