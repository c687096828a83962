use serde_json::json;

use crate::{Shop, day, states};

async fn inferred(files: &[(String, Vec<serde_json::Value>)]) -> Shop {
    let shop = Shop::new();
    for (name, events) in files {
        shop.write(name, &events.iter().map(|event| format!("{event}\n")).collect::<String>());
    }
    let draft = icebrew_project::infer(&[shop.0.path().join("raw")]).await.unwrap();
    shop.write("icebrew.conf", &draft);
    shop
}

#[tokio::test]
async fn a_draft_finds_the_day_type_time_and_id_and_runs() {
    let event = |id: i32, on: i32| {
        json!({
            "messageId": format!("m{id}"), "page": { "type": "home" }, "Event Name": if id % 2 == 0 { "Added To ${Cart}" } else { "123" },
            "ts": (i64::from(day(on).epoch_days()) * 86_400 + i64::from(id)) * 1000, "signed_up_at": 1_500_000_000,
            "price": if id == 2 { json!(1.5) } else { json!(1) }, "code": if id == 2 { json!("x") } else { json!(1) },
            "tags": ["a"], "items": [{ "sku": 1 }], "body": json!({ "a.b": true }).to_string(),
        })
    };
    let file =
        |on, ids: &[i32]| (format!("raw/dt={}/part-{on}.json", day(on)), ids.iter().map(|&id| event(id, on)).collect());
    let shop = inferred(&[file(5, &[1, 2, 2, 3]), file(6, &[4, 5])]).await;
    assert_eq!(states(&shop.run().await.tables, "x123_v1"), "5 built, 6 built");
    let columns = "message_id, event_time, price, code, tags, items, body_a_b";
    assert_eq!(
        shop.sql(&format!("SELECT {columns} FROM actions.added_to_cart_v1 WHERE arrival_day = '2026-01-05'")).await,
        r#"m2 2026-01-05T00:00:02Z 1.5 x [a] [{"sku":1}] true"#
    );
    assert_eq!(shop.open().await.parsers().unwrap()[0].used_by.len(), 2);
}

#[tokio::test]
async fn an_id_that_different_events_share_is_not_used_to_drop_them() {
    let events = [1, 2, 3, 3]
        .iter()
        .zip(10..)
        .map(|(id, minute)| json!({ "id": id, "time": format!("2026-01-05 12:{minute}") }));
    let shop = inferred(&[("raw/events [1].jsonl".into(), events.collect())]).await;
    shop.run().await;
    assert_eq!(shop.sql("SELECT count(*) FROM actions.event_v1").await, "4");
}
