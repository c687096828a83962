#![cfg(test)]

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator};
use icebrew_core::Day;
use icebrew_quality::{CheckResult, Checker, History, Rows, Status, Suite};
use icebrew_table::{Settings, Warehouse};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const ROWS: &str =
    "SELECT * FROM (VALUES (1, 1, NULL, 'NaN'::DOUBLE), (2, 1, NULL, 1), (3, NULL, NULL, 2), (NULL, NULL, NULL, 3))
                    AS rows (a, b, nothing, odd)";

fn suite(constraints: Value) -> Suite {
    let suite: Suite = serde_json::from_value(json!({ "file": "rows", "constraints": constraints })).unwrap();
    suite.check().unwrap();
    suite
}

fn warehouse(settings: Settings) -> Warehouse {
    Warehouse::local(tempfile::tempdir().unwrap().path(), settings).unwrap()
}

async fn results(warehouse: &Warehouse, rows: Rows, constraints: Value) -> Vec<CheckResult> {
    Checker::new(warehouse.engine()).check(&[("suite", &suite(constraints))], &rows).await.unwrap()
}

async fn judge(rows: &str, constraints: Value) -> Vec<(Status, Option<f64>)> {
    let warehouse = warehouse(Settings::default());
    let results = results(&warehouse, warehouse.sql(rows).await.unwrap().into(), constraints).await;
    results.into_iter().map(|result| (result.status, result.value)).collect()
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

#[tokio::test]
async fn conditions_that_differ_only_in_parentheses_are_measured_apart() {
    let constraints = json!([
        { "metric": "compliance", "predicate": "NOT (value > 0 AND value < 3)", "min": 0 },
        { "metric": "compliance", "predicate": "NOT value > 0 AND value < 3", "min": 0 },
        { "metric": "size", "where": "value - (2 - 1) > 0", "min": 0 },
        { "metric": "size", "where": "value - 2 - 1 > 0", "min": 0 },
    ]);
    let values = [0.5, 0.25, 2.0, 0.0].map(|value| (Status::Passed, Some(value)));
    assert_eq!(judge("SELECT * FROM range(4)", constraints).await, values);
}

#[test]
fn drift_against_no_days_is_refused() {
    let drift = json!({ "metric": "distribution_drift", "column": "a", "days": 0, "max": 0.1 });
    let suite: Suite = serde_json::from_value(json!({ "file": "rows", "constraints": [drift] })).unwrap();
    assert!(suite.check().unwrap_err().to_string().contains("`days` above 0"));
}

#[tokio::test]
async fn nan_is_a_failure_however_a_bound_is_phrased() {
    let constraints = json!([
        { "metric": "maximum", "column": "odd", "max": 12 },
        { "metric": "minimum", "column": "odd", "min": 0 },
        { "metric": "approx_quantile", "column": "odd", "quantile": 0.5, "min": 0 },
        { "metric": "compliance", "predicate": "odd > 0" },
        { "metric": "is_non_negative", "column": "odd" },
    ]);
    assert_eq!(
        judge(ROWS, constraints).await.into_iter().map(|(status, _)| status).collect::<Vec<_>>(),
        [Status::Failed; 5]
    );
}

#[tokio::test]
async fn shorthands_and_members_of_structs_are_measured() {
    let rows =
        "SELECT value AS id, named_struct('Price', value * 2) AS item, 'a@b.se' AS mail, now() AS at FROM range(4)";
    let constraints = json!([
        { "metric": "is_primary_key", "column": "id" },
        { "metric": "is_contained_in", "column": "id", "values": [0, 1, 2, 3] },
        { "metric": "is_contained_in", "column": "item.price", "range": [0, 6] },
        { "metric": "is_less_than_or_equal_to", "columns": ["id", "item.price"] },
        { "metric": "satisfies", "predicate": "item.price < 7" },
        { "metric": "contains_email", "column": "mail" },
        { "metric": "schema", "expect": { "id": "long", "item.price": "BIGINT" } },
        { "metric": "freshness", "column": "at", "max_age": "1h" },
        { "metric": "is_positive", "column": "id" },
        { "metric": "schema", "expect": { "id": "string" } },
        { "metric": "mean", "column": "item", "min": 0 },
    ]);
    let statuses: Vec<_> = judge(rows, constraints).await.into_iter().map(|(status, _)| status).collect();
    assert_eq!(statuses, [&[Status::Passed; 8][..], &[Status::Failed, Status::Failed, Status::Error]].concat());
}

#[tokio::test]
async fn samples_agree_with_the_metric_and_filters_tell_measures_apart() {
    let warehouse = warehouse(Settings::default());
    let constraints = json!([
        { "metric": "compliance", "predicate": "a > b" },
        { "metric": "histogram", "column": "a", "where": "a < 3", "min": 0 },
        { "metric": "histogram", "column": "a", "where": "a > 2", "min": 0 },
    ]);
    let results = results(&warehouse, warehouse.sql(ROWS).await.unwrap().into(), constraints).await;
    assert_eq!(results[0].samples.iter().map(|row| row["a"].as_i64()).collect::<Vec<_>>(), [Some(1), Some(3), None]);
    assert_eq!(json!([results[1].bins, results[2].bins]), json!([{ "1": 1, "2": 1 }, { "3": 1 }]));
    assert_ne!(results[1].measure, results[2].measure);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_outgrow_memory_are_still_counted_exactly() {
    let warehouse = warehouse(Settings { memory_limit: 16 << 20, ..Settings::default() });
    let rows = warehouse.sql("SELECT value % 1500000 AS id FROM range(2000000)").await.unwrap();
    let results = results(&warehouse, rows.into(), json!([{ "metric": "uniqueness", "column": "id", "min": 0 }])).await;
    assert_eq!(results[0].value, Some(0.5));
}

#[tokio::test]
async fn each_strategy_passes_usual_days_and_fails_a_jump() {
    let (warehouse, start) = (warehouse(Settings::default()), "2026-01-01".parse::<Day>().unwrap());
    let anomalies = [
        json!({ "strategy": "absolute_change", "max_rate_increase": 50 }),
        json!({ "strategy": "relative_rate_of_change", "max_rate_increase": 1.5 }),
        json!({ "strategy": "batch_normal" }),
        json!({ "strategy": "online_normal" }),
        json!({ "strategy": "holt_winters" }),
    ];
    let (suite, mut history) =
        (suite(anomalies.map(|anomaly| json!({ "metric": "size", "anomaly": anomaly })).into()), History::default());
    for number in (0..25).filter(|number| *number != 9) {
        let size = if number == 22 { 300 } else { 100 + number % 7 * 3 + number * 5 % 3 };
        let rows = Rows::from(warehouse.sql(&format!("FROM range({size})")).await.unwrap()).on(start + number);
        let results = Checker { history: Some(&history), ..Checker::new(warehouse.engine()) }
            .check(&[("suite", &suite)], &rows)
            .await
            .unwrap();
        assert!(results.iter().all(|result| result.blocks() == (number == 22)), "{results:#?}");
        history.record(&results, start);
    }
}

fn every_metric() -> Value {
    let of_one = "completeness zeros_count minimum maximum range sum mean standard_deviation variance skewness kurtosis data_type
        approx_count_distinct uniqueness distinctness unique_value_ratio count_distinct entropy interquartile_range histogram";
    let of_two = "correlation ratio_of_sums mutual_information uniqueness duplicate_row_count is_less_than";
    let of_one = of_one.split_whitespace().map(|metric| json!({ "metric": metric, "column": "a", "min": -1e9 }));
    let of_two = of_two.split(' ').map(|metric| json!({ "metric": metric, "columns": ["a", "b"], "min": -1e9 }));
    let quantiles = ["approx_quantile", "exact_quantile"]
        .map(|metric| json!({ "metric": metric, "column": "b", "quantile": 0.3, "min": 0 }));
    of_one.chain(of_two).chain(quantiles).collect()
}

fn batch(rows: &[(Option<i64>, Option<i64>)]) -> RecordBatch {
    let (a, b): (Vec<_>, Vec<_>) = rows.iter().copied().unzip();
    let column = |name, values| (name, Arc::new(Int64Array::from(values)) as ArrayRef, true);
    RecordBatch::try_from_iter_with_nullable([column("a", a), column("b", b)]).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_split_of_the_rows_gives_the_same_values(
        parts in prop::collection::vec(prop::collection::vec((prop::option::of(0..8_i64), prop::option::of(0..50_i64)), 0..12), 1..5),
    ) {
        let (merged, whole) = tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (warehouse, all) = (warehouse(Settings::default()), batch(&parts.concat()));
            let days = parts.iter().map(|part| warehouse.engine().session().read_batch(batch(part)).unwrap().into());
            let stream = Rows::of_stream(warehouse.engine(), RecordBatchIterator::new([Ok(all.clone())], all.schema())).unwrap();
            (results(&warehouse, Rows::joined(days.collect()).unwrap(), every_metric()).await, results(&warehouse, stream, every_metric()).await)
        });
        for (merged, whole) in merged.iter().zip(&whole) {
            let is_close = merged.value.zip(whole.value).is_some_and(|(a, b)| (a - b).abs() < 1e-9 || a.is_nan() && b.is_nan());
            prop_assert!(whole.status != Status::Error && (merged.value == whole.value || is_close), "{merged:?} {whole:?}");
        }
    }
}
