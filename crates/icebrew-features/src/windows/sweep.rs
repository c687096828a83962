//! Partial aggregates in order of key, from which any day's rows follow in one pass.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, MapArray, RecordBatch, StructArray, UInt32Array};
use arrow::buffer::{OffsetBuffer, ScalarBuffer};
use arrow::compute::{filter, filter_record_batch, take, take_arrays};
use arrow::datatypes::{Field, Fields, Int32Type, Int64Type};
use futures::TryStreamExt;
use icebrew_core::Slot;
use icebrew_table::concat_rows;
use itertools::Itertools;

use super::Windows;
use super::groups::{Groups, ranks};
use super::measure::{Measure, States};
use super::partials::Part;
use crate::keys::row_bytes;
use crate::{Op, Result, Window, in_parallel};

pub(super) struct Sweep {
    windows: Arc<Windows>,
    /// Each key once.
    keys: Vec<ArrayRef>,
    /// The rows of each key.
    of_keys: Groups,
    event_days: ScalarBuffer<i32>,
    /// The first day that sees each row.
    known_from: Vec<i32>,
    /// Each with its ranks.
    buckets: Vec<(ArrayRef, Vec<i64>)>,
    states: Vec<States>,
}

impl Sweep {
    /// Takes only the keys whose hash falls in one of `shares`.
    pub(super) async fn load(windows: &Arc<Windows>, parts: &[Part], share: usize, shares: usize) -> Result<Self> {
        let job = |part: &Part| {
            let (windows, part) = (Arc::clone(windows), part.clone());
            async move {
                let rows = part.rows(windows.engine.storage()).await?;
                if shares == 1 {
                    return Ok(rows);
                }
                let keys = row_bytes(&rows.columns()[..windows.key.len()])?;
                let is_own =
                    keys.iter().map(|key| Some(xxhash_rust::xxh3::xxh3_64(key.data()) as usize % shares == share));
                Ok(filter_record_batch(&rows, &is_own.collect())?)
            }
        };
        Self::new(windows, in_parallel(parts.iter().map(job).collect(), windows.engine.lanes()).try_collect().await?)
    }

    pub(super) fn new(windows: &Arc<Windows>, mut parts: Vec<RecordBatch>) -> Result<Self> {
        if parts.is_empty() {
            parts.push(windows.no_partials()?);
        }
        let mut columns = concat_rows(&parts[0].schema(), parts)?.into_parts().1;
        let rest = columns.split_off(windows.key.len());
        // Equal keys stay in order of arrival, so that floats are added up alike in every run.
        let mut of_keys = Groups::of_equal(&columns)?;
        let keys = take_arrays(&columns, &of_keys.firsts(), None)?;
        let order = UInt32Array::from(std::mem::replace(&mut of_keys.rows, (0..columns[0].len() as u32).collect()));
        drop(columns);
        let mut rest = rest.into_iter().map(|values| take(&values, &order, None));
        let mut next = |count| rest.by_ref().take(count).collect::<Result<Vec<_>, _>>();
        let buckets = next(windows.buckets)?
            .into_iter()
            .map(|values| ranks(&values).map(|ranks| (values, ranks)))
            .try_collect()?;
        let days = next(2)?.iter().map(|days| days.as_primitive::<Int32Type>().values().clone()).collect_vec();
        let known_from = days[0].iter().zip(&days[1]).map(|(event, arrival)| *event.max(arrival)).collect();
        let states = windows.measures.iter().map(|measure| measure.prepare(next(measure.width())?)).try_collect()?;
        Ok(Self {
            windows: Arc::clone(windows),
            keys,
            of_keys,
            event_days: days[0].clone(),
            known_from,
            buckets,
            states,
        })
    }

    /// The key and the aggregates, in order of key.
    pub(super) fn rows_of(&self, day: Slot) -> Result<RecordBatch> {
        let (windows, last) = (&self.windows, day.number());
        let is_within = |window: Window| {
            let first = window.first(day).number();
            move |row: usize| self.event_days[row] >= first
        };
        let is_recent = is_within(windows.longest);
        let mut seen = self.of_keys.keeping(|row| is_recent(row) & (self.known_from[row] <= last));
        let has_rows = seen.have_rows();
        seen.ends.dedup();
        seen.ends.retain(|&end| end > 0);

        let shorter = windows
            .measures
            .iter()
            .flat_map(|measure| &measure.spec.windows)
            .unique()
            .filter(|window| **window != windows.longest);
        let shorter: Vec<_> = shorter.map(|&window| (window, seen.keeping(is_within(window)))).collect();
        let mut columns = Vec::new();
        for (name, values) in windows.key.iter().zip(&self.keys) {
            columns.push((name.clone(), filter(values, &has_rows)?, true));
        }
        let now = windows.engine.zone().end_of(day);
        for (measure, states) in windows.measures.iter().zip(&self.states) {
            for window in &measure.spec.windows {
                let groups = shorter.iter().find(|(own, _)| own == window).map_or(&seen, |(_, groups)| groups);
                let values = |groups: &Groups| measure.finish(&measure.merge(states, groups)?, now);
                let values = match measure.bucket {
                    Some(bucket) => self.by_bucket(measure, bucket, groups, values)?,
                    None => values(groups)?,
                };
                columns.push((format!("{}_{window}", measure.name), values, true));
            }
        }
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }

    /// A map per group, with an entry for each bucket that has a value.
    fn by_bucket(
        &self,
        measure: &Measure,
        bucket: usize,
        groups: &Groups,
        values: impl Fn(&Groups) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let ((names, ranks), mut split, mut counts) = (&self.buckets[bucket], Groups::default(), Vec::new());
        for rows in groups.iter() {
            let rows = rows
                .iter()
                .copied()
                .filter(|&row| names.is_valid(row as usize))
                .sorted_by_key(|&row| ranks[row as usize])
                .collect_vec();
            let before = split.ends.len();
            for equal in rows.chunk_by(|&a, &b| ranks[a as usize] == ranks[b as usize]) {
                split.rows.extend(equal);
                split.close();
            }
            counts.push(split.ends.len() - before);
        }
        let values = values(&split)?;
        let is_count = matches!(measure.spec.op, Op::Count | Op::CountDistinct | Op::ApproxCountDistinct);
        let has_value = |at| values.is_valid(at) && (!is_count || values.as_primitive::<Int64Type>().value(at) > 0);
        let has_value = BooleanArray::from((0..values.len()).map(has_value).collect_vec());
        let mut flags = has_value.values().iter();
        let lengths = counts
            .into_iter()
            .map(|count| flags.by_ref().take(count).filter(|has_value| *has_value).count())
            .collect_vec();

        let pair = Fields::from(vec![
            Field::new("key", names.data_type().clone(), false),
            Field::new("value", values.data_type().clone(), true),
        ]);
        let columns = vec![filter(&take(names, &split.firsts(), None)?, &has_value)?, filter(&values, &has_value)?];
        let (entry, nulls) =
            (Field::new_struct("key_value", pair.clone(), false), lengths.iter().map(|&length| length > 0).collect());
        let entries = StructArray::try_new(pair, columns, None)?;
        Ok(Arc::new(MapArray::try_new(entry.into(), OffsetBuffer::from_lengths(lengths), entries, Some(nulls), false)?))
    }
}
