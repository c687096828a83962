//! Judges rows for one run or check, and records the results.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use datafusion::prelude::DataFrame;
use icebrew_core::{Slot, describe};
use icebrew_quality::{
    CheckResult, Checker, Constraint, History, QualityError, Rows, Surroundings, results_batch, results_layout,
};
use icebrew_table::TableName;
use itertools::Itertools;
use tokio::sync::OnceCell;

use super::{Named, Subject, results_table};
use crate::{Project, ProjectError, Result};

/// Lets one day through, whatever its checks say.
#[derive(Clone)]
pub(crate) struct Waiver {
    pub(crate) table: TableName,
    pub(crate) day: Slot,
    pub(crate) reason: String,
}

pub(crate) struct Inspector<'a> {
    project: &'a Project,
    run_id: String,
    waiver: Option<Waiver>,
    results: Mutex<Vec<CheckResult>>,
    stored: usize,
    /// Read when a constraint first looks back.
    history: OnceCell<tokio::sync::RwLock<History>>,
    /// Staged rows that have passed, for later days to be compared with.
    passed: Mutex<HashMap<(TableName, Slot), Rows>>,
}

impl<'a> Inspector<'a> {
    pub(crate) fn new(project: &'a Project, waiver: Option<Waiver>) -> Self {
        let (results, stored, history, passed) = Default::default();
        Self { project, run_id: uuid::Uuid::now_v7().to_string(), waiver, results, stored, history, passed }
    }

    /// Whether the run is there to publish some other day than this.
    pub(crate) fn waives_another(&self, day: Option<Slot>) -> bool {
        self.waiver.as_ref().zip(day).is_some_and(|(waiver, day)| waiver.day != day)
    }

    /// Checks one day's staged rows. Returns why the day must be held back, if it must.
    pub(crate) async fn gate(
        &self,
        table: &TableName,
        day: Slot,
        rows: impl FnOnce() -> Result<Rows>,
    ) -> Result<Option<String>> {
        let suites = self.project.suites_of(table);
        if suites.is_empty() {
            return Ok(None);
        }
        let rows = rows()?.on(day);
        let is_published = looks_back(&suites) && self.project.warehouse.find(table).await?.is_some();
        let published = if is_published { Some(self.project.subject(table, None).await?) } else { None };
        let results = self.judge(&suites, &rows, published.as_ref()).await?;
        let failure = |result: &CheckResult| {
            format!("check `{}`: {}", result.suite, result.message.as_deref().unwrap_or_default())
        };
        let failures = results.iter().filter(|result| result.blocks()).map(failure).join("; ");
        if failures.is_empty() && looks_back(&suites) {
            locked(&self.passed).insert((table.clone(), day), rows);
        }
        self.add(results);
        Ok((!failures.is_empty()).then_some(failures))
    }

    /// `suites` share their table or file, of which `published` has the other days.
    pub(super) async fn judge(
        &self,
        suites: &[Named<'_>],
        rows: &Rows,
        published: Option<&Subject>,
    ) -> Result<Vec<CheckResult>> {
        let (engine, table) = (self.project.engine(), suites[0].1.table.as_ref());
        let history =
            if looks_back(suites) { Some(self.history.get_or_try_init(|| self.read_history()).await?) } else { None };
        let earlier = if let Some(history) = history { Some(history.read().await) } else { None };
        let surroundings = Neighbours { inspector: self, table, published };
        let mut results =
            Checker { engine, surroundings: &surroundings, history: earlier.as_deref() }.check(suites, rows).await?;
        drop(earlier);
        if let Some(waiver) =
            self.waiver.as_ref().filter(|waiver| (Some(&waiver.table), Some(waiver.day)) == (table, rows.day()))
        {
            results
                .iter_mut()
                .filter(|result| result.blocks())
                .for_each(|result| result.accepted = Some(waiver.reason.clone()));
        }
        if let Some(history) = history {
            history.write().await.record(&results, engine.zone().today());
        }
        Ok(results)
    }

    async fn read_history(&self) -> Result<tokio::sync::RwLock<History>> {
        let Some(results) = self.project.results().await? else { return Ok(Default::default()) };
        Ok(History::read(results, self.project.engine().zone()).await?.into())
    }

    pub(super) fn add(&self, results: impl IntoIterator<Item = CheckResult>) {
        locked(&self.results).extend(results);
    }

    /// Says which snapshot holds the rows that were judged on these days.
    pub(crate) fn attribute(&self, table: &TableName, days: &BTreeSet<Slot>, snapshot_id: Option<i64>) {
        let subject = table.to_string();
        for result in &mut locked(&self.results)[self.stored..] {
            if result.subject == subject && result.day.is_some_and(|day| days.contains(&day)) {
                result.snapshot_id = snapshot_id;
            }
        }
    }

    /// Appends the new results to `quality.results`, and queues the alerts that they call for.
    pub(crate) async fn store(&mut self) -> Result<()> {
        let results = locked(&self.results)[self.stored..].to_vec();
        if results.is_empty() {
            return Ok(());
        }
        self.stored += results.len();
        let (warehouse, batch) =
            (&self.project.warehouse, results_batch(&self.run_id, chrono::Utc::now().timestamp_micros(), &results)?);
        let table = warehouse.table_for_writing(&results_table(), &results_layout()?).await?;
        warehouse.append(&table, warehouse.engine().session().read_batch(batch)?).await?;
        self.project.queue_alerts(&results).await
    }

    /// By suite as written, then by day, then by constraint as written.
    pub(crate) fn into_results(self) -> Vec<CheckResult> {
        let mut results = std::mem::take(&mut *locked(&self.results));
        results.sort_by_key(|result| (self.project.file.checks.get_index_of(&result.suite), result.day));
        results
    }
}

impl Project {
    /// The rows of `quality.results`, once there are any.
    pub(crate) async fn results(&self) -> Result<Option<DataFrame>> {
        let Some(table) = self.warehouse.find(&results_table()).await? else { return Ok(None) };
        Ok(Some(self.engine().read(&table.with_layout(&results_layout()?)?)?))
    }
}

pub(super) fn looks_back(suites: &[Named]) -> bool {
    suites.iter().flat_map(|(_, suite)| &suite.constraints).any(Constraint::looks_back)
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Neighbours<'a> {
    inspector: &'a Inspector<'a>,
    table: Option<&'a TableName>,
    published: Option<&'a Subject>,
}

#[async_trait]
impl Surroundings for Neighbours<'_> {
    async fn table(&self, name: &TableName, days: Option<(Slot, Slot)>) -> Result<DataFrame, QualityError> {
        let project = self.inspector.project;
        let time = project.suites_of(name).into_iter().find_map(|(_, suite)| suite.time.clone());
        project.subject(name, time).await.and_then(|other| other.within(days)).map_err(unreadable)
    }

    async fn earlier_rows(&self, day: Slot) -> Result<Option<Rows>, QualityError> {
        let staged = self.table.and_then(|table| locked(&self.inspector.passed).get(&(table.clone(), day)).cloned());
        match (staged, self.published) {
            (None, Some(published)) if published.days().await.map_err(unreadable)?.contains(&day) => {
                published.on(day).await.map(Some).map_err(unreadable)
            }
            (staged, _) => Ok(staged),
        }
    }
}

fn unreadable(error: ProjectError) -> QualityError {
    QualityError::Invalid(describe(&error))
}
