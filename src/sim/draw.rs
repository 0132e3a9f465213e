//! Draws a run's network from its seed: its size, its settings, its traitors and its changes of
//! members.

use rand::{RngExt, seq::SliceRandom};

use super::{
    Id, Options, Random, fixtures,
    net::Weather,
    settlement_load,
    speed::Speed,
    state::Caching,
    world::{Conduct, Setting, World},
};
use crate::{
    adversary::Misbehaviour,
    chain::Protocol,
    ledger::{Change, MAX_VALIDATORS, Params},
};

pub(super) struct Draw {
    pub world: World,
    pub agenda: Vec<Change>,
    /// How many honest nodes may be without a journal at once, with the chain still bound to go on.
    pub spare: usize,
}

pub(super) fn one_of<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())]
}

fn conduct(random: &mut Random) -> Conduct {
    match random.random_range(0..10) {
        0 | 1 => Conduct::Mutates,
        2 => Conduct::SharesKey,
        3 => Conduct::Misbehaves(one_of(
            random,
            &[Misbehaviour::Equivocate, Misbehaviour::LieViewChange],
        )),
        _ => match one_of(random, Misbehaviour::ALL) {
            // It has no part in the protocol.
            Misbehaviour::LieRpc => conduct(random),
            kind => Conduct::Misbehaves(kind),
        },
    }
}

pub(super) fn weather(random: &mut Random) -> Weather {
    Weather {
        delay_ms: one_of(
            random,
            &[(1, 1), (1, 3), (1, 10), (5, 8), (20, 25), (10, 120)],
        ),
        loss: one_of(random, &[0, 0, 0, 2, 10, 30]),
        duplicate: one_of(random, &[0, 0, 10]),
        late: one_of(random, &[0, 0, 2, 10]),
    }
}

/// Mostly fast, and at times very slow in one respect or several.
fn speed(random: &mut Random) -> Speed {
    Speed {
        uplink_bytes_per_s: one_of(
            random,
            &[None, None, Some(1_250_000), Some(125_000), Some(32_000)],
        ),
        sync_ms: if random.random_ratio(1, 12) {
            one_of(random, &[300, 1_200, 1_200, 5_000])
        } else {
            one_of(random, &[0, 0, 1, 10])
        },
        execute_ns_per_byte: one_of(random, &[0, 100, 100, 3_000, 30_000]),
        signature_us: one_of(random, &[0, 50, 50, 5_000]),
        signing_ms: one_of(random, &[0, 0, 0, 0, 0, 0, 5, 5, 100, 100, 700]),
    }
}

/// All nodes alike, or each with a speed of its own.
fn speeds(world: &mut World, random: &mut Random) {
    match random.random_range(0..4) {
        0 | 1 => return,
        2 => world.net.speeds.fill(speed(random)),
        _ => world.net.speeds.fill_with(|| speed(random)),
    }
    for id in world.ids() {
        world.log(id, format_args!("has {:?}", { world.net.speeds[id] }));
    }
}

fn faulty(validators: usize, options: &Options, random: &mut Random) -> Vec<(Id, Conduct)> {
    let most = options.protocol.liars_tolerated(validators);
    let count = options
        .byzantine
        .unwrap_or_else(|| match options.misbehave {
            Some(_) => most,
            None => one_of(random, &[0, most.min(1), most, most]),
        });
    let mut seats: Vec<Id> = (0..validators).collect();
    // A traitor can do most as primary, so in half the runs they hold the first seats.
    if random.random() {
        seats.rotate_left(random.random_range(0..2).min(validators - 1));
    } else {
        seats.shuffle(random);
    }
    // The others lie in PBFT's messages.
    let for_a_majority = (options.protocol != Protocol::Pbft).then_some(Misbehaviour::Equivocate);
    let shared = options
        .misbehave
        .or(for_a_majority)
        .map(Conduct::Misbehaves)
        .or(random.random::<bool>().then(|| conduct(random)));
    seats
        .into_iter()
        .take(count)
        .map(|id| (id, shared.unwrap_or_else(|| conduct(random))))
        .collect()
}

/// Up to three changes of validators, and the fewest validators that there will be.
fn membership(world: &mut World, random: &mut Random) -> (Vec<Change>, usize) {
    let (founders, faulty) = (world.setting.validators, world.setting.faulty.len());
    let fewest_for_a_fault = if world.setting.protocol == Protocol::Pbft {
        4
    } else {
        3
    };
    let mut untouched: Vec<Id> = (0..founders).collect();
    if random.random() {
        untouched.shuffle(random);
    }
    let (mut agenda, mut seats, mut fewest) = (Vec::new(), founders, founders);
    for seat in untouched.into_iter().take(one_of(random, &[1, 1, 2, 3])) {
        agenda.push(match random.random_range(0..5) {
            0 | 1 if seats > fewest_for_a_fault && seats - 1 > 3 * faulty => {
                seats -= 1;
                Change::RemoveValidator {
                    name: fixtures::name(seat),
                }
            }
            2 => world.successor(seat).1,
            _ if seats >= MAX_VALIDATORS => world.successor(seat).1,
            _ => {
                seats += 1;
                world.newcomer().1
            }
        });
        fewest = fewest.min(seats);
    }
    (agenda, fewest)
}

fn other_business(world: &mut World, random: &mut Random) -> Vec<Change> {
    let account = fixtures::address(fixtures::user(fixtures::ALICE));
    match random.random_range(0..24) {
        0 => vec![Change::Freeze { account }, Change::Unfreeze { account }],
        1 => vec![Change::RegisterAsset {
            code: fixtures::asset("GOLD"),
            decimals: 3,
            issuer: account,
        }],
        2 => vec![Change::SetParams {
            values: vec![("view_timeout_ms".into(), 700)],
        }],
        3 | 4 => vec![world.observer().1],
        _ => Vec::new(),
    }
}

pub(super) fn draw(
    seed: u64,
    options: &Options,
    keeps_timeline: bool,
    random: &mut Random,
) -> Draw {
    // Small networks are cheap, and the fewer the validators the more each fault matters.
    let is_pbft = options.protocol == Protocol::Pbft;
    let sizes: &[usize] = if is_pbft {
        &[4, 4, 4, 4, 4, 4, 4, 5, 5, 5, 6, 6, 7, 7, 7, 8, 9, 10]
    } else {
        &[3, 3, 3, 3, 3, 3, 3, 4, 4, 5, 5, 5, 5, 5, 6, 7]
    };
    let least = 3 * options.byzantine.unwrap_or(0) + 1;
    let validators = options
        .validators
        .unwrap_or_else(|| one_of(random, sizes).max(least));
    let params = Params {
        max_view_timeout_ms: one_of(random, &[2_000, 4_000]),
        term_ms: one_of(random, &[1_000, 3_000, 30_000]),
        max_block_bytes: 256 << 10,
        max_block_signatures: one_of(random, &[32, 2_048]),
        ..Params::default()
    };
    let pool_bytes = one_of(random, &[12 << 10, 1 << 20, 1 << 20]) * validators.div_ceil(4);
    let faulty = faulty(validators, options, random);
    let mut world = World::new(Setting {
        seed,
        protocol: options.protocol,
        protocol_version: if seed % 7 < 2 { 1 } else { 2 },
        validators,
        faulty,
        params,
        pool_bytes,
        // It changes nothing that a node sends, and so takes nothing from the generator.
        caching: Caching {
            run_blocks: 1 + seed % 5,
            budget_bytes: [0, 4 << 10, usize::MAX][(seed % 3) as usize],
        },
        keeps_timeline,
    });
    world.net.weather = weather(random);
    world.log(
        None,
        format_args!("{validators} validators; {:?}", { world.net.weather }),
    );

    // By the seed itself, so that any range of seeds has its share.
    let (mut agenda, fewest) = if seed.is_multiple_of(4) {
        membership(&mut world, random)
    } else {
        (Vec::new(), validators)
    };
    agenda.extend(other_business(&mut world, random));
    if seed % 7 == 1 {
        agenda.insert(
            0,
            Change::Upgrade {
                protocol_version: 2,
            },
        );
    }
    if seed % 7 >= 1 {
        agenda.extend(settlement_load::business(random));
    }
    if is_pbft && random.random_ratio(1, 6) {
        world.net.first_dialect = random.random();
        world.log(
            None,
            format_args!(
                "{} speak the first dialect",
                world.names(world.net.first_dialect)
            ),
        );
    }
    world.ids().for_each(|id| world.start(id));
    for (id, conduct) in world.setting.faulty.clone() {
        world.log(id, format_args!("is faulty: {conduct:?}"));
        if conduct == Conduct::SharesKey {
            world.add_twin(id);
        }
    }
    speeds(&mut world, random);
    if random.random() {
        world
            .nodes
            .iter_mut()
            .for_each(|node| node.skew_ms = random.random_range(-3_000..=3_000));
    }
    Draw {
        spare: (fewest - options.protocol.quorum(fewest))
            .saturating_sub(world.setting.faulty.len()),
        world,
        agenda,
    }
}
