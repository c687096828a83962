//! A topic's messages as lines, numbered by their offsets.

use std::io;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int32Type, Int64Type};

use super::tabular::BatchStream;
use super::{CHUNK_BYTES, Chunk, Format};
use crate::messages::{MESSAGE, MESSAGE_BYTES, OFFSET, PARTITION};

pub(super) const COLUMNS: [&str; 4] = [PARTITION, OFFSET, MESSAGE, MESSAGE_BYTES];

/// Offsets that are missing become blank lines, up to this many.
const WIDEST_GAP: u64 = 1024;

pub(super) struct MessageLines {
    batches: BatchStream,
    /// What is left of the current batch.
    rest: Option<RecordBatch>,
}

impl MessageLines {
    pub(super) fn new(batches: BatchStream) -> Self {
        Self { batches, rest: None }
    }
}

fn in_plain_types(batch: &RecordBatch) -> io::Result<RecordBatch> {
    let types = [DataType::Int32, DataType::Int64, DataType::BinaryView, DataType::BinaryView];
    let column = |(name, plain): (&'static str, DataType)| {
        let values =
            batch.column_by_name(name).ok_or_else(|| io::Error::other(format!("it has no column `{name}`")))?;
        Ok((name, arrow::compute::cast(values, &plain).map_err(io::Error::other)?))
    };
    RecordBatch::try_from_iter(COLUMNS.into_iter().zip(types).map(column).collect::<io::Result<Vec<_>>>()?)
        .map_err(io::Error::other)
}

impl Format for MessageLines {
    /// A chunk holds one partition's messages, in order.
    fn fill(&mut self, chunk: &mut Chunk) -> io::Result<bool> {
        let mut next_line = 0;
        loop {
            let next = self
                .rest
                .take()
                .map(Ok)
                .or_else(|| Some(self.batches.next()?.and_then(|batch| in_plain_types(&batch))));
            let Some(batch) = next.transpose()? else { return Ok(false) };
            let (partitions, offsets) =
                (batch.column(0).as_primitive::<Int32Type>(), batch.column(1).as_primitive::<Int64Type>());
            let (texts, others) = (batch.column(2).as_binary_view(), batch.column(3).as_binary_view());
            for row in 0..batch.num_rows() {
                let (partition, line) = (partitions.value(row).unsigned_abs(), offsets.value(row).unsigned_abs());
                if chunk.partition.is_none() {
                    (chunk.partition, chunk.first_line, next_line) = (Some(partition), line, line);
                }
                let follows = chunk.partition == Some(partition) && (next_line..next_line + WIDEST_GAP).contains(&line);
                if !follows || chunk.text.len() >= CHUNK_BYTES {
                    self.rest = Some(batch.slice(row, batch.num_rows() - row));
                    return Ok(true);
                }
                chunk.text.extend(std::iter::repeat_n(b'\n', (line - next_line) as usize));
                let message = [texts, others]
                    .into_iter()
                    .find(|values| values.is_valid(row))
                    .map_or(&[][..], |values| values.value(row));
                let start = chunk.text.len();
                chunk.text.extend_from_slice(message);
                // JSON takes a carriage return wherever it takes a line feed, and nowhere else.
                memchr::memchr_iter(b'\n', message).for_each(|at| chunk.text[start + at] = b'\r');
                chunk.text.push(b'\n');
                next_line = line + 1;
            }
        }
    }
}
