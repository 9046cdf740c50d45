//! Compares what is stored with what the writers were told.

use crate::workload::{Event, Told};

const DESCRIBED_VIOLATIONS: usize = 20;

/// Counts how often each write's row is stored.
pub struct Check<'a> {
    seed: u64,
    histories: &'a [Vec<Told>],
    copies: Vec<Vec<u8>>,
    verdict: Verdict,
}

#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub violations: u64,
    /// The first few, in words.
    pub examples: Vec<String>,
}

impl Verdict {
    fn add(&mut self, violation: String) {
        self.violations += 1;
        if self.examples.len() < DESCRIBED_VIOLATIONS {
            self.examples.push(violation);
        }
    }
}

impl<'a> Check<'a> {
    pub fn new(seed: u64, histories: &'a [Vec<Told>]) -> Self {
        Self {
            seed,
            histories,
            copies: histories.iter().map(|told| vec![0; told.len()]).collect(),
            verdict: Verdict::default(),
        }
    }

    pub fn stored(&mut self, row: &Event) {
        let (writer, sequence) = row.writer_and_sequence();
        let of_writer = self.copies.get_mut(writer as usize);
        let Some(copies) = of_writer.and_then(|copies| copies.get_mut(sequence as usize)) else {
            return self.verdict.add(format!("row {} was never sent", row.id));
        };
        *copies = copies.saturating_add(1);
        if *row != Event::new(self.seed, writer, sequence) {
            (self.verdict).add(format!("row {} differs from what was sent", row.id));
        }
    }

    pub fn verdict(mut self) -> Verdict {
        for (writer, (history, copies)) in self.histories.iter().zip(&self.copies).enumerate() {
            for (sequence, (told, copies)) in history.iter().zip(copies).enumerate() {
                let (allowed, said) = match told {
                    Told::Committed => (1..=1, "was acknowledged"),
                    Told::NotCommitted => (0..=0, "was refused"),
                    Told::InDoubt => (0..=1, "was in doubt"),
                };
                if !allowed.contains(copies) {
                    let write = format!("write {sequence} of writer {writer}");
                    (self.verdict).add(format!("{write} {said} and is stored {copies} times"));
                }
            }
        }
        self.verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn violations(rows: &[Event]) -> Vec<String> {
        let histories = [vec![Told::Committed, Told::NotCommitted, Told::InDoubt]];
        let mut check = Check::new(7, &histories);
        rows.iter().for_each(|row| check.stored(row));
        check.verdict().examples
    }

    fn row(sequence: u32) -> Event {
        Event::new(7, 0, sequence)
    }

    #[test]
    fn a_write_in_doubt_may_be_present_or_absent() {
        assert_eq!(violations(&[row(0)]), [""; 0]);
        assert_eq!(violations(&[row(0), row(2)]), [""; 0]);
    }

    #[test]
    fn every_kind_of_wrong_store_is_caught() {
        for (rows, complaint) in [
            (vec![], "acknowledged and is stored 0 times"),
            (vec![row(0), row(0)], "acknowledged and is stored 2 times"),
            (vec![row(0), row(1)], "refused and is stored 1 times"),
            (vec![row(0), row(2), row(2)], "in doubt and is stored 2"),
            (vec![row(0), row(3)], "never sent"),
            (vec![Event::new(8, 0, 0)], "differs"),
        ] {
            let found = violations(&rows);
            assert!(
                matches!(&found[..], [only] if only.contains(complaint)),
                "{found:?}"
            );
        }
    }
}
