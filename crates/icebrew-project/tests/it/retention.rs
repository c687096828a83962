use icebrew_core::Zone;
use icebrew_features::{JoinSpec, Labels};
use icebrew_project::{RunOptions, Silent};

use crate::{BUYS, SPEND, Shop, buy, day, on, rebuild};

/// A `keep` under which this day is the first to stay.
fn keeping_from(number: i32) -> String {
    format!("{}d", Zone::UTC.today().epoch_days() - day(number).epoch_days())
}

/// The rows dropped from each table.
async fn maintain(shop: &Shop, dry_run: bool) -> String {
    let tables = shop.open().await.maintain(&[], dry_run, &Silent).await.unwrap();
    assert!(tables.iter().all(|table| table.error.is_none()), "{tables:?}");
    let dropped = tables.iter().filter_map(|table| Some(format!("{} {}", table.table, table.dropped?.rows)));
    dropped.collect::<Vec<_>>().join(", ")
}

async fn five_days() -> Shop {
    let shop = Shop::with("sources.web.max_rejected = 1");
    (5..10).for_each(|on| shop.arrive(on, "a", &[buy(on.into(), on, 1), buy(5, 5, 1), "{".to_owned()]));
    shop.run().await;
    shop
}

#[tokio::test(flavor = "multi_thread")]
async fn old_days_go_stay_gone_and_leave_what_was_built_from_them() {
    let shop = five_days().await;
    let spend = shop.sql(SPEND).await;
    assert_eq!(maintain(&shop, false).await, "");

    shop.define(&format!("sources.web {{ max_rejected = 1, keep = {0} }}, actions.buy_v1.keep = {0}", keeping_from(7)));
    assert_eq!(maintain(&shop, true).await, "actions.buy_v1 2, rejects.web 2");
    assert_eq!(shop.sql(BUYS).await, "5, 6, 7, 8, 9");
    assert_eq!(maintain(&shop, false).await, "actions.buy_v1 2, rejects.web 2");
    assert_eq!(shop.sql("SELECT min(arrival_day) FROM rejects.web").await, "2026-01-07");
    assert!(shop.run().await.did_nothing());
    assert_eq!(shop.sql(BUYS).await, "7, 8, 9");
    assert_eq!(shop.status("buy_v1").await, "5 dropped, 6 dropped, 7 built, 8 built, 9 built");

    let report = shop.run_with(RunOptions { rebuild: true, ..crate::of("spend_v1") }).await;
    assert_eq!(crate::states(&report.tables, "spend_v1"), "5 frozen, 6 frozen, 7 frozen, 8 frozen, 9 built");
    assert_eq!(shop.sql(SPEND).await, spend);
    shop.run_with(rebuild()).await;
    assert!(!shop.sql(BUYS).await.contains('6'));

    shop.run_with(RunOptions { rebuild: true, ..on(5, 6) }).await;
    shop.run().await;
    assert_eq!([shop.sql(BUYS).await, shop.sql(SPEND).await], ["5, 6, 7, 8, 9", &spend]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pinned_snapshot_outlives_its_days() {
    let shop = five_days().await;
    let project = shop.open().await;
    let spec = JoinSpec { time: "at".into(), sets: vec!["spend_v1".parse().unwrap()], ..JoinSpec::default() };
    let training = project.features().join(Labels::Table("actions.buy_v1".parse().unwrap()), &spec).await.unwrap();
    let manifest = project.pin(&training.manifest).await.unwrap();

    shop.define(&format!("features.spend_v1.keep = {}", keeping_from(9)));
    shop.sql("ALTER TABLE features.spend_v1 SET TBLPROPERTIES ('history.expire.max-snapshot-age-ms' = '1')").await;
    assert_eq!(maintain(&shop, false).await, "features.spend_v1 4");
    assert!(shop.run().await.did_nothing());
    assert_eq!(shop.sql(SPEND).await, "9 ann 2");
    let again = project.features().join_again(&manifest, None).await.unwrap();
    datafusion::physical_plan::common::collect(again.rows()).await.unwrap();
    assert_eq!(again.reports()[0].matched, 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn any_table_takes_a_keep_and_one_that_a_window_outlasts_is_refused() {
    let shop = Shop::with("actions.buy_v1.keep = 2d");
    let refusal = shop.open().await.maintain(&[], false, &Silent).await.unwrap_err().to_string();
    assert!(refusal.contains("`features.spend_v1` reads 2d"), "{refusal}");

    shop.define("");
    shop.sql("CREATE TABLE shop.log AS SELECT CAST(column1 AS TIMESTAMP) AS at FROM VALUES ('2026-01-05 23:59:59'), ('2026-01-06'), (NULL)").await;
    shop.define(&format!(r#"tables {{ "shop.log" {{ keep = {}, time = at }} }}"#, keeping_from(6)));
    assert_eq!(maintain(&shop, false).await, "shop.log 1");
    assert_eq!(shop.sql("SELECT at FROM shop.log ORDER BY 1").await, "2026-01-06T00:00:00, null");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_users_namespace_that_starts_with_held_has_its_own_keep() {
    let shop = Shop::new();
    for table in ["stock.a", "held_stock.a", "held_stock.b"] {
        shop.sql(&format!("CREATE TABLE {table} PARTITIONED BY (at) AS SELECT DATE '2026-01-05' AS at")).await;
    }
    shop.define(&format!(
        r#"tables {{ "stock.a" {{ keep = {0} }}, "held_stock.b" {{ keep = {0} }} }}"#,
        keeping_from(6)
    ));
    assert_eq!(maintain(&shop, false).await, "held_stock.b 1, stock.a 1");
}
