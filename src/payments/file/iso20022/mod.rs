//! Reads pain.001, pacs.008 and pacs.009: strictly where money moves, and leniently elsewhere.

mod fields;
mod payment;
mod sums;
mod walk;

use std::{collections::HashMap, mem, sync::Arc};

use fields::Fields;
use sums::Sum;
pub(super) use walk::declared_encoding;
use walk::{Visitor, walk};

use super::{FileReader, MAX_ROWS, Row, Table, repeated_references};
use crate::{
    ledger::Nonce,
    payments::{Payment, Problem},
    xml::NOT_PROVIDED,
};

/// An ISO 20022 message of payments, as far as an answer must repeat it.
#[derive(Clone, Debug, Default)]
pub struct Message {
    /// Such as `pain.001.001.03`.
    pub(in crate::payments) name: String,
    pub(in crate::payments) id: String,
    /// Of each payment, in order.
    pub(in crate::payments) payments: Vec<Ids>,
    /// If the file was refused as it was read, the payments that could be read, by their numbers.
    pub(in crate::payments) unchecked: Option<HashMap<usize, Payment>>,
}

#[derive(Clone, Debug)]
pub(in crate::payments) struct Ids {
    /// The `PmtInfId` of a pain.001.
    pub group: Arc<str>,
    pub uetr: Box<str>,
    pub end_to_end: Box<str>,
    pub instruction: Box<str>,
    pub transaction: Box<str>,
    /// Which is its reference, if any can be.
    chosen: Option<IdKind>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::payments) enum IdKind {
    Uetr,
    EndToEnd,
    Instruction,
    Transaction,
}

impl IdKind {
    /// In the order in which they are preferred.
    pub const ALL: [Self; 4] = [
        Self::Uetr,
        Self::EndToEnd,
        Self::Instruction,
        Self::Transaction,
    ];
}

impl Ids {
    /// Empty if the payment has no such id.
    pub fn get(&self, kind: IdKind) -> &str {
        let id = match kind {
            IdKind::Uetr => &self.uetr,
            IdKind::EndToEnd => &self.end_to_end,
            IdKind::Instruction => &self.instruction,
            IdKind::Transaction => &self.transaction,
        };
        if id.eq_ignore_ascii_case(NOT_PROVIDED) {
            ""
        } else {
            id
        }
    }

    pub fn reference(&self) -> Option<&str> {
        Some(self.get(self.chosen?))
    }
}

impl Message {
    pub(in crate::payments) fn is_pain(&self) -> bool {
        self.name.starts_with("pain")
    }

    /// A payment's identity is its UETR, or else the first of its ids that no other payment has. The
    /// message's own id is no part of it, since a file that is exported again has a new one.
    fn choose_references(&mut self) {
        for kind in IdKind::ALL {
            let mut counts = HashMap::<_, usize>::new();
            if self.payments.iter().all(|ids| ids.chosen.is_some()) {
                return;
            }
            for ids in &self.payments {
                *counts
                    .entry(Nonce::normal_reference(ids.get(kind)))
                    .or_default() += 1;
            }
            let fits = |ids: &Ids| {
                let id = Nonce::normal_reference(ids.get(kind));
                // A UETR that repeats is a payment that does, and is refused as that.
                !id.is_empty() && (kind == IdKind::Uetr || counts[id] == 1)
            };
            let fitting = Vec::from_iter(self.payments.iter().map(fits));
            for (ids, _) in self
                .payments
                .iter_mut()
                .zip(fitting)
                .filter(|(_, fits)| *fits)
            {
                ids.chosen.get_or_insert(kind);
            }
        }
    }
}

/// The message's header, or one `PmtInf`, and what has been counted within it.
#[derive(Default)]
struct Scope {
    fields: Fields,
    sum: Sum,
}

struct Reading<'a> {
    reader: &'a FileReader<'a>,
    message: Message,
    header: Scope,
    group: Scope,
    payment: Fields,
    rows: Vec<Result<Row, Problem>>,
    problems: Vec<Problem>,
}

impl Visitor for Reading<'_> {
    fn begin(&mut self, name: &str) -> Result<(), String> {
        let kind = match name.get(..8).unwrap_or(name) {
            "pain.001" if matches!(name, "pain.001.001.03" | "pain.001.001.09") => "",
            "pacs.008" | "pacs.009" if name[8..].starts_with(".001.") && name.len() == 15 => "",
            "pain.001" => "a version that is not read; export pain.001.001.03 or .09",
            "pain.008" | "pacs.003" => "a direct debit, and only credit transfers are paid",
            "pain.002" | "pacs.002" => "a status report, and no payment file",
            "camt.052" | "camt.053" | "camt.054" => "a statement, and no payment file",
            _ => "and not pain.001, pacs.008 or pacs.009",
        };
        if !kind.is_empty() {
            return Err(format!("it is {name:.30}, {kind}"));
        }
        self.message.name = name.into();
        Ok(())
    }

    fn end(&mut self, path: &str, text: &str) -> Result<(), String> {
        let payment_path = if self.message.is_pain() {
            "/PmtInf/CdtTrfTxInf"
        } else {
            "/CdtTrfTxInf"
        };
        let (scope, rest) = match (
            path.strip_prefix(payment_path),
            path.strip_prefix("/GrpHdr/"),
            path.strip_prefix("/PmtInf/"),
        ) {
            (Some(""), ..) => return self.end_payment(),
            (Some(rest), ..) if rest.starts_with('/') => {
                return self.payment.set(&rest[1..], text).map(drop);
            }
            _ if path.ends_with("/CdtTrfTxInf") => {
                return Err("a payment stands where none belongs".into());
            }
            (_, Some(rest), _) => (&mut self.header, rest),
            (.., Some(rest)) => (&mut self.group, rest),
            _ if path == "/PmtInf" => {
                let Scope { fields, sum } = mem::take(&mut self.group);
                self.problems
                    .extend(sum.check(&fields, &format!("the group {:.40?}", fields.id)));
                return Ok(());
            }
            _ => return Ok(()),
        };
        if scope.fields.set(rest, text)? && scope.sum.count > 0 {
            return Err(format!(
                "{rest} comes after payments that it should have come before"
            ));
        }
        Ok(())
    }
}

impl Reading<'_> {
    fn end_payment(&mut self) -> Result<(), String> {
        if self.rows.len() == MAX_ROWS {
            return Err(format!("it has over {MAX_ROWS} payments; split it"));
        }
        let fields = mem::take(&mut self.payment);
        self.header.sum.add(&fields.amount);
        self.group.sum.add(&fields.amount);
        let is_pain = self.message.is_pain();
        let shared = if is_pain {
            &self.group.fields
        } else {
            &self.header.fields
        };
        let row = payment::row(self.reader, self.rows.len() + 1, &fields, shared, is_pain);
        self.rows.push(row);
        let last_group = self.message.payments.last().map(|ids| ids.group.clone());
        self.message.payments.push(Ids {
            group: last_group
                .filter(|group| **group == self.group.fields.id)
                .unwrap_or_else(|| self.group.fields.id.as_str().into()),
            uetr: fields.uetr.to_lowercase().into(),
            end_to_end: fields.end_to_end_id.into(),
            instruction: fields.instruction_id.into(),
            transaction: fields.transaction_id.into(),
            chosen: None,
        });
        Ok(())
    }
}

fn with_reference(mut row: Row, ids: &Ids) -> Result<Row, Problem> {
    let cause = "it has no UETR, and no EndToEndId or InstrId that is its alone, so a second run could not tell it from the others";
    let reference = ids
        .reference()
        .ok_or_else(|| Problem::coded("AM05", cause))?;
    let others = IdKind::ALL
        .into_iter()
        .map(|kind| ids.get(kind))
        .filter(|id| !id.is_empty() && *id != reference);
    row.conditions.other_ids = others.map(Into::into).collect();
    if let Some(mut details) = row
        .payment
        .details()
        .cloned()
        .filter(|_| ids.get(IdKind::EndToEnd) != reference)
    {
        details.end_to_end_id = ids.get(IdKind::EndToEnd).into();
        row.payment = row.payment.with_details(details);
    }
    row.payment = row.payment.with_reference(reference)?;
    Ok(row)
}

/// `message` is given once the file has been read to its end, whatever is wrong with its payments.
pub(super) fn read(
    reader: &FileReader,
    text: &str,
    message: &mut Option<Message>,
) -> Result<Table, Vec<Problem>> {
    let (header, group, payment, rows, problems) = Default::default();
    let mut reading = Reading {
        reader,
        message: Message::default(),
        header,
        group,
        payment,
        rows,
        problems,
    };
    walk(text, &mut reading).map_err(|cause| vec![Problem::coded("FF01", cause)])?;
    let Reading {
        header,
        mut problems,
        ..
    } = reading;
    let message = message.insert(reading.message);
    message.id.clone_from(&header.fields.id);
    message.choose_references();

    problems.extend(header.sum.check(&header.fields, "the message"));
    if header.fields.count.is_empty() || header.sum.count == 0 {
        problems.push(Problem::coded(
            "AM18",
            "it lacks its NbOfTxs, or has no payments",
        ));
    }
    let mut rows = Vec::with_capacity(reading.rows.len());
    for (index, (row, ids)) in reading.rows.into_iter().zip(&message.payments).enumerate() {
        match row.and_then(|row| with_reference(row, ids)) {
            Ok(row) => rows.push(row),
            Err(problem) => problems.push(problem.at(index + 1)),
        }
    }
    problems.extend(repeated_references(&rows));
    problems.sort_by_key(|problem| problem.row);
    if !problems.is_empty() {
        let readable = rows.into_iter().map(|row| (row.number, row.payment));
        message.unchecked = Some(readable.collect());
        return Err(problems);
    }
    Ok(Table {
        rows,
        ignored_columns: Vec::new(),
        message: None,
    })
}
