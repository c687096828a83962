//! Ids that are recognised without being stored.

use core::fmt::NumBuffer;
use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use icebrew_core::Fingerprint;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Result;

/// Salted hashes of ids, each as its text. Clones share them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HashedIds {
    salt: Fingerprint,
    /// A few bits of a fast hash of each, which rule out nearly all other values.
    hints: Arc<HashSet<u32, ahash::RandomState>>,
    digests: Arc<HashSet<Fingerprint>>,
}

impl HashedIds {
    /// `hashes` are from [`HashedIds::hash`] under the same salt. `None` if one is not.
    pub fn new<'a>(salt: Fingerprint, hashes: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let parts = |hash: &str| {
            let (hint, digest) = hash.split_once('-')?;
            Some((u32::from_str_radix(hint, 16).ok()?, digest.parse::<Fingerprint>().ok()?))
        };
        let (hints, digests) = hashes.into_iter().map(parts).collect::<Option<(HashSet<_, _>, HashSet<_>)>>()?;
        Some(Self { salt, hints: Arc::new(hints), digests: Arc::new(digests) })
    }

    /// What to store for `id`.
    pub fn hash(salt: Fingerprint, id: &str) -> String {
        format!("{:06x}-{}", hint(salt, id), Fingerprint::of(&(salt, id)))
    }

    pub fn contains(&self, id: &str) -> bool {
        self.hints.contains(&hint(self.salt, id)) && self.digests.contains(&Fingerprint::of(&(self.salt, id)))
    }

    /// Whether one of at least `shortest` bytes stands in `text` as a word, or as a string or number of JSON.
    pub fn is_mentioned_in(&self, text: &str, shortest: usize) -> bool {
        let is_id = |word: &str| word.len() >= shortest && self.contains(word);
        text.split(['"', '\\']).filter(|piece| piece.len() >= shortest).any(|piece| {
            is_id(piece)
                || piece.split([' ', ',', ';', ':', '{', '}', '[', ']', '(', ')', '`', '\'']).any(is_id)
                || piece.split(|char: char| !char.is_alphanumeric() && !"-_".contains(char)).any(is_id)
        })
    }

    /// The rows whose value is one of them, or holds one at any depth. Of a map's values, only text counts.
    pub fn rows_in(&self, values: &ArrayRef) -> Result<BooleanBuffer> {
        let any_within = |offsets: &[i32], inner: BooleanBuffer| {
            let has_any = |row: usize| (offsets[row]..offsets[row + 1]).any(|at| inner.value(at as usize));
            BooleanBuffer::collect_bool(values.len(), has_any)
        };
        let found = match values.data_type() {
            DataType::List(_) => {
                let lists = values.as_list::<i32>();
                any_within(lists.offsets(), self.rows_in(lists.values())?)
            }
            // Polars makes the first, and a table stores both as plain lists.
            DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
                self.rows_in(&cast(values, &DataType::List(Arc::clone(element)))?)?
            }
            DataType::Map(..) => {
                let (maps, mut inner) = (values.as_map(), self.rows_in(values.as_map().keys())?);
                if !maps.value_type().is_numeric() {
                    inner |= &self.rows_in(maps.values())?;
                }
                any_within(maps.offsets(), inner)
            }
            DataType::Struct(_) => {
                let mut members = values.as_struct().columns().iter().map(|member| self.rows_in(member));
                members.try_fold(BooleanBuffer::new_unset(values.len()), |all, own| own.map(|own| &all | &own))?
            }
            DataType::FixedSizeBinary(16) => {
                let ids = values.as_fixed_size_binary();
                let is_one = |id| uuid::Uuid::from_slice(id).is_ok_and(|id| self.contains(&id.to_string()));
                test_each_run(ids.len(), |row| ids.value(row), is_one)
            }
            DataType::Int32 | DataType::Int64 => {
                let ids = cast(values, &DataType::Int64)?;
                let ids = ids.as_primitive::<Int64Type>().values();
                test_each_run(ids.len(), |row| ids[row], |id| self.contains(id.format_into(&mut NumBuffer::new())))
            }
            other => {
                let texts = cast(values, &DataType::LargeUtf8)?;
                let (texts, is_floating) = (texts.as_string::<i64>(), other.is_floating());
                // pandas turns whole numbers into floats.
                let is_one = |id: &str| self.contains(id.strip_suffix(".0").filter(|_| is_floating).unwrap_or(id));
                test_each_run(texts.len(), |row| texts.value(row), is_one)
            }
        };
        Ok(values.logical_nulls().map_or(found.clone(), |nulls| &found & nulls.inner()))
    }
}

/// Tables are mostly sorted by an id, so a value that repeats the one before is not tested again.
fn test_each_run<T: Copy + PartialEq>(
    rows: usize,
    value_at: impl Fn(usize) -> T,
    test: impl Fn(T) -> bool,
) -> BooleanBuffer {
    let mut last = None;
    BooleanBuffer::collect_bool(rows, |row| match (value_at(row), last) {
        (value, Some((before, outcome))) if value == before => outcome,
        (value, _) => last.insert((value, test(value))).1,
    })
}

fn hint(salt: Fingerprint, id: &str) -> u32 {
    (xxh3_64_with_seed(id.as_bytes(), salt.short()) >> 40) as u32
}
