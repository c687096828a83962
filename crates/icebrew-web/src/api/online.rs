//! Online features in batches. It reads only the online store, and never waits for the project to be read.

use std::sync::{Arc, PoisonError};

use axum::Json;
use axum::http::StatusCode;
use icebrew_features::{FeatureError, OnlineReader, OnlineRow};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, Shared};
use crate::extract::{Body, Name};
use crate::problem::{Problem, Result};
use crate::site::Site;

const MAX_KEYS: usize = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Lookup {
    keys: Vec<IndexMap<String, Value>>,
}

pub(super) async fn features(site: Shared, Name(set): Name, Body(Lookup { keys }): Body<Lookup>) -> Answer {
    if keys.len() > MAX_KEYS {
        return Err(Problem::invalid(format!("a batch has at most {MAX_KEYS} keys")));
    }
    let reader = reader(&site, &set).await?;
    let part = |(column, value): (String, Value)| match value {
        Value::String(text) => Ok((column, text)),
        Value::Number(_) | Value::Bool(_) => Ok((column, value.to_string())),
        _ => Err(Problem::invalid(format!("`{column}` must be a text or a number"))),
    };
    let key = |parts: IndexMap<_, _>| Ok(reader.key(&parts.into_iter().map(part).collect::<Result<Vec<_>>>()?)?);
    let keys = keys.into_iter().map(key).collect::<Result<Vec<_>>>()?;
    let row = |row: &OnlineRow| {
        let mut answer = json!({ "status": row.status, "timestamp": row.timestamp.and_then(chrono::DateTime::from_timestamp_micros) });
        answer["features"] = row.to_json();
        answer
    };
    let rows = reader.get(&keys).await?.iter().map(row).collect_vec();
    Ok(Json(Value::from_iter([("rows", rows)])))
}

async fn reader(site: &Site, set: &str) -> Result<Arc<OnlineReader>> {
    if let Some(reader) = site.readers.read().unwrap_or_else(PoisonError::into_inner).get(set) {
        return Ok(Arc::clone(reader));
    }
    let reader = match OnlineReader::open(site.last_view().project.online_store().await?, set).await {
        Err(FeatureError::Unusable(why)) => return Err(Problem(StatusCode::NOT_FOUND, why)),
        reader => Arc::new(reader?),
    };
    site.readers.write().unwrap_or_else(PoisonError::into_inner).insert(set.to_owned(), Arc::clone(&reader));
    Ok(reader)
}
