#![cfg(test)]

mod schedules;
mod sensors;
mod tasks;
mod templates;

use std::collections::HashMap;
use std::time::Duration;

use futures::channel::mpsc;
use icebrew_pipeline::{
    Clock, Code, Dag, DagRun, Instant, Pipeline, RunState, Scheduler, Store, Task, TaskInstance, TaskState,
};
use serde_json::Value;
use tempfile::TempDir;
use tokio::task::JoinHandle;

/// The start of the last day that has ended when a test begins.
const START: &str = "2026-03-01T00:00:00Z";

fn at(time: &str) -> Instant {
    time.parse().unwrap()
}

fn dag(written: Value) -> Dag {
    serde_json::from_value(written).unwrap()
}

fn giving(outcome: icebrew_pipeline::Outcome) -> Task {
    Task::new().closure(Code::new(move |_| std::future::ready(outcome.clone())))
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), waiting).await.expect("it never came to hold");
}

/// A folder, a state and a clock, for the DAG `d`.
struct Rig {
    folder: TempDir,
    clock: Clock,
    store: Store,
}

struct Serving(mpsc::UnboundedSender<()>, JoinHandle<()>);

impl Rig {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::sqlite(folder.path().join("state.db")).await.unwrap();
        Self { folder, clock: Clock::manual(at("2026-03-02T00:00:00Z")), store }
    }

    fn pipeline(&self, dag: Dag) -> Pipeline {
        Pipeline::new(self.folder.path(), icebrew_io::Storage::new().unwrap()).with_dag("d", dag)
    }

    fn scheduler(&self, dag: Dag) -> Scheduler {
        Scheduler::new(self.pipeline(dag), self.store.clone()).unwrap().with_clock(self.clock.clone())
    }

    async fn run(&self, dag: Dag) -> (RunState, HashMap<String, TaskInstance>) {
        let scheduler = self.scheduler(dag);
        let intervals = scheduler.intervals("d", None, None).unwrap();
        let runs = scheduler.backfill("d", &intervals, false, futures::stream::pending()).await.unwrap();
        (runs[0].state, self.store.tasks("d", intervals[0].start).await.unwrap())
    }

    /// Daily, unless it has a schedule.
    fn serve(&self, mut dag: Dag) -> Serving {
        dag.schedule.get_or_insert("@daily".parse().unwrap());
        Serving::of(self.scheduler(dag))
    }

    fn pass(&self, seconds: u64) {
        self.clock.set(self.clock.now() + Duration::from_secs(seconds));
    }

    async fn runs(&self) -> Vec<DagRun> {
        self.store.runs("d", Instant::MIN_UTC..=Instant::MAX_UTC, u32::MAX).await.unwrap()
    }

    async fn task(&self, id: &str) -> TaskInstance {
        self.store.task("d", at(START), id).await.unwrap().unwrap_or_default()
    }

    async fn until(&self, id: &str, state: TaskState) -> TaskInstance {
        eventually(async || self.task(id).await.state == state).await;
        self.task(id).await
    }

    async fn until_succeeded(&self, count: usize) {
        eventually(async || self.runs().await.iter().filter(|run| run.state == RunState::Success).count() == count)
            .await;
    }

    async fn log(&self, id: &str) -> String {
        self.store.logs("d", at(START), id).await.unwrap().into_iter().map(|log| log.text).collect()
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(name), text).unwrap();
    }
}

impl Serving {
    fn of(scheduler: Scheduler) -> Self {
        let (stop, stops) = mpsc::unbounded();
        Self(stop, tokio::spawn(async move { scheduler.serve(stops).await.unwrap() }))
    }

    async fn stop(self) {
        self.0.unbounded_send(()).unwrap();
        self.1.await.unwrap();
    }
}
