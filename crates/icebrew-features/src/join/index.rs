//! Labels, arranged so that a stored row finds at once those that it could serve.
//!
//! Labels and stored rows are both dealt into blocks by the hash of their key. A block fits in a core's cache.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Int64Type};
use futures::TryStreamExt;
use hashbrown::HashTable;
use icebrew_table::cast_exactly;
use itertools::Itertools;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::keys::row_bytes;
use crate::{Result, in_parallel};

const LABELS_PER_BLOCK: usize = 16 << 10;
const LABELS_PER_TASK: usize = 256 << 10;

/// The name and type under which each part of a key is compared.
pub(crate) type KeyTypes = Vec<(String, DataType)>;

/// A label, or a stored row.
#[derive(Clone, Copy)]
pub(super) struct Item {
    /// A whole number below its hash, or else 128 bits of hash, which no two keys share in practice.
    key: u128,
    pub(super) time: i64,
    pub(super) file: u32,
    pub(super) row: u32,
}

/// Items by block.
pub(super) type Dealt = Vec<Vec<Item>>;

pub(crate) struct LabelIndex {
    pub(super) dealer: Dealer,
    pub(super) blocks: Vec<Block>,
    pub(super) labels: usize,
}

#[derive(Clone)]
pub(super) struct Dealer {
    types: KeyTypes,
    /// A power of two.
    blocks: usize,
}

pub(super) struct Block {
    /// Each with its slots.
    keys: HashTable<(u128, Range<u32>)>,
    /// Where the slots of each key start.
    starts: Vec<u32>,
    /// A slot per label that has a key and a time, by key and then by time.
    pub(super) times: Vec<i64>,
    pub(super) labels: Vec<u32>,
}

fn hash(key: u128) -> u64 {
    (key >> 64) as u64
}

impl Dealer {
    pub(super) fn room_for(&self, items: usize) -> Dealt {
        (0..self.blocks).map(|_| Vec::with_capacity(items / self.blocks * 9 / 8)).collect()
    }

    /// Rows with a null in their key or time are left out.
    pub(super) fn deal(
        &self,
        key: &[ArrayRef],
        times: &TimestampMicrosecondArray,
        file: u32,
        first_row: u32,
        dealt: &mut Dealt,
    ) -> Result<()> {
        let key: Vec<_> = self
            .types
            .iter()
            .zip(key)
            .map(|((name, data_type), values)| cast_exactly(name, values, data_type))
            .try_collect()?;
        let nulls = key.iter().fold(times.nulls().cloned(), |all, values| {
            NullBuffer::union(all.as_ref(), values.logical_nulls().as_ref())
        });
        let mut add = |(at, key): (usize, u128)| {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)) {
                // The tables within a block use the hash's highest and lowest bits.
                dealt[(hash(key) >> 32) as usize & (self.blocks - 1)].push(Item {
                    key,
                    time: times.values()[at],
                    file,
                    row: first_row + at as u32,
                });
            }
        };
        match (&key[..], key[0].as_primitive_opt::<Int64Type>()) {
            ([_], Some(numbers)) => {
                let keys = numbers
                    .values()
                    .iter()
                    .map(|&number| u128::from(xxh3_64(&number.to_le_bytes())) << 64 | u128::from(number as u64));
                keys.enumerate().for_each(&mut add);
            }
            _ => row_bytes(&key)?.iter().map(|key| xxh3_128(key.data())).enumerate().for_each(&mut add),
        }
        Ok(())
    }
}

/// From the blocks of each hand to the hands of each block.
pub(super) fn by_block(hands: Vec<Dealt>, blocks: usize) -> Vec<Vec<Vec<Item>>> {
    let mut gathered = vec![Vec::new(); blocks];
    hands.into_iter().for_each(|hand| gathered.iter_mut().zip(hand).for_each(|(all, items)| all.push(items)));
    gathered
}

impl LabelIndex {
    pub(crate) async fn new(
        types: KeyTypes,
        key: &[ArrayRef],
        times: &TimestampMicrosecondArray,
        cores: usize,
    ) -> Result<Arc<Self>> {
        let labels = times.len();
        let dealer = Dealer { types, blocks: (labels / LABELS_PER_BLOCK).next_power_of_two() };
        let deal = |first: usize| {
            let (dealer, count) = (dealer.clone(), LABELS_PER_TASK.min(labels - first));
            let (key, times) =
                (key.iter().map(|values| values.slice(first, count)).collect_vec(), times.slice(first, count));
            async move {
                let mut dealt = dealer.room_for(count);
                dealer.deal(&key, &times, 0, first as u32, &mut dealt).map(|()| dealt)
            }
        };
        let hands =
            in_parallel((0..labels).step_by(LABELS_PER_TASK).map(deal).collect(), 4 * cores).try_collect().await?;
        let builds = by_block(hands, dealer.blocks).into_iter().map(|items| async move { Ok(Block::new(&items)) });
        let blocks = in_parallel(builds.collect(), 16 * cores).try_collect().await?;
        Ok(Arc::new(Self { dealer, blocks, labels }))
    }
}

impl Block {
    fn new(labels: &[Vec<Item>]) -> Self {
        let (mut keys, mut starts) = (HashTable::<(u128, Range<u32>)>::new(), vec![0u32]);
        let mut number = |label: &Item| {
            let count = keys.len() as u32;
            let entry = keys.entry(hash(label.key), |(key, _)| *key == label.key, |(key, _)| hash(*key));
            let number = entry.or_insert((label.key, count..count)).get().1.start as usize;
            starts.resize(keys.len() + 1, 0);
            starts[number + 1] += 1;
            number as u32
        };
        let numbers = labels.iter().flatten().map(&mut number).collect_vec();
        (1..starts.len()).for_each(|key| starts[key] += starts[key - 1]);
        let (mut slots, mut next) = (vec![(0, 0); numbers.len()], starts.clone());
        for (label, &key) in labels.iter().flatten().zip(&numbers) {
            slots[next[key as usize] as usize] = (label.time, label.row);
            next[key as usize] += 1;
        }
        starts
            .windows(2)
            .for_each(|ends| slots[ends[0] as usize..ends[1] as usize].sort_unstable_by_key(|&(time, _)| time));
        // Until here, each had its number.
        keys.iter_mut().for_each(|(_, own)| *own = starts[own.start as usize]..starts[own.start as usize + 1]);
        let (times, labels) = slots.into_iter().unzip();
        Self { keys, starts, times, labels }
    }

    /// The slot of the first label that has the item's key, and a time of `from` or later.
    #[inline]
    pub(super) fn first_slot(&self, item: &Item, from: i64) -> Option<usize> {
        let (_, slots) = self.keys.find(hash(item.key), |(key, _)| *key == item.key)?;
        let (start, end) = (slots.start as usize, slots.end as usize);
        Some(start + self.times[start..end].partition_point(|&time| time < from)).filter(|&slot| slot < end)
    }

    /// The slots of each key.
    pub(super) fn keys(&self) -> impl Iterator<Item = Range<usize>> {
        self.starts.windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
    }
}
