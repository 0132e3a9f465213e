//! Times as people type them, and lengths of time as they read them. All are in UTC.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::{clock::now_ms, payments::Deadline, words};

const DAY_MS: u64 = 86_400_000;

/// A length of time in its one fitting unit.
pub(crate) fn length(ms: u64) -> String {
    match ms {
        ..1_000 => format!("{ms} ms"),
        1_000..120_000 => format!("{} s", ms / 1_000),
        120_000..7_200_000 => format!("{} min", ms / 60_000),
        7_200_000..172_800_000 => format!("{} h", ms / 3_600_000),
        _ => format!("{} days", ms / DAY_MS),
    }
}

/// An instant, or the start of a date, and whether it was a date.
fn instant(text: &str) -> Option<(u64, bool)> {
    let (time, is_date) = match text.parse::<Timestamp>() {
        Ok(time) => (time, false),
        Err(_) => (format!("{text}T00:00:00Z").parse().ok()?, true),
    };
    Some((u64::try_from(time.as_millisecond()).ok()?, is_date))
}

const PERIOD_FORMS: &str =
    "write a date such as 2026-01-31, or a time with its offset such as 2026-01-31T17:00:00+01:00";

/// The first instant of a period.
pub(crate) fn start(text: &str) -> Result<u64, &'static str> {
    Ok(instant(text).ok_or(PERIOD_FORMS)?.0)
}

/// The first instant after a period. A date belongs to the period that it ends.
pub(crate) fn end(text: &str) -> Result<u64, &'static str> {
    let (time_ms, is_date) = instant(text).ok_or(PERIOD_FORMS)?;
    Ok(time_ms + if is_date { DAY_MS } else { 0 })
}

fn span(text: &str) -> Option<Duration> {
    let length = text.parse::<Span>().ok()?;
    let length = length
        .to_duration(SpanRelativeTo::days_are_24_hours())
        .ok()?;
    Some(length.try_into().unwrap_or_default())
}

/// A length of time of at least a second, in milliseconds.
pub(crate) fn delay(text: &str) -> Result<u64, &'static str> {
    let ms = span(text).and_then(|length| length.as_millis().try_into().ok());
    ms.filter(|ms| *ms >= 1_000)
        .ok_or("write a length of at least a second, such as 90s, 2h or 7d")
}

/// An instant to come, as a time or as a length of time.
pub(crate) fn deadline(text: &str) -> Result<Deadline, &'static str> {
    let length = || span(text).map(Deadline::After);
    let now = now_ms();
    match end(text).ok().map(Deadline::AtMs).or_else(length) {
        Some(deadline) if deadline.time_ms(now) > now => Ok(deadline),
        Some(_) => Err("that is not in the future"),
        None => Err("write a length such as 90s, 2h or 7d, or a time such as 2026-01-31T17:00:00Z"),
    }
}

/// Tells a signer how long a signature is good for.
pub(super) fn expiry_line(expires_at_ms: u64) -> String {
    let tense = if expires_at_ms > now_ms() {
        "expires"
    } else {
        "expired"
    };
    format!("It {tense} at {}.", words::time(expires_at_ms))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::words::time;

    #[test]
    fn a_period_holds_the_whole_of_its_last_date() {
        assert_eq!(time(start("2026-01-31").unwrap()), "2026-01-31T00:00:00Z");
        assert_eq!(time(end("2026-01-31").unwrap()), "2026-02-01T00:00:00Z");
        assert_eq!(
            time(end("2026-01-31T17:00:00+01:00").unwrap()),
            "2026-01-31T16:00:00Z"
        );
    }

    #[test]
    fn a_time_that_could_mean_two_things_is_refused() {
        for text in [
            "01/02/2026",
            "2026-01-31T17:00:00",
            "2026-02-30",
            "1969-12-31",
            "",
        ] {
            assert!(start(text).is_err(), "{text}");
        }
        for text in ["90", "1 month", "-2h", "2001-01-01"] {
            assert!(deadline(text).is_err(), "{text}");
        }
        assert_eq!(deadline("7d").unwrap().time_ms(5), 5 + 7 * DAY_MS);
        assert_eq!(
            time(deadline("2999-01-31T17:00:00Z").unwrap().time_ms(5)),
            "2999-01-31T17:00:00Z"
        );
    }
}
