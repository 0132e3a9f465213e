//! Reads entries of the state, each proved against a certified header.

use futures::{StreamExt, TryStreamExt, stream};

use super::{Answer, Client, Error, Node, ensure_honest, error::lie};
use crate::{
    api::{AccountReply, AssetsReply, GovernanceReply, MAX_BATCH, NonceReply, Proof, requests},
    chain::{Header, Height},
    encoding::encode,
    ledger::{
        Address, Sender,
        state::{Key, NoncePage},
    },
};

impl Client {
    /// An account's balances, keys and holds, or proof that it does not exist.
    pub async fn account(&self, address: Address) -> Result<AccountReply, Error> {
        self.ask(|node| self.account_at(node, address)).await
    }

    /// The registered assets.
    pub async fn assets(&self) -> Result<AssetsReply, Error> {
        self.ask(|node| async move {
            let request = requests::GetState {
                min_height: self.min_height(),
                proof: true,
            };
            let floor = request.min_height;
            let reply: AssetsReply = node.call("get_assets", request).await?;
            let entry = (Key::Assets, Some(encode(&reply.assets)));
            self.check_entry(
                node,
                "list of assets",
                entry,
                &reply.proof,
                floor,
                reply.height,
            )
            .await?;
            Ok(reply)
        })
        .await
    }

    /// The members, the settings and the proposals.
    pub async fn governance(&self) -> Result<GovernanceReply, Error> {
        self.ask(|node| async move {
            let request = requests::GetState {
                min_height: self.min_height(),
                proof: true,
            };
            let floor = request.min_height;
            let reply: GovernanceReply = node.call("get_governance", request).await?;
            let entry = (Key::Governance, Some(encode(&reply.governance)));
            let header = self
                .check_entry(
                    node,
                    "governance record",
                    entry,
                    &reply.proof,
                    floor,
                    reply.height,
                )
                .await?;
            ensure_honest(
                header.time_ms == reply.time_ms,
                "it gave a time that is not its header's",
            )?;
            Ok(reply)
        })
        .await
    }

    /// Whether a nonce is spent.
    pub async fn nonce(&self, sender: Sender) -> Result<NonceReply, Error> {
        self.ask(|node| self.nonce_at(node, sender)).await
    }

    /// Those of many addresses that have no account. Only absence is proved: a false "exists" costs
    /// no more than a failed payment.
    pub(crate) async fn missing_accounts(
        &self,
        addresses: &[Address],
    ) -> Result<Vec<Address>, Error> {
        let pages: Vec<_> = addresses
            .chunks(MAX_BATCH)
            .map(|page| self.ask(move |node| self.missing_accounts_at(node, page)))
            .collect();
        stream::iter(pages).buffered(2).try_concat().await
    }

    async fn missing_accounts_at(
        &self,
        node: &Node,
        addresses: &[Address],
    ) -> Answer<Vec<Address>> {
        let floor = self.min_height();
        let request = |proof| {
            move |&address| requests::GetAccount {
                address,
                min_height: floor,
                proof,
            }
        };
        let replies = node
            .call_each(
                "get_account",
                addresses.iter().map(request(false)).collect(),
            )
            .await?;
        let absent =
            |(address, reply): (&Address, AccountReply)| (!reply.exists).then_some(*address);
        let reported_missing: Vec<Address> =
            addresses.iter().zip(replies).filter_map(absent).collect();
        if reported_missing.is_empty() {
            return Ok(reported_missing);
        }
        let replies = node
            .call_each(
                "get_account",
                reported_missing.iter().map(request(true)).collect(),
            )
            .await?;
        for (address, reply) in reported_missing.iter().zip(&replies) {
            self.check_account(node, *address, reply, floor).await?;
        }
        Ok(reported_missing
            .iter()
            .zip(replies)
            .filter_map(absent)
            .collect())
    }

    pub(super) async fn account_at(&self, node: &Node, address: Address) -> Answer<AccountReply> {
        let min_height = self.min_height();
        let reply = node
            .call(
                "get_account",
                requests::GetAccount {
                    address,
                    min_height,
                    proof: true,
                },
            )
            .await?;
        self.check_account(node, address, &reply, min_height)
            .await?;
        Ok(reply)
    }

    async fn check_account(
        &self,
        node: &Node,
        address: Address,
        reply: &AccountReply,
        floor: Option<Height>,
    ) -> Answer<()> {
        let entry = (Key::Account(address), reply.account.as_ref().map(encode));
        self.check_entry(node, "account", entry, &reply.proof, floor, reply.height)
            .await?;
        let proved = reply
            .account
            .iter()
            .flat_map(|account| &account.balances)
            .map(|b| (b.asset, b.units));
        let reported = reply.balances.iter().map(|(asset, units)| (*asset, *units));
        let agrees = reply.address == address
            && reply.exists == reply.account.is_some()
            && reported
                .filter(|(_, units)| units.0 > 0)
                .eq(proved.filter(|(_, units)| units.0 > 0));
        ensure_honest(
            agrees,
            "the balances that it gave are not those that it proved",
        )
    }

    pub(super) async fn nonce_at(&self, node: &Node, sender: Sender) -> Answer<NonceReply> {
        let (Sender { address, nonce }, min_height) = (sender, self.min_height());
        let request = requests::GetNonce {
            sender: address,
            nonce,
            min_height,
            proof: true,
        };
        let reply: NonceReply = node.call("get_nonce", request).await?;
        let entry = (Key::nonces(&sender), reply.page.map(|page| page.0.to_vec()));
        let header = self
            .check_entry(
                node,
                "record of nonces",
                entry,
                &reply.proof,
                min_height,
                reply.height,
            )
            .await?;
        let spent = reply.page.is_some_and(|page| NoncePage(page.0).has(nonce));
        ensure_honest(
            (spent, header.time_ms) == (reply.spent, reply.time_ms),
            "what it said of a nonce is not what it proved",
        )?;
        Ok(reply)
    }

    async fn check_entry<'a>(
        &self,
        node: &Node,
        what: &str,
        (key, value): (Key, Option<Vec<u8>>),
        proof: &'a Option<Proof>,
        floor: Option<Height>,
        height: Height,
    ) -> Answer<&'a Header> {
        let proof = proof.as_ref().ok_or_else(|| lie("it withheld a proof"))?;
        let header = &proof.block.header;
        ensure_honest(
            header.height == height && Some(height) >= floor,
            "it passed off old state as newer",
        )?;
        let holds = proof
            .state
            .proves(&header.state_root, &key.path(), value.as_deref());
        ensure_honest(
            holds,
            &format!("the {what} that it gave is not in the state of block {height}"),
        )?;
        self.verify_certified(node, &proof.block).await?;
        Ok(header)
    }
}
