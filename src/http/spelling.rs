//! The library's hints name options and calls as Rust does. This is how HTTP spells them.

use ferryline_protocol::Error;

const NAMES: &[(&str, &str)] = &[
    ("all", "\"all\": true"),
    ("allow_drop", "allow_drop=true"),
    ("allow_empty", "allow_empty=true"),
    ("backslash_quotes", "backslash_quotes=true"),
    ("columns", "no_header=true and `columns`"),
    ("commit", "GET /v1/commit?id=ID"),
    ("create", "`ferryline init`"),
    ("diff", "GET /v1/diff"),
    ("fill_missing", "fill_missing=true"),
    ("filter", "`where`"),
    ("ignore_extra", "ignore_extra=true"),
    ("indexes", "GET /v1/indexes"),
    ("no_quotes", "no_quotes=true"),
    ("partial", "partial=true"),
    ("rejects", "rejects=true"),
    ("snapshot", "`at`"),
    ("type_name", "`type`"),
    ("verify", "`ferryline verify`"),
];

pub fn spell(error: Error) -> Error {
    ferryline_protocol::text::respell(error, NAMES)
}
