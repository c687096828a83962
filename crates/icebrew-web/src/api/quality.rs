//! Check results over time, and where a source's lines went.

use axum::Json;
use axum::response::IntoResponse;
use icebrew_core::Slot;
use icebrew_project::SourceInfo;
use icebrew_quality::{Point, Status};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, Period, Shared};
use crate::extract::{Name, Options};
use crate::problem::{Problem, Result};
use crate::site::{Current, View};

/// How many days a suite's summary shows.
const RECENT: usize = 30;

pub(super) async fn suites(Current(view): Current) -> Json<Value> {
    let by_suite = view.overview.checks.iter().into_group_map_by(|series| series.suite.as_str());
    let suites = view.project.suites().map(|(name, suite)| {
        let series = by_suite.get(name).map_or(&[][..], Vec::as_slice);
        let points = series.iter().flat_map(|series| series.points.iter().rev().take(RECENT));
        let passed = |point: &Point| (point.day.ok_or(point.checked_at), point.status == Status::Passed);
        let days = points.map(passed).into_grouping_map().min().into_iter().sorted().tail(RECENT);
        let failing =
            series.iter().filter(|series| series.points.last().is_some_and(|point| point.status != Status::Passed));
        json!({
            "name": name,
            "subject": suite.subject(),
            "description": suite.description,
            "level": suite.level,
            "constraints": suite.constraints.len(),
            "failing": failing.count(),
            "recent": days.map(|(day, passed)| (day.ok(), passed)).collect_vec(),
        })
    });
    Json(json!({ "suites": suites.collect_vec() }))
}

pub(super) async fn suite(Current(view): Current, Name(name): Name, Options(period): Options<Period>) -> Answer {
    let (_, suite) =
        view.project.suites().find(|(own, _)| *own == name).ok_or_else(|| Problem::unknown("suite", &name))?;
    // A wrong period is refused even while there are no results.
    period.days()?;
    let series = view.overview.checks.iter().filter(|series| series.suite == name).map(|series| {
        let points = period.pick(&series.points, |point| point.day)?;
        Ok(json!({ "metric": series.metric, "measure": series.measure, "points": points }))
    });
    let (subject, series) = (suite.subject(), series.collect::<Result<Vec<_>>>()?);
    Ok(Json(
        json!({ "name": name, "subject": subject, "table": suite.table, "description": suite.description, "level": suite.level, "series": series }),
    ))
}

pub(super) fn source<'a>(view: &'a View, name: &str) -> Result<&'a SourceInfo> {
    view.overview.sources.iter().find(|source| source.name == name).ok_or_else(|| Problem::unknown("source", name))
}

pub(super) async fn source_days(
    site: Shared,
    Current(view): Current,
    Name(name): Name,
    Options(period): Options<Period>,
) -> Answer {
    site.in_turn(async move || {
        let days = period.pick(&source(&view, &name)?.days, |&day| day)?.into_iter().copied().collect_vec();
        Ok(Json(json!({ "days": view.project.source_days(&view.overview, &name, &days).await? })))
    })
    .await
}

#[derive(Deserialize)]
pub(super) struct OnDay {
    pub(super) day: Option<Slot>,
}

pub(super) async fn reject_reasons(
    site: Shared,
    Current(view): Current,
    Name(name): Name,
    Options(OnDay { day }): Options<OnDay>,
) -> Answer {
    site.in_turn(async move || {
        let day = day.or(source(&view, &name)?.days.last().copied().flatten());
        Ok(Json(json!({ "day": day, "reasons": view.project.reject_reasons(&view.overview, &name, day).await? })))
    })
    .await
}

pub(super) async fn metrics(site: Shared, Current(view): Current) -> Result<impl IntoResponse> {
    let text = site.in_turn(async move || Ok(view.project.metrics().await? + &view.overview.metrics()?)).await?;
    Ok(([(axum::http::header::CONTENT_TYPE, "text/plain; version=0.0.4")], text))
}
