//! Judges the constraints of some suites on the same rows.

use async_trait::async_trait;
use datafusion::prelude::DataFrame;
use icebrew_core::{Slot, describe};
use icebrew_table::{Engine, TableName, Warehouse};
use itertools::Itertools;

use crate::finding::{Case, Finding};
use crate::probe::Plan;
use crate::scan::{Outcomes, measure, states_of};
use crate::{CheckResult, Constraint, History, Metric, Result, Rows, Status, Suite, invalid, samples, value};

/// What some metrics compare the rows with.
#[async_trait]
pub trait Surroundings: Sync {
    /// Another table. With `days`, only its rows from the first to the last, if it has days.
    async fn table(&self, name: &TableName, days: Option<(Slot, Slot)>) -> Result<DataFrame>;

    /// The judged table's rows of an earlier day, if they are published.
    async fn earlier_rows(&self, _day: Slot) -> Result<Option<Rows>> {
        Ok(None)
    }
}

/// For rows that have no other tables around them.
pub struct Alone;

#[async_trait]
impl Surroundings for Alone {
    async fn table(&self, name: &TableName, _: Option<(Slot, Slot)>) -> Result<DataFrame> {
        invalid(format!("there is no table `{name}` here"))
    }
}

#[async_trait]
impl Surroundings for Warehouse {
    async fn table(&self, name: &TableName, _: Option<(Slot, Slot)>) -> Result<DataFrame> {
        Ok(self.engine().read(&Warehouse::table(self, name).await?)?)
    }
}

pub struct Checker<'a> {
    pub engine: &'a Engine,
    pub surroundings: &'a dyn Surroundings,
    /// For anomalies and drift.
    pub history: Option<&'a History>,
}

impl<'a> Checker<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        Self { engine, surroundings: &Alone, history: None }
    }

    /// Judges `rows` by several named suites, in one scan. Results are in the order written.
    pub async fn check(&self, suites: &[(&str, &Suite)], rows: &Rows) -> Result<Vec<CheckResult>> {
        let constraints = suites
            .iter()
            .flat_map(|&(name, suite)| suite.constraints.iter().map(move |each| (name, suite, each)))
            .collect_vec();
        let plans = constraints
            .iter()
            .map(|(.., constraint)| Plan::new(self.engine, constraint, rows.frame.schema().as_arrow()))
            .collect_vec();
        let probes = plans.iter().flatten().flat_map(|plan| &plan.probes).collect_vec();
        let outcomes =
            measure(self.engine, rows, &constraints.iter().map(|&(.., each)| each).collect_vec(), &probes).await?;
        let (days, mut results) = (rows.days(), Vec::new());
        for ((name, suite, constraint), plan) in constraints.into_iter().zip(plans) {
            let last_day = days.map(|(_, last)| last).filter(|_| rows.day.is_none());
            let blank =
                CheckResult { last_day, ..CheckResult::new(name, suite, constraint, days.map(|(first, _)| first)) };
            let judged = async { self.judge(blank.clone(), constraint, &plan?, rows, &outcomes).await };
            results.push(judged.await.unwrap_or_else(|error| blank.broken(&describe(&error))));
        }
        Ok(results)
    }

    async fn judge(
        &self,
        blank: CheckResult,
        constraint: &Constraint,
        plan: &Plan,
        rows: &Rows,
        outcomes: &Outcomes,
    ) -> Result<CheckResult> {
        let states = states_of(plan, outcomes)?;
        let Finding { value, detail, mut lacks_history, others } =
            self.find(Case { blank: &blank, constraint, plan, rows, states: &states }).await?;
        let mut bounds = constraint.bounds();
        if let Some(anomaly) = &constraint.anomaly {
            let (day, history) = (
                rows.day.unwrap_or(self.engine.zone().today().into()),
                self.history.filter(|_| blank.last_day.is_none()),
            );
            let usual = history.and_then(|history| anomaly.bounds(&history.passed(&blank, day, anomaly.reach())));
            lacks_history |= usual.is_none();
            bounds = usual.map_or(bounds, |usual| bounds.and(usual));
        }
        let (measure, detail) = (&blank.measure, detail.iter().map(|detail| format!(": {detail}")).join(""));
        let (status, message) = match value {
            Some(value) if value.is_nan() => (Status::Failed, Some(format!("{measure} is NaN, which keeps no bound"))),
            Some(value) if !bounds.allows(value) => {
                let reason = if constraint.bounds().allows(value) { "earlier days make it" } else { "must be" };
                (Status::Failed, Some(format!("{measure} is {value}, and {reason} {bounds}{detail}")))
            }
            None if !lacks_history || constraint.metric != Metric::DistributionDrift => {
                (Status::NoData, Some(format!("{measure} has no values to measure")))
            }
            _ => (
                Status::Passed,
                lacks_history.then(|| format!("{measure} has too little history to be compared with earlier days")),
            ),
        };
        let mut samples = Vec::new();
        if let (Status::Failed, Some(value)) = (status, value) {
            // A failure stands whether or not its rows can be shown.
            samples = samples::of_failure(constraint, plan, rows.frame.clone(), (value, bounds), others)
                .await
                .unwrap_or_default();
        }
        Ok(CheckResult {
            value,
            status,
            message,
            samples,
            bins: value::bins(constraint, &states),
            ..blank.within(bounds)
        })
    }
}
