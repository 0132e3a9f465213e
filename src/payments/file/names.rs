//! Finds the account that a file means by an address, a name, an IBAN or a bank's BIC.

use super::Row;
use crate::{
    books::{AddressBook, as_iban, looks_like_iban},
    client::Details,
    ledger::{Address, Alias, AssetCode, Directory, Units},
    payments::{Payment, Problem},
};

/// What becomes of a row whose payee could not read its details.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::payments) enum Need {
    /// It is refused, since the caller has asked for them to be sealed.
    #[default]
    Asked,
    /// It is paid without them.
    Optional,
    /// It is refused, since the payee is a bank that would not know whom to credit.
    Beneficiary,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Names<'a> {
    pub directory: Option<&'a Directory>,
    pub book: Option<&'a AddressBook>,
}

/// Whom a file says to pay. Any of it may be empty.
#[derive(Clone, Copy, Default)]
pub(super) struct Creditor<'a> {
    pub account: &'a str,
    pub name: &'a str,
    /// The BIC of its bank.
    pub bank: &'a str,
}

pub(super) struct Payee {
    address: Address,
    /// What the directory calls it, if it was found there.
    listed_as: Option<Alias>,
    is_bank: bool,
}

fn is_address(text: &str) -> bool {
    text.get(..3)
        .is_some_and(|start| start.eq_ignore_ascii_case("qr1"))
}

impl Names<'_> {
    fn listed(self, text: &str) -> Option<(Alias, Address)> {
        let directory = self.directory?;
        let name = text.parse().ok()?;
        directory.find(&name).map(|address| (name, address))
    }

    /// `None` if nothing has that name.
    pub fn find(self, text: &str) -> Result<Option<Address>, String> {
        if is_address(text) {
            return text.parse().map(Some).map_err(|error| format!("{error}"));
        }
        let listed = self.listed(text).map(|(_, address)| address);
        match (self.book.and_then(|book| book.find(text)), listed) {
            (Some(own), Some(listed)) if own != listed => Err(format!(
                "{text:.40?} is {own} in the address book, and {listed} in the directory; mend the book"
            )),
            (own, listed) => Ok(own.or(listed)),
        }
    }

    /// A branch that has no account of its own is reached through its bank.
    pub fn bank(self, bic: &str) -> Result<Option<(&str, Address)>, String> {
        for name in [Some(bic), bic.get(..8).filter(|_| bic.len() == 11)]
            .into_iter()
            .flatten()
        {
            if let Some(address) = self.find(name)? {
                return Ok(Some((name, address)));
            }
        }
        Ok(None)
    }

    /// Whether this is the account of a bank that has a name.
    pub fn is_listed(self, address: Address) -> bool {
        self.directory
            .is_some_and(|directory| directory.names_of(address).next().is_some())
    }

    /// The creditor's own account, and failing that its bank's.
    pub fn payee(self, creditor: Creditor) -> Result<Payee, Problem> {
        // Two people can share a name, so it counts only where no account is given.
        let own = if creditor.account.is_empty() {
            creditor.name
        } else {
            creditor.account
        };
        let is_iban = looks_like_iban(own) && !is_address(own);
        let found = self
            .find(own)
            .map_err(|cause| Problem::coded("AC03", cause))?;
        if is_iban && found.is_none() {
            as_iban(own).map_err(|cause| Problem::coded("AC01", cause))?;
        }
        let payee = |name: &str, address, is_bank| Payee {
            address,
            listed_as: self.listed(name).map(|(name, _)| name),
            is_bank,
        };
        let bank = self.bank(creditor.bank);
        if let Some(address) = found {
            let bank = bank.ok().flatten().map(|(_, bank)| bank);
            if creditor.account.is_empty() && bank.is_some_and(|bank| bank != address) {
                return Err(Problem::coded(
                    "AC03",
                    format!(
                        "it is ambiguous: {own:.50?} is known as {address}, and may be another of that name at {:.20}; give its account",
                        creditor.bank
                    ),
                ));
            }
            // A book may list a customer's IBAN under the account of its bank.
            return Ok(payee(own, address, is_iban && bank == Some(address)));
        }
        match bank.map_err(|cause| Problem::coded("RC04", cause))? {
            Some(_) if own.is_empty() => Err(Problem::coded(
                "AC03",
                "it names a bank, and nobody for that to credit",
            )),
            Some((name, address)) => Ok(payee(name, address, true)),
            None if !creditor.bank.is_empty() => Err(Problem::coded(
                "RC04",
                format!(
                    "neither {own:.50?} nor its bank {:.20?} is in the address book (--addresses) or the directory",
                    creditor.bank
                ),
            )),
            None if is_iban || self.book.is_some() => Err(Problem::coded(
                "AC03",
                format!(
                    "{own:.50?} is not in the address book (--addresses) or the directory, and no BIC names its bank"
                ),
            )),
            None => {
                let error = self
                    .directory
                    .map_or_else(|| own.parse(), |directory| directory.resolve(own))
                    .err();
                Err(Problem::coded(
                    "AC03",
                    error.map_or("it names nobody to pay".into(), |error| error.to_string()),
                ))
            }
        }
    }
}

impl Payee {
    pub fn row(
        self,
        number: usize,
        (asset, units): (AssetCode, Units),
        reference: &str,
        mut details: Details,
    ) -> Result<Row, String> {
        for account in [&mut details.creditor_account, &mut details.debtor_account] {
            if let Ok(iban) = as_iban(account) {
                *account = iban;
            }
        }
        let mut payment = Payment::new(self.address, asset, units, reference)
            .map_err(|error| error.to_string())?;
        if details != Details::default() {
            payment = payment.with_details(details);
        }
        let mut row = Row::new(number, payment);
        row.payee_name = self.listed_as;
        row.conditions.details = if self.is_bank {
            Need::Beneficiary
        } else {
            Need::Optional
        };
        Ok(row)
    }

    pub fn is_bank(&self) -> bool {
        self.is_bank
    }
}
