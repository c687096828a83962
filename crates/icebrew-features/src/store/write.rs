//! Stores rows that were computed elsewhere.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use iceberg::spec::DataFile;
use icebrew_core::Day;
use icebrew_table::{Engine, SortedWriter, Table, TableName, Upsert, WriteTarget, column, day_literal, timestamp_type};
use itertools::Itertools;
use serde::Serialize;

use super::{FeatureSet, FeatureStore, instants, set_table};
use crate::keys::check_keys;
use crate::{DAY, FeatureSetSpec, Result, TIMESTAMP, field, invalid, unusable};

#[derive(Clone, Debug, Serialize)]
pub struct WriteReport {
    pub set: String,
    pub rows: u64,
    /// Of those, the ones whose key and timestamp were already stored.
    pub replaced: u64,
    pub snapshot_id: Option<i64>,
}

/// Rows whose keys are checked, and which no reader sees yet.
pub struct StagedWrite {
    engine: Engine,
    spec: FeatureSetSpec,
    table: Table,
    upsert: Upsert,
    days: BTreeSet<Day>,
}

impl FeatureStore {
    /// Stores `rows` as the set `name`, which ends in its version. A row with a stored key and timestamp replaces that one.
    ///
    /// `spec` gives the key and any settings. The rows are timed by their `timestamp` column, or else by `timestamp`,
    /// in microseconds after the epoch.
    pub async fn write(
        &self,
        name: &str,
        rows: DataFrame,
        spec: &FeatureSetSpec,
        timestamp: Option<i64>,
    ) -> Result<WriteReport> {
        self.stage(name, rows, spec, timestamp).await?.commit().await
    }

    /// The first half of [`FeatureStore::write`], for a caller that checks the rows.
    pub async fn stage(
        &self,
        name: &str,
        rows: DataFrame,
        spec: &FeatureSetSpec,
        timestamp: Option<i64>,
    ) -> Result<StagedWrite> {
        let name = set_table(name)?;
        let stored = match self.warehouse.find(&name).await? {
            Some(_) => Some(FeatureSet::of(self.warehouse.table_to_change(&name).await?, None)?),
            None => None,
        };
        let spec = self.spec_for(&name, spec, stored.as_ref(), rows.schema().as_arrow())?;
        let columns = stored_columns(rows.schema().as_arrow(), &spec.key, timestamp.is_some())?;
        let table = match stored {
            Some(set) => {
                check_same_columns(&set, &columns).and_then(|()| Ok(set.table.with_properties(spec.properties())?))?
            }
            None if let Some(empty) = columns.fields().iter().find(|field| field.data_type().is_null()) => {
                return unusable(format!(
                    "column `{}` has no values, so its type is unknown; give it one, or use Parquet",
                    empty.name()
                ));
            }
            None => self.warehouse.draft(&name, &spec.table_layout(&columns)?, spec.properties()).await?,
        };
        spec.docs.keys().try_for_each(|name| field(&columns, name).map(drop))?;
        let (engine, mut days, mut rows_before) = (self.engine(), BTreeSet::new(), 0);
        let (mut writer, mut batches) =
            (SortedWriter::new(engine, &WriteTarget::data(&table)?)?, rows.execute_stream().await?);
        while let Some(batch) = batches.try_next().await? {
            let times = match timestamp {
                Some(constant) => TimestampMicrosecondArray::from_value(constant, batch.num_rows())
                    .with_data_type(timestamp_type(engine.zone())),
                None => instants(TIMESTAMP, &given_column(&batch, TIMESTAMP)?, engine.zone(), rows_before)?,
            };
            writer.write(&timed(engine, &table, &batch, times, &mut days)?).await?;
            rows_before += batch.num_rows();
        }
        let key = [&spec.key[..], &[TIMESTAMP.to_owned()]].concat();
        let within = column(DAY).in_list(days.iter().copied().map(day_literal).collect(), false);
        let upsert = Upsert { files: writer.finish().await?, key, within };
        let staged = StagedWrite { engine: engine.clone(), spec, table, upsert, days };
        match check_keys(engine, staged.table.schema(), &staged.upsert.files, &staged.upsert.key).await {
            Ok(()) => Ok(staged),
            Err(error) => staged.discard().await.and(Err(error)),
        }
    }

    /// `given`, completed from the declaration and the stored set, which it must not contradict.
    fn spec_for(
        &self,
        name: &TableName,
        given: &FeatureSetSpec,
        stored: Option<&FeatureSet>,
        columns: &Schema,
    ) -> Result<FeatureSetSpec> {
        let declared = self.declared.get(&name.table).cloned().unwrap_or_default();
        if !given.is_written() || !declared.is_written() || stored.is_some_and(FeatureSet::is_computed) {
            return invalid(format!("`{name}` is computed from its definition, so it cannot be written to"));
        }
        let mut keys = [stored.map(|set| &set.key), Some(&declared.key), Some(&given.key)]
            .into_iter()
            .flatten()
            .filter(|key| !key.is_empty());
        let Some(key) = keys.next() else { return invalid(format!("`{name}` is new, so it needs a key")) };
        let sorted = |key: &[String]| key.iter().map(|name| name.to_lowercase()).sorted().collect_vec();
        if let Some(other) = keys.find(|other| sorted(other) != sorted(key)) {
            return invalid(format!(
                "the key of `{name}` is {}, not {}; another key needs a new version",
                key.join(", "),
                other.join(", ")
            ));
        } else if key.iter().any(|name| name.eq_ignore_ascii_case(TIMESTAMP) || name.eq_ignore_ascii_case(DAY)) {
            return invalid(format!("leave `{TIMESTAMP}` and `{DAY}` out of the key: a key has one row per timestamp"));
        }
        let spelled: Vec<_> =
            key.iter().map(|name| field(columns, name).map(|field| field.name().clone())).try_collect()?;
        let spec = FeatureSetSpec {
            key: stored.map_or(spelled, |set| set.key.clone()),
            ttl: declared.ttl.or(given.ttl),
            delay: declared.delay.or(given.delay),
            compression: given.compression.or(declared.compression).or(self.compression.filter(|_| stored.is_none())),
            description: declared.description.or(given.description.clone()),
            owner: declared.owner.or(given.owner.clone()),
            docs: given.docs.clone().into_iter().chain(declared.docs).collect(),
            ..FeatureSetSpec::default()
        };
        spec.check().map(|()| spec)
    }
}

/// The key, `timestamp`, `day`, then the features.
fn stored_columns(given: &Schema, key: &[String], has_constant_time: bool) -> Result<Schema> {
    if let Some(twice) = given.fields().iter().duplicates_by(|field| field.name().to_lowercase()).next() {
        return unusable(format!("two columns are named `{}`", twice.name()));
    }
    match (field(given, TIMESTAMP).is_ok(), has_constant_time) {
        (true, true) => invalid(format!("the rows have a `{TIMESTAMP}` column, so they take no other timestamp")),
        (false, false) => invalid(format!(
            "the rows have no `{TIMESTAMP}` column; add one, or give all rows one time with --timestamp"
        )),
        _ => Ok(()),
    }?;
    // pandas turns whole numbers into floats. A key with a fraction is refused as it is written.
    let as_key = |field: &Field| {
        if field.data_type().is_floating() { field.clone().with_data_type(DataType::Int64) } else { field.clone() }
    };
    let mut fields: Vec<_> = key.iter().map(|name| field(given, name).map(as_key)).try_collect()?;
    fields.extend([
        Field::new(TIMESTAMP, timestamp_type(Default::default()), true),
        Field::new(DAY, DataType::Date32, true),
    ]);
    let is_feature = |field: &&Arc<Field>| fields.iter().all(|other| !other.name().eq_ignore_ascii_case(field.name()));
    let features = given.fields().iter().filter(is_feature).map(|field| Field::clone(field)).collect_vec();
    if features.is_empty() {
        return unusable("the rows have no column beside the key and the timestamp");
    }
    Ok(Schema::new([fields, features].concat()))
}

fn check_same_columns(set: &FeatureSet, given: &Schema) -> Result<()> {
    let stored = set.table.schema().as_struct().fields();
    let lacking =
        stored.iter().filter(|own| field(given, &own.name).is_err()).map(|own| format!("`{}` is missing", own.name));
    let is_new = |name: &&String| stored.iter().all(|own| !own.name.eq_ignore_ascii_case(name));
    let differences = lacking
        .chain(given.fields().iter().map(|field| field.name()).filter(is_new).map(|name| format!("`{name}` is new")))
        .join(", ");
    match differences.is_empty() {
        true => Ok(()),
        false => unusable(format!(
            "the columns differ from those of `{}`: {differences}. A version means one thing, so write a new one",
            set.name()
        )),
    }
}

fn given_column(rows: &RecordBatch, name: &str) -> Result<ArrayRef> {
    Ok(Arc::clone(&rows[field(rows.schema_ref(), name)?.name().as_str()]))
}

/// `rows` with the table's names, and with `timestamp` and `day`. Their days are added to `days`.
fn timed(
    engine: &Engine,
    table: &Table,
    rows: &RecordBatch,
    times: TimestampMicrosecondArray,
    days: &mut BTreeSet<Day>,
) -> Result<RecordBatch> {
    let mut day_of = engine.zone().day_finder();
    let own_days: Date32Array = times.iter().map(|time| Some(day_of(time?).epoch_days())).collect();
    days.extend(own_days.iter().flatten().dedup().map(Day::from_epoch_days));
    let (times, own_days): (ArrayRef, ArrayRef) = (Arc::new(times), Arc::new(own_days));
    // Rows that were read from a written set have it already.
    if given_column(rows, DAY)
        .is_ok_and(|given| !arrow::compute::cast(&given, &DataType::Date32).is_ok_and(|given| *given == *own_days))
    {
        return unusable(format!(
            "`{DAY}` must be the day of each row's timestamp, and icebrew adds it itself; drop or rename that column"
        ));
    }
    let column = |name: &String| match name.as_str() {
        TIMESTAMP => Ok(Arc::clone(&times)),
        DAY => Ok(Arc::clone(&own_days)),
        name => given_column(rows, name),
    };
    let columns: Vec<_> = table
        .schema()
        .as_struct()
        .fields()
        .iter()
        .map(|field| column(&field.name).map(|values| (&field.name, values)))
        .try_collect()?;
    Ok(RecordBatch::try_from_iter(columns)?)
}

impl StagedWrite {
    pub fn table(&self) -> &TableName {
        self.table.name()
    }

    /// The days that get rows.
    pub fn days(&self) -> &BTreeSet<Day> {
        &self.days
    }

    /// The rows of one of those days, as they will be after the commit.
    pub fn rows_after(&self, day: Day) -> Result<DataFrame> {
        Ok(self.upsert.rows_after(&self.engine, &self.table)?.filter(column(DAY).eq(day_literal(day)))?)
    }

    pub async fn commit(self) -> Result<WriteReport> {
        let (table, replaced) = self
            .upsert
            .commit(&self.engine, &self.table, |change| self.spec.recorded(change, self.engine.zone(), []))
            .await?;
        self.spec.store_settings(&table).await?;
        Ok(WriteReport {
            set: table.name().table.clone(),
            rows: self.upsert.files.iter().map(DataFile::record_count).sum(),
            replaced,
            snapshot_id: table.snapshot().map(|snapshot| snapshot.snapshot_id()),
        })
    }

    pub async fn discard(self) -> Result<()> {
        Ok(self.engine.discard(self.upsert.files.iter().map(DataFile::file_path).collect_vec()).await?)
    }
}
