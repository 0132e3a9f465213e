//! Writes a verified statement as camt.053, with one `Stmt` for each asset.

use std::{
    io::{self, Write},
    ops::Range,
};

use super::{AddressBook, Error, as_iban};
use crate::{
    amounts::Assets,
    chain::{Period, PeriodBalance},
    client::{Booking, Details},
    clock::now_ms,
    crypto::Hash,
    ledger::{Address, AssetCode, Directory, Units},
    words,
    xml::{Document, NOT_PROVIDED, is_uetr, printable, start_of},
};

/// The lengths that the schemas allow.
const MAX_ACCOUNT_ID: usize = 34;
const MAX_REFERENCE: usize = 35;
const MAX_TEXT: usize = 140;

/// camt.053.001.02 or camt.053.001.08.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CamtVersion {
    V2,
    V8,
}

/// What a camt.053 is made from.
#[must_use]
pub struct Camt053<'a> {
    period: &'a Period,
    times_ms: Range<u64>,
    assets: &'a Assets,
    version: CamtVersion,
    book: Option<&'a AddressBook>,
    directory: Option<&'a Directory>,
    only: Option<AssetCode>,
}

/// One side of a payment, as far as it is known.
#[derive(Default)]
struct Party {
    name: String,
    account: String,
}

impl<'a> Camt053<'a> {
    /// `period` is what a statement for `times_ms` has proved.
    pub fn new(
        period: &'a Period,
        times_ms: Range<u64>,
        assets: &'a Assets,
        version: CamtVersion,
    ) -> Self {
        Self {
            period,
            times_ms,
            assets,
            version,
            book: None,
            directory: None,
            only: None,
        }
    }

    /// Calls accounts by these IBANs and names.
    pub fn addresses(self, book: &'a AddressBook) -> Self {
        Self {
            book: Some(book),
            ..self
        }
    }

    /// Calls accounts by these names, where the address book has none.
    pub fn directory(self, directory: &'a Directory) -> Self {
        Self {
            directory: Some(directory),
            ..self
        }
    }

    /// Leaves all other assets out.
    pub fn only(self, asset: AssetCode) -> Self {
        Self {
            only: Some(asset),
            ..self
        }
    }

    /// `bookings` gives all of the period's, in order, and is called once for each asset. An amount or
    /// a currency that the schema cannot hold is an error, and nothing is rounded.
    pub fn write<I>(
        &self,
        to: impl Write,
        mut bookings: impl FnMut() -> io::Result<I>,
    ) -> Result<(), Error>
    where
        I: Iterator<Item = io::Result<Booking>>,
    {
        let mut balances = self.period.balances.clone();
        balances.retain(|balance| self.only.is_none_or(|only| only == balance.asset));
        if balances.is_empty() {
            let never_held = || {
                Error::Invalid(
                    "the account has never held anything; name the statement's --asset".into(),
                )
            };
            let (asset, none) = (self.only.ok_or_else(never_held)?, Units(0));
            balances.push(PeriodBalance {
                asset,
                opening: none,
                closing: none,
                held: none,
            });
        }
        let name = match self.version {
            CamtVersion::V2 => "camt.053.001.02",
            CamtVersion::V8 => "camt.053.001.08",
        };
        let written = Document::write(to, name, |xml| {
            xml.within("BkToCstmrStmt", |xml| {
                xml.within("GrpHdr", |xml| {
                    xml.text("MsgId", &self.id(self.only))?;
                    xml.text("CreDtTm", &words::exact_time(now_ms()))
                })?;
                for balance in &balances {
                    xml.within("Stmt", |xml| self.statement(xml, balance, bookings()?))?;
                }
                Ok(())
            })
        });
        written.map_err(|error| error.downcast().unwrap_or_else(Error::Io))
    }

    fn is_closed(&self) -> bool {
        self.period.reaches(self.times_ms.end)
    }

    /// Its last instant.
    fn end_ms(&self) -> u64 {
        if self.is_closed() {
            self.times_ms.end - 1
        } else {
            self.period.time_ms.max(self.times_ms.start)
        }
    }

    /// The same whenever the same period is exported, so that an importer knows a repeat.
    fn id(&self, asset: Option<AssetCode>) -> String {
        let what = (
            self.period.address,
            self.times_ms.start,
            self.end_ms(),
            asset,
        );
        format!("{:.32}", Hash::tagged("quorate/camt/1", &what))
    }

    fn amount(
        &self,
        xml: &mut Document<impl Write>,
        asset: AssetCode,
        units: Units,
    ) -> io::Result<()> {
        let refuse = |cause: String| Err(io::Error::other(Error::Invalid(cause)));
        let code = asset.as_str();
        if code.len() != 3 || !code.bytes().all(|byte| byte.is_ascii_uppercase()) {
            return refuse(format!(
                "camt.053 cannot hold {code}, since a currency is three capitals; choose another with --asset"
            ));
        }
        let exact = self.assets.amount(asset, units);
        let (whole, fraction) = exact.split_once('.').unwrap_or((&exact, ""));
        let needed = fraction.trim_end_matches('0').len();
        if needed > 5 || whole.len() + needed > 18 {
            return refuse(format!(
                "camt.053 cannot hold {exact} {code}: it has room for 18 digits and 5 decimals, and nothing is rounded"
            ));
        }
        let kept = &fraction[..fraction.len().min(5).min(18 - whole.len())];
        xml.amount("Amt", code, format!("{whole}.{kept}").trim_end_matches('.'))
    }

    fn statement(
        &self,
        xml: &mut Document<impl Write>,
        balance: &PeriodBalance,
        bookings: impl Iterator<Item = io::Result<Booking>>,
    ) -> io::Result<()> {
        let (asset, address) = (balance.asset, self.period.address);
        let [start, end] = [self.times_ms.start, self.end_ms()].map(words::exact_time);
        xml.text("Id", &self.id(Some(asset)))?;
        xml.text("CreDtTm", &words::exact_time(now_ms()))?;
        xml.within("FrToDt", |xml| {
            xml.text("FrDtTm", &start)?;
            xml.text("ToDtTm", &end)
        })?;
        xml.within("Acct", |xml| {
            account(xml, &self.party(address).account)?;
            xml.text("Ccy", asset.as_str())?;
            xml.text("Nm", &address.to_string())
        })?;
        for (code, units, time) in [
            ("OPBD", balance.opening, &start),
            ("CLBD", balance.closing, &end),
        ] {
            xml.within("Bal", |xml| {
                xml.text("Tp/CdOrPrtry/Cd", code)?;
                self.amount(xml, asset, units)?;
                xml.text("CdtDbtInd", "CRDT")?;
                xml.text("Dt/Dt", day(time))
            })?;
        }
        for booking in bookings {
            let booking = booking?;
            if booking.line.asset == asset {
                xml.within("Ntry", |xml| self.entry(xml, &booking))?;
            }
        }
        let state = if self.is_closed() {
            "closed"
        } else {
            "STILL OPEN"
        };
        let (held, height) = (self.assets.money(asset, balance.held), self.period.height);
        xml.text(
            "AddtlStmtInf",
            &format!(
                "The period is {state} at block {height}. Held beside the closing balance: {held}."
            ),
        )
    }

    fn entry(&self, xml: &mut Document<impl Write>, booking: &Booking) -> io::Result<()> {
        let (line, is_v8) = (&booking.line, self.version == CamtVersion::V8);
        let is_debit = line.delta.is_debit();
        let (side, time) = (
            if is_debit { "DBIT" } else { "CRDT" },
            words::exact_time(line.time_ms),
        );
        xml.text("NtryRef", &line.seq.to_string())?;
        self.amount(xml, line.asset, line.delta.units())?;
        xml.text("CdtDbtInd", side)?;
        xml.text(if is_v8 { "Sts/Cd" } else { "Sts" }, "BOOK")?;
        xml.text("BookgDt/Dt", day(&time))?;
        xml.text("ValDt/Dt", day(&time))?;
        xml.text("AcctSvcrRef", &format!("{:.14}-{}", line.hash, line.seq))?;
        xml.within("BkTxCd", |xml| {
            xml.within("Domn", |xml| {
                xml.text("Cd", "PMNT")?;
                xml.within("Fmly", |xml| {
                    xml.text("Cd", if is_debit { "ICDT" } else { "RCDT" })?;
                    xml.text("SubFmlyCd", "OTHR")
                })
            })?;
            xml.text("Prtry/Cd", &line.kind)
        })?;
        xml.within("NtryDtls/TxDtls", |xml| {
            let details = booking.details.clone().unwrap_or_default();
            xml.within("Refs", |xml| {
                let fits =
                    |id: &&String| (1..=MAX_REFERENCE).contains(&printable(id).chars().count());
                let id = [&details.end_to_end_id, &line.reference]
                    .into_iter()
                    .find(fits);
                xml.text("EndToEndId", id.map_or(NOT_PROVIDED, String::as_str))?;
                xml.text(
                    "UETR",
                    if is_v8 && is_uetr(&line.reference) {
                        &line.reference
                    } else {
                        ""
                    },
                )
            })?;
            if is_v8 {
                self.amount(xml, line.asset, line.delta.units())?;
                xml.text("CdtDbtInd", side)?;
            }
            self.parties(xml, line.counterparty, is_debit, &details)?;
            let texts = [&details.text, &line.memo, &line.reference];
            let text = texts.into_iter().find(|text| !text.trim().is_empty());
            if let Some(text) = text {
                xml.within("RmtInf", |xml| {
                    for part in text.lines() {
                        let characters = Vec::from_iter(printable(part).chars());
                        for piece in characters.chunks(MAX_TEXT) {
                            xml.text("Ustrd", &String::from_iter(piece))?;
                        }
                    }
                    Ok(())
                })?;
            }
            // What the other elements have no room for.
            let other = line
                .counterparty
                .map_or(String::new(), |other| format!(", counterparty {other}"));
            let all = format!(
                "Transaction {} at {time}{other}, reference {}",
                line.hash, line.reference
            );
            xml.text("AddtlTxInf", &start_of(&all, 500))
        })
    }

    /// The customers that the sealed text names, and otherwise the accounts on the ledger.
    fn parties(
        &self,
        xml: &mut Document<impl Write>,
        other: Option<Address>,
        is_debit: bool,
        details: &Details,
    ) -> io::Result<()> {
        let (own, other) = (
            self.party(self.period.address),
            other.map(|other| self.party(other)).unwrap_or_default(),
        );
        let (payer, payee) = if is_debit { (own, other) } else { (other, own) };
        xml.within("RltdPties", |xml| {
            for (role, name, id, on_ledger) in [
                ("Dbtr", &details.debtor, &details.debtor_account, &payer),
                ("Cdtr", &details.creditor, &details.creditor_account, &payee),
            ] {
                let name = if name.is_empty() {
                    &on_ledger.name
                } else {
                    name
                };
                let within = if self.version == CamtVersion::V8 {
                    "Pty/Nm"
                } else {
                    "Nm"
                };
                xml.text(&format!("{role}/{within}"), &start_of(name, MAX_TEXT))?;
                let id = if id.is_empty() {
                    &on_ledger.account
                } else {
                    id
                };
                if !id.is_empty() {
                    xml.within(&format!("{role}Acct"), |xml| account(xml, id))?;
                }
            }
            Ok(())
        })?;
        // The customers are only the payer's word, so the accounts that are proved stand beside them.
        if details.customers() == ["", ""] {
            return Ok(());
        }
        xml.within("RltdAgts", |xml| {
            xml.text("DbtrAgt/FinInstnId/Nm", &start_of(&payer.name, MAX_TEXT))?;
            xml.text("CdtrAgt/FinInstnId/Nm", &start_of(&payee.name, MAX_TEXT))
        })
    }

    fn party(&self, address: Address) -> Party {
        let in_book = self
            .book
            .into_iter()
            .flat_map(|book| book.names_of(address))
            .cloned();
        let listed = self
            .directory
            .into_iter()
            .flat_map(|directory| directory.names_of(address));
        let (ibans, names): (Vec<_>, Vec<_>) = in_book
            .chain(listed.map(ToString::to_string))
            .partition(|name| as_iban(name).is_ok());
        let fitting = names
            .iter()
            .find(|name| name.chars().count() <= MAX_ACCOUNT_ID);
        // Several IBANs at one account are a bank's customers, and none of them is the bank.
        let iban = ibans.first().filter(|_| ibans.len() == 1);
        Party {
            account: iban
                .or(fitting)
                .cloned()
                .unwrap_or_else(|| address.to_string()),
            name: names
                .first()
                .cloned()
                .unwrap_or_else(|| address.to_string()),
        }
    }
}

/// An address is longer than an account's id may be. Its first 34 characters still tell it from every other.
fn account(xml: &mut Document<impl Write>, id: &str) -> io::Result<()> {
    match as_iban(id) {
        Ok(iban) => xml.text("Id/IBAN", &iban),
        Err(_) => xml.text("Id/Othr/Id", &start_of(id, MAX_ACCOUNT_ID)),
    }
}

fn day(time: &str) -> &str {
    time.split('T').next().unwrap_or(time)
}
