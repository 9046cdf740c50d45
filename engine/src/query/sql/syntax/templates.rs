//! Queries that are put around a user's own.

use std::sync::LazyLock;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, SelectItem, SetExpr, TableAliasColumnDef, TableFactor,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

static SELECT: LazyLock<Query> = LazyLock::new(|| {
    let parser = Parser::new(&GenericDialect {});
    let parser = parser.try_with_sql("SELECT * FROM (SELECT 1) AS _rows");
    *(parser.and_then(|mut parser| parser.parse_query())).expect("it is valid SQL")
});

/// `SELECT output FROM (rows) AS _rows(names)`, with `*` for no output.
pub fn select(output: Option<Expr>, rows: SetExpr, names: Vec<Ident>) -> Query {
    let mut query = SELECT.clone();
    if let SetExpr::Select(select) = &mut *query.body
        && let TableFactor::Derived {
            subquery,
            alias: Some(alias),
            ..
        } = &mut select.from[0].relation
    {
        *subquery.body = rows;
        let column = |name| TableAliasColumnDef {
            name,
            data_type: None,
        };
        alias.columns = names.into_iter().map(column).collect();
        if let Some(output) = output {
            select.projection = vec![SelectItem::UnnamedExpr(output)];
        }
    }
    query
}

/// Within `WITH RECURSIVE r(a, b)`, DataFusion takes the columns' names from the first term.
pub fn name_recursive_columns(query: &mut Query) {
    let recursive = query.with.iter_mut().filter(|with| with.recursive);
    for named in recursive.flat_map(|with| &mut with.cte_tables) {
        let names = Vec::from_iter(named.alias.columns.iter().map(|column| column.name.clone()));
        if let SetExpr::SetOperation { left, .. } = &mut *named.query.body
            && !names.is_empty()
        {
            **left = *select(None, (**left).clone(), names).body;
        }
    }
}
