//! Rows of CSV, Parquet and Iceberg as events: an object per row, with a member per column.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use futures::StreamExt;
use iceberg::spec::Schema;
use icebrew_table::{CsvFile, Engine, StoredFile};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Type as PhysicalType;

use super::{CHUNK_BYTES, Chunk, Format, MAX_LINE_BYTES, MalformedLine, WantedColumns};
use crate::Result;

pub(super) struct CsvRows {
    file: CsvFile,
    /// Each column's name as a JSON key.
    keys: Vec<String>,
}

impl CsvRows {
    pub(super) fn new(text: Box<dyn Read + Send>, wanted: &WantedColumns) -> io::Result<Self> {
        let file = CsvFile::new(text)?;
        let spelling = |name: &'_ String| {
            let same = wanted.read.iter().filter(|wanted| wanted.to_lowercase() == name.to_lowercase());
            same.max_by_key(|wanted| *wanted == name).unwrap_or(name).clone()
        };
        let names: Vec<_> = file.header().iter().map(spelling).collect();
        if let Some(missing) = wanted.matched.iter().find(|wanted| !names.is_empty() && !names.contains(wanted)) {
            return Err(io::Error::other(format!("it has no column `{missing}`; its header is: {}", names.join(", "))));
        }
        Ok(Self { file, keys: names.into_iter().map(|name| format!("{}:", serde_json::Value::from(name))).collect() })
    }
}

impl Format for CsvRows {
    fn fill(&mut self, chunk: &mut Chunk) -> io::Result<bool> {
        let mut line = chunk.first_line;
        while chunk.text.len() < CHUNK_BYTES {
            let Some(row) = self.file.next_row()? else { return Ok(false) };
            // Blank lines keep each row on the line that it has in the file.
            chunk.text.extend(std::iter::repeat_n(b'\n', row.line.saturating_sub(line) as usize));
            match row.texts() {
                _ if row.cells.as_slice().len() > MAX_LINE_BYTES => {
                    chunk.malformed.push(MalformedLine::too_long(row.line, &row.to_line()?, 0))
                }
                Ok(texts) => write_object(&mut chunk.text, self.keys.iter().zip(texts))?,
                Err(reason) => chunk.malformed.push(MalformedLine { line: row.line, reason, raw: row.to_line()? }),
            }
            chunk.text.push(b'\n');
            line = line.max(row.line) + 1;
        }
        Ok(true)
    }
}

/// An empty cell is a missing value.
fn write_object<'a>(text: &mut Vec<u8>, cells: impl Iterator<Item = (&'a String, &'a str)>) -> io::Result<()> {
    text.push(b'{');
    for (key, cell) in cells.filter(|(_, cell)| !cell.is_empty()) {
        text.extend(key.as_bytes());
        serde_json::to_writer(&mut *text, cell)?;
        text.push(b',');
    }
    text.pop_if(|last| *last == b',');
    text.push(b'}');
    Ok(())
}

pub(super) type BatchStream = Box<dyn Iterator<Item = io::Result<RecordBatch>> + Send>;

pub(super) fn table_batches(
    engine: &Engine,
    schema: &Schema,
    files: &[StoredFile],
    columns: &[String],
) -> Result<BatchStream> {
    let (mut stream, runtime) = (engine.stream_files(schema, files, columns)?, tokio::runtime::Handle::current());
    Ok(Box::new(
        std::iter::from_fn(move || runtime.block_on(stream.next())).map(|batch| batch.map_err(io::Error::other)),
    ))
}

pub(super) struct Batches {
    batches: BatchStream,
    /// Spark's INT96 columns hold instants, though they name no zone.
    instants: Vec<String>,
}

impl Batches {
    pub(super) fn of_parquet(file: File) -> io::Result<Self> {
        let reader = ParquetRecordBatchReaderBuilder::try_new(file)?;
        let columns = reader.parquet_schema().columns().iter();
        let instants =
            columns.filter(|column| column.physical_type() == PhysicalType::INT96).map(|column| column.path().string());
        Ok(Self {
            instants: instants.collect(),
            batches: Box::new(reader.build()?.map(|batch| batch.map_err(io::Error::other))),
        })
    }

    pub(super) fn of_table(engine: &Engine, schema: &Schema, files: &[StoredFile]) -> Result<Self> {
        let columns: Vec<_> = schema.as_struct().fields().iter().map(|field| field.name.clone()).collect();
        Ok(Self { batches: table_batches(engine, schema, files, &columns)?, instants: Vec::new() })
    }

    fn readable(&self, name: &String, values: &ArrayRef) -> ArrayRef {
        let wanted = match values.data_type() {
            // JSON text is often stored as bytes. Other bytes come out in hexadecimal.
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => DataType::LargeUtf8,
            DataType::Timestamp(unit, None) if self.instants.contains(name) => {
                DataType::Timestamp(*unit, Some("+00:00".into()))
            }
            _ => return Arc::clone(values),
        };
        icebrew_table::cast_strictly(values, &wanted).unwrap_or_else(|_| Arc::clone(values))
    }
}

impl Format for Batches {
    fn fill(&mut self, chunk: &mut Chunk) -> io::Result<bool> {
        while chunk.text.len() < CHUNK_BYTES {
            let Some(batch) = self.batches.next().transpose()? else { return Ok(false) };
            let columns = batch.schema_ref().fields().iter().zip(batch.columns());
            let batch = RecordBatch::try_from_iter(
                columns.map(|(field, values)| (field.name(), self.readable(field.name(), values))),
            );
            let mut writer = arrow::json::LineDelimitedWriter::new(&mut chunk.text);
            batch.and_then(|batch| writer.write(&batch)).map_err(io::Error::other)?;
        }
        Ok(true)
    }
}
