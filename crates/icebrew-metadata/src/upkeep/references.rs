//! Which files a table needs, and which are its own to delete. Files go by their [`Storage::identity`].
//!
//! [`Storage::identity`]: icebrew_io::Storage::identity

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::TryStreamExt;
use iceberg::spec::{ManifestFile, SnapshotRef};
use icebrew_io::is_within;

use super::Removal;
use crate::manifest_store::in_parallel;
use crate::{Result, Table};

/// Sizes by identity. A size that metadata does not record is 0.
pub(super) type Files = BTreeMap<String, u64>;
/// By path.
pub(super) type Manifests = HashMap<String, ManifestFile>;

impl Table {
    fn identity(&self, path: &str) -> String {
        self.storage().identity(&self.locate(path))
    }

    pub(super) async fn manifests_in(&self, snapshots: &[SnapshotRef]) -> Result<Manifests> {
        let table = Arc::new(self.clone());
        let read = |snapshot: &SnapshotRef| {
            let (table, snapshot) = (Arc::clone(&table), Arc::clone(snapshot));
            async move { table.manifests_of(&snapshot).await }
        };
        let (mut lists, mut manifests) = (in_parallel(snapshots.iter().map(read).collect()), Manifests::new());
        while let Some(list) = lists.try_next().await? {
            manifests.extend(list.into_iter().map(|manifest| (manifest.manifest_path.clone(), manifest)));
        }
        Ok(manifests)
    }

    /// The snapshots' lists and statistics, the manifests, and the manifests' live files.
    pub(super) async fn files_under(&self, snapshots: &[SnapshotRef], manifests: Manifests) -> Result<Files> {
        let (metadata, mut paths) = (self.metadata(), HashMap::new());
        for snapshot in snapshots {
            let id = snapshot.snapshot_id();
            paths.insert(snapshot.manifest_list().to_owned(), 0);
            paths.extend(metadata.statistics_for_snapshot(id).map(|file| (file.statistics_path.clone(), 0)));
            paths.extend(metadata.partition_statistics_for_snapshot(id).map(|file| (file.statistics_path.clone(), 0)));
        }
        paths.extend(manifests.iter().map(|(path, manifest)| (path.clone(), manifest.manifest_length as u64)));
        let table = Arc::new(self.clone());
        let read = |manifest| {
            let table = Arc::clone(&table);
            async move { table.entries_of(&manifest).await }
        };
        let mut manifests = in_parallel(manifests.into_values().map(read).collect());
        while let Some(entries) = manifests.try_next().await? {
            paths.extend(entries.iter().map(|entry| (entry.path().to_owned(), entry.size())));
        }
        Ok(paths.into_iter().map(|(path, size)| (self.identity(&path), size)).collect())
    }

    pub(super) fn snapshots(&self) -> Vec<SnapshotRef> {
        self.metadata().snapshots().cloned().collect()
    }

    /// The current metadata file and those in its log.
    pub(super) fn metadata_files(&self) -> Files {
        let logged = self.metadata().metadata_log().iter().map(|entry| entry.metadata_file.as_str());
        logged.chain([self.metadata_file()]).map(|path| (self.identity(path), 0)).collect()
    }

    pub(super) async fn referenced_files(&self) -> Result<Files> {
        let snapshots = self.snapshots();
        let mut files = self.files_under(&snapshots, self.manifests_in(&snapshots).await?).await?;
        files.extend(self.metadata_files());
        Ok(files)
    }

    /// The table's location, and the folders that its properties send files to.
    fn folders(&self) -> Vec<String> {
        let others = ["write.data.path", "write.metadata.path"].map(|key| self.metadata().properties().get(key));
        let folders = others.into_iter().flatten().map(String::as_str).chain([self.metadata().location()]);
        folders.map(|folder| self.identity(folder)).collect()
    }

    /// Those of `files` that lie in this table's folders, and that no other table of the catalog has a claim to.
    pub(super) async fn own_among(&self, mut files: Files) -> Result<Removal> {
        let own = self.folders();
        let is_in = |folders: &[String], file: &str| folders.iter().any(|folder| is_within(file, folder));
        files.retain(|file, _| is_in(&own, file));
        let others = if files.is_empty() { Vec::new() } else { self.catalog.tables().await? };
        for name in others.iter().filter(|name| *name != self.name()) {
            let Some(other) = Table::load(&self.catalog, self.storage(), name).await? else { continue };
            let (inner, outer): (Vec<_>, Vec<_>) = other.folders().into_iter().partition(|folder| is_in(&own, folder));
            if !inner.is_empty() || own.iter().any(|folder| is_in(&outer, folder)) {
                let (theirs, nested): (_, Vec<_>) = (
                    other.referenced_files().await?,
                    inner.into_iter().filter(|folder| !own.contains(folder)).collect(),
                );
                files.retain(|file, _| !theirs.contains_key(file) && !is_in(&nested, file));
            }
        }
        Ok(Removal { bytes: files.values().sum(), files: files.into_keys().collect() })
    }
}
