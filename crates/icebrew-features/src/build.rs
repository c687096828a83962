//! Days of a computed feature set, from its inputs to staged files.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::lit;
use datafusion::prelude::DataFrame;
use datafusion::scalar::ScalarValue;
use futures::StreamExt;
use iceberg::spec::DataFile;
use icebrew_core::Slot;
use icebrew_table::{Engine, Layout, SortedWriter, Table, TableName, WriteTarget, check_repeatable, column};
use itertools::Itertools;

use crate::keys::check_keys;
use crate::ready_made::Query;
use crate::windows::Windows;
use crate::{DAY, FeatureError, FeatureSetSpec, Input, Inputs, Result, TIMESTAMP, field, in_parallel, invalid};

/// A day's files, or why it has none. One cause may fail several days.
pub type StagedDay = (Slot, Result<Vec<DataFile>, Arc<FeatureError>>);

impl FeatureSetSpec {
    /// The layout of the set's table. It fails on anything in the definition that cannot run, and reads no rows.
    pub async fn layout(&self, engine: &Engine, inputs: &Inputs) -> Result<Layout> {
        let day = engine.zone().current(self.every);
        let rows = match self.aggregates(engine, inputs)? {
            Some(windows) => engine.session().read_batch(windows.no_rows()?)?,
            None if self.python.is_some() => {
                self.visible_inputs(engine, inputs, day)?;
                engine.session().read_batch(RecordBatch::new_empty(self.declared_schema()?))?
            }
            None => self.query(engine, inputs, day).await?,
        };
        let (rows, mut repeatable) = (self.complete(engine, rows, day)?, Ok(()));
        rows.logical_plan().apply_with_subqueries(|plan| {
            repeatable = plan.expressions().iter().try_for_each(check_repeatable);
            Ok(if repeatable.is_ok() { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
        })?;
        repeatable?;
        self.table_layout(rows.into_optimized_plan()?.schema().as_arrow())
    }

    /// The whole set as of the end of `day`: the key, `timestamp`, `day`, then the features.
    pub async fn rows(&self, engine: &Engine, inputs: &Inputs, day: Slot) -> Result<DataFrame> {
        let day = self.every.last_in(day);
        let rows = match self.aggregates(engine, inputs)? {
            Some(windows) => engine.session().read_batches(windows.rows_of(day).await?)?,
            None if let Some(function) = &self.python => {
                function.call(engine, self.visible_inputs(engine, inputs, day)?, day, self.declared_schema()?).await?
            }
            None => self.query(engine, inputs, day).await?,
        };
        self.complete(engine, rows, day)
    }

    /// Writes the rows of `days` as files of `table`, and calls `on_day` as it gets on. Nothing is committed.
    pub async fn stage(
        &self,
        engine: &Engine,
        inputs: &Inputs,
        days: &[Slot],
        table: &Table,
        on_day: &(dyn Fn() + Sync),
    ) -> Result<Vec<StagedDay>> {
        if let Some(windows) = self.aggregates(engine, inputs)? {
            return windows.stage(days, table, on_day).await;
        }
        let (target, at_once) = (WriteTarget::data(table)?, engine.queries_at_once(engine.lanes()).await?);
        // A query uses every core while it runs, and none while it is planned or its files are synced.
        let job = |&day: &Slot| {
            let (set, engine, inputs, target) = (self.clone(), engine.clone(), inputs.clone(), target.clone());
            async move { set.stage_query(&engine, &inputs, day, &target).await }
        };
        let staged: Vec<_> = in_parallel(days.iter().map(job).collect(), at_once).inspect(|_| on_day()).collect().await;
        Ok(days.iter().copied().zip(staged.into_iter().map(|files| files.map_err(Arc::new))).collect())
    }

    /// If a key is null or repeated, it deletes the files and fails.
    async fn stage_query(
        &self,
        engine: &Engine,
        inputs: &Inputs,
        day: Slot,
        target: &WriteTarget,
    ) -> Result<Vec<DataFile>> {
        let files = engine.write(target, self.rows(engine, inputs, day).await?).await?;
        let checked = check_keys(engine, target.schema(), &files, &self.key).await;
        if checked.is_err() {
            engine.discard(files.iter().map(DataFile::file_path).collect_vec()).await?;
        }
        checked.map(|()| files)
    }

    fn aggregates(&self, engine: &Engine, inputs: &Inputs) -> Result<Option<Arc<Windows>>> {
        self.check()?;
        self.from.as_ref().map(|from| Windows::compile(self, engine, input(inputs, from)?).map(Arc::new)).transpose()
    }

    pub(crate) async fn write_aggregates(
        &self,
        engine: &Engine,
        target: &WriteTarget,
        day: Slot,
        rows: RecordBatch,
    ) -> Result<Vec<DataFile>> {
        if !self.derived.is_empty() {
            return Ok(engine.write(target, self.complete(engine, engine.session().read_batch(rows)?, day)?).await?);
        }
        // Planning a query would take longer than most days do.
        let mut columns = rows
            .schema_ref()
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .zip(rows.columns().iter().cloned())
            .collect_vec();
        for (name, value) in time_columns(engine, day) {
            columns.push((name, value.to_array_of_size(rows.num_rows())?));
        }
        let mut writer = SortedWriter::new(engine, target)?;
        writer.write(&RecordBatch::try_from_iter(columns)?).await?;
        Ok(writer.finish().await?)
    }

    /// Adds the derived columns, `timestamp` and `day`.
    fn complete(&self, engine: &Engine, rows: DataFrame, day: Slot) -> Result<DataFrame> {
        let schema = rows.schema().as_arrow().clone();
        let names =
            || schema.fields().iter().map(|field| field.name().as_str()).chain(self.derived.keys().map(String::as_str));
        if let Some(name) = names().chain([DAY, TIMESTAMP]).duplicates_by(|name| name.to_lowercase()).next() {
            return invalid(format!("two columns are named `{name}`; icebrew adds `{DAY}` and `{TIMESTAMP}` itself"));
        }
        let key = self.key.iter().map(|name| field(&schema, name).map(|field| column(field.name()).alias(name)));
        let mut columns: Vec<_> = key.try_collect()?;
        columns.extend(time_columns(engine, day).map(|(name, value)| lit(value).alias(name)));
        let features = names()
            .take(schema.fields().len())
            .filter(|name| !self.key.iter().any(|key| key.eq_ignore_ascii_case(name)));
        let mut rows = rows.select(columns.into_iter().chain(features.map(column)).collect_vec())?;
        for (name, sql) in &self.derived {
            let value = engine.parse_expression(sql, rows.schema().as_arrow());
            rows =
                rows.with_column(name, value.or_else(|error| invalid(format!("derived column `{name}`: {error}")))?)?;
        }
        Ok(rows)
    }

    /// Its own, or that of a ready-made set.
    pub(crate) fn sql_for(&self, engine: &Engine, inputs: &Inputs, slot: Slot) -> Result<Option<String>> {
        match self.ready_made().next() {
            Some(made) => made.sql(&Query { key: &self.key, inputs, slot, zone: engine.zone() }).map(Some),
            None => Ok(self.sql.as_ref().map(|sql| slot.fill(sql))),
        }
    }

    async fn query(&self, engine: &Engine, inputs: &Inputs, day: Slot) -> Result<DataFrame> {
        let Some(sql) = self.sql_for(engine, inputs, day)? else {
            return invalid("it has no `sql` or `aggregate` to compute its rows from");
        };
        let is_input = |name: &TableName| self.windows().iter().any(|(input, _)| input == name);
        if let Some(stranger) = engine.tables_in(&sql)?.into_iter().find(|name| !is_input(name)) {
            return Err(FeatureError::NotAnInput(stranger));
        }
        let views = self.visible_inputs(engine, inputs, day)?.into_iter().map(|(name, rows)| (name, rows.into_view()));
        Ok(engine.query(&sql, views.collect()).await?)
    }

    fn visible_inputs(&self, engine: &Engine, inputs: &Inputs, day: Slot) -> Result<Vec<(TableName, DataFrame)>> {
        let visible = |(name, window): (TableName, _)| {
            input(inputs, &name)?.visible(window, day, engine.zone()).map(|rows| (name, rows))
        };
        self.windows().into_iter().map(visible).collect()
    }
}

fn input<'a>(inputs: &'a Inputs, name: &TableName) -> Result<&'a Input> {
    inputs.get(name).ok_or_else(|| FeatureError::NotAnInput(name.clone()))
}

fn time_columns(engine: &Engine, day: Slot) -> [(&'static str, ScalarValue); 2] {
    let known_from = ScalarValue::TimestampMicrosecond(Some(engine.zone().end_of(day)), Some("+00:00".into()));
    [(TIMESTAMP, known_from), (DAY, ScalarValue::Date32(Some(day.day().epoch_days())))]
}
