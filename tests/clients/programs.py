"""Seeded programs of LanceDB calls. Each yields what it did and what it got back."""

import random
from datetime import datetime, timedelta

import pyarrow as pa
from lancedb.index import FTS, BTree
from lancedb.query import ColumnOrdering, FullTextOperator, MatchQuery, PhraseQuery

TABLE = "my-docs.v1"
WORDS = ["ferry", "night", "harbour", "fog", "island", "tide", "cargo", "anchor"]
SCHEMA = pa.schema(
    [
        ("id", pa.float64()),
        ("Group", pa.int32()),
        ("unit-price", pa.int64()),
        ("body", pa.large_string()),
        ("at", pa.timestamp("ns")),
        ("tags", pa.list_(pa.string())),
        ("meta", pa.struct([("page", pa.int64()), ("none", pa.null())])),
        ("vector", pa.list_(pa.float32(), 4)),
    ],
    metadata={"origin": "a program"},
)


def answer(rows, is_ordered=False):
    """Floats are compared to four digits."""

    def rounded(value):
        return round(value, 4) if isinstance(value, float) else value

    listed = [
        repr({name: rounded(value) for name, value in row.items()})
        for row in rows.to_pylist()
    ]
    types = [(field.name, str(field.type)) for field in rows.schema]
    return types, listed if is_ordered else sorted(listed)


class Program:
    def __init__(self, db, seed):
        self.random, self.db, self.next_id = random.Random(seed), db, 0
        self.extra, self.versions, self.tags = [], [], []
        self.table = db.create_table(TABLE, self.rows(self.new_ids(20)))
        self.index()

    def run(self, steps):
        calls = [self.add, self.merge_insert, self.update, self.delete] * 2
        calls += [self.scan, self.page, self.count, self.nearest, self.words] * 2
        calls += [self.change_columns, self.travel, self.overwrite]
        for _ in range(steps):
            self.versions.append((self.table.version, list(self.extra)))
            call = self.random.choice(calls)
            yield call.__name__, call()
        yield "the end", answer(self.table.search().to_arrow())

    def index(self):
        words = FTS(with_position=True, stem=False, remove_stop_words=False)
        self.table.create_index("body", config=words, replace=True)
        self.table.create_index("Group", config=BTree(), replace=True)

    def new_ids(self, count):
        self.next_id += count
        return [n + 0.5 for n in range(self.next_id - count, self.next_id)]

    def rows(self, ids):
        pick = self.random

        def row(key):
            values = {
                "Group": pick.randrange(4),
                "unit-price": pick.randrange(100),
                "body": " ".join(pick.choices(WORDS, k=pick.randint(1, 5))),
                "at": datetime.fromisoformat("2024-01-01")
                + timedelta(hours=pick.randrange(99)),
                "tags": pick.choices(["a", "b", None], k=pick.randrange(3)),
                "meta": {"page": pick.randrange(5)},
            }
            kept = {name: one for name, one in values.items() if pick.random() > 0.15}
            return kept | {"id": key, "vector": self.vector()}

        return pa.Table.from_pylist([row(key) for key in ids], SCHEMA)

    def vector(self):
        return [self.random.uniform(-1, 1) for _ in range(4)]

    def condition(self):
        pick = self.random
        simple = [
            f"id < {pick.randrange(self.next_id)}",
            f"`Group` = {pick.randrange(4)}",
            f"`unit-price` BETWEEN {pick.randrange(50)} AND {pick.randrange(99)}",
            f"ID IN ({pick.randrange(20)}.5, {pick.randrange(40)}.5)",
            f"body LIKE '%{pick.choice(WORDS)}%'",
            f"regexp_match(body, '^{pick.choice(WORDS)}')",
            f"at > timestamp '2024-01-0{pick.randint(1, 5)} 12:00:00'",
            f"meta.page == {pick.randrange(5)}",
            "array_has(tags, 'a')",
            "body IS NULL",
        ]
        one, other = pick.sample(simple, 2)
        return pick.choice([one, f"{one} AND {other}", f"{one} OR NOT ({other})"])

    def add(self):
        self.table.add(self.rows(self.new_ids(self.random.randint(1, 8))))
        return self.table.count_rows()

    def overwrite(self):
        for name in self.extra:
            self.table.drop_columns([name])
        self.extra = []
        self.table.add(self.rows(self.new_ids(15)), mode="overwrite")
        self.index()
        return self.table.count_rows()

    def merge_insert(self):
        pick = self.random
        old = [n + 0.5 for n in pick.sample(range(self.next_id), 6)]
        rows, merge = self.rows(old + self.new_ids(2)), self.table.merge_insert("id")
        clauses = pick.sample(["update", "insert", "delete"], pick.randint(1, 3))
        if "update" in clauses:
            newer = "target.`unit-price` < source.`unit-price`"
            merge = merge.when_matched_update_all(where=pick.choice([None, newer]))
        if "insert" in clauses:
            merge = merge.when_not_matched_insert_all()
        if "delete" in clauses:
            merge = merge.when_not_matched_by_source_delete(
                f"id < {pick.randrange(self.next_id)} AND `Group` = {pick.randrange(4)}"
            )
        if clauses == ["update"] and pick.random() < 0.5:
            rows = rows.select(["id", "unit-price"])
        done = merge.execute(rows)
        counts = done.num_inserted_rows, done.num_updated_rows, done.num_deleted_rows
        return sorted(clauses), counts

    def update(self):
        values = self.random.choice(
            [
                {"values": {"body": "it's the night ferry", "Group": None}},
                {"values": {"vector": self.vector(), "tags": ["c"]}},
                {"values_sql": {"Group": "`Group` + 1"}},
            ]
        )
        # Equal vectors would leave the order of a search open.
        if "vector" in values.get("values", ()):
            where = f"id = {self.random.randrange(self.next_id)}.5"
        else:
            where = self.condition()
        return where, self.table.update(where, **values).rows_updated

    def delete(self):
        where = f"({self.condition()}) AND `Group` = {self.random.randrange(4)}"
        return where, self.table.delete(where).num_deleted_rows

    def projected(self, query):
        columns = self.random.choice(
            [None, ["body", "id"], ["id", "meta.page"], {"twice": "id * 2", "t": "at"}]
        )
        return query.select(columns) if columns else query

    def scan(self):
        where = self.condition()
        return where, answer(
            self.projected(self.table.search().where(where)).to_arrow()
        )

    def page(self):
        order = [
            ColumnOrdering(column_name="at", ascending=False),
            ColumnOrdering(column_name="id"),
        ]
        query = self.table.search().order_by(order).limit(self.random.randint(1, 9))
        return answer(query.offset(self.random.randrange(5)).to_arrow(), True)

    def count(self):
        where = self.condition()
        return where, self.table.count_rows(where)

    def nearest(self):
        pick, where = self.random, self.condition()
        query = self.table.search(self.vector()).limit(pick.randint(1, 8))
        query = query.distance_type(pick.choice(["l2", "cosine", "dot"]))
        variants = [
            lambda: query,
            lambda: query.where(where),
            lambda: query.where(where, prefilter=False),
            lambda: query.offset(3),
            lambda: query.where(where, prefilter=False).offset(2),
            lambda: query.distance_range(0.5, 1.2),
        ]
        variant = pick.randrange(len(variants))
        return (
            variant,
            where,
            answer(self.projected(variants[variant]()).to_arrow(), True),
        )

    def words(self):
        """Lance's scores count deleted rows, so only the rows are compared."""
        pick = self.random
        text = " ".join(pick.sample(WORDS, 2))
        all_words = MatchQuery(text, "body", operator=FullTextOperator.AND)
        query = pick.choice([text, all_words, PhraseQuery(text, "body")])
        search = self.table.search(query, query_type="fts").limit(1000)
        if pick.random() < 0.5:
            search = search.where(self.condition())
        return str(query), answer(search.to_arrow().drop_columns("_score"))

    def change_columns(self):
        pick, name = self.random, f"extra{len(self.versions)}"
        if not self.extra or pick.random() < 0.4:
            computed = {name: "CAST(`Group` * 2 AS INT)"}
            self.table.add_columns(pick.choice([computed, pa.field(name, pa.int32())]))
            self.extra.append(name)
        elif pick.random() < 0.5:
            change = {"path": self.extra.pop(), "rename": name, "data_type": pa.int64()}
            self.table.alter_columns(change)
            self.extra.append(name)
        else:
            self.table.drop_columns([self.extra.pop()])
        return str(self.table.schema), self.table.schema.metadata

    def travel(self):
        (version, extra), tag = self.random.choice(self.versions), f"v{len(self.tags)}"
        self.table.tags.create(tag, version)
        self.tags.append(tag)
        self.table.checkout(self.random.choice([tag, version]))
        then = answer(self.table.search().to_arrow())
        if self.random.random() < 0.5:
            self.table.restore()
            self.extra = list(extra)
        self.table.checkout_latest()
        return then, sorted(self.table.tags.list()), self.table.count_rows()
