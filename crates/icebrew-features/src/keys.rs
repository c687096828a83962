//! A key is unique and never null.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{RowConverter, Rows, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Expr, lit};
use datafusion::prelude::DataFrame;
use icebrew_table::column;
use itertools::Itertools;

use crate::{FeatureError, Result};

const BAD_KEYS_SHOWN: usize = 5;

/// Each row's values as bytes, which are equal only if the values are.
pub(crate) fn row_bytes(columns: &[ArrayRef]) -> Result<Rows> {
    let fields = columns.iter().map(|values| SortField::new(values.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?.convert_columns(columns)?)
}

/// Fails, with examples, if a key is null or repeated.
pub async fn check_keys(rows: DataFrame, key: &[String]) -> Result<()> {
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
