use icebrew_actions::{ParserSpec, ValueType};
use icebrew_core::describe;
use icebrew_project::{ActionDraft, ProjectError};
use rand::prelude::*;
use serde_json::json;

use crate::{Shop, buy, day};

fn shop_with_wishes() -> Shop {
    let items = json!([{ "sku": "a" }, { "sku": "b" }]);
    let wish =
        json!({ "kind": "Wish List", "id": 7, "at": format!("{} 12:00", day(1)), "user": "ann", "items": items });
    let shop = Shop::new();
    shop.arrive(1, "a", &[buy(1, 1, 5), wish.to_string()]);
    shop
}

async fn wish_draft(shop: &Shop) -> ActionDraft {
    shop.open().await.attribute_choices("web", Some("Wish List"), None).await.unwrap().draft
}

fn refusal<T: std::fmt::Debug>(outcome: Result<T, ProjectError>) -> String {
    describe(&outcome.unwrap_err())
}

#[tokio::test]
async fn an_action_is_drafted_edited_built_succeeded_and_retired() {
    let shop = shop_with_wishes();
    let project = shop.open().await;
    let choices = project.attribute_choices("web", Some("Wish List"), None).await.unwrap();
    assert_eq!(choices.parsers.iter().map(|known| &known.name).collect::<Vec<_>>(), ["id_v1", "at_v1", "user_v1"]);
    let (parser, found) = choices.attributes.into_iter().find(|(_, found)| found.column == "sku").unwrap();
    let mut draft = choices.draft;
    draft.columns.insert(found.column, parser.clone());
    draft.parsers.insert(parser, found.parser);
    assert!(refusal(project.save(&draft, false).await).contains("`sku` gives a row per element"));
    draft.dedup.as_mut().unwrap().key.push("sku".into());
    assert_eq!(project.preview(&draft, None, 10).await.unwrap().rows.num_rows(), 2);
    assert_eq!(project.save(&draft, false).await.unwrap(), "definitions/wish_list_v1.conf");

    let project = shop.open().await;
    assert_eq!(project.editable("wish_list_v1").await.unwrap(), draft);
    draft.filter = Some("sku = 'b'".into());
    assert!(refusal(project.save(&draft, false).await).contains("already"));
    project.save(&draft, true).await.unwrap();
    shop.run().await;
    assert_eq!(shop.sql("SELECT id, sku FROM actions.wish_list_v1").await, "7 b");

    let project = shop.open().await;
    assert!(refusal(project.save(&draft, true).await).contains("is built"));
    let next = ActionDraft { filter: None, ..project.successor_of("wish_list_v1").unwrap() };
    project.save(&next, false).await.unwrap();
    shop.open().await.retire("wish_list_v1").await.unwrap();
    shop.run().await;
    assert_eq!(shop.sql("SELECT count(*) FROM actions.wish_list_v2").await, "2");
    assert_eq!(shop.status("wish_list_v1").await, "1 retired");
}

#[tokio::test]
async fn nothing_is_written_that_would_break_or_change_what_there_is() {
    let shop = shop_with_wishes();
    let (project, draft) = (shop.open().await, wish_draft(&shop).await);
    let parsers = [("id_v1".to_owned(), ParserSpec::new("other", ValueType::Long))].into();
    for (wrong, why) in [
        (ActionDraft { name: "../up_v1".into(), ..draft.clone() }, "../up_v1"),
        (ActionDraft { name: "buy_v1".into(), ..draft.clone() }, "written by hand"),
        (ActionDraft { parsers, ..draft.clone() }, "parser `id_v1` already"),
        (ActionDraft { source: "wbe".into(), ..draft.clone() }, "did you mean `web`"),
        (ActionDraft { filter: Some("prize > 1".into()), ..draft.clone() }, "prize"),
        (ActionDraft { filter: Some("id IN (SELECT 1 FROM 'icebrew.conf')".into()), ..draft.clone() }, "not found"),
        (ActionDraft { filter: Some("REPEAT ('x', 2000000000) = ''".into()), ..draft.clone() }, "cannot use"),
    ] {
        let refused = refusal(project.save(&wrong, true).await);
        assert!(refused.contains(why), "{refused}");
    }
    assert!(refusal(project.retire("buy_v1").await).contains("retire this set too"));
    assert_eq!(std::fs::read_dir(shop.0.path().join("definitions")).unwrap().count(), 1);
}

#[tokio::test]
async fn any_text_in_a_draft_is_saved_as_that_text() {
    let pieces = [
        "${PATH}",
        "${?HOME}",
        "\"",
        "\"\"\"",
        "\n",
        "\r",
        "\\",
        "include \"x\"",
        "}",
        "#",
        "//",
        "a.b",
        "null",
        "true",
        "007",
        "1.50",
        "é\u{2028}",
        " ",
        "on",
        "\u{0}",
        "\t",
    ];
    let shop = shop_with_wishes();
    let start = wish_draft(&shop).await;
    for seed in 0..60 {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut text =
            || -> String { (0..random.random_range(1..4)).map(|_| *pieces.choose(&mut random).unwrap()).collect() };
        let mut draft = ActionDraft { description: Some(text()), owner: Some(text()), ..start.clone() };
        draft.matches.insert(format!("[{}]", json!(text())), vec![text().as_str().into()]);
        shop.open().await.save(&draft, true).await.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(shop.open().await.editable(&draft.name).await.unwrap(), draft, "seed {seed}");
    }
}
