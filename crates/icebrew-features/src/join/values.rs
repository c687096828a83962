//! The values of the rows that labels have found.
//!
//! Labels pick them in no order, so each look-up misses the cache. Columns of eight bytes, which most features are,
//! therefore lie row by row: then a label takes one miss for all of them.

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, UInt32Array, make_array, new_empty_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::{FilterBuilder, concat, take};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use itertools::Itertools;

use crate::Result;

fn is_packed(data_type: &DataType) -> bool {
    data_type.primitive_width() == Some(size_of::<u64>())
}

/// The wanted rows of one file.
pub(super) struct FileValues {
    rows: usize,
    packed: Vec<u64>,
    /// By column. For a packed one, only which values are there.
    pieces: Vec<Vec<ArrayRef>>,
}

pub(super) struct Values {
    schema: SchemaRef,
    /// Each file's first row, and its packed values.
    starts: Vec<u32>,
    packed: Vec<Vec<u64>>,
    /// `None` for a packed column without nulls.
    columns: Vec<Option<ArrayRef>>,
}

impl FileValues {
    pub(super) async fn read(mut batches: SendableRecordBatchStream, wanted: BooleanBuffer) -> Result<Self> {
        let (schema, rows) = (batches.schema(), wanted.count_set_bits());
        let width = schema.fields().iter().filter(|field| is_packed(field.data_type())).count();
        let mut own = Self { rows, packed: vec![0; rows * width], pieces: vec![Vec::new(); schema.fields().len()] };
        let (mut seen, mut kept) = (0, 0);
        while let Some(batch) = batches.try_next().await? {
            let wanted = wanted.slice(seen, batch.num_rows());
            let (chosen, filter) = (wanted.set_indices().collect_vec(), FilterBuilder::new(&wanted.into()).build());
            let (packed, mut place) = (&mut own.packed[kept * width..], 0);
            for (values, pieces) in batch.columns().iter().zip(&mut own.pieces) {
                if !is_packed(values.data_type()) {
                    pieces.push(filter.filter(values)?);
                    continue;
                }
                let data = values.to_data();
                let words = data.buffer::<u64>(0);
                packed.chunks_exact_mut(width).zip(&chosen).for_each(|(row, &at)| row[place] = words[at]);
                place += 1;
                pieces.push(match values.nulls().filter(|nulls| nulls.null_count() > 0) {
                    Some(nulls) => filter.filter(&BooleanArray::from(nulls.inner().clone()))?,
                    None => std::sync::Arc::new(BooleanArray::from(BooleanBuffer::new_set(chosen.len()))),
                });
            }
            (seen, kept) = (seen + batch.num_rows(), kept + chosen.len());
        }
        Ok(own)
    }
}

impl Values {
    pub(super) fn new(schema: SchemaRef, mut files: Vec<FileValues>) -> Result<Self> {
        let mut columns = Vec::new();
        for (at, field) in schema.fields().iter().enumerate() {
            let is_packed = is_packed(field.data_type());
            let none = new_empty_array(if is_packed { &DataType::Boolean } else { field.data_type() });
            let pieces =
                files.iter_mut().flat_map(|file| std::mem::take(&mut file.pieces[at])).chain([none]).collect_vec();
            let whole = concat(&pieces.iter().map(AsRef::as_ref).collect_vec())?;
            columns.push((!is_packed || whole.as_boolean().false_count() > 0).then_some(whole));
        }
        let starts =
            files.iter().scan(0, |next, file| Some(std::mem::replace(next, *next + file.rows as u32))).collect();
        Ok(Self { schema, starts, packed: files.into_iter().map(|file| file.packed).collect(), columns })
    }

    /// A pick that is null gives nulls.
    pub(super) fn take(&self, picks: &UInt32Array) -> Result<Vec<ArrayRef>> {
        let width = self.schema.fields().iter().filter(|field| is_packed(field.data_type())).count();
        let (nothing, mut unpacked) = (vec![0; width], vec![vec![0u64; picks.len()]; width]);
        let row = |pick: Option<u32>| {
            pick.map_or(&nothing[..], |pick| {
                let file = self.starts.partition_point(|&start| start <= pick) - 1;
                &self.packed[file][(pick - self.starts[file]) as usize * width..][..width]
            })
        };
        // Few enough that the rows which the first column fetches are still in the cache for the last.
        const ROWS_AT_ONCE: usize = 256;
        let rows = picks.iter().map(row).collect_vec();
        for (first, rows) in (0..).step_by(ROWS_AT_ONCE).zip(rows.chunks(ROWS_AT_ONCE)) {
            for (place, words) in unpacked.iter_mut().enumerate() {
                words[first..].iter_mut().zip(rows).for_each(|(word, row)| *word = row[place]);
            }
        }
        let (mut unpacked, mut columns) = (unpacked.into_iter(), Vec::new());
        for (field, stored) in self.schema.fields().iter().zip(&self.columns) {
            let taken = stored.as_ref().map(|stored| take(stored, picks, None)).transpose()?;
            if !is_packed(field.data_type()) {
                columns.extend(taken);
                continue;
            }
            let own_nulls = taken.map(|present| NullBuffer::new(present.as_boolean().values().clone()));
            let data = ArrayData::builder(field.data_type().clone())
                .len(picks.len())
                .buffers(Vec::from_iter(unpacked.next().map(Buffer::from_vec)));
            columns.push(make_array(data.nulls(NullBuffer::union(picks.nulls(), own_nulls.as_ref())).build()?));
        }
        Ok(columns)
    }
}
