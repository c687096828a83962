//! Definitions that change while their tables live on.

use icebrew_project::{DayState, RunOptions};

use crate::{BUYS, Shop, buy, reason, rebuild, states};

async fn built_with_a_frozen_day() -> Shop {
    let shop = Shop::new();
    (5..=6).for_each(|arrival| shop.arrive(arrival, "a", &[buy(arrival.into(), arrival, 1)]));
    shop.run().await;
    shop.expire(5, "a");
    shop
}

#[tokio::test]
async fn a_column_that_cannot_change_the_rows_needs_no_new_version() {
    let shop = built_with_a_frozen_day().await;
    for (parser, effect) in [
        ("path = kind, type = string, required = true", "it is required"),
        ("path = \"tags[*]\", type = string", "a row per element"),
        ("path = kind, type = long", "on_error = null"),
    ] {
        shop.define(&format!("parsers.kind_v1 {{ {parser} }}, actions.buy_v1.columns.kind = kind_v1"));
        assert!(shop.try_run(RunOptions::default()).await.unwrap_err().contains(effect));
    }
    shop.define("parsers.kind_v1 { path = kind, type = string }, actions.buy_v1.columns.kind = kind_v1");
    assert_eq!(shop.status("buy_v1").await, "5 frozen, 6 stale");
    shop.run().await;
    assert_eq!(shop.sql("SELECT id, kind FROM actions.buy_v1 ORDER BY id").await, "5 null, 6 buy");
    assert!(shop.run().await.did_nothing());
}

#[tokio::test]
async fn an_added_column_that_turns_out_to_reject_rows_is_held_back() {
    let shop = Shop::with("sources.web.max_rejected = 1");
    shop.arrive(5, "a", &[buy(1, 5, 1).replace('}', ", \"note\": {}}")]);
    shop.run().await;
    shop.define("sources.web.max_rejected = 1, parsers.note_v1 { path = note, type = string }, actions.buy_v1.columns.note = note_v1");
    assert!(reason(&shop.run_with(RunOptions::default()).await, DayState::HeldBack).contains("rejects 1 more rows"));
    assert_eq!(shop.sql(BUYS).await, "1");
}

#[tokio::test]
async fn a_rebuild_never_blanks_a_column_of_a_frozen_day() {
    let shop = built_with_a_frozen_day().await;
    shop.define("parsers.price_v1.type = double");
    assert!(reason(&shop.run_with(rebuild()).await, DayState::HeldBack).contains("would lose the column `price`"));
    assert_eq!(shop.sql("SELECT price FROM actions.buy_v1").await, "1, 1");
    assert!(shop.run_with(RunOptions { allow_loss: true, ..rebuild() }).await.succeeded());
    assert_eq!(shop.sql("SELECT id, price FROM actions.buy_v1").await, "6 1.0");
}

#[tokio::test]
async fn versions_build_side_by_side_from_one_parse_until_one_is_retired() {
    const V2: &str = "actions.buy_v2 = ${actions.buy_v1} { where = \"price > 1\" }\n";
    let shop = Shop::with(V2);
    shop.arrive(5, "a", &[buy(1, 5, 1), buy(2, 5, 2)]);
    assert_eq!(shop.run().await.sources[0].lines.lines, 2);

    shop.define(
        "actions.buy_v2 = ${templates.event} { match.kind = buy, where = \"price > 1\" }
        actions.buy_v1.retired = true, features.spend_v1.retired = true",
    );
    shop.arrive(6, "a", &[buy(3, 6, 3)]);
    assert_eq!(states(&shop.run().await.tables, "buy_v2"), "6 built");
    assert_eq!((shop.sql(BUYS).await, shop.status("buy_v1").await), ("1, 2".into(), "5 retired".into()));
    assert_eq!(shop.sql("SELECT id FROM actions.buy_v2 ORDER BY id").await, "2, 3");
}

#[tokio::test]
async fn spacing_comments_descriptions_and_parser_names_change_nothing() {
    let shop = Shop::with("actions.buy_v1.where = \"price>0\"");
    shop.arrive(5, "a", &[buy(1, 5, 1)]);
    shop.run().await;
    shop.define(
        "actions.buy_v1 { where = \"\"\"price\r\n > 0 -- paid\"\"\", description = Purchases, columns.id = id_v2 }\r\n\
         parsers.id_v2 { type = long, path = id }, features.spend_v1.ttl = 3d",
    );
    assert!(shop.run().await.did_nothing());
}
