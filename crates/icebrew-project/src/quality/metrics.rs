//! The state of a project's checks and tables, for Prometheus.

use icebrew_hooks::{Gauge, exposition};
use icebrew_quality::{CheckResult, Status, newest_results};

use crate::{Overview, Project, Result, TableInfo};

impl Project {
    /// Each constraint's result for its newest day, in Prometheus's text format.
    pub async fn metrics(&self) -> Result<String> {
        let mut newest = if let Some(rows) = self.results().await? { newest_results(rows).await? } else { Vec::new() };
        newest.retain(|(_, result)| {
            let suite = self.file.checks.get(&result.suite);
            suite.is_some_and(|suite| suite.constraints.iter().any(|constraint| constraint.measure() == result.measure))
        });
        let gauge = |name, help, value: fn(i64, &CheckResult) -> Option<f64>| {
            let series = newest.iter().filter_map(|(checked_at, result)| {
                let labels =
                    [&result.suite, &result.subject, &result.measure, &result.level.to_string()].map(String::clone);
                Some((labels.into(), value(*checked_at, result)?))
            });
            Gauge { name, help, labels: &["suite", "subject", "measure", "level"], series: series.collect() }
        };
        let waiting = self.undelivered_alerts().await?;
        let waiting_for = |name: &String| {
            (vec![name.clone()], waiting.iter().filter(|message| message.alert == *name).count() as f64)
        };
        Ok(exposition(&[
            gauge("icebrew_check_value", "The measured value.", |_, result| result.value),
            gauge("icebrew_check_passed", "1 if it passed, or else 0.", |_, result| {
                Some(f64::from(result.status == Status::Passed))
            }),
            gauge("icebrew_check_timestamp_seconds", "When it was checked.", |micros, _| Some(micros as f64 / 1e6)),
            Gauge {
                name: "icebrew_alerts_undelivered",
                help: "Messages that have yet to arrive.",
                labels: &["alert"],
                series: self.file.alerts.keys().map(waiting_for).collect(),
            },
        ])?)
    }
}

impl Overview {
    /// Each table's size and freshness, in Prometheus's text format.
    pub fn metrics(&self) -> Result<String> {
        let gauge = |name, help, value: fn(&TableInfo) -> Option<f64>| {
            let series = self.tables.values().filter_map(|info| Some((vec![info.name.to_string()], value(info)?)));
            Gauge { name, help, labels: &["table"], series: series.collect() }
        };
        Ok(exposition(&[
            gauge("icebrew_table_bytes", "The size of its files.", |info| Some(info.bytes? as f64)),
            gauge("icebrew_table_updated_timestamp_seconds", "Its last commit.", |info| {
                Some(info.updated_at?.timestamp() as f64)
            }),
            gauge(
                "icebrew_table_failing",
                "1 if a day is held back, blocked or missing, or its definition changed.",
                |info| Some(info.state?.is_failure().into()),
            ),
        ])?)
    }
}
