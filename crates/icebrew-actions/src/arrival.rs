//! The columns that say when rows arrived: the day and, for shorter intervals, the end of the interval.

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, TimestampMicrosecondArray};
use icebrew_core::{ARRIVAL_DAY, ARRIVED_BY, Every, Slot, Zone};
use icebrew_table::{PartitionField, timestamp_type};

pub(crate) fn partitioning(every: Every) -> Vec<PartitionField> {
    [ARRIVAL_DAY].into_iter().chain((!every.is_daily()).then_some(ARRIVED_BY)).map(PartitionField::identity).collect()
}

/// For rows that all arrived in `slot`. With none, the day is null.
pub(crate) fn columns(slot: Option<Slot>, zone: Zone, rows: usize) -> Vec<(&'static str, ArrayRef)> {
    let days = match slot {
        Some(slot) => Date32Array::from_value(slot.day().epoch_days(), rows),
        None => Date32Array::new_null(rows),
    };
    let end = slot.filter(|slot| !slot.every().is_daily()).map(|slot| {
        let ends = TimestampMicrosecondArray::from_value(zone.end_of(slot), rows);
        (ARRIVED_BY, Arc::new(ends.with_data_type(timestamp_type(zone))) as ArrayRef)
    });
    [(ARRIVAL_DAY, Arc::new(days) as ArrayRef)].into_iter().chain(end).collect()
}
