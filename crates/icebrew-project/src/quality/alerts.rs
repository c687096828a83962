//! Tells of constraints that start to fail or recover. A message is stored before it is sent, and until it has arrived.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use icebrew_core::{Slot, Suggestion, describe};
use icebrew_hooks::{HookError, Message};
use icebrew_quality::{CheckResult, Status, results_layout};
use icebrew_table::Table;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::results_table;
use crate::file::ProjectFile;
use crate::run::lock;
use crate::state::{Ledger, read_record_or_default, update_record};
use crate::{Project, Result, Silent};

const LINES_SHOWN: usize = 20;
/// However long a receiver asks to be left alone.
const LONGEST_WAIT: TimeDelta = TimeDelta::days(1);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AlertSpec {
    /// The name of a connection of kind `slack` or `webhook`.
    connection: String,
    /// The suites to tell of; with none, all. The name of a source stands for its stream's share of bad input.
    #[serde(default)]
    suites: Vec<String>,
    /// Whether to send what may hold values of rows. By default, no.
    #[serde(default)]
    samples: bool,
}

/// A message that has yet to arrive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undelivered {
    pub alert: String,
    pub queued_at: DateTime<Utc>,
    /// Why the last try failed.
    pub problem: Option<String>,
    /// By the receiver's `Retry-After`.
    pub not_before: Option<DateTime<Utc>>,
    pub message: Message,
}

#[derive(Default, Serialize, Deserialize)]
struct AlertRecord {
    /// By alert, suite and measure.
    watched: BTreeMap<String, Watched>,
    outbox: Vec<Undelivered>,
}

#[derive(Default, Serialize, Deserialize)]
struct Watched {
    is_failing: bool,
    /// A held-back day fails again in every run, which is no news.
    failed_days: BTreeSet<Option<Slot>>,
}

impl Watched {
    /// Whether its state changes.
    fn take(&mut self, day: Option<Slot>, has_failed: bool) -> bool {
        let was_failing = self.is_failing;
        if has_failed {
            self.is_failing |= self.failed_days.insert(day);
        } else {
            // Rows that could not be read at all fail with no day.
            self.failed_days.retain(|failed| failed.is_some() && *failed != day);
            self.is_failing &= self.failed_days.last().is_some_and(|last| *last > day);
        }
        self.is_failing != was_failing
    }
}

impl AlertSpec {
    pub(crate) fn problem(&self, file: &ProjectFile) -> Option<String> {
        if !file.connections.contains_key(&self.connection) {
            let nearest = Suggestion::nearest(&self.connection, file.connections.keys());
            return Some(format!("there is no connection `{}`{nearest}", self.connection));
        }
        if !file.connections[&self.connection].takes_messages() {
            return Some(format!("the connection `{}` is not of kind slack or webhook", self.connection));
        }
        let unknown =
            self.suites.iter().find(|suite| !file.checks.contains_key(*suite) && !file.sources.contains_key(*suite))?;
        Some(format!("there is no suite `{unknown}`{}", Suggestion::nearest(unknown, file.checks.keys())))
    }

    /// A change as a line of text, and as JSON.
    fn tell(&self, result: &CheckResult) -> (String, Value) {
        let CheckResult { suite, subject, day, level, measure, bounds, status, .. } = result;
        // An extreme or a quantile is the value of a row, and an error may quote one.
        let is_open = self.samples || !result.metric.gives_a_rows_value() && *status != Status::Error;
        let what = match &result.message {
            _ if *status == Status::Passed => format!("{measure} passes again"),
            Some(message) if is_open => message.clone(),
            _ if *status == Status::Failed => format!("{measure} is out of bounds"),
            _ => format!("{measure} could not be measured"),
        };
        let state = if *status == Status::Passed { "recovered" } else { "failing" };
        let mut line = format!(
            "{state}: `{suite}` ({level}) on {subject}{}: {what}",
            day.iter().map(|day| format!(", {day}")).join("")
        );
        let mut change = json!({
            "state": state, "suite": suite, "subject": subject, "day": day, "level": level, "measure": measure, "status": status, "message": what,
        });
        if is_open {
            (change["value"], change["bounds"]) = (json!(result)["value"].take(), json!(bounds));
        }
        if self.samples {
            change["samples"] = json!(result.samples);
            line.extend(result.samples.iter().map(|row| format!("\n    {row}")));
        }
        (line, change)
    }
}

impl Project {
    /// Stores the messages that `results` call for, until [`Project::send_alerts`] has sent them.
    pub async fn queue_alerts(&self, results: &[CheckResult]) -> Result<()> {
        if self.file.alerts.is_empty() || results.is_empty() {
            return Ok(());
        }
        let table = self.warehouse.table_for_writing(&results_table(), &results_layout()?).await?;
        let _lock = lock::acquire(self, lock::ALERTS, &Silent).await?;
        update_record(table.storage(), &alert_location(&table), |record| self.add_alerts(record, results)).await
    }

    fn add_alerts(&self, record: &mut AlertRecord, results: &[CheckResult]) {
        // Of constraints that share a measure, one that fails speaks for all.
        let days = results.iter().filter(|result| result.last_day.is_none());
        let days = days.sorted_by_key(|result| (result.day, result.status == Status::Passed));
        let days = days.unique_by(|result| (result.day, &result.suite, &result.measure)).collect_vec();
        for (name, alert) in &self.file.alerts {
            let heard = days.iter().filter(|result| alert.suites.is_empty() || alert.suites.contains(&result.suite));
            let changes = heard.filter(|result| {
                let watched =
                    record.watched.entry(json!([name, result.suite, result.measure]).to_string()).or_default();
                watched.take(result.day, result.status != Status::Passed)
            });
            let (mut lines, changes): (Vec<_>, Vec<_>) = changes.map(|result| alert.tell(result)).unzip();
            if lines.len() > LINES_SHOWN {
                lines.splice(LINES_SHOWN.., [format!("and {} more, in quality.results", changes.len() - LINES_SHOWN)]);
            }
            if !changes.is_empty() {
                let text = format!("{}\n{}", ["icebrew", self.name()].join(" ").trim(), lines.join("\n"));
                let details = [("project".to_owned(), json!(self.name())), ("changes".to_owned(), json!(changes))];
                let message =
                    Message { id: uuid::Uuid::now_v7().to_string(), text, details: details.into_iter().collect() };
                record.outbox.push(Undelivered {
                    alert: name.clone(),
                    queued_at: Utc::now(),
                    problem: None,
                    not_before: None,
                    message,
                });
            }
        }
        record.watched.retain(|_, watched| !watched.failed_days.is_empty());
    }

    /// Takes the details out of the waiting messages that `is_secret` holds for.
    pub(crate) async fn blank_alerts(&self, is_secret: impl Fn(&str) -> bool) -> Result<()> {
        let Some(table) = self.alert_table().await? else { return Ok(()) };
        let blank = |record: &mut AlertRecord| {
            for Undelivered { message, .. } in
                record.outbox.iter_mut().filter(|it| is_secret(&json!(it.message).to_string()))
            {
                message.text = "icebrew: a check has changed its state; see quality.results".to_owned();
                message.details.clear();
            }
        };
        update_record(table.storage(), &alert_location(&table), blank).await
    }

    /// Sends the messages that wait, each alert's in order. Returns those that still do.
    pub async fn send_alerts(&self) -> Result<Vec<Undelivered>> {
        let Some(table) = self.alert_table().await? else { return Ok(Vec::new()) };
        if outbox(&table).await?.is_empty() {
            return Ok(Vec::new());
        }
        let (_lock, mut stuck) = (lock::acquire(self, lock::ALERTS, &Silent).await?, Vec::<Undelivered>::new());
        for mut waiting in outbox(&table).await? {
            if stuck.iter().any(|earlier| earlier.alert == waiting.alert)
                || waiting.not_before.is_some_and(|time| time > Utc::now())
            {
                stuck.push(waiting);
                continue;
            }
            let is_done = match self.file.alerts.get(&waiting.alert) {
                Some(alert) => self.file.connections[&alert.connection]
                    .send(&waiting.message)
                    .await
                    .map_err(|error| waiting.note(&error))
                    .is_ok(),
                // Nobody listens any more.
                None => true,
            };
            let left = (!is_done).then(|| waiting.clone());
            let settle = |record: &mut AlertRecord| {
                if let Some(at) = record.outbox.iter().position(|stored| stored.message.id == waiting.message.id) {
                    record.outbox.splice(at..=at, left.clone());
                }
            };
            update_record(table.storage(), &alert_location(&table), settle).await?;
            stuck.extend(left);
        }
        Ok(stuck)
    }

    pub async fn undelivered_alerts(&self) -> Result<Vec<Undelivered>> {
        if let Some(table) = self.alert_table().await? { outbox(&table).await } else { Ok(Vec::new()) }
    }

    async fn alert_table(&self) -> Result<Option<Table>> {
        if self.file.alerts.is_empty() { Ok(None) } else { Ok(self.warehouse.find(&results_table()).await?) }
    }
}

/// In the folder of `quality.results`, which a catalog's credentials cover.
pub(crate) fn alert_location(results: &Table) -> String {
    format!("{}/alerts.json", Ledger::folder(results))
}

async fn outbox(results: &Table) -> Result<Vec<Undelivered>> {
    Ok(read_record_or_default::<AlertRecord>(results.storage(), &alert_location(results)).await?.outbox)
}

impl Undelivered {
    fn note(&mut self, error: &HookError) {
        let asked = if let HookError::Undelivered { retry_after, .. } = error { *retry_after } else { None };
        let wait = asked.map(|pause| TimeDelta::from_std(pause).unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT));
        (self.problem, self.not_before) = (Some(describe(error)), wait.map(|wait| Utc::now() + wait));
    }
}
