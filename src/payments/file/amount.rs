//! Reads an amount as spreadsheets write it, and refuses one that could be read in two ways.

use crate::ledger::{AssetCode, Units};

/// Each sign, and the currencies that use it.
const SIGNS: [(&str, &str); 4] = [
    ("€", "EUR"),
    ("£", "GBP"),
    ("$", "USD AUD CAD HKD NZD SGD"),
    ("¥", "JPY CNY"),
];

/// The character between an amount's whole part and its decimals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DecimalMark {
    /// 1,250.00
    Point,
    /// 1.250,00
    Comma,
}

impl DecimalMark {
    fn decimal(self) -> char {
        if self == Self::Point { '.' } else { ',' }
    }

    /// The amount in plain form, if it is a number under this mark.
    fn plain(self, text: &str) -> Option<String> {
        let is_digits =
            |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        let (whole, fraction) = match text.split_once(self.decimal()) {
            Some(("", fraction)) => ("0", is_digits(fraction).then(|| format!(".{fraction}"))?),
            Some((whole, fraction)) => {
                (whole, is_digits(fraction).then(|| format!(".{fraction}"))?)
            }
            None => (text, String::new()),
        };
        let Some(gap) = whole.chars().find(|c| ".,'’ \u{a0}\u{202f}".contains(*c)) else {
            return is_digits(whole).then(|| format!("{whole}{fraction}"));
        };
        let groups: Vec<_> = whole.split(gap).collect();
        let starts_well = groups[0].len() <= 3 && !whole.starts_with('0');
        let in_threes = groups[1..].iter().all(|group| group.len() == 3);
        (starts_well && in_threes && groups.iter().all(|group| is_digits(group)))
            .then(|| groups.concat() + &fraction)
    }
}

/// What is known of how a file writes its numbers.
#[derive(Clone, Copy)]
pub(super) struct Style {
    /// What the user says.
    pub mark: Option<DecimalMark>,
    /// Whether the file is in the documented form, with commas between cells and in no amount.
    pub is_plain: bool,
}

/// Whether a spreadsheet has shortened a number to the likes of `1.2E+11`.
pub(super) fn is_scientific(text: &str) -> bool {
    text.contains("E+") || text.contains("E-") || text.contains("e+") || text.contains("e-")
}

/// Whether text could be meant as a number with no more than these decimals.
pub(super) fn is_number(text: &str, decimals: u8, given: Option<DecimalMark>) -> bool {
    let marks = [DecimalMark::Point, DecimalMark::Comma].into_iter();
    marks
        .filter(|mark| given.is_none_or(|given| given == *mark))
        .filter_map(|mark| mark.plain(text))
        .any(|plain| Units::from_amount(unpadded(&plain), decimals).is_ok())
}

/// A plain number, without the zeros that change nothing.
pub(super) fn unpadded(plain: &str) -> &str {
    let plain = if plain.contains('.') {
        plain.trim_end_matches('0').trim_end_matches('.')
    } else {
        plain
    };
    let zeros = plain
        .bytes()
        .zip(plain.bytes().skip(1))
        .take_while(|(one, next)| *one == b'0' && *next != b'.');
    &plain[zeros.count()..]
}

/// The number alone, without a plus sign and without the code or sign of its own asset.
pub(super) fn bare(text: &str, asset: AssetCode) -> &str {
    let is_its = |(_, codes): &&(_, &str)| codes.split(' ').any(|code| code == asset.as_str());
    let signs = SIGNS.iter().filter(is_its).map(|(sign, _)| *sign);
    // A code that starts or ends with a digit could be part of the number.
    let code = Some(asset.as_str()).filter(|code| code.chars().all(char::is_alphabetic));
    let mut text = text.strip_prefix('+').unwrap_or(text).trim_start();
    if let Some(rest) = signs
        .chain(code)
        .find_map(|mark| text.strip_prefix(mark).or(text.strip_suffix(mark)))
    {
        text = rest.trim();
    }
    text.strip_prefix('+')
        .or(text.strip_suffix('+'))
        .unwrap_or(text)
}

pub(super) fn read(text: &str, decimals: u8, style: Style) -> Result<Units, String> {
    let refuse = |cause: &str| Err(format!("the amount {text:.40?} {cause}"));
    let under = |mark: DecimalMark| {
        mark.plain(text)
            .filter(|_| style.mark.is_none_or(|given| given == mark))
    };
    let plain = match (under(DecimalMark::Point), under(DecimalMark::Comma)) {
        (Some(point), Some(comma)) if point == comma => point,
        (Some(point), Some(_)) if style.is_plain && decimals >= 3 => point,
        (Some(_), Some(_)) if style.is_plain => {
            return refuse(&format!(
                "has more than the asset's {decimals} decimals, and nothing is rounded; if that ambiguous \
                 point separates thousands, give --decimal-mark comma"
            ));
        }
        (Some(point), Some(comma)) => {
            return refuse(&format!(
                "is ambiguous: it could be {point} or {comma}; write it without a thousands separator, or \
                 give --decimal-mark point or --decimal-mark comma"
            ));
        }
        (Some(only), None) | (None, Some(only)) => only,
        (None, None) if text.is_empty() => return Err("the amount is empty".into()),
        (None, None) if text.starts_with(['-', '(', '−']) => return refuse("is negative"),
        (None, None) if is_scientific(text) => {
            return refuse(
                "is in scientific notation, which drops digits; format the column as a number",
            );
        }
        (None, None) if style.mark.is_some() => {
            return refuse("is not a number with that --decimal-mark");
        }
        (None, None) => {
            return refuse(
                "is not a number such as 12.50; leave out any currency sign but that of its asset",
            );
        }
    };
    let plain = unpadded(&plain);
    match Units::from_amount(plain, decimals) {
        Ok(Units(0)) => refuse("is zero"),
        Ok(units) => Ok(units),
        Err(_)
            if plain
                .split_once('.')
                .is_some_and(|(_, fraction)| fraction.len() > decimals.into()) =>
        {
            refuse(&format!(
                "has more than the asset's {decimals} decimals, and nothing is rounded"
            ))
        }
        Err(_) => refuse("is too large"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNKNOWN: Style = Style {
        mark: None,
        is_plain: false,
    };
    const PLAIN: Style = Style {
        mark: None,
        is_plain: true,
    };

    #[test]
    fn every_spelling_with_one_meaning_gives_that_value() {
        for text in [
            "1250.50",
            "1250.5",
            "1250,50",
            "1,250.50",
            "1.250,50",
            "1 250,50",
            "1\u{202f}250,5",
            "1'250.50",
        ] {
            assert_eq!(read(text, 2, UNKNOWN), Ok(Units(125_050)), "{text}");
        }
        assert_eq!(read("1,250,000", 2, UNKNOWN), Ok(Units(125_000_000)));
        assert_eq!(read("0,250", 3, UNKNOWN), Ok(Units(250)));
        assert_eq!(read("1234,567", 3, UNKNOWN), Ok(Units(1_234_567)));
        assert_eq!(read("1.250", 3, PLAIN), Ok(Units(1_250)));
    }

    #[test]
    fn padding_and_the_assets_own_sign_change_nothing() {
        let euros = |text| read(bare(text, "EUR".parse().unwrap()), 2, UNKNOWN);
        for text in [
            "12,5000",
            "00012.50",
            "+12.5",
            "12,50 €",
            "€12.50",
            "EUR +12.50",
            "12.50 EUR",
            "12.50+",
        ] {
            assert_eq!(euros(text), Ok(Units(1_250)), "{text}");
        }
        assert_eq!(
            (euros(",50"), euros("1.000,00 €")),
            (Ok(Units(50)), Ok(Units(100_000)))
        );
        for text in [
            "$12.50",
            "12.50 USD",
            "12.50-",
            "EUR -1",
            "12,5001",
            "1.000",
        ] {
            assert!(euros(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_spelling_with_two_meanings_needs_the_mark() {
        for (text, decimals, style) in [
            ("1,250", 2, UNKNOWN),
            ("1,250", 3, UNKNOWN),
            ("1.250", 3, UNKNOWN),
            ("1.250", 2, PLAIN),
        ] {
            assert!(
                read(text, decimals, style)
                    .unwrap_err()
                    .contains("ambiguous"),
                "{text}"
            );
        }
        let given = |mark| Style {
            mark: Some(mark),
            is_plain: false,
        };
        assert_eq!(
            read("1,250", 3, given(DecimalMark::Point)),
            Ok(Units(1_250_000))
        );
        assert_eq!(
            read("1,250", 3, given(DecimalMark::Comma)),
            Ok(Units(1_250))
        );
        assert!(
            read("12.50", 2, given(DecimalMark::Comma))
                .unwrap_err()
                .contains("--decimal-mark")
        );
    }

    #[test]
    fn what_is_no_amount_is_refused_with_its_cause() {
        for (text, cause) in [
            ("1.2E+11", "scientific"),
            ("-5", "negative"),
            ("(5.00)", "negative"),
            ("0,00", "zero"),
            ("", "empty"),
            ("$5", "not a number"),
            ("1,25,0", "not a number"),
            ("12 50", "not a number"),
            ("1.250.50", "not a number"),
            ("12.5001", "2 decimals"),
            (&"9".repeat(40), "too large"),
        ] {
            assert!(
                read(text, 2, UNKNOWN).unwrap_err().contains(cause),
                "{text}"
            );
        }
    }
}
