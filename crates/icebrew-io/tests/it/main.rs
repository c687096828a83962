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
