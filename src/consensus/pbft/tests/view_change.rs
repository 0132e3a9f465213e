//! Rules V1 to V4.

use super::*;

#[test]
fn one_validator_moves_nobody_two_move_the_view_and_a_quorum_starts_its_timer() {
    let mut node = Node::new(3);
    assert_eq!(node.hear_view_change(0, 0, None), "Stale(Repeated)");
    node.hear_view_change(0, 5, None);
    assert_eq!((node.view(), node.deadline_ms()), (0, None));
    assert_eq!(node.hear_view_change(0, 5, None), "Stale(Repeated)");
    node.hear_view_change(1, 2, None);
    assert_eq!((node.view(), node.deadline_ms()), (2, Some(2_250)));
    assert_eq!(indexes(node.consensus.waiting_for()), [2]);

    node.pass(2_250);
    assert_eq!((node.view(), node.deadline_ms()), (3, None));
    assert_eq!(indexes(node.consensus.waiting_for()), [1, 2]);
    node.hear_view_change(2, 3, None);
    assert_eq!(node.deadline_ms(), Some(3_375));
}

#[test]
fn a_claim_must_be_of_a_lower_view_and_come_with_its_certificate() {
    let mut node = Node::new(3);
    let block = node.block(0).hash();
    let too_high = Some(node.prepared(1, block));
    assert_eq!(node.hear_view_change(0, 1, too_high), "ClaimNotLower");
    let mut unproved = node.view_change(0, 1, Some(node.prepared(0, block)));
    unproved.prepared = None;
    assert_eq!(node.hear(0, Message::ViewChange(unproved)), "ClaimUnproved");
}

#[test]
fn a_new_view_needs_exactly_a_quorum_of_validators_for_that_view_and_their_highest_certificate() {
    let mut node = Node::new(3);
    let (old, new) = (node.block(0), node.block(1));
    let [lower, higher] = [(0, &old), (1, &new)].map(|(view, b)| node.prepared(view, b.hash()));
    let change =
        |by, view, prepared: Option<&Prepared>| node.view_change(by, view, prepared.cloned());
    let [a, b, c] =
        [(0, Some(&lower)), (1, Some(&higher)), (2, None)].map(|(by, p)| change(by, 2, p));
    let with = |third: &[ViewChange]| [&[a.clone(), b.clone()], third].concat();
    let quorum = with(std::slice::from_ref(&c));
    let cases = [
        (with(&[]), Some(&higher), &new, "Unjustified"),
        (
            with(&[c.clone(), change(3, 2, None)]),
            Some(&higher),
            &new,
            "Unjustified",
        ),
        (
            with(std::slice::from_ref(&b)),
            Some(&higher),
            &new,
            "Unjustified",
        ),
        (
            with(&[change(9, 2, None)]),
            Some(&higher),
            &new,
            "Unjustified",
        ),
        (
            with(&[change(2, 1, None)]),
            Some(&higher),
            &new,
            "Unjustified",
        ),
        (
            quorum.clone(),
            Some(&lower),
            &old,
            "NotTheHighestCertificate",
        ),
        (quorum.clone(), None, &new, "NotTheHighestCertificate"),
        (quorum.clone(), Some(&higher), &old, "DropsPreparedBlock"),
        (quorum, Some(&higher), &new, ""),
    ];
    for (changes, prepared, block, refusal) in cases {
        let proposal = PrePrepare {
            justification: Some(justification(&changes, prepared.cloned())),
            ..node.proposal(2, block)
        };
        assert_eq!(
            node.hear(2, Message::PrePrepare(proposal, block.clone())),
            refusal
        );
    }
}

#[test]
fn a_new_primary_fetches_a_claimed_block_and_carries_it() {
    let [mut primary, mut backup] = [1, 3].map(Node::new);
    let block = primary.block(0);
    for node in [&mut primary, &mut backup] {
        node.hear_view_change(0, 1, None);
        node.hear_view_change(2, 1, Some(node.prepared(0, block.hash())));
        node.step(Input::ReadyToBuild);
        assert!(!node.consensus.status().has_proposal);
    }
    assert!(backup.consensus.missing().is_empty());
    assert_eq!(primary.consensus.missing()[0].0, block.hash());
    primary.judge(&block);
    primary.step(Input::ReadyToBuild);
    assert_eq!(primary.voted_for(), Some(block.hash()));
}

#[test]
fn a_new_primary_that_has_a_quorum_without_a_claim_builds_and_then_fetches_nothing() {
    let mut node = Node::new(1);
    let (claimed, block) = (node.block(0), node.block(1));
    node.hear_view_change(0, 1, None);
    node.hear_view_change(2, 1, Some(node.prepared(0, claimed.hash())));
    node.hear_view_change(3, 1, None);
    node.step(Input::ReadyToBuild);
    assert!(node.has_output(|output| matches!(
        output,
        Output::Build {
            allows_empty: true,
            ..
        }
    )));
    node.step(Input::Built {
        view: View(1),
        block: Some(block.clone()),
    });
    assert_eq!(node.voted_for(), Some(block.hash()));
    assert!(node.consensus.missing().is_empty());
}

#[test]
fn a_block_outlives_its_view_only_if_somebody_claims_it() {
    for is_claimed in [false, true] {
        let mut node = Node::new(3);
        let block = node.block(0);
        node.hear_proposal(0, &block);
        node.judge(&block);
        node.hear_view_change(2, 1, is_claimed.then(|| node.prepared(0, block.hash())));
        node.pass(T);
        assert_eq!(node.view(), 1);
        assert_eq!(node.consensus.block(&block.hash()).is_some(), is_claimed);
    }
}

#[test]
fn the_journal_names_the_block_voted_for_and_the_block_prepared_once_each() {
    let mut node = Node::new(3);
    let (first, second) = (node.block(0), node.block(1));
    let named = |node: &Node| Vec::from_iter(node.journal.as_ref().unwrap().named_blocks());
    node.hear_proposal(0, &first);
    node.judge(&first);
    node.hear_vote(1, Phase::Prepare, 0, first.hash());
    assert_eq!(named(&node), [first.hash()]);
    node.hear_proposal(1, &second);
    node.judge(&second);
    assert_eq!(named(&node), [second.hash(), first.hash()]);
}
