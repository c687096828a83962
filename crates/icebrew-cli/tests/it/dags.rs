use super::*;

const DAYS: [&str; 4] = ["--from", "2026-01-05", "--to", "2026-01-06"];

fn run(sample: &Sample, code: i32, dag: &str) -> Value {
    sample.json(code, &[&["dag", "run", dag][..], &DAYS].concat())["runs"].take()
}

#[test]
fn implied_dags_build_what_a_run_builds() {
    let sample = Sample::new();
    let dags = sample.json(0, &["dag", "list"]);
    let names: Vec<_> = dags["dags"].as_array().unwrap().iter().map(|dag| dag["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["sources.app", "features.sku_interest_v1", "features.account_spend_v1", "nightly"]);
    let graph = sample.call(0, &["dag", "graph", "features.account_spend_v1"]).0;
    assert_eq!(graph, "wait_for_actions.ordered_v1 (wait_for_table)\n  build (run) <- wait_for_actions.ordered_v1\n");
    for name in &names[..3] {
        run(&sample, 0, name);
    }
    assert_eq!(sample.call(0, &["run"]).1, "Nothing to do: everything is up to date.\n");
    run(&sample, 0, "nightly");
    assert!(sample.call(0, &["dag", "logs", "nightly", "report"]).0.ends_with("2026-01-06 is built and checked\n"));
}

#[test]
fn a_table_day_is_not_there_while_it_is_unbuilt_or_stale() {
    let sample = Sample::new();
    let dag = r#"dags.w.tasks.a { wait_for_table = "features.account_spend_v1", timeout = 0 }"#;
    sample.write("definitions/w.conf", dag);
    assert!(run(&sample, 1, "w")[0]["tasks"][0]["problem"].as_str().unwrap().contains("not built yet"));
    sample.call(0, &["run"]);
    let raw = sample.0.path().join("raw/2026-01-06");
    std::fs::copy(raw.join("events-0.jsonl"), raw.join("late.jsonl")).unwrap();
    let runs = run(&sample, 1, "w");
    assert_eq!([&runs[0]["state"], &runs[1]["state"]], ["success", "failed"]);
    sample.call(0, &["run"]);
    let runs = run(&sample, 0, "w");
    assert_eq!([&runs[0]["tasks"][0]["tries"], &runs[1]["tasks"][0]["tries"]], [2, 3]);
}

#[test]
fn a_held_back_day_fails_its_task_and_what_follows() {
    let sample = Sample::new();
    sample.write(
        "definitions/strict.conf",
        "checks.orders.constraints = [{ metric = size, max = 0 }]\ndags.nightly.tasks.build.retries = 0",
    );
    let tasks = run(&sample, 1, "nightly")[0]["tasks"].take();
    assert!(tasks[1]["problem"].as_str().unwrap().contains("`actions.ordered_v1` is held back"), "{tasks}");
    assert_eq!(tasks[3]["state"], "upstream_failed");
    assert!(sample.call(0, &["dag", "clear", "nightly", "--only-failed"]).0.contains("cleared 3 tasks"));
    assert_eq!(sample.json(0, &["dag", "runs", "nightly"])["runs"][1]["state"], "queued");
}

#[test]
fn a_wrong_dag_is_named_with_its_file_and_line() {
    let sample = Sample::new();
    for (task, command, expected) in [
        ("bash = x, after = a", &["status"][..], "tasks form a cycle: a after a"),
        ("bash = x, retrys = 1", &["status"], "did you mean `retries`?"),
        ("run = actions.orderd_v1", &["dag", "list"], "did you mean `actions.ordered_v1`?"),
        ("wait_for_table = actions.x", &["dag", "list"], "there is no table `actions.x`"),
    ] {
        sample.write("definitions/d.conf", &format!("\ndags.d.tasks.a {{ {task} }}"));
        let message = sample.call(2, command).1;
        assert!(message.contains("definitions/d.conf:2") && message.contains(expected), "{message}");
    }
}
