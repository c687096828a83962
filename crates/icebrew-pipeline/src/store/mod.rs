//! The state of every run, in SQLite or PostgreSQL.

mod database;
mod leases;
mod records;

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::path::Path;

use icebrew_core::Secret;
use icebrew_io::PostgresServer;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::database::{Database, Requests, Statement};
pub(crate) use self::leases::Claim;
pub use self::records::{DagRun, RunState, TaskInstance, TryLog, Xcom};
use crate::{Instant, Interval, PipelineError, Result};

const FORMAT: i64 = 1;
/// A run is named by its DAG and the second at which its interval starts.
const LAYOUT: [&str; 7] = [
    "CREATE TABLE IF NOT EXISTS icebrew_format (version BIGINT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS icebrew_schedulers (id TEXT PRIMARY KEY, lease_end BIGINT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS icebrew_dags (dag TEXT PRIMARY KEY, paused BIGINT NOT NULL DEFAULT 0, last_start BIGINT)",
    "CREATE TABLE IF NOT EXISTS icebrew_runs (dag TEXT, start_at BIGINT, end_at BIGINT NOT NULL, manual BIGINT NOT NULL,
        state TEXT NOT NULL DEFAULT 'queued', owner TEXT, claims BIGINT NOT NULL DEFAULT 0,
        clears BIGINT NOT NULL DEFAULT 0, PRIMARY KEY (dag, start_at))",
    "CREATE INDEX IF NOT EXISTS icebrew_runs_by_state ON icebrew_runs (state, dag, manual, start_at)",
    "CREATE TABLE IF NOT EXISTS icebrew_tasks (dag TEXT, start_at BIGINT, task TEXT, record TEXT NOT NULL,
        clears BIGINT NOT NULL, PRIMARY KEY (dag, start_at, task))",
    "CREATE TABLE IF NOT EXISTS icebrew_logs (dag TEXT, start_at BIGINT, task TEXT, try BIGINT, claims BIGINT,
        part BIGINT, text TEXT NOT NULL, PRIMARY KEY (dag, start_at, task, try, claims, part))",
];

macro_rules! statement {
    ($sql:expr $(, $parameter:expr)* $(,)?) => { ($sql, vec![$(serde_json::json!($parameter)),*]) };
}
use statement;

#[derive(Clone)]
pub struct Store {
    requests: Requests,
    place: std::sync::Arc<str>,
}

/// The starts of intervals.
pub(crate) type Starts = RangeInclusive<Instant>;

impl Store {
    pub async fn sqlite(path: impl AsRef<Path>) -> Result<Self> {
        Self::open(format!("`{}`", path.as_ref().display()), Database::Sqlite(path.as_ref().to_owned(), None)).await
    }

    pub async fn postgres(url: &Secret, password: Option<&Secret>) -> Result<Self> {
        let invalid = |error| PipelineError::Invalid { key: "scheduler.url".to_owned(), problem: format!("{error}") };
        let server = PostgresServer::at(url, password).map_err(invalid)?;
        Self::open(server.to_string(), Database::Postgres(server.into(), None)).await
    }

    async fn open(place: String, database: Database) -> Result<Self> {
        let store = Self { requests: database.serve(), place: place.into() };
        let read = statement!("SELECT version FROM icebrew_format");
        match store.last_rows::<(i64,)>(vec![statement!(LAYOUT[0]), read]).await?[..] {
            [(FORMAT,)] => {}
            [] => {
                let stamp = "INSERT INTO icebrew_format SELECT ?1 WHERE NOT EXISTS (SELECT 1 FROM icebrew_format)";
                store.write(LAYOUT.map(|sql| statement!(sql)).into_iter().chain([statement!(stamp, FORMAT)])).await?;
            }
            [(version,), ..] => return Err(store.failed(format!("it has format {version}; upgrade icebrew"))),
        }
        Ok(store)
    }

    /// The last `limit` runs whose intervals start within `starts`, in order.
    pub async fn runs(&self, dag: &str, starts: Starts, limit: u32) -> Result<Vec<DagRun>> {
        let sql = "SELECT start_at, end_at, state FROM icebrew_runs WHERE dag = ?1 AND start_at BETWEEN ?2 AND ?3
                   ORDER BY start_at DESC LIMIT ?4";
        let rows = self.rows(statement!(sql, dag, starts.start().timestamp(), starts.end().timestamp(), limit)).await?;
        Ok(rows.into_iter().rev().map(|(start, end, state)| DagRun { interval: interval(start, end), state }).collect())
    }

    /// By id. A task that has not started may be absent.
    pub async fn tasks(&self, dag: &str, start: Instant) -> Result<HashMap<String, TaskInstance>> {
        let sql = "SELECT task, record, clears FROM icebrew_tasks WHERE dag = ?1 AND start_at = ?2";
        self.instances(statement!(sql, dag, start.timestamp())).await
    }

    pub async fn task(&self, dag: &str, start: Instant, task: &str) -> Result<Option<TaskInstance>> {
        let sql = "SELECT task, record, clears FROM icebrew_tasks WHERE dag = ?1 AND start_at = ?2 AND task = ?3";
        Ok(self.instances(statement!(sql, dag, start.timestamp(), task)).await?.remove(task))
    }

    /// The log of each try, in order.
    pub async fn logs(&self, dag: &str, start: Instant, task: &str) -> Result<Vec<TryLog>> {
        let sql = "SELECT try, text FROM icebrew_logs WHERE dag = ?1 AND start_at = ?2 AND task = ?3
                   ORDER BY try, claims, part";
        let parts: Vec<(u32, String)> = self.rows(statement!(sql, dag, start.timestamp(), task)).await?;
        let tries = parts.into_iter().coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1 + &b.1)) } else { Err((a, b)) });
        Ok(tries.map(|(try_number, text)| TryLog { task: task.to_owned(), try_number, text }).collect())
    }

    pub async fn paused(&self) -> Result<BTreeSet<String>> {
        let dags = self.rows(statement!("SELECT dag FROM icebrew_dags WHERE paused = 1")).await?;
        Ok(dags.into_iter().map(|(dag,)| dag).collect())
    }

    /// A paused DAG gets no new runs, and its scheduled runs start no further tasks.
    pub async fn set_paused(&self, dag: &str, paused: bool) -> Result<()> {
        let sql = "INSERT INTO icebrew_dags (dag, paused) VALUES (?1, ?2) ON CONFLICT (dag) DO UPDATE SET paused = ?2";
        self.write([statement!(sql, dag, i64::from(paused))]).await
    }

    /// Adds the runs that do not exist. A `manual` one goes on while its DAG is paused.
    pub(crate) async fn add_runs(&self, dag: &str, intervals: &[Interval], manual: bool) -> Result<()> {
        let add = "INSERT INTO icebrew_runs (dag, start_at, end_at, manual) VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT (dag, start_at) DO UPDATE SET manual = 1 WHERE ?4 = 1";
        let advance = "INSERT INTO icebrew_dags (dag, last_start) VALUES (?1, ?2) ON CONFLICT (dag)
                       DO UPDATE SET last_start = ?2 WHERE icebrew_dags.last_start IS NULL OR icebrew_dags.last_start < ?2";
        for intervals in intervals.chunks(1000) {
            let runs = intervals
                .iter()
                .map(|run| statement!(add, dag, run.start.timestamp(), run.end.timestamp(), i64::from(manual)));
            let last =
                intervals.last().filter(|_| !manual).map(|last| statement!(advance, dag, last.start.timestamp()));
            self.write(runs.chain(last)).await?;
        }
        Ok(())
    }

    /// A run that is under way lets its running tasks end, and then starts these again.
    pub(crate) async fn clear(&self, dag: &str, start: Instant, tasks: &[String]) -> Result<()> {
        let task = "INSERT INTO icebrew_tasks VALUES (?1, ?2, ?3, '{}', 1)
                    ON CONFLICT (dag, start_at, task) DO UPDATE SET clears = icebrew_tasks.clears + 1";
        let run = "UPDATE icebrew_runs SET clears = clears + 1, state = CASE WHEN state = 'running' THEN state ELSE 'queued' END
                   WHERE dag = ?1 AND start_at = ?2";
        let tasks = tasks.iter().map(|id| statement!(task, dag, start.timestamp(), id));
        self.write(tasks.chain([statement!(run, dag, start.timestamp())])).await
    }

    async fn instances(&self, query: Statement) -> Result<HashMap<String, TaskInstance>> {
        let instance = |(task, record, clears): (String, String, i64)| {
            let stored: TaskInstance = serde_json::from_str(&record).map_err(|error| self.failed(error))?;
            Ok((task, stored.after_clears(clears)))
        };
        self.rows(query).await?.into_iter().map(instance).collect()
    }

    async fn write(&self, statements: impl IntoIterator<Item = Statement>) -> Result<()> {
        let statements = statements.into_iter().collect();
        self.last_rows::<Value>(statements).await.map(drop)
    }

    async fn rows<T: DeserializeOwned>(&self, statement: Statement) -> Result<Vec<T>> {
        self.last_rows(vec![statement]).await
    }

    async fn last_rows<T: DeserializeOwned>(&self, statements: Vec<Statement>) -> Result<Vec<T>> {
        let rows = self.requests.send(statements).await.map_err(|problem| self.failed(problem))?.pop();
        serde_json::from_value(rows.unwrap_or_default().into()).map_err(|error| self.failed(error))
    }

    fn failed(&self, problem: impl ToString) -> PipelineError {
        PipelineError::Store { place: self.place.to_string(), problem: problem.to_string() }
    }
}

fn interval(start: i64, end: i64) -> Interval {
    let [start, end] = [start, end].map(|seconds| Instant::from_timestamp(seconds, 0).unwrap_or_default());
    Interval { start, end }
}
