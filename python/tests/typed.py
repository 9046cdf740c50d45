"""What a type checker must see of both modes. mypy checks this, and nothing runs it."""

from typing import assert_type

import ferryline
from ferryline import Awaited, Blocking, Receipt, Snapshot, Transacted


def blocking() -> None:
    with ferryline.open("store") as store:
        main = store.branch("main")
        assert_type(main.insert("Doc", {}), Receipt)
        assert_type(main.snapshot(), Snapshot[Blocking])
        assert_type(main.transact(lambda tx: len(tx.sql(""))), Transacted[int])
        main.insert("Doc", {}, autor="ada")  # type: ignore[call-arg]
        for commit in main.changes():
            assert_type(commit.complete, bool)


async def awaited() -> None:
    async with await ferryline.open_async("store") as store:
        main = store.branch("main")
        assert_type(await main.insert("Doc", {}), Receipt)
        assert_type(await main.snapshot(), Snapshot[Awaited])
        async for commit in await main.changes():
            assert_type(commit.complete, bool)
