//! Declared aggregates equal the plain SQL, however the days are built.

use icebrew_features::{AggregateSpec, FeatureSetSpec, Op, Window};
use icebrew_table::Settings;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{Fixture, day, keyed, sorted_lines};

const DAYS: i32 = 7;
const CREATE: &str = "CREATE TABLE raw.events (id STRING, part INT, at TIMESTAMP, arrival_day DATE, n BIGINT, x DOUBLE, d DECIMAL(6, 2), tag STRING)
    PARTITIONED BY (arrival_day, days(at))";

/// Each aggregate, with the SQL for it. `#` stands for the filter of its window.
fn aggregates() -> Vec<(AggregateSpec, &'static str)> {
    let of = |op, column| AggregateSpec::new(op, Some(column), [Window::Days(1), Window::Days(3)]);
    let k = |op, column| AggregateSpec { k: Some(2), ..of(op, column) };
    vec![
        (
            AggregateSpec { column: None, windows: vec![Window::Days(1), Window::Days(4)], ..of(Op::Count, "") },
            "count(*) FILTER (WHERE #)",
        ),
        (
            AggregateSpec { filter: Some("n > 0".into()), ..of(Op::Count, "tag") },
            "count(tag) FILTER (WHERE # AND n > 0)",
        ),
        (of(Op::Sum, "n"), "sum(n) FILTER (WHERE #)"),
        (of(Op::Sum, "x"), "sum(x) FILTER (WHERE #)"),
        (of(Op::Sum, "d"), "sum(d) FILTER (WHERE #)"),
        (of(Op::Avg, "n"), "avg(n) FILTER (WHERE #)"),
        (of(Op::Avg, "d"), "avg(d) FILTER (WHERE #)"),
        (of(Op::Min, "x"), "min(x) FILTER (WHERE #)"),
        (of(Op::Min, "tag"), "min(tag) FILTER (WHERE #)"),
        (of(Op::Max, "d"), "max(d) FILTER (WHERE #)"),
        (of(Op::Max, "at"), "max(at) FILTER (WHERE #)"),
        (of(Op::Stddev, "x"), "stddev(CASE WHEN # THEN x END)"),
        (of(Op::CountDistinct, "tag"), "count(DISTINCT CASE WHEN # THEN tag END)"),
        (of(Op::ApproxCountDistinct, "n"), "count(DISTINCT CASE WHEN # THEN n END)"),
        (of(Op::First, "tag"), "(array_agg(tag ORDER BY at DESC, tag DESC) FILTER (WHERE # AND tag IS NOT NULL))[-1]"),
        (of(Op::Last, "tag"), "(array_agg(tag ORDER BY at DESC, tag DESC) FILTER (WHERE # AND tag IS NOT NULL))[1]"),
        (
            k(Op::LastK, "tag"),
            "array_slice(array_agg(tag ORDER BY at DESC, tag DESC) FILTER (WHERE # AND tag IS NOT NULL), 1, 2)",
        ),
        (
            AggregateSpec { quantile: Some(0.25), ..of(Op::Quantile, "x") },
            "percentile_cont(CASE WHEN # THEN x END, 0.25)",
        ),
        (
            AggregateSpec { column: None, ..of(Op::TimeSinceLast, "") },
            "date_part('epoch', min(known)) - date_part('epoch', max(at) FILTER (WHERE #))",
        ),
    ]
}

fn spec(aggregates: impl IntoIterator<Item = AggregateSpec>, key: &[&str]) -> FeatureSetSpec {
    let aggregate =
        aggregates.into_iter().enumerate().map(|(number, aggregate)| (format!("a{number}"), aggregate)).collect();
    FeatureSetSpec { from: Some("raw.events".parse().unwrap()), aggregate, ..keyed(key) }
}

async fn arrive(fixture: &Fixture, random: &mut StdRng, arrival: i32) {
    let mut event = |_| {
        let (id, part, n) = (random.random_range(0..9), random.random_range(0..2), random.random_range(-4..5));
        let at = format!(
            "'{} {:02}:00:00'",
            day(arrival + [0, 0, 0, -1, -3, 1][random.random_range(0..6)]),
            [0, 12, 23][random.random_range(0..3)]
        );
        let values = [
            format!("'u{id}'"),
            part.to_string(),
            n.to_string(),
            format!("{}", f64::from(n) / 4.0),
            format!("{n}.35"),
            format!("'t{}'", id * n % 4),
        ];
        let [id, part, n, x, d, tag] =
            values.map(|value| if random.random_bool(0.1) { "NULL".to_owned() } else { value });
        format!("({id}, {part}, {at}, '{}', {n}, {x}, {d}, {tag})", day(arrival))
    };
    fixture.sql(&format!("INSERT INTO raw.events VALUES {}", (0..25).map(&mut event).join(", "))).await;
}

/// Floats are compared to nine places.
fn rounded(lines: Vec<String>) -> Vec<String> {
    let cell = |cell: &str| cell.parse::<f64>().map_or(cell.to_owned(), |number| format!("{:.9}", number + 0.0));
    lines.iter().map(|line| line.split(',').map(cell).join(",")).collect()
}

#[tokio::test]
async fn daily_runs_and_backfills_equal_the_plain_sql() {
    for (seed, zone, memory_limit) in
        [(1, "UTC", 1 << 30), (2, "America/New_York", 1 << 30), (3, "Asia/Kolkata", 64 << 10)]
    {
        let settings = Settings { zone: zone.parse().unwrap(), ..Settings::default() };
        let (fixture, mut random) = (Fixture::with(settings), StdRng::seed_from_u64(seed));
        let warehouse =
            icebrew_table::Warehouse::local(fixture.folder.path(), Settings { memory_limit, ..settings }).unwrap();
        let builder = Fixture { warehouse, ..Fixture::new() };
        let (set, all) = (
            spec(aggregates().into_iter().map(|(aggregate, _)| aggregate), &["id", "part"]),
            (0..DAYS).map(day).collect_vec(),
        );
        fixture.sql(CREATE).await;
        for today in 0..DAYS {
            arrive(&fixture, &mut random, today).await;
            builder.build("daily_v1", &set, &[day(today)]).await;
        }
        builder.build("backfill_v1", &set, &all).await;
        let daily = sorted_lines(fixture.sql("SELECT * FROM features.daily_v1").await).await;
        assert_eq!(daily, sorted_lines(fixture.sql("SELECT * FROM features.backfill_v1").await).await);

        // A late file and a deletion, which the stored partial aggregates must not hide.
        arrive(&fixture, &mut random, DAYS - 2).await;
        fixture.sql("DELETE FROM raw.events WHERE n = 2").await;
        builder.build("daily_v1", &set, &all).await;
        for today in [0, 3, DAYS - 1] {
            let since = |window: Window| format!("at >= '{}'::TIMESTAMPTZ", window.first(day(today).into()));
            let columns = aggregates().into_iter().flat_map(|(aggregate, sql)| {
                aggregate.windows.into_iter().map(|window| sql.replace('#', &since(window)))
            });
            let plain = format!(
                "SELECT id, part, {} FROM (SELECT *, '{}'::TIMESTAMPTZ AS known FROM raw.events)
                WHERE {} AND at < known AND arrival_day <= '{}' AND id IS NOT NULL AND part IS NOT NULL GROUP BY id, part",
                columns.enumerate().map(|(number, sql)| format!("{sql} AS c{number}")).join(", "),
                day(today + 1),
                since(Window::Days(4)),
                day(today),
            );
            let built = fixture
                .sql(&format!("SELECT * EXCEPT (timestamp, day) FROM features.daily_v1 WHERE day = '{}'", day(today)))
                .await;
            let (built, plain) =
                (rounded(sorted_lines(built).await), rounded(sorted_lines(fixture.sql(&plain).await).await));
            assert!(!plain.is_empty() && built.len() == plain.len());
            built.iter().zip(&plain).for_each(|(built, plain)| assert_eq!(built, plain, "seed {seed}, day {today}"));
        }
    }
}

#[tokio::test]
async fn buckets_frequent_values_and_derived_columns() {
    let fixture = Fixture::new();
    let events =
        [(0, "'b'", "1"), (0, "'c'", "2"), (0, "'c'", "NULL"), (0, "'a'", "NULL"), (1, "NULL", "8"), (1, "'b'", "4")];
    let rows = events.map(|(on, tag, n)| format!("('u', '{0}', '{0}', {tag}, {n})", day(on))).join(", ");
    fixture.sql(&format!("{CREATE}; INSERT INTO raw.events (id, at, arrival_day, tag, n) VALUES {rows}")).await;
    let by_tag = |op, column| AggregateSpec {
        by: Some("tag".into()),
        ..AggregateSpec::new(op, column, [Window::Days(1), Window::All])
    };
    let top = AggregateSpec { k: Some(2), ..AggregateSpec::new(Op::TopK, Some("tag"), [Window::All]) };
    let derived =
        [("b", "a1_all['b']"), ("twice", "2 * b")].map(|(name, sql)| (name.to_owned(), sql.to_owned())).into();
    let set = FeatureSetSpec { derived, ..spec([by_tag(Op::Count, None), by_tag(Op::Sum, Some("n")), top], &["id"]) };
    fixture.build("s_v1", &set, &[day(1), day(2)]).await;
    assert_eq!(
        sorted_lines(fixture.sql("SELECT * EXCEPT (id, timestamp, day) FROM features.s_v1").await).await,
        [",{a: 1, b: 2, c: 2},,{b: 5, c: 2},[b, c],5,10", "{b: 1},{a: 1, b: 2, c: 2},{b: 4},{b: 5, c: 2},[b, c],5,10"]
    );
}

#[tokio::test]
async fn a_daily_run_reads_no_earlier_day_again_and_an_estimate_is_close() {
    let fixture = Fixture::new();
    let insert = |on: i32| {
        format!(
            "INSERT INTO raw.events (id, at, arrival_day, n) SELECT 'u', '{0}', '{0}', value FROM range({1}, 30000 + {1})",
            day(on),
            on * 20_000
        )
    };
    let set = spec([AggregateSpec::new(Op::ApproxCountDistinct, Some("n"), [Window::Days(2)])], &["id"]);
    fixture.sql(&format!("{CREATE}; {}", insert(0))).await;
    fixture.build("s_v1", &set, &[day(0)]).await;
    std::fs::remove_dir_all(fixture.folder.path().join("raw/events/data")).unwrap();
    for on in 1..4 {
        fixture.sql(&insert(on)).await;
        fixture.build("s_v1", &set, &[day(on)]).await;
    }
    assert_eq!(
        fixture.sql("SELECT * FROM features.s_v1 WHERE abs(a0_2d - 50000) < 2500").await.count().await.unwrap(),
        3
    );
    // Two days, each with an index and a part.
    assert_eq!(std::fs::read_dir(fixture.folder.path().join("features/s_v1/_icebrew/partials")).unwrap().count(), 4);
}
