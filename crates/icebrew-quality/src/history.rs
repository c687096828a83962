//! The values that earlier days had, and whether they passed.

use std::collections::{BTreeMap, HashMap};

use datafusion::prelude::DataFrame;
use icebrew_core::{Day, Slot, Zone};
use itertools::Itertools;

use crate::stored::stored_results;
use crate::{CheckResult, Result, Status};

/// Each day's latest value, or `Err` if that did not pass.
type Values = BTreeMap<Slot, Result<Option<f64>, ()>>;

#[derive(Clone, Debug, Default)]
pub struct History {
    /// By subject and measure.
    days: HashMap<(String, String), Values>,
}

impl History {
    /// From rows of `quality.results`.
    pub async fn read(results: DataFrame, zone: Zone) -> Result<Self> {
        let mut history = Self::default();
        let mut stored = stored_results(results).await?;
        stored.sort_by_key(|stored| stored.checked_at);
        for run in stored.chunk_by(|a, b| a.checked_at == b.checked_at) {
            history
                .record(&run.iter().map(|stored| stored.result.clone()).collect_vec(), zone.day_of(run[0].checked_at));
        }
        Ok(history)
    }

    /// Takes in the results of one run. Those that have no day are for `today`.
    pub fn record(&mut self, results: &[CheckResult], today: Day) {
        // A range that is judged as one is no day.
        let results = results.iter().filter(|result| result.last_day.is_none());
        for ((subject, day), results) in
            results.into_group_map_by(|result| (&result.subject, result.day.unwrap_or(today.into())))
        {
            // One blocking result keeps all of a day's values out, as its rows were not published.
            let is_blocked = results.iter().any(|result| result.blocks());
            for (measure, results) in results.into_iter().into_group_map_by(|result| &result.measure) {
                let has_passed = !is_blocked
                    && results.iter().all(|result| result.status == Status::Passed || result.accepted.is_some());
                let days = self.days.entry((subject.clone(), measure.clone())).or_default();
                days.insert(day, if has_passed { Ok(results[0].value) } else { Err(()) });
            }
        }
    }

    fn of(&self, result: &CheckResult) -> Option<&Values> {
        self.days.get(&(result.subject.clone(), result.measure.clone()))
    }

    /// The values that passed in the `reach` days before `day`, oldest first, each with how many days back it lies.
    /// A part of a day is compared with the same part of others.
    pub(crate) fn passed(&self, result: &CheckResult, day: Slot, reach: usize) -> Vec<(usize, f64)> {
        let earlier = self.of(result).into_iter().flat_map(|days| days.range(day.on(day.day() - reach as i32)..day));
        let earlier = earlier.filter(|(own, _)| own.on(day.day()) == day);
        let point = |(own, value): (&Slot, &Result<Option<f64>, ()>)| {
            Some(((day.day().epoch_days() - own.day().epoch_days()) as usize, value.ok()??))
        };
        earlier.filter_map(point).filter(|(_, value)| value.is_finite()).collect()
    }

    pub(crate) fn has_failed(&self, result: &CheckResult, day: Slot) -> bool {
        self.of(result).and_then(|days| days.get(&day)).is_some_and(Result::is_err)
    }
}
