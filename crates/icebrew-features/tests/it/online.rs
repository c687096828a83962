//! These need `redis-server`, so only `cargo test -- --ignored` runs them.

use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use icebrew_core::Span;
use icebrew_features::{
    FeatureError, FeatureSetSpec, OnlineKey, OnlineReader, OnlineStatus, OnlineStore, Push, RedisSettings, RedisStore,
};
use itertools::Itertools;
use serde_json::json;

use crate::{Fixture, daily_sums, day, keyed};

struct Served {
    fixture: Fixture,
    server: Child,
    online: Arc<dyn OnlineStore>,
}

impl Drop for Served {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).unwrap();
    }
}

impl Served {
    async fn new() -> Self {
        let (fixture, mut command) = (Fixture::new(), Command::new("redis-server"));
        let socket = fixture.folder.path().join("redis.sock");
        let mut server = command
            .args(["--port", "0", "--save", "", "--unixsocket"])
            .arg(&socket)
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        while !socket.exists() {
            assert!(server.try_wait().unwrap().is_none(), "redis-server did not start");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let settings =
            RedisSettings { url: format!("redis+unix://{}", socket.display()).into(), ..RedisSettings::default() };
        Self { fixture, server, online: Arc::new(RedisStore::connect(&settings).await.unwrap()) }
    }

    /// Whether it was full, and the keys written and deleted. Afterwards both sides must agree.
    async fn push(&self) -> (bool, u64, u64) {
        let pushed = self.fixture.store.push("s_v1", &*self.online, false).await.unwrap();
        assert!(self.fixture.store.verify("s_v1", &*self.online).await.unwrap().agrees());
        (pushed.full, pushed.written, pushed.deleted)
    }

    async fn reader(&self) -> OnlineReader {
        OnlineReader::open(Arc::clone(&self.online), "s_v1").await.unwrap()
    }

    /// Of the keys 1 to 3.
    async fn values(&self) -> String {
        let rows = self.reader().await.get(&[1, 2, 3].map(|id| OnlineKey::new([id]))).await.unwrap();
        rows.iter().map(|row| row.get("value").unwrap()).join(" ")
    }
}

fn in_seconds(seconds: f64) -> String {
    format!("'{}'", (chrono::Utc::now() + chrono::Duration::milliseconds((1000.0 * seconds) as i64)).to_rfc3339())
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn pushes_send_what_changed_and_never_an_older_value() {
    let served = Served::new().await;
    served.fixture.write("s_v1", "(1, '2026-03-02 10:00:00', 5), (2, '2026-03-02 10:00:00', 1)").await;
    assert_eq!((served.push().await, served.push().await), ((true, 2, 0), (false, 0, 0)));
    // Feast 4133: a new key's row is older than the last push. And a backfill must not replace a newer value.
    served.fixture.write("s_v1", "(3, '2026-03-02 09:55:00', 3), (1, '2026-03-01', 0)").await;
    assert_eq!((served.push().await, served.values().await), ((false, 1, 0), "5 1 3".into()));
    // Feast 2795: repairs at the same time and at an earlier one.
    served.fixture.write("s_v1", "(1, '2026-03-02 10:00:00', 7)").await;
    served.fixture.sql("UPDATE features.s_v1 SET value = 7, timestamp = '2026-03-02 09:00:00' WHERE id = 2").await;
    assert_eq!((served.push().await, served.values().await), ((false, 2, 0), "7 7 3".into()));
    served.fixture.sql("DELETE FROM features.s_v1 WHERE value IN (3, 7) AND id <> 2").await;
    assert_eq!((served.push().await, served.values().await), ((false, 1, 1), "0 7 nil".into()));
}

/// Feast 4222: a row from the future blocks nothing, and is served once it is due.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_row_is_pushed_when_its_time_has_come() {
    let served = Served::new().await;
    served.fixture.write("s_v1", "(1, '2999-01-01', 9), (1, '2026-03-01', 1)").await;
    served.push().await;
    served.fixture.write("s_v1", &format!("(2, '2026-03-01', 2), (3, {}, 3)", in_seconds(3.0))).await;
    served.fixture.store.push("s_v1", &*served.online, false).await.unwrap();
    assert_eq!(served.values().await, "1 2 nil");
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!((served.push().await, served.values().await), ((false, 1, 0), "1 2 3".into()));
}

/// Feast 6821 and 3275: the `ttl` counts from a value's timestamp, and not from any push.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_value_expires_online_when_it_does_offline() {
    let served = Served::new().await;
    let (spec, rows) = (
        FeatureSetSpec { ttl: Some(Span::seconds(600)), ..keyed(&["id"]) },
        format!("(1, {}, 1), (2, {}, 2)", in_seconds(-1020.0), in_seconds(-500.0)),
    );
    for _ in 0..2 {
        served.fixture.try_write("s_v1", &spec, &rows).await.unwrap();
        served.push().await;
        let rows = served.reader().await.get(&[1, 2, 3].map(|id| OnlineKey::new([id]))).await.unwrap();
        assert_eq!(
            rows.iter().map(|row| row.status).collect_vec(),
            [OnlineStatus::Expired, OnlineStatus::Found, OnlineStatus::Missing]
        );
        assert_eq!(served.values().await, "nil 2 nil");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_that_left_a_computed_set_goes_and_an_empty_day_clears_it() {
    let served = Served::new().await;
    let rows = "(1, '2026-03-01', 1), (2, '2026-03-01', 2), (2, '2026-03-02', 3)";
    let create = format!(
        "CREATE TABLE raw.events AS SELECT id, at::TIMESTAMPTZ AS at, at::DATE AS arrival_day, value FROM (VALUES {rows}) t (id, at, value)"
    );
    served.fixture.sql(&create).await;
    for (on, values) in [(0, "1 2 nil"), (1, "nil 3 nil"), (2, "nil nil nil")] {
        served.fixture.build("s_v1", &daily_sums(), &[day(on)]).await;
        assert!(served.push().await.0);
        assert_eq!(served.values().await, values);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_push_that_stopped_half_way_is_mended_and_cannot_write_again() {
    let served = Served::new().await;
    served.fixture.write("s_v1", "(1, '2026-03-01', 1), (2, '2026-03-01', 2)").await;
    served.push().await;
    let stalled = Push { set: "s_v1".into(), token: "stalled".into(), replaces_all: false };
    let changes =
        || vec![(b"1".to_vec(), None), (b"2".to_vec(), Some(b"old".to_vec())), (b"3".to_vec(), Some(b"old".to_vec()))];
    served.online.begin(&stalled).await.unwrap();
    served.online.write(&stalled, changes()).await.unwrap();
    let found = served.fixture.store.verify("s_v1", &*served.online).await.unwrap();
    assert_eq!((found.keys, found.missing, found.different, found.extra), (2, 1, 1, 1));
    assert_eq!(served.push().await, (true, 2, 0));
    assert!(matches!(served.online.write(&stalled, changes()).await, Err(FeatureError::Overtaken(_))));
    futures::future::try_join_all((0..3).map(|_| served.fixture.store.push("s_v1", &*served.online, true)))
        .await
        .unwrap();
    assert_eq!(served.values().await, "1 2 nil");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_type_and_awkward_keys_come_back() {
    let served = Served::new().await;
    let features = "9007199254740993 AS big, 0.1::FLOAT AS small, 12.50::DECIMAL(4, 2) AS price, DATE '2026-01-02' AS seen, [1, NULL] AS list,
        map(['k'], [true]) AS map, {x: 'é'} AS place, NULL::TEXT AS nothing";
    let rows = served
        .fixture
        .sql(&format!(
            r"SELECT *, {features} FROM (VALUES ('a|', 'b', 1), ('a', '|b', 2), ('\layout', '', 3)) t (a, b, value)"
        ))
        .await;
    served.fixture.store.write("s_v1", rows, &keyed(&["a", "b"]), Some(0)).await.unwrap();
    assert_eq!(served.push().await, (true, 3, 0));
    let reader = served.reader().await;
    let rows = reader.get(&[["a", "|b"], [r"\layout", ""]].map(OnlineKey::new)).await.unwrap();
    let expected = json!({"value": 2, "big": 9007199254740993i64, "small": 0.1, "price": 12.5, "seen": "2026-01-02", "list": [1, null],
        "map": {"k": true}, "place": {"x": "é"}, "nothing": null});
    assert_eq!((rows[0].to_json(), rows[1].get("value").unwrap().as_i64()), (expected, Some(3)));
    assert!(reader.get(&[OnlineKey::new(["a"])]).await.is_err());
}
