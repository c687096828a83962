//! DAGs, runs and a scheduler's doings, for people.

use std::collections::HashMap;

use icebrew::pipeline::{Dag, DagRun, Event, Instant, Interval, Kind, RunState, TaskInstance, TaskState};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use super::{printable, table};

pub(crate) struct Listed<'a> {
    pub(crate) name: &'a str,
    pub(crate) dag: &'a Dag,
    pub(crate) paused: bool,
    pub(crate) last_run: Option<DagRun>,
}

#[derive(Serialize)]
pub(crate) struct RunWithTasks {
    #[serde(flatten)]
    run: DagRun,
    tasks: Vec<ShownTask>,
}

/// Without its XCom, which is not masked.
#[derive(Serialize)]
struct ShownTask {
    task: String,
    state: TaskState,
    tries: u32,
    started_at: Option<Instant>,
    ended_at: Option<Instant>,
    due_at: Option<Instant>,
    problem: Option<String>,
}

impl Listed<'_> {
    pub(crate) fn to_json(&self) -> Value {
        let Dag { description, schedule, timezone, tasks, .. } = self.dag;
        json!({
            "name": self.name, "description": description, "schedule": schedule, "timezone": timezone,
            "tasks": tasks.len(), "paused": self.paused, "last_run": self.last_run,
        })
    }
}

impl RunWithTasks {
    pub(crate) fn new(dag: &Dag, mut stored: HashMap<String, TaskInstance>, run: DagRun) -> Self {
        let shown = |task: &String| {
            let TaskInstance { state, tries, started_at, ended_at, due_at, problem, .. } =
                stored.remove(task).unwrap_or_default();
            ShownTask { task: task.clone(), state, tries, started_at, ended_at, due_at, problem }
        };
        Self { run, tasks: dag.tasks.keys().map(shown).collect() }
    }
}

pub(crate) fn start(dag: &Dag, interval: Interval) -> String {
    dag.zone().local(interval.start).format("%F %R").to_string()
}

pub(crate) fn list(dags: &[Listed]) -> String {
    let line = |Listed { name, dag, paused, last_run }: &Listed| {
        let schedule = dag.schedule.iter().map(|schedule| format!("{schedule} {}", dag.zone())).join("");
        let last = last_run.iter().map(|run| format!("{} {}", start(dag, run.interval), run.state)).join("");
        vec![(*name).to_owned(), schedule + if *paused { " (paused)" } else { "" }, dag.tasks.len().to_string(), last]
    };
    table(["dag", "schedule", "tasks", "last run"], dags.iter().map(line).collect())
}

pub(crate) fn runs(dag: &Dag, runs: &[RunWithTasks]) -> String {
    let line = |RunWithTasks { run, tasks }: &RunWithTasks| {
        let counts = tasks.iter().map(|task| task.state.to_string()).counts().into_iter().sorted();
        let failed =
            tasks.iter().filter(|task| task.state == TaskState::Failed).map(|task| &task.task).take(5).join(", ");
        vec![
            start(dag, run.interval),
            run.state.to_string(),
            counts.map(|(state, count)| format!("{count} {state}")).join(", "),
            failed,
        ]
    };
    table(["interval start", "state", "tasks", "failed"], runs.iter().map(line).collect())
}

/// Each task's id, kind and upstream tasks, in an order in which they can run.
fn nodes(dag: &Dag) -> impl Iterator<Item = (&String, &'static str, &[String])> {
    dag.tasks_in_order().map(|(id, task)| (id, task.kind().map(Kind::key).unwrap_or_default(), task.upstream()))
}

pub(crate) fn graph_json(dag: &Dag) -> Value {
    json!({ "tasks": nodes(dag).map(|(id, kind, after)| json!({ "task": id, "kind": kind, "after": after })).collect_vec() })
}

pub(crate) fn graph(dag: &Dag) -> String {
    let mut depths = HashMap::new();
    let line = |(id, kind, after): (&String, _, &[String])| {
        let depth = after.iter().map(|before| depths[before] + 1).max().unwrap_or(0usize);
        depths.insert(id.clone(), depth);
        let after = if after.is_empty() { String::new() } else { format!(" <- {}", after.join(", ")) };
        format!("{}{id} ({kind}){after}\n", "  ".repeat(depth.min(20)))
    };
    nodes(dag).map(line).collect()
}

pub(crate) fn dot(name: &str, dag: &Dag) -> String {
    let lines = nodes(dag).map(|(id, kind, after)| {
        let edges = after.iter().map(|before| format!("  {before:?} -> {id:?}\n")).join("");
        format!("  {id:?} [label=\"{id}\\n{kind}\"]\n{edges}")
    });
    format!("digraph {name:?} {{\n  rankdir=LR\n  node [shape=box]\n{}}}\n", lines.collect::<String>())
}

pub(crate) fn tell(dags: &IndexMap<String, Dag>, event: Event) {
    let run = |dag: &str, interval| format!("{dag} {}", start(&dags[dag], interval));
    let line = match event {
        Event::Notice(text) => text.to_owned(),
        Event::Run { dag, interval, state: RunState::Queued } => format!("{}: left queued", run(dag, interval)),
        Event::Run { dag, interval, state } => format!("{}: {state}", run(dag, interval)),
        Event::Waiting { dag, interval, task, why } => format!("{} {task}: waiting, as {why}", run(dag, interval)),
        Event::Task { state: TaskState::Deferred | TaskState::UpForReschedule, .. } => return,
        Event::Task { dag, interval, task, state, detail } => {
            format!(
                "{} {task}: {}",
                run(dag, interval),
                [state.to_string().as_str()].into_iter().chain(detail).join(": ")
            )
        }
    };
    // A scheduler outlives the reader of its messages.
    let line = format!("{} {}\n", chrono::Local::now().format("%F %T"), printable(&line));
    let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
}
