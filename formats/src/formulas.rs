//! Text that a spreadsheet would run as a formula. A CSV export escapes it, and a load undoes that.

/// What starts a formula, in both widths.
const SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub const ESCAPE: char = '\'';

/// Text that looks escaped already is escaped too, or a load would take its own `'` away.
pub fn needs_escape(text: &str) -> bool {
    let text = text.trim_start_matches(ESCAPE);
    text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(SIGNS)
}

/// The text of a quoted cell.
pub fn unescaped(cell: &str) -> &str {
    let text = cell.strip_prefix(ESCAPE).filter(|text| needs_escape(text));
    text.unwrap_or(cell)
}
