//! SQL through DataFusion: queries over a snapshot, and expressions over one table's rows.

mod expression;
mod parse;
mod query;

use datafusion::prelude::SessionConfig;

pub use expression::Expression;
pub use query::Query;

fn config() -> SessionConfig {
    let mut config = SessionConfig::new();
    // Names keep the schema's spelling, without quotes.
    config.options_mut().sql_parser.enable_ident_normalization = false;
    config
}

/// DataFusion recurses, with frames of up to 100 KiB in a debug build, on whatever thread the
/// caller has. This much is enough for any tree that [`parse`] lets through.
fn with_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    const STACK_BYTES: usize = 32 << 20;
    stacker::maybe_grow(STACK_BYTES, STACK_BYTES, work)
}
