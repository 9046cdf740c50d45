//! Where one token is in some texts.

use crate::tables::table::Weighed;

#[derive(Default)]
pub struct Postings {
    /// The numbers of the texts that have it, ascending, each with where its positions end.
    texts: Vec<(u32, u32)>,
    positions: Vec<u32>,
}

impl Weighed for Postings {
    fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.texts.capacity() * size_of::<(u32, u32)>()
            + self.positions.capacity() * size_of::<u32>()
    }
}

impl Postings {
    /// Texts, and the positions in each, must ascend.
    pub fn push(&mut self, text: u32, position: u32) {
        self.positions.push(position);
        match self.texts.last_mut().filter(|(last, _)| *last == text) {
            Some((_, end)) => *end += 1,
            None => self.texts.push((text, self.positions.len() as u32)),
        }
    }

    fn positions(&self, at: usize) -> &[u32] {
        let start = at.checked_sub(1).map_or(0, |before| self.texts[before].1);
        &self.positions[start as usize..self.texts[at].1 as usize]
    }

    fn positions_in(&self, text: u32) -> Option<&[u32]> {
        Some(
            self.positions(
                self.texts
                    .binary_search_by_key(&text, |(text, _)| *text)
                    .ok()?,
            ),
        )
    }
}

/// Each text in which the tokens come one after another, and how often they do.
pub fn occurrences(tokens: &[&Postings]) -> Vec<(u32, u32)> {
    let Some((place, rarest)) = (0..).zip(tokens).min_by_key(|(_, token)| token.texts.len()) else {
        return Vec::new();
    };
    let count = |(at, (text, _)): (usize, &(u32, u32))| {
        let own = rarest.positions(at);
        if tokens.len() == 1 {
            return Some((*text, own.len() as u32));
        }
        let all: Vec<&[u32]> = tokens
            .iter()
            .map(|token| token.positions_in(*text))
            .collect::<Option<_>>()?;
        let starts = own
            .iter()
            .filter_map(|position| position.checked_sub(place));
        let whole = starts.filter(|start| {
            (*start..)
                .zip(&all)
                .all(|(position, positions)| positions.binary_search(&position).is_ok())
        });
        Some((*text, whole.count() as u32)).filter(|(_, count)| *count > 0)
    };
    rarest.texts.iter().enumerate().filter_map(count).collect()
}
