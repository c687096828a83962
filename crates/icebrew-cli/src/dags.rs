//! `icebrew dag` and `icebrew scheduler`.

use std::num::NonZeroU16;
use std::sync::Arc;

use anyhow::Result;
use clap::{Args, Subcommand};
use icebrew::Project;
use icebrew::pipeline::{Clearing, DagRun, RunState, Scheduler};
use icebrew::project::Days;
use serde_json::json;

use crate::arguments::DayRange;
use crate::output::dags::{self as text, RunWithTasks};
use crate::output::{printable, show, verdict};
use crate::{Usage, stop_signals};

#[derive(Subcommand)]
pub(crate) enum DagCommand {
    /// List the DAGs, written and implied
    List,
    /// Show a DAG's tasks, each after its upstream ones
    #[command(alias = "show")]
    Graph {
        /// The DAG
        name: String,
        /// Print it for Graphviz
        #[arg(long)]
        dot: bool,
    },
    /// Run the intervals that start on these days [default: the last that has ended]
    #[command(alias = "backfill")]
    Run {
        /// The DAG
        name: String,
        #[command(flatten)]
        days: DayRange,
        /// Also run again what has succeeded
        #[arg(long)]
        rerun: bool,
        #[command(flatten)]
        slots: Slots,
    },
    /// Show runs and the states of their tasks [default: the last 20]
    Runs {
        /// The DAG
        name: String,
        #[command(flatten)]
        days: DayRange,
    },
    /// Schedule no more runs, and start no more tasks of scheduled ones
    Pause {
        /// The DAG
        name: String,
    },
    /// Schedule it again
    Unpause {
        /// The DAG
        name: String,
    },
    /// Queue tasks again, with all that come after them [default: of the last run]
    Clear {
        /// The DAG
        name: String,
        /// Ids of tasks [default: all]
        #[arg(value_name = "TASK")]
        tasks: Vec<String>,
        #[command(flatten)]
        days: DayRange,
        /// Only the tasks that failed, with all that come after them
        #[arg(long)]
        only_failed: bool,
    },
    /// Print what tasks have logged [default: in the last run]
    Logs {
        /// The DAG
        name: String,
        /// Ids of tasks [default: all]
        #[arg(value_name = "TASK")]
        tasks: Vec<String>,
        #[command(flatten)]
        days: DayRange,
    },
}

#[derive(Args)]
pub(crate) struct Slots {
    /// How many tasks run at once [default: the project's `scheduler.slots`, or 16]
    #[arg(long)]
    slots: Option<NonZeroU16>,
}

impl Slots {
    pub(crate) async fn serve(self, project: Project) -> Result<()> {
        let (stops, scheduler) = (stop_signals()?, self.given_to(open(project).await?));
        let scheduled = scheduler.pipeline().dags.values().filter(|dag| dag.schedule.is_some());
        eprintln!("Scheduling {} DAGs.", scheduled.count());
        Ok(scheduler.serve(stops).await?)
    }

    fn given_to(self, scheduler: Scheduler) -> Scheduler {
        let dags = scheduler.pipeline().dags.clone();
        self.slots
            .into_iter()
            .fold(scheduler, Scheduler::with_slots)
            .with_listener(move |event| text::tell(&dags, event))
    }
}

impl DagCommand {
    /// Returns false for a run that has not succeeded.
    pub(crate) async fn execute(self, project: Project, json: bool) -> Result<bool> {
        let scheduler = open(project).await?;
        let (pipeline, store) = (scheduler.pipeline(), scheduler.store());
        match self {
            Self::List => {
                let (paused, mut dags) = (store.paused().await?, Vec::new());
                for (name, dag) in &pipeline.dags {
                    let last_run = runs(&scheduler, name, Days::default(), 1).await?.pop();
                    dags.push(text::Listed { name, dag, paused: paused.contains(name), last_run });
                }
                show(
                    json,
                    &json!({ "dags": dags.iter().map(text::Listed::to_json).collect::<Vec<_>>() }),
                    &text::list(&dags),
                )?;
            }
            Self::Graph { name, dot } => {
                let dag = pipeline.dag(&name)?;
                show(json, &text::graph_json(dag), &if dot { text::dot(&name, dag) } else { text::graph(dag) })?;
            }
            Self::Run { name, days, rerun, slots } => {
                let Days { from, to } = days.into();
                let intervals = scheduler.intervals(&name, from, to)?;
                let before = runs(&scheduler, &name, Days { from: from.or(to), to }, 1).await?;
                let is_kept = |run: &DagRun| run.state == RunState::Success && intervals.contains(&run.interval);
                if !rerun && before.iter().any(is_kept) {
                    eprintln!("note: runs that have succeeded are kept; pass --rerun to run them again");
                }
                let ended =
                    slots.given_to(scheduler.clone()).backfill(&name, &intervals, rerun, stop_signals()?).await?;
                let succeeded = ended.iter().all(|run| run.state == RunState::Success);
                let shown = show_runs(&scheduler, &name, ended, json).await;
                return verdict(succeeded, shown);
            }
            Self::Runs { name, days } => {
                show_runs(&scheduler, &name, runs(&scheduler, &name, days.into(), 20).await?, json).await?
            }
            Self::Pause { ref name } | Self::Unpause { ref name } => {
                let paused = pipeline.dag(name).map(|_| matches!(self, Self::Pause { .. }))?;
                store.set_paused(name, paused).await?;
                show(json, &json!({ "dag": name, "paused": paused }), "")?;
            }
            Self::Clear { name, tasks, days, only_failed } => {
                let (clearing, mut cleared, mut lines) = (Clearing { tasks, only_failed }, Vec::new(), String::new());
                for run in some_runs(&scheduler, &name, days.into()).await? {
                    let tasks = scheduler.clear(&name, run.interval.start, &clearing).await?;
                    lines += &format!(
                        "{}: cleared {} tasks\n",
                        text::start(pipeline.dag(&name)?, run.interval),
                        tasks.len()
                    );
                    cleared.push(json!({ "interval": run.interval, "tasks": tasks }));
                }
                show(json, &json!({ "cleared": cleared }), &lines)?;
            }
            Self::Logs { name, tasks, days } => {
                let (dag, mut logs, mut lines) = (pipeline.dag(&name)?, Vec::new(), String::new());
                tasks.iter().try_for_each(|task| dag.position(task).map(drop)).map_err(Usage)?;
                for run in some_runs(&scheduler, &name, days.into()).await? {
                    for task in dag.tasks.keys().filter(|id| tasks.is_empty() || tasks.contains(id)) {
                        for log in store.logs(&name, run.interval.start, task).await? {
                            lines += &format!(
                                "== {} {task}, try {}\n{}",
                                text::start(dag, run.interval),
                                log.try_number,
                                log.text
                            );
                            logs.push(json!({ "interval": run.interval, "task": task, "try": log.try_number, "text": log.text }));
                        }
                    }
                }
                show(json, &json!({ "logs": logs }), &lines.split('\t').map(printable).collect::<Vec<_>>().join("\t"))?;
            }
        }
        Ok(true)
    }
}

async fn open(project: Project) -> Result<Scheduler> {
    let project = Arc::new(project);
    Ok(project.scheduler(project.pipeline().await?).await?)
}

/// Those that start on `days`, or with none the `last` few.
async fn runs(scheduler: &Scheduler, name: &str, days: Days, last: u32) -> Result<Vec<DagRun>> {
    let starts = scheduler.pipeline().dag(name)?.timetable().starts(days.from, days.to);
    Ok(scheduler.store().runs(name, starts, if days.from.or(days.to).is_some() { u32::MAX } else { last }).await?)
}

/// As for `dag run`, `--to` alone is that one day.
async fn some_runs(scheduler: &Scheduler, name: &str, days: Days) -> Result<Vec<DagRun>> {
    let runs = runs(scheduler, name, Days { from: days.from.or(days.to), ..days }, 1).await?;
    if runs.is_empty() { Err(Usage(format!("`{name}` has no such run")).into()) } else { Ok(runs) }
}

async fn show_runs(scheduler: &Scheduler, name: &str, runs: Vec<DagRun>, json: bool) -> Result<()> {
    let dag = scheduler.pipeline().dag(name)?;
    let with_tasks = async |run: DagRun| {
        anyhow::Ok(RunWithTasks::new(dag, scheduler.store().tasks(name, run.interval.start).await?, run))
    };
    let runs = futures::future::try_join_all(runs.into_iter().map(with_tasks)).await?;
    show(json, &json!({ "dag": name, "runs": runs }), &text::runs(dag, &runs))
}
