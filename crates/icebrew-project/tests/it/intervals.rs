//! Sources and sets that are built several times a day.

use std::sync::Arc;

use icebrew_project::{DayState, RunOptions, Silent};
use rand::prelude::*;
use serde_json::json;

use crate::{Shop, day, of, on, reason, rebuild, states};

const HOURLY: &str = r#"
    sources.web { path = "raw/{{ ds }}/hour={{ hour }}/*", every = 1h, max_rejected = 0.5 }
    features.fresh_v1 {
      key = [user], every = 1h, from = "actions.buy_v1"
      aggregate.spend { op = sum, column = price, windows = [1h, 3h] }
    }
"#;
const FRESH: &str = r#"SELECT timestamp, "user", spend_1h, spend_3h FROM features.fresh_v1 ORDER BY 1, 2"#;

fn buy_at(id: i64, at: &str, user: &str, price: i64) -> String {
    json!({ "kind": "buy", "id": id, "at": at, "user": user, "price": price }).to_string()
}

/// Hours are counted from the start of day 5.
fn time(hour: i32, minute: i32) -> String {
    format!("{} {:02}:{minute:02}", day(5 + hour.div_euclid(24)), hour.rem_euclid(24))
}

fn arrive(shop: &Shop, hour: i32, file: &str, lines: &[String]) {
    shop.arrive(5 + hour / 24, &format!("hour={}/{file}", hour % 24), lines);
}

#[tokio::test(flavor = "multi_thread")]
async fn hours_in_any_order_equal_one_run_and_plain_sql_over_what_had_arrived() {
    const MORE: &str = r#"
        features.peak_v1 {
          key = [user], every = 2h, from = "features.fresh_v1"
          aggregate.peak { op = max, column = spend_1h, windows = [4h] }
        }
        features.query_v1 {
          key = [user], every = 1h, inputs { "actions.buy_v1" = 3h }
          sql = """SELECT "user", sum(price) AS spend FROM actions.buy_v1 GROUP BY 1"""
        }"#;
    for seed in 0..2 {
        let (mut random, shop) = (StdRng::seed_from_u64(seed), Shop::with(&[HOURLY, MORE].concat()));
        let mut hours: Vec<_> = (21..28).chain([22, 24]).collect();
        hours.shuffle(&mut random);
        for (number, &hour) in hours.iter().enumerate() {
            let event = |_| {
                let at = time(hour + random.random_range(-3..=1), *[0, 30, 59].choose(&mut random).unwrap());
                buy_at(
                    random.random_range(0..30),
                    &at,
                    ["a", "b"].choose(&mut random).unwrap(),
                    random.random_range(1..99),
                )
            };
            arrive(&shop, hour, &number.to_string(), &(0..6).map(event).chain(["{".to_owned()]).collect::<Vec<_>>());
            if number % 3 == 0 {
                shop.run_with(RunOptions::default()).await;
            }
        }
        let report = shop.run_with(RunOptions::default()).await;
        assert_eq!(
            reason(&report, DayState::Blocked),
            "2026-01-06T04:00/1h to 2026-01-06T23:00/1h of `actions.buy_v1` is missing"
        );
        let all = [
            FRESH,
            "SELECT * FROM actions.buy_v1 ORDER BY 1, 2",
            "SELECT * FROM features.peak_v1 ORDER BY 1, 2",
            "SELECT * FROM features.spend_v1 ORDER BY 1, 2",
        ];
        let rows = futures::future::join_all(all.map(|query| shop.sql(query))).await;

        let plain = r#"
            SELECT ending, "user", sum(price) FILTER (WHERE at >= ending - INTERVAL '1 hour'), sum(price)
            FROM (SELECT DISTINCT arrived_by AS ending FROM rejects.web) JOIN actions.buy_v1
              ON arrived_by <= ending AND at < ending AND at >= ending - INTERVAL '3 hours'
            GROUP BY 1, 2 ORDER BY 1, 2"#;
        assert_eq!(rows[0], shop.sql(plain).await, "seed {seed}");
        assert_eq!(
            shop.sql(r#"SELECT timestamp, "user", spend FROM features.query_v1 ORDER BY 1, 2"#).await,
            shop.sql(r#"SELECT timestamp, "user", spend_3h FROM features.fresh_v1 ORDER BY 1, 2"#).await
        );
        let peaks = r#"
            SELECT ending, "user", max(spend_1h) FROM (SELECT DISTINCT timestamp AS ending FROM features.peak_v1)
            JOIN features.fresh_v1 ON timestamp <= ending AND timestamp > ending - INTERVAL '4 hours' GROUP BY 1, 2 ORDER BY 1, 2"#;
        assert_eq!(
            shop.sql(r#"SELECT timestamp, "user", peak_4h FROM features.peak_v1 ORDER BY 1, 2"#).await,
            shop.sql(peaks).await
        );
        assert_eq!(shop.status("peak_v1").await, "5T20 built, 5T22 built, 6T00 built, 6T02 built");
        assert_eq!(shop.sql("SELECT count(*) FROM rejects.web").await, hours.len().to_string());

        std::fs::remove_dir_all(shop.0.path().join("warehouse")).unwrap();
        shop.run_with(RunOptions::default()).await;
        assert_eq!(futures::future::join_all(all.map(|query| shop.sql(query))).await, rows, "seed {seed}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_hour_reads_only_its_files_and_one_that_fails_its_checks_is_held_back() {
    let shop = Shop::with(&format!(
        "{HOURLY}\nchecks.sane {{ table = actions.buy_v1, constraints = [{{ metric = maximum, column = price, max = 50 }}] }}"
    ));
    (8..11).for_each(|hour| arrive(&shop, hour, "a", &[buy_at(hour.into(), &time(hour, 5), "a", 1)]));
    assert!(shop.run_with(of("fresh_v1")).await.succeeded());

    arrive(&shop, 11, "a", &[buy_at(11, &time(11, 5), "a", 99)]);
    let report = shop.run_with(of("fresh_v1")).await;
    assert_eq!(report.sources[0].lines.lines, 1);
    assert_eq!(
        [states(&report.tables, "buy_v1"), states(&report.tables, "fresh_v1")],
        ["5T11 held back", "5T11 blocked"]
    );
    assert_eq!(
        shop.sql(r#"SELECT "interval" FROM quality.results WHERE status = 'failed'"#).await,
        "2026-01-05T11:00/1h"
    );
    assert_eq!(shop.sql("SELECT max(price) FROM actions.buy_v1").await, "1");

    let (table, hour) = ("actions.buy_v1".parse().unwrap(), "2026-01-05T11:00".parse::<icebrew_core::Slot>().unwrap());
    shop.open().await.publish(&table, hour, "a real sale", Arc::new(Silent)).await.unwrap();
    assert_eq!(states(&shop.run_with(of("fresh_v1")).await.tables, "fresh_v1"), "5T11 built");
    assert!(shop.sql(FRESH).await.ends_with("2026-01-05T12:00:00Z a 99 101"));

    shop.sql("DELETE FROM actions.buy_v1 WHERE id = 10").await;
    assert_eq!(shop.status("fresh_v1").await, "5T08 built, 5T09 built, 5T10 stale, 5T11 stale");
    assert!(reason(&shop.run_with(on(5, 5)).await, DayState::Missing).contains("skip_days"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_hour_that_clocks_skip_is_no_interval_and_the_one_they_repeat_is_one() {
    for (date, hours, expected) in [
        ("2026-03-29", &[1, 3][..], "2026-03-29T03:00:00+02:00 a 1 1, 2026-03-29T04:00:00+02:00 a 1 2"),
        ("2026-10-25", &[2, 3], "2026-10-25T03:00:00+01:00 a 1 1, 2026-10-25T04:00:00+01:00 a 1 2"),
    ] {
        let shop = Shop::with(&format!("{HOURLY}\ntimezone = Europe/Berlin"));
        for hour in hours {
            shop.write(&format!("raw/{date}/hour=0{hour}/a"), &buy_at(*hour, &format!("{date} 0{hour}:30"), "a", 1));
        }
        assert!(shop.run_with(of("fresh_v1")).await.succeeded());
        assert_eq!(shop.sql(FRESH).await, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn intervals_that_do_not_fit_are_refused() {
    for (more, complaint) in [
        ("sources.web.every = 7h", "does not divide a day"),
        ("sources.web.every = 1h", "needs {{ hour }}"),
        ("features.spend_v1.every = 1h", "is built every 1d"),
        ("features.spend_v1.aggregate.spend.windows = [6h]", "set `every`"),
    ] {
        assert!(Shop::with(more).try_run(RunOptions::default()).await.unwrap_err().contains(complaint), "{more}");
    }
    let shop = Shop::new();
    arrive(&shop, 8, "a", &[buy_at(1, &time(8, 0), "a", 1)]);
    shop.run().await;
    shop.define(HOURLY);
    assert!(shop.try_run(rebuild()).await.unwrap_err().contains("needs a new version"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_hourly_set_sees_the_last_day_of_a_daily_one_and_does_not_miss_its_today() {
    let shop = Shop::with(
        r#"sources.live { path = "live/{{ ds }}/{{ hour }}", every = 1h }
        actions.live_v1 = ${templates.event} { source = live }
        features.mixed_v1 {
          key = [user], every = 1h, inputs { "actions.live_v1" = 1h, "features.spend_v1" = 1d }
          sql = """SELECT "user", max(spend_2d) AS spend FROM actions.live_v1 LEFT JOIN features.spend_v1 USING ("user") GROUP BY 1"""
        }"#,
    );
    let today = icebrew_core::Zone::UTC.today();
    for (day, price) in [(today - 2, 1), (today - 1, 10)] {
        shop.write(&format!("raw/{day}/a"), &buy_at(price, &format!("{day} 12:00"), "a", price));
    }
    for hour in [22, 23] {
        shop.write(&format!("live/{}/{hour}", today - 1), &buy_at(hour, &format!("{} {hour}:30", today - 1), "a", 0));
    }
    let days = icebrew_project::Days { from: None, to: Some(today) };
    let report = shop.run_with(RunOptions { days, ..of("mixed_v1") }).await;
    assert!(!states(&report.tables, "buy_v1").contains("missing"));
    assert_eq!(shop.sql("SELECT spend FROM features.mixed_v1 ORDER BY timestamp").await, "1, 11");
}
