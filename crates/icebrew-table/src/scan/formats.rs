//! Reads columns of one Parquet, ORC or Avro file by field id, with each row's position in the file.

use std::error::Error;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchReader};
use arrow::datatypes::{DataType, Fields, TimeUnit};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{Literal, NameMapping, NestedField, NestedFieldRef};
use icebrew_io::Storage;
use icebrew_metadata::{Filter, ValueRange};
use orc_rust::TimestampPrecision;
use orc_rust::projection::ProjectionMask as OrcColumns;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::ParquetObjectReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::file::metadata::RowGroupMetaData;
use prost::Message;

use super::field_ids::FieldIds;
use super::plain::FOOTER_SIZE_HINT;
use super::shape::Source;
use super::stored::Format;
use super::{NO_FIELD_IDS, StoredFile};
use crate::write::chunk_bounds;
use crate::{Fallible, Result, TableError};

const BATCH_ROWS: usize = 8192;

/// What to read of a file.
#[derive(Clone, Debug, Default)]
pub(super) struct Wanted {
    pub(super) columns: Vec<(NestedFieldRef, DataType)>,
    /// Row groups that it rules out are skipped.
    pub(super) filter: Option<Arc<dyn Filter>>,
    /// Which of how many equal shares of the file's row groups. `None` is all of them.
    pub(super) share: Option<(usize, usize)>,
}

/// Neighbouring rows of a file.
pub(super) struct Chunk {
    pub(super) positions: Range<u64>,
    pub(super) columns: Vec<ArrayRef>,
}

/// A file's batches, as its format's reader gives them.
struct Opened {
    sources: Vec<Source>,
    /// The file's columns that the batches hold.
    present: Vec<usize>,
    /// The runs of rows that the batches hold. No batch spans two.
    runs: Vec<Range<u64>>,
    batches: BoxStream<'static, Fallible<RecordBatch>>,
}

pub(super) async fn read(
    storage: &Storage,
    file: &StoredFile,
    wanted: &Wanted,
) -> Result<BoxStream<'static, Result<Chunk>>> {
    let location = file.location.clone();
    let invalid = move |problem: Box<dyn Error + Send + Sync>| TableError::InvalidFile {
        file: location.clone(),
        problem: icebrew_core::describe(&*problem),
    };
    let format = file.reading.as_ref().map_or(Format::Parquet, |reading| reading.format);
    let opened = match format {
        Format::Parquet => parquet(storage, file, wanted).await,
        _ if wanted.share.is_some_and(|(share, _)| share > 0) => return Ok(stream::empty().boxed()),
        Format::Orc => orc(storage.read(&file.location).await?, file, wanted),
        Format::Avro => avro(storage.read(&file.location).await?, file, wanted),
    };
    let Opened { sources, present, mut runs, batches } = opened.map_err(&invalid)?;
    runs.reverse();
    let chunks = batches.map(Some).chain(stream::iter([None])).map(move |batch| {
        while runs.pop_if(|run| run.is_empty()).is_some() {}
        let (batch, run) = match (batch.transpose()?, runs.last_mut()) {
            (None, None) => return Ok(None),
            (Some(batch), Some(run)) if batch.num_rows() as u64 <= run.end - run.start => (batch, run),
            _ => return Err("it does not have as many rows as its manifest says".into()),
        };
        let positions = run.start..run.start + batch.num_rows() as u64;
        run.start = positions.end;
        let stored = |position| batch.columns().get(present.binary_search(&position).ok()?).cloned();
        let columns = sources.iter().map(|source| source.values(stored, batch.num_rows())).collect::<Result<_, _>>();
        Ok(Some(Chunk { positions, columns: columns.map_err(TableError::from)? }))
    });
    Ok(chunks.map_err(invalid).try_filter_map(|chunk| std::future::ready(Ok(chunk))).boxed())
}

/// The source of each wanted column, and the file's columns that they need.
fn match_columns(
    file: &StoredFile,
    wanted: &Wanted,
    columns: &Fields,
    ids: &mut FieldIds,
) -> Fallible<(Vec<Source>, Vec<usize>)> {
    let reading = file.reading.as_deref();
    if ids.are_missing() {
        let names = reading.and_then(|reading| reading.names.as_ref()).ok_or(NO_FIELD_IDS)?;
        *ids = FieldIds::of_names(columns, serde_json::from_str::<NameMapping>(names)?.fields());
    }
    let mut sources = Vec::new();
    for (field, data_type) in &wanted.columns {
        let constant = reading.and_then(|reading| reading.constants.iter().find(|(id, _)| *id == field.id));
        let constant = constant.filter(|_| ids.position_of(field.id).is_none());
        let constant =
            constant.map(|(_, value)| Literal::try_from_json(value.clone(), &field.field_type)).transpose()?;
        sources.push(Source::new(field, data_type, ids, constant.flatten()).map_err(TableError::from)?);
    }
    let is_needed =
        |position: &usize| sources.iter().any(|source| matches!(source, Source::Stored(at, _) if at == position));
    let present = (0..columns.len()).filter(is_needed).collect();
    Ok((sources, present))
}

async fn parquet(storage: &Storage, file: &StoredFile, wanted: &Wanted) -> Fallible<Opened> {
    let reader = ParquetObjectReader::new(storage.object_store(), storage.object_path(&file.location)?);
    let reader = reader.with_file_size(file.size).with_footer_size_hint(FOOTER_SIZE_HINT);
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchStreamBuilder::new_with_options(reader, options).await?;
    let (columns, footer) = (builder.schema().fields().clone(), Arc::clone(builder.metadata()));
    let mut ids = FieldIds::of_parquet(&columns);
    let (sources, present) = match_columns(file, wanted, &columns, &mut ids)?;

    let groups = footer.row_groups();
    let range =
        |group: usize, column: &NestedField| group_range(&groups[group], column, &columns, &ids).unwrap_or_default();
    let may_match =
        wanted.filter.as_ref().map_or(vec![true; groups.len()], |filter| filter.may_match(groups.len(), &range));
    let (mut kept, mut runs, mut start) = (Vec::new(), Vec::new(), 0);
    for (number, group) in groups.iter().enumerate() {
        let end = start + group.num_rows() as u64;
        if may_match[number] && wanted.share.is_none_or(|(share, of)| number * of / groups.len() == share) {
            kept.push(number);
            runs.push(start..end);
        }
        start = end;
    }
    let mask = ProjectionMask::roots(builder.parquet_schema(), present.iter().copied());
    let batches = builder.with_projection(mask).with_row_groups(kept).with_batch_size(BATCH_ROWS).build()?;
    Ok(Opened { sources, present, runs, batches: batches.map_err(Into::into).boxed() })
}

fn group_range(group: &RowGroupMetaData, column: &NestedField, stored: &Fields, ids: &FieldIds) -> Option<ValueRange> {
    let position = ids.position_of(column.id)?;
    let (stored, own) = (stored[position].data_type(), iceberg::arrow::type_to_arrow_type(&column.field_type).ok()?);
    // Statistics are in the file's type, and those of floats leave NaN out.
    let is_same = match (stored, &own) {
        (DataType::Timestamp(stored, _), DataType::Timestamp(own, _)) => stored == own,
        _ => *stored == own && !stored.is_floating(),
    };
    let leaf = (0..group.num_columns()).find(|&leaf| group.schema_descr().get_column_root_idx(leaf) == position)?;
    let (chunk, primitive) = (group.column(leaf), column.field_type.as_primitive_type().filter(|_| is_same)?);
    chunk.statistics().filter(|statistics| !statistics.is_min_max_deprecated())?;
    let [lower, upper] = chunk_bounds(&[chunk], primitive).map(|bound| bound.map(Into::into));
    Some(ValueRange { lower, upper, ..ValueRange::default() })
}

fn orc(content: Bytes, file: &StoredFile, wanted: &Wanted) -> Fallible<Opened> {
    // The reader gives no access to the attributes that hold the ids, and trusts the lengths at the file's end.
    let not_orc = "it is cut short, or is no ORC file";
    let (&length, rest) = content.split_last().ok_or(not_orc)?;
    let end = rest.len().checked_sub(length.into()).ok_or(not_orc)?;
    let script = orc_rust::proto::PostScript::decode(&rest[end..])?;
    let start =
        end.checked_sub(script.footer_length() as usize).filter(|&start| start as u64 >= script.metadata_length());
    let footer = content.slice(start.ok_or(not_orc)?..end);
    let has_nanos =
        wanted.columns.iter().any(|(_, column)| matches!(column, DataType::Timestamp(TimeUnit::Nanosecond, _)));
    let precision = if has_nanos { TimestampPrecision::Nanosecond } else { TimestampPrecision::Microsecond };
    let builder = orc_rust::ArrowReaderBuilder::try_new(content)?.with_timestamp_precision(precision);
    let mut plain = Vec::new();
    orc_rust::compression::Decompressor::new(footer, builder.file_metadata().compression(), Vec::new())
        .read_to_end(&mut plain)?;
    let mut ids = FieldIds::of_orc(&orc_rust::proto::Footer::decode(&*plain)?.types, 0);
    let (sources, present) = match_columns(file, wanted, builder.schema().fields(), &mut ids)?;
    let root = builder.file_metadata().root_data_type();
    let mask = OrcColumns::roots(root, present.iter().map(|&at| root.children()[at].data_type().column_index()));
    let batches = builder.with_projection(mask).with_batch_size(BATCH_ROWS).build();
    Ok(whole(file, sources, present, batches))
}

fn avro(content: Bytes, file: &StoredFile, wanted: &Wanted) -> Fallible<Opened> {
    let (batches, schema) = icebrew_metadata::open_avro(content, BATCH_ROWS)?;
    let columns = batches.schema().fields().clone();
    let (sources, _) =
        match_columns(file, wanted, &columns, &mut FieldIds::of_avro(&serde_json::Value::Null, &schema))?;
    Ok(whole(file, sources, (0..columns.len()).collect(), batches))
}

fn whole(
    file: &StoredFile,
    sources: Vec<Source>,
    present: Vec<usize>,
    batches: impl RecordBatchReader + Send + 'static,
) -> Opened {
    let runs = std::iter::once(0..file.rows).collect();
    Opened { sources, present, runs, batches: stream::iter(batches).map_err(Into::into).boxed() }
}
