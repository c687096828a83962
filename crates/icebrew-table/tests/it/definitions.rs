use crate::Fixture;

#[tokio::test]
async fn schemas_and_tables_come_and_go() {
    Fixture::new()
        .script(
            "CREATE SCHEMA s;
            CREATE SCHEMA s => ! already exists;
            CREATE DATABASE IF NOT EXISTS s;
            USE ss => ! did you mean `s`;
            USE s;
            CREATE TABLE t USING iceberg PARTITIONED BY (bucket(2, id)) AS SELECT 1 AS id UNION ALL SELECT 2.5 => ! cannot partition;
            CREATE TABLE t USING iceberg AS SELECT 1 AS id UNION ALL SELECT 2.5;
            CREATE TABLE t (id INT) => ! already exists;
            CREATE TABLE IF NOT EXISTS t AS SELECT 3 AS id;
            SELECT * FROM icebrew.s.t ORDER BY id => 1.0 2.5;
            CREATE OR REPLACE TABLE t PARTITIONED BY (name) AS SELECT 'n' || id AS name FROM t;
            ALTER TABLE t RENAME TO u;
            CREATE TABLE t AS SELECT * FROM u WHERE false;
            CREATE TABLE v AS SELECT (name)::INT AS n FROM u => ! Cannot cast;
            CREATE TABLE v (a INT, A INT) => ! two columns;
            CREATE TABLE v (a INT) USING parquet => ! iceberg;
            CREATE TABLE v (a INT) TBLPROPERTIES ('write.delete.mode' = 'cow') => ! cannot be `cow`;
            CREATE TABLE v (a INT) PARTITIONED BY (days(a)) => ! cannot partition;
            CREATE VIEW v AS SELECT 1 => ! no views;
            SHOW TABLES IN s => s,t s,u;
            DROP TABLE t PURGE;
            FROM u ORDER BY 1 => n1.0 n2.5;
            DROP TABLE t => ! no table;
            DROP TABLE IF EXISTS t;
            DROP TABLE u; SELEC 1 => ! not valid;
            DROP SCHEMA s => ! holds `s.u`;
            DROP SCHEMA s CASCADE;
            SHOW SCHEMAS => ;
            EXPLAIN DELETE FROM information_schema.tables => ! not supported;
            ",
        )
        .await;
}

#[tokio::test]
async fn columns_change_without_touching_files_nested_ones_too() {
    Fixture::new()
        .script(
            "CREATE TABLE s.t (a INT NOT NULL, b FLOAT, d DECIMAL(4, 1), p STRUCT<x: INT, y: STRING>, l ARRAY<STRUCT<k: INT>>) PARTITIONED BY (a);
            INSERT INTO s.t VALUES (1, 0.5, 1.5, struct(2, 'y'), array(named_struct('k', 3)));
            ALTER TABLE s.t ALTER COLUMN a TYPE BIGINT;
            ALTER TABLE s.t ALTER COLUMN b TYPE DOUBLE;
            ALTER TABLE s.t ALTER COLUMN d TYPE DECIMAL(20, 1);
            ALTER TABLE s.t ALTER COLUMN p.x TYPE BIGINT;
            ALTER TABLE s.t RENAME COLUMN p.x TO z;
            ALTER TABLE s.t DROP COLUMN p.y;
            ALTER TABLE s.t ADD COLUMNS (p.y STRING FIRST, l.element.m INT, c STRING COMMENT 'new' AFTER a);
            ALTER TABLE s.t RENAME COLUMN l.element.k TO j;
            INSERT INTO s.t (a, b, d) VALUES (5000000000, 2, 123456.7);
            SELECT * FROM s.t WHERE a < 2 AND b < 1 AND d = 1.5 AND p.z = 2 => 1,,0.5,1.5,{y: , z: 2},[{j: 3, m: }];
            SELECT a FROM s.t WHERE a > 1 AND c IS NULL => 5000000000;
            ALTER TABLE s.t ALTER COLUMN a TYPE INT => ! cannot become;
            ALTER TABLE s.t ADD COLUMN B INT => ! already has;
            ALTER TABLE s.t ADD COLUMN e INT NOT NULL => ! NOT NULL;
            ALTER TABLE s.t DROP COLUMN a => ! partitioned by;
            ALTER TABLE s.t ALTER COLUMN a DROP NOT NULL;
            UPDATE s.t SET a = NULL WHERE b = 2;
            SELECT partition.a, record_count FROM s.t.partitions ORDER BY 1 => 1,1 ,1;
            ",
        )
        .await;
}

#[tokio::test]
async fn every_transform_prunes_and_loses_no_row() {
    let columns = [
        ("INT", ["-11", "0", "25"], &["c", "bucket(1000, c)", "truncate(10, c)"][..]),
        ("BIGINT", ["-5000000000", "0", "9"], &["c", "bucket(1000, c)", "truncate(4, c)"]),
        ("DECIMAL(9, 2)", ["-1.5", "0.25", "10.65"], &["c", "bucket(1000, c)", "truncate(50, c)"]),
        ("STRING", ["''", "'a/b c'", "'éé='"], &["c", "bucket(1000, c)", "truncate(c, 1)"]),
        ("BINARY", ["X'00'", "X'0102'", "X'FF01'"], &["c", "bucket(1000, c)", "truncate(1, c)"]),
        (
            "DATE",
            ["'1969-12-31'", "'1970-01-01'", "'2026-02-28'"],
            &["c", "bucket(1000, c)", "years(c)", "months(c)", "days(c)"],
        ),
        (
            "TIMESTAMP",
            ["'1969-12-31 23:59:59.5'", "'1970-01-01'", "'2026-02-28 10:30:00'"],
            &["c", "bucket(1000, c)", "year(c)", "month(c)", "day(c)", "hours(c)"],
        ),
        (
            "TIMESTAMP_NTZ",
            ["'1969-12-31 23:00:00'", "'1970-01-01'", "'2026-02-28 10:30:00'"],
            &["c", "days(c)", "hours(c)"],
        ),
        ("TIME", ["'00:00:00'", "'10:00:00'", "'23:59:59.5'"], &["c", "bucket(1000, c)"]),
        ("DOUBLE", ["-1.5", "0", "2.5"], &["c"]),
    ];
    let fixture = Fixture::new();
    for (data_type, [low, middle, high], transforms) in columns {
        for transform in transforms {
            let script = format!(
                "DROP TABLE IF EXISTS s.t;
                CREATE TABLE s.t (n INT, c {data_type}) PARTITIONED BY ({transform});
                INSERT INTO s.t VALUES (1, {low}), (2, {middle}), (3, {high}), (4, NULL), (5, {high});
                DELETE FROM s.t WHERE n = 5;
                SELECT n /* {data_type} {transform} */ FROM s.t WHERE c = {low} OR c IS NULL ORDER BY n => 1 4;
                SELECT n FROM s.t WHERE c < {middle} => 1;
                SELECT n FROM s.t WHERE c >= {middle} ORDER BY n => 2 3;
                SELECT count(partition) /* {data_type} {transform} */ FROM s.t.partitions => 4;\n"
            );
            fixture.script(&script).await;
            let session = icebrew_table::SqlSession::new(fixture.warehouse.clone());
            let explained = session.explain(&"s.t".parse().unwrap(), Some(&format!("c = {high}"))).await.unwrap();
            let left = if data_type == "DOUBLE" {
                explained.pruning.files_read
            } else {
                explained.pruning.files_in_matching_partitions
            };
            assert_eq!((explained.pruning.files_total, left), (4, 1), "{data_type} {transform}");
        }
    }
}

#[tokio::test]
async fn the_statement_that_is_shown_for_a_table_makes_the_same_table() {
    let fixture = Fixture::new();
    fixture
        .script(
            "CREATE TABLE s.t (`a b` DECIMAL(5, 2) NOT NULL COMMENT 'it''s', p STRUCT<at: TIMESTAMP NOT NULL, u: UUID>, m MAP<INT, ARRAY<FIXED(2)>>)
                PARTITIONED BY (days(p.at), bucket(4, p.u)) TBLPROPERTIES ('format-version' = 1);
            ALTER TABLE s.t WRITE ORDERED BY `a b` DESC;
            INSERT INTO s.t VALUES (1, struct('2026-01-01', '00000000-0000-0000-0000-0000000000ff'), NULL);\n",
        )
        .await;
    let shown = fixture.text("SHOW CREATE TABLE s.t").await;
    assert!(
        shown.contains("PARTITIONED BY (days(p.at), bucket(4, p.u))") && shown.contains("'format-version' = '1'"),
        "{shown}"
    );
    assert_eq!(fixture.text(&format!("DROP TABLE s.t; {shown}; SHOW CREATE TABLE s.t")).await, shown);
}
