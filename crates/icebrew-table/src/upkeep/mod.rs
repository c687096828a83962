//! Keeping tables fast and small.

mod compact;
mod health;

use icebrew_metadata::{Expiry, ManifestRewrite, MetadataError, ORPHAN_AGE, Removal, Retention, Table};
use serde::Serialize;

pub use self::compact::{Compacted, Compaction};
pub use self::health::{Finding, Health, Problem};
use crate::{Engine, Result};

/// What [`Engine::maintain`] did to a table, or would do.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Maintenance {
    pub compacted: Compacted,
    pub manifests: Option<ManifestRewrite>,
    pub expired: Expiry,
    pub old_metadata: Removal,
    pub orphans: Removal,
    /// Why a step was left out.
    pub notes: Vec<String>,
}

impl Engine {
    /// Does the upkeep that is due, each step with its defaults.
    pub async fn maintain(&self, table: &Table, dry_run: bool) -> Result<Maintenance> {
        let compaction = Compaction { only_where_due: true, dry_run, ..Compaction::default() };
        let mut done = Maintenance { compacted: self.compact(table, &compaction).await?, ..Maintenance::default() };
        let table = table.reload().await?;
        if health::has_spare_manifests(&table).await? {
            done.manifests = Some(table.rewrite_manifests(dry_run).await?);
        }
        let clean_up = async {
            done.expired = table.reload().await?.expire(Retention::default(), dry_run).await?;
            let table = table.reload().await?;
            done.old_metadata = table.remove_old_metadata(dry_run).await?;
            done.orphans = table.remove_orphans(ORPHAN_AGE, dry_run).await?;
            Ok(())
        };
        match clean_up.await {
            Err(MetadataError::Refused { problem, .. }) => done.notes.push(format!("files were left, as {problem}")),
            other => other?,
        }
        Ok(done)
    }
}
