//! Decides which rows of an arrival day are duplicates.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Date32Array, DynComparator, RecordBatch, make_comparator};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::SortOptions;
use arrow::datatypes::TimestampMicrosecondType;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use icebrew_core::Zone;
use itertools::Itertools;

use crate::parse::POSITION;
use crate::store::hashes;
use crate::{ActionDefinition, Dedup, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Kept,
    /// Lost to a row of its own arrival day.
    Outranked,
    /// Lost only to a row of an earlier arrival day.
    Shadowed,
}

/// The columns on which duplicates agree: the key, and without `within` the event day.
struct Keys {
    columns: Vec<ArrayRef>,
    hashes: Vec<u64>,
    nulls: Option<NullBuffer>,
    times: ScalarBuffer<i64>,
}

impl Keys {
    fn of(batch: &RecordBatch, dedup: &Dedup, time: &str, zone: Zone) -> Result<Self> {
        let times = batch[time].as_primitive::<TimestampMicrosecondType>().values().clone();
        let mut columns: Vec<_> = dedup.key.iter().map(|name| Arc::clone(&batch[name.as_str()])).collect();
        if dedup.within.is_none() {
            let days = times.iter().copied().map(zone.day_finder());
            columns.push(Arc::new(Date32Array::from_iter_values(days.map(|day| day.epoch_days()))));
        }
        let nulls = columns.iter().fold(None, |nulls, values| NullBuffer::union(nulls.as_ref(), values.nulls()));
        Ok(Self { hashes: hashes(&columns, batch.num_rows())?, columns, nulls, times })
    }

    /// The rows with no null in their key. The others are no duplicates.
    fn complete(&self) -> impl Iterator<Item = usize> {
        (0..self.hashes.len()).filter(|&row| self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)))
    }

    /// Tests a row of these keys against a row of `other`.
    fn equality<'a>(&'a self, other: &'a Self) -> Result<impl Fn(usize, usize) -> bool + 'a> {
        let compare = |(own, other): (&ArrayRef, &ArrayRef)| make_comparator(own, other, SortOptions::default());
        let columns: Vec<_> = self.columns.iter().zip(&other.columns).map(compare).try_collect()?;
        Ok(move |own: usize, row: usize| {
            self.hashes[own] == other.hashes[row] && columns.iter().all(|compare| compare(own, row).is_eq())
        })
    }
}

/// The first row with each key. There are several tables, since filling a large one misses the cache for every row.
struct Firsts(Vec<HashTable<u32>>);

impl Firsts {
    /// Also returns, for each row, the first row with its key.
    fn of(keys: &Keys) -> Result<(Self, Vec<u32>)> {
        const ROWS_PER_TABLE: usize = 32 << 10;
        let (rows, equal) = (keys.hashes.len(), keys.equality(keys)?);
        let tables = (rows / ROWS_PER_TABLE).next_power_of_two().min(256);
        let mut shares = Vec::from_iter((0..tables).map(|_| Vec::with_capacity((rows + rows / 16) / tables)));
        for row in keys.complete() {
            shares[Self::table_of(keys.hashes[row], tables)].push((keys.hashes[row], row as u32));
        }
        let mut first_of: Vec<u32> = (0..rows as u32).collect();
        let fill = |share: Vec<(u64, u32)>| {
            let mut table = HashTable::with_capacity(share.len());
            for (hash, row) in share {
                let has_key = |&first: &u32| equal(first as usize, row as usize);
                match table.entry(hash, has_key, |&first| keys.hashes[first as usize]) {
                    Entry::Occupied(first) => first_of[row as usize] = *first.get(),
                    Entry::Vacant(slot) => drop(slot.insert(row)),
                }
            }
            table
        };
        Ok((Self(shares.into_iter().map(fill).collect()), first_of))
    }

    fn find(&self, hash: u64, has_key: impl Fn(usize) -> bool) -> Option<u32> {
        self.0[Self::table_of(hash, self.0.len())].find(hash, |&first| has_key(first as usize)).copied()
    }

    /// By other bits than those of buckets, shares and the tables themselves.
    fn table_of(hash: u64, tables: usize) -> usize {
        (hash >> 48) as usize & (tables - 1)
    }
}

pub(super) struct Judge<'a> {
    batch: &'a RecordBatch,
    dedup: &'a Dedup,
    time: &'a str,
    zone: Zone,
    keys: Keys,
    firsts: Firsts,
    /// For each row, the first row with its key.
    first_of: Vec<u32>,
    /// With `within`: all rows, by key and then by time.
    timeline: Vec<u32>,
    /// Without `within`: by first row, whether an earlier day has the key. With it: along `timeline`, where the
    /// reach of an earlier day's row begins (+1) and ends (-1).
    earlier: Vec<i32>,
}

impl<'a> Judge<'a> {
    pub(super) fn new(batch: &'a RecordBatch, dedup: &'a Dedup, time: &'a str, zone: Zone) -> Result<Self> {
        let keys = Keys::of(batch, dedup, time, zone)?;
        let (firsts, first_of) = Firsts::of(&keys)?;
        let mut timeline = Vec::new();
        if dedup.within.is_some() {
            timeline.extend(0..batch.num_rows() as u32);
            timeline.sort_unstable_by_key(|&row| (first_of[row as usize], keys.times[row as usize]));
        }
        Ok(Self { batch, dedup, time, zone, keys, firsts, first_of, timeline, earlier: vec![0; batch.num_rows() + 1] })
    }

    /// Takes note of rows that arrived on an earlier day.
    pub(super) fn meet_earlier(&mut self, batch: &RecordBatch) -> Result<()> {
        let keys = Keys::of(batch, self.dedup, self.time, self.zone)?;
        let equal = self.keys.equality(&keys)?;
        for row in keys.complete() {
            let Some(first) = self.firsts.find(keys.hashes[row], |first| equal(first, row)) else { continue };
            let Some(within) = self.dedup.within else {
                self.earlier[first as usize] = 1;
                continue;
            };
            let place = |time| {
                self.timeline.partition_point(|&own| {
                    (self.first_of[own as usize], self.keys.times[own as usize]) < (first, time)
                })
            };
            let (start, end) = (place(keys.times[row] - within.micros()), place(keys.times[row] + within.micros() + 1));
            self.earlier[start] += 1;
            self.earlier[end] -= 1;
        }
        Ok(())
    }

    /// Rows that were settled before have no rank left, and need none: they have all won within their day.
    pub(super) fn verdicts(self, rank_own_rows: bool) -> Result<Vec<Verdict>> {
        let mut verdicts = vec![Verdict::Kept; self.first_of.len()];
        let shadow = |earlier: i32| if earlier > 0 { Verdict::Shadowed } else { Verdict::Kept };
        if self.dedup.within.is_some() {
            let mut reaching = 0;
            for (&row, change) in self.timeline.iter().zip(&self.earlier) {
                reaching += change;
                verdicts[row as usize] = shadow(reaching);
            }
        } else {
            verdicts
                .iter_mut()
                .zip(&self.first_of)
                .for_each(|(verdict, &first)| *verdict = shadow(self.earlier[first as usize]));
        }
        if rank_own_rows {
            let (rank, mut lose) = (self.rank()?, |row: u32| verdicts[row as usize] = Verdict::Outranked);
            match self.dedup.within {
                Some(within) => self.outrank_nearby(within.micros(), &rank, &mut lose),
                None => self.outrank_all_but_best(&rank, &mut lose),
            }
        }
        Ok(verdicts)
    }

    /// Orders rows from best to worst. Rows of one line keep the order of their elements.
    fn rank(&self) -> Result<impl Fn(u32, u32) -> Ordering> {
        let compare = |term: &str| {
            let field = ActionDefinition::sort_field(term);
            let values = &self.batch[field.column.as_str()];
            make_comparator(values, values, SortOptions::new(field.descending, false))
        };
        let terms: Vec<DynComparator> =
            self.dedup.order.iter().map(String::as_str).chain([POSITION]).map(compare).try_collect()?;
        Ok(move |a: u32, b: u32| {
            terms.iter().map(|compare| compare(a as usize, b as usize)).find(|order| order.is_ne()).unwrap_or(a.cmp(&b))
        })
    }

    fn outrank_all_but_best(&self, rank: &impl Fn(u32, u32) -> Ordering, lose: &mut impl FnMut(u32)) {
        let mut best = self.first_of.clone();
        for (row, &first) in (0..).zip(&self.first_of).filter(|(row, first)| row != *first) {
            let best = &mut best[first as usize];
            lose(if rank(row, *best).is_lt() { std::mem::replace(best, row) } else { row });
        }
    }

    /// A sliding window over each key's rows. It holds those that no later row in it outranks, so the best is first.
    fn outrank_nearby(&self, within: i64, rank: &impl Fn(u32, u32) -> Ordering, lose: &mut impl FnMut(u32)) {
        let time = |row: u32| self.keys.times[row as usize];
        let mut window = VecDeque::new();
        for rows in self.timeline.chunk_by(|&a, &b| self.first_of[a as usize] == self.first_of[b as usize]) {
            window.clear();
            let mut ahead = rows.iter().copied().peekable();
            for &row in rows {
                while let Some(next) = ahead.next_if(|&next| time(next) <= time(row) + within) {
                    while window.pop_back_if(|last| rank(next, *last).is_lt()).is_some() {}
                    window.push_back(next);
                }
                while window.pop_front_if(|first| time(*first) < time(row) - within).is_some() {}
                if window.front() != Some(&row) {
                    lose(row);
                }
            }
        }
    }
}
