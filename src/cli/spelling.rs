//! The library's hints name options and calls as Rust does. This is how the command line spells them.

use ferryline_protocol::Error;

const NAMES: &[(&str, &str)] = &[
    ("all", "--all"),
    ("allow_drop", "--allow-drop"),
    ("allow_empty", "--allow-empty"),
    ("backslash_quotes", "--backslash-quotes"),
    ("columns", "--no-header --columns"),
    ("commit", "`ferryline commit ID`"),
    ("create", "`ferryline init --schema FILE`"),
    ("date_format", "--date-format"),
    ("decimal", "--decimal"),
    ("delimiter", "--delimiter"),
    ("diff", "`ferryline diff`"),
    ("encoding", "--encoding"),
    ("fill_missing", "--fill-missing"),
    ("filter", "--where"),
    ("format", "--format"),
    ("ignore_extra", "--ignore-extra"),
    ("indexes", "`ferryline index list`"),
    ("kind", "--kind"),
    ("mode", "--mode"),
    ("no_quotes", "--no-quotes"),
    ("null", "--null"),
    ("on_conflict", "--on-conflict"),
    ("only_author", "--only-author NAME"),
    ("partial", "--partial"),
    ("rejects", "--rejects FILE"),
    ("rename", "--rename"),
    ("skip_lines", "--skip-lines"),
    ("snapshot", "--at"),
    ("type_name", "--type"),
    ("verify", "`ferryline verify`"),
];

pub fn spell(error: Error) -> Error {
    ferryline_protocol::text::respell(error, NAMES)
}
