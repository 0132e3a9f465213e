//! The simulated network: who can reach whom, and what becomes of each packet.

use std::{collections::BTreeMap, rc::Rc};

use bytes::Bytes;
use rand::{RngExt, SeedableRng};

use super::{
    Id, Random,
    speed::Speed,
    traffic::Traffic,
    uplink::{Departure, PIECE_BYTES, Parcel, Uplink},
};
use crate::{
    chain::{Height, Phase, View},
    consensus::{
        Message::{PrePrepare, ViewChange, Vote},
        Outline, Part,
        majority::{self, Note},
    },
    replica::{BatchNumber, Dialect, Gauge, Lane, Message, Postage},
};

/// What a frame, yamux, Noise, TCP and IP add to a message.
const FRAMING_BYTES: usize = 100;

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
    FetchParts,
    Parts,
    Challenge,
    Answer,
    Evidence,
    Transactions,
    PreVote,
}

pub(super) enum Payload {
    Message(Box<Message>),
    Transactions(Option<BatchNumber>, Vec<Bytes>),
    /// So much of a large message has arrived.
    Piece(usize),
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
            Self::Transactions(..) | Self::Piece(_) => plain(Kind::Transactions),
            Self::Message(message) => match &**message {
                Message::Consensus(PrePrepare(p, _)) => (Kind::Proposal, p.height(), p.view()),
                Message::Outline(Outline { proposal: p, .. }) => {
                    (Kind::Proposal, p.height(), p.view())
                }
                Message::Majority(message) => majority_label(message),
                Message::Consensus(Vote(v)) if v.phase == Phase::Prepare => {
                    (Kind::Prepare, v.height, v.view)
                }
                Message::Consensus(Vote(v)) => (Kind::Commit, v.height, v.view),
                Message::Consensus(ViewChange(c)) => {
                    (Kind::ViewChange, c.signed.height, c.signed.view)
                }
                Message::Status(_) | Message::Progress(_) | Message::Holdings(_) => {
                    plain(Kind::Status)
                }
                Message::Overdue(_) | Message::OverdueNames(_) => plain(Kind::Overdue),
                Message::Fetch { .. } | Message::FetchRange { .. } => plain(Kind::Fetch),
                Message::FetchParts { .. } | Message::FetchOverdue(_) => plain(Kind::FetchParts),
                Message::Parts { .. } | Message::OverdueParts(_) => plain(Kind::Parts),
                Message::Page(_) => plain(Kind::Page),
                Message::Block(_) => plain(Kind::Block),
                Message::Challenge(_) => plain(Kind::Challenge),
                Message::Answer(_) => plain(Kind::Answer),
                Message::Evidence(_) => plain(Kind::Evidence),
            },
        };
        Label {
            from,
            to,
            kind,
            height,
            view,
        }
    }

    fn transactions(&self) -> Vec<&Bytes> {
        let message = match self {
            Self::Transactions(_, batch) => return batch.iter().collect(),
            Self::Piece(_) => return Vec::new(),
            Self::Message(message) => &**message,
        };
        match message {
            Message::Consensus(PrePrepare(_, block))
            | Message::Majority(majority::Message::Proposal(_, block))
            | Message::Block(block) => Vec::from_iter(&block.transactions),
            Message::Page(page) => page
                .iter()
                .flat_map(|certified| &certified.block.transactions)
                .collect(),
            Message::Overdue(batch)
            | Message::OverdueParts(batch)
            | Message::Parts {
                transactions: batch,
                ..
            } => batch.iter().collect(),
            Message::Outline(outline) => outline.parts.iter().filter_map(Part::whole).collect(),
            _ => Vec::new(),
        }
    }

    fn postage(&self, dialect: Dialect) -> Postage {
        let framed = |size: bcs::Result<usize>| size.unwrap_or(0) + FRAMING_BYTES;
        match self {
            Self::Message(message) => {
                message.postage(dialect, framed(bcs::serialized_size(message)))
            }
            Self::Transactions(_, batch) => {
                Postage::for_transactions(framed(bcs::serialized_size(batch)))
            }
            Self::Piece(bytes) => Postage::for_transactions(*bytes),
        }
    }
}

/// Each goes by the kind of PBFT's message that has its place.
fn majority_label(message: &majority::Message) -> (Kind, Height, View) {
    match message {
        majority::Message::Proposal(p, _) => (Kind::Proposal, p.height(), p.view()),
        majority::Message::Acknowledgement(vote) => (Kind::Prepare, vote.height, vote.view),
        majority::Message::Decision(d) => (Kind::Commit, d.height, d.certificate.view),
        majority::Message::Note { view, note, .. } => {
            let kind = match note {
                Note::Raft(_) | Note::Paxos(_) => Kind::ViewChange,
                Note::PreVote(_) => Kind::PreVote,
                Note::Heartbeat | Note::Support { .. } | Note::Outdated => Kind::Status,
                Note::Challenge(_) => Kind::Challenge,
                Note::Answer { .. } => Kind::Answer,
            };
            (kind, Height(0), *view)
        }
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
    pub const CALM: Self = Self {
        delay_ms: (2, 4),
        loss: 0,
        duplicate: 0,
        late: 0,
    };
}

pub(super) struct Net {
    pub weather: Weather,
    pub rules: Vec<Rule>,
    /// For each node: whom it believes itself linked to, whom it cannot be linked to, and whom its
    /// packets do not reach though no link closes.
    pub linked: Vec<Nodes>,
    pub severed: Vec<Nodes>,
    pub cut: Vec<Nodes>,
    /// For each node, the peers whose connection carries nothing, though neither end knows it yet.
    pub silent: Vec<Nodes>,
    /// The nodes that speak as release 0.1.0 does.
    pub first_dialect: Nodes,
    pub speeds: Vec<Speed>,
    pub uplinks: Vec<Uplink>,
    pub traffic: Traffic,
    /// The packets sent, by [`Kind`].
    pub sent: [u64; Kind::PreVote as usize + 1],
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
            silent: Vec::new(),
            first_dialect: 0,
            speeds: Vec::new(),
            uplinks: Vec::new(),
            traffic: Traffic::default(),
            sent: [0; _],
            flying: BTreeMap::new(),
            random: Random::seed_from_u64(seed),
        }
    }

    pub fn add_node(&mut self) {
        for sets in [
            &mut self.linked,
            &mut self.severed,
            &mut self.cut,
            &mut self.silent,
        ] {
            sets.push(0);
        }
        self.speeds.push(Speed::INSTANT);
        self.uplinks.push(Uplink::default());
    }

    pub fn direct(&self, from: Id) -> Nodes {
        self.linked[from] & !self.cut[from] & !self.silent[from]
    }

    pub fn dialect(&self, one: Id, other: Id) -> Dialect {
        if has(self.first_dialect, one) || has(self.first_dialect, other) {
            Dialect::First
        } else {
            Dialect::Second
        }
    }

    /// What the transport would measure of a link.
    pub fn gauge(&self, from: Id, to: Id) -> Gauge {
        let backlog_bytes = self.uplinks[from].backlog_bytes(to) as u64;
        if self.dialect(from, to) == Dialect::First {
            return Gauge {
                backlog_bytes,
                ..Gauge::default()
            };
        }
        let queued_us =
            self.speeds[from].sending_us(PIECE_BYTES) + self.speeds[to].sending_us(PIECE_BYTES);
        let peers = u64::from(self.linked[from].count_ones()).max(1);
        Gauge {
            round_trip_ms: Some(
                self.weather.delay_ms.0 + self.weather.delay_ms.1 + queued_us / 1_000,
            ),
            bytes_per_s: self.speeds[from]
                .uplink_bytes_per_s
                .map(|rate| rate / peers),
            backlog_bytes,
        }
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

    /// Sends one packet over `hops` links. With `tries` above 1 it has that many ways to get
    /// through.
    pub fn send(
        &mut self,
        now_ms: u64,
        label: Label,
        payload: &Rc<Payload>,
        hops: u64,
        tries: u32,
    ) {
        self.sent[label.kind as usize] += 1;
        let rules = self
            .rules
            .iter_mut()
            .filter(|(until_ms, _)| now_ms < *until_ms);
        let Some(extra_ms) = rules.map(|(_, rule)| rule(&label)).sum::<Option<u64>>() else {
            return;
        };
        let Weather {
            delay_ms: (least, most),
            loss,
            duplicate,
            late,
        } = self.weather;
        if (0..tries).all(|_| self.chance(loss)) {
            return;
        }
        let mut parcel = Parcel {
            payload: payload.clone(),
            delays_ms: Vec::new(),
        };
        for _ in 0..=u32::from(self.chance(duplicate)) {
            let late_ms = if self.chance(late) {
                self.random.random_range(0..2_000)
            } else {
                0
            };
            parcel
                .delays_ms
                .push(hops * self.random.random_range(least..=most) + late_ms + extra_ms);
        }
        match self.speeds[label.from].uplink_bytes_per_s {
            Some(_) => {
                let postage = payload.postage(self.dialect(label.from, label.to));
                self.uplinks[label.from].push(label.to, postage, parcel);
            }
            None => self.launch(now_ms, (label.from, label.to), parcel),
        }
    }

    fn launch(&mut self, at_ms: u64, (from, to): (Id, Id), Parcel { payload, delays_ms }: Parcel) {
        self.traffic.count(
            (from, to),
            payload.label(from, to).kind,
            payload.transactions(),
        );
        for delay_ms in delays_ms {
            self.place(
                at_ms + delay_ms,
                Packet {
                    from,
                    to,
                    payload: payload.clone(),
                },
            );
        }
    }

    /// Moves what leaves the uplinks in this millisecond into the air.
    pub fn transmit(&mut self, now_ms: u64) {
        for from in 0..self.uplinks.len() {
            while let Some(departure) = self.uplinks[from].depart(now_ms, &self.speeds[from]) {
                let Departure {
                    to,
                    lane,
                    at_ms,
                    bytes,
                    parcel,
                } = departure;
                match parcel {
                    _ if has(self.silent[from], to) => {}
                    Some(parcel) => self.launch(at_ms, (from, to), parcel),
                    None if lane == Lane::Transactions => {}
                    None => {
                        let packet = Packet {
                            from,
                            to,
                            payload: Rc::new(Payload::Piece(bytes)),
                        };
                        self.place(at_ms + self.weather.delay_ms.0, packet);
                    }
                }
            }
        }
    }

    /// Puts a packet past all rules and weather.
    pub fn place(&mut self, at_ms: u64, packet: Packet) {
        self.flying.entry(at_ms).or_default().push(packet);
    }

    pub fn next_ms(&self) -> u64 {
        let landing_ms = self
            .flying
            .first_key_value()
            .map_or(u64::MAX, |(at_ms, _)| *at_ms);
        self.uplinks
            .iter()
            .map(Uplink::next_ms)
            .fold(landing_ms, u64::min)
    }

    pub fn arrivals(&mut self, now_ms: u64) -> Vec<Packet> {
        self.flying.remove(&now_ms).unwrap_or_default()
    }

    /// Loses what is in flight from a node.
    pub fn swallow(&mut self, from: Id) {
        self.flying
            .values_mut()
            .for_each(|packets| packets.retain(|packet| packet.from != from));
    }

    fn chance(&mut self, percent: u32) -> bool {
        percent > 0 && self.random.random_ratio(percent, 100)
    }
}
