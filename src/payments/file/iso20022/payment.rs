//! Makes a row of one credit transfer.

use super::{
    fields::{Fields, first},
    sums::plain,
};
use crate::{
    books::as_iban,
    client::Details,
    ledger::Address,
    payments::{
        Problem,
        file::{
            FileReader, Row,
            amount::{self, DecimalMark, Style},
            names::Creditor,
        },
    },
};

/// Its reference is chosen once all payments are known. `shared` is of its group or its message.
pub(super) fn row(
    reader: &FileReader,
    number: usize,
    own: &Fields,
    shared: &Fields,
    is_pain: bool,
) -> Result<Row, Problem> {
    if !matches!(shared.method.as_str(), "" | "TRF" | "TRA") {
        return Err(Problem::coded(
            "AG03",
            format!(
                "its PmtMtd is {:.10}, and only transfers are paid",
                shared.method
            ),
        ));
    }
    if !own.equivalent.is_empty() {
        return Err(Problem::coded(
            "AM12",
            "it has an EqvtAmt, and no currency is converted",
        ));
    }
    if own.currency.is_empty() {
        return Err(Problem::coded("AM03", "it has no amount with a Ccy"));
    }
    let asset = reader.asset_named(&own.currency)?;
    let style = Style {
        mark: Some(DecimalMark::Point),
        is_plain: true,
    };
    let not_a_number = || {
        format!(
            "the amount {:.40?} is not a number such as 12.50",
            own.amount
        )
    };
    let units = plain(&own.amount)
        .ok_or_else(not_a_number)
        .and_then(|plain| amount::read(&plain, asset.decimals, style));
    let units = units.map_err(|cause| Problem::coded("AM12", cause))?;

    let mut details = Details::new(&own.text);
    details.debtor = first([&own.debtor, &shared.debtor, &own.debtor_bic]).into();
    details.debtor_account = first([&own.debtor_account, &shared.debtor_account]).into();
    details.creditor = first([&own.creditor, &own.creditor_bic]).into();
    details.creditor_account = first([
        &own.creditor_iban,
        &own.creditor_account,
        &own.creditor_proxy,
    ])
    .into();
    if !own.creditor_iban.is_empty() {
        as_iban(&own.creditor_iban).map_err(|cause| Problem::coded("AC01", cause))?;
    }
    let payer = payer(reader, &details.debtor_account, own, shared, is_pain)
        .map_err(|cause| Problem::coded("AC02", cause))?;
    let account = account(reader, &details, own).map_err(|cause| Problem::coded("AC03", cause))?;
    let payee = reader.names.payee(Creditor {
        account,
        name: &details.creditor,
        bank: &own.creditor_agent,
    })?;
    let mut row = payee.row(number, (asset.code, units), "-", details.clone())?;
    row.conditions.payer = payer;
    let date = first([&own.date, &shared.date]);
    if !date.is_empty() {
        row.conditions
            .read_date(&instant(date))
            .map_err(|cause| Problem::coded("DT01", cause))?;
    }
    Ok(row)
}

/// The first of the creditor's names that is known. In a pacs.009 the creditor is itself a bank.
fn account<'a>(
    reader: &FileReader,
    details: &'a Details,
    own: &'a Fields,
) -> Result<&'a str, String> {
    for name in [&details.creditor_account, &own.creditor_proxy] {
        if reader.names.find(name)?.is_some() {
            return Ok(name);
        }
    }
    let bank = reader.names.bank(&own.creditor_bic)?;
    Ok(bank.map_or(&details.creditor_account, |(name, _)| name))
}

/// The account that must pay it, if the file says.
fn payer(
    reader: &FileReader,
    account: &str,
    own: &Fields,
    shared: &Fields,
    is_pain: bool,
) -> Result<Option<Address>, String> {
    let bank = |bic| Ok::<_, String>(reader.names.bank(bic)?.map(|(_, address)| address));
    if let Some(debtor) = reader.names.find(account)?.or(bank(&own.debtor_bic)?) {
        return Ok(Some(debtor));
    }
    // A company may pay from an account of its own, whichever bank its software names.
    if is_pain
        && !reader
            .payer
            .is_some_and(|payer| reader.names.is_listed(payer))
    {
        return Ok(None);
    }
    let instructing = bank(first([&own.instructing_agent, &shared.instructing_agent]))?;
    Ok(instructing.or(bank(first([&own.debtor_agent, &shared.debtor_agent]))?))
}

/// XML lets a date have a zone and no time.
fn instant(date: &str) -> String {
    match date.split_at_checked(10) {
        Some((day, zone)) if zone.starts_with(['Z', '+', '-']) => format!("{day}T00:00:00{zone}"),
        _ => date.into(),
    }
}
