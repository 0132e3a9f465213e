//! Holds a message's counts and control sums against its payments.

use ethnum::U256;

use super::fields::Fields;
use crate::{
    ledger::Units,
    payments::{Problem, file::amount::unpadded},
};

/// A control sum adds all currencies together, to this many decimals.
const DECIMALS: u8 = 18;

/// An `xs:decimal` that is not negative, in the form that the ledger reads.
pub(super) fn plain(text: &str) -> Option<String> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction}");
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| unpadded(&format!("0{whole}.{fraction}")).into())
}

fn scaled(text: &str) -> Option<U256> {
    Some(Units::from_amount(&plain(text)?, DECIMALS).ok()?.0.into())
}

#[derive(Default)]
pub(super) struct Sum {
    pub count: usize,
    total: U256,
    /// The payment that has it is refused for that.
    has_bad_amount: bool,
}

impl Sum {
    pub fn add(&mut self, amount: &str) {
        let amount = scaled(amount);
        self.count += 1;
        self.total += amount.unwrap_or_default();
        self.has_bad_amount |= amount.is_none();
    }

    pub fn check(&self, claims: &Fields, whose: &str) -> Vec<Problem> {
        let mut problems = Vec::new();
        if !claims.count.is_empty() && claims.count.parse() != Ok(self.count) {
            let cause = format!(
                "the NbOfTxs of {whose} is {:.20}, and it has {} payments",
                claims.count, self.count
            );
            problems.push(Problem::coded("AM18", cause));
        }
        for (name, claim) in [
            ("CtrlSum", &claims.control_sum),
            ("TtlIntrBkSttlmAmt", &claims.total),
        ] {
            if !claim.is_empty() && !self.has_bad_amount && scaled(claim) != Some(self.total) {
                let total = Units(self.total.try_into().unwrap_or(u128::MAX)).to_amount(DECIMALS);
                let cause = format!(
                    "the {name} of {whose} is {claim:.40}, and its payments come to {}",
                    unpadded(&total)
                );
                problems.push(Problem::coded("AM10", cause));
            }
        }
        problems
    }
}
