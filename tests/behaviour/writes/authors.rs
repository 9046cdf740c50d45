//! Who shares a commit with whom.

use std::io::{Read, Seek};

use serde_json::{Value, json};

use crate::support::*;

async fn authors_by_commit(site: Site) -> Value {
    let handle = site.create().await;
    let authors = ["one", "other", "one", "third", "other"]
        .into_iter()
        .enumerate();
    let writes = authors.map(|(n, author)| insert(n.to_string()).author(author));
    assert!(handle.together(writes).await.iter().all(Result::is_ok));
    let log = handle.log(9).await;
    log.iter().rev().skip(2).map(|c| json!(c.authors)).collect()
}

#[test]
fn the_oldest_write_picks_the_author_and_all_of_theirs_go() {
    let expected = json!([{"one": 2}, {"other": 2}, {"third": 1}]);
    assert_eq!(run(authors_by_commit(Site::memory())), expected);
}

#[test]
fn with_mix_authors_everyone_goes_and_is_counted() {
    let site = Site::memory().with(|settings| settings.mix_authors = true);
    let expected = json!([{"one": 2, "other": 2, "third": 1}]);
    assert_eq!(run(authors_by_commit(site)), expected);
}

#[test]
fn cut_batches_are_counted_and_a_long_run_of_them_is_logged_once() {
    Recorder::isolated(async |metrics| {
        let mut log = tempfile::tempfile().unwrap();
        tracing_subscriber::fmt()
            .with_writer(log.try_clone().unwrap())
            .init();
        let handle = Site::memory().create().await;
        let mut cuts_and_advice = async |authors: u64| {
            let by = |author| set_age("a", 1).author(format!("author {author}"));
            handle.together((0..authors).map(by)).await;
            let mut text = String::new();
            log.rewind()
                .and_then(|()| log.read_to_string(&mut text))
                .unwrap();
            let advice = text.matches("set mix_authors = true").count();
            (metrics.count("batches_cut_by_author_total"), advice)
        };
        assert_eq!(cuts_and_advice(3).await, (2, 0));
        assert_eq!(cuts_and_advice(41).await, (42, 1));
    });
}
