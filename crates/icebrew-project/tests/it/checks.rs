//! Checks that look at earlier days and other tables, and days that are held back.

use std::sync::Arc;

use icebrew_project::{CheckOptions, RunOptions, Silent};
use icebrew_table::TableName;

use crate::{BUYS, Shop, buy, day, states};

fn checked(constraints: &str) -> Shop {
    Shop::with(&format!(r#"checks.buys {{ table = "actions.buy_v1", constraints = [{constraints}] }}"#))
}

fn arrive(shop: &Shop, on: i32, count: i64, price: i64) {
    shop.arrive(on, "a", &(0..count).map(|id| buy(i64::from(on) * 1000 + id, on, price)).collect::<Vec<_>>());
}

async fn run(shop: &Shop) -> String {
    states(&shop.run_with(RunOptions::default()).await.tables, "buy_v1")
}

#[tokio::test]
async fn a_day_is_compared_with_earlier_days_that_passed() {
    let shop = checked(
        "{ metric = size, anomaly { strategy = relative_rate_of_change, max_rate_decrease = 0.8, max_rate_increase = 1.2 } }",
    );
    [(1, 100), (2, 10), (3, 100)].into_iter().for_each(|(on, count)| arrive(&shop, on, count, 1));
    assert_eq!(run(&shop).await, "1 built, 2 held back, 3 built");
    assert!(
        shop.sql("SELECT message FROM quality.results WHERE day = '2026-01-01'").await.contains("too little history")
    );
    arrive(&shop, 2, 100, 1);
    assert!(run(&shop).await.starts_with("2 built"));
    assert_eq!(shop.sql("SELECT count(*) FROM held_actions.buy_v1").await, "0");
}

#[tokio::test]
async fn a_held_back_day_is_inspected_then_published_with_its_reason() {
    let shop = checked("{ metric = is_non_negative, column = price }");
    arrive(&shop, 1, 1, 5);
    arrive(&shop, 2, 1, -5);
    assert_eq!(run(&shop).await, "1 built, 2 held back");
    assert_eq!(shop.sql("SELECT id, price FROM held_actions.buy_v1").await, "2000 -5");
    assert!(shop.sql("SELECT samples FROM quality.results WHERE snapshot_id IS NULL").await.contains(r#""price":-5"#));

    let (project, table) = (shop.open().await, TableName::new("actions", "buy_v1"));
    assert!(project.publish(&table, day(1), "why not", Arc::new(Silent)).await.is_err());
    assert!(project.publish(&table, day(2), "refunds", Arc::new(Silent)).await.unwrap().succeeded());
    assert_eq!(shop.sql(BUYS).await, "1000, 2000");
    let snapshot = project.warehouse().table(&table).await.unwrap().snapshot().unwrap().snapshot_id();
    let accepted =
        shop.sql("SELECT status, accepted, snapshot_id FROM quality.results WHERE accepted IS NOT NULL").await;
    assert_eq!(accepted, format!("failed refunds {snapshot}"));
    shop.run().await;
}

#[tokio::test]
async fn a_day_that_failed_as_it_was_rebuilt_is_published_too() {
    let shop = Shop::new();
    arrive(&shop, 1, 1, -5);
    shop.run().await;
    shop.define("checks.buys { table = actions.buy_v1, constraints = [{ metric = is_non_negative, column = price }] }");
    let rebuilt = shop.run_with(RunOptions { rebuild: true, ..RunOptions::default() }).await;
    assert_eq!(states(&rebuilt.tables, "buy_v1"), "1 held back");
    let table = TableName::new("actions", "buy_v1");
    let published = shop.open().await.publish(&table, day(1), "refunds", Arc::new(Silent)).await.unwrap();
    assert_eq!(states(&published.tables, "buy_v1"), "1 built");
    assert_eq!(shop.sql("SELECT count(*) FROM held_actions.buy_v1").await, "0");
}

#[tokio::test]
async fn the_time_column_of_a_suite_matches_in_any_letter_case() {
    let shop = Shop::with("checks.f { file = f.csv, time = at, constraints = [{ metric = size, equals = 1 }] }");
    shop.write("f.csv", "AT,n\n2026-01-01,1\n2026-01-02,2\n");
    let results = shop.open().await.check(&CheckOptions::default()).await.unwrap().results;
    assert_eq!(Vec::from_iter(results.iter().map(|result| result.value)), [Some(1.0); 2]);
}

#[tokio::test]
async fn drift_is_measured_against_staged_and_published_days() {
    let shop = checked("{ metric = distribution_drift, column = price, max = 0.2 }");
    [(1, 5), (2, 5), (3, 50)].into_iter().for_each(|(on, price)| arrive(&shop, on, 20, price));
    assert_eq!(run(&shop).await, "1 built, 2 built, 3 held back");
    arrive(&shop, 4, 20, 5);
    assert_eq!(run(&shop).await, "3 held back, 4 built");
}

#[tokio::test]
async fn a_table_that_checks_refer_to_is_built_first() {
    let shop = checked(
        r#"{ metric = references, column = id, table = "actions.twin_v1" }
           { metric = row_count_match, table = "actions.twin_v1" }
           { metric = custom_sql, sql = "SELECT max(price) FROM rows", equals = 5 }"#,
    );
    shop.write(
        "definitions/twin.conf",
        r#"actions.twin_v1 = ${templates.event} { match.kind = buy, where = "price > 0" }"#,
    );
    arrive(&shop, 1, 3, 5);
    arrive(&shop, 2, 2, 0);
    assert_eq!(run(&shop).await, "1 built, 2 held back");
    assert_eq!(shop.sql("SELECT count(*) FROM quality.results WHERE status = 'failed'").await, "3");
}

#[tokio::test]
async fn stored_states_and_manifests_answer_without_rows_until_those_change() {
    let shop = checked("{ metric = mean, column = price, min = 0 }");
    [(1, 2), (2, 4), (3, 9)].into_iter().for_each(|(on, price)| arrive(&shop, on, 2, price));
    shop.run().await;
    let whole = async |rescan| {
        let report = shop.open().await.check(&CheckOptions { whole: true, rescan, ..CheckOptions::default() }).await;
        report.unwrap().results.into_iter().map(|result| result.value).collect::<Vec<_>>()
    };
    assert_eq!(whole(false).await, [Some(5.0)]);
    shop.sql("DELETE FROM actions.buy_v1 WHERE id = 1000").await;
    assert_eq!(whole(false).await, [Some(5.6)]);

    for file in shop.sql("SELECT file_path FROM actions.buy_v1.files").await.split(", ") {
        std::fs::write(file.trim_start_matches("file://"), "").unwrap();
    }
    assert_eq!((whole(false).await, whole(true).await), (vec![Some(5.6)], vec![None]));
    shop.define(
        r#"checks.buys { table = "actions.buy_v1", constraints = [{ metric = maximum, column = price, min = 0 }] }"#,
    );
    let last_day = CheckOptions { days: icebrew_project::Days::only(day(3)), ..CheckOptions::default() };
    assert_eq!(shop.open().await.check(&last_day).await.unwrap().results[0].value, Some(9.0));
}
