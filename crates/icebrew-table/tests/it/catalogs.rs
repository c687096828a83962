//! One suite for every catalog. `cargo xtask test --services` starts the servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use icebrew_catalog::{Catalog, CatalogSettings, CommitOutcome};
use icebrew_io::{S3Settings, Storage, StorageSettings};
use icebrew_table::{Engine, Settings, TableName, Warehouse};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::Fixture;

fn server(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; use `cargo xtask test --services`"))
}

/// A catalog's settings, and where its tables go. Each [`Site::open`] stands for another machine.
struct Site {
    catalog: Value,
    s3: S3Settings,
    location: String,
    namespace: String,
    folder: tempfile::TempDir,
}

impl Site {
    fn new(catalog: Value, bucket: Option<&str>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let location = bucket.map_or(icebrew_io::resolve(folder.path(), ""), str::to_owned);
        Self { catalog, s3: S3Settings::default(), location, namespace: format!("n{}", rand::random::<u32>()), folder }
    }

    fn open_at(&self, catalog: &Value) -> Warehouse {
        let storage =
            Storage::with_settings(StorageSettings { s3: self.s3.clone(), ..StorageSettings::default() }).unwrap();
        let catalog = serde_json::from_value::<CatalogSettings>(catalog.clone())
            .unwrap()
            .open(self.folder.path(), &storage)
            .unwrap();
        Warehouse::new(Engine::new(storage, Settings::default()).unwrap(), catalog, self.location.clone())
    }

    fn open(&self) -> Warehouse {
        self.open_at(&self.catalog)
    }

    fn name(&self, table: &str) -> TableName {
        TableName::new(&self.namespace, table)
    }

    async fn script(&self, script: &str) {
        let fixture = Fixture { folder: tempfile::tempdir().unwrap(), warehouse: self.open() };
        fixture.script(&script.replace(" NS", &format!(" {}", self.namespace))).await;
    }

    async fn conforms(&self, commit_request: Option<&'static str>) {
        self.keeps_names_and_rows().await;
        self.refuses_a_stale_commit().await;
        self.script("CREATE TABLE NS.counter (n INT); INSERT INTO NS.counter VALUES (0)").await;
        if let Some(mark) = commit_request {
            self.lands_once_when_the_reply_is_lost(mark).await;
        }
    }

    async fn keeps_names_and_rows(&self) {
        let catalog = Arc::clone(self.open().catalog());
        assert!(catalog.load(&self.name("t")).await.unwrap().is_none());
        assert!(!catalog.drop_table(&self.name("t")).await.unwrap());
        self.script(
            "CREATE SCHEMA NS;
            CREATE TABLE NS.t (id INT, note STRING, at TIMESTAMP) PARTITIONED BY (days(at));
            CREATE TABLE NS.t (id INT) => ! exists;
            INSERT INTO NS.t VALUES (1, 'a', '2026-01-01'), (2, 'b', '2026-01-02');
            CREATE TABLE NS.copy AS SELECT id, named_struct('inner', note) AS nested FROM NS.t;
            CREATE TABLE NS.empty (id INT);
            ALTER TABLE NS.t DROP COLUMN note;
            ALTER TABLE NS.t ALTER COLUMN id TYPE BIGINT;
            ALTER TABLE NS.t ADD PARTITION FIELD bucket(2, id);
            ALTER TABLE NS.t CREATE TAG early;
            UPDATE NS.t SET id = 3 WHERE id = 2",
        )
        .await;
        self.script(
            "SELECT id FROM NS.t ORDER BY id => 1 3;
            SELECT id FROM NS.t VERSION AS OF 'early' ORDER BY id => 1 2;
            SELECT nested['inner'] FROM NS.copy ORDER BY id => a b",
        )
        .await;
        catalog.drop_namespace(&self.namespace).await.unwrap();
        assert!(catalog.namespaces().await.unwrap().contains(&self.namespace));
        assert_eq!(self.tables(&*catalog).await, ["copy", "empty", "t"]);
        assert!(catalog.drop_table(&self.name("empty")).await.unwrap());
        assert_eq!(self.tables(&*catalog).await, ["copy", "t"]);
    }

    async fn tables(&self, catalog: &dyn Catalog) -> Vec<String> {
        let all = catalog.tables().await.unwrap().into_iter();
        all.filter(|name| name.namespace == self.namespace).map(|name| name.table).collect()
    }

    async fn renames_and_registers(&self) {
        let catalog = Arc::clone(self.open().catalog());
        assert!(!catalog.rename(&self.name("copy"), &self.name("t")).await.unwrap());
        assert!(!catalog.rename(&self.name("none"), &self.name("other")).await.unwrap());
        assert!(catalog.rename(&self.name("copy"), &self.name("moved")).await.unwrap());
        let file = catalog.load(&self.name("moved")).await.unwrap().unwrap().location;
        assert!(catalog.drop_table(&self.name("moved")).await.unwrap());
        assert!(!catalog.register(&self.name("t"), &file).await.unwrap());
        assert!(catalog.register(&self.name("adopted"), &file).await.unwrap());
        self.script("SELECT count(*) FROM NS.adopted WHERE id > 0 => 2").await;
    }

    async fn refuses_a_stale_commit(&self) {
        let (catalog, name) = (Arc::clone(self.open().catalog()), self.name("t"));
        let base = catalog.load(&name).await.unwrap().unwrap();
        self.script("INSERT INTO NS.t VALUES (4, '2026-01-03')").await;
        let forget_rows = vec![iceberg::TableUpdate::RemoveSnapshotRef { ref_name: "main".to_owned() }];
        assert!(matches!(catalog.commit(&name, &base, forget_rows).await.unwrap(), CommitOutcome::Overtaken));
        self.script("SELECT id FROM NS.t ORDER BY id => 1 3 4").await;
    }

    async fn lands_every_racing_writer(&self) {
        self.script("UPDATE NS.counter SET n = 0").await;
        let writers = (0..4).map(|writer| {
            let (warehouse, namespace) = (self.open(), self.namespace.clone());
            tokio::spawn(async move {
                warehouse.sql(&format!("CREATE TABLE IF NOT EXISTS {namespace}.raced (id INT)")).await.unwrap();
                for turn in 0..3 {
                    warehouse.sql(&format!("INSERT INTO {namespace}.raced VALUES ({writer}{turn})")).await.unwrap();
                    warehouse.sql(&format!("UPDATE {namespace}.counter SET n = n + 1")).await.unwrap();
                }
            })
        });
        futures::future::try_join_all(writers).await.unwrap();
        self.script("SELECT count(*), count(DISTINCT id) FROM NS.raced => 12,12;\nSELECT n FROM NS.counter => 12")
            .await;
    }

    async fn lands_once_when_the_reply_is_lost(&self, mark: &'static str) {
        let url = self.catalog["url"].as_str().unwrap();
        let real = regex::Regex::new(r"127\.0\.0\.1:\d+").unwrap().find(url).unwrap().as_str();
        let (proxy, has_cut) = cut_one_reply(real.to_owned(), mark).await;
        let mut catalog = self.catalog.clone();
        catalog["url"] = url.replace(real, &proxy).into();
        let warehouse = self.open_at(&catalog);
        let counter = self.name("counter");
        warehouse.sql(&format!("UPDATE {counter} SET n = n + 1")).await.unwrap();
        assert!(has_cut.load(Ordering::SeqCst));
        self.script("UPDATE NS.counter SET n = n + 1;\nSELECT n FROM NS.counter => 2").await;
    }
}

/// A proxy that passes on the first request with `mark`, and hangs up in place of its reply.
async fn cut_one_reply(server: String, mark: &'static str) -> (String, Arc<AtomicBool>) {
    let (listener, has_cut) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicBool>::default());
    let (address, shared) = (listener.local_addr().unwrap().to_string(), Arc::clone(&has_cut));
    let relay = move |mut client: TcpStream, mut server: TcpStream, has_cut: Arc<AtomicBool>| async move {
        let (mut request, mut reply, mut must_cut) = (vec![0; 1 << 20], vec![0; 1 << 20], false);
        loop {
            tokio::select! {
                count = client.read(&mut request) => {
                    let sent = &request[..count.ok().filter(|&count| count > 0)?];
                    must_cut |= String::from_utf8_lossy(sent).contains(mark) && !has_cut.swap(true, Ordering::SeqCst);
                    server.write_all(sent).await.ok()?;
                }
                count = server.read(&mut reply) => match count {
                    Ok(count @ 1..) if !must_cut => client.write_all(&reply[..count]).await.ok()?,
                    _ => return Some(()),
                },
            }
        }
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, TcpStream::connect(&server).await.unwrap(), Arc::clone(&shared)));
        }
    });
    (address, has_cut)
}

/// It has no wire to cut. `commits.rs` loses its replies.
#[tokio::test(flavor = "multi_thread")]
async fn sqlite_conforms() {
    let site = Site::new(json!({}), None);
    site.conforms(None).await;
    site.lands_every_racing_writer().await;
    site.renames_and_registers().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs servers"]
async fn postgres_conforms() {
    let site = Site::new(json!({ "url": server("TEST_POSTGRES") + "?sslmode=disable" }), Some("s3://lake/conformance"));
    site.conforms(Some("UPDATE iceberg_tables")).await;
    site.lands_every_racing_writer().await;
    site.renames_and_registers().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs servers"]
async fn hive_conforms() {
    let site = Site::new(json!({ "url": server("TEST_HIVE") }), None);
    site.conforms(Some("alter_table")).await;
    site.lands_every_racing_writer().await;
    site.renames_and_registers().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs servers"]
async fn rest_conforms_with_oauth2_and_only_vended_credentials() {
    let login = json!({ "client_id": "icebrew", "client_secret": "s3cret" });
    let mut site =
        Site::new(json!({ "url": server("TEST_REST"), "warehouse": "shop", "oauth2": login }), Some("s3://lake/rest"));
    site.s3.anonymous = true;
    site.conforms(Some("add-snapshot")).await;
    site.lands_every_racing_writer().await;
    site.renames_and_registers().await;
}

/// SeaweedFS can neither rename nor register, and accepts both of two commits that come at the same instant.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs servers"]
async fn rest_conforms_with_sigv4() {
    let catalog =
        json!({ "url": server("TEST_SEAWEEDFS_REST"), "warehouse": "s3://warehouse/", "sigv4": { "service": "s3" } });
    let mut site = Site::new(catalog, Some("s3://warehouse"));
    site.s3.endpoint = Some(server("TEST_SEAWEEDFS_S3"));
    site.conforms(Some("add-snapshot")).await;
}
