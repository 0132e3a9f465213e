//! `quorate simulate`: runs the real replica through seeded faults, or measures wide-area latency or
//! what netting saves.

use std::{collections::BTreeMap, fmt::Write, time::Instant};

use anyhow::{Result, anyhow, bail};
use clap::builder::RangedU64ValueParser;
use rayon::prelude::*;
use serde_json::json;

use crate::{
    adversary::Misbehaviour,
    chain::Protocol,
    cli::common::{Exit, Output, output::table},
    ledger::MAX_VALIDATORS,
    sim::{self, Options, Summary},
};

/// How much of a failure's timeline is shown unasked.
const LAST_EVENTS: usize = 60;

/// Each bank's opening funds, in thousandths of what it pays in the day.
const FUNDS_PER_MILLE: [u32; 7] = [5, 10, 20, 50, 100, 200, 400];

const EXAMPLES: &str = "\
Examples:
  quorate simulate --runs 1000
  quorate simulate --seed 7 --runs 1 --timeline
  quorate simulate --consensus paxos --runs 1000
  quorate simulate --latency

With too many traitors, it finds a fork:
  quorate simulate --validators 4 --byzantine 2 --misbehave equivocate
  quorate simulate --consensus raft --validators 3 --byzantine 1 --misbehave equivocate";

/// Run simulated networks through faults and traitors, and check that none forks or stalls
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The protocol: pbft, raft or paxos
    #[arg(long, value_name = "PROTOCOL", default_value_t)]
    consensus: Protocol,
    /// The seed of the first run; each further run takes the next
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// How many runs; they stop at the first violation
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// How many validators found each network [default: by the seed, 4 to 10, or 3 to 7 without pbft]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_VALIDATORS as u64))]
    validators: Option<usize>,
    /// How many of them are faulty [default: by the seed, less than a third, or none without pbft]
    #[arg(long, value_name = "N")]
    byzantine: Option<usize>,
    /// What the faulty do, as in 'quorate devnet' [default: anything, twins and mutations included]
    #[arg(long, value_name = "KIND")]
    misbehave: Option<Misbehaviour>,
    /// Print all events of the last run, which is the failing one if any fails
    #[arg(long)]
    timeline: bool,
    /// Instead, print the time to commit across five regions, for 4 to 100 validators
    #[arg(long, conflicts_with_all = ["seed", "runs", "byzantine", "misbehave", "timeline"])]
    latency: bool,
    /// Instead, play a day of 100,000 payments among 20 banks, with netting and without
    #[arg(long, conflicts_with_all = ["runs", "validators", "byzantine", "misbehave", "timeline", "latency"])]
    day: bool,
}

impl Args {
    fn options(&self) -> Result<Options> {
        let Self {
            validators,
            byzantine,
            misbehave,
            ..
        } = *self;
        let protocol = self.consensus;
        if let Some(kind) = misbehave.filter(|kind| *kind != Misbehaviour::LieRpc) {
            kind.check_for(protocol).map_err(Exit::usage)?;
        }
        let has_none_by_default = protocol != Protocol::Pbft || matches!(validators, Some(..=3));
        match (validators, byzantine) {
            (Some(n), Some(faulty)) if faulty >= n => Err(Exit::usage(format!(
                "--byzantine {faulty} leaves none of {n} validators honest; lower it"
            ))),
            (None, Some(faulty)) if faulty > (MAX_VALIDATORS - 1) / 3 => Err(Exit::usage(format!(
                "no network tolerates --byzantine {faulty}; lower it, or give --validators to watch one fail"
            ))),
            _ if misbehave == Some(Misbehaviour::LieRpc) => Err(Exit::usage(
                "the simulator has no RPC; try 'quorate devnet --misbehave 0:lie-rpc'",
            )),
            _ if misbehave.is_some()
                && byzantine.map_or(has_none_by_default, |faulty| faulty == 0) =>
            {
                Err(Exit::usage(
                    "--misbehave needs a faulty validator; give --byzantine 1 or more",
                ))
            }
            _ => Ok(Options {
                protocol,
                validators,
                byzantine,
                misbehave,
            }),
        }
    }

    fn replay_command(&self, seed: u64) -> String {
        let flags = [
            (self.consensus != Protocol::Pbft).then(|| format!(" --consensus {}", self.consensus)),
            self.validators.map(|n| format!(" --validators {n}")),
            self.byzantine.map(|n| format!(" --byzantine {n}")),
            self.misbehave.map(|kind| format!(" --misbehave {kind}")),
        ];
        let flags: String = flags.into_iter().flatten().collect();
        format!("quorate simulate --seed {seed} --runs 1{flags} --timeline")
    }
}

pub(crate) fn run(args: Args, out: &Output) -> Result<()> {
    if args.day {
        return day(args.seed, out);
    }
    if args.latency {
        return latency(args.consensus, args.validators, out);
    }
    let (options, started) = (args.options()?, Instant::now());
    let bar = out.progress(args.runs, "runs");
    let summary = sim::run_many(args.seed, args.runs, &options, || bar.inc(1));
    bar.finish_and_clear();
    let seconds = started.elapsed().as_secs_f64();

    let last_seed = args.seed.wrapping_add(summary.runs - 1);
    let is_shown = args.timeline || summary.violation.is_some();
    let timeline = if is_shown {
        sim::run(last_seed, &options, true).timeline
    } else {
        Vec::new()
    };
    let skipped = if args.timeline {
        0
    } else {
        timeline.len().saturating_sub(LAST_EVENTS)
    };
    let mut text = String::new();
    if is_shown {
        writeln!(text, "Seed {last_seed}, in simulated seconds:")?;
        if skipped > 0 {
            writeln!(text, "({skipped} earlier events)")?;
        }
        writeln!(text, "{}\n", timeline[skipped..].join("\n"))?;
    } else {
        let rows = summary
            .marks
            .iter(args.consensus)
            .map(|(path, runs)| [path.replace('_', " "), runs.to_string()]);
        writeln!(text, "{}\n", table(["path reached", ">runs"], rows))?;
    }
    let Summary {
        runs,
        blocks,
        view_changes,
        trace_hash,
        violation,
        sizes,
        marks,
    } = &summary;
    let (changed, violations) = (
        summary.runs_with_membership_changes(),
        u8::from(violation.is_some()),
    );
    writeln!(
        text,
        "Seeds {} to {last_seed}, in {seconds:.1} s",
        args.seed
    )?;
    writeln!(
        text,
        "runs          {runs} ({changed} with membership changes)"
    )?;
    writeln!(text, "blocks        {blocks}\nview changes  {view_changes}")?;
    writeln!(
        text,
        "trace hash    {trace_hash}\nviolations    {violations}"
    )?;

    let replay = args.replay_command(last_seed);
    let json = json!({
        "consensus": args.consensus,
        "seed": args.seed,
        "runs": runs,
        "violations": violations,
        "blocks": blocks,
        "view_changes": view_changes,
        "trace_hash": trace_hash,
        "membership_runs": changed,
        "runs_by_validators": sizes,
        "paths": marks.iter(args.consensus).collect::<BTreeMap<_, _>>(),
        "violation": violation.as_ref().map(|(seed, what)| json!({ "seed": seed, "what": what, "replay": replay })),
        "timeline": timeline,
    });
    out.print(json, text)?;
    match violation {
        Some((seed, what)) => bail!("with seed {seed}, {what}\nReplay it with: {replay}"),
        None => Ok(()),
    }
}

fn latency(protocol: Protocol, validators: Option<usize>, out: &Output) -> Result<()> {
    let sizes = validators.map_or_else(|| vec![4, 7, 10, 16, 31, 64, 100], |n| vec![n]);
    let bar = out.progress(sizes.len() as u64, "networks");
    let measured: Result<Vec<_>, _> = bar
        .wrap_iter(sizes.into_iter())
        .map(|n| sim::latency(protocol, n))
        .collect();
    bar.finish_and_clear();
    let measured = measured.map_err(|what| anyhow!("the simulated network failed: {what}"))?;
    let rows = measured.iter().map(|row| {
        [
            row.validators as u64,
            row.min_ms,
            row.p50_ms,
            row.max_ms,
            row.messages_per_block,
        ]
        .map(|n| n.to_string())
    });
    let table = table(
        [
            ">validators",
            ">least ms",
            ">median ms",
            ">most ms",
            ">messages a block",
        ],
        rows,
    );
    let method = "One-way delays of 35 to 165 ms between five regions; no time to compute, write or transmit.";
    out.print(
        json!({ "latency": measured }),
        format_args!("{table}\n{method}"),
    )
}

fn day(seed: u64, out: &Output) -> Result<()> {
    let cases = FUNDS_PER_MILLE.map(|funds| [(funds, false), (funds, true)]);
    let bar = out.progress(2 * cases.len() as u64, "days");
    let play = |&(funds, is_netted): &(u32, bool)| {
        let day = sim::day(seed, 100_000, funds, is_netted);
        bar.inc(1);
        day
    };
    let days: Vec<_> = cases.as_flattened().par_iter().map(play).collect();
    bar.finish_and_clear();
    let rows = days.iter().map(|day| {
        [
            format!("{:.1}%", f64::from(day.funds_per_mille) / 10.0),
            if day.is_netted { "yes" } else { "no" }.into(),
            format!("{:.1}%", 100.0 * day.settled),
            format!("{:.1}%", 100.0 * day.settled_value),
            format!("{:.0} s", day.mean_delay_s),
        ]
    });
    let headings = [
        ">opening funds",
        "netting",
        ">settled",
        ">by value",
        ">mean delay",
    ];
    out.print(json!({ "days": days }), table(headings, rows))
}
