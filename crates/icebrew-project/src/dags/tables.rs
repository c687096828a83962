//! A project's tables, as tasks use them.

use std::sync::Arc;

use async_trait::async_trait;
use icebrew_core::{Every, Slot, SlotSpan, Zone};
use icebrew_hooks::CopyRows;
use icebrew_pipeline::{DaySpan, Log, Outcome, RowSource, Tables, TaskError};
use icebrew_quality::{CheckResult, Status};
use itertools::Itertools;

use crate::graph::RAW;
use crate::{CheckOptions, DayState, Days, Progress, Project, RunOptions, RunReport, Undelivered};

pub(super) struct ProjectTables(pub(super) Arc<Project>);

impl ProjectTables {
    /// On a thread of its own, so that a build cannot keep the scheduler from renewing its lease.
    async fn apart<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Project) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let (project, runtime) = (Arc::clone(&self.0), tokio::runtime::Handle::current());
        let (_waiting, given_up) = tokio::sync::oneshot::channel::<()>();
        let until_given_up = move || {
            runtime.block_on(async {
                tokio::select! { done = work(&project) => done, _ = given_up => Err(TaskError::Error(String::new())) }
            })
        };
        tokio::task::spawn_blocking(until_given_up).await?
    }
}

#[async_trait]
impl Tables for ProjectTables {
    async fn run(&self, targets: Vec<String>, days: SlotSpan, with_earlier_days: bool, log: Log) -> Outcome<()> {
        let (first, last) = Every::DAY.covering(&days).into_inner();
        let range = Days { from: (!with_earlier_days).then_some(first.day()), to: Some(last.day()) };
        let (options, progress) =
            (RunOptions { targets, days: range, ..RunOptions::default() }, Arc::new(Logged(log.clone())));
        let report = self.apart(async move |project| Ok(project.run(&options, progress).await?)).await?;
        log_checks(&report.checks, &report.undelivered_alerts, &log);
        fail_on(log_days(&report, &days, self.0.file.timezone, &log).into_iter().chain(report.failed_pushes))
    }

    async fn check(&self, suites: Vec<String>, days: DaySpan, log: Log) -> Outcome<()> {
        let days = Days { from: Some(*days.start()), to: Some(*days.end()) };
        let options = CheckOptions { suites, days, ..CheckOptions::default() };
        let report = self.apart(async move |project| Ok(project.check(&options).await?)).await?;
        report.notes.iter().for_each(|note| log.line(&format!("note: {note}")));
        log_checks(&report.results, &report.undelivered_alerts, &log);
        fail_on(report.results.iter().filter(|result| result.blocks()).map(check_line))
    }

    async fn push(&self, set: String, log: Log) -> Outcome<()> {
        let push = async move |project: &Project| {
            Ok(project.features().push(&set, &*project.online_store().await?, false).await?)
        };
        let pushed = self.apart(push).await?;
        log.line(&format!("Wrote {} keys and deleted {}.", pushed.written, pushed.deleted));
        Ok(())
    }

    async fn table_lacks(&self, table: String, days: SlotSpan) -> Outcome<Option<String>> {
        self.apart(async move |project| Ok(project.table_lacks(&table.parse()?, days).await?)).await
    }

    async fn source_lacks(&self, source: String, days: SlotSpan) -> Outcome<Option<String>> {
        self.apart(async move |project| Ok(project.source_lacks(&source, days).await?)).await
    }

    async fn rows(&self, source: RowSource) -> Outcome<CopyRows> {
        self.apart(async move |project| project.copy_rows(source).await).await
    }
}

struct Logged(Log);

impl Progress for Logged {
    fn message(&self, text: &str) {
        self.0.line(text);
    }
}

/// Returns what is wrong with the run's own days. An earlier day that is held back had its own run to fail.
fn log_days(report: &RunReport, own: &SlotSpan, zone: Zone, log: &Log) -> Vec<String> {
    let mut problems = Vec::new();
    report.notes.iter().for_each(|note| log.line(&format!("note: {note}")));
    for table in &report.tables {
        table.accounting.inspect(|rows| log.line(&format!("{}: {}", table.table, serde_json::json!(rows))));
        for status in table.days.iter().filter(|status| status.state != DayState::Built) {
            let (day, reason) =
                (status.day.iter().map(|day| format!("{day} of ")).join(""), status.reason.iter().join(""));
            let line = format!("{day}`{}` is {}: {reason}", table.table, status.state);
            // A database is copied as it is today, whichever days the run has.
            let is_own = |day: Slot| table.table.namespace == RAW || day.every().covering(own).contains(&day);
            let is_late =
                status.state == DayState::Waiting && status.day.is_none_or(|day| day < zone.current(day.every()));
            match (status.state.is_failure() || is_late) && status.day.is_none_or(is_own) {
                true => problems.push(line),
                false => log.line(&line),
            }
        }
    }
    problems
}

fn log_checks(results: &[CheckResult], undelivered: &[Undelivered], log: &Log) {
    results.iter().for_each(|result| log.line(&check_line(result)));
    for Undelivered { alert, problem, .. } in undelivered {
        log.line(&format!("warning: alert `{alert}` is not delivered: {}", problem.iter().join("")));
    }
}

fn check_line(result: &CheckResult) -> String {
    let what = result.message.as_ref().filter(|_| result.status != Status::Passed).unwrap_or(&result.measure);
    format!("check `{}` {} {}: {what}", result.suite, result.day.iter().join(""), result.status)
}

fn fail_on(mut problems: impl Iterator<Item = String>) -> Outcome<()> {
    Some(problems.join("\n")).filter(|text| !text.is_empty()).map_or(Ok(()), |text| Err(TaskError::Error(text)))
}
