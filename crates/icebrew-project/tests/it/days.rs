//! Which days a run builds, keeps, waits for or refuses.

use icebrew_project::{DayState, Days, RunOptions};

use crate::{BUYS, SPEND, Shop, buy, day, of, on, reason, rebuild, states};

fn three_days(more: &str) -> Shop {
    let shop = Shop::with(more);
    (5..=7).for_each(|arrival| shop.arrive(arrival, "a", &[buy(arrival.into(), arrival, 1)]));
    shop
}

#[tokio::test]
async fn a_late_file_makes_stale_only_the_days_that_see_it() {
    let shop = three_days("");
    assert_eq!(
        states(&shop.run_with(RunOptions { dry_run: true, ..on(7, 7) }).await.tables, "buy_v1"),
        "5 stale, 6 stale, 7 stale"
    );
    assert!(!shop.0.path().join("warehouse").exists());
    shop.run().await;
    // Its event is older than those already loaded.
    shop.arrive(5, "b", &[buy(1, 5, 10).replace("12:00", "09:55")]);
    assert_eq!(shop.status("spend_v1").await, "5 stale, 6 stale, 7 built");
    let report = shop.run().await;
    assert_eq!(
        (states(&report.tables, "buy_v1"), states(&report.tables, "spend_v1")),
        ("5 built".into(), "5 built, 6 built".into())
    );
    assert_eq!(shop.sql(SPEND).await, "5 ann 11, 6 ann 12, 7 ann 2");
}

#[tokio::test]
async fn a_gap_blocks_the_features_over_it_until_it_is_skipped() {
    let shop = three_days("");
    shop.expire(6, "a");
    shop.arrive(8, "a", &[buy(8, 8, 1)]);
    let report = shop.run_with(RunOptions::default()).await;
    assert_eq!(states(&report.tables, "spend_v1"), "5 built, 6 blocked, 7 blocked, 8 built");
    assert!(!report.succeeded());
    assert_eq!(states(&shop.run_with(on(6, 6)).await.tables, "buy_v1"), "6 missing");

    shop.define("sources.web.skip_days = [\"2026-01-06\"]");
    shop.run().await;
    assert_eq!(shop.sql(SPEND).await, "5 ann 1, 6 ann 1, 7 ann 1, 8 ann 2");
}

#[tokio::test]
async fn a_far_future_end_fails_and_blocks_no_later_run() {
    let shop = three_days("");
    assert!(!shop.run_with(on(5, 900)).await.succeeded());
    shop.arrive(8, "a", &[buy(8, 8, 1)]);
    assert_eq!(states(&shop.run().await.tables, "spend_v1"), "8 built");
    assert!(!shop.run_with(on(1, 1)).await.succeeded());
    assert!(shop.try_run(on(7, 5)).await.unwrap_err().contains("is after"));
}

#[tokio::test]
async fn a_day_that_lost_files_is_frozen_even_under_rebuild() {
    // More files than a ledger lists by itself.
    let shop = three_days("");
    (10..20).for_each(|id| shop.arrive(6, &format!("b{id}"), &[buy(id, 6, 0)]));
    shop.run().await;
    let all = shop.sql(BUYS).await;
    shop.expire(5, "a");
    shop.expire(6, "b13");
    shop.arrive(7, "a", &[]);
    let report = shop.run_with(rebuild()).await;
    assert_eq!(states(&report.tables, "buy_v1"), "5 frozen, 6 frozen, 7 frozen");
    assert!(report.succeeded());
    assert_eq!(shop.sql(BUYS).await, all);

    shop.run_with(RunOptions { allow_loss: true, ..on(6, 6) }).await;
    assert_eq!(shop.sql(BUYS).await, all.replace("13, ", ""));
    assert_eq!(shop.status("buy_v1").await, "5 frozen, 6 built, 7 frozen");
}

#[tokio::test]
async fn a_row_that_lost_to_an_earlier_day_comes_back_without_its_raw_file() {
    let shop = Shop::new();
    shop.arrive(6, "a", &[buy(1, 5, 6)]);
    shop.run().await;
    shop.expire(6, "a");
    let prices = "SELECT id, price FROM actions.buy_v1 ORDER BY id";
    for (earlier, expected) in [(buy(1, 5, 5), "1 5"), (buy(22, 5, 5), "1 6, 22 5")] {
        shop.arrive(5, "a", &[earlier]);
        shop.run_with(RunOptions { days: Days::only(day(5)), ..of("actions") }).await;
        assert_eq!(shop.sql(prices).await, expected);
    }
}

#[tokio::test]
async fn a_day_waits_for_its_ready_file_and_features_for_its_end() {
    let shop = three_days("sources.web.ready = _SUCCESS");
    (5..=6).for_each(|arrival| shop.arrive(arrival, "_SUCCESS", &[]));
    let report = shop.run().await;
    assert_eq!(states(&report.tables, "buy_v1"), "5 built, 6 built, 7 waiting");
    assert_eq!(states(&report.tables, "spend_v1"), "5 built, 6 built");
    assert!(!shop.run_with(on(7, 7)).await.succeeded());

    // Tomorrow, so that the test may run across midnight.
    let (shop, tomorrow) = (Shop::new(), icebrew_core::Zone::UTC.today().epoch_days() - day(0).epoch_days() + 1);
    shop.arrive(tomorrow, "a", &[buy(1, tomorrow, 1)]);
    assert_eq!(states(&shop.run().await.tables, "spend_v1"), format!("{tomorrow} waiting"));
    shop.arrive(tomorrow, "b", &[buy(2, tomorrow, 1).replace("12:00", "15:00")]);
    shop.run().await;
    assert_eq!(shop.sql(BUYS).await, "1, 2");
}

#[tokio::test]
async fn too_much_bad_input_or_an_unreadable_file_holds_back_only_its_day() {
    let shop = three_days("");
    shop.arrive(5, "b", &["{".into()]);
    shop.arrive(6, "b.gz", &["\u{1f}".into()]);
    let report = shop.run_with(of("actions")).await;
    assert_eq!(states(&report.tables, "buy_v1"), "5 held back, 6 held back, 7 built");
    assert!(
        reason(&report, DayState::HeldBack)
            .contains("1 of 2 lines are malformed, over `max_rejected` = 0.05. The first is raw/2026-01-05/b:1")
    );
    assert!(report.tables[0].days[1].reason.as_ref().unwrap().contains("raw/2026-01-06/b.gz"));
    assert_eq!(shop.sql("SELECT arrival_day, action, raw FROM rejects.web").await, "2026-01-05 null {");

    shop.expire(5, "b");
    shop.expire(6, "b.gz");
    shop.run().await;
    assert_eq!(shop.sql("SELECT count(*) FROM rejects.web").await, "0");
}

#[tokio::test]
async fn new_event_types_and_jumps_in_null_rates_are_noted() {
    let shop = Shop::new();
    shop.arrive(5, "a", &Vec::from_iter((0..50).map(|id| buy(id, 5, 1))));
    assert!(shop.run().await.notes.is_empty());
    let renamed = (0..50).map(|id| buy(id, 6, 1).replace("price", "cost"));
    shop.arrive(6, "a", &Vec::from_iter(renamed.chain([buy(0, 6, 1).replace("buy", "Buy ")])));
    assert_eq!(
        shop.run().await.notes,
        [
            "The event type \"Buy \" (1) is not \"buy\"; if it means the same, add it to that `match`.",
            "New event types in `web`: \"Buy \" (1 since 2026-01-06).",
            "The null rate of `price` in `actions.buy_v1` jumped from 0% to 100% on 2026-01-06."
        ]
    );
}

#[tokio::test]
async fn a_copied_project_does_not_write_into_the_originals_warehouse() {
    let (shop, copy) = (three_days(""), three_days(""));
    shop.run().await;
    std::fs::create_dir(copy.0.path().join("warehouse")).unwrap();
    std::fs::copy(shop.0.path().join("warehouse/catalog.db"), copy.0.path().join("warehouse/catalog.db")).unwrap();
    assert!(copy.try_run(rebuild()).await.unwrap_err().contains("outside the warehouse"));
}

#[tokio::test(flavor = "multi_thread")]
async fn two_runs_at_once_both_succeed() {
    let shop = three_days("");
    let (first, second) = tokio::join!(shop.run_with(on(5, 6)), shop.run_with(on(6, 7)));
    assert!(first.succeeded() && second.succeeded());
    assert_eq!(shop.sql(BUYS).await, "5, 6, 7");
}
