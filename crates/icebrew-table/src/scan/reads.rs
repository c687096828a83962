use std::sync::{Mutex, MutexGuard, PoisonError};

use icebrew_metadata::{LiveFile, Selection};
use indexmap::IndexMap;

/// The column that numbers a row's file within a [`ReadLog`].
pub(crate) const FILE_NUMBER: &str = "__icebrew_file";
/// The column of a row's position in its file.
pub(crate) const POSITION: &str = "__icebrew_position";

/// What a statement has read of the table that it changes.
#[derive(Debug, Default)]
pub(crate) struct ReadLog(Mutex<Reads>);

#[derive(Debug, Default)]
pub(crate) struct Reads {
    pub(crate) selections: Vec<Selection>,
    /// By path.
    pub(crate) files: IndexMap<String, LiveFile>,
}

impl ReadLog {
    /// Returns the number of each file.
    pub(super) fn record(&self, selection: Selection, files: &[LiveFile]) -> Vec<u32> {
        let mut reads = self.reads();
        reads.selections.push(selection);
        files.iter().map(|file| reads.files.insert_full(file.entry.path().to_owned(), file.clone()).0 as u32).collect()
    }

    pub(crate) fn take(&self) -> Reads {
        std::mem::take(&mut *self.reads())
    }

    fn reads(&self) -> MutexGuard<'_, Reads> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
