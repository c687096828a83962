//! The fast parser against a plain serde_json reading of the same lines.

use arrow::array::AsArray;
use icebrew_actions::Registry;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::Case;

/// Each path, and the same as a JSON pointer from the event or from the element of `b[*]`.
const PATHS: [(&str, &str); 6] =
    [("a", "/a"), ("a.b", "/a/b"), ("c[1].a", "/c/1/a"), ("c.c.c", "/c/c/c"), ("b[*]", ""), ("b[*].a[0]", "/a/0")];

/// JSON text with odd spacing, escapes and repeated keys, which a serialiser would never write.
fn json_text() -> impl Strategy<Value = String> {
    let scalar = prop_oneof![
        "null|true|false|-?(0|[1-9][0-9]{0,17})(\\.[0-9]{1,5})?([eE][+-]?[0-9])?",
        r#""(x|é|😀| |\\n|\\"|\\\\|\\/|\\u00e9|\\ud83d\\ude00){0,40}""#,
    ];
    scalar.prop_recursive(4, 40, 5, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(|values| format!("[{}]", values.join(" ,\t"))),
            members(inner).prop_map(|members| format!("{{{members} }}"))
        ]
    })
}

fn members(value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let member = (r"a|b|c|\\u0061", value).prop_map(|(key, value)| format!("\"{key}\": {value}"));
    prop::collection::vec(member, 1..5).prop_map(|members| members.join(","))
}

/// One line in five has a character put in or taken out.
fn line() -> impl Strategy<Value = String> {
    (members(json_text()), 0..10, any::<prop::sample::Index>(), r#"[\]\[{}",:.0-]"#).prop_map(
        |(members, luck, place, extra)| {
            let mut chars: Vec<_> = members.chars().collect();
            let place = place.index(chars.len());
            match luck {
                0 if !members.contains("ud83d") => drop(chars.splice(place..=place, [])),
                1 if !members.contains("ud83d") => drop(chars.splice(place..place, extra.chars())),
                _ => {}
            }
            format!("{{\"at\": \"2026-01-05\", {}}}", String::from_iter(chars))
        },
    )
}

fn plain_rows(event: &Value) -> Vec<Vec<Value>> {
    let elements: Vec<_> = match &event["b"] {
        Value::Array(elements) => elements.iter().collect(),
        Value::Object(members) => members.values().collect(),
        _ => Vec::new(),
    };
    let cell = |element: &Value, (path, pointer): (&str, &str)| {
        if path.contains('*') { element } else { event }.pointer(pointer).cloned().unwrap_or_default()
    };
    elements.into_iter().map(|element| PATHS.map(|path| cell(element, path)).to_vec()).collect()
}

#[test]
fn the_fast_parser_equals_serde_json() {
    let parsers = PATHS
        .iter()
        .enumerate()
        .map(|(number, (path, _))| (format!("c{number}"), json!({ "path": path, "type": "json" })));
    let case = Case::with(Registry::default(), parsers.collect(), json!({}));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let config = ProptestConfig {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let check = |mut lines: Vec<String>| {
        lines.insert(0, "{\"at\": \"2026-01-05\"}".to_owned());
        let preview = runtime.block_on(case.preview("test_v1", "a.jsonl", lines.join("\n").as_bytes())).unwrap();
        let events: Vec<_> = lines.iter().map(|line| serde_json::from_str::<Value>(line).ok()).collect();
        let malformed: Vec<_> = (1..).zip(&events).filter(|(_, event)| event.is_none()).map(|(line, _)| line).collect();
        prop_assert_eq!(preview.rejects.iter().map(|(_, reject)| reject.line).collect::<Vec<_>>(), malformed);

        let cell = |row, column| {
            preview
                .rows
                .column(column)
                .as_string::<i32>()
                .iter()
                .nth(row)
                .flatten()
                .map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
        };
        let rows: Vec<Vec<_>> = (0..preview.rows.num_rows())
            .map(|row| (0..PATHS.len()).map(|column| cell(row, column)).collect())
            .collect();
        prop_assert_eq!(rows, events.iter().flatten().flat_map(plain_rows).collect::<Vec<_>>());
        Ok(())
    };
    TestRunner::new(config).run(&prop::collection::vec(line(), 100), check).unwrap();
}
