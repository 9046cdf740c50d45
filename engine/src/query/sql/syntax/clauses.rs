//! Clauses that DataFusion parses and then ignores. Each is refused by name.

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    CharacterLength, DataType, ExactNumberInfo, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, GroupByExpr, NamedWindowExpr, Query, Select, SelectItem, SetExpr,
    TableFactor, WindowType,
};

fn first_used<const N: usize>(clauses: [(bool, &'static str); N]) -> Option<&'static str> {
    (clauses.into_iter()).find_map(|(is_used, name)| is_used.then_some(name))
}

pub fn of_query(query: &Query) -> Option<&'static str> {
    let recursive = query.with.iter().filter(|with| with.recursive);
    let mut unions = (recursive.flat_map(|with| &with.cte_tables))
        .map(|named| &named.query)
        .filter(|query| matches!(*query.body, SetExpr::SetOperation { .. }));
    let has_clauses =
        unions.any(|q| q.with.is_some() || q.order_by.is_some() || q.limit_clause.is_some());
    first_used([
        (has_clauses, "WITH, ORDER BY or LIMIT on a recursive union"),
        (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
        (query.for_clause.is_some(), "FOR XML or FOR JSON"),
        (query.settings.is_some(), "SETTINGS"),
        (query.format_clause.is_some(), "FORMAT"),
    ])
}

pub fn of_select(select: &Select) -> Option<&'static str> {
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
    let matches_names = |item: &SelectItem| match item {
        SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
            options.opt_ilike.is_some()
        }
        _ => false,
    };
    let mut windows = select.named_window.iter().map(|window| &window.1);
    let extends = |window: &NamedWindowExpr| matches!(window, NamedWindowExpr::WindowSpec(spec) if spec.window_name.is_some());
    first_used([
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (select.exclude.is_some(), "EXCLUDE after the select list"),
        (select.value_table_mode.is_some(), "SELECT AS"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!modifiers.is_empty(), "GROUP BY … WITH"),
        (select.projection.iter().any(matches_names), "* ILIKE"),
        (windows.any(extends), "a window that extends another"),
    ])
}

pub fn of_table(table: &TableFactor) -> Option<&'static str> {
    match table {
        TableFactor::Table {
            alias,
            with_hints,
            version,
            with_ordinality,
            partitions,
            json_path,
            sample,
            index_hints,
            ..
        } => first_used([
            (sample.is_some(), "TABLESAMPLE"),
            (version.is_some(), "AS OF"),
            (*with_ordinality, "WITH ORDINALITY"),
            (!partitions.is_empty(), "PARTITION"),
            (json_path.is_some(), "a path after a table's name"),
            (
                !with_hints.is_empty() || !index_hints.is_empty(),
                "a table hint",
            ),
            (alias.as_ref().is_some_and(|alias| alias.at.is_some()), "AT"),
        ]),
        TableFactor::Derived { sample, alias, .. } => {
            let mut columns = alias.iter().flat_map(|alias| &alias.columns);
            first_used([
                (sample.is_some(), "TABLESAMPLE"),
                (columns.any(|c| c.data_type.is_some()), "a type in an alias"),
            ])
        }
        TableFactor::Function {
            with_ordinality, ..
        } => first_used([(*with_ordinality, "WITH ORDINALITY")]),
        _ => None,
    }
}

pub fn of_expression(expr: &Expr, functions: &SessionState) -> Option<&'static str> {
    match expr {
        Expr::SimilarTo { .. } => Some("SIMILAR TO"),
        Expr::Cast { data_type, .. } => of_type(data_type),
        Expr::TypedString(typed) => of_type(&typed.data_type),
        Expr::Trim {
            trim_characters: Some(sets),
            ..
        } if sets.len() > 1 => Some("TRIM with several sets of characters"),
        Expr::Function(call) => of_call(call, functions),
        _ => None,
    }
}

fn of_type(kind: &DataType) -> Option<&'static str> {
    use CharacterLength::IntegerLength;
    match kind {
        DataType::Char(Some(IntegerLength { .. }))
        | DataType::Varchar(Some(IntegerLength { .. }))
        | DataType::String(Some(_)) => Some("a length in a text type"),
        DataType::Float(digits) if *digits != ExactNumberInfo::None => Some("FLOAT(n)"),
        _ => None,
    }
}

fn of_call(call: &Function, functions: &SessionState) -> Option<&'static str> {
    let name = call.name.0.last()?.as_ident()?.value.to_lowercase();
    let is_scalar = functions.scalar_functions().contains_key(&name);
    let aggregates = functions.aggregate_functions().contains_key(&name)
        && !(call.over.is_some() && functions.window_functions().contains_key(&name));
    let (args, has_clauses, is_distinct) = match &call.args {
        FunctionArguments::List(list) => (
            &list.args[..],
            !list.clauses.is_empty(),
            list.duplicate_treatment.is_some(),
        ),
        _ => (&[][..], false, false),
    };
    let is_row = |arg: &FunctionArg| {
        matches!(
            arg,
            FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_))
        )
    };
    let has_clauses = has_clauses || !call.within_group.is_empty() || call.null_treatment.is_some();
    let extends =
        matches!(&call.over, Some(WindowType::WindowSpec(spec)) if spec.window_name.is_some());
    first_used([
        (
            call.parameters != FunctionArguments::None,
            "a second list of arguments",
        ),
        (args.iter().any(is_row), "a table's .* as an argument"),
        (extends, "a window that extends another"),
        (
            !aggregates && call.filter.is_some(),
            "FILTER on a function that is no aggregate",
        ),
        (
            !aggregates && is_distinct,
            "DISTINCT in a function that is no aggregate",
        ),
        (
            is_scalar && call.over.is_some(),
            "OVER on a scalar function",
        ),
        (is_scalar && has_clauses, "a clause in a scalar function"),
    ])
}
