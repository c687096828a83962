//! `keep`: how long a table's days stay.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use iceberg::spec::PrimitiveType;
use icebrew_core::{ARRIVAL_DAY, Day, MINUTES_PER_DAY, Slot, Span};
use icebrew_features::{Copies, Timeline};
use icebrew_table::{Change, ContentToken, Partitions, SqlSession, Table, TableName, column, day_literal, quoted};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::graph::{ACTIONS, FEATURES, Graph, RAW, REJECTS};
use crate::quality::results_table;
use crate::state::{Holds, Ledger};
use crate::{Project, ProjectError, Result};

/// For any table, by its name.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TableSettings {
    /// How long its rows stay, in whole days.
    keep: Span,
    /// The column that gives a row's day. By default, the first date or time that the table is partitioned by.
    time: Option<String>,
}

/// What retention deleted, or would.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Dropped {
    pub before: Day,
    pub rows: u64,
}

impl Project {
    /// Each `keep`, with its table and its key in the project file. Of two for one table, the first counts.
    fn keeps(&self) -> impl Iterator<Item = (TableName, Span, String)> {
        let file = &self.file;
        let own = |namespace, name: &str, keep: Option<Span>| {
            Some((TableName::new(namespace, name), keep?, format!("{namespace}.{name}.keep")))
        };
        let of_sources = file.all_sources().flat_map(|(name, source)| {
            let made = if source.postgres.is_some() { RAW } else { REJECTS };
            let landed = source.table.clone().filter(|_| source.kafka.is_some());
            let tables = [TableName::new(made, name)].into_iter().chain(landed);
            tables.filter_map(move |table| Some((table, source.keep?, format!("sources.{name}.keep"))))
        });
        itertools::chain!(
            file.tables.iter().map(|(name, settings)| (name.clone(), settings.keep, format!("tables.{name}.keep"))),
            file.actions.iter().filter_map(move |(name, action)| own(ACTIONS, name, action.keep)),
            file.features.iter().filter_map(move |(name, set)| own(FEATURES, name, set.keep)),
            of_sources
        )
    }

    pub(crate) fn has_retention(&self) -> bool {
        self.keeps().next().is_some()
    }

    /// A table must keep what the next day of each set reads.
    pub(crate) async fn check_retention(&self, graph: &Graph) -> Result<()> {
        for (table, keep, key) in self.keeps().unique_by(|(table, ..)| table.clone()).collect_vec() {
            let days = keep.whole_days().filter(|days| *days > 0);
            let days = days.ok_or_else(|| self.invalid(&key, "it must be whole days, such as 400d"))?;
            if table == crate::erase::record_table() {
                return Err(self.invalid(&key, "erasures must be remembered for good"));
            } else if let Some(problem) = graph.unknown_table(self, &table).await? {
                return Err(self.invalid(&key, problem));
            }
            let has_windows = matches!(graph.timeline(&table), Timeline::Events { .. } | Timeline::Features);
            for node in graph.nodes.values().filter(|_| has_windows) {
                let mut windows =
                    node.inputs().into_iter().filter(|(input, _)| *input == table).map(|(_, window)| window);
                if let Some(window) = windows.find(|window| window.minutes() > i64::from(days - 1) * MINUTES_PER_DAY) {
                    return Err(self.invalid(
                        &key,
                        format!("`{}` reads {window} of it, so it must keep at least a day more", node.name),
                    ));
                }
            }
        }
        Ok(())
    }

    /// Deletes the days that are past the table's `keep`. Snapshots that still have them stay until they expire.
    pub(crate) async fn drop_old_days(&self, table: &Table, dry_run: bool) -> Result<Option<Dropped>> {
        let owner = Holds::owner_of(table.name());
        let Some(days) = self.keeps().find(|(name, ..)| *name == owner).and_then(|(_, keep, _)| keep.whole_days())
        else {
            return Ok(None);
        };
        let (before, ledger) = (self.file.timezone.today() - days, Ledger::of(Some(table)).await?);
        let rows = match ledger.definition {
            Some(_) => self.drop_built_days(table, ledger, before, dry_run).await?,
            None => self.delete_old_rows(table, before, dry_run).await?,
        };
        Ok((rows > 0).then_some(Dropped { before, rows }))
    }

    async fn drop_built_days(&self, table: &Table, mut ledger: Ledger, before: Day, dry_run: bool) -> Result<u64> {
        let mut old = ledger.days_with_rows().into_iter().filter(|slot| slot.day() < before).collect_vec();
        // The last old copy of a database is still what later days see, or what their changes apply to.
        let database = self.file.databases.get(&table.name().table).filter(|_| table.name().namespace == RAW);
        let base = database.and_then(|source| source.postgres.as_ref()).and_then(|spec| Some((old.pop()?, &spec.key)));
        if old.is_empty() {
            return Ok(0);
        }
        let day_column = Ledger::slot_columns(table.name()).0;
        let partitions = |slots: &[Slot]| Partitions::days(day_column, slots.iter().map(|slot| slot.day()));
        let rows = table.files_in(&partitions(&old)).await?.iter().map(|file| file.entry.records()).sum();
        if dry_run {
            return Ok(rows);
        }
        for slot in &old {
            ledger.days.entry(*slot).and_modify(|entry| entry.drop_rows());
            ledger.frozen.remove(slot);
        }
        let mut files = Vec::new();
        if let Some((base, key)) = base.filter(|(_, key)| !key.is_empty()) {
            let known = self.engine().read(table)?.filter(column(ARRIVAL_DAY).lt_eq(day_literal(base.day())))?;
            let folded = Copies::newest(known, key)?.with_column(ARRIVAL_DAY, day_literal(base.day()))?;
            files = self.warehouse.stage(table, folded).await?;
            ledger.days.entry(base).and_modify(|entry| {
                entry.content = files.iter().map(|file| ContentToken::of_path(file.file_path())).sum();
                entry.rows = files.iter().map(|file| file.record_count()).sum();
            });
            old.push(base);
        }
        ledger.edits.retain(|slot, _| old.binary_search(slot).is_err());
        ledger.commit(table, Change::replace(partitions(&old), files)).await.map(|_| rows)
    }

    async fn delete_old_rows(&self, table: &Table, before: Day, dry_run: bool) -> Result<u64> {
        let name = table.name();
        let given = self.file.tables.get(name).and_then(|settings| settings.time.clone());
        let time =
            given.or(self.day_column(name).await?).or((*name == results_table()).then(|| "checked_at".to_owned()));
        let time = time.as_ref().and_then(|time| table.schema().field_by_name_case_insensitive(time)).filter(|field| {
            matches!(
                field.field_type.as_primitive_type(),
                Some(PrimitiveType::Date | PrimitiveType::Timestamp | PrimitiveType::Timestamptz)
            )
        });
        let no_time = || {
            ProjectError::InvalidRequest(format!("`keep` needs a date or timestamp column in `tables.\"{name}\".time`"))
        };
        let rows = format!(
            "FROM {}.{} WHERE {} < '{before}'",
            quoted(&name.namespace),
            quoted(&name.table),
            quoted(&time.ok_or_else(no_time)?.name)
        );
        let mut session = SqlSession::new(self.warehouse.clone());
        let counted = session.run(&format!("SELECT count(*) {rows}")).await?.collect().await?;
        let count: i64 = counted.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values()).sum();
        if count > 0 && !dry_run {
            // First, so that no run takes what is left of its days for all.
            table.set_dropped_before(before).await?;
            session.run(&format!("DELETE {rows}")).await?;
        }
        Ok(count.unsigned_abs())
    }
}
