//! The first write raises a store to format 2, perhaps beside a process of release 0.1.

use std::path::PathBuf;

use ferryline::{Index, IndexKind};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::*;

type Change = for<'a> fn(&'a Handle) -> BoxFuture<'a, ()>;

fn registry_format(site: &Site) -> Value {
    let is_a_registry = |file: &PathBuf| file.extension() == Some("json".as_ref());
    let newest = site.files().into_iter().find(is_a_registry).unwrap();
    serde_json::from_slice::<Value>(&std::fs::read(newest).unwrap()).unwrap()["format"].take()
}

/// The catalog versions of a branch, newest first.
async fn versions(site: &Site, handle: &Handle) -> Vec<PathBuf> {
    let folder = format!("{}/_versions", handle.head().await.life());
    Vec::from_iter(
        site.files()
            .into_iter()
            .filter(|file| file.parent().unwrap().ends_with(&folder)),
    )
}

#[test]
fn the_registry_is_raised_before_any_other_object_is_stored() {
    let changes: [Change; 7] = [
        |side| side.write(insert("small")).map(drop).boxed(),
        |side| side.write(numbered(0..100, 1)).map(drop).boxed(),
        |side| side.main.optimize().map(|done| _ = done.unwrap()).boxed(),
        |side| {
            let index = Index::new("Person", "age", IndexKind::Btree);
            side.main
                .create_index(index)
                .map(|done| drop(done.unwrap()))
                .boxed()
        },
        |side| side.fork("new").map(drop).boxed(),
        |side| {
            side.store
                .create_tag("new", "team/side")
                .map(|done| drop(done.unwrap()))
                .boxed()
        },
        |side| {
            side.store
                .cleanup()
                .into_future()
                .map(|done| _ = done.unwrap())
                .boxed()
        },
    ];
    run(async {
        for (number, change) in changes.into_iter().enumerate() {
            let site = copy_of_the_fixture().with(|settings| settings.stage_bytes = 1000);
            let side = site.open().await.on("team/side");
            let nothing_so_far = async {
                let is_an_object = |request: &&Request| {
                    table_puts(request)
                        || (puts(request) && request.path.as_ref().starts_with("__manifest"))
                };
                assert_eq!(
                    side.tap.take().iter().filter(is_an_object).count(),
                    0,
                    "{number}"
                );
                assert_eq!(registry_format(&site), 1);
            };
            let gate = side.tap.hold(When::Before, registry_edits);
            paused_at(gate, change(&side), nothing_so_far).await;
            assert_eq!(registry_format(&site), 2);
            site.whole().await;
        }
    });
}

#[test]
fn it_is_read_and_handed_out_with_no_write_access_and_stays_of_format_1() {
    run(async {
        let site = copy_of_the_fixture();
        let side = site.open().await.on("team/side");
        assert_eq!(side.ids().await, ["ada", "bo", "unmerged"]);
        let people = side.table("Person").await;
        assert_eq!(crate::reads::stock_lance::scan(&people).await.num_rows(), 3);
        assert!(!side.tap.take().iter().any(puts));
        assert_eq!(registry_format(&site), 1);
    });
}

#[test]
fn a_new_version_takes_the_next_slot_with_another_magic_and_tables_get_higher_numbers() {
    run(async {
        let site = copy_of_the_fixture();
        let main = site.open().await;
        let (old, people) = (versions(&site, &main).await, main.table("Person").await);
        main.write(insert("new")).await;
        let now = versions(&site, &main).await;
        assert_eq!(now[1..], old);
        let magics = [&now[0], &now[1]].map(|file| std::fs::read(file).unwrap()[..8].to_vec());
        assert_eq!(magics, [b"FERRYLN2", b"FERRYLN1"]);
        let written = main.table("Person").await.version;
        main.main.restore("v1").await.unwrap();
        assert!(people.version < written && written < main.table("Person").await.version);
    });
}

#[test]
fn a_head_whose_files_are_only_in_its_copy_is_completed_before_anything_rests_on_it() {
    let changes: [Change; 8] = [
        |main| async { _ = main.store.cleanup().await.unwrap() }.boxed(),
        |main| {
            main.write(Write::new().insert("Tick", json!({"id": 5})))
                .map(drop)
                .boxed()
        },
        |main| main.fork("new").map(drop).boxed(),
        |main| {
            main.store
                .create_tag("new", "main")
                .map(|done| drop(done.unwrap()))
                .boxed()
        },
        |main| async { drop(main.store.branch("team/side").merge("main").await.unwrap()) }.boxed(),
        |main| {
            async {
                _ = main
                    .store
                    .branch("team/side")
                    .restore("main")
                    .await
                    .unwrap()
            }
            .boxed()
        },
        |main| async { drop(main.store.backup(Site::memory().builder()).await.unwrap()) }.boxed(),
        |main| main.table("Tick").map(drop).boxed(),
    ];
    run(async {
        for (number, change) in changes.into_iter().enumerate() {
            let site = copy_of_the_fixture();
            let main = site.open().await;
            let is_a_completion = |request: &Request| {
                request.verb == Verb::Put && request.path.as_ref().starts_with("__manifest")
            };
            let nothing_rests_on_it = async {
                let sent = main.tap.take();
                // A cleanup fences the other branch meanwhile.
                let others = usize::from(number == 0);
                assert!(
                    sent.iter().filter(|sent| commits(sent)).count() <= others,
                    "{number}"
                );
                assert_eq!(
                    site.open().await.branch_names().await,
                    ["main", "team/side"]
                );
                assert_eq!(site.open().await.store.tags("new").await.unwrap(), []);
            };
            let gate = main.tap.hold(When::Before, is_a_completion);
            paused_at(gate, change(&main), nothing_rests_on_it).await;
            assert!(site.whole().await.ids().await.contains(&"last".to_owned()));
        }
    });
}

#[test]
fn nothing_is_built_on_a_head_that_cannot_be_completed() {
    run(async {
        let site = copy_of_the_fixture();
        let main = site.open().await;
        let broken = main.tap.fail(When::Before, Fault::TimeOut, data_puts);
        assert_eq!(
            main.refusal(insert("new")).await.code(),
            ErrorCode::Unavailable
        );
        assert!(!main.tap.take().iter().any(commits));
        broken.open();
        main.write(insert("new")).await;
        assert!(site.whole().await.graph().await.contains("last new"));
    });
}

/// The last two commits of `main` are hidden at first, and then appear as 0.1 would make them.
#[test]
fn commits_of_format_1_that_follow_the_upgrade_are_folded_and_built_on() {
    run(async {
        let site = copy_of_the_fixture();
        let late = versions(&site, &site.open().await).await[..2].to_vec();
        late.iter()
            .for_each(|file| std::fs::rename(file, file.with_extension("late")).unwrap());
        let main = site.open().await;
        main.on("team/side").write(insert("upgrades")).await;
        assert_eq!(main.ids().await, ["ada", "bo", "di"]);

        let appear = async {
            late.iter()
                .for_each(|file| std::fs::rename(file.with_extension("late"), file).unwrap());
        };
        let gate = main.tap.hold(When::Before, commits);
        paused_at(gate, main.write(insert("new")), appear).await;
        assert_eq!(
            site.whole().await.ids().await,
            ["ada", "bo", "di", "eve", "last", "new"]
        );
    });
}

#[test]
#[ignore = "FERRYLINE_TEST_RELEASED must name the command of release 0.1"]
fn a_running_server_of_release_0_1_fails_closed_and_harms_nothing() {
    use std::io::{BufRead, BufReader};

    let (site, released) = (
        Site::folder(),
        std::env::var("FERRYLINE_TEST_RELEASED").unwrap(),
    );
    let old =
        |arguments: &[&str]| Ran::of(site.command(&released).args(arguments).spawn().unwrap());
    old(&["init", "--schema", &site.file("schema.toml", GRAPH)]).text();
    old(&["branch", "create", "side"]).text();
    let serve = ["serve", "--listen", "127.0.0.1:0", "--json"];
    let mut server = site.command(&released).args(serve).spawn().unwrap();
    let started = BufReader::new(server.stdout.take().unwrap()).lines().next();
    let started: Value = serde_json::from_str(&started.unwrap().unwrap()).unwrap();
    run(async {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let write = async |branch: &str, id: &str| {
            let body = json!({"ops": [{"op": "insert", "type": "Person", "rows": [{"id": id}]}]});
            let url = format!(
                "{}/v1/write?branch={branch}",
                started["url"].as_str().unwrap()
            );
            let request = client.post(url).header("content-type", "application/json");
            request
                .body(body.to_string())
                .send()
                .await
                .unwrap()
                .status()
                .as_u16()
        };
        assert_eq!(
            [write("main", "old").await, write("side", "old").await],
            [200; 2]
        );
        let main = site.open().await;
        main.write(insert("new")).await;
        main.checkpoint().await;

        let files = site.files();
        assert_ne!(old(&["cleanup", "--keep", "1"]).status, 0);
        assert_ne!(old(&["get", "Person", "old"]).status, 0);
        assert_eq!(site.files(), files);
        assert_eq!(write("side", "still-old").await, 200);
        for id in ["refused", "refused-again"] {
            assert!(write("main", id).await >= 500);
        }
        main.on("side").write(insert("new")).await;
        assert!(write("side", "refused").await >= 500);
        site.clean_up_for_good().await;
        let fresh = site.whole().await;
        assert_eq!(fresh.ids().await, ["new", "old"]);
        assert_eq!(fresh.on("side").ids().await, ["new", "old", "still-old"]);
    });
    server.kill().unwrap();
    server.wait().unwrap();
}
