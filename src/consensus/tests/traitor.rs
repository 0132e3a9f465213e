//! All that PBFT's traitors can say at height 1, from their own keys and what the others have sent.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    model::Bounds,
    network::{Fact, FactId, Network},
};
use crate::{
    chain::{BlockHash, Certificate, Height, Phase, Signed, View, Vote},
    consensus::{
        Message,
        pbft::{Justification, PrePrepare, Prepared, SignedClaim, ViewChange},
    },
};

const HEIGHT: Height = Height(1);

/// As much of what honest nodes have sent as the traitors can use.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Material {
    blocks: BTreeSet<BlockHash>,
    /// The VIEW-CHANGEs, and the PREPAREs that the traitors' own would bring to a quorum.
    messages: Vec<FactId>,
}

impl Material {
    pub fn of(sent: &[FactId], bounds: Bounds, network: &Network) -> Self {
        let mut material = Self::default();
        let mut prepares = BTreeMap::<_, Vec<FactId>>::new();
        for &id in sent {
            match network.fact(id) {
                Fact::Pbft { message, .. } => match prepare(message) {
                    Some(vote) => prepares
                        .entry((vote.view, vote.block))
                        .or_default()
                        .push(id),
                    None if matches!(message, Message::ViewChange(_)) => material.messages.push(id),
                    None => {}
                },
                _ => continue,
            }
        }
        let needed = network.genesis.head().quorum() - bounds.traitors.len();
        for ((view, block), ids) in prepares {
            material.blocks.insert(block);
            if view.0 < bounds.last_view && ids.len() >= needed {
                material.messages.extend(&ids[..needed]);
            }
        }
        material
    }
}

fn prepare(message: &Message) -> Option<&Vote> {
    match message {
        Message::Vote(vote) | Message::PrePrepare(PrePrepare { vote, .. }, _) => {
            (vote.phase == Phase::Prepare).then_some(vote)
        }
        Message::ViewChange(_) => None,
    }
}

/// They vote for every block in every view, claim every certificate that they can make or none,
/// and as primary propose every block with every justification that they can make.
pub(super) fn lies(material: &Material, bounds: Bounds, network: &mut Network) -> Vec<FactId> {
    let mut heard: Vec<Message> = Vec::new();
    for id in &material.messages {
        if let Fact::Pbft { message, .. } = network.fact(*id) {
            heard.push(message.clone());
        }
    }
    let genesis = network.genesis.head().hash;
    let mut blocks = material.blocks.clone();
    let views = || (0..=bounds.last_view).map(View);
    let primary = |view: View| view.0 as usize % bounds.validators;
    for seat in views()
        .map(primary)
        .filter(|seat| bounds.traitors.contains(seat))
    {
        blocks.extend([100, 101].map(|variant| network.build(genesis, seat, variant).hash()));
    }

    let mut lies = Vec::new();
    for (&seat, view) in bounds
        .traitors
        .iter()
        .flat_map(|seat| views().map(move |view| (seat, view)))
    {
        for &block in &blocks {
            for phase in [Phase::Prepare, Phase::Commit] {
                lies.push(Message::Vote(vote(network, seat, (phase, view, block))));
            }
        }
    }
    let certificates = certificates(heard.iter().chain(&lies), network.genesis.head().quorum());
    for &seat in bounds.traitors {
        for view in views().skip(1) {
            let lower = certificates
                .iter()
                .filter(|one| one.certificate.view < view);
            for prepared in lower.cloned().map(Some).chain([None]) {
                let claim = prepared.as_ref().map(Prepared::claim);
                let signed = SignedClaim::sign(
                    &network.keys[seat],
                    &network.genesis.chain_id(),
                    HEIGHT,
                    view,
                    claim,
                );
                lies.push(Message::ViewChange(ViewChange { signed, prepared }));
            }
        }
    }
    for view in views().filter(|view| bounds.traitors.contains(&primary(*view))) {
        let said = heard.iter().chain(&lies);
        for justification in
            justifications(said, &certificates, view, network.genesis.head().quorum())
        {
            for block in &blocks {
                let proposal = PrePrepare {
                    vote: vote(network, primary(view), (Phase::Prepare, view, *block)),
                    justification: justification.clone(),
                };
                lies.push(Message::PrePrepare(proposal, network.block(block)));
            }
        }
    }
    let number = |message: Message| {
        let from = network.seat_of(&message.signer());
        network.number_lie(Fact::Pbft { from, message })
    };
    lies.into_iter().map(number).collect()
}

fn vote(
    network: &mut Network,
    seat: usize,
    (phase, view, block): (Phase, View, BlockHash),
) -> Vote {
    let digest = Vote::digest(&network.genesis.chain_id(), phase, HEIGHT, view, block);
    Vote {
        phase,
        height: HEIGHT,
        view,
        block,
        key: network.keys[seat].public(),
        signature: network.sign(seat, digest),
    }
}

/// One for each view and block that has a quorum of PREPAREs.
fn certificates<'a>(said: impl Iterator<Item = &'a Message>, quorum: usize) -> Vec<Prepared> {
    let mut prepares = BTreeMap::<_, BTreeMap<_, _>>::new();
    for vote in said.filter_map(prepare) {
        let signers = prepares.entry((vote.view, vote.block)).or_default();
        signers.insert(vote.key, vote.signature);
    }
    prepares.retain(|_, signers| signers.len() >= quorum);
    let certificate = |((view, block), signers): (_, BTreeMap<_, _>)| {
        let signed = signers
            .into_iter()
            .map(|(key, signature)| Signed { key, signature });
        let signatures = signed.take(quorum).collect();
        Prepared {
            block,
            certificate: Certificate { view, signatures },
        }
    };
    prepares.into_iter().map(certificate).collect()
}

/// Each quorum of this view's claims, with each certificate and with none.
fn justifications<'a>(
    said: impl Iterator<Item = &'a Message>,
    certificates: &[Prepared],
    view: View,
    quorum: usize,
) -> Vec<Option<Justification>> {
    if view == View(0) {
        return vec![None];
    }
    let mut claims: Vec<SignedClaim> = Vec::new();
    for message in said {
        if let Message::ViewChange(change) = message
            && change.signed.view == view
        {
            claims.push(change.signed);
        }
    }
    claims.sort_by_key(|signed| signed.key);
    let mut sets: Vec<Vec<SignedClaim>> = vec![Vec::new()];
    for claim in claims {
        let open = sets
            .iter()
            .filter(|set| set.last().is_none_or(|last| last.key != claim.key));
        let longer: Vec<_> = open.map(|set| [&set[..], &[claim]].concat()).collect();
        sets.extend(longer);
    }
    let mut justifications = Vec::new();
    for claims in sets.into_iter().filter(|set| set.len() == quorum) {
        for prepared in certificates.iter().cloned().map(Some).chain([None]) {
            let claims = claims.clone();
            justifications.push(Some(Justification { claims, prepared }));
        }
    }
    justifications
}
