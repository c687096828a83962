//! Partial aggregates of the input's arrival days, stored beside the set's table.
//!
//! They are a cache, named by a token of the definition and of the day's files, so a stale one is never found.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch};
use arrow::compute::{filter_record_batch, take_arrays};
use arrow::datatypes::{Date32Type, TimestampMicrosecondType};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use futures::TryStreamExt;
use iceberg::spec::PrimitiveLiteral;
use icebrew_core::{Day, Fingerprint, Slot};
use icebrew_io::Storage;
use icebrew_table::{
    ContentToken, LiveFile, Selection, SortedWriter, StoredFile, Table, bytes_in, column, concat_rows, stream_in_order,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Windows;
use super::groups::Groups;
use crate::{Result, Timeline, in_parallel, unusable};

/// Within the folder of a table's records.
pub const PARTIALS_FOLDER: &str = "partials";
/// Part of every token, so that files of another format are passed over and then deleted.
pub(super) const FORMAT: u32 = 2;

/// Partial aggregates. The columns are the key, the buckets, the numbers of the event's slot and the arrival's, and the states.
#[derive(Clone, Debug)]
pub(super) enum Part {
    InMemory(RecordBatch),
    InFile(PartFile),
}

impl Part {
    pub(super) async fn rows(&self, storage: &Storage) -> Result<RecordBatch> {
        match self {
            Self::InMemory(rows) => Ok(rows.clone()),
            Self::InFile(file) => file.rows(storage).await,
        }
    }

    /// The memory that its rows take once they are read.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::InMemory(rows) => bytes_in(rows),
            Self::InFile(file) => file.bytes,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PartFile {
    location: String,
    checksum: u64,
    /// In memory.
    bytes: usize,
}

impl PartFile {
    async fn write(storage: &Storage, location: String, rows: &RecordBatch) -> Result<Self> {
        let options = IpcWriteOptions::default().try_with_compression(Some(arrow::ipc::CompressionType::LZ4_FRAME))?;
        let mut writer = StreamWriter::try_new_with_options(Vec::new(), rows.schema_ref(), options)?;
        writer.write(rows)?;
        let content = writer.into_inner()?;
        let file = Self { location, checksum: xxh3_64(&content), bytes: bytes_in(rows) };
        storage.write_unsynced(&file.location, content).await?;
        Ok(file)
    }

    async fn rows(&self, storage: &Storage) -> Result<RecordBatch> {
        let bytes = Some(storage.read(&self.location).await?).filter(|bytes| xxh3_64(bytes) == self.checksum);
        let rows = bytes.and_then(|bytes| StreamReader::try_new(&bytes[..], None).ok()?.next()?.ok());
        rows.map_or_else(|| unusable(format!("`{}` changed while it was read; run it again", self.location)), Ok)
    }

    /// Keeps the file's `rows` in memory if they fit, and takes that from `room`.
    fn into_part(self, rows: RecordBatch, room: &mut usize) -> Part {
        let Some(left) = room.checked_sub(self.bytes) else { return Part::InFile(self) };
        *room = left;
        Part::InMemory(rows)
    }
}

/// Rows of the input that change together.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Piece {
    token: String,
    arrival: Slot,
    event_days: RangeInclusive<Slot>,
    /// `None` for an input that is no table.
    files: Option<Vec<StoredFile>>,
}

pub(super) struct Partials {
    pub(super) windows: Arc<Windows>,
    pub(super) folder: String,
    pub(super) pieces: Vec<Piece>,
}

impl Partials {
    pub(super) async fn open(windows: &Arc<Windows>, folder: String) -> Result<Self> {
        let whole = Piece {
            token: uuid::Uuid::new_v4().to_string(),
            arrival: Day::MIN.into(),
            event_days: windows.set.every.first_in(Day::MIN)..=Day::MAX.into(),
            files: None,
        };
        let pieces = if let Some(table) = &windows.input.table { windows.pieces(table).await? } else { vec![whole] };
        Ok(Self { windows: Arc::clone(windows), folder, pieces })
    }

    pub(super) fn seen_by(&self, first: Slot, last: Slot) -> impl Iterator<Item = &Piece> {
        let start = self.windows.longest.first(first);
        self.pieces.iter().filter(move |piece| {
            piece.arrival <= last && *piece.event_days.start() <= last && *piece.event_days.end() >= start
        })
    }

    pub(super) fn pass_until(&self, last: Slot) -> Pass<'_> {
        Pass { partials: self, last, found: HashMap::new() }
    }

    fn is_needed_from(&self, day: Slot, piece: &Piece) -> bool {
        piece.files.is_some() && *piece.event_days.end() >= self.windows.longest.first(day)
    }

    /// Deletes what no day from `day` on needs.
    pub(super) async fn keep_for(&self, day: Slot) -> Result<()> {
        let (engine, needed) =
            (&self.windows.engine, self.pieces.iter().filter(|piece| self.is_needed_from(day, piece)));
        let needed: HashSet<_> = needed.map(|piece| piece.token.as_str()).collect();
        let files = engine.storage().list(&self.folder).await?;
        let is_needed = |location: &&str| {
            location
                .rsplit('/')
                .next()
                .and_then(|name| name.split('.').next())
                .is_some_and(|token| needed.contains(token))
        };
        Ok(engine
            .discard(
                files.iter().map(|file| file.location.as_str()).filter(|location| !is_needed(location)).collect_vec(),
            )
            .await?)
    }
}

/// One run's way through the partial aggregates, from its first day to its `last`.
pub(super) struct Pass<'a> {
    partials: &'a Partials,
    last: Slot,
    /// The parts that the days before saw, by their piece's token.
    found: HashMap<String, Vec<Part>>,
}

impl Pass<'_> {
    /// All that `days` can see, in order of arrival. What is neither stored nor found before is computed.
    pub(super) async fn covering(&mut self, days: RangeInclusive<Slot>) -> Result<Vec<Part>> {
        let (partials, last, found) = (self.partials, self.last, &mut self.found);
        let (windows, seen) = (&partials.windows, partials.seen_by(*days.start(), *days.end()).collect_vec());
        let room = windows.engine.settings().memory_limit / 16 / seen.len().max(1);
        let tokens: HashSet<_> = seen.iter().map(|piece| &piece.token).collect();
        found.retain(|token, _| tokens.contains(token));
        let job = |piece: &&Piece| {
            let (token, is_needed) = (piece.token.clone(), partials.is_needed_from(last, piece));
            let parts = Arc::clone(windows).parts_of(Piece::clone(piece), partials.folder.clone(), room, is_needed);
            async move { Ok((token, parts.await?)) }
        };
        let jobs = seen.iter().filter(|piece| !found.contains_key(&piece.token)).map(job).collect();
        found.extend(in_parallel(jobs, 2 * windows.engine.lanes()).try_collect::<Vec<_>>().await?);
        Ok(seen.iter().flat_map(|piece| found[&piece.token].clone()).collect())
    }
}

impl Windows {
    async fn pieces(&self, table: &Table) -> Result<Vec<Piece>> {
        let (every, arrival) = (self.set.every, super::arrival_column(&self.input.timeline, self.set.every));
        let (time, arrival) = match &self.input.timeline {
            Timeline::Events { time } => (time.as_str(), arrival),
            Timeline::Features => (arrival, arrival),
            _ => ("", ""),
        };
        let (earliest, latest) = (every.first_in(Day::MIN), every.last_in(Day::MAX));
        let days = |file: &LiveFile, name: &str| {
            let range =
                table.schema().field_by_name(name).map(|column| file.entry.column_range(column)).unwrap_or_default();
            let day = |bound| match bound {
                PrimitiveLiteral::Int(days) => Some(Day::from_epoch_days(days).into()),
                PrimitiveLiteral::Long(instant) => {
                    Some(self.engine.zone().slot_of(every, instant - i64::from(name == arrival)))
                }
                _ => None,
            };
            (range.lower.and_then(day).unwrap_or(earliest), range.upper.and_then(day).unwrap_or(latest))
        };
        let mut arrivals = BTreeMap::<_, Vec<_>>::new();
        for file in table.plan(&Selection::All).await?.files.into_iter().filter(|file| file.entry.records() > 0) {
            arrivals.entry(days(&file, arrival).0).or_default().push(file);
        }
        let piece = |(arrival, files): (Slot, Vec<LiveFile>)| {
            let (first, last) =
                files.iter().map(|file| days(file, time)).fold((latest, earliest), |a, b| (a.0.min(b.0), a.1.max(b.1)));
            let token = Fingerprint::of(&(self.definition, files.iter().map(LiveFile::token).sum::<ContentToken>()))
                .to_string();
            Ok(Piece { token, arrival, event_days: first..=last, files: Some(StoredFile::all(table, &files)?) })
        };
        arrivals.into_iter().map(piece).collect()
    }

    /// `None` if any is missing or damaged.
    async fn stored_parts(&self, index: &str, mut room: usize) -> Option<Vec<Part>> {
        let (storage, mut parts) = (self.engine.storage(), Vec::new());
        for file in serde_json::from_slice::<Vec<PartFile>>(&storage.read(index).await.ok()?).ok()? {
            let rows = file.rows(storage).await.ok()?;
            parts.push(file.into_part(rows, &mut room));
        }
        Some(parts)
    }

    /// Parts are stored if a later run needs them, or if they do not fit in `room`.
    pub(super) async fn parts_of(
        self: Arc<Self>,
        piece: Piece,
        folder: String,
        mut room: usize,
        is_needed_later: bool,
    ) -> Result<Vec<Part>> {
        let (storage, index) = (self.engine.storage(), format!("{folder}/{}.json", piece.token));
        if let Some(parts) = self.stored_parts(&index, room).await {
            return Ok(parts);
        }
        let names = self.read.fields().iter().map(|field| field.name().clone()).collect_vec();
        let mut batches = match (piece.files, &self.input.stored) {
            (Some(files), Some(schema)) => self.engine.stream_files(schema, &files, &names)?,
            _ => {
                stream_in_order(self.input.rows.clone().select(names.iter().map(|name| column(name)).collect_vec())?)
                    .await?
            }
        };
        let (mut files, mut parts) = (Vec::new(), Vec::new());
        let (mut held, mut bytes, mut is_done) = (Vec::new(), 0, false);
        while !is_done {
            let batch = batches.try_next().await?;
            (is_done, bytes) = (batch.is_none(), bytes + batch.as_ref().map_or(0, bytes_in));
            held.extend(batch);
            if is_done || bytes > SortedWriter::capacity(&self.engine) / 8 {
                let reduced = self.reduce(&concat_rows(&batches.schema(), std::mem::take(&mut held))?)?;
                if is_done && parts.is_empty() && bytes_in(&reduced) <= room && !is_needed_later {
                    return Ok(vec![Part::InMemory(reduced)]);
                }
                let location = format!("{folder}/{}.{}.arrow", piece.token, uuid::Uuid::new_v4().simple());
                let file = PartFile::write(storage, location, &reduced).await?;
                files.push(file.clone());
                parts.push(file.into_part(reduced, &mut room));
                bytes = 0;
            }
        }
        storage.write_unsynced(&index, serde_json::json!(files).to_string().into()).await?;
        Ok(parts)
    }

    pub(super) fn no_partials(&self) -> Result<RecordBatch> {
        self.reduce(&RecordBatch::new_empty(Arc::clone(&self.read)))
    }

    /// `rows` has the columns of `read`.
    fn reduce(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let selected: Vec<_> = self.selected.iter().map(|value| value.evaluate(rows)).try_collect()?;
        let rows = &unnamed(selected)?;
        let time = self.key.len() + self.buckets;
        // A null key matches nothing in a join, so it gets no row.
        let needed = rows.columns()[..self.key.len()]
            .iter()
            .chain(&rows.columns()[time..time + 2])
            .map(|values| values.logical_nulls());
        let rows = match needed.fold(None, |all, nulls| arrow::buffer::NullBuffer::union(all.as_ref(), nulls.as_ref()))
        {
            Some(nulls) => filter_record_batch(rows, &nulls.into_inner().into())?,
            None => rows.clone(),
        };
        let times = rows.column(time);
        let numbers = |values: &ArrayRef, are_ends: bool| -> ArrayRef {
            let mut slot_of = self.engine.zone().slot_finder(self.set.every);
            Arc::new(match values.as_primitive_opt::<TimestampMicrosecondType>() {
                Some(instants) => Int32Array::from_iter_values(
                    instants.values().iter().map(|instant| slot_of(instant - i64::from(are_ends)).number()),
                ),
                None => values.as_primitive::<Date32Type>().reinterpret_cast(),
            })
        };
        let arrivals = numbers(rows.column(time + 1), true);
        let is_event = matches!(self.input.timeline, Timeline::Events { .. });
        let happened = if is_event { numbers(times, false) } else { Arc::clone(&arrivals) };
        let grouping = [&rows.columns()[..time], &[happened, arrivals]].concat();
        let groups = Groups::of_equal(&grouping)?;
        let mut columns = take_arrays(&grouping, &groups.firsts(), None)?;
        for (measure, values) in self.measures.iter().zip(&rows.columns()[time + 2..]) {
            columns.extend(measure.merge(&measure.prepare(measure.of_rows(values, times)?)?, &groups)?);
        }
        unnamed(columns)
    }
}

fn unnamed(columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().enumerate().map(|(position, values)| (position.to_string(), values, true)),
    )?)
}
