use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use icebrew_table::sorted_order;

use crate::Result;
use crate::keys::row_bytes;

/// Row numbers, in groups.
#[derive(Default)]
pub(super) struct Groups {
    pub(super) rows: Vec<u32>,
    pub(super) ends: Vec<u32>,
}

impl Groups {
    /// The rows that are equal in `columns`, in ascending order. Within a group they keep their order.
    pub(super) fn of_equal(columns: &[ArrayRef]) -> Result<Self> {
        let order = sorted_order(columns)?;
        let runs = arrow::compute::partition(&arrow::compute::take_arrays(columns, &order, None)?)?;
        Ok(Self { rows: order.values().to_vec(), ends: runs.ranges().into_iter().map(|run| run.end as u32).collect() })
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &[u32]> {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.rows[std::mem::replace(&mut start, end as usize)..end as usize])
    }

    pub(super) fn have_rows(&self) -> BooleanArray {
        let start = |group: usize| group.checked_sub(1).map_or(0, |before| self.ends[before]);
        BooleanBuffer::collect_bool(self.ends.len(), |group| self.ends[group] > start(group)).into()
    }

    pub(super) fn close(&mut self) {
        self.ends.push(self.rows.len() as u32);
    }

    pub(super) fn firsts(&self) -> UInt32Array {
        UInt32Array::from_iter_values(self.iter().map(|rows| rows[0]))
    }

    /// The same groups, some of them now empty.
    pub(super) fn keeping(&self, is_kept: impl Fn(usize) -> bool) -> Self {
        let (mut rows, mut kept_before, mut count) = (vec![0; self.rows.len()], vec![0; self.rows.len() + 1], 0);
        // With no branch, since one would be mispredicted at every window's edge and every group's end.
        for (kept_so_far, &row) in kept_before[1..].iter_mut().zip(&self.rows) {
            rows[count] = row;
            count += usize::from(is_kept(row as usize));
            *kept_so_far = count as u32;
        }
        rows.truncate(count);
        Self { rows, ends: self.ends.iter().map(|&end| kept_before[end as usize]).collect() }
    }
}

/// Numbers that compare as the values do, so that one piece of code serves every type.
pub(super) fn ranks(values: &ArrayRef) -> Result<Vec<i64>> {
    let data_type = values.data_type();
    if data_type.is_floating() {
        let ordered = |value: &f64| {
            // NaN is above all numbers, and zero has no sign.
            let bits = if value.is_nan() { i64::MAX } else { (value + 0.0).to_bits() as i64 };
            bits ^ ((bits >> 63) & i64::MAX)
        };
        return Ok(arrow::compute::cast(values, &DataType::Float64)?
            .as_primitive::<Float64Type>()
            .values()
            .iter()
            .map(ordered)
            .collect());
    } else if data_type.is_integer() || data_type.is_temporal() {
        return Ok(arrow::compute::cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().values().to_vec());
    }
    let columns = std::slice::from_ref(values);
    let (order, bytes, mut ranks) = (sorted_order(columns)?, row_bytes(columns)?, vec![0; values.len()]);
    let equals = order.values().chunk_by(|&a, &b| bytes.row(a as usize) == bytes.row(b as usize));
    equals.zip(0..).for_each(|(rows, rank)| rows.iter().for_each(|&row| ranks[row as usize] = rank));
    Ok(ranks)
}
