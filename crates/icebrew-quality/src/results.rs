//! Judged constraints, and the rows of `quality.results`.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Float64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use icebrew_core::{Day, Zone};
use icebrew_table::{Layout, iceberg_schema, timestamp_type};
use serde::Serialize;

use crate::{Constraint, Level, Metric, Result, Suite};

/// Only `Passed` passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Passed,
    Failed,
    NoData,
    Error,
}

#[derive(Clone, Debug, Serialize)]
pub struct CheckResult {
    pub suite: String,
    /// The table or file.
    pub subject: String,
    pub day: Option<Day>,
    pub level: Level,
    pub metric: Metric,
    /// The metric with its arguments and filter.
    pub measure: String,
    pub bounds: String,
    pub value: Option<f64>,
    pub status: Status,
    /// Why it did not pass.
    pub message: Option<String>,
}

impl CheckResult {
    pub(crate) fn new(
        name: &str,
        suite: &Suite,
        constraint: &Constraint,
        day: Option<Day>,
        value: Result<Option<f64>, String>,
    ) -> Self {
        let (measure, bounds) = (constraint.measure(), constraint.bounds_text());
        let (status, message) = match &value {
            Ok(Some(value)) if constraint.allows(*value) => (Status::Passed, None),
            Ok(Some(value)) => (Status::Failed, Some(format!("{measure} is {value}, and must be {bounds}"))),
            Ok(None) => (Status::NoData, Some(format!("{measure} has no values to measure"))),
            Err(problem) => (Status::Error, Some(format!("{measure} could not be measured: {problem}"))),
        };
        let subject = suite.table.as_ref().map(ToString::to_string).or(suite.file.clone()).unwrap_or_default();
        let (metric, value) = (constraint.metric, value.ok().flatten());
        Self {
            suite: name.to_owned(),
            subject,
            day,
            level: suite.level,
            metric,
            measure,
            bounds,
            value,
            status,
            message,
        }
    }

    /// Whether it keeps its day from being published.
    pub fn blocks(&self) -> bool {
        self.status != Status::Passed && self.level == Level::Error
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// `checked_at` is in microseconds since the epoch.
pub fn results_batch(run_id: &str, checked_at: i64, results: &[CheckResult]) -> Result<RecordBatch> {
    let text =
        |of: fn(&CheckResult) -> Option<String>| Arc::new(results.iter().map(of).collect::<StringArray>()) as ArrayRef;
    let instants =
        TimestampMicrosecondArray::from_value(checked_at, results.len()).with_data_type(timestamp_type(Zone::UTC));
    Ok(RecordBatch::try_from_iter([
        ("run_id", Arc::new(StringArray::new_repeated(run_id, results.len())) as ArrayRef),
        ("checked_at", Arc::new(instants)),
        ("suite", text(|result| Some(result.suite.clone()))),
        ("subject", text(|result| Some(result.subject.clone()))),
        ("day", Arc::new(results.iter().map(|result| result.day.map(Day::epoch_days)).collect::<Date32Array>())),
        ("level", text(|result| Some(result.level.to_string()))),
        ("metric", text(|result| Some(result.metric.to_string()))),
        ("measure", text(|result| Some(result.measure.clone()))),
        ("bounds", text(|result| Some(result.bounds.clone()))),
        ("value", Arc::new(results.iter().map(|result| result.value).collect::<Float64Array>())),
        ("status", text(|result| Some(result.status.to_string()))),
        ("message", text(|result| result.message.clone())),
    ])?)
}

pub fn results_layout() -> Result<Layout> {
    Ok(Layout {
        schema: iceberg_schema(results_batch("", 0, &[])?.schema_ref())?,
        partitioning: Vec::new(),
        sort: Vec::new(),
    })
}
