//! Numbers, from their digits.

use ferryline_protocol::ColumnType;
use half::f16;
use serde_json::Number;

use super::datum::Datum;

/// Below this, a float that is whole stands for exactly one integer.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

pub fn of_json(number: &Number, kind: &ColumnType) -> Option<Datum<'static>> {
    match (kind, number.as_i128()) {
        (ColumnType::Decimal(..), _) => decimal(&number.to_string(), kind),
        (_, Some(whole)) if kind.is_float() => exact_float(whole, kind),
        (_, Some(whole)) => in_range(whole, kind),
        (_, None) if kind.is_float() => finite(narrow(number.as_f64()?, kind)),
        (_, None) => {
            let is_exact = |float: &f64| float.fract() == 0.0 && float.abs() < EXACT_FLOATS;
            in_range(number.as_f64().filter(is_exact)? as i128, kind)
        }
    }
}

/// Data frames write an integer column that has nulls as `36.0`.
pub fn integer<'a>(text: &str, kind: &ColumnType) -> Option<Datum<'a>> {
    let (digits, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_whole = fraction.bytes().all(|digit| digit == b'0');
    in_range(digits.parse().ok().filter(|_| is_whole)?, kind)
}

fn in_range<'a>(value: i128, kind: &ColumnType) -> Option<Datum<'a>> {
    let (least, most) = kind.integer_range()?;
    (least..=most)
        .contains(&value)
        .then_some(Datum::Int(value as i64))
}

pub fn float<'a>(text: &str, kind: &ColumnType) -> Option<Datum<'a>> {
    if let Ok(whole @ (..=-1 | 1..)) = text.parse() {
        return exact_float(whole, kind);
    }
    let float = match kind {
        ColumnType::Float32 => f64::from(text.parse::<f32>().ok()?),
        _ => narrow(text.parse().ok()?, kind),
    };
    finite(float).or_else(|| non_finite(text))
}

/// NaN or an infinity by name, as opposed to a number that overflows.
pub fn non_finite<'a>(text: &str) -> Option<Datum<'a>> {
    let is_named = !text.contains(|c: char| c.is_ascii_digit());
    text.parse().ok().filter(|_| is_named).map(Datum::Float)
}

fn finite<'a>(float: f64) -> Option<Datum<'a>> {
    float.is_finite().then_some(Datum::Float(float))
}

fn narrow(value: f64, kind: &ColumnType) -> f64 {
    match kind {
        ColumnType::Float16 => f16::from_f64(value).into(),
        ColumnType::Float32 => f64::from(value as f32),
        _ => value,
    }
}

fn exact_float<'a>(whole: i128, kind: &ColumnType) -> Option<Datum<'a>> {
    let float = narrow(whole as f64, kind);
    finite(float).filter(|_| float as i128 == whole)
}

/// Arrow's own parser would round.
pub fn decimal<'a>(text: &str, kind: &ColumnType) -> Option<Datum<'a>> {
    let ColumnType::Decimal(precision, scale) = *kind else {
        return None;
    };
    let (is_negative, digits, exponent) = decimal_parts(text)?;
    let magnitude = match digits.is_empty() {
        true => 0,
        false => {
            let zeros = u32::try_from(exponent + i64::from(scale)).ok()?;
            digits
                .parse::<i128>()
                .ok()?
                .checked_mul(10_i128.checked_pow(zeros)?)?
        }
    };
    let unscaled = if is_negative { -magnitude } else { magnitude };
    (magnitude < 10_i128.pow(precision.into())).then(|| Datum::Wide(unscaled.to_le_bytes()))
}

/// A number's sign, its digits without the zeros at either end, and the power of ten of the last.
pub fn decimal_parts(text: &str) -> Option<(bool, String, i64)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let significant = digits.trim_end_matches('0');
    let exponent = i64::from(exponent.parse::<i32>().ok()?)
        + (digits.len() - significant.len()) as i64
        - fraction.len() as i64;
    Some((
        mantissa.starts_with('-'),
        significant.trim_start_matches('0').to_owned(),
        exponent,
    ))
}
