//! Random transactions over a few keys, and how to run one against a branch.

use ferryline::{Branch, Error, ErrorCode, Receipt, Result, Set, Sql, Transaction, Write};
use rand::Rng;
use serde_json::{Value, json};

use crate::support::older;

pub const PEOPLE: u8 = 5;

pub type Id = u8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Person {
    pub email: Option<u8>,
    pub age: i64,
}

#[derive(Debug, Clone)]
pub enum Op {
    Insert(Id, Person),
    Upsert(Id, Person),
    Overwrite(Vec<Id>),
    Birthday(Id),
    SetEmail(Id, Option<u8>),
    AgeThoseUnder(i64),
    Delete(Id),
    DeleteThoseAged(i64),
    Link(Id, Id, Option<u8>),
    Relink(Id, Id, Option<u8>),
    Unlink(Id, Id),
    // Only a transaction can do the rest.
    ReadAge(Id),
    ReadEdge(Id, Id),
    SumAges,
    CountEdges,
    /// Upserts a person whose age is the last value that was read.
    WriteLastRead(Id),
    /// Fails unless the person exists.
    Require(Id),
}

#[derive(Debug, Clone)]
pub struct Script {
    /// Its message in the log, and its idempotency key if it has one.
    pub name: String,
    pub ops: Vec<Op>,
    pub is_keyed: bool,
    is_transaction: bool,
}

/// The values that it read, and its receipt.
pub type Answer = Result<(Vec<i64>, Receipt)>;

impl Op {
    fn random(rng: &mut impl Rng, may_read: bool) -> Self {
        let [id, other] = [(); 2].map(|()| rng.random_range(0..PEOPLE));
        let unique = rng.random_bool(0.4).then(|| rng.random_range(0..3));
        let age = rng.random_range(0..4);
        let person = Person { email: unique, age };
        match rng.random_range(0..if may_read { 30 } else { 20 }) {
            0..2 => Self::Insert(id, person),
            2..6 => Self::Upsert(id, person),
            6 => Self::Overwrite((0..PEOPLE).filter(|_| rng.random_bool(0.8)).collect()),
            7..9 => Self::Birthday(id),
            9 => Self::SetEmail(id, unique),
            10 => Self::AgeThoseUnder(age),
            11 => Self::Delete(id),
            12 => Self::DeleteThoseAged(age + 2),
            13..16 => Self::Link(id % 2, other, unique),
            16..19 => Self::Relink(id % 3, other, unique),
            19 => Self::Unlink(id % 3, other),
            20..23 => Self::ReadAge(id),
            23 => Self::ReadEdge(id % 3, other),
            24 => Self::SumAges,
            25 => Self::CountEdges,
            26..29 => Self::WriteLastRead(id),
            _ => Self::Require(id),
        }
    }
}

fn person(id: Id, Person { email, age }: Person) -> Value {
    json!({"id": id.to_string(), "email": email.map(|email| email.to_string()), "age": age})
}

fn edge(src: Id, dst: Id, token: Option<u8>) -> Value {
    json!({"src": src.to_string(), "dst": dst.to_string(), "token": token})
}

pub const NEWBORN: Person = Person {
    email: None,
    age: 0,
};

/// A write and a transaction have the same methods for these, and no trait in common.
macro_rules! change {
    ($target:expr, $op:expr) => {
        match $op.clone() {
            Op::Insert(id, row) => $target.insert("Person", person(id, row)),
            Op::Upsert(id, row) => $target.upsert("Person", person(id, row)),
            Op::Overwrite(ids) => $target.overwrite(
                "Person",
                Vec::from_iter(ids.into_iter().map(|id| person(id, NEWBORN))),
            ),
            Op::Birthday(id) => $target.update("Person", [id.to_string()], older()),
            Op::SetEmail(id, email) => {
                let set = Set::new().value("email", email.map(|email| email.to_string()));
                $target.update("Person", [id.to_string()], set)
            }
            Op::AgeThoseUnder(age) => {
                $target.update("Person", Sql::new("age < $1").bind(age), older())
            }
            Op::Delete(id) => $target.delete("Person", [id.to_string()]),
            Op::DeleteThoseAged(age) => $target.delete("Person", Sql::new("age = $1").bind(age)),
            Op::Link(src, dst, token) => $target.insert("Knows", edge(src, dst, token)),
            Op::Relink(src, dst, token) => $target.upsert("Knows", edge(src, dst, token)),
            Op::Unlink(src, dst) => $target.delete("Knows", [[src.to_string(), dst.to_string()]]),
            read => unreachable!("{read:?} changes nothing"),
        }
    };
}

impl Script {
    pub fn random(rng: &mut impl Rng, name: String) -> Self {
        let is_transaction = rng.random_bool(0.5);
        let ops = 0..rng.random_range(1..=if is_transaction { 4 } else { 2 });
        Self {
            name,
            ops: ops.map(|_| Op::random(rng, is_transaction)).collect(),
            is_keyed: rng.random_bool(0.2),
            is_transaction,
        }
    }

    pub async fn run(self, branch: Branch) -> Answer {
        let key = Some(&self.name).filter(|_| self.is_keyed);
        if !self.is_transaction {
            let write = self
                .ops
                .iter()
                .fold(Write::new(), |write, op| change!(write, op));
            let write = key
                .into_iter()
                .fold(write.message(&self.name), Write::idempotency_key);
            return Ok((Vec::new(), branch.write(write).await?));
        }
        let mut transaction = branch.transaction().message(&self.name);
        if let Some(key) = key {
            transaction = transaction.idempotency_key(key, ());
        }
        let done = transaction
            .run(async |tx| play(&self.ops, tx).await)
            .await?;
        Ok((done.value, done.receipt))
    }
}

async fn play(ops: &[Op], tx: &mut Transaction) -> Result<Vec<i64>> {
    let mut read = Vec::new();
    for op in ops {
        match *op {
            Op::ReadAge(id) => read.push(age(tx, id).await?.unwrap_or(-1)),
            Op::ReadEdge(src, dst) => {
                let edge = tx
                    .get::<Value>("Knows", [src.to_string(), dst.to_string()])
                    .await?;
                read.push(edge.is_some().into());
            }
            Op::SumAges => read.push(number(tx, "SELECT sum(age) AS n FROM Person").await?),
            Op::CountEdges => read.push(number(tx, "SELECT count(*) AS n FROM Knows").await?),
            Op::WriteLastRead(id) => {
                let age = read.last().copied().unwrap_or(0);
                tx.upsert("Person", person(id, Person { age, ..NEWBORN }))?;
            }
            Op::Require(id) => {
                age(tx, id)
                    .await?
                    .ok_or_else(|| Error::new(ErrorCode::NotFound, "nobody"))?;
            }
            _ => change!(tx, op)?,
        }
    }
    Ok(read)
}

async fn age(tx: &mut Transaction, id: Id) -> Result<Option<i64>> {
    let row = tx.get::<Value>("Person", id.to_string()).await?;
    Ok(row.map(|row| row["age"].as_i64().unwrap()))
}

async fn number(tx: &mut Transaction, query: &str) -> Result<i64> {
    Ok(tx.sql(query).await?.rows::<Value>()?[0]["n"]
        .as_i64()
        .unwrap_or(0))
}
