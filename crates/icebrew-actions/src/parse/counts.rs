use std::collections::BTreeMap;
use std::ops::AddAssign;

use icebrew_core::Slot;
use serde::{Deserialize, Serialize};

/// `lines` = `matched` + `unmatched` + `malformed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineCounts {
    pub lines: u64,
    pub matched: u64,
    pub unmatched: u64,
    pub malformed: u64,
}

/// The `rows` that are not `filtered`, `rejected` or `erased` go on to de-duplication.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActionCounts {
    pub rows: u64,
    pub filtered: u64,
    pub rejected: u64,
    #[serde(default)]
    pub erased: u64,
    /// Bad values that `on_error = null` turned into null.
    pub nulled: u64,
}

/// What became of one file. Actions are named by their position in the stage.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileCounts {
    pub lines: LineCounts,
    pub actions: BTreeMap<usize, ActionCounts>,
    /// In an undated source: the rows that each action got for each day.
    pub days: BTreeMap<usize, BTreeMap<Slot, u64>>,
    /// The line and reason of the first malformed line, under `None`, and of each action's first reject.
    pub first_problems: Vec<(Option<usize>, u64, String)>,
}

impl AddAssign for LineCounts {
    fn add_assign(&mut self, other: Self) {
        self.lines += other.lines;
        self.matched += other.matched;
        self.unmatched += other.unmatched;
        self.malformed += other.malformed;
    }
}

impl AddAssign for ActionCounts {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.filtered += other.filtered;
        self.rejected += other.rejected;
        self.erased += other.erased;
        self.nulled += other.nulled;
    }
}

impl FileCounts {
    pub(super) fn merge(&mut self, other: Self) {
        self.lines += other.lines;
        for (action, counts) in other.actions {
            *self.actions.entry(action).or_default() += counts;
        }
        for (action, days) in other.days {
            let known = self.days.entry(action).or_default();
            days.into_iter().for_each(|(day, rows)| *known.entry(day).or_default() += rows);
        }
        self.first_problems.extend(other.first_problems);
        self.first_problems.sort();
        self.first_problems.dedup_by_key(|(action, ..)| *action);
    }
}
