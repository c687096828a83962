//! Finds the days that SQL or another engine has written to.

use std::collections::BTreeMap;

use iceberg::spec::{PrimitiveLiteral, PrimitiveType, Transform};
use icebrew_core::Day;
use icebrew_table::{ContentToken, FileEntry, Selection, Table};
use serde::{Deserialize, Serialize};

use super::Entry;
use crate::Result;

/// How a day's files differ from those that a run wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Edit {
    pub(crate) content: ContentToken,
    /// No event of the day is later. One that was written by hand may lie far past its arrival day.
    pub(crate) latest_event: Option<i64>,
}

impl Edit {
    pub(super) async fn find(table: &Table, built: &BTreeMap<Day, Entry>) -> Result<BTreeMap<Day, Self>> {
        let missing = |entry: &Entry| Self { content: ContentToken::default() - entry.content, latest_event: None };
        let mut edits: BTreeMap<_, _> = built.iter().map(|(&day, entry)| (day, missing(entry))).collect();
        for file in table.plan(&Selection::All).await?.files {
            // A file with no day may hold rows for any.
            let (day, latest) =
                day_of(&file.entry).map_or((Day::MIN, Some(i64::MAX)), |day| (day, latest_event(&file.entry)));
            let edit = edits.entry(day).or_default();
            *edit = Self { content: edit.content + file.token(), latest_event: edit.latest_event.max(latest) };
        }
        edits.retain(|_, edit| edit.content != ContentToken::default());
        Ok(edits)
    }
}

/// The arrival day of an action's file, or the day of a feature set's.
fn day_of(file: &FileEntry) -> Option<Day> {
    let partitioning = file.partitioning();
    let mut fields = itertools::izip!(partitioning.spec.fields(), &partitioning.types, file.partition());
    match fields.find(|(field, stored, _)| (field.transform, *stored) == (Transform::Identity, &PrimitiveType::Date))? {
        (.., Some(PrimitiveLiteral::Int(days))) => Some(Day::from_epoch_days(*days)),
        _ => None,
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
