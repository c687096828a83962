//! Runs statements on SQLite or PostgreSQL, one transaction at a time among all schedulers.
//!
//! Requests that wait are committed together, so thousands of tasks share a few writes to disk.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use icebrew_io::PostgresServer;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, TransactionBehavior};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::Client;
use tokio_postgres::types::{ToSql, Type};

/// SQL with `?1`, `?2`… for texts and integers, and `{now}` for the database's time in milliseconds.
pub(super) type Statement = (&'static str, Vec<Value>);
type Rows = Vec<Value>;
type Request = (Vec<Statement>, oneshot::Sender<Result<Vec<Rows>, String>>);
type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

const REQUESTS_PER_COMMIT: usize = 256;
const PATIENCE: Duration = Duration::from_secs(15);
/// Every statement can be repeated, so a lost connection or reply is simply tried again.
const PAUSES: [u64; 5] = [0, 250, 1000, 3000, 6000];

pub(super) enum Database {
    Sqlite(PathBuf, Option<Connection>),
    Postgres(Box<PostgresServer>, Option<Client>),
}

#[derive(Clone)]
pub(super) struct Requests(mpsc::UnboundedSender<Request>);

impl Requests {
    /// The rows of each statement, as arrays. The statements take effect together.
    pub(super) async fn send(&self, statements: Vec<Statement>) -> Result<Vec<Rows>, String> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send((statements, reply));
        answer.await.unwrap_or_else(|_| Err("the process is ending".to_owned()))
    }
}

impl Database {
    pub(super) fn serve(mut self) -> Requests {
        let (sender, mut requests) = mpsc::unbounded_channel::<Request>();
        tokio::spawn(async move {
            let (mut batch, mut has_answered) = (Vec::new(), false);
            while requests.recv_many(&mut batch, REQUESTS_PER_COMMIT).await > 0 {
                let (statements, replies): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                let counts: Vec<_> = statements.iter().map(Vec::len).collect();
                let statements: Arc<[_]> = statements.into_iter().flatten().collect();
                let mut rows = self.commit(&statements).await;
                for pause in PAUSES.into_iter().filter(|_| has_answered) {
                    if rows.is_err() {
                        tokio::time::sleep(Duration::from_millis(pause)).await;
                        rows = self.commit(&statements).await;
                    }
                }
                has_answered |= rows.is_ok();
                let mut rows = rows.map(Vec::into_iter).map_err(|error| icebrew_core::describe(&*error));
                for (reply, count) in replies.into_iter().zip(counts) {
                    let _ =
                        reply.send(rows.as_mut().map(|rows| rows.take(count).collect()).map_err(|error| error.clone()));
                }
            }
        });
        Requests(sender)
    }

    /// A connection that failed is not used again.
    async fn commit(&mut self, statements: &Arc<[Statement]>) -> Fallible<Vec<Rows>> {
        match self {
            Self::Sqlite(path, kept) => {
                let (path, connection, statements) = (path.clone(), kept.take(), Arc::clone(statements));
                let commit = tokio::task::spawn_blocking(move || -> Fallible<_> {
                    let mut connection = connection.map_or_else(|| open_sqlite(&path), Ok)?;
                    Ok((commit_sqlite(&mut connection, &statements)?, connection))
                });
                let (rows, connection) = commit.await??;
                *kept = Some(connection);
                Ok(rows)
            }
            Self::Postgres(server, kept) => {
                let client = if let Some(client) = kept.take() { client } else { server.connect().await? };
                let rows = tokio::time::timeout(PATIENCE, commit_postgres(&client, statements)).await??;
                *kept = Some(client);
                Ok(rows)
            }
        }
    }
}

fn open_sqlite(path: &Path) -> Fallible<Connection> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    // Two processes that both turn on the log of a new file would fail at once, whatever the time-out.
    let lock = std::fs::File::create(path.with_added_extension("open-lock"))?;
    lock.lock()?;
    let connection = Connection::open(path)?;
    connection.busy_timeout(PATIENCE)?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

fn commit_sqlite(connection: &mut Connection, statements: &[Statement]) -> rusqlite::Result<Vec<Rows>> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let run = |(sql, parameters): &Statement| {
        let mut statement =
            transaction.prepare_cached(&sql.replace("{now}", "CAST(unixepoch('subsec') * 1000 AS INTEGER)"))?;
        let parameters = parameters.iter().map(|value| match value.as_str() {
            Some(text) => ValueRef::from(text),
            None => ValueRef::Integer(value.as_i64().unwrap_or_default()),
        });
        let width = statement.column_count();
        let cell = |cell: ValueRef| cell.as_i64().map_or_else(|_| cell.as_str().ok().into(), Value::from);
        let rows = statement.query_map(rusqlite::params_from_iter(parameters), |row| {
            (0..width).map(|at| row.get_ref(at).map(cell)).collect::<Result<Value, _>>()
        });
        rows?.collect()
    };
    let rows = statements.iter().map(run).collect::<Result<_, _>>()?;
    transaction.commit().map(|()| rows)
}

/// All is sent before any answer is read, so a scheduler that stalls cannot keep the lock.
async fn commit_postgres(client: &Client, statements: &[Statement]) -> Fallible<Vec<Rows>> {
    let run = async |(sql, parameters): &Statement| -> Fallible<Rows> {
        let sql = sql.replace("{now}", "(extract(epoch FROM clock_timestamp()) * 1000)::bigint").replace('?', "$");
        let values: Vec<_> = parameters.iter().map(|value| (value.as_str(), value.as_i64())).collect();
        let typed = values.iter().map(|(text, number)| -> (&(dyn ToSql + Sync), _) {
            if text.is_some() { (text, Type::TEXT) } else { (number, Type::INT8) }
        });
        let typed: Vec<_> = typed.collect();
        let rows = client.query_typed(&sql, &typed).await?;
        let cell = |row: &tokio_postgres::Row, at| {
            row.try_get::<_, Option<i64>>(at)
                .map(Value::from)
                .or_else(|_| row.try_get::<_, Option<&str>>(at).map(Value::from))
        };
        Ok(rows.iter().map(|row| (0..row.len()).map(|at| cell(row, at)).collect()).collect::<Result<_, _>>()?)
    };
    let begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s';
                 SELECT pg_advisory_xact_lock(hashtext('icebrew_scheduler'))";
    // Each request is sent when it is first polled, which must happen in order.
    let mut requests = Vec::new();
    let whole = |sql| Box::pin(async move { Ok(client.batch_execute(sql).await.map(|()| Rows::new())?) });
    let queries = statements.iter().map(|statement| Box::pin(run(statement)) as futures::future::BoxFuture<_>);
    for request in itertools::chain!([whole(begin) as _], queries, [whole("COMMIT") as _]).collect::<Vec<_>>() {
        let mut request = futures::future::maybe_done(request);
        let _ = futures::poll!(&mut request);
        requests.push(request);
    }
    join_all(requests.iter_mut()).await;
    let rows = requests.iter_mut().filter_map(|request| std::pin::Pin::new(request).take_output());
    Ok(rows.collect::<Fallible<Vec<_>>>()?.into_iter().skip(1).collect())
}
