//! Random runs, from fixed seeds.

use crate::{
    adversary::Misbehaviour,
    chain::Protocol,
    sim::{Options, Summary, run, run_many},
};

#[track_caller]
fn clean(first_seed: u64, runs: u64, options: Options) -> Summary {
    let summary = run_many(first_seed, runs, &options, || {});
    if let Some((seed, what)) = &summary.violation {
        let timeline = run(*seed, &options, true).timeline.join("\n");
        panic!(
            "{timeline}\nrun {}, with seed {seed} and {options:?}: {what}",
            summary.runs
        );
    }
    summary
}

#[test]
fn a_few_hundred_random_runs_break_no_invariant_and_reach_every_rare_path() {
    let summary = clean(0, 400, Options::default());
    let unreached: Vec<_> = summary
        .marks
        .iter(Protocol::Pbft)
        .filter(|(_, runs)| *runs == 0)
        .collect();
    assert_eq!(unreached, []);
    assert_eq!(
        Vec::from_iter(summary.sizes.keys().copied()),
        [4, 5, 6, 7, 8, 9, 10]
    );
    assert!(summary.runs_with_membership_changes() >= summary.runs / 4);
}

#[test]
fn a_slow_node_does_not_ask_again_for_a_block_whose_page_waits_to_be_executed() {
    clean(1_676, 1, under(Protocol::Raft));
}

/// `scripts/planted-bugs` reads the number of the run from the failure.
#[test]
#[ignore = "takes a minute unless it finds something"]
fn thousands_of_random_runs_break_no_invariant() {
    clean(0, 2_000, options_from_the_environment());
}

/// For the long runs: `CONSENSUS` names the protocol, if that is not PBFT.
fn options_from_the_environment() -> Options {
    let named = std::env::var("CONSENSUS").ok();
    under(named.map_or(Protocol::Pbft, |name| name.parse().unwrap()))
}

fn under(protocol: Protocol) -> Options {
    Options {
        protocol,
        ..Options::default()
    }
}

/// Prints each seed's trace hash, so that two commits can be compared, and goes on past a
/// violation. With one seed it prints the timeline too.
#[test]
#[ignore = "run by hand, with SEEDS=FIRST..END"]
fn each_of_a_range_of_seeds_breaks_no_invariant() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..2000".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS=FIRST..END");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let is_alone = seeds.end == seeds.start + 1;
    let mut violations = 0;
    for seed in seeds {
        let run = run(seed, &options_from_the_environment(), is_alone);
        run.timeline.iter().for_each(|line| println!("{line}"));
        violations += u32::from(run.violation.is_some());
        let violation = run.violation.unwrap_or_default();
        println!("seed {seed} {} {violation}", run.trace_hash);
    }
    assert_eq!(violations, 0);
}

#[test]
fn every_misbehaviour_is_survived() {
    for &kind in Misbehaviour::ALL
        .iter()
        .filter(|kind| **kind != Misbehaviour::LieRpc)
    {
        assert!(
            clean(
                1,
                4,
                Options {
                    misbehave: Some(kind),
                    ..Options::default()
                }
            )
            .blocks
                >= 4
        );
    }
}

#[test]
fn one_two_three_and_thirty_one_validators_work_too() {
    for (validators, runs) in [(1, 12), (2, 12), (3, 12), (31, 1)] {
        assert!(
            clean(
                0,
                runs,
                Options {
                    validators: Some(validators),
                    ..Options::default()
                }
            )
            .blocks
                >= runs
        );
    }
}

#[test]
fn a_seed_replays_exactly_with_or_without_its_timeline() {
    let options = Options::default();
    for seed in 0..8 {
        let (quiet, told) = (run(seed, &options, false), run(seed, &options, true));
        assert_eq!(quiet.trace_hash, told.trace_hash);
        assert_eq!(told.timeline, run(seed, &options, true).timeline);
        assert_ne!(quiet.trace_hash, run(seed + 8, &options, false).trace_hash);
    }
    assert_eq!(
        clean(5, 10, options).trace_hash,
        clean(5, 10, options).trace_hash
    );
}

#[test]
fn two_equivocators_among_four_fork_the_chain_within_fifty_runs_from_any_seed() {
    let options = Options {
        protocol: Protocol::Pbft,
        validators: Some(4),
        byzantine: Some(2),
        misbehave: Some(Misbehaviour::Equivocate),
    };
    for first_seed in (0..20).map(|n| n * 1_000_003).chain([u64::MAX]) {
        let (_, what) = run_many(first_seed, 50, &options, || {})
            .violation
            .expect("a violation");
        assert!(
            what.contains("forks the chain"),
            "from seed {first_seed}: {what}"
        );
    }
}

#[test]
fn wide_area_latency_is_a_few_one_way_delays_and_a_block_costs_about_two_messages_a_pair() {
    let latency = crate::sim::latency(Protocol::Pbft, 7).unwrap();
    // Three phases, after at most one hop to the primary.
    assert!(
        latency.min_ms >= 3 * 35 && latency.max_ms <= 4 * 165,
        "{} to {}",
        latency.min_ms,
        latency.max_ms
    );
    assert!(
        (2 * 7 * 6..3 * 7 * 6).contains(&latency.messages_per_block),
        "{}",
        latency.messages_per_block
    );
}

#[test]
fn a_few_hundred_random_runs_of_raft_and_of_paxos_break_no_invariant_and_reach_every_rare_path() {
    for protocol in [Protocol::Raft, Protocol::Paxos] {
        let summary = clean(0, 400, under(protocol));
        let unreached = summary.marks.iter(protocol).filter(|(_, runs)| *runs == 0);
        assert_eq!(Vec::from_iter(unreached), [], "{protocol}");
        assert_eq!(
            Vec::from_iter(summary.sizes.keys().copied()),
            [3, 4, 5, 6, 7]
        );
        assert!(summary.runs_with_membership_changes() >= summary.runs / 4);
    }
}

#[test]
fn raft_and_paxos_work_among_one_two_and_fifteen_too_and_replay_exactly() {
    for protocol in [Protocol::Raft, Protocol::Paxos] {
        for (validators, runs) in [(1, 12), (2, 12), (15, 2)] {
            let options = Options {
                validators: Some(validators),
                ..under(protocol)
            };
            let summary = clean(0, runs, options);
            assert!(summary.blocks >= runs);
            assert_eq!(summary.trace_hash, clean(0, runs, options).trace_hash);
        }
    }
}

#[test]
fn one_liar_forks_raft_and_paxos_within_fifty_runs_from_any_seed() {
    for protocol in [Protocol::Raft, Protocol::Paxos] {
        for (first_seed, validators) in (0..10).map(|n| (n * 1_000_003, 3)).chain([(0, 5)]) {
            let options = Options {
                protocol,
                validators: Some(validators),
                byzantine: Some(1),
                misbehave: Some(Misbehaviour::Equivocate),
            };
            let violation = run_many(first_seed, 50, &options, || {}).violation;
            let (_, what) = violation.expect("a violation");
            assert!(
                what.contains("forks the chain"),
                "{protocol}, from seed {first_seed}: {what}"
            );
        }
    }
}

#[test]
fn under_raft_and_paxos_a_block_costs_about_three_messages_a_follower() {
    for protocol in [Protocol::Raft, Protocol::Paxos] {
        let latency = crate::sim::latency(protocol, 16).unwrap();
        // On links this long, some followers repeat an acknowledgement at a heartbeat.
        let messages = latency.messages_per_block;
        assert!((3 * 15..4 * 15).contains(&messages), "{messages}");
    }
}
