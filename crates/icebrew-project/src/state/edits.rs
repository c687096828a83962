//! Finds the days that SQL or another engine has written to.

use std::collections::BTreeMap;

use iceberg::spec::{PrimitiveLiteral, Transform};
use icebrew_core::{Day, Slot};
use icebrew_table::{ContentToken, FileEntry, Selection, Table};
use serde::{Deserialize, Serialize};

use super::{Entry, Ledger};
use crate::Result;

/// How a day's files differ from those that a run wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Edit {
    pub(crate) content: ContentToken,
    /// No event of the day is later. One that was written by hand may lie far past its arrival day.
    pub(crate) latest_event: Option<i64>,
}

impl Edit {
    pub(super) async fn find(table: &Table, ledger: &Ledger) -> Result<BTreeMap<Slot, Self>> {
        let missing = |entry: &Entry| Self { content: ContentToken::default() - entry.content, latest_event: None };
        let mut edits: BTreeMap<_, _> = ledger.days.iter().map(|(&day, entry)| (day, missing(entry))).collect();
        for file in table.plan(&Selection::All).await?.files {
            // A file with no day may hold rows for any.
            let (day, latest) = ledger
                .slot_of(&file.entry)
                .map_or((ledger.every().first_in(Day::MIN), Some(i64::MAX)), |day| (day, latest_event(&file.entry)));
            let edit = edits.entry(day).or_default();
            *edit = Self { content: edit.content + file.token(), latest_event: edit.latest_event.max(latest) };
        }
        edits.retain(|_, edit| edit.content != ContentToken::default());
        Ok(edits)
    }
}

fn latest_event(file: &FileEntry) -> Option<i64> {
    let partitioning = file.partitioning();
    let time = partitioning.spec.fields().iter().find(|field| field.transform == Transform::Day)?;
    match file.column_range(partitioning.schema.field_by_id(time.source_id)?).upper {
        Some(PrimitiveLiteral::Long(latest)) => Some(latest),
        _ => Some(i64::MAX),
    }
}
