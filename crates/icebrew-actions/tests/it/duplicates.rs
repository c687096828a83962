//! Both stages, sent through JSON as another process would get them, against the rule written out plainly.

use std::collections::BTreeSet;

use icebrew_actions::{RawFile, Registry, SettleStage, rejects_layout};
use icebrew_core::Day;
use icebrew_table::{Settings, StoredFile, Warehouse, WriteTarget};
use rand::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{Case, lines};

const MIDNIGHT: i64 = 1_767_657_600;

/// Numbered in the order of arrival day, file and line.
struct Event {
    number: usize,
    arrival: i32,
    key: Option<u32>,
    order: Option<u32>,
    second: i64,
}

fn survivors(events: &[Event], within: Option<i64>) -> BTreeSet<usize> {
    let rank = |event: &Event| (event.arrival, event.order.unwrap_or(u32::MAX), event.number);
    let mut by_key: Vec<_> = events.iter().collect();
    by_key.sort_by_key(|event| event.key);
    let are_near = |a: &Event, b: &Event| {
        within.map_or(a.second / 86_400 == b.second / 86_400, |within| (a.second - b.second).abs() <= within)
    };
    let groups = by_key.chunk_by(|a, b| a.key.is_some() && a.key == b.key);
    let kept = groups.flat_map(|group| {
        group.iter().filter(|event| !group.iter().any(|other| rank(other) < rank(event) && are_near(event, other)))
    });
    kept.map(|event| event.number).collect()
}

fn sent<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

async fn check(seed: u64, per_day: usize, within: Option<i64>, memory_limit: usize) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut event = |number| Event {
        number,
        arrival: (number / per_day) as i32,
        key: random.random_ratio(9, 10).then(|| random.random_range(0..per_day as u32 / 4)),
        order: random.random_ratio(2, 3).then(|| random.random_range(0..2)),
        second: MIDNIGHT + random.random_range(-20..20),
    };
    let events: Vec<_> = (0..3 * per_day).map(&mut event).collect();
    let column = |name, value_type| json!({ "path": name, "type": value_type });
    let parsers = json!({
        "number": column("number", "int"), "key": column("key", "string"), "rank": column("order", "int"),
        "at": { "path": "at", "type": "timestamp", "unit": "s" },
    });
    let dedup = json!({ "key": ["key"], "order": ["rank"], "within": within.map(|seconds| format!("{seconds}s")) });
    let case = Case::with(Registry::default(), parsers, json!({ "dedup": dedup, "sort": ["key"] }));

    let folder = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::local(folder.path(), Settings { memory_limit, ..Settings::default() }).unwrap();
    let (engine, definition) = (warehouse.engine(), case.registry.definition("test_v1", case.settings.zone).unwrap());
    let table = warehouse
        .table_for_writing(&"t.rows".parse().unwrap(), &definition.layout(engine, &case.registry).unwrap())
        .await
        .unwrap();
    let rejects = warehouse
        .table_for_writing(&"t.rejects".parse().unwrap(), &rejects_layout(Default::default()).unwrap())
        .await
        .unwrap();
    let (mut earlier, mut published) = (Vec::new(), Vec::new());
    for (arrival, events) in events.chunks(per_day).enumerate() {
        for (file, events) in events.chunks(per_day.div_ceil(3)).enumerate() {
            let line = |event: &Event| {
                format!(
                    "{}\n",
                    json!({ "number": event.number, "key": event.key, "order": event.order, "at": event.second })
                )
            };
            std::fs::write(
                folder.path().join(format!("{arrival}-{file}.jsonl")),
                events.iter().map(line).collect::<String>(),
            )
            .unwrap();
        }
        let day = (Day::from_epoch_days((MIDNIGHT / 86_400) as i32) + arrival as i32).into();
        let mut parse = case
            .stage("test_v1", RawFile::find(engine.storage(), folder.path(), &format!("{arrival}-*")).await.unwrap())
            .unwrap();
        parse.arrival_day = Some(day);
        let mut parsed =
            sent(&parse).run(engine, &case.registry, &WriteTarget::data(&rejects).unwrap(), |_| ()).await.unwrap();

        let settle = SettleStage::new(
            &definition,
            WriteTarget::data(&table).unwrap(),
            format!("{}/aside", warehouse.location()),
            earlier.clone(),
        );
        let settled = sent(&sent(&settle).run(engine, parsed.rows.remove(&(0, day)).unwrap()).await.unwrap());
        assert_eq!(settled.written + settled.duplicates, per_day as u64);
        let files: Vec<_> = settle.table.data_files(&settled.files).unwrap().iter().map(StoredFile::from).collect();
        // Two event days, so more files mean that the rows did not fit in memory.
        assert_eq!(files.len() > 2, memory_limit < 1 << 30);
        earlier.extend(files.iter().chain(&settled.shadowed).chain(&settled.outranked).cloned());
        published.extend(files);
    }
    let batches = engine
        .read_files(table.schema(), published)
        .unwrap()
        .select_columns(&["number"])
        .unwrap()
        .collect()
        .await
        .unwrap();
    let mut numbers: Vec<usize> = batches.iter().flat_map(lines).map(|number| number.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(survivors(&events, within)), "seed {seed}, within {within:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn duplicates_follow_the_rule_across_midnight_and_arrival_days() {
    for seed in 0..8 {
        check(seed, 60, None, 1 << 30).await;
        check(seed, 60, Some(5), 1 << 30).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn spilling_changes_no_row() {
    check(1, 20_000, None, 1 << 20).await;
    check(2, 20_000, Some(5), 1 << 20).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn grouping_in_memory_changes_no_row() {
    // The rows fit in a quarter of this, and not in the sixth that is settled at once.
    check(3, 20_000, None, 3500 << 10).await;
    check(4, 20_000, Some(5), 3500 << 10).await;
}
