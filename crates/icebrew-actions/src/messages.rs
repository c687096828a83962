//! The table in which a topic's messages land, and the record of how far they have come.

use itertools::Itertools;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryBuilder, BooleanArray, Date32Array, Int32Array, Int64Array, RecordBatch, StringBuilder,
    TimestampMicrosecondArray,
};
use arrow::compute::nullif;
use arrow::datatypes::DataType;
use icebrew_core::{ARRIVAL_DAY, ARRIVED_BY, Day, Every, Slot, Zone};
use icebrew_table::{Change, Layout, SortField, Table, iceberg_schema};
use serde::{Deserialize, Serialize};

use crate::{LineProbe, Result, invalid};

pub(crate) const PARTITION: &str = "partition";
pub(crate) const OFFSET: &str = "offset";
pub(crate) const MESSAGE: &str = "message";
pub(crate) const MESSAGE_BYTES: &str = "message_bytes";

const KEY: &str = "key";
const KEY_BYTES: &str = "key_bytes";
const PROPERTY: &str = "kafka";
const FORMAT: u32 = 1;

/// It commits with the messages, so the two cannot disagree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Landed {
    pub cluster: Option<String>,
    pub topic: String,
    /// By partition, the first offset that has not landed.
    pub offsets: BTreeMap<i32, i64>,
    /// The interval in which the stream last caught up. Earlier ones are whole.
    pub caught_up: Option<Slot>,
}

impl Landed {
    pub fn of(table: &Table) -> Result<Option<Self>> {
        let Some(json) = table.carried_value(PROPERTY) else { return Ok(None) };
        let record: serde_json::Value = serde_json::from_str(json).unwrap_or_default();
        match Self::deserialize(&record) {
            Ok(landed) if record["format"] == FORMAT => Ok(Some(landed)),
            _ => invalid(format!("the offsets of `{}` are damaged, or from a newer icebrew", table.name())),
        }
    }

    /// The change then conflicts with any other that moves the offsets.
    pub fn recorded_in(&self, change: Change) -> Change {
        let mut record = serde_json::json!(self);
        record["format"] = FORMAT.into();
        change.carrying(PROPERTY, record.to_string())
    }
}

/// Messages on their way to becoming rows.
#[derive(Debug, Default)]
pub struct Messages {
    messages: Texts,
    keys: Texts,
    partitions: Vec<i32>,
    offsets: Vec<i64>,
    times: Vec<i64>,
}

/// Bytes that are not UTF-8 go to a column of their own, so that all others read as text.
#[derive(Debug, Default)]
struct Texts {
    texts: StringBuilder,
    others: BinaryBuilder,
}

impl Texts {
    fn push(&mut self, bytes: Option<&[u8]>) {
        let text = bytes.and_then(|bytes| simdutf8::basic::from_utf8(bytes).ok());
        self.texts.append_option(text);
        self.others.append_option(bytes.filter(|_| text.is_none()));
    }

    fn bytes(&self) -> usize {
        self.texts.values_slice().len() + self.others.values_slice().len()
    }
}

impl Messages {
    pub fn with_capacity(bytes: usize) -> Self {
        Self {
            messages: Texts { texts: StringBuilder::with_capacity(1024, bytes), ..Texts::default() },
            ..Self::default()
        }
    }

    pub fn layout(every: Every) -> Result<Layout> {
        Ok(Layout {
            schema: iceberg_schema(Self::default().finish(Zone::UTC, every)?.schema_ref())?,
            partitioning: crate::arrival::partitioning(every),
            sort: vec![SortField::ascending(PARTITION), SortField::ascending(OFFSET)],
        })
    }

    /// `arrival_time` is in microseconds since the epoch.
    pub fn push(&mut self, partition: i32, offset: i64, arrival_time: i64, key: Option<&[u8]>, message: Option<&[u8]>) {
        self.messages.push(message);
        self.keys.push(key);
        self.partitions.push(partition);
        self.offsets.push(offset);
        self.times.push(arrival_time);
    }

    pub fn bytes(&self) -> usize {
        const BESIDE_TEXT: usize = 40;
        self.messages.bytes() + self.keys.bytes() + self.offsets.len() * BESIDE_TEXT
    }

    pub fn finish(mut self, zone: Zone, every: Every) -> Result<RecordBatch> {
        let ends = (!every.is_daily()).then(|| {
            let slots = self.times.iter().copied().map(zone.slot_finder(every)).dedup_with_count();
            let ends = slots.flat_map(|(count, slot)| std::iter::repeat_n(zone.end_of(slot), count));
            (ARRIVED_BY, Arc::new(TimestampMicrosecondArray::from_iter_values(ends).with_timezone_utc()) as ArrayRef)
        });
        let days =
            Date32Array::from_iter_values(self.times.iter().copied().map(zone.day_finder()).map(Day::epoch_days));
        let columns: [(_, ArrayRef); 8] = [
            (MESSAGE, Arc::new(self.messages.texts.finish())),
            (KEY, Arc::new(self.keys.texts.finish())),
            (PARTITION, Arc::new(Int32Array::from(self.partitions))),
            (OFFSET, Arc::new(Int64Array::from(self.offsets))),
            ("arrival_time", Arc::new(TimestampMicrosecondArray::from(self.times).with_timezone_utc())),
            (ARRIVAL_DAY, Arc::new(days)),
            (MESSAGE_BYTES, Arc::new(self.messages.others.finish())),
            (KEY_BYTES, Arc::new(self.keys.others.finish())),
        ];
        Ok(RecordBatch::try_from_iter_with_nullable(
            columns.into_iter().chain(ends).map(|(name, values)| (name, values, true)),
        )?)
    }
}

/// `rows` with the messages of erased people blanked, and their ids gone from the keys. The offsets stay.
pub fn without_erased(rows: &RecordBatch, probe: &LineProbe) -> Result<RecordBatch> {
    let finds = |names: [&str; 2]| {
        let [texts, others] = names.map(|name| arrow::compute::cast(&rows[name], &DataType::BinaryView));
        let (texts, others) = (texts?, others?);
        let bytes = texts.as_binary_view().iter().zip(others.as_binary_view()).map(|(text, other)| text.or(other));
        let texts = bytes.map(|bytes| String::from_utf8_lossy(bytes.unwrap_or_default())).collect_vec();
        Ok::<_, crate::ActionError>(BooleanArray::from(
            probe.finds(&texts.iter().map(|text| text.trim()).collect_vec())?,
        ))
    };
    let messages = finds([MESSAGE, MESSAGE_BYTES])?;
    let keys = arrow::compute::or(&messages, &finds([KEY, KEY_BYTES])?)?;
    let blanked =
        rows.schema_ref().fields().iter().zip(rows.columns()).map(|(field, values)| match field.name().as_str() {
            MESSAGE | MESSAGE_BYTES => nullif(values, &messages),
            KEY | KEY_BYTES => nullif(values, &keys),
            _ => Ok(Arc::clone(values)),
        });
    Ok(RecordBatch::try_new(rows.schema(), blanked.try_collect()?)?)
}
