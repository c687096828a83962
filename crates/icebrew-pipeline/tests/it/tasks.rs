use icebrew_pipeline::{TaskError, Xcom};
use serde_json::json;

use super::*;

#[tokio::test]
async fn trigger_rules_follow_airflows_table() {
    // Each pair of Success, Failed, sKipped and Upstream failed, and whether a task after both Runs.
    let pairs = ["SS", "SF", "SK", "SU", "FF", "FK", "FU", "KK", "KU", "UU"];
    let rules = [
        ("all_success", "RUKUUUUKUU"),
        ("all_failed", "KKKKRKRKKR"),
        ("all_done", "RRRRRRRRRR"),
        ("all_done_min_one_success", "RRKRUKUKKU"),
        ("all_skipped", "KKKKKKKRKK"),
        ("one_success", "RRRRUUUKUU"),
        ("one_failed", "KRKRRRRKRR"),
        ("one_done", "RRRRRRRKKK"),
        ("none_failed", "RURUUUURUU"),
        ("none_failed_min_one_success", "RURUUUUKUU"),
        ("none_skipped", "RRKRRKRKKR"),
        ("always", "RRRRRRRRRR"),
    ];
    let mut all = Dag::default();
    for side in 0..2 {
        all = all
            .task(format!("S{side}"), giving(Ok(Value::Null)))
            .task(format!("F{side}"), giving(Err(TaskError::Error("no".into()))))
            .task(format!("K{side}"), giving(Err(TaskError::Skip("no".into()))))
            .task(format!("U{side}"), Task::new().empty(true).after(["F0"]));
    }
    for ((rule, _), pair) in itertools::iproduct!(rules, pairs) {
        let after = [format!("{}0", &pair[..1]), format!("{}1", &pair[1..])];
        let task = serde_json::from_value(json!({ "empty": true, "after": after, "trigger_rule": rule }));
        all = all.task(format!("{rule}.{pair}"), task.unwrap());
    }
    let (state, tasks) = Rig::new().await.run(all).await;
    for (rule, expected) in rules {
        let letter = |pair| match tasks[&format!("{rule}.{pair}")].state {
            TaskState::Success => 'R',
            TaskState::Skipped => 'K',
            TaskState::UpstreamFailed => 'U',
            other => panic!("{other}"),
        };
        assert_eq!(String::from_iter(pairs.map(letter)), expected, "{rule}");
    }
    assert_eq!(state, RunState::Failed);
}

#[tokio::test]
async fn retries_back_off_and_survive_a_restart() {
    let rig = Rig::new().await;
    let written = dag(json!({
        "default_args": { "retries": 3, "retry_delay": "1m", "retry_exponential_backoff": true, "max_retry_delay": 200 },
        "tasks": { "a": { "bash": "echo try {{ ti.try_number }} >&2; exit 3" } },
    }));
    for (tries, delays) in [(1, 60..120), (2, 120..201), (3, 200..201)] {
        let serving = rig.serve(written.clone());
        eventually(async || rig.task("a").await.tries == tries).await;
        let due = rig.until("a", TaskState::UpForRetry).await.due_at.unwrap();
        assert!(delays.contains(&(due - rig.clock.now()).num_seconds()), "{due}");
        serving.stop().await;
        rig.clock.set(due);
    }
    let (state, tasks) = rig.run(written).await;
    assert_eq!((state, tasks["a"].problem.as_deref()), (RunState::Failed, Some("exit code 3: try 4")));
    assert_eq!(rig.store.logs("d", at(START), "a").await.unwrap().len(), 4);
}

#[tokio::test]
async fn a_time_out_ends_the_whole_process_group() {
    let rig = Rig::new().await;
    let bash = "(trap '' TERM; while :; do echo >> beats; sleep 0.02; done) & wait";
    let serving = rig.serve(dag(json!({ "tasks": { "a": { "bash": bash, "execution_timeout": "1h" } } })));
    eventually(async || !rig.read("beats").is_empty()).await;
    rig.pass(3600);
    assert!(rig.until("a", TaskState::Failed).await.problem.unwrap().contains("execution_timeout"));
    let beats = rig.read("beats");
    tokio::time::sleep(Duration::from_millis(300)).await;
    assert_eq!(rig.read("beats"), beats);
    serving.stop().await;
}

#[tokio::test]
async fn a_stopped_scheduler_lets_its_task_end_and_the_next_goes_on() {
    let rig = Rig::new().await;
    let written = dag(json!({ "tasks": {
        "a": { "bash": "until [ -e go ]; do sleep 0.02; done; echo 41" },
        "b": { "bash": "echo $(( {{ ti.xcom_pull(task_ids='a') }} + 1 ))", "after": "a" },
    } }));
    let serving = rig.serve(written.clone());
    rig.until("a", TaskState::Running).await;
    serving.0.unbounded_send(()).unwrap();
    rig.write("go", "");
    serving.1.await.unwrap();
    assert_eq!((rig.task("a").await.state, rig.task("b").await.tries), (TaskState::Success, 0));
    let (_, tasks) = rig.run(written).await;
    assert_eq!((tasks["a"].tries, tasks["b"].xcom.clone()), (1, Some(Xcom::Value("42".into()))));
}

#[tokio::test]
async fn a_large_value_fails_only_the_task_that_pulls_it_and_a_panic_only_its_own() {
    let written = Dag::default()
        .task("large", giving(Ok("x".repeat(70_000).into())))
        .task("pulls", Task::new().bash("echo {{ ti.xcom_pull('large') }}").after(["large"]))
        .task("panics", Task::new().closure(Code::new(|_| async { panic!("on purpose") })));
    let (_, tasks) = Rig::new().await.run(written).await;
    assert_eq!((tasks["large"].state, tasks["panics"].state), (TaskState::Success, TaskState::Failed));
    assert!(tasks["pulls"].problem.as_ref().unwrap().contains("over the 64 KiB"));
}

#[tokio::test]
async fn the_end_of_a_long_line_is_not_taken_for_the_value() {
    let bash = "head -c 1048580 /dev/zero | tr '\\0' x; echo";
    let (_, tasks) = Rig::new().await.run(Dag::default().task("a", Task::new().bash(bash))).await;
    assert_eq!(tasks["a"].xcom, Some(Xcom::TooLarge));
}

#[tokio::test]
async fn a_log_keeps_its_start_and_end_and_no_secret() {
    let rig = Rig::new().await;
    // A line is read 1 MiB at a time, which cuts the second secret in two.
    let bash = "echo first hunter22; printf '%1048572s' ''; echo hunter22; \
                head -c 40000000 /dev/zero | tr '\\0' x | fold -w 4000; echo; echo last; sleep 0.1; echo hunter22 >&2; false";
    let mut pipeline = rig.pipeline(Dag::default().task("a", Task::new().bash(bash)));
    pipeline.secrets.push("hunter22".into());
    let scheduler = Scheduler::new(pipeline, rig.store.clone()).unwrap().with_clock(rig.clock.clone());
    scheduler
        .backfill("d", &scheduler.intervals("d", None, None).unwrap(), false, futures::stream::pending())
        .await
        .unwrap();
    let log = rig.log("a").await;
    assert!(log.starts_with("first ***\n") && log.ends_with("last\n***\nfailed: exit code 1: ***\n"));
    assert!(!log.contains("hunt") && log.contains(" ***\nxxxx"));
    assert_eq!(rig.task("a").await.problem.unwrap(), "exit code 1: ***");
}

#[tokio::test]
async fn faults_are_found_at_load() {
    let rig = Rig::new().await;
    for (tasks, expected) in [
        (json!({ "a": { "bash": "", "after": "b" }, "b": { "bash": "", "after": "a" } }), "cycle: a after b after a"),
        (
            json!({ "load": { "bash": "" }, "b": { "bash": "", "after": "lod" } }),
            "b.after: there is no task `lod`; did you mean `load`?",
        ),
        (json!({ "a": { "bash": "", "sql": "" } }), "this has `bash` and `sql`"),
        (json!({ "a": { "retries": 1 } }), "it needs a kind"),
        (json!({ "a": { "bash": "", "timeout": 5 } }), "did you mean `execution_timeout`?"),
        (json!({ "a": { "sql": "", "connection": "db" } }), "there is no connection `db`"),
        (json!({ "a": { "bash": "{{ ds_no_dash }}" } }), "did you mean `ds_nodash`?"),
        (json!({ "a": { "bash": "{{ params.x }}" } }), "has no `params.x`"),
        (json!({ "a": { "bash": "", "env": { "X": "{{ ds" } } }), "a.env: line 1 of the template"),
        (json!({ "a": { "bash": "" }, "b": { "bash": "{{ ti.xcom_pull('a') }}" } }), "`a` is not upstream"),
        (json!({ "a": { "python": "module::function" } }), "write it as"),
        (json!({ "a": { "wait_for_task": "d/b" } }), "there is no task `b`"),
    ] {
        let fault = rig.pipeline(dag(json!({ "tasks": tasks }))).checked().err().unwrap().to_string();
        assert!(fault.contains(expected), "{fault}");
    }
    for schedule in ["0 0 30 2 *", "@once", "* * * * * *", "daily"] {
        assert!(schedule.parse::<icebrew_pipeline::Schedule>().is_err(), "{schedule}");
    }
}
