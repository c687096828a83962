use icebrew_project::RunOptions;

use crate::{BUYS, Shop, buy};

#[tokio::test]
async fn mistakes_name_their_file_key_and_remedy() {
    for (more, expected) in [
        (
            "\nactions.buy_v1.colums.a = b",
            "definitions/more.conf:2: actions.buy_v1.colums: unknown key `colums`; did you mean `columns`?",
        ),
        ("sorces {}", "definitions/more.conf:1: sorces: unknown key `sorces`; did you mean `sources`?"),
        ("parsers.id_v1.type = lng", "did you mean `long`?"),
        ("parsers.at_v1.unit = millis", "`millis` is not one of s, ms, us, ns"),
        ("parsers.id { path = id, type = long }", "name it `id_v1`"),
        ("actions.buy_v1.columns.id = id_v2", "there is no parser `id_v2`; did you mean `id_v1`?"),
        ("actions.buy_v1.source = wbe", "did you mean `web`?"),
        ("actions.buy_v1.sort = [usr]", "`sort` names `usr`"),
        ("actions.buy_v1.time = id", "is not a timestamp"),
        ("actions.buy_v1.where = \"price > 1 id > 2\"", "in `where`"),
        ("actions.buy_v1.retired = true", "its input `actions.buy_v1` is retired"),
        ("sources.web.path = s3://bucket/raw", "in quotes"),
        ("timezone = \"Europe/Berln\"", "did you mean `Europe/Berlin`?"),
        ("sources.db.postgres { connection = db, query = \"SELECT '{{ds}}'\" }", "`query` takes no {{ ds }}"),
        ("memory_limit = 512", "is not a size of at least"),
        ("features.spend_v1.from = \"features.spend_v1\"", "cycle"),
        ("features.spend_v1.aggregate.spend.windows = [12s]", "write whole days"),
        (
            "checks.a { table = \"actions.by_v1\", constraints = [{ metric = size, min = 1 }] }",
            "did you mean `actions.buy_v1`?",
        ),
        (
            "checks.a { table = \"actions.buy_v1\", constraints = [{ metric = size }] }",
            "needs `min`, `max`, `equals` or `anomaly`",
        ),
        ("name = ${NO_SUCH_VARIABLE}", "NO_SUCH_VARIABLE"),
        ("\n\nname = [", "definitions/more.conf:3:"),
        (&format!("templates.a = {}", "[".repeat(100_000)), "nests over 64 deep"),
    ] {
        let error = Shop::with(more).try_run(RunOptions::default()).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_later_key_adds_to_a_definition_made_from_a_template() {
    for more in [
        "actions.buy_v1.match.user = 007",
        "{ actions { \"buy_v1\" { match { user : \"007\" } } } }",
        "templates.who = 007\nactions.buy_v1 = { match.user = ${templates.who} }\nactions.buy_v1.sort += id",
        "actions.buy_v1.match.user = 7, templates.who = 1, actions.buy_v1.match.user = ${templates.who}, templates.who = 007",
        "actions.buy_v1.match.user = 1\nactions { buy_v1.match.user = 7 }\nactions.buy_v1.match.user = 007",
        "actions.buy_v1.match.user = 7\nactions { buy_v1.match.user = 007 }",
        "templates { m = ${templates.late}, u.user = 007, late = ${templates.u}, late.kind = buy }\nactions.buy_v1.match = ${templates.m}",
        "templates.a.m.user = 007\ntemplates.b.kind = buy\ntemplates.a.m = ${templates.b}\nactions.buy_v1.match = ${templates.a.m}",
    ] {
        let shop = Shop::with(more);
        shop.arrive(
            5,
            "a",
            &[buy(1, 5, 1).replace("ann", "007"), buy(2, 5, 1).replace("ann", "7"), buy(3, 5, 1).replace("buy", "x")],
        );
        shop.run().await;
        assert_eq!(shop.sql(BUYS).await, "1", "{more}");
    }
}

#[tokio::test]
async fn the_logs_of_tasks_mask_the_logins_of_the_catalog_and_of_kafka() {
    let shop = Shop::with(
        r#"catalog { url = "http://catalog.invalid", oauth2 { client_id = me, client_secret = first }, headers.key = second }
        sources.live.kafka { brokers = "kafka.invalid", topic = a, sasl { mechanism = PLAIN, username = me, password = third } }"#,
    );
    let local = icebrew_table::Warehouse::local(shop.0.path(), Default::default()).unwrap();
    let secrets = std::sync::Arc::new(shop.open().await.with_warehouse(local)).pipeline().await.unwrap().secrets;
    for secret in ["first", "second", "third"] {
        assert!(secrets.contains(&secret.into()), "{secret}");
    }
}
