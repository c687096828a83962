use icebrew_project::{Lineage, Overview};
use itertools::Itertools;
use serde_json::json;

use crate::{RunOptions, Shop, buy, day};

async fn overview(shop: &Shop) -> Overview {
    shop.open().await.overview(None).await.unwrap()
}

/// What the node reads directly.
fn read_by(overview: &Overview, id: &str) -> String {
    let Lineage { edges, .. } = overview.lineage_of(id).unwrap();
    let read = edges.iter().filter(|(_, to)| *to == id).map(|(from, _)| from.rsplit(':').next().unwrap());
    read.sorted().join(" ")
}

#[tokio::test]
async fn columns_are_traced_through_every_kind_of_query() {
    let cases = [
        ("SELECT user_ AS k, sum(price * 2) AS v FROM buys GROUP BY 1", "price"),
        ("SELECT user_ AS k, count(*) AS v FROM buys GROUP BY 1", "user"),
        ("SELECT user_ AS k, count(id) FILTER (WHERE price > 1) AS v FROM buys GROUP BY 1", "id price"),
        ("SELECT user_ AS k, rank() OVER (ORDER BY price) AS v FROM buys", "price"),
        ("SELECT user_ AS k, id AS v FROM buys UNION ALL SELECT user_, price FROM buys", "id price"),
        ("SELECT a.user_ AS k, b.price AS v FROM buys a JOIN buys b ON a.id = b.id", "price"),
        ("SELECT user_ AS k, (SELECT max(price) FROM buys) AS v FROM buys", "price"),
        ("SELECT user_ AS k, unnest([id, price]) AS v FROM buys", "id price"),
        ("SELECT DISTINCT ON (user_) user_ AS k, price AS v FROM buys ORDER BY user_, id", "price"),
        ("SELECT user_ AS k, max(id) AS v FROM buys GROUP BY ROLLUP (user_)", "id"),
    ];
    for (sql, origins) in cases {
        let sql = json!(format!(r#"WITH buys AS (SELECT "user" AS user_, id, price FROM actions.buy_v1) {sql}"#));
        let shop = Shop::with(&format!(r#"features.f_v1 {{ key = [k], inputs."actions.buy_v1" = 1d, sql = {sql} }}"#));
        let overview = overview(&shop).await;
        assert_eq!(read_by(&overview, "column:features.f_v1:v"), origins, "{sql}");
        assert_eq!(read_by(&overview, "column:features.f_v1:k"), "user", "{sql}");
    }
}

#[tokio::test]
async fn a_change_affects_what_reads_or_filters_on_a_column_and_nothing_else() {
    let shop = Shop::with(
        r#"features.spend_v1.derived.twice = "2 * spend_2d"
           features.big_v1 { key = [id], inputs."actions.buy_v1" = 1d, sql = "SELECT id FROM actions.buy_v1 WHERE price > 9" }
           features.next_v1 { key = [id], inputs."features.big_v1" = 1d, sql = "SELECT id FROM features.big_v1" }"#,
    );
    let overview = overview(&shop).await;
    let affected = |id| overview.lineage_of(id).unwrap().affected.iter().map(|node| &node.name).sorted().join(" ");
    assert_eq!(read_by(&overview, "column:features.spend_v1:twice"), "price");
    assert_eq!(affected("column:actions.buy_v1:price"), "features.big_v1 features.next_v1 features.spend_v1");
    assert_eq!(affected("column:actions.buy_v1:user"), "features.spend_v1");
    assert_eq!(affected("table:features.big_v1"), "features.next_v1");
    assert_eq!(affected("path:user"), "actions.buy_v1 features.big_v1 features.next_v1 features.spend_v1");
}

#[tokio::test]
async fn each_days_lines_add_up_after_late_files_holds_and_upkeep() {
    let shop = Shop::with(
        r#"sources.web.max_rejected = 1
           checks.c { table = actions.buy_v1, constraints = [{ metric = maximum, column = price, max = 100 }] }"#,
    );
    let odd = [r#"{"kind":"wish"}"#, "{", r#"{"kind":"buy","id":"x"}"#, r#"{"kind":"buy","id":"y"}"#].map(String::from);
    shop.arrive(2, "a", &[&[buy(1, 1, 5), buy(2, 2, 5), buy(2, 2, 5)][..], &odd].concat());
    shop.arrive(3, "a", &[buy(3, 3, 500)]);
    shop.run_with(RunOptions::default()).await;
    // This takes event 1 from day 2, which is not parsed again.
    shop.arrive(1, "a", &[buy(1, 1, 5)]);
    shop.run_with(RunOptions::default()).await;
    let project = shop.open().await;
    project.maintain(&[], false, &icebrew_project::Silent).await.unwrap();
    let overview = project.overview(None).await.unwrap();
    let days = json!(project.source_days(&overview, "web", &overview.sources[0].days).await.unwrap());
    let buys = json!({ "table": "actions.buy_v1", "rows": 5, "filtered": 0, "rejected": 2, "erased": 0, "nulled": 0, "duplicates": 2, "written": 1 });
    let expected = json!({
        "day": day(2), "lines": 7, "matched": 5, "unmatched": 1, "malformed": 1, "actions": [buys], "unknown_types": { "wish": 1 },
    });
    assert_eq!(days[1], expected);
    assert_eq!((&days[2]["actions"][0]["rows"], &days[2]["actions"][0]["written"]), (&json!(1), &json!(null)));
    let reasons = project.reject_reasons(&overview, "web", Some(day(2).into())).await.unwrap();
    assert_eq!(
        reasons.iter().map(|it| (it.action.as_deref(), it.count)).collect_vec(),
        [(Some("buy_v1"), 2), (None, 1)]
    );
}
