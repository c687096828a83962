//! A project's calls.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use icebrew::features::{FeatureSetSpec, JoinSpec, Labels, Manifest, Period, TIMESTAMP};
use icebrew::project::{CheckOptions, Days, Silent};
use icebrew::table::{AsOf, TableError, column};
use icebrew::{RunOptions, Slot, Span};
use icebrew_cli::{instant, labels_named, output};
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::json;

use crate::from_json;
use crate::online::OnlineReader;
use crate::rows::{Plan, Rows, frame};
use crate::runtime::wait;
use crate::tasks::{self, Variables};

#[pyclass(frozen, module = "icebrew._native")]
pub(crate) struct Project(Arc<icebrew::Project>);

/// As JSON, and as the command prints it.
type Report = (String, String);

#[derive(Deserialize)]
struct JoinCall {
    time: Option<String>,
    sets: Vec<String>,
    keys: std::collections::BTreeMap<String, String>,
    strict: bool,
    as_of: Option<String>,
    ttl: Option<Span>,
    prefix: bool,
    manifest: Option<String>,
}

#[pymethods]
impl Project {
    #[new]
    fn open(py: Python<'_>, folder: PathBuf) -> PyResult<Self> {
        wait(py, async || Ok(Self(icebrew::cluster::attach(icebrew::Project::open(folder).await?, None)?.into())))
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn run(&self, py: Python<'_>, options: &str) -> PyResult<(bool, Report)> {
        let options: RunOptions = from_json(options)?;
        let report = wait(py, async || Ok(self.0.run(&options, Arc::new(Silent)).await?))?;
        let text = output::run_tables(&report, options.dry_run) + &output::run_messages(&report, options.dry_run);
        Ok((report.succeeded(), (json!(report).to_string(), text)))
    }

    fn status(&self, py: Python<'_>) -> PyResult<Report> {
        let tables = wait(py, async || Ok(self.0.status().await?))?;
        Ok((json!({ "tables": tables }).to_string(), output::day_table(&tables)))
    }

    fn check(&self, py: Python<'_>, options: &str) -> PyResult<(bool, Report)> {
        let options: CheckOptions = from_json(options)?;
        let report = wait(py, async || Ok(self.0.check(&options).await?))?;
        let text = output::quality::check_table(&report.results)
            + &output::quality::alert_warnings(&report.undelivered_alerts)
            + &report.notes.iter().map(|note| format!("note: {note}\n")).collect::<String>();
        Ok((!report.results.iter().any(|result| result.blocks()), (json!(report).to_string(), text)))
    }

    fn erase(&self, py: Python<'_>, ids: Vec<(String, String)>, dry_run: bool) -> PyResult<(bool, Report)> {
        let erasure = wait(py, async || Ok(self.0.erase(&ids, dry_run, &Silent).await?))?;
        Ok((erasure.failures.is_empty(), (json!(erasure).to_string(), output::erasure_text(&erasure, dry_run))))
    }

    fn sql(&self, py: Python<'_>, sql: &str) -> PyResult<Rows> {
        wait(py, async || Ok(self.rows(Plan::Query(self.0.sql(sql).await?))))
    }

    fn read_action(
        &self,
        py: Python<'_>,
        name: &str,
        days: &str,
        columns: Vec<String>,
        filter: Option<&str>,
    ) -> PyResult<Rows> {
        let days = from_json(days)?;
        wait(py, async || Ok(self.rows(Plan::Query(self.0.read_action(name, days, &columns, filter).await?))))
    }

    /// `time` is the name of a column or, if there is none such, one time for all rows.
    fn write_features(
        &self,
        py: Python<'_>,
        name: &str,
        open: Bound<'_, PyAny>,
        spec: &str,
        time: Option<String>,
    ) -> PyResult<String> {
        let (spec, rows): (FeatureSetSpec, _) = (from_json(spec)?, frame(&self.0, open)?);
        wait(py, async || {
            let names: Vec<_> = rows.schema().fields().iter().map(|field| field.name().clone()).collect();
            let (rows, time) =
                match names.iter().find(|name| time.as_ref().is_some_and(|time| time.eq_ignore_ascii_case(name))) {
                    Some(timed) => {
                        let columns =
                            names.iter().map(|name| column(name).alias(if name == timed { TIMESTAMP } else { name }));
                        (rows.select(columns.collect::<Vec<_>>()).map_err(TableError::from)?, None)
                    }
                    None => (rows, instant(&self.0, time.as_ref()).await?),
                };
            Ok(json!(self.0.write_features(name, rows, &spec, time).await?).to_string())
        })
    }

    fn read_features(
        &self,
        py: Python<'_>,
        name: &str,
        days: &str,
        latest: bool,
        as_of: Option<String>,
    ) -> PyResult<Rows> {
        let Days { from, to } = from_json(days)?;
        wait(py, async || {
            let period = (!latest).then_some(Period::Days(from, to));
            Ok(self.rows(Plan::Query(
                self.0.features().read_as_of(name, period, instant(&self.0, as_of.as_ref()).await?).await?,
            )))
        })
    }

    fn join(
        &self,
        py: Python<'_>,
        named: Option<PathBuf>,
        open: Option<Bound<'_, PyAny>>,
        call: &str,
    ) -> PyResult<Rows> {
        let JoinCall { time, sets, keys, strict, as_of, ttl, prefix, manifest } = from_json(call)?;
        let given = open.map(|open| frame(&self.0, open)).transpose()?;
        wait(py, async || {
            let labels = match named {
                Some(name) => Some(labels_named(&self.0, self.0.folder(), name).await?),
                None => given.map(|rows| Labels::Rows(rows.into())),
            };
            let training = match (manifest, labels) {
                (Some(manifest), labels) => {
                    self.0.features().join_again(&Manifest::from_json(manifest.as_bytes())?, labels).await?
                }
                (None, labels) => {
                    let spec = JoinSpec {
                        time: time.unwrap_or_default(),
                        sets: sets.iter().map(|set| set.parse()).collect::<Result<_, _>>()?,
                        keys: keys.into_iter().collect(),
                        strict,
                        as_of: instant(&self.0, as_of.as_ref()).await?.map(AsOf::at_micros),
                        ttl,
                        prefixes: prefix,
                    };
                    self.0.features().join(labels.context("there are no labels")?, &spec).await?
                }
            };
            Ok(self.rows(Plan::Join(training)))
        })
    }

    fn list_features(&self, py: Python<'_>, words: Vec<String>) -> PyResult<Report> {
        let sets = wait(py, async || Ok(self.0.features().list(&words).await?))?;
        Ok((json!({ "sets": sets }).to_string(), output::features::sets(&sets)))
    }

    fn drop_features(&self, py: Python<'_>, name: &str, force: bool) -> PyResult<()> {
        wait(py, async || Ok(self.0.drop_features(name, force).await?))
    }

    fn push(&self, py: Python<'_>, name: &str, full: bool) -> PyResult<Report> {
        let pushed = wait(py, async || Ok(self.0.features().push(name, &*self.0.online_store().await?, full).await?))?;
        Ok((json!(pushed).to_string(), output::features::pushed(&pushed)))
    }

    fn online_reader(&self, py: Python<'_>, name: &str) -> PyResult<OnlineReader> {
        wait(py, async || {
            Ok(OnlineReader(icebrew::features::OnlineReader::open(self.0.online_store().await?, name).await?))
        })
    }

    /// Why the days of a table, or with `is_source` of a source, are not there.
    fn lacks(&self, py: Python<'_>, name: &str, is_source: bool, days: &str) -> PyResult<Option<String>> {
        let (first, last): (Slot, Slot) = from_json(days)?;
        wait(py, async || match is_source {
            true => Ok(self.0.source_lacks(name, first..=last).await?),
            false => Ok(self.0.table_lacks(&name.parse()?, first..=last).await?),
        })
    }

    /// Returns its problem, if it did not succeed, and its log.
    fn run_task(&self, py: Python<'_>, task: &str, variables: &Variables) -> PyResult<(Option<String>, String)> {
        let task = from_json(task)?;
        wait(py, async || tasks::run_alone(&self.0, task, variables).await)
    }
}

impl Project {
    fn rows(&self, plan: Plan) -> Rows {
        Rows::new(&self.0, plan)
    }
}
