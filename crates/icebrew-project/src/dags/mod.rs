//! A project's DAGs: those that are written, and one for each source and computed feature set.

mod copy_rows;
mod days;
mod tables;

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use icebrew_core::{Secret, Span, Suggestion};
use icebrew_pipeline::{AirflowExport, Dag, Kind, Pipeline, PipelineError, Schedule, Scheduler, Store, Task};
use icebrew_table::TableName;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserialize;

use self::tables::ProjectTables;
use crate::graph::{ACTIONS, FEATURES, Graph, RAW};
use crate::{Project, ProjectError, Result};

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct SchedulerSettings {
    /// A PostgreSQL database for the state of runs. With none, SQLite.
    url: Option<Secret>,
    /// PostgreSQL's, in place of one in the URL.
    password: Option<Secret>,
    /// SQLite's file. By default, `warehouse/scheduler.db`.
    path: Option<String>,
    /// How many tasks one process runs at once. By default, 16.
    slots: Option<NonZeroU16>,
    /// How long after a scheduler's death others take its runs over. By default, `30s`.
    lease: Option<Span>,
}

impl SchedulerSettings {
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.url.iter().chain(&self.password)
    }
}

impl Project {
    /// Add DAGs of your own to it, if you like, and hand it to [`Project::scheduler`].
    pub async fn pipeline(self: &Arc<Self>) -> Result<Pipeline> {
        let (pipeline, graph) = (self.checked_dags()?, Graph::compile(self).await?);
        for (name, dag) in &self.file.dags {
            for (id, task) in &dag.tasks {
                if let Some(problem) = self.unknown_name(&graph, task).await {
                    return Err(self.invalid(&format!("dags.{name}.tasks.{id}"), problem));
                }
            }
        }
        Ok(Pipeline { tables: Some(Arc::new(ProjectTables(Arc::clone(self)))), ..pipeline })
    }

    /// A scheduler with the project's `scheduler` settings. It creates its state if there is none.
    pub async fn scheduler(&self, pipeline: Pipeline) -> Result<Scheduler> {
        let SchedulerSettings { slots, lease, .. } = &self.file.scheduler;
        let scheduler = Scheduler::new(pipeline, self.run_store().await?)?;
        let scheduler = slots.iter().copied().fold(scheduler, Scheduler::with_slots);
        Ok(lease.iter().map(|lease| lease.duration()).fold(scheduler, Scheduler::with_lease))
    }

    /// The state of the DAGs' runs. It is `None` where that is a file that no scheduler has made yet.
    pub async fn existing_runs(&self) -> Result<Option<Store>> {
        let exists = self.file.scheduler.url.is_some() || self.runs_file().exists();
        Ok(if exists { Some(self.run_store().await?) } else { None })
    }

    async fn run_store(&self) -> Result<Store> {
        let SchedulerSettings { url, password, path, .. } = &self.file.scheduler;
        let store = match (url, path) {
            (Some(_), Some(_)) => {
                return Err(self.invalid("scheduler.path", "it is for SQLite, and `url` for PostgreSQL"));
            }
            (Some(url), _) => Store::postgres(url, password.as_ref()).await,
            _ => Store::sqlite(self.runs_file()).await,
        };
        store.map_err(|error| self.placed(error))
    }

    fn runs_file(&self) -> PathBuf {
        self.folder.join(self.file.scheduler.path.as_deref().unwrap_or("warehouse/scheduler.db"))
    }

    /// Writes Airflow's files for the DAGs `names`, or with none for all. `seen_at` is the project's folder as Airflow's
    /// workers have it.
    pub async fn export_to_airflow(
        self: &Arc<Self>,
        folder: &Path,
        names: &[String],
        seen_at: Option<String>,
    ) -> Result<Vec<PathBuf>> {
        let (pipeline, graph) = (self.pipeline().await?, Graph::compile(self).await?);
        let built_by =
            |targets: &[String]| graph.select(targets).into_iter().flatten().map(|table| table.to_string()).collect();
        let project = seen_at.unwrap_or_else(|| self.folder.display().to_string());
        AirflowExport { pipeline: &pipeline, project, built_by: &built_by }
            .write(folder, names)
            .map_err(|error| self.placed(error))
    }

    /// All but the tables.
    pub(crate) fn checked_dags(&self) -> Result<Pipeline> {
        let file = &self.file;
        let pipeline = Pipeline {
            zone: file.timezone,
            dags: self.implied_dags().into_iter().chain(file.dags.clone()).collect(),
            connections: file.connections.clone(),
            secrets: file.secrets(),
            ..Pipeline::new(&self.folder, self.engine().storage().clone())
        };
        pipeline.checked().map_err(|error| self.placed(error))
    }

    /// Each also builds earlier days that are stale, so that late files and missed runs need no catching up.
    fn implied_dags(&self) -> IndexMap<String, Dag> {
        let file = &self.file;
        let dag = |every, waits: Vec<(String, Task)>, targets: Vec<String>| {
            let after = waits.iter().map(|(id, _)| id.clone()).collect_vec();
            let dag =
                Dag { schedule: Some(Schedule::every(every)), tasks: waits.into_iter().collect(), ..Dag::default() };
            dag.task("build", Task::new().run(targets).earlier_days(true).after(after).retries(2))
        };
        let of_sources = file.sources.iter().filter_map(|(name, source)| {
            let wait = ("wait".to_owned(), Task::new().wait_for_source(name).retries(2));
            let actions = self.live_actions_of(name).map(|(action, _)| TableName::new(ACTIONS, action).to_string());
            let actions = actions.collect_vec();
            (!actions.is_empty()).then(|| (format!("sources.{name}"), dag(source.every, vec![wait], actions)))
        });
        let is_computed = |name: &str| file.features.get(name).is_some_and(|set| !set.retired && !set.is_written());
        let of_sets = file.features.iter().filter(|(name, _)| is_computed(name)).map(|(name, set)| {
            let inputs = set.windows().into_iter().map(|(input, _)| input);
            let built = inputs
                .filter(|input| input.namespace == ACTIONS || input.namespace == FEATURES && is_computed(&input.table));
            // An input that is built less often has nothing for this interval. The build brings its last one up to date.
            let built = built.filter(|input| self.every_of(input) <= set.every);
            let waits = built
                .map(|input| (format!("wait_for_{input}"), Task::new().wait_for_table(input.to_string()).retries(2)));
            let table = TableName::new(FEATURES, name).to_string();
            (table.clone(), dag(set.every, waits.collect(), vec![table]))
        });
        // Late in the day, since a day's sets see only what was read before it ended.
        let of_databases = file.databases.keys().map(|name| {
            let copy = Task::new().run(vec![TableName::new(RAW, name).to_string()]).retries(2);
            (
                format!("sources.{name}"),
                Dag { schedule: "0 23 * * *".parse().ok(), ..Dag::default() }.task("copy", copy),
            )
        });
        of_sources.chain(of_databases).chain(of_sets).collect()
    }

    async fn unknown_name(&self, graph: &Graph, task: &Task) -> Option<String> {
        fn among<V>(what: &str, name: &str, known: &IndexMap<String, V>) -> Option<String> {
            let unknown = || format!("there is no {what} `{name}`{}", Suggestion::nearest(name, known.keys()));
            (!known.contains_key(name)).then(unknown)
        }
        let table = match task.kind().ok()? {
            Kind::Run(targets) => return graph.select(&targets.0).err().map(|error| error.to_string()),
            Kind::Check(suites) => return suites.0.iter().find_map(|suite| among("suite", suite, &self.file.checks)),
            Kind::WaitForSource(source) => return among("source", source, &self.file.sources),
            Kind::Push(_) if self.file.online.is_none() => {
                return Some("the project has no `online { url = … }`".into());
            }
            Kind::Push(set) => icebrew_features::set_table(set).map_err(|error| error.to_string()),
            Kind::WaitForTable(table) => table.parse().map_err(|error| format!("{error}")),
            _ => task.from_table.as_ref()?.parse().map_err(|error| format!("{error}")),
        };
        match table {
            // Another task may make it.
            Ok(table) if ![ACTIONS, FEATURES].contains(&table.namespace.as_str()) => None,
            Ok(table) => {
                graph.unknown_table(self, &table).await.unwrap_or_else(|error| Some(icebrew_core::describe(&error)))
            }
            Err(problem) => Some(problem),
        }
    }

    fn placed(&self, error: PipelineError) -> ProjectError {
        match error {
            PipelineError::Invalid { key, problem } => self.invalid(&key, problem),
            other => other.into(),
        }
    }
}
