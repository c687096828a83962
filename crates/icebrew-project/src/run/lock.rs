use std::fs::{File, TryLockError};

use super::Progress;
use crate::{Project, Result, file_error};

/// Commits are safe without it, but of two runs that build one table, the later would fail at the end.
pub(crate) const RUN: &str = "run";
pub(crate) const ALERTS: &str = "alerts";

/// Waits for one of the project's locks, and keeps others out until the file is dropped.
pub(crate) async fn acquire(project: &Project, name: &str, progress: &dyn Progress) -> Result<File> {
    let path = project.folder.join(format!("{}.{name}-lock", project.file.catalog.path));
    let folder_made = path.parent().map(std::fs::create_dir_all).transpose();
    let file = folder_made.and_then(|_| File::create(&path)).map_err(file_error("create", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(cause)) => Err(file_error("lock", &path)(cause)),
        Err(TryLockError::WouldBlock) => {
            progress.message("Waiting for another run of this project to end.");
            tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await?.map_err(file_error("lock", &path))
        }
    }
}
