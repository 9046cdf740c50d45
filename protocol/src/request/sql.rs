//! SQL text, and the values of its placeholders.

use serde::Serialize;
use serde_json::Value;

use crate::{Result, to_value};

/// A query or an expression. `$1`, `$2` and so on stand for the bound values, which are never
/// read as SQL.
#[derive(Debug, Clone)]
#[must_use]
pub struct Sql {
    text: String,
    params: Result<Vec<Value>>,
}

impl Sql {
    /// The text, with no values bound yet.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            params: Ok(Vec::new()),
        }
    }

    /// Gives the next placeholder its value: a string, a number, a boolean, null, or a sequence
    /// of those.
    pub fn bind(mut self, value: impl Serialize) -> Self {
        self.params = self.params.and_then(|mut params| {
            params.push(to_value(&value)?);
            Ok(params)
        });
        self
    }

    /// The text and the parameters. It fails if a parameter could not be serialized.
    pub fn parts(&self) -> Result<(&str, &[Value])> {
        Ok((&self.text, self.params.as_deref().map_err(Clone::clone)?))
    }
}

impl From<&str> for Sql {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<&String> for Sql {
    fn from(text: &String) -> Self {
        Self::new(text)
    }
}

impl From<String> for Sql {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

/// `Sql` itself cannot be `Serialize`, or it would pass for a sequence of keys.
pub(super) mod as_parts {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Sql;

    pub fn serialize<S: Serializer>(sql: &Sql, serializer: S) -> Result<S::Ok, S::Error> {
        sql.parts()
            .map_err(serde::ser::Error::custom)?
            .serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Sql, D::Error> {
        let (text, params) = Deserialize::deserialize(deserializer)?;
        Ok(Sql {
            text,
            params: Ok(params),
        })
    }
}
