//! Loads a data file's deletes, and tells which of its rows are left.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder};
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::Rows;
use futures::TryStreamExt;
use iceberg::spec::{NestedField, NestedFieldRef};
use icebrew_core::Zone;
use icebrew_io::Storage;
use roaring::RoaringTreemap;
use tokio::sync::OnceCell;

use super::formats::{self, Chunk, Wanted};
use super::{Deletes, StoredFile};
use crate::types::{member_at, row_type};
use crate::write::{position_delete_fields, sort_keys};
use crate::{Result, TableError};

type Keys = HashSet<Box<[u8]>, ahash::RandomState>;
type PositionsByPath = HashMap<String, Vec<u64>, ahash::RandomState>;

/// Delete files that serve many data files, each loaded once.
#[derive(Debug, Default)]
pub(super) struct SharedDeletes {
    positions: Loaded<PositionsByPath>,
    keys: Loaded<Keys>,
}

#[derive(Debug, Default)]
struct Loaded<T>(Mutex<HashMap<String, Arc<OnceCell<Arc<T>>>>>);

impl<T> Loaded<T> {
    async fn get(&self, file: &StoredFile, load: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let cell =
            Arc::clone(self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(file.location.clone()).or_default());
        cell.get_or_try_init(async || load.await.map(Arc::new)).await.cloned()
    }
}

/// All that is deleted from one data file.
#[derive(Default)]
pub(super) struct Deleted {
    /// In rising order.
    positions: Vec<u64>,
    /// Key columns, and the keys of each delete file that uses them.
    keys: Vec<(Vec<NestedField>, Vec<Arc<Keys>>)>,
}

impl Deleted {
    pub(super) async fn load(storage: &Storage, file: &StoredFile, shared: &SharedDeletes) -> Result<Self> {
        let mut deleted = Self::default();
        for deletes in file.deletes() {
            match deletes {
                Deletes::Known(positions) => deleted.positions.extend(positions.iter()),
                Deletes::Vector { location, range } => {
                    deleted.positions.extend(vector(storage, location, range).await?)
                }
                Deletes::Positions { file, data_path, is_shared } => {
                    let load = positions(storage, file);
                    let by_path =
                        if *is_shared { shared.positions.get(file, load).await? } else { Arc::new(load.await?) };
                    deleted.positions.extend(by_path.get(data_path).into_iter().flatten());
                }
                Deletes::Equal { file, columns } => {
                    let keys = shared.keys.get(file, keys(storage, file, columns)).await?;
                    match deleted.keys.iter_mut().find(|(known, _)| known == columns) {
                        Some((_, sets)) => sets.push(keys),
                        None => deleted.keys.push((columns.clone(), vec![keys])),
                    }
                }
            }
        }
        deleted.positions.sort();
        Ok(deleted)
    }

    /// The columns that [`Deleted::survivors`] needs.
    pub(super) fn key_columns(&self) -> Result<Vec<(NestedFieldRef, DataType)>> {
        typed(self.keys.iter().flat_map(|(columns, _)| columns))
    }

    /// Which of the rows at `rows` are left. `None` if all are.
    pub(super) fn survivors(&self, rows: &Range<u64>, mut key_columns: &[ArrayRef]) -> Result<Option<BooleanArray>> {
        let [first, end] = [rows.start, rows.end].map(|row| self.positions.partition_point(|&position| position < row));
        if first == end && self.keys.is_empty() {
            return Ok(None);
        }
        let mut left = BooleanBufferBuilder::new(0);
        left.append_n((rows.end - rows.start) as usize, true);
        self.positions[first..end].iter().for_each(|position| left.set_bit((position - rows.start) as usize, false));
        for (columns, sets) in &self.keys {
            let own = key_columns.split_off(..columns.len()).unwrap_or_default();
            for (row, key) in encode(own)?.iter().flatten().enumerate() {
                if sets.iter().any(|keys| keys.contains(key.data())) {
                    left.set_bit(row, false);
                }
            }
        }
        Ok(Some(left.finish().into()))
    }
}

fn typed<'a>(fields: impl IntoIterator<Item = &'a NestedField>) -> Result<Vec<(NestedFieldRef, DataType)>> {
    fields.into_iter().map(|field| Ok((Arc::new(field.clone()), row_type(&field.field_type, Zone::UTC)?))).collect()
}

/// Keys as bytes, in which nulls are equal.
fn encode(columns: &[ArrayRef]) -> Result<Option<Rows>> {
    let mut values = columns.to_vec();
    for column in &mut values {
        while column.as_struct_opt().is_some() {
            *column = member_at(column, 0)?;
        }
    }
    sort_keys(values.into_iter().map(|values| (values, Default::default())))
}

async fn keys(storage: &Storage, file: &StoredFile, columns: &[NestedField]) -> Result<Keys> {
    let wanted = Wanted { columns: typed(columns)?, ..Wanted::default() };
    let (mut chunks, mut keys) = (formats::read(storage, file, &wanted).await?, Keys::default());
    while let Some(chunk) = chunks.try_next().await? {
        keys.extend(encode(&chunk.columns)?.iter().flatten().map(|key| key.data().into()));
    }
    Ok(keys)
}

async fn positions(storage: &Storage, file: &StoredFile) -> Result<PositionsByPath> {
    let wanted = Wanted { columns: typed(&position_delete_fields())?, ..Wanted::default() };
    let (mut chunks, mut by_path) = (formats::read(storage, file, &wanted).await?, PositionsByPath::default());
    while let Some(Chunk { columns, .. }) = chunks.try_next().await? {
        if columns.iter().any(|values| values.null_count() > 0) {
            return Err(TableError::InvalidFile {
                file: file.location.clone(),
                problem: "a delete lacks its path or position".into(),
            });
        }
        let (paths, positions) = (columns[0].as_string::<i32>(), columns[1].as_primitive::<Int64Type>().values());
        for run in arrow::compute::partition(&columns[..1])?.ranges() {
            let of_path = by_path.entry(paths.value(run.start).to_owned()).or_default();
            of_path.extend(positions[run].iter().map(|&position| position as u64));
        }
    }
    Ok(by_path)
}

/// A Puffin `deletion-vector-v1` blob: its length, magic bytes, a Roaring bitmap and a checksum.
async fn vector(storage: &Storage, location: &str, range: &Range<u64>) -> Result<RoaringTreemap> {
    const MAGIC: [u8; 4] = [0xD1, 0xD3, 0x39, 0x64];
    let blob = storage.read_range(location, range.clone()).await?;
    let decode = || {
        let (body, checksum) = blob.get(4..)?.split_last_chunk()?;
        let bitmap = body.strip_prefix(&MAGIC).filter(|_| crc32fast::hash(body) == u32::from_be_bytes(*checksum))?;
        RoaringTreemap::deserialize_from(bitmap).ok()
    };
    let problem = || format!("the deletion vector at byte {} is damaged", range.start);
    decode().ok_or_else(|| TableError::InvalidFile { file: location.to_owned(), problem: problem() })
}
