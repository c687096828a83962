//! From a snapshot to the files that a read must open, with the deletes of each.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::sync::Arc;

use futures::TryStreamExt;
use iceberg::spec::{DataContentType, ManifestContentType, ManifestFile, NestedField};
use serde::Serialize;

use crate::manifest_list::live_files;
use crate::manifest_store::in_parallel;
use crate::ranges::manifest_range;
use crate::{FileEntry, Partitions, Result, Table, Tuple, ValueRange};

/// A condition on rows that can be judged from the ranges of their values.
pub trait Filter: Debug + Send + Sync {
    /// Whether each of `count` sets of rows may hold one that meets the condition.
    fn may_match(&self, count: usize, range: &dyn Fn(usize, &NestedField) -> ValueRange) -> Vec<bool>;
}

/// Some of a table's data files.
#[derive(Clone, Debug)]
pub enum Selection {
    All,
    Matching(Arc<dyn Filter>),
    Partitions(Partitions),
    Paths(Arc<HashSet<String>>),
}

/// A data file, and the delete files that apply to it.
#[derive(Clone, Debug)]
pub struct LiveFile {
    pub entry: FileEntry,
    pub deletes: Vec<FileEntry>,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Oldest first.
    pub files: Vec<LiveFile>,
    /// Every live delete file of the manifests that were read, whether it applies or not.
    pub delete_files: Vec<FileEntry>,
    pub pruning: Pruning,
}

/// What is left after each layer. Delete files and their manifests are not counted.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Pruning {
    pub manifests_total: usize,
    pub manifests_read: usize,
    pub files_total: usize,
    pub files_in_manifests_read: usize,
    pub files_in_matching_partitions: usize,
    pub files_read: usize,
}

impl Table {
    pub async fn plan(&self, selection: &Selection) -> Result<Plan> {
        let mut plan = Plan::default();
        let mut manifests = self.manifest_list().await?;
        manifests.retain(|manifest| live_files(manifest) != Some(0));
        let (table, selection) = (Arc::new(self.clone()), Arc::new(selection.clone()));
        let mut reads = Vec::new();
        let wanted = self.may_hold(&selection, &manifests)?;
        for (manifest, wanted) in manifests.into_iter().zip(wanted).rev() {
            let (listed, is_data) = (live_files(&manifest), manifest.content == ManifestContentType::Data);
            plan.pruning.manifests_total += usize::from(is_data);
            if wanted {
                let (table, selection) = (Arc::clone(&table), Arc::clone(&selection));
                reads.push(async move { table.select(&selection, &manifest).await });
            } else if is_data {
                plan.pruning.files_total += listed.unwrap_or(0);
            }
        }
        let (mut reads, mut files) = (in_parallel(reads), Vec::new());
        while let Some((entries, counts)) = reads.try_next().await? {
            entries.first().inspect(|entry| self.remember(entry));
            let Some((live, in_partitions)) = counts else {
                plan.delete_files.extend(entries);
                continue;
            };
            plan.pruning.manifests_read += 1;
            plan.pruning.files_in_manifests_read += live;
            plan.pruning.files_in_matching_partitions += in_partitions;
            files.extend(entries);
        }
        plan.pruning.files_total += plan.pruning.files_in_manifests_read;
        plan.pruning.files_read = files.len();
        files.sort_by_key(FileEntry::sequence_number);
        let index = DeleteIndex::new(&plan.delete_files);
        plan.files = files.into_iter().map(|entry| LiveFile { deletes: index.deletes_of(&entry), entry }).collect();
        Ok(plan)
    }

    /// The live files of some partitions.
    pub async fn files_in(&self, partitions: &Partitions) -> Result<Vec<LiveFile>> {
        Ok(self.plan(&Selection::Partitions(partitions.clone())).await?.files)
    }

    fn may_hold(&self, selection: &Selection, manifests: &[ManifestFile]) -> Result<Vec<bool>> {
        let mut specs = HashMap::new();
        for id in manifests.iter().map(|manifest| manifest.partition_spec_id).collect::<HashSet<_>>() {
            specs.insert(id, self.partitioning(id)?);
        }
        let spec = |manifest: &ManifestFile| &*specs[&manifest.partition_spec_id];
        Ok(match selection {
            Selection::All | Selection::Paths(_) => vec![true; manifests.len()],
            Selection::Partitions(chosen) => manifests.iter().map(|file| chosen.may_be_in(file, spec(file))).collect(),
            Selection::Matching(filter) => filter.may_match(manifests.len(), &|position, column| {
                manifest_range(&manifests[position], spec(&manifests[position]), column)
            }),
        })
    }

    /// A manifest's selected files. For data files, also how many it holds, and how many of those their partition
    /// did not rule out.
    async fn select(
        &self,
        selection: &Selection,
        manifest: &ManifestFile,
    ) -> Result<(Vec<FileEntry>, Option<(usize, usize)>)> {
        let mut entries = self.entries_of(manifest).await?;
        if manifest.content == ManifestContentType::Deletes {
            return Ok((entries, None));
        }
        let live = entries.len();
        let keep =
            |entries: &mut Vec<FileEntry>, filter: &dyn Filter, range: fn(&FileEntry, &NestedField) -> ValueRange| {
                let mut wanted = filter.may_match(entries.len(), &|at, column| range(&entries[at], column)).into_iter();
                entries.retain(|_| wanted.next().unwrap_or(true));
            };
        match selection {
            Selection::All => {}
            Selection::Paths(paths) => entries.retain(|entry| paths.contains(entry.path())),
            Selection::Partitions(chosen) => {
                let positions = chosen.positions(self, &self.partitioning(manifest.partition_spec_id)?.spec)?;
                entries.retain(|entry| chosen.contains(&positions, entry.partition()));
            }
            Selection::Matching(filter) => keep(&mut entries, &**filter, FileEntry::partition_range),
        }
        let in_partitions = entries.len();
        if let Selection::Matching(filter) = selection {
            keep(&mut entries, &**filter, FileEntry::column_range);
        }
        Ok((entries, Some((live, in_partitions))))
    }
}

/// Finds a data file's deletes by the rules of the Iceberg spec's "Scan Planning".
#[derive(Default)]
struct DeleteIndex<'a> {
    by_path: HashMap<&'a str, Vec<&'a FileEntry>>,
    by_partition: HashMap<(i32, &'a Tuple), Vec<&'a FileEntry>>,
    everywhere: Vec<&'a FileEntry>,
}

impl<'a> DeleteIndex<'a> {
    fn new(deletes: &'a [FileEntry]) -> Self {
        let mut index = Self::default();
        for delete in deletes {
            let by_equality = delete.content() == DataContentType::EqualityDeletes;
            match delete.referenced_file().filter(|_| !by_equality) {
                Some(path) => index.by_path.entry(path).or_default().push(delete),
                None if by_equality && delete.partitioning().spec.is_unpartitioned() => index.everywhere.push(delete),
                None => index.by_partition.entry((delete.spec_id(), delete.partition())).or_default().push(delete),
            }
        }
        index
    }

    fn deletes_of(&self, file: &FileEntry) -> Vec<FileEntry> {
        let applies = |delete: &&FileEntry| match delete.content() {
            DataContentType::EqualityDeletes => file.sequence_number() < delete.sequence_number(),
            _ => {
                let path = file.path().as_bytes();
                file.sequence_number() <= delete.sequence_number()
                    && (delete.referenced_file().is_some()
                        || delete.deleted_paths().is_none_or(|(lower, upper)| lower <= path && path <= upper))
            }
        };
        let nearby = [self.by_path.get(file.path()), self.by_partition.get(&(file.spec_id(), file.partition()))];
        let candidates = nearby.into_iter().flatten().flatten().chain(&self.everywhere).copied();
        let mut deletes: Vec<_> = candidates.filter(applies).cloned().collect();
        // A deletion vector holds all position deletes that came before it.
        if deletes.iter().any(|delete| delete.content_range().is_some()) {
            deletes.retain(|delete| {
                delete.content_range().is_some() || delete.content() == DataContentType::EqualityDeletes
            });
        }
        deletes
    }
}
