//! The ids that were erased, as hashes in a table of their own.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use icebrew_core::Fingerprint;
use icebrew_table::{HashedIds, Layout, Table, TableName, iceberg_schema};
use itertools::Itertools;

use super::Erased;
use crate::{Project, ProjectError, Result};

pub(crate) fn record_table() -> TableName {
    TableName::new("privacy", "erased")
}

/// Of each row: how its hash is made.
const FORMAT: i32 = 1;

/// The stored rows.
#[derive(Default)]
pub(super) struct Record {
    salt: Fingerprint,
    hashes: BTreeSet<(String, String)>,
}

impl Record {
    pub(super) async fn read(project: &Project) -> Result<Self> {
        let Some(table) = project.warehouse.find(&record_table()).await? else { return Ok(Self::default()) };
        Self::of(project, &table).await
    }

    async fn of(project: &Project, table: &Table) -> Result<Self> {
        let mut record = Self { salt: Fingerprint::of(&table.metadata().uuid().to_string()), ..Self::default() };
        for batch in project.engine().read(table)?.collect().await? {
            if batch.column_by_name("format").is_none_or(|all| **all != Int32Array::from_value(FORMAT, all.len())) {
                return Err(damaged());
            }
            let batch = batch.project(&[batch.schema().index_of("name")?, batch.schema().index_of("hash")?])?;
            let rows = icebrew_table::cells(&batch)?.into_iter();
            record.hashes.extend(rows.filter_map(|cells| cells.into_iter().flatten().collect_tuple()));
        }
        Ok(record)
    }

    /// Stores the hashes of `ids`, each a column's name and a value. Returns all that is then stored.
    pub(super) async fn remember(project: &Project, ids: &[(String, String)]) -> Result<Self> {
        let layout =
            Layout { schema: iceberg_schema(&batch(&[])?.schema())?, partitioning: Vec::new(), sort: Vec::new() };
        let table = project.warehouse.table_for_writing(&record_table(), &layout).await?;
        let mut record = Self::of(project, &table).await?;
        let new = record.add(ids);
        if !new.is_empty() {
            project.warehouse.append(&table, project.engine().session().read_batch(batch(&new)?)?).await?;
        }
        Ok(record)
    }

    /// Returns the rows that are new.
    pub(super) fn add(&mut self, ids: &[(String, String)]) -> Vec<(String, String)> {
        let rows = ids.iter().map(|(name, id)| (name.to_lowercase(), HashedIds::hash(self.salt, id))).collect_vec();
        rows.into_iter().filter(|row| self.hashes.insert(row.clone())).collect()
    }

    pub(super) fn erased(&self) -> Result<Erased> {
        let by_name = self.hashes.iter().map(|(name, hash)| (name, hash.as_str())).into_group_map();
        let ids =
            |(name, hashes): (&String, _)| Ok((name.clone(), HashedIds::new(self.salt, hashes).ok_or_else(damaged)?));
        by_name.into_iter().map(ids).collect::<Result<_>>().map(Erased)
    }
}

fn damaged() -> ProjectError {
    let problem = "a row is damaged, or from a newer icebrew".to_owned();
    ProjectError::InvalidRecord { location: record_table().to_string(), problem }
}

fn batch(rows: &[(String, String)]) -> Result<RecordBatch> {
    let now = TimestampMicrosecondArray::from_value(chrono::Utc::now().timestamp_micros(), rows.len());
    Ok(RecordBatch::try_from_iter([
        ("erased_at", Arc::new(now.with_timezone_utc()) as ArrayRef),
        ("format", Arc::new(Int32Array::from_value(FORMAT, rows.len()))),
        ("name", Arc::new(StringArray::from_iter_values(rows.iter().map(|(name, _)| name)))),
        ("hash", Arc::new(StringArray::from_iter_values(rows.iter().map(|(_, hash)| hash)))),
    ])?)
}
