use std::collections::HashSet;
use std::sync::Arc;

use iceberg::spec::DataFile;

use crate::table::CARRIED_PREFIX;
use crate::{Partitions, Selection};

/// What one commit does to a table's rows.
#[derive(Clone, Debug, Default)]
pub struct Change {
    /// Each with its partition spec, unless that is the table's default.
    pub(crate) added: Vec<(Option<i32>, DataFile)>,
    /// Paths of data files, all of which lie in `reads`.
    pub(crate) removed: HashSet<String>,
    pub(crate) replaced: Option<Partitions>,
    pub(crate) reads: Vec<Selection>,
    pub(crate) upkeep: Option<Upkeep>,
    pub(crate) carried: Vec<(String, String)>,
    pub(crate) companions: Vec<String>,
}

/// A change that leaves the rows as they are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Upkeep {
    DataFiles,
    Manifests,
}

impl Change {
    pub fn append(files: Vec<DataFile>) -> Self {
        Self { added: files.into_iter().map(|file| (None, file)).collect(), ..Self::default() }
    }

    /// Puts `files` in place of all that `partitions` hold.
    pub fn replace(partitions: Partitions, files: Vec<DataFile>) -> Self {
        let reads = vec![Selection::Partitions(partitions.clone())];
        Self { replaced: Some(partitions), reads, ..Self::append(files) }
    }

    /// Puts `files` in place of the data files at `paths`, whose rows they hold.
    pub fn rewrite(paths: HashSet<String>, files: Vec<DataFile>) -> Self {
        let reads = vec![Selection::Paths(Arc::new(paths.clone()))];
        Self { removed: paths, reads, upkeep: Some(Upkeep::DataFiles), ..Self::append(files) }
    }

    /// Adds data or delete files that are partitioned by the spec `spec_id`.
    pub fn adding(mut self, spec_id: i32, files: impl IntoIterator<Item = DataFile>) -> Self {
        self.added.extend(files.into_iter().map(|file| (Some(spec_id), file)));
        self
    }

    /// Says what the change was worked out from. It conflicts with any commit that adds, removes or deletes from
    /// a file of these selections.
    pub fn having_read(mut self, selections: impl IntoIterator<Item = Selection>) -> Self {
        self.reads.extend(selections);
        self
    }

    /// Removes data files that the change [has read](Change::having_read).
    pub fn removing(mut self, paths: impl IntoIterator<Item = String>) -> Self {
        self.removed.extend(paths);
        self
    }

    /// Sets the summary property `icebrew.NAME`, which later snapshots keep. The commit then conflicts with any
    /// other that changes such a property.
    pub fn carrying(mut self, name: &str, value: String) -> Self {
        self.carried.push((format!("{CARRIED_PREFIX}{name}"), value));
        self
    }

    /// Names other new files that must be durable before the commit.
    pub fn with_companions(mut self, locations: impl IntoIterator<Item = String>) -> Self {
        self.companions.extend(locations);
        self
    }

    /// Whether committing it would leave the table as it is.
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty() && self.replaced.is_none() && self.carried.is_empty()
    }

    /// The locations of the data and delete files that it adds.
    pub fn new_files(&self) -> impl Iterator<Item = &str> {
        self.added.iter().map(|(_, file)| file.file_path())
    }
}
