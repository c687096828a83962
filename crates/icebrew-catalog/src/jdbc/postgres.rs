use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use icebrew_core::Secret;
use icebrew_io::{PostgresServer, Storage};
use tokio::sync::Mutex;
use tokio_postgres::Client;
use tokio_postgres::types::{ToSql, Type};

use super::{Database, JdbcCatalog, LAYOUT, Statement};
use crate::{CatalogError, Cause, Result, TIMEOUT, failed};

const PAUSES_BEFORE_READING_AGAIN: [Duration; 3] = [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(2)];

/// A catalog in a PostgreSQL database.
pub type PostgresCatalog = JdbcCatalog<Postgres>;

#[derive(Debug)]
pub struct Postgres {
    server: PostgresServer,
    session: Mutex<Option<Arc<Session>>>,
}

#[derive(Debug)]
struct Session {
    client: Client,
    has_layout: bool,
    has_views: bool,
}

impl PostgresCatalog {
    /// The catalog `name` at `postgresql://USER:PASSWORD@HOST:PORT/DATABASE`. It connects when it is first used.
    pub fn connect(url: &Secret, password: Option<&Secret>, name: &str, storage: Storage) -> Result<Self> {
        let server =
            PostgresServer::at(url, password).map_err(|error| CatalogError::InvalidSettings(error.to_string()))?;
        Ok(Self { database: Postgres { server, session: Mutex::default() }, name: name.to_owned(), storage })
    }
}

impl Postgres {
    /// The layout is made with the first write, so that a reader needs no right to create tables.
    async fn session(&self, will_write: bool) -> Result<Arc<Session>, Cause> {
        let mut known = self.session.lock().await;
        if let Some(session) = known.as_ref().filter(|session| session.has_layout && !session.client.is_closed()) {
            return Ok(Arc::clone(session));
        }
        let idle =
            known.take().and_then(Arc::into_inner).map(|session| session.client).filter(|client| !client.is_closed());
        let client = if let Some(client) = idle { client } else { self.server.connect().await? };
        let query = "SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass('iceberg_tables')";
        let mut columns = client.query_typed(query, &[]).await?;
        if columns.is_empty() && will_write {
            // Without the lock, the second of two sessions fails despite IF NOT EXISTS.
            client
                .batch_execute(&format!("SELECT pg_advisory_xact_lock(hashtext('iceberg_tables')); {LAYOUT}"))
                .await?;
            columns = client.query_typed(query, &[]).await?;
        }
        let has_views = columns.iter().any(|column| column.try_get(0).is_ok_and(|name: &str| name == "iceberg_type"));
        Ok(Arc::clone(known.insert(Arc::new(Session { client, has_layout: !columns.is_empty(), has_views }))))
    }

    async fn attempt(&self, statement: &Statement<'_>, parameters: &[String]) -> Result<Vec<Vec<String>>, Cause> {
        let session = self.session(!statement.only_reads()).await?;
        if !session.has_layout {
            return Ok(Vec::new());
        }
        let typed: Vec<_> = parameters.iter().map(|text| (text as &(dyn ToSql + Sync), Type::TEXT)).collect();
        let rows = session.client.query_typed(&statement.text(session.has_views).replace('?', "$"), &typed).await?;
        Ok(rows.iter().map(|row| (0..row.len()).map(|at| row.try_get(at)).collect()).collect::<Result<_, _>>()?)
    }
}

#[async_trait]
impl Database for Postgres {
    async fn rows(&self, statement: &Statement<'_>, parameters: Vec<String>) -> Result<Vec<Vec<String>>> {
        let mut pauses = PAUSES_BEFORE_READING_AGAIN.into_iter().filter(|_| statement.only_reads());
        loop {
            let rows = tokio::time::timeout(TIMEOUT, self.attempt(statement, &parameters)).await;
            let cause = match rows.unwrap_or_else(|_| Err("the server does not answer".into())) {
                Ok(rows) => return Ok(rows),
                Err(cause) => cause,
            };
            self.session.lock().await.take();
            tokio::time::sleep(pauses.next().ok_or(cause).map_err(failed(&self.server.to_string()))?).await;
        }
    }
}
