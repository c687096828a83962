#![cfg(test)]

use icebrew_hooks::{Connection, ConnectionKind};

async fn keeps_and_lists_keys(root: &str) {
    let (hook, folder) =
        (Connection::new(ConnectionKind::Storage, root).storage().unwrap(), tempfile::tempdir().unwrap());
    let file = folder.path().join("file");
    std::fs::write(&file, "text").unwrap();
    for key in ["a/1.csv", "a/b/2.csv", "ab.csv", "c/3.csv"] {
        hook.upload(&file, key).await.unwrap();
    }
    assert!(hook.check_for_bucket().await.unwrap() && hook.check_for_key("ab.csv").await.unwrap());
    assert!(!hook.check_for_key("a/2.csv").await.unwrap());
    assert_eq!(hook.list_keys("a").await.unwrap(), ["a/1.csv", "a/b/2.csv", "ab.csv"]);
    assert_eq!(hook.list_prefixes("").await.unwrap(), ["a/", "c/"]);
    assert_eq!(hook.list_prefixes("a/").await.unwrap(), ["a/b/"]);
    assert_eq!(hook.read_key("c/3.csv").await.unwrap(), "text");
    let copy = folder.path().join("copy");
    assert!(hook.download("absent", &copy).await.is_err() && !copy.exists());
    hook.download("a/1.csv", &copy).await.unwrap();
    assert_eq!(std::fs::read_to_string(copy).unwrap(), "text");
}

#[tokio::test]
async fn a_folder_keeps_and_lists_keys() {
    let folder = tempfile::tempdir().unwrap();
    keeps_and_lists_keys(&format!("file://{}", folder.path().display())).await;
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn a_bucket_keeps_and_lists_keys() {
    assert!(std::env::var("AWS_ENDPOINT_URL").unwrap().starts_with("http://127.0.0.1:"));
    keeps_and_lists_keys(&format!("s3://lake/hooks-{}", std::process::id())).await;
    let absent = Connection::new(ConnectionKind::Storage, "s3://no-such-bucket").storage().unwrap();
    assert!(!absent.check_for_bucket().await.unwrap());
}
