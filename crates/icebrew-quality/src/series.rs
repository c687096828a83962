//! Each constraint's results over time.

use std::collections::BTreeMap;

use datafusion::prelude::DataFrame;
use icebrew_core::Slot;
use icebrew_table::column;
use serde::Serialize;
use serde_json::Value;

use crate::results::number_or_text;
use crate::stored::{Stored, each_stored};
use crate::{Level, Metric, Result, Status};

#[derive(Clone, Debug, Serialize)]
pub struct Series {
    pub suite: String,
    /// The table or file.
    pub subject: String,
    pub metric: Metric,
    pub measure: String,
    pub level: Level,
    /// The latest result of each day, in order. Rows that have no days get a point for each check.
    pub points: Vec<Point>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Point {
    pub day: Option<Slot>,
    /// In microseconds after the epoch.
    pub checked_at: i64,
    #[serde(serialize_with = "number_or_text")]
    pub value: Option<f64>,
    pub lower_bound: Option<f64>,
    pub upper_bound: Option<f64>,
    pub status: Status,
    #[serde(flatten)]
    pub failure: Option<Box<Failure>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    pub message: Option<String>,
    /// The reason for which the day was published all the same.
    pub accepted: Option<String>,
    pub samples: Vec<Value>,
}

impl Series {
    /// From rows of `quality.results`, by suite and measure.
    pub async fn all(rows: DataFrame) -> Result<Vec<Self>> {
        let mut all = BTreeMap::<_, Self>::new();
        each_stored(rows.filter(column("last_day").is_null())?, true, |Stored { checked_at, result }| {
            let crate::CheckResult { day, value, lower_bound, upper_bound, status, metric, level, .. } = result;
            let failure = Failure { message: result.message, accepted: result.accepted, samples: result.samples };
            let failure = (status != Status::Passed).then(|| failure.into());
            let series = all.entry((result.suite, result.measure, result.subject)).or_insert_with_key(|key| {
                let (suite, measure, subject) = key.clone();
                Self { suite, subject, metric, measure, level, points: Vec::new() }
            });
            series.points.push(Point { day, checked_at, value, lower_bound, upper_bound, status, failure });
        })
        .await?;
        for Self { points, .. } in all.values_mut() {
            // Two constraints may share a measure. Then the one that failed is shown.
            points.sort_by_key(|point| std::cmp::Reverse((point.day, point.checked_at, point.failure.is_some())));
            points.dedup_by_key(|point| point.day.ok_or(point.checked_at));
            points.reverse();
        }
        Ok(all.into_values().collect())
    }
}
