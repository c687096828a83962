//! Results as the rows of `quality.results`, and back.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Date32Array, Float64Array, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{ExprFunctionExt, lit};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use icebrew_core::{Day, Slot, Zone};
use icebrew_table::{Layout, column, iceberg_schema, timestamp_type};
use itertools::Itertools;
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde_json::json;

use crate::{CheckResult, Result};

/// `checked_at` is in microseconds since the epoch.
pub fn results_batch(run_id: &str, checked_at: i64, results: &[CheckResult]) -> Result<RecordBatch> {
    let text =
        |of: fn(&CheckResult) -> Option<String>| Arc::new(results.iter().map(of).collect::<StringArray>()) as ArrayRef;
    let number =
        |of: fn(&CheckResult) -> Option<f64>| Arc::new(results.iter().map(of).collect::<Float64Array>()) as ArrayRef;
    let day = |of: fn(&CheckResult) -> Option<Slot>| {
        Arc::new(results.iter().map(|result| of(result).map(|slot| slot.day().epoch_days())).collect::<Date32Array>())
            as ArrayRef
    };
    let instants =
        TimestampMicrosecondArray::from_value(checked_at, results.len()).with_data_type(timestamp_type(Zone::UTC));
    Ok(RecordBatch::try_from_iter([
        ("run_id", Arc::new(StringArray::new_repeated(run_id, results.len())) as ArrayRef),
        ("checked_at", Arc::new(instants)),
        ("suite", text(|result| Some(result.suite.clone()))),
        ("subject", text(|result| Some(result.subject.clone()))),
        ("day", day(|result| result.day)),
        ("last_day", day(|result| result.last_day)),
        ("level", text(|result| Some(result.level.to_string()))),
        ("metric", text(|result| Some(result.metric.to_string()))),
        ("measure", text(|result| Some(result.measure.clone()))),
        ("bounds", text(|result| Some(result.bounds.clone()))),
        ("lower_bound", number(|result| result.lower_bound)),
        ("upper_bound", number(|result| result.upper_bound)),
        ("value", number(|result| result.value)),
        ("status", text(|result| Some(result.status.to_string()))),
        ("message", text(|result| result.message.clone())),
        ("snapshot_id", Arc::new(results.iter().map(|result| result.snapshot_id).collect::<Int64Array>())),
        ("accepted", text(|result| result.accepted.clone())),
        ("bins", text(|result| result.bins.as_ref().map(|bins| json!(bins).to_string()))),
        ("samples", text(|result| (!result.samples.is_empty()).then(|| json!(result.samples).to_string()))),
        ("interval", text(|result| result.day.filter(|slot| !slot.every().is_daily()).map(|slot| slot.to_string()))),
    ])?)
}

pub fn results_layout() -> Result<Layout> {
    Ok(Layout {
        schema: iceberg_schema(results_batch("", 0, &[])?.schema_ref())?,
        partitioning: Vec::new(),
        sort: Vec::new(),
    })
}

pub(crate) struct Stored {
    pub(crate) checked_at: i64,
    /// Without its bins, and its bounds as text.
    pub(crate) result: CheckResult,
}

/// Without messages and samples.
pub(crate) async fn stored_results(rows: DataFrame) -> Result<Vec<Stored>> {
    let mut all = Vec::new();
    each_stored(rows, false, |stored| all.push(stored)).await.map(|()| all)
}

pub(crate) async fn each_stored(rows: DataFrame, with_details: bool, mut take: impl FnMut(Stored)) -> Result<()> {
    fn parsed<T: DeserializeOwned + Default>(text: Option<String>) -> T {
        T::deserialize(IntoDeserializer::<serde::de::value::Error>::into_deserializer(text.unwrap_or_default()))
            .unwrap_or_default()
    }
    let mut texts = vec!["suite", "subject", "measure", "level", "metric", "status", "accepted", "interval"];
    texts.extend(["message", "samples"].into_iter().filter(|_| with_details));
    let (numbers, reals) = (["checked_at", "day", "last_day"], ["value", "lower_bound", "upper_bound"]);
    let mut batches =
        rows.select(itertools::chain!(texts.clone(), numbers, reals).map(column))?.execute_stream().await?;
    while let Some(batch) = batches.try_next().await? {
        let typed = |names: &[&str], data_type| {
            names.iter().map(|name| cast(&batch[*name], &data_type)).collect::<Result<Vec<_>, _>>()
        };
        let (texts, numbers, reals) = (
            typed(&texts, DataType::Utf8)?,
            typed(&numbers, DataType::Int64)?,
            reals.map(|name| batch[name].as_primitive::<Float64Type>()),
        );
        for row in 0..batch.num_rows() {
            let text = |at: usize| {
                Some(texts.get(at).filter(|all| all.is_valid(row))?.as_string::<i32>().value(row).to_owned())
            };
            let [value, lower_bound, upper_bound] = reals.map(|all| all.is_valid(row).then(|| all.value(row)));
            let number =
                |at: usize| numbers[at].is_valid(row).then(|| numbers[at].as_primitive::<Int64Type>().value(row));
            let [suite, subject, measure] = [0, 1, 2].map(|at| text(at).unwrap_or_default());
            let [day, last_day] = [1, 2].map(|at| number(at).map(|days| Day::from_epoch_days(days as i32).into()));
            let day = text(7).and_then(|interval| interval.parse().ok()).or(day);
            let (level, metric, status, accepted) = (parsed(text(3)), parsed(text(4)), parsed(text(5)), text(6));
            let result = CheckResult {
                suite,
                subject,
                measure,
                day,
                last_day,
                level,
                metric,
                status,
                accepted,
                value,
                lower_bound,
                upper_bound,
                message: text(8),
                samples: text(9).and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default(),
                ..CheckResult::default()
            };
            take(Stored { checked_at: number(0).unwrap_or(0), result });
        }
    }
    Ok(())
}

/// From rows of `quality.results`: each constraint's latest result for its newest day, with when it was checked.
pub async fn newest_results(rows: DataFrame) -> Result<Vec<(i64, CheckResult)>> {
    const NEWNESS: &str = "newness";
    let order = [("day", false), ("interval", false), ("checked_at", false), ("status", true)]
        .map(|(name, is_rising)| column(name).sort(is_rising, false));
    let newness =
        row_number().partition_by(vec![column("suite"), column("measure")]).order_by(order.to_vec()).build()?;
    let newest = rows
        .filter(column("last_day").is_null())?
        .with_column(NEWNESS, newness)?
        .filter(column(NEWNESS).eq(lit(1u64)))?;
    let stored = stored_results(newest).await?.into_iter().map(|stored| (stored.checked_at, stored.result));
    Ok(stored.sorted_by_key(|(_, result)| (result.suite.clone(), result.measure.clone())).collect())
}
