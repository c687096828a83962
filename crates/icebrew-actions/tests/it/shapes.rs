use icebrew_actions::Registry;
use serde_json::{Value, json};

use crate::Case;

const ORDERS: &str = r#""orders": [
    {"id": 1, "kind": "gift", "items": [{"sku": "a", "n": 1}, {"sku": "b", "n": 2}]},
    {"id": 2, "kind": "own", "items": []},
    {"id": 3, "kind": "own", "items": [{"sku": "c", "n": 2}]}]"#;

fn parser(path: &str, value_type: &str) -> Value {
    json!({ "path": path, "type": value_type })
}

async fn read_orders(parsers: Value, action: Value) -> Vec<String> {
    Case::with(Registry::default(), parsers, action).read(&[&ORDERS.replace('\n', " ")]).await
}

#[tokio::test]
async fn arrays_within_arrays_give_a_row_per_inner_element() {
    let parsers = json!({ "id": parser("orders[*].id", "int"), "sku": parser("$.orders[*].items[*].sku", "string") });
    assert_eq!(read_orders(parsers.clone(), json!({})).await, ["1 a", "1 b", "3 c"]);
    assert_eq!(read_orders(parsers.clone(), json!({ "match": { "orders[*].kind": "own" } })).await, ["3 c"]);
    assert_eq!(read_orders(parsers, json!({ "match": { "orders[*].items[*].n": [2, 5] } })).await, ["1 b", "3 c"]);
}

#[tokio::test]
async fn a_list_gathers_within_the_rows_element() {
    let skus = parser("orders[*].items[*].sku", "list<string>");
    assert_eq!(read_orders(json!({ "skus": skus }), json!({})).await, ["[a, b, c]"]);
    assert_eq!(
        read_orders(json!({ "id": parser("orders[*].id", "int"), "skus": skus }), json!({})).await,
        ["1 [a, b]", "2 []", "3 [c]"]
    );
    assert_eq!(
        read_orders(json!({ "skus": skus }), json!({ "match": { "orders[*].items[*].n": 2 } })).await,
        ["[b, c]"]
    );
}

#[tokio::test]
async fn a_match_in_an_array_that_gives_no_rows_does_not_repeat_the_event() {
    let last = json!({ "id": parser("orders[-1]['id']", "int") });
    assert_eq!(read_orders(last.clone(), json!({ "match": { "orders[*].kind": "own" } })).await, ["3"]);
    // Both must hold for one element.
    assert!(read_orders(last, json!({ "match": { "orders[*].kind": "own", "orders[*].id": 1 } })).await.is_empty());
}

#[tokio::test]
async fn a_filter_takes_the_first_match() {
    let parsers = json!({
        "own": parser("orders[?@.kind=='own'].id", "int"),
        "third": parser("orders[?(@.id == 3.0)].items[0].sku", "string"),
        "none": parser("orders[?@.kind==\"x\"].id", "int"),
    });
    assert_eq!(read_orders(parsers, json!({})).await, ["2 c null"]);
}

#[tokio::test]
async fn paths_lead_into_strings_that_hold_json() {
    let case = Case::new(json!({ "sku": parser("body.items[*].sku", "string"), "n": parser("body.more.n", "int") }));
    let twice = json!({ "items": [{ "sku": "a" }], "more": json!({ "n": 7 }).to_string() }).to_string();
    let read = case
        .read(&[&format!("\"body\": {}", Value::from(twice)), r#""body": "{\"items\": [""#, r#""body": "plain""#])
        .await;
    assert_eq!(read, ["a 7", "line 2: the array lies in a string that is not valid JSON"]);
}

#[tokio::test]
async fn inputs_combine_attributes_of_any_level() {
    let parsers = json!({
        "_id": parser("orders[*].id", "int"),
        "_n": parser("orders[*].items[*].n", "int"),
        "product": { "inputs": { "a": "id_v1", "b": "n_v1" }, "sql": "a * b" },
    });
    assert_eq!(read_orders(parsers, json!({ "where": "product > 1" })).await, ["2", "6"]);
}

#[tokio::test]
async fn definitions_that_cannot_be_right_are_refused() {
    for (parsers, expected) in [
        (json!({ "a": parser("a[*]", "int"), "b": parser("b[*]", "int") }), "two different arrays"),
        (json!({ "a": { "inputs": { "a": "a_v1" }, "sql": "a" } }), "is its own input"),
        (json!({ "a": { "path": "a", "type": "int", "sql": "value * random()" } }), "`random()` gives another result"),
        (json!({ "arrival_day": parser("a", "date") }), "adds the column `arrival_day` itself"),
    ] {
        let error = read_orders(parsers, json!({})).await.concat();
        assert!(error.contains(expected), "{error}");
    }
    for path in ["a..b", "a[1:2]", "a[?@.b>1]", "a['b", "[*].a", ""] {
        assert!(
            Registry::default().declare_parser("a_v1", serde_json::from_value(parser(path, "int")).unwrap()).is_err(),
            "{path}"
        );
    }
}
