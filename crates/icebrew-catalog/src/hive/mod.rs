//! Hive Metastore, from 2.3 on. Numbers are field ids of `hive_metastore.thrift`.

mod table;
mod wire;

use std::net::TcpStream;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use iceberg::TableUpdate;
use icebrew_io::Storage;
use thrift::protocol::TType;

use self::table::{HiveTable, POINTER, user};
use self::wire::{Value, fields, list, text, texts};
use crate::pointer::{self, Pointers};
use crate::{Catalog, CatalogError, Cause, CommitOutcome, Result, TableName, TableVersion, failed};

/// By default, the metastore frees a dead writer's lock after five minutes.
const LOCK_PATIENCE: Duration = Duration::from_secs(7 * 60);
/// A connection that has been idle for longer may have been cut unnoticed.
const LONGEST_IDLE: Duration = Duration::from_secs(10);
const TABLES_PER_REQUEST: usize = 100;

#[derive(Debug)]
pub struct HiveCatalog {
    addresses: Arc<[String]>,
    idle: Arc<Mutex<Vec<(TcpStream, Instant)>>>,
    storage: Storage,
}

/// One of the exceptions that a method declares, by its position there.
struct Refusal {
    id: i16,
    message: String,
}

impl HiveCatalog {
    /// Each address is `HOST:PORT`. It uses the first that answers.
    pub fn new<'a>(addresses: impl IntoIterator<Item = &'a str>, storage: Storage) -> Self {
        let address = |address: &str| {
            let address = address.trim().trim_end_matches('/');
            if address.contains(':') { address.to_owned() } else { format!("{address}:9083") }
        };
        Self { addresses: addresses.into_iter().map(address).collect(), idle: Arc::default(), storage }
    }

    fn error(&self, cause: impl Into<Cause>) -> CatalogError {
        failed(&format!("thrift://{}", self.addresses.join(",")))(cause)
    }

    async fn ask(&self, method: &'static str, arguments: Vec<Value>) -> Result<Result<Value, Refusal>> {
        let (addresses, idle) = (Arc::clone(&self.addresses), Arc::clone(&self.idle));
        let exchange = move || {
            let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
            let known = idle().pop().filter(|(_, since)| since.elapsed() < LONGEST_IDLE).map(|(stream, _)| stream);
            let is_read_again = known.is_some() && method.starts_with("get_");
            let fresh = || wire::connect(&addresses);
            let mut stream = known.map_or_else(fresh, Ok)?;
            let mut answer = wire::call(&stream, method, arguments.clone());
            if answer.is_err() && is_read_again {
                stream = fresh()?;
                answer = wire::call(&stream, method, arguments);
            }
            answer.inspect(|_| idle().push((stream, Instant::now())))
        };
        let answer = tokio::task::spawn_blocking(exchange).await.unwrap_or_else(|cause| Err(cause.into()));
        let Value::Struct(mut answer) = answer.map_err(|cause| self.error(cause))? else { return Ok(Ok(fields([]))) };
        Ok(match answer.pop_last() {
            Some((0, result)) => Ok(result),
            Some((id, exception)) => {
                Err(Refusal { id, message: exception.field(1).map(Value::text).unwrap_or_default() })
            }
            None => Ok(fields([])),
        })
    }

    /// `None` for an exception among `expected`.
    async fn call(&self, method: &'static str, arguments: Vec<Value>, expected: &[i16]) -> Result<Option<Value>> {
        match self.ask(method, arguments).await? {
            Err(refusal) if !expected.contains(&refusal.id) => {
                Err(self.error(format!("{method} failed: {}", refusal.message)))
            }
            answer => Ok(answer.ok()),
        }
    }

    async fn names(&self, method: &'static str, arguments: Vec<Value>) -> Result<Vec<String>> {
        Ok(self.call(method, arguments, &[]).await?.iter().flat_map(Value::items).map(Value::text).collect())
    }

    /// The metastore has names only in lower case.
    async fn table(&self, name: &TableName) -> Result<Option<HiveTable>> {
        const NO_SUCH_OBJECT: i16 = 2;
        let request = fields([(1, text(&name.namespace)), (2, text(&name.table))]);
        let found = self.call("get_table_req", vec![request], &[NO_SUCH_OBJECT]).await?;
        Ok(found.and_then(|found| found.field(1).cloned()).map(HiveTable).filter(|table| table.pointer().is_some()))
    }

    /// A metastore with HIVE-26882 checks the old pointer itself, which guards against writers that take no lock.
    async fn alter(&self, name: &TableName, base: &str, table: HiveTable) -> Result<Result<Value, Refusal>> {
        let context = texts([
            ("DO_NOT_UPDATE_STATS", "true"),
            ("expected_parameter_key", POINTER),
            ("expected_parameter_value", base),
        ]);
        let arguments = vec![text(&name.namespace), text(&name.table), table.0, fields([(1, context)])];
        self.ask("alter_table_with_environment_context", arguments).await
    }

    /// Writes back what `versions` makes of the table, under the lock that all Iceberg writers take. If the metastore
    /// refuses one version, it tries the next. False if there is no table or no version.
    async fn change(&self, name: &TableName, versions: impl FnOnce(HiveTable) -> Vec<HiveTable>) -> Result<bool> {
        const INVALID_OPERATION: i16 = 1;
        let (exclusive, whole_table, no_transaction) = (Value::Int(3), Value::Int(2), Value::Int(6));
        let target = [
            (1, exclusive),
            (2, whole_table),
            (3, text(name.namespace.to_lowercase())),
            (4, text(name.table.to_lowercase())),
            (6, no_transaction),
        ];
        let request = fields([(1, list(TType::Struct, [fields(target)])), (3, text(user())), (4, text("icebrew"))]);
        let granted = self.call("lock", vec![request], &[]).await?.unwrap_or(fields([]));
        let lock = vec![fields(granted.field(1).map(|id| (1, id.clone())))];
        let work = async {
            self.wait_for(&lock, granted, name).await?;
            let Some(table) = self.table(name).await? else { return Ok(false) };
            let (base, mut outcome) = (table.pointer().unwrap_or_default(), Ok(false));
            for version in versions(table) {
                // This fails if the lock has timed out.
                self.call("heartbeat", lock.clone(), &[]).await?;
                let Err(Refusal { id, message }) = self.alter(name, &base, version).await? else { return Ok(true) };
                if message.contains("The table has been modified") {
                    return Ok(false);
                }
                outcome = Err(self.error(message));
                if id != INVALID_OPERATION {
                    break;
                }
            }
            outcome
        };
        let outcome = work.await;
        // The outcome stands either way, and a lock that stays times out.
        if self.call("unlock", lock.clone(), &[]).await.is_err() {
            let _ = self.call("unlock", lock, &[]).await;
        }
        outcome
    }

    async fn wait_for(&self, lock: &[Value], mut answer: Value, name: &TableName) -> Result<()> {
        const ACQUIRED: Value = Value::Int(1);
        const WAITING: Value = Value::Int(2);
        let started = Instant::now();
        while answer.field(2) == Some(&WAITING) && started.elapsed() < LOCK_PATIENCE {
            tokio::time::sleep((started.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(5))).await;
            answer = self.call("check_lock", lock.to_vec(), &[]).await?.unwrap_or(answer);
        }
        (answer.field(2) == Some(&ACQUIRED))
            .then_some(())
            .ok_or_else(|| self.error(format!("another writer keeps `{name}` locked")))
    }
}

impl Pointers for HiveCatalog {
    fn storage(&self) -> &Storage {
        &self.storage
    }

    async fn pointer(&self, name: &TableName) -> Result<Option<String>> {
        Ok(self.table(name).await?.and_then(|table| table.pointer()))
    }

    async fn swap(&self, name: &TableName, base: Option<&str>, next: &TableVersion) -> Result<bool> {
        const ALREADY_EXISTS: i16 = 1;
        if base.is_none() {
            self.create_namespace(&name.namespace).await?;
            return match self.call("create_table", vec![HiveTable::new(name, next).0], &[ALREADY_EXISTS]).await {
                // Of two at once, one fails on the metastore's own database.
                Err(_) if self.pointer(name).await?.is_some_and(|now| now != next.location) => Ok(false),
                created => created.map(|created| created.is_some()),
            };
        }
        // By default the metastore refuses columns whose types seem to change, as they do when one is dropped.
        let versions = |table: HiveTable| match table.pointer().as_deref() == base {
            true => vec![table.pointing_to(next).with_columns(next), table.pointing_to(next)],
            false => Vec::new(),
        };
        self.change(name, versions).await
    }
}

#[async_trait]
impl Catalog for HiveCatalog {
    async fn tables(&self) -> Result<Vec<TableName>> {
        let mut found = Vec::new();
        for namespace in self.namespaces().await? {
            for names in self.names("get_all_tables", vec![text(&namespace)]).await?.chunks(TABLES_PER_REQUEST) {
                let request = fields([(1, text(&namespace)), (2, list(TType::String, names.iter().map(text)))]);
                let answer = self.call("get_table_objects_by_name_req", vec![request], &[]).await?;
                let tables =
                    answer.iter().filter_map(|answer| answer.field(1)).flat_map(Value::items).cloned().map(HiveTable);
                found.extend(tables.filter(|table| table.pointer().is_some()).map(|table| table.name()));
            }
        }
        found.sort();
        Ok(found)
    }

    async fn load(&self, name: &TableName) -> Result<Option<TableVersion>> {
        pointer::load(self, name).await
    }

    async fn commit(&self, name: &TableName, base: &TableVersion, updates: Vec<TableUpdate>) -> Result<CommitOutcome> {
        pointer::commit(self, name, base, updates).await
    }

    async fn register(&self, name: &TableName, metadata_file: &str) -> Result<bool> {
        pointer::register(self, name, metadata_file).await
    }

    async fn rename(&self, from: &TableName, to: &TableName) -> Result<bool> {
        self.create_namespace(&to.namespace).await?;
        Ok(self.table(to).await?.is_none() && self.change(from, |table| vec![table.named(to)]).await?)
    }

    async fn drop_table(&self, name: &TableName) -> Result<bool> {
        const NO_SUCH_OBJECT: i16 = 1;
        let arguments = vec![text(&name.namespace), text(&name.table), Value::Bool(false)];
        Ok(self.table(name).await?.is_some() && self.call("drop_table", arguments, &[NO_SUCH_OBJECT]).await?.is_some())
    }

    async fn namespaces(&self) -> Result<Vec<String>> {
        let mut names = self.names("get_all_databases", Vec::new()).await?;
        names.sort();
        Ok(names)
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        let exists = || async { self.namespaces().await.map(|names| names.contains(&namespace.to_lowercase())) };
        if exists().await? {
            return Ok(());
        }
        match self.call("create_database", vec![fields([(1, text(namespace)), (4, texts::<&str>([]))])], &[]).await {
            Err(_) if exists().await? => Ok(()),
            created => created.map(drop),
        }
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<()> {
        const MISSING_OR_NOT_EMPTY: [i16; 2] = [1, 2];
        let (with_files, with_tables) = (Value::Bool(false), Value::Bool(false));
        self.call("drop_database", vec![text(namespace), with_files, with_tables], &MISSING_OR_NOT_EMPTY)
            .await
            .map(drop)
    }
}
