//! When a leader counts as lost, and who then stands for election: rules L1 to L4.
//!
//! Only progress depends on this file, and never safety.

use std::collections::BTreeMap;

use super::{Context, Position};
use crate::{
    chain::View,
    consensus::{Conditions, Output, Refusal, Stale, Timer, Timers, Turn},
    crypto::{Hash, PublicKey},
};

/// How many timeouts a node that is behind waits for a block. Then it may be that only the leader
/// has committed that block, and can no longer read it. The others can commit it again.
const TIMEOUTS_BEHIND: u64 = 8;
/// The longest that a clock's reading is taken to have been on its way.
const LONGEST_DELAY_MS: u64 = 5_000;

#[derive(Clone, Copy)]
enum Role {
    /// It has just started, or has stepped down.
    Unled,
    /// It has heard of an election, and backed nobody. On a slow disk, word of a view travels
    /// faster than its candidate's request.
    Awaiting {
        since_ms: u64,
    },
    /// It has backed this candidate, which may be itself.
    Backing {
        candidate: PublicKey,
        since_ms: u64,
    },
    Following {
        leader: PublicKey,
        heard_ms: u64,
    },
    Leading {
        since_ms: u64,
    },
}

/// Asking the others for their pre-votes.
#[derive(Clone, Copy)]
struct Canvass {
    next_ms: u64,
    times_asked: u32,
}

pub(in crate::consensus) struct Leadership {
    role: Role,
    /// How many elections have failed to bring a block. Every wait grows with it.
    failures: u64,
    canvass: Option<Canvass>,
    /// Since when it has been behind the others, with no block coming.
    behind_since_ms: Option<u64>,
    /// Since when it has been without a leader, to the nearest heartbeat.
    pub(super) leaderless_since_ms: Option<u64>,
    /// Whether it has given way to another's canvass in this view. It does so only once, since
    /// that node may be deaf.
    has_given_way: bool,
    /// When each validator last backed this node's canvass or leadership.
    supporters: BTreeMap<PublicKey, u64>,
    /// Each validator's clock less this node's steady one. So a jump of this node's own clock shows
    /// at once.
    clock_offsets_ms: BTreeMap<PublicKey, i128>,
    /// Random, and hashed again for each draw.
    seed: Hash,
}

/// Changes of role.
impl Leadership {
    pub(super) fn new(seed: Hash) -> Self {
        Self {
            role: Role::Unled,
            failures: 0,
            canvass: None,
            behind_since_ms: None,
            leaderless_since_ms: None,
            has_given_way: false,
            supporters: BTreeMap::new(),
            clock_offsets_ms: BTreeMap::new(),
            seed,
        }
    }

    fn take_role(&mut self, role: Role) {
        self.role = role;
        self.canvass = None;
        self.behind_since_ms = None;
        self.supporters.clear();
    }

    /// It has entered another epoch, or does not vote.
    pub(super) fn forget_leader(&mut self) {
        self.take_role(Role::Unled);
        self.has_given_way = false;
        self.leaderless_since_ms = None;
    }

    pub(super) fn on_view(&mut self, turn: &Turn) {
        let since_ms = turn.now.steady_ms;
        self.take_role(Role::Awaiting { since_ms });
        self.has_given_way = false;
        self.failures += 1;
    }

    pub(super) fn on_commit(&mut self) {
        self.failures = 0;
        self.behind_since_ms = None;
    }

    /// It has given this candidate its vote or its promise.
    pub fn back(&mut self, candidate: PublicKey, turn: &Turn) {
        if matches!(self.role, Role::Unled | Role::Awaiting { .. }) {
            let since_ms = turn.now.steady_ms;
            self.take_role(Role::Backing {
                candidate,
                since_ms,
            });
        }
    }

    pub(super) fn follow(&mut self, leader: PublicKey, turn: &mut Turn) {
        let heard_ms = turn.now.steady_ms;
        if !matches!(self.role, Role::Following { leader: known, .. } if known == leader) {
            self.take_role(Role::Unled);
            turn.emit(Output::NewPrimary);
        }
        self.role = Role::Following { leader, heard_ms };
    }

    pub(super) fn lead(&mut self, turn: &mut Turn) {
        let since_ms = turn.now.steady_ms;
        self.take_role(Role::Leading { since_ms });
        turn.emit(Output::NewPrimary);
    }

    pub fn is_leader(&self) -> bool {
        matches!(self.role, Role::Leading { .. })
    }

    pub(super) fn is_candidate(&self, me: &PublicKey) -> bool {
        matches!(self.role, Role::Backing { candidate, .. } if candidate == *me)
    }

    pub(super) fn has_leader(&self) -> bool {
        matches!(self.role, Role::Following { .. } | Role::Leading { .. }) && self.canvass.is_none()
    }

    /// The leader, or the candidate that is expected to become it.
    pub(super) fn primary(&self, me: PublicKey) -> Option<PublicKey> {
        match self.role {
            Role::Unled | Role::Awaiting { .. } => None,
            Role::Backing { candidate, .. } => Some(candidate),
            Role::Following { leader, .. } => Some(leader),
            Role::Leading { .. } => Some(me),
        }
    }
}

/// Timers.
impl Leadership {
    /// How long a leader may be silent, or keep a watched transaction waiting.
    pub(super) fn timeout_ms(&self, timers: &Timers) -> u64 {
        timers.duration_ms(Timer::View(View(self.failures.saturating_sub(1))))
    }

    fn election_ms(&self, timers: &Timers) -> u64 {
        timers.duration_ms(Timer::Election(View(self.failures.saturating_sub(1))))
    }

    /// L1. Until when it stands by its leader or candidate.
    fn loyal_until_ms(&self, conditions: &Conditions, timers: &Timers) -> u64 {
        let timeout_ms = self.timeout_ms(timers);
        // Silence is judged by heartbeats, since a leader that has stepped down still sends statuses.
        let closed_ms = conditions.primary.gone_ms(u64::MAX);
        // A node that is ahead, and cannot serve its block, must not outrun every slow election.
        let least_ms = if conditions.is_behind { timeout_ms } else { 0 };
        let election_ms = self.election_ms(timers).max(least_ms);
        match self.role {
            Role::Unled => 0,
            Role::Awaiting { since_ms } => since_ms.saturating_add(election_ms),
            Role::Backing { since_ms, .. } => closed_ms.min(since_ms.saturating_add(election_ms)),
            Role::Following { heard_ms, .. } => {
                // The leader is not to blame for the time that this node takes over blocks.
                let is_excused = conditions.is_behind || conditions.is_committing;
                let since_ms = match conditions.watched_since_ms {
                    Some(watched_ms) if !is_excused => watched_ms.min(heard_ms),
                    _ => heard_ms,
                };
                let stranded_ms = self.behind_since_ms.map_or(u64::MAX, |behind_ms| {
                    behind_ms.saturating_add(timeout_ms.saturating_mul(TIMEOUTS_BEHIND))
                });
                closed_ms
                    .min(stranded_ms)
                    .min(since_ms.saturating_add(timeout_ms))
            }
            Role::Leading { .. } => u64::MAX,
        }
    }

    pub(super) fn deadline_ms(&self, conditions: &Conditions, timers: &Timers) -> u64 {
        match self.canvass {
            Some(canvass) => canvass.next_ms,
            None => self.loyal_until_ms(conditions, timers),
        }
    }

    fn chance_ms(&mut self, timers: &Timers) -> u64 {
        self.seed = Hash::tagged("quorate/election/1", &self.seed);
        u64::from_le_bytes(self.seed.0.as_chunks().0[0]) % timers.duration_ms(Timer::Canvass)
    }

    /// L1, L2. Returns whether to ask for pre-votes now.
    pub(super) fn on_tick(&mut self, conditions: &Conditions, turn: &Turn) -> bool {
        let (now_ms, timers) = (turn.now.steady_ms, &turn.timers);
        let is_stranded = conditions.is_behind && !conditions.is_committing;
        self.behind_since_ms = is_stranded.then(|| self.behind_since_ms.unwrap_or(now_ms));
        // A leader's heartbeats would otherwise keep the others loyal to one that cannot propose.
        if self.is_leader() && !conditions.can_sign {
            self.take_role(Role::Unled);
        }
        if now_ms < self.loyal_until_ms(conditions, timers) {
            if self.canvass.take().is_some() {
                self.supporters.clear();
            }
            return false;
        }
        let canvass = self.canvass.unwrap_or_else(|| Canvass {
            next_ms: now_ms + self.chance_ms(timers),
            times_asked: 0,
        });
        self.canvass = Some(canvass);
        if now_ms < canvass.next_ms {
            return false;
        }
        let pause_ms = timers.duration_ms(Timer::Canvass) << canvass.times_asked.min(8);
        let pause_ms = pause_ms.min(timers.duration_ms(Timer::Heartbeat));
        self.canvass = Some(Canvass {
            next_ms: now_ms + pause_ms + self.chance_ms(timers),
            times_asked: canvass
                .times_asked
                .saturating_add(conditions.can_sign.into()),
        });
        conditions.can_sign
    }

    /// L3. Returns whether it still leads.
    pub(super) fn on_heartbeat(&mut self, context: &Context, has_work: bool, turn: &Turn) -> bool {
        let since_ms = self.leaderless_since_ms.unwrap_or(turn.now.steady_ms);
        self.leaderless_since_ms = (!self.has_leader()).then_some(since_ms);
        // On an idle chain no commit would ever shorten the waits again. One that is behind still
        // needs a block, and perhaps a long election to get it.
        if self.has_leader() && !has_work && self.behind_since_ms.is_none() {
            self.failures = self.failures.saturating_sub(1);
        }
        if let Role::Leading { since_ms } = self.role
            && turn.now.steady_ms >= since_ms.saturating_add(self.support_ms(&turn.timers))
            && !self.has_support(context, turn)
        {
            self.take_role(Role::Unled);
        }
        self.is_leader()
    }

    /// How long a validator's support counts: the way there and back.
    fn support_ms(&self, timers: &Timers) -> u64 {
        self.timeout_ms(timers).saturating_mul(2)
    }

    fn has_support(&self, context: &Context, turn: &Turn) -> bool {
        let lasts_ms = self.support_ms(&turn.timers);
        let is_recent = |given_ms: &&u64| turn.now.steady_ms < given_ms.saturating_add(lasts_ms);
        self.supporters.values().filter(is_recent).count() + 1 >= context.majority()
    }
}

/// Pre-votes and clocks.
impl Leadership {
    /// L2. `own` is how far this node has come.
    pub(super) fn on_pre_vote(
        &mut self,
        (from, theirs): (PublicKey, Position),
        (me, own): (PublicKey, Position),
        turn: &Turn,
    ) -> Result<(), Stale> {
        if theirs < own {
            return Err(Stale::ShorterLog);
        }
        let election_ms = self.election_ms(&turn.timers);
        let canvass = self.canvass.as_mut().ok_or(Stale::HasLeader)?;
        // Of two that ask at once only one goes on, or they would split the vote.
        let goes_first = canvass.times_asked > 0 && own == theirs && me < from;
        if !goes_first && !self.has_given_way {
            self.has_given_way = true;
            self.supporters.clear();
            *canvass = Canvass {
                next_ms: turn.now.steady_ms.saturating_add(election_ms),
                times_asked: 0,
            };
        }
        Ok(())
    }

    /// L4.
    pub(super) fn on_support(
        &mut self,
        context: &Context,
        from: PublicKey,
        clock_ms: u64,
        turn: &Turn,
    ) -> Result<(), Refusal> {
        let offset_ms = i128::from(clock_ms) - i128::from(turn.now.steady_ms);
        self.clock_offsets_ms.insert(from, offset_ms);
        if !self.agrees_with(offset_ms, context, turn) {
            return Err(Refusal::AnotherTime(
                i128::from(clock_ms) - i128::from(turn.now.clock_ms),
            ));
        }
        if !self.is_leader() && !self.has_asked() {
            return Err(Stale::Unasked.into());
        }
        self.supporters.insert(from, turn.now.steady_ms);
        Ok(())
    }

    fn has_asked(&self) -> bool {
        self.canvass.is_some_and(|canvass| canvass.times_asked > 0)
    }

    /// L2.
    pub(super) fn has_won_canvass(&self, context: &Context, turn: &Turn) -> bool {
        self.has_asked() && self.has_support(context, turn)
    }

    /// A reading is as old as its way here, so this node's clock may seem that much further ahead.
    fn agrees_with(&self, offset_ms: i128, context: &Context, turn: &Turn) -> bool {
        let params = context.head.params();
        let drift = i128::from(params.max_clock_drift_ms);
        let delay_ms = self.timeout_ms(&turn.timers) - params.view_timeout_ms;
        let delay = i128::from(delay_ms.min(LONGEST_DELAY_MS));
        let ahead = i128::from(turn.now.clock_ms) - i128::from(turn.now.steady_ms) - offset_ms;
        (-drift..=drift + delay).contains(&ahead)
    }

    /// L4.
    pub(super) fn is_clock_confirmed(&self, context: &Context, turn: &Turn) -> bool {
        let agreeing = self.clock_offsets_ms.iter().filter(|(key, offset_ms)| {
            context.is_validator(key) && self.agrees_with(**offset_ms, context, turn)
        });
        agreeing.count() + 1 >= context.majority()
    }
}
