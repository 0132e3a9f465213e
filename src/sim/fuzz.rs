//! A ledger and a live replica for the fuzzers to aim at, and valid inputs for them to start from.

use std::{rc::Rc, sync::LazyLock};

use rand::SeedableRng;

use super::{
    Random, fixtures,
    load::Load,
    net::{Kind, Packet, Payload},
    settlement_load,
    world::{Conduct, Setting, World},
};
use crate::{
    chain::{Consensus, Genesis, Height, Protocol, View},
    consensus::pbft::VoteState,
    ledger::{Transaction, execution::Execution},
    replica::{Message, PeerStatus},
};

static GENESIS: LazyLock<Genesis> = LazyLock::new(|| {
    fixtures::genesis(
        "simulation",
        4,
        Consensus::default(),
        Setting::honest(4).protocol_version,
    )
});

/// As if its signatures were good, which no fuzzer could make them.
pub(crate) fn execute(transaction: &Transaction) {
    let mut execution = Execution::new(&GENESIS.head().state, fixtures::START_MS);
    let _ = execution.apply(transaction).unwrap();
    execution.finish(1).unwrap();
}

/// The primary of a new network says this to a backup, which has just asked it for blocks.
pub(crate) fn hear(message: Message) {
    Protocol::ALL
        .into_iter()
        .for_each(|protocol| hear_under(protocol, message.clone()));
}

fn hear_under(protocol: Protocol, message: Message) {
    let faulty = vec![(0, Conduct::SharesKey)];
    let mut world = World::new(Setting {
        protocol,
        faulty,
        keeps_timeline: false,
        ..Setting::honest(4)
    });
    world.lose(u64::MAX, |label| label.from == 0);
    let ahead = Message::Status(PeerStatus {
        height: Height(9),
        ..PeerStatus::default()
    });
    for (at_ms, message) in [(1, ahead), (2, message)] {
        world.net.place(
            at_ms,
            Packet {
                from: 0,
                to: 1,
                payload: Rc::new(Payload::Message(Box::new(message))),
            },
        );
    }
    world.run_for(10);
    assert_eq!(world.violation, None);
    world.replica(1).unwrap().diagnose("", "");
}

/// What passes in a network with a view change and a wiped node.
pub(crate) fn samples() -> (Vec<Transaction>, Vec<Message>, VoteState) {
    let (mut world, mut load) = (World::new(Setting::honest(4)), Load::default());
    let (mut random, mut messages) = (Random::seed_from_u64(0), Vec::new());
    let transactions: Vec<_> = (0..40)
        .map(|_| settlement_load::any(&mut load, world.head(), fixtures::START_MS, &mut random))
        .collect();
    world.lose(u64::MAX, |l| {
        (l.kind, l.height, l.view) == (Kind::Commit, Height(1), View(0))
    });
    // It is the node that `hear` aims at, which must meet no vote of its own that it never cast.
    world.wipe(1, Height(0));
    world.start(1);
    world.submit(2, &transactions[..2]);
    while !world.nodes[1].disk.is_settled() && world.tick(60_000) {
        let at_ms = world.net.next_ms();
        for packet in world.net.arrivals(at_ms) {
            if let Payload::Message(message) = &*packet.payload {
                messages.extend((!messages.contains(&**message)).then(|| (**message).clone()));
            }
            world.net.place(at_ms, packet);
        }
    }
    (
        transactions,
        messages,
        world.nodes[0].disk.pbft_journal().unwrap().clone(),
    )
}

#[test]
fn the_fuzzers_start_from_inputs_that_break_no_invariant() {
    let (transactions, messages, _) = samples();
    assert!(messages.iter().any(|one| matches!(one, Message::Page(_))));
    transactions.iter().for_each(execute);
    messages.into_iter().for_each(hear);
}
