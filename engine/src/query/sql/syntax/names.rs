//! DataFusion knows a computed column by a name, and refuses two that get the same one.

use std::collections::HashSet;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    self as logical, Cast, ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TryCast, Volatility,
};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Select, SelectItem, SelectItemQualifiedWildcardKind,
};

use super::repairs::call;

pub const NAMED_CAST: &str = "#cast";

/// A cast has the name of its operand, so `sum(x)` and `sum(CAST(x AS INT))` would be one column.
pub fn name_cast(expr: &mut Expr) {
    if matches!(expr, Expr::Cast { .. }) {
        *expr = call(Ident::with_quote('"', NAMED_CAST), [super::take(expr)]);
    }
}

/// The function that [`name_cast`] calls. It gives its argument.
pub fn named_cast() -> ScalarUDF {
    NamedCast(Signature::any(1, Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct NamedCast(Signature);

impl ScalarUDFImpl for NamedCast {
    fn name(&self) -> &str {
        NAMED_CAST
    }

    fn schema_name(&self, args: &[logical::Expr]) -> Result<String> {
        let (verb, value, to) = match args {
            [logical::Expr::Cast(Cast { expr, field })] => ("CAST", expr, field),
            [logical::Expr::TryCast(TryCast { expr, field })] => ("TRY_CAST", expr, field),
            _ => return Ok(args.iter().map(|a| a.schema_name().to_string()).collect()),
        };
        Ok(format!(
            "{verb}({} AS {})",
            value.schema_name(),
            to.data_type()
        ))
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types.first().cloned().unwrap_or(DataType::Null))
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        match args.arg_fields {
            [field] => Ok(field.clone()),
            _ => internal_err!("a cast has one operand"),
        }
    }

    fn simplify(
        &self,
        mut args: Vec<logical::Expr>,
        _: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        Ok(ExprSimplifyResult::Simplified(
            args.pop().unwrap_or_default(),
        ))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("a cast is planned before it runs")
    }
}

/// Numbers each output that repeats another, as in `SELECT id, id` and `SELECT id, *`.
pub fn number_repeats(select: &mut Select) {
    let mut taken: HashSet<_> = select.projection.iter().filter_map(starred).collect();
    for item in &mut select.projection {
        let (output, expr) = match item {
            SelectItem::ExprWithAlias { expr, alias } => (Output::bare(&alias.value), expr),
            SelectItem::UnnamedExpr(expr) => (Output::of(expr), expr),
            _ => continue,
        };
        let is_taken = |output: &Output| taken.iter().any(|other| output.repeats(other));
        let numbered = (1..).map(|number| Output::bare(&format!("{}_{number}", output.name)));
        let free = match is_taken(&output) {
            true => numbered.take(taken.len()).find(|other| !is_taken(other)),
            false => None,
        };
        if let Some(free) = &free {
            let (expr, alias) = (super::take(expr), Ident::with_quote('"', &free.name));
            *item = SelectItem::ExprWithAlias { expr, alias };
        }
        taken.insert(free.unwrap_or(output));
    }
}

/// The sets of a `ROLLUP` or a `CUBE` that may name a key twice, which only `GROUPING SETS` allows.
pub fn sets_with_repeats(expr: &Expr) -> Option<Vec<Vec<Expr>>> {
    let (Expr::Rollup(groups) | Expr::Cube(groups)) = expr else {
        return None;
    };
    let mut names = HashSet::new();
    if (groups.iter().flatten()).all(|key| names.insert(Output::of(key).name)) {
        return None;
    }
    let picked = |mask: usize| {
        let groups = groups.iter().enumerate();
        let groups = groups.filter(|(at, _)| mask >> at & 1 == 1);
        groups.flat_map(|(_, keys)| keys.clone()).collect()
    };
    Some(match expr {
        Expr::Cube(_) => (0..1 << groups.len()).map(picked).collect(),
        _ => (0..=groups.len()).map(|n| groups[..n].concat()).collect(),
    })
}

#[derive(PartialEq, Eq, Hash)]
struct Output {
    table: Option<String>,
    name: String,
    is_column: bool,
}

impl Output {
    fn bare(name: &str) -> Self {
        Self::new(None, name, false)
    }

    fn new(table: Option<&Ident>, name: &str, is_column: bool) -> Self {
        Self {
            table: table.map(|table| table.value.clone()),
            name: name.to_owned(),
            is_column,
        }
    }

    fn of(expr: &Expr) -> Self {
        match expr {
            Expr::Identifier(name) => Self::new(None, &name.value, true),
            Expr::CompoundIdentifier(names) if let [.., table, name] = &names[..] => {
                Self::new(Some(table), &name.value, true)
            }
            Expr::Nested(inner) => Self::of(inner),
            other => Self::bare(&other.to_string()),
        }
    }

    fn repeats(&self, other: &Self) -> bool {
        match other.name == "*" {
            true => self.is_column && (other.table.is_none() || other.table == self.table),
            false => {
                let is_bare = self.table.is_none() || other.table.is_none();
                self.name == other.name && (is_bare || self.table == other.table)
            }
        }
    }
}

/// A `*` that leaves out no column.
fn starred(item: &SelectItem) -> Option<Output> {
    use SelectItemQualifiedWildcardKind::ObjectName;
    let (table, options) = match item {
        SelectItem::Wildcard(options) => (None, options),
        SelectItem::QualifiedWildcard(ObjectName(table), options) => {
            (table.0.last()?.as_ident(), options)
        }
        _ => return None,
    };
    let is_whole = options.opt_except.is_none() && options.opt_exclude.is_none();
    is_whole.then(|| Output::new(table, "*", false))
}
