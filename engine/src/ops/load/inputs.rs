//! What a load's locations hold: files, folders of part files, and Lance datasets, on a disk or in a
//! cloud. Everything here blocks, and must run on a runtime's blocking thread.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferryline_formats::Format;
use ferryline_formats::read::{Options, Partition};
use ferryline_protocol::text::quoted;
use ferryline_protocol::{Error, Result};
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::runtime::Handle;
use tokio_util::io::StreamReader;

use super::batches::Batches;
use super::cloud::connect;
use super::dataset::batches_of;
use crate::error;
use crate::store::storage::{is_cloud_uri, store_error};

/// What Hive, Spark, DuckDB and pyarrow call the folder of the rows that have null.
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
const MAX_DEPTH: usize = 32;

pub enum Input {
    /// A file, a folder or a dataset, by its path or its URI.
    Location(PathBuf),
    Dataset(String),
    Given(Content),
}

pub enum Content {
    Bytes(Box<dyn Read + Send>),
    Batches(Batches),
}

/// One file's worth of rows.
pub struct Part {
    name: Option<String>,
    partitions: Vec<Partition>,
    bytes: Bytes,
}

enum Bytes {
    File(PathBuf),
    Object(Arc<dyn ObjectStore>, object_store::path::Path),
    Dataset(String),
    Given(Content),
}

impl Input {
    /// In the order of their names.
    pub fn parts(self) -> Result<Vec<Part>> {
        let whole = |name, bytes| {
            Ok(vec![Part {
                name,
                partitions: Vec::new(),
                bytes,
            }])
        };
        let path = match self {
            Self::Given(content) => return whole(None, Bytes::Given(content)),
            Self::Dataset(uri) => return whole(Some(uri.clone()), Bytes::Dataset(uri)),
            Self::Location(path) => path,
        };
        let name = path.display().to_string();
        let files = match is_cloud_uri(&name) {
            true => Handle::current()
                .block_on(objects_at(&name))
                .map_err(error::Error::into_public)?,
            false if path.is_dir() => {
                files_in(&path, "", 0).map_err(|fault| unlisted(&name, &fault))?
            }
            false => return whole(Some(name), Bytes::File(path)),
        };
        if files
            .iter()
            .any(|(below, _)| below.starts_with("_versions/"))
        {
            return whole(Some(name.clone()), Bytes::Dataset(name));
        }
        parts_of(&name, files)
    }
}

impl Part {
    /// Its content, and the load's options as they apply to it.
    pub fn open(self, options: &Options) -> Result<(Content, Options)> {
        let name = options.name.clone().or(self.name);
        let format = options.format.or_else(|| Format::of_file(name.as_ref()?));
        let mut options = Options {
            name,
            format,
            partitions: self.partitions,
            ..options.clone()
        };
        let content = match self.bytes {
            Bytes::Given(content) => content,
            Bytes::File(path) => Content::Bytes(Box::new(
                std::fs::File::open(path).map_err(|fault| options.unreadable(&fault))?,
            )),
            Bytes::Object(store, path) => {
                let name = quoted(path.as_ref());
                let failed = move |fault| store_error(&name, &fault).into_public();
                let object = Handle::current()
                    .block_on(store.get(&path))
                    .map_err(&failed)?;
                let pieces = object
                    .into_stream()
                    .map_err(move |fault| io::Error::other(failed(fault)));
                Content::Bytes(Box::new(Blocking(StreamReader::new(pieces))))
            }
            Bytes::Dataset(uri) => {
                Content::Batches(batches_of(uri).map_err(|error| options.in_file(error))?)
            }
        };
        if let Content::Batches(_) = content {
            options.format = Some(Format::Arrow);
        }
        Ok((content, options))
    }
}

struct Blocking<R>(R);

impl<R: AsyncRead + Unpin> Read for Blocking<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Handle::current().block_on(self.0.read(buffer))
    }
}

/// Files, each with its path below a location. That is empty if the location is the file itself.
type Listed = Vec<(String, Bytes)>;

fn files_in(folder: &Path, below: &str, depth: usize) -> io::Result<Listed> {
    if depth > MAX_DEPTH {
        return Err(io::Error::other(
            "its folders nest too deeply, or a link leads in a circle",
        ));
    }
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        let below = format!("{below}{}", name.to_string_lossy());
        match path.is_dir() {
            true => files.extend(files_in(&path, &format!("{below}/"), depth + 1)?),
            false => files.push((below, Bytes::File(path))),
        }
    }
    Ok(files)
}

async fn objects_at(uri: &str) -> error::Result<Listed> {
    let store = connect(uri).await?;
    let listed: Vec<_> = store
        .list(None)
        .try_collect()
        .await
        .map_err(|fault| store_error(&quoted(uri), &fault))?;
    let mut objects = Vec::from_iter(listed.into_iter().map(|meta| {
        (
            meta.location.to_string(),
            Bytes::Object(store.clone(), meta.location),
        )
    }));
    objects.retain(|(below, _)| !below.is_empty());
    if objects.is_empty()
        && let Some((folder, name)) = uri
            .rsplit_once('/')
            .filter(|(folder, name)| is_cloud_uri(folder) && !name.is_empty())
    {
        let (store, path) = (
            connect(folder).await?,
            object_store::path::Path::parse(name).map_err(|fault| unlisted(uri, &fault))?,
        );
        match store.head(&path).await {
            Ok(_) => objects.push((String::new(), Bytes::Object(store, path))),
            Err(object_store::Error::NotFound { .. }) => {}
            Err(fault) => return Err(store_error(&quoted(uri), &fault)),
        }
    }
    Ok(objects)
}

fn parts_of(location: &str, mut files: Listed) -> Result<Vec<Part>> {
    let refuse = |fault: &str, hint: &str| {
        Err(Error::invalid(format!("{} {fault}", quoted(location))).with_hint(hint))
    };
    let is_a_log = |below: &str| {
        below.starts_with("_delta_log/")
            || below.starts_with(".hoodie/")
            || below.ends_with(".metadata.json")
    };
    if files.iter().any(|(below, _)| is_a_log(below)) {
        return refuse(
            "is a Delta, Hudi or Iceberg table, whose files hold deleted rows too",
            "write its current rows as Parquet, and load that",
        );
    }
    if files.iter().any(|(below, _)| below.contains("/_versions/")) {
        return refuse(
            "is no Lance dataset itself, but holds some",
            "give the folder that holds one dataset's _versions",
        );
    }
    // Writers keep their markers, checksums and unfinished files under such names.
    let is_data = |name: &str| !name.starts_with(['_', '.']) || name.contains('=');
    files.retain(|(below, _)| below.split('/').all(is_data));
    files.sort_by(|one, other| one.0.cmp(&other.0));
    if files.is_empty() {
        return refuse(
            "holds no file to load",
            "give a file, a folder of files, or a Lance dataset",
        );
    }
    let part = |(below, bytes): (String, Bytes)| Part {
        partitions: below
            .rsplit_once('/')
            .unwrap_or_default()
            .0
            .split('/')
            .filter_map(partition)
            .collect(),
        name: Some(if below.is_empty() {
            location.to_owned()
        } else {
            format!("{}/{below}", location.trim_end_matches('/'))
        }),
        bytes,
    };
    Ok(files.into_iter().map(part).collect())
}

fn partition(folder: &str) -> Option<Partition> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (name, value) = folder.split_once('=')?;
    Some((
        decoded(name),
        (value != NULL_PARTITION).then(|| decoded(value)),
    ))
}

pub fn unlisted(location: &str, fault: &dyn std::fmt::Display) -> Error {
    Error::invalid(format!("cannot list {}: {fault}", quoted(location)))
        .with_hint("check the path and its permissions")
}
