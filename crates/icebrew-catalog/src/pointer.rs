//! The commit of catalogs that hold only a pointer to each table's metadata file.

use iceberg::TableUpdate;
use icebrew_io::Storage;

use crate::{CommitOutcome, Result, TableName, TableVersion};

pub(crate) trait Pointers: Sync {
    fn storage(&self) -> &Storage;

    fn pointer(&self, name: &TableName) -> impl Future<Output = Result<Option<String>>> + Send;

    /// Points to `next` if the pointer is `base`, or if there is none and `base` is `None`. It must not try twice:
    /// a second try would take the first for another writer.
    fn swap(
        &self,
        name: &TableName,
        base: Option<&str>,
        next: &TableVersion,
    ) -> impl Future<Output = Result<bool>> + Send;
}

pub(crate) async fn load(catalog: &impl Pointers, name: &TableName) -> Result<Option<TableVersion>> {
    let mut pointer = catalog.pointer(name).await?;
    while let Some(location) = pointer {
        let version = TableVersion::read(catalog.storage(), location.clone()).await;
        // Quick writers may have deleted the file since.
        pointer = if version.is_err() { catalog.pointer(name).await? } else { None };
        if pointer.as_ref().is_none_or(|now| *now == location) {
            return version.map(Some);
        }
    }
    Ok(None)
}

pub(crate) async fn commit(
    catalog: &impl Pointers,
    name: &TableName,
    base: &TableVersion,
    updates: Vec<TableUpdate>,
) -> Result<CommitOutcome> {
    let (storage, expected) = (catalog.storage(), base.is_written().then_some(base.location.as_str()));
    if catalog.pointer(name).await?.as_deref() != expected {
        return Ok(CommitOutcome::Overtaken);
    }
    let next = base.write_next(storage, updates).await?;
    match catalog.swap(name, expected, &next).await {
        Ok(false) => {
            // Some engines take the newest metadata file that they can list, so a loser's must not stay.
            storage.delete(&next.location).await?;
            return Ok(CommitOutcome::Overtaken);
        }
        Err(cause) if !catalog.pointer(name).await.is_ok_and(|now| now.as_ref() == Some(&next.location)) => {
            return Ok(CommitOutcome::Unconfirmed(cause));
        }
        _ => next.delete_unlogged(storage, base).await,
    }
    Ok(CommitOutcome::Landed(next))
}

pub(crate) async fn register(catalog: &impl Pointers, name: &TableName, metadata_file: &str) -> Result<bool> {
    catalog.swap(name, None, &TableVersion::read(catalog.storage(), metadata_file.to_owned()).await?).await
}
