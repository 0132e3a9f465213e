//! Tells whether one reference could be another that a spreadsheet or an editor has rewritten.
//!
//! A reference has **meanings**, which any spelling of it shares, and **remains**, which are what
//! is left when a program drops part of it. Two references match if a meaning of one is a meaning
//! or a remain of the other. Sharing a remain is not enough: two long numbers that differ only in
//! their last digit are two references.

use std::collections::HashMap;

use encoding_rs::{Encoding, MACINTOSH, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};
use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use jiff::civil::{Date, Time};

use super::dates::{self, When};

/// What programs mistake UTF-8 for, and each other.
const CODE_PAGES: [&Encoding; 4] = [WINDOWS_1252, WINDOWS_1250, WINDOWS_1251, MACINTOSH];
/// A spreadsheet shows a number of this many digits as `1.23457E+11`, and saves what it shows.
const MIN_SHORTENED_DIGITS: usize = 12;
/// The digits that survive that, or storage as a floating-point number.
const KEPT_DIGITS: [usize; 7] = [3, 4, 5, 6, 15, 16, 17];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Value {
    Text(String),
    /// The digits with no zero at either end, and the power of ten of the last.
    Number(String, i64),
    Moment(Option<When>, Time),
}

/// References, to be searched for those that match another.
#[derive(Default)]
pub(super) struct Index {
    meanings: HashMap<Value, Vec<usize>>,
    remains: HashMap<Value, Vec<usize>>,
}

impl Index {
    pub fn insert(&mut self, reference: &str, id: usize) {
        let Values { meanings, remains } = Values::of(reference);
        for (values, ids) in [(meanings, &mut self.meanings), (remains, &mut self.remains)] {
            for value in values {
                ids.entry(value).or_default().push(id);
            }
        }
    }

    /// The ids of the references that match, in order.
    pub fn matches(&self, reference: &str) -> Vec<usize> {
        let Values { meanings, remains } = Values::of(reference);
        let as_meaning = meanings
            .iter()
            .chain(&remains)
            .map(|v| self.meanings.get(v));
        let as_remain = meanings.iter().map(|value| self.remains.get(value));
        let mut ids: Vec<_> = as_meaning
            .chain(as_remain)
            .flatten()
            .flatten()
            .copied()
            .collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

#[derive(Default)]
struct Values {
    meanings: Vec<Value>,
    remains: Vec<Value>,
}

impl Values {
    fn of(reference: &str) -> Self {
        let mut values = Self::default();
        values.add_text(reference);
        let plain = plain(reference);
        values.add_numbers(&plain);
        values.add_dates(&plain);
        values
    }

    fn add_text(&mut self, reference: &str) {
        self.meanings.push(text(reference));
        if reference.is_ascii() {
            return;
        }
        let composed = ComposingNormalizerBorrowed::new_nfc().normalize(reference);
        self.remains
            .push(text(&composed.replace(|c: char| !c.is_ascii(), "")));
        for page in CODE_PAGES {
            let lacks = |c: char| page.encode(c.encode_utf8(&mut [0; 4])).2;
            let saved = composed.replace(lacks, "?");
            self.remains.push(text(&saved));
            for other in CODE_PAGES {
                let bytes = page.encode(&saved).0;
                self.remains
                    .push(text(&other.decode_without_bom_handling(&bytes).0));
            }
            // Each round through a program that misreads UTF-8 garbles it again.
            let mut garbled = reference.to_owned();
            for _ in 0..2 {
                garbled = page
                    .decode_without_bom_handling(garbled.as_bytes())
                    .0
                    .into();
                self.remains.push(text(&garbled));
            }
        }
    }

    fn add_numbers(&mut self, plain: &str) {
        for mark in ['.', ','] {
            let Some((digits, power)) = decimal(plain, mark) else {
                continue;
            };
            self.meanings.push(number(&digits, power));
            if digits.len() < MIN_SHORTENED_DIGITS {
                continue;
            }
            let float: f64 = digits.parse().unwrap_or_default();
            self.remains.push(number(&format!("{float:.0}"), power));
            self.remains.push(number(&float.to_string(), power));
            for kept in KEPT_DIGITS.into_iter().filter(|kept| *kept < digits.len()) {
                let (start, rest) = digits.split_at(kept);
                let power = power + rest.len() as i64;
                self.remains.push(number(start, power));
                if rest >= "5" {
                    let rounded = start.parse::<u64>().unwrap_or_default() + 1;
                    self.remains.push(number(&rounded.to_string(), power));
                }
            }
        }
    }

    fn add_dates(&mut self, plain: &str) {
        let midnight = |when| Value::Moment(Some(when), Time::midnight());
        let anniversary = |date: Date| midnight(When::Anniversary(date.month(), date.day()));
        self.remains
            .extend(dates::from_serial(plain).map(anniversary));

        let (date, time) = dates::split_time(plain);
        if let ("", Some(time)) = (date, time) {
            self.meanings.push(Value::Moment(None, time));
        }
        let time = time.unwrap_or_default();
        for when in dates::readings(date) {
            self.meanings.push(Value::Moment(Some(when), time));
            let minute = Time::new(time.hour(), time.minute(), 0, 0).unwrap_or(time);
            self.remains.push(Value::Moment(Some(when), minute));
            let day = match when {
                When::Day(day) => Some(day),
                When::Month(year, month) => Date::new(year, month, 1).ok(),
                When::Anniversary(..) => None,
            };
            if let Some(day) = day {
                let serial = number(&dates::serial(day).to_string(), 0);
                self.remains
                    .extend([midnight(When::Day(day)), anniversary(day), serial]);
            }
        }
    }
}

/// In lower case, with no accents, and with the dashes and quotation marks of a keyboard.
pub(super) fn plain(reference: &str) -> String {
    let decomposed = DecomposingNormalizerBorrowed::new_nfkd().normalize(reference);
    let simplify = |c| match c {
        '\u{300}'..='\u{36f}' | '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{feff}' => None,
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        '‘' | '’' => Some('\''),
        '“' | '”' | '„' => Some('"'),
        other => Some(other),
    };
    // Through upper case, so that ß is ss.
    let lower = decomposed.to_uppercase().to_lowercase();
    lower.chars().filter_map(simplify).collect()
}

/// Without spaces, and without the marks that stand for a character that was lost.
fn text(reference: &str) -> Value {
    let is_noise = |c: char| c.is_whitespace() || c.is_control() || "?\u{fffd}".contains(c);
    let text = plain(reference).replace(is_noise, "");
    Value::Text(text.trim_start_matches('\'').into())
}

fn number(digits: &str, power: i64) -> Value {
    let start = digits.trim_end_matches('0');
    let power = power + (digits.len() - start.len()) as i64;
    match start.trim_start_matches('0') {
        "" => Value::Number(String::new(), 0),
        digits => Value::Number(digits.into(), power),
    }
}

/// The digits and the power of ten of the last, if the text is a number under this decimal mark.
fn decimal(plain: &str, mark: char) -> Option<(String, i64)> {
    let text = plain.trim_matches(|c| "+-()%$€£' ".contains(c));
    let (mantissa, exponent) = match text.split_once('e') {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
        None => (text, 0),
    };
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let mut groups = whole.split(['.', ',', '\'', ' ']);
    let digits = groups.clone().collect::<String>() + fraction;
    groups.next();
    let is_number = groups.all(|group| group.len() == 3)
        && !digits.is_empty()
        && digits.bytes().all(|byte| byte.is_ascii_digit());
    let power = i64::from(exponent) - fraction.len() as i64;
    is_number.then(|| (digits.trim_start_matches('0').into(), power))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tries both ways round, which must agree.
    fn could_be(a: &str, b: &str) -> bool {
        let [forth, back] = [(a, b), (b, a)].map(|(indexed, sought)| {
            let mut index = Index::default();
            index.insert(indexed, 7);
            index.matches(sought) == [7]
        });
        assert_eq!(forth, back, "{a} and {b}");
        forth
    }

    #[test]
    fn a_reference_is_known_again_after_a_program_has_rewritten_it() {
        for (before, afters) in [
            (
                "88120",
                &["88120.0", "88,120", "88.120,00", "88 120", "+88120"][..],
            ),
            ("7.10", &["7.1", "7,1", "07. Okt"]),
            ("31E2", &["3100"]),
            (
                "4000123412341238",
                &["4000123412341230", "4000123412341240", "4000120000000000"],
            ),
            (
                "98765432109876543210",
                &["98765432109876500000", "98765432109876543488"],
            ),
            (
                "2031-03",
                &[
                    "Mar-31",
                    "Mär 31",
                    "01/03/2031",
                    "3/1/2031",
                    "2031-03-01 00:00:00",
                    "47908",
                ],
            ),
            (
                "2031-03-14",
                &[
                    "14.03.2031",
                    "3/14/31",
                    "14-Mar",
                    "14 mars 2031",
                    "March 14, 2031",
                ],
            ),
            ("4-11", &["11-Apr", "04-Nov", "4/11/2031"]),
            ("SEPT2", &["2-Sep", "Sep-02"]),
            (
                "2031-03-14T21:05:09",
                &["3/14/2031 21:05", "3/14/2031 9:05:09 PM"],
            ),
            ("9:30", &["09:30:00", "9:30 AM"]),
            (
                "Inv 7-a",
                &["INV 7-A", "Inv  7-a", "Inv\u{a0}7-a", "Inv7-a", "Inv 7–a"],
            ),
            ("true", &["TRUE"]),
            (
                "Zoë 1",
                &[
                    "ZOË 1",
                    "Zoe\u{308} 1",
                    "Zoe 1",
                    "ZoÃ« 1",
                    "ZoÃƒÂ« 1",
                    "Zo? 1",
                    "Zo\u{fffd} 1",
                    "Zo√´ 1",
                    "ZoÎ 1",
                ],
            ),
            ("Łódź", &["?ód?"]),
            ("Май-7", &["???-7", "РњР°Р№-7"]),
        ] {
            for after in afters {
                assert!(could_be(before, after), "{before} and {after}");
            }
        }
    }

    #[test]
    fn the_next_reference_of_a_series_is_another() {
        for (this, next) in [
            ("INV-1", "INV-2"),
            ("INV-1", "INV-10"),
            ("100", "1000"),
            ("203103", "203104"),
            ("4000123412341238", "4000123412341239"),
            ("2031-03", "2031-04"),
            ("2031-03", "Apr-31"),
            ("2031-03", "2032-03"),
            ("Mar-26", "Apr-26"),
            ("2031-03-01", "2031-03-15"),
            ("2031-03-01", "2032-03-01"),
            ("01/03/2031", "01/04/2031"),
            ("2031-03-14 10:00", "2031-03-14 11:00"),
            ("rent June", "rent July"),
            ("Аренда май", "Аренда июнь"),
            ("家賃五月", "家賃六月"),
        ] {
            assert!(!could_be(this, next), "{this} and {next}");
        }
    }
}
