//! The JSON API. `docs/api.md` describes each route.

mod actions;
mod catalog;
mod online;
mod quality;
mod rows;
mod runs;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use icebrew_core::{Day, Slot};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::problem::{Problem, Result};
use crate::site::Site;

const MAX_BODY_BYTES: usize = 2 << 20;

type Answer = Result<Json<Value>>;
type Shared = axum::extract::State<Arc<Site>>;

pub(crate) fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/health", get(async || Json(json!({ "status": "ok" }))))
        .route("/metrics", get(quality::metrics))
        .route("/api/project", get(catalog::project))
        .route("/api/search", get(catalog::search))
        .route("/api/lineage", get(catalog::lineage))
        .route("/api/parsers", get(catalog::parsers))
        .route("/api/tables", get(catalog::tables))
        .route("/api/tables/{name}", get(catalog::table))
        .route("/api/tables/{name}/rows", get(rows::rows))
        .route("/api/tables/{name}/storage", get(catalog::storage))
        .route("/api/tables/{name}/health", get(catalog::health))
        .route("/api/checks", get(quality::suites))
        .route("/api/checks/{name}", get(quality::suite))
        .route("/api/sources/{name}/days", get(quality::source_days))
        .route("/api/sources/{name}/rejects", get(quality::reject_reasons))
        .route("/api/sources/{name}/events", get(actions::event_types))
        .route("/api/sources/{name}/attributes", get(actions::attributes))
        .route("/api/days", get(runs::days))
        .route("/api/dags", get(runs::dags))
        .route("/api/dags/{name}", get(runs::dag))
        .route("/api/dags/{name}/logs", get(runs::logs))
        .route("/api/preview", post(actions::preview))
        .route("/api/actions", post(actions::save))
        .route("/api/actions/{name}/draft", get(actions::draft))
        .route("/api/actions/{name}/successor", get(actions::successor))
        .route("/api/actions/{name}/retire", post(actions::retire))
        .route("/api/online/{name}", post(online::features))
        .method_not_allowed_fallback(async |method: Method| {
            Problem(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes no {method}"))
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

/// `asked` or else `usual`, if it is from 1 to `most`.
fn count(name: &str, asked: Option<usize>, usual: usize, most: usize) -> Result<usize> {
    Some(asked.unwrap_or(usual))
        .filter(|count| (1..=most).contains(count))
        .ok_or_else(|| Problem::invalid(format!("`{name}` is from 1 to {most}")))
}

/// The last `days` days that end with `to`.
#[derive(serde::Deserialize)]
struct Period {
    to: Option<Day>,
    days: Option<usize>,
}

impl Period {
    fn days(&self) -> Result<usize> {
        count("days", self.days, 30, 1000)
    }

    /// Of `items`, which are in order, those of these days. One that has no day counts as a day of its own.
    fn pick<'a, T>(&self, items: &'a [T], slot: impl Fn(&T) -> Option<Slot>) -> Result<Vec<&'a T>> {
        let day = |item: &T| slot(item).map(Slot::day);
        let by_day = items.chunk_by(|a, b| day(a).is_some() && day(a) == day(b));
        Ok(by_day.filter(|items| self.to.is_none() || day(&items[0]) <= self.to).tail(self.days()?).flatten().collect())
    }
}
