//! Reads tables with the `iceberg` and `parquet` crates alone, as another engine would.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use iceberg::spec::{DataContentType, Manifest, ManifestList, TableMetadata};
use icebrew::table::{Warehouse, cells};
use itertools::Itertools;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

/// By table, its rows in order, each as its cells by column. A table with no rows is left out.
pub(crate) type Tables = BTreeMap<String, Vec<Row>>;
pub(crate) type Row = BTreeMap<String, String>;

/// What differs from run to run.
const UNREPEATABLE: [&str; 2] = ["quality.results", "privacy.erased"];

pub(crate) async fn read_all(warehouse: &Warehouse) -> Result<Tables> {
    let mut tables = Tables::new();
    for name in warehouse.tables().await? {
        let version = warehouse.catalog().load(&name).await?.context("a listed table is gone")?;
        let rows = read(warehouse, &version.metadata).await.with_context(|| format!("`{name}` cannot be read"))?;
        tables.insert(name.to_string(), rows);
    }
    tables.retain(|name, rows| !rows.is_empty() && !UNREPEATABLE.contains(&name.as_str()));
    Ok(tables)
}

async fn read(warehouse: &Warehouse, table: &TableMetadata) -> Result<Vec<Row>> {
    let (storage, mut rows) = (warehouse.engine().storage(), Vec::new());
    let Some(snapshot) = table.current_snapshot() else { return Ok(rows) };
    let list =
        ManifestList::parse_with_version(&storage.read(snapshot.manifest_list()).await?, table.format_version())?;
    for manifest in list.entries() {
        for entry in Manifest::parse_avro(&storage.read(&manifest.manifest_path).await?)?
            .entries()
            .iter()
            .filter(|entry| entry.is_alive())
        {
            let (content, before) = (storage.read(entry.file_path()).await?, rows.len());
            ensure!(entry.content_type() == DataContentType::Data, "these jobs write no deletes");
            for batch in ParquetRecordBatchReaderBuilder::try_new(content)?.build()? {
                let batch: arrow::array::RecordBatch = batch?;
                let names = batch.schema_ref().fields().iter().map(|field| field.name().clone()).collect_vec();
                let row = |cells: Vec<Option<String>>| {
                    names.iter().cloned().zip(cells.into_iter().map(Option::unwrap_or_default)).collect()
                };
                rows.extend(cells(&batch)?.into_iter().map(row));
            }
            ensure!((rows.len() - before) as u64 == entry.record_count(), "a manifest has a wrong count");
        }
    }
    rows.sort();
    Ok(rows)
}

/// The first difference, as an error.
pub(crate) fn compare(found: &Tables, expected: &Tables) -> Result<()> {
    for name in found.keys().chain(expected.keys()) {
        let [found, expected] = [found, expected].map(|tables| tables.get(name).map_or(&[][..], Vec::as_slice));
        let first = found.iter().zip_longest(expected).find(|pair| pair.as_ref().both().is_none_or(|(a, b)| a != b));
        ensure!(
            first.is_none(),
            "`{name}` has {} rows for {}, and first differs in {first:?}",
            found.len(),
            expected.len()
        );
    }
    Ok(())
}
