use std::collections::BTreeSet;
use std::time::Duration;

use icebrew_metadata::{ORPHAN_AGE, Retention};
use icebrew_table::{Change, Codec, Compaction, Health, Partitions, Problem};
use parquet::basic::Compression;
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::Fixture;

const NEWEST_ONLY: Retention = Retention { older_than: None, keep: Some(1) };

impl Fixture {
    /// `s.t`, sorted by `id`, with a file for each id from `inserts` down to 1, and for its negative.
    async fn scattered(inserts: usize) -> Self {
        let fixture = Self::new();
        fixture.script("CREATE TABLE s.t (id INT) WRITE ORDERED BY id").await;
        for id in (1..=inserts).rev() {
            fixture.rows(&format!("INSERT INTO s.t VALUES ({id}), (-{id})")).await;
        }
        fixture
    }

    async fn files_on_disk(&self, folder: &str) -> BTreeSet<String> {
        let files = self.warehouse.engine().storage().list(&format!("{}/{folder}", self.warehouse.location())).await;
        files.unwrap().into_iter().map(|file| file.location).collect()
    }

    async fn problems(&self) -> Vec<Problem> {
        Health::of(&self.load("s.t").await).await.unwrap().findings.iter().map(|finding| finding.problem).collect()
    }
}

#[tokio::test]
async fn compaction_sorts_folds_deletes_in_and_changes_the_codec() {
    let fixture = Fixture::scattered(5).await;
    fixture.script("DELETE FROM s.t WHERE id < -1").await;
    assert_eq!(fixture.problems().await, [Problem::SmallFiles, Problem::DeleteDebt]);
    let (engine, before) = (fixture.warehouse.engine(), fixture.files_on_disk("s").await);
    let options = Compaction { codec: Some(Codec::Snappy), dry_run: true, ..Compaction::default() };
    assert_eq!(engine.compact(&fixture.load("s.t").await, &options).await.unwrap().delete_files_removed, 4);
    assert_eq!(fixture.files_on_disk("s").await, before);

    engine.compact(&fixture.load("s.t").await, &Compaction { dry_run: false, ..options }).await.unwrap();
    assert_eq!((fixture.text("SELECT id FROM s.t").await.as_str(), fixture.problems().await), ("-1 1 2 3 4 5", vec![]));
    let file = std::fs::File::open(&fixture.text("SELECT file_path FROM s.t.files").await["file://".len()..]).unwrap();
    assert_eq!(
        SerializedFileReader::new(file).unwrap().metadata().row_group(0).column(0).compression(),
        Compression::SNAPPY
    );
}

#[tokio::test]
async fn compaction_brings_back_no_row_that_was_deleted_meanwhile_and_stops_no_replacement() {
    let (fixture, options) = (Fixture::scattered(2).await, Compaction::default());
    let (engine, outdated) = (fixture.warehouse.engine(), fixture.load("s.t").await);
    fixture.script("DELETE FROM s.t WHERE id = 1").await;
    assert_eq!(engine.compact(&outdated, &options).await.unwrap().partitions_skipped, 1);
    assert_eq!(fixture.text("SELECT id FROM s.t ORDER BY id").await, "-2 -1 2");

    let outdated = fixture.load("s.t").await;
    engine.compact(&outdated, &options).await.unwrap();
    let files = fixture.warehouse.stage(&outdated, fixture.rows("SELECT 7 AS id").await).await.unwrap();
    outdated.commit(&Change::replace(Partitions::all(), files)).await.unwrap();
    assert_eq!(fixture.text("SELECT id FROM s.t").await, "7");
}

#[tokio::test]
async fn expiry_deletes_what_nothing_needs_and_spares_tags() {
    let fixture = Fixture::scattered(1).await;
    fixture
        .script("ALTER TABLE s.t CREATE TAG kept; INSERT OVERWRITE s.t VALUES (5); INSERT OVERWRITE s.t VALUES (6)")
        .await;
    let (table, before) = (fixture.load("s.t").await, fixture.files_on_disk("s").await);
    assert!(table.expire(Retention::default(), false).await.unwrap().snapshots.is_empty());
    let planned = table.expire(NEWEST_ONLY, true).await.unwrap();
    assert_eq!((planned.snapshots.len(), &fixture.files_on_disk("s").await), (1, &before));
    table.expire(NEWEST_ONLY, false).await.unwrap();
    assert_eq!(&before - &fixture.files_on_disk("s").await, planned.removal.files.into_iter().collect());
    assert_eq!(fixture.files_on_disk("s/t/data").await.len(), 2);
    fixture.script("SELECT * FROM s.t => 6;\n SELECT * FROM s.t VERSION AS OF 'kept' => -1 1").await;
    assert!(fixture.load("s.t").await.remove_orphans(Duration::ZERO, true).await.unwrap().files.is_empty());
}

#[tokio::test]
async fn orphan_removal_spares_young_files_running_writes_and_other_tables() {
    let fixture = Fixture::scattered(1).await;
    fixture.script("CREATE TABLE s.inner LOCATION 's/t/inner' AS SELECT 1 AS a").await;
    let writer = fixture.load("s.t").await;
    let staged = fixture.warehouse.stage(&writer, fixture.rows("SELECT 7 AS id").await).await.unwrap();
    let remove = async |age| fixture.load("s.t").await.remove_orphans(age, false).await.unwrap().files;
    assert!(remove(Duration::ZERO).await.is_empty());
    drop(writer);
    assert!(remove(ORPHAN_AGE).await.is_empty());
    assert_eq!(remove(Duration::ZERO).await, [staged[0].file_path()]);
    fixture.script("SELECT * FROM s.inner, s.t => 1,-1 1,1").await;
}

#[tokio::test]
async fn a_table_that_shares_its_files_with_another_deletes_none_of_them() {
    let fixture = Fixture::scattered(1).await;
    let table = fixture.load("s.t").await;
    fixture.warehouse.register(&"s.twin".parse().unwrap(), table.metadata_file(), Vec::new()).await.unwrap();
    fixture.script("INSERT OVERWRITE s.t VALUES (5)").await;
    fixture.load("s.t").await.expire(NEWEST_ONLY, false).await.unwrap();
    fixture.script("DROP TABLE s.t PURGE;\n SELECT * FROM s.twin => -1 1").await;
}

#[tokio::test]
async fn commits_merge_small_manifests_and_maintenance_bounds_the_rest() {
    let fixture = Fixture::scattered(112).await;
    assert_eq!(fixture.text("SELECT count(*) FROM s.t.manifests").await, "13");
    let tree = fixture.load("s.t").await.tree(0).await.unwrap();
    assert_eq!(tree.snapshot.unwrap().manifests.iter().filter(|manifest| !manifest.reused).count(), 1);
    assert_eq!(fixture.problems().await, [Problem::SmallFiles, Problem::ManyManifests, Problem::OldSnapshots]);
    assert_eq!(fixture.load("s.t").await.rewrite_manifests(false).await.unwrap().manifests_after, 1);
    fixture.warehouse.engine().maintain(&fixture.load("s.t").await, false).await.unwrap();
    assert_eq!(fixture.problems().await, []);
    fixture.script("SELECT count(*), max(id) FROM s.t => 224,112;\n SELECT count(*) FROM s.t.snapshots => 100").await;
}

#[tokio::test]
async fn metadata_files_that_left_the_log_are_removed() {
    let fixture = Fixture::scattered(0).await;
    let properties = "'write.metadata.delete-after-commit.enabled' = false, 'write.metadata.previous-versions-max' = 1";
    fixture
        .script(&format!(
            "ALTER TABLE s.t SET TBLPROPERTIES ({properties}); INSERT INTO s.t VALUES (1); INSERT INTO s.t VALUES (2)"
        ))
        .await;
    assert_eq!(fixture.problems().await, [Problem::OldMetadataFiles]);
    assert_eq!(fixture.load("s.t").await.remove_old_metadata(false).await.unwrap().files.len(), 2);
    assert_eq!(fixture.files_on_disk("s").await.iter().filter(|file| file.ends_with(".json")).count(), 2);
}
