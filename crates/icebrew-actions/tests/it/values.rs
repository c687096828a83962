use serde_json::{Value, json};

use crate::Case;

/// Each case is a JSON value and what it becomes. `!` stands for a rejected row.
async fn check(mut parser: Value, zone: &str, cases: &[(&str, &str)]) {
    parser["path"] = "v".into();
    let case = Case::new(json!({ "v": parser })).in_zone(zone);
    for (value, expected) in cases {
        let read = case.read(&[&format!("\"v\": {value}")]).await.concat();
        assert_eq!(
            if read.starts_with("line 1: v") { "!" } else { &read },
            *expected,
            "{value} by {parser} gave {read}"
        );
    }
}

async fn check_type(value_type: &str, cases: &[(&str, &str)]) {
    check(json!({ "type": value_type }), "UTC", cases).await;
}

#[tokio::test]
async fn numbers_are_exact_or_rejected() {
    check_type(
        "long",
        &[("\" 12\"", "12"), ("12.0", "12"), ("1.2e1", "12"), ("-0", "0"), ("0e999999", "0"), ("null", "null")],
    )
    .await;
    check_type("long", &[("9223372036854775807", "9223372036854775807"), ("9007199254740993.0", "9007199254740993")])
        .await;
    check_type(
        "long",
        &["12.5", "9223372036854775808", "1e999999999", "\"\"", "\"1,5\"", "true", "[1]"].map(|value| (value, "!")),
    )
    .await;
    check_type("int", &[("-2147483648", "-2147483648"), ("2147483648", "!")]).await;
    check_type(
        "double",
        &[("0.1", "0.1"), ("\"1e3\"", "1000.0"), ("9007199254740993", "!"), ("1e-999", "!"), ("\"NaN\"", "!")],
    )
    .await;
    check_type("decimal(4,2)", &[("\"-1.5\"", "-1.50"), ("99.990", "99.99"), ("100", "!"), ("0.001", "!")]).await;
}

#[tokio::test]
async fn text_keeps_every_digit_and_takes_half_an_emoji() {
    check_type(
        "string",
        &[("18446744073709551617", "18446744073709551617"), ("1.10", "1.10"), ("false", "false"), ("{}", "!")],
    )
    .await;
    check_type("string", &[(r#""\ud83d!""#, "\u{fffd}!"), (r#""\ud83d\ude00""#, "😀"), (r#""a", "v": "b""#, "b")])
        .await;
    check_type("json", &[(r#"{"a": [1.10, "x"]}"#, r#"{"a":[1.10,"x"]}"#), ("\"x\"", "\"x\"")]).await;
    check_type("boolean", &[("\"TRUE\"", "true"), ("0", "false"), ("\"yes\"", "!"), ("2", "!")]).await;
    check_type(
        "list<long>",
        &[("[1, \"2\", null]", "[1, 2, null]"), ("[]", "[]"), ("\"[3]\"", "[3]"), ("[1.5]", "!"), ("1", "!")],
    )
    .await;
    check_type("list<list<string>>", &[("[[\"a\"], []]", "[[a], []]")]).await;
}

#[tokio::test]
async fn times_without_a_zone_are_in_the_projects() {
    let cases = [
        ("\"2026-07-01T10:00:00.123456789Z\"", "2026-07-01T12:00:00.123456+02:00"),
        ("\"2026-07-01 10:00\"", "2026-07-01T10:00:00+02:00"),
        ("\"2026-07-01 10:00:00 UTC\"", "2026-07-01T12:00:00+02:00"),
        ("\"2026-07-01T10:00:00+0300\"", "2026-07-01T09:00:00+02:00"),
        ("\"2026-01-01\"", "2026-01-01T00:00:00+01:00"),
        ("\"2026-10-25 02:30:00\"", "2026-10-25T02:30:00+02:00"),
        ("\"2026-03-29 02:30:00\"", "!"),
        ("\"01/02/2026\"", "!"),
        ("1767614400", "!"),
    ];
    check(json!({ "type": "timestamp" }), "Europe/Berlin", &cases).await;
    check(
        json!({ "type": "timestamp", "unit": "s" }),
        "UTC",
        &[("\"1.5\"", "1970-01-01T00:00:01.500Z"), ("1767614400000", "!")],
    )
    .await;
    check(
        json!({ "type": "timestamp", "unit": "ns" }),
        "UTC",
        &[("1767614400000001999", "2026-01-05T12:00:00.000001Z")],
    )
    .await;
    let cases = [("\"05.01.2026 13:00\"", "2026-01-05T13:00:00+09:00"), ("\"05.01.26 13:00\"", "!")];
    check(json!({ "type": "timestamp", "format": "%d.%m.%Y %H:%M" }), "Asia/Tokyo", &cases).await;
    check(json!({ "type": "date", "format": "%Y%m%d" }), "UTC", &[("20260105", "2026-01-05"), ("20260230", "!")]).await;
    check_type("date", &[("\"2026-01-05\"", "2026-01-05"), ("\"2026-01-05T23:00:00Z\"", "!")]).await;
}

#[tokio::test]
async fn an_sql_error_costs_only_its_own_row() {
    let parser = |on_error| json!({ "v": { "path": "v", "type": "long", "sql": "coalesce(12 / value, -1)", "on_error": on_error } });
    let events = ["\"v\": 4", "\"v\": 0", "\"w\": 1", "\"v\": 6"];
    assert_eq!(Case::new(parser("reject")).read(&events).await, ["3", "-1", "2", "line 2: v: Divide by zero error"]);
    assert_eq!(Case::new(parser("null")).read(&events).await, ["3", "null", "-1", "2"]);
}

#[tokio::test]
async fn an_event_time_that_is_null_or_in_the_wrong_unit_rejects_its_row() {
    let case = Case::new(
        json!({ "at": { "path": "at", "type": "timestamp", "unit": "ms" }, "n": { "path": "n", "type": "int" } }),
    );
    assert_eq!(
        case.read_file("events.jsonl", b"{\"at\": 1767614400000, \"n\": 1}\n{\"at\": 1767614400}\n{}").await,
        [
            "1",
            "line 2: at is on 1970-01-21, which is not in the years 1971 to 2199; is its `unit` right?",
            "line 3: at is null, and is the event's time"
        ]
    );
}
