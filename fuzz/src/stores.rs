//! The targets that need a store. Each input gets a copy of the fixture of format 2, in memory. A
//! panic on one of the store's threads shows as the code `internal`.

use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ferryline::object_store::memory::InMemory;
use ferryline::object_store::{ObjectStoreExt, path};
use ferryline::{ErrorCode, MAIN, Result, Settings, Store};
use ferryline_protocol::envelope;
use serde_json::Value;
use tokio::runtime::Runtime;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/format-2");
/// The magic and the checksum.
const ENVELOPE_BYTES: usize = 16;
/// A peer may ask for a wait of any length.
const PATIENCE: Duration = Duration::from_secs(2);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("threads"));
/// Its objects, and the path of the newest version of `main`.
static STORE: LazyLock<(InMemory, path::Path)> = LazyLock::new(|| RUNTIME.block_on(read_fixture()));

async fn read_fixture() -> (InMemory, path::Path) {
    let (objects, mut unread) = (InMemory::new(), vec![Path::new(FIXTURE).to_owned()]);
    while let Some(next) = unread.pop() {
        match std::fs::read(&next) {
            Ok(bytes) => {
                let name = next
                    .strip_prefix(FIXTURE)
                    .expect("it is inside")
                    .to_string_lossy();
                objects
                    .put(&(*name).into(), bytes.into())
                    .await
                    .expect("memory");
            }
            Err(_) => unread.extend(
                next.read_dir()
                    .expect("the fixture")
                    .map(|entry| entry.expect("a file").path()),
            ),
        }
    }
    let head = open(objects.fork())
        .await
        .snapshot(MAIN)
        .await
        .expect("the fixture")
        .commit();
    (
        objects,
        format!(
            "__manifest/{}/_versions/{:020}.manifest",
            head.life(),
            u64::MAX - head.version()
        )
        .into(),
    )
}

async fn open(objects: InMemory) -> Store {
    let settings = Settings::from_toml("memory_bytes = 268435456\nsql_timeout = '2s'")
        .expect("valid settings");
    let builder = Store::builder("memory://fuzz")
        .object_store(Arc::new(objects))
        .settings(settings);
    builder.open().await.expect("the fixture")
}

/// Arrow's and Lance's decoders panic on some bytes, and the product turns that into an error. By
/// default libFuzzer would stop before it can.
pub fn allow_caught_panics() {
    drop(std::panic::take_hook());
}

fn is_accepted<T>(result: Result<T>) -> bool {
    result
        .inspect_err(|error| assert_ne!(error.code(), ErrorCode::Internal, "{error}"))
        .is_ok()
}

/// A catalog version with deltas, in place of the newest one, and with a checksum that fits.
pub fn deltas(input: &[u8]) -> bool {
    let (message, (objects, newest)) = (input.get(ENVELOPE_BYTES..).unwrap_or_default(), &*STORE);
    let (objects, version) = (
        objects.fork(),
        envelope::seal(message.len(), |bytes| bytes.extend(message)),
    );
    is_accepted(RUNTIME.block_on(async {
        objects.put(newest, version.into()).await.expect("memory");
        let snapshot = open(objects).await.snapshot(MAIN).await?;
        snapshot
            .get("Person", ["ada", "di"])
            .await?
            .rows::<Value>()?;
        snapshot.get("Sample", [2]).await?.rows::<Value>()?;
        snapshot.history("Person", "ada").limit(1).await?;
        snapshot.tables().await
    }))
}

/// A frame from a trusted peer.
pub fn frames(input: &[u8]) -> bool {
    let objects = STORE.0.fork();
    RUNTIME.block_on(async {
        let store = open(objects).await;
        let answer = tokio::time::timeout(
            PATIENCE,
            ferryline_actors::host_frame(&store, input.to_vec().into()),
        )
        .await;
        // Whatever it has committed must be readable.
        store
            .snapshot(MAIN)
            .await
            .expect("the head")
            .get("Person", ["ada"])
            .await
            .expect("a row");
        answer.ok().flatten().is_some_and(is_accepted)
    })
}

/// A request of LanceDB's protocol: a line with its path under `/v1/table/`, and then its body.
pub fn lancedb(input: &[u8]) -> bool {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let path = format!(
        "/v1/table/{}",
        String::from_utf8_lossy(parts.next().unwrap_or_default())
    );
    // Any other path would not get past HTTP's own parser.
    if path.len() > 4096
        || !path
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"/?&=%._-+$,".contains(&byte))
    {
        return false;
    }
    let (objects, body) = (STORE.0.fork(), parts.next().unwrap_or_default().to_vec());
    let answer = RUNTIME.block_on(async {
        ferryline::http::post_to_lancedb(open(objects).await, path, body).await
    });
    let answer = answer.expect("the server has panicked");
    assert_ne!(answer.0, 500, "{:?}", answer.1);
    answer.0 == 200
}
