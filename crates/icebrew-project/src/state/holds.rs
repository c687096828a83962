use std::collections::BTreeMap;

use icebrew_core::Slot;
use icebrew_table::Table;
use serde::{Deserialize, Serialize};

use super::{Ledger, Statuses, read_record_or_default, replace_record};
use crate::{DayState, DayStatus, Result};

/// Why days were last held back, for `status`. It lies beside the table, since such a day commits nothing.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holds(Vec<(Option<Slot>, String)>);

impl Holds {
    pub(crate) fn location(table: &Table) -> String {
        format!("{}/held-back.json", Ledger::folder(table))
    }

    pub(crate) async fn of(table: &Table) -> Result<Self> {
        read_record_or_default(table.storage(), &Self::location(table)).await
    }

    pub(crate) fn has(&self, day: Slot) -> bool {
        self.0.iter().any(|(held, _)| *held == Some(day))
    }

    /// Records the outcome of the days that a run attempted.
    pub(crate) async fn update(table: &Table, attempted: &[DayStatus]) -> Result<()> {
        let before = Self::of(table).await?;
        let mut reasons: BTreeMap<_, _> = before.0.iter().filter(|(day, _)| day.is_some()).cloned().collect();
        for status in attempted {
            reasons.remove(&status.day);
            reasons.extend(
                status.reason.clone().filter(|_| status.state == DayState::HeldBack).map(|reason| (status.day, reason)),
            );
        }
        let (after, location) = (Self(reasons.into_iter().collect()), Self::location(table));
        if after != before {
            replace_record(table.storage(), &location, &after).await?;
        }
        Ok(())
    }

    /// Takes out the reasons that `is_secret` holds for.
    pub(crate) async fn blank(table: &Table, is_secret: impl Fn(&str) -> bool) -> Result<()> {
        let mut holds = Self::of(table).await?;
        let secret = holds.0.iter_mut().filter(|(_, reason)| is_secret(reason));
        match secret.map(|(_, reason)| icebrew_actions::ERASED_REASON.clone_into(reason)).count() {
            0 => Ok(()),
            _ => replace_record(table.storage(), &Self::location(table), &holds).await,
        }
    }

    /// Shows days that are still stale as held back.
    pub(crate) fn mark(self, statuses: &mut Statuses) {
        let is_stale =
            |statuses: &Statuses, day| statuses.get(&day).is_some_and(|status| status.state == DayState::Stale);
        let all_are_stale = is_stale(statuses, None);
        for (day, reason) in self.0 {
            if all_are_stale || is_stale(statuses, day) {
                statuses.insert(day, DayStatus::new(day, DayState::HeldBack, reason));
            }
        }
    }
}
