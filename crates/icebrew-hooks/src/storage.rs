//! Keys in a bucket or folder. The names are those of Airflow's `S3Hook`.

use std::fs::File;
use std::path::Path;

use bytes::Bytes;
use icebrew_io::{Glob, Storage, is_url};

use crate::{Connection, HookError, Result};

/// Keys are paths below the connection's address.
#[derive(Clone, Debug)]
pub struct StorageHook {
    storage: Storage,
    root: String,
}

impl Connection {
    pub fn storage(&self) -> Result<StorageHook> {
        if !is_url(self.url.expose()) {
            return Err(HookError::Invalid("`url` is not like s3://BUCKET/FOLDER, in quotes".to_owned()));
        }
        let storage = Storage::with_settings(self.storage.as_deref().cloned().unwrap_or_default())?;
        Ok(StorageHook::new(storage, self.url.expose()))
    }
}

impl StorageHook {
    pub fn new(storage: Storage, root: &str) -> Self {
        Self { storage, root: root.trim_end_matches('/').to_owned() }
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// A key that is a URL stays as it is.
    pub fn location(&self, key: &str) -> String {
        if is_url(key) { key.to_owned() } else { format!("{}/{}", self.root, key.trim_start_matches('/')) }
    }

    pub async fn check_for_bucket(&self) -> Result<bool> {
        Ok(self.storage.has_folder(&self.root).await?)
    }

    pub async fn check_for_key(&self, key: &str) -> Result<bool> {
        Ok(self.storage.exists(&self.location(key)).await?)
    }

    /// The locations of the files that `pattern` matches, as a source's `path` would.
    pub async fn find(&self, pattern: &str) -> Result<Vec<String>> {
        let glob = match icebrew_io::local_path(&self.root) {
            Some(folder) => Glob::new(Path::new(folder), pattern)?,
            None => Glob::new(Path::new("/"), &self.location(pattern))?,
        };
        Ok(self.storage.find(&glob).await?.into_iter().map(|file| file.location).collect())
    }

    /// Every key that starts with `prefix`, in order.
    pub async fn list_keys(&self, prefix: &str) -> Result<Vec<String>> {
        self.list(prefix, false).await
    }

    /// What keys that start with `prefix` have up to their next `/`, in order.
    pub async fn list_prefixes(&self, prefix: &str) -> Result<Vec<String>> {
        self.list(prefix, true).await
    }

    pub async fn read_key(&self, key: &str) -> Result<Bytes> {
        Ok(self.storage.read(&self.location(key)).await?)
    }

    /// It replaces what the key holds.
    pub async fn upload(&self, file: &Path, key: &str) -> Result<()> {
        let file = File::open(file).map_err(|cause| HookError::Unreachable(file.display().to_string(), cause))?;
        Ok(self.storage.upload(&self.location(key), file).await?)
    }

    /// The file appears whole, or not at all.
    pub async fn download(&self, key: &str, file: &Path) -> Result<()> {
        let (mut content, target) = (self.storage.on_disk(&self.location(key)).await?, file.to_owned());
        let copy = tokio::task::spawn_blocking(move || {
            let mut draft = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
            std::io::copy(&mut content, &mut draft)?;
            Ok(draft.persist(target).map(drop)?)
        });
        let copied = copy.await.unwrap_or_else(|cause| Err(std::io::Error::other(cause)));
        copied.map_err(|cause| HookError::Unreachable(file.display().to_string(), cause))
    }

    async fn list(&self, prefix: &str, wants_folders: bool) -> Result<Vec<String>> {
        let folder = &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)];
        let names = self.storage.names_in(&self.location(folder), !wants_folders).await?.into_iter();
        let keys = names.filter(|name| name.ends_with('/') == wants_folders).map(|name| format!("{folder}{name}"));
        Ok(keys.filter(|key| key.starts_with(prefix)).collect())
    }
}
