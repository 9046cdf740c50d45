//! Rows in JSON. As values they take ten to thirty times their text, so a request keeps the text,
//! and each row is parsed on its way into Arrow.

use std::borrow::Cow;

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Error, Result};

/// serde_json's own limit.
const MAX_DEPTH: usize = 128;
/// What a parsed value takes, with its name and the slack of the array or object that it is in.
const VALUE_BYTES: usize = 200;

/// One object for each row.
#[derive(Debug, Clone)]
pub enum JsonRows {
    /// As the caller's own values serialized.
    Values(Vec<Value>),
    /// A well-formed array, and its length.
    Text(Box<RawValue>, usize),
}

impl Serialize for JsonRows {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Values(rows) => rows.serialize(serializer),
            Self::Text(text, _) => text.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for JsonRows {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        let rows: Vec<IgnoredAny> = serde_json::from_str(text.get())
            .map_err(|_| D::Error::custom("expected a sequence of rows"))?;
        Ok(Self::Text(text, rows.len()))
    }
}

impl JsonRows {
    /// How many there are.
    pub fn count(&self) -> usize {
        match self {
            Self::Values(rows) => rows.len(),
            Self::Text(_, count) => *count,
        }
    }

    /// All of them at once, unless that means parsing more than `bytes`.
    pub fn within(&self, bytes: usize) -> Result<Option<Cow<'_, [Value]>>> {
        match self {
            Self::Values(rows) => Ok(Some(rows.into())),
            Self::Text(text, _) if text.get().len() > bytes => Ok(None),
            Self::Text(..) => {
                let rows = self.iter().map(|row| row.map(Cow::into_owned));
                Ok(Some(rows.collect::<Result<Vec<_>>>()?.into()))
            }
        }
    }

    /// One at a time.
    pub fn iter(&self) -> impl Iterator<Item = Result<Cow<'_, Value>>> {
        let mut offset = 0;
        (0..self.count()).map(move |position| match self {
            Self::Values(rows) => Ok(Cow::Borrowed(&rows[position])),
            Self::Text(text, _) => match next_item(text.get(), &mut offset) {
                Ok(row) => Ok(Cow::Owned(row)),
                Err(error) => Err(error.with("row", position + 1)),
            },
        })
    }
}

/// The item after the bracket or the comma that comes next.
fn next_item(array: &str, offset: &mut usize) -> Result<Value> {
    let rest = array[*offset..].trim_start().get(1..).unwrap_or_default();
    let mut items = serde_json::Deserializer::from_str(rest).into_iter();
    let item = items
        .next()
        .ok_or_else(|| Error::internal("a row is missing"))?;
    *offset = array.len() - rest.len() + items.byte_offset();
    item.map_err(|fault| Error::invalid(format!("malformed row: {fault}")))
}

/// The most memory that parsing a request takes, besides its text. It counts the values without
/// making any. Of a write's rows, only the largest counts.
pub fn parsed_bytes(text: &str) -> Result<usize> {
    // The latest string at each depth, which inside an object's value is its name.
    let mut names: Vec<&[u8]> = Vec::new();
    let (mut values, mut in_row, mut largest_row) = (0, 0, 0);
    let (bytes, mut at) = (text.as_bytes(), 0);
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => {
                let (start, end) = (at, crate::digits::end_of_string(bytes, at));
                names
                    .last_mut()
                    .into_iter()
                    .for_each(|name| *name = &bytes[start..end]);
                at = end + 1;
                continue;
            }
            b']' | b'}' => drop(names.pop()),
            b'[' | b'{' if names.len() < MAX_DEPTH => names.push(b""),
            b'[' | b'{' => {
                return Err(Error::invalid(
                    "malformed request: recursion limit exceeded",
                ));
            }
            b',' => {}
            _ => continue,
        }
        match names[..] {
            [b"ops", _, b"rows", _] => in_row = 0,
            [b"ops", _, b"rows", _, ..] => in_row += 1,
            _ => values += usize::from(!b"]}".contains(&byte)),
        }
        largest_row = largest_row.max(in_row);
    }
    Ok(text.len() + VALUE_BYTES * (values + largest_row))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_gives_the_rows_that_values_would() {
        for text in [
            "[]",
            "[ ]",
            "[{\"a\": \"],\"} ,\n 1,[2, {}],null ,\"é\",-0.5]",
        ] {
            let rows: JsonRows = serde_json::from_str(text).unwrap();
            let expected: Value = serde_json::from_str(text).unwrap();
            assert_eq!(json!(rows.within(usize::MAX).unwrap()), expected);
        }
        let rows: JsonRows = serde_json::from_str("[{}, 1e999]").unwrap();
        let error = rows.within(usize::MAX).unwrap_err();
        assert_eq!(error.detail("row"), Some(&json!(2)));
    }

    #[test]
    fn all_values_count_but_those_of_other_rows() {
        let values = |request: Value| {
            let text = request.to_string();
            (parsed_bytes(&text).unwrap() - text.len()) / VALUE_BYTES
        };
        let many = vec![json!({"a": "[,{", "b": [1, 2]}); 100];
        assert!(values(json!({"ops": [{"rows": many}]})) < 10);
        assert!(values(json!({"ops": [{"rows": [{"a": many}]}]})) > 500);
        assert!(values(json!({"ops": [{"rows": [], "keys": many}]})) >= 500);
        assert!(values(json!({"read": {"keys": {"rows": many}}})) >= 500);
    }
}
