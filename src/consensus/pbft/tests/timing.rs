//! When views end, when votes are repeated, and what the timeout learns.

use super::*;
use crate::ledger::Change;

#[test]
fn in_view_0_a_backup_counts_from_the_proposal_or_what_it_watches_and_a_primary_from_neither() {
    let [mut primary, mut backup] = [0, 3].map(Node::new);
    for node in [&mut primary, &mut backup] {
        node.conditions.primary = Contact::HeardAt(START - 300);
        assert_eq!(node.deadline_ms(), None);
        node.conditions.has_work = true;
    }
    assert_eq!(
        [primary.deadline_ms(), backup.deadline_ms()],
        [None, Some(700)]
    );
    for node in [&mut primary, &mut backup] {
        node.conditions.watched_since_ms = Some(START - 400);
    }
    assert_eq!(
        [primary.deadline_ms(), backup.deadline_ms()],
        [None, Some(600)]
    );

    let block = primary.block(0);
    primary.step(Input::ReadyToBuild);
    primary.step(Input::Built {
        view: View(0),
        block: Some(block.clone()),
    });
    backup.hear_proposal(0, &block);
    assert_eq!(backup.deadline_ms(), None, "while it executes");
    backup.judge(&block);
    assert_eq!(
        [primary.deadline_ms(), backup.deadline_ms()],
        [Some(T), Some(600)]
    );

    backup.pass(599);
    assert_eq!(backup.view(), 0);
    backup.pass(1);
    // Above view 0 only the view's own timer counts.
    assert_eq!((backup.view(), backup.deadline_ms()), (1, None));
    backup.conditions.primary = Contact::HeardAt(u64::MAX);
    backup.hear_view_change(1, 1, None);
    backup.hear_view_change(2, 1, None);
    assert_eq!(backup.deadline_ms(), Some(1_500));
}

#[test]
fn no_view_ends_at_a_node_that_is_behind_is_committing_or_knows_the_decision() {
    let mut node = Node::new(3);
    node.conditions.watched_since_ms = Some(START);
    node.conditions.is_behind = true;
    assert_eq!(node.deadline_ms(), Some(T));
    node.pass(T);
    assert_eq!((node.view(), node.deadline_ms()), (0, None));
    (node.conditions.is_behind, node.conditions.is_committing) = (false, true);
    assert_eq!(node.deadline_ms(), None);
    node.conditions.is_committing = false;
    assert_eq!(node.deadline_ms(), Some(0));
    for by in 0..3 {
        node.hear_vote(by, Phase::Commit, 0, node.block(0).hash());
    }
    assert_eq!(node.deadline_ms(), None);
}

#[test]
fn votes_are_repeated_with_a_pause_that_doubles_up_to_the_timeout_and_on_a_new_link() {
    let mut node = Node::new(3);
    let block = node.block(0);
    node.hear_proposal(0, &block);
    node.judge(&block);
    let mut repeated_ms = Vec::new();
    for ms in 1..=3 * T {
        node.outputs.clear();
        node.now.steady_ms = START + ms;
        node.step(Input::Heartbeat);
        repeated_ms.extend(node.outputs.iter().map(|_| ms));
    }
    assert_eq!(repeated_ms, [250, 750, 1_750, 2_750]);
    node.step(Input::Linked(public(1)));
    assert!(
        node.has_output(|output| matches!(output, Output::Send { to, .. } if *to == [public(1)]))
    );
}

#[test]
fn the_timeout_is_twice_what_all_but_the_slowest_primary_take_and_quick_blocks_shorten_it() {
    let mut node = Node::new(3);
    let timeout_ms = |node: &Node| node.consensus.timers().timeout_ms();
    let take = |node: &mut Node, ms| {
        node.conditions.watched_since_ms = Some(node.now.steady_ms);
        node.now.steady_ms += ms;
        node.commit();
    };
    take(&mut node, 60 * T);
    assert_eq!(timeout_ms(&node), T, "one slow primary may be a faulty one");

    node.conditions.watched_since_ms = None;
    node.hear_view_change(1, 1, None);
    node.hear_view_change(2, 1, None);
    node.now.steady_ms += 1_280;
    node.commit();
    assert_eq!(timeout_ms(&node), 2 * 1_280);
    take(&mut node, 0);
    assert_eq!(timeout_ms(&node), 2 * 1_200);

    node.pass(0);
    node.conditions.is_behind = true;
    take(&mut node, 0);
    assert_eq!(timeout_ms(&node), 2 * 1_200, "being behind teaches nothing");
    node.step(Input::Measured {
        sync_ms: 10,
        round_trip_ms: 100,
    });
    assert_eq!(timeout_ms(&node), 2 * 1_200 + 8 * 10 + 3 * 100);
}

#[test]
fn the_first_primary_is_the_last_proposer_until_its_term_ends_and_each_view_takes_the_next() {
    let mut node = Node::new(3);
    let is_announced = |node: &Node| node.has_output(|output| matches!(output, Output::NewPrimary));
    let term_ms = node.chain.head().params().term_ms;
    node.chain.time_ms = node.chain.time_ms.next_multiple_of(term_ms);
    node.commit();
    node.chain.time_ms += term_ms - 1_001;
    node.commit();
    assert_eq!(node.consensus.status().primary.key, public(0));
    node.outputs.clear();
    node.commit();
    assert!(node.consensus.status().primary.key == public(1) && is_announced(&node));
    for (view, primary) in [(2, 3), (3, 0), (u64::MAX, 0)] {
        node.hear_view_change(0, view, None);
        node.hear_view_change(1, view, None);
        assert_eq!(node.consensus.status().primary.key, public(primary));
    }
}

#[test]
fn a_new_epoch_begins_with_the_validator_of_its_number_and_a_new_setting_holds_at_once() {
    let mut node = Node::new(3);
    let name = node.chain.head().validators.validators[2].name.clone();
    node.chain.enact(Change::RemoveValidator { name });
    node.on_commit();
    assert_eq!(node.consensus.status().primary.key, public(1));

    let values = vec![("view_timeout_ms".into(), 3 * T)];
    node.chain.enact(Change::SetParams { values });
    node.on_commit();
    assert_eq!(node.consensus.timers().timeout_ms(), 3 * T);
}
