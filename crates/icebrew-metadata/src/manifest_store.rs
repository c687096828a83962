//! Reading and writing manifests and manifest lists.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::{Stream, StreamExt, stream};
use iceberg::io::FileIO;
use iceberg::spec::{
    FormatVersion, ManifestContentType, ManifestEntry, ManifestFile, ManifestListWriter, ManifestStatus,
    ManifestWriterBuilder, Snapshot,
};

use crate::manifest::Manifest;
use crate::{FileEntry, MetadataError, Partitioning, Result, Table, manifest_list};

const READS_AT_ONCE: usize = 16;

/// These files never change, so what a table's versions have decoded is shared.
#[derive(Debug, Default)]
pub(crate) struct ManifestCache {
    last_list: Mutex<(String, Vec<ManifestFile>)>,
    decoded: Mutex<HashMap<String, Arc<Manifest>>>,
}

/// The snapshot that new manifests belong to.
#[derive(Clone, Copy)]
pub(crate) struct NewSnapshot {
    pub(crate) id: i64,
    pub(crate) parent: Option<i64>,
    pub(crate) sequence_number: i64,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `jobs` on all cores, and gives their results in order.
pub(crate) fn in_parallel<T: Send + 'static>(
    jobs: Vec<impl Future<Output = Result<T>> + Send + 'static>,
) -> impl Stream<Item = Result<T>> + Send + Unpin {
    stream::iter(jobs).map(tokio::spawn).buffered(READS_AT_ONCE).map(|done| done?).boxed()
}

fn unreadable(location: &str) -> impl FnOnce(arrow::error::ArrowError) -> MetadataError {
    move |cause| MetadataError::Unreadable { location: location.to_owned(), cause }
}

impl Table {
    /// The manifests of the snapshot that this table shows.
    pub async fn manifest_list(&self) -> Result<Vec<ManifestFile>> {
        let Some(snapshot) = self.snapshot() else { return Ok(Vec::new()) };
        if let (last, manifests) = &*locked(&self.cache.last_list)
            && last == snapshot.manifest_list()
        {
            return Ok(manifests.clone());
        }
        let manifests = self.manifests_of(snapshot).await?;
        *locked(&self.cache.last_list) = (snapshot.manifest_list().to_owned(), manifests.clone());
        // What a long-lived writer has replaced would pile up.
        let listed: std::collections::HashSet<_> = manifests.iter().map(|manifest| &manifest.manifest_path).collect();
        locked(&self.cache.decoded).retain(|path, _| listed.contains(path));
        Ok(manifests)
    }

    pub(crate) async fn manifests_of(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        if snapshot.encryption_key_id().is_some() {
            return Err(self.unsupported("encrypted manifest lists"));
        }
        let location = self.locate(snapshot.manifest_list());
        manifest_list::decode(self.storage().read(&location).await?).map_err(unreadable(&location))
    }

    /// The live files of one manifest.
    pub(crate) async fn entries_of(&self, manifest: &ManifestFile) -> Result<Vec<FileEntry>> {
        Ok(self.decoded(manifest).await?.live_entries())
    }

    /// The files that the snapshot's manifests still describe, as removed.
    pub async fn removed_entries(&self) -> Result<Vec<FileEntry>> {
        let mut entries = Vec::new();
        for manifest in self.manifest_list().await?.iter().filter(|manifest| manifest.deleted_files_count != Some(0)) {
            entries.extend(self.decoded(manifest).await?.removed_entries());
        }
        Ok(entries)
    }

    async fn decoded(&self, manifest: &ManifestFile) -> Result<Arc<Manifest>> {
        if manifest.key_metadata.as_ref().is_some_and(|key| !key.is_empty()) {
            return Err(self.unsupported("encrypted manifests"));
        }
        let partitioning = self.partitioning(manifest.partition_spec_id)?;
        let known = locked(&self.cache.decoded).get(&manifest.manifest_path).cloned();
        if let Some(known) = known.filter(|known| known.partitioning == partitioning) {
            return Ok(known);
        }
        let location = self.locate(&manifest.manifest_path);
        let content = self.storage().read(&location).await?;
        let decoded = Manifest::decode(manifest.clone(), partitioning, content).map_err(unreadable(&location))?;
        Ok(Arc::new(decoded))
    }

    /// Keeps the manifest of `entry` for later plans and commits.
    pub(crate) fn remember(&self, entry: &FileEntry) {
        locked(&self.cache.decoded).insert(entry.manifest.file.manifest_path.clone(), Arc::clone(&entry.manifest));
    }

    pub(crate) async fn write_manifest(
        &self,
        location: &str,
        snapshot: NewSnapshot,
        (content, partitioning): (ManifestContentType, &Partitioning),
        entries: Vec<ManifestEntry>,
    ) -> Result<ManifestFile> {
        if partitioning.types.contains(&iceberg::spec::PrimitiveType::Uuid) {
            return Err(self.refused("icebrew reads partitions by a plain UUID, and cannot write them"));
        }
        let memory = FileIO::new_with_memory();
        let (schema, spec) = (Arc::clone(&partitioning.schema), partitioning.spec.as_ref().clone());
        let builder = ManifestWriterBuilder::new(memory.new_output(location)?, Some(snapshot.id), schema, spec);
        let mut writer = match (self.metadata().format_version(), content) {
            (FormatVersion::V1, _) => builder.build_v1(),
            (_, ManifestContentType::Data) => builder.build_v2_data(),
            (_, ManifestContentType::Deletes) => builder.build_v2_deletes(),
        };
        for ManifestEntry { status, snapshot_id, sequence_number, file_sequence_number, data_file } in entries {
            // A negative number has the entry inherit the snapshot's.
            let sequence_number = sequence_number.unwrap_or(-1);
            match status {
                ManifestStatus::Added => writer.add_file(data_file, sequence_number),
                ManifestStatus::Deleted => writer.add_delete_file(data_file, sequence_number, file_sequence_number),
                ManifestStatus::Existing => {
                    let added_by = snapshot_id.unwrap_or(snapshot.id);
                    writer.add_existing_file(data_file, added_by, sequence_number, file_sequence_number)
                }
            }?;
        }
        let manifest = writer.write_manifest_file().await?;
        self.store(&memory, location).await?;
        Ok(manifest)
    }

    pub(crate) async fn write_manifest_list(
        &self,
        location: &str,
        snapshot: NewSnapshot,
        manifests: Vec<ManifestFile>,
    ) -> Result<()> {
        let memory = FileIO::new_with_memory();
        let output = memory.new_output(location)?.writer().await?;
        let mut writer = match self.metadata().format_version() {
            FormatVersion::V1 => ManifestListWriter::v1(output, snapshot.id, snapshot.parent),
            _ => ManifestListWriter::v2(output, snapshot.id, snapshot.parent, snapshot.sequence_number),
        };
        writer.add_manifests(manifests.into_iter())?;
        writer.close().await?;
        self.store(&memory, location).await
    }

    /// The `iceberg` crate encodes into memory, and the commit makes the bytes durable.
    async fn store(&self, memory: &FileIO, location: &str) -> Result<()> {
        Ok(self.storage().stage(location, memory.new_input(location)?.read().await?).await?)
    }
}
