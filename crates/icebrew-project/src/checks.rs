//! Runs a project's suites, on staged rows before a commit or on what is published, and records the results.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Date32Type};
use datafusion::logical_expr::{Expr, cast};
use datafusion::prelude::DataFrame;
use iceberg::spec::DataFile;
use icebrew_core::{ARRIVAL_DAY, Day, Suggestion, describe};
use icebrew_quality::{CheckResult, Suite, results_batch, results_layout};
use icebrew_table::{StoredFile, Table, TableName, column, day_literal, within_days};
use itertools::Itertools;

use crate::graph::{ACTIONS, FEATURES, QUALITY};
use crate::state::Ledger;
use crate::{Days, Project, ProjectError, Result};

type Named<'a> = (&'a str, &'a Suite);

pub(crate) fn results_table() -> TableName {
    TableName::new(QUALITY, "results")
}

/// Gathers the results of one run.
pub(crate) struct Inspector<'a> {
    project: &'a Project,
    run_id: String,
    results: Mutex<Vec<CheckResult>>,
    stored: usize,
}

impl<'a> Inspector<'a> {
    pub(crate) fn new(project: &'a Project) -> Self {
        Self { project, run_id: uuid::Uuid::now_v7().to_string(), results: Mutex::default(), stored: 0 }
    }

    /// Checks one day's staged files. Returns why the day must be held back, if it must.
    pub(crate) async fn gate(&self, table: &Table, day: Day, files: &[DataFile]) -> Result<Option<String>> {
        let rows =
            || Ok(self.project.engine().read_files(table.schema(), files.iter().map(StoredFile::from).collect())?);
        self.gate_rows(table.name(), day, rows).await
    }

    pub(crate) async fn gate_rows(
        &self,
        table: &TableName,
        day: Day,
        rows: impl FnOnce() -> Result<DataFrame>,
    ) -> Result<Option<String>> {
        let suites: Vec<_> = self.project.suites().filter(|(_, suite)| suite.table.as_ref() == Some(table)).collect();
        if suites.is_empty() {
            return Ok(None);
        }
        let results = Suite::run_all(self.project.engine(), &suites, rows()?, Some(day)).await?;
        let failure = |result: &CheckResult| {
            format!("check `{}`: {}", result.suite, result.message.as_deref().unwrap_or_default())
        };
        let failures = results.iter().filter(|result| result.blocks()).map(failure).join("; ");
        self.results().extend(results);
        Ok((!failures.is_empty()).then_some(failures))
    }

    /// Appends the new results to `quality.results`.
    pub(crate) async fn store(&mut self) -> Result<()> {
        let batch = results_batch(&self.run_id, chrono::Utc::now().timestamp_micros(), &self.results()[self.stored..])?;
        if batch.num_rows() > 0 {
            let warehouse = &self.project.warehouse;
            self.stored += batch.num_rows();
            let table = warehouse.table_for_writing(&results_table(), &results_layout()?).await?;
            warehouse.append(&table, warehouse.engine().session().read_batch(batch)?).await?;
        }
        Ok(())
    }

    /// By suite as written, then by day, then by constraint as written.
    pub(crate) fn into_results(self) -> Vec<CheckResult> {
        let mut results = std::mem::take(&mut *self.results());
        results.sort_by_key(|result| (self.project.file.checks.get_index_of(&result.suite), result.day));
        results
    }

    fn results(&self) -> MutexGuard<'_, Vec<CheckResult>> {
        self.results.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Project {
    /// Checks what is published, and records the results. With no `suites`, it runs all.
    pub async fn check(&self, suites: &[String], days: Days) -> Result<Vec<CheckResult>> {
        days.check()?;
        if let Some(unknown) = suites.iter().find(|name| !self.file.checks.contains_key(*name)) {
            let nearest = Suggestion::nearest(unknown, self.file.checks.keys());
            return Err(ProjectError::InvalidRequest(format!("there is no suite `{unknown}`{nearest}")));
        }
        let chosen = self.suites().filter(|(name, _)| suites.is_empty() || suites.iter().any(|wanted| wanted == name));
        let by_subject = chosen.into_group_map_by(|(_, suite)| (&suite.table, &suite.file, &suite.time));
        let mut inspector = Inspector::new(self);
        for suites in by_subject.into_values() {
            let results = self.check_subject(&suites, days).await.unwrap_or_else(|error| {
                suites.iter().flat_map(|(name, suite)| suite.unmeasured(name, None, &describe(&error))).collect()
            });
            inspector.results().extend(results);
        }
        inspector.store().await?;
        Ok(inspector.into_results())
    }

    fn suites(&self) -> impl Iterator<Item = Named<'_>> {
        self.file.checks.iter().map(|(name, suite)| (name.as_str(), suite))
    }

    /// `suites` share their table or file.
    async fn check_subject(&self, suites: &[Named<'_>], days: Days) -> Result<Vec<CheckResult>> {
        let (engine, (_, suite)) = (self.engine(), suites[0]);
        let (rows, table) = match (&suite.table, &suite.file) {
            (Some(name), _) => {
                let table = self.warehouse.table(name).await?;
                (engine.read(&table)?, Some(table))
            }
            (None, file) => {
                (engine.read_local_file(&self.folder.join(file.as_deref().unwrap_or_default())).await?, None)
            }
        };
        let ledger = Ledger::of(table.as_ref()).await?;
        let (time, mut found): (_, BTreeSet<_>) =
            match (suite.table.as_ref().map(|name| name.namespace.as_str()), &suite.time) {
                (Some(ACTIONS), _) if ledger.definition.is_some() => (ARRIVAL_DAY, ledger.days.into_keys().collect()),
                (Some(FEATURES), _) if ledger.definition.is_some() => {
                    (icebrew_features::DAY, ledger.days.into_keys().collect())
                }
                (Some(FEATURES), None) => (icebrew_features::DAY, days_of(rows.clone(), icebrew_features::DAY).await?),
                (_, Some(time)) => (time.as_str(), days_of(rows.clone(), time).await?),
                _ => return Ok(Suite::run_all(engine, suites, rows, None).await?),
            };
        let named: Vec<_> =
            days.named(found.first().copied().unwrap_or(Day::MAX), found.last().copied().unwrap_or(Day::MIN)).collect();
        found.retain(|&day| days.contains(day));
        found.extend(named);
        if found.is_empty() {
            return Ok(Suite::run_all(engine, suites, rows, None).await?);
        }
        let mut results = Vec::new();
        for day in found {
            results.extend(
                Suite::run_all(engine, suites, rows.clone().filter(self.on_day(&rows, time, day))?, Some(day)).await?,
            );
        }
        Ok(results)
    }

    fn on_day(&self, rows: &DataFrame, time: &str, day: Day) -> Expr {
        match rows.schema().field_with_unqualified_name(time).map(|field| field.data_type()) {
            // Unlike a cast, a range lets the scan skip files.
            Ok(DataType::Timestamp(_, Some(_))) => within_days(column(time), self.file.timezone, day, day),
            _ => cast(column(time), DataType::Date32).eq(day_literal(day)),
        }
    }
}

async fn days_of(rows: DataFrame, time: &str) -> Result<BTreeSet<Day>> {
    let batches = rows.select(vec![cast(column(time), DataType::Date32)])?.distinct()?.collect().await?;
    Ok(batches
        .iter()
        .flat_map(|batch| batch.column(0).as_primitive::<Date32Type>().iter().flatten())
        .map(Day::from_epoch_days)
        .collect())
}
