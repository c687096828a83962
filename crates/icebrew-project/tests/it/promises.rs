//! A seeded test for each promise. The sixth, that other engines read the tables, is in `.ci/acceptance`.

use std::collections::{BTreeMap, HashSet};

use icebrew_project::{Accounting, DayState, RunOptions};
use rand::prelude::*;
use serde_json::json;

use crate::{BUYS, SPEND, Shop, buy, day, of, on, reason, rebuild, states};

/// Events with few ids and users, near midnight, from three days before `arrival` to one after.
fn crowded_events(random: &mut StdRng, arrival: i32) -> Vec<String> {
    let event = |_| {
        let time = ["00:00:01", "00:00:04", "12:00:00", "23:59:58"].choose(random).unwrap();
        let at = format!("{} {time}", day(arrival + random.random_range(-3..=1)));
        let (id, user, price) = (random.random_range(0..4), random.random_range(0..3), random.random_range(1..1000));
        json!({ "kind": "buy", "id": id, "at": at, "user": format!("u{user}"), "price": price }).to_string()
    };
    (0..12).map(event).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_line_is_accounted_for() {
    for seed in 0..4 {
        let mut random = StdRng::seed_from_u64(seed);
        let shop = Shop::with("sources.web.max_rejected = 1, actions.buy_v1.where = \"price > 0\"");
        let (mut expected, mut ids, mut bad, mut unmatched) = (Accounting::default(), HashSet::new(), Vec::new(), 0);
        let lines: Vec<_> = (1..=200)
            .map(|number| {
                let id = random.random_range(0..40);
                let (line, count, is_bad) = match random.random_range(0..8) {
                    0 => (buy(id, 5, 1)[..20].to_owned(), &mut 0, true),
                    1 => (buy(id, 5, 1).replace("buy", "view"), &mut unmatched, false),
                    2 => (buy(id, 5, 0), &mut expected.filtered, false),
                    3 => (buy(id, 5, 1).replace("\"price\":1", "\"price\":1.5"), &mut expected.rejected, true),
                    4 => (buy(id, *[-26, 7].choose(&mut random).unwrap(), 1), &mut expected.rejected, true),
                    _ if ids.insert(id) => (buy(id, 5, 1), &mut expected.written, false),
                    _ => (buy(id, 5, 1), &mut expected.duplicates, false),
                };
                *count += 1;
                bad.extend(is_bad.then(|| format!("{number} {line}")));
                line
            })
            .collect();
        shop.arrive(5, "a", &lines);
        expected.rows = expected.written + expected.duplicates + expected.filtered + expected.rejected;

        for options in [of("actions"), RunOptions { rebuild: true, ..of("actions") }] {
            let report = shop.run_with(options).await;
            let counted = report.sources[0].lines;
            assert_eq!((counted.lines, counted.matched, counted.unmatched), (200, expected.rows, unmatched));
            assert_eq!(counted.malformed, 200 - expected.rows - unmatched);
            assert_eq!(report.tables[0].accounting, Some(expected), "seed {seed}");
            assert_eq!(shop.sql("SELECT count(*) FROM actions.buy_v1").await, expected.written.to_string());
            assert_eq!(
                shop.sql("SELECT line, raw FROM rejects.web WHERE reason <> '' ORDER BY line").await,
                bad.join(", ")
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn incremental_equals_rebuild() {
    const MORE: &str = r#"
        actions.near_v1 = ${templates.event} { dedup { within = 5s, order = ["price desc"] } }
        features.trend_v1 {
          key = [user], inputs { "features.spend_v1" = 2d, "actions.near_v1" = all }
          sql = """SELECT "user", sum(n) AS n FROM (SELECT "user", spend_2d AS n FROM features.spend_v1
                   UNION ALL SELECT "user", price FROM actions.near_v1) GROUP BY 1"""
        }"#;
    for seed in 0..5 {
        let (mut random, shop, mut files) = (StdRng::seed_from_u64(seed), Shop::with(MORE), BTreeMap::new());
        let mut arrivals = [5, 6, 7, 8, 5, 6, 7, 8, 5];
        arrivals.shuffle(&mut random);
        for arrival in arrivals {
            // A new file, a late one, or a repaired one that no longer has its old events.
            let (file, lines) = (*["a", "b"].choose(&mut random).unwrap(), crowded_events(&mut random, arrival));
            shop.arrive(arrival, file, &lines);
            files.insert((arrival, file), lines);

            let (first, catalog) = (random.random_range(5..=8), shop.0.path().join("warehouse/catalog.db"));
            let before = std::fs::read(&catalog);
            let targets = vec![
                (*["actions", "buy_v1", "near_v1", "spend_v1", "trend_v1"].choose(&mut random).unwrap()).to_owned(),
            ];
            shop.run_with(RunOptions {
                targets,
                rebuild: random.random_ratio(1, 4),
                ..on(first, random.random_range(first..=8))
            })
            .await;
            // As after a crash: files were written, and no commit landed.
            if let Some(before) = before.ok().filter(|_| random.random_ratio(1, 5)) {
                std::fs::write(catalog, before).unwrap();
            }
        }
        shop.run().await;
        assert!(shop.run().await.did_nothing());

        let fresh = Shop::with(MORE);
        files.iter().for_each(|((arrival, file), lines)| fresh.arrive(*arrival, file, lines));
        fresh.run().await;
        for table in ["actions.buy_v1", "actions.near_v1", "features.spend_v1", "features.trend_v1"] {
            let query = format!("SELECT * FROM {table} ORDER BY 1, 2, 3, 4");
            assert_eq!(shop.sql(&query).await, fresh.sql(&query).await, "seed {seed}, {table}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_future_in_a_feature() {
    const MORE: &str = r#"features.ever_v1 {
        key = [user], inputs { "actions.buy_v1" = all }
        sql = """SELECT "user", sum(price) AS spend, max(at) AS last FROM actions.buy_v1 GROUP BY 1""" }"#;
    const QUERIES: [&str; 2] = ["SELECT * FROM features.spend_v1", "SELECT * FROM features.ever_v1"];
    for seed in 0..3 {
        let (mut random, daily, backfill) = (StdRng::seed_from_u64(seed), Shop::with(MORE), Shop::with(MORE));
        let mut as_seen_on_the_day = Vec::new();
        for arrival in 5..9 {
            let lines = crowded_events(&mut random, arrival);
            [&daily, &backfill].iter().for_each(|shop| shop.arrive(arrival, "a", &lines));
            daily.run().await;
            for query in QUERIES.map(|query| format!("{query} WHERE day = '{}' ORDER BY 1", day(arrival))) {
                as_seen_on_the_day.push((daily.sql(&query).await, query));
            }
        }
        backfill.run().await;
        for (rows, query) in as_seen_on_the_day {
            assert_eq!(backfill.sql(&query).await, rows, "seed {seed}");
        }
        assert_eq!(backfill.sql("SELECT count(*) FROM features.ever_v1 WHERE last >= timestamp").await, "0");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_version_means_one_thing() {
    let mut changes = [
        ("parsers.price_v1.path = id", "columns.price.path (parser price_v1): \"price\" -> \"id\""),
        ("parsers.price_v1.type = int", "\"long\" -> \"int\""),
        ("actions.buy_v1.where = \"price > 1\"", "where: nothing ->"),
        ("actions.buy_v1.match.kind = [buy, rent]", "match.kind"),
        ("actions.buy_v1.dedup.key = [user]", "dedup.key"),
        ("timezone = \"Asia/Tokyo\"", "timezone"),
        ("features.spend_v1.aggregate.spend.op = max", "aggregate.spend.op"),
    ];
    changes.shuffle(&mut StdRng::seed_from_u64(1));
    let shop = Shop::new();
    shop.arrive(5, "a", &[buy(1, 5, 1), buy(2, 5, 20)]);
    shop.arrive(6, "a", &[buy(3, 6, 300)]);
    shop.run().await;
    for (change, difference) in changes {
        let before = shop.sql(SPEND).await;
        shop.define(change);
        let refusal = shop.try_run(RunOptions::default()).await.unwrap_err();
        assert!([difference, "features.spend_v1", "--rebuild"].iter().all(|part| refusal.contains(part)), "{refusal}");
        assert_eq!(shop.sql(SPEND).await, before);

        // A range does not leave the other days under the old meaning.
        assert!(shop.run_with(RunOptions { rebuild: true, ..on(6, 6) }).await.succeeded());
        assert_eq!(shop.status("buy_v1").await, "5 built, 6 built", "{change}");
        shop.define("");
        shop.run_with(rebuild()).await;
        assert_eq!(shop.sql(SPEND).await, "5 ann 21, 6 ann 321", "{change}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_data_is_not_published() {
    const CHECKS: &str = r#"
        checks.prices { table = "actions.buy_v1", constraints = [{ metric = compliance, predicate = "price > 0", equals = 1 }] }
        checks.few { table = "actions.buy_v1", level = warning, constraints = [{ metric = size, min = 100 }] }
        checks.spend { table = "features.spend_v1", constraints = [{ metric = mean, column = spend_2d, max = 1000 }] }"#;
    for seed in 0..3 {
        let (bad, shop) = (StdRng::seed_from_u64(seed).random_range(5..=6), Shop::with(CHECKS));
        (5..=8).for_each(|arrival| shop.arrive(arrival, "a", &[buy(arrival.into(), arrival, 1)]));
        shop.run().await;
        let spend = shop.sql(SPEND).await;

        shop.arrive(bad, "b", &[buy(10, bad, -1)]);
        shop.arrive(8, "b", &[buy(11, 8, 5000)]);
        let report = shop.run_with(RunOptions::default()).await;
        assert_eq!(states(&report.tables, "buy_v1"), format!("{bad} held back, 8 built"));
        assert_eq!(states(&report.tables, "spend_v1"), format!("{bad} blocked, {} blocked, 8 held back", bad + 1));
        assert!(!report.succeeded() && reason(&report, DayState::HeldBack).contains("compliance(price > 0) is 0.5"));
        assert_eq!((shop.sql(BUYS).await.as_str(), shop.sql(SPEND).await), ("5, 6, 7, 8, 11", spend));
        assert!(shop.status("buy_v1").await.contains(&format!("{bad} held back")));
        let failed =
            "SELECT suite, value FROM quality.results WHERE status = 'failed' AND level = 'error' ORDER BY suite";
        assert_eq!(shop.sql(failed).await, "prices 0.5, spend 5002.0");

        shop.arrive(bad, "b", &[buy(10, bad, 1)]);
        shop.arrive(8, "b", &[buy(11, 8, 50)]);
        shop.run().await;
        assert_eq!(shop.sql(BUYS).await, "5, 6, 7, 8, 10, 11");
    }
}
