//! From text to a syntax tree that has its parameters in it and is safe to plan.
//!
//! DataFusion walks trees recursively, and a stack overflow ends the process. Hence the limits.

use std::ops::ControlFlow;

use datafusion::common::DataFusionError;
use datafusion::config::Dialect;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    self, Expr, ExprWithAlias, TableFactor, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use ferryline_protocol::text::{excerpt, quoted};
use ferryline_protocol::{Error, ErrorCode, Result, Sql};
use serde_json::Value;

/// Not counting literals and commas, so that a list of values may be of any length.
const MAX_TOKENS: usize = 4096;
const MAX_EXPRESSION_DEPTH: usize = 100;
const MAX_RELATIONS: usize = 32;

/// One query. `explain` words DataFusion's complaints.
pub fn statement(
    state: &SessionState,
    sql: &Sql,
    explain: impl Fn(DataFusionError) -> Error,
) -> Result<Statement> {
    let (text, params) = sql.parts()?;
    let mut binder = Binder::new(text, params)?;
    let parsed = state.sql_to_statement(text, &Dialect::Generic);
    let mut statement = parsed.map_err(&explain)?;
    let query = match &mut statement {
        Statement::Explain(explained) => &mut *explained.statement,
        query => query,
    };
    match query {
        Statement::Statement(query) => binder.bind(query)?,
        _ => return Err(explain(DataFusionError::Plan("it is no SELECT".into()))),
    }
    Ok(statement)
}

/// One expression, and nothing after it.
pub fn expression(
    state: &SessionState,
    sql: &Sql,
    explain: impl Fn(DataFusionError) -> Error,
) -> Result<ExprWithAlias> {
    let (text, params) = sql.parts()?;
    let mut binder = Binder::new(text, params)?;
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
    params: &'a [Value],
    depth: usize,
    relations: usize,
}

impl<'a> Binder<'a> {
    fn new(text: &str, params: &'a [Value]) -> Result<Self> {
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
        Ok(Self {
            params,
            depth: 0,
            relations,
        })
    }

    fn bind(&mut self, tree: &mut impl VisitMut) -> Result<()> {
        tree.visit(self).break_value().map_or(Ok(()), Err)
    }

    fn parameter(&self, placeholder: &str) -> Result<Expr> {
        let number = placeholder.strip_prefix('$').and_then(|n| n.parse().ok());
        let value = number.and_then(|number: usize| self.params.get(number.checked_sub(1)?));
        let missing = || {
            let (name, given) = (quoted(placeholder), self.params.len());
            Error::invalid(format!("the placeholder {name} has no value")).with_hint(format!(
                "placeholders count from $1, and {given} params are given"
            ))
        };
        match value.ok_or_else(missing)? {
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

    fn pre_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Error> {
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
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        self.relations += 1;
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

fn literal(value: &Value) -> Result<Expr> {
    Ok(Expr::value(match value {
        Value::Null => ast::Value::Null,
        Value::Bool(flag) => ast::Value::Boolean(*flag),
        Value::Number(number) => ast::Value::Number(number.to_string(), false),
        Value::String(text) => ast::Value::SingleQuotedString(text.clone()),
        Value::Array(_) | Value::Object(_) => {
            let message = format!("{} cannot be a parameter", excerpt(value));
            return Err(Error::invalid(message)
                .with_hint("give a string, a number, a boolean, null, or an array of those"));
        }
    }))
}

fn is_flat(token: &Token) -> bool {
    use Token::{Comma, Number, Placeholder, SingleQuotedString, Whitespace};
    matches!(
        token,
        Whitespace(_) | Comma | Number(..) | SingleQuotedString(_) | Placeholder(_)
    )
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
