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

impl Format for MessageLines {
    /// A chunk holds one partition's messages, in order.
    fn fill(&mut self, chunk: &mut Chunk) -> io::Result<bool> {
        let mut next_line = 0;
        loop {
            let Some(batch) = self.rest.take().map(Ok).or_else(|| self.batches.next()).transpose()? else {
                return Ok(false);
            };
            let column =
                |name| batch.column_by_name(name).ok_or_else(|| io::Error::other(format!("it has no column `{name}`")));
            let cast = |name, to| arrow::compute::cast(column(name)?, &to).map_err(io::Error::other);
            let (partitions, offsets) = (cast(PARTITION, DataType::Int32)?, cast(OFFSET, DataType::Int64)?);
            let (texts, others) = (cast(MESSAGE, DataType::BinaryView)?, cast(MESSAGE_BYTES, DataType::BinaryView)?);
            let (partitions, offsets) = (partitions.as_primitive::<Int32Type>(), offsets.as_primitive::<Int64Type>());
            let (texts, others) = (texts.as_binary_view(), others.as_binary_view());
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
