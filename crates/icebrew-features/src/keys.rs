//! A key is unique and never null.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{RowConverter, Rows, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Expr, lit};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use iceberg::spec::{DataFile, Schema};
use icebrew_table::{Engine, SortedWriter, StoredFile, column};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::{FeatureError, Result, in_parallel};

const BAD_KEYS_SHOWN: usize = 5;

/// Each row's values as bytes, which are equal only if the values are.
pub(crate) fn row_bytes(columns: &[ArrayRef]) -> Result<Rows> {
    let fields = columns.iter().map(|values| SortField::new(values.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?.convert_columns(columns)?)
}

/// Fails, with examples, if a key in these new files is null or repeated. Equal keys must share a partition.
pub async fn check_keys(engine: &Engine, schema: &Schema, files: &[DataFile], key: &[String]) -> Result<()> {
    let stored = files.iter().map(|file| (file.partition(), StoredFile::from(file)));
    let mut partitions = IndexMap::<_, Vec<_>>::new();
    stored.for_each(|(partition, file)| partitions.entry(partition).or_default().push(file));
    let job = |files: Vec<StoredFile>| {
        let (engine, schema, key) = (engine.clone(), schema.clone(), key.to_vec());
        async move { Ok(if hashes_differ(&engine, &schema, &files, &key).await? { Vec::new() } else { files }) }
    };
    let doubtful = in_parallel(partitions.into_values().map(job).collect(), engine.lanes()).try_concat().await?;
    if doubtful.is_empty() { Ok(()) } else { find_bad_keys(engine.read_files(schema, doubtful)?, key).await }
}

/// True only if no key is null or repeated. It takes a fraction of the time of grouping by the key.
async fn hashes_differ(engine: &Engine, schema: &Schema, files: &[StoredFile], key: &[String]) -> Result<bool> {
    let rows: usize = files.iter().map(|file| file.rows as usize).sum();
    if engine.remote().is_some() || rows * size_of::<u64>() > SortedWriter::capacity(engine) {
        return Ok(false);
    }
    let (mut batches, mut hashes) = (engine.stream_files(schema, files, key)?, Vec::with_capacity(rows));
    while let Some(batch) = batches.try_next().await? {
        if batch.columns().iter().any(|values| values.logical_null_count() > 0) {
            return Ok(false);
        }
        let start = hashes.len();
        hashes.resize(start + batch.num_rows(), 0);
        create_hashes(batch.columns(), &RandomState::with_seed(0), &mut hashes[start..])?;
    }
    hashes.sort_unstable();
    Ok(hashes.array_windows().all(|[one, next]| one != next))
}

async fn find_bad_keys(rows: DataFrame, key: &[String]) -> Result<()> {
    const ROWS: &str = "rows with this key";
    let key: Vec<_> = key.iter().map(|name| column(name)).collect();
    let is_bad = key.iter().cloned().map(Expr::is_null).fold(column(ROWS).gt(lit(1)), Expr::or);
    let bad = rows.aggregate(key, vec![count(lit(1)).alias(ROWS)])?.filter(is_bad)?.limit(0, Some(BAD_KEYS_SHOWN))?;
    let examples: Vec<String> = bad.collect().await?.iter().map(key_examples).flatten_ok().try_collect()?;
    if examples.is_empty() { Ok(()) } else { Err(FeatureError::BadKeys(examples.join("; "))) }
}

/// The last column is the number of rows.
fn key_examples(batch: &RecordBatch) -> Result<Vec<String>> {
    let options = FormatOptions::new().with_null("null");
    let columns: Vec<_> =
        batch.columns().iter().map(|values| ArrayFormatter::try_new(values, &options)).try_collect()?;
    let (key, rows) = columns.split_at(columns.len() - 1);
    let example = |row| {
        let mut parts = batch
            .schema_ref()
            .fields()
            .iter()
            .zip(key)
            .map(|(field, values)| format!("{} = {}", field.name(), values.value(row)));
        format!("{} (rows: {})", parts.join(", "), rows[0].value(row))
    };
    Ok((0..batch.num_rows()).map(example).collect())
}
