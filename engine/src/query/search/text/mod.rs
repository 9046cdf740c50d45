//! Finding the texts that best match a query, by BM25.
//!
//! The statistics are those of the table's live rows, whichever segment or file each is in and whatever
//! the filter is. So a score does not depend on which rows are indexed.

mod postings;
mod source;

use std::collections::{BTreeSet, HashMap};

use ferryline_protocol::{IndexDef, Language, Match};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use indexmap::IndexSet;

use postings::occurrences;
use source::{Parts, Source};

use super::scope::Scope;
use super::{Hit, Search, highest_first, keep_top};
use crate::error::Result;
use crate::query::sql::require_running;
use crate::store::storage::PARALLEL_REQUESTS;
use crate::tables::segment_build::place_of;
use crate::tables::table::Address;
use crate::tables::words::{Analyzer, words_of};

const K1: f64 = 1.2;
const B: f64 = 0.75;
/// Each may hold the tokens of a whole file.
const PARALLEL_SOURCES: usize = 8;
/// A shorter stem says too little of whether its word went on as a prefix does.
const SHORTEST_STEM: usize = 3;

/// What a text is scored for having.
#[derive(PartialEq, Eq, Hash)]
enum Term {
    /// Tokens, one after another.
    Phrase(Vec<String>),
    /// A token that starts so, or that is one of these stems.
    Prefix(String, BTreeSet<String>),
}

/// What the live rows of some sources hold.
#[derive(Default)]
struct Tally {
    texts: u64,
    tokens: u64,
    terms: Vec<Holders>,
}

#[derive(Clone, Default)]
struct Holders {
    count: u64,
    /// Those that meet the filter, each with how often it has the term and with its length.
    admitted: Vec<(Address, u32, u32)>,
}

/// The `k` best rows, best first. `index` is the one that would serve the search.
pub async fn best_rows(
    scope: &Scope<'_>,
    index: &IndexDef,
    text: &str,
    search: &Search,
    k: usize,
) -> Result<Vec<Hit>> {
    let (rows, matching) = (scope.rows, search.matching.unwrap_or_default());
    let (terms, column) = (
        terms_of(text, matching, index.language)?,
        rows.table.layout.def.def.position(&index.column)?,
    );
    let segments = Vec::from_iter(rows.table.segments_of(index).filter(|_| !search.exact));
    let indexed = segments
        .iter()
        .map(|segment| (Parts::of_segment(rows, segment).boxed(), None));
    let scanned = rows.table.uncovered_by(&segments).into_iter().map(|at| {
        (
            Parts::of_file(rows, at, column, index.language).boxed(),
            Some(at),
        )
    });
    let tally_parts = async |(parts, fragment): (
        futures::future::BoxFuture<'_, Result<std::sync::Arc<Parts>>>,
        _,
    )| {
        let mut tally = Tally::default();
        for source in &parts.await?.0 {
            tally.add(
                Placed {
                    scope,
                    source,
                    fragment,
                }
                .tally(&terms)
                .await?,
            );
        }
        Ok::<_, crate::error::Error>(tally)
    };
    let tallies = Vec::from_iter(
        indexed
            .chain(scanned)
            .filter(|_| !terms.is_empty())
            .map(tally_parts),
    );
    let (mut tallies, mut all) = (
        stream::iter(tallies).buffer_unordered(PARALLEL_SOURCES),
        Tally::default(),
    );
    while let Some(tally) = tallies.try_next().await? {
        all.add(tally);
    }
    Ok(all.best(
        if matching == Match::Any {
            1
        } else {
            terms.len()
        },
        k,
    ))
}

fn terms_of(text: &str, matching: Match, language: Option<Language>) -> Result<Vec<Term>> {
    let (mut analyzer, mut unstemmed) = (Analyzer::new(language)?, Analyzer::new(None)?);
    let words = if matching == Match::Phrase {
        vec![text.to_owned()]
    } else {
        words_of(text)
    };
    let term = |word: String| match (analyzer.tokens(&word), &unstemmed.tokens(&word)[..]) {
        (_, []) => None,
        (stems, [start]) if matching == Match::Prefix => {
            let shorter = start
                .char_indices()
                .skip(SHORTEST_STEM)
                .map(|(end, _)| start[..end].to_owned());
            Some(Term::Prefix(
                start.clone(),
                shorter
                    .chain(stems)
                    .filter(|_| language.is_some())
                    .collect(),
            ))
        }
        (tokens, _) => Some(Term::Phrase(tokens)),
    };
    Ok(IndexSet::<_>::from_iter(words.into_iter().filter_map(term))
        .into_iter()
        .collect())
}

/// A source in one table version.
struct Placed<'a> {
    scope: &'a Scope<'a>,
    source: &'a Source,
    /// Its position there, if it is an unindexed file.
    fragment: Option<usize>,
}

impl Placed<'_> {
    async fn tally(&self, terms: &[Term]) -> Result<Tally> {
        let mut tally = Tally::default();
        for (id, lengths) in &self.source.lengths {
            let Some(fragment) = self
                .fragment
                .or_else(|| self.scope.rows.table.position(*id))
            else {
                continue;
            };
            (tally.texts, tally.tokens) =
                (tally.texts + lengths.texts, tally.tokens + lengths.total);
            for length in self.scope.dead[fragment]
                .iter()
                .filter_map(|offset| lengths.by_offset.get(offset as usize))
            {
                (tally.texts, tally.tokens) = (
                    tally.texts - u64::from(*length > 0),
                    tally.tokens - u64::from(*length),
                );
            }
        }
        let counts = Vec::from_iter(terms.iter().map(|term| self.holders(term)));
        tally.terms = stream::iter(counts)
            .buffered(PARALLEL_SOURCES)
            .try_collect()
            .await?;
        Ok(tally)
    }

    async fn holders(&self, term: &Term) -> Result<Holders> {
        let mut holders = Holders::default();
        for (text, frequency) in self.occurrences(term).await? {
            if let Some((row, length)) = self.live(text) {
                holders.count += 1;
                holders
                    .admitted
                    .extend(self.scope.admits(row).then_some((row, frequency, length)));
            }
        }
        self.scope
            .rows
            .memory
            .try_grow(3 * size_of_val(&holders.admitted[..]))?;
        require_running().map(|()| holders)
    }

    async fn occurrences(&self, term: &Term) -> Result<Vec<(u32, u32)>> {
        let tokens = match term {
            Term::Phrase(tokens) => tokens.clone(),
            Term::Prefix(start, stems) => (stems
                | &BTreeSet::from_iter(self.source.tokens_from(start)))
                .into_iter()
                .collect(),
        };
        let reads = Vec::from_iter(
            tokens
                .iter()
                .map(|token| self.source.postings(self.scope.rows.cache(), token)),
        );
        let found: Vec<_> = stream::iter(reads)
            .buffered(PARALLEL_REQUESTS)
            .try_collect()
            .await?;
        let lists = Vec::from_iter(found.iter().flatten().map(|list| &**list));
        Ok(match term {
            Term::Phrase(_) if lists.len() < tokens.len() => Vec::new(),
            Term::Phrase(_) => occurrences(&lists),
            Term::Prefix(..) => {
                let mut all =
                    Vec::from_iter(lists.into_iter().flat_map(|list| occurrences(&[list])));
                all.sort_unstable();
                all.chunk_by(|one, next| one.0 == next.0)
                    .map(|same| (same[0].0, same.iter().map(|(_, count)| count).sum()))
                    .collect()
            }
        })
    }

    /// A text's row and its length, if it is live.
    fn live(&self, text: u32) -> Option<(Address, u32)> {
        let (id, row) = match self.fragment {
            Some(fragment) => (
                0,
                Some(Address {
                    fragment,
                    offset: text,
                })
                .filter(|_| !self.scope.dead[fragment].contains(text))?,
            ),
            None => self
                .source
                .ids
                .get(text as usize)
                .and_then(|id| Some((place_of(*id).0, self.scope.live(*id)?)))?,
        };
        Some((
            row,
            *self
                .source
                .lengths
                .get(&id)?
                .by_offset
                .get(row.offset as usize)?,
        ))
    }
}

impl Tally {
    fn add(&mut self, other: Self) {
        (self.texts, self.tokens) = (self.texts + other.texts, self.tokens + other.tokens);
        self.terms
            .resize(self.terms.len().max(other.terms.len()), Holders::default());
        for (ours, theirs) in self.terms.iter_mut().zip(other.terms) {
            ours.count += theirs.count;
            ours.admitted.extend(theirs.admitted);
        }
    }

    /// Of the rows that have `least` of the terms.
    fn best(&self, least: usize, k: usize) -> Vec<Hit> {
        let (texts, mut scores) = (self.texts as f64, HashMap::<Address, (f64, usize)>::new());
        for term in &self.terms {
            let rarity = ((texts - term.count as f64 + 0.5) / (term.count as f64 + 0.5)).ln_1p();
            for &(row, frequency, length) in &term.admitted {
                let (frequency, relative_length) = (
                    f64::from(frequency),
                    f64::from(length) * texts / self.tokens as f64,
                );
                let (score, terms) = scores.entry(row).or_default();
                *score += rarity * frequency * (K1 + 1.0)
                    / (frequency + K1 * (1.0 - B + B * relative_length));
                *terms += 1;
            }
        }
        let mut hits = Vec::from_iter(
            scores
                .into_iter()
                .filter(|(_, (_, terms))| *terms >= least)
                .map(|(row, (score, _))| (score as f32, row)),
        );
        keep_top(&mut hits, k, highest_first);
        hits
    }
}
