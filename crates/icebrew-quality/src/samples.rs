//! Some of the rows that made a constraint fail. Only a failure pays for this second look.

use arrow::json::writer::JsonArray;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Expr, JoinType, lit};
use datafusion::prelude::DataFrame;
use icebrew_table::column;
use itertools::Itertools;
use serde_json::Value;

use crate::probe::Plan;
use crate::spec::Bounds;
use crate::state::Kind;
use crate::{Constraint, Metric, Result};

const SAMPLES: usize = 5;

/// None for a metric that no single row is to blame for. `others` are the keys that `references` looks in.
pub(crate) async fn of_failure(
    constraint: &Constraint,
    plan: &Plan,
    rows: DataFrame,
    (value, bounds): (f64, Bounds),
    others: Option<DataFrame>,
) -> Result<Vec<Value>> {
    use Metric::*;
    let Some(probe) = plan.probes.first() else { return Ok(Vec::new()) };
    let (rows, is_low) = (rows.filter(plan.filter.clone().unwrap_or(lit(true)))?, value < bounds.min);
    let key = || plan.columns.iter().map(|column| column.value.clone());
    let is_complete = || key().map(Expr::is_not_null).reduce(Expr::and).unwrap_or(lit(true));
    let culprits = match (constraint.metric, probe.kind, probe.values.first().cloned(), others) {
        (.., Some(others)) => {
            let equal = key().zip(others.schema().columns()).map(|(own, other)| own.eq(Expr::Column(other)));
            rows.filter(is_complete())?.join_on(others.clone(), JoinType::LeftAnti, equal)?
        }
        (_, Kind::Hits, Some(condition), _) => rows.filter(if is_low { condition.is_not_true() } else { condition })?,
        (_, Kind::Extremes | Kind::Moments | Kind::Quantiles | Kind::Numbers, Some(number), _) if value.is_nan() => {
            rows.filter(datafusion::functions::expr_fn::isnan(number))?
        }
        (Minimum | MinLength, _, Some(number), _) if is_low => rows.filter(number.lt(lit(bounds.min)))?,
        (Maximum | MaxLength, _, Some(number), _) if !is_low => rows.filter(number.gt(lit(bounds.max)))?,
        (Uniqueness | IsUnique | IsPrimaryKey | Distinctness | UniqueValueRatio | DuplicateRowCount, ..) => {
            const ROWS: &str = "rows with this key";
            let named = plan.columns.iter().map(|column| column.value.clone().alias(&column.name)).collect_vec();
            let nulls = plan.columns.iter().map(|own| column(&own.name).is_null());
            let is_repeated = column(ROWS).gt(lit(1));
            let is_wrong = match constraint.metric {
                IsPrimaryKey => nulls.fold(is_repeated, Expr::or),
                _ => is_repeated.and(!nulls.reduce(Expr::and).unwrap_or(lit(false))),
            };
            rows.aggregate(named, vec![count(lit(1)).alias(ROWS)])?.filter(is_wrong)?
        }
        _ => return Ok(Vec::new()),
    };
    let mut writer = arrow::json::WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
    for batch in culprits.limit(0, Some(SAMPLES))?.collect().await? {
        writer.write(&batch)?;
    }
    writer.finish()?;
    Ok(serde_json::from_slice(&writer.into_inner()).unwrap_or_default())
}
