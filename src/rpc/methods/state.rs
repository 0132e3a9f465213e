//! The methods that read one state entry, each with its proof on request.

use super::{Answer, Backend};
use crate::{
    api::{
        AccountReply, AssetsReply, GovernanceReply, NonceReply, Proof,
        requests::{GetAccount, GetNonce, GetState},
    },
    chain::Head,
    crypto::Hash,
    ledger::{Sender, state::Key},
};

fn prove(backend: &Backend, head: &Head, key: Key, is_wanted: bool) -> Answer<Option<Proof>> {
    let proof = || {
        let block = backend.node.chain.certified(head.height())?;
        Ok(Proof {
            block,
            state: head.state.tree.prove(&key.path())?,
        })
    };
    is_wanted.then(proof).transpose()
}

pub(super) async fn account(backend: &Backend, request: GetAccount) -> Answer<AccountReply> {
    backend.wait_for_height(request.min_height).await?;
    backend.read(|head| {
        let account = head.state.account(&request.address)?;
        let balances = account.iter().flat_map(|account| &account.balances);
        Ok(AccountReply {
            address: request.address,
            height: head.height(),
            exists: account.is_some(),
            balances: balances
                .map(|balance| (balance.asset, balance.units))
                .collect(),
            account,
            proof: prove(backend, head, Key::Account(request.address), request.proof)?,
        })
    })
}

pub(super) async fn nonce(backend: &Backend, request: GetNonce) -> Answer<NonceReply> {
    backend.wait_for_height(request.min_height).await?;
    let sender = Sender {
        address: request.sender,
        nonce: request.nonce,
    };
    backend.read(|head| {
        let page = head.state.tree.get(&Key::nonces(&sender).path(), |page| {
            page.try_into().ok().map(Hash)
        })?;
        Ok(NonceReply {
            height: head.height(),
            time_ms: head.header.time_ms,
            spent: head.state.is_spent(&sender)?,
            page: page.flatten(),
            proof: prove(backend, head, Key::nonces(&sender), request.proof)?,
        })
    })
}

pub(super) async fn assets(backend: &Backend, request: GetState) -> Answer<AssetsReply> {
    backend.wait_for_height(request.min_height).await?;
    backend.read(|head| {
        let proof = prove(backend, head, Key::Assets, request.proof)?;
        Ok(AssetsReply {
            height: head.height(),
            assets: head.state.assets.to_vec(),
            proof,
        })
    })
}

pub(super) async fn governance(backend: &Backend, request: GetState) -> Answer<GovernanceReply> {
    backend.wait_for_height(request.min_height).await?;
    backend.read(|head| {
        Ok(GovernanceReply {
            height: head.height(),
            time_ms: head.header.time_ms,
            governance: (*head.state.governance).clone(),
            proof: prove(backend, head, Key::Governance, request.proof)?,
        })
    })
}
