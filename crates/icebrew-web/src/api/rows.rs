//! Sample rows, as JSON or a CSV download.

use arrow::array::RecordBatch;
use axum::Json;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use icebrew_core::Slot;
use icebrew_table::{TableError, cells, concat_rows, csv_text};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Shared, count};
use crate::extract::{Name, Options};
use crate::problem::Result;
use crate::site::Current;

const MAX_ROWS: usize = 10_000;
/// A rejected line can have 64 MiB.
const SHOWN_CHARS: usize = 2000;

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
        let schema = rows.schema().inner().clone();
        let rows = concat_rows(&schema, rows.collect().await.map_err(TableError::from)?)?;
        Ok(match sample.format {
            Format::Json => Json(as_text(&rows)?).into_response(),
            Format::Csv => {
                let headers = [(CONTENT_TYPE, "text/csv; charset=utf-8"), (CONTENT_DISPOSITION, "attachment")];
                (headers, csv_text(&rows, true)?).into_response()
            }
        })
    })
    .await
}

/// Values are text, since JavaScript would round long ids.
pub(super) fn as_text(rows: &RecordBatch) -> Result<Value> {
    let columns = rows
        .schema_ref()
        .fields()
        .iter()
        .map(|field| json!({ "name": field.name(), "numeric": field.data_type().is_numeric() }));
    let rows = cells(rows)?.into_iter().map(|row| row.into_iter().map(|cell| cell.map(shortened)).collect_vec());
    Ok(json!({ "columns": columns.collect_vec(), "rows": rows.collect_vec() }))
}

pub(super) fn shortened(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(SHOWN_CHARS) {
        text.replace_range(end.., "…");
    }
    text
}
