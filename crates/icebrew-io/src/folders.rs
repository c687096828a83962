//! What upkeep must know of a folder before it deletes from it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::SystemTime;

use crate::location::local_path;
use crate::{Result, Storage, failed};

#[derive(Clone, Debug)]
pub struct ListedFile {
    pub location: String,
    pub size: u64,
    pub modified: SystemTime,
}

/// Tells other processes that a write is going on, until it is dropped or its process ends.
#[derive(Debug)]
pub struct Lease {
    _locked: File,
}

impl Storage {
    /// Every file below `folder`, in order. It follows no link, and skips names that start with `_` or `.`.
    pub async fn list(&self, folder: &str) -> Result<Vec<ListedFile>> {
        let path = local_path(folder)?.to_owned();
        let listing = tokio::task::spawn_blocking(move || {
            let mut files = Vec::new();
            descend(Path::new(&path), &mut files).map(|()| files)
        });
        let mut files = listing.await.map_err(failed("list", folder))?.map_err(failed("list", folder))?;
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }

    /// One spelling for all the locations that name the same file or folder.
    pub fn identity(&self, location: &str) -> String {
        let Ok(path) = local_path(location) else { return location.to_owned() };
        format!("file://{}", fs::canonicalize(path).as_deref().unwrap_or(Path::new(path)).display())
    }

    /// Any number of writers can hold a lease on one folder.
    pub fn lease(&self, folder: &str) -> Result<Lease> {
        let path = local_path(folder)?;
        let opened = fs::create_dir_all(path).and_then(|()| File::open(path));
        opened.and_then(|file| file.lock_shared().map(|()| Lease { _locked: file })).map_err(failed("lock", folder))
    }

    pub fn is_leased(&self, folder: &str) -> Result<bool> {
        match File::open(local_path(folder)?).map_err(failed("open", folder))?.try_lock() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(cause)) => Err(failed("lock", folder)(cause)),
        }
    }
}

fn descend(path: &Path, files: &mut Vec<ListedFile>) -> io::Result<()> {
    let mut visit = |entry: fs::DirEntry| {
        let metadata = entry.metadata()?;
        if metadata.is_dir() {
            return descend(&entry.path(), files);
        }
        if metadata.is_file() {
            let location = format!("file://{}", entry.path().display());
            files.push(ListedFile { location, size: metadata.len(), modified: metadata.modified()? });
        }
        Ok(())
    };
    // Writers delete their drafts while the listing runs.
    let unless_gone = |cause: io::Error| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) };
    let entries = match fs::read_dir(path) {
        Ok(entries) => entries,
        Err(cause) => return unless_gone(cause),
    };
    for entry in entries {
        let entry = entry?;
        if !crate::is_hidden(&entry.file_name()) {
            visit(entry).or_else(unless_gone)?;
        }
    }
    Ok(())
}
