//! The changes that can be made to running links.

use std::{ops::RangeInclusive, time::Duration};

/// Where the host is `None`, the order is for all.
pub enum Order {
    Rate {
        bits_per_s: f64,
        host: Option<usize>,
    },
    RoundTrips {
        least: Duration,
        most: Duration,
    },
    Loss {
        share: f64,
    },
    Outage {
        length: Duration,
    },
    Forget {
        host: Option<usize>,
    },
    Count,
}

impl Order {
    pub fn parse(text: &str, hosts: usize) -> Result<Self, String> {
        let host = |word: &str| {
            let index = word.parse().ok().filter(|index| *index < hosts);
            index.ok_or(format!("the hosts are 0 to {}", hosts - 1))
        };
        let rate =
            |word| number(word, "a rate in Mbit/s", 0.001..=100_000.0).map(|mbit| mbit * 1e6);
        let round_trip = |word| {
            number(word, "a round trip in ms", 0.0..=60_000.0)
                .map(|ms| Duration::from_secs_f64(ms / 1e3))
        };
        Ok(match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["rate", mbit] => Self::Rate {
                bits_per_s: rate(mbit)?,
                host: None,
            },
            ["rate", mbit, index] => Self::Rate {
                bits_per_s: rate(mbit)?,
                host: Some(host(index)?),
            },
            ["round-trips", least, most] => match (round_trip(least)?, round_trip(most)?) {
                (least, most) if least <= most => Self::RoundTrips { least, most },
                _ => return Err("the least round trip comes first".into()),
            },
            ["loss", percent] => Self::Loss {
                share: number(percent, "a loss in percent", 0.0..=100.0)? / 1e2,
            },
            ["outage", seconds] => Self::Outage {
                length: Duration::from_secs_f64(number(
                    seconds,
                    "an outage in seconds",
                    0.0..=86_400.0,
                )?),
            },
            ["forget"] => Self::Forget { host: None },
            ["forget", index] => Self::Forget {
                host: Some(host(index)?),
            },
            ["count"] => Self::Count,
            _ => return Err("no such change to the links; see scripts/wan --help".into()),
        })
    }
}

fn number(word: &str, what: &str, range: RangeInclusive<f64>) -> Result<f64, String> {
    let number = word.parse().ok().filter(|number| range.contains(number));
    number.ok_or(format!(
        "{what} is a number from {} to {}",
        range.start(),
        range.end()
    ))
}
