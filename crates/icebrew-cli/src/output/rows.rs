//! A query's rows, streamed in one of several formats.

use std::io::{BufWriter, Write, stdout};
use std::path::Path;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::json::writer::{JsonArray, JsonFormat, LineDelimited};
use clap::ValueEnum;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::prelude::DataFrame;
use futures::StreamExt;
use icebrew::io::{Storage, is_url};
use icebrew::table::{TableError, csv_text, write_parquet};
use itertools::Itertools;

use crate::Usage;
use crate::arguments::Format;

/// A table is laid out in memory, and nobody reads more.
const TABLE_ROWS: usize = 10_000;

pub(crate) async fn write_rows(
    rows: DataFrame,
    format: Option<Format>,
    file: Option<&Path>,
    storage: &Storage,
) -> Result<()> {
    let is_table = format.map_or(file.is_none(), |format| format == Format::Table);
    let rows = if is_table { rows.limit(0, Some(TABLE_ROWS + 1))? } else { rows };
    let memory_limit = rows.task_ctx().memory_pool().memory_limit();
    let memory_limit = if let MemoryLimit::Finite(bytes) = memory_limit { 2 * bytes } else { usize::MAX };
    write_stream(Batches::of(rows, memory_limit).await?, format, file, storage).await
}

pub async fn write_stream(rows: Batches, format: Option<Format>, file: Option<&Path>, storage: &Storage) -> Result<()> {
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
    let draft = Draft::of(file)?;
    write(rows, format, draft.file.as_file()).await?;
    draft.finish(storage).await
}

/// A query that fails half-way must not leave half a file, or destroy the old one.
pub(crate) struct Draft<'a> {
    pub(crate) file: tempfile::NamedTempFile,
    path: &'a Path,
}

impl<'a> Draft<'a> {
    pub(crate) fn of(path: &'a Path) -> Result<Self> {
        let folder = match is_url(&path.to_string_lossy()) {
            true => std::env::temp_dir(),
            false => std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default(),
        };
        let file = tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path));
        Ok(Self { file: file.with_context(|| format!("could not write `{}`", path.display()))?, path })
    }

    pub(crate) async fn finish(self, storage: &Storage) -> Result<()> {
        let location = self.path.to_string_lossy();
        if is_url(&location) {
            return Ok(storage.upload(&location, self.file.into_file()).await?);
        }
        self.file.persist(self.path).map(drop).with_context(|| format!("could not write `{}`", self.path.display()))
    }
}

/// For a few rows within a command's result.
pub(crate) async fn rows_as_json_and_text(rows: DataFrame) -> Result<(serde_json::Value, String)> {
    let (mut json, mut text) = (Vec::new(), Vec::new());
    write(Batches::of(rows.clone(), usize::MAX).await?, Format::Json, &mut json).await?;
    write(Batches::of(rows, usize::MAX).await?, Format::Table, &mut text).await?;
    Ok((serde_json::from_slice(&json)?, String::from_utf8(text)?))
}

async fn write(mut batches: Batches, format: Format, out: impl Write + Send) -> Result<()> {
    let (mut out, schema) = (BufWriter::new(out), batches.stream.schema());
    match format {
        Format::Table => {
            let mut lines = Vec::new();
            while lines.len() <= TABLE_ROWS
                && let Some(batch) = batches.next().await?
            {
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
                out.write_all(&csv_text(&rows, with_header)?)?;
                (batch, with_header) = (batches.next().await?, false);
            }
        }
        Format::Jsonl => write_json::<LineDelimited>(batches, &mut out).await?,
        Format::Json => {
            write_json::<JsonArray>(batches, &mut out).await?;
            writeln!(out)?;
        }
        Format::Parquet => write_parquet(batches.stream, &mut out, batches.memory_limit).await?,
    }
    Ok(out.flush()?)
}

pub struct Batches {
    pub stream: SendableRecordBatchStream,
    pub memory_limit: usize,
}

impl Batches {
    async fn of(rows: DataFrame, memory_limit: usize) -> Result<Self> {
        Ok(Self { stream: rows.execute_stream().await.map_err(TableError::from)?, memory_limit })
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        Ok(self.stream.next().await.transpose().map_err(TableError::from)?)
    }
}

pub(super) fn json_writer<F: JsonFormat>() -> arrow::json::Writer<Vec<u8>, F> {
    arrow::json::WriterBuilder::new().with_explicit_nulls(true).build(Vec::new())
}

async fn write_json<F: JsonFormat>(mut batches: Batches, out: &mut impl Write) -> Result<()> {
    if let Some(name) = batches.stream.schema().fields().iter().map(|field| field.name()).duplicates().next() {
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
    let text = |cell: Option<String>| cell.unwrap_or_else(|| "NULL".to_owned());
    Ok(icebrew::table::cells(batch)?.into_iter().map(|row| row.into_iter().map(text).collect()).collect())
}
