//! Opens the backup as each attempt left it, and compares it with the replay.

use ferryline_protocol::{CommitId, ErrorCode, MAIN, Result};

use super::Verdict;
use super::observe::read_head;
use super::replay::Replay;
use crate::cluster::{Cluster, Inspector};

pub async fn check(cluster: &Cluster, replay: &Replay, verdict: &mut Verdict) {
    let (copies, mut reported) = (std::mem::take(&mut *cluster.backups.lock()), None);
    for (attempt, (copy, head)) in copies.into_iter().enumerate() {
        reported = head.or(reported);
        let faults = match cluster.inspect_copy(copy).await {
            Err(error) if error.code() == ErrorCode::NotFound && reported.is_none() => continue,
            Ok(copy) => faults_of(cluster, &copy, replay, reported, head.is_some()).await,
            Err(error) => Err(error),
        };
        for fault in faults.unwrap_or_else(|error| vec![error.to_string()]) {
            verdict.add(format!("after backup {attempt}: {fault}"));
        }
    }
}

async fn faults_of(
    cluster: &Cluster,
    copy: &Inspector,
    replay: &Replay,
    reported: Option<CommitId>,
    is_finished: bool,
) -> Result<Vec<String>> {
    let mut damaged = copy.handle.verify().await?.damaged;
    // Commits are copied side by side, so an interrupted backup may have gaps in its history.
    damaged.retain(|damage| {
        is_finished
            || !(damage.object.starts_with("__manifest/")
                && damage.message.ends_with("it is missing"))
    });
    let mut faults = Vec::from_iter(damaged.into_iter().map(|damage| damage.message));
    for branch in copy.handle.branches("").await? {
        let head = read_head(&copy.handle, branch.name, cluster.world.options.payloads()).await?;
        // No answer may have named a commit of a side branch that is gone.
        let is_right = match replay.states.get(&head.commit) {
            Some(state) => head.is_at(state),
            None => head.branch != MAIN,
        };
        let is_behind = head.branch == MAIN
            && reported.is_some_and(|reported| head.commit.version() < reported.version());
        faults.extend((!is_right || is_behind).then(|| {
            format!(
                "{} has other rows than it should at {}",
                head.branch, head.commit
            )
        }));
    }
    Ok(faults)
}
