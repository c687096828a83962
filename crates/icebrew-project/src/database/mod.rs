//! Reads a PostgreSQL table or query, as Arrow.

mod decode;

use std::pin::pin;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use icebrew_actions::PostgresSpec;
use icebrew_core::{Fingerprint, Suggestion};
use icebrew_hooks::{HookError, PostgresHook, SqlColumn, SqlType};
use icebrew_table::quoted;
use itertools::Itertools;

use self::decode::Decoder;
use crate::Project;

type Result<T> = std::result::Result<T, HookError>;

/// A row may be committed long after its `updated_at`, which may also be in another zone, or reach a replica late.
const OVERLAP: &str = "1 day";

/// A transaction in which every read sees the same database.
pub(crate) struct Reading {
    session: PostgresHook,
    query: String,
    columns: Vec<SqlColumn>,
    updated_at: Option<String>,
    /// By the server's clock, in seconds after the epoch.
    pub(crate) time: i64,
}

impl Reading {
    pub(crate) async fn begin(project: &Project, spec: &PostgresSpec) -> Result<Self> {
        let mut session = project.file.connections[&spec.connection].postgres().await?;
        let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT extract(epoch FROM now())::bigint";
        let time = session.query(begin, usize::MAX).await?.concat().pop().flatten().and_then(|time| time.parse().ok());
        let time = time.ok_or_else(|| HookError::Sql("the server does not tell its time".to_owned()))?;
        let query = match (&spec.table, &spec.query) {
            (Some(table), _) => format!("SELECT * FROM {table}"),
            (_, query) => query.as_deref().unwrap_or_default().trim_end().trim_end_matches(';').to_owned(),
        };
        let columns = session.columns_of(&query).await?;
        let names = || columns.iter().map(|column| column.name.as_str());
        if let Some(name) = names().chain([icebrew_core::ARRIVAL_DAY]).duplicates_by(|name| name.to_lowercase()).next()
        {
            return Err(HookError::Invalid(format!("two columns would be named `{name}`; rename one in a `query`")));
        }
        if let Some(name) = spec.key.iter().chain(&spec.updated_at).find(|name| !names().contains(&name.as_str())) {
            return Err(HookError::Invalid(format!(
                "there is no column `{name}`{}",
                Suggestion::nearest(name, names())
            )));
        }
        let is_time =
            |column: &SqlColumn| matches!(column.sql_type, SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz);
        if columns.iter().any(|column| Some(&column.name) == spec.updated_at.as_ref() && !is_time(column)) {
            return Err(HookError::Invalid("`updated_at` must name a date or a timestamp".to_owned()));
        }
        Ok(Self { session, query, columns, updated_at: spec.updated_at.clone(), time })
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        Decoder::new(&self.columns).schema()
    }

    /// Stands for what is read. Only under the same one do changed rows add up to all.
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&(&self.query, self.columns.iter().map(|column| &column.name).collect_vec()))
    }

    /// Hands `take` every row or, with the [`Reading::time`] of an earlier reading, those that changed since.
    /// It stops when `take` gives false.
    pub(crate) async fn rows<F: Future<Output = bool>>(
        mut self,
        since: Option<i64>,
        mut take: impl FnMut(RecordBatch) -> F,
    ) -> crate::Result<()> {
        let selected = self.columns.iter().map(|column| quoted(&column.name) + decode::cast_for(column)).join(", ");
        let changed = self.updated_at.as_deref().map(quoted).zip(since).map(|(column, since)| {
            format!(
                " WHERE {column} >= date_trunc('day', to_timestamp({since}) - interval '{OVERLAP}') OR {column} IS NULL"
            )
        });
        // The line break ends a comment.
        let query = format!("SELECT {selected} FROM ({}\n) AS copied{}", self.query, changed.unwrap_or_default());
        let (mut pieces, mut decoder) = (pin!(self.session.copy_out(&query).await?), Decoder::new(&self.columns));
        while let Some(piece) = pieces.try_next().await? {
            decoder.push(&piece).map_err(HookError::Invalid)?;
            if decoder.is_full() && !take(decoder.finish()?).await {
                return Ok(());
            }
        }
        self.session.query("COMMIT", 0).await?;
        take(decoder.finish()?).await;
        Ok(())
    }
}
