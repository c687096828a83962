#![cfg(test)]

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array};
use icebrew_quality::{Metric, MetricState, Status, Suite};
use icebrew_table::{Settings, Warehouse};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const ROWS: &str =
    "SELECT * FROM (VALUES (1, 1, NULL, 'NaN'::DOUBLE), (2, 1, NULL, 1), (3, NULL, NULL, 2), (NULL, NULL, NULL, 3))
                    AS rows (a, b, nothing, odd)";

async fn judge(rows: &str, constraints: Value) -> Vec<(Status, Option<f64>)> {
    let folder = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::local(folder.path(), Settings::default()).unwrap();
    let suite: Suite = serde_json::from_value(json!({ "file": "rows", "constraints": constraints })).unwrap();
    suite.check().unwrap();
    let results =
        Suite::run_all(warehouse.engine(), &[("suite", &suite)], warehouse.sql(rows).await.unwrap(), None).await;
    results.unwrap().into_iter().map(|result| (result.status, result.value)).collect()
}

#[tokio::test]
async fn metrics_have_deequs_values() {
    let constraints = json!([
        { "metric": "size", "min": 0 },
        { "metric": "completeness", "column": "B", "min": 0 },
        { "metric": "uniqueness", "columns": ["b"], "min": 0 },
        { "metric": "uniqueness", "columns": ["a", "b"], "min": 0 },
        { "metric": "mean", "column": "a", "min": 0 },
        // A row on which the predicate is null does not comply.
        { "metric": "compliance", "predicate": "a > b", "min": 0 },
        // Shares are of the rows that the filter keeps.
        { "metric": "compliance", "predicate": "a = 1", "where": "a < 3", "min": 0 },
    ]);
    assert_eq!(
        judge(ROWS, constraints).await,
        [4.0, 0.5, 0.0, 1.0, 2.0, 0.25, 0.5].map(|value| (Status::Passed, Some(value)))
    );
}

#[tokio::test]
async fn nulls_nan_and_no_rows_never_pass_by_accident() {
    let constraints = json!([
        { "metric": "completeness", "column": "nothing", "equals": 1 },
        { "metric": "mean", "column": "odd", "max": 12 },
        { "metric": "mean", "column": "odd", "min": 0 },
        { "metric": "compliance", "predicate": "nothing = 1", "min": 0 },
        { "metric": "mean", "column": "a", "where": "a > 9", "min": 0 },
    ]);
    let statuses: Vec<_> = judge(ROWS, constraints).await.into_iter().map(|(status, _)| status).collect();
    assert_eq!(statuses, [Status::Failed, Status::Failed, Status::Failed, Status::NoData, Status::NoData]);
    let size = judge("SELECT 1 WHERE false", json!([{ "metric": "size", "min": 1 }])).await;
    assert_eq!(size, [(Status::Failed, Some(0.0))]);
}

#[tokio::test]
async fn a_broken_constraint_is_reported_and_stops_no_other() {
    let constraints = json!([
        { "metric": "mean", "column": "typo", "min": 0 },
        { "metric": "compliance", "predicate": "a > 0 b > 0", "min": 0 },
        { "metric": "compliance", "predicate": "1 / (a - 1) > 0", "min": 0 },
        { "metric": "size", "equals": 4 },
    ]);
    let error = (Status::Error, None);
    assert_eq!(judge(ROWS, constraints).await, [error, error, error, (Status::Passed, Some(4.0))]);
}

fn state(metric: Metric, values: &[Option<i64>]) -> MetricState {
    let column: ArrayRef = match metric {
        Metric::Compliance => {
            Arc::new(values.iter().map(|value| value.map(|value| value > 2)).collect::<BooleanArray>())
        }
        _ => Arc::new(Int64Array::from(values.to_vec())),
    };
    let mut state = MetricState::new(metric);
    state.update(values.len(), &[column]).unwrap();
    state
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_split_of_the_rows_gives_the_same_value(parts in prop::collection::vec(prop::collection::vec(prop::option::of(0..8_i64), 0..6), 0..5)) {
        for metric in [Metric::Size, Metric::Completeness, Metric::Uniqueness, Metric::Compliance, Metric::Mean] {
            let merged = parts.iter().map(|part| state(metric, part)).fold(MetricState::new(metric), MetricState::merge);
            prop_assert_eq!(merged.value(), state(metric, &parts.concat()).value());
        }
    }
}
