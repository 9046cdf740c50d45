use std::process::ExitCode;

use ferryline::{Error, Match, Metric, Result, Search as Query};

use crate::cli::context::{At, Context, named};
use crate::cli::output::print_answer;

/// Find the rows nearest to a vector, those that best match a text, or both at once
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("wanted").required(true).multiple(true))]
#[command(
    after_help = "Example:\n  ferryline search Doc body --text 'night ferry' --where 'year > 2020' --columns id,title"
)]
pub struct Search {
    /// The node or edge type
    #[arg(value_name = "TYPE")]
    type_name: String,
    /// The column to search
    column: String,
    /// A JSON array of numbers
    #[arg(long, value_name = "JSON", group = "wanted")]
    vector: Option<String>,
    /// Words to look for
    #[arg(long, group = "wanted", allow_hyphen_values = true)]
    text: Option<String>,
    /// The column for --text, in a search with --vector too
    #[arg(long, value_name = "COLUMN", requires_all = ["vector", "text"])]
    text_column: Option<String>,
    /// Which of the words a row must hold [default: any]
    #[arg(long = "match", value_name = "any|all|phrase|prefix", value_parser = named::<Match>)]
    matching: Option<Match>,
    /// The most rows to show [default: 10]
    #[arg(long, value_name = "N")]
    k: Option<usize>,
    /// Rank only the rows that meet this SQL condition
    #[arg(long = "where", value_name = "EXPR")]
    filter: Option<String>,
    /// The columns to show [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// The distance [default: that of the column's index, or else l2]
    #[arg(long, value_name = "l2|cosine|dot", value_parser = named::<Metric>)]
    metric: Option<Metric>,
    /// Look in at least this many partitions of a vector index
    #[arg(long, value_name = "N")]
    probes: Option<usize>,
    /// Scan every row, whatever indexes there are
    #[arg(long)]
    exact: bool,
    #[command(flatten)]
    at: At,
}

impl Search {
    pub async fn run(&self, context: &Context) -> Result<ExitCode> {
        let vector = self.vector.as_deref().map(numbers).transpose()?;
        let (text, text_column) = (self.text.clone(), self.text_column.clone());
        // The parser has refused every other wrong combination.
        let no_column =
            |_| Error::invalid("the text has no column").with_hint("name it with --text-column");
        let mut query = Query::from_parts(&self.type_name, &self.column, vector, text, text_column)
            .map_err(no_column)?;
        query = self.matching.into_iter().fold(query, Query::matching);
        query = self
            .k
            .into_iter()
            .fold(query.columns(&self.columns).exact(self.exact), Query::k);
        query = self.filter.iter().fold(query, Query::filter);
        query = self.metric.into_iter().fold(query, Query::metric);
        query = self.probes.into_iter().fold(query, Query::probes);
        print_answer(
            context,
            &context.snapshot(&self.at).await?.search(query).await?,
        )
    }
}

fn numbers(json: &str) -> Result<Vec<f32>> {
    serde_json::from_str(json).map_err(|fault| {
        Error::invalid(format!(
            "--vector is not a JSON array of finite numbers: {fault}"
        ))
        .with_hint("give one such as '[0.5, -1]'")
    })
}
