//! What SQL, rollbacks and upkeep make stale.

use std::time::{Duration, SystemTime};

use icebrew_metadata::Retention;
use icebrew_project::{RunOptions, Silent};
use icebrew_table::{AsOf, Compaction, Table};

use crate::{BUYS, SPEND, Shop, buy};

impl Shop {
    /// Two purchases on each day from 5 to 8.
    async fn built(more: &str) -> Self {
        let shop = Self::with(more);
        (5..=8).for_each(|day| shop.arrive(day, "a", &[buy(day.into(), day, 1), buy(i64::from(day) * 10, day, 10)]));
        shop.run().await;
        shop
    }

    async fn table(&self, name: &str) -> Table {
        self.open().await.warehouse().table(&name.parse().unwrap()).await.unwrap()
    }

    /// Rewrites every file of every table, and forgets all earlier snapshots.
    async fn keep_up(&self) {
        let project = self.open().await;
        for name in project.warehouse().tables().await.unwrap() {
            let table = async || self.table(&name.to_string()).await;
            project
                .warehouse()
                .engine()
                .compact(&table().await, &Compaction { all: true, ..Default::default() })
                .await
                .unwrap();
            table().await.rewrite_manifests(false).await.unwrap();
            table().await.expire(Retention { older_than: None, keep: Some(1) }, false).await.unwrap();
            table().await.remove_orphans(Duration::ZERO, false).await.unwrap();
        }
        assert!(project.maintain(&[], false, &Silent).await.unwrap().iter().all(|table| table.error.is_none()));
    }
}

#[tokio::test]
async fn a_manual_write_makes_stale_the_days_that_see_it_and_upkeep_none() {
    let shop = Shop::built("").await;
    shop.sql("DELETE FROM actions.buy_v1 WHERE id = 50").await;
    for _ in 0..2 {
        assert_eq!(shop.status("buy_v1").await, "5 built, 6 built, 7 built, 8 built");
        assert_eq!(shop.status("spend_v1").await, "5 stale, 6 stale, 7 stale, 8 built");
        shop.keep_up().await;
    }
    shop.run().await;
    shop.keep_up().await;
    assert!(shop.run().await.tables.is_empty());
    assert_eq!(shop.sql(SPEND).await, "5 ann 1, 6 ann 12, 7 ann 22, 8 ann 22");

    shop.sql("UPDATE actions.buy_v1 SET at = at + INTERVAL '3 days' WHERE id = 5").await;
    shop.run().await;
    assert_eq!(shop.sql(SPEND).await, "6 ann 11, 7 ann 22, 8 ann 23");
    shop.run_with(RunOptions { rebuild: true, ..crate::of("actions") }).await;
    shop.run().await;
    assert_eq!(shop.sql(SPEND).await, "5 ann 11, 6 ann 22, 7 ann 22, 8 ann 22");
}

#[tokio::test]
async fn a_deleted_row_stays_deleted_when_its_day_is_de_duplicated_again() {
    let shop = Shop::built("").await;
    shop.arrive(6, "b", &[buy(1, 5, 1), buy(2, 5, 1), buy(3, 5, 1)]);
    shop.run().await;
    shop.sql("DELETE FROM actions.buy_v1 WHERE id = 1").await;
    shop.arrive(5, "b", &[buy(2, 5, 1)]);
    shop.run().await;
    assert_eq!(shop.sql(BUYS).await, "2, 3, 5, 6, 7, 8, 50, 60, 70, 80");
    shop.keep_up().await;
    assert!(shop.run().await.tables.is_empty());
}

#[tokio::test]
async fn a_rollback_makes_the_table_and_its_dependents_stale() {
    let shop = Shop::built("").await;
    let before = shop.table("actions.buy_v1").await.snapshot().unwrap().snapshot_id();
    shop.arrive(8, "b", &[buy(1, 8, 100)]);
    shop.run().await;
    shop.table("actions.buy_v1").await.rollback(&AsOf::Snapshot(before)).await.unwrap();
    assert_eq!(shop.status("buy_v1").await, "5 built, 6 built, 7 built, 8 stale");
    shop.expire(8, "b");
    assert_eq!(shop.status("spend_v1").await, "5 built, 6 built, 7 built, 8 stale");
    shop.run().await;
    assert!(shop.sql(SPEND).await.ends_with("8 ann 22"));
}

#[tokio::test]
async fn tables_made_by_sql_are_inputs_and_sources_like_any_other() {
    let shop = Shop::with(
        r#"sources.web { path = null, table = "raw.events", arrival_day = arrived }
        features.rate_v1 { key = [id], inputs { "shop.rates" = all, "actions.buy_v1" = 1d }
            sql = "SELECT id, price * rate AS paid FROM actions.buy_v1, shop.rates" }"#,
    );
    shop.sql(
        "CREATE TABLE shop.rates AS SELECT 2 AS rate;
        CREATE TABLE raw.events PARTITIONED BY (arrived) AS
            SELECT 'buy' AS kind, value AS id, '2026-01-05 12:00' AS at, 1 AS price, 'ann' AS user, DATE '2026-01-05' AS arrived FROM range(3)",
    )
    .await;
    for (change, paid) in [
        ("SELECT 1", "6"),
        ("UPDATE shop.rates SET rate = 3", "9"),
        ("UPDATE raw.events SET price = 2 WHERE id = 1", "12"),
    ] {
        shop.sql(change).await;
        shop.run().await;
        assert_eq!(shop.sql("SELECT sum(paid) FROM features.rate_v1").await, paid);
        shop.keep_up().await;
        assert!(shop.run().await.tables.is_empty(), "{change}");
    }
    let refusal = shop.open().await.sql("ALTER TABLE actions.buy_v1 DROP COLUMN price").await.unwrap_err();
    assert!(refusal.to_string().contains("the project defines"));
}

#[tokio::test]
async fn maintenance_deletes_the_ledgers_of_expired_snapshots() {
    let shop = Shop::built("").await;
    shop.run_with(crate::rebuild()).await;
    let records = || {
        std::fs::read_dir(shop.0.path().join("warehouse/actions/buy_v1/_icebrew"))
            .unwrap()
            .map(|file| file.unwrap().path())
    };
    for record in records() {
        std::fs::File::open(record).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    assert_eq!(records().count(), 2);
    shop.keep_up().await;
    assert_eq!(records().count(), 1);
    assert!(shop.run().await.tables.is_empty());
}
