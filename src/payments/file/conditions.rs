//! Reads the columns that say who is to pay, when, or in what. Nothing is paid by them, but to pay
//! a row against them would be to misread it.

use jiff::{Timestamp, civil::Time, tz::TimeZone};

use super::names::{Names, Need};
use crate::{
    amounts::Assets,
    ledger::{Address, AssetCode},
    payments::{
        dates::{self, When},
        rewriting::plain,
    },
    words,
};

/// Headings, in lower case and with nothing but their letters.
const PAYER_HEADINGS: &str = "from fromaccount fromaddress accountfrom payfrom paidfrom payer \
    payeraccount payeraddress sender senderaccount senderaddress source sourceaccount \
    sourceaddress debtor debtoraccount debitaccount originator orderingaccount";
const DATE_HEADINGS: &str = "executiondate requestedexecutiondate reqdexctndt execdate \
    executeon executeat executiontime dateofexecution valuedate paymentdate paydate payon payat \
    settlementdate scheduleddate scheduledfor scheduledat transferdate senddate sendon \
    effectivedate notbefore";
const CURRENCY_HEADINGS: &str = "currency currencycode ccy";

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Payer,
    Date,
    Currency,
}

impl Kind {
    pub fn of(heading: &str) -> Option<Self> {
        let letters = plain(heading).replace(|c: char| !c.is_alphabetic(), "");
        let kinds = [
            (Self::Payer, PAYER_HEADINGS),
            (Self::Date, DATE_HEADINGS),
            (Self::Currency, CURRENCY_HEADINGS),
        ];
        let is_it = |(_, headings): &(Self, &str)| headings.split(' ').any(|name| name == letters);
        kinds.into_iter().find(is_it).map(|(kind, _)| kind)
    }
}

/// What a row says of who pays it, when, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::payments) struct Conditions {
    pub(super) payer: Option<Address>,
    pub details: Need,
    /// Its other ids, one of which may have been its reference in an earlier export.
    pub other_ids: Vec<String>,
    /// The latest instant that its date could mean.
    pub(super) not_before_ms: u64,
}

impl Conditions {
    /// Takes in one cell that is not empty, and says whether it meant anything.
    pub(super) fn read(
        &mut self,
        kind: Kind,
        cell: &str,
        (assets, asset): (&Assets, AssetCode),
        names: Names,
    ) -> Result<bool, String> {
        match kind {
            Kind::Payer => {
                // A name or a bank's number may be no account of this ledger.
                let Some(payer) = names.find(cell)? else {
                    return Ok(false);
                };
                if self
                    .payer
                    .replace(payer)
                    .is_some_and(|other| other != payer)
                {
                    return Err("the row names a second account to pay from".into());
                }
            }
            Kind::Date => self.read_date(cell)?,
            Kind::Currency => match assets.named(cell) {
                Ok(other) if other.code != asset => {
                    return Err(format!("{} is not the row's asset, {asset}", other.code));
                }
                named => return Ok(named.is_ok()),
            },
        }
        Ok(true)
    }

    pub(super) fn read_date(&mut self, text: &str) -> Result<(), String> {
        let time_ms = latest_reading(text).ok_or_else(|| {
            format!(
                "{text:.40?} is not a date such as 2026-01-31, so the payment may not be due; mend \
                 it, or remove the column to pay now"
            )
        })?;
        self.not_before_ms = self.not_before_ms.max(time_ms);
        Ok(())
    }

    /// Refuses a row that is another account's to pay.
    pub fn check_payer(&self, from: Address) -> Result<(), String> {
        match self.payer {
            Some(payer) if payer != from => Err(format!(
                "it is to be paid from {payer}, and this run pays from {from}; give each paying \
                 account a file of its own"
            )),
            _ => Ok(()),
        }
    }

    /// Refuses a row that may not be due.
    pub fn check_date(&self, now_ms: u64) -> Result<(), String> {
        if self.not_before_ms <= now_ms {
            return Ok(());
        }
        Err(format!(
            "its execution date reads as {}, which is in the future, and a payment is made at \
             once; pay the row then, or if an earlier time is meant write that as YYYY-MM-DD, or \
             with its zone as YYYY-MM-DDT00:00+11:00",
            words::time(self.not_before_ms)
        ))
    }
}

/// In UTC, unless the cell gives an offset.
fn latest_reading(cell: &str) -> Option<u64> {
    let instant = cell.parse::<Timestamp>().ok().or_else(|| {
        let text = plain(cell);
        let (date, time) = dates::split_time(&text);
        let days = dates::readings(date)
            .into_iter()
            .filter_map(|when| match when {
                When::Day(day) => Some(day),
                When::Month(..) | When::Anniversary(..) => None,
            });
        let day = days
            .max()
            .or(dates::from_serial(date))
            .or(date.parse().ok())?;
        let moment = day.to_datetime(time.unwrap_or(Time::midnight()));
        TimeZone::UTC.to_timestamp(moment).ok()
    })?;
    Some(u64::try_from(instant.as_millisecond()).unwrap_or(0))
}
