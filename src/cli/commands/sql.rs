use std::process::ExitCode;

use ferryline::{Error, Result, Sql as Query};
use serde_json::Value;

use crate::cli::context::{At, Context};
use crate::cli::output::print_answer;

/// Run a read-only SQL query across the tables of one commit
#[derive(clap::Args)]
#[command(after_help = "Example:
  ferryline sql 'SELECT src, count(*) AS friends FROM Knows GROUP BY src'")]
pub struct Sql {
    /// One SELECT, with types and columns spelled as in the schema
    query: String,
    /// The values of $1, $2 and so on, as a JSON array
    #[arg(long, value_name = "JSON")]
    params: Option<String>,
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
        let answer = context.snapshot(&self.at).await?.sql(query).await?;
        print_answer(context, &answer)
    }
}
