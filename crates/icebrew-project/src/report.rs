//! What `run` and `status` tell their caller.

use std::fmt;
use std::ops::AddAssign;

use icebrew_actions::LineCounts;
use icebrew_core::Slot;
use icebrew_features::PushReport;
use icebrew_quality::CheckResult;
use icebrew_table::TableName;
use itertools::Itertools;
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct RunReport {
    pub sources: Vec<SourceReport>,
    /// The tables with something to tell. Days that were up to date are left out.
    pub tables: Vec<TableReport>,
    pub checks: Vec<CheckResult>,
    pub pushes: Vec<PushReport>,
    /// Why sets that are built are not online. The next run tries again.
    pub failed_pushes: Vec<String>,
    pub undelivered_alerts: Vec<crate::Undelivered>,
    /// Things worth a look that failed nothing: new event types, null rates that jumped.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SourceReport {
    pub source: String,
    #[serde(flatten)]
    pub lines: LineCounts,
}

#[derive(Clone, Debug, Serialize)]
pub struct TableReport {
    pub table: TableName,
    pub days: Vec<DayStatus>,
    /// In a run: what became of the rows.
    #[serde(flatten)]
    pub accounting: Option<Accounting>,
}

/// `rows` = `written` + `withheld` + `duplicates` + `filtered` + `rejected` + `erased`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Accounting {
    pub rows: u64,
    pub written: u64,
    /// Rows that would have been written, had their day not been held back.
    pub withheld: u64,
    pub duplicates: u64,
    pub filtered: u64,
    pub rejected: u64,
    pub erased: u64,
    /// Bad values that `on_error = null` turned into null.
    pub nulled: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DayStatus {
    /// A day or a part of one, and `None` for what concerns the table as a whole.
    pub day: Option<Slot>,
    pub state: DayState,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DayState {
    Built,
    /// A run would build it.
    Stale,
    /// Its new rows are not published. Readers keep the old ones.
    HeldBack,
    /// A day of an input is held back or missing.
    Blocked,
    /// It has no raw files.
    Missing,
    /// It has lost raw files, so its rows are kept as they are.
    Frozen,
    /// Retention has deleted its rows, or those that it would be built from.
    Dropped,
    /// It lacks its `ready` file, or has not ended.
    Waiting,
    /// The definition differs from the one that was built, so a run is refused.
    Changed,
    Retired,
}

impl DayState {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::HeldBack | Self::Blocked | Self::Missing | Self::Changed)
    }
}

impl DayStatus {
    pub(crate) fn built(day: Slot) -> Self {
        Self { day: Some(day), state: DayState::Built, reason: None }
    }

    pub(crate) fn dropped(day: Slot) -> Self {
        Self::new(day, DayState::Dropped, "it is past `keep`; --rebuild with --from builds it again")
    }

    pub(crate) fn new(day: impl Into<Option<Slot>>, state: DayState, reason: impl Into<String>) -> Self {
        Self { day: day.into(), state, reason: Some(reason.into()) }
    }
}

impl RunReport {
    pub fn succeeded(&self) -> bool {
        !self.days().any(|day| day.state.is_failure())
            && !self.checks.iter().any(CheckResult::blocks)
            && self.failed_pushes.is_empty()
    }

    /// Whether nothing was built or, in a dry run, would be.
    pub fn did_nothing(&self) -> bool {
        self.pushes.len() + self.failed_pushes.len() == 0
            && self.days().all(|day| matches!(day.state, DayState::Frozen | DayState::Dropped | DayState::Waiting))
    }

    fn days(&self) -> impl Iterator<Item = &DayStatus> {
        self.tables.iter().flat_map(|table| &table.days)
    }
}

impl AddAssign for Accounting {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.written += other.written;
        self.withheld += other.withheld;
        self.duplicates += other.duplicates;
        self.filtered += other.filtered;
        self.rejected += other.rejected;
        self.erased += other.erased;
        self.nulled += other.nulled;
    }
}

impl fmt::Display for DayState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::HeldBack { f.write_str("held back") } else { self.serialize(f) }
    }
}

/// Days in order, with runs joined: `2026-03-01 to 2026-03-03, 2026-03-07`.
pub fn day_ranges(days: impl IntoIterator<Item = Slot>) -> String {
    const SHOWN: usize = 4;
    let join = |a: (Slot, Slot), b: (Slot, Slot)| if a.1 + 1 == b.0 { Ok((a.0, b.1)) } else { Err((a, b)) };
    let runs: Vec<_> = days.into_iter().map(|day| (day, day)).coalesce(join).collect();
    let text =
        |&(first, last): &(Slot, Slot)| if first == last { first.to_string() } else { format!("{first} to {last}") };
    match runs.last().filter(|_| runs.len() > SHOWN) {
        Some(last) => format!("{}, …, {}", runs[..SHOWN - 1].iter().map(text).join(", "), text(last)),
        None => runs.iter().map(text).join(", "),
    }
}
