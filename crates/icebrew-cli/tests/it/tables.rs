use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::Sample;

impl Sample {
    fn empty() -> Self {
        let sample = Self(tempfile::tempdir().unwrap());
        sample.write("icebrew.conf", "name = tables");
        sample
    }

    fn csv(&self, sql: &str) -> String {
        self.call(0, &["sql", "--format", "csv", sql]).0
    }
}

#[test]
fn a_table_is_inspected_mended_and_rolled_back() {
    let sample = Sample::empty();
    let inserts = (0..6).map(|n| format!("INSERT INTO s.t VALUES ('a', {n}), ('b', {n} + 10);")).collect::<String>();
    let done =
        sample.json(0, &["sql", &format!("CREATE TABLE s.t (kind STRING, n INT) PARTITIONED BY (kind); {inserts}")]);
    assert_eq!((&done["statements"][0]["action"], &done["statements"][6]["inserted"]), (&json!("created"), &json!(2)));

    let explained = sample.json(0, &["table", "explain", "s.t", "--where", "kind = 'a' AND n >= 4"]);
    let counts =
        ["files_total", "files_in_matching_partitions", "files_read"].map(|key| explained[key].as_u64().unwrap());
    assert_eq!(counts, [12, 6, 2]);
    assert!(sample.call(1, &["table", "explain", "s.t", "--where", "m = 1"]).1.contains("No field named m"));
    let tree = sample.call(0, &["table", "tree", "s.t"]).0;
    assert_eq!((tree.matches("reused").count(), tree.matches("kind=a").count()), (5, 6), "{tree}");
    assert!(sample.call(0, &["table", "health"]).0.contains("icebrew table compact s.t"));

    let first = sample.json(0, &["table", "history", "s.t"])["snapshots"][0].clone();
    sample.call(0, &["table", "tag", "s.t", "first", "--time", first["committed_at"].as_str().unwrap()]);
    for upkeep in ["compact", "expire", "rewrite-manifests", "remove-orphans", "remove-old-metadata"] {
        assert_eq!(sample.json(0, &["table", upkeep, "s.t", "--dry-run"])["dry_run"], true);
    }
    assert!(sample.call(0, &["maintain", "--dry-run"]).0.contains("to do: rewrite 12 data files"));
    assert_eq!(sample.json(0, &["maintain"])["tables"][0]["compacted"]["files_added"], 2);
    assert!(sample.call(0, &["table", "health", "s.t"]).0.contains("nothing to mend"));
    assert_eq!(sample.json(0, &["table", "expire", "s.t", "--keep", "1"])["snapshots"].as_array().unwrap().len(), 5);
    assert_eq!(sample.json(0, &["table", "rollback", "s.t", "first"])["snapshot_id"], first["snapshot_id"]);
    assert_eq!(sample.csv("SELECT sum(n) AS n FROM s.t"), "n\n10\n");
}

#[test]
fn files_are_queried_without_a_project_and_a_script_is_read_from_a_pipe() {
    let sample = Sample(tempfile::tempdir().unwrap());
    sample.call(0, &["sql", "SELECT 1 AS \"Id\"", "-o", "a.parquet"]);
    sample.call(0, &["sql", "SELECT 2 AS \"Id\", 'x' AS more", "-o", "b.parquet"]);
    assert_eq!(sample.csv("SELECT * FROM '*.parquet' ORDER BY id"), "Id,more\n1,\n2,x\n");
    assert!(sample.call(2, &["sql", "CREATE TABLE t (a INT)"]).1.contains("icebrew init"));

    sample.write("icebrew.conf", "name = tables");
    let mut script = sample.command(&["sql"]).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let sql = "CREATE TABLE t AS SELECT * FROM 'a.parquet';\n-- a note; no statement\nINSERT INTO t VALUES ('x');\nDROP TABLE t;";
    script.stdin.take().unwrap().write_all(sql.as_bytes()).unwrap();
    assert_eq!(script.wait().unwrap().code(), Some(1));
    assert_eq!(sample.csv("SELECT * FROM t"), "Id\n1\n");
}

#[test]
fn eight_processes_race_200_inserts_into_one_table() {
    let sample = Sample::empty();
    sample.call(0, &["sql", "CREATE TABLE s.t (writer INT, n INT)"]);
    let start = |writer| {
        let inserts = (0..25).map(|n| format!("INSERT INTO s.t VALUES ({writer}, {n});")).collect::<String>();
        sample.command(&["sql", &inserts]).stderr(Stdio::null()).spawn().unwrap()
    };
    let mut writers: Vec<_> = (0..8).map(start).collect();
    while writers.iter_mut().any(|writer| writer.try_wait().unwrap().is_none()) {
        sample.call(0, &["maintain"]);
    }
    assert!(writers.iter_mut().all(|writer| writer.wait().unwrap().success()));
    assert_eq!(sample.csv("SELECT count(*) AS n, count(DISTINCT (writer, n)) AS kinds FROM s.t"), "n,kinds\n200,200\n");
}
