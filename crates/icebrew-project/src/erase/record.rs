//! The ids that were erased, as hashes in a table of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int32Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::DataType;
use datafusion::dataframe::DataFrame;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use icebrew_actions::{ActionDefinition, Identifier, LineProbe};
use icebrew_core::Fingerprint;
use icebrew_table::{HashedIds, Layout, TableName, column, iceberg_schema};
use itertools::Itertools;

use super::Cleaner;
use crate::{Project, ProjectError, Result};

pub(crate) fn record_table() -> TableName {
    TableName::new("privacy", "erased")
}

/// Of each row: how its hash is made.
const FORMAT: i32 = 1;

/// By the name of a column, in lower case.
#[derive(Clone, Debug, Default)]
pub(crate) struct Erased(pub(super) BTreeMap<String, HashedIds>);

/// The stored rows.
#[derive(Default)]
pub(super) struct Record {
    salt: Fingerprint,
    hashes: BTreeSet<(String, String)>,
}

impl Record {
    pub(super) async fn read(project: &Project) -> Result<Self> {
        let Some(table) = project.warehouse.find(&record_table()).await? else { return Ok(Self::default()) };
        let mut record = Self { salt: Fingerprint::of(&table.metadata().uuid().to_string()), ..Self::default() };
        for batch in project.engine().read(&table)?.collect().await? {
            if batch.column_by_name("format").is_none_or(|all| **all != Int32Array::from_value(FORMAT, all.len())) {
                return Err(damaged());
            }
            let batch = batch.project(&[batch.schema().index_of("name")?, batch.schema().index_of("hash")?])?;
            let rows = icebrew_table::cells(&batch)?.into_iter();
            record.hashes.extend(rows.filter_map(|cells| cells.into_iter().flatten().collect_tuple()));
        }
        Ok(record)
    }

    /// Stores the hashes of `ids`, each a column's name and a value.
    pub(super) async fn remember(project: &Project, ids: &[(String, String)]) -> Result<()> {
        let layout =
            Layout { schema: iceberg_schema(&batch(&[])?.schema())?, partitioning: Vec::new(), sort: Vec::new() };
        let table = project.warehouse.table_for_writing(&record_table(), &layout).await?;
        let new = Self::read(project).await?.add(ids);
        if !new.is_empty() {
            project.warehouse.append(&table, project.engine().session().read_batch(batch(&new)?)?).await?;
        }
        Ok(())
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

impl Project {
    /// Retired ones too, as far as their parsers are still there.
    pub(super) fn action_definitions(&self) -> impl Iterator<Item = (&str, ActionDefinition)> {
        self.registry
            .action_names()
            .filter_map(|name| Some((name, self.registry.definition(name, self.file.timezone).ok()?)))
    }
}

impl Erased {
    pub(crate) async fn load(project: &Project) -> Result<Self> {
        Record::read(project).await?.erased()
    }

    /// With the attributes that the source's actions read under each name.
    pub(crate) fn of_source(&self, project: &Project, source: &str) -> Vec<Identifier> {
        let identifier = |(name, ids): (&String, &HashedIds)| {
            let columns = project
                .action_definitions()
                .filter(|(_, action)| action.source == source)
                .flat_map(|(_, action)| action.columns);
            let attributes =
                columns.filter(|(column, _)| column.eq_ignore_ascii_case(name)).map(|(_, attribute)| attribute);
            Identifier {
                name: name.clone(),
                attributes: attributes.unique_by(Fingerprint::of).collect(),
                ids: ids.clone(),
            }
        };
        self.0.iter().map(identifier).collect()
    }

    pub(crate) fn probe(&self, project: &Project, source: &str) -> Result<LineProbe> {
        Ok(LineProbe::new(&self.of_source(project, source), project.engine(), &project.registry)?)
    }

    /// It removes the rows in which a column of an id's name has that id.
    pub(crate) fn rows_by_name(&self) -> Cleaner {
        Cleaner::Rows { removing: self.0.clone().into_iter().collect(), blanking: Vec::new() }
    }

    /// What [`Erased::rows_by_name`] does, for a query.
    pub(crate) fn filter(&self, mut rows: DataFrame) -> Result<DataFrame> {
        for field in rows.schema().fields().clone().iter() {
            let Some(ids) = self.0.get(&field.name().to_lowercase()).cloned() else { continue };
            let is_kept = move |values: &[ColumnarValue]| {
                let erased =
                    ids.rows_in(&values[0].to_array(1)?).map_err(|error| DataFusionError::External(error.into()))?;
                Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(!&erased))))
            };
            let types = vec![field.data_type().clone()];
            let is_kept =
                create_udf("is_not_erased", types, DataType::Boolean, Volatility::Volatile, Arc::new(is_kept));
            rows = rows.filter(is_kept.call(vec![column(field.name())]))?;
        }
        Ok(rows)
    }

    pub(super) fn is_mentioned_in(&self, text: &str) -> bool {
        self.0.values().any(|ids| ids.is_mentioned_in(text, 1))
    }
}
