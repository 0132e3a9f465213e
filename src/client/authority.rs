//! Whether a set of keys may act for a set of accounts, as the ledger would judge it now.

use serde::Serialize;

use super::{Client, Error};
use crate::{
    crypto::PublicKey,
    ledger::{Address, Reason},
};

/// How far one sender is from having authorised a transaction.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Consent {
    pub address: Address,
    /// How many of its keys must sign.
    pub threshold: u8,
    /// Its keys that have signed.
    pub signed: Vec<PublicKey>,
    /// Its other keys.
    pub unsigned: Vec<PublicKey>,
    #[serde(skip)]
    stopped: Option<Reason>,
}

impl Consent {
    /// How many more of its keys must sign.
    pub fn missing(&self) -> usize {
        usize::from(self.threshold).saturating_sub(self.signed.len())
    }
}

/// What some keys amount to for the senders of a transaction.
#[derive(Clone, Debug, Default)]
pub(crate) struct Authority {
    /// For each sender that has an account, in order.
    pub consents: Vec<Consent>,
    pub unknown_senders: Vec<Address>,
    /// The keys that belong to no sender.
    pub stray_keys: Vec<PublicKey>,
}

impl Authority {
    /// For an objection to a recovery, which a blocked account may send.
    pub fn overlook_blocks(&mut self) {
        for consent in &mut self.consents {
            consent.stopped.take_if(|reason| *reason == Reason::Blocked);
        }
    }

    /// Gives the reason for which the ledger would reject a transaction with these signatures.
    pub fn check(&self) -> Result<(), Error> {
        let refuse = |reason, message| Err(Error::Refused { reason, message });
        if let Some(address) = self.unknown_senders.first() {
            let message = format!("{address} has no account; a registrar must open it first");
            return refuse(Reason::UnknownSender, message);
        }
        for consent in &self.consents {
            let address = consent.address;
            match consent.stopped {
                Some(Reason::Blocked) => {
                    let message = format!("the account {address} is blocked by its servicer");
                    return refuse(Reason::Blocked, message);
                }
                Some(reason) => return refuse(reason, format!("the account {address} is frozen")),
                None => {}
            }
            if consent.missing() > 0 {
                let (needed, given) = (consent.threshold, consent.signed.len());
                let all = given + consent.unsigned.len();
                let message =
                    format!("{address} needs {needed} of its {all} keys to sign, and {given} did");
                return refuse(Reason::Unauthorized, message);
            }
        }
        if let Some(key) = self.stray_keys.first() {
            let message = format!("the key {key} belongs to no sender");
            return refuse(Reason::Unauthorized, message);
        }
        Ok(())
    }
}

impl Client {
    /// Holds the keys that sign against the senders' accounts.
    pub(crate) async fn authority(
        &self,
        senders: &[Address],
        keys: &[PublicKey],
    ) -> Result<Authority, Error> {
        let mut authority = Authority {
            stray_keys: keys.into(),
            ..Authority::default()
        };
        for &address in senders {
            let Some(account) = self.account(address).await?.account else {
                authority.unknown_senders.push(address);
                continue;
            };
            authority
                .stray_keys
                .retain(|key| !account.keys.contains(key));
            let (signed, unsigned) = account.keys.iter().partition(|key| keys.contains(key));
            let stopped = if self.has_version_2().await? {
                self.customer(address).await?.value.stopped
            } else {
                account.frozen.then_some(Reason::Frozen)
            };
            authority.consents.push(Consent {
                address,
                threshold: account.threshold,
                signed,
                unsigned,
                stopped,
            });
        }
        Ok(authority)
    }
}
