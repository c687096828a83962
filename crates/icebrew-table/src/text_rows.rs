//! Rows as text, for people and their spreadsheets.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::Result;

/// Each row's values. `None` is null.
pub fn cells(batch: &RecordBatch) -> Result<Vec<Vec<Option<String>>>> {
    let (options, mut rows) = (FormatOptions::new().with_null("NULL"), vec![Vec::new(); batch.num_rows()]);
    for values in batch.columns() {
        let (texts, nulls) = (ArrayFormatter::try_new(values, &options)?, values.logical_nulls());
        for (at, row) in rows.iter_mut().enumerate() {
            row.push(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)).then(|| texts.value(at).to_string()));
        }
    }
    Ok(rows)
}

/// Nested values become text. Text that a spreadsheet would run as a formula gets a leading `'`.
pub fn csv_text(batch: &RecordBatch, with_header: bool) -> Result<Vec<u8>> {
    let defuse = |text: String| {
        let is_formula =
            text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.len() > 1 && text.parse::<f64>().is_err();
        if is_formula { format!("'{text}") } else { text }
    };
    let column = |values: &ArrayRef| -> Result<ArrayRef> {
        let data_type = values.data_type();
        if !data_type.is_string() && !data_type.is_nested() && !matches!(data_type, DataType::Dictionary(..)) {
            return Ok(Arc::clone(values));
        }
        let texts = ArrayFormatter::try_new(values, &FormatOptions::new())?;
        Ok(Arc::new(StringArray::from_iter_values((0..values.len()).map(|row| defuse(texts.value(row).to_string())))))
    };
    let columns = batch.columns().iter().map(column).collect::<Result<Vec<_>>>()?;
    let names = batch.schema_ref().fields().iter().map(|field| defuse(field.name().clone()));
    let mut writer = arrow::csv::WriterBuilder::new().with_header(with_header).build(Vec::new());
    writer.write(&RecordBatch::try_from_iter(names.zip(columns))?)?;
    Ok(writer.into_inner())
}
