//! The library's hints name options and calls as Rust does. This is how HTTP spells them.

use ferryline_protocol::Error;

const NAMES: &[(&str, &str)] = &[
    ("allow_drop", "allow_drop=true"),
    ("allow_empty", "allow_empty=true"),
    ("columns", "no_header=true and columns"),
    ("commit", "GET /v1/commit"),
    ("create", "`ferryline init`"),
    ("date_format", "date_format"),
    ("decimal", "decimal"),
    ("delimiter", "delimiter"),
    ("diff", "GET /v1/diff"),
    ("encoding", "encoding"),
    ("fill_missing", "fill_missing=true"),
    ("filter", "where"),
    ("format", "format"),
    ("ignore_extra", "ignore_extra=true"),
    ("indexes", "GET /v1/indexes"),
    ("kind", "kind"),
    ("no_quotes", "no_quotes=true"),
    ("null", "null"),
    ("on_conflict", "on_conflict"),
    ("rejects", "rejects=true"),
    ("rename", "rename"),
    ("skip_lines", "skip_lines"),
    ("snapshot", "at"),
    ("type_name", "type"),
    ("verify", "`ferryline verify`"),
];

pub fn spell(error: Error) -> Error {
    ferryline_protocol::text::respell(error, NAMES)
}
