//! JSON numbers that have more digits than a float keeps.
//!
//! serde_json would round `4503599627370496.5` to a whole number, which an integer column then
//! takes. So such a number is wrapped in an object before parsing, and keeps its digits.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde_json::Value;

/// The wrapper's only field. No column can have this name.
const FIELD: &str = "$digits";
/// A float keeps any number of this length that has no exponent.
const ALWAYS_EXACT_BYTES: usize = 15;

/// Python writes these bare, though JSON has no such numbers.
const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Parses JSON whose values are to be stored or compared.
pub fn parse_json<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    match wrap_long_numbers(text) {
        Cow::Borrowed(text) => serde_json::from_str(text),
        // A field of a float type wants the number, and an error should point into the sender's text.
        Cow::Owned(wrapped) => {
            serde_json::from_str(&wrapped).or_else(|_| serde_json::from_str(text))
        }
    }
}

/// The digits of a number that [`parse_json`] wrapped.
pub fn long_number(value: &Value) -> Option<&str> {
    let fields = value.as_object().filter(|fields| fields.len() == 1)?;
    let digits = fields.get(FIELD)?.as_str()?;
    (digits.parse::<serde_json::Number>().is_ok() || NON_FINITE.contains(&digits)).then_some(digits)
}

/// The base64 in `{"$bytes": …}`, which says that it is no text, and so suits a `binary` column alone.
pub fn marked_bytes(value: &Value) -> Option<&str> {
    value
        .as_object()
        .filter(|fields| fields.len() == 1)?
        .get("$bytes")?
        .as_str()
}

/// A value as it was sent, with the numbers that [`parse_json`] wrapped as their digits.
pub fn as_sent(value: &Value) -> String {
    let (text, opening) = (value.to_string(), format!(r#"{{"{FIELD}":""#));
    let mut pieces = text.split(&opening);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| text + &piece.replacen(r#""}"#, "", 1))
}

/// A number's digits, without its sign, point, exponent and outer zeros.
pub fn significant(number: &str) -> String {
    let digits = number.bytes().take_while(|byte| !b"eE".contains(byte));
    let digits: String = digits.filter(u8::is_ascii_digit).map(char::from).collect();
    digits.trim_matches('0').to_owned()
}

fn is_rounded(number: &str) -> bool {
    if number.len() <= ALWAYS_EXACT_BYTES && !number.contains(['e', 'E']) {
        return false;
    }
    let parsed = number.parse::<serde_json::Number>();
    parsed
        .is_ok_and(|float| float.is_f64() && significant(&float.to_string()) != significant(number))
}

/// Where the quote is that ends a string, given a place inside it.
pub(crate) fn end_of_string(bytes: &[u8], mut at: usize) -> usize {
    while let Some(&byte) = bytes.get(at).filter(|byte| **byte != b'"') {
        at += if byte == b'\\' { 2 } else { 1 };
    }
    at.min(bytes.len())
}

/// Where the numbers of a JSON text are, those that Python spells out included.
pub fn numbers_in(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        loop {
            let (start, byte) = (at, *bytes.get(at)?);
            at += 1;
            if byte == b'"' {
                at = end_of_string(bytes, at) + 1;
            } else if b"NI-".contains(&byte)
                && let Some(word) = NON_FINITE
                    .iter()
                    .find(|word| bytes[start..].starts_with(word.as_bytes()))
            {
                at = start + word.len();
                return Some(start..at);
            } else if byte == b'-' || byte.is_ascii_digit() {
                let is_part = |byte: &&u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
                at += bytes[at..].iter().take_while(is_part).count();
                return Some(start..at);
            }
        }
    })
}

fn wrap_long_numbers(text: &str) -> Cow<'_, str> {
    let (mut wrapped, mut copied) = (String::new(), 0);
    for place in numbers_in(text) {
        let number = &text[place.clone()];
        if NON_FINITE.contains(&number) || is_rounded(number) {
            _ = write!(
                wrapped,
                r#"{}{{"{FIELD}":"{number}"}}"#,
                &text[copied..place.start]
            );
            copied = place.end;
        }
    }
    match copied {
        0 => text.into(),
        _ => (wrapped + &text[copied..]).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_that_a_float_would_change_keeps_its_digits() {
        let text = r#"[0.1, 0.30000000000000004, 36.0, 1e300, 9223372036854775807, "\"1.00000000000000001",
            4503599627370496.5, 1.00000000000000001, 1e-400, -18446744073709551617]"#;
        let values: Vec<Value> = parse_json(text).unwrap();
        let long = Vec::from_iter(values.iter().filter_map(long_number));
        let expected = [
            "4503599627370496.5",
            "1.00000000000000001",
            "1e-400",
            "-18446744073709551617",
        ];
        assert_eq!((values.len(), &long[..]), (10, &expected[..]));
    }
}
