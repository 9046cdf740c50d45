//! Dates and times as people and programs write them.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, NaiveDate, NaiveTime};
use ferryline_protocol::text::quoted;
use ferryline_protocol::{ColumnType, Error, Result};

use super::Readings;
use crate::values::fits_text;

/// `%B` and `%A` take short names too.
const PLAIN: [&str; 13] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d/%B/%Y",
    "%d. %B %Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%A, %d %B %Y",
    "%A, %B %d, %Y",
    "%A %d %B %Y",
];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y"];
const TIMES: [&str; 5] = [
    "%I:%M:%S%.f %p",
    "%I:%M %p",
    "%H:%M:%S%.f",
    "%H:%M",
    "%H%M%S%.f",
];
/// Chrono reads `24` as the year 24, and eight digits could start with the day.
const FOUR_DIGIT_YEARS: std::ops::RangeInclusive<i32> = 1000..=9999;
const COMPACT_YEARS: std::ops::RangeInclusive<i32> = 1900..=2099;
/// Chrono drops the digits of a fraction after these.
const MAX_FRACTION_DIGITS: usize = 9;

pub fn check_date_format(pattern: &str) -> Result<()> {
    match StrftimeItems::new(pattern).parse() {
        // The standard spelling is always taken, and could not be told from this one.
        Ok(_) if pattern.contains('%') && !pattern.starts_with("%Y-%d") => Ok(()),
        _ => Err(
            Error::invalid(format!("{} is not a date format", quoted(pattern)))
                .with_hint("give a strftime pattern, such as %d/%m/%Y"),
        ),
    }
}

pub fn readings(text: &str, format: Option<&str>) -> Readings {
    if has_too_many_digits(text) {
        return Readings::default();
    }
    let first_of = |patterns: &[&str]| patterns.iter().find_map(|pattern| standard(text, pattern));
    let plain = match format {
        Some(format) => standard(text, format),
        None if fits_text(text, &ColumnType::Timestamp) => return Readings::default(),
        None => first_of(&PLAIN),
    };
    match plain.is_some() || format.is_some() {
        true => [plain.clone(), plain],
        false => [first_of(&DAY_FIRST), first_of(&MONTH_FIRST)],
    }
}

/// `pattern` covers the date, and may cover the time and the offset too.
fn standard(text: &str, pattern: &str) -> Option<String> {
    let mut parsed = Parsed::new();
    let rest =
        chrono::format::parse_and_remainder(&mut parsed, text, StrftimeItems::new(pattern)).ok()?;
    if parsed.timestamp().is_some() {
        let time = parsed
            .to_naive_datetime_with_offset(0)
            .ok()
            .filter(|time| rest.is_empty() && FOUR_DIGIT_YEARS.contains(&time.year()))?;
        return Some(format!("{}T{}Z", time.date(), time.time()));
    }
    let years = if pattern == "%Y%m%d" {
        COMPACT_YEARS
    } else {
        FOUR_DIGIT_YEARS
    };
    let day: NaiveDate = parsed
        .to_naive_date()
        .ok()
        .filter(|day| years.contains(&day.year()))?;
    // Chrono skips a zone's name, and takes a month or a day of one digit even with no separators.
    if pattern.contains("%Z") || (pattern == "%Y%m%d" && text.len() - rest.len() != 8) {
        return None;
    }
    let (time, rest) = match parsed.hour_mod_12() {
        Some(_) => (parsed.to_naive_time().ok()?, rest.to_owned()),
        None if rest.is_empty() => return Some(day.to_string()),
        None => time_of_day(rest.strip_prefix([' ', 'T', ',', ':'])?.trim_start())?,
    };
    let offset = match parsed.offset() {
        Some(_) => parsed
            .to_fixed_offset()
            .ok()
            .filter(|_| rest.is_empty())?
            .to_string(),
        None => offset(rest.trim())?,
    };
    Some(format!("{day}T{time}{offset}"))
}

/// The standard spelling of a time of day, such as `1:05 PM`.
pub fn clock_reading(text: &str) -> Option<String> {
    let (time, rest) =
        time_of_day(text).filter(|_| text.contains(':') && !has_too_many_digits(text))?;
    rest.is_empty().then(|| time.to_string())
}

fn has_too_many_digits(text: &str) -> bool {
    let mut fractions = text.split(['.', ',']).skip(1);
    fractions.any(|rest| rest.bytes().take_while(u8::is_ascii_digit).count() > MAX_FRACTION_DIGITS)
}

fn time_of_day(text: &str) -> Option<(NaiveTime, String)> {
    let text = text.replacen(',', ".", 1);
    let (time, rest) = TIMES
        .iter()
        .find_map(|pattern| NaiveTime::parse_and_remainder(&text, pattern).ok())?;
    Some((time, rest.to_owned()))
}

/// Any other zone's name stands for several offsets.
fn offset(text: &str) -> Option<String> {
    let named = ["UTC", "GMT", "Z", "z"]
        .into_iter()
        .find_map(|name| text.strip_prefix(name));
    let offset = named.unwrap_or(text);
    match offset.len() {
        0 => Some(named.map_or("", |_| "Z").to_owned()),
        _ if !offset.starts_with(['+', '-']) => None,
        3 => Some(format!("{offset}:00")),
        _ => Some(offset.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    fn read(text: &str, format: Option<&str>) -> [String; 2] {
        super::readings(text, format).map(Option::unwrap_or_default)
    }

    #[test]
    fn a_plain_spelling_has_one_reading() {
        for (text, format, standard) in [
            ("2024/3/4", None, "2024-03-04"),
            ("20240304", None, "2024-03-04"),
            ("4-Mar-2024", None, "2024-03-04"),
            ("March 4, 2024 12:05 AM", None, "2024-03-04T00:05:00"),
            (
                "Mon, 04 Mar 2024 13:05:06 GMT",
                None,
                "2024-03-04T13:05:06Z",
            ),
            (
                "2024-03-04 13:05:06,5+01",
                None,
                "2024-03-04T13:05:06.500+01:00",
            ),
            ("20240304T130506Z", None, "2024-03-04T13:05:06Z"),
            ("3/3/2024", None, "2024-03-03"),
            ("04.03.24 1:05 pm", Some("%d.%m.%y"), "2024-03-04T13:05:00"),
            (
                "1305 04.03.2024 +0100",
                Some("%H%M %d.%m.%Y %z"),
                "2024-03-04T13:05:00+01:00",
            ),
            ("86400", Some("%s"), "1970-01-02T00:00:00Z"),
        ] {
            assert_eq!(read(text, format), [standard; 2], "{text}");
        }
    }

    #[test]
    fn day_and_month_go_either_way_unless_one_is_too_large() {
        assert_eq!(read("4/3/2024", None), ["2024-03-04", "2024-04-03"]);
        assert_eq!(read("13-03-2024", None), ["2024-03-13", ""]);
        assert_eq!(read("3.13.2024", None), ["", "2024-03-13"]);
    }

    #[test]
    fn what_would_be_a_guess_or_a_loss_has_no_reading() {
        for text in [
            "13/03/24",
            "04032024",
            "2024034",
            "45355",
            "2024/03/04 13:05 CST",
            "2024/03/04 13:05 PM",
            "2024/03/04 1:02:03.0000000001",
        ] {
            assert_eq!(read(text, None), [""; 2], "{text}");
        }
        assert_eq!(read("13/03/24", Some("%d/%m/%Y")), [""; 2]);
    }
}
