use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use icebrew_pipeline::{Clearing, Interval, Timetable};
use itertools::Itertools;
use rand::prelude::*;
use serde_json::json;

use super::*;

fn timetable(cron: &str, zone: &str) -> Timetable {
    Timetable { schedule: cron.parse().unwrap(), zone: zone.parse().unwrap() }
}

#[test]
fn a_manual_run_just_after_a_skipped_hour_has_the_whole_day() {
    let interval = timetable("0 2 * * *", "America/New_York").last_ended(at("2024-03-10T07:30:00Z"));
    assert_eq!(interval, Some(Interval { start: at("2024-03-09T07:00:00Z"), end: at("2024-03-10T07:00:00Z") }));
}

#[test]
fn a_repeated_hour_runs_twice_only_on_an_hourly_schedule() {
    let starts = |cron, day: &str| {
        let day = day.parse().unwrap();
        timetable(cron, "Europe/Berlin").on_days(day, day).map(|run| run.start).collect_vec()
    };
    assert_eq!((starts("@hourly", "2026-10-25").len(), starts("30 * * * *", "2026-03-29").len()), (25, 23));
    assert_eq!(starts("30 2 * * *", "2026-10-25"), [at("2026-10-25T01:30:00Z")]);
    assert_eq!(starts("30 2 * * *", "2026-03-29"), [at("2026-03-29T01:30:00Z")]);
}

#[test]
fn intervals_have_no_gaps_and_are_the_same_from_either_side() {
    let mut random = StdRng::seed_from_u64(8);
    let zones = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago", "Asia/Kathmandu"];
    for _ in 0..150 {
        let minute = ["0", "30", "*/20", "15,45"].choose(&mut random).unwrap();
        let hour = ["*", "0", "2", "1-3", "*/2", "23"].choose(&mut random).unwrap();
        let timetable = timetable(&format!("{minute} {hour} * * *"), zones.choose(&mut random).unwrap());
        let day = ["03-07", "03-28", "04-04", "09-05", "10-03", "10-24", "10-31"].choose(&mut random).unwrap();
        let day = format!("2026-{day}").parse().unwrap();
        for (run, next) in timetable.on_days(day, day + 2).tuple_windows() {
            assert!(run.start < run.end && run.end == next.start, "{timetable:?}");
            for now in [run.end, next.end - Duration::from_millis(1)] {
                assert_eq!(timetable.last_ended(now), Some(run), "{} {}", timetable.schedule, timetable.zone);
            }
        }
    }
}

#[tokio::test]
async fn a_quarter_hour_schedule_gives_quarter_hour_intervals_once_they_have_ended() {
    let rig = Rig::new().await;
    let bash = "echo {{ data_interval_start | ts }} {{ data_interval_end.strftime('%H:%M') }} >> seen";
    let serving = rig.serve(dag(json!({ "schedule": "*/15 * * * *", "tasks": { "a": { "bash": bash } } })));
    rig.until_succeeded(1).await;
    // Without `catchup`, the intervals that passed meanwhile are left out.
    rig.pass(3599);
    rig.until_succeeded(2).await;
    serving.stop().await;
    assert_eq!(rig.read("seen"), "2026-03-01T23:45:00+00:00 00:00\n2026-03-02T00:30:00+00:00 00:45\n");
}

#[tokio::test]
async fn two_schedulers_catch_up_from_start_to_end_within_max_active_runs() {
    let (rig, counts) = (Rig::new().await, Arc::new([0, 0, 0].map(AtomicUsize::new)));
    let counted = Arc::clone(&counts);
    let code = Code::new(move |_| {
        let counts = Arc::clone(&counted);
        async move {
            let [active, most, all] = &*counts;
            most.fetch_max(active.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(Duration::from_millis(50)).await;
            active.fetch_sub(1, SeqCst);
            Ok(all.fetch_add(1, SeqCst).into())
        }
    });
    let written = json!({ "start": "2026-02-01", "end": "2026-02-20", "catchup": true, "max_active_runs": 3 });
    let servings = [0, 1].map(|_| rig.serve(dag(written.clone()).task("a", Task::new().closure(code.clone()))));
    rig.until_succeeded(20).await;
    futures::future::join_all(servings.map(Serving::stop)).await;
    let runs = rig.runs().await;
    assert_eq!((runs[0].interval.start, runs.len()), (at("2026-02-01T00:00:00Z"), 20));
    assert_eq!((counts[1].load(SeqCst), counts[2].load(SeqCst)), (3, 20));
}

#[tokio::test]
async fn a_paused_dag_gets_no_run_until_it_is_unpaused() {
    let rig = Rig::new().await;
    let one = || Dag { schedule: Some("@daily".parse().unwrap()), ..Dag::default() }.task("a", Task::new().empty(true));
    rig.store.set_paused("d", true).await.unwrap();
    let scheduler = Scheduler::new(rig.pipeline(one()).with_dag("later", one()), rig.store.clone()).unwrap();
    let serving = Serving::of(scheduler.with_clock(rig.clock.clone()));
    eventually(async || rig.store.task("later", at(START), "a").await.unwrap().is_some()).await;
    assert!(rig.runs().await.is_empty());
    rig.store.set_paused("d", false).await.unwrap();
    rig.until_succeeded(1).await;
    serving.stop().await;
}

#[tokio::test]
async fn clearing_a_task_of_a_run_under_way_runs_it_and_its_downstream_again() {
    let rig = Rig::new().await;
    let written = dag(json!({ "tasks": {
        "a": { "bash": "echo a >> order" },
        "b": { "bash": "echo b{{ ti.try_number }} >> order", "after": "a" },
        "c": { "wait_for_file": "go", "after": "b" },
    } }));
    let serving = rig.serve(written.clone());
    rig.until("c", TaskState::Deferred).await;
    let clearing = Clearing { tasks: vec!["b".into()], only_failed: false };
    assert_eq!(rig.scheduler(written).clear("d", at(START), &clearing).await.unwrap(), ["b", "c"]);
    rig.write("go", "");
    rig.until_succeeded(1).await;
    serving.stop().await;
    assert_eq!(rig.read("order"), "a\nb1\nb2\n");
}

#[tokio::test]
async fn a_backfill_refuses_an_interval_that_has_not_ended() {
    let rig = Rig::new().await;
    let scheduler = rig.scheduler(Dag::default().task("a", Task::new().empty(true)));
    let refusal = scheduler.intervals("d", None, Some("2026-03-02".parse().unwrap())).unwrap_err();
    assert!(refusal.to_string().contains("does not end until 2026-03-03"), "{refusal}");
    assert_eq!(scheduler.intervals("d", Some("2026-02-27".parse().unwrap()), None).unwrap().len(), 3);
}
