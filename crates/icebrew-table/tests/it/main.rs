#![cfg(test)]

mod avro;
mod catalogs;
mod commits;
mod definitions;
mod files;
mod hashed_ids;
mod history;
mod model;
mod row_changes;
mod scans;
mod sorting;
mod upkeep;

use arrow::util::display::array_value_to_string;
use datafusion::prelude::DataFrame;
use icebrew_table::{
    Layout, PartitionField, Settings, SortField, SqlSession, Table, TableError, Warehouse, iceberg_schema,
};
use tempfile::TempDir;

struct Fixture {
    folder: TempDir,
    warehouse: Warehouse,
}

impl Fixture {
    fn new() -> Self {
        Self::with(Settings::default())
    }

    fn with(settings: Settings) -> Self {
        let folder = tempfile::Builder::new().prefix("50% #1 ").tempdir().unwrap();
        Self { warehouse: Warehouse::local(folder.path(), settings).unwrap(), folder }
    }

    async fn rows(&self, query: &str) -> DataFrame {
        self.warehouse.sql(query).await.unwrap()
    }

    /// An empty table `t.t` with the columns of `query`, partitioned by `day` and sorted by `value`.
    async fn table(&self, query: &str) -> Table {
        let layout = Layout {
            schema: iceberg_schema(self.rows(query).await.schema().as_arrow()).unwrap(),
            partitioning: vec![PartitionField::identity("day")],
            sort: vec![SortField::ascending("value")],
        };
        self.warehouse.table_for_writing(&"t.t".parse().unwrap(), &layout).await.unwrap()
    }

    async fn filled(&self, query: &str) -> Table {
        self.warehouse.append(&self.table(query).await, self.rows(query).await).await.unwrap()
    }

    /// Runs a script in one session. After `=>` come a query's rows, or `!` and a part of the error.
    async fn script(&self, script: &str) {
        let mut session = SqlSession::new(self.warehouse.clone()).with_folder(self.folder.path().to_owned());
        let mut failures = Vec::new();
        for step in script.split(";\n").map(str::trim).filter(|step| !step.is_empty()) {
            let (sql, expected) =
                step.split_once("=>").map_or((step, None), |(sql, expected)| (sql, Some(expected.trim())));
            let ran = async { Ok::<_, TableError>(session.run(sql).await?.cache().await?) };
            let (is_right, got) = match ran.await {
                Ok(rows) => {
                    let got = text(rows).await;
                    (expected.is_none_or(|expected| expected == got), got)
                }
                Err(error) => {
                    let got = icebrew_core::describe(&error);
                    (
                        expected
                            .and_then(|expected| expected.strip_prefix("! "))
                            .is_some_and(|part| got.contains(part)),
                        got,
                    )
                }
            };
            failures.extend((!is_right).then(|| format!("{step}\n    got: {got}")));
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }

    async fn load(&self, name: &str) -> Table {
        self.warehouse.table(&name.parse().unwrap()).await.unwrap()
    }

    /// Cells joined by commas, and rows by spaces.
    async fn text(&self, query: &str) -> String {
        text(self.rows(query).await).await
    }
}

async fn text(rows: DataFrame) -> String {
    let mut lines = Vec::new();
    for batch in rows.collect().await.unwrap() {
        let cell =
            |row| batch.columns().iter().map(|values| array_value_to_string(values, row).unwrap()).collect::<Vec<_>>();
        lines.extend((0..batch.num_rows()).map(|row| cell(row).join(",")));
    }
    lines.join(" ")
}
