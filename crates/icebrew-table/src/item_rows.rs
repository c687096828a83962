//! Small results, such as those of `SHOW`, made from a list of items.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema};
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;

use crate::Result;

/// A column: its name, its type, and its value for an item.
pub(crate) type Column<'a, T> = (&'static str, DataType, &'a dyn Fn(&T) -> Value);

/// A row per item.
pub(crate) fn rows_of<T>(items: impl IntoIterator<Item = T>, columns: &[Column<T>]) -> Result<RecordBatch> {
    let is_shown = |(_, data_type, _): &&Column<T>| *data_type != DataType::Struct(Fields::empty());
    let columns = columns.iter().filter(is_shown).collect_vec();
    let fields = columns.iter().map(|(name, data_type, _)| Field::new(*name, data_type.clone(), true));
    let schema = Arc::new(Schema::new(fields.collect_vec()));
    let mut decoder = arrow::json::ReaderBuilder::new(Arc::clone(&schema)).build_decoder()?;
    for item in items {
        decoder
            .serialize(&[columns.iter().map(|(name, _, value)| (*name, value(&item))).collect::<IndexMap<_, _>>()])?;
    }
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema)))
}
