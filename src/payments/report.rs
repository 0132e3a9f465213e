//! Answers an ISO 20022 file with pain.002 or pacs.002: a status and a reason for each payment.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use super::{
    Batch, Error, Message, Payer, Problem, RowResult, RowStatus,
    error::{Code, NARRATIVE},
    file::{IdKind, Ids},
};
use crate::{
    api::{Entry, MAX_BATCH},
    clock::now_ms,
    crypto::Hash,
    ledger::{QueueStatus, Reason},
    words,
    xml::{Document, NOT_PROVIDED, is_uetr, start_of},
};

const SETTLED: &str = "ACSC";
const PENDING: &str = "PDNG";
const REJECTED: &str = "RJCT";
/// Checked, and not sent.
const VALID: &str = "ACTC";

#[derive(Clone)]
struct Verdict {
    status: &'static str,
    reason: Option<(Code, String)>,
}

impl Verdict {
    fn because(status: &'static str, code: Code, text: impl Into<String>) -> Self {
        Self {
            status,
            reason: Some((code, text.into())),
        }
    }

    fn of(result: &RowResult, is_dry_run: bool) -> Self {
        let message = result.message.clone().unwrap_or_default();
        match result.status {
            RowStatus::Paid | RowStatus::AlreadyPaid => Self {
                status: SETTLED,
                reason: None,
            },
            RowStatus::Unpaid if is_dry_run => Self {
                status: VALID,
                reason: None,
            },
            RowStatus::Unpaid => Self::because(PENDING, NARRATIVE, "it has not been sent yet"),
            RowStatus::Queued => Self::because(PENDING, "AM04", "it waits in the payer's queue"),
            RowStatus::Unknown => {
                Self::because(PENDING, NARRATIVE, "it was sent, and may still pay")
            }
            RowStatus::Conflict => Self::because(REJECTED, "AM05", message),
            RowStatus::Failed if result.is_cancelled => Self::because(REJECTED, "DS02", message),
            RowStatus::Failed
                if result
                    .queued
                    .as_ref()
                    .is_some_and(|queued| queued.status == QueueStatus::Lapsed) =>
            {
                Self::because(REJECTED, "ED05", message)
            }
            RowStatus::Failed => {
                Self::because(REJECTED, result.reason.map_or(NARRATIVE, code_of), message)
            }
        }
    }
}

fn code_of(reason: Reason) -> Code {
    match reason {
        Reason::InsufficientFunds => "AM04",
        Reason::UnknownRecipient => "AC03",
        Reason::UnknownSender => "AC02",
        Reason::Frozen | Reason::Blocked => "AC06",
        Reason::Unauthorized | Reason::BadSignature => "AG01",
        Reason::UnknownAsset => "AM03",
        Reason::ZeroAmount => "AM01",
        Reason::NonceUsed => "AM05",
        Reason::Expired | Reason::DeadlinePassed => "TM01",
        _ => NARRATIVE,
    }
}

/// What an earlier run has sent for a payment of a refused file.
enum Sent {
    UnderItsReference(Box<Entry>),
    UnderAnotherId,
}

async fn find_sent(page: &[Ids], payer: &Payer, batch: &Batch) -> Result<Vec<Option<Sent>>, Error> {
    let mut found = Vec::from_iter(page.iter().map(|_| None));
    for kind in IdKind::ALL {
        let ids = page.iter().map(|ids| ids.get(kind)).enumerate();
        let (places, ids): (Vec<_>, Vec<_>) = ids.filter(|(_, id)| !id.is_empty()).unzip();
        let earlier = batch.earlier(&payer.client, payer.address, &ids).await?;
        for ((place, id), entry) in places.into_iter().zip(ids).zip(earlier) {
            let Some(entry) = entry else { continue };
            if page[place].reference() == Some(id) {
                found[place] = Some(Sent::UnderItsReference(entry.into()));
            } else {
                found[place].get_or_insert(Sent::UnderAnotherId);
            }
        }
    }
    Ok(found)
}

impl Sent {
    /// Settled only if it is shown to be this payment, and rejected only if it is shown not to be.
    fn verdict(
        self,
        number: usize,
        problem: Option<&Problem>,
        message: &Message,
        payer: &Payer,
    ) -> Verdict {
        let doubt = || {
            Verdict::because(
                PENDING,
                NARRATIVE,
                "an earlier run may have paid it; mend the file, and run it again",
            )
        };
        let Self::UnderItsReference(entry) = self else {
            return doubt();
        };
        let is_this_payment = match message
            .unchecked
            .as_ref()
            .map(|readable| readable.get(&number))
        {
            Some(None) => return doubt(),
            Some(Some(payment)) => {
                payment.is_made_by(payer.address, &entry)
                    && payer.has_same_customers(payment, &entry) != Some(false)
            }
            // Planning has compared every row, and has listed those that conflict.
            None => true,
        };
        if !is_this_payment || problem.is_some_and(|problem| problem.code == "AM05") {
            Verdict::because(
                REJECTED,
                "AM05",
                "another payment of this batch has its reference",
            )
        } else if entry.is_waiting() {
            Verdict::because(PENDING, "AM04", "an earlier run has queued it")
        } else {
            Verdict::because(SETTLED, NARRATIVE, "an earlier run has paid it")
        }
    }
}

/// What became of each payment of a [`Message`].
pub struct StatusReport<'a> {
    message: &'a Message,
    verdicts: Vec<Verdict>,
    /// Why the file was refused as a whole.
    refusal: Option<(Code, String)>,
}

impl<'a> StatusReport<'a> {
    /// `results` are of a run of all the message's rows.
    pub fn of_run(message: &'a Message, results: &[RowResult], is_dry_run: bool) -> Self {
        let verdicts = results.iter().map(|result| Verdict::of(result, is_dry_run));
        Self {
            message,
            verdicts: verdicts.collect(),
            refusal: None,
        }
    }

    /// For a file that was refused with this error, or `None` if the error is no verdict on it. The
    /// chain is asked, since a payment that an earlier run has made must never be called rejected.
    pub async fn of_refusal(
        message: &'a Message,
        error: &Error,
        payer: &Payer,
        batch: &Batch,
    ) -> Result<Option<Self>, Error> {
        let mut problems: &[Problem] = &[];
        let refusal = match error {
            Error::Rows(all) => {
                problems = all;
                let of_file = all.iter().find(|problem| problem.row.is_none());
                of_file.map_or(
                    (NARRATIVE, "another payment of the file is refused".into()),
                    |one| (one.code, one.cause.clone()),
                )
            }
            Error::InsufficientFunds(cause) => ("AM04", cause.clone()),
            Error::NotSent {
                cause: crate::client::Error::Refused { reason, message },
                ..
            } => (code_of(*reason), message.clone()),
            _ => return Ok(None),
        };
        let of_rows: HashMap<_, _> = problems
            .iter()
            .filter_map(|problem| Some((problem.row? - 1, problem)))
            .collect();
        let mut verdicts = Vec::new();
        for page in message.payments.chunks(MAX_BATCH) {
            for sent in find_sent(page, payer, batch).await? {
                let problem = of_rows.get(&verdicts.len()).copied();
                let number = verdicts.len() + 1;
                verdicts.push(match (sent, problem) {
                    (Some(sent), _) => sent.verdict(number, problem, message, payer),
                    (None, Some(problem)) => {
                        Verdict::because(REJECTED, problem.code, &problem.cause)
                    }
                    (None, None) => Verdict::because(REJECTED, refusal.0, &refusal.1),
                });
            }
        }
        Ok(Some(Self {
            message,
            verdicts,
            refusal: Some(refusal),
        }))
    }

    /// Writes pain.002 for a pain.001, in the version that goes with it, and otherwise pacs.002.
    pub fn write(&self, to: impl Write) -> io::Result<()> {
        let (name, root) = match self.message.name.as_str() {
            "pain.001.001.03" => ("pain.002.001.03", "CstmrPmtStsRpt"),
            _ if self.message.is_pain() => ("pain.002.001.10", "CstmrPmtStsRpt"),
            _ => ("pacs.002.001.10", "FIToFIPmtStsRpt"),
        };
        let payments = Vec::from_iter(self.message.payments.iter().zip(&self.verdicts));
        let write_each = |xml: &mut Document<_>, some: &[(&Ids, &Verdict)]| {
            some.iter().try_for_each(|(ids, verdict)| {
                xml.within("TxInfAndSts", |xml| self.payment(xml, ids, verdict))
            })
        };
        Document::write(to, name, |xml| {
            xml.within(root, |xml| {
                xml.within("GrpHdr", |xml| {
                    xml.text(
                        "MsgId",
                        &format!(
                            "{:.32}",
                            Hash::tagged("quorate/report/1", &(&self.message.id, now_ms()))
                        ),
                    )?;
                    xml.text("CreDtTm", &words::exact_time(now_ms()))
                })?;
                xml.within("OrgnlGrpInfAndSts", |xml| self.group(xml))?;
                if !self.message.is_pain() {
                    return write_each(xml, &payments);
                }
                for group in payments.chunk_by(|a, b| a.0.group == b.0.group) {
                    xml.within("OrgnlPmtInfAndSts", |xml| {
                        xml.text("OrgnlPmtInfId", &needed_id(&group[0].0.group))?;
                        write_each(xml, group)
                    })?;
                }
                Ok(())
            })
        })
    }

    fn group(&self, xml: &mut Document<impl Write>) -> io::Result<()> {
        xml.text("OrgnlMsgId", &needed_id(&self.message.id))?;
        xml.text("OrgnlMsgNmId", &self.message.name)?;
        xml.text("OrgnlNbOfTxs", &self.message.payments.len().to_string())?;
        let first = self
            .verdicts
            .first()
            .map_or(REJECTED, |verdict| verdict.status);
        let is_uniform = self.verdicts.iter().all(|verdict| verdict.status == first);
        xml.text("GrpSts", if is_uniform { first } else { "PART" })?;
        reason(xml, self.refusal.as_ref())
    }

    fn payment(
        &self,
        xml: &mut Document<impl Write>,
        ids: &Ids,
        verdict: &Verdict,
    ) -> io::Result<()> {
        xml.text("OrgnlInstrId", &start_of(&ids.instruction, 35))?;
        xml.text("OrgnlEndToEndId", &start_of(&ids.end_to_end, 35))?;
        if !self.message.is_pain() {
            xml.text("OrgnlTxId", &start_of(&ids.transaction, 35))?;
        }
        if is_uetr(&ids.uetr) && self.message.name != "pain.001.001.03" {
            xml.text("OrgnlUETR", &ids.uetr)?;
        }
        xml.text("TxSts", verdict.status)?;
        reason(xml, verdict.reason.as_ref())
    }
}

fn needed_id(id: &str) -> String {
    start_of(if id.is_empty() { NOT_PROVIDED } else { id }, 35)
}

fn reason(xml: &mut Document<impl Write>, reason: Option<&(Code, String)>) -> io::Result<()> {
    let Some((code, text)) = reason else {
        return Ok(());
    };
    xml.within("StsRsnInf", |xml| {
        xml.text("Rsn/Cd", code)?;
        let characters = Vec::from_iter(start_of(text, 420).chars());
        characters
            .chunks(105)
            .try_for_each(|piece| xml.text("AddtlInf", &String::from_iter(piece)))
    })
}
