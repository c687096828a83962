//! The search of every stored file, Redis and Kafka are in `.ci/acceptance`.

use icebrew_project::{Erasure, RunOptions, Silent};

use crate::{BUYS, SPEND, Shop, buy, rebuild};

const MORE: &str = r#"
    sources.web.max_rejected = 1
    actions.sale_v1 { source = web, time = at, columns { at = at_v1, buyer = user_v1, price = price_v1 } }
    features.total_v1 {
      key = [price], from = actions.sale_v1
      aggregate { sales { op = count, windows = [2d] }, who { op = last_k, k = 5, column = buyer, windows = [2d] } }
    }
"#;
const TOTALS: &str = "SELECT date_part('day', day), sales_2d, who_2d FROM features.total_v1 ORDER BY 1";
const REJECTS: &str = "SELECT line, action, reason = 'erased', raw IS NULL FROM rejects.web ORDER BY 1, 2";

async fn erase(shop: &Shop, column: &str, id: &str, dry_run: bool) -> Result<Erasure, String> {
    let erasure = shop.open().await.erase(&[(column.into(), id.into())], dry_run, &Silent).await;
    erasure.inspect(|erasure| assert_eq!(erasure.failures, [""; 0])).map_err(|error| error.to_string())
}

fn reach(erasure: &Erasure) -> String {
    erasure.tables.iter().map(|found| format!("{} {}", found.table, found.rows)).collect::<Vec<_>>().join(", ")
}

fn by_bo(id: i64, on: i32) -> String {
    buy(id, on, 1).replace("ann", "bo")
}

#[tokio::test(flavor = "multi_thread")]
async fn erasing_equals_a_rebuild_which_counts_the_rows_as_erased() {
    let shop = Shop::with(MORE);
    let bad = [buy(7, 5, 1).replace(":1}", ":1.5}"), buy(8, 5, 1).replace('}', ""), by_bo(9, 5).replace('}', "")];
    shop.arrive(5, "a", &[&[buy(1, 5, 1), by_bo(2, 5)], &bad[..]].concat());
    shop.arrive(6, "a", &[buy(1, 5, 1), by_bo(3, 6)]);
    shop.run().await;

    let found = "actions.buy_v1 1, actions.sale_v1 2, features.spend_v1 2, features.total_v1 2, rejects.web 3";
    assert_eq!(reach(&erase(&shop, "user", "ann", true).await.unwrap()), found);
    assert!(shop.run().await.did_nothing());
    assert_eq!(shop.sql(BUYS).await, "1, 2, 3");

    let erasure = erase(&shop, "USER", " ann", false).await.unwrap();
    assert_eq!((reach(&erasure).as_str(), erasure.stale.len()), (found, 2));
    assert_eq!(shop.sql(TOTALS).await, "5 2 null, 6 4 null");
    assert_eq!([shop.status("buy_v1").await, shop.status("total_v1").await], ["5 built, 6 built", "5 stale, 6 stale"]);
    shop.run().await;
    let all = async || futures::future::join_all([BUYS, SPEND, TOTALS, REJECTS].map(|query| shop.sql(query))).await;
    let rejects = "3 buy_v1 true true, 3 sale_v1 true true, 4 null true true, 5 null false false";
    let expected = ["2, 3", "5 bo 1, 6 bo 2", "5 1 [bo], 6 2 [bo, bo]", rejects];
    assert_eq!(all().await, expected);
    assert_eq!(reach(&erase(&shop, "user", "ann", false).await.unwrap()), "");

    let rows = shop.run_with(rebuild()).await.tables[0].accounting.unwrap();
    assert_eq!((rows.rows, rows.written, rows.rejected, rows.erased), (5, 2, 1, 2));
    assert_eq!(all().await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn deleted_rows_are_not_counted_and_a_dry_run_counts_the_same_snapshots() {
    let shop = Shop::with("");
    shop.sql("CREATE TABLE t.t AS SELECT value AS id, value % 3 AS who FROM range(9)").await;
    shop.sql("DELETE FROM t.t WHERE id = 1").await;
    shop.sql("INSERT INTO t.t VALUES (10, 1), (11, -1)").await;
    for dry_run in [true, false] {
        let erasure = erase(&shop, "who", "1", dry_run).await.unwrap();
        assert_eq!((reach(&erasure).as_str(), erasure.tables[0].snapshots), ("t.t 3", 3), "{dry_run}");
    }
    assert_eq!(shop.sql("SELECT id FROM t.t ORDER BY id").await, "0, 2, 3, 5, 6, 8, 11");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_duplicate_that_was_kept_aside_does_not_come_back() {
    let shop = Shop::new();
    shop.arrive(5, "a", &[by_bo(1, 5)]);
    shop.arrive(6, "a", &[buy(1, 5, 1), by_bo(2, 6)]);
    shop.run().await;
    erase(&shop, "user", "ann", false).await.unwrap();
    shop.arrive(5, "a", &[by_bo(30, 5)]);
    shop.run().await;
    assert_eq!(shop.sql(BUYS).await, "2, 30");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_undated_day_is_not_frozen_by_the_rows_that_were_erased() {
    let shop = Shop::with(r#"sources.web.path = "all.jsonl""#);
    shop.write("all.jsonl", &[buy(1, 5, 1), buy(2, 5, 1), buy(3, 6, 1)].join("\n"));
    shop.run().await;
    erase(&shop, "user", "ann", false).await.unwrap();
    shop.write("all.jsonl", &[buy(1, 5, 1), buy(2, 5, 1), buy(3, 6, 1), by_bo(4, 5)].join("\n"));
    shop.run_with(RunOptions::default()).await;
    assert_eq!([shop.sql(BUYS).await, shop.status("buy_v1").await], ["4", "5 built, 6 built"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_number_is_erased_only_where_it_is_the_id_and_mistakes_are_refused() {
    let shop = Shop::with("sources.web.max_rejected = 1");
    shop.arrive(5, "a", &[buy(7, 5, 1), buy(1, 5, 7), buy(2, -99, 7)]);
    shop.run().await;
    assert_eq!(reach(&erase(&shop, "id", "7", false).await.unwrap()), "actions.buy_v1 1");
    for (column, id, complaint) in
        [("usr", "a", "did you mean `user`"), ("id", "07", "digits alone"), ("user", "", "no value")]
    {
        assert!(erase(&shop, column, id, false).await.unwrap_err().contains(complaint));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_is_only_named_like_a_set_is_reported_as_not_covered() {
    let shop = Shop::new();
    shop.sql("CREATE TABLE old_features.spend_v1 AS SELECT 'ann' AS buyer").await;
    let not_covered = erase(&shop, "user", "ann", true).await.unwrap().not_covered;
    assert!(not_covered.iter().any(|place| place.contains("old_features.spend_v1")), "{not_covered:?}");
}
