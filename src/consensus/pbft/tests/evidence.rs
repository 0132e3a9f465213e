//! Noticing a key that votes twice.

use super::*;
use crate::ledger::Change;

const X: BlockHash = BlockHash(Hash([1; 32]));
const Y: BlockHash = BlockHash(Hash([2; 32]));

#[test]
fn two_votes_in_one_slot_are_evidence_in_either_order_up_to_four_for_a_key() {
    let mut node = Node::new(3);
    for view in 0..6 {
        let blocks = if view % 2 == 0 { [X, Y, X] } else { [Y, X, Y] };
        node.hear_vote(0, Phase::Commit, view, blocks[0]);
        assert_eq!(node.consensus.evidence().len() as u64, view.min(4));
        for block in blocks {
            node.hear_vote(0, Phase::Commit, view, block);
        }
        assert_eq!(node.consensus.evidence().len() as u64, (view + 1).min(4));
    }
    node.hear_vote(1, Phase::Commit, 0, X);
    node.hear_vote(1, Phase::Commit, 0, Y);
    assert_eq!(node.consensus.evidence().len(), 5);
}

#[test]
fn a_validators_last_sixteen_votes_are_remembered_whatever_others_send_in_its_name() {
    for (later_votes, is_caught) in [(15, true), (16, false)] {
        let mut node = Node::new(3);
        node.hear_vote(0, Phase::Commit, 0, X);
        for view in 1..=later_votes {
            node.hear_vote(0, Phase::Commit, view, X);
            node.hear_vote(0, Phase::Commit, view, X);
            node.hear(1, Message::Vote(node.vote(0, Phase::Prepare, view, X)));
        }
        node.hear_vote(0, Phase::Commit, 0, Y);
        assert_eq!(node.consensus.evidence().len() == 1, is_caught);
    }
}

#[test]
fn a_certificate_in_a_view_change_shows_what_a_validator_told_the_others() {
    let mut node = Node::new(3);
    node.hear_vote(0, Phase::Prepare, 0, X);
    node.hear_view_change(1, 1, Some(node.prepared(0, Y)));
    assert_eq!(node.consensus.evidence()[0].first.key, public(0));
}

#[test]
fn evidence_against_a_removed_validator_names_it_and_its_epoch() {
    let mut node = Node::new(3);
    let name = node.chain.head().validators.validators[2].name.clone();
    let evidence = Evidence {
        validator: name.clone(),
        epoch: 0,
        first: node.vote(2, Phase::Commit, 0, X),
        second: node.vote(2, Phase::Commit, 0, Y),
    };
    node.chain.enact(Change::RemoveValidator { name });
    node.on_commit();
    assert_eq!(node.hear_vote(2, Phase::Commit, 0, X), "Stale(NoSeat)");
    node.receive(0, PeerMessage::Evidence(evidence.clone().into()));
    assert_eq!(node.consensus.evidence(), [evidence]);
}
