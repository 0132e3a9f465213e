//! The states of a whole network, and the steps between them.
//!
//! A core cannot be copied, so a node's state is kept as the happenings that lead to it, and is
//! replayed for each new one. Every step of a node is taken once and remembered, and a network's
//! state is then a few numbers.

use std::{
    collections::BTreeMap,
    mem,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Mutex},
};

use foldhash::HashMap;
use stateright::{Checker, HasDiscoveries, Model, Property};

use super::{
    network::{Disk, Fact, FactId, Kind, Network, Progress},
    node::{Happening, Node},
    traitor::{self, Material},
};
use crate::{chain::Protocol, consensus::VoteRecord};

const AGREEMENT: &str = "two blocks are decided at one height";
const SOUNDNESS: &str = "an assertion fails";

#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub protocol: Protocol,
    pub validators: usize,
    /// Their seats. Under PBFT, seat v is the primary of view v.
    pub traitors: &'static [usize],
    pub last_view: u64,
    pub heights: u64,
    /// How often in all a node may lose its journal. Any may crash, any number of times.
    pub wipes: u8,
    /// A fault that no protocol survives: the journal comes back empty, and nobody notices.
    pub forgets_in_a_crash: bool,
}

type NodeId = u32;

/// One state of one node.
struct Known {
    /// A start and what has happened since.
    history: (Disk, Vec<Happening>),
    disk: Disk,
    progress: Progress,
    outlook: String,
    /// The first state that was found to differ from this one only in what it has heard.
    like: NodeId,
}

#[derive(Clone, PartialEq)]
struct Step {
    to: NodeId,
    sent: Vec<FactId>,
    is_changed: bool,
    has_effect: bool,
}

/// Happenings of which only the last has an effect.
type Moves = Arc<Vec<(Vec<Happening>, Step)>>;

struct Tables {
    bounds: Bounds,
    network: Network,
    nodes: Vec<Known>,
    node_ids: HashMap<(String, String), NodeId>,
    first_of_its_kind: HashMap<String, NodeId>,
    steps: HashMap<(NodeId, Happening), Option<Step>>,
    restarts: HashMap<(NodeId, bool), Step>,
    deliveries: HashMap<(NodeId, Vec<FactId>), Moves>,
    lies: HashMap<Material, Vec<FactId>>,
}

impl Tables {
    /// `None` if that takes the node out of bounds.
    fn replay(&mut self, history: (Disk, Vec<Happening>)) -> Option<(NodeId, Vec<FactId>)> {
        let mut node = Node::start(history.0.clone(), self.bounds, &mut self.network);
        history
            .1
            .iter()
            .for_each(|happening| node.undergo(*happening));
        if !node.is_within_bounds() {
            return None;
        }
        let (fingerprint, new) = (node.fingerprint(), self.nodes.len() as NodeId);
        let id = *self.node_ids.entry(fingerprint.clone()).or_insert(new);
        if id == new {
            self.nodes.push(Known {
                history,
                disk: node.disk.clone(),
                progress: node.progress(),
                outlook: node.outlook(),
                like: *self.first_of_its_kind.entry(fingerprint.0).or_insert(new),
            });
        }
        Some((id, node.sent))
    }

    fn step(&mut self, from: NodeId, happening: Happening) -> Option<Step> {
        if let Some(step) = self.steps.get(&(from, happening)) {
            return step.clone();
        }
        let mut history = self.nodes[from as usize].history.clone();
        history.1.push(happening);
        let result = panic::catch_unwind(AssertUnwindSafe(|| self.replay(history)));
        let result = result.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<&str>().map(ToString::to_string);
            let text = text.or(panic.downcast_ref::<String>().cloned());
            Some((
                from,
                vec![self.network.number(Fact::Panic(text.unwrap_or_default()))],
            ))
        });
        let step = result.map(|(to, sent)| {
            let known = &self.nodes[to as usize];
            let is_changed = known.outlook != self.nodes[from as usize].outlook;
            Step {
                has_effect: is_changed || !sent.is_empty(),
                to: if is_changed { known.like } else { to },
                is_changed,
                sent,
            }
        });
        self.steps.insert((from, happening), step.clone());
        step
    }

    fn restart(&mut self, from: NodeId, is_wiped: bool) -> Step {
        if let Some(step) = self.restarts.get(&(from, is_wiped)) {
            return step.clone();
        }
        let mut disk = self.nodes[from as usize].disk.clone();
        if is_wiped {
            (disk.journal, disk.was_wiped) = (None, true);
        } else if self.bounds.forgets_in_a_crash {
            disk.journal = Some(VoteRecord::default());
        }
        let (to, sent) = self
            .replay((disk, Vec::new()))
            .expect("a restart raises no view");
        let step = Step {
            to: self.nodes[to as usize].like,
            sent,
            is_changed: true,
            has_effect: true,
        };
        self.restarts.insert((from, is_wiped), step.clone());
        step
    }

    /// Each least set of these messages that has an effect.
    fn deliveries(&mut self, from: NodeId, facts: Vec<FactId>) -> Moves {
        let key = (from, facts);
        if let Some(moves) = self.deliveries.get(&key) {
            return moves.clone();
        }
        let mut effective: Vec<(Vec<Happening>, Step)> = Vec::new();
        let mut silent = vec![(Vec::new(), from)];
        for hears in key.1.iter().map(|fact| Happening::Hears(*fact)) {
            for (before, node) in silent.clone() {
                let happenings = [before, vec![hears]].concat();
                match self.step(node, hears) {
                    Some(step) if step.has_effect => effective.push((happenings, step)),
                    Some(step) if step.to != node => silent.push((happenings, step.to)),
                    _ => {}
                }
            }
        }
        let sets: Vec<_> = effective.iter().map(|(set, _)| set.clone()).collect();
        effective.retain(|(set, _)| {
            let is_less = |other: &Vec<_>| {
                other.len() < set.len() && other.iter().all(|one| set.contains(one))
            };
            !sets.iter().any(is_less)
        });
        self.deliveries
            .entry(key)
            .or_insert(effective.into())
            .clone()
    }

    /// Whether a message can do no more. The code must agree, or its bug would be hidden.
    fn is_spent(&mut self, id: FactId, state: &State) -> bool {
        let fact = self.network.fact(id);
        let Fact::Majority { from, to, .. } = fact else {
            return false;
        };
        let known = |node: &NodeId| &self.nodes[*node as usize];
        if fact.is_challenge() {
            return known(&state.nodes[*from]).progress.has_journal;
        }
        // A node that loses its journal may come back in a lower view, but not below all others.
        let may_fall = state.wipes > 0;
        let all = state.nodes.iter().map(|node| known(node).progress);
        let lowest = all.map(|progress| progress.view).min().unwrap();
        let receivers: Vec<NodeId> = to.iter().map(|seat| state.nodes[*seat]).collect();
        let is_old = |node: &NodeId| {
            let mut progress = known(node).progress;
            if may_fall {
                progress.view = lowest;
            }
            fact.is_old_for(&progress)
        };
        receivers.iter().all(is_old)
            && receivers.into_iter().all(|node| {
                let step = self.step(node, Happening::Hears(id));
                step.is_none_or(|step| !step.has_effect)
            })
    }

    /// What has been sent, and what the traitors can make of it.
    fn available(&mut self, sent: &[FactId]) -> Vec<FactId> {
        if self.bounds.traitors.is_empty() {
            return sent.to_vec();
        }
        let material = Material::of(sent, self.bounds, &self.network);
        let lies = self.lies.entry(material);
        let lies =
            lies.or_insert_with_key(|from| traitor::lies(from, self.bounds, &mut self.network));
        [sent, lies].concat()
    }

    fn moves(&mut self, node: NodeId, available: &[FactId]) -> Vec<(Vec<Happening>, Step)> {
        let Known { disk, progress, .. } = &self.nodes[node as usize];
        let open_height = &progress.open_height;
        let mut alone = vec![Happening::TimesOut, Happening::Proposes, Happening::Asks];
        let mut kinds = BTreeMap::<Kind, Vec<FactId>>::new();
        for &id in available {
            let fact = self.network.fact(id);
            match (fact, fact.kind(id, disk.seat, *open_height)) {
                (Fact::Decided(height, block), _)
                    if height == open_height && height.0 < self.bounds.heights =>
                {
                    alone.push(Happening::CatchesUp(*block));
                }
                (_, Some(Kind::Alone(_))) => alone.push(Happening::Hears(id)),
                (_, Some(kind)) => kinds.entry(kind).or_default().push(id),
                (_, None) => {}
            }
        }
        let mut moves = Vec::new();
        for happening in alone {
            let step = self.step(node, happening).filter(|step| step.has_effect);
            moves.extend(step.map(|step| (vec![happening], step)));
        }
        for facts in kinds.into_values() {
            moves.extend(self.deliveries(node, facts).iter().cloned());
        }
        moves
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    /// The honest ones.
    nodes: Vec<NodeId>,
    /// In ascending order.
    sent: Vec<FactId>,
    wipes: u8,
}

impl State {
    fn after(&self, node: usize, step: &Step) -> Self {
        let mut next = self.clone();
        // One that has only answered, or decided the last block, may as well not have heard.
        if step.is_changed {
            next.nodes[node] = step.to;
        }
        next.sent.extend(&step.sent);
        next.sent.sort_unstable();
        next.sent.dedup();
        next
    }
}

/// A node, what happens to it, and the result. With no happening it restarts.
type Action = (usize, Vec<Happening>, State);

struct Search(Mutex<Tables>);

impl Search {
    fn any(&self, state: &State, is_it: impl Fn(&Fact) -> bool) -> bool {
        let tables = self.0.lock().unwrap();
        state.sent.iter().any(|id| is_it(tables.network.fact(*id)))
    }

    fn has_no_fork(&self, state: &State) -> bool {
        let tables = self.0.lock().unwrap();
        let mut heights = Vec::new();
        for id in &state.sent {
            if let Fact::Decided(height, _) = tables.network.fact(*id) {
                if heights.contains(height) {
                    return false;
                }
                heights.push(*height);
            }
        }
        true
    }

    fn is_last_height_decided(&self, state: &State) -> bool {
        let last = self.0.lock().unwrap().bounds.heights;
        self.any(
            state,
            |fact| matches!(fact, Fact::Decided(height, _) if height.0 == last),
        )
    }
}

impl Model for Search {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let tables = &mut *self.0.lock().unwrap();
        let (bounds, head) = (tables.bounds, tables.network.genesis.head().hash);
        let (mut nodes, mut sent) = (Vec::new(), Vec::new());
        for seat in (0..bounds.validators).filter(|seat| !bounds.traitors.contains(seat)) {
            let journal = Some(VoteRecord::default());
            let disk = Disk {
                seat,
                head,
                journal,
                was_wiped: false,
            };
            let (node, first) = tables.replay((disk, Vec::new())).unwrap();
            nodes.push(node);
            sent.extend(first);
        }
        sent.sort_unstable();
        vec![State {
            nodes,
            sent,
            wipes: bounds.wipes,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        let tables = &mut *self.0.lock().unwrap();
        let available = tables.available(&state.sent);
        for (index, &node) in state.nodes.iter().enumerate() {
            for (happenings, step) in tables.moves(node, &available) {
                actions.push((index, happenings, state.after(index, &step)));
            }
            let restarted = state.after(index, &tables.restart(node, false));
            actions.push((index, Vec::new(), restarted));
            if state.wipes > 0 {
                let mut next = state.after(index, &tables.restart(node, true));
                next.wipes -= 1;
                actions.push((index, Vec::new(), next));
            }
        }
    }

    fn next_state(&self, state: &State, (.., mut next): Action) -> Option<State> {
        if next == *state {
            return None;
        }
        let tables = &mut *self.0.lock().unwrap();
        let mut sent = mem::take(&mut next.sent);
        sent.retain(|id| !tables.is_spent(*id, &next));
        next.sent = sent;
        (next != *state).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![
            Property::always(AGREEMENT, Self::has_no_fork),
            Property::<Self>::always(SOUNDNESS, |search, state| {
                !search.any(state, |fact| matches!(fact, Fact::Panic(_)))
            }),
            // A search that got nowhere would find nothing either.
            Property::sometimes(
                "a decision at the last height",
                Self::is_last_height_decided,
            ),
            Property::<Self>::sometimes("a decision in the last view", |search, state| {
                search.any(state, |fact| matches!(fact, Fact::LastViewDecided))
            }),
        ];
        let bounds = self.0.lock().unwrap().bounds;
        // It sits out two heights.
        if bounds.wipes > 0 && bounds.heights > 2 {
            properties.push(Property::<Self>::sometimes(
                "a wiped node that votes again",
                |search, state| search.any(state, |fact| matches!(fact, Fact::Rejoined)),
            ));
        }
        properties
    }
}

pub(super) struct Outcome {
    pub states: usize,
    /// What went wrong, and the way there.
    pub violation: Option<String>,
    pub unreached: Vec<&'static str>,
}

pub(super) fn search(bounds: Bounds) -> Outcome {
    let search = Search(Mutex::new(Tables {
        bounds,
        network: Network::new(bounds.protocol, bounds.validators),
        nodes: Vec::new(),
        node_ids: HashMap::default(),
        first_of_its_kind: HashMap::default(),
        steps: HashMap::default(),
        restarts: HashMap::default(),
        deliveries: HashMap::default(),
        lies: HashMap::default(),
    }));
    let checker = search
        .checker()
        .finish_when(HasDiscoveries::AnyFailures)
        .spawn_bfs()
        .join();
    let mut found = checker.discoveries();
    let violation = [AGREEMENT, SOUNDNESS].into_iter().find_map(|name| {
        let (actions, tables) = (
            found.remove(name)?.into_actions(),
            checker.model().0.lock().unwrap(),
        );
        let mut lines = vec![name.to_owned()];
        for (index, happenings, state) in actions {
            let seat = tables.nodes[state.nodes[index] as usize].disk.seat;
            let told = happenings.iter().map(|happening| match happening {
                Happening::Hears(fact) => {
                    format!("hears {:.200}", format!("{:?}", tables.network.fact(*fact)))
                }
                other => format!("{other:?}"),
            });
            let told = Vec::from_iter(told).join(", ");
            lines.push(format!(
                "v{seat} {}",
                if told.is_empty() { "restarts" } else { &told }
            ));
        }
        Some(lines.join("\n"))
    });
    let names = checker
        .model()
        .properties()
        .into_iter()
        .map(|property| property.name);
    let wanted = names.filter(|name| ![AGREEMENT, SOUNDNESS].contains(name));
    Outcome {
        states: checker.unique_state_count(),
        violation,
        unreached: wanted.filter(|name| !found.contains_key(name)).collect(),
    }
}
