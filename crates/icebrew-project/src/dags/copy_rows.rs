//! Rows of files, tables and queries, in the text format of PostgreSQL's `COPY`.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field};
use arrow::json::writer::{EncoderOptions, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::{StreamExt, TryStreamExt, stream};
use icebrew_hooks::CopyRows;
use icebrew_io::{Storage, local_path};
use icebrew_pipeline::{Outcome, RowSource, TaskError};
use icebrew_table::{CsvFile, Engine, Settings, decode_text};
use itertools::Itertools;

use crate::Project;

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

const CSV_CHUNK_BYTES: usize = 1 << 20;

impl Project {
    pub(super) async fn copy_rows(&self, source: RowSource) -> Outcome<CopyRows> {
        let rows = match source {
            RowSource::Query(sql) => self.sql(&sql).await?,
            RowSource::Table(name, days) => {
                let name = name.parse()?;
                self.subject(&name, self.day_column(&name).await?).await?.within(Some(days.into_inner()))?
            }
            RowSource::Files(storage, files) if files.iter().all(|file| is_csv(file)) => {
                return csv_rows(storage, files).await;
            }
            RowSource::Files(storage, files) => {
                let settings = Settings { zone: self.file.timezone, ..Settings::default() };
                let paths = files.iter().map(|file| Path::new(local_path(file).unwrap_or(file))).collect_vec();
                Engine::new(storage, settings)?.read_paths(&paths, &files[0]).await?
            }
        };
        let columns = rows.schema().fields().iter().map(|field| field.name().clone()).collect();
        let lines = rows.execute_stream().await?.map(|batch| Ok(batch_lines(&batch?)?.into()));
        Ok(CopyRows { columns, lines: lines.boxed() })
    }
}

fn is_csv(file: &str) -> bool {
    [".csv", ".tsv"].iter().any(|extension| file.to_lowercase().ends_with(extension))
}

/// Cells stay as they were typed, so that the target's column decides whether `007` is a number.
async fn csv_rows(storage: Storage, files: Vec<String>) -> Outcome<CopyRows> {
    async fn open(storage: Storage, file: String) -> Fallible<(CsvFile, String)> {
        let csv = CsvFile::new(decode_text(storage.on_disk(&file).await?));
        Ok((csv.map_err(|error| format!("{file}: {error}"))?, file))
    }
    let first = open(storage.clone(), files[0].clone())
        .await
        .map_err(|error| TaskError::Error(icebrew_core::describe(&*error)))?;
    let columns = first.0.header().iter().filter(|name| !name.is_empty()).cloned().collect_vec();
    let wanted = columns.clone();
    let others = stream::iter(files).skip(1).then(move |file| open(storage.clone(), file));
    let lines = stream::iter([Ok(first)]).chain(others).map_ok(move |(mut csv, file)| {
        let wanted = wanted.clone();
        let chunks = std::iter::from_fn(move || {
            csv_lines(&mut csv, &wanted).map_err(|error| format!("{file}: {error}").into()).transpose()
        });
        stream::iter(chunks).map_ok(Into::into)
    });
    Ok(CopyRows { columns, lines: lines.try_flatten().boxed() })
}

/// The next rows, or `None` at the end. An empty cell is null.
fn csv_lines(csv: &mut CsvFile, columns: &[String]) -> Fallible<Option<String>> {
    let order: Option<Vec<_>> =
        columns.iter().map(|name| csv.header().iter().position(|own| own.eq_ignore_ascii_case(name))).collect();
    let order = order.filter(|order| order.len() == csv.header().iter().filter(|name| !name.is_empty()).count());
    let (order, mut lines) = (order.ok_or("its columns are not those of the first file")?, String::new());
    while lines.len() < CSV_CHUNK_BYTES {
        let Some(row) = csv.next_row()? else { break };
        let texts = row.texts().map_err(|problem| format!("line {}: {problem}", row.line))?;
        for (count, &at) in order.iter().enumerate() {
            push_cell(&mut lines, Some(texts[at]).filter(|text| !text.is_empty()), count + 1 == order.len());
        }
    }
    Ok(Some(lines).filter(|lines| !lines.is_empty()))
}

fn batch_lines(batch: &RecordBatch) -> Fallible<String> {
    let columns: Vec<_> = batch.columns().iter().map(texts).try_collect()?;
    let mut lines = String::new();
    for row in 0..batch.num_rows() {
        for (count, column) in columns.iter().enumerate() {
            push_cell(&mut lines, column.is_valid(row).then(|| column.value(row)), count + 1 == columns.len());
        }
    }
    Ok(lines)
}

/// Each value as PostgreSQL reads it: a flat list as an array, and anything else that nests as JSON.
fn texts(column: &ArrayRef) -> Fallible<arrow::array::StringArray> {
    let (mut texts, nulls) = (arrow::array::StringBuilder::new(), column.logical_nulls());
    let mut fill = |write: &mut dyn FnMut(usize, &mut arrow::array::StringBuilder) -> Fallible<()>| {
        for row in 0..column.len() {
            match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                true => texts.append_null(),
                false => write(row, &mut texts).map(|()| texts.append_value(""))?,
            }
        }
        Ok(texts.finish())
    };
    match column.data_type() {
        DataType::List(element) if !element.data_type().is_nested() => {
            let lists = column.as_list::<i32>();
            let quoted = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
            fill(&mut |row, text| {
                let elements = self::texts(&lists.value(row))?;
                Ok(write!(
                    text,
                    "{{{}}}",
                    elements.iter().map(|element| element.map_or("NULL".to_owned(), quoted)).join(",")
                )?)
            })
        }
        kind if kind.is_nested() => {
            let (field, options) =
                (Field::new("", kind.clone(), true).into(), EncoderOptions::default().with_explicit_nulls(true));
            let mut encoder = make_encoder(&field, column, &options)?;
            fill(&mut |row, text| {
                let mut json = Vec::new();
                encoder.encode(row, &mut json);
                Ok(text.write_str(str::from_utf8(&json)?)?)
            })
        }
        kind => {
            use DataType::{Binary, BinaryView, FixedSizeBinary, LargeBinary};
            let prefix =
                if matches!(kind, Binary | BinaryView | FixedSizeBinary(_) | LargeBinary) { r"\x" } else { "" };
            let formatter = ArrayFormatter::try_new(column, &FormatOptions::new().with_display_error(false))?;
            fill(&mut |row, text| {
                text.write_str(prefix)?;
                Ok(formatter.value(row).write(text)?)
            })
        }
    }
}

fn push_cell(lines: &mut String, cell: Option<&str>, is_last: bool) {
    match cell {
        None => lines.push_str(r"\N"),
        Some(text) if !text.bytes().any(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) => lines.push_str(text),
        Some(text) => {
            lines.push_str(&text.replace('\\', r"\\").replace('\t', r"\t").replace('\n', r"\n").replace('\r', r"\r"))
        }
    }
    lines.push(if is_last { '\n' } else { '\t' });
}
