//! The part of Google Cloud Storage's XML API that Ferryline and Lance use, for one bucket.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::LazyLock;
use std::time::SystemTime;

use actix_web::http::header::HttpDate;
use actix_web::web::Query;
use parking_lot::Mutex;

use super::wire::{Exchange, listen, refusal, response};

/// Small, so that the tests meet listings of several pages.
const PAGE: usize = 120;

pub static FAKE_GCS: LazyLock<String> = LazyLock::new(|| listen(answer));

static OBJECTS: Mutex<BTreeMap<String, Object>> = Mutex::new(BTreeMap::new());

struct Object {
    bytes: Vec<u8>,
    generation: String,
    written: SystemTime,
}

fn decoded(query: &str) -> BTreeMap<String, String> {
    Query::from_query(query).unwrap().0
}

fn answer(mut exchange: Exchange) -> io::Result<()> {
    let bytes = exchange.body()?.to_vec();
    let (path, query) = exchange
        .target
        .split_once('?')
        .unwrap_or((&exchange.target, ""));
    let answer = match path[1..].split_once('/') {
        None => list(&decoded(query)),
        Some((_, name)) => on_object(&exchange, &decoded(&format!("name={name}"))["name"], bytes),
    };
    exchange.send(&answer)
}

fn on_object(request: &Exchange, name: &str, bytes: Vec<u8>) -> Vec<u8> {
    let mut objects = OBJECTS.lock();
    match (&*request.method, objects.get(name)) {
        ("PUT", Some(_)) if request.is_create() => refusal(412, "PreconditionFailed"),
        ("PUT", _) => {
            let generation = rand::random::<u32>().to_string();
            let headers = [("etag", &*generation), ("x-goog-generation", &generation)];
            let answer = response(200, &headers, "");
            let written = SystemTime::now();
            objects.insert(
                name.to_owned(),
                Object {
                    bytes,
                    generation,
                    written,
                },
            );
            answer
        }
        ("HEAD", None) => response(404, &[], ""),
        (_, None) => refusal(404, "NoSuchKey"),
        ("DELETE", Some(_)) => {
            objects.remove(name);
            response(204, &[], "")
        }
        (_, Some(object)) => read(request, object),
    }
}

fn read(request: &Exchange, object: &Object) -> Vec<u8> {
    let (size, written) = (
        object.bytes.len(),
        HttpDate::from(object.written).to_string(),
    );
    let range = request
        .header("range")
        .and_then(|range| range[6..].split_once('-'));
    let (start, end) = match range.map(|(start, last)| (start.parse(), last.parse::<usize>())) {
        None => (0, size),
        Some((Ok(start), _)) if start >= size => return refusal(416, "InvalidRange"),
        Some((Ok(start), last)) => (start, last.map_or(size, |last| size.min(last + 1))),
        Some((Err(_), suffix)) => (size.saturating_sub(suffix.unwrap()), size),
    };
    let span = format!("bytes {start}-{}/{size}", end.saturating_sub(1));
    let headers = [
        ("etag", &*object.generation),
        ("last-modified", &written),
        ("content-range", &span),
    ];
    let status = if range.is_some() { 206 } else { 200 };
    let mut answer = response(status, &headers, &object.bytes[start..end]);
    answer.truncate(
        answer.len()
            - if request.method == "HEAD" {
                end - start
            } else {
                0
            },
    );
    answer
}

fn list(query: &BTreeMap<String, String>) -> Vec<u8> {
    let option = |name| query.get(name).map_or("", String::as_str);
    let (prefix, after) = (
        option("prefix"),
        option("continuation-token").max(option("start-after")),
    );
    let (objects, mut items, mut folders) = (OBJECTS.lock(), Vec::new(), BTreeSet::new());
    let listed = objects.range(prefix.to_owned()..);
    let listed = listed.take_while(|(name, _)| name.starts_with(prefix));
    for (name, object) in listed.filter(|(name, _)| name.as_str() > after) {
        if let Some(end) = name[prefix.len()..]
            .find('/')
            .filter(|_| option("delimiter") == "/")
        {
            folders.insert(&name[..=prefix.len() + end]);
            continue;
        }
        let (size, time) = (
            object.bytes.len(),
            humantime::format_rfc3339_millis(object.written),
        );
        items.push(format!(
            "<Contents><Key>{name}</Key><Size>{size}</Size><LastModified>{time}</LastModified></Contents>"
        ));
        if items.len() == PAGE {
            items.push(format!(
                "<NextContinuationToken>{name}</NextContinuationToken>"
            ));
            break;
        }
    }
    let folder = |name| format!("<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>");
    items.extend(folders.into_iter().map(folder));
    response(
        200,
        &[],
        format!("<ListBucketResult>{}</ListBucketResult>", items.concat()),
    )
}
