#![cfg(test)]

mod commits;
mod files;
mod scans;

use arrow::util::display::array_value_to_string;
use datafusion::prelude::DataFrame;
use icebrew_table::{Layout, PartitionField, Settings, SortField, Table, Warehouse, iceberg_schema};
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
