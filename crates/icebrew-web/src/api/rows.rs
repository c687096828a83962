//! Sample rows, as JSON or a CSV download.

use arrow::array::RecordBatch;
use axum::Json;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use icebrew_core::Slot;
use icebrew_table::{TableError, cells, csv_text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Shared, count};
use crate::extract::{Name, Options};
use crate::problem::{Problem, Result};
use crate::site::Current;

const MAX_ROWS: usize = 10_000;
/// A rejected line can have 64 MiB.
const SHOWN_CHARS: usize = 2000;
const MAX_DOWNLOAD_MIB: usize = 256;

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Json,
    Csv,
}

#[derive(Deserialize)]
pub(super) struct Sample {
    day: Option<Slot>,
    limit: Option<usize>,
    #[serde(default)]
    format: Format,
}

pub(super) async fn rows(
    site: Shared,
    Current(view): Current,
    Name(name): Name,
    Options(sample): Options<Sample>,
) -> Result<Response> {
    site.in_turn(async move || {
        let rows = view.project.sample_rows(
            view.table(&name)?,
            sample.day.map(Slot::day),
            count("limit", sample.limit, 20, MAX_ROWS)?,
        )?;
        let header = RecordBatch::new_empty(rows.schema().inner().clone());
        let mut batches = rows.execute_stream().await.map_err(TableError::from)?.map_err(TableError::from);
        Ok(match sample.format {
            Format::Json => {
                let mut shown = ShownRows::of(&header)?;
                while let Some(batch) = batches.try_next().await? {
                    shown.add(&batch)?;
                }
                Json(shown).into_response()
            }
            Format::Csv => {
                let mut text = csv_text(&header, true)?;
                while let Some(batch) = batches.try_next().await? {
                    text.extend(csv_text(&batch, false)?);
                    if text.len() > MAX_DOWNLOAD_MIB << 20 {
                        let problem =
                            format!("the rows take over {MAX_DOWNLOAD_MIB} MiB; lower `limit`, or use `icebrew sql`");
                        return Err(Problem::invalid(problem));
                    }
                }
                ([(CONTENT_TYPE, "text/csv; charset=utf-8"), (CONTENT_DISPOSITION, "attachment")], text).into_response()
            }
        })
    })
    .await
}

/// Values are text, since JavaScript would round long ids.
#[derive(Serialize)]
pub(super) struct ShownRows {
    columns: Vec<Value>,
    rows: Vec<Vec<Option<String>>>,
}

impl ShownRows {
    pub(super) fn of(rows: &RecordBatch) -> Result<Self> {
        let fields = rows.schema_ref().fields().iter();
        let columns = fields.map(|field| json!({ "name": field.name(), "numeric": field.data_type().is_numeric() }));
        let mut shown = Self { columns: columns.collect(), rows: Vec::new() };
        shown.add(rows).map(|()| shown)
    }

    fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        let shorten = |row: Vec<Option<String>>| row.into_iter().map(|cell| cell.map(shortened)).collect();
        self.rows.extend(cells(rows)?.into_iter().map(shorten));
        Ok(())
    }
}

pub(super) fn shortened(text: String) -> String {
    match text.char_indices().nth(SHOWN_CHARS) {
        // A copy, which frees the room of the whole.
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
