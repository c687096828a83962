use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use icebrew_io::Storage;
use rusqlite::{Connection, params_from_iter};

use super::{Database, JdbcCatalog, LAYOUT, Statement};
use crate::{Cause, Result, TIMEOUT, failed};

/// A catalog in one SQLite file.
pub type SqliteCatalog = JdbcCatalog<Sqlite>;

#[derive(Debug)]
pub struct Sqlite {
    path: PathBuf,
    connection: Arc<Mutex<Option<Connection>>>,
}

impl SqliteCatalog {
    /// The catalog `name` in the file at `path`. The file is made with the first table.
    pub fn new(path: &Path, name: &str, storage: Storage) -> Self {
        Self { database: Sqlite { path: path.to_owned(), connection: Arc::default() }, name: name.to_owned(), storage }
    }
}

#[async_trait]
impl Database for Sqlite {
    async fn rows(&self, statement: &Statement<'_>, parameters: Vec<String>) -> Result<Vec<Vec<String>>> {
        if statement.only_reads() && matches!(self.path.try_exists(), Ok(false)) {
            return Ok(Vec::new());
        }
        let (connection, path, statement) = (Arc::clone(&self.connection), self.path.clone(), statement.0.to_owned());
        let work = move || -> Result<_, Cause> {
            let mut connection = connection.lock().unwrap_or_else(PoisonError::into_inner);
            let connection = match &mut *connection {
                Some(connection) => connection,
                none => none.insert(connect(&path)?),
            };
            let has_views = connection.column_exists(None, "iceberg_tables", "iceberg_type")?;
            let mut prepared = connection.prepare(&Statement(&statement).text(has_views))?;
            let columns = prepared.column_count();
            let rows =
                prepared.query_map(params_from_iter(parameters), |row| (0..columns).map(|at| row.get(at)).collect())?;
            Ok(rows.collect::<Result<_, _>>()?)
        };
        let done = tokio::task::spawn_blocking(work).await.unwrap_or_else(|cause| Err(cause.into()));
        done.map_err(failed(&self.path.to_string_lossy()))
    }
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
