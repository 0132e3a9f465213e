//! Named ways to misbehave, wrapped around an honest replica from outside.
//!
//! An adversary sees what goes into its replica and rewrites what comes out. The simulator and the
//! nodes of a test network run the same code.

pub(crate) mod forge;
mod leading;
mod noise;
mod proposing;
mod serving;
mod voting;

use std::{collections::BTreeMap, fmt, mem, str::FromStr, sync::Arc};

use forge::Forger;

use crate::{
    chain::{Block, Protocol, Vote},
    crypto::{PublicKey, SecretKey},
    encoding::ParseError,
    ledger::Address,
    replica::{Effects, Input, Message, Now, Outgoing, Replica},
};

macro_rules! misbehaviours {
    ($($variant:ident $name:literal $summary:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Misbehaviour {
            $(#[doc = $summary] $variant,)*
        }

        impl Misbehaviour {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn summary(self) -> &'static str {
                match self { $(Self::$variant => $summary,)* }
            }
        }
    };
}

misbehaviours! {
    Silent "silent" "Stays connected and sends nothing",
    Equivocate "equivocate" "Sends different valid blocks to different validators, and backs each",
    DoubleVote "double-vote" "Sends two conflicting votes to everyone",
    Censor "censor" "Leaves one sender's transactions out of its blocks",
    Slow "slow" "Holds each of its blocks back for nine tenths of the view timeout",
    InvalidBlock "invalid-block" "Proposes blocks that break a rule",
    Starve "starve" "Keeps its blocks from as many validators as the quorum can spare",
    Withhold "withhold" "Names every transaction in its blocks, and serves none of them",
    LieViewChange "lie-view-change" "Hides or forges prepared certificates, and drops the block to carry",
    ViewSpam "view-spam" "Asks for the next view, a distant one and the last",
    Flood "flood" "Sends large messages for future heights and views",
    LieSync "lie-sync" "Claims blocks that do not exist, and serves false ones or none",
    LieRpc "lie-rpc" "Votes honestly, and gives its clients false answers",
}

impl Misbehaviour {
    /// Says why not, if it means nothing under this protocol.
    pub fn check_for(self, protocol: Protocol) -> Result<(), String> {
        let is_general = matches!(
            self,
            Self::Silent | Self::Equivocate | Self::Censor | Self::LieSync | Self::LieRpc
        );
        if protocol == Protocol::Pbft || is_general {
            return Ok(());
        }
        Err(format!(
            "{self} is a lie in PBFT's messages; under {protocol} use silent, equivocate, censor, \
             lie-sync or lie-rpc"
        ))
    }
}

impl fmt::Display for Misbehaviour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Misbehaviour {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::ALL
            .iter()
            .copied()
            .find(|kind| kind.name() == text)
            .ok_or_else(|| {
                let names: Vec<_> = Self::ALL.iter().map(|kind| kind.name()).collect();
                ParseError::new(
                    text,
                    "a misbehaviour",
                    format!("use one of {}", names.join(", ")),
                )
            })
    }
}

/// A message that the honest replica wants to send.
struct Letter {
    to: Vec<PublicKey>,
    gossip: bool,
    message: Message,
}

/// Call [`Self::filter`] before each step of the replica and [`Self::distort`] after it, and step
/// no later than [`Self::deadline_ms`].
pub(crate) struct Adversary {
    kind: Misbehaviour,
    forger: Forger,
    outbox: Vec<Outgoing>,
    /// When it next speaks unprompted.
    next_noise_ms: u64,
    /// `equivocate`: the last PREPARE of each validator that it has agreed with.
    echoed: BTreeMap<PublicKey, Vote>,
    /// `censor`: whom, and the places that it has cut from its clients' batches.
    victim: Option<Address>,
    cut: BTreeMap<u64, Vec<usize>>,
    /// `slow`: its latest proposal, and when that may leave.
    held: Option<(Vote, u64, Option<Letter>)>,
    /// `flood`: its block, which is made once, and how often it has sent it.
    junk: Option<Arc<Block>>,
    floods: usize,
}

impl Adversary {
    /// `accomplices` lend their keys to its forgeries. With no `victim`, a censor picks the first
    /// sender that it sees.
    pub fn new(
        kind: Misbehaviour,
        key: Arc<SecretKey>,
        accomplices: Vec<Arc<SecretKey>>,
        seed: u64,
        victim: Option<Address>,
    ) -> Self {
        Self {
            kind,
            forger: Forger::new(key, accomplices, seed),
            outbox: Vec::new(),
            next_noise_ms: 0,
            echoed: BTreeMap::new(),
            victim,
            cut: BTreeMap::new(),
            held: None,
            junk: None,
            floods: 0,
        }
    }

    /// Looks at the inputs of the next step, and may change them.
    pub fn filter(&mut self, inputs: &mut [Input], replica: &Replica) {
        match self.kind {
            Misbehaviour::Equivocate if replica.head().protocol != Protocol::Pbft => {
                inputs
                    .iter()
                    .for_each(|input| self.certify_either(input, replica));
            }
            Misbehaviour::Equivocate => inputs.iter().for_each(|input| self.echo(input, replica)),
            Misbehaviour::Censor => inputs
                .iter_mut()
                .for_each(|input| self.censor(input, replica)),
            _ => {}
        }
    }

    /// What to send and report in place of what the step did.
    pub fn distort(&mut self, effects: Effects, replica: &Replica, now: Now) -> Effects {
        let Effects {
            tasks,
            outgoing,
            mut reports,
        } = effects;
        for outgoing in outgoing {
            match outgoing {
                _ if self.kind == Misbehaviour::Silent => {}
                Outgoing::Transactions { .. } | Outgoing::GossipedTransactions(_)
                    if self.is_hoarding(replica) => {}
                Outgoing::Message {
                    to,
                    gossip,
                    message,
                } => {
                    self.rewrite(
                        Letter {
                            to,
                            gossip,
                            message,
                        },
                        replica,
                        now,
                    );
                }
                other => self.outbox.push(other),
            }
        }
        self.release_held(now);
        if now.steady_ms >= self.next_noise_ms {
            self.next_noise_ms = self
                .make_noise(replica)
                .map_or(u64::MAX, |pause| now.steady_ms + pause);
        }
        reports.iter_mut().for_each(|report| self.hide_cuts(report));
        Effects {
            tasks,
            outgoing: mem::take(&mut self.outbox),
            reports,
        }
    }

    /// When it next wants a step, on the steady clock; `u64::MAX` for never.
    pub fn deadline_ms(&self) -> u64 {
        match self.held {
            Some((_, due_ms, Some(_))) => due_ms,
            _ => self.next_noise_ms,
        }
    }

    /// A lie is told about a whole block, and then leaves as an outline if the truth would have.
    fn rewrite(&mut self, mut letter: Letter, replica: &Replica, now: Now) {
        let (named, first) = (
            forge::make_whole(&mut letter.message, replica),
            self.outbox.len(),
        );
        self.lie(letter, replica, now);
        for outgoing in &mut self.outbox[first..] {
            if let Outgoing::Message {
                message,
                gossip: false,
                ..
            } = outgoing
            {
                forge::make_outline(message, &named);
            }
        }
    }

    fn lie(&mut self, letter: Letter, replica: &Replica, now: Now) {
        match self.kind {
            Misbehaviour::Equivocate if replica.head().protocol != Protocol::Pbft => {
                self.lead_two_ways(letter, replica)
            }
            Misbehaviour::Equivocate => self.equivocate(letter, replica),
            Misbehaviour::DoubleVote => self.double_vote(letter, replica),
            Misbehaviour::Slow => self.hold_back(letter, replica, now),
            Misbehaviour::InvalidBlock => self.spoil_block(letter, replica),
            Misbehaviour::Starve => self.starve(letter, replica),
            Misbehaviour::Withhold => self.withhold(letter, replica),
            Misbehaviour::LieViewChange => self.lie_in_view_change(letter, replica),
            Misbehaviour::LieSync => self.lie_in_sync(letter, replica),
            _ => self.pass(letter),
        }
    }

    fn pass(
        &mut self,
        Letter {
            to,
            gossip,
            message,
        }: Letter,
    ) {
        self.outbox.push(Outgoing::Message {
            to,
            gossip,
            message,
        });
    }

    /// Never by gossip, which would show it to everyone.
    fn whisper(&mut self, to: Vec<PublicKey>, message: Message) {
        if !to.is_empty() {
            self.pass(Letter {
                to,
                gossip: false,
                message,
            });
        }
    }
}
