//! Finds out for certain whether an `in_doubt` commit exists, or which commit holds a forwarded write.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ferryline_protocol::{Commit, CommitId, ErrorCode, Receipt, Ticket};
use futures::{StreamExt, stream};

use crate::error::{Error, Result};
use crate::resources::clock::Moment;
use crate::state::commits::{
    expired, find_in_slot, is_a_backup, not_found, state_before_open_slot,
};
use crate::state::engine::Engine;
use crate::state::snapshot::Snapshot;
use crate::write::commit::{Batch, Published, publish};

/// A catalog version may take a few MiB.
const PARALLEL_VERSIONS: usize = 32;

/// The commit that holds a forwarded write, and the write's receipt.
pub type Landed = (CommitId, Receipt);
/// Forwarded writes, by the nonces of their tickets.
pub type Receipts = HashMap<u64, Landed>;

/// The commit that an id stands for. It writes nothing, so the answer may be `in_doubt`.
pub async fn find_commit(engine: &Arc<Engine>, id: CommitId) -> Result<Commit> {
    let Some(ticket) = Ticket::in_id(id) else {
        return find_in_slot(engine, id).await;
    };
    let head = head_of(engine, ticket).await?;
    match find_one(&head, ticket, None).await? {
        Some((commit, _)) => find_in_slot(engine, commit).await,
        None if ticket.has_run_out(head.projection())
            || ticket.after > head.projection().version() =>
        {
            Err(not_found(id))
        }
        None if is_a_backup(engine).await? => Err(not_found(id)),
        None => Err(ticket
            .in_doubt("it is not there so far")
            .with_hint("ask again later, or settle it with write access")
            .into()),
    }
}

/// Like [`find_commit`], but it takes a slot if that is what makes the answer final.
pub async fn settle_commit(engine: &Arc<Engine>, id: CommitId) -> Result<Commit> {
    let found = find_commit(engine, id).await;
    if !found
        .as_ref()
        .is_err_and(|error| error.code() == ErrorCode::InDoubt)
    {
        return found;
    }
    if let Some(ticket) = Ticket::in_id(id) {
        let (commit, _) = settle_forwarded(engine, ticket, None)
            .await?
            .ok_or_else(|| not_found(id))?;
        return find_in_slot(engine, commit).await;
    }
    if let Some(before) = state_before_open_slot(engine, id).await? {
        fill_slot(&before, id).await?;
    }
    find_in_slot(engine, id).await
}

/// Makes a ticket void, and then looks for its write. Any commit that is made here does that, since
/// to every actor it is another's. So does losing the race often enough.
pub async fn settle_forwarded(
    engine: &Arc<Engine>,
    ticket: Ticket,
    sent: Option<Moment>,
) -> Result<Option<Landed>> {
    let mut head = head_of(engine, ticket).await?;
    while !ticket.has_run_out(head.projection()) {
        match fill_slot(&head, ticket.id()).await? {
            Published::LostRace(winner) => head = winner?,
            Published::Committed(..) => break,
            _ => return Err(Error::internal("an empty commit was refused")),
        }
    }
    find_one(&head, ticket, sent).await
}

async fn head_of(engine: &Arc<Engine>, ticket: Ticket) -> Result<Snapshot> {
    let read = async |floor: Option<u64>| {
        let floor = floor.ok_or_else(|| expired(&engine.registry.known().refs, ticket.id()))?;
        Snapshot::search_newest(engine, ticket.life, floor, None).await
    };
    let (head, asked) = engine
        .registry
        .read_under_floors(|refs| refs.floor_version(ticket.life), read)
        .await?;
    head.confirm(asked);
    Ok(head)
}

async fn find_one(head: &Snapshot, ticket: Ticket, sent: Option<Moment>) -> Result<Option<Landed>> {
    Ok(find_forwarded(head, &[(ticket, sent)])
        .await?
        .remove(&ticket.nonce))
}

/// Those of the forwarded writes that the commits up to `head` hold. Each comes
/// with the time at which it was sent, if that is known.
pub async fn find_forwarded(
    head: &Snapshot,
    tickets: &[(Ticket, Option<Moment>)],
) -> Result<Receipts> {
    let (engine, life, newest) = (
        head.engine(),
        head.projection().life(),
        head.projection().version(),
    );
    let ranges = tickets
        .iter()
        .flat_map(|(ticket, _)| ticket.after + 1..=ticket.last_version().min(newest));
    let versions = BTreeSet::from_iter(ranges);
    let reads = Vec::from_iter(
        versions
            .into_iter()
            .map(|version| engine.catalogs.version(life, version)),
    );
    let (mut reads, mut found, mut gap) = (
        stream::iter(reads).buffered(PARALLEL_VERSIONS),
        HashMap::new(),
        None,
    );
    while let Some(read) = reads.next().await {
        match read {
            Ok(version) => found.extend(
                version
                    .forwarded_receipts()?
                    .map(|(nonce, receipt)| (nonce, (version.commit, receipt))),
            ),
            Err(error) if error.is_missing() => gap = Some(error),
            Err(error) => return Err(error),
        }
    }
    // A slot that was freed so soon after a write was sent had been filled before that.
    let is_recent = |sent: &Option<Moment>| sent.is_some_and(|at| engine.registry.is_recent(at));
    let old = tickets.iter().filter(|(_, sent)| !is_recent(sent));
    if let Some(oldest) = old
        .map(|(ticket, _)| *ticket)
        .min_by_key(|ticket| ticket.after)
    {
        require_never_freed(engine, oldest).await?;
        gap.map_or(Ok(()), Err)?;
    }
    head.make_durable().await.map(|()| found)
}

async fn require_never_freed(engine: &Engine, ticket: Ticket) -> Result<()> {
    let registry = engine.registry.current().await?;
    match registry
        .refs
        .floor_version(ticket.life)
        .is_some_and(|floor| floor <= ticket.after + 1)
    {
        true => Ok(()),
        false => Err(expired(&registry.refs, ticket.id())),
    }
}

/// A PUT that timed out can still land in an empty slot, so this races it with an empty commit.
async fn fill_slot(before: &Snapshot, id: CommitId) -> Result<Published> {
    let filler = Batch::filler(before);
    let unsettled =
        |cause: &Error| format!("commit {id} is not there yet, and cannot be ruled out: {cause}");
    let hint = "settling it needs write access to the store";
    match Box::pin(publish(before, &filler)).await {
        Err(error) if error.code() == ErrorCode::Misconfigured => {
            Err(Error::new(error.code(), unsettled(&error)).with_hint(hint))
        }
        Err(error) if matches!(error.code(), ErrorCode::InDoubt | ErrorCode::Unavailable) => {
            Err(Error::unavailable(unsettled(&error))
                .with_hint(format!("look it up again; {hint}")))
        }
        published => published,
    }
}
