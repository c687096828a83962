//! Statements and `COPY`, on PostgreSQL and Redshift.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{SinkExt, TryStreamExt};
use icebrew_core::Suggestion;
use icebrew_io::PostgresServer;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::{Connection, HookError, Result, SqlColumn};

/// A session. Dropping it cancels its statement, and rolls back what is not committed.
pub struct PostgresHook {
    server: PostgresServer,
    client: Arc<Client>,
    is_busy: bool,
}

/// Rows of cells, as text.
pub type TextRows = Vec<Vec<Option<String>>>;

pub struct CopyRows {
    pub columns: Vec<String>,
    /// In the text format of `COPY`, whole lines at a time.
    pub lines: BoxStream<'static, Result<Bytes, Box<dyn Error + Send + Sync>>>,
}

impl Connection {
    pub async fn postgres(&self) -> Result<PostgresHook> {
        let server = self.postgres_server()?;
        let client = server.connect().await.map_err(|cause| HookError::Unreachable(server.to_string(), cause))?;
        if self.kind == crate::ConnectionKind::Postgres {
            // Quoted values count on it.
            client.batch_execute("SET standard_conforming_strings = on").await?;
        }
        Ok(PostgresHook { server, client: Arc::new(client), is_busy: false })
    }

    pub(crate) fn postgres_server(&self) -> Result<PostgresServer> {
        PostgresServer::at(&self.url, self.password.as_ref()).map_err(|error| HookError::Invalid(error.to_string()))
    }

    /// The statement with which Redshift loads every key that starts with `location`.
    pub fn redshift_copy(&self, table: &str, location: &str, options: &[String]) -> Result<String> {
        let text = |text: &str| format!("'{}'", text.replace('\\', r"\\").replace('\'', "''"));
        if !location.starts_with("s3://") || location.contains(['*', '?']) {
            return Err(HookError::Invalid(format!("Redshift loads an s3:// key or prefix, and not `{location}`")));
        }
        let name = location.to_lowercase();
        let (name, codec) = name.strip_suffix(".gz").map_or((name.as_str(), ""), |name| (name, " GZIP"));
        let options = match name.rsplit('.').next() {
            _ if !options.is_empty() => options.join(" "),
            Some("parquet") => "FORMAT AS PARQUET".to_owned(),
            Some("json" | "jsonl" | "ndjson") => format!("FORMAT AS JSON 'auto ignorecase'{codec}"),
            Some("csv") => format!("FORMAT AS CSV IGNOREHEADER 1{codec}"),
            _ => return Err(HookError::Invalid(format!("give the format of `{location}` in `copy_options`"))),
        };
        let role = self.iam_role.as_deref().map_or("default".to_owned(), text);
        Ok(format!("COPY {table} FROM {} IAM_ROLE {role} {options}", text(location)))
    }
}

impl PostgresHook {
    /// Runs statements as one transaction, unless one is open. It returns the rows of the last, and stops keeping
    /// them once they pass `max_bytes`.
    pub async fn query(&mut self, sql: &str, max_bytes: usize) -> Result<TextRows> {
        self.is_busy = true;
        let mut messages = pin!(self.client.simple_query_raw(sql).await?);
        let (mut last, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0);
        while let Some(message) = messages.try_next().await? {
            match message {
                SimpleQueryMessage::Row(row) if bytes <= max_bytes => {
                    let cells = (0..row.len()).map(|at| Ok(row.try_get(at)?.map(str::to_owned)));
                    let cells: Vec<_> = cells.collect::<Result<_>>()?;
                    bytes += 1 + cells.iter().flatten().map(String::len).sum::<usize>();
                    rows.push(cells);
                }
                SimpleQueryMessage::CommandComplete(_) => (last, bytes) = (std::mem::take(&mut rows), 0),
                _ => {}
            }
        }
        self.is_busy = false;
        Ok(last)
    }

    /// It reads no rows.
    pub async fn columns_of(&self, query: &str) -> Result<Vec<SqlColumn>> {
        Ok(self.client.prepare(query).await?.columns().iter().map(SqlColumn::from).collect())
    }

    /// The rows of `query` in the binary format of `COPY`, one in each piece.
    pub async fn copy_out(&mut self, query: &str) -> Result<impl futures::Stream<Item = Result<Bytes>> + use<>> {
        self.is_busy = true;
        Ok(self.client.copy_out(&format!("COPY ({query}) TO STDOUT (FORMAT binary)")).await?.err_into())
    }

    /// Adds rows to `table`, which is named as in SQL. Columns are matched by name. It returns their number.
    pub async fn copy_in(&mut self, table: &str, mut rows: CopyRows) -> Result<u64> {
        let query = "SELECT attname::text, attrelid::regclass::text,
                       atttypid IN ('date'::regtype, 'timestamp'::regtype, 'timestamptz'::regtype)
                     FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped";
        let found = self.client.query_typed(query, &[(&table, Type::TEXT)]).await?;
        let known = found.iter().map(|row| row.try_get(0)).collect::<Result<Vec<&str>, _>>()?;
        let table: &str = found.first().map_or(Ok(table), |row| row.try_get(1))?;
        let position = |name: &String| {
            let exact = known.iter().position(|known| known == name);
            let unknown = || format!("`{table}` has no column `{name}`{}", Suggestion::nearest(name, &known));
            exact.or_else(|| known.iter().position(|known| known.eq_ignore_ascii_case(name))).ok_or_else(unknown)
        };
        let positions = rows.columns.iter().map(position).collect::<Result<Vec<_>, _>>().map_err(HookError::Invalid)?;
        let columns: Vec<_> = positions.iter().map(|&at| format!("\"{}\"", known[at].replace('"', "\"\""))).collect();
        let dates = positions.iter().map(|&at| Ok(found[at].try_get::<_, bool>(2)?.then_some(known[at])));
        let (dates, mut sent) = (dates.collect::<Result<Vec<_>>>()?, 0);
        self.is_busy = true;
        let mut sink = pin!(self.client.copy_in(&format!("COPY {table} ({}) FROM STDIN", columns.join(", "))).await?);
        while let Some(lines) = rows.lines.try_next().await.map_err(HookError::Rows)? {
            refuse_guessed_dates(&lines, &dates, &mut sent)?;
            sink.feed(lines).await?;
        }
        let count = sink.finish().await?;
        self.is_busy = false;
        Ok(count)
    }
}

/// PostgreSQL would read `03/04/2026` by its `DateStyle`, whatever was meant. `dates` names the columns that take days.
fn refuse_guessed_dates(lines: &[u8], dates: &[Option<&str>], rows: &mut u64) -> Result<()> {
    let Some(last) = dates.iter().rposition(Option::is_some) else { return Ok(()) };
    let is_short_number = |part: &[u8]| matches!(part.len(), 1 | 2) && part.iter().all(u8::is_ascii_digit);
    for line in lines.split_inclusive(|&byte| byte == b'\n') {
        *rows += 1;
        for (cell, name) in line.split(|&byte| byte == b'\t').zip(&dates[..=last]) {
            let parts = cell.trim_ascii().split(|byte| b"./-".contains(byte));
            if let Some(name) = name
                && parts.take(2).filter(|part| is_short_number(part)).count() == 2
            {
                let cell = String::from_utf8_lossy(cell.trim_ascii());
                return Err(HookError::Invalid(format!(
                    "row {rows}: `{cell}` in column `{name}` could start with the day or the month; write it as YYYY-MM-DD"
                )));
            }
        }
    }
    Ok(())
}

impl Drop for PostgresHook {
    fn drop(&mut self) {
        if let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| self.is_busy) {
            let (server, client) = (self.server.clone(), Arc::clone(&self.client));
            runtime.spawn(async move { server.cancel(&client).await });
        }
    }
}

impl From<tokio_postgres::Error> for HookError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Sql(match error.as_db_error() {
            // For `COPY`, the context names the line and the column.
            Some(refusal) => refusal.where_().map_or(refusal.to_string(), |place| format!("{refusal} ({place})")),
            None => icebrew_core::describe(&error),
        })
    }
}
