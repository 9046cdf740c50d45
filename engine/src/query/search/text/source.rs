//! Some texts with their tokens: a part of an index's segment, or one unindexed file, whose tokens are
//! worked out in memory. A search reads both alike.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Schema, UInt32Type, UInt64Type};
use ferryline_protocol::Language;
use fst::automaton::{Automaton, Str};
use fst::{IntoStreamer, Streamer};
use futures::future::try_join_all;
use lance_core::ROW_ID;
use lance_core::cache::LanceCache;
use lance_index::scalar::inverted::{
    DOCS_FILE, INVERT_LIST_FILE, LENGTH_COL, METADATA_FILE, NUM_TOKEN_COL, PostingList,
    TOKEN_FST_BYTES_COL, TOKENS_FILE,
};
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{IndexReader, IndexStore};
use object_store::path::Path;
use uuid::Uuid;

use super::postings::Postings;
use crate::error::{Error, Result};
use crate::query::search::rows::{Rows, Run};
use crate::store::storage::{Reader, for_lance};
use crate::tables::format::WHOLE_FILE_BYTES;
use crate::tables::segment_build::place_of;
use crate::tables::table::{SearchCache, SearchKey, Segment, Weighed, segment_folder};
use crate::tables::words::Analyzer;

/// What a token takes in memory beside its postings.
const TOKEN_BYTES: usize = 64;

pub struct Source {
    /// The row id of each text. In an unindexed file a text's number is its offset, and this is empty.
    pub ids: Vec<u64>,
    /// By fragment id, and for an unindexed file under 0.
    pub lengths: HashMap<u32, Lengths>,
    tokens: Tokens,
}

/// How many tokens the texts of one fragment have.
#[derive(Default)]
pub struct Lengths {
    pub by_offset: Vec<u32>,
    /// Of those that have any.
    pub texts: u64,
    pub total: u64,
}

enum Tokens {
    Built(BTreeMap<Box<str>, Arc<Postings>>),
    Stored(Stored),
}

struct Stored {
    part: (Uuid, u64),
    /// From a token to its row of `lists`.
    numbers: fst::Map<Vec<u8>>,
    lists: Arc<dyn IndexReader>,
    reader: Arc<Reader>,
    folder: Path,
}

pub struct Parts(pub Vec<Source>);

impl Weighed for Parts {
    fn bytes(&self) -> usize {
        self.0.iter().map(Source::bytes).sum()
    }
}

impl Lengths {
    fn set(&mut self, offset: u32, tokens: u32) {
        self.by_offset
            .resize(self.by_offset.len().max(offset as usize + 1), 0);
        self.by_offset[offset as usize] = tokens;
        (self.texts, self.total) = (
            self.texts + u64::from(tokens > 0),
            self.total + u64::from(tokens),
        );
    }
}

impl Parts {
    pub async fn of_file(
        rows: Rows<'_>,
        fragment: usize,
        column: usize,
        language: Option<Language>,
    ) -> Result<Arc<Self>> {
        let build = async {
            let (mut analyzer, mut lengths, mut tokens) = (
                Analyzer::new(language)?,
                Lengths::default(),
                HashMap::<Box<str>, Postings>::new(),
            );
            let visit = |run: Run| {
                for (offset, text) in run.offsets.zip(run.columns[0].as_string::<i32>()) {
                    let mut position = 0;
                    analyzer.each_token(text.unwrap_or_default(), |token| {
                        match tokens.get_mut(token) {
                            Some(postings) => postings.push(offset, position),
                            None => tokens
                                .entry(token.into())
                                .or_default()
                                .push(offset, position),
                        }
                        position += 1;
                    });
                    lengths.set(offset, position);
                }
                Ok(())
            };
            rows.scan(&[fragment], &[column], false, visit).await?;
            let tokens = Tokens::Built(
                tokens
                    .into_iter()
                    .map(|(token, postings)| (token, Arc::new(postings)))
                    .collect(),
            );
            Ok(Self(vec![Source {
                ids: Vec::new(),
                lengths: [(0, lengths)].into(),
                tokens,
            }]))
        };
        let key = rows
            .table
            .layout
            .index_key(rows.table.fragments[fragment].file.id, &[column]);
        rows.cache()
            .get_or_load(SearchKey::Words(key, language), build)
            .await
    }

    pub async fn of_segment(rows: Rows<'_>, segment: &Segment) -> Result<Arc<Self>> {
        let read = async {
            let (reader, folder) = (
                rows.files.reader(),
                segment_folder(&rows.table.layout.shape, segment.uuid),
            );
            let sizes = segment
                .files
                .iter()
                .flatten()
                .map(|file| (file.path.clone(), file.size_bytes));
            let metadata = Arc::new(
                rows.files
                    .store
                    .caches
                    .lance
                    .file_metadata_cache()
                    .with_key_prefix(folder.as_ref()),
            );
            let store = LanceIndexStore::new(
                for_lance(reader.clone(), WHOLE_FILE_BYTES)?,
                folder.clone(),
                metadata as Arc<LanceCache>,
            )
            .with_file_sizes(sizes.collect());
            let about = reader
                .decode(&folder, store.open_index_file(METADATA_FILE))
                .await?;
            let parts = about
                .schema()
                .metadata
                .get("partitions")
                .and_then(|listed| serde_json::from_str::<Vec<u64>>(listed).ok());
            let parts = parts.ok_or_else(|| malformed(&folder))?.into_iter();
            try_join_all(Vec::from_iter(parts.map(|part| {
                Source::read(&store, &reader, &folder, (segment.uuid, part))
            })))
            .await
            .map(Self)
        };
        rows.cache()
            .get_or_load(SearchKey::Segment(segment.uuid), read)
            .await
    }
}

impl Source {
    async fn read(
        store: &LanceIndexStore,
        reader: &Arc<Reader>,
        folder: &Path,
        part: (Uuid, u64),
    ) -> Result<Self> {
        let open = async |name: &str| {
            store
                .open_index_file(&format!("part_{}_{name}", part.1))
                .await
        };
        let whole = async |name| {
            let file = open(name).await?;
            file.read_range(0..file.num_rows(), None).await
        };
        let reading = async {
            futures::try_join!(whole(TOKENS_FILE), whole(DOCS_FILE), open(INVERT_LIST_FILE))
        };
        let (tokens, texts, lists) = reader.decode(folder, reading).await?;
        let decode = || {
            let numbers = fst::Map::new(
                tokens
                    .column_by_name(TOKEN_FST_BYTES_COL)?
                    .as_binary_opt::<i64>()?
                    .iter()
                    .next()??
                    .to_vec(),
            )
            .ok()?;
            let ids = texts
                .column_by_name(ROW_ID)?
                .as_primitive_opt::<UInt64Type>()?
                .values()
                .to_vec();
            let mut lengths = HashMap::<u32, Lengths>::new();
            for (id, count) in ids.iter().zip(
                texts
                    .column_by_name(NUM_TOKEN_COL)?
                    .as_primitive_opt::<UInt32Type>()?
                    .values(),
            ) {
                let (fragment, offset) = place_of(*id);
                lengths.entry(fragment).or_default().set(offset, *count);
            }
            Some(Self {
                ids,
                lengths,
                tokens: Tokens::Stored(Stored {
                    part,
                    numbers,
                    lists,
                    reader: reader.clone(),
                    folder: folder.clone(),
                }),
            })
        };
        decode().ok_or_else(|| malformed(folder))
    }

    fn bytes(&self) -> usize {
        let lengths: usize = self
            .lengths
            .values()
            .map(|lengths| lengths.by_offset.capacity() * size_of::<u32>())
            .sum();
        lengths
            + size_of_val(&self.ids[..])
            + match &self.tokens {
                Tokens::Built(tokens) => tokens
                    .iter()
                    .map(|(token, postings)| TOKEN_BYTES + token.len() + postings.bytes())
                    .sum(),
                Tokens::Stored(stored) => stored.numbers.as_fst().size(),
            }
    }

    /// The tokens that it has which start so.
    pub fn tokens_from(&self, start: &str) -> Vec<String> {
        match &self.tokens {
            Tokens::Built(tokens) => {
                let later = tokens.range::<str, _>((Bound::Included(start), Bound::Unbounded));
                later
                    .map_while(|(token, _)| token.starts_with(start).then(|| token.to_string()))
                    .collect()
            }
            Tokens::Stored(stored) => {
                let (mut found, mut tokens) = (
                    stored
                        .numbers
                        .search(Str::new(start).starts_with())
                        .into_stream(),
                    Vec::new(),
                );
                while let Some((token, _)) = found.next() {
                    tokens.push(String::from_utf8_lossy(token).into_owned());
                }
                tokens
            }
        }
    }

    pub async fn postings(
        &self,
        cache: &SearchCache,
        token: &str,
    ) -> Result<Option<Arc<Postings>>> {
        let stored = match &self.tokens {
            Tokens::Built(tokens) => return Ok(tokens.get(token).cloned()),
            Tokens::Stored(stored) => stored,
        };
        let Some(row) = stored.numbers.get(token) else {
            return Ok(None);
        };
        let key = SearchKey::Part(stored.part.0, stored.part.1, row as u32);
        cache
            .get_or_load(
                key,
                stored
                    .reader
                    .decode(&stored.folder, stored.read_postings(row as usize)),
            )
            .await
            .map(Some)
    }
}

impl Stored {
    async fn read_postings(&self, row: usize) -> lance_core::Result<Postings> {
        let list = self.lists.read_range(row..row + 1, None).await?;
        // The file's metadata says how its lists are packed.
        let schema = Schema::new_with_metadata(
            list.schema_ref().fields().clone(),
            self.lists.schema().metadata.clone(),
        );
        let list = RecordBatch::try_new(schema.into(), list.columns().to_vec())?;
        let (length, mut postings) = (
            list[LENGTH_COL].as_primitive::<UInt32Type>().value(0),
            Postings::default(),
        );
        for (text, _, positions) in PostingList::from_batch(&list, Some(0.0), Some(length))?.iter()
        {
            positions
                .into_iter()
                .flatten()
                .for_each(|position| postings.push(text as u32, position));
        }
        Ok(postings)
    }
}

fn malformed(folder: &Path) -> Error {
    Error::corrupt(folder, "it is no text index that Ferryline built")
}
