//! Which texts a search finds, and how it scores them.

use ferryline::{Language, Match};
use rand::prelude::*;

use super::*;

fn bodies<S: AsRef<str>>(first: u64, texts: impl IntoIterator<Item = S>) -> Write {
    Write::new().upsert(
        "Doc",
        Vec::from_iter(
            (first..)
                .zip(texts)
                .map(|(id, text)| json!({"id": id, "body": text.as_ref()})),
        ),
    )
}

fn by_words() -> Index {
    Index::new("Doc", "body", IndexKind::Fts)
}

impl Handle {
    async fn matches(&self, search: Search) -> Vec<u64> {
        let mut found = self.found(search.k(100)).await;
        found.sort_unstable();
        found
    }

    async fn scored(&self, search: Search, rank: &str) -> Vec<(u64, f64)> {
        let rows: Vec<Value> = self
            .snapshot()
            .await
            .search(search)
            .await
            .unwrap()
            .rows()
            .unwrap();
        rows.iter()
            .map(|row| (row["id"].as_u64().unwrap(), row[rank].as_f64().unwrap()))
            .collect()
    }
}

#[test]
fn a_word_is_found_in_any_script_case_form_and_length_with_an_index_and_without() {
    let (hash, long) = (
        "87e9f15c0ffee4d2b7a1930de5c6f8a47b3e21d9",
        "x".repeat(20_000),
    );
    let cases = [
        ("夜间渡轮从港口出发", "渡轮"),
        ("東京都に住んでいます", "京都"),
        ("ﾌｪﾘｰターミナル", "フェリー"),
        ("서울에서 배를 탔다", "서울"),
        ("เรือข้ามฟากออกตอนกลางคืน", "ข้ามฟาก"),
        ("नौका रात में हिन्दी", "हिन्दी"),
        ("العَبَّارَة تغادر", "العبارة"),
        ("שָׁלוֹם עולם", "שלום"),
        ("İstanbul'da", "istanbul"),
        ("DİYARBAKIR", "diyarbakır"),
        ("ΟΔΥΣΣΕΑΣ", "οδυσσέας"),
        ("Ёлка и паром", "ЕЛКА"),
        ("Cafe\u{301} noir", "CAFÉ"),
        ("Große Fähre", "GROSSE"),
        ("Đường phố", "duong"),
        ("ｗｉｄｅ ﬁle", "file"),
        ("hy\u{ad}phen", "hyphen"),
        ("用Rust写的", "rust"),
        (&*format!("fixed in {hash}."), &*hash.to_uppercase()),
        (&long, &long),
    ]
    .map(|(text, word)| (text.to_owned(), word.to_owned()));
    run(async {
        let handle = Site::memory().create_with(DOCS).await;
        handle
            .write(bodies(0, cases.iter().map(|(text, _)| text)))
            .await;
        for is_indexed in [false, true] {
            if is_indexed {
                assert_eq!(
                    handle
                        .main
                        .create_index(by_words())
                        .await
                        .unwrap()
                        .unindexed_rows,
                    0
                );
            }
            for (id, (_, word)) in (0..).zip(&cases) {
                for matching in [Match::Any, Match::All, Match::Phrase, Match::Prefix] {
                    assert_eq!(
                        handle.matches(about(word).matching(matching)).await,
                        [id],
                        "{word:.20} {matching:?} {is_indexed}"
                    );
                }
            }
        }
    });
}

#[test]
fn each_way_of_matching_and_a_language_hold_for_indexed_and_fresh_rows_alike() {
    let texts = [
        "the night ferry",
        "ferry by night",
        "ferries are running",
        "a fern",
        "night",
    ];
    for (language, ferry, run_on) in [
        (None, vec![0, 1], vec![]),
        (Some(Language::English), vec![0, 1, 2], vec![2]),
    ] {
        run(async {
            let handle = Site::memory().create_with(DOCS).await;
            handle.write(bodies(0, texts)).await;
            let created = handle
                .main
                .create_index(language.into_iter().fold(by_words(), Index::language))
                .await;
            assert_eq!(created.unwrap().language, language);
            handle.write(bodies(10, texts)).await;
            for (text, matching, expected) in [
                ("ferry", Match::Any, &ferry[..]),
                ("runs", Match::Any, &run_on),
                ("fern night", Match::Any, &[0, 1, 3, 4]),
                ("night, ferry", Match::All, &[0, 1]),
                ("night, ferry", Match::Phrase, &[0]),
                ("fer", Match::Prefix, &[0, 1, 2, 3]),
                ("runni fer", Match::Prefix, &[2]),
                ("?", Match::All, &[]),
            ] {
                let both = Vec::from_iter(
                    expected
                        .iter()
                        .copied()
                        .chain(expected.iter().map(|id| id + 10)),
                );
                assert_eq!(
                    handle.matches(about(text).matching(matching)).await,
                    both,
                    "{text} {matching:?} {language:?}"
                );
            }
        });
    }
}

/// The textbook's formula.
fn bm25(rows: &[Value], words: &[&str]) -> Vec<(u64, f64)> {
    let texts = rows.iter().filter_map(|row| {
        Some((
            row["id"].as_u64()?,
            Vec::from_iter(row["body"].as_str()?.split_whitespace()),
        ))
    });
    let texts = Vec::from_iter(texts.filter(|(_, text)| !text.is_empty()));
    let (count, total) = (
        texts.len() as f64,
        texts.iter().map(|(_, text)| text.len()).sum::<usize>() as f64,
    );
    let rarities = Vec::from_iter(words.iter().map(|word| {
        let holders = texts.iter().filter(|(_, text)| text.contains(word)).count() as f64;
        (1.0 + (count - holders + 0.5) / (holders + 0.5)).ln()
    }));
    let score = |text: &[&str]| -> f64 {
        let of_word = |(word, rarity)| {
            let frequency = text.iter().filter(|own| *own == word).count() as f64;
            rarity * frequency * 2.2
                / (frequency + 1.2 * (0.25 + 0.75 * text.len() as f64 * count / total))
        };
        words.iter().zip(&rarities).map(of_word).sum()
    };
    texts
        .iter()
        .map(|(id, text)| (*id, score(text)))
        .filter(|(_, score)| *score > 0.0)
        .collect()
}

#[test]
fn scores_are_plain_bm25_of_the_live_rows_whichever_are_indexed() {
    run(async {
        let (site, mut random) = (
            Site::memory().with(|s| s.index_lag_rows = 300),
            SmallRng::seed_from_u64(1),
        );
        let mut texts = |count, longest| {
            let mut text = |_| {
                String::from_iter(
                    (0..random.random_range(0..longest))
                        .map(|_| format!("w{} ", random.random_range(1..200_u32).isqrt())),
                )
            };
            Vec::from_iter((0..count).map(&mut text))
        };
        site.create_with(DOCS)
            .await
            .main
            .create_index(by_words())
            .await
            .unwrap();
        for write in [
            bodies(0, texts(900, 400)),
            bodies(800, texts(400, 6)),
            bodies(100, texts(50, 20)).delete("Doc", Vec::from_iter(300..500)),
        ] {
            let handle = site.open().await;
            handle.write(write).await;
            let expected = bm25(
                &handle.sql("SELECT id, body FROM Doc ORDER BY id").await,
                &["w1", "w14"],
            );
            let before = handle.scored(about("w1 w14").k(2000), "_score").await;
            handle.store.close().await.unwrap();
            let handle = site.open().await;
            assert!(
                handle.lags().await[0] < 300 && before.is_sorted_by(|one, next| one.1 >= next.1)
            );
            assert_eq!(
                handle.scored(about("w1 w14").k(2000), "_score").await,
                before
            );
            assert_eq!(
                handle
                    .scored(about("w1 w14").k(5).exact(true), "_score")
                    .await,
                before[..5]
            );
            let odd = handle
                .scored(about("w1 w14").k(2000).filter("id % 2 = 1"), "_score")
                .await;
            assert_eq!(
                odd,
                Vec::from_iter(before.iter().copied().filter(|(id, _)| id % 2 == 1))
            );
            let by_id = std::collections::BTreeMap::from_iter(before);
            assert!(
                by_id.len() == expected.len()
                    && expected
                        .iter()
                        .all(|(id, score)| (by_id[id] - score).abs() < 1e-5)
            );
        }
    });
}

#[test]
fn a_hybrid_search_fuses_the_two_ranks_under_one_filter() {
    run(async {
        let site = Site::folder();
        let (handle, filter) = (indexed(&site).await, "year < 40");
        let rankings = [
            handle.found(near(3).k(50).filter(filter)).await,
            handle.found(about("w9 tide").k(50).filter(filter)).await,
        ];
        let fused = handle
            .scored(
                near(3).and_text("body", "w9 tide").filter(filter),
                "_relevance_score",
            )
            .await;
        let expected = |id| {
            rankings
                .iter()
                .filter_map(|ranking| ranking.iter().position(|other| *other == id))
                .map(|rank| 1.0 / (61.0 + rank as f64))
                .sum::<f64>()
        };
        assert!(
            fused.len() == 10 && fused[0].0 == 3 && fused.iter().any(|(id, _)| *id == 9),
            "{fused:?}"
        );
        assert!(
            fused
                .iter()
                .all(|(id, score)| (score - expected(*id)).abs() < 1e-6)
        );
        let request = json!({"type": "Doc", "column": "embedding", "vector": vector(3), "text": "w9 tide", "text_column": "body", "match": "any", "where": filter});
        let answer = crate::http::client::Served::start(&site, &[])
            .send("POST /v1/search", request)
            .await
            .ok();
        let options = [
            "--vector",
            &json!(vector(3)).to_string(),
            "--text",
            "w9 tide",
            "--text-column",
            "body",
            "--match",
            "any",
            "--where",
            filter,
            "--json",
        ];
        assert_eq!(
            answer,
            site.cli(&[&["search", "Doc", "embedding"], &options[..]].concat())
                .json()
        );
        assert_eq!(answer["rows"][9]["id"], fused[9].0);
    });
}
