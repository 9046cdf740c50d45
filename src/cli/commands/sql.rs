use std::process::ExitCode;

use ferryline::Result;

use crate::cli::context::{At, Context};
use crate::cli::output::{cells, print, table};

/// Run a read-only SQL query across the tables of one commit
#[derive(clap::Args)]
#[command(after_help = "Example:
  ferryline sql 'SELECT src, count(*) AS friends FROM Knows GROUP BY src'")]
pub struct Sql {
    /// One SELECT, with types and columns spelled as in the schema
    query: String,
    #[command(flatten)]
    at: At,
}

impl Sql {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let answer = context.snapshot(&self.at).await?.sql(&self.query).await?;
        print(context, &answer, |answer| {
            let header: Vec<_> = answer.schema().fields().iter().map(|f| f.name()).collect();
            Ok(table(&header, answer.rows()?.into_iter().map(cells)))
        })
    }
}
