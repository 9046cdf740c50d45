"""Fills a store, and runs a query through each of the paths that evaluate SQL."""

from collections.abc import Callable
from functools import partial
from itertools import count

from dialect import for_ferryline
from queries import Query
from server import Server
from tables import Commit, Table
from tree import BOOL

Path = Callable[[Query], list[list]]
DELETE_EVERY = 8


class Paths:
    """`main` has no indexes, and `indexed` has all. Writes go to forks, and leave both alone."""

    def __init__(self, server: Server, tables: list[Table], writes_from: str):
        self.server, self.writes_from = server, writes_from
        self.marks = count(1)
        for table in tables:
            for commit in table.commits[:-1]:
                self.commit("main", table, commit)
        server.fork("indexed", "main")
        for table in tables:
            self.index(table)
            for branch in ("main", "indexed"):
                self.commit(branch, table, table.commits[-1])
        server.fork("writes", writes_from)

    def commit(self, branch: str, table: Table, commit: Commit) -> None:
        if commit.upserted:
            self.server.upsert(branch, table.name, table.file(commit.upserted))
        if commit.deleted:
            self.server.write(branch, {"op": "delete", "type": table.name, "keys": commit.deleted})

    def index(self, table: Table) -> None:
        for column in table.columns:
            if column.type != BOOL:
                index = {"type": table.name, "column": column.name, "kind": "btree"}
                self.server.call("indexes", index, branch="indexed")

    def of(self, query: Query, number: int) -> dict[str, Path]:
        if not query.table:
            return {f"sql on {query.branch}": self.whole_query}
        paths: dict[str, Path] = {}
        for branch in ("main", "indexed"):
            paths[f"sql on {branch}"] = partial(self.select, branch)
            paths[f"search on {branch}"] = partial(self.search, branch)
        paths |= {"update": self.update, "load": self.load}
        return paths | ({"delete": self.delete} if number % DELETE_EVERY == 0 else {})

    def whole_query(self, query: Query) -> list[list]:
        return self.server.sql(query.branch, *for_ferryline(query.tree))

    def select(self, branch: str, query: Query) -> list[list]:
        at = target(query)
        text = f"SELECT id FROM {at['type']} WHERE {at['where']}"
        return self.server.sql(branch, text, at["params"])

    def search(self, branch: str, query: Query) -> list[list]:
        request = target(query) | {"column": "v", "vector": [0, 0], "k": 100, "columns": ["id"]}
        return [[row["id"]] for row in self.server.call("search", request, branch=branch)["rows"]]

    def update(self, query: Query) -> list[list]:
        mark = next(self.marks)
        self.server.write("writes", target(query) | {"op": "update", "set": {"mark": mark}})
        return self.marked(query, mark)

    def load(self, query: Query) -> list[list]:
        """Upserts the table's own rows, which changes only their marks."""
        assert query.table
        if not query.table.rows:
            return []
        mark, (where, _) = next(self.marks), for_ferryline(query.tree, with_parameters=False)
        file = query.table.file(query.table.rows, mark)
        self.server.upsert("writes", query.table.name, file, where=where)
        return self.marked(query, mark)

    def marked(self, query: Query, mark: int) -> list[list]:
        return [[row["id"]] for row in self.rows("writes", query) if row["mark"] == mark]

    def rows(self, branch: str, query: Query) -> list[dict]:
        """Reads by key, which is cheaper than SQL and does not share its bugs."""
        assert query.table
        request = {"type": query.table.name, "keys": [row["id"] for row in query.table.rows]}
        return [row for row in self.server.call("get", request, branch=branch)["rows"] if row]

    def delete(self, query: Query) -> list[list]:
        assert query.table
        branch = f"delete{next(self.marks)}"
        self.server.fork(branch, self.writes_from)
        self.server.write(branch, target(query) | {"op": "delete"})
        left = {row["id"] for row in self.rows(branch, query)}
        return [[row["id"]] for row in query.table.rows if row["id"] not in left]


def target(query: Query) -> dict:
    assert query.table
    where, params = for_ferryline(query.tree)
    return {"type": query.table.name, "where": where, "params": params}
