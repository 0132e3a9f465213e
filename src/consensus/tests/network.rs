//! All that the search has ever seen sent or built, each numbered once.

use std::{collections::HashMap, fmt::Debug, sync::Arc};

use crate::{
    chain::{
        Block, BlockHash, Certificate, Genesis, Head, Height, Phase, Protocol, View,
        tests::genesis_json,
    },
    consensus::{
        Message, PeerMessage, VoteRecord,
        majority::{self, Note},
        paxos::Phase1,
        raft::Election,
    },
    crypto::{Hash, PublicKey, SecretKey, Signature, Verifier},
    ledger::{
        Body, Nonce, Sender, Verified,
        tests::{START_MS, at, key},
    },
};

pub(super) type FactId = u32;

/// What is out in the world, and so may reach a node.
#[derive(Clone, Debug)]
pub(super) enum Fact {
    Pbft {
        from: usize,
        message: Message,
    },
    Majority {
        from: usize,
        to: Vec<usize>,
        message: majority::Message,
    },
    /// An honest node has decided this block, and would serve it.
    Decided(Height, BlockHash),
    /// A node that had lost its journal has acknowledged a block again.
    Rejoined,
    /// A block was decided in the last view.
    LastViewDecided,
    Panic(#[expect(dead_code, reason = "it is only printed")] String),
}

/// How far a node has come.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub open_height: Height,
    pub view: View,
    pub is_candidate: bool,
    pub has_journal: bool,
}

/// The messages that are counted together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Alone(FactId),
    Votes(Phase, Height, View),
    ViewChanges(Height),
    Backing(View),
    Answers,
}

impl Fact {
    /// `None` unless it is a message for this node, at a height that is open there.
    pub fn kind(&self, id: FactId, node: usize, open: Height) -> Option<Kind> {
        use majority::Message::{Acknowledgement, Note as Noted};
        match self {
            Self::Pbft { from, message } if *from != node && message.height() == open => {
                Some(match message {
                    Message::PrePrepare(..) => Kind::Alone(id),
                    Message::Vote(vote) => Kind::Votes(vote.phase, open, vote.view),
                    Message::ViewChange(_) => Kind::ViewChanges(open),
                })
            }
            Self::Majority { to, message, .. } if to.contains(&node) => match message {
                Noted { view, note, .. } => Some(match note {
                    Note::Raft(Election::Vote { .. }) | Note::Paxos(Phase1::Promise(_)) => {
                        Kind::Backing(*view)
                    }
                    Note::Answer { .. } => Kind::Answers,
                    _ => Kind::Alone(id),
                }),
                _ if message.height() != Some(open) => None,
                Acknowledgement(vote) => Some(Kind::Votes(vote.phase, open, vote.view)),
                _ => Some(Kind::Alone(id)),
            },
            _ => None,
        }
    }

    pub fn is_challenge(&self) -> bool {
        let Self::Majority { message, .. } = self else {
            return false;
        };
        matches!(
            message,
            majority::Message::Note {
                note: Note::Challenge(_),
                ..
            }
        )
    }

    /// Whether its time has passed for a node that has come this far.
    pub fn is_old_for(&self, node: &Progress) -> bool {
        use majority::Message::{Acknowledgement, Decision, Note as Noted, Proposal};
        let Self::Majority { message, .. } = self else {
            return false;
        };
        match message {
            Noted { view, note, .. } => match note {
                Note::Answer { .. } => node.has_journal,
                Note::Raft(Election::Vote { .. }) | Note::Paxos(Phase1::Promise(_)) => {
                    *view < node.view || !node.is_candidate
                }
                _ => *view < node.view,
            },
            _ if message.height() < Some(node.open_height) => true,
            Proposal(proposal, _) => proposal.view() < node.view,
            Acknowledgement(_) | Decision(_) => false,
        }
    }

    pub fn message(&self) -> (usize, PeerMessage) {
        match self.clone() {
            Self::Pbft { from, message } => (from, PeerMessage::Ordering(message)),
            Self::Majority { from, message, .. } => (from, PeerMessage::Majority(message)),
            other => panic!("{other:?} is no message"),
        }
    }
}

pub(super) struct Network {
    pub genesis: Genesis,
    pub keys: Vec<SecretKey>,
    pub verifier: Arc<Verifier>,
    pub facts: Vec<Fact>,
    fact_ids: HashMap<String, FactId>,
    /// Each block, with the head that it leads to.
    blocks: HashMap<BlockHash, (Arc<Block>, Head)>,
    built: HashMap<(BlockHash, usize, u64), BlockHash>,
    /// The first that was seen for each decided block. Which one a node keeps changes no vote.
    pub certificates: HashMap<BlockHash, Certificate>,
    signatures: HashMap<(usize, Hash), Signature>,
}

impl Network {
    pub fn new(protocol: Protocol, validators: usize) -> Self {
        let mut file = genesis_json(validators);
        file["consensus"] = serde_json::json!({ "protocol": protocol });
        Self {
            genesis: Genesis::parse(&file.to_string()).unwrap(),
            keys: (0..validators)
                .map(|index| key(&format!("v{index}")))
                .collect(),
            verifier: Arc::default(),
            facts: Vec::new(),
            fact_ids: HashMap::new(),
            blocks: HashMap::new(),
            built: HashMap::new(),
            certificates: HashMap::new(),
            signatures: HashMap::new(),
        }
    }

    pub fn number(&mut self, fact: Fact) -> FactId {
        self.number_as(without_signers(&fact), fact)
    }

    /// A traitor's justification may be wrong, so each is a fact of its own.
    pub fn number_lie(&mut self, fact: Fact) -> FactId {
        self.number_as(format!("lie {fact:?}"), fact)
    }

    fn number_as(&mut self, name: String, fact: Fact) -> FactId {
        *self.fact_ids.entry(name).or_insert_with(|| {
            self.facts.push(fact);
            self.facts.len() as FactId - 1
        })
    }

    pub fn fact(&self, id: FactId) -> &Fact {
        &self.facts[id as usize]
    }

    pub fn seat_of(&self, key: &PublicKey) -> usize {
        self.keys
            .iter()
            .position(|own| own.public() == *key)
            .unwrap()
    }

    pub fn sign(&mut self, seat: usize, digest: Hash) -> Signature {
        let signature = self.signatures.entry((seat, digest));
        *signature.or_insert_with(|| self.keys[seat].sign(&digest))
    }

    /// A valid block with one transaction. Each `variant` gives another.
    pub fn build(&mut self, parent: BlockHash, seat: usize, variant: u64) -> Arc<Block> {
        if let Some(hash) = self.built.get(&(parent, seat, variant)) {
            return self.block(hash);
        }
        let head = self.head(parent);
        let sender = Sender {
            address: at("alice"),
            nonce: Nonce(head.height().0),
        };
        let body = Body::new(vec![sender], START_MS + 60_000, Vec::new());
        let transaction = Arc::new(body.sign(&head.chain_id, [&key("alice")]).unwrap());
        let proposer = head.validators.validators[seat].name.clone();
        let mut draft = head.draft(proposer, head.header.time_ms + variant);
        let verified = Verified::all(&self.verifier, vec![transaction]).remove(0);
        draft.push(&verified.unwrap()).unwrap().unwrap();
        let executed = draft.seal().unwrap();
        let hash = executed.head.hash;
        self.built.insert((parent, seat, variant), hash);
        self.blocks.insert(hash, (executed.block, executed.head));
        self.block(&hash)
    }

    pub fn block(&self, hash: &BlockHash) -> Arc<Block> {
        self.blocks[hash].0.clone()
    }

    pub fn head(&self, hash: BlockHash) -> &Head {
        self.blocks
            .get(&hash)
            .map_or(self.genesis.head(), |(_, head)| head)
    }
}

/// What a crash leaves of a node.
#[derive(Clone, Debug)]
pub(super) struct Disk {
    pub seat: usize,
    pub head: BlockHash,
    pub journal: Option<VoteRecord>,
    pub was_wiped: bool,
}

/// Its text, less the lists of who signed each certificate and justification. Once one has been
/// found valid, another quorum's would change no vote.
pub(super) fn without_signers(value: &impl Debug) -> String {
    let mut text = format!("{value:?}");
    for list in ["signatures: [", "claims: ["] {
        while let Some(start) = text.find(list) {
            let length = text[start..].find(']').unwrap();
            text.replace_range(start..=start + length, "");
        }
    }
    text
}
