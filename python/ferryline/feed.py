"""A branch's commits, as an iterator."""

from collections import deque
from typing import Any

from . import _native
from .calls import Awaited, Blocking, Bound, Mode, operation, run
from .reports import ChangedCommit, report

# How long one request of a follower waits, before it asks again.
_WAIT = "30s"
# With a commit, the cursor of a feed that is still in its first page.
AFTER = "after:"


class Feed(Bound[Mode]):
    """Commits, oldest first, for `for` or `async for`. One that has reached the head can be iterated again later.

    `cursor` moves with the last commit of each page. Save it once a commit is dealt with, and a feed that
    starts there misses nothing. It may repeat the commits of one page.
    """

    def __init__(
        self,
        mode: Mode,
        handle: _native.Handle,
        options: dict[str, Any],
        follows: bool,
        cursor: str,
    ) -> None:
        super().__init__(mode, handle)
        self._options = options
        self._follows = follows
        self._commits: deque[ChangedCommit] = deque()
        self.cursor = cursor
        self._next = cursor
        self._stored = cursor
        self._is_caught_up = False

    async def _fetch(self, **options: Any) -> None:
        start = (
            {"after": self._next.removeprefix(AFTER)}
            if self._next.startswith(AFTER)
            else {"cursor": self._next or None}
        )
        page = await self._ask("changes", **start, **self._options, **options)
        self._commits.extend(
            report(ChangedCommit, commit) for commit in page["commits"]
        )
        self._next, self._is_caught_up = page["next"], page["caught_up"]
        if not self._commits:
            self.cursor = self._next

    async def _take(self) -> ChangedCommit | None:
        while not self._commits:
            await self._fetch(wait=_WAIT if self._follows else None)
            if not self._commits and self._is_caught_up and not self._follows:
                return None
        if len(self._commits) == 1:
            self.cursor = self._next
        return self._commits.popleft()

    @operation
    async def commit(self) -> None:
        """Stores `cursor` for the feed's consumer. Call it once the commits so far are dealt with."""
        if (name := self._options["consumer"]) is None:
            raise TypeError("this feed has no `consumer`")
        if self.cursor != self._stored:
            await self._ask("commit_consumer", name=name, cursor=self.cursor)
            self._stored = self.cursor

    def __iter__(self: "Feed[Blocking]") -> "Feed[Blocking]":
        return self

    def __next__(self: "Feed[Blocking]") -> ChangedCommit:
        if not isinstance(self._mode, Blocking):
            raise TypeError("this feed needs `async for`")
        if commit := run(self._take()):
            return commit
        raise StopIteration

    def __aiter__(self: "Feed[Awaited]") -> "Feed[Awaited]":
        return self

    async def __anext__(self: "Feed[Awaited]") -> ChangedCommit:
        if commit := await self._take():
            return commit
        raise StopAsyncIteration

    def __repr__(self) -> str:
        return f"<Feed at {self.cursor}>"
