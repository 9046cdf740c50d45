"""Whole queries, with their sources and subqueries."""

from dataclasses import dataclass, field, replace
from random import Random

import dialect
from aggregates import aggregate, aggregate_window, inexact_aggregate, order_by, window
from expressions import COMPARISONS, comparable, condition, link, output_only, value
from literals import literal
from scope import Scope
from tables import Table
from tree import BOOL, INT64, NOTHING, Sql, Type, listed, optional, sql, typed
from values import Pool, some

# The share of each kind of query, in percent.
KINDS = {
    "condition": 25,
    "select": 11,
    "join": 12,
    "group": 12,
    "window": 7,
    "set": 6,
    "nested": 5,
    "subquery": 22,
}
SET_OPERATORS = ["UNION", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"]


@dataclass(frozen=True)
class Query:
    kind: str
    tree: Sql
    # Set if the tree is a bare condition on this table.
    table: Table | None = None
    branch: str = "main"
    # The positions of the outputs that must come in DuckDB's order, and of the inexact ones.
    sorted_by: tuple[int, ...] = ()
    inexact: tuple[int, ...] = ()
    # A limit may cut between rows that sort as equal, so only the sort keys are certain.
    cuts_ties: bool = False


@dataclass
class Select:
    tree: Sql
    names: list[str]
    outputs: list[Sql]
    # What its ORDER BY may use besides the names, unless it is distinct or a set operation.
    scope: Scope | None = None


@dataclass
class Source:
    tree: Sql
    columns: list[Sql]
    unique: list[Sql] = field(default_factory=list)


def make_query(rng: Random, pool: Pool, tables: list[Table], kinds: list[str]) -> Query:
    kind = rng.choices(kinds, [KINDS[kind] for kind in kinds])[0]
    return Generator(Scope(rng, pool), tables, kind).query()


def columns_of(table: Table, prefix: str) -> list[Sql]:
    return [
        Sql(prefix + column.name, type=column.type, is_column=True, is_stored=True)
        for column in table.columns
    ]


class Generator:
    """Makes one query. `outer` is always the columns that a part may be correlated with."""

    def __init__(self, dice: Scope, tables: list[Table], kind: str):
        self.dice, self.tables, self.kind = dice, tables, kind
        self.chance, self.pick = dice.chance, dice.pick
        self.names = 0
        self.common_tables: list[tuple[str, Select]] = []
        # Both are budgets, which keep queries short enough to read.
        self.subqueries = self.pick(1, 1, 1, 2, 2, 3) if kind == "subquery" else 0
        self.derived = {"nested": 3, "select": 0}.get(kind, 1)

    def name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def query(self) -> Query:
        if self.kind == "condition":
            table = self.any_table()
            scope = replace(self.dice, columns=columns_of(table, ""))
            return Query(self.kind, condition(scope, self.pick(0, 1, 1, 2, 2, 3)), table)
        prefix = (
            self.with_clause() if self.chance(0.5 if self.kind == "nested" else 0.03) else NOTHING
        )
        query = self.ordered(self.outermost())
        branch = self.pick("main", "indexed")
        return replace(query, tree=sql("{0}{1}", prefix, query.tree), branch=branch)

    def outermost(self) -> Select:
        shapes = {"group": self.grouped, "window": self.windowed, "set": self.set_operation}
        budget = self.subqueries
        while True:
            shape = shapes.get(self.kind) or self.pick(self.plain, self.plain, self.grouped)
            select = (self.plain if self.kind == "select" else shape)([], None, outermost=True)
            if not budget or self.subqueries < budget:
                return select

    def with_clause(self) -> Sql:
        definitions = []
        for _ in range(self.pick(1, 1, 2)):
            name, select = self.name("w"), self.inner([], None)
            self.common_tables.append((name, select))
            definitions.append(sql(name + " AS ({0})", select.tree))
        return sql("WITH {0} ", listed(definitions))

    def ordered(self, select: Select) -> Query:
        everything = tuple(range(len(select.outputs)))
        inexact = tuple(n for n in everything if select.outputs[n].inexact)
        exact = [n for n in everything if n not in inexact]
        query = Query(self.kind, select.tree, inexact=inexact)
        if not exact or self.chance(0.5 if self.kind == "group" else 0.7):
            return query
        limit = self.limit() if self.chance(0.7) else ""
        if select.scope and select.scope.unique and self.chance(0.3):
            keys = list(dict.fromkeys([self.pick(*select.scope.columns), *select.scope.unique]))
            positions = exact
        else:
            # The last output alone is how an aggregate comes to be the only key.
            positions = exact[-1:] if self.chance(0.4) else some(self.dice.rng, exact, 3)
            keys = [self.sort_key(select, position) for position in positions]
        tree = sql("{0}{1}" + limit, select.tree, order_by(self.dice, keys))
        cuts_ties = bool(limit) and positions is not exact
        return replace(query, tree=tree, sorted_by=tuple(positions), cuts_ties=cuts_ties)

    def sort_key(self, select: Select, position: int) -> Sql:
        if select.scope and select.outputs[position] in select.scope.columns and self.chance(0.3):
            return select.outputs[position]
        return Sql(str(position + 1) if self.chance(0.15) else select.names[position])

    def limit(self) -> str:
        offset = f" OFFSET {self.pick(0, 1, 2, 7)}" if self.chance(0.3) else ""
        return f" LIMIT {self.pick(0, 1, 1, 1, 2, 2, 3, 3, 5, 5, 10, 10, 100)}{offset}"

    def limited(self, select: Select, limit: str) -> Select:
        """Sorts by every output, so that it does not matter which of two equal rows stays."""
        keys = [Sql(name) for name in some(self.dice.rng, select.names, len(select.names))]
        tree = sql("{0}{1}" + limit, select.tree, order_by(self.dice, keys))
        return replace(select, tree=tree)

    # The shapes of a SELECT. `types` is what it must output, or None for anything.

    def inner(self, outer: list[Sql], types: list[Type] | None) -> Select:
        shapes = {self.plain: 12, self.grouped: 5, self.set_operation: 2, self.windowed: 1}
        select = self.dice.weighted(shapes)(outer, types)
        return self.limited(select, self.limit()) if self.chance(0.15) else select

    def plain(self, outer: list[Sql], types: list[Type] | None, outermost=False) -> Select:
        rest, scope = self.from_where(outer, outermost)
        depth = self.pick(1, 2, 3) if self.kind == "select" else self.pick(0, 0, 1)
        outputs = [value(scope, type, depth) for type in types or self.any_types(scope)]
        if self.chance(0.15):
            return self.select("SELECT DISTINCT", outputs, rest, None)
        if outermost and self.kind == "select" and self.chance(0.3):
            outputs.append(output_only(scope, 1))
        if outermost and self.chance(0.7):
            outputs = scope.unique + outputs
        return self.select("SELECT", outputs, rest, scope)

    def windowed(self, outer: list[Sql], types: list[Type] | None, outermost=False) -> Select:
        rest, scope = self.from_where(outer, outermost)
        if not types and self.chance(0.15):
            clause, scope = self.group_by(scope, self.keys(scope, 1), [INT64], sets=False)
            rest = sql("{0}{1}", rest, clause)
        outputs = [window(scope, type) for type in types or self.any_types(scope, 2)]
        if outermost and self.chance(0.25):
            outputs.append(inexact_aggregate(scope, aggregate_window(scope.local())))
        return self.select("SELECT", outputs if types else scope.unique + outputs, rest, None)

    def grouped(
        self, outer: list[Sql], types: list[Type] | None, outermost=False, one_row=False
    ) -> Select:
        rest, rows = self.from_where(outer, outermost)
        keys = [] if one_row else self.keys(rows, self.pick(0, 1, 1, 1, 1, 2, 2, 3))
        wanted = types or [self.pick(INT64, rows.any_type()) for _ in range(self.pick(1, 1, 2, 3))]
        # Ferryline refuses grouping sets in a correlated subquery.
        sets = not rows.outer and self.chance(0.2)
        clause, groups = self.group_by(rows, keys, wanted, sets)
        outputs = [
            value(groups, type, 1) if self.chance(0.25) else result
            for type, result in zip(wanted, groups.columns[len(keys) :])
        ]
        if not types and self.chance(0.9):
            outputs = keys + outputs
        if outermost and self.chance(0.25):
            outputs.append(inexact_aggregate(rows))
        having = NOTHING
        if self.chance(0.3):
            having = optional(" HAVING {0}", condition(groups, self.pick(0, 1)))
        if not keys and groups.columns[0] not in outputs[0].walk():
            # With no aggregate left among its outputs, it would not be grouped at all.
            outputs[0] = groups.columns[0]
        return self.select("SELECT", outputs, sql("{0}{1}{2}", rest, clause, having), groups)

    def keys(self, scope: Scope, count: int) -> list[Sql]:
        keys = []
        for column in some(self.dice.rng, scope.columns, count):
            computed = value(scope.local(), column.type, 1)
            usable = self.chance(0.25) and any(node.is_column for node in computed.walk())
            keys.append(computed if usable else column)
        # A USING column may go by two names, and DuckDB misplaces nulls in a CUBE of both.
        bare = {key.text for key in keys if key.text.isidentifier()}
        return [key for key in dict.fromkeys(keys) if key.text.partition(".")[2] not in bare]

    def group_by(
        self, rows: Scope, keys: list[Sql], types: list[Type], sets: bool
    ) -> tuple[Sql, Scope]:
        form = self.pick("ROLLUP ({0})", "CUBE ({0})") if sets else "{0}"
        clause = sql(" GROUP BY " + form, listed(keys)) if keys else NOTHING
        results = [aggregate(rows, type) for type in types]
        return clause, replace(rows, columns=keys + results, unique=[] if sets else keys)

    def set_operation(self, outer: list[Sql], types: list[Type] | None, outermost=False) -> Select:
        stored = [column.type for column in self.tables[0].columns]
        types = types or [self.pick(*stored) for _ in range(self.pick(1, 1, 2))]
        first = self.pick(self.plain, self.plain, self.plain, self.grouped)(outer, types)
        tree = first.tree
        for _ in range(self.pick(1, 1, 1, 2)):
            other = (self.inner if outermost else self.plain)(outer, types)
            tree = dialect.set_operation(self.pick(*SET_OPERATORS), tree, other.tree, outermost)
        return Select(tree, first.names, first.outputs)

    def any_types(self, scope: Scope, most: int = 3) -> list[Type]:
        return [scope.any_type() for _ in range(self.dice.rng.randint(1, most))]

    def select(self, head: str, outputs: list[Sql], rest: Sql, scope: Scope | None) -> Select:
        names = [self.name("c") for _ in outputs]
        items = listed(sql("{0} AS " + name, output) for name, output in zip(names, outputs))
        return Select(sql(head + " {0}{1}", items, rest), names, outputs, scope)

    # FROM and WHERE.

    def from_where(self, outer: list[Sql], outermost: bool) -> tuple[Sql, Scope]:
        joins = self.chance(0.15) or (outermost and self.kind == "join")
        source = self.join(outer) if joins and self.kind != "select" else self.source(outer)
        if outermost and self.subqueries and self.chance(0.15):
            source = self.lateral(source)
        scope = self.scope(source.columns, outer, source.unique)
        tests = [link(scope, source.columns, outer)] if outer and self.chance(0.85) else []
        if tests and self.chance(0.15):
            tests.append(link(scope, source.columns, outer))
        if self.chance(0.7 if self.subqueries else 0.35):
            tests.append(condition(scope, self.pick(0, 1, 1, 2)))
        where = NOTHING
        if tests:
            connected = listed(tests, self.pick(" AND ", " AND ", " AND ", " OR "))
            where = optional(" WHERE {0}", connected)
        return sql(" FROM {0}{1}", source.tree, where), scope

    def scope(self, columns: list[Sql], outer: list[Sql], unique: list[Sql]) -> Scope:
        return replace(self.dice, columns=columns, outer=outer, unique=unique, subqueries=self)

    def any_table(self) -> Table:
        return self.dice.rng.choices(self.tables, [3, 3, 1][: len(self.tables)])[0]

    def source(self, outer: list[Sql]) -> Source:
        if self.common_tables and self.chance(0.6):
            name, select = self.pick(*self.common_tables)
            return self.aliased(Sql(name), select)
        if self.derived and self.chance(0.7 if self.kind == "nested" else 0.08):
            self.derived -= 1
            if self.chance(0.2):
                return self.values()
            select = self.inner(outer if self.chance(0.3) else [], None)
            return self.aliased(sql("({0})", select.tree), select)
        return self.stored(self.any_table())

    def stored(self, table: Table) -> Source:
        alias = self.name("t")
        columns = columns_of(table, alias + ".")
        return Source(Sql(f"{table.name} AS {alias}"), columns, columns[:1])

    def aliased(self, tree: Sql, select: Select) -> Source:
        alias = self.name("t")
        columns = [
            Sql(f"{alias}.{name}", type=output.type, is_column=True)
            for name, output in zip(select.names, select.outputs)
        ]
        return Source(sql("{0} AS " + alias, tree), columns)

    def values(self) -> Source:
        types = self.any_types(self.dice)
        rows = [[literal(self.dice, type) for type in types] for _ in range(self.pick(1, 3, 5))]
        tree = sql("(VALUES {0})", listed(sql("({0})", listed(row)) for row in rows))
        names = [self.name("c") for _ in types]
        source = self.aliased(tree, Select(tree, names, rows[0]))
        return replace(source, tree=sql(f"{{0}}({', '.join(names)})", source.tree))

    def join(self, outer: list[Sql]) -> Source:
        if self.chance(0.12):
            return self.join_using()
        left = self.source(outer)
        if self.chance(0.08):
            return joined(self.pick("{0} CROSS JOIN {1}", "{0}, {1}"), left, self.source([]))
        left = self.join_on(left, self.source([]))
        # The smallest table keeps the result small.
        return self.join_on(left, self.stored(self.tables[-1])) if self.chance(0.2) else left

    def join_kind(self) -> str:
        return self.pick("JOIN", "INNER JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")

    def join_on(self, left: Source, right: Source) -> Source:
        kind = self.join_kind()
        scope = self.scope(left.columns + right.columns, [], [])
        scope = scope if kind in ("JOIN", "INNER JOIN") else scope.local()
        on = link(scope, left.columns, right.columns)
        if self.chance(0.8 if scope.subqueries and self.subqueries else 0.4):
            more = (
                condition(scope, 1)
                if self.chance(0.7)
                else link(scope, left.columns, right.columns)
            )
            on = typed(BOOL, self.pick("({0} AND {1})", "({0} AND {1})", "({0} OR {1})"), on, more)
        return joined(f"{{0}} {kind} {{1}} ON {{2}}", left, right, on)

    def join_using(self) -> Source:
        tables = self.any_table(), self.any_table()
        names = {column.name for column in tables[1].columns}
        shared = [column for column in tables[0].columns if column.name in names]
        using = some(self.dice.rng, shared, self.pick(1, 1, 2))
        form = f"{{0}} {self.join_kind()} {{1}} USING ({', '.join(c.name for c in using)})"
        source = joined(form, self.stored(tables[0]), self.stored(tables[1]))
        # Not marked as columns, since in a subquery the bare names would mean others.
        merged = [Sql(column.name, type=column.type) for column in using]
        return replace(source, columns=source.columns + merged * 4)

    def lateral(self, left: Source) -> Source:
        self.subqueries -= 1
        select = self.inner([column for column in left.columns if column.is_column], None)
        right = self.aliased(sql("LATERAL ({0})", select.tree), select)
        if self.chance(0.2):
            on = link(self.dice, left.columns, right.columns)
            return joined("{0} JOIN {1} ON {2}", left, right, on)
        form = self.pick("{0}, {1}", "{0} CROSS JOIN {1}", "{0} LEFT JOIN {1} ON TRUE")
        return joined(form, left, right)

    # Subqueries in expressions.

    def enter(self, scope: Scope) -> list[Sql]:
        self.subqueries -= 1
        return scope.seen_from_inside() if self.chance(0.65) else []

    def subquery_condition(self, scope: Scope) -> Sql | None:
        if not self.subqueries:
            return None
        outer, negation = self.enter(scope), self.pick("", "NOT ")
        if self.chance(0.3):
            return typed(BOOL, f"({negation}EXISTS ({{0}}))", self.inner(outer, None).tree)
        type = scope.any_type()
        subject, other = value(scope, type, self.pick(0, 0, 1)), comparable(scope, type)
        operator = self.pick(*COMPARISONS)
        if self.chance(0.2):
            return typed(BOOL, f"({{0}} {operator} {{1}})", subject, self.scalar(outer, other))
        quantified = f"{operator} {self.pick('ANY', 'ALL')}"
        form = f"({{0}} {quantified if self.chance(0.4) else negation + 'IN'} ({{1}}))"
        return typed(BOOL, form, subject, self.inner(outer, [other]).tree)

    def subquery_value(self, scope: Scope, type: Type) -> Sql | None:
        if not self.subqueries:
            return None
        if type == BOOL and self.chance(0.7):
            return self.subquery_condition(scope)
        return self.scalar(self.enter(scope), type)

    def scalar(self, outer: list[Sql], type: Type) -> Sql:
        """Each form gives one row at most."""
        if self.chance(0.55):
            select = self.grouped(outer, [type], one_row=True)
        elif self.chance(0.35):
            source = self.stored(self.any_table())
            key = value(replace(self.dice, columns=outer), INT64, 0)
            rest = sql(" FROM {0} WHERE {1} = {2}", source.tree, source.unique[0], key)
            output = value(self.scope(source.columns, outer, []), type, 1)
            select = self.select("SELECT", [output], rest, None)
        else:
            shape = self.pick(self.plain, self.plain, self.grouped, self.set_operation)
            select = self.limited(shape(outer, [type]), self.pick(" LIMIT 1", " LIMIT 1 OFFSET 1"))
        return typed(type, "({0})", select.tree)


def joined(form: str, left: Source, right: Source, *more: Sql) -> Source:
    unique = left.unique + right.unique if left.unique and right.unique else []
    return Source(sql(form, left.tree, right.tree, *more), left.columns + right.columns, unique)
