//! One validator's PBFT, driven input by input. These pin each rule at its edges; the simulator's
//! tests show that the rules work together.
//!
//! There are four validators, 0 is the first primary, and T is one second.

mod evidence;
mod heights;
mod normal;
mod timing;
mod view_change;

use super::*;
use crate::{
    chain::{Block, BlockHash, Header, Height, Signed, Vote, tests::TestChain},
    consensus::{Consensus, Contact, Outline},
    crypto::SecretKey,
    ledger::tests::key,
};

const T: u64 = 1_000;
/// The steady clock at the start.
const START: u64 = 50_000;

fn secret(index: usize) -> SecretKey {
    key(&format!("v{index}"))
}

fn public(index: usize) -> PublicKey {
    secret(index).public()
}

fn indexes(keys: Vec<PublicKey>) -> Vec<usize> {
    (0..4).filter(|i| keys.contains(&public(*i))).collect()
}

struct Node {
    me: usize,
    chain: TestChain,
    consensus: Consensus,
    now: Now,
    conditions: Conditions,
    /// All but the requests to sign and to persist, which are answered at once.
    outputs: Vec<Output>,
    journal: Option<VoteState>,
}

impl Node {
    fn new(me: usize) -> Self {
        let journal = VoteState::empty_at(Height(1));
        Self::start(me, TestChain::new(4), Some(journal), false)
    }

    fn start(me: usize, chain: TestChain, journal: Option<VoteState>, is_overridden: bool) -> Self {
        let now = Now {
            steady_ms: START,
            clock_ms: chain.time_ms,
        };
        let setup = Setup {
            me: public(me),
            verifier: Arc::default(),
            vote_state: journal.clone().map(Into::into),
            evidence: Vec::new(),
            seed: Hash::default(),
            vote_without_journal: is_overridden,
        };
        let mut node = Self {
            me,
            consensus: Consensus::new(setup, chain.head(), now),
            chain,
            now,
            conditions: Conditions {
                can_sign: true,
                has_work: false,
                watched_since_ms: None,
                primary: Contact::HeardAt(u64::MAX),
                is_behind: false,
                is_committing: false,
            },
            outputs: Vec::new(),
            journal,
        };
        node.step(Input::Start);
        node
    }

    fn restart(self) -> Self {
        Self::start(self.me, self.chain, self.journal, false)
    }

    fn step(&mut self, input: Input) {
        for output in self.consensus.step(input, self.now) {
            match output {
                Output::Sign(digest) => {
                    let signature = secret(self.me).sign(&digest);
                    self.step(Input::Signed { digest, signature });
                }
                Output::Persist(VoteRecord::Pbft(journal)) => {
                    self.journal = Some(journal);
                    self.step(Input::Persisted);
                }
                other => self.outputs.push(other),
            }
        }
    }

    fn pass(&mut self, ms: u64) {
        self.now.steady_ms += ms;
        self.step(Input::Tick(self.conditions));
    }

    /// The refusal, if there is one, as it is written in the source.
    fn receive(&mut self, from: usize, message: PeerMessage) -> String {
        self.outputs.clear();
        let from = public(from);
        self.step(Input::Message { from, message });
        let refusal = |output: &Output| match output {
            Output::Refused { refusal, .. } => Some(format!("{refusal:?}")),
            _ => None,
        };
        self.outputs.iter().find_map(refusal).unwrap_or_default()
    }

    fn hear(&mut self, from: usize, message: Message) -> String {
        self.receive(from, PeerMessage::Ordering(message))
    }

    fn has_output(&self, is_it: fn(&Output) -> bool) -> bool {
        self.outputs.iter().any(is_it)
    }

    fn view(&self) -> u64 {
        self.consensus.status().view.0
    }

    fn height(&self) -> Height {
        self.chain.head().height().next()
    }

    /// From now, and not from the steady clock's zero.
    fn deadline_ms(&self) -> Option<u64> {
        let deadline_ms = self.consensus.deadline_ms(&self.conditions, self.now)?;
        Some(deadline_ms.saturating_sub(self.now.steady_ms))
    }

    /// A header alone, since consensus leaves the body to whoever judges it.
    fn block(&self, proposer: usize) -> Arc<Block> {
        self.block_with(proposer, |_| {})
    }

    fn block_with(&self, proposer: usize, change: impl FnOnce(&mut Header)) -> Arc<Block> {
        let mut block = Block::clone(&self.chain.build(&[]).block);
        block.header.proposer = self.chain.head().validators.validators[proposer]
            .name
            .clone();
        block.header.transaction_count = 1;
        change(&mut block.header);
        block.into()
    }

    fn vote(&self, by: usize, phase: Phase, view: u64, block: BlockHash) -> Vote {
        let chain_id = self.chain.genesis.chain_id();
        Vote::sign(
            &secret(by),
            &chain_id,
            phase,
            self.height(),
            View(view),
            block,
        )
    }

    fn hear_vote(&mut self, by: usize, phase: Phase, view: u64, block: BlockHash) -> String {
        self.hear(by, Message::Vote(self.vote(by, phase, view, block)))
    }

    /// Above view 0, validators 0 to 2 justify it, and claim nothing.
    fn proposal(&self, view: u64, block: &Block) -> PrePrepare {
        let claims = [0, 1, 2].map(|by| self.view_change(by, view, None));
        PrePrepare {
            vote: self.vote(view as usize % 4, Phase::Prepare, view, block.hash()),
            justification: (view > 0).then(|| justification(&claims, None)),
        }
    }

    fn hear_proposal(&mut self, view: u64, block: &Arc<Block>) -> String {
        let message = Message::PrePrepare(self.proposal(view, block), block.clone());
        self.hear(view as usize % 4, message)
    }

    fn hear_outline(&mut self, view: u64, block: &Block) -> String {
        let outline = Outline::new(self.proposal(view, block), block, |_, _| true);
        self.receive(view as usize % 4, PeerMessage::Outline(outline))
    }

    fn judge(&mut self, block: &Arc<Block>) {
        self.step(Input::Judged {
            block: block.clone(),
            verdict: Ok(()),
        });
    }

    fn prepared(&self, view: u64, block: BlockHash) -> Prepared {
        let votes = [0, 1, 2].map(|by| self.vote(by, Phase::Prepare, view, block));
        let mut signatures = votes.map(|Vote { key, signature, .. }| Signed { key, signature });
        signatures.sort_by_key(|signed| signed.key);
        let certificate = Certificate {
            view: View(view),
            signatures: signatures.into(),
        };
        Prepared { block, certificate }
    }

    fn view_change(&self, by: usize, view: u64, prepared: Option<Prepared>) -> ViewChange {
        let (chain_id, claim) = (
            self.chain.genesis.chain_id(),
            prepared.as_ref().map(Prepared::claim),
        );
        let signed = SignedClaim::sign(&secret(by), &chain_id, self.height(), View(view), claim);
        ViewChange { signed, prepared }
    }

    fn hear_view_change(&mut self, by: usize, view: u64, prepared: Option<Prepared>) -> String {
        self.hear(
            by,
            Message::ViewChange(self.view_change(by, view, prepared)),
        )
    }

    /// The chain's next block comes from catch-up.
    fn commit(&mut self) {
        self.chain.commit(&[]);
        self.on_commit();
    }

    fn on_commit(&mut self) {
        let certificate = self.chain.links.last().unwrap().block.certificate.clone();
        self.step(Input::Committed {
            head: &self.chain.head().clone(),
            certificate: &certificate.unwrap(),
            conditions: self.conditions,
        });
    }

    fn voted_for(&self) -> Option<BlockHash> {
        Some(self.journal.as_ref()?.prepare?.block)
    }
}

fn justification(changes: &[ViewChange], prepared: Option<Prepared>) -> Justification {
    let mut claims: Vec<_> = changes.iter().map(|change| change.signed).collect();
    claims.sort_by_key(|signed| signed.key);
    Justification { claims, prepared }
}
