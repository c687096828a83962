//! Files in a table's folder that nothing refers to.

use std::time::{Duration, SystemTime};

use icebrew_catalog::MetadataHeader;
use icebrew_io::{ListedFile, is_within};

use super::Removal;
use super::references::Files;
use crate::{Result, Table};

/// Longer than any write takes, as other engines cannot tell us of theirs.
pub const ORPHAN_AGE: Duration = Duration::from_secs(3 * 24 * 3600);

impl Table {
    /// Deletes what failed writes left behind, once it is older than `age`.
    ///
    /// While icebrew is writing to the table, files younger than [`ORPHAN_AGE`] stay whatever `age` is.
    pub async fn remove_orphans(&self, age: Duration, dry_run: bool) -> Result<Removal> {
        self.check_may_delete()?;
        let (storage, metadata_folder) = (self.storage(), self.metadata().metadata_location()?);
        // In this order: a listed file's writer still holds its lease, or has committed before the reload.
        let listed = storage.list(&storage.identity(self.metadata().location())).await?;
        let age = if storage.is_leased(&metadata_folder)? { age.max(ORPHAN_AGE) } else { age };
        let table = self.reload().await?;
        let referenced = table.referenced_files().await?;
        let mut strays: Vec<_> = listed.into_iter().filter(|file| !referenced.contains_key(&file.location)).collect();

        let metadata_folder = storage.identity(&metadata_folder);
        let mut other_tables = Vec::new();
        for file in strays.iter().filter(|file| is_metadata_file(file)) {
            let folder = parent(&file.location);
            if folder != metadata_folder {
                other_tables.push(parent(folder).to_owned());
            } else if let Some(problem) = table.foreign_claim(file).await {
                return Err(
                    table.refused(format!("`{}` {problem}, whose files would look like orphans", file.location))
                );
            }
        }
        let is_old =
            |file: &ListedFile| SystemTime::now().duration_since(file.modified).is_ok_and(|since| since >= age);
        strays.retain(|file| {
            is_old(file)
                && !file.location.ends_with("/version-hint.text")
                && !other_tables.iter().any(|folder| is_within(&file.location, folder))
        });
        table.remove(table.own_among(sizes(strays)).await?, dry_run).await
    }

    /// Deletes the table's metadata files that are older than all in its log.
    pub async fn remove_old_metadata(&self, dry_run: bool) -> Result<Removal> {
        self.check_may_delete()?;
        let (storage, logged) = (self.storage(), self.metadata_files());
        let oldest = self
            .metadata()
            .metadata_log()
            .first()
            .map_or(self.metadata().last_updated_ms(), |first| first.timestamp_ms);
        let mut old = Vec::new();
        for file in storage.list(&storage.identity(&self.metadata().metadata_location()?)).await? {
            if is_metadata_file(&file)
                && !logged.contains_key(&file.location)
                && let Ok(header) = MetadataHeader::read(storage, &file.location).await
                && self.is_named_by(&header)
                && header.last_updated_ms <= oldest
            {
                old.push(file);
            }
        }
        self.remove(self.own_among(sizes(old)).await?, dry_run).await
    }

    /// Why a metadata file outside the log shows that the folder is not this table's alone.
    async fn foreign_claim(&self, file: &ListedFile) -> Option<&'static str> {
        // One that cannot be read was cut off as it was written.
        let header = MetadataHeader::read(self.storage(), &file.location).await.ok()?;
        if !self.is_named_by(&header) {
            return Some("belongs to another table");
        }
        // A commit of ours that is under way, or was cut off, leaves one such file and no more.
        let steps = |location: &str| icebrew_catalog::version_number(location).unwrap_or(0);
        let is_ahead = steps(&file.location) > steps(self.metadata_file()) + u64::from(self.was_made_here());
        (is_ahead && !self.is_outdated().await).then_some("is a newer version, from another catalog")
    }

    /// Whether icebrew created the table.
    pub fn was_made_here(&self) -> bool {
        self.metadata().properties().contains_key(crate::layout::MADE_BY)
    }

    fn is_named_by(&self, header: &MetadataHeader) -> bool {
        header.table_uuid.as_ref().is_some_and(|uuid| uuid.parse() == Ok(self.metadata().uuid()))
    }
}

fn is_metadata_file(file: &ListedFile) -> bool {
    file.location.ends_with(".metadata.json") || file.location.ends_with(".metadata.json.gz")
}

fn parent(location: &str) -> &str {
    location.rsplit_once('/').map_or(location, |(folder, _)| folder)
}

fn sizes(files: Vec<ListedFile>) -> Files {
    files.into_iter().map(|file| (file.location, file.size)).collect()
}
