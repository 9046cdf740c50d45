//! Random graphs of branches, against a model that keeps every commit whole and walks its parents.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ferryline::{CommitId, Format, MergeOutcome, OnConflict};
use futures::TryStreamExt;
use rand::prelude::*;

use super::*;

/// Every row, by its type and its key as JSON.
type State = BTreeMap<(String, String), Value>;

struct World {
    site: Site,
    handle: Handle,
    random: StdRng,
    /// Oldest first, each with its parents.
    commits: Vec<(CommitId, Vec<usize>, State)>,
    branches: BTreeMap<String, usize>,
    seen: BTreeSet<&'static str>,
}

async fn stored(handle: &Handle, at: CommitId) -> State {
    let (snapshot, mut state) = (handle.store.snapshot(at).await.unwrap(), State::new());
    for name in ["Person", "Knows", "Note"] {
        let export = snapshot.export(name, Format::Jsonl).await.unwrap();
        let text = export.try_collect::<Vec<_>>().await.unwrap().concat();
        for row in serde_json::Deserializer::from_slice(&text)
            .into_iter::<Value>()
            .map(Result::unwrap)
        {
            let key = if name == "Knows" {
                json!([row["src"], row["dst"]])
            } else {
                row["id"].clone()
            };
            assert!(
                state
                    .insert((name.to_owned(), key.to_string()), row)
                    .is_none()
            );
        }
    }
    state
}

/// Checks that each change starts from the row that is there, and is one.
fn replay(state: &mut State, changes: Vec<RowChange>) {
    for RowChange {
        type_name,
        key,
        before,
        after,
        ..
    } in changes
    {
        let key = (type_name, key.to_string());
        assert!(state.remove(&key) == before && before != after, "{key:?}");
        state.extend(after.map(|row| (key, row)));
    }
}

fn merge_row(
    bases: &[Option<&Value>],
    [source, target]: [Option<&Value>; 2],
    choice: OnConflict,
) -> Option<Option<Value>> {
    let pick = |base, source, target| match choice {
        _ if source == target || base == Some(source) => Some(target),
        _ if base == Some(target) => Some(source),
        OnConflict::Source => Some(source),
        OnConflict::Target => Some(target),
        _ => None,
    };
    let base = Some(bases[0]).filter(|first| bases.iter().all(|base| base == first));
    let (Some(Some(base)), Some(source), Some(target)) = (base, source, target) else {
        return pick(base, source, target).map(Option::<&Value>::cloned);
    };
    let cell = |name: &String| {
        Some((
            name.clone(),
            pick(Some(base.get(name)), source.get(name), target.get(name))??.clone(),
        ))
    };
    base.as_object()
        .unwrap()
        .keys()
        .map(cell)
        .collect::<Option<Value>>()
        .map(Some)
}

fn keeps_constraints(state: &State) -> bool {
    let mut counts: HashMap<(&str, String), usize> = HashMap::new();
    state.iter().all(|((name, _), row)| {
        let exists = |end| state.contains_key(&("Person".to_owned(), row[end].to_string()));
        let within = |(column, most): (&'static str, usize)| {
            let count = counts.entry((column, row[column].to_string())).or_default();
            *count += 1;
            row[column].is_null() || *count <= most
        };
        [("email", 1), ("src", 3)].into_iter().all(within)
            && (name != "Knows" || exists("src") && exists("dst"))
    })
}

impl World {
    fn any_branch(&mut self) -> (Handle, usize) {
        let (name, head) = self.branches.iter().choose(&mut self.random).unwrap();
        (self.handle.on(name), *head)
    }

    /// A head, or one of the last few commits, which is what makes merges criss-cross.
    fn any_commit(&mut self) -> usize {
        match self.random.random() {
            true => self.any_branch().1,
            false => self
                .random
                .random_range(self.commits.len().saturating_sub(5)..self.commits.len()),
        }
    }

    async fn record(&mut self, branch: &Handle, id: CommitId, parents: Vec<usize>) -> &State {
        self.branches
            .insert(branch.main.name().to_owned(), self.commits.len());
        self.commits.push((id, parents, stored(branch, id).await));
        &self.commits.last().unwrap().2
    }

    fn ancestors(&self, commit: usize) -> BTreeSet<usize> {
        let mut found = BTreeSet::from([commit]);
        for older in (0..=commit).rev() {
            if found.contains(&older) {
                found.extend(&self.commits[older].1);
            }
        }
        found
    }

    fn bases(&self, one: usize, other: usize) -> Vec<usize> {
        let common = &self.ancestors(one) & &self.ancestors(other);
        let is_newest = |base: &usize| {
            common
                .iter()
                .all(|other| other == base || !self.ancestors(*other).contains(base))
        };
        common.iter().copied().filter(is_newest).collect()
    }

    async fn write(&mut self) {
        let ((branch, head), random) = (self.any_branch(), &mut self.random);
        let [one, other] = [0; 2].map(|_| random.random_range(0..6).to_string());
        let write = match random.random_range(0..8) {
            0 | 1 => Write::new().upsert("Person", people([&one, &other])),
            2 => set(&one, "age", random.random_range(0..3)),
            3 => set(&one, "email", &other),
            4 => delete(&one),
            5 => Write::new().upsert("Knows", edge(&one, &other)),
            // Large enough for their compactions to record origins.
            _ => Write::new().upsert(
                "Note",
                [&one, &other].map(|id| json!({"id": id, "text": one.repeat(30_000)})),
            ),
        };
        match branch.main.write(write).await {
            Ok(receipt) if receipt.commit != self.commits[head].0 => {
                self.record(&branch, receipt.commit, vec![head]).await;
            }
            other => assert!(matches!(code(&other), None | Some(ErrorCode::Constraint))),
        }
    }

    /// The merged rows, and the keys that conflict.
    fn expected_merge(
        &self,
        bases: &[usize],
        sides: [usize; 2],
        choice: OnConflict,
    ) -> (State, BTreeSet<(String, String)>) {
        let (mut merged, mut conflicts) = (State::new(), BTreeSet::new());
        for key in sides.iter().flat_map(|side| self.commits[*side].2.keys()) {
            let row = |commit: usize| self.commits[commit].2.get(key);
            match merge_row(
                &Vec::from_iter(bases.iter().copied().map(row)),
                sides.map(row),
                choice,
            ) {
                Some(row) => merged.extend(row.map(|row| (key.clone(), row))),
                None => drop(conflicts.insert(key.clone())),
            }
        }
        (merged, conflicts)
    }

    async fn merge(&mut self) {
        let ((branch, target), source) = (self.any_branch(), self.any_commit());
        let choice = *[OnConflict::Fail, OnConflict::Source, OnConflict::Target]
            .choose(&mut self.random)
            .unwrap();
        let bases = self.bases(source, target);
        let (expected, contested) = self.expected_merge(&bases, [source, target], choice);
        self.seen
            .extend((bases.len() > 1).then_some("several bases"));
        let merged = match branch
            .main
            .merge(self.commits[source].0)
            .on_conflict(choice)
            .await
        {
            Ok(merged) => merged,
            Err(error) => {
                let found = conflicts(&error)
                    .into_iter()
                    .map(|c| (c.type_name, c.key.to_string()));
                self.seen.insert(if contested.is_empty() {
                    "constraint"
                } else {
                    "conflict"
                });
                return assert!(
                    if contested.is_empty() {
                        !keeps_constraints(&expected)
                    } else {
                        contested == found.collect()
                    },
                    "{error}"
                );
            }
        };
        assert!(
            contested.is_empty() && keeps_constraints(&expected),
            "{contested:?}"
        );
        let outcome = match bases[..] {
            [base] if base == source => MergeOutcome::UpToDate,
            [base] if base == target => MergeOutcome::FastForward,
            _ => MergeOutcome::Merged,
        };
        assert_eq!(merged.outcome, outcome);
        if outcome != MergeOutcome::UpToDate {
            assert!(
                *self
                    .record(&branch, merged.commit, vec![target, source])
                    .await
                    == expected
            );
        }
    }

    async fn restore(&mut self) {
        let ((branch, head), to) = (self.any_branch(), self.any_commit());
        let (id, _, expected) = self.commits[to].clone();
        let restored = branch.main.restore(id).await.unwrap();
        assert!(*self.record(&branch, restored, vec![head]).await == expected);
    }

    async fn fork_or_delete(&mut self) {
        let (name, from) = (
            format!("b{}", self.random.random_range(0..3)),
            self.any_commit(),
        );
        if self.branches.remove(&name).is_some() {
            self.check_feed(&name).await;
            self.handle.store.branch(&name).delete().await.unwrap();
        }
        self.handle
            .store
            .create_branch(&name, self.commits[from].0)
            .await
            .unwrap();
        self.branches.insert(name, from);
    }

    async fn check_diff(&mut self) {
        let [from, to] =
            [0; 2].map(|_| &self.commits[self.random.random_range(0..self.commits.len())]);
        let (mut diff, mut state) = (
            self.handle.store.diff(from.0, to.0).limit(3),
            from.2.clone(),
        );
        loop {
            let page = diff.rows().await.unwrap();
            assert!(
                page.changes
                    .iter()
                    .all(|change| names(&page.types).contains(&&*change.type_name))
            );
            replay(&mut state, page.changes);
            let Some(next) = page.next else { break };
            diff = diff.cursor(next);
        }
        assert!(state == to.2);
    }

    async fn check_feed(&self, name: &str) {
        let branch = self.handle.on(name);
        let (head, log) = (branch.head().await, branch.log(usize::MAX).await);
        let life = |id: CommitId| id.to_string()[..16].to_owned();
        let own_life = branch.main.changes().await.unwrap().next.to_string()[..16].to_owned();
        let start = log
            .iter()
            .find(|commit| life(commit.id) != own_life)
            .or(log.last())
            .unwrap()
            .id;
        let (mut feed, mut state) = (
            branch.main.changes().after(start).limit(4),
            stored(&branch, start).await,
        );
        loop {
            let page = feed.clone().await.unwrap();
            page.commits
                .into_iter()
                .for_each(|commit| replay(&mut state, commit.changes));
            if page.caught_up {
                break;
            }
            feed = feed.cursor(page.next);
        }
        assert!(state == stored(&branch, head).await);
    }

    async fn step(&mut self) {
        match self.random.random_range(0..24) {
            0..10 => self.write().await,
            10..17 => self.merge().await,
            17..20 => self.check_diff().await,
            20..22 => self.fork_or_delete().await,
            22 => self.restore().await,
            _ => self.handle = self.site.open().await,
        }
    }
}

#[test]
fn every_diff_merge_and_feed_matches_the_model() {
    let mut seen = BTreeSet::new();
    for seed in 0..seeds(6) {
        println!("seed {seed}");
        run(async {
            let site =
                Site::memory().with(|s| (s.compaction_fragments, s.checkpoint_interval) = (2, 5));
            let handle = site.create().await;
            let mut world = World {
                commits: vec![(handle.head().await, Vec::new(), State::new())],
                branches: BTreeMap::from([("main".to_owned(), 0)]),
                random: StdRng::seed_from_u64(seed),
                seen: BTreeSet::new(),
                site,
                handle,
            };
            for _ in 0..150 {
                world.step().await;
            }
            for name in world.branches.keys() {
                world.check_feed(name).await;
            }
            seen.extend(world.seen);
        });
    }
    assert_eq!(
        Vec::from_iter(seen),
        ["conflict", "constraint", "several bases"]
    );
}
