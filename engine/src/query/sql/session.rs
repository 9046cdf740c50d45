//! DataFusion, with only those of its optimizations that are known to keep an answer the same.

use std::sync::{Arc, LazyLock};

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    SchemaProvider,
};
use datafusion::common::Result;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::eliminate_filter::EliminateFilter;
use datafusion::optimizer::eliminate_limit::EliminateLimit;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::prelude::SessionConfig;

use super::scalar::growth;
use super::series;
use super::syntax::{UsingJoins, named_cast};

const CATALOG: &str = "ferryline";
const SCHEMA: &str = "public";

/// Holds DataFusion's functions and no table.
pub static FUNCTIONS: LazyLock<SessionState> = LazyLock::new(|| {
    let mut functions = SessionStateDefaults::default_scalar_functions();
    functions.retain(|function| growth::is_known(function.name()));
    functions.push(Arc::new(named_cast()));
    SessionStateBuilder::new_with_default_features()
        .with_scalar_functions(functions)
        .with_table_function_list(series::functions())
        .with_config(config())
        .with_analyzer_rules(Vec::new())
        .with_optimizer_rules(vec![
            Arc::new(EliminateFilter::new()),
            Arc::new(EliminateCrossJoin::new()),
            Arc::new(EliminateLimit::new()),
            Arc::new(PushDownLimit::new()),
            Arc::new(PushDownFilter::new()),
            // Last but one and only once, for the sake of joins in which null equals null.
            Arc::new(ExtractEquijoinPredicate::new()),
            Arc::new(OptimizeProjections::new()),
        ])
        .build()
});

fn config() -> SessionConfig {
    let mut config = SessionConfig::new().with_default_catalog_and_schema(CATALOG, SCHEMA);
    let options = config.options_mut();
    // Names keep the schema's spelling, without quotes.
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.map_string_types_to_utf8view = false;
    // It fails a query over whether a column could be null.
    options.execution.skip_physical_aggregate_schema_check = true;
    let optimizer = &mut options.optimizer;
    optimizer.max_passes = 1;
    // These skip rows that they take to be out of reach, and misjudge nulls.
    optimizer.enable_topk_aggregation = false;
    optimizer.enable_distinct_aggregation_soft_limit = false;
    optimizer.enable_window_limits = false;
    optimizer.enable_topk_repartition = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    config
}

/// A session that sees `tables` and nothing else, and has no disk to spill to.
pub fn for_query(
    tables: Arc<dyn SchemaProvider>,
    using: UsingJoins,
    memory: Arc<dyn MemoryPool>,
) -> Result<SessionState> {
    let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(memory)
        .with_disk_manager_builder(no_disk)
        .build_arc()?;
    let (catalog, catalogs) = (
        MemoryCatalogProvider::new(),
        MemoryCatalogProviderList::new(),
    );
    catalog.register_schema(SCHEMA, tables)?;
    catalogs.register_catalog(CATALOG.to_owned(), Arc::new(catalog));
    Ok(SessionStateBuilder::new_from_existing(FUNCTIONS.clone())
        .with_catalog_list(Arc::new(catalogs))
        .with_relation_planners(vec![Arc::new(using)])
        .with_runtime_env(runtime)
        .build())
}
