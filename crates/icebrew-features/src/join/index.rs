//! Labels, arranged so that a stored row finds at once those that it could serve.

use std::ops::Range;

use ahash::RandomState;
use arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray, UInt32Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, Rows, SortField};
use hashbrown::HashTable;
use icebrew_table::{cast_exactly, sorted_order};
use itertools::Itertools;

use crate::Result;

pub(super) const NO_KEY: u32 = u32::MAX;

/// The name and type under which each part of a key is compared.
pub(crate) type KeyTypes = Vec<(String, DataType)>;

pub(crate) struct LabelIndex {
    types: KeyTypes,
    /// `None` for a key that is one whole number, which needs no encoding.
    converter: Option<RowConverter>,
    encoded: Option<Rows>,
    hasher: RandomState,
    keys: HashTable<Entry>,
    /// Where the slots of each key start. Keys are numbered in their order, which is that of the stored files.
    starts: Vec<u32>,
    /// The time and row of each label that has a key and a time, by key and then by time.
    pub(super) slots: Vec<(i64, u32)>,
    pub(super) labels: usize,
}

struct Entry {
    /// The key itself, or else its hash.
    word: i64,
    number: u32,
    first_row: u32,
}

struct Keys {
    words: ScalarBuffer<i64>,
    encoded: Option<Rows>,
    nulls: Option<NullBuffer>,
}

impl LabelIndex {
    pub(crate) fn new(types: KeyTypes, columns: &[ArrayRef], times: &TimestampMicrosecondArray) -> Result<Self> {
        let fields = types.iter().map(|(_, data_type)| SortField::new(data_type.clone()));
        let converter =
            (!matches!(&types[..], [(_, DataType::Int64)])).then(|| RowConverter::new(fields.collect())).transpose()?;
        let (encoded, hasher, keys, starts, slots) = Default::default();
        let mut index = Self { types, converter, encoded, hasher, keys, starts, slots, labels: times.len() };
        let columns = index.converted(columns)?;
        let Keys { words, encoded, nulls } = index.keys_of(&columns)?;
        let nulls = NullBuffer::union(nulls.as_ref(), times.nulls());

        let (mut numbers, mut first_rows, mut counts) = (vec![NO_KEY; words.len()], Vec::new(), Vec::new());
        for (row, &word) in
            words.iter().enumerate().filter(|(row, _)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)))
        {
            let is_same = |entry: &Entry| {
                entry.word == word
                    && encoded.as_ref().is_none_or(|keys| keys.row(entry.first_row as usize) == keys.row(row))
            };
            let entry =
                index.keys.entry(index.hasher.hash_one(word), is_same, |entry| index.hasher.hash_one(entry.word));
            let entry = entry.or_insert_with(|| {
                first_rows.push(row as u32);
                Entry { word, number: first_rows.len() as u32 - 1, first_row: row as u32 }
            });
            numbers[row] = entry.get().number;
        }
        counts.resize(first_rows.len(), 0u32);
        numbers.iter().filter(|&&number| number != NO_KEY).for_each(|&number| counts[number as usize] += 1);

        let order = sorted_order(&arrow::compute::take_arrays(&columns, &UInt32Array::from(first_rows), None)?)?;
        let (mut ranks, mut next_slots, mut total) = (vec![0; order.len()], counts, 0);
        for (rank, &number) in order.values().iter().enumerate() {
            ranks[number as usize] = rank as u32;
            index.starts.push(total);
            total += std::mem::replace(&mut next_slots[number as usize], total);
        }
        index.starts.push(total);
        index.keys.iter_mut().for_each(|entry| entry.number = ranks[entry.number as usize]);
        index.slots = vec![(0, 0); total as usize];
        for (row, (&number, &time)) in numbers.iter().zip(times.values()).enumerate() {
            if let Some(slot) = next_slots.get_mut(number as usize) {
                index.slots[*slot as usize] = (time, row as u32);
                *slot += 1;
            }
        }
        for ends in index.starts.windows(2) {
            index.slots[ends[0] as usize..ends[1] as usize].sort_unstable_by_key(|&(time, _)| time);
        }
        Ok(Self { encoded, ..index })
    }

    /// The number of each row's key, or [`NO_KEY`] if no label has it.
    pub(super) fn numbers(&self, columns: &[ArrayRef]) -> Result<Vec<u32>> {
        let Keys { words, encoded, nulls } = self.keys_of(&self.converted(columns)?)?;
        let number = |(row, &word): (usize, &i64)| {
            let both = self.encoded.as_ref().zip(encoded.as_ref());
            let is_same = |entry: &Entry| {
                entry.word == word
                    && both.is_none_or(|(own, other)| own.row(entry.first_row as usize) == other.row(row))
            };
            let found = self
                .keys
                .find(self.hasher.hash_one(word), is_same)
                .filter(|_| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
            found.map_or(NO_KEY, |entry| entry.number)
        };
        Ok(words.iter().enumerate().map(number).collect())
    }

    pub(super) fn slots_of(&self, key: u32) -> Range<usize> {
        self.starts[key as usize] as usize..self.starts[key as usize + 1] as usize
    }

    pub(super) fn key_count(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    fn converted(&self, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        Ok(self
            .types
            .iter()
            .zip(columns)
            .map(|((name, data_type), values)| cast_exactly(name, values, data_type))
            .try_collect()?)
    }

    fn keys_of(&self, columns: &[ArrayRef]) -> Result<Keys> {
        let nulls =
            columns.iter().fold(None, |all, values| NullBuffer::union(all.as_ref(), values.logical_nulls().as_ref()));
        let encoded = self.converter.as_ref().map(|converter| converter.convert_columns(columns)).transpose()?;
        let words = match &encoded {
            Some(keys) => keys.iter().map(|key| self.hasher.hash_one(key.data()) as i64).collect(),
            None => columns[0].as_primitive::<Int64Type>().values().clone(),
        };
        Ok(Keys { words, encoded, nulls })
    }
}
