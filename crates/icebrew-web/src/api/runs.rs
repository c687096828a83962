//! Days by table, and runs by task.

use axum::Json;
use futures::future::try_join_all;
use icebrew_core::{Day, Slot};
use icebrew_pipeline::{Dag, DagRun, Instant, Store};
use icebrew_project::{DayState, DayStatus};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, Period};
use crate::extract::{Name, Options};
use crate::problem::{Problem, Result};
use crate::site::{Current, View};

pub(super) async fn days(Current(view): Current, Options(period): Options<Period>) -> Answer {
    let tables = view.overview.tables.values().filter(|info| !info.days.is_empty()).collect_vec();
    let last = period.to.or_else(|| tables.iter().filter_map(|info| info.days.last()?.day).max().map(Slot::day));
    let first = tables.iter().filter_map(|info| info.days.iter().find_map(|status| status.day)).min().map(Slot::day);
    let count = period.days()?;
    let days = first
        .zip(last)
        .into_iter()
        .flat_map(|(first, last)| first.through(last).rev().take(count))
        .sorted()
        .collect_vec();
    let row = |info: &&icebrew_project::TableInfo| {
        // Of a day's parts, the first that needs a look stands for all.
        let find = |day: Option<Day>| {
            let day_of = |status: &DayStatus| status.day.map(Slot::day);
            let parts = info.days[info.days.partition_point(|status| day_of(status) < day)..].iter();
            parts
                .take_while(|status| day_of(status) == day)
                .min_by_key(|status| (!status.state.is_failure(), status.state == DayState::Built))
        };
        let statuses = days.iter().map(|&day| find(Some(day))).collect_vec();
        let reasons = statuses.iter().flatten().filter_map(|DayStatus { day, reason, .. }| {
            Some((day.as_ref()?.day().to_string(), json!(reason.as_ref()?)))
        });
        json!({
            "name": info.name,
            "state": info.state,
            "reason": find(None).and_then(|status| status.reason.as_ref()),
            "states": statuses.iter().map(|status| status.map(|status| status.state)).collect_vec(),
            "reasons": reasons.collect::<Value>(),
        })
    };
    Ok(Json(json!({ "first_day": first, "days": days, "tables": tables.iter().map(row).collect_vec() })))
}

/// The last runs whose intervals start by the end of the period. There is no store until a scheduler has made it.
async fn runs(store: Option<&Store>, name: &str, dag: &Dag, period: &Period) -> Result<Vec<DagRun>> {
    let (Some(store), count) = (store, period.days()?) else { return Ok(Vec::new()) };
    Ok(store.runs(name, dag.timetable().starts(None, period.to), count as u32).await?)
}

fn described(run: &DagRun, dag: &Dag) -> Value {
    json!({ "start": run.interval.start, "day": run.interval.days(dag.zone()).start(), "state": run.state })
}

pub(super) async fn dags(Current(view): Current, Options(period): Options<Period>) -> Answer {
    let store = view.project.existing_runs().await?;
    let paused = if let Some(store) = &store { store.paused().await? } else { Default::default() };
    let all = view.overview.dags.iter().map(|(name, dag)| runs(store.as_ref(), name, dag, &period)).collect_vec();
    let dags = view.overview.dags.iter().zip(try_join_all(all).await?).map(|((name, dag), runs)| {
        let runs = runs.iter().map(|run| described(run, dag)).collect_vec();
        json!({ "name": name, "description": dag.description, "schedule": dag.schedule, "paused": paused.contains(name), "runs": runs })
    });
    Ok(Json(json!({ "dags": dags.collect_vec() })))
}

fn find<'a>(view: &'a View, name: &str) -> Result<&'a Dag> {
    view.overview.dags.get(name).ok_or_else(|| Problem::unknown("DAG", name))
}

pub(super) async fn dag(Current(view): Current, Name(name): Name, Options(period): Options<Period>) -> Answer {
    let (dag, store, mut shown) = (find(&view, &name)?, view.project.existing_runs().await?, Vec::new());
    let runs = runs(store.as_ref(), &name, dag, &period).await?;
    if let Some(store) = &store {
        let instances =
            try_join_all(runs.iter().map(|run| store.tasks(&name, run.interval.start)).collect_vec()).await?;
        for (run, instances) in runs.iter().zip(instances) {
            // XComs stay out: they are not masked, as logs are.
            let instances = instances.into_iter().map(|(id, it)| {
                (id, json!({ "state": it.state, "tries": it.tries, "started_at": it.started_at, "ended_at": it.ended_at, "problem": it.problem }))
            });
            shown.push_mut(described(run, dag))["tasks"] = instances.collect();
        }
    }
    let tasks = dag.tasks_in_order().map(|(id, _)| id).collect_vec();
    Ok(Json(
        json!({ "name": name, "description": dag.description, "schedule": dag.schedule, "tasks": tasks, "runs": shown }),
    ))
}

#[derive(Deserialize)]
pub(super) struct Try {
    start: Instant,
    task: String,
}

pub(super) async fn logs(
    Current(view): Current,
    Name(name): Name,
    Options(Try { start, task }): Options<Try>,
) -> Answer {
    find(&view, &name)?;
    let Some(store) = view.project.existing_runs().await? else { return Ok(Json(json!({ "logs": [] }))) };
    Ok(Json(json!({ "logs": store.logs(&name, start, &task).await? })))
}
