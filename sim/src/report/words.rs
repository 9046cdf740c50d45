//! A report's figures, as sentences for a terminal or a page.

use super::Report;

impl Report {
    /// The figures in words, each under a label.
    pub fn summary(&self) -> Vec<(&'static str, String)> {
        let (fewest, most) = (self.min_per_writer, self.max_per_writer);
        let mut lines = vec![
            ("writes", self.outcomes()),
            ("throughput", self.throughput()),
            ("latency", self.latency()),
            ("fairness", format!("{fewest} to {most} writes per writer")),
            ("batches", self.batches()),
            ("check", self.verdict()),
        ];
        lines.extend(self.examples.iter().map(|example| ("", example.clone())));
        let first_error = self.first_error.iter();
        lines.extend(first_error.map(|error| ("first error", error.message().to_owned())));
        lines.extend(self.store.iter().map(|store| ("store", store.clone())));
        lines
    }

    fn outcomes(&self) -> String {
        let others = [
            (self.in_doubt, "of them in doubt"),
            (self.declined, "declined"),
            (self.reads, "reads"),
        ];
        let others = others.iter().filter(|(count, _)| *count > 0);
        let others = String::from_iter(others.map(|(count, what)| format!(", {count} {what}")));
        let (acked, commits, failed) = (self.acked, self.commits, self.failed);
        format!("{acked} acknowledged in {commits} commits, {failed} failed{others}")
    }

    fn throughput(&self) -> String {
        let answered = (self.acked + self.declined + self.reads) as f64;
        let share = 100.0 * answered / self.run.length().as_secs_f64() / self.limit_per_s();
        let limit = match self.run.world.options.rate {
            Some(_) => "the rate offered",
            None => "one round trip per call",
        };
        format!("{:.0} writes/s, {share:.0}% of {limit}", self.writes_per_s)
    }

    fn latency(&self) -> String {
        format!(
            "p50 {:.1} ms, p99 {:.1} ms, max {:.1} ms; a raw conditional PUT takes {:.1} ms",
            self.p50_ms, self.p99_ms, self.max_ms, self.rt_ms
        )
    }

    fn batches(&self) -> String {
        format!(
            "p50 {} writes, max {}; {:.3} requests per write",
            self.p50_batch, self.max_batch, self.requests_per_write
        )
    }

    fn verdict(&self) -> String {
        match self.violations {
            0 => "strictly serializable, and every acknowledged write is stored once".to_owned(),
            count => format!("FAILED with {count} violations at seed {}", self.seed),
        }
    }
}
