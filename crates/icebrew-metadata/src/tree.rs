//! The layers between a table's name and its files.

use iceberg::spec::{DataContentType, ManifestContentType};
use icebrew_catalog::TableName;
use serde::Serialize;

use crate::manifest_list::live_files;
use crate::{FileEntry, Result, Table};

#[derive(Clone, Debug, Serialize)]
pub struct Tree {
    pub table: TableName,
    pub location: String,
    pub metadata_file: String,
    pub format_version: u8,
    pub snapshots: usize,
    pub snapshot: Option<SnapshotNode>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SnapshotNode {
    pub snapshot_id: i64,
    pub operation: String,
    pub manifest_list: String,
    pub manifests: Vec<ManifestNode>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ManifestNode {
    pub path: String,
    pub holds_deletes: bool,
    /// Whether an earlier snapshot wrote it.
    pub reused: bool,
    pub added_snapshot_id: i64,
    pub file_count: usize,
    /// The first few.
    pub files: Vec<FileNode>,
}

#[derive(Clone, Debug, Serialize)]
pub struct FileNode {
    pub path: String,
    pub content: &'static str,
    pub partition: String,
    pub records: u64,
    pub bytes: u64,
}

impl Table {
    /// The snapshot that the table shows, with up to `most_files` files of each manifest.
    pub async fn tree(&self, most_files: usize) -> Result<Tree> {
        let mut node = self.snapshot().map(|snapshot| SnapshotNode {
            snapshot_id: snapshot.snapshot_id(),
            operation: snapshot.summary().operation.as_str().to_owned(),
            manifest_list: snapshot.manifest_list().to_owned(),
            manifests: Vec::new(),
        });
        if let Some(node) = &mut node {
            for manifest in self.manifest_list().await? {
                let is_counted = most_files == 0 && live_files(&manifest).is_some();
                let entries = if is_counted { Vec::new() } else { self.entries_of(&manifest).await? };
                node.manifests.push(ManifestNode {
                    holds_deletes: manifest.content == ManifestContentType::Deletes,
                    reused: manifest.added_snapshot_id != node.snapshot_id,
                    added_snapshot_id: manifest.added_snapshot_id,
                    file_count: live_files(&manifest).unwrap_or(entries.len()),
                    files: entries.iter().take(most_files).map(file_node).collect(),
                    path: manifest.manifest_path,
                });
            }
        }
        Ok(Tree {
            table: self.name().clone(),
            location: self.metadata().location().to_owned(),
            metadata_file: self.metadata_file().to_owned(),
            format_version: self.metadata().format_version() as u8,
            snapshots: self.metadata().snapshots().len(),
            snapshot: node,
        })
    }
}

fn file_node(entry: &FileEntry) -> FileNode {
    FileNode {
        path: entry.path().to_owned(),
        content: match entry.content() {
            DataContentType::Data => "data",
            DataContentType::PositionDeletes if entry.content_range().is_some() => "deletion vector",
            DataContentType::PositionDeletes => "position deletes",
            DataContentType::EqualityDeletes => "equality deletes",
        },
        partition: entry.partitioning().describe(entry.partition()),
        records: entry.records(),
        bytes: entry.size(),
    }
}
