//! Tables, parsers, search and lineage.

use axum::Json;
use icebrew_project::{TableInfo, TableKind};
use icebrew_table::{Health, Table};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, Shared, count};
use crate::extract::{Name, Options};
use crate::problem::{Problem, Result};
use crate::site::{Current, View};

const SHOWN_SNAPSHOTS: usize = 100;
const SHOWN_FILES: usize = 3;

pub(super) async fn project(site: Shared, Current(view): Current) -> Json<Value> {
    let sources = view.overview.sources.iter().map(|source| {
        let last_day = source.days.last().copied().flatten();
        json!({ "name": source.name, "place": source.place, "actions": source.actions, "last_day": last_day })
    });
    Json(json!({
        "name": view.project.name(),
        "version": env!("CARGO_PKG_VERSION"),
        "timezone": view.project.warehouse().engine().zone(),
        "read_only": site.options.read_only,
        "sources": sources.collect_vec(),
    }))
}

pub(super) async fn tables(Current(view): Current) -> Json<Value> {
    Json(json!({ "tables": view.overview.tables.values().map(summary).collect_vec() }))
}

fn summary(info: &TableInfo) -> Value {
    let TableInfo { name, kind, description, owner, state, last_day, updated_at, rows, bytes, .. } = info;
    json!({
        "name": name, "kind": kind, "description": description, "owner": owner, "state": state,
        "last_day": last_day, "updated_at": updated_at, "rows": rows, "bytes": bytes,
    })
}

pub(super) async fn table(Current(view): Current, Name(name): Name) -> Answer {
    let (info, overview) = (view.table(&name)?, &view.overview);
    let versions = info.versions(&overview.tables);
    let earlier = std::iter::once(None).chain(versions.iter().map(Some));
    let version = |(info, earlier): (&&TableInfo, Option<&&TableInfo>)| {
        let changes = earlier.map(|earlier| info.changes_since(earlier));
        json!({ "name": info.name, "state": info.state, "changes": changes })
    };
    let suites = overview.checks.iter().filter(|series| series.subject == name).map(|series| &series.suite);
    let mut answer = json!(info);
    answer["exists"] = info.table.is_some().into();
    answer["versions"] = versions.iter().zip(earlier).map(version).collect();
    answer["suites"] = json!(suites.unique().collect_vec());
    answer["trouble"] = json!(info.days.iter().rfind(|day| Some(day.state) == info.state && day.state.is_failure()));
    answer["snippets"] = snippets(info);
    Ok(Json(answer))
}

fn snippets(info: &TableInfo) -> Value {
    let is_plain = |name: &str| {
        !name.starts_with(|it: char| it.is_ascii_digit())
            && name.chars().all(|it| matches!(it, 'a'..='z' | '0'..='9' | '_'))
    };
    let quoted =
        |name: &String| if is_plain(name) { name.clone() } else { format!("\"{}\"", name.replace('"', "\"\"")) };
    let query = format!("SELECT * FROM {}.{} LIMIT 100", quoted(&info.name.namespace), quoted(&info.name.table));
    let (name, day) =
        (json!(info.name.table), info.last_day.map(|day| format!(", start=\"{day}\"")).unwrap_or_default());
    let read = match info.kind {
        TableKind::Action => format!("actions.read({name}{day})"),
        TableKind::FeatureSet => format!("features.read({name})"),
        TableKind::Table => format!("sql({})", json!(query)),
    };
    json!({
        "Python": format!("import icebrew\n\nframe = icebrew.open(\".\").{read}.to_pandas()"),
        "Shell": format!("icebrew sql '{}'", query.replace('\'', r"'\''")),
        "PyIceberg": format!("rows = catalog.load_table({}).scan(limit=100).to_arrow()", json!(info.name)),
    })
}

fn stored<'a>(view: &'a View, name: &str) -> Result<&'a Table> {
    view.table(name)?.table.as_ref().ok_or_else(|| Problem::invalid(format!("`{name}` is not built yet")))
}

pub(super) async fn storage(site: Shared, Current(view): Current, Name(name): Name) -> Answer {
    site.in_turn(async move || {
        let table = stored(&view, &name)?;
        let current = table.snapshot().map(|snapshot| snapshot.snapshot_id());
        let newest = table.metadata().snapshots().sorted_by_key(|it| std::cmp::Reverse((it.timestamp_ms(), it.sequence_number())));
        let snapshots = newest.take(SHOWN_SNAPSHOTS).map(|snapshot| {
            let (id, summary) = (snapshot.snapshot_id(), snapshot.summary());
            let number = |key| summary.additional_properties.get(key).and_then(|text| text.parse::<u64>().ok());
            json!({
                "snapshot_id": id,
                "committed_at": snapshot.timestamp().ok(),
                "operation": summary.operation.as_str(),
                "current": Some(id) == current,
                "refs": table.refs().iter().filter(|(_, to)| to.snapshot_id == id).map(|(name, _)| name).sorted().collect_vec(),
                "added_rows": number("added-records"),
                "removed_rows": number("deleted-records"),
                "rows": number("total-records"),
            })
        });
        let mut answer = json!({ "snapshots": snapshots.collect_vec(), "tree": table.tree(SHOWN_FILES).await? });
        ids_as_text(&mut answer);
        Ok(Json(answer))
    })
    .await
}

/// JavaScript would round them.
fn ids_as_text(value: &mut Value) {
    match value {
        Value::Array(elements) => elements.iter_mut().for_each(ids_as_text),
        Value::Object(members) => members.iter_mut().for_each(|(key, member)| match key.ends_with("snapshot_id") {
            true => *member = member.to_string().into(),
            false => ids_as_text(member),
        }),
        _ => {}
    }
}

pub(super) async fn health(site: Shared, Current(view): Current, Name(name): Name) -> Answer {
    site.in_turn(async move || Ok(Json(json!(Health::of(stored(&view, &name)?).await?)))).await
}

pub(super) async fn parsers(Current(view): Current) -> Json<Value> {
    let parsers = view.overview.parsers.iter().map(|parser| {
        let (paths, kind) = (parser.definition.paths(), &parser.definition.parser.value_type);
        json!({ "name": parser.name, "paths": paths, "type": kind, "definition": parser.text, "used_by": parser.used_by })
    });
    Json(json!({ "parsers": parsers.collect_vec() }))
}

#[derive(Deserialize)]
pub(super) struct Search {
    q: String,
    limit: Option<usize>,
}

pub(super) async fn search(Current(view): Current, Options(Search { q, limit }): Options<Search>) -> Answer {
    count("the length of q", Some(q.chars().count()), 1, 200)?;
    let (hits, limit) = (view.overview.search(&q), count("limit", limit, 100, 10_000)?);
    Ok(Json(json!({ "total": hits.len(), "hits": hits[..hits.len().min(limit)] })))
}

#[derive(Deserialize)]
pub(super) struct Focus {
    focus: Option<String>,
}

pub(super) async fn lineage(Current(view): Current, Options(Focus { focus }): Options<Focus>) -> Answer {
    Ok(Json(json!(match focus {
        Some(id) => view.overview.lineage_of(&id).ok_or_else(|| Problem::unknown("node", &id))?,
        None => view.overview.lineage(),
    })))
}
