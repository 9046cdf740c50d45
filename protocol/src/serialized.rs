//! Turns a caller's `Serialize` values into JSON values without losing any.

use serde::Serialize;
use serde_json::Value;
use serde_value::Value as Exact;

use crate::{Error, Result};

/// The items of a sequence, or else the one value.
pub fn to_values(values: &impl Serialize) -> Result<Vec<Value>> {
    Ok(match to_value(values)? {
        Value::Array(items) => items,
        one => vec![one],
    })
}

/// One value, of any shape.
pub fn to_value(value: &impl Serialize) -> Result<Value> {
    let refuse = |fault: &dyn std::fmt::Display| {
        Error::invalid(format!("the value cannot be serialized: {fault}"))
    };
    let mut json = serde_json::to_value(value).map_err(|fault| refuse(&fault))?;
    // serde_json turns NaN and the infinities into null, so a null calls for a second look.
    if holds_null(&json) {
        let exact = serde_value::to_value(value).map_err(|fault| refuse(&fault))?;
        restore_floats(&mut json, &exact);
    }
    Ok(json)
}

fn holds_null(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.iter().any(holds_null),
        Value::Object(fields) => fields.values().any(holds_null),
        _ => false,
    }
}

/// Spells each non-finite float as a string, which a float column accepts.
fn restore_floats(json: &mut Value, exact: &Exact) {
    match (json, exact) {
        (json, Exact::Option(Some(inner)) | Exact::Newtype(inner)) => restore_floats(json, inner),
        (json @ Value::Null, Exact::F32(float)) => *json = float.to_string().into(),
        (json @ Value::Null, Exact::F64(float)) => *json = float.to_string().into(),
        (Value::Array(items), Exact::Seq(exact)) => {
            let pairs = items.iter_mut().zip(exact);
            pairs.for_each(|(item, exact)| restore_floats(item, exact));
        }
        (Value::Object(fields), Exact::Map(exact)) => {
            for (name, exact) in exact {
                if let Exact::String(name) = name
                    && let Some(field) = fields.get_mut(name)
                {
                    restore_floats(field, exact);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_non_finite_float_does_not_become_null() {
        #[derive(Serialize)]
        struct Row {
            absent: Option<f64>,
            nan: Option<f64>,
            vector: Vec<f32>,
        }
        let row = Row {
            absent: None,
            nan: Some(f64::NAN),
            vector: vec![0.5, f32::NEG_INFINITY],
        };
        let expected = json!({"absent": null, "nan": "NaN", "vector": [0.5, "-inf"]});
        assert_eq!(to_values(&[row]), Ok(vec![expected]));
    }
}
