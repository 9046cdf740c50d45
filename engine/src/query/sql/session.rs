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
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_optimizer::enforce_distribution::EnforceDistribution;
use datafusion::physical_optimizer::enforce_sorting::EnforceSorting;
use datafusion::physical_optimizer::ensure_coop::EnsureCooperative;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::output_requirements::OutputRequirements;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::physical_optimizer::update_aggr_exprs::OptimizeAggregateOrder;
use datafusion::prelude::SessionConfig;

use super::dependencies::{PlainRelations, PruneColumns};
use super::rules::{NameJoinKeys, PushDownToTotals};
use super::scalar::{growth, json, row_id};
use super::series;
use super::syntax::{UsingJoins, named_cast};

const CATALOG: &str = "ferryline";
const SCHEMA: &str = "public";

/// Holds DataFusion's functions and no table.
pub static FUNCTIONS: LazyLock<SessionState> = LazyLock::new(|| {
    let mut functions = SessionStateDefaults::default_scalar_functions();
    functions.retain(|function| growth::is_known(function.name()));
    functions.extend([named_cast(), row_id()].map(Arc::new));
    functions.extend(json::functions());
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
            Arc::new(PushDownToTotals::default()),
            // After the others and only once, for the sake of joins in which null equals null.
            Arc::new(ExtractEquijoinPredicate::new()),
            Arc::new(PruneColumns),
            Arc::new(NameJoinKeys),
        ])
        .with_physical_optimizer_rules(physical_rules())
        .build()
});

/// None of them moves a filter or a limit. DataFusion's rules for that lose limits, filter below
/// totals, and misjudge nulls as they skip rows that they take to be out of reach.
fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    vec![
        Arc::new(OutputRequirements::new_add_mode()),
        Arc::new(AggregateStatistics::new()),
        Arc::new(JoinSelection::new()),
        Arc::new(EnforceDistribution::new()),
        Arc::new(CombinePartialFinalAggregate::new()),
        Arc::new(EnforceSorting::new()),
        Arc::new(OptimizeAggregateOrder::new()),
        Arc::new(ProjectionPushdown::new()),
        Arc::new(OutputRequirements::new_remove_mode()),
        Arc::new(EnsureCooperative::new()),
        Arc::new(SanityCheckPlan::new()),
    ]
}

fn config() -> SessionConfig {
    let mut config = SessionConfig::new().with_default_catalog_and_schema(CATALOG, SCHEMA);
    let options = config.options_mut();
    // An instant that a function makes has the zone of a stored one.
    options.execution.time_zone = Some("UTC".to_owned());
    // Names keep the schema's spelling, without quotes.
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.map_string_types_to_utf8view = false;
    // It fails a query over whether a column could be null.
    options.execution.skip_physical_aggregate_schema_check = true;
    let optimizer = &mut options.optimizer;
    optimizer.max_passes = 1;
    // Operators build these filters by themselves, and misjudge nulls in them.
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
        .with_relation_planners(vec![Arc::new(using), Arc::new(PlainRelations::default())])
        .with_runtime_env(runtime)
        .build())
}
