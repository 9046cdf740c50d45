//! Numbers with a decimal point or comma, and with thousands separators.

use super::Readings;

/// Spaces of three widths, and apostrophes.
const OTHER_GROUP_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];

pub fn readings(text: &str) -> Readings {
    match text
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'-')
    {
        true => Readings::default(),
        false => [standard(text, '.', ','), standard(text, ',', '.')],
    }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn standard(text: &str, decimal: char, thousands: char) -> Option<String> {
    let negative = text.strip_prefix(['-', '\u{2212}']);
    let unsigned = negative.or(text.strip_prefix('+')).unwrap_or(text);
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = digits.split_once(decimal).unwrap_or((digits, ""));
    let is_sound = is_digits(fraction)
        && whole.len() + fraction.len() > 0
        && (is_digits(whole) || (exponent.is_empty() && is_grouped(whole, thousands)));
    is_sound.then(|| {
        let mut standard = String::from(if negative.is_some() { "-" } else { "" });
        standard.extend(whole.chars().filter(char::is_ascii_digit));
        standard.extend((!fraction.is_empty()).then_some('.'));
        standard + fraction + exponent
    })
}

fn is_grouped(whole: &str, thousands: char) -> bool {
    let mark = whole
        .chars()
        .find(|c| *c == thousands || OTHER_GROUP_MARKS.contains(c));
    mark.is_some_and(|mark| {
        let mut groups = whole.split(mark);
        let leads = |group: &str| {
            (1..=3).contains(&group.len()) && is_digits(group) && !group.starts_with('0')
        };
        groups.next().is_some_and(leads) && groups.all(|group| group.len() == 3 && is_digits(group))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_number_has_only_the_readings_that_its_marks_allow() {
        for (text, point, comma) in [
            ("1,234", "1234", "1.234"),
            ("1.234", "1.234", "1234"),
            ("0,123", "", "0.123"),
            ("1,5", "", "1.5"),
            ("1234,567", "", "1234.567"),
            ("-1.234.567,5", "", "-1234567.5"),
            ("+1,234.50", "1234.50", ""),
            ("\u{2212}1\u{202f}234", "-1234", "-1234"),
            ("1'234.5", "1234.5", ""),
            ("1,234E+03", "", "1.234E+03"),
            ("1,23,4", "", ""),
            ("12 34", "", ""),
            ("5%", "", ""),
            (".", "", ""),
        ] {
            assert_eq!(
                super::readings(text).map(Option::unwrap_or_default),
                [point, comma],
                "{text}"
            );
        }
    }
}
