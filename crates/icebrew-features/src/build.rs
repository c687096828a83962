//! One day of a feature set, from its inputs to staged files.

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Expr, lit};
use datafusion::prelude::DataFrame;
use datafusion::scalar::ScalarValue;
use iceberg::spec::DataFile;
use icebrew_core::Day;
use icebrew_table::{
    Engine, Layout, PartitionField, SortField, StoredFile, TableName, WriteTarget, check_repeatable, column,
    day_literal, iceberg_schema,
};
use itertools::Itertools;

use crate::{DAY, FeatureError, FeatureSetSpec, Input, Inputs, Result, TIMESTAMP, aggregate, field, invalid};

const BAD_KEYS_SHOWN: usize = 5;

impl FeatureSetSpec {
    /// The layout of the set's table. It fails on anything in the definition that cannot run, and reads no rows.
    pub async fn layout(&self, engine: &Engine, inputs: &Inputs) -> Result<Layout> {
        let rows = self.rows(engine, inputs, engine.zone().today()).await?;
        let mut repeatable = Ok(());
        rows.logical_plan().apply_with_subqueries(|plan| {
            repeatable = plan.expressions().iter().try_for_each(check_repeatable);
            Ok(if repeatable.is_ok() { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
        })?;
        repeatable?;
        Ok(Layout {
            schema: iceberg_schema(rows.into_optimized_plan()?.schema().as_arrow())?,
            partitioning: vec![PartitionField::identity(DAY)],
            sort: self.key.iter().map(|name| SortField::ascending(name)).collect(),
        })
    }

    /// The whole set as of the end of `day`: the key, `timestamp`, `day`, then the features.
    pub async fn rows(&self, engine: &Engine, inputs: &Inputs, day: Day) -> Result<DataFrame> {
        self.check()?;
        let input = |name: &TableName| inputs.get(name).ok_or_else(|| FeatureError::NotAnInput(name.clone()));
        let rows = match (&self.sql, &self.windows()[0]) {
            (Some(sql), _) => self.query(engine, sql, &input, day).await?,
            (None, (from, longest)) => aggregate::rows(self, engine, input(from)?, *longest, day)?,
        };
        let schema = rows.schema().as_arrow();
        let names = || schema.fields().iter().map(|field| field.name().as_str());
        if let Some(name) = names().chain([DAY, TIMESTAMP]).duplicates_by(|name| name.to_lowercase()).next() {
            return invalid(format!("two columns are named `{name}`; icebrew adds `{DAY}` and `{TIMESTAMP}` itself"));
        }
        let mut columns =
            self.key.iter().map(|name| field(schema, name).map(|_| column(name))).collect::<Result<Vec<_>>>()?;
        let known_from =
            ScalarValue::TimestampMicrosecond(Some(engine.zone().start_of(day + 1)), Some("+00:00".into()));
        columns.extend([lit(known_from).alias(TIMESTAMP), day_literal(day).alias(DAY)]);
        columns.extend(names().filter(|name| !self.key.iter().any(|key| key == name)).map(column));
        Ok(rows.select(columns)?)
    }

    /// Writes the rows of `day` as files for `target`. If a key is null or repeated, it deletes them and fails.
    pub async fn stage(
        &self,
        engine: &Engine,
        inputs: &Inputs,
        day: Day,
        target: &WriteTarget,
    ) -> Result<Vec<DataFile>> {
        let files = engine.write(target, self.rows(engine, inputs, day).await?).await?;
        // Grouping by the key cannot repeat it.
        if self.sql.is_some()
            && let Err(error) =
                self.check_keys(engine.read_files(target.schema(), files.iter().map(StoredFile::from).collect())?).await
        {
            engine.discard(files.iter().map(DataFile::file_path)).await?;
            return Err(error);
        }
        Ok(files)
    }

    async fn query<'a>(
        &self,
        engine: &Engine,
        sql: &str,
        input: &(impl Fn(&TableName) -> Result<&'a Input> + Sync),
        day: Day,
    ) -> Result<DataFrame> {
        let sql = icebrew_core::fill_day(sql, &day.to_string());
        if let Some(stranger) = engine.tables_in(&sql)?.into_iter().find(|name| !self.inputs.contains_key(name)) {
            return Err(FeatureError::NotAnInput(stranger));
        }
        let mut views = Vec::new();
        for (name, &window) in &self.inputs {
            let input = input(name)?;
            views.push((
                name.clone(),
                input.rows.clone().filter(input.visible(window, day, engine.zone())?)?.into_view(),
            ));
        }
        Ok(engine.query(&sql, views).await?)
    }

    async fn check_keys(&self, rows: DataFrame) -> Result<()> {
        const ROWS: &str = "rows with this key";
        let key: Vec<_> = self.key.iter().map(|name| column(name)).collect();
        let is_bad = key.iter().cloned().map(Expr::is_null).fold(column(ROWS).gt(lit(1)), Expr::or);
        let bad =
            rows.aggregate(key, vec![count(lit(1)).alias(ROWS)])?.filter(is_bad)?.limit(0, Some(BAD_KEYS_SHOWN))?;
        let examples: Vec<String> = bad.collect().await?.iter().map(key_examples).flatten_ok().try_collect()?;
        if examples.is_empty() { Ok(()) } else { Err(FeatureError::BadKeys(examples.join("; "))) }
    }
}

/// The last column is the number of rows.
fn key_examples(batch: &RecordBatch) -> Result<Vec<String>> {
    let options = FormatOptions::new().with_null("null");
    let columns: Vec<_> =
        batch.columns().iter().map(|values| ArrayFormatter::try_new(values, &options)).try_collect()?;
    let (key, rows) = columns.split_at(columns.len() - 1);
    let example = |row| {
        let mut parts = batch
            .schema_ref()
            .fields()
            .iter()
            .zip(key)
            .map(|(field, values)| format!("{} = {}", field.name(), values.value(row)));
        format!("{} (rows: {})", parts.join(", "), rows[0].value(row))
    };
    Ok((0..batch.num_rows()).map(example).collect())
}
