//! Declared window aggregates, as one grouping over the longest window.

use arrow::datatypes::DataType;
use datafusion::functions_aggregate::expr_fn::{avg, count, max, min, sum};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, ExprFunctionExt, cast, lit};
use datafusion::prelude::DataFrame;
use icebrew_core::Day;
use icebrew_table::{Engine, column};

use crate::{FeatureSetSpec, Input, Op, Result, Window, field, invalid};

pub(crate) fn rows(
    spec: &FeatureSetSpec,
    engine: &Engine,
    input: &Input,
    longest: Window,
    day: Day,
) -> Result<DataFrame> {
    let schema = input.rows.schema().as_arrow();
    let key = spec.key.iter().map(|name| field(schema, name).map(|_| column(name))).collect::<Result<Vec<_>>>()?;
    let (mut aggregates, mut outputs) = (Vec::new(), key.clone());
    for (name, aggregate) in &spec.aggregate {
        let data_type =
            aggregate.column.as_ref().map(|name| field(schema, name)).transpose()?.map(|field| field.data_type());
        if matches!(aggregate.op, Op::Sum | Op::Avg) && !data_type.is_some_and(DataType::is_numeric) {
            return invalid(format!("`{name}` needs a column of numbers"));
        }
        let value = aggregate.column.as_deref().map_or(lit(1), column);
        // DataFusion's sum of longs wraps around. Through a decimal, an overflow is an error.
        let is_long_sum = aggregate.op == Op::Sum && data_type == Some(&DataType::Int64);
        let call = match aggregate.op {
            Op::Count => count(value),
            Op::Sum if is_long_sum => sum(cast(value, DataType::Decimal128(20, 0))),
            Op::Sum => sum(value),
            Op::Avg => avg(value),
            Op::Min => min(value),
            Op::Max => max(value),
        };
        let filter = aggregate.filter.as_ref().map(|sql| engine.parse_condition(sql, schema)).transpose()?;
        for &window in &aggregate.windows {
            let name = format!("{name}_{window}");
            let in_window = (window != longest).then(|| input.visible(window, day, engine.zone())).transpose()?;
            let call = match conjunction(in_window.into_iter().chain(filter.clone())) {
                Some(condition) => call.clone().filter(condition).build()?,
                None => call.clone(),
            };
            aggregates.push(call.alias(&name));
            outputs.push(if is_long_sum { cast(column(&name), DataType::Int64).alias(name) } else { column(&name) });
        }
    }
    // A null key matches nothing in a join, so it gets no row.
    let visible =
        key.iter().cloned().map(Expr::is_not_null).fold(input.visible(longest, day, engine.zone())?, Expr::and);
    Ok(input.rows.clone().filter(visible)?.aggregate(key, aggregates)?.select(outputs)?)
}
