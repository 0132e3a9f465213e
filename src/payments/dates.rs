//! Lists every date that a cell could stand for, since its text does not say in which order or
//! language it is written.

use jiff::civil::{Date, Time};

/// In English, German, French, Spanish, Italian, Dutch and Portuguese, without accents. Any start
/// of three letters or more stands for the month too.
const MONTHS: [&str; 12] = [
    "january januar janner janvier enero gennaio januari janeiro",
    "february februar fevrier febrero febbraio februari fevereiro",
    "march marz mrz mars marzo maart mrt marco",
    "april avril abril aprile",
    "may mai mayo maggio mei maio",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
];

/// A spreadsheet counts days from here.
const DAY_ZERO: Date = Date::constant(1899, 12, 30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum When {
    Day(Date),
    /// A year and a month.
    Month(i16, i8),
    /// A month and a day, in no year.
    Anniversary(i8, i8),
}

/// The number by which a spreadsheet knows a day.
pub(super) fn serial(date: Date) -> i64 {
    date.duration_since(DAY_ZERO).as_hours() / 24
}

/// The day that a spreadsheet's number stands for, if it is in this century.
pub(super) fn from_serial(text: &str) -> Option<Date> {
    let days: i64 = text.parse().ok().filter(|n| (36_526..73_051).contains(n))?;
    DAY_ZERO
        .checked_add(jiff::SignedDuration::from_hours(24 * days))
        .ok()
}

/// Splits a time of day, such as `9:30 pm`, off the end of text in lower case.
pub(super) fn split_time(text: &str) -> (&str, Option<Time>) {
    let split = || {
        let colon = text.find(':')?;
        let date = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
        let clock = &text[date.len()..];
        let digits = clock.trim_end_matches(['a', 'p', 'm', 'z', ' ']);
        let mut parts = digits.split('.').next()?.split(':').map(str::parse::<i8>);
        let (mut hour, minute) = (parts.next()?.ok()?, parts.next()?.ok()?);
        if clock.ends_with('m') {
            hour = hour % 12 + if clock.ends_with("pm") { 12 } else { 0 };
        }
        let time = Time::new(hour, minute, parts.next().unwrap_or(Ok(0)).ok()?, 0).ok()?;
        Some((date.trim_end_matches(['t', ' ']), Some(time)))
    };
    split().unwrap_or((text, None))
}

/// What text in lower case, with no accents and no time of day, could mean.
pub(super) fn readings(text: &str) -> Vec<When> {
    let mut found = Vec::new();
    match parts(text)[..] {
        [a, b] => {
            for (month, other) in [(a, b), (b, a)] {
                for month in months(month) {
                    found.extend(year(other).map(|year| When::Month(year, month)));
                    // 2000 had a leap day.
                    let date = day(other).and_then(|day| Date::new(2000, month, day).ok());
                    found.extend(date.map(|date| When::Anniversary(month, date.day())));
                }
            }
        }
        [a, b, c] => {
            let mut orders = vec![(c, b, a), (c, a, b)];
            // Only the form of ISO 8601 is also written with a short year first.
            if a.len() == 4 || (text.contains('-') && b.parse::<u8>().is_ok()) {
                orders.push((a, b, c));
            }
            for (y, m, d) in orders {
                let date = |month| Date::new(year(y)?, month, day(d)?).ok();
                found.extend(months(m).into_iter().filter_map(date).map(When::Day));
            }
        }
        _ => {}
    }
    found
}

/// The runs of digits and of letters, or none if anything but a date's punctuation parts them.
fn parts(text: &str) -> Vec<&str> {
    if !(text.chars()).all(|c| c.is_ascii_alphanumeric() || " -/.,".contains(c)) {
        return Vec::new();
    }
    let mut parts = Vec::new();
    for mut word in text.split(|c: char| !c.is_ascii_alphanumeric()) {
        while let Some(first) = word.chars().next() {
            let end = word.find(|c: char| c.is_ascii_digit() != first.is_ascii_digit());
            let part;
            (part, word) = word.split_at(end.unwrap_or(word.len()));
            parts.push(part);
        }
    }
    parts
}

fn year(part: &str) -> Option<i16> {
    match (part.len(), part.parse().ok()?) {
        (2, year) => Some(2000 + year),
        (4, year @ 1900..) => Some(year),
        _ => None,
    }
}

fn day(part: &str) -> Option<i8> {
    part.parse().ok().filter(|_| part.len() <= 2)
}

fn months(part: &str) -> Vec<i8> {
    let is_it = |&(number, names): &(i8, &str)| {
        day(part) == Some(number)
            || (part.len() >= 3 && names.split(' ').any(|name| name.starts_with(part)))
    };
    let matches = (1..).zip(MONTHS).filter(is_it);
    matches.map(|(number, _)| number).collect()
}
