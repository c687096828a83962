use icebrew_pipeline::{SensorMode, TaskError, Xcom};
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_time_out_skips_with_soft_fail_and_otherwise_fails_without_a_retry_in_every_mode() {
    for (mode, waiting) in
        [("deferred", TaskState::Deferred), ("reschedule", TaskState::UpForReschedule), ("poke", TaskState::Running)]
    {
        let rig = Rig::new().await;
        let serving = rig.serve(dag(json!({
            "default_args": { "mode": mode, "timeout": "1h", "retries": 2 },
            "tasks": { "soft": { "wait_for_file": "x", "soft_fail": true }, "hard": { "wait_for_file": "x" } },
        })));
        rig.until("soft", waiting).await;
        rig.until("hard", waiting).await;
        rig.pass(3600);
        rig.until("soft", TaskState::Skipped).await;
        assert_eq!(rig.until("hard", TaskState::Failed).await.tries, 1);
        serving.stop().await;
    }
}

#[tokio::test]
async fn an_unexpected_error_fails_a_deferred_sensor_despite_soft_fail() {
    let trigger = |error: TaskError| {
        Task::new().soft_fail(true).trigger(Code::new(move |_| std::future::ready(Err(error.clone()))))
    };
    let written = Dag::default()
        .task("error", trigger(TaskError::Error("broken".into())))
        .task("pattern", Task::new().wait_for_file("[").soft_fail(true))
        .task("gives_up", trigger(TaskError::Fail("never".into())));
    let (_, tasks) = Rig::new().await.run(written).await;
    assert_eq!(
        ["error", "pattern", "gives_up"].map(|id| tasks[id].state),
        [TaskState::Failed, TaskState::Failed, TaskState::Skipped]
    );
}

#[tokio::test]
async fn a_deferred_wait_keeps_its_deadline_over_a_restart() {
    let rig = Rig::new().await;
    let hour = Duration::from_secs(3600);
    let written = Dag::default()
        .task("file", Task::new().wait_for_file("{{ ds }}*.csv").timeout(hour))
        .task("own", Task::new().trigger(Code::new(|_| std::future::pending())).timeout(hour));
    let serving = rig.serve(written.clone());
    let deadline = rig.until("own", TaskState::Deferred).await.due_at;
    rig.until("file", TaskState::Deferred).await;
    serving.stop().await;
    rig.pass(3600);
    // There is always one more poke.
    rig.write("2026-03-01-a.csv", "");
    let (_, tasks) = rig.run(written).await;
    assert_eq!((tasks["file"].state, tasks["file"].tries), (TaskState::Success, 1));
    assert_eq!((tasks["own"].state, tasks["own"].ended_at), (TaskState::Failed, deadline));
}

#[tokio::test]
async fn only_poke_mode_holds_a_slot() {
    for mode in [SensorMode::Deferred, SensorMode::Reschedule, SensorMode::Poke] {
        let rig = Rig::new().await;
        let written = Dag { schedule: Some("@daily".parse().unwrap()), ..Dag::default() }
            .task("waits", Task::new().wait_until("06:00".parse::<chrono::NaiveTime>().unwrap()).mode(mode))
            .task("delay", Task::new().wait(Duration::from_secs(60)))
            .task("works", giving(Ok(Value::Null)).after(["delay"]));
        let serving = Serving::of(rig.scheduler(written).with_slots(1.try_into().unwrap()));
        eventually(async || rig.log("waits").await.contains("it is not 2026-03-02T06:00:00")).await;
        rig.pass(60);
        rig.until("delay", TaskState::Success).await;
        if mode != SensorMode::Poke {
            rig.until("works", TaskState::Success).await;
        }
        rig.pass(6 * 3600);
        let started = rig.until("works", TaskState::Success).await.started_at;
        assert_eq!(started == Some(rig.clock.now()), mode == SensorMode::Poke);
        serving.stop().await;
    }
}

#[tokio::test]
async fn pokes_keep_their_interval_or_back_off() {
    let rig = Rig::new().await;
    let serving = rig.serve(dag(json!({ "default_args": { "poke_interval": 60, "timeout": 600 }, "tasks": {
        "even": { "wait_for_bash": "echo >> even; false" },
        "backs_off": { "wait_for_bash": "echo >> backs_off; false", "exponential_backoff": true },
    } })));
    rig.until("backs_off", TaskState::Deferred).await;
    for minute in 1..=10 {
        eventually(async || rig.read("even").len() == minute).await;
        rig.pass(60);
    }
    rig.until("even", TaskState::Failed).await;
    rig.until("backs_off", TaskState::Failed).await;
    serving.stop().await;
    assert!(rig.read("even").len() == 11 && (3..=6).contains(&rig.read("backs_off").len()));
}

#[tokio::test]
async fn a_task_of_another_dag_is_awaited_for_the_same_interval() {
    let rig = Rig::new().await;
    let waiting = dag(
        json!({ "schedule": "@daily", "tasks": { "a": { "wait_for_task": "other/b" }, "all": { "wait_for_task": "other" } } }),
    );
    let pipeline = rig.pipeline(waiting).with_dag("other", Dag::default().task("b", giving(Ok(1.into()))));
    let scheduler = Scheduler::new(pipeline, rig.store.clone()).unwrap().with_clock(rig.clock.clone());
    let serving = Serving::of(scheduler.clone());
    for (day, state) in [("2026-02-28", TaskState::Deferred), ("2026-03-01", TaskState::Success)] {
        let intervals = scheduler.intervals("other", None, Some(day.parse().unwrap())).unwrap();
        scheduler.backfill("other", &intervals, false, futures::stream::pending()).await.unwrap();
        for id in ["a", "all"] {
            eventually(async || rig.log(id).await.contains("has not succeeded")).await;
            rig.pass(60);
            rig.until(id, state).await;
        }
    }
    serving.stop().await;
    assert_eq!(rig.store.task("other", at(START), "b").await.unwrap().unwrap().xcom, Some(Xcom::Value(1.into())));
}
