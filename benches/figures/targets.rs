//! The table of targets and what was measured against each.

use std::fmt;

#[derive(Default)]
pub struct Targets(Vec<String>);

/// A bound on a ratio, and how to print both.
#[derive(Clone, Copy)]
pub enum Goal {
    /// At least this share of something.
    Share(f64, &'static str),
    /// At least this many times something.
    Times(f64, &'static str),
    /// At most this many of a unit.
    Within(f64, &'static str),
}

impl Targets {
    pub fn add(&mut self, work: impl fmt::Display, goal: Goal, figure: f64) {
        let (target, measured, is_met) = match goal {
            Goal::Share(least, of) => (
                format!("{:.0}% of {of}", 100.0 * least),
                format!("{:.0}%", 100.0 * figure),
                figure >= least,
            ),
            Goal::Times(least, of) => (
                format!("{least} times {of}"),
                format!("{figure:.1} times"),
                figure >= least,
            ),
            Goal::Within(most, unit) => (
                format!("at most {most} {unit}"),
                format!("{figure:.2}"),
                figure <= most,
            ),
        };
        let verdict = if is_met { "" } else { " **missed**" };
        self.0
            .push(format!("| {work} | {target} | {measured}{verdict} |"));
    }
}

impl fmt::Display for Targets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Work | Target | Measured |\n|---|---|---|")?;
        self.0.iter().try_for_each(|row| writeln!(f, "{row}"))
    }
}
