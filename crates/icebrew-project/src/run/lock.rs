use std::fs::{File, TryLockError};
use std::path::Path;

use icebrew_io::local_path;
use icebrew_metadata::RECORDS_FOLDER;

use super::Progress;
use crate::{Project, Result, file_error};

/// Commits are safe without it, but two runs that build one table would both do the work.
pub(crate) const RUN: &str = "run";
pub(crate) const ALERTS: &str = "alerts";

/// Waits for one of the project's locks, and keeps others out until the file is dropped.
/// A project that keeps nothing on this machine has none.
pub(crate) async fn acquire(project: &Project, name: &str, progress: &dyn Progress) -> Result<Option<File>> {
    let in_warehouse =
        || Some(Path::new(local_path(project.warehouse.location())?).join(RECORDS_FOLDER).join("project"));
    let Some(beside) = project.file.catalog.file(&project.folder).or_else(in_warehouse) else { return Ok(None) };
    let path = beside.with_added_extension(format!("{name}-lock"));
    let folder_made = path.parent().map(std::fs::create_dir_all).transpose();
    let file = folder_made.and_then(|_| File::create(&path)).map_err(file_error("create", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::Error(cause)) => Err(file_error("lock", &path)(cause)),
        Err(TryLockError::WouldBlock) => {
            progress.message("Waiting for another run of this project to end.");
            tokio::task::spawn_blocking(move || file.lock().map(|()| Some(file)))
                .await?
                .map_err(file_error("lock", &path))
        }
    }
}
