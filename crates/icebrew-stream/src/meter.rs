//! What a stream has done so far.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use icebrew_actions::LineCounts;
use icebrew_hooks::{Gauge, HookError, exposition};
use icebrew_project::{CheckResult, Watch};
use serde::Serialize;

/// Counts are since the stream began.
#[derive(Clone, Debug, Default, Serialize)]
pub struct StreamReport {
    pub source: String,
    pub messages: u64,
    pub commits: u64,
    pub lines: LineCounts,
    pub rejected: u64,
    /// By partition, the messages that were yet to be read at the last look.
    pub lag: BTreeMap<i32, i64>,
    /// The checks that are failing.
    pub failing: Vec<String>,
    #[serde(skip)]
    verdicts: Vec<(Vec<String>, f64)>,
    #[serde(skip)]
    pace: Option<(Instant, f64)>,
    #[serde(skip)]
    pub(crate) is_connected: bool,
}

/// Clones show the same stream.
#[derive(Clone, Debug)]
pub struct Meter(Arc<Mutex<StreamReport>>);

impl Meter {
    pub(crate) fn new(source: &str) -> Self {
        let report =
            StreamReport { source: source.to_owned(), pace: Some((Instant::now(), 0.0)), ..StreamReport::default() };
        Self(Arc::new(Mutex::new(report)))
    }

    pub(crate) fn edit(&self) -> MutexGuard<'_, StreamReport> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn report(&self) -> StreamReport {
        self.edit().clone()
    }

    pub(crate) fn count(&self, messages: usize, lag: BTreeMap<i32, i64>, watch: &Watch) {
        let mut report = self.edit();
        report.messages += messages as u64;
        report.pace = report.pace.map(|(since, _)| (Instant::now(), messages as f64 / since.elapsed().as_secs_f64()));
        (report.lag, report.lines, report.rejected) = (lag, watch.lines, watch.rejected);
        let labels = |result: &CheckResult| {
            [&report.source, &result.suite, &result.subject, &result.measure].map(String::clone).into()
        };
        let verdicts = watch.vigil.verdicts().map(|result| (labels(result), f64::from(result.has_passed()))).collect();
        report.verdicts = verdicts;
        report.failing = watch.vigil.verdicts().filter(|result| !result.has_passed()).map(verdict_text).collect();
        report.failing.sort();
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> Result<String, HookError> {
        let report = self.report();
        let single = |name, help, value: f64| Gauge {
            name,
            help,
            labels: &["source"],
            series: vec![(vec![report.source.clone()], value)],
        };
        let lag = report
            .lag
            .iter()
            .map(|(partition, &behind)| (vec![report.source.clone(), partition.to_string()], behind as f64));
        exposition(&[
            Gauge {
                name: "icebrew_stream_lag_messages",
                help: "Messages yet to be read.",
                labels: &["source", "partition"],
                series: lag.collect(),
            },
            single("icebrew_stream_up", "1 if the last batch met no trouble, or else 0.", report.is_connected.into()),
            single(
                "icebrew_stream_messages_per_second",
                "Over the last batch.",
                report.pace.map_or(0.0, |(_, pace)| pace),
            ),
            single("icebrew_stream_messages_total", "Messages landed.", report.messages as f64),
            single("icebrew_stream_commits_total", "Batches committed.", report.commits as f64),
            single(
                "icebrew_stream_malformed_total",
                "Messages that are no JSON object.",
                report.lines.malformed as f64,
            ),
            single("icebrew_stream_unmatched_total", "Messages that no action takes.", report.lines.unmatched as f64),
            single("icebrew_stream_rejected_total", "Rows that parsers reject.", report.rejected as f64),
            Gauge {
                name: "icebrew_stream_check_passed",
                help: "1 if it passes, or else 0.",
                labels: &["source", "suite", "subject", "measure"],
                series: report.verdicts.clone(),
            },
        ])
    }
}

pub(crate) fn verdict_text(result: &CheckResult) -> String {
    format!("`{}` on {}: {}", result.suite, result.subject, result.message.as_deref().unwrap_or_default())
}
