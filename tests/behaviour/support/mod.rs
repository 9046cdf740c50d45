//! What the tests share: places to keep a store, a tap on its requests, and a small graph.

mod cleaning;
mod command;
mod crowd;
mod fake_gcs;
mod graph;
mod recorder;
mod site;
mod tap;
mod timeline;
pub mod wire;
mod writes;

use std::io::Write;
use std::time::Duration;

pub use cleaning::*;
pub use command::*;
pub use crowd::*;
pub use graph::*;
pub use recorder::*;
pub use site::*;
pub use tap::*;
pub use timeline::*;
pub use writes::*;

/// Only turns a hang into a failure. No test waits this long when it passes.
const PATIENCE: Duration = Duration::from_secs(240);

/// Runs a test on a runtime of its own.
pub fn run<T>(test: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build().unwrap();
    let limited = async { tokio::time::timeout(PATIENCE, test).await };
    runtime.block_on(limited).expect("the test hangs")
}

/// The value of a variable that turns optional tests on. Without it, says what is left out.
pub fn optional(variable: &str, needs: &str) -> Option<String> {
    let value = std::env::var(variable).ok();
    if value.is_none() {
        leave_out(&format!("{needs} ({variable} is not set)"));
    }
    value
}

/// How many seeds a property test runs.
pub fn seeds(by_default: u64) -> u64 {
    std::env::var("FERRYLINE_TEST_SEEDS").map_or(by_default, |count| count.parse().unwrap())
}

pub fn leave_out(needs: &str) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let required = std::env::var_os("FERRYLINE_TEST_EVERYTHING").is_some();
    assert!(!required, "{test} needs {needs}");
    // Not `eprintln!`, which the test harness would swallow.
    let notice = format!("LEFT OUT {test}: it needs {needs}\n");
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
}

/// Runs each named `async fn(Site)` on a local folder and on S3.
macro_rules! on_disk_and_s3 {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::support::{Site, run};

            #[test]
            fn on_disk() {
                run(super::$name(Site::folder()));
            }

            #[test]
            fn on_s3() {
                if let Some(site) = Site::s3() {
                    run(super::$name(site));
                }
            }
        }
    )*};
}
pub(crate) use on_disk_and_s3;

/// Runs each on every kind of store.
macro_rules! on_every_store {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::support::{Site, run};

            #[test]
            fn on_disk() {
                run(super::$name(Site::folder()));
            }

            #[test]
            fn on_s3() {
                Site::s3().into_iter().for_each(|site| run(super::$name(site)));
            }

            #[test]
            fn on_azure() {
                Site::azure().into_iter().for_each(|site| run(super::$name(site)));
            }

            #[test]
            fn on_gcs() {
                run(super::$name(Site::gcs()));
            }
        }
    )*};
}
pub(crate) use on_every_store;
