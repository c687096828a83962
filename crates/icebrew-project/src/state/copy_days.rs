//! Which days have a copy of a database, and whether today's is due.

use icebrew_core::Slot;
use icebrew_features::{Copies, Timeline};
use icebrew_table::TableName;

use super::{Entry, Permits, World};
use crate::graph::Node;
use crate::{DayState, DayStatus};

impl World<'_> {
    pub(super) fn copy_days(&self, node: &Node, permits: Permits) -> Vec<DayStatus> {
        let (copies, today) = (&self.ledgers[&node.name].days, self.project.file.timezone.today());
        let is_done = copies.values().any(|entry| entry.copied.is_some_and(|copied| copied.on >= today));
        let reason = if is_done { permits.copy_again.then_some("it was asked for") } else { Some("not copied today") };
        let status = |(&day, entry): (&Slot, &Entry)| {
            if entry.dropped { DayStatus::dropped(day) } else { DayStatus::built(day) }
        };
        let due = reason.map(|reason| DayStatus::new(Slot::from(today), DayState::Stale, reason));
        copies.iter().map(status).chain(due).collect()
    }

    /// Like [`Graph::timeline`](crate::graph::Graph::timeline), with the days that have a copy.
    pub(crate) fn timeline(&self, table: &TableName) -> Timeline {
        match self.graph.timeline(table) {
            Timeline::Copies(copies) => Timeline::Copies(Copies {
                days: self.ledgers[table].days.keys().map(|slot| slot.day()).collect(),
                ..copies
            }),
            other => other,
        }
    }
}
