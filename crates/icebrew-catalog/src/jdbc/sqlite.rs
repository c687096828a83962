use std::path::{Path, PathBuf};

use async_trait::async_trait;
use icebrew_io::{Batcher, Storage};
use rusqlite::{Connection, TransactionBehavior, params_from_iter};

use super::{Database, JdbcCatalog, LAYOUT, Statement};
use crate::{Cause, Result, TIMEOUT, failed};

/// A catalog in one SQLite file.
pub type SqliteCatalog = JdbcCatalog<Sqlite>;

type Rows = Vec<Vec<String>>;
/// A statement and its parameters.
type Request = (String, Vec<String>);

#[derive(Debug)]
pub struct Sqlite {
    path: PathBuf,
    requests: Batcher<Request, Result<Rows, String>>,
}

impl SqliteCatalog {
    /// The catalog `name` in the file at `path`. The file is made with the first table.
    pub fn new(path: &Path, name: &str, storage: Storage) -> Self {
        let (file, mut connection) = (path.to_owned(), None);
        let serve = move |requests: Vec<Request>| match run_together(&mut connection, &file, &requests) {
            Ok(replies) => replies.into_iter().map(Ok).collect(),
            Err(cause) => vec![Err(cause.to_string()); requests.len()],
        };
        Self {
            database: Sqlite { path: path.to_owned(), requests: Batcher::new(serve) },
            name: name.to_owned(),
            storage,
        }
    }
}

#[async_trait]
impl Database for Sqlite {
    async fn rows(&self, statement: &Statement<'_>, parameters: Vec<String>) -> Result<Rows> {
        if statement.only_reads() && matches!(self.path.try_exists(), Ok(false)) {
            return Ok(Vec::new());
        }
        let reply = self.requests.ask((statement.0.to_owned(), parameters)).await;
        let reply = reply.unwrap_or_else(|| Err("it gave no reply".to_owned()));
        reply.map_err(failed(&self.path.to_string_lossy()))
    }
}

/// In one transaction, since each costs five syncs.
fn run_together(connection: &mut Option<Connection>, path: &Path, requests: &[Request]) -> Result<Vec<Rows>, Cause> {
    let connection = match connection {
        Some(connection) => connection,
        none => none.insert(connect(path)?),
    };
    let only_reads = requests.iter().all(|(statement, _)| Statement(statement).only_reads());
    let behavior = if only_reads { TransactionBehavior::Deferred } else { TransactionBehavior::Immediate };
    let transaction = connection.transaction_with_behavior(behavior)?;
    let has_views = transaction.column_exists(None, "iceberg_tables", "iceberg_type")?;
    let run = |(statement, parameters): &Request| {
        let mut prepared = transaction.prepare(&Statement(statement).text(has_views))?;
        let columns = prepared.column_count();
        prepared.query_map(params_from_iter(parameters), |row| (0..columns).map(|at| row.get(at)).collect())?.collect()
    };
    let replies = requests.iter().map(run).collect::<rusqlite::Result<Vec<Rows>>>()?;
    transaction.commit()?;
    Ok(replies)
}

fn connect(path: &Path) -> Result<Connection, Cause> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    let connection = Connection::open(path)?;
    connection.busy_timeout(TIMEOUT)?;
    if !connection.table_exists(None, "iceberg_namespace_properties")? {
        connection.execute_batch(&format!("BEGIN IMMEDIATE; {LAYOUT} COMMIT;"))?;
    }
    // With the default, a commit ends by deleting the journal, and that deletion is not synced.
    connection.pragma_update(None, "synchronous", "EXTRA")?;
    Ok(connection)
}
