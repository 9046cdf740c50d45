//! Proves that a store lets only one create of a name succeed. Some S3 servers ignore the
//! condition. Others look first and write later, which only a race shows. Both lose commits.

use std::time::Duration;

use bytes::Bytes;
use ferryline_protocol::ErrorCode;
use futures::future::{join, join_all};
use object_store::path::Path;
use tokio::time::{Instant, timeout};

use super::failure::{Failure, store_error};
use super::{Object, Storage};
use crate::error::{Error, Result};
use crate::store::folders;

/// How the name of the object that is raced for begins.
pub const CHECK_PREFIX: &str = "check-";
/// An object that every store has from its start.
pub const CREATE_CHECK: &str = "_refs/create-check";
const RACERS: usize = 4;
/// Rounds without a verdict, not counting those that the store throttles.
const ROUNDS: usize = 5;
/// A write does not wait longer for the object to be removed. A cleanup takes what stays.
const REMOVAL: Duration = Duration::from_secs(1);
const CONTENT: Bytes = Bytes::from_static(b"ferryline\n");

impl Storage {
    /// Checks once for each handle, since a store can be moved to another server.
    pub async fn require_create_if_absent(&self) -> Result<()> {
        let check = async || {
            let name = format!("{CHECK_PREFIX}{:016x}", self.random.next());
            let path = Path::from(folders::CLEANUP).join(name);
            // Losing a race proves little where any two writes that overlap get a conflict.
            let taken = Path::from(CREATE_CHECK);
            let verdicts = join(self.race_for(&path, RACERS), self.race_for(&taken, 1)).await;
            timeout(REMOVAL, self.delete(&path)).await.ok();
            verdicts.0.and(verdicts.1)
        };
        self.enforces_create.get_or_try_init(check).await.copied()
    }

    /// Stores the first object of a store.
    pub async fn put_create_check(&self) -> Result<()> {
        let (path, bytes) = (CREATE_CHECK.into(), CONTENT);
        self.put(&Object { path, bytes }).await
    }

    pub fn is_known_to_enforce_create(&self) -> bool {
        self.enforces_create.initialized()
    }

    /// Later rounds keep the name: a store may throttle all but one of the writes that race for it.
    async fn race_for(&self, path: &Path, racers: usize) -> Result<()> {
        let (deadline, mut backoff) = (Instant::now() + self.patience, self.backoff());
        let (mut winners, mut rounds) = (0, 1..ROUNDS);
        loop {
            let results = join_all((0..racers).map(|_| self.create(path, CONTENT))).await;
            let faults = Vec::from_iter(results.into_iter().filter_map(Result::err));
            winners += racers - faults.len();
            let has_loser = faults.iter().any(is_taken);
            let fault = match faults.first() {
                None if winners == 1 => continue,
                Some(_) if winners <= 1 && has_loser => return Ok(()),
                Some(fault) if winners <= 1 && !is_unimplemented(fault) => fault,
                _ => return Err(self.unenforced()),
            };
            match Failure::of(fault) {
                Failure::Denied => return Err(self.denied(path, fault).await),
                Failure::Throttled if Instant::now() < deadline => {}
                failure if !failure.is_lasting() && rounds.next().is_some() => {}
                _ => return Err(store_error(path, fault)),
            }
            backoff.wait().await;
        }
    }

    fn unenforced(&self) -> Error {
        let message = format!("{} does not enforce create-if-absent", self.uri);
        Error::new(ErrorCode::Unsupported, message).with_hint(
            "racing writers would lose commits there; use a store that lets only one conditional \
             PUT win, such as Amazon S3, MinIO or a local folder",
        )
    }

    /// A local create differs from a plain write only in that it links the file into place.
    async fn denied(&self, path: &Path, fault: &object_store::Error) -> Error {
        let plain = Object {
            path: path.clone(),
            bytes: CONTENT,
        };
        if self.put(&plain).await.is_err() {
            return store_error(path, fault);
        }
        let message = format!("the file system of {} has no hard links", self.uri);
        Error::new(ErrorCode::Unsupported, message).with_hint(
            "a commit needs them, and some network and container mounts lack them; use a folder \
             on a local disk, or an object store",
        )
    }
}

fn is_taken(fault: &object_store::Error) -> bool {
    use object_store::Error::{AlreadyExists, Precondition};
    matches!(fault, AlreadyExists { .. } | Precondition { .. })
}

fn is_unimplemented(fault: &object_store::Error) -> bool {
    use object_store::Error::{NotImplemented, NotSupported};
    matches!(fault, NotImplemented { .. } | NotSupported { .. })
        || fault.to_string().contains("501 Not Implemented")
}
