use icebrew_project::{DayState, RunOptions};

use crate::{Shop, buy, day, reason, states};

fn set(sql: &str) -> String {
    format!("features.own_v1 {{ key = [id], inputs {{ \"actions.buy_v1\" = 1d }}, sql = \"\"\"{sql}\"\"\" }}")
}

#[tokio::test]
async fn an_empty_window_counts_zero_and_an_empty_day_is_built() {
    let shop = Shop::with(
        r#"features.spend_v1.aggregate {
          n { op = count, windows = [1d, 2d] }
          dear { op = count, where = "price > 1", windows = [2d] }
          mean { op = avg, column = price, windows = [1d] }
          least { op = min, column = price, windows = [2d] }
        }"#,
    );
    shop.arrive(5, "a", &[buy(1, 5, 1), buy(2, 5, 4), buy(3, 5, 9).replace("\"ann\"", "null")]);
    (6..=7).for_each(|arrival| shop.arrive(arrival, "a", &["{}".into()]));
    assert_eq!(states(&shop.run().await.tables, "spend_v1"), "5 built, 6 built, 7 built");
    assert_eq!(
        shop.sql("SELECT * FROM features.spend_v1 ORDER BY day").await,
        "ann 2026-01-06T00:00:00Z 2026-01-05 5 2 2 1 2.5 1, ann 2026-01-07T00:00:00Z 2026-01-06 5 0 2 1 null 1"
    );
    assert!(shop.run().await.did_nothing());
}

#[tokio::test]
async fn repeated_or_null_keys_and_overflow_hold_the_day_back() {
    for (more, expected) in [
        (set("SELECT 7 AS id FROM actions.buy_v1"), "id = 7 (rows: 2)"),
        (set("SELECT nullif(id, 1) AS id FROM actions.buy_v1"), "id = null (rows: 1)"),
        (String::new(), "overflows"),
    ] {
        let (shop, price) = (Shop::with(&more), if more.is_empty() { i64::MAX } else { 1 });
        shop.arrive(5, "a", &[buy(1, 5, price), buy(2, 5, price)]);
        let reason = reason(&shop.run_with(RunOptions::default()).await, DayState::HeldBack);
        assert!(reason.contains(expected), "{reason}");
    }
}

#[tokio::test]
async fn a_query_sees_only_its_inputs_and_no_clock() {
    for (sql, expected) in [
        ("SELECT 1 AS id FROM features.spend_v1", "not one of the `inputs`"),
        ("SELECT id FROM actions.buy_v1 WHERE id IN (SELECT id FROM actions.buy_v1 WHERE at < now())", "`now()`"),
        ("SELECT id, arrival_day AS day FROM actions.buy_v1", "adds `day`"),
        ("SELECT id AS idd FROM actions.buy_v1", "did you mean `idd`"),
    ] {
        let error = Shop::with(&set(sql)).try_run(RunOptions::default()).await.unwrap_err();
        assert!(error.starts_with("definitions/more.conf:1: features.own_v1") && error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn days_begin_in_the_projects_zone_and_may_have_23_hours() {
    let query = "SELECT id, at::DATE AS local, DATE '{{ ds }}' AS built_for FROM actions.buy_v1";
    let shop = Shop::with(&format!("timezone = \"America/Chicago\"\n{}", set(query)));
    let times =
        ["03-07 18:19", "03-08T05:59:59Z", "03-08T06:00:00Z", "03-08 13:00", "03-09T04:59:59Z", "03-09T05:00:00Z"];
    let events: Vec<_> = (1..)
        .zip(times)
        .map(|(id, time)| buy(id, 0, 1).replace(&format!("{} 12:00", day(0)), &format!("2026-{time}")))
        .collect();
    // Every day brings all events again.
    (66..=68).for_each(|arrival| shop.arrive(arrival, "a", &events[..if arrival == 66 { 5 } else { 6 }]));
    shop.run().await;
    assert_eq!(shop.sql("SELECT count(*) FROM actions.buy_v1").await, "6");
    let rows = "SELECT id, timestamp FROM features.own_v1 WHERE day = '2026-03-08' AND local = day AND built_for = day ORDER BY id";
    assert_eq!(shop.sql(rows).await, [3, 4, 5].map(|id| format!("{id} 2026-03-09T00:00:00-05:00")).join(", "));
}

#[tokio::test]
async fn a_written_set_is_checked_before_it_is_stored_and_is_an_input_day_by_day() {
    let shop = Shop::with(
        r#"compression = snappy
        features.rate_v1 { key = [id], description = "Rates" }
        checks.rates { table = "features.rate_v1", constraints = [{ metric = size, equals = 2 }] }"#,
    );
    let write = async |rows: &str| {
        let project = shop.open().await;
        let rows = project.sql(&format!("SELECT * FROM (VALUES {rows}) AS t (id, timestamp, rate)")).await.unwrap();
        project.write_features("rate_v1", rows, &Default::default(), None).await.map_err(|error| error.to_string())
    };
    write("(1, '2026-01-05', 1), (2, '2026-01-05', 2), (1, '2026-01-06', 3), (2, '2026-01-06', 4)").await.unwrap();
    assert!(write("(3, '2026-01-05', 9)").await.unwrap_err().contains("check `rates`"));
    assert_eq!(shop.open().await.check(&Default::default()).await.unwrap().results.len(), 2);

    let mean = r#"features.mean_v1 { key = [id], from = "features.rate_v1", aggregate.rate { op = avg, column = rate, windows = [2d] } }"#;
    shop.write("definitions/mean.conf", mean);
    shop.run_with(crate::of("mean_v1")).await;
    assert_eq!(write("(1, '2026-01-06', 5)").await.unwrap().replaced, 1);
    assert_eq!(shop.status("mean_v1").await, "5 built, 6 stale");
    shop.run_with(crate::of("mean_v1")).await;
    assert_eq!(shop.sql("SELECT rate_2d FROM features.mean_v1 ORDER BY day, id").await, "1.0, 2.0, 3.0, 3.0");
    for table in ["rate_v1", "mean_v1"] {
        assert!(shop.sql(&format!("SHOW TBLPROPERTIES features.{table}")).await.contains("codec snappy"));
    }
    assert!(shop.open().await.drop_features("rate_v1", true).await.unwrap_err().to_string().contains("in use"));
}

/// DataFusion 54 takes `x` to decide `y` here.
#[tokio::test(flavor = "multi_thread")]
async fn groups_over_a_join_with_distinct_values_keep_all_of_their_keys() {
    const GROUPS: &str = "SELECT x, y FROM (SELECT DISTINCT column1 AS x FROM VALUES (1), (1))
        JOIN (SELECT column1 AS y FROM VALUES (3), (1), (4), (2)) ON x <= y GROUP BY x, y";
    let shop = Shop::new();
    assert_eq!(shop.sql(&format!("{GROUPS} ORDER BY x, y")).await, "1 1, 1 2, 1 3, 1 4");
    assert_eq!(shop.sql(&format!("SELECT count(*) FROM (SELECT x FROM ({GROUPS}) GROUP BY x, y)")).await, "4");
    assert_eq!(shop.sql(&format!("SELECT DISTINCT x FROM ({GROUPS})")).await, "1");
}
