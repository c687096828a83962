//! One look at what a sensor waits for.

use serde_json::Value;

use crate::operators::{bash, query, request, successful};
use crate::{Context, Instant, Kind, Outcome, Quoting, RunState, Schedule, TaskError, TaskState, Timetable, python};

pub(crate) enum Poke {
    Done(Value),
    /// What it waits for and, where known, when that will be.
    NotYet(String, Option<Instant>),
}

pub(crate) async fn poke(kind: Kind<'_>, context: &Context) -> Outcome<Poke> {
    let lack = |lack: Option<String>| lack.map_or(Poke::Done(Value::Null), |why| Poke::NotYet(why, None));
    let unless = |is_done: bool, why: &str| lack((!is_done).then(|| why.to_owned()));
    let (end, zone) = (context.interval().end, context.dag().zone());
    let until = |time: Instant| match context.clock().now() < time {
        true => Poke::NotYet(format!("it is not {} yet", zone.local(time).to_rfc3339()), Some(time)),
        false => Poke::Done(Value::Null),
    };
    Ok(match kind {
        Kind::WaitForFile(pattern) => {
            let pattern = context.render(Quoting::Glob, pattern)?;
            let found = context.storage(context.task().connection.as_ref())?.find(&pattern).await?;
            unless(!found.is_empty(), &format!("no file matches `{pattern}`"))
        }
        Kind::WaitForTable(table) => lack(context.tables()?.table_lacks(table.clone(), context.slots()).await?),
        Kind::WaitForSource(source) => lack(context.tables()?.source_lacks(source.clone(), context.slots()).await?),
        Kind::WaitForSql(sql) => {
            let cell = query(sql, context).await?.into_iter().flatten().next().flatten().unwrap_or_default();
            unless(!matches!(cell.as_str(), "" | "f") && cell.parse() != Ok(0.0), "the query gives no true value")
        }
        Kind::WaitForHttp(endpoint) => match request(endpoint, context).await? {
            answer if answer.status == 404 => unless(false, "the server answers 404"),
            answer => Poke::Done(successful(answer)?),
        },
        Kind::WaitForTask(name) => unless(has_succeeded(name, context).await?, &format!("`{name}` has not succeeded")),
        Kind::WaitForBash(script) => unless(bash(script, context).await?.succeeded(), "the command fails"),
        Kind::WaitForPython(function) => match python::call(function, context).await? {
            value if minijinja::Value::from(minijinja::value::Serde(&value)).is_true() => Poke::Done(value),
            _ => unless(false, &format!("`{function}` gives no true value")),
        },
        Kind::WaitUntil(time) => {
            let shown = zone.local(end).date_naive().and_time(*time);
            until(Timetable { schedule: Schedule::daily(), zone }.instants(shown)[0])
        }
        Kind::Wait(delay) => until(end + delay.0),
        _ => return Err(TaskError::Fail(format!("`{}` cannot be poked", kind.key()))),
    })
}

async fn has_succeeded(name: &str, context: &Context) -> Outcome<bool> {
    let start = context.interval().start - context.task().execution_delta.map(|delta| delta.0).unwrap_or_default();
    let store = &context.run.shared.store;
    Ok(match name.split_once('/') {
        Some((dag, task)) => store.task(dag, start, task).await?.is_some_and(|task| task.state == TaskState::Success),
        None => store.runs(name, start..=start, 1).await?.iter().any(|run| run.state == RunState::Success),
    })
}
