//! Rules N1 to N4, and what a node shows of its round.

use bytes::Bytes;

use super::*;
use crate::{chain::head::Invalid, encoding::encode};

#[test]
fn a_backup_goes_through_the_three_phases_and_shows_what_it_waits_for() {
    let mut node = Node::new(3);
    let block = node.block(0);
    let shown = |node: &Node| {
        let status = node.consensus.status();
        let flags = [status.has_proposal, status.is_rebuilding, status.is_decided];
        (flags.map(u8::from), indexes(node.consensus.waiting_for()))
    };
    assert_eq!(shown(&node), ([0, 0, 0], vec![0]));
    assert_eq!(node.hear_outline(0, &block), "");
    assert_eq!(shown(&node), ([1, 1, 0], vec![0]));
    assert_eq!(node.hear_outline(0, &block), "Stale(SecondProposal)");
    node.step(Input::Rebuilt(block.clone()));
    assert_eq!(node.hear_proposal(0, &block), "Stale(SecondProposal)");
    assert!(node.consensus.block(&block.hash()).is_none());

    node.judge(&block);
    assert_eq!(shown(&node), ([1, 0, 0], vec![1, 2]));
    assert!(node.consensus.block(&block.hash()).is_some());
    let has_voted = [0, 1].map(|index| node.consensus.has_voted(&public(index)));
    assert_eq!(has_voted, [true, false]);
    assert_eq!(node.hear_proposal(0, &block), "Stale(AlreadyVoted)");

    assert_eq!(node.hear_vote(1, Phase::Prepare, 0, block.hash()), "");
    assert_eq!(shown(&node), ([1, 0, 0], vec![0, 1, 2]));
    let late = node.hear_vote(2, Phase::Prepare, 0, block.hash());
    assert_eq!(late, "Stale(AlreadyPrepared)");
    assert_eq!(node.hear_vote(2, Phase::Prepare, 1, block.hash()), "");
    assert!(!node.consensus.has_voted(&public(2)));

    assert_eq!(node.hear_vote(0, Phase::Commit, 0, block.hash()), "");
    assert_eq!(
        node.hear_vote(0, Phase::Commit, 0, block.hash()),
        "Stale(Repeated)"
    );
    node.hear_vote(1, Phase::Commit, 0, block.hash());
    assert!(node.has_output(|output| matches!(output, Output::Decide(..))));
    assert_eq!(shown(&node), ([1, 0, 1], vec![2]));
    node.hear_vote(2, Phase::Commit, 0, block.hash());
    assert!(node.outputs.is_empty());
}

#[test]
fn a_verdict_counts_only_for_the_copy_that_was_judged() {
    let mut node = Node::new(3);
    let block = node.block(0);
    let copy = Arc::new(Block::clone(&block));
    let refuse = |node: &mut Node, block: &Arc<Block>| {
        node.step(Input::Judged {
            block: block.clone(),
            verdict: Err(Invalid::Body),
        })
    };
    node.hear_proposal(0, &block);
    node.judge(&copy);
    refuse(&mut node, &copy);
    assert_eq!(node.voted_for(), None);
    assert!(node.consensus.block(&block.hash()).is_none());
    assert_eq!(node.hear_proposal(0, &block), "Stale(SecondProposal)");
    refuse(&mut node, &block);
    assert_eq!(node.hear_proposal(0, &block), "Stale(RejectedView)");
}

#[test]
fn a_proposal_is_refused_for_each_thing_that_its_header_or_vote_has_wrong() {
    let mut node = Node::new(3);
    let block = node.block(0);
    let other = node.block_with(0, |header| header.time_ms += 1);
    for (block, refusal) in [
        (node.block(1), "AnotherProposer"),
        (
            node.block_with(0, |header| header.transaction_count = 0),
            "EmptyBlock",
        ),
        (
            node.block_with(0, |header| header.height = Height(2)),
            "AnotherHeight",
        ),
    ] {
        assert_eq!(node.hear_proposal(0, &block), refusal);
    }
    for (by, phase, named, refusal) in [
        (1, Phase::Prepare, &block, "NotThePrimary"),
        (0, Phase::Commit, &block, "VoteForAnotherBlock"),
        (0, Phase::Prepare, &other, "VoteForAnotherBlock"),
    ] {
        let proposal = PrePrepare {
            vote: node.vote(by, phase, 0, named.hash()),
            justification: None,
        };
        assert_eq!(
            node.hear(by, Message::PrePrepare(proposal, block.clone())),
            refusal
        );
    }
    // A view change ends with a block, even an empty one.
    let empty = node.block_with(1, |header| header.transaction_count = 0);
    assert_eq!(node.hear_proposal(1, &empty), "");
}

#[test]
fn a_new_block_is_timely_within_the_drift_and_older_by_as_much_as_views_have_grown() {
    let is_timely = |view: u64, parent_ahead_ms: i64, ahead_ms: i64| {
        let mut node = Node::new(3);
        let parent_ms = node.chain.head().header.time_ms;
        node.now.clock_ms = parent_ms.strict_sub_signed(parent_ahead_ms);
        let time_ms = node.now.clock_ms.strict_add_signed(ahead_ms);
        let block = node.block_with(view as usize, |header| header.time_ms = time_ms);
        node.hear_proposal(view, &block).is_empty()
    };
    let edge = |view, parent_ahead_ms, last_ms: i64| {
        is_timely(view, parent_ahead_ms, last_ms)
            && !is_timely(view, parent_ahead_ms, last_ms + last_ms.signum())
    };
    assert!(edge(0, -60_000, 10_000) && edge(0, -60_000, -10_000));
    assert!(edge(1, -60_000, 10_000) && edge(1, -60_000, -10_500));
    assert!(edge(0, 60_000, 60_000));
}

#[test]
fn only_the_primary_builds_and_it_proposes_once() {
    let builds = |node: &mut Node| {
        node.outputs.clear();
        node.step(Input::ReadyToBuild);
        let allows_empty = |output: &Output| match output {
            Output::Build { allows_empty, .. } => Some(*allows_empty),
            _ => None,
        };
        node.outputs.iter().find_map(allows_empty)
    };
    assert_eq!(builds(&mut Node::new(1)), None);
    let mut node = Node::new(0);
    let block = node.block(0);
    assert_eq!([builds(&mut node), builds(&mut node)], [Some(false), None]);
    let built = |view| Input::Built {
        view: View(view),
        block: Some(block.clone()),
    };
    node.step(built(1));
    assert_eq!(node.voted_for(), None);
    node.step(built(0));
    assert!(node.has_output(|output| matches!(output, Output::Propose(..))));
    assert_eq!(builds(&mut node), None);

    let node = node.restart();
    assert!(node.has_output(|output| matches!(output, Output::Propose(..))));
    assert_eq!(node.deadline_ms(), Some(T));

    // What is decided needs no proposal.
    let mut node = Node::new(0);
    for by in 1..4 {
        node.hear_vote(by, Phase::Commit, 1, block.hash());
    }
    assert_eq!(builds(&mut node), None);
}

#[test]
fn a_decided_block_is_missing_until_it_has_been_judged() {
    let mut node = Node::new(3);
    let (block, other) = (node.block(0), node.block(1));
    for by in 0..3 {
        assert!(node.consensus.missing().is_empty());
        node.hear_vote(by, Phase::Commit, 0, block.hash());
    }
    let (hash, holders) = node.consensus.missing().remove(0);
    assert_eq!((hash, indexes(holders)), (block.hash(), vec![0, 1, 2]));
    node.judge(&other);
    assert!(node.consensus.block(&other.hash()).is_none());
    node.judge(&block);
    assert!(node.has_output(|output| matches!(output, Output::Decide(..))));
    assert!(node.consensus.missing().is_empty());
}

#[test]
fn an_outline_of_an_ended_view_is_rebuilt_only_if_it_is_the_primarys_and_new() {
    let is_rebuilt = |node: &Node| node.has_output(|output| matches!(output, Output::Rebuild(_)));
    let mut node = Node::new(3);
    let (known, unknown) = (node.block(0), node.block_with(0, |h| h.time_ms += 1));
    node.hear_proposal(0, &known);
    node.judge(&known);
    node.hear_vote(1, Phase::Prepare, 0, known.hash());
    node.pass(T);
    assert_eq!(node.view(), 1);

    assert_eq!(node.hear_outline(0, &known), "Stale(OldView)");
    assert_eq!(
        node.hear_vote(2, Phase::Prepare, 0, known.hash()),
        "Stale(OldView)"
    );
    for (by, named) in [(2, unknown.hash()), (0, node.block(2).hash())] {
        let proposal = PrePrepare {
            vote: node.vote(by, Phase::Prepare, 0, named),
            justification: None,
        };
        let outline = PeerMessage::Outline(Outline::new(proposal, &unknown, |_, _| true));
        assert_eq!(node.receive(by, outline), "Stale(OldView)");
    }
    assert_eq!(node.hear_outline(0, &unknown), "");
    assert!(is_rebuilt(&node) && !node.consensus.status().is_rebuilding);

    // A later view's outline takes the place of one that is being rebuilt.
    assert_eq!(node.hear_outline(1, &node.block(1)), "");
    assert_eq!(node.hear_outline(2, &node.block(2)), "");
    assert_eq!(node.view(), 2);
}

#[test]
fn a_messages_size_is_at_least_that_of_its_bytes_and_not_much_more() {
    let node = Node::new(3);
    let block = Arc::new(Block {
        transactions: vec![Bytes::from(vec![7; 100]); 200],
        ..Block::clone(&node.block(0))
    });
    let prepared = node.prepared(0, block.hash());
    let changes = [0, 1, 2].map(|by| node.view_change(by, 1, Some(prepared.clone())));
    let carried = PrePrepare {
        justification: Some(justification(&changes, Some(prepared))),
        ..node.proposal(1, &block)
    };
    let is_near = |size: usize, bytes: Vec<u8>| (bytes.len()..bytes.len() + 256).contains(&size);
    for message in [
        Message::Vote(node.vote(0, Phase::Commit, 0, block.hash())),
        Message::ViewChange(changes[0].clone()),
        Message::ViewChange(node.view_change(0, 1, None)),
    ] {
        assert!(is_near(message.size(), encode(&message)), "{message:?}");
    }
    for proposal in [node.proposal(0, &block), carried] {
        assert!(is_near(proposal.size(), encode(&proposal)));
        let message = Message::PrePrepare(proposal.clone(), block.clone());
        assert_eq!(message.size(), proposal.size() + block.size());
        assert_eq!(
            (message.proposal(), message.subject()),
            (Some(&proposal), None)
        );
        let outline = Outline::new(proposal, &block, |position, _| position >= 20);
        let (size, bytes) = (outline.size(), encode(&outline).len());
        assert!((bytes..bytes + 600).contains(&size), "{size}, {bytes}");
    }
    let subject = Message::ViewChange(changes[0].clone()).subject();
    assert_eq!(subject, Some(Subject::ViewChange(Height(1), View(1))));
}
