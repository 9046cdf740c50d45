// The Node client's seeded programs give the same answers on Ferryline and on an embedded LanceDB:
// differential.cjs URL FOLDER

const assert = require("node:assert");
const lancedb = require("@lancedb/lancedb");

const WORDS = ["ferry", "night", "harbour", "fog", "island", "tide"];

async function* program(db, seed) {
  let state = seed + 1;
  const random = () => (state = (state * 48271) % 2147483647) / 2147483647;
  const below = (count) => Math.floor(random() * count);
  const vector = () => [random(), random(), random()];
  const word = () => WORDS[below(WORDS.length)];
  const row = (id) => ({ id, text: `${word()} ${word()}`, meta: { page: below(4) }, done: random() < 0.5, vector: vector() });
  const plain = (rows) => rows.map((one) => JSON.stringify(one, (_, v) => (typeof v === "number" ? +v.toFixed(4) : v)));
  const condition = () => [`id < ${below(next)}`, `meta.page = ${below(4)}`, `text LIKE '${word()}%'`, "done"][below(4)];

  let next = 12;
  const table = await db.createTable(`node-table.${seed}`, Array.from({ length: next }, (_, id) => row(id)));
  await table.createIndex("text", { config: lancedb.Index.fts() });
  const calls = [
    async () => (await table.add([row(next++), row(next++)]), table.countRows()),
    async () => {
      const merge = table.mergeInsert("id").whenMatchedUpdateAll().whenNotMatchedInsertAll();
      const done = await merge.execute([row(below(next)), row(next++)]);
      return [done.numInsertedRows, done.numUpdatedRows];
    },
    async () => (await table.update({ where: condition(), values: { text: word() } })).rowsUpdated,
    async () => (await table.delete(`id = ${below(next)}`), table.countRows(condition())),
    async () => plain(await table.query().where(condition()).select(["id", "text"]).toArray()).sort(),
    async () => plain(await table.vectorSearch(vector()).where(condition()).limit(3).toArray()),
    async () => (await table.search(word(), "fts").limit(500).toArray()).map((one) => one.id).sort(),
    async () => (await table.schema()).fields.map(String),
  ];
  for (let step = 0; step < 50; step++) yield await calls[below(calls.length)]();
}

async function main(hostOverride, folder) {
  const ferryline = await lancedb.connect("db://main", { apiKey: "none", hostOverride });
  const embedded = await lancedb.connect(folder);
  let compared = 0;
  for (let seed = 0; seed < 4; seed++) {
    const theirs = program(embedded, seed);
    for await (const ours of program(ferryline, seed)) {
      assert.deepStrictEqual(ours, (await theirs.next()).value, `answer ${compared}`);
      compared++;
    }
  }
  assert.deepStrictEqual(await ferryline.tableNames(), await embedded.tableNames());
  console.log(`compared ${compared} answers`);
}

main(...process.argv.slice(2));
