//! SQL expressions over the rows of one batch.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Fields, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, plan_datafusion_err};
use datafusion::logical_expr::{Expr, Volatility, ident, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use icebrew_core::{Day, Zone};

use crate::{Engine, Result, TableError};

/// A compiled expression that gives one value per row.
#[derive(Clone, Debug)]
pub struct RowExpression {
    physical: Arc<dyn PhysicalExpr>,
    data_type: DataType,
}

/// DataFusion puts a name without quotes in lower case, and would then miss `UnitPrice`.
fn spell_as_stored(path: &mut [ast::Ident], fields: &Fields) {
    let Some((name, rest)) = path.split_first_mut() else { return };
    let in_any_case =
        || fields.iter().find(|field| name.quote_style.is_none() && field.name().eq_ignore_ascii_case(&name.value));
    if let Some(field) = fields.find(&name.value).map(|(_, field)| field).or_else(in_any_case) {
        *name = ast::Ident::with_quote('"', field.name());
        if let DataType::Struct(members) = field.data_type() {
            spell_as_stored(rest, members);
        }
    }
}

impl Engine {
    /// Parses one SQL expression over the columns of `schema`.
    pub fn parse_expression(&self, sql: &str, schema: &Schema) -> Result<Expr> {
        // DataFusion stops at the first word that it cannot use, which would drop the rest of `a > 1 b < 2`.
        let whole = Parser::new(&GenericDialect).try_with_sql(sql).and_then(|mut parser| {
            let expression = parser.parse_expr()?;
            parser.expect_token(&Token::EOF).map(|_| expression)
        });
        let mut expr = whole.map_err(|error| plan_datafusion_err!("{error}"))?;
        let _ = ast::visit_expressions_mut(&mut expr, |part| {
            match part {
                ast::Expr::Identifier(name) => spell_as_stored(std::slice::from_mut(name), schema.fields()),
                ast::Expr::CompoundIdentifier(path) => spell_as_stored(path, schema.fields()),
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
        let (expression, columns) = (ast::ExprWithAlias { expr, alias: None }, DFSchema::try_from(schema.clone())?);
        Ok(self.state().create_logical_expr_from_sql_expr(expression, &columns)?)
    }

    /// Parses an expression that must be true or false.
    pub fn parse_condition(&self, sql: &str, schema: &Schema) -> Result<Expr> {
        let condition = self.parse_expression(sql, schema)?;
        match self.compile(condition.clone(), schema)?.data_type {
            DataType::Boolean => Ok(condition),
            other => Err(plan_datafusion_err!("`{sql}` gives {other}, not true or false").into()),
        }
    }

    pub fn compile(&self, expression: Expr, schema: &Schema) -> Result<RowExpression> {
        use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyContext};

        let columns = Arc::new(DFSchema::try_from(schema.clone())?);
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(&columns))
            .with_config_options(Arc::clone(self.state().config_options()))
            .with_current_time()
            .build();
        // Some functions, such as `coalesce`, run only in their simplified form.
        let simplifier = ExprSimplifier::new(context);
        let expression = simplifier.simplify(simplifier.coerce(expression, &columns)?)?;
        let physical = self.state().create_physical_expr(expression, &columns)?;
        Ok(RowExpression { data_type: physical.data_type(schema)?, physical })
    }
}

impl RowExpression {
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    pub fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        Ok(self.physical.evaluate(rows)?.into_array(rows.num_rows())?)
    }

    /// The rows for which a condition is true. Null counts as false.
    pub fn holds(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let values = arrow::compute::cast(&self.evaluate(rows)?, &DataType::Boolean)?;
        let values = values.as_boolean();
        Ok(if values.null_count() == 0 { values.clone() } else { arrow::compute::prep_null_mask_filter(values) })
    }
}

/// Refuses functions such as `now()` and `random()`.
pub fn check_repeatable(expression: &Expr) -> Result<()> {
    let mut changing = None;
    expression.apply(|part| match part {
        Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
            changing = Some(call.name().to_owned());
            Ok(TreeNodeRecursion::Stop)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    changing.map_or(Ok(()), |name| Err(TableError::NotRepeatable(name)))
}

/// The column of exactly this name, whatever its letter case or dots.
pub fn column(name: &str) -> Expr {
    ident(name)
}

/// `name` as an identifier of standard SQL.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn day_literal(day: Day) -> Expr {
    lit(ScalarValue::Date32(Some(day.epoch_days())))
}

/// `micros` after the epoch.
pub fn instant_literal(micros: i64, zone: Zone) -> Expr {
    lit(ScalarValue::TimestampMicrosecond(Some(micros), Some(crate::types::zone_name(zone).into())))
}

/// True where `time`, a timestamp with a zone, falls on a day from `first` to `last`.
pub fn within_days(time: Expr, zone: Zone, first: Day, last: Day) -> Expr {
    let instants = zone.instants(first, last);
    time.clone().gt_eq(instant_literal(instants.start, zone)).and(time.lt(instant_literal(instants.end, zone)))
}
