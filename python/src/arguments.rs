//! A call's options, by name.

use std::time::Duration;

use ferryline::{Error, Result, Sql};
use ferryline_protocol::digits::parse_json;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub struct Arguments(Map<String, Value>);

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    parse_json(text).map_err(|fault| Error::invalid(fault.to_string()))
}

impl Arguments {
    pub fn parse(text: &str) -> Result<Self> {
        parse(text).map(Self)
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        T::deserialize(self.0.get(name).unwrap_or(&Value::Null)).map_err(|fault| {
            Error::invalid(format!("{name} is not valid: {fault}")).with("option", name)
        })
    }

    pub fn text(&self, name: &str) -> Result<String> {
        self.get(name)
    }

    pub fn duration(&self, name: &str) -> Result<Option<Duration>> {
        self.get(name)
            .map(humantime_serde::Serde::<Option<Duration>>::into_inner)
    }

    /// With the values of `params` bound.
    pub fn sql(&self, name: &str) -> Result<Option<Sql>> {
        let values = self
            .get::<Option<Vec<Value>>>("params")?
            .unwrap_or_default();
        Ok(self
            .get::<Option<String>>(name)?
            .map(|text| values.iter().fold(Sql::new(text), Sql::bind)))
    }
}

/// Calls each method of a builder with the option of its name, unless that is `None`.
macro_rules! with {
    ($builder:expr, $arguments:expr, $($name:ident: $kind:ty),* $(,)?) => {{
        let mut builder = $builder;
        $(if let Some(value) = $arguments.get::<Option<$kind>>(stringify!($name))? {
            builder = builder.$name(value);
        })*
        builder
    }};
}

/// The same for the filters of a diff or a feed.
macro_rules! with_scope {
    ($builder:expr, $arguments:expr) => {{
        let builder = $arguments.get::<Vec<String>>("types")?.into_iter().fold($builder, |builder, name| builder.type_name(name));
        let builder = $arguments.get::<Vec<String>>("columns")?.into_iter().fold(builder, |builder, name| builder.column(name));
        with!(builder, $arguments, kind: ferryline::TypeKind, limit: usize)
    }};
}

pub(crate) use {with, with_scope};

pub fn unknown(call: &str) -> Error {
    Error::internal(format!("there is no call {call}"))
}
