//! Changes of the validators, where leadership ends with the epoch.

use super::*;

fn removal(id: Id) -> Change {
    Change::RemoveValidator {
        name: fixtures::name(id),
    }
}

#[test]
fn a_leader_that_dies_on_the_last_block_of_an_epoch_is_succeeded_twice() {
    for (protocol, holders) in BOTH.into_iter().flat_map(|p| [(p, &[B][..]), (p, &[B, C])]) {
        let mut stage = Stage::new(protocol, 5);
        stage.get_proposals.set(nodes(holders.iter().copied()));
        stage.lose(FOR_EVER, |l| l.kind == Kind::Prepare);
        let scene = &mut stage.scene;
        let motion = motion(&mut scene.load, scene.world.head(), &removal(E));
        stage.submit(A, &[motion]);
        stage.pass(AT_ONCE);
        let last = stage.accepted_by(B);
        stage.crash(A);
        stage.let_go();

        // The old set commits the block with an empty entry, and the new set elects for itself.
        stage.may_stand.set(1 << B);
        stage.wait(T, |world| world.head().validators.epoch == 1);
        stage.may_stand.set(1 << D);
        assert_eq!(stage.chosen_at(1), last);
        stage.make_blocks(1, C);
        let terms = Vec::from_iter(
            stage
                .majorities
                .leaders
                .iter()
                .map(|((epoch, _), id)| (*epoch, *id)),
        );
        assert_eq!(terms, [(0, A), (0, B), (1, D)]);
        assert_eq!(stage.block(C, 1).1.signatures.len(), 3);
    }
}

#[test]
fn an_old_set_that_elects_a_leader_after_the_new_one_has_gone_on_commits_nothing_new() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 5);
        for _ in [F, G] {
            let (_, change) = stage.newcomer();
            stage.enact(&change, A);
        }
        // A block waits, so that both newcomers say in the next one that they are ready.
        stage.propose_to(&[]);
        [F, G].into_iter().for_each(|id| stage.start(id));
        stage.pass(AT_ONCE);
        let last = stage.head().height().next().next();
        stage.get_proposals.set(ALL);
        // Of the old majority C, D and E, only C accepts that block, and none hears its fate.
        stage.lose(FOR_EVER, move |l| match l.kind {
            Kind::Proposal => l.height >= last && matches!(l.to, D | E),
            Kind::Commit => l.height >= last && matches!(l.to, C | D | E),
            Kind::Page => matches!(l.to, C | D | E),
            _ => false,
        });
        stage.wait(2 * T, |world| world.head().validators.len() == 7);
        assert_eq!(stage.head().height(), last);
        stage.sever(nodes([A, B, F, G]), nodes([C, D, E]));
        stage.net.rules.truncate(1);
        stage.make_blocks(2, F);

        stage.pay(D);
        stage.may_stand.set(nodes([C, D, E]));
        stage.pass(10 * T);
        let is_old = |(epoch, _): &&(u64, View)| *epoch == 0;
        assert_eq!(stage.majorities.leaders.keys().filter(is_old).count(), 2);
        assert_eq!([C, D, E].map(|id| stage.height(id)), [last.0; 3]);
        stage.heal();
        stage.make_blocks(1, D);
        stage.agree(T);
    }
}

#[test]
fn three_become_five_and_lose_their_leader_by_vote_which_takes_two_thirds() {
    for protocol in BOTH {
        let mut stage = Stage::new(protocol, 3);
        stage.let_go();
        for _ in [D, E] {
            let (id, change) = stage.newcomer();
            stage.enact(&change, A);
            stage.start(id);
            stage.wait(3 * T, |world| world.is_voting(id));
        }
        stage.make_blocks(1, E);
        let leader = stage.leader();
        let scene = &mut stage.scene;
        let motion = motion(&mut scene.load, scene.world.head(), &removal(leader));
        assert_eq!(motion.body().senders.len(), 4);
        stage.enact(&removal(leader), E);
        let other = if leader == E { D } else { E };
        stage.make_blocks(1, other);
        assert_ne!(stage.leader(), leader);
        stage.crash(leader);
        stage.prove_that_it_votes(other);
    }
}
