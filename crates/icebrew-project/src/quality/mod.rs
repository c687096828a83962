//! A project's suites: run on staged rows before a commit or on what is published, recorded, and told of.

mod alerts;
mod inspector;
mod metrics;
mod subject;
mod watch;

use futures::{StreamExt, TryStreamExt, stream};
use icebrew_core::{Suggestion, describe};
use icebrew_quality::{CheckResult, Rows, Suite};
use icebrew_table::TableName;
use itertools::Itertools;
use serde::Serialize;

pub(crate) use self::alerts::AlertSpec;
pub use self::alerts::Undelivered;
pub(crate) use self::alerts::alert_location;
pub(crate) use self::inspector::{Inspector, Waiver};
pub use self::subject::Subject;
pub use self::watch::Watch;
use crate::graph::QUALITY;
use crate::{Days, Project, ProjectError, Result};

type Named<'a> = (&'a str, &'a Suite);

#[derive(Clone, Debug, Default, serde::Deserialize)]
pub struct CheckOptions {
    /// With none, all.
    pub suites: Vec<String>,
    pub days: Days,
    /// Judges the days as one.
    pub whole: bool,
    /// Reads the rows, even where stored states or manifests have the answer.
    pub rescan: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct CheckReport {
    pub results: Vec<CheckResult>,
    pub undelivered_alerts: Vec<Undelivered>,
    /// What went wrong and failed nothing.
    pub notes: Vec<String>,
}

pub(crate) fn results_table() -> TableName {
    TableName::new(QUALITY, "results")
}

impl Project {
    /// Checks what is published, records the results, and sends alerts.
    pub async fn check(&self, options: &CheckOptions) -> Result<CheckReport> {
        let CheckOptions { suites, days, .. } = options;
        let started = chrono::Utc::now();
        days.check()?;
        if let Some(unknown) = suites.iter().find(|name| !self.file.checks.contains_key(*name)) {
            let nearest = Suggestion::nearest(unknown, self.file.checks.keys());
            return Err(ProjectError::InvalidRequest(format!("there is no suite `{unknown}`{nearest}")));
        }
        self.check_cluster().await?;
        let chosen = self.suites().filter(|(name, _)| suites.is_empty() || suites.iter().any(|wanted| wanted == name));
        let by_subject = chosen.into_group_map_by(|(_, suite)| (&suite.table, &suite.file, &suite.time));
        let mut inspector = Inspector::new(self, None);
        for suites in by_subject.into_values() {
            if let Err(error) = self.check_subject(&inspector, &suites, options).await {
                inspector.add(suites.iter().flat_map(|(name, suite)| suite.unmeasured(name, None, &describe(&error))));
            }
        }
        inspector.store().await?;
        let (results, undelivered_alerts) = (inspector.into_results(), self.send_alerts().await?);
        let notes = self.emit_lineage(started, &[], &results, None).await.into_iter().collect();
        Ok(CheckReport { results, undelivered_alerts, notes })
    }

    /// `suites` share their table or file.
    async fn check_subject(
        &self,
        inspector: &Inspector<'_>,
        suites: &[Named<'_>],
        options: &CheckOptions,
    ) -> Result<()> {
        let (_, Suite { table, file, time, .. }) = suites[0];
        let subject = match table {
            Some(name) => self.subject(name, time.clone()).await?,
            None => {
                Subject::of_file(
                    self.engine(),
                    &icebrew_io::path_from(&self.folder, file.as_deref().unwrap_or_default()),
                    time.clone(),
                )
                .await?
            }
        };
        let mut days = subject.by_day(options.days).await?;
        if options.whole {
            days = vec![Rows::joined(days)?];
        }
        let days = days.into_iter().map(|rows| if options.rescan { rows.read_afresh() } else { rows }).collect_vec();
        let judged = days.iter().map(|rows| inspector.judge(suites, rows, Some(&subject))).collect_vec();
        // The next day keeps the cores busy while one is planned or summed up, unless it needs that one's results.
        let at_once = if inspector::looks_back(suites) { 1 } else { self.engine().queries_at_once(2).await? };
        let mut judged = stream::iter(judged).buffered(at_once);
        while let Some(results) = judged.try_next().await? {
            inspector
                .add(results.into_iter().map(|result| CheckResult { snapshot_id: subject.snapshot_id(), ..result }));
        }
        Ok(())
    }

    pub fn suites(&self) -> impl Iterator<Item = (&str, &Suite)> {
        self.file.checks.iter().map(|(name, suite)| (name.as_str(), suite))
    }

    fn suites_of(&self, table: &TableName) -> Vec<Named<'_>> {
        self.suites().filter(|(_, suite)| suite.table.as_ref() == Some(table)).collect()
    }

    /// The other tables that the checks on `table` read.
    pub(crate) fn tables_checked_against(&self, table: &TableName) -> Vec<TableName> {
        let constraints = self.suites_of(table).into_iter().flat_map(|(_, suite)| &suite.constraints);
        // A query that does not parse is its constraint's error.
        let in_query = |sql: &String| self.engine().tables_in(sql).into_iter().flatten();
        let tables =
            constraints.flat_map(|constraint| constraint.sql.iter().flat_map(in_query).chain(constraint.table.clone()));
        tables.filter(|other| other != table).collect()
    }
}
