//! A user's Parquet, CSV or JSON Lines file as rows to query.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::{RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter};
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::DataFrame;
use futures::StreamExt;
use icebrew_core::Zone;
use icebrew_io::{Glob, local_path};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};

use crate::shared_file::SharedFile;
use crate::{CsvFile, Engine, Fallible, Result, TableError, csv_columns, decode_text, external, json_columns};

#[derive(Clone, Debug)]
enum Format {
    Parquet(ArrowReaderMetadata),
    Csv,
    Json,
}

impl Engine {
    /// Reads the files that `pattern` matches as one table, with columns matched by name.
    pub(crate) async fn read_local_files(&self, folder: &Path, pattern: &str) -> Result<DataFrame> {
        let literal = folder.join(pattern).exists().then(|| Glob::escape(pattern));
        let found = self.storage().find(&Glob::new(folder, literal.as_deref().unwrap_or(pattern))?).await?;
        let paths: Vec<_> =
            found.iter().map(|file| Path::new(local_path(&file.location).unwrap_or(&file.location))).collect();
        self.read_paths(&paths, pattern).await
    }

    /// Reads files, at paths or URLs, as one table. Errors call them `name`.
    pub async fn read_paths(&self, paths: &[&Path], name: &str) -> Result<DataFrame> {
        let invalid = |problem: &str| TableError::InvalidFile { file: name.to_owned(), problem: problem.to_owned() };
        if !paths.is_empty()
            && paths.iter().all(|path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("parquet")))
        {
            return self.read_parquet_files(paths).await.map_err(|error| invalid(&error.to_string()));
        }
        let mut all: Option<DataFrame> = None;
        for path in paths {
            let rows = self.read_local_file(path).await?;
            all = Some(if let Some(before) = all { before.union_by_name(rows)? } else { rows });
        }
        all.ok_or_else(|| invalid("there is no such file"))
    }

    /// Unlike [`Engine::read_local_file`], it reads only the columns that a query needs, on all cores.
    async fn read_parquet_files(&self, paths: &[&Path]) -> Result<DataFrame> {
        let (session, mut urls, mut schemas) = (self.session(), Vec::new(), Vec::new());
        let options = ListingOptions::new(Arc::new(ParquetFormat::new()))
            .with_file_extension("")
            .with_session_config_options(self.state().config());
        for path in paths {
            let (store, path) = match path.to_string_lossy() {
                local if path.is_absolute() => (ObjectStoreUrl::local_filesystem(), local.into_owned()),
                remote => (Self::store_url()?, self.storage().object_path(&remote)?.to_string()),
            };
            let mut url = ListingTableUrl::parse(store)?.get_url().clone();
            url.set_path(&path.replace('%', "%25"));
            let url = ListingTableUrl::try_new(url, None)?;
            let fields = options.infer_schema(self.state(), &url).await?.fields().clone();
            // A column that one file lacks is null there.
            schemas.push(Schema::new(
                fields
                    .iter()
                    .map(|field| Field::new(field.name(), field.data_type().clone(), true))
                    .collect::<Vec<_>>(),
            ));
            urls.push(url);
        }
        let config = ListingTableConfig::new_with_multi_paths(urls).with_listing_options(options);
        Ok(session
            .read_table(Arc::new(ListingTable::try_new(config.with_schema(Schema::try_merge(schemas)?.into()))?))?)
    }

    /// Reads a file, at a path or a URL, by its extension. Text formats take their column types from all of their rows.
    pub async fn read_local_file(&self, path: &Path) -> Result<DataFrame> {
        let (name, path, zone) = (path.display().to_string(), path.to_owned(), self.zone());
        let file = self.storage().on_disk(&name).await?;
        let file = tokio::task::spawn_blocking(move || LocalFile::open(&path, file, zone)).await?;
        let file = file.map_err(|problem| TableError::InvalidFile { file: name, problem: problem.to_string() })?;
        let table = StreamingTable::try_new(Arc::clone(&file.schema), vec![Arc::new(file)])?;
        Ok(self.session().read_table(Arc::new(table))?)
    }
}

#[derive(Clone, Debug)]
struct LocalFile {
    name: String,
    format: Format,
    schema: SchemaRef,
    /// The file, or for text a temporary copy in the one dialect that Arrow reads.
    content: SharedFile,
}

impl LocalFile {
    fn open(path: &Path, file: File, zone: Zone) -> Fallible<Self> {
        let format = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "parquet" => Format::Parquet(ArrowReaderMetadata::load(&file, Default::default())?),
            "csv" | "tsv" => Format::Csv,
            "jsonl" | "ndjson" | "json" => Format::Json,
            _ => return Err("its name must end in .parquet, .csv, .tsv or .jsonl".into()),
        };
        let (schema, content) = match &format {
            Format::Parquet(footer) => (footer.schema().as_ref().clone(), file),
            Format::Csv => csv_columns::typed(CsvFile::new(decode_text(file))?, zone)?,
            Format::Json => json_columns::typed(file)?,
        };
        if schema.fields().is_empty() {
            return Err("it is empty".into());
        }
        Ok(Self {
            name: path.display().to_string(),
            format,
            schema: Arc::new(schema),
            content: SharedFile::new(content)?,
        })
    }

    /// Hands each batch of one part to `take` until that returns false. A part is a row group, or all of a text.
    fn scan(&self, part: usize, mut take: impl FnMut(RecordBatch) -> bool) -> Fallible<()> {
        let (file, schema) = (self.content.clone(), Arc::clone(&self.schema));
        let batches: Box<dyn RecordBatchReader> = match &self.format {
            Format::Parquet(footer) => {
                let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer.clone());
                Box::new(reader.with_row_groups(vec![part]).with_batch_size(8192).build()?)
            }
            Format::Csv => Box::new(arrow::csv::ReaderBuilder::new(schema).with_header(true).build(file)?),
            Format::Json => Box::new(
                arrow::json::ReaderBuilder::new(schema).with_coerce_primitive(true).build(BufReader::new(file))?,
            ),
        };
        for batch in batches {
            if !take(batch?.with_schema(Arc::clone(&self.schema))?) {
                break;
            }
        }
        Ok(())
    }
}

impl PartitionStream for LocalFile {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// A few parts are read side by side, and come out in order.
    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        const PARTS_AT_ONCE: usize = 4;
        const BATCHES_AHEAD: usize = 16;
        let parts = if let Format::Parquet(footer) = &self.format { footer.metadata().num_row_groups() } else { 1 };
        let file = self.clone();
        let start = move |part| {
            let mut stream = RecordBatchReceiverStreamBuilder::new(Arc::clone(&file.schema), BATCHES_AHEAD);
            let (file, batches) = (file.clone(), stream.tx());
            stream.spawn_blocking(move || {
                let scanned = file.scan(part, |batch| batches.blocking_send(Ok(batch)).is_ok());
                scanned.map_err(|problem| {
                    external(TableError::InvalidFile { file: file.name, problem: problem.to_string() })
                })
            });
            std::future::ready(stream.build())
        };
        let batches = futures::stream::iter(0..parts).map(start).buffered(PARTS_AT_ONCE).flatten();
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}
