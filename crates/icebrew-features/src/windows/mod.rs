//! Declared window aggregates.
//!
//! Each arrival day of the input is reduced once, to partial aggregates per key and event day, which are stored. A
//! run sorts those of its windows by key once, and then each day is a pass over neighbouring rows, with no hashing.

mod groups;
mod items;
mod measure;
mod partials;
mod remote;
mod sweep;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::logical_expr::{cast, lit, when};
use futures::StreamExt;
use iceberg::spec::DataFile;
use icebrew_core::{ARRIVAL_DAY, ARRIVED_BY, Day, Every, Fingerprint, Slot};
use icebrew_metadata::RECORDS_FOLDER;
use icebrew_table::{
    Engine, RowExpression, Table, WriteTarget, check_repeatable, column, day_literal, storable_type, timestamp_type,
};
use indexmap::IndexSet;
use itertools::Itertools;

use self::measure::Measure;
pub use self::partials::PARTIALS_FOLDER;
use self::partials::{Part, Partials};
pub(crate) use self::remote::WindowTask;
use self::sweep::Sweep;
use crate::{
    DAY, FeatureSetSpec, Input, Op, Result, StagedDay, TIMESTAMP, Timeline, Window, field, in_parallel, invalid,
};

/// What says when an input's rows became known: a day, or for shorter intervals an instant at which one ends.
fn arrival_column(timeline: &Timeline, every: Every) -> &'static str {
    match (timeline, every.is_daily()) {
        (Timeline::Events { .. }, true) => ARRIVAL_DAY,
        (Timeline::Events { .. }, false) => ARRIVED_BY,
        (_, true) => DAY,
        (_, false) => TIMESTAMP,
    }
}

/// A set's aggregates, compiled for its input.
pub(crate) struct Windows {
    engine: Engine,
    set: FeatureSetSpec,
    input: Input,
    key: Vec<String>,
    /// The number of different `by` columns.
    buckets: usize,
    measures: Vec<Measure>,
    longest: Window,
    /// The input's columns that are needed.
    read: SchemaRef,
    /// From those: a row's key, buckets, time and arrival day, then a value per measure.
    selected: Vec<RowExpression>,
    /// Stands for all that decides the partial aggregates of some rows.
    definition: Fingerprint,
}

impl Windows {
    pub(crate) fn compile(spec: &FeatureSetSpec, engine: &Engine, input: &Input) -> Result<Self> {
        let schema = input.rows.schema().as_arrow();
        let plain = |name: &str| {
            let field = field(schema, name)?;
            Ok::<_, crate::FeatureError>((
                cast(column(field.name()), storable_type(name, field.data_type())?),
                field.data_type(),
            ))
        };
        let comparable = |name: &str| match plain(name)? {
            (_, data_type) if data_type.is_nested() => {
                invalid(format!("`{name}` is a list, map or struct, which cannot be a key or bucket"))
            }
            (value, _) => Ok(value),
        };
        let longest = spec.longest_aggregate().unwrap_or(Window::All);
        spec.aggregate_windows()
            .try_for_each(|window| input.visible(window, spec.every.first_in(Day::MIN), engine.zone()).map(drop))?;
        let buckets: IndexSet<_> = spec.aggregate.values().filter_map(|aggregate| aggregate.by.as_deref()).collect();
        let mut selected: Vec<_> = spec.key.iter().map(|name| comparable(name)).try_collect()?;
        for name in &buckets {
            selected.push(cast(comparable(name)?, DataType::Utf8));
        }
        let (time, arrival) = match &input.timeline {
            Timeline::Events { time } => (column(time), column(arrival_column(&input.timeline, spec.every))),
            Timeline::Features => (column(TIMESTAMP), column(arrival_column(&input.timeline, spec.every))),
            Timeline::Copies(_) => return invalid("the copy of a database has no windows; aggregate it with `sql`"),
            Timeline::Untimed => (lit(0i64), day_literal(Day::MIN)),
        };
        selected.extend([cast(time, timestamp_type(engine.zone())), arrival]);

        let mut measures = Vec::new();
        for (name, aggregate) in &spec.aggregate {
            if input.timeline == Timeline::Untimed
                && matches!(aggregate.op, Op::First | Op::Last | Op::LastK | Op::TimeSinceLast)
            {
                return invalid(format!("`{name}` needs times, which only an action table or a feature set has"));
            }
            let (mut value, data_type) =
                aggregate.column.as_deref().map_or(Ok((lit(true), &DataType::Boolean)), plain)?;
            if let Some(sql) = &aggregate.filter {
                let condition = engine.parse_condition(sql, schema)?;
                check_repeatable(&condition)?;
                value = when(condition, value).end()?;
            }
            let bucket = aggregate.by.as_deref().and_then(|by| buckets.get_index_of(by));
            measures.push(Measure::new(name, aggregate, storable_type(name, data_type)?, bucket)?);
            selected.push(value);
        }
        let is_read = |field: &&FieldRef| {
            selected.iter().any(|value| value.column_refs().iter().any(|column| column.name == *field.name()))
        };
        // A table's files are streamed with plain text, where a query has views.
        let streamed = |field: &FieldRef| match field.data_type() {
            DataType::Utf8View if input.stored.is_some() => Field::clone(field).with_data_type(DataType::Utf8),
            _ => Field::clone(field),
        };
        let read = Arc::new(Schema::new(schema.fields().iter().filter(is_read).map(streamed).collect_vec()));
        let selected = selected.into_iter().map(|value| engine.compile(value, &read)).try_collect()?;
        let columns = input.stored.as_ref().map(|schema| schema.as_struct());
        let definition = Fingerprint::of(&(
            partials::FORMAT,
            &spec.key,
            spec.every,
            &spec.aggregate,
            engine.zone(),
            columns,
            format!("{:?}", input.timeline),
        ));
        Ok(Self {
            engine: engine.clone(),
            set: spec.clone(),
            input: input.clone(),
            key: spec.key.clone(),
            buckets: buckets.len(),
            measures,
            longest,
            read,
            selected,
            definition,
        })
    }

    /// The key and the aggregates.
    pub(crate) fn no_rows(self: &Arc<Self>) -> Result<RecordBatch> {
        Sweep::new(self, Vec::new())?.rows_of(self.set.every.first_in(Day::MIN))
    }

    pub(crate) async fn rows_of(self: &Arc<Self>, day: Slot) -> Result<Vec<RecordBatch>> {
        let folder = tempfile::tempdir()
            .or_else(|error| crate::unusable(format!("could not make a temporary folder: {error}")))?;
        let partials = Partials::open(self, icebrew_io::resolve(folder.path(), "")).await?;
        let parts = partials.pass_until(day).covering(day..=day).await?;
        let (shares, mut rows) = (self.shares(&parts), Vec::new());
        for share in 0..shares {
            rows.push(Sweep::load(self, &parts, share, shares).await?.rows_of(day)?);
        }
        Ok(rows)
    }

    /// Writes `days` as files of `table`, and calls `on_day` as it gets on.
    pub(crate) async fn stage(
        self: &Arc<Self>,
        days: &[Slot],
        table: &Table,
        on_day: &(dyn Fn() + Sync),
    ) -> Result<Vec<StagedDay>> {
        let folder = format!("{}/{RECORDS_FOLDER}/{PARTIALS_FOLDER}", table.metadata().location());
        let (partials, target) = (Partials::open(self, folder).await?, WriteTarget::data(table)?.presorted());
        let days = days.iter().copied().sorted().dedup().collect_vec();
        let staged = match self.engine.remote().zip(self.input.stored.as_ref()) {
            Some((remote, input)) => self.stage_on(remote, input, &partials, &days, &target).await?,
            None => self.sweep(&partials, &days, &target, on_day).await?,
        };
        partials.keep_for(days.last().copied().unwrap_or(Day::MIN.into())).await?;
        Ok(staged)
    }

    /// A day's rows are written in order of key: all at once if memory allows, or else in shares. `days` are in order.
    async fn sweep(
        self: &Arc<Self>,
        partials: &Partials,
        days: &[Slot],
        target: &WriteTarget,
        on_day: &(dyn Fn() + Sync),
    ) -> Result<Vec<StagedDay>> {
        let mut staged: BTreeMap<_, _> = days.iter().map(|&day| (day, Ok(Vec::new()))).collect();
        let Some(&last) = days.last() else { return Ok(Vec::new()) };
        let (mut rest, mut failed, mut pass) = (days, Vec::new(), partials.pass_until(last));
        while let Some(&first) = rest.first() {
            let span;
            (span, rest) = rest.split_at(rest.partition_point(|&day| self.shares_sort(first, day)));
            let mut record = |day: Slot, files: Result<Vec<DataFile>, _>| match (staged.get_mut(&day), files) {
                (Some(Ok(all)), Ok(files)) => all.extend(files),
                (Some(outcome), Err(error)) => {
                    failed.extend(std::mem::replace(outcome, Err(error)).unwrap_or_default())
                }
                (_, files) => failed.extend(files.unwrap_or_default()),
            };
            let swept = async {
                let parts = pass.covering(first..=span[span.len() - 1]).await?;
                let shares = self.shares(&parts);
                for share in 0..shares {
                    let sweep = Arc::new(Sweep::load(self, &parts, share, shares).await?);
                    let job = |&day: &Slot| {
                        let (sweep, windows, target) = (Arc::clone(&sweep), Arc::clone(self), target.clone());
                        async move { windows.set.write_aggregates(&windows.engine, &target, day, sweep.rows_of(day)?).await }
                    };
                    let mut written = in_parallel(span.iter().map(job).collect(), 2 * self.engine.lanes())
                        .zip(futures::stream::iter(span));
                    while let Some((files, &day)) = written.next().await {
                        record(day, files.map_err(Arc::new));
                        (share == 0).then(on_day);
                    }
                }
                Ok(())
            };
            if let Err(error) = swept.await.map_err(Arc::new) {
                span.iter().for_each(|&day| record(day, Err(Arc::clone(&error))));
            }
        }
        self.engine.discard(failed.iter().map(DataFile::file_path).collect_vec()).await?;
        Ok(staged.into_iter().collect())
    }

    /// Each day passes over all the rows of its sort, and each sort takes in a window of earlier rows.
    fn shares_sort(&self, first: Slot, day: Slot) -> bool {
        const WINDOWS_PER_SORT: i32 = 3;
        const FEWEST_DAYS: i32 = 16;
        const MOST_DAYS: i32 = 64;
        let window = day.number().saturating_sub(self.longest.first(day).number());
        let days = window.saturating_mul(WINDOWS_PER_SORT).clamp(FEWEST_DAYS, MOST_DAYS);
        day.number() - first.number() <= days.max(window)
    }

    /// Into how many shares the keys must be split for one to fit in memory, with its copies and results.
    fn shares(&self, parts: &[Part]) -> usize {
        let copies = 4 + 4 * self.engine.lanes();
        (parts.iter().map(Part::bytes).sum::<usize>())
            .div_ceil((self.engine.settings().memory_limit / copies).min(1 << 30))
            .max(1)
    }
}
