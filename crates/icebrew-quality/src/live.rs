//! Judges a day by the few rows that have just come.

use std::collections::HashMap;

use crate::spec::Bounds;
use crate::{CheckResult, Checker, Constraint, Metric, Result, Rows, Status, Suite};

/// A share fails once rows that keep its bound would look this bad less than once in a million times.
const ENOUGH_EVIDENCE: f64 = 13.8;
/// A fault that hits few rows misses some batches, and should not seem to come and go.
const PASSES_TO_RECOVER: u32 = 6;

/// A result for a part of a day's rows.
#[derive(Clone, Debug)]
pub struct Sample {
    pub result: CheckResult,
    /// For a share: of how many rows.
    pub out_of: Option<f64>,
}

impl Sample {
    /// The share of `all` that is `bad`, which must be at most `limit`.
    pub fn of_share(blank: CheckResult, bad: u64, all: u64, limit: f64) -> Self {
        let (share, bounds) = (bad as f64 / all as f64, Bounds { max: limit, ..Bounds::NONE });
        let message =
            (share > limit).then(|| format!("{}: {bad} of {all}, and the share must be {bounds}", blank.measure));
        let status = if all == 0 {
            Status::NoData
        } else if share > limit {
            Status::Failed
        } else {
            Status::Passed
        };
        Self {
            result: CheckResult { value: Some(share), status, message, ..blank.within(bounds) },
            out_of: Some(all as f64),
        }
    }

    /// How unlikely chance makes this failure, by Chernoff's bound, as a negative logarithm.
    fn evidence(&self) -> f64 {
        let (Some(rows), Some(share)) = (self.out_of, self.result.value) else { return f64::INFINITY };
        let bound = self
            .result
            .lower_bound
            .filter(|&least| share < least)
            .or(self.result.upper_bound)
            .unwrap_or(share)
            .clamp(0.0, 1.0);
        let term = |seen: f64, allowed: f64| if seen > 0.0 { seen * (seen / allowed).ln() } else { 0.0 };
        rows * (term(share, bound) + term(1.0 - share, 1.0 - bound))
    }
}

impl Constraint {
    /// What it says of every part of a day's rows, before de-duplication, and whether that is a share.
    fn for_any_part(&self) -> Option<(Self, bool)> {
        use Metric::*;
        let of_the_whole =
            matches!(self.metric, IsUnique | IsPrimaryKey | References | RowCountMatch | Schema | ColumnExists);
        let (plain, bounds) = (Self { anomaly: None, ..self.clone() }, self.bounds());
        let part = match self.metric {
            Minimum | MinLength => Self { min: Some(bounds.min), max: None, equals: None, ..plain },
            Maximum | MaxLength => Self { min: None, max: Some(bounds.max), equals: None, ..plain },
            metric if metric == Completeness || metric.is_assertion() && !of_the_whole => {
                return (bounds.min.is_finite() || bounds.max.is_finite()).then_some((plain, true));
            }
            _ => return None,
        };
        part.min.or(part.max).is_some_and(f64::is_finite).then_some((part, false))
    }
}

impl Checker<'_> {
    /// Judges `rows` by the constraints that a part of a day can break: shares of rows, and extremes.
    pub async fn sample(&self, suites: &[(&str, &Suite)], rows: &Rows) -> Result<Vec<Sample>> {
        let (mut parts, mut are_shares) = (Vec::new(), Vec::new());
        for &(name, suite) in suites {
            for (part, is_share) in suite.constraints.iter().filter_map(Constraint::for_any_part) {
                let size = Constraint {
                    metric: Metric::Size,
                    filter: part.filter.clone(),
                    min: Some(0.0),
                    ..Constraint::default()
                };
                parts.push((name, Suite { constraints: vec![part, size], ..suite.clone() }));
                are_shares.push(is_share);
            }
        }
        let results = self.check(&parts.iter().map(|(name, suite)| (*name, suite)).collect::<Vec<_>>(), rows).await?;
        let sample = |([result, all], is_share): (&[CheckResult; 2], bool)| Sample {
            result: result.clone(),
            out_of: all.value.filter(|_| is_share),
        };
        Ok(results.as_chunks().0.iter().zip(are_shares).map(sample).collect())
    }
}

/// Follows constraints from one batch to the next.
#[derive(Debug, Default)]
pub struct Vigil(HashMap<[String; 4], Verdict>);

#[derive(Clone, Debug, Default)]
struct Verdict {
    /// The result that last changed it.
    result: CheckResult,
    is_known: bool,
    /// Of the failures since the last pass.
    evidence: f64,
    passes: u32,
}

impl Vigil {
    /// Whether the sample changes what is known of its constraint.
    pub fn take(&mut self, sample: &Sample) -> bool {
        let result = &sample.result;
        let verdict = self
            .0
            .entry([&result.suite, &result.subject, &result.measure, &result.bounds].map(String::clone))
            .or_default();
        let has_passed = result.status == Status::Passed;
        (verdict.evidence, verdict.passes) = match result.status {
            Status::NoData => return false,
            Status::Passed => (0.0, verdict.passes.saturating_add(1)),
            _ => (verdict.evidence + sample.evidence(), 0),
        };
        let is_sure = verdict.evidence >= ENOUGH_EVIDENCE || verdict.passes >= PASSES_TO_RECOVER;
        let is_news = is_sure && (!verdict.is_known || has_passed != (verdict.result.status == Status::Passed));
        if is_news {
            (verdict.result, verdict.is_known) = (result.clone(), true);
        }
        is_news
    }

    pub fn verdicts(&self) -> impl Iterator<Item = &CheckResult> {
        self.0.values().filter(|verdict| verdict.is_known).map(|verdict| &verdict.result)
    }
}
