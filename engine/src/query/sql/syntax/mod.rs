//! From text to a syntax tree that has its parameters in it and is safe to plan.
//!
//! DataFusion walks trees recursively, and a stack overflow ends the process. Hence the limits.

mod bare_names;
mod clauses;
mod names;
mod repairs;
mod rows;
mod templates;
mod using;

use std::collections::HashMap;
use std::ops::ControlFlow;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::common::DataFusionError;
use datafusion::config::Dialect;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    self, Expr, ExprWithAlias, SelectItem, SelectItemQualifiedWildcardKind, TableFactor, VisitMut,
    VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use ferryline_protocol::digits::{long_number, marked_bytes};
use ferryline_protocol::text::{excerpt, quoted};
use ferryline_protocol::{ErrorCode, Sql};
use serde_json::Value;

pub use names::{NAMED_CAST, named_cast};
pub use using::UsingJoins;

use crate::error::{Error, Result};

/// Not counting literals and commas, so that a list of values may be of any length.
const MAX_TOKENS: usize = 4096;
const MAX_EXPRESSION_DEPTH: usize = 100;
const MAX_RELATIONS: usize = 32;
const MAX_GROUPING_SETS: usize = 256;
/// A parameter counts each time that it is used.
const MAX_BOUND_BYTES: usize = 64 << 20;
/// About what a byte of SQL takes once it is a tree.
const TREE_BYTES: usize = 64;

/// About the most memory that parsing and planning take. Every space is a token, and every item of
/// a list a node in several trees.
pub fn planning_bytes(sql: &Sql) -> Result<usize> {
    const TOKEN_BYTES: usize = 128;
    const ITEM_BYTES: usize = 1024;
    let (text, params) = sql.parts()?;
    let listed = text.bytes().filter(|byte| *byte == b',').count();
    let bound = params.iter().filter_map(Value::as_array).map(Vec::len);
    Ok(TOKEN_BYTES * text.len() + ITEM_BYTES * (listed + bound.sum::<usize>()))
}

/// One query, and what plans its joins with `USING`. `explain` words DataFusion's complaints.
pub fn statement(
    state: &SessionState,
    sql: &Sql,
    explain: impl Fn(DataFusionError) -> Error,
) -> Result<(Statement, UsingJoins)> {
    let (text, params) = sql.parts()?;
    let mut binder = Binder::new(state, text, params)?;
    let parsed = state.sql_to_statement(text, &Dialect::Generic);
    let mut statement = parsed.map_err(&explain)?;
    let query = match &mut statement {
        Statement::Explain(explained) => &mut *explained.statement,
        query => query,
    };
    match query {
        Statement::Statement(query) => {
            binder.bind(query)?;
            _ = query.visit(&mut binder.using);
            _ = ast::visit_expressions_mut(query, |expr| {
                names::name_cast(expr);
                ControlFlow::<()>::Continue(())
            });
        }
        _ => return Err(explain(DataFusionError::Plan("it is no SELECT".into()))),
    }
    Ok((statement, binder.using))
}

/// One expression, and nothing after it.
pub fn expression(
    state: &SessionState,
    sql: &Sql,
    explain: impl Fn(DataFusionError) -> Error,
) -> Result<ExprWithAlias> {
    let (text, params) = sql.parts()?;
    let mut binder = Binder::new(state, text, params)?;
    let parsed = state.sql_to_expr_with_alias(text, &Dialect::Generic);
    let mut expression = parsed.map_err(&explain)?;
    if let Some(alias) = expression.alias {
        let fault = format!("{} follows the end of the expression", alias.value);
        return Err(explain(DataFusionError::Plan(fault)));
    }
    binder.bind(&mut expression)?;
    Ok(expression)
}

/// Puts each parameter into the tree as a literal node, so that no value is ever parsed.
struct Binder<'a> {
    functions: &'a SessionState,
    using: UsingJoins,
    params: &'a [Value],
    depth: usize,
    relations: usize,
    grouping_sets: usize,
    bound_bytes: usize,
    /// Each `WITH` query that is being visited: its name, and the relations before it.
    open_queries: Vec<Option<(String, usize)>>,
    names: HashMap<*const ast::Query, String>,
    /// How many relations each stands for. Planning copies them wherever it is named.
    expansions: HashMap<String, usize>,
}

impl<'a> Binder<'a> {
    fn new(functions: &'a SessionState, text: &str, params: &'a [Value]) -> Result<Self> {
        // The parser reports text that cannot be split into tokens.
        let tokens = Tokenizer::new(&GenericDialect {}, text).tokenize();
        let tokens = tokens.unwrap_or_default();
        if tokens.iter().filter(|token| !is_flat(token)).count() > MAX_TOKENS {
            return Err(too_complex(format!("{MAX_TOKENS} words and operators")));
        }
        let relations = tokens.iter().filter(|token| is_set_operator(token)).count();
        if relations > MAX_RELATIONS {
            return Err(too_many_relations());
        }
        if tokens.windows(2).any(is_grouped_number) {
            return Err(super::unsupported("an underscore in a number"));
        }
        Ok(Self {
            functions,
            using: UsingJoins::default(),
            params,
            depth: 0,
            relations,
            grouping_sets: 1,
            bound_bytes: 0,
            open_queries: Vec::new(),
            names: HashMap::new(),
            expansions: HashMap::new(),
        })
    }

    fn bind(&mut self, tree: &mut impl VisitMut) -> Result<()> {
        tree.visit(self).break_value().map_or(Ok(()), Err)
    }

    fn grow(&mut self, bytes: usize) -> Result<()> {
        self.bound_bytes += bytes;
        if self.bound_bytes > MAX_BOUND_BYTES {
            let most = MAX_BOUND_BYTES >> 20;
            return Err(too_complex(format!(
                "{most} MiB of parameters and compared rows in it"
            )));
        }
        Ok(())
    }

    fn parameter(&mut self, placeholder: &str) -> Result<Expr> {
        let number = placeholder.strip_prefix('$').and_then(|n| n.parse().ok());
        let value = number.and_then(|number: usize| self.params.get(number.checked_sub(1)?));
        let missing = || {
            let (name, given) = (quoted(placeholder), self.params.len());
            Error::invalid(format!("the placeholder {name} has no value")).with_hint(format!(
                "placeholders count from $1, and {given} params are given"
            ))
        };
        let value = value.ok_or_else(missing)?;
        self.grow(bytes_of(value))?;
        match value {
            Value::Array(items) => Ok(Expr::Array(ast::Array {
                elem: items.iter().map(literal).collect::<Result<_>>()?,
                named: false,
            })),
            single => literal(single),
        }
    }
}

impl VisitorMut for Binder<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        refuse(clauses::of_query(query))?;
        templates::name_recursive_columns(query);
        let name = self.names.remove(&std::ptr::from_ref(query));
        self.open_queries
            .push(name.map(|name| (name, self.relations)));
        for named in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.names
                .insert(&raw const *named.query, named.alias.name.value.clone());
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Error> {
        if let Some((name, before)) = self.open_queries.pop().flatten() {
            let known = self.expansions.entry(name).or_default();
            *known = (self.relations - before).max(*known);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        for item in &select.projection {
            if let SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(table),
                _,
            ) = item
                && let Some(table) = table.0.last().and_then(ast::ObjectNamePart::as_ident)
            {
                (self.using.qualified).insert((table.value.clone(), "*".to_owned()));
            }
        }
        names::number_repeats(select);
        refuse(clauses::of_select(select))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        refuse(clauses::of_expression(expr, self.functions))?;
        if let Some(bytes) = rows::copied_bytes(expr) {
            if let Err(error) = self.grow(bytes * TREE_BYTES) {
                return ControlFlow::Break(error);
            }
            *expr = rows::spell_out(take(expr));
        }
        if let Expr::CompoundIdentifier(names) = expr
            && let [.., table, column] = &names[..]
        {
            (self.using.qualified).insert((table.value.clone(), column.value.clone()));
        }
        self.grouping_sets = self.grouping_sets.saturating_mul(match expr {
            Expr::Cube(columns) => 1 << columns.len().min(16),
            Expr::Rollup(columns) => columns.len() + 1,
            Expr::GroupingSets(sets) => sets.len().max(1),
            _ => 1,
        });
        if self.grouping_sets > MAX_GROUPING_SETS {
            return ControlFlow::Break(too_complex(format!("{MAX_GROUPING_SETS} grouping sets")));
        }
        if let Some(sets) = names::sets_with_repeats(expr) {
            if let Err(error) = self.grow(sets.len() * expr.to_string().len() * TREE_BYTES) {
                return ControlFlow::Break(error);
            }
            *expr = Expr::GroupingSets(sets);
        }
        self.depth += 1;
        match self.depth > MAX_EXPRESSION_DEPTH {
            true => ControlFlow::Break(too_complex(format!(
                "{MAX_EXPRESSION_DEPTH} operators in a row"
            ))),
            false => ControlFlow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.depth -= 1;
        if let Expr::Value(value) = expr
            && let ast::Value::Placeholder(placeholder) = &value.value
        {
            match self.parameter(placeholder) {
                Ok(literal) => *expr = literal,
                Err(error) => return ControlFlow::Break(error),
            }
        }
        repairs::repair(expr);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        refuse(clauses::of_table(table))?;
        self.relations += 1;
        if let TableFactor::Table { name, .. } = table
            && let Some(name) = name.0.last().and_then(ast::ObjectNamePart::as_ident)
        {
            self.relations += self
                .expansions
                .get(&name.value)
                .map_or(0, |count| count.saturating_sub(1));
        }
        // With no name between them, DataFusion takes two equal SELECT lists for one, and so
        // computes `n + 1` over `n + 1` only once.
        if let TableFactor::Derived { alias, .. } = table {
            alias.get_or_insert_with(|| ast::TableAlias {
                explicit: true,
                name: ast::Ident::new(format!("_subquery{}", self.relations)),
                columns: Vec::new(),
                at: None,
            });
        }
        match self.relations > MAX_RELATIONS {
            true => ControlFlow::Break(too_many_relations()),
            false => ControlFlow::Continue(()),
        }
    }
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(ast::Value::Null))
}

fn refuse(clause: Option<&str>) -> ControlFlow<Error> {
    match clause {
        Some(clause) => ControlFlow::Break(super::unsupported(clause)),
        None => ControlFlow::Continue(()),
    }
}

/// About what a value takes in the tree.
fn bytes_of(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(bytes_of).sum(),
        other => 32 + other.as_str().map_or(0, str::len),
    }
}

fn literal(value: &Value) -> Result<Expr> {
    let literal = Expr::value(match value {
        Value::Null => ast::Value::Null,
        Value::Bool(flag) => ast::Value::Boolean(*flag),
        Value::Number(number) => ast::Value::Number(number.to_string(), false),
        Value::String(text) => ast::Value::SingleQuotedString(text.clone()),
        _ if let Some(digits) = long_number(value) => {
            let mut number = Expr::value(ast::Value::Number(digits.to_owned(), false));
            repairs::repair(&mut number);
            return Ok(Expr::Nested(Box::new(number)));
        }
        _ if let Some(Ok(bytes)) = marked_bytes(value).map(|text| BASE64_STANDARD.decode(text)) => {
            ast::Value::HexStringLiteral(hex::encode(bytes))
        }
        Value::Object(_) if let Some(time) = system_time(value) => ast::Value::SingleQuotedString(
            time.to_rfc3339_opts(chrono::SecondsFormat::Micros, true),
        ),
        Value::Array(_) | Value::Object(_) => {
            let message = format!("{} cannot be a parameter", excerpt(value));
            return Err(Error::invalid(message)
                .with_hint("give a string, a number, a boolean, null, or an array of those"));
        }
    });
    // A minus ahead of it would otherwise join its digits.
    Ok(match value.as_f64().is_some_and(f64::is_sign_negative) {
        true => Expr::Nested(Box::new(literal)),
        false => literal,
    })
}

/// A `SystemTime`, as it serializes.
fn system_time(value: &Value) -> Option<chrono::DateTime<chrono::Utc>> {
    let nanos = value["nanos_since_epoch"].as_u64()?.try_into().ok()?;
    chrono::DateTime::from_timestamp(value["secs_since_epoch"].as_i64()?, nanos)
}

fn is_flat(token: &Token) -> bool {
    use Token::{Comma, Number, Placeholder, SingleQuotedString, Whitespace};
    matches!(
        token,
        Whitespace(_) | Comma | Number(..) | SingleQuotedString(_) | Placeholder(_)
    )
}

/// The parser would read `1_000` as 1, named `_000`.
fn is_grouped_number(pair: &[Token]) -> bool {
    matches!(pair, [Token::Number(..), Token::Word(word)] if word.value.starts_with('_'))
}

fn is_set_operator(token: &Token) -> bool {
    use Keyword::{EXCEPT, INTERSECT, MINUS, UNION};
    matches!(token, Token::Word(word) if matches!(word.keyword, UNION | INTERSECT | EXCEPT | MINUS))
}

fn too_many_relations() -> Error {
    too_complex(format!("{MAX_RELATIONS} tables, subqueries and unions"))
}

fn too_complex(limit: String) -> Error {
    Error::new(
        ErrorCode::TooLarge,
        format!("the SQL has more than {limit}"),
    )
    .with_hint("simplify it; for many values, use IN (…) or array_has($1, column)")
}
