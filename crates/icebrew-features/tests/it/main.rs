#![cfg(test)]

mod join;
mod online;
mod store;
mod windows;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::prelude::DataFrame;
use icebrew_core::Day;
use icebrew_features::{
    FeatureError, FeatureSetSpec, FeatureStore, Input, Inputs, Timeline, Window, WriteReport, set_table,
};
use icebrew_table::{Change, Partitions, Settings, Warehouse};
use itertools::Itertools;
use tempfile::TempDir;

struct Fixture {
    folder: TempDir,
    warehouse: Warehouse,
    store: FeatureStore,
}

fn keyed(key: &[&str]) -> FeatureSetSpec {
    FeatureSetSpec { key: key.iter().map(ToString::to_string).collect(), ..FeatureSetSpec::default() }
}

impl Fixture {
    fn new() -> Self {
        Self::with(Settings::default())
    }

    fn with(settings: Settings) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let warehouse = Warehouse::local(folder.path(), settings).unwrap();
        Self { folder, store: FeatureStore::new(warehouse.clone()), warehouse }
    }

    async fn sql(&self, sql: &str) -> DataFrame {
        self.warehouse.sql(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// `rows` are SQL values for `id`, `timestamp` and `value`.
    async fn try_write(&self, name: &str, spec: &FeatureSetSpec, rows: &str) -> Result<WriteReport, FeatureError> {
        self.store
            .write(
                name,
                self.sql(&format!("SELECT * FROM (VALUES {rows}) AS t (id, timestamp, value)")).await,
                spec,
                None,
            )
            .await
    }

    async fn write(&self, name: &str, rows: &str) -> WriteReport {
        self.try_write(name, &keyed(&["id"]), rows).await.unwrap()
    }

    /// Builds `days` of a set whose only input is `raw.events`, of which `at` is the time.
    async fn build(&self, name: &str, spec: &FeatureSetSpec, days: &[Day]) {
        let (engine, events) =
            (self.warehouse.engine(), self.warehouse.table(&"raw.events".parse().unwrap()).await.unwrap());
        let input = Input::of_table(engine, events.clone(), Timeline::Events { time: "at".into() }).unwrap();
        let inputs = Inputs::from([(events.name().clone(), input)]);
        let layout = spec.layout(engine, &inputs).await.unwrap();
        let table = self.warehouse.table_for_writing(&set_table(name).unwrap(), &layout).await.unwrap();
        let staged = spec
            .stage(engine, &inputs, &Vec::from_iter(days.iter().map(|&day| day.into())), &table, &|| ())
            .await
            .unwrap();
        let change = Change::replace(
            Partitions::days("day", days.to_vec()),
            staged.into_iter().flat_map(|(_, files)| files.unwrap()).collect(),
        );
        table
            .commit(&spec.recorded(change, engine.zone(), day(0).through(days[days.len() - 1]).map(Into::into)))
            .await
            .unwrap();
    }
}

/// A set of each day's events, with the sum of their `value`.
fn daily_sums() -> FeatureSetSpec {
    let (sql, input) = (
        "SELECT id, sum(value) AS value FROM raw.events GROUP BY id",
        ("raw.events".parse().unwrap(), Window::Days(1)),
    );
    FeatureSetSpec { sql: Some(sql.into()), inputs: [input].into(), ..keyed(&["id"]) }
}

/// Counted from 1 March 2026.
fn day(number: i32) -> Day {
    "2026-03-01".parse::<Day>().unwrap() + number
}

/// A line per row, with its cells joined by commas.
fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let (mut lines, options) = (Vec::new(), FormatOptions::new());
    for batch in batches {
        let columns =
            batch.columns().iter().map(|values| ArrayFormatter::try_new(values, &options).unwrap()).collect_vec();
        lines.extend((0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row)).join(",")));
    }
    lines
}

async fn sorted_lines(rows: DataFrame) -> Vec<String> {
    lines(&rows.collect().await.unwrap()).into_iter().sorted().collect()
}
