//! How often each key occurs. Keys are dealt into parts by their hash, spilled if need be, and counted part by part.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use hashbrown::HashTable;
use itertools::Itertools;

use super::Kind;
use super::hashes::{self, Key, from_ordered_bits, ordered_bits};
use crate::Result;

const PARTS: usize = 256;
/// This many keys are counted as they come, which for most columns is all.
const MOST_COUNTED: usize = 4096;

/// A key, the number of its rows, and the weight that some of those add.
type Item = [u64; 4];
const ITEM_BYTES: usize = size_of::<Item>();

#[derive(Clone, Debug)]
pub(crate) struct Frequencies {
    kind: Kind,
    counted: Counts,
    parts: Vec<Part>,
    held: usize,
    most_held: usize,
    /// Each file, with the bytes of each part in it.
    spills: Vec<(Arc<File>, Vec<Range<u64>>)>,
}

#[derive(Clone, Debug, Default)]
struct Part {
    /// Most items have one row and one weight, and so take half the room.
    plain: Vec<Key>,
    others: Vec<Item>,
}

impl Part {
    fn push(&mut self, item: Item) {
        match item {
            [low, high, 1, 1] => self.plain.push([low, high]),
            _ => self.others.push(item),
        }
    }

    fn len(&self) -> usize {
        self.plain.len() + self.others.len()
    }

    fn items(&self) -> impl Iterator<Item = Item> {
        self.plain.iter().map(|&[low, high]| [low, high, 1, 1]).chain(self.others.iter().copied())
    }
}

#[derive(Clone, Debug, Default)]
struct Counts(HashTable<Item>);

impl Counts {
    /// False if the key is new and there is no `room`.
    fn add(&mut self, item: Item, room: usize) -> bool {
        if let Some(known) = self.0.find_mut(item[1], |known| known[..2] == item[..2]) {
            (known[2], known[3]) = (known[2] + item[2], known[3] + item[3]);
        } else if self.0.len() < room {
            self.0.insert_unique(item[1], item, |known| known[1]);
        } else {
            return false;
        }
        true
    }
}

/// What the counts of all keys come to.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Tally {
    pub(crate) rows: f64,
    pub(crate) keys: f64,
    /// The keys of one row.
    pub(crate) single: f64,
    /// The rows of the keys that have any weight.
    pub(crate) weighted_rows: f64,
    /// The sum over keys of weight × ln rows.
    pub(crate) logs: f64,
}

impl std::ops::Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            rows: self.rows + other.rows,
            keys: self.keys + other.keys,
            single: self.single + other.single,
            weighted_rows: self.weighted_rows + other.weighted_rows,
            logs: self.logs + other.logs,
        }
    }
}

/// The tables use a hash's highest and lowest bits.
fn part_of(item: &Item) -> usize {
    (item[1] >> 32) as usize % PARTS
}

impl Frequencies {
    pub(super) fn new(kind: Kind, memory: usize) -> Self {
        // A growing list may take twice its length.
        let most_held = (memory / ITEM_BYTES / 2).max(MOST_COUNTED);
        Self {
            kind,
            counted: Counts::default(),
            parts: vec![Part::default(); PARTS],
            held: 0,
            most_held,
            spills: Vec::new(),
        }
    }

    pub(super) fn update(&mut self, values: &[ArrayRef]) -> Result<()> {
        let item = |[low, high]: Key, weight: bool| [low, high, 1, weight.into()];
        match self.kind {
            Kind::Numbers => {
                let bits = values[0].as_primitive::<Float64Type>().iter().flatten().map(ordered_bits);
                self.extend(bits.map(|bits| item([bits, xxhash_rust::xxh3::xxh3_64(&bits.to_le_bytes())], true)))
            }
            Kind::WeightedKeys => {
                let (key, weights) = values.split_at(values.len() - 1);
                let keys = hashes::of(key)?.into_iter().zip(weights[0].as_boolean());
                self.extend(keys.filter_map(|(key, weight)| Some(item(key?, weight == Some(true)))))
            }
            _ => self.extend(hashes::counted(values)?.map(|([low, high], rows)| [low, high, rows, rows])),
        }
    }

    /// Gives these keys a weight, and no rows.
    pub(crate) fn mark(&mut self, key: &[ArrayRef]) -> Result<()> {
        self.extend(hashes::of(key)?.into_iter().flatten().map(|[low, high]| [low, high, 0, 1]))
    }

    fn extend(&mut self, items: impl IntoIterator<Item = Item>) -> Result<()> {
        // After so many new keys in a row, the rest are not worth looking up.
        const MOST_MISSES: usize = 256;
        let mut misses = 0;
        for item in items {
            if misses < MOST_MISSES && self.counted.add(item, MOST_COUNTED) {
                misses = 0;
            } else {
                self.parts[part_of(&item)].push(item);
                (misses, self.held) = (misses + 1, self.held + 1);
            }
        }
        Ok(self.spill_if_full()?)
    }

    pub(super) fn merge(&mut self, other: Self) -> Result<()> {
        for (own, mut more) in self.parts.iter_mut().zip(other.parts) {
            if own.len() < more.len() {
                std::mem::swap(own, &mut more);
            }
            own.plain.extend(more.plain);
            own.others.extend(more.others);
        }
        self.held += other.held;
        self.spills.extend(other.spills);
        self.extend(other.counted.0)
    }

    fn spill_if_full(&mut self) -> io::Result<()> {
        if self.held <= self.most_held {
            return Ok(());
        }
        // One file for all of its own spills, as open files are few.
        let (file, mut end) = match self.spills.last() {
            Some((file, _)) => (Arc::clone(file), file.metadata()?.len()),
            None => (Arc::new(tempfile::tempfile()?), 0),
        };
        let (mut out, mut ranges) = (BufWriter::with_capacity(1 << 16, &*file), Vec::new());
        for part in &mut self.parts {
            ranges.push(end..end + (part.len() * ITEM_BYTES) as u64);
            end += (part.len() * ITEM_BYTES) as u64;
            std::mem::take(part).items().flatten().try_for_each(|word| out.write_all(&word.to_ne_bytes()))?;
        }
        out.into_inner()?;
        self.held = 0;
        self.spills.push((file, ranges));
        Ok(())
    }

    /// A key may come more than once.
    fn for_items(&self, part: usize, mut take: impl FnMut(Item)) -> io::Result<()> {
        self.parts[part].items().for_each(&mut take);
        self.counted.0.iter().filter(|item| part_of(item) == part).for_each(|item| take(*item));
        for (file, ranges) in &self.spills {
            let mut bytes = vec![0; (ranges[part].end - ranges[part].start) as usize];
            file.read_exact_at(&mut bytes, ranges[part].start)?;
            bytes.as_chunks::<8>().0.as_chunks::<4>().0.iter().for_each(|words| take(words.map(u64::from_ne_bytes)));
        }
        Ok(())
    }

    pub(crate) fn tally(&self, cores: usize) -> Result<Tally> {
        let of_parts = |first: usize| {
            let (mut counts, mut tallies) = (Counts::default(), Vec::new());
            for part in (first..PARTS).step_by(cores) {
                self.for_items(part, |item| _ = counts.add(item, usize::MAX))?;
                let keys = counts.0.drain().filter(|item| item[2] > 0).map(|[.., rows, weight]| Tally {
                    rows: rows as f64,
                    keys: 1.0,
                    single: f64::from(rows == 1),
                    weighted_rows: if weight > 0 { rows as f64 } else { 0.0 },
                    logs: if rows > 1 { weight as f64 * (rows as f64).ln() } else { 0.0 },
                });
                tallies.push(keys.fold(Tally::default(), |a, b| a + b));
            }
            Ok::<_, io::Error>(tallies)
        };
        let tallies: Vec<_> = std::thread::scope(|scope| {
            let threads = (0..cores).map(|first| scope.spawn(move || of_parts(first))).collect_vec();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .flatten_ok()
                .try_collect()
        })?;
        Ok(tallies.into_iter().fold(Tally::default(), |a, b| a + b))
    }

    /// Of [`Kind::Numbers`], interpolated between the two nearest. It is NaN if any number is.
    pub(crate) fn quantile(&self, share: f64) -> Result<Option<f64>> {
        let (mut count, mut has_nan) = (0, false);
        (0..PARTS).try_for_each(|part| {
            self.for_items(part, |item| {
                (count, has_nan) = (count + item[2], has_nan || item[0] == ordered_bits(f64::NAN))
            })
        })?;
        if count == 0 || has_nan {
            return Ok(has_nan.then_some(f64::NAN));
        }
        let position = (count - 1) as f64 * share;
        let (below, above) = (self.nth(position.floor() as u64)?, self.nth(position.ceil() as u64)?);
        Ok(Some(if below == above { below } else { below + (above - below) * position.fract() }))
    }

    /// Finds the number 16 bits at a time, so that nothing needs sorting or holding.
    fn nth(&self, mut rank: u64) -> io::Result<f64> {
        let mut found = 0u64;
        for shift in [48, 32, 16, 0] {
            let mut counts = vec![0; 1 << 16];
            let mut count = |item: Item| {
                counts[(item[0] >> shift) as u16 as usize] += if item[0] >> shift >> 16 == found { item[2] } else { 0 }
            };
            (0..PARTS).try_for_each(|part| self.for_items(part, &mut count))?;
            let digit = counts.iter().position(|&count| rank.checked_sub(count).inspect(|rest| rank = *rest).is_none());
            found = found << 16 | digit.unwrap_or(0) as u64;
        }
        Ok(from_ordered_bits(found))
    }
}
