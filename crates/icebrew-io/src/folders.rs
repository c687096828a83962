//! What a folder holds, and whether someone is writing there.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::SystemTime;

use futures::TryStreamExt;

use crate::location::Address;
use crate::{Result, Storage, failed, is_hidden, local_path, refused};

#[derive(Clone, Debug)]
pub struct ListedFile {
    pub location: String,
    pub size: u64,
    pub modified: SystemTime,
}

/// Tells other processes that a write is going on, until it is dropped or its process ends.
#[derive(Debug)]
pub struct Lease {
    _locked: Option<File>,
}

impl Storage {
    /// Every file below `folder`, in order. It follows no link, and skips names that start with `_` or `.`.
    pub async fn list(&self, folder: &str) -> Result<Vec<ListedFile>> {
        let Some(path) = local_path(folder).map(str::to_owned) else {
            let objects = self.list_objects(folder, true).await?.into_iter();
            let shown = objects.filter(|(name, metadata)| metadata.is_file() && !name.split('/').any(is_hidden));
            let file = |(name, metadata): (String, opendal::Metadata)| ListedFile {
                location: format!("{}/{name}", folder.trim_end_matches('/')),
                size: metadata.content_length(),
                modified: metadata.last_modified().map_or_else(SystemTime::now, Into::into),
            };
            return Ok(shown.map(file).collect());
        };
        let listing = tokio::task::spawn_blocking(move || {
            let mut files = Vec::new();
            descend(Path::new(&path), &mut files).map(|()| files)
        });
        let mut files = listing.await.map_err(failed("list", folder))?.map_err(failed("list", folder))?;
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }

    /// The paths from `folder` of all that it holds, hidden or not, in order. Those of folders end in `/`.
    pub async fn names_in(&self, folder: &str, recursive: bool) -> Result<Vec<String>> {
        let entries = self.list_objects(folder, recursive).await?.into_iter();
        Ok(entries.map(|(name, metadata)| if metadata.is_dir() { name + "/" } else { name }).collect())
    }

    /// In an object store, whether the folder's bucket exists.
    pub async fn has_folder(&self, folder: &str) -> Result<bool> {
        if let Some(path) = local_path(folder) {
            return Ok(Path::new(path).is_dir());
        }
        let (operator, key) = self.reach(folder).await?;
        let prefix = format!("{}/", key.trim_end_matches('/'));
        match async { operator.lister_with(&prefix).limit(1).await?.try_next().await }.await {
            // OpenDAL takes a missing bucket of S3 for a wrong setting.
            Err(error) if error.kind() == opendal::ErrorKind::NotFound || error.message().contains("NoSuchBucket") => {
                Ok(false)
            }
            listed => listed.map(|_| true).map_err(refused("list", folder)),
        }
    }

    /// What a remote folder holds, by path from there, in order.
    pub(crate) async fn list_objects(&self, folder: &str, recursive: bool) -> Result<Vec<(String, opendal::Metadata)>> {
        let (operator, key) = self.reach(folder).await?;
        let prefix = format!("{}/", key.trim_end_matches('/'));
        let entries = operator.list_with(&prefix).recursive(recursive).await.map_err(refused("list", folder))?;
        let named = entries.into_iter().map(opendal::Entry::into_parts).filter_map(|(path, metadata)| {
            let name = path.strip_prefix(prefix.trim_start_matches('/'))?.trim_end_matches('/');
            (!name.is_empty()).then(|| (name.to_owned(), metadata))
        });
        let mut entries: Vec<_> = named.collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }

    /// One spelling for all the locations that name the same file or folder.
    pub fn identity(&self, location: &str) -> String {
        let Some(path) = local_path(location) else {
            // A store may be given doubled slashes, and then lists the file without.
            let parts =
                |address: Address| address.key.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
            return Address::of(location)
                .map_or(location.to_owned(), |address| Address { key: &parts(address), ..address }.to_string());
        };
        format!("file://{}", fs::canonicalize(path).as_deref().unwrap_or(Path::new(path)).display())
    }

    /// Any number of writers can hold a lease on one folder.
    pub fn lease(&self, folder: &str) -> Result<Lease> {
        let Some(path) = local_path(folder) else { return Ok(Lease { _locked: None }) };
        let opened = fs::create_dir_all(path).and_then(|()| File::open(path));
        opened
            .and_then(|file| file.lock_shared().map(|()| Lease { _locked: Some(file) }))
            .map_err(failed("lock", folder))
    }

    /// Remote storage has no locks, so there a write may always be going on.
    pub fn is_leased(&self, folder: &str) -> Result<bool> {
        let Some(path) = local_path(folder) else { return Ok(true) };
        match File::open(path).map_err(failed("open", folder))?.try_lock() {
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
        if !is_hidden(entry.file_name()) {
            visit(entry).or_else(unless_gone)?;
        }
    }
    Ok(())
}
