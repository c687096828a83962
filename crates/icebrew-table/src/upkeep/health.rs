//! Why a table is slow or large, and the command that mends it.

use bytesize::ByteSize;
use icebrew_catalog::TableName;
use icebrew_metadata::{ORPHAN_AGE, Retention, Selection, Table};
use itertools::Itertools;
use serde::Serialize;

use super::Compaction;
use super::compact::Flaws;
use crate::Result;

/// Fewer spare manifests than this slow no plan.
const SPARE_MANIFESTS: usize = 10;

#[derive(Clone, Debug, Serialize)]
pub struct Health {
    pub table: TableName,
    pub data_files: usize,
    pub data_bytes: u64,
    /// Deleted ones included.
    pub rows: u64,
    pub partitions: usize,
    pub delete_files: usize,
    pub deletes: u64,
    pub manifests: usize,
    pub snapshots: usize,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub problem: Problem,
    pub detail: String,
    pub command: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    SmallFiles,
    DeleteDebt,
    OldPartitioning,
    ManyManifests,
    OldSnapshots,
    OldMetadataFiles,
    Orphans,
}

impl Problem {
    fn command(self) -> &'static str {
        match self {
            Self::SmallFiles | Self::DeleteDebt | Self::OldPartitioning => "compact",
            Self::ManyManifests => "rewrite-manifests",
            Self::OldSnapshots => "expire",
            Self::OldMetadataFiles => "remove-old-metadata",
            Self::Orphans => "remove-orphans",
        }
    }
}

pub(super) async fn has_spare_manifests(table: &Table) -> Result<bool> {
    let rewrite = table.rewrite_manifests(true).await?;
    Ok(rewrite.manifests_before >= 2 * rewrite.manifests_after.max(SPARE_MANIFESTS / 2))
}

impl Health {
    /// Reads metadata only. A read-only table has no findings, as no command could mend them.
    pub async fn of(table: &Table) -> Result<Self> {
        let plan = table.plan(&Selection::All).await?;
        let entries = || plan.files.iter().map(|file| &file.entry);
        let mut health = Self {
            table: table.name().clone(),
            data_files: plan.files.len(),
            data_bytes: entries().map(|entry| entry.size()).sum(),
            rows: entries().map(|entry| entry.records()).sum(),
            partitions: entries().map(|entry| (entry.spec_id(), entry.partition())).unique().count(),
            delete_files: plan.delete_files.len(),
            deletes: plan.delete_files.iter().map(|delete| delete.records()).sum(),
            manifests: table.manifest_list().await?.len(),
            snapshots: table.metadata().snapshots().len(),
            findings: Vec::new(),
        };
        if table.check_writable().is_err() {
            return Ok(health);
        }
        let flaws = Flaws::of(table)?;
        let groups = flaws.groups(&plan, &Compaction { only_where_due: true, ..Compaction::default() });
        let small = groups.iter().map(|group| group.0.iter().filter(|file| flaws.is_small(file)).collect_vec());
        let small = small.filter(|files| files.len() > 1).concat();
        let typical = ByteSize(small.iter().map(|file| file.entry.size()).sum::<u64>() / small.len().max(1) as u64);
        health.note(Problem::SmallFiles, small.len(), format!("small files share partitions; they average {typical}"));
        let indebted = plan.files.iter().filter(|file| Flaws::has_delete_debt(file)).count();
        let debt = format!("data files have many deletes; reads merge {} delete files in all", health.delete_files);
        health.note(Problem::DeleteDebt, indebted, debt);
        let old = plan.files.iter().filter(|file| flaws.has_old_partitioning(file)).count();
        health.note(Problem::OldPartitioning, old, "files have an earlier partitioning, which prunes less".to_owned());
        let spare = if has_spare_manifests(table).await? { health.manifests } else { 0 };
        health.note(
            Problem::ManyManifests,
            spare,
            "manifests are read to plan a query, and far fewer would do".to_owned(),
        );
        if table.check_may_delete().is_ok() {
            let expiry = table.expire(Retention::default(), true).await?;
            let held = ByteSize(expiry.removal.bytes);
            health.note(
                Problem::OldSnapshots,
                expiry.snapshots.len(),
                format!("old snapshots slow each commit and hold {held}"),
            );
            let old = table.remove_old_metadata(true).await?;
            health.note(
                Problem::OldMetadataFiles,
                old.files.len(),
                format!("old metadata files hold {}", ByteSize(old.bytes)),
            );
            // A shared folder refuses the search, and has no orphans to name.
            if let Ok(orphans) = table.remove_orphans(ORPHAN_AGE, true).await {
                let detail = format!("files that nothing refers to hold {}", ByteSize(orphans.bytes));
                health.note(Problem::Orphans, orphans.files.len(), detail);
            }
        }
        Ok(health)
    }

    fn note(&mut self, problem: Problem, count: usize, what: String) {
        let command = format!("icebrew table {} {}", problem.command(), self.table);
        self.findings.extend((count > 0).then(|| Finding { problem, detail: format!("{count} {what}"), command }));
    }
}
