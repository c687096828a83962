use arrow::array::AsArray;
use futures::TryStreamExt;
use icebrew_core::Day;
use icebrew_table::{Partitions, Settings, StoredFile, TableError, WriteTarget};

use crate::Fixture;

const DAY: &str = "DATE '2026-01-05' AS day";

#[tokio::test]
async fn strings_longer_than_their_bounds_and_nan_are_still_found() {
    let fixture = Fixture::new();
    let long = "é".repeat(100);
    fixture
        .filled(&format!(
            "SELECT {DAY}, '{long}' || n AS value, n::DOUBLE AS n FROM (SELECT unnest(['1', '2', 'NaN']) AS n)"
        ))
        .await;
    assert_eq!(fixture.text(&format!("SELECT n FROM t.t WHERE value = '{long}2'")).await, "2.0");
    assert_eq!(fixture.text("SELECT n FROM t.t WHERE n > 100").await, "NaN");
}

#[tokio::test]
async fn bounds_hold_for_awkward_texts() {
    let fixture = Fixture::new();
    let (highest, cut) = (char::MAX.to_string().repeat(5), format!("a{}", "é".repeat(20)));
    let texts = ["", "a", "\u{d7ff}", "sixteen bytes.../", &highest, &cut].map(|text| format!("'{text}'"));
    let texts = [&texts[..], &["'a' || chr(0) || chr(0)".to_owned()]].concat();
    // A file per text, so that each is both of its file's bounds.
    let rows = (0..)
        .zip(&texts)
        .map(|(day, text)| format!("SELECT {day}::DATE AS day, 0 AS value, unnest([{text}, NULL]) AS note"));
    fixture.filled(&rows.collect::<Vec<_>>().join(" UNION ALL ")).await;
    for text in &texts {
        assert_eq!(fixture.text(&format!("SELECT count(*) FROM t.t WHERE note = {text}")).await, "1", "{text}");
    }
    assert_eq!(fixture.text("SELECT count(*) FROM t.t WHERE note IS NULL").await, "7");
}

#[tokio::test]
async fn a_scan_opens_only_the_files_that_manifests_allow() {
    let fixture = Fixture::new();
    let table = fixture.filled("SELECT value::INT::DATE AS day, value * 10 AS value FROM range(1, 4)").await;
    let path = |location: &str| location.strip_prefix("file://").unwrap().to_owned();
    let files = table.files_in(&Partitions::days("day", [Day::from_epoch_days(1)])).await.unwrap();
    // The file is no longer where its manifest says, and a stray one is in the folder.
    std::fs::rename(path(files[0].entry.path()), fixture.folder.path().join("t/t/data/stray.parquet")).unwrap();

    assert_eq!(fixture.text("SELECT sum(value) FROM t.t WHERE day > '1970-01-02'").await, "50");
    assert_eq!(fixture.text("SELECT day FROM t.t WHERE value IN (30, 40)").await, "1970-01-04");
    assert!(fixture.rows("SELECT sum(value) FROM t.t").await.collect().await.is_err());
}

#[tokio::test]
async fn past_its_memory_the_writer_makes_several_sorted_files_and_keeps_small_partitions_whole() {
    let fixture = Fixture::with(Settings { memory_limit: 8 << 20, cores: 2, ..Settings::default() });
    let rows = "SELECT (value % 100 = 0)::INT::DATE AS day, 'a shared start ' || (value * 7919 % 1000) AS value FROM range(60000)";
    let table = fixture.filled(rows).await;
    let files_of = async |day| table.files_in(&Partitions::days("day", [Day::from_epoch_days(day)])).await.unwrap();
    assert!(files_of(0).await.len() > 1);
    assert_eq!(files_of(1).await.len(), 1);
    for file in files_of(0).await {
        let batches = fixture.warehouse.engine().stream_files(
            table.schema(),
            &[StoredFile::of(&table, &file).unwrap()],
            &["value".into()],
        );
        let batches: Vec<_> = batches.unwrap().try_collect().await.unwrap();
        assert!(batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>()).is_sorted());
    }
    let digest = "count(*), count(DISTINCT value), sum(length(value))";
    assert_eq!(
        fixture.text(&format!("SELECT {digest} FROM t.t")).await,
        fixture.text(&format!("SELECT {digest} FROM ({rows})")).await
    );
}

#[tokio::test]
async fn nested_values_come_back_as_they_went_in() {
    let fixture = Fixture::new();
    let rows = format!(
        "SELECT {DAY}, 1 AS value, [[1], NULL] AS l, {{a: 'x', b: [1.5]}} AS s, map(['k'], [2]) AS m, -1.25::DECIMAL(30, 2) AS d"
    );
    fixture.filled(&rows).await;
    assert_eq!(fixture.text("SELECT * FROM t.t WHERE s.a = 'x' AND d < 0").await, fixture.text(&rows).await);
}

#[tokio::test]
async fn a_value_that_storing_would_change_is_refused() {
    for value in ["18446744073709551615", "TIMESTAMP '2026-01-05 00:00:00.000000001'"] {
        let (fixture, rows) = (Fixture::new(), format!("SELECT {DAY}, {value} AS value"));
        let staged = fixture.warehouse.stage(&fixture.table(&rows).await, fixture.rows(&rows).await).await;
        assert!(matches!(staged, Err(TableError::Inexact { .. })), "{value}");
    }
}

#[tokio::test]
async fn a_target_and_its_files_survive_json() {
    let (fixture, rows) = (Fixture::new(), format!("SELECT {DAY}, 'é' AS value, 1.5::DECIMAL(4, 2) AS price"));
    let target = WriteTarget::data(&fixture.table(&rows).await).unwrap();
    let sent: WriteTarget = serde_json::from_str(&serde_json::to_string(&target).unwrap()).unwrap();
    let files = fixture.warehouse.engine().write(&sent, fixture.rows(&rows).await).await.unwrap();
    assert_eq!(target.data_files(&sent.describe(files.clone()).unwrap()).unwrap(), files);
}

#[tokio::test]
async fn sql_lists_tables_and_names_the_nearest() {
    let fixture = Fixture::new();
    fixture.filled(&format!("SELECT {DAY}, 1 AS value")).await;
    assert_eq!(
        fixture.text("SELECT column_name FROM information_schema.columns WHERE table_name = 't'").await,
        "day value"
    );
    assert_eq!(fixture.text("SHOW TABLES").await, "t,t");
    assert!(fixture.warehouse.sql("SELECT * FROM t.tt").await.unwrap_err().to_string().contains("did you mean `t.t`"));
}

#[tokio::test]
async fn text_columns_become_times_in_the_projects_zone() {
    let fixture = Fixture::with(icebrew_table::Settings { zone: "Asia/Tokyo".parse().unwrap(), ..Default::default() });
    let query = "SELECT to_timestamp(s), to_timestamp_millis(s, '%F %T') FROM (VALUES ('2026-01-01 03:00:00')) v (s)";
    assert_eq!(fixture.text(query).await, "2026-01-01T03:00:00+09:00,2026-01-01T03:00:00+09:00");
}

#[tokio::test]
async fn lists_in_opposite_orders_are_merged_rightly_from_several_files() {
    let script = "CREATE TABLE t.t PARTITIONED BY (part) AS SELECT value AS id, value % 3 AS part FROM range(5);
        SELECT array_agg(id ORDER BY id DESC) AS down, array_agg(id ORDER BY id) AS up FROM t.t
            => [4, 3, 2, 1, 0],[0, 1, 2, 3, 4];
        SELECT string_agg(id::TEXT, '' ORDER BY id DESC) AS down, string_agg(id::TEXT, '' ORDER BY id) AS up FROM t.t
            => 43210,01234;
        SELECT array_agg(id ORDER BY id) FROM (SELECT id FROM t.t ORDER BY id DESC LIMIT 3) => [2, 3, 4]";
    Fixture::with(icebrew_table::Settings { cores: 3, ..Default::default() }).script(script).await;
}

#[tokio::test]
async fn distinct_texts_are_counted_in_groups_as_their_numbers_are() {
    let rows =
        "SELECT CAST('2026-01-01' AS date) + CAST(value % 3 AS int) AS day, value, value % 7 AS few, value / 9 AS many,
        nullif(value / 6 % 5000, 3) AS n, repeat('x', value / 6 % 5000 % 20) || nullif(value / 6 % 5000, 3) AS text
        FROM range(200000)";
    // A group for each value spills.
    let fixture = Fixture::with(Settings { memory_limit: 128 << 20, cores: 2, ..Settings::default() });
    fixture.filled(rows).await;
    // Sorted groups are given out as they end.
    let sorted = "(SELECT * FROM t.t ORDER BY many, value LIMIT 30000)";
    for (group, from) in [("few", "t.t"), ("many", "t.t"), ("value", "t.t"), ("many", sorted)] {
        let counts = |of: &str| {
            format!(
                "SELECT {group}, count(DISTINCT {of}), count(DISTINCT {of}) FILTER (WHERE nullif(few, 2) > 0), avg(few)
                     FROM {from} GROUP BY 1 ORDER BY 1"
            )
        };
        let expected = Fixture::new().text(&counts("n").replace("t.t", &format!("({rows})"))).await;
        assert!(fixture.text(&counts("text")).await == expected, "{group} in {from}");
    }
}
