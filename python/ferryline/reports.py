"""What calls answer. The fields are those of the command's `--json`."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from .errors import Error, error_of

R = TypeVar("R")


@dataclass(frozen=True)
class Receipt:
    """What a write did. It is durable in `commit`."""

    commit: str
    inserted: int
    updated: int
    deleted: int
    duplicates: int
    rejected: int
    skipped: int
    replayed: bool


@dataclass(frozen=True)
class Reject:
    """A row that a load set aside."""

    line: int
    error: Error
    row: Any


@dataclass(frozen=True)
class Loaded(Receipt):
    """A load's receipt."""

    rejects: list[Reject]


@dataclass(frozen=True)
class Ref:
    """A branch or a tag."""

    name: str
    head: str


@dataclass(frozen=True)
class Credit:
    """One author's writes in a commit."""

    author: str
    message: str | None
    writes: int


@dataclass(frozen=True)
class Commit:
    """An entry of the log."""

    id: str
    kind: str
    number: int
    parents: list[str]
    authors: dict[str, int]
    writes: int
    time: datetime
    types: list[str]
    messages: list[str]
    by: list[Credit]


@dataclass(frozen=True)
class TableInfo:
    """A type as stock Lance opens it."""

    name: str
    kind: str
    id: str
    rows: int
    fragments: int
    uri: str
    version: int
    commit: str


@dataclass(frozen=True)
class IndexInfo:
    """An index, and how far it reaches."""

    type: str
    column: str
    kind: str
    metric: str | None
    language: str | None
    indexed_rows: int
    unindexed_rows: int
    segments: int


@dataclass(frozen=True)
class TypeChange:
    """A type that was added, removed or changed."""

    kind: str
    name: str
    id: str
    change: str
    schema_changed: bool
    renamed_from: str | None


@dataclass(frozen=True)
class RowChange:
    """A changed row, with its values in their JSON forms."""

    type: str
    key: Any
    op: str
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    author: str | None
    message: str | None


@dataclass(frozen=True)
class TypeDiff:
    """The types that differ between two commits."""

    from_commit_id: str
    to_commit_id: str
    types: list[TypeChange]


@dataclass(frozen=True)
class RowDiff(TypeDiff):
    """A page of the rows that differ. `next` is the cursor of the next page, if there is one."""

    changes: list[RowChange]
    next: str | None


@dataclass(frozen=True)
class ChangedCommit:
    """A commit of the feed. A large one comes in parts, of which the last is `complete`."""

    id: str
    kind: str
    time: datetime
    types: list[TypeChange]
    changes: list[RowChange]
    complete: bool


@dataclass(frozen=True)
class Merged:
    """What a merge did."""

    commit: str
    outcome: str
    source_head: str
    types: list[str]
    replayed: bool
    source_deleted: bool


@dataclass(frozen=True)
class Reverted:
    """What a revert did."""

    commit: str
    outcome: str
    reverted: str
    types: list[str]
    rows: int
    replayed: bool


@dataclass(frozen=True)
class RowRevision:
    """One commit's change to one row, with its values in their JSON forms."""

    commit: str
    time: datetime
    kind: str
    author: str | None
    message: str | None
    shared_with: list[str]
    op: str
    before: dict[str, Any] | None
    after: dict[str, Any] | None


@dataclass(frozen=True)
class RowHistory:
    """The changes to one row, newest first."""

    changes: list[RowRevision]
    more: bool
    expired: bool


@dataclass(frozen=True)
class Consumer:
    """A named reader of a branch's feed. With an `error`, it cannot go on."""

    name: str
    branch: str
    cursor: str
    lag_commits: int | None
    lag_ms: int | None
    error: str | None


@dataclass(frozen=True)
class LastError:
    """A failure that was not a request's own fault."""

    time: datetime
    operation: str
    code: str
    message: str


@dataclass(frozen=True)
class BranchStatus:
    """What one branch is doing in this process."""

    name: str
    head: str | None
    publisher: str | None
    queued: int
    writes_per_s: float
    oldest_wait_ms: int
    last_error: LastError | None


@dataclass(frozen=True)
class Status:
    """What this process is doing with a store."""

    branches: list[BranchStatus]
    last_cleanup: datetime | None


@dataclass(frozen=True)
class Applied:
    """The steps of a schema change."""

    commit: str
    applied: bool
    changes: list[dict[str, Any]]


@dataclass(frozen=True)
class Imported:
    """The tables that came from LanceDB."""

    commit: str
    types: list[str]
    indexes_left_out: list[str]


@dataclass(frozen=True)
class Optimized:
    """What a compaction did."""

    commit: str
    fragments_before: int
    fragments_after: int
    rewritten: int


@dataclass(frozen=True)
class Cleaned:
    """What a cleanup removed, or would."""

    dry_run: bool
    commits: int
    branches: int
    objects: int
    bytes: int
    deferred_bytes: int
    expired_consumers: list[str]


@dataclass(frozen=True)
class Holder:
    """What keeps bytes from a cleanup."""

    kind: str
    name: str
    live_bytes: int
    history_bytes: int
    exclusive_bytes: int


@dataclass(frozen=True)
class Usage:
    """What a store's bytes are for."""

    live_bytes: int
    history_bytes: int
    reclaimable_bytes: int
    objects: int
    refs: list[Holder]


@dataclass(frozen=True)
class Damage:
    """An object that is missing or unreadable."""

    object: str
    message: str


@dataclass(frozen=True)
class Verified:
    """What was checked, and what failed."""

    commits: int
    objects: int
    damaged: list[Damage]


@dataclass(frozen=True)
class BackedUp:
    """What a backup copied."""

    store: str
    commit: str
    branches: list[Ref]
    objects: int
    bytes: int


_fields: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def report(kind: type[R], given: dict[str, Any]) -> R:
    return kind(
        **{name: _field(of, given.get(name)) for name, of in _fields(kind).items()}
    )


def _field(kind: Any, value: Any) -> Any:
    if get_origin(kind) is list:
        return [_field(get_args(kind)[0], item) for item in value or []]
    if get_origin(kind) is UnionType:  # Always of one type and None.
        return None if value is None else _field(get_args(kind)[0], value)
    if kind is datetime:
        return datetime.fromisoformat(value.replace("Z", "+00:00"))
    if kind is Error:
        return error_of(value)
    if kind is int:  # One that may pass 2^53 comes as text.
        return int(value)
    return report(kind, value) if hasattr(kind, "__dataclass_fields__") else value
