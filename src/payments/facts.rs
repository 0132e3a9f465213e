//! What a signer with no network needs to know of the chain, with proof from the genesis on.
//!
//! An asset's decimals, a proposal's content and a hold's terms never change, so an old proof of
//! them is as good as a new one.

use serde::{Deserialize, Serialize};

use super::Error;
use crate::{
    amounts::Assets,
    api::Proof,
    chain::{Anchor, Genesis},
    client::Client,
    encoding::encode,
    ledger::{Account, Address, Asset, AssetCode, Governance, Operation, StateProof, state::Key},
    words,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Proved<T> {
    value: T,
    state: StateProof,
    anchor: Anchor,
}

impl<T: Serialize> Proved<T> {
    async fn new(client: &Client, value: T, proof: Option<Proof>) -> Result<Self, Error> {
        let proof = proof.expect("the client has checked it");
        Ok(Self {
            value,
            anchor: client.anchor(&proof.block).await?,
            state: proof.state,
        })
    }

    fn check(&self, key: Key, genesis: &Genesis) -> Result<&T, Error> {
        let forged = |cause: &str| {
            Error::Invalid(format!(
                "a proof in the file does not hold, so do not sign it: {cause}"
            ))
        };
        let header = self
            .anchor
            .verify(genesis, None)
            .map_err(|error| forged(&error.0))?;
        if !self
            .state
            .proves(&header.state_root, &key.path(), Some(&encode(&self.value)))
        {
            return Err(forged("the state does not hold what it claims"));
        }
        Ok(&self.value)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Facts {
    assets: Option<Proved<Vec<Asset>>>,
    governance: Option<Proved<Governance>>,
    /// The payers of the holds that are captured.
    accounts: Vec<(Address, Proved<Account>)>,
}

/// What a file proves by itself, to somebody who has only the genesis file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OfflineReview {
    pub assets: Assets,
    /// Sentences on what the operations name by number alone.
    pub notes: Vec<String>,
    /// For each operation, the asset of the hold that it captures.
    pub(crate) captured: Vec<Option<AssetCode>>,
}

fn asset_of(operation: &Operation) -> Option<AssetCode> {
    match *operation {
        Operation::Transfer { asset, .. }
        | Operation::Queue { asset, .. }
        | Operation::Hold { asset, .. }
        | Operation::Mint { asset, .. }
        | Operation::Burn { asset, .. } => Some(asset),
        _ => None,
    }
}

impl Facts {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Only what the genesis file does not say.
    pub async fn fetch<'a>(
        client: &Client,
        operations: impl Iterator<Item = &'a Operation>,
    ) -> Result<Self, Error> {
        let (mut facts, mut assets, mut approves) = (Self::default(), Vec::new(), false);
        for operation in operations {
            approves |= matches!(operation, Operation::Approve { .. });
            assets.extend(asset_of(operation).filter(|asset| !assets.contains(asset)));
            if let Operation::Capture { payer, .. } = *operation
                && !facts.accounts.iter().any(|(known, _)| *known == payer)
                && let reply = client.account(payer).await?
                && let Some(account) = reply.account
            {
                assets.extend(account.holds.iter().map(|hold| hold.asset));
                facts
                    .accounts
                    .push((payer, Proved::new(client, account, reply.proof).await?));
            }
        }
        let governance = client.governance().await?;
        let is_founding = |code: &AssetCode| match client.genesis() {
            Some(genesis) => genesis.assets().iter().any(|asset| asset.code == *code),
            // Only a vote registers an asset.
            None => governance.governance.next_proposal <= Governance::FIRST_PROPOSAL,
        };
        if !assets.iter().all(is_founding) {
            let reply = client.assets().await?;
            facts.assets = Some(Proved::new(client, reply.assets, reply.proof).await?);
        }
        if approves {
            facts.governance =
                Some(Proved::new(client, governance.governance, governance.proof).await?);
        }
        Ok(facts)
    }

    pub fn review(
        &self,
        genesis: &Genesis,
        operations: &[Operation],
    ) -> Result<OfflineReview, Error> {
        let assets = Assets::new(match &self.assets {
            Some(proved) => proved.check(Key::Assets, genesis)?,
            None => genesis.assets(),
        });
        let proposals = match &self.governance {
            Some(proved) => &proved.check(Key::Governance, genesis)?.proposals[..],
            None => &[],
        };
        let mut holds = Vec::new();
        for (payer, proved) in &self.accounts {
            let account = proved.check(Key::Account(*payer), genesis)?;
            holds.extend(account.holds.iter().map(|hold| (*payer, hold)));
        }
        let (mut notes, mut captured) = (Vec::new(), Vec::new());
        for operation in operations {
            let mut asset = None;
            match *operation {
                Operation::Approve { proposal: id, .. } => {
                    notes.push(match proposals.iter().find(|proposal| proposal.id == id) {
                        Some(proposal) => {
                            format!("Proposal {id} is to {}.", words::change(&proposal.change))
                        }
                        None => format!("NOTHING in the file proves what proposal {id} is to do."),
                    });
                }
                Operation::Capture {
                    payer,
                    hold: id,
                    units,
                    ..
                } => {
                    if let Some((_, hold)) = holds
                        .iter()
                        .find(|(by, hold)| (*by, hold.id) == (payer, id))
                    {
                        notes.push(words::capture(units, hold, &assets));
                        asset = Some(hold.asset);
                    }
                }
                _ => {}
            }
            captured.push(asset);
        }
        Ok(OfflineReview {
            assets,
            notes,
            captured,
        })
    }
}
