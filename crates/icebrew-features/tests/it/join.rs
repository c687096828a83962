use std::collections::BTreeMap;

use futures::TryStreamExt;
use icebrew_core::{MICROS_PER_DAY, Span};
use icebrew_features::{FeatureSetSpec, JoinSpec, Labels, Manifest, TrainingSet};
use icebrew_metadata::Retention;
use icebrew_table::{Compaction, Settings};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{Fixture, daily_sums, day, keyed, lines};

const HOUR: i64 = MICROS_PER_DAY / 24;

fn using(sets: &[&str]) -> JoinSpec {
    JoinSpec { time: "at".into(), sets: sets.iter().map(|set| set.parse().unwrap()).collect(), ..JoinSpec::default() }
}

async fn text(training: &TrainingSet) -> String {
    lines(&training.rows().try_collect::<Vec<_>>().await.unwrap()).join(" ")
}

impl Fixture {
    /// `rows` are SQL values for `id` and `at`.
    async fn labels(&self, rows: &str) -> Labels {
        Labels::Rows(self.sql(&format!("SELECT * FROM (VALUES {rows}) AS t (id, at)")).await.into())
    }

    async fn joined_values(&self, labels: &str, spec: &JoinSpec) -> String {
        let training = self.store.join(self.labels(labels).await, spec).await.unwrap();
        text(&training).await.split(' ').filter_map(|line| line.rsplit(',').next()).join(",")
    }
}

#[tokio::test]
async fn a_join_equals_the_naive_one() {
    let start = icebrew_core::Zone::UTC.start_of(day(0));
    let time = |hour: i64| format!("to_timestamp_micros({})", start + hour * HOUR);
    for seed in 0..6 {
        let (fixture, mut random) = (Fixture::new(), StdRng::seed_from_u64(seed));
        let [ttl, delay] = [30, 6].map(|most| random.random_bool(0.6).then(|| random.random_range(1..most)));
        let hours = |hours: Option<i64>| hours.map(|hours| Span::seconds(3600 * hours as u64));
        let (mut stored, mut events) = (BTreeMap::new(), Vec::new());
        for _ in 0..3 {
            // As text with no separator, the keys (1, 11) and (11, 1) would be one.
            let row = |_| {
                (
                    (
                        [1, 11][random.random_range(0..2)],
                        [1, 11, 2][random.random_range(0..3)],
                        random.random_range(0..96),
                    ),
                    random.random_range(0..99),
                )
            };
            let rows: BTreeMap<(i64, i64, i64), i64> = (0..60).map(row).collect();
            let values =
                rows.iter().map(|((a, b, hour), value)| format!("({a}, '{b}', {}, {value})", time(*hour))).join(", ");
            let rows_as_sql = fixture
                .sql(&format!("SELECT a::INT AS a, b, timestamp, w FROM (VALUES {values}) AS t (a, b, timestamp, w)"))
                .await;
            fixture
                .store
                .write(
                    "written_v1",
                    rows_as_sql,
                    &FeatureSetSpec { ttl: hours(ttl), delay: hours(delay), ..keyed(&["a", "b"]) },
                    None,
                )
                .await
                .unwrap();
            stored.extend(rows);
            events.push((random.random_range(0..2) * 10 + 1, [0, 1, 3][events.len()], random.random_range(0..99)));
        }
        let values = events
            .iter()
            .map(|(id, on, value)| format!("({id}, '{0}'::TIMESTAMPTZ, '{0}'::DATE, {value})", day(*on)))
            .join(", ");
        fixture
            .sql(&format!(
                "CREATE TABLE raw.events AS SELECT * FROM (VALUES {values}) AS t (id, at, arrival_day, value)"
            ))
            .await;
        fixture.build("computed_v1", &daily_sums(), &(0..4).map(day).collect_vec()).await;

        let mut part = || [Some(1), Some(11), Some(2), None][random.random_range(0..4)];
        let labels = (0..200)
            .map(|_| (part(), part()))
            .collect_vec()
            .into_iter()
            .map(|key| (key, random.random_range(-2..130)))
            .collect_vec();
        let shown = |value: Option<i64>| value.map(|value| value.to_string()).unwrap_or_default();
        let rows = labels.iter().map(|((a, b), hour)| {
            format!(
                "{},{},{}\n",
                shown(*a),
                shown(*b),
                chrono::DateTime::from_timestamp_micros(start + hour * HOUR).unwrap().to_rfc3339()
            )
        });
        let file = fixture.folder.path().join("labels.csv");
        // Enough for several batches, and so for several passes in little memory.
        std::fs::write(&file, format!("A,b,at\n{}", rows.collect::<String>().repeat(11))).unwrap();

        let strict = seed % 2 == 1;
        let naive = |&((a, b), hour): &((Option<i64>, Option<i64>), i64)| {
            let known = hour - i64::from(strict);
            let newest = stored
                .iter()
                .rfind(|((x, y, at), _)| (Some(*x), Some(*y)) == (a, b) && at + delay.unwrap_or(0) <= known);
            let written =
                newest.filter(|((.., at), _)| ttl.is_none_or(|ttl| hour - at <= ttl)).map(|(_, value)| *value);
            let newest_day = (known.div_euclid(24) - 1).min(3) as i32;
            let computed = events.iter().find(|(id, on, _)| (Some(*id), *on) == (a, newest_day)).map(|event| event.2);
            format!("{},{},{},{}", shown(a), shown(b), shown(written), shown(computed))
        };
        let memory_limit = if seed < 3 { 1 << 30 } else { 64 << 10 };
        let warehouse =
            icebrew_table::Warehouse::local(fixture.folder.path(), Settings { memory_limit, ..Settings::default() })
                .unwrap();
        let spec = JoinSpec {
            strict,
            keys: [("computed_v1.id".into(), "a".into())].into(),
            ..using(&["written_v1", "computed_v1"])
        };
        let training = icebrew_features::FeatureStore::new(warehouse).join(Labels::File(file), &spec).await.unwrap();
        let found =
            training.rows().map_ok(|rows| rows.project(&[0, 1, 3, 4]).unwrap()).try_collect::<Vec<_>>().await.unwrap();
        let expected = labels.iter().cycle().take(2200).map(naive).collect_vec();
        assert_eq!(lines(&found), expected, "seed {seed}");
        assert_eq!(training.reports()[1].matched as usize, expected.iter().filter(|line| !line.ends_with(',')).count());
    }
}

/// Feast 6787 and 1693: equal labels stay, each once. Feast 6821 and Chronon 1356: both bounds are declared.
#[tokio::test]
async fn equal_labels_each_get_a_row_and_bounds_are_inclusive_unless_strict() {
    let fixture = Fixture::new();
    fixture.write("s_v1", "(1, '2026-03-01 10:00:00', 5)").await;
    let labels = ["10:00:00", "10:00:00", "09:59:59.999999", "10:00:01", "10:17:00"]
        .map(|time| format!("(1, '2026-03-01T{time}')"))
        .join(", ")
        + ", (1, NULL)";
    let spec = JoinSpec { ttl: Some(Span::seconds(1)), ..using(&["s_v1"]) };
    assert_eq!(fixture.joined_values(&labels, &spec).await, "5,5,,5,,");
    assert_eq!(fixture.joined_values(&labels, &JoinSpec { strict: true, ..spec.clone() }).await, ",,,5,,");
    let training = fixture.store.join(fixture.labels(&labels).await, &spec).await.unwrap();
    text(&training).await;
    let report = &training.reports()[0];
    assert_eq!((report.match_rate, report.expired, report.max_age_seconds), (Some(0.5), 1, Some(1.0)));
}

/// Feast 6615.
#[tokio::test]
async fn a_later_correction_reaches_neither_a_past_time_nor_a_manifest() {
    let fixture = Fixture::new();
    fixture.write("s_v1", "(1, '2026-03-01', 10)").await;
    fixture.sql("CREATE TABLE shop.labels AS SELECT 1 AS id, DATE '2026-03-02' AS at").await;
    let training = fixture.store.join(Labels::Table("shop.labels".parse().unwrap()), &using(&["s_v1"])).await.unwrap();
    fixture.store.pin(&training.manifest).await.unwrap();
    let before = fixture.moment().await;
    fixture.write("s_v1", "(1, '2026-03-01', 99)").await;
    fixture.sql("DELETE FROM shop.labels").await;
    assert_eq!(fixture.joined_values("(1, '2026-03-02')", &using(&["s_v1"])).await, "99");
    assert_eq!(
        fixture.joined_values("(1, '2026-03-02')", &JoinSpec { as_of: Some(before), ..using(&["s_v1"]) }).await,
        "10"
    );

    for name in fixture.warehouse.tables().await.unwrap() {
        let table = fixture.warehouse.table(&name).await.unwrap();
        fixture.warehouse.engine().compact(&table, &Compaction { all: true, ..Compaction::default() }).await.unwrap();
        table.reload().await.unwrap().expire(Retention { older_than: None, keep: Some(1) }, false).await.unwrap();
    }
    let manifest = Manifest::from_json(&serde_json::to_vec(&training.manifest).unwrap()).unwrap();
    assert_eq!(text(&fixture.store.join_again(&manifest, None).await.unwrap()).await, "1,2026-03-02,10");
    assert!(fixture.store.drop_set("s_v1", false).await.unwrap_err().to_string().contains("training sets pin it"));
}

#[tokio::test]
async fn clashing_names_and_unknown_ones_are_errors_with_a_way_out() {
    let fixture = Fixture::new();
    fixture.write("a_v1", "(1, '2026-03-01', 'x')").await;
    fixture.write("a_v2", "(1, '2026-03-01', [1, 2])").await;
    let refusal = async |spec| {
        fixture.store.join(fixture.labels("(1, '2026-03-02')").await, &spec).await.err().unwrap().to_string()
    };
    assert!(refusal(using(&["a_v1", "a_v2"])).await.contains("--prefix"));
    assert!(refusal(using(&["a_v1:valeu"])).await.contains("did you mean `value`"));
    assert!(
        refusal(JoinSpec { keys: [("ids".into(), "id".into())].into(), ..using(&["a_v1"]) })
            .await
            .contains("did you mean `id`")
    );
    let spec = JoinSpec { prefixes: true, ..using(&["a_v1", "features.a_v2:value"]) };
    let training =
        fixture.store.join(fixture.labels("(1, '2026-03-02'), (5000000000, '2026-03-02')").await, &spec).await.unwrap();
    assert_eq!(training.rows().schema().field(3).name(), "a_v2__value");
    assert_eq!(text(&training).await, "1,2026-03-02,x,[1, 2] 5000000000,2026-03-02,,");
}
