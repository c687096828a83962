//! Removes people from all that a project stores, and keeps them out.

mod cleaner;
mod erased;
mod files;
mod reach;
mod record;
mod table;

use std::collections::BTreeSet;

use icebrew_core::{Suggestion, describe};
use icebrew_table::{Table, TableName};
use itertools::Itertools;
use serde::Serialize;

pub(crate) use self::cleaner::Cleaner;
pub(crate) use self::erased::Erased;
use self::reach::Reach;
use self::record::Record;
pub(crate) use self::record::record_table;
pub use self::table::ErasedIn;
use self::table::TableErasure;
use crate::graph::{FEATURES, Graph};
use crate::run::lock;
use crate::state::Holds;
use crate::{Progress, Project, ProjectError, Result};

/// What an erasure did, or would do. It holds no id.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Erasure {
    /// Those in which somebody was found.
    pub tables: Vec<ErasedIn>,
    /// The sets whose values were computed from erased rows, until the next run.
    pub stale: BTreeSet<TableName>,
    /// The sets whose online values were brought in line.
    pub online: Vec<String>,
    /// Places that it cannot reach, and that may hold the person.
    pub not_covered: Vec<String>,
    /// What went wrong. Erasing again goes on from there.
    pub failures: Vec<String>,
}

impl Project {
    /// Removes the rows in which a column has an id, each given as its column's name and its value. Everybody who was
    /// erased before is looked for again, so with no `ids` it finishes an erasure that was cut off.
    pub async fn erase(&self, ids: &[(String, String)], dry_run: bool, progress: &dyn Progress) -> Result<Erasure> {
        let ids = ids.iter().map(|(name, id)| (name.trim().to_owned(), id.trim().to_owned())).collect_vec();
        let graph = Graph::compile(self).await?;
        let _lock = if dry_run { None } else { Some(lock::acquire(self, lock::RUN, progress).await?) };
        let (mut report, mut tables) = (Erasure::default(), Vec::new());
        for name in self.warehouse.tables().await?.into_iter().filter(|name| *name != record_table()) {
            match self.warehouse.table(&name).await {
                Ok(table) => tables.push(table),
                Err(error) => report.failures.push(format!("`{name}` does not open: {}", describe(&error))),
            }
        }
        check_ids(&ids, &graph, &tables)?;
        let record = if dry_run || ids.is_empty() {
            let mut record = Record::read(self).await?;
            record.add(&ids);
            record
        } else {
            // First, so that no run brings back what a crash leaves half erased.
            Record::remember(self, &ids).await?
        };
        let erased = record.erased()?;
        if erased.0.is_empty() {
            return Err(ProjectError::InvalidRequest("name whom to erase, as in user_id=123".to_owned()));
        }
        let reach = Reach::of(self, &graph, &erased).await?;
        for table in &tables {
            let mut erasure = TableErasure::new(self.engine(), &erased, reach.cleaner(self, &erased, table)?);
            if let Err(error) = self.erase_in(table, &mut erasure, dry_run, &mut report).await {
                report.failures.push(format!("`{}` is not done: {}", table.name(), describe(&error)));
            }
        }
        if !dry_run {
            self.blank_alerts(|text| erased.is_mentioned_in(text)).await?;
        }
        let changed = report.tables.iter().filter(|found| found.rows > 0);
        report.stale = changed.flat_map(|found| graph.downstream(&found.table)).cloned().collect();
        report.not_covered.extend(self.out_of_reach());
        Ok(report)
    }

    async fn erase_in(
        &self,
        table: &Table,
        erasure: &mut TableErasure<'_>,
        dry_run: bool,
        report: &mut Erasure,
    ) -> Result<()> {
        const ATTEMPTS: usize = 5;
        let (name, is_ours) = (table.name(), table.check_may_delete().is_ok() && self.warehouse.holds(table));
        if !erasure.reaches(table) {
            // Lineage has shown that no id goes into such a set.
            let is_traced = self.file.features.get(&name.table).is_some_and(|set| {
                Holds::owner_of(name).namespace == FEATURES && !set.is_written() && !set.retired && set.python.is_none()
            });
            report.not_covered.extend((!is_traced).then(|| format!("`{name}`, which has no such column")));
        } else if !is_ours {
            report
                .not_covered
                .push(format!("`{name}`, which is read-only, shares its files or lies outside the warehouse"));
        } else {
            // Each load is dropped with its lease on the folder, which would keep orphans from being removed.
            let mut attempt = async || erasure.run(&self.warehouse.table(name).await?, dry_run).await;
            let mut found = attempt().await;
            for _ in 1..ATTEMPTS {
                if found.as_ref().is_err_and(ProjectError::is_conflict) {
                    found = attempt().await;
                }
            }
            report.tables.extend(Some(found?).filter(|found| found.rows > 0 || found.snapshots > 0));
        }
        if is_ours && !dry_run && (erasure.reaches(table) || name.namespace == FEATURES) {
            erasure.clean_folder(&table.reload().await?).await?;
        }
        if name.namespace == FEATURES && erasure.reaches(table) && self.file.online.is_some() {
            let online = self.online_store().await?;
            if online.count(&name.table).await? > 0 {
                if !dry_run {
                    self.features().push(&name.table, &*online, false).await?;
                }
                report.online.push(name.table.clone());
            }
        }
        Ok(())
    }

    fn out_of_reach(&self) -> Vec<String> {
        let of_sources = self.file.all_sources().map(|(name, source)| {
            let place = match (&source.path, &source.kafka, &source.table) {
                (Some(path), ..) => format!("the raw files `{}`", self.masked(path)),
                (_, Some(kafka), _) => format!("the topic `{}`", kafka.topic),
                (.., Some(table)) => format!("events within the columns of `{table}`"),
                _ => "the database".to_owned(),
            };
            format!("{place} of source `{name}`")
        });
        let is_remote = icebrew_io::local_path(self.warehouse.location()).is_none();
        let others = [
            Some("ids within other values, such as a URL"),
            Some("training sets, exports and alerts that have left the warehouse, and the logs of tasks"),
            Some("backups, and older versions that the storage keeps of files"),
            self.file.online.as_ref().map(|_| "Redis's own files, until it rewrites them"),
            Some("what a writer that is still running has not committed; erase again once it has ended"),
            is_remote
                .then_some("files that a killed run left within the last three days, until `maintain` removes them"),
        ];
        of_sources.chain(others.into_iter().flatten().map(str::to_owned)).collect()
    }
}

/// A mistyped name would erase nobody, and report success.
fn check_ids(ids: &[(String, String)], graph: &Graph, tables: &[Table]) -> Result<()> {
    let schemas =
        graph.nodes.values().map(|node| &node.layout.schema).chain(tables.iter().map(|table| &**table.schema()));
    let fields = schemas.flat_map(|schema| schema.as_struct().fields()).collect_vec();
    for (name, id) in ids {
        let types = fields
            .iter()
            .filter(|field| field.name.eq_ignore_ascii_case(name))
            .map(|field| field.field_type.to_string())
            .collect_vec();
        let is_plain_number = id.parse::<i64>().is_ok_and(|number| number.to_string() == *id);
        return Err(ProjectError::InvalidRequest(if types.is_empty() {
            format!(
                "no table has a column `{name}`{}",
                Suggestion::nearest(name, fields.iter().map(|field| &field.name))
            )
        } else if id.is_empty() {
            format!("`{name}=` has no value")
        } else if !is_plain_number && types.iter().all(|stored| stored == "int" || stored == "long") {
            format!("`{name}` holds whole numbers; write the id in digits alone, with no zero before them")
        } else {
            continue;
        }));
    }
    Ok(())
}
