//! Defining events: choices, previews, saving and retiring.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use icebrew_core::Slot;
use icebrew_project::{ActionDraft, Project, ProjectError};
use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::quality::{OnDay, source};
use super::rows::{ShownRows, shortened};
use super::{Answer, Shared};
use crate::extract::{Body, Name, Options};
use crate::problem::Problem;
use crate::site::{Current, Site};

const PREVIEW_ROWS: usize = 20;

pub(super) async fn event_types(site: Shared, Current(view): Current, Name(name): Name) -> Answer {
    source(&view, &name)?;
    site.in_turn(async move || Ok(Json(json!(view.project.event_types(&view.overview, &name).await?)))).await
}

#[derive(Deserialize)]
pub(super) struct Kind {
    #[serde(rename = "type")]
    name: Option<String>,
    day: Option<Slot>,
}

pub(super) async fn attributes(
    site: Shared,
    Current(view): Current,
    Name(name): Name,
    Options(kind): Options<Kind>,
) -> Answer {
    source(&view, &name)?;
    site.in_turn(async move || {
        Ok(Json(json!(view.project.attribute_choices(&name, kind.name.as_deref(), kind.day).await?)))
    })
    .await
}

pub(super) async fn preview(
    site: Shared,
    Current(view): Current,
    Options(OnDay { day }): Options<OnDay>,
    Body(draft): Body<ActionDraft>,
) -> Answer {
    site.in_turn(async move || {
        let preview = view.project.preview(&draft, day, PREVIEW_ROWS).await?;
        let rejects = preview.rejects.into_iter().map(|(file, reject)| {
            json!({ "file": file, "line": reject.line, "reason": shortened(reject.reason), "raw": reject.raw.map(shortened) })
        });
        Ok(Json(json!({
            "text": draft.text(),
            "lines": preview.lines,
            "counts": preview.counts,
            "sample": ShownRows::of(&preview.rows)?,
            "rejects": rejects.collect_vec(),
            "notes": preview.notes,
        })))
    })
    .await
}

pub(super) async fn draft(site: Shared, Current(view): Current, Name(name): Name) -> Answer {
    site.in_turn(async move || Ok(Json(json!(view.project.editable(&name).await?)))).await
}

pub(super) async fn successor(Current(view): Current, Name(name): Name) -> Answer {
    Ok(Json(json!(view.project.successor_of(&name)?)))
}

#[derive(Deserialize)]
pub(super) struct Saving {
    #[serde(default)]
    replace: bool,
}

pub(super) async fn save(
    site: Shared,
    Options(Saving { replace }): Options<Saving>,
    Body(draft): Body<ActionDraft>,
) -> Answer {
    write(&site, async move |project| project.save(&draft, replace).await).await
}

/// It takes a JSON body only because no form of another site can send one.
pub(super) async fn retire(site: Shared, Name(name): Name, _: Body<IgnoredAny>) -> Answer {
    write(&site, async move |project| project.retire(&name).await).await
}

async fn write(
    site: &Arc<Site>,
    change: impl AsyncFnOnce(&Project) -> Result<String, ProjectError> + Send + 'static,
) -> Answer {
    if site.options.read_only {
        return Err(Problem(StatusCode::FORBIDDEN, "this server is read-only".to_owned()));
    }
    let own = Arc::clone(site);
    let written = site.in_turn(async move || {
        let _turn = own.writing.lock().await;
        Ok(change(&own.last_view().project.reopened().await?).await?)
    });
    let file = written.await?;
    // The file is saved even if the project cannot be read just now, and the next page says so.
    let _ = site.new_view().await;
    Ok(Json(json!({ "file": file })))
}
