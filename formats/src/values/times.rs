//! Dates, times and durations, from their text.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike, Utc};
use ferryline_protocol::ColumnType;
use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde_json::Value;

use super::datum::Datum;

const MICRO_DIGITS: usize = 6;
const SECOND: u32 = 1_000_000_000;

/// Data frames and spreadsheets write a day as its first moment.
pub fn date<'a>(text: &str, _: &ColumnType) -> Option<Datum<'a>> {
    let day = day(text.split(['T', ' ']).next()?)?;
    let is_midnight = || zoned(text).or_else(|| plain(text)) == Some(day.into());
    (!text.contains(['T', ' ']) || is_midnight()).then(|| Datum::Int(day.to_epoch_days().into()))
}

pub fn time<'a>(text: &str, _: &ColumnType) -> Option<Datum<'a>> {
    let time = text
        .parse::<NaiveTime>()
        .ok()
        .filter(|time| is_exact(text, time))?;
    (time - NaiveTime::MIN).num_microseconds().map(Datum::Int)
}

pub fn datetime<'a>(text: &str, _: &ColumnType) -> Option<Datum<'a>> {
    plain(text).map(micros)
}

/// A time with no offset is UTC.
pub fn timestamp<'a>(text: &str, _: &ColumnType) -> Option<Datum<'a>> {
    zoned(text).or_else(|| plain(text)).map(micros)
}

/// ISO 8601, or as data frames and spreadsheets write it. A day is 24 hours.
pub fn duration<'a>(text: &str, _: &ColumnType) -> Option<Datum<'a>> {
    // In `-1 day 02:00:00`, programs disagree on what the sign applies to.
    if text.starts_with('-') && text.contains("day") && text.contains(':') {
        return None;
    }
    let with_days = || {
        text.parse::<Span>()
            .ok()?
            .to_duration(SpanRelativeTo::days_are_24_hours())
            .ok()
    };
    let duration = text.parse::<SignedDuration>().ok().or_else(with_days)?;
    let micros = duration.as_micros().try_into().ok()?;
    (duration.subsec_nanos() % 1000 == 0).then_some(Datum::Int(micros))
}

/// A time as Rust's own types serialize it, cut to microseconds.
pub fn native<'a>(value: &Value, kind: &ColumnType) -> Option<Datum<'a>> {
    let span = |seconds: &Value, nanos: &Value| {
        let span = TimeDelta::new(
            seconds.as_i64()?,
            u32::try_from(nanos.as_u64()?).ok()? / 1000 * 1000,
        )?;
        span.num_microseconds().map(Datum::Int)
    };
    match (kind, value) {
        (ColumnType::Timestamp, Value::Object(_)) => {
            span(&value["secs_since_epoch"], &value["nanos_since_epoch"])
        }
        (ColumnType::Duration, Value::Object(_)) => span(&value["secs"], &value["nanos"]),
        (ColumnType::Duration, Value::Array(parts)) if parts.len() == 2 => {
            span(&parts[0], &parts[1])
        }
        (ColumnType::Timestamp | ColumnType::DateTime | ColumnType::Time, Value::String(text)) => {
            let (start, fraction) = text.split_once('.')?;
            let (kept, finer) = fraction.split_at_checked(MICRO_DIGITS)?;
            let text = format!(
                "{start}.{kept}{}",
                finer.trim_start_matches(|c: char| c.is_ascii_digit())
            );
            Datum::from_text(&text, kind).map(Datum::into_owned)
        }
        _ => None,
    }
}

fn micros<'a>(time: NaiveDateTime) -> Datum<'a> {
    Datum::Int(time.and_utc().timestamp_micros())
}

/// Chrono would read `01-02-03` as a day in the year 1.
fn starts_with_year(text: &str) -> bool {
    let unsigned = text.trim_start_matches(['+', '-']);
    unsigned.bytes().take_while(u8::is_ascii_digit).count() >= 4
}

fn day(text: &str) -> Option<NaiveDate> {
    NaiveDate::parse_from_str(text, "%Y-%m-%d")
        .ok()
        .filter(|_| starts_with_year(text))
}

fn zoned(text: &str) -> Option<NaiveDateTime> {
    let time = text.parse::<DateTime<Utc>>().ok()?.naive_utc();
    (starts_with_year(text) && is_exact(text, &time)).then_some(time)
}

fn plain(text: &str) -> Option<NaiveDateTime> {
    let time = text
        .replacen(' ', "T", 1)
        .parse()
        .ok()
        .or_else(|| day(text).map(NaiveDateTime::from))?;
    (starts_with_year(text) && is_exact(text, &time)).then_some(time)
}

/// Whether it is no leap second, and no finer than a microsecond.
fn is_exact(text: &str, time: &impl Timelike) -> bool {
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    let mut finer = fraction
        .bytes()
        .take_while(u8::is_ascii_digit)
        .skip(MICRO_DIGITS);
    time.nanosecond() < SECOND && finer.all(|digit| digit == b'0')
}
