//! Sessions, identity and attribution, against plain SQL that is written another way.

use rand::prelude::*;
use serde_json::json;

use crate::{Shop, day};

const SETS: &str = r#"
    parsers.device_v1 { path = device, type = string }
    templates.event.columns.device = device_v1
    actions.view_v1 = ${templates.event} { match.kind = view }
    features.sessions_v1 { key = [device, started_at], sessions { of = [actions.view_v1, actions.buy_v1], gap = 30m, window = 2d } }
    features.identity_v1 { key = [device], identity { of = [actions.view_v1, actions.buy_v1], user = user, window = all } }
    features.touch_v1 {
      key = [id]
      last_touch { of = actions.buy_v1, touch = actions.view_v1, on = [device], within = 1h, columns = [id], window = 2d }
    }
"#;

#[tokio::test(flavor = "multi_thread")]
async fn each_day_equals_plain_sql_over_what_had_arrived() {
    let (mut random, shop) = (StdRng::seed_from_u64(0), Shop::with(SETS));
    for arrival in 5..9 {
        let event = |id| {
            let time =
                ["00:00", "00:10", "00:30", "01:00", "01:31", "23:00", "23:30", "23:45"].choose(&mut random).unwrap();
            json!({
                "kind": *["view", "buy"].choose(&mut random).unwrap(), "id": arrival * 100 + id,
                "at": format!("{} {time}", day(arrival - [0, 0, 1, 2].choose(&mut random).unwrap())),
                "device": *[Some("x"), Some("y"), Some("z"), None].choose(&mut random).unwrap(),
                "user": *[Some("ann"), Some("bo"), None, None].choose(&mut random).unwrap(),
            })
            .to_string()
        };
        shop.arrive(arrival, "a", &(0..40).map(event).collect::<Vec<_>>());
        shop.run().await;
    }
    for today in 5..9 {
        let (start, today) = (day(today - 1), day(today));
        let known = |kind| format!("SELECT *, '{kind}' AS kind FROM actions.{kind}_v1 WHERE arrival_day <= '{today}'");
        let with = format!("WITH events AS ({} UNION ALL {})", known("view"), known("buy"));
        let comparisons = [
            (
                "device, started_at, ended_at, view_v1, buy_v1 FROM features.sessions_v1",
                format!(
                    "{with}, starts AS (
                       SELECT DISTINCT device, at FROM events e WHERE device IS NOT NULL AND NOT EXISTS (
                         SELECT 1 FROM events p WHERE p.device = e.device AND p.at < e.at AND p.at >= e.at - INTERVAL '30 minutes')),
                     placed AS (
                       SELECT e.device, e.at, kind, max(s.at) AS began FROM events e JOIN starts s ON s.device = e.device AND s.at <= e.at
                       GROUP BY id, 1, 2, 3)
                     SELECT device, began, max(at), count(*) FILTER (WHERE kind = 'view'), count(*) FILTER (WHERE kind = 'buy')
                     FROM placed WHERE began >= '{start}' GROUP BY 1, 2"
                ),
            ),
            (
                r#"device, "user", users FROM features.identity_v1"#,
                format!(
                    r#"{with} SELECT device, last_value("user" ORDER BY at, "user"), count(DISTINCT "user") FROM events
                       WHERE device IS NOT NULL AND "user" IS NOT NULL GROUP BY 1"#
                ),
            ),
            (
                "id, touch_id, touched_at FROM features.touch_v1",
                format!(
                    "{with} SELECT b.id, last_value(v.id ORDER BY v.at, v.id), max(v.at) FROM events b LEFT JOIN events v
                       ON v.kind = 'view' AND v.device = b.device AND v.at <= b.at AND v.at >= b.at - INTERVAL '1 hour'
                     WHERE b.kind = 'buy' AND b.at >= '{start}' GROUP BY 1"
                ),
            ),
        ];
        for (stored, plain) in comparisons {
            let rows = shop.sql(&format!("SELECT {stored} WHERE day = '{today}' ORDER BY 1, 2")).await;
            assert!(rows.contains(", "));
            assert_eq!(rows, shop.sql(&format!("{plain} ORDER BY 1, 2")).await, "{stored} on {today}");
        }
    }
}

/// snowplow PR 49 and dbt-snowplow-utils PR 145.
#[tokio::test(flavor = "multi_thread")]
async fn late_events_update_one_session_across_midnight_as_a_rebuild_does() {
    const SESSIONS: &str = "SELECT date_part('day', day), started_at, view_v1 FROM features.sessions_v1 ORDER BY 1, 2";
    let shop = Shop::with(&format!("{SETS}\nfeatures.sessions_v1.sessions.window = 3d"));
    let view = |id, at: &str| json!({ "kind": "view", "id": id, "at": at, "device": "x" }).to_string();
    let days = [
        vec![view(1, "2026-01-05 23:40")],
        vec![view(2, "2026-01-06 00:30")],
        vec![view(3, "2026-01-06 00:05"), view(4, "2026-01-05 23:20")],
    ];
    for (arrival, lines) in (5..).zip(days) {
        shop.arrive(arrival, "a", &lines);
        shop.run().await;
    }
    let expected =
        "5 2026-01-05T23:40:00Z 1, 6 2026-01-05T23:40:00Z 1, 6 2026-01-06T00:30:00Z 1, 7 2026-01-05T23:20:00Z 4";
    assert_eq!(shop.sql(SESSIONS).await, expected);
    shop.run_with(crate::rebuild()).await;
    assert_eq!(shop.sql(SESSIONS).await, expected);
}
