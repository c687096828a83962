//! Sources whose paths name no day.

use icebrew_project::RunOptions;

use crate::{BUYS, SPEND, Shop, buy, on, states};

fn shop() -> Shop {
    Shop::with("sources.web { path = \"raw/*\", max_rejected = 0.5 }")
}

#[tokio::test]
async fn only_days_with_events_are_built_however_wild_a_time_is() {
    let shop = shop();
    shop.write("raw/a", &[buy(1, 5, 1), buy(2, -9000, 2), buy(3, 60_000, 3), buy(4, 600_000, 4)].join("\n"));
    let report = shop.run().await;
    assert_eq!(states(&report.tables, "buy_v1"), "-9000 built, 5 built, 60000 built");
    assert_eq!(states(&report.tables, "spend_v1"), "-9000 built, 5 built, 60000 waiting");
    assert_eq!(shop.sql("SELECT arrival_day, line FROM rejects.web").await, "null 4");
    assert!(shop.run().await.did_nothing());
}

#[tokio::test]
async fn a_new_file_rebuilds_only_its_days_and_a_range_leaves_the_rest_stale() {
    let shop = shop();
    shop.write("raw/a", &[buy(1, 5, 1), buy(2, 6, 2)].join("\n"));
    shop.run_with(RunOptions { targets: vec!["actions".into()], ..on(6, 6) }).await;
    assert_eq!(shop.status("buy_v1").await, "all stale, 6 built");
    shop.run().await;
    shop.write("raw/b", &[buy(2, 6, 2), buy(3, 6, 30)].join("\n"));
    let report = shop.run().await;
    assert_eq!(
        (states(&report.tables, "buy_v1"), states(&report.tables, "spend_v1")),
        ("6 built".into(), "6 built".into())
    );
    assert_eq!(shop.sql(SPEND).await, "5 ann 1, 6 ann 33");
}

#[tokio::test]
async fn a_file_that_is_deleted_or_overwritten_with_newer_events_loses_no_day() {
    let shop = shop();
    shop.write("raw/a", &[buy(1, 5, 1), "{".into()].join("\n"));
    shop.write("raw/b", &buy(2, 6, 1));
    shop.run().await;
    std::fs::remove_file(shop.0.path().join("raw/a")).unwrap();
    shop.write("raw/b", &buy(30, 7, 1));
    // A column is added at the same time, which must not hide the loss.
    shop.define("sources.web.path = \"raw/*\", actions.buy_v1.columns.again = user_v1");
    assert_eq!(states(&shop.run().await.tables, "buy_v1"), "5 frozen, 6 frozen, 7 built");
    assert_eq!(
        (shop.sql(BUYS).await, shop.sql("SELECT file FROM rejects.web").await),
        ("1, 2, 30".into(), "raw/a".into())
    );

    shop.define("sources.web.path = \"raw/*\", actions.buy_v1 { columns.again = user_v1, where = \"price > 0\" }");
    assert_eq!(states(&shop.run_with(crate::rebuild()).await.tables, "buy_v1"), "5 frozen, 6 frozen, 7 built");
    shop.run_with(RunOptions { allow_loss: true, ..RunOptions::default() }).await;
    assert_eq!(shop.sql(BUYS).await, "30");
}

#[tokio::test]
async fn a_bad_file_holds_back_the_days_that_it_has_events_for() {
    let shop = shop();
    shop.write("raw/a", &[buy(1, 5, 1), buy(2, 8, 1)].join("\n"));
    shop.write("raw/b", &[buy(3, 5, 1), "{".into(), "{".into()].join("\n"));
    let report = shop.run_with(RunOptions::default()).await;
    assert_eq!(states(&report.tables, "buy_v1"), "5 held back, 8 built");
    assert_eq!(states(&report.tables, "spend_v1"), "5 blocked, 8 built");
    assert!(!shop.run_with(RunOptions::default()).await.succeeded());
}
