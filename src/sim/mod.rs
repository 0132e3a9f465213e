//! The simulated shell: real replicas on a seeded network, clock and disk, under checked
//! invariants.
//!
//! [`world`] steps the nodes and [`faults`] breaks them; the scripted tests use those two directly.
//! A random run is [`draw`]n from its seed and driven by [`random_run`]. The [`invariants`] judge
//! both.

mod damage;
mod day;
mod disk;
mod draw;
mod faults;
mod fixtures;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod governance_load;
mod inspection;
mod inspection_of_majorities;
mod invariants;
mod latency;
mod load;
mod marks;
mod mutation;
mod net;
mod random_run;
mod settlement_load;
mod speed;
mod state;
#[cfg(test)]
mod tests;
mod traffic;
mod uplink;
mod workers;
mod world;

use std::{
    collections::BTreeMap,
    num::NonZero,
    panic,
    sync::{
        atomic::{AtomicBool, AtomicU64, Ordering},
        mpsc,
    },
    thread,
};

pub(crate) use day::day;
pub(crate) use latency::latency;
use marks::{Mark, Marks};

use crate::{adversary::Misbehaviour, chain::Protocol, crypto::Hash};

/// A node's place in the world. The founders come first, in the order of their names.
type Id = usize;
/// A named generator, whose numbers no upgrade of `rand` changes.
type Random = rand::rngs::Xoshiro256PlusPlus;

/// What every run has in common. Each seed draws what is `None`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub protocol: Protocol,
    pub validators: Option<usize>,
    pub byzantine: Option<usize>,
    pub misbehave: Option<Misbehaviour>,
}

#[derive(Default)]
pub(crate) struct Run {
    pub violation: Option<String>,
    /// Empty unless it was asked for.
    pub timeline: Vec<String>,
    validators: usize,
    blocks: u64,
    view_changes: u64,
    marks: Marks,
    trace_hash: Hash,
}

/// The same seed and options always give the same run.
pub(crate) fn run(seed: u64, options: &Options, keeps_timeline: bool) -> Run {
    match panic::catch_unwind(|| {
        let world = random_run::run(seed, options, keeps_timeline);
        Run {
            validators: world.setting.validators,
            blocks: world.head().height().0,
            view_changes: world.signing.views.len() as u64,
            trace_hash: world.trace_hash(),
            marks: world.marks,
            violation: world.violation,
            timeline: world.timeline,
        }
    }) {
        Ok(run) => run,
        Err(_) => Run {
            violation: Some("a panic, whose message is above".into()),
            ..Run::default()
        },
    }
}

/// Runs of consecutive seeds, up to and including the first with a violation.
#[derive(Default)]
pub(crate) struct Summary {
    pub runs: u64,
    /// The seed, and what it broke.
    pub violation: Option<(u64, String)>,
    pub blocks: u64,
    pub view_changes: u64,
    /// The runs by their number of founders.
    pub sizes: BTreeMap<usize, u64>,
    /// In how many runs each path was reached.
    pub marks: Marks,
    /// Over every message sent, with its time, and every block committed.
    pub trace_hash: Hash,
}

impl Summary {
    pub fn runs_with_membership_changes(&self) -> u64 {
        self.marks[Mark::Epoch]
    }

    fn add(&mut self, seed: u64, run: Run) {
        self.runs += 1;
        self.violation = run.violation.map(|what| (seed, what));
        self.blocks += run.blocks;
        self.view_changes += run.view_changes;
        *self.sizes.entry(run.validators).or_default() += 1;
        self.marks += &run.marks;
        self.trace_hash = Hash::of(&[&self.trace_hash.0, &run.trace_hash.0]);
    }
}

/// Uses all cores, and calls `progress` after each run. The result does not depend on their number.
pub(crate) fn run_many(
    first_seed: u64,
    runs: u64,
    options: &Options,
    mut progress: impl FnMut(),
) -> Summary {
    let (next, has_failed) = (AtomicU64::new(0), AtomicBool::new(false));
    let (results, finished) = mpsc::channel();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            let (results, next, has_failed) = (results.clone(), &next, &has_failed);
            scope.spawn(move || {
                while !has_failed.load(Ordering::Relaxed)
                    && let index = next.fetch_add(1, Ordering::Relaxed)
                    && index < runs
                {
                    let run = run(first_seed.wrapping_add(index), options, false);
                    has_failed.fetch_or(run.violation.is_some(), Ordering::Relaxed);
                    let _ = results.send((index, run));
                }
            });
        }
        drop(results);
        let (mut summary, mut out_of_turn) = (Summary::default(), BTreeMap::new());
        for (index, run) in finished {
            out_of_turn.insert(index, run);
            while summary.violation.is_none()
                && let Some(run) = out_of_turn.remove(&summary.runs)
            {
                summary.add(first_seed.wrapping_add(summary.runs), run);
                progress();
            }
        }
        summary
    })
}
