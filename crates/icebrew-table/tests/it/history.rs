use std::time::Duration;

use icebrew_table::AsOf;

use crate::{Fixture, text};

#[tokio::test]
async fn earlier_states_are_read_by_snapshot_time_tag_and_branch() {
    let fixture = Fixture::new();
    fixture.script("CREATE TABLE s.t AS SELECT 1 AS a; ALTER TABLE s.t CREATE TAG `First`").await;
    let first = fixture.text("SELECT snapshot_id FROM s.t.snapshots").await;
    let time = fixture.text("SELECT made_current_at FROM s.t.history").await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    let script = format!(
        "ALTER TABLE s.t RENAME COLUMN a TO b;
        INSERT INTO s.t VALUES (2);
        ALTER TABLE s.t CREATE BRANCH work;
        DELETE FROM s.t.branch_work WHERE b = 1;
        INSERT INTO s.t.branch_work SELECT b + 10 FROM s.t;
        SELECT t.a FROM s.t FOR VERSION AS OF {first} => 1;
        SELECT old.a, now.b FROM s.t VERSION AS OF 'First' old JOIN s.t now ON now.b > old.a => 1,2;
        SELECT a FROM s.t FOR TIMESTAMP AS OF '{time}' => 1;
        SELECT a FROM s.t FOR SYSTEM_TIME AS OF TIMESTAMP '{time}' AS x => 1;
        SELECT count(*) FROM s.t TIMESTAMP AS OF now() + INTERVAL '1 hour' => 2;
        SELECT count(*) FROM s.t TIMESTAMP AS OF 4000000000 => 2;
        SELECT b FROM s.t FOR VERSION AS OF 'work' ORDER BY b => 2 11 12;
        SELECT a FROM s.t.tag_First => 1;
        SELECT * FROM s.t TIMESTAMP AS OF '2001-01-01' => ! its history starts at;
        SELECT count(*) FROM s.t TIMESTAMP AS OF '2100-01-01 12:00' => 2;
        SELECT * FROM s.t VERSION AS OF 7 => ! no snapshot 7;
        SELECT * FROM s.t VERSION AS OF 'wrok' => ! did you mean `work`;
        INSERT INTO s.t.tag_First VALUES (1) => ! read-only;
        DELETE FROM s.t VERSION AS OF {first} => ! read-only;
        SELECT name, type FROM s.\"t$refs\" => First,TAG main,BRANCH work,BRANCH;
        SELECT operation, summary['total-records'] FROM s.t.snapshots => append,1 append,2 delete,1 append,3;
        SELECT count(*) FROM s.t.files VERSION AS OF 'First' => 1;
        SELECT sum(added_data_files_count) FROM s.t.manifests => 2;\n"
    );
    fixture.script(&script).await;
    fixture.load("s.t").await.rollback(&AsOf::Name(first)).await.unwrap();
    fixture
        .script("SELECT b FROM s.t => 1;\n USE s;\n SELECT is_current_ancestor FROM t.history => true false true")
        .await;
}

#[tokio::test]
async fn a_reader_keeps_its_snapshot_through_writes_and_default_upkeep() {
    let fixture = Fixture::new();
    fixture.script("CREATE TABLE s.t AS SELECT 1 AS a").await;
    let planned = fixture.rows("SELECT a FROM s.t").await;
    fixture.script("INSERT OVERWRITE s.t VALUES (2)").await;
    fixture.warehouse.engine().maintain(&fixture.load("s.t").await, false).await.unwrap();
    assert_eq!((text(planned).await, fixture.text("SELECT a FROM s.t").await), ("1".into(), "2".into()));
}
