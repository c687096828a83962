#![cfg(test)]

mod changes;
mod checks;
mod days;
mod drafts;
mod erasure;
mod features;
mod inference;
mod intervals;
mod manual_writes;
mod overview;
mod project_file;
mod promises;
mod ready_made;
mod retention;
mod templates;
mod undated;

use std::fs;
use std::sync::Arc;

use arrow::util::display::{ArrayFormatter, FormatOptions};
use icebrew_core::{Day, describe};
use icebrew_project::{DayState, Days, Project, RunOptions, RunReport, Silent, TableReport};
use serde_json::json;
use tempfile::TempDir;

const SHOP: &str = r#"
    sources.web { path = "raw/{{ ds }}/*" }
    parsers {
      id_v1 { path = id, type = long }
      at_v1 { path = at, type = timestamp }
      user_v1 { path = user, type = string }
      price_v1 { path = price, type = long }
    }
    templates.event {
      source = web, time = at, dedup.key = [id], sort = [user]
      columns { id = id_v1, at = at_v1, user = user_v1, price = price_v1 }
    }
    actions.buy_v1 = ${templates.event} { match.kind = buy }
    features.spend_v1 {
      key = [user], from = "actions.buy_v1"
      aggregate.spend { op = sum, column = price, windows = [2d] }
    }
"#;

const BUYS: &str = "SELECT id FROM actions.buy_v1 ORDER BY id";
const SPEND: &str = r#"SELECT date_part('day', day), "user", spend_2d FROM features.spend_v1 ORDER BY 1, 2"#;

/// A day of January 2026.
fn day(number: i32) -> Day {
    "2025-12-31".parse::<Day>().unwrap() + number
}

/// A purchase by `ann` at noon.
fn buy(id: i64, on: i32, price: i64) -> String {
    json!({ "kind": "buy", "id": id, "at": format!("{} 12:00", day(on)), "user": "ann", "price": price }).to_string()
}

fn on(first: i32, last: i32) -> RunOptions {
    RunOptions { days: Days { from: Some(day(first)), to: Some(day(last)) }, ..RunOptions::default() }
}

fn of(target: &str) -> RunOptions {
    RunOptions { targets: vec![target.to_owned()], ..RunOptions::default() }
}

fn rebuild() -> RunOptions {
    RunOptions { rebuild: true, ..RunOptions::default() }
}

/// `DAY state` for each day of one table, with days counted as [`day`] does.
fn states(tables: &[TableReport], table: &str) -> String {
    let days = tables.iter().filter(|report| report.table.table == table).flat_map(|report| &report.days);
    let number = |status: &icebrew_project::DayStatus| {
        status.day.map_or("all".to_owned(), |own| {
            let time = if own.every().is_daily() { String::new() } else { own.clock().format("T%H").to_string() };
            format!("{}{time}", own.day().epoch_days() - day(0).epoch_days())
        })
    };
    days.map(|status| format!("{} {}", number(status), status.state)).collect::<Vec<_>>().join(", ")
}

/// The first reason why a day is in `state`.
fn reason(report: &RunReport, state: DayState) -> String {
    report
        .tables
        .iter()
        .flat_map(|table| &table.days)
        .find(|status| status.state == state)
        .unwrap()
        .reason
        .clone()
        .unwrap()
}

struct Shop(TempDir);

impl Shop {
    fn new() -> Self {
        Self::with("")
    }

    fn with(more: &str) -> Self {
        let shop = Self(tempfile::tempdir().unwrap());
        shop.write("icebrew.conf", SHOP);
        shop.define(more);
        shop
    }

    /// Sets what the project has beyond `SHOP`.
    fn define(&self, more: &str) {
        self.write("definitions/more.conf", more);
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn arrive(&self, on: i32, file: &str, lines: &[String]) {
        self.write(&format!("raw/{}/{file}", day(on)), &lines.join("\n"));
    }

    fn expire(&self, on: i32, file: &str) {
        fs::remove_file(self.0.path().join(format!("raw/{}/{file}", day(on)))).unwrap();
    }

    async fn open(&self) -> Project {
        Project::open(self.0.path()).await.unwrap()
    }

    async fn try_run(&self, options: RunOptions) -> Result<RunReport, String> {
        let run = async { Project::open(self.0.path()).await?.run(&options, Arc::new(Silent)).await };
        run.await.map_err(|error| describe(&error))
    }

    async fn run_with(&self, options: RunOptions) -> RunReport {
        self.try_run(options).await.unwrap()
    }

    /// Runs everything, which must succeed.
    async fn run(&self) -> RunReport {
        let report = self.run_with(RunOptions::default()).await;
        assert!(report.succeeded(), "{report:#?}");
        report
    }

    async fn status(&self, table: &str) -> String {
        states(&self.open().await.status().await.unwrap(), table)
    }

    /// Cells joined by spaces, and rows by commas.
    async fn sql(&self, query: &str) -> String {
        let (mut rows, options) = (Vec::new(), FormatOptions::new().with_null("null"));
        for batch in self.open().await.sql(query).await.unwrap().collect().await.unwrap() {
            let columns: Vec<_> =
                batch.columns().iter().map(|values| ArrayFormatter::try_new(values, &options).unwrap()).collect();
            rows.extend(
                (0..batch.num_rows()).map(|row| {
                    columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join(" ")
                }),
            );
        }
        rows.join(", ")
    }
}
