//! The graph as two maps, on which one script runs at a time.

use std::collections::BTreeMap;

use ferryline::ErrorCode;
use serde_json::{Value, json};

use super::script::{Id, NEWBORN, Op, Person};

const MAX_OUT: usize = 3;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Model {
    people: BTreeMap<Id, Person>,
    edges: BTreeMap<(Id, Id), Option<u8>>,
}

/// The values read, and the rows inserted, updated and deleted.
pub type Outcome = Result<(Vec<i64>, (u64, u64, u64)), ErrorCode>;

struct Run {
    model: Model,
    read: Vec<i64>,
    inserted: u64,
    updated: u64,
    deleted: u64,
}

impl Model {
    /// The outcome, and the state after it.
    pub fn run(&self, ops: &[Op]) -> (Outcome, Self) {
        let mut run = Run {
            model: self.clone(),
            read: Vec::new(),
            inserted: 0,
            updated: 0,
            deleted: 0,
        };
        match ops.iter().try_for_each(|op| run.apply(op)) {
            Err(code) => (Err(code), self.clone()),
            Ok(()) if !run.model.is_sound() => (Err(ErrorCode::Constraint), self.clone()),
            Ok(()) => (
                Ok((run.read, (run.inserted, run.updated, run.deleted))),
                run.model,
            ),
        }
    }

    fn is_sound(&self) -> bool {
        let emails = self.people.values().filter_map(|person| person.email);
        let mut ends = self.edges.keys().flat_map(|(src, dst)| [src, dst]);
        most_repeats(emails) <= 1
            && most_repeats(self.edges.values().flatten().copied()) <= 1
            && most_repeats(self.edges.keys().map(|(src, _)| *src)) <= MAX_OUT
            && ends.all(|id| self.people.contains_key(id))
    }

    /// The rows of `Person` and of `Knows`, in key order.
    pub fn rows(&self) -> [Vec<Value>; 2] {
        let person = |(id, row): (&Id, &Person)| json!({"id": id.to_string(), "email": row.email.map(|e| e.to_string()), "age": row.age});
        let edge = |((src, dst), token): (&(Id, Id), _)| json!({"src": src.to_string(), "dst": dst.to_string(), "token": token});
        [
            self.people.iter().map(person).collect(),
            self.edges.iter().map(edge).collect(),
        ]
    }
}

fn most_repeats(values: impl Iterator<Item = u8>) -> usize {
    let mut counts = [0; 256];
    values.for_each(|value| counts[usize::from(value)] += 1);
    counts.into_iter().max().unwrap()
}

impl Run {
    fn apply(&mut self, op: &Op) -> Result<(), ErrorCode> {
        let Model { people, edges } = &mut self.model;
        match *op {
            Op::Insert(id, _) if people.contains_key(&id) => return Err(ErrorCode::Constraint),
            Op::Link(src, dst, _) if edges.contains_key(&(src, dst)) => {
                return Err(ErrorCode::Constraint);
            }
            Op::Require(id) if !people.contains_key(&id) => return Err(ErrorCode::NotFound),
            Op::Require(_) => {}
            Op::Insert(id, person) | Op::Upsert(id, person) => self.put(id, person),
            Op::Link(src, dst, token) | Op::Relink(src, dst, token) => {
                let replaced = edges.insert((src, dst), token).is_some();
                self.count_put(replaced);
            }
            Op::Overwrite(ref ids) => {
                ids.iter().for_each(|id| self.put(*id, NEWBORN));
                self.delete_people(|id| !ids.contains(&id));
            }
            Op::Birthday(id) => self.update(|other, _| other == id, |row| row.age += 1),
            Op::SetEmail(id, email) => self.update(|other, _| other == id, |row| row.email = email),
            Op::AgeThoseUnder(age) => self.update(|_, row| row.age < age, |row| row.age += 1),
            Op::Delete(id) => self.delete_people(|other| other == id),
            Op::DeleteThoseAged(age) => {
                let before = people.clone();
                let is_aged = |id| before.get(&id).is_some_and(|row| row.age == age);
                self.delete_people(is_aged);
            }
            Op::Unlink(src, dst) => self.deleted += u64::from(edges.remove(&(src, dst)).is_some()),
            Op::ReadAge(id) => self.read.push(people.get(&id).map_or(-1, |row| row.age)),
            Op::ReadEdge(src, dst) => self.read.push(edges.contains_key(&(src, dst)).into()),
            Op::SumAges => self.read.push(people.values().map(|row| row.age).sum()),
            Op::CountEdges => self.read.push(edges.len() as i64),
            Op::WriteLastRead(id) => {
                let age = self.read.last().copied().unwrap_or(0);
                self.put(id, Person { age, ..NEWBORN });
            }
        }
        Ok(())
    }

    fn put(&mut self, id: Id, person: Person) {
        let replaced = self.model.people.insert(id, person).is_some();
        self.count_put(replaced);
    }

    fn count_put(&mut self, replaced: bool) {
        self.updated += u64::from(replaced);
        self.inserted += u64::from(!replaced);
    }

    fn update(&mut self, picks: impl Fn(Id, &Person) -> bool, change: impl Fn(&mut Person)) {
        for (_, row) in self
            .model
            .people
            .iter_mut()
            .filter(|(id, row)| picks(**id, row))
        {
            change(row);
            self.updated += 1;
        }
    }

    fn delete_people(&mut self, picks: impl Fn(Id) -> bool) {
        let Model { people, edges } = &mut self.model;
        let before = people.len() + edges.len();
        people.retain(|id, _| !picks(*id));
        edges.retain(|(src, dst), _| !picks(*src) && !picks(*dst));
        self.deleted += (before - people.len() - edges.len()) as u64;
    }
}
