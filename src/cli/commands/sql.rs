use std::process::ExitCode;

use ferryline::{Error, Result, Sql as Query};
use serde_json::Value;

use crate::cli::context::{At, Context};
use crate::cli::file_output::FileOutput;
use crate::cli::output::print_answer;

/// Run a read-only SQL query across the tables of one commit
///
/// With --format or --output, the rows are streamed as a file, and may be of any size.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ferryline sql 'SELECT src, count(*) AS friends FROM Knows GROUP BY src'
  ferryline sql 'SELECT * FROM Person WHERE age > 17' -o adults.parquet")]
pub struct Sql {
    /// One SELECT, with types and columns spelled as in the schema
    query: String,
    /// The values of $1, $2 and so on, as a JSON array
    #[arg(long, value_name = "JSON")]
    params: Option<String>,
    #[command(flatten)]
    file: FileOutput,
    #[command(flatten)]
    at: At,
}

impl Sql {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let params = ferryline_protocol::digits::parse_json(self.params.as_deref().unwrap_or("[]"));
        let params: Vec<Value> = params.map_err(|fault| {
            Error::invalid(format!("--params is not a JSON array: {fault}"))
                .with_hint(r#"give one such as '["ada", 18]'"#)
        })?;
        let query = params.iter().fold(Query::new(&self.query), Query::bind);
        let snapshot = context.snapshot(&self.at).await?;
        if !self.file.is_given() {
            return print_answer(context, &snapshot.sql(query).await?);
        }
        let rows = snapshot.export_sql(query, self.file.options()).await?;
        self.file.write(context, rows, snapshot.commit()).await
    }
}
