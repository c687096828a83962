use std::sync::Arc;

use iceberg::TableUpdate;
use icebrew_catalog::{Catalog, CatalogError, CommitOutcome, SqliteCatalog, TableVersion};
use icebrew_core::Day;
use icebrew_io::Storage;
use icebrew_metadata::MetadataError;
use icebrew_table::{Change, Partitions, Table, TableName};

use crate::Fixture;

const ALL: &str = "SELECT value FROM t.t ORDER BY value";

/// A row per value, on the day of its tens.
fn rows(values: &str) -> String {
    format!("SELECT (value / 10)::INT::DATE AS day, value FROM (SELECT unnest([{values}]) AS value)")
}

async fn replacement(fixture: &Fixture, table: &Table, day: i32, values: &str) -> Change {
    let files = fixture.warehouse.stage(table, fixture.rows(&rows(values)).await).await.unwrap();
    Change::replace(Partitions::days("day", [Day::from_epoch_days(day)]), files)
}

#[tokio::test]
async fn replaced_rows_stay_gone_when_their_manifest_is_rewritten_again() {
    let fixture = Fixture::new();
    let mut table = fixture.filled(&rows("10, 11, 20, 30")).await;
    for (day, values) in [(1, "12"), (2, "21, 22")] {
        table = table.commit(&replacement(&fixture, &table, day, values).await).await.unwrap();
    }
    assert_eq!(fixture.text(ALL).await, "12 21 22 30");
    let summary = &table.metadata().current_snapshot().unwrap().summary().additional_properties;
    assert_eq!((summary["total-records"].as_str(), summary["total-data-files"].as_str()), ("4", "3"));
}

#[tokio::test]
async fn writers_of_other_partitions_both_land_and_of_the_same_conflict() {
    let fixture = Fixture::new();
    let base = fixture.filled(&rows("10, 20")).await;
    base.commit(&replacement(&fixture, &base, 1, "11").await).await.unwrap();
    base.commit(&replacement(&fixture, &base, 2, "21").await).await.unwrap();
    let clash = base.commit(&replacement(&fixture, &base, 1, "12").await).await;
    assert!(matches!(clash, Err(MetadataError::Conflict { .. })));
    let stray = base.commit(&replacement(&fixture, &base, 3, "40").await).await;
    assert!(matches!(stray, Err(MetadataError::OutsideReplacement(_))));
    assert_eq!(fixture.text(ALL).await, "11 21");
}

#[tokio::test]
async fn two_commits_that_carry_a_record_conflict() {
    let base = Fixture::new();
    let table = base.table(&rows("1")).await;
    let change = |value: &str| Change::append(Vec::new()).carrying("offset", value.to_owned());
    table.commit(&change("1")).await.unwrap();
    assert!(matches!(table.commit(&change("2")).await, Err(MetadataError::Conflict { .. })));
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_appends_all_land_and_losers_leave_no_metadata_file() {
    let fixture = Fixture::new();
    fixture.table(&rows("0")).await;
    let append = |value: i32| {
        let warehouse = icebrew_table::Warehouse::local(fixture.folder.path(), Default::default()).unwrap();
        tokio::spawn(async move {
            let table = warehouse.table(&"t.t".parse().unwrap()).await.unwrap();
            warehouse.append(&table, warehouse.sql(&rows(&value.to_string())).await.unwrap()).await.unwrap();
        })
    };
    futures::future::try_join_all((1..=8).map(append)).await.unwrap();
    assert_eq!(fixture.text(ALL).await, "1 2 3 4 5 6 7 8");
    let files = std::fs::read_dir(fixture.folder.path().join("t/t/metadata")).unwrap();
    assert_eq!(files.filter(|file| file.as_ref().unwrap().path().extension().unwrap() == "json").count(), 9);
}

/// Never confirms a commit, whether it lands or not.
#[derive(Debug)]
struct Mute {
    catalog: SqliteCatalog,
    lands: bool,
}

#[async_trait::async_trait]
impl Catalog for Mute {
    async fn tables(&self) -> Result<Vec<TableName>, CatalogError> {
        self.catalog.tables().await
    }

    async fn load(&self, name: &TableName) -> Result<Option<TableVersion>, CatalogError> {
        self.catalog.load(name).await
    }

    async fn register(&self, name: &TableName, metadata_file: &str) -> Result<bool, CatalogError> {
        self.catalog.register(name, metadata_file).await
    }

    async fn rename(&self, from: &TableName, to: &TableName) -> Result<bool, CatalogError> {
        self.catalog.rename(from, to).await
    }

    async fn drop_table(&self, name: &TableName) -> Result<bool, CatalogError> {
        self.catalog.drop_table(name).await
    }

    async fn namespaces(&self) -> Result<Vec<String>, CatalogError> {
        self.catalog.namespaces().await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<(), CatalogError> {
        self.catalog.create_namespace(namespace).await
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<(), CatalogError> {
        self.catalog.drop_namespace(namespace).await
    }

    async fn commit(
        &self,
        name: &TableName,
        base: &TableVersion,
        updates: Vec<TableUpdate>,
    ) -> Result<CommitOutcome, CatalogError> {
        if self.lands {
            let _ = self.catalog.commit(name, base, updates).await?;
        }
        Ok(CommitOutcome::Unconfirmed(CatalogError::Database { catalog: "mute".into(), cause: "no reply".into() }))
    }
}

#[tokio::test]
async fn a_lost_reply_neither_repeats_a_commit_nor_claims_one() {
    for lands in [true, false] {
        let (fixture, storage) = (Fixture::new(), Storage::new().unwrap());
        fixture.filled(&rows("1")).await;
        let catalog = SqliteCatalog::new(&fixture.folder.path().join("catalog.db"), "icebrew", storage.clone());
        let catalog: Arc<dyn Catalog> = Arc::new(Mute { catalog, lands });
        let table = Table::load(&catalog, &storage, &"t.t".parse().unwrap()).await.unwrap().unwrap();
        assert_eq!(fixture.warehouse.append(&table, fixture.rows(&rows("2")).await).await.is_ok(), lands);
        assert_eq!(fixture.text(ALL).await, if lands { "1 2" } else { "1" });
    }
}

#[tokio::test]
async fn a_catalog_in_the_older_layout_works() {
    let fixture = Fixture::new();
    fixture.filled(&rows("1")).await;
    let database = rusqlite::Connection::open(fixture.folder.path().join("catalog.db")).unwrap();
    database.execute_batch("ALTER TABLE iceberg_tables DROP COLUMN iceberg_type").unwrap();
    let fixture = Fixture {
        warehouse: icebrew_table::Warehouse::local(fixture.folder.path(), Default::default()).unwrap(),
        ..fixture
    };
    let table = fixture.warehouse.table(&"t.t".parse().unwrap()).await.unwrap();
    fixture.warehouse.append(&table, fixture.rows(&rows("2")).await).await.unwrap();
    assert_eq!(fixture.text(ALL).await, "1 2");
}
