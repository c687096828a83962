//! A Parquet column of doubles that repeat, as features do, under a dictionary.
//!
//! The library's encoder takes several calls for each value, which were a fifth of the time of a training set.

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder};
use arrow::datatypes::Float64Type;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use prost::encoding::encode_varint;

const MOST_VALUES: usize = 1 << 18;
const ROWS_PER_PAGE: usize = 128 << 10;
const VALUES_AT_ONCE: usize = 256;

/// Values by their bits, so that each zero and each NaN stays what it is.
struct Dictionary {
    values: Vec<u64>,
    /// Each is 0, or a position in `values` counted from 1. At most half are taken.
    slots: Vec<u32>,
    multiplier: u64,
}

impl Dictionary {
    fn for_rows(rows: usize) -> Self {
        let slots = vec![0; 2 * rows.clamp(1, MOST_VALUES).next_power_of_two()];
        Self { values: Vec::new(), slots, multiplier: ahash::RandomState::new().hash_one(0) | 1 }
    }

    /// Adds each value's position to `positions`. `None` once there are too many values.
    ///
    /// The first two passes have no branch on what they load, so the processor waits for many cache misses at once.
    fn look_up(&mut self, values: &[f64], positions: &mut Vec<u32>) -> Option<()> {
        for values in values.chunks(VALUES_AT_ONCE) {
            let start = positions.len();
            positions.extend(values.iter().map(|value| self.slots[self.first_slot(value.to_bits())].saturating_sub(1)));
            let (guesses, mut wrong, mut count) = (&mut positions[start..], [0; VALUES_AT_ONCE], 0);
            for (at, (value, &guess)) in values.iter().zip(&*guesses).enumerate() {
                wrong[count] = at;
                count += usize::from(self.values.get(guess as usize) != Some(&value.to_bits()));
            }
            for &at in &wrong[..count] {
                guesses[at] = self.position(values[at].to_bits())?;
            }
        }
        Some(())
    }

    #[inline]
    fn first_slot(&self, bits: u64) -> usize {
        let product = u128::from(bits) * u128::from(self.multiplier);
        ((product as u64 ^ (product >> 64) as u64).wrapping_mul(self.multiplier) >> 40) as usize
            & (self.slots.len() - 1)
    }

    #[inline]
    fn position(&mut self, bits: u64) -> Option<u32> {
        let (last, mut slot) = (self.slots.len() - 1, self.first_slot(bits));
        while let Some(position) = self.slots[slot].checked_sub(1) {
            if self.values[position as usize] == bits {
                return Some(position);
            }
            slot = (slot + 1) & last;
        }
        self.values.push(bits);
        self.slots[slot] = self.values.len() as u32;
        (self.values.len() <= MOST_VALUES).then(|| self.slots[slot] - 1)
    }
}

/// A column chunk in zstd, or `None` if `pieces` have too many different values.
pub(super) fn encode(column: ColumnDescPtr, pieces: &[ArrayRef]) -> Result<Option<(Bytes, ColumnCloseResult)>> {
    let rows: usize = pieces.iter().map(|piece| piece.len()).sum();
    let (mut dictionary, mut pages) = (Dictionary::for_rows(rows), Vec::new());
    let (mut present, mut positions) = (BooleanBufferBuilder::new(0), Vec::new());
    for (number, piece) in pieces.iter().enumerate() {
        let values = piece.as_primitive::<Float64Type>().values();
        let added = match piece.nulls() {
            Some(nulls) => {
                present.append_buffer(nulls.inner());
                dictionary.look_up(&Vec::from_iter(nulls.valid_indices().map(|row| values[row])), &mut positions)
            }
            None => {
                present.append_n(values.len(), true);
                dictionary.look_up(values, &mut positions)
            }
        };
        let Some(()) = added else { return Ok(None) };
        if present.len() >= ROWS_PER_PAGE || number + 1 == pieces.len() {
            let levels = (column.max_def_level() > 0).then(|| present.as_slice());
            let content = data_page(levels, &mut positions, dictionary.values.len());
            pages.push(compressed(&content, |buf| Page::DataPage {
                buf,
                num_values: present.len() as u32,
                encoding: Encoding::RLE_DICTIONARY,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            })?);
            present = BooleanBufferBuilder::new(0);
            positions.clear();
        }
    }
    let values: Vec<_> = dictionary.values.iter().map(|bits| bits.to_le_bytes()).collect();
    let first = compressed(values.as_flattened(), |buf| Page::DictionaryPage {
        buf,
        num_values: values.len() as u32,
        encoding: Encoding::PLAIN,
        is_sorted: false,
    })?;
    chunk(column, rows, first, pages).map(Some)
}

/// Which rows have a value, then each value's position, each as one run of packed groups of eight.
fn data_page(levels: Option<&[u8]>, positions: &mut Vec<u32>, values: usize) -> Vec<u8> {
    let start_run = |groups: usize, page: &mut Vec<u8>| encode_varint((groups as u64) << 1 | 1, page);
    let width = values.max(2).next_power_of_two().ilog2() as usize;
    let mut page = Vec::with_capacity(positions.len() * (width + 1) / 8 + 64);
    if let Some(levels) = levels {
        let mut start = Vec::new();
        start_run(levels.len(), &mut start);
        page.extend(((start.len() + levels.len()) as u32).to_le_bytes());
        page.extend([&start, levels].concat());
    }
    page.push(width as u8);
    positions.resize(positions.len().next_multiple_of(8), 0);
    start_run(positions.len() / 8, &mut page);
    let (mut word, mut filled) = (0u64, 0);
    for &position in positions.iter() {
        (word, filled) = (word | u64::from(position) << filled, filled + width);
        if filled >= 32 {
            page.extend((word as u32).to_le_bytes());
            (word, filled) = (word >> 32, filled - 32);
        }
    }
    page.extend(&word.to_le_bytes()[..filled / 8]);
    page
}

fn compressed(content: &[u8], page: impl FnOnce(Bytes) -> Page) -> Result<CompressedPage> {
    Ok(CompressedPage::new(page(zstd::bulk::compress(content, 1)?.into()), content.len()))
}

fn chunk(
    column: ColumnDescPtr,
    rows: usize,
    dictionary: CompressedPage,
    pages: Vec<CompressedPage>,
) -> Result<(Bytes, ColumnCloseResult)> {
    let mut out = TrackedWrite::new(Vec::new());
    let mut writer = SerializedPageWriter::new(&mut out);
    let first = writer.write_page(dictionary)?;
    let others = pages.into_iter().map(|page| Ok(writer.write_page(page)?.uncompressed_size)).sum::<Result<usize>>()?;
    let bytes = out.into_inner()?;
    let metadata = ColumnChunkMetaData::builder(column)
        .set_compression(Compression::ZSTD(Default::default()))
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
        .set_num_values(rows as i64)
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size((first.uncompressed_size + others) as i64)
        .set_dictionary_page_offset(Some(0))
        .set_data_page_offset(first.bytes_written as i64)
        .build()?;
    let (bytes_written, rows_written) = (bytes.len() as u64, rows as u64);
    let (bloom_filter, column_index, offset_index) = (None, None, None);
    Ok((
        bytes.into(),
        ColumnCloseResult { bytes_written, rows_written, metadata, bloom_filter, column_index, offset_index },
    ))
}
