//! The rows of `rejects.SOURCE`.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use iceberg::spec::Datum;
use icebrew_core::{ARRIVAL_DAY, ARRIVED_BY, Day, Every, Slot, Zone};
use icebrew_table::{Layout, PartitionField, Partitions, SortField, iceberg_schema};
use serde::Serialize;

use crate::Result;
use crate::arrival;

/// A line with a million bad elements is not stored a million times.
const REPEATED_RAW_BYTES: usize = 1 << 20;

/// A malformed line or a rejected row.
#[derive(Clone, Debug, Serialize)]
pub struct Reject {
    pub line: u64,
    /// `None` for a malformed line.
    pub action: Option<String>,
    pub reason: String,
    /// `None` once earlier rejects of the same line and action hold 1 MiB of copies.
    pub raw: Option<String>,
}

impl Reject {
    pub(super) fn malformed(line: u64, reason: String, raw: &[u8]) -> Self {
        Self { line, action: None, reason, raw: Some(escaped(raw)) }
    }

    /// `rejects` are lines and reasons, in order of line.
    pub(super) fn rows<'a>(
        action: &str,
        rejects: impl Iterator<Item = (u64, String)>,
        text_of: impl Fn(u64) -> &'a [u8],
    ) -> impl Iterator<Item = Self> {
        let (mut last_line, mut copied) = (0, 0);
        rejects.map(move |(line, reason)| {
            let text = text_of(line);
            copied = if std::mem::replace(&mut last_line, line) == line { copied + text.len() } else { 0 };
            Self {
                line,
                action: Some(action.to_owned()),
                reason,
                raw: (copied <= REPEATED_RAW_BYTES).then(|| escaped(text)),
            }
        })
    }
}

/// Bytes that are not UTF-8 become `\xNN`, so that they can be recovered.
fn escaped(raw: &[u8]) -> String {
    raw.utf8_chunks().fold(String::new(), |mut text, chunk| {
        let _ = write!(text, "{}{}", chunk.valid(), chunk.invalid().escape_ascii());
        text
    })
}

pub(super) fn batch(arrival: Option<Slot>, zone: Zone, file: &str, rejects: &[Reject]) -> Result<RecordBatch> {
    let texts =
        |text: fn(&Reject) -> Option<&str>| Arc::new(rejects.iter().map(text).collect::<StringArray>()) as ArrayRef;
    Ok(RecordBatch::try_from_iter(arrival::columns(arrival, zone, rejects.len()).into_iter().chain([
        ("file", Arc::new(StringArray::new_repeated(file, rejects.len())) as ArrayRef),
        ("line", Arc::new(Int64Array::from_iter_values(rejects.iter().map(|reject| reject.line as i64)))),
        ("action", texts(|reject| reject.action.as_deref())),
        ("reason", texts(|reject| Some(&reject.reason))),
        ("raw", texts(|reject| reject.raw.as_deref())),
    ]))?)
}

pub fn rejects_layout(every: Every) -> Result<Layout> {
    Ok(Layout {
        schema: iceberg_schema(batch(Some(every.first_in(Day::MIN)), Zone::UTC, "", &[])?.schema_ref())?,
        partitioning: [arrival::partitioning(every), vec![PartitionField::identity("action")]].concat(),
        sort: vec![SortField::ascending("file"), SortField::ascending("line")],
    })
}

/// The partitions of these arrival days and actions. An action of `None` stands for malformed lines.
pub fn rejects_partitions<'a>(
    every: Every,
    zone: Zone,
    parts: impl IntoIterator<Item = (Option<Slot>, Option<&'a str>)>,
) -> Partitions {
    let column = if every.is_daily() { ARRIVAL_DAY } else { ARRIVED_BY };
    let tuple = |(slot, action): (Option<Slot>, Option<&str>)| {
        vec![slot.map(|slot| Partitions::value_of(slot, zone)), action.map(Datum::string)]
    };
    Partitions::new(&[column, "action"], parts.into_iter().map(tuple))
}
