//! A [`Write`] on its way to being an entry.

use std::sync::Arc;

use ferryline_protocol::{Marks, Mode, Operation, Result, TableId, Tables, Write};

use super::{Draft, Prepared, Run};
use crate::Snapshot;
use crate::values::KeyList;

/// A write that can be prepared at one snapshot after another. Its rows are converted and staged
/// once for each schema.
pub struct Plan {
    write: Write,
    converted: Option<(Arc<Tables>, Vec<Step>)>,
}

enum Step {
    Put(Mode, Arc<Run>),
    Delete(TableId, KeyList),
}

impl Plan {
    /// Refuses a write that no snapshot could accept.
    pub fn new(write: Write) -> Result<Self> {
        write.parts()?;
        let converted = None;
        Ok(Self { write, converted })
    }

    /// Plays the write on `snapshot`.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn prepare(&mut self, snapshot: &Snapshot) -> Result<Prepared> {
        let (operations, authorship) = self.write.parts()?;
        let tables = snapshot.projection().tables();
        let kept = self.converted.take().filter(|(of, _)| of.same_as(tables));
        let steps = match kept {
            Some((_, steps)) => steps,
            None => match convert(operations, snapshot).await {
                Ok(steps) => steps,
                Err(error) => return Prepared::failed(snapshot, Marks::default(), error),
            },
        };
        let mut draft = Draft::new(snapshot.clone());
        let played = play(&steps, &mut draft).await;
        self.converted = Some((tables.clone(), steps));
        match played {
            Ok(()) => draft.into_prepared(authorship.clone()),
            Err(error) => draft.fail(error),
        }
    }
}

async fn convert(operations: &[Operation], snapshot: &Snapshot) -> Result<Vec<Step>> {
    let mut steps = Vec::with_capacity(operations.len());
    for (number, operation) in (1..).zip(operations) {
        let step = convert_one(operation, number, snapshot).await;
        steps.push(step.map_err(|error| error.with("operation", number))?);
    }
    Ok(steps)
}

async fn convert_one(operation: &Operation, number: usize, snapshot: &Snapshot) -> Result<Step> {
    let tables = snapshot.projection().tables();
    Ok(match operation {
        Operation::Put { name, mode, rows } => {
            let table = snapshot.table(tables.named(name)?.id).await?;
            let run = Run::of(snapshot.engine(), &table.layout, rows, number).await?;
            Step::Put(*mode, Arc::new(run))
        }
        Operation::Delete { name, keys } => {
            let table = tables.named(name)?;
            Step::Delete(table.id, KeyList::from_json(table, keys)?)
        }
    })
}

async fn play(steps: &[Step], draft: &mut Draft) -> Result<()> {
    for step in steps {
        match step {
            Step::Put(mode, run) => draft.put(*mode, run, |_| true).await?,
            Step::Delete(table, keys) => draft.delete(*table, keys).await?,
        }
    }
    draft.check_constraints().await
}
