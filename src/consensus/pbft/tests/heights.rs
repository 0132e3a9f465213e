//! Messages for other heights, restarts and lost journals: rules R1 to R3.

use super::*;
use crate::ledger::Change;

fn participation(node: &Node) -> Participation {
    node.consensus.status().participation
}

fn vote_at(node: &Node, height: u64) -> Message {
    let (chain_id, block) = (node.chain.genesis.chain_id(), node.block(0).hash());
    let vote = Vote::sign(
        &secret(0),
        &chain_id,
        Phase::Prepare,
        Height(height),
        View(0),
        block,
    );
    Message::Vote(vote)
}

#[test]
fn messages_are_kept_for_three_heights_within_a_budget_and_wait_for_the_commit() {
    let mut node = Node::new(3);
    for (height, refusal) in [
        (0, "Stale(OldHeight)"),
        (5, "Stale(DistantHeight)"),
        (4, ""),
        (2, ""),
    ] {
        assert_eq!(node.hear(0, vote_at(&node, height)), refusal);
    }
    let budget = 3 * ((1 << 20) + (64 << 10));
    assert_eq!(node.consensus.early_bytes(), (512, budget));
    node.commit();
    assert_eq!(node.consensus.early_bytes().0, 256);
    node.conditions.is_committing = true;
    node.pass(0);
    assert!(!node.consensus.has_voted(&public(0)));
    node.conditions.is_committing = false;
    node.pass(0);
    assert!(node.consensus.has_voted(&public(0)));

    let vote = vote_at(&node, 4);
    assert!((1..budget / 256).all(|_| node.hear(0, vote.clone()).is_empty()));
    assert_eq!(node.hear(0, vote), "OverBudget");
}

#[test]
fn a_node_whose_journal_is_ahead_of_its_blocks_signs_nothing_below_it() {
    let votes_from = Height(2);
    let journal = Some(VoteState::empty_at(votes_from));
    let mut node = Node::start(3, TestChain::new(4), journal, false);
    assert_eq!(
        participation(&node),
        Participation::BehindItsJournal { votes_from }
    );
    assert_eq!(node.hear_proposal(0, &node.block(0)), "Stale(NotVoting)");
    let challenge = PeerMessage::Challenge(Hash::default());
    assert_eq!(node.receive(0, challenge), "Stale(NotVoting)");
    node.commit();
    assert_eq!(participation(&node), Participation::Voting);

    let outsider = Node::start(9, TestChain::new(4), Some(VoteState::default()), false);
    assert_eq!(participation(&outsider), Participation::Following);
}

impl Node {
    /// Whom it challenges, and with what.
    fn challenge(&mut self) -> (Vec<usize>, Hash) {
        self.outputs.clear();
        self.step(Input::Heartbeat);
        match self.outputs.pop() {
            Some(Output::Send {
                to,
                message: PeerMessage::Challenge(challenge),
            }) => (indexes(to), challenge),
            _ => panic!("it asks nobody"),
        }
    }

    fn hear_answer(&mut self, by: usize, challenge: Hash, height: u64) -> String {
        let chain_id = self.chain.genesis.chain_id();
        let answer = Answer::sign(&secret(by), &chain_id, challenge, Height(height));
        let refusal = self.receive(by, PeerMessage::Answer(answer));
        self.pass(0);
        refusal
    }
}

#[test]
fn without_a_journal_it_votes_three_above_the_highest_answer_once_it_holds_that_block() {
    let mut node = Node::start(3, TestChain::new(4), None, false);
    let (asked, challenge) = node.challenge();
    assert_eq!(asked, [0, 1, 2]);
    assert_eq!(
        node.hear_answer(0, Hash::default(), 0),
        "Stale(OldChallenge)"
    );
    assert_eq!(node.hear_answer(0, challenge, 0), "");
    assert_eq!(node.hear_answer(0, challenge, 0), "Stale(Repeated)");
    assert_eq!(node.challenge().0, [1, 2]);
    node.hear_answer(1, challenge, 0);
    node.hear_answer(2, challenge, 1);
    assert_eq!(participation(&node), Participation::JournalLost);

    node.commit();
    node.pass(0);
    let votes_from = Height(4);
    assert_eq!(
        participation(&node),
        Participation::Recovering { votes_from }
    );
    assert_eq!(node.hear_answer(1, challenge, 1), "Stale(Unasked)");
    node.commit();
    node.commit();
    assert_eq!(participation(&node), Participation::Voting);
    assert_eq!(node.journal, Some(VoteState::empty_at(votes_from)));
}

#[test]
fn a_recovery_begins_again_if_its_epoch_ends_first() {
    let mut node = Node::start(3, TestChain::new(4), None, false);
    let (_, challenge) = node.challenge();
    for by in 0..3 {
        node.hear_answer(by, challenge, 0);
    }
    let name = node.chain.head().validators.validators[2].name.clone();
    node.chain.enact(Change::RemoveValidator { name });
    node.on_commit();
    assert_eq!(participation(&node), Participation::JournalLost);
    assert_ne!(node.challenge().1, challenge);
}

#[test]
fn the_override_waits_until_the_node_has_listened_and_has_stopped_fetching() {
    let is_voting_after = |node: &mut Node, ms| {
        node.pass(ms);
        participation(node) == Participation::Voting
    };
    let overridden = || Node::start(3, TestChain::new(4), None, true);
    let mut node = overridden();
    assert!(!is_voting_after(&mut node, 2 * T - 1) && is_voting_after(&mut node, 1));

    let mut node = overridden();
    node.conditions.is_behind = true;
    assert!(!is_voting_after(&mut node, 5 * T));
    node.conditions.is_behind = false;
    node.commit();
    assert!(!is_voting_after(&mut node, T - 1) && is_voting_after(&mut node, 1));
}

#[test]
fn a_validator_answers_each_challenger_with_the_height_of_its_last_block() {
    let mut node = Node::new(3);
    node.commit();
    let challenge = Hash([1; 32]);
    let expected = Answer::sign(
        &secret(3),
        &node.chain.genesis.chain_id(),
        challenge,
        Height(1),
    );
    node.receive(1, PeerMessage::Challenge(challenge));
    assert!(matches!(
        &node.outputs[..],
        [Output::Send { to, message: PeerMessage::Answer(answer) }]
            if *to == [public(1)] && *answer == expected
    ));
}
