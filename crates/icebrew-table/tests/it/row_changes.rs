use icebrew_table::Settings;

use crate::Fixture;

#[tokio::test]
async fn deletes_updates_and_merges_give_the_same_rows_in_both_modes() {
    for (mode, delete_files) in [("merge-on-read", 1), ("copy-on-write", 0)] {
        let script = format!(
            "CREATE TABLE s.t (id BIGINT NOT NULL, kind STRING, n INT) PARTITIONED BY (kind)
                TBLPROPERTIES ('write.delete.mode' = '{mode}', 'write.update.mode' = '{mode}', write.merge.mode = '{mode}');
            INSERT INTO s.t VALUES (1, 'a', 10), (2, 'a', NULL), (3, 'a', 30), (4, 'b', 40), (5, NULL, 50);
            DELETE FROM s.t WHERE n < 20;
            SELECT count(*) FROM s.t.delete_files => {delete_files};
            SELECT count(*), min(id) FROM s.t => 4,2;
            UPDATE s.t AS x SET x.kind = 'c', n = id * 2, id = n WHERE x.id IN (SELECT max(id) FROM s.t);
            SELECT * FROM s.t ORDER BY id => 2,a, 3,a,30 4,b,40 50,c,10;
            MERGE INTO s.t t USING (VALUES (2, 1), (3, 0), (7, 7), (8, 0), (NULL, 0)) AS s (id, n) ON t.id = s.id
                WHEN MATCHED AND s.n = 0 THEN DELETE
                WHEN MATCHED THEN UPDATE SET n = coalesce(t.n, 0) + s.n
                WHEN NOT MATCHED AND n > 0 THEN INSERT (id, n) VALUES (id, 70 / n)
                WHEN NOT MATCHED BY SOURCE AND kind = 'b' THEN UPDATE SET n = -n;
            SELECT * FROM s.t ORDER BY id => 2,a,1 4,b,-40 7,,10 50,c,10;
            MERGE INTO s.t USING (SELECT 5 AS n, 'z' AS kind, unnest([4, 9]) AS id) s ON t.id = s.id
                WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *;
            SELECT * FROM s.t WHERE n <> 10 ORDER BY id => 2,a,1 4,z,5 9,z,5;
            MERGE INTO s.t USING (VALUES (2), (2)) s (id) ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = 0 => ! more than one row;
            MERGE INTO s.t USING (VALUES (2), (2)) s (id) ON t.id = s.id WHEN MATCHED THEN DELETE;
            UPDATE s.t SET id = NULL => ! `id` is NOT NULL;
            UPDATE s.t SET n = 1, N = 2 => ! two values;
            UPDATE s.t SET nn = 1 => ! did you mean `n`;
            DELETE FROM s.t WHERE => ! not valid;
            DELETE FROM s.t WHRE => ! not valid;
            DELETE FROM s.t WHERE id = 4 LIMIT 1 => ! end of the statement;
            DELETE FROM s.t WHERE id NOT IN (SELECT unnest([4, NULL]));
            DELETE FROM s.t a WHERE EXISTS (SELECT 1 FROM s.t b WHERE b.n = a.n AND b.id < a.id);
            SELECT id FROM s.t ORDER BY id => 4 7;
            TRUNCATE TABLE s.t;
            SELECT count(*), (SELECT count(*) FROM s.t.files) FROM s.t => 0,0;\n"
        );
        Fixture::new().script(&script).await;
    }
}

#[tokio::test]
async fn an_overwrite_replaces_the_table_or_the_partitions_that_it_is_told_to() {
    Fixture::new()
        .script(
            "CREATE TABLE s.t (id INT) PARTITIONED BY (day DATE, kind STRING);
            INSERT INTO s.t VALUES (1, '2026-01-01', 'a'), (2, '2026-01-01', 'b'), (3, '2026-01-02', 'a'), (4, NULL, 'a');
            INSERT OVERWRITE s.t PARTITION (day = '2026-01-01') SELECT 5, 'c';
            INSERT OVERWRITE s.t PARTITION (day = NULL, kind = 'a') VALUES (6);
            SELECT id FROM s.t ORDER BY id => 3 5 6;
            INSERT OVERWRITE TABLE s.t PARTITION (day, kind) SELECT id + 10, day, kind FROM s.t WHERE id = 3;
            SELECT id FROM s.t ORDER BY id => 5 6 13;
            INSERT OVERWRITE s.t PARTITION (id = 1) SELECT NULL, NULL => ! not partitioned by;
            SET spark.sql.sources.partitionOverwriteMode = dynamic;
            INSERT OVERWRITE s.t VALUES (7, '2026-01-01', 'c');
            INSERT OVERWRITE s.t SELECT * FROM s.t WHERE false;
            SELECT id FROM s.t ORDER BY id => 6 7 13;
            SET spark.sql.sources.partitionOverwriteMode = static;
            INSERT OVERWRITE s.t BY NAME SELECT 'k' AS kind, 8 AS id;
            INSERT INTO s.t (kind, id) (SELECT 'l', 9);
            SELECT * FROM s.t ORDER BY id => 8,,k 9,,l;
            INSERT INTO s.t VALUES (1, NULL) => ! needs 3 values;
            INSERT INTO s.t SELECT 1 => ! needs 3 values;
            ",
        )
        .await;
}

#[tokio::test]
async fn values_keep_their_meaning_or_are_refused() {
    let fixture = Fixture::with(Settings { zone: "Asia/Tokyo".parse().unwrap(), ..Settings::default() });
    fixture
        .script(
            "CREATE TABLE s.t (i INT, l LONG, d DECIMAL(20, 2), at TIMESTAMP, local TIMESTAMP_NTZ, day DATE, u UUID, b BINARY);
            INSERT INTO s.t (l, d) VALUES (9007199254740993, 123456789012345678.91), (2.0, 19.99), (NULL, -1.005);
            SELECT l, d FROM s.t ORDER BY d => ,-1.01 2,19.99 9007199254740993,123456789012345678.91;
            UPDATE s.t SET d = d * 1.1 WHERE d = 19.99;
            SELECT d FROM s.t WHERE l = 2 => 21.99;
            INSERT INTO s.t (i) VALUES (1.5) => ! column `i` is INT;
            INSERT INTO s.t (i) VALUES (3000000000) => ! out of its range;
            INSERT INTO s.t (i) SELECT 'x' => ! 'x';
            INSERT INTO s.t (at) VALUES (5) => ! cannot take;
            INSERT INTO s.t (d) VALUES (1e30) => ! column `d`;
            INSERT OVERWRITE s.t (i, at, local, day) VALUES
                (1, '2026-01-02 03:00:00', '2026-01-02 03:00:00', '2026-01-02'),
                (2, TIMESTAMP '2026-01-02 03:00:00', TIMESTAMP '2026-01-02 03:00:00', TIMESTAMP '2026-01-02 03:00:00'),
                (3, TIMESTAMP '2026-01-01 18:00:00Z', TIMESTAMP '2026-01-01 18:00:00Z', TIMESTAMP '2026-01-01 18:00:00Z');
            SELECT DISTINCT at, local, day FROM s.t => 2026-01-02T03:00:00+09:00,2026-01-02T03:00:00,2026-01-02;
            UPDATE s.t SET at = day, u = '00000000-0000-0000-0000-0000000000ff', b = X'0A';
            SELECT DISTINCT at, u, b FROM s.t => 2026-01-02T00:00:00+09:00,000000000000000000000000000000ff,0a;
            INSERT INTO s.t (at) VALUES (current_timestamp());
            ",
        )
        .await;
}

#[tokio::test]
async fn nested_values_are_written_and_changed_member_by_member() {
    Fixture::new()
        .script(
            "CREATE TABLE s.t (id INT, who STRUCT<firstName: STRING, home: STRUCT<x: INT, y: INT>>, tags ARRAY<STRING>, n MAP<STRING, ARRAY<INT>>);
            INSERT INTO s.t VALUES (1, named_struct('home', struct(1, 2), 'firstname', 'ann'), array('a', NULL), map('k', array(1), 'l', array(2, 3))),
                (2, NULL, array(), NULL);
            UPDATE s.t SET who.home.y = who.home.x + 10;
            MERGE INTO s.t USING (VALUES (2), (3)) s (id) ON s.id = t.id
                WHEN MATCHED THEN UPDATE SET who.firstName = 'bo' WHEN NOT MATCHED THEN INSERT (id, tags) VALUES (id, ['z']);
            SELECT id, who.firstName, t.who.home, tags, n FROM s.t ORDER BY id => 1,ann,{x: 1, y: 11},[a, ],{k: [1], l: [2, 3]} 2,bo,{x: , y: },[], 3,,,[z],;
            UPDATE s.t SET who = named_struct('firstName', 'x', 'typo', 1) => ! no column `typo`;
            ",
        )
        .await;
}

#[tokio::test]
async fn names_match_in_any_letter_case_and_keep_their_own() {
    let fixture = Fixture::new();
    std::fs::write(fixture.folder.path().join("Gone Users.csv"), "USERID;Name\n2;bo\n").unwrap();
    fixture
        .script(
            "CREATE TABLE Shop.Users (userId INT, `Full Name` STRING);
            INSERT INTO shop.USERS (USERID, \"full name\") VALUES (1, 'ann'), (2, 'bo');
            DELETE FROM shop.users WHERE userid IN (SELECT userid FROM 'Gone Users.csv');
            MERGE INTO shop.users USING 'Gone Users.csv' ON users.userId = 0 WHEN NOT MATCHED THEN INSERT VALUES (userId + 1, name);
            CREATE TABLE shop.copy AS SELECT *, \"userId\" + 1 AS nextId FROM shop.users;
            SELECT * FROM shop.copy ORDER BY NEXTID => 1,ann,2 3,bo,4;
            DESCRIBE shop.copy => userId,INT,true, Full Name,STRING,true, nextId,BIGINT,true,;
            SELECT name FROM '*.csv' AS a JOIN csv.`Gone Users.csv` b USING (userid, name) => bo;
            SELECT * FROM 'none.parquet' => ! no such file;
            DELETE FROM 'Gone Users.csv' => ! can only be read;
            ",
        )
        .await;
}

#[tokio::test]
async fn equality_deletes_make_an_upsert_and_reach_earlier_partitioning() {
    let fixture = Fixture::new();
    fixture
        .script(
            "CREATE TABLE s.t (id INT, name STRING) PARTITIONED BY (truncate(1, name));
            INSERT INTO s.t VALUES (1, 'a'), (2, 'b'), (NULL, 'c');
            ALTER TABLE s.t REPLACE PARTITION FIELD truncate(1, name) WITH bucket(2, id);\n",
        )
        .await;
    let (engine, keys) = (fixture.warehouse.engine(), fixture.rows("SELECT unnest([1, NULL]) AS id").await);
    let (table, deletes) = engine.stage_equality_deletes(&fixture.load("s.t").await, keys).await.unwrap();
    let new = fixture.warehouse.stage(&table, fixture.rows("SELECT 1 AS id, 'new' AS name").await).await.unwrap();
    table.commit(&deletes.adding(table.metadata().default_partition_spec_id(), new)).await.unwrap();
    fixture
        .script(
            "SELECT * FROM s.t ORDER BY id => 1,new 2,b;
            SELECT count(*) FROM s.t => 2;
            ALTER TABLE s.t ALTER COLUMN id TYPE BIGINT;
            SELECT name FROM s.t ORDER BY name => b new;\n",
        )
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_updates_of_one_row_are_all_applied() {
    let fixture = Fixture::new();
    fixture.script("CREATE TABLE s.t AS SELECT value AS id, 0 AS n FROM range(3)").await;
    let race = |number: i32| {
        let warehouse = fixture.warehouse.clone();
        let once = "INSERT INTO s.t SELECT 9, 0 WHERE NOT EXISTS (SELECT 1 FROM s.t WHERE id = 9)";
        tokio::spawn(async move {
            warehouse.sql(&format!("UPDATE s.t SET n = n + {number} WHERE id = 1; {once}")).await.map(drop).unwrap()
        })
    };
    futures::future::try_join_all((1..=6).map(race)).await.unwrap();
    assert_eq!(fixture.text("SELECT * FROM s.t ORDER BY id").await, "0,0 1,21 2,0 9,0");
}
