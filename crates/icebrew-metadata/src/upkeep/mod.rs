//! Upkeep that needs no rows: expiry, manifests, orphans and old metadata files.

mod expiry;
mod orphans;
mod references;

use crate::Alteration;
use futures::{StreamExt, TryStreamExt, stream};
use icebrew_core::Day;
use itertools::Itertools;
use serde::Serialize;

pub use self::expiry::{Expiry, Retention};
pub use self::orphans::ORPHAN_AGE;
use crate::change::Upkeep;
use crate::manifest_list::live_files;
use crate::snapshot::ENTRIES_PER_MANIFEST;
use crate::{Change, Result, Table};

/// Within a table's folder, where icebrew keeps records of its own. Clean-ups skip names that start with `_`.
pub const RECORDS_FOLDER: &str = "_icebrew";

const DROPPED_BEFORE: &str = "icebrew.dropped-before";

/// The files that were deleted, or would be.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Removal {
    pub files: Vec<String>,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ManifestRewrite {
    pub manifests_before: usize,
    pub manifests_after: usize,
}

impl Table {
    /// Packs the current snapshot's files into as few manifests as will do, in order of partition.
    pub async fn rewrite_manifests(&self, dry_run: bool) -> Result<ManifestRewrite> {
        self.check_writable()?;
        let manifests = self.manifest_list().await?;
        let kinds = manifests.iter().into_grouping_map_by(|file| (file.content as i32, file.partition_spec_id));
        let files = kinds.fold(0usize, |files, _, manifest| files + live_files(manifest).unwrap_or(1));
        let manifests_after: usize = files.values().map(|files| files.div_ceil(ENTRIES_PER_MANIFEST)).sum();
        if manifests_after < manifests.len() && !dry_run {
            self.renew_manifests().await?;
        }
        Ok(ManifestRewrite { manifests_before: manifests.len(), manifests_after: manifests_after.min(manifests.len()) })
    }

    /// Writes every manifest anew, with no word of the files that were removed.
    pub async fn renew_manifests(&self) -> Result<Table> {
        self.commit(&Change { upkeep: Some(Upkeep::Manifests), ..Change::default() }).await
    }

    /// The day before which retention has deleted rows, in a table whose days no ledger lists.
    pub fn dropped_before(&self) -> Result<Option<Day>> {
        self.property(DROPPED_BEFORE)
    }

    pub async fn set_dropped_before(&self, day: Day) -> Result<Table> {
        let day = self.dropped_before()?.map_or(day, |known| known.max(day));
        self.alter(&[Alteration::SetProperties([(DROPPED_BEFORE.to_owned(), day.to_string())].into())]).await
    }

    /// Drops the table and deletes its files.
    pub async fn purge(&self) -> Result<Removal> {
        self.check_may_delete()?;
        let mut files = self.referenced_files().await?;
        let records = self.storage().list(&format!("{}/{RECORDS_FOLDER}", self.metadata().location())).await?;
        files.extend(records.into_iter().map(|file| (self.storage().identity(&file.location), file.size)));
        let removal = self.own_among(files).await?;
        self.catalog.drop_table(self.name()).await?;
        self.remove(removal, false).await
    }

    /// Deletes the files, unless it is a `dry_run`.
    pub async fn remove(&self, removal: Removal, dry_run: bool) -> Result<Removal> {
        const DELETES_AT_ONCE: usize = 16;
        let deletes: Vec<_> =
            removal.files.iter().filter(|_| !dry_run).map(|file| self.storage().delete(file)).collect();
        stream::iter(deletes).buffer_unordered(DELETES_AT_ONCE).try_collect::<()>().await?;
        Ok(removal)
    }

    pub fn check_may_delete(&self) -> Result<()> {
        self.check_writable()?;
        match self.property("gc.enabled")? {
            Some(false) => Err(self.refused("its property `gc.enabled` is false, so other tables may share its files")),
            _ => Ok(()),
        }
    }
}
