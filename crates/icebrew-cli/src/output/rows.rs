//! A query's rows, streamed in one of several formats.

use std::io::{BufWriter, Write, stdout};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Schema};
use arrow::json::writer::{JsonArray, JsonFormat, LineDelimited};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use clap::ValueEnum;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::DataFrame;
use futures::StreamExt;
use icebrew::table::TableError;
use itertools::Itertools;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use crate::Usage;
use crate::arguments::Format;

/// A table is laid out in memory, and nobody reads more.
const TABLE_ROWS: usize = 10_000;

pub(crate) async fn write_rows(rows: DataFrame, format: Option<Format>, file: Option<&Path>) -> Result<()> {
    let Some(file) = file else {
        if format == Some(Format::Parquet) {
            return Err(Usage("--format parquet needs -o FILE".to_owned()).into());
        }
        return write(rows, format.unwrap_or(Format::Table), stdout()).await;
    };
    let by_extension = || Format::from_str(file.extension()?.to_str()?, true).ok();
    let format = format.or_else(by_extension).ok_or_else(|| {
        Usage(format!(
            "the name `{}` gives no format; end it in .csv, .jsonl, .json or .parquet, or pass --format",
            file.display()
        ))
    })?;
    let failed = || format!("could not write `{}`", file.display());
    // A query that fails half-way must not leave half a file, or destroy the old one.
    let folder = std::path::absolute(file)?.parent().map(Path::to_owned).unwrap_or_default();
    let create = |path: &Path| std::fs::File::create_new(path);
    let draft = tempfile::Builder::new().make_in(folder, create).with_context(failed)?;
    write(rows, format, draft.as_file()).await?;
    draft.persist(file).map(drop).with_context(failed)
}

/// For a few rows within a command's result.
pub(crate) async fn rows_as_json_and_text(rows: DataFrame) -> Result<(serde_json::Value, String)> {
    let (mut json, mut text) = (Vec::new(), Vec::new());
    write(rows.clone(), Format::Json, &mut json).await?;
    write(rows, Format::Table, &mut text).await?;
    Ok((serde_json::from_slice(&json)?, String::from_utf8(text)?))
}

async fn write(rows: DataFrame, format: Format, out: impl Write + Send) -> Result<()> {
    let mut out = BufWriter::new(out);
    let rows = if format == Format::Table { rows.limit(0, Some(TABLE_ROWS + 1))? } else { rows };
    let mut batches = Batches(rows.execute_stream().await.map_err(TableError::from)?);
    let schema = batches.0.schema();
    match format {
        Format::Table => {
            let mut lines = Vec::new();
            while let Some(batch) = batches.next().await? {
                lines.extend(cells(&batch)?);
            }
            if lines.drain(lines.len().min(TABLE_ROWS)..).count() > 0 {
                eprintln!("Showing the first {TABLE_ROWS} rows. For all, pass --format csv or -o FILE.");
            }
            write!(out, "{}", table(&schema, lines))?;
        }
        Format::Csv => {
            // Encoded in memory first, so that a closed pipe shows as itself.
            let mut batch = Some(RecordBatch::new_empty(schema));
            let mut with_header = true;
            while let Some(rows) = batch {
                let mut writer = arrow::csv::WriterBuilder::new().with_header(with_header).build(Vec::new());
                writer.write(&for_csv(&rows)?)?;
                out.write_all(&writer.into_inner())?;
                (batch, with_header) = (batches.next().await?, false);
            }
        }
        Format::Jsonl => write_json::<LineDelimited>(batches, &mut out).await?,
        Format::Json => {
            write_json::<JsonArray>(batches, &mut out).await?;
            writeln!(out)?;
        }
        Format::Parquet => {
            let properties =
                WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default())).build();
            // Without Arrow's own schema, readers see plain strings and not the views that the scan uses.
            let options = parquet::arrow::arrow_writer::ArrowWriterOptions::new()
                .with_properties(properties)
                .with_skip_arrow_metadata(true);
            let mut writer = parquet::arrow::ArrowWriter::try_new_with_options(&mut out, schema, options)?;
            while let Some(batch) = batches.next().await? {
                writer.write(&batch)?;
            }
            writer.close()?;
        }
    }
    Ok(out.flush()?)
}

struct Batches(SendableRecordBatchStream);

impl Batches {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        Ok(self.0.next().await.transpose().map_err(TableError::from)?)
    }
}

pub(super) fn json_writer<F: JsonFormat>() -> arrow::json::Writer<Vec<u8>, F> {
    arrow::json::WriterBuilder::new().with_explicit_nulls(true).build(Vec::new())
}

async fn write_json<F: JsonFormat>(mut batches: Batches, out: &mut impl Write) -> Result<()> {
    if let Some(name) = batches.0.schema().fields().iter().map(|field| field.name()).duplicates().next() {
        return Err(Usage(format!(
            "two columns are named `{name}`, and JSON would keep one; rename the other with AS"
        ))
        .into());
    }
    let mut writer = json_writer::<F>();
    while let Some(batch) = batches.next().await? {
        writer.write(&batch)?;
        out.write_all(&std::mem::take(writer.get_mut()))?;
    }
    writer.finish()?;
    Ok(out.write_all(writer.get_ref())?)
}

pub(super) fn table(schema: &Schema, lines: Vec<Vec<String>>) -> String {
    super::table(schema.fields().iter().map(|field| field.name()), lines)
}

pub(super) fn cells(batch: &RecordBatch) -> Result<Vec<Vec<String>>> {
    let options = FormatOptions::new().with_null("NULL");
    let columns: Vec<_> =
        batch.columns().iter().map(|values| ArrayFormatter::try_new(values, &options)).try_collect()?;
    Ok((0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()).collect())
}

/// Nested values become text. Text that a spreadsheet would run as a formula gets a leading `'`.
fn for_csv(batch: &RecordBatch) -> Result<RecordBatch> {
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
    let columns: Vec<_> = batch.columns().iter().map(column).try_collect()?;
    Ok(RecordBatch::try_from_iter(batch.schema_ref().fields().iter().map(|field| field.name()).zip(columns))?)
}
