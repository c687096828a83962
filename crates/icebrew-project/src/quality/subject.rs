//! A table or file, day by day.

use std::collections::BTreeSet;
use std::path::Path;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Date32Type};
use datafusion::logical_expr::cast;
use datafusion::prelude::DataFrame;
use icebrew_core::{Day, Every, Slot};
use icebrew_quality::{Checker, Constraint, Profile, Rows};
use icebrew_table::{
    ContentToken, Engine, Selection, Table, TableName, column, day_literal, instant_literal, within_days,
};
use tokio::sync::OnceCell;

use crate::graph::{ACTIONS, FEATURES, RAW};
use crate::state::Ledger;
use crate::{Days, Project, ProjectError, Result};

/// Older days say little of those to come.
const DAYS_TO_SUGGEST_FROM: usize = 28;

/// What is checked or profiled.
pub struct Subject {
    engine: Engine,
    rows: DataFrame,
    table: Option<Table>,
    /// Whether states may be stored in the table's folder.
    is_own: bool,
    /// That of a table which runs build.
    ledger: Option<Ledger>,
    /// The column that gives a row's day.
    time: Option<String>,
    days: OnceCell<BTreeSet<Slot>>,
}

impl Project {
    /// `time` is for a table that is no action table or feature set.
    pub async fn subject(&self, name: &TableName, time: Option<String>) -> Result<Subject> {
        let (engine, table) = (self.engine().clone(), self.warehouse.table(name).await?);
        let is_defined = [ACTIONS, FEATURES, RAW].contains(&name.namespace.as_str());
        let ledger = Some(Ledger::of(is_defined.then_some(&table)).await?).filter(|ledger| ledger.definition.is_some());
        let has_days = ledger.is_some() || name.namespace == FEATURES;
        let rows = engine.read(&table)?;
        let time = has_days.then(|| Ledger::slot_columns(name).0.to_owned()).or(time.map(|time| spelled(&rows, time)));
        let is_own = table.was_made_here() && self.warehouse.holds(&table);
        Ok(Subject { rows, engine, table: Some(table), is_own, ledger, time, days: OnceCell::new() })
    }
}

/// The column's name in the letter case that `rows` have it in.
fn spelled(rows: &DataFrame, column: String) -> String {
    let alike =
        rows.schema().fields().iter().map(|field| field.name()).filter(|name| name.eq_ignore_ascii_case(&column));
    alike.min_by_key(|name| **name != column).cloned().unwrap_or(column)
}

impl Subject {
    pub async fn of_file(engine: &Engine, path: &Path, time: Option<String>) -> Result<Self> {
        let rows = engine.read_local_file(path).await?;
        let time = time.map(|time| spelled(&rows, time));
        Ok(Self { engine: engine.clone(), rows, table: None, is_own: false, ledger: None, time, days: OnceCell::new() })
    }

    pub async fn profile(&self, days: Days) -> Result<Profile> {
        let rows = if days.from.or(days.to).is_none() {
            self.whole().await?
        } else {
            Rows::joined(self.known_days(days).await?)?
        };
        Ok(Checker::new(&self.engine).profile(&rows).await?)
    }

    /// Constraints that each of the newest days passes.
    pub async fn suggest(&self, days: Days) -> Result<Vec<Constraint>> {
        let days = self.known_days(days).await?;
        Ok(Checker::new(&self.engine).suggest(&days[days.len().saturating_sub(DAYS_TO_SUGGEST_FROM)..]).await?)
    }

    fn every(&self) -> Every {
        self.ledger.as_ref().map(Ledger::every).unwrap_or_default()
    }

    pub(super) fn snapshot_id(&self) -> Option<i64> {
        Some(self.table.as_ref()?.snapshot()?.snapshot_id())
    }

    /// The rows of each day that it has or that was asked for by name. Without days, all rows as one.
    pub(super) async fn by_day(&self, days: Days) -> Result<Vec<Rows>> {
        let known = self.days().await?;
        let named = days.named(
            known.first().map_or(Day::MAX, |first| first.day()),
            known.last().map_or(Day::MIN, |last| last.day()),
        );
        let named = named.flat_map(|day| crate::run::due_slots(day, self.every(), self.engine.zone()));
        let chosen: BTreeSet<_> = known.iter().copied().filter(|&day| days.contains(day.day())).chain(named).collect();
        if chosen.is_empty() || self.time.is_none() {
            return Ok(vec![self.whole().await?]);
        }
        let mut all = Vec::new();
        for day in chosen {
            all.push(self.on(day).await?);
        }
        Ok(all)
    }

    /// Like [`Subject::by_day`], without the days that it lacks.
    async fn known_days(&self, days: Days) -> Result<Vec<Rows>> {
        days.check()?;
        let (mut all, known) = (self.by_day(days).await?, self.days().await?);
        all.retain(|rows| rows.day().map_or(days.from.or(days.to).is_none(), |day| known.contains(&day)));
        if all.is_empty() {
            let problem =
                if self.time.is_some() { "there are no rows on these days" } else { "--from and --to need --time" };
            return Err(ProjectError::InvalidRequest(problem.to_owned()));
        }
        Ok(all)
    }

    pub(super) async fn days(&self) -> Result<&BTreeSet<Slot>> {
        let find = || async {
            let time = match (&self.ledger, &self.time) {
                (Some(ledger), _) => return Ok(ledger.days_with_rows()),
                (None, Some(time)) => cast(column(time), DataType::Date32),
                (None, None) => return Ok(BTreeSet::new()),
            };
            let batches = self.rows.clone().select(vec![time])?.distinct()?.collect().await?;
            let days = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Date32Type>().iter().flatten());
            Ok(days.map(|days| Day::from_epoch_days(days).into()).collect())
        };
        self.days.get_or_try_init(find).await
    }

    pub(super) async fn on(&self, day: Slot) -> Result<Rows> {
        let (Some(table), Some(ledger)) = (&self.table, &self.ledger) else {
            return Ok(self.with_states(Rows::from(self.within(Some((day, day)))?).on(day)));
        };
        let rows = Rows::of_files(&self.engine, table, table.files_in(&ledger.partitions(table.name(), [day])).await?)?
            .on(day);
        let (built, edited) =
            (ledger.days.get(&day).map(|entry| entry.content), ledger.edits.get(&day).map(|edit| edit.content));
        let content = built.into_iter().chain(edited).sum::<ContentToken>();
        Ok(if self.is_own && built.is_some() { rows.stored_beside(&self.engine, table, &content) } else { rows })
    }

    async fn whole(&self) -> Result<Rows> {
        let Some(table) = &self.table else { return Ok(self.rows.clone().into()) };
        Ok(self.with_states(Rows::of_files(&self.engine, table, table.plan(&Selection::All).await?.files)?))
    }

    fn with_states(&self, rows: Rows) -> Rows {
        match self.table.as_ref().filter(|_| self.is_own) {
            Some(table) => rows.stored_beside(&self.engine, table, &(self.snapshot_id(), &self.time)),
            None => rows,
        }
    }

    /// The rows from a first to a last day, if it has days.
    pub(crate) fn within(&self, days: Option<(Slot, Slot)>) -> Result<DataFrame> {
        let Some((time, (first, last))) = self.time.as_ref().zip(days) else { return Ok(self.rows.clone()) };
        let (zone, (first, last)) = (self.engine.zone(), self.every().covering(&(first..=last)).into_inner());
        if let Some(table) = self.table.as_ref().filter(|_| !self.every().is_daily()) {
            let [first, last] = [first, last].map(|slot| instant_literal(zone.end_of(slot), zone));
            return Ok(self.rows.clone().filter(column(Ledger::slot_columns(table.name()).1).between(first, last))?);
        }
        let (first, last) = (first.day(), last.day());
        let is_within = match self.rows.schema().field_with_unqualified_name(time).map(|field| field.data_type()) {
            // Unlike a cast, a range lets the scan skip files.
            Ok(DataType::Timestamp(_, Some(_))) => within_days(column(time), self.engine.zone(), first, last),
            _ => cast(column(time), DataType::Date32).between(day_literal(first), day_literal(last)),
        };
        Ok(self.rows.clone().filter(is_within)?)
    }
}
