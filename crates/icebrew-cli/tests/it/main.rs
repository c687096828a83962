#![cfg(test)]

mod dags;
mod streams;
mod tables;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

struct Sample(TempDir);

impl Sample {
    fn new() -> Self {
        let sample = Self(tempfile::tempdir().unwrap());
        sample.call(0, &["init", ".", "--events", "1500", "--days", "2"]);
        sample
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_icebrew"));
        command.current_dir(self.0.path()).args(arguments);
        command
    }

    /// Returns stdout and stderr.
    fn call(&self, code: i32, arguments: &[&str]) -> (String, String) {
        let output = self.command(arguments).output().unwrap();
        let (stdout, stderr) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        assert_eq!(output.status.code(), Some(code), "{arguments:?}: {stderr}");
        (stdout, stderr)
    }

    fn json(&self, code: i32, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.call(code, &[arguments, &["--json"]].concat()).0).unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.0.path().join("definitions")).unwrap();
        std::fs::write(self.0.path().join(name), text).unwrap();
    }
}

#[test]
fn the_sample_runs_once_and_then_has_nothing_to_do() {
    let sample = Sample::new();
    assert!(sample.call(0, &["run", "--dry-run"]).0.contains("not built yet"));
    let preview = sample.json(0, &["try", "searched_v1", "raw/2026-01-05/events-0.jsonl", "--limit", "2"]);
    assert_eq!(preview["rows"].as_array().unwrap().len(), 2);
    assert!(sample.call(0, &["parsers"]).0.contains("searched_v1.hits"));
    assert!(!sample.0.path().join("warehouse").exists());

    let (tables, _) = sample.call(0, &["run"]);
    assert!(tables.contains("malformed") && tables.contains("features.account_spend_v1"), "{tables}");
    assert_eq!(sample.call(0, &["run"]), (String::new(), "Nothing to do: everything is up to date.\n".to_owned()));
    assert_eq!(
        sample.json(0, &["status"])["tables"][0]["days"][0],
        json!({ "day": "2026-01-05", "state": "built", "reason": null })
    );
}

#[test]
fn wrong_calls_exit_2_and_failures_exit_1() {
    let sample = Sample::new();
    assert!(sample.call(2, &["-C", "raw", "run"]).1.contains("icebrew init"));
    assert!(sample.call(2, &["init", "."]).1.contains("exists"));
    assert!(sample.call(2, &["run", "actions.serched_v1"]).1.contains("did you mean `actions.searched_v1`?"));
    assert!(sample.call(2, &["run", "--from", "5.1.2026"]).1.contains("YYYY-MM-DD"));
    assert!(sample.json(2, &["check", "order"])["error"].as_str().unwrap().contains("did you mean `orders`?"));
    assert!(
        sample
            .call(1, &["run", "searched_v1", "--from", "2026-01-06", "--to", "2026-01-07"])
            .1
            .contains("has no files")
    );
    assert!(sample.call(1, &["sql", "SELECT txt FROM actions.searched_v1"]).1.contains("text"));
    sample.write("definitions/a.conf", "parsers.hits_v1.type = long");
    assert!(sample.call(2, &["run"]).1.contains("--rebuild actions.searched_v1"));
}

#[test]
fn check_reports_every_constraint_in_the_order_written() {
    let sample = Sample::new();
    sample.call(0, &["run", "ordered_v1"]);
    sample.write("prices.csv", "sku;price\na;1\nb;\n");
    sample.write(
        "definitions/a.conf",
        r#"checks.file { file = "prices.csv", constraints = [{ metric = size, equals = 2 }, { metric = completeness, column = price, min = 1 }] }
           checks.absent { file = "gone.csv", constraints = [{ metric = size, min = 0 }] }
           checks.log { table = "quality.results", time = day, constraints = [{ metric = size, equals = 4 }] }"#,
    );
    let results = sample.json(1, &["check", "--from", "2026-01-06"]);
    let summary =
        |result: &Value| ["suite", "day", "metric", "status"].map(|key| result[key].as_str().unwrap_or("-")).join(" ");
    assert_eq!(
        results["results"].as_array().unwrap().iter().map(summary).collect::<Vec<_>>()[3..],
        [
            "orders 2026-01-06 mean passed",
            "file - size passed",
            "file - completeness failed",
            "absent - size error",
            "log 2026-01-06 size passed"
        ]
    );
    assert_eq!(sample.json(0, &["sql", "SELECT count(*) AS n FROM quality.results"]), json!([{ "n": 16 }]));
    sample.call(0, &["check", "orders"]);
}

#[test]
fn query_results_stay_text_in_every_format() {
    let sample = Sample::new();
    let query = "SELECT '=1+1' AS a, '-5' AS b, NULL::INT AS c, [1, 2] AS d, chr(27) || '[2J' AS e";
    assert_eq!(sample.call(0, &["sql", query, "--format", "csv"]).0, "a,b,c,d,e\n'=1+1,-5,,\"[1, 2]\",\u{1b}[2J\n");
    assert!(!sample.call(0, &["sql", query]).0.contains('\u{1b}'));
    assert_eq!(sample.json(0, &["sql", "SELECT 1 WHERE false"]), json!([]));

    sample.call(0, &["sql", query, "-o", "out.jsonl"]);
    sample.call(1, &["sql", "SELECT 1 / (value - 9000) FROM range(10000)", "-o", "out.jsonl"]);
    let written: Value = serde_json::from_slice(&std::fs::read(sample.0.path().join("out.jsonl")).unwrap()).unwrap();
    assert_eq!(written, json!({ "a": "=1+1", "b": "-5", "c": null, "d": [1, 2], "e": "\u{1b}[2J" }));
    sample.call(2, &["sql", query, "-o", "out.xlsx"]);
}

#[test]
fn runs_that_are_killed_at_any_point_end_in_the_same_rows() {
    const DIGEST: &str = "SELECT (SELECT md5(string_agg(id || slot || arrival_day, '' ORDER BY id, slot)) FROM actions.list_viewed_v1) AS a,
                          (SELECT sum(shown_7d) FROM features.sku_interest_v1) AS b, (SELECT count(*) FROM rejects.app) AS c";
    let (calm, killed) = (Sample::new(), Sample::new());
    let start = Instant::now();
    calm.call(0, &["run"]);
    let whole_run: Duration = start.elapsed();
    for twelfths in 1..12 {
        let mut run = killed.command(&["run"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(whole_run * twelfths / 12);
        run.kill().unwrap();
        run.wait().unwrap();
    }
    killed.call(0, &["run"]);
    assert_eq!(killed.json(0, &["sql", DIGEST]), calm.json(0, &["sql", DIGEST]));
}
