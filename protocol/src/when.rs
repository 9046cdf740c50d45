//! Times as people give them, and the REFs that hold one.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};
use humantime_serde::re::humantime;
use serde::{Deserialize, Deserializer};

use crate::text::quoted;
use crate::{Error, Result};

/// How far the clocks of two machines may differ before one of them counts as wrong.
pub const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(1);

/// A moment in a branch's history. As text it is `2026-01-31T12:00:00Z`, a date, which starts at
/// midnight UTC, or an age such as `2h`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum When {
    /// At this time.
    At(DateTime<Utc>),
    /// This long before the call.
    Ago(Duration),
}

impl When {
    /// The time that it stands for.
    pub fn time(self, now: DateTime<Utc>) -> DateTime<Utc> {
        match self {
            Self::At(time) => time,
            Self::Ago(age) => (TimeDelta::from_std(age).ok())
                .and_then(|age| now.checked_sub_signed(age))
                .unwrap_or(DateTime::<Utc>::MIN_UTC),
        }
    }

    /// Splits `main@{2h}` into the branch and the time. No name holds `@{`.
    pub fn of_ref(reference: &str) -> Result<Option<(&str, Self)>> {
        let Some((branch, rest)) = reference.split_once("@{") else {
            return Ok(None);
        };
        match rest.strip_suffix('}').filter(|_| !branch.is_empty()) {
            Some(time) => Ok(Some((branch, time.parse()?))),
            None => Err(
                Error::invalid(format!("{} is not a branch at a time", quoted(reference)))
                    .with_hint("write it as main@{2h} or main@{2026-01-31T12:00:00Z}"),
            ),
        }
    }
}

impl FromStr for When {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let midnight = |date: NaiveDate| date.and_time(NaiveTime::MIN).and_utc();
        let time = text
            .parse()
            .or_else(|_| text.parse().map(midnight))
            .map(Self::At);
        let age = || humantime::parse_duration(text.trim_end_matches(" ago")).map(Self::Ago);
        time.or_else(|_| age()).map_err(|_| {
            Error::invalid(format!("{} is not a time", quoted(text))).with_hint(
                "give one with its zone, as 2026-01-31T12:00:00Z, or a date, or an age such as 2h",
            )
        })
    }
}

impl<'de> Deserialize<'de> for When {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let explained = |error: Error| format!("{}; {}", error.message(), error.hint());
        (String::deserialize(deserializer)?.parse())
            .map_err(|error| serde::de::Error::custom(explained(error)))
    }
}

impl From<DateTime<Utc>> for When {
    fn from(time: DateTime<Utc>) -> Self {
        Self::At(time)
    }
}

impl From<SystemTime> for When {
    fn from(time: SystemTime) -> Self {
        Self::At(time.into())
    }
}

impl From<Duration> for When {
    fn from(age: Duration) -> Self {
        Self::Ago(age)
    }
}

/// The time for a commit that follows one of the time `before`. Times rise along a branch, whichever
/// replica commits, so that they can be searched. A clock that is plainly wrong is not followed.
pub fn commit_time(now: DateTime<Utc>, before: DateTime<Utc>) -> DateTime<Utc> {
    match before - now <= CLOCK_SKEW {
        true => now.max(before),
        false => now,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_zone_and_an_age_its_unit() {
        let noon: DateTime<Utc> = "2026-01-31T12:00:00Z".parse().unwrap();
        let time = |text: &str| text.parse::<When>().map(|when| when.time(noon));
        for text in [
            "2026-01-31 10:00:00Z",
            "2026-01-31T11:00:00+01:00",
            "2h",
            "2 hours ago",
            "1h 60m",
        ] {
            assert_eq!(time(text), Ok(noon - TimeDelta::hours(2)), "{text}");
        }
        assert_eq!(time("2026-01-31"), Ok(noon - TimeDelta::hours(12)));
        assert_eq!(time("500000000000y"), Ok(DateTime::<Utc>::MIN_UTC));
        for text in [
            "",
            "2",
            "-2h",
            "2026-01-31T12:00:00",
            "2026-02-30",
            "yesterday",
        ] {
            assert!(time(text).is_err(), "{text}");
        }
        assert!(
            ["@{2h}", "main@{2h", "main@{2h}x"]
                .iter()
                .all(|text| When::of_ref(text).is_err())
        );
    }
}
