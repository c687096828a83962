#![cfg(test)]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use icebrew_io::{Glob, IoError, Storage, resolve};

async fn find(folder: &Path, pattern: &str) -> Result<Vec<String>, IoError> {
    let prefix = resolve(folder, "").len() + 1;
    let found = Storage::new()?.find(&Glob::new(folder, pattern)?).await?;
    Ok(found.into_iter().map(|file| file.location[prefix..].to_owned()).collect())
}

#[tokio::test]
async fn patterns_follow_links_take_folders_whole_and_skip_hidden_names() {
    let folder = tempfile::Builder::new().prefix("odd [name] ").tempdir().unwrap();
    let folder = folder.path();
    for name in ["raw/a.jsonl", "raw/_SUCCESS", "raw/.a.crc", "raw/hour=1/b.jsonl", "raw/_tmp/c.jsonl", "other/d.txt"] {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), "").unwrap();
    }
    symlink(folder.join("other"), folder.join("raw/linked")).unwrap();
    symlink(folder.join("raw"), folder.join("raw/loop")).unwrap();

    assert_eq!(find(folder, "raw/*").await.unwrap(), ["raw/a.jsonl", "raw/hour=1/b.jsonl", "raw/linked/d.txt"]);
    assert_eq!(find(folder, "other/../raw/**/b.*").await.unwrap(), ["raw/hour=1/b.jsonl"]);
    assert!(find(folder, "nowhere/*").await.unwrap().is_empty());

    symlink(folder.join("gone"), folder.join("raw/dangling")).unwrap();
    assert!(find(folder, "raw/*").await.unwrap_err().to_string().contains("dangling"));
}

#[tokio::test]
async fn other_storage_is_refused_by_name() {
    let error = Storage::new().unwrap().read("ftp://bucket/key").await.unwrap_err();
    assert!(matches!(error, IoError::UnsupportedLocation(location) if location == "ftp://bucket/key"));
}

#[tokio::test(flavor = "multi_thread")]
async fn of_syncs_that_wait_together_only_that_of_a_lost_file_fails() {
    let (folder, storage) = (tempfile::tempdir().unwrap(), Storage::new().unwrap());
    let files: Vec<_> = (0..100).map(|number| resolve(folder.path(), &format!("{}/{number}", number % 7))).collect();
    for file in &files {
        storage.stage(file, "rows").await.unwrap();
    }
    assert!(storage.stage(&files[0], "again").await.is_err());
    storage.delete(&files[60]).await.unwrap();
    let synced = futures::future::join_all(files.iter().map(|file| storage.sync([file.as_str()]))).await;
    let failed: Vec<_> = synced.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref().err()?))).collect();
    assert!(matches!(failed[..], [(60, error)] if error.is_not_found()), "{failed:?}");
}
