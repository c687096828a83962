use std::time::Duration;

use icebrew_core::Span;
use icebrew_features::{FeatureSetSpec, Period};
use icebrew_table::{AsOf, Codec, Settings};

use crate::{Fixture, daily_sums, day, keyed, sorted_lines};

impl Fixture {
    async fn values(&self, name: &str, period: Period, at: Option<AsOf>) -> String {
        let set = self.store.set(name).await.unwrap();
        let set = at.map_or(set.clone(), |at| set.as_of(&at).unwrap());
        sorted_lines(self.store.read(&set, period).unwrap().select_columns(&["id", "value"]).unwrap()).await.join(" ")
    }

    /// A time after all commits so far, and before all later ones.
    pub(crate) async fn moment(&self) -> AsOf {
        let now = chrono::Utc::now().timestamp_millis();
        tokio::time::sleep(Duration::from_millis(3)).await;
        AsOf::Time(now)
    }
}

/// Feast 3360: of four rows with one key and time, the last written wins.
#[tokio::test]
async fn an_equal_key_and_timestamp_replaces_the_row_and_history_keeps_the_old_one() {
    let fixture = Fixture::with(Settings { zone: "Asia/Tokyo".parse().unwrap(), ..Settings::default() });
    fixture
        .write(
            "s_v1",
            "(1, '2026-03-01 08:00:00', 1), (2, '2026-03-01', 20), (1, '2026-03-02', 5), (2, '2999-01-01', 0)",
        )
        .await;
    let first = fixture.moment().await;
    for value in 2..=4 {
        assert_eq!(
            fixture
                .write("s_v1", &format!("(1, '2026-02-28T23:00:00Z', {value}), (3, '2026-03-03', 30)"))
                .await
                .replaced,
            1 + u64::from(value > 2)
        );
    }
    assert_eq!(fixture.values("s_v1", Period::day(day(0)), None).await, "1,4 2,20");
    assert_eq!(fixture.values("s_v1", Period::day(day(0)), Some(first)).await, "1,1 2,20");
    assert_eq!(fixture.values("s_v1", Period::Days(Some(day(1)), Some(day(2))), None).await, "1,5 3,30");
    assert_eq!(fixture.values("s_v1", Period::latest(), None).await, "1,5 2,20 3,30");

    let set = fixture.store.set("s_v1").await.unwrap();
    let again =
        fixture.store.write("s_v1", fixture.store.read(&set, Period::ALL).unwrap(), &keyed(&[]), None).await.unwrap();
    assert_eq!((again.rows, again.replaced), (5, 5));
}

#[tokio::test]
async fn a_write_that_would_change_the_meaning_is_refused_and_leaves_nothing() {
    let fixture = Fixture::new();
    let refusal = async |name, key, rows| {
        icebrew_core::describe(&fixture.try_write(name, &keyed(&[key]), rows).await.unwrap_err())
    };
    let bad_keys =
        refusal("s_v1", "id", "(7, '2026-03-01', 1), (7, '2026-03-01', 2), (NULL, '2026-03-01', 3), (8, NULL, 4)")
            .await;
    assert!(["id = 7", "id = null", "timestamp = null"].iter().all(|example| bad_keys.contains(example)), "{bad_keys}");
    assert!(fixture.warehouse.tables().await.unwrap().is_empty());
    fixture.write("s_v1", "(1, '2026-03-01', 1)").await;
    for (name, key, rows, problem) in [
        ("s", "id", "(1, '2026-03-01', 1)", "needs a version"),
        ("s_v1", "value", "(1, '2026-03-01', 1)", "another key needs a new version"),
        ("s_v1", "id", "(1, '2026-03-01', 1.5)", "cannot hold exactly"),
        ("s_v1", "id", "(1, '1.3.2026', 1)", "must hold times"),
        ("s_v1", "id", "(1, '2026-03-01 12:00', 1), (2, 'soon', 1), (3, 'never', 1)", "in row 2, "),
        ("s_v1", "id", "(1, '2026-03-01', 1), (2, NULL, 1), (3, 'never', 1)", "in row 3, "),
        ("s_v1", "id", "(1, 1772323200, 1)", "12:00:00Z: it has the type Int64"),
    ] {
        assert!(refusal(name, key, rows).await.contains(problem), "{problem}");
    }
    let other =
        fixture.store.write("s_v1", fixture.sql("SELECT 1 AS id, 2 AS other").await, &keyed(&[]), Some(0)).await;
    assert!(other.unwrap_err().to_string().contains("`value` is missing, `other` is new"));
    assert_eq!(fixture.values("s_v1", Period::ALL, None).await, "1,1");
}

#[tokio::test]
async fn versions_are_described_found_and_dropped_one_by_one() {
    let fixture = Fixture::new();
    let (description, docs) = (Some("How much a buyer spends".into()), [("value".into(), "in euros".into())].into());
    let described = FeatureSetSpec {
        description,
        docs,
        ttl: Some(Span::days(2)),
        compression: Some(Codec::Snappy),
        ..keyed(&["id"])
    };
    fixture.try_write("s_v1", &described, "(1, '2026-03-01', 1)").await.unwrap();
    fixture.write("s_v1", "(1, '2026-03-02', 1)").await;
    fixture.write("s_v2", "(1, '2026-03-01', 'other')").await;
    let [found] = &fixture.store.list(&["EUROS".into(), "buyer".into()]).await.unwrap()[..] else {
        panic!("one set matches")
    };
    assert_eq!((found.name.as_str(), found.ttl, found.last_day), ("s_v1", Some(Span::days(2)), Some(day(1))));
    assert_eq!(
        fixture.store.set("s_v1").await.unwrap().table.property("write.parquet.compression-codec").unwrap(),
        Some(Codec::Snappy)
    );

    let reader = FeatureSetSpec {
        inputs: [("features.s_v1".parse().unwrap(), icebrew_features::Window::All)].into(),
        ..daily_sums()
    };
    let declared = fixture.store.clone().with_declared([("reader_v1".into(), reader)].into());
    assert!(declared.drop_set("s_v1", true).await.unwrap_err().to_string().contains("input of `reader_v1`"));
    fixture.store.drop_set("s_v1", false).await.unwrap();
    assert!(fixture.store.set("s_v1").await.unwrap_err().to_string().contains("did you mean `s_v2`"));
    assert_eq!(fixture.values("s_v2", Period::ALL, None).await, "1,other");
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_writes_of_one_key_leave_one_row() {
    let fixture = Fixture::new();
    fixture.write("s_v1", "(0, '2026-03-01', 0)").await;
    futures::future::join_all(
        (1..=4).map(async |id| fixture.write("s_v1", &format!("(9, '2026-03-01', 9), ({id}, '2026-03-01', 0)")).await),
    )
    .await;
    assert_eq!(fixture.values("s_v1", Period::ALL, None).await, "0,0 1,0 2,0 3,0 4,0 9,9");
}
