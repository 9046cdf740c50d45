//! Colour, which only a terminal gets.

use std::fmt::Display;
use std::io::IsTerminal;

use anstyle::{AnsiColor, Style};

pub const HEADING: Style = Style::new().bold();
pub const COMMIT: Style = AnsiColor::Yellow.on_default();
pub const PLACE: Style = AnsiColor::Cyan.on_default();
pub const ADDED: Style = AnsiColor::Green.on_default();
pub const REMOVED: Style = AnsiColor::Red.on_default();
pub const ERROR: Style = REMOVED.bold();

/// Styles text for one stream.
#[derive(Clone, Copy)]
pub struct Painter(bool);

impl Painter {
    pub fn of(stream: &impl IsTerminal) -> Self {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self(
            !is_set("NO_COLOR") && (is_set("CLICOLOR_FORCE") || (stream.is_terminal() && !is_dumb)),
        )
    }

    /// One line. Whatever the text holds, only the style reaches the terminal as a control sequence.
    pub fn paint(self, style: Style, text: impl Display) -> String {
        let text = super::output::printable(&text.to_string());
        match self.0 {
            true => format!("{style}{text}{style:#}"),
            false => text,
        }
    }
}
