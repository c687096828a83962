//! A batch of an action's rows: computed columns, the event time's limits, then `where`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Date32Array, RecordBatch, UInt64Array,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use icebrew_core::{Day, Slot, Span, Zone};

use super::compile::CompiledAction;
use super::compute::{Faults, apart_from_errors};
use super::extract::RowBuilder;
use crate::{Result, UserError};

const LINE_BITS: u32 = 40;

/// When events arrived, and so which event times can be true.
pub(super) struct Arrival {
    zone: Zone,
    slot: Option<Slot>,
    max_lateness: Span,
    plausible: Range<i64>,
}

impl Arrival {
    pub(super) fn new(slot: Option<Slot>, max_lateness: Span, zone: Zone) -> Self {
        // A time of zero, or one read in the wrong unit, falls outside these.
        const YEAR_1971: Day = Day::from_epoch_days(365);
        const YEAR_2200: Day = Day::from_epoch_days(84_006);
        let plausible = match (slot.map(Slot::day), max_lateness.whole_days()) {
            (None, _) => zone.instants(YEAR_1971, YEAR_2200 - 1),
            (Some(day), Some(days)) => zone.instants(day - days, day + 1),
            (Some(day), None) => zone.start_of(day) - max_lateness.micros()..zone.start_of(day + 2),
        };
        Self { zone, slot, max_lateness, plausible }
    }

    fn problem(&self, column: &str, time: Option<i64>) -> String {
        let Some(time) = time else { return format!("{column} is null, and is the event's time") };
        let limit = match self.slot.map(Slot::day) {
            None => "not in the years 1971 to 2199; is its `unit` right?".to_owned(),
            Some(day) if time < self.plausible.start => {
                format!("over {} (`max_lateness`) before the arrival day {day}", self.max_lateness)
            }
            Some(day) => format!("over a day after the arrival day {day}"),
        };
        format!("{column} is on {}, which is {limit}", self.zone.day_of(time))
    }
}

impl CompiledAction {
    /// Takes the rows out of `builder`, leaving there the counts and rejects.
    pub(super) fn finish(&self, builder: &mut RowBuilder, arrival: &Arrival, file: usize) -> Result<RecordBatch> {
        let lines = std::mem::take(&mut builder.lines);
        builder.bytes = 0;
        let leaves: Vec<_> = builder.leaves.iter_mut().map(|(values, data_type)| values.finish(data_type)).collect();
        let mut faults = Faults::default();
        let columns = self.columns.iter().map(|column| column.evaluate(&leaves, lines.len(), &mut faults));
        let rows = RecordBatch::try_new(Arc::clone(&self.schema), columns.collect::<Result<_>>()?)?;

        let times = rows.column(self.time).as_primitive::<TimestampMicrosecondType>();
        for (row, time) in
            times.iter().enumerate().filter(|(_, time)| !time.is_some_and(|time| arrival.plausible.contains(&time)))
        {
            faults.reject(row, || arrival.problem(self.schema.field(self.time).name(), time));
        }
        let kept = self.kept(&rows, &mut faults)?;

        let (mut kept, passed) = (kept.values().clone(), kept.true_count());
        for (column, ids) in &self.erased {
            kept &= &!&ids.rows_in(rows.column(*column))?;
        }
        let arrived: Vec<ArrayRef> = match arrival.slot {
            Some(slot) => crate::arrival::columns(Some(slot), arrival.zone, lines.len())
                .into_iter()
                .map(|(_, values)| values)
                .collect(),
            None => {
                let days = times.values().iter().copied().map(arrival.zone.day_finder());
                vec![Arc::new(Date32Array::from_iter_values(days.map(Day::epoch_days)))]
            }
        };
        let positions = UInt64Array::from_iter_values(lines.iter().map(|line| (file as u64) << LINE_BITS | line));
        let columns = rows.columns().iter().cloned().chain(arrived).chain([Arc::new(positions) as ArrayRef]);
        let rows = filter_record_batch(
            &RecordBatch::try_new(Arc::clone(&self.parsed_schema), columns.collect())?,
            &kept.into(),
        )?;

        builder.counts.nulled += faults.nulled;
        builder.counts.erased += (passed - rows.num_rows()) as u64;
        builder.counts.filtered += (lines.len() - passed - faults.rejected.len()) as u64;
        builder.rejects.extend(faults.rejected.into_iter().map(|(row, reason)| (lines[row], reason)));
        Ok(rows)
    }

    /// The rows that are neither rejected nor filtered.
    fn kept(&self, rows: &RecordBatch, faults: &mut Faults) -> Result<BooleanArray> {
        let mut kept = BooleanBufferBuilder::new(rows.num_rows());
        kept.append_n(rows.num_rows(), true);
        let mut narrow = |name: &str, test: &dyn Fn(&RecordBatch) -> Result<BooleanArray, UserError>| -> Result<()> {
            let test = |rows: &RecordBatch| test(rows).map(|passed| Arc::new(passed) as ArrayRef);
            let mut at_fault = |row, problem| {
                if kept.get_bit(row) {
                    faults.reject(row, || format!("{name}: {problem}"));
                }
            };
            let passed = apart_from_errors(rows, &DataType::Boolean, &test, &mut at_fault)?;
            let passed = passed.as_boolean();
            (0..passed.len())
                .filter(|&row| passed.is_null(row) || !passed.value(row))
                .for_each(|row| kept.set_bit(row, false));
            Ok(())
        };
        if let Some(filter) = &self.filter {
            narrow("where", &|rows| Ok(filter.holds(rows)?))?;
        }
        if let Some(code) = &self.code {
            narrow("keeps", &|rows| code.keeps(rows))?;
        }
        faults.rejected.keys().for_each(|&row| kept.set_bit(row, false));
        Ok(BooleanArray::new(kept.finish(), None))
    }
}
