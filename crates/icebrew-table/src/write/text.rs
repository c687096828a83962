//! Gathers text columns for encoding, and finds their bounds on the way.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, StringArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};

const BLOCK: usize = 48;
/// As much as Iceberg keeps of a bound by default.
const PREFIX: usize = size_of::<u128>();

/// What is known of some texts. It costs a fraction of Parquet's statistics, which compare every text twice.
#[derive(Clone, Copy)]
pub(super) struct TextRange {
    /// The first bytes of the lowest and the highest text, as numbers that compare alike.
    lowest: u128,
    highest: u128,
    pub(super) nulls: u64,
}

impl TextRange {
    pub(super) const EMPTY: Self = Self { lowest: u128::MAX, highest: 0, nulls: 0 };

    pub(super) fn merge(self, other: Self) -> Self {
        Self {
            lowest: self.lowest.min(other.lowest),
            highest: self.highest.max(other.highest),
            nulls: self.nulls + other.nulls,
        }
    }

    pub(super) fn lower_bound(self) -> Option<String> {
        (self.lowest <= self.highest).then(|| prefix_text(self.lowest))
    }

    /// The highest prefix, with its last character raised so that it lies above every text that starts with it.
    pub(super) fn upper_bound(self) -> Option<String> {
        let mut text = prefix_text(self.highest);
        let raised = std::iter::from_fn(|| text.pop()).find_map(|last| (last..=char::MAX).nth(1))?;
        Some(text + raised.encode_utf8(&mut [0; 4]))
    }
}

/// Without its padding, and without a character that was cut in two.
fn prefix_text(prefix: u128) -> String {
    prefix.to_be_bytes().utf8_chunks().next().map_or("", |chunk| chunk.valid()).trim_end_matches('\0').to_owned()
}

/// Like `take`, but faster: a short text is copied with what follows it, as a block of fixed size.
/// The result is bytes, which Parquet stores alike, and which need no check for UTF-8.
pub(super) fn gather(text: &StringArray, rows: &[u32]) -> (ArrayRef, TextRange) {
    let (offsets, source) = (text.value_offsets(), text.value_data());
    let spans: Vec<_> =
        rows.iter().map(|&row| offsets[row as usize] as usize..offsets[row as usize + 1] as usize).collect();
    let ends = OffsetBuffer::<i32>::from_lengths(spans.iter().map(|span| span.end - span.start));
    let mut bytes = vec![0; ends[rows.len()] as usize + BLOCK];
    for (span, &start) in spans.into_iter().zip(ends.iter()) {
        let target = &mut bytes[start as usize..];
        if let (Some(block), Some(room)) = (source[span.start..].first_chunk::<BLOCK>(), target.first_chunk_mut()) {
            *room = *block;
            if span.len() <= BLOCK {
                continue;
            }
        }
        target[..span.len()].copy_from_slice(&source[span]);
    }
    let valid =
        text.nulls().map(|nulls| BooleanBuffer::collect_bool(rows.len(), |row| nulls.is_valid(rows[row] as usize)));

    let mut range = TextRange::EMPTY;
    for (row, span) in ends.windows(2).enumerate() {
        if valid.as_ref().is_some_and(|valid| !valid.value(row)) {
            range.nulls += 1;
        } else if let Some(start) = bytes[span[0] as usize..].first_chunk::<PREFIX>() {
            let beyond = u128::MAX.checked_shr(8 * (span[1] - span[0]).min(PREFIX as i32) as u32).unwrap_or(0);
            let prefix = u128::from_be_bytes(*start) & !beyond;
            (range.lowest, range.highest) = (range.lowest.min(prefix), range.highest.max(prefix));
        }
    }
    (Arc::new(BinaryArray::new(ends, bytes.into(), valid.map(Into::into))), range)
}
