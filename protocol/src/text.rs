//! Wording that error messages share.

use serde_json::Value;

use crate::digits::as_sent;

const EXCERPT_CHARS: usize = 80;
const LISTED_NAMES: usize = 20;

/// A value as JSON, cut short enough for a message.
pub fn excerpt(value: &Value) -> String {
    let text = as_sent(value);
    match text.char_indices().nth(EXCERPT_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// The value itself, or its [`excerpt`] if it is long.
pub fn shortened(value: Value) -> Value {
    Some(excerpt(&value))
        .filter(|text| text.len() != value.to_string().len() || text.ends_with('…'))
        .map_or(value, Value::from)
}

/// A user's text in quotes, with control characters escaped.
pub fn quoted(text: &str) -> String {
    excerpt(&Value::from(text))
}

/// A hint for an unknown name: the known one that it resembles, or else the choices.
pub fn suggest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let wanted: String = unknown.chars().take(EXCERPT_CHARS).collect();
    let wanted = wanted.to_lowercase();
    let closest = known
        .iter()
        .map(|name| (strsim::osa_distance(&wanted, &name.to_lowercase()), name))
        .filter(|(distance, name)| *distance <= (name.len() + 1) / 3)
        .min();
    match closest {
        Some((_, name)) => format!("did you mean {name}?"),
        None if known.is_empty() => "none is defined".to_owned(),
        None if known.len() > LISTED_NAMES => {
            format!("use one of: {}, …", known[..LISTED_NAMES].join(", "))
        }
        None => format!("use one of: {}", known.join(", ")),
    }
}

/// A hint names an option or a call by its Rust name, in backticks. This puts a front end's own
/// spelling in the place of each.
pub fn respell(error: crate::Error, names: &[(&str, &str)]) -> crate::Error {
    let replace =
        |hint: String, (name, own): &(&str, &str)| hint.replace(&format!("`{name}`"), own);
    let hint = names.iter().fold(error.hint().to_owned(), replace);
    error.with_hint(hint)
}

/// The text without the byte-order mark that Windows editors put first.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// Parses a TOML document, naming the line of a fault.
pub fn parse_toml<T: serde::de::DeserializeOwned>(what: &str, text: &str) -> crate::Result<T> {
    let text = without_bom(text);
    toml::from_str(text).map_err(|fault| {
        let (cause, hint) = explain(fault.message());
        let error = crate::Error::invalid(format!("malformed {what}: {cause}")).with_hint(hint);
        at_offset(text, fault.span().map(|span| span.start), error)
    })
}

/// Serde lists every name that it knows after an unknown one.
fn explain(message: &str) -> (&str, String) {
    match message
        .split_once(", expected ")
        .filter(|_| message.starts_with("unknown "))
    {
        Some((cause, known)) => (
            cause,
            suggest(
                cause.split('`').nth(1).unwrap_or_default(),
                known.split('`').skip(1).step_by(2),
            ),
        ),
        None => (message, "correct that line; the file is TOML".to_owned()),
    }
}

/// Adds to an error the line of the key at `path`, or of as much of the path as the document has.
pub(crate) fn at_toml_key(text: &str, path: &[&str], error: crate::Error) -> crate::Error {
    let text = without_bom(text);
    let document = toml::de::DeTable::parse(text)
        .map(toml::Spanned::into_inner)
        .unwrap_or_default();
    let (mut table, mut start) = (Some(&document), None);
    for name in path {
        let Some((key, value)) = table.and_then(|table| table.get_key_value(*name)) else {
            break;
        };
        (table, start) = (value.get_ref().as_table(), Some(key.span().start));
    }
    at_offset(text, start, error)
}

/// Adds to an error the line that a byte of the text is on.
fn at_offset(text: &str, start: Option<usize>, error: crate::Error) -> crate::Error {
    match start.and_then(|start| text.get(..start)) {
        Some(before) => error.with("line", before.matches('\n').count() + 1),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_is_suggested_and_a_far_one_lists_the_choices() {
        assert_eq!(suggest("emial", ["id", "email"]), "did you mean email?");
        assert_eq!(suggest("zip", ["id", "email"]), "use one of: id, email");
    }

    #[test]
    fn long_and_hostile_text_is_tamed() {
        assert_eq!(quoted("a\u{1b}[2J"), r#""a\u001b[2J""#);
        assert_eq!(quoted(&"é".repeat(500)).chars().count(), EXCERPT_CHARS + 1);
    }
}
