//! The simulated network: who can reach whom, and what becomes of each packet.

use std::{collections::BTreeMap, rc::Rc};

use bytes::Bytes;
use rand::{RngExt, SeedableRng};

use super::{Id, Random};
use crate::{
    chain::{Height, Phase, View},
    consensus::Message::{Proposal, ViewChange, Vote},
    replica::Message,
};

/// A set of nodes, one bit each.
pub(super) type Nodes = u128;

pub(super) fn nodes(ids: impl IntoIterator<Item = Id>) -> Nodes {
    ids.into_iter().fold(0, |set, id| set | 1 << id)
}

pub(super) fn has(set: Nodes, id: Id) -> bool {
    set >> id & 1 == 1
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Proposal,
    Prepare,
    Commit,
    ViewChange,
    Status,
    Overdue,
    Fetch,
    Page,
    Block,
    Challenge,
    Answer,
    Evidence,
    Transactions,
}

pub(super) enum Payload {
    Message(Box<Message>),
    Transactions(Vec<Bytes>),
}

/// What a rule sees of a packet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Label {
    pub from: Id,
    pub to: Id,
    pub kind: Kind,
    /// Both 0 unless it is a consensus message.
    pub height: Height,
    pub view: View,
}

impl Payload {
    pub fn label(&self, from: Id, to: Id) -> Label {
        let plain = |kind| (kind, Height(0), View(0));
        let (kind, height, view) = match self {
            Self::Transactions(_) => plain(Kind::Transactions),
            Self::Message(message) => match &**message {
                Message::Consensus(Proposal(p, _)) => (Kind::Proposal, p.vote.height, p.vote.view),
                Message::Consensus(Vote(v)) if v.phase == Phase::Prepare => (Kind::Prepare, v.height, v.view),
                Message::Consensus(Vote(v)) => (Kind::Commit, v.height, v.view),
                Message::Consensus(ViewChange(c)) => (Kind::ViewChange, c.signed.height, c.signed.view),
                Message::Status(_) => plain(Kind::Status),
                Message::Overdue(_) => plain(Kind::Overdue),
                Message::Fetch { .. } => plain(Kind::Fetch),
                Message::Page(_) => plain(Kind::Page),
                Message::Block(_) => plain(Kind::Block),
                Message::Challenge(_) => plain(Kind::Challenge),
                Message::Answer(_) => plain(Kind::Answer),
                Message::Evidence(_) => plain(Kind::Evidence),
            },
        };
        Label { from, to, kind, height, view }
    }
}

pub(super) struct Packet {
    pub from: Id,
    pub to: Id,
    pub payload: Rc<Payload>,
}

/// Until some time, gives the extra delay of a packet, or `None` to drop it.
pub(super) type Rule = (u64, Box<dyn FnMut(&Label) -> Option<u64>>);

/// What happens to every packet. The chances are in 100.
#[derive(Clone, Copy, Debug)]
pub(super) struct Weather {
    /// One way, at least 1.
    pub delay_ms: (u64, u64),
    pub loss: u32,
    pub duplicate: u32,
    /// The chance of up to two more seconds.
    pub late: u32,
}

impl Weather {
    pub const CALM: Self = Self { delay_ms: (2, 4), loss: 0, duplicate: 0, late: 0 };
}

pub(super) struct Net {
    pub weather: Weather,
    pub rules: Vec<Rule>,
    /// For each node: whom it believes itself linked to, whom it cannot be linked to, and whom its
    /// packets do not reach though no link closes.
    pub linked: Vec<Nodes>,
    pub severed: Vec<Nodes>,
    pub cut: Vec<Nodes>,
    /// The packets sent, by [`Kind`].
    pub sent: [u64; Kind::Transactions as usize + 1],
    flying: BTreeMap<u64, Vec<Packet>>,
    random: Random,
}

impl Net {
    pub fn new(seed: u64) -> Self {
        Self {
            weather: Weather::CALM,
            rules: Vec::new(),
            linked: Vec::new(),
            severed: Vec::new(),
            cut: Vec::new(),
            sent: [0; _],
            flying: BTreeMap::new(),
            random: Random::seed_from_u64(seed),
        }
    }

    pub fn add_node(&mut self) {
        [&mut self.linked, &mut self.severed, &mut self.cut].into_iter().for_each(|sets| sets.push(0));
    }

    pub fn direct(&self, from: Id) -> Nodes {
        self.linked[from] & !self.cut[from]
    }

    /// Whom gossip reaches, if only `relays` pass it on.
    pub fn reach(&self, from: Id, relays: Nodes) -> Nodes {
        let (mut reached, mut asked) = (self.direct(from), 1 << from);
        while let next @ 1.. = reached & relays & !asked {
            let relay = next.trailing_zeros() as Id;
            (reached, asked) = (reached | self.direct(relay), asked | 1 << relay);
        }
        reached
    }

    /// Sends one packet over `hops` links. With `tries` above 1 it has that many ways to get through.
    pub fn send(&mut self, now_ms: u64, label: Label, payload: &Rc<Payload>, hops: u64, tries: u32) {
        self.sent[label.kind as usize] += 1;
        let rules = self.rules.iter_mut().filter(|(until_ms, _)| now_ms < *until_ms);
        let Some(extra_ms) = rules.map(|(_, rule)| rule(&label)).sum::<Option<u64>>() else { return };
        let Weather { delay_ms: (least, most), loss, duplicate, late } = self.weather;
        if (0..tries).all(|_| self.chance(loss)) {
            return;
        }
        for _ in 0..=u32::from(self.chance(duplicate)) {
            let late_ms = if self.chance(late) { self.random.random_range(0..2_000) } else { 0 };
            let at_ms = now_ms + hops * self.random.random_range(least..=most) + late_ms + extra_ms;
            self.place(at_ms, Packet { from: label.from, to: label.to, payload: payload.clone() });
        }
    }

    /// Puts a packet past all rules and weather.
    pub fn place(&mut self, at_ms: u64, packet: Packet) {
        self.flying.entry(at_ms).or_default().push(packet);
    }

    pub fn next_ms(&self) -> u64 {
        self.flying.first_key_value().map_or(u64::MAX, |(at_ms, _)| *at_ms)
    }

    pub fn arrivals(&mut self, now_ms: u64) -> Vec<Packet> {
        self.flying.remove(&now_ms).unwrap_or_default()
    }

    /// Loses what is in flight from a node.
    pub fn swallow(&mut self, from: Id) {
        self.flying.values_mut().for_each(|packets| packets.retain(|packet| packet.from != from));
    }

    fn chance(&mut self, percent: u32) -> bool {
        percent > 0 && self.random.random_ratio(percent, 100)
    }
}
