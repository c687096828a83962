//! Judged constraints.

use std::fmt;

use icebrew_core::Slot;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Constraint, Level, Metric, Suite};

/// Only `Passed` passes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Passed,
    Failed,
    NoData,
    #[default]
    Error,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct CheckResult {
    pub suite: String,
    /// The table or file.
    pub subject: String,
    pub day: Option<Slot>,
    /// For a range of days that is judged as one.
    pub last_day: Option<Slot>,
    pub level: Level,
    pub metric: Metric,
    /// The metric with its arguments and filter.
    pub measure: String,
    pub bounds: String,
    pub lower_bound: Option<f64>,
    pub upper_bound: Option<f64>,
    #[serde(serialize_with = "number_or_text")]
    pub value: Option<f64>,
    pub status: Status,
    /// Why it did not pass, or that it had too little history.
    pub message: Option<String>,
    /// The snapshot that holds the judged rows. Rows that were held back have none.
    pub snapshot_id: Option<i64>,
    /// The reason for which the rows were published though it did not pass.
    pub accepted: Option<String>,
    /// The rows in each bin of a histogram, or of each type.
    pub bins: Option<IndexMap<String, u64>>,
    /// Some of the rows that made it fail.
    pub samples: Vec<Value>,
}

/// JSON has no NaN or infinity, and null would read as no value.
pub(crate) fn number_or_text<S: serde::Serializer>(value: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    match value {
        Some(odd) if !odd.is_finite() => odd.to_string().replace("inf", "Infinity").serialize(serializer),
        value => value.serialize(serializer),
    }
}

impl CheckResult {
    /// One that is not measured yet.
    pub(crate) fn new(name: &str, suite: &Suite, constraint: &Constraint, day: Option<Slot>) -> Self {
        let (metric, measure) = (constraint.metric, constraint.measure());
        Self {
            suite: name.to_owned(),
            subject: suite.subject(),
            day,
            level: suite.level,
            metric,
            measure,
            ..Self::default()
        }
        .within(constraint.bounds())
    }

    pub(crate) fn within(self, bounds: crate::spec::Bounds) -> Self {
        let [lower_bound, upper_bound] =
            [bounds.min, bounds.max].map(|bound| Some(bound).filter(|bound| bound.is_finite()));
        Self { bounds: bounds.to_string(), lower_bound, upper_bound, ..self }
    }

    pub(crate) fn broken(self, problem: &str) -> Self {
        Self {
            status: Status::Error,
            message: Some(format!("{} could not be measured: {problem}", self.measure)),
            ..self
        }
    }

    pub fn has_passed(&self) -> bool {
        self.status == Status::Passed
    }

    /// Whether it keeps its day from being published.
    pub fn blocks(&self) -> bool {
        self.status != Status::Passed && self.level == Level::Error && self.accepted.is_none()
    }
}

impl Suite {
    /// An `error` for each constraint, for when the rows cannot be read at all.
    pub fn unmeasured(&self, name: &str, day: Option<Slot>, problem: &str) -> Vec<CheckResult> {
        self.constraints
            .iter()
            .map(|constraint| CheckResult::new(name, self, constraint, day).broken(problem))
            .collect()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
