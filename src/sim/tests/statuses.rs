//! What validators tell each other besides their votes, and how seldom.

use std::cell::RefCell;

use super::*;

impl Scene {
    /// Gathers the label of each packet of this kind from now on.
    fn overhear(&mut self, kind: Kind) -> Rc<RefCell<Vec<Label>>> {
        let heard = Rc::new(RefCell::new(Vec::new()));
        let list = heard.clone();
        self.delay(0, move |label| {
            if label.kind == kind {
                list.borrow_mut().push(*label);
            }
            false
        });
        heard
    }

    /// Makes ten blocks a second.
    fn flow(&mut self, ms: u64) {
        for _ in 0..ms / 100 {
            self.pay(B);
            self.pass(100);
        }
    }
}

fn count(heard: &RefCell<Vec<Label>>, link: (Id, Id)) -> usize {
    let is_on_it = |label: &&Label| (label.from, label.to) == link;
    heard.borrow().iter().filter(is_on_it).count()
}

#[test]
fn votes_stand_in_for_statuses_while_blocks_flow_and_nobody_seems_gone_when_they_stop() {
    let mut scene = Scene::new(4);
    scene.flow(T);
    let statuses = scene.overhear(Kind::Status);
    scene.flow(10 * T);
    assert_eq!(count(&statuses, (C, D)), 2);

    for _ in 0..40 {
        scene.pass(T / 20);
        let status = scene.replica(D).unwrap().diagnose("", "");
        assert!(status.validators.iter().all(|peer| peer.voting));
    }
    statuses.borrow_mut().clear();
    scene.pass(10 * T);
    assert_eq!(count(&statuses, (C, D)), 40);
    scene.changed_no_view();
}

#[test]
fn a_proposal_that_is_lost_while_blocks_flow_is_sent_again_with_no_view_change() {
    for phase_ms in [0, 60, 120, 180] {
        let mut scene = Scene::new(4);
        scene.pass(phase_ms);
        scene.flow(2 * T);
        scene.lose(T / 20, |label| label.kind == Kind::Proposal);
        let payment = scene.pay(B);
        scene.commits(payment, T);
        scene.changed_no_view();
    }
}

#[test]
fn a_late_transaction_is_named_to_the_primary_first_and_then_to_all() {
    let mut scene = Scene::with(A, Misbehaviour::Censor);
    let names = scene.overhear(Kind::Overdue);
    let payment = scene.pay_from(fixtures::ALICE, B);
    scene.pass(T / 2);
    assert_eq!([count(&names, (B, A)), count(&names, (B, C))], [1, 0]);
    scene.pass(T / 4);
    assert_eq!([count(&names, (B, A)), count(&names, (B, C))], [2, 1]);
    scene.commits(payment, T);
}
