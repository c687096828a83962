//! Runs, checks, parsers and previews, for people.

use anyhow::Result;
use arrow::json::writer::JsonArray;
use icebrew::actions::Preview;
use icebrew::project::{DayState, DayStatus, Erasure, ParserUse, RunReport, TableReport, day_ranges, held_table};
use icebrew::quality::Status;
use itertools::Itertools;
use serde_json::json;

use super::quality::{alert_warnings, check_summary, explanation};
use super::{printable, rows, table};

/// Days that share their state and reason, in order of their first day.
fn grouped(days: &[DayStatus]) -> Vec<(DayState, String, &str)> {
    let groups = days.iter().into_group_map_by(|status| (status.state, status.reason.as_deref().unwrap_or_default()));
    let in_order = groups.into_iter().sorted_by_key(|(_, days)| days[0].day);
    in_order
        .map(|((state, reason), days)| (state, day_ranges(days.iter().filter_map(|status| status.day)), reason))
        .collect()
}

pub fn day_table(tables: &[TableReport]) -> String {
    let lines = tables.iter().flat_map(|report| {
        let mut lines: Vec<_> = grouped(&report.days)
            .into_iter()
            .map(|(state, days, reason)| [state.to_string(), days, reason.to_owned()])
            .collect();
        lines.extend(lines.is_empty().then(|| ["no days".to_owned(), String::new(), String::new()]));
        lines.into_iter().map(|line| [report.table.to_string()].into_iter().chain(line).collect())
    });
    table(["table", "state", "days", "why"], lines.collect())
}

/// The accounting, or for a dry run the plan.
pub fn run_tables(report: &RunReport, dry_run: bool) -> String {
    if dry_run && !report.tables.is_empty() {
        return day_table(&report.tables);
    }
    let line = |name: String, numbers: &[u64]| {
        [name].into_iter().chain(numbers.iter().map(u64::to_string)).collect::<Vec<_>>()
    };
    let sources = report.sources.iter().map(|source| {
        let lines = source.lines;
        line(source.source.clone(), &[lines.lines, lines.matched, lines.unmatched, lines.malformed])
    });
    let tables = report.tables.iter().filter_map(|table| {
        let (rows, days) =
            (table.accounting?, table.days.iter().filter(|day| day.state == DayState::Built).count() as u64);
        Some(line(
            table.table.to_string(),
            &[
                days,
                rows.rows,
                rows.written,
                rows.withheld,
                rows.duplicates,
                rows.filtered,
                rows.rejected,
                rows.erased,
                rows.nulled,
            ],
        ))
    });
    let unless_empty =
        |header: &[&str], lines: Vec<_>| if lines.is_empty() { String::new() } else { table(header, lines) };
    unless_empty(&["source", "lines", "matched", "unmatched", "malformed"], sources.collect())
        + &unless_empty(
            &["table", "days", "rows", "written", "withheld", "duplicates", "filtered", "rejected", "erased", "nulled"],
            tables.collect(),
        )
}

pub fn run_messages(report: &RunReport, dry_run: bool) -> String {
    let mut lines: Vec<_> = report.notes.iter().map(|note| format!("note: {note}")).collect();
    lines.extend(report.pushes.iter().map(super::features::pushed));
    lines.extend(report.failed_pushes.iter().map(|failure| format!("error: {failure}")));
    for result in report.checks.iter().filter(|result| result.status != Status::Passed) {
        let is_told = |table: &TableReport| {
            table.table.to_string() == result.subject
                && table.days.iter().any(|day| day.day == result.day && day.state == DayState::HeldBack)
        };
        if !result.blocks() || !result.samples.is_empty() || !report.tables.iter().any(is_told) {
            let (day, message) = (result.day.iter().join(""), explanation(result));
            let label = if result.accepted.is_some() { "accepted".to_owned() } else { result.level.to_string() };
            lines.push(format!("{label}: check `{}` on {day}: {message}", result.suite));
        }
    }
    // Tables of one source mostly fail together, so equal problems are told once.
    let problems = report
        .tables
        .iter()
        .filter(|_| !dry_run)
        .flat_map(|table| grouped(&table.days).into_iter().map(|group| (group, &table.table)));
    let problems = problems.filter(|((state, ..), _)| *state != DayState::Built).into_group_map();
    for ((state, days, reason), tables) in problems.into_iter().sorted() {
        let (label, days) =
            (if state.is_failure() { "error" } else { "note" }, if days.is_empty() { days } else { days + " of " });
        lines.push(format!("{label}: {days}{} {state}: {reason}", tables.iter().join(", ")));
    }
    let withheld = report.tables.iter().filter(|table| table.accounting.is_some_and(|rows| rows.withheld > 0));
    let checked = withheld.filter(|table| {
        report.checks.iter().any(|result| result.blocks() && result.subject == table.table.to_string())
    });
    lines.extend(checked.map(|TableReport { table, .. }| {
        format!(
            "note: the held-back rows are in {}; to accept a day: icebrew publish {table} --day DAY --reason TEXT",
            held_table(table)
        )
    }));
    lines.extend(alert_warnings(&report.undelivered_alerts).lines().map(str::to_owned));
    if report.did_nothing() && report.succeeded() {
        lines.push("Nothing to do: everything is up to date.".to_owned());
    } else if !report.checks.is_empty() {
        lines.push(check_summary(&report.checks));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

pub fn erasure_text(erasure: &Erasure, dry_run: bool) -> String {
    let found = erasure.tables.iter().map(|found| {
        vec![found.table.to_string(), found.rows.to_string(), found.snapshots.to_string(), found.refs.join("\n")]
    });
    let mut text = match erasure.tables.is_empty() {
        true => "No table holds these ids.\n".to_owned(),
        false => table(["table", "rows", "snapshots", "pins and tags lost"], found.collect()),
    };
    let lists = [
        ("Stale until the next run", erasure.stale.iter().map(ToString::to_string).collect()),
        ("Online sets", erasure.online.clone()),
        ("Not covered", erasure.not_covered.clone()),
        ("Failed, so erase again", erasure.failures.clone()),
    ];
    for (title, items) in lists.into_iter().filter(|(_, items): &(_, Vec<_>)| !items.is_empty()) {
        text += &format!("{title}:\n{}", items.iter().map(|item| format!("  {}\n", printable(item))).join(""));
    }
    text + if dry_run { "This was a dry run: nothing was erased.\n" } else { "" }
}

pub(crate) fn parser_table(parsers: &[ParserUse]) -> String {
    let line = |parser: &ParserUse| {
        let declared = &parser.definition.parser;
        let computed =
            declared.sql.as_deref().or(parser.definition.code.as_ref().map(|_| "in Rust")).unwrap_or_default();
        let users = if parser.used_by.is_empty() { "nobody".to_owned() } else { parser.used_by.join("\n") };
        vec![
            parser.name.clone(),
            parser.definition.paths().join("\n"),
            declared.value_type.iter().join(""),
            computed.to_owned(),
            users,
        ]
    };
    table(["parser", "path", "type", "computed", "used by"], parsers.iter().map(line).collect())
}

pub(crate) fn preview_text(preview: &Preview) -> Result<String> {
    let mut text = rows::table(preview.rows.schema_ref(), rows::cells(&preview.rows)?);
    if !preview.rejects.is_empty() {
        let rejects =
            preview.rejects.iter().map(|(file, reject)| vec![format!("{file}:{}", reject.line), reject.reason.clone()]);
        text += &table(["rejected", "reason"], rejects.collect());
    }
    let (lines, rows) = (preview.lines, preview.counts);
    text += &format!(
        "{} lines: {} matched, {} unmatched, {} malformed\n",
        lines.lines, lines.matched, lines.unmatched, lines.malformed
    );
    let kept = rows.rows - rows.filtered - rows.rejected - rows.erased;
    Ok(text
        + &format!(
            "{} rows: {kept} before de-duplication, {} filtered, {} rejected\n",
            rows.rows, rows.filtered, rows.rejected
        ))
}

pub(crate) fn preview_json(preview: &Preview) -> Result<serde_json::Value> {
    let mut writer = rows::json_writer::<JsonArray>();
    writer.write(&preview.rows)?;
    writer.finish()?;
    let rows: serde_json::Value = serde_json::from_slice(writer.get_ref())?;
    let rejects = preview.rejects.iter().map(|(file, reject)| {
        json!({ "file": file, "line": reject.line, "action": reject.action, "reason": reject.reason, "raw": reject.raw })
    });
    Ok(
        json!({ "rows": rows, "rejects": rejects.collect::<Vec<_>>(), "lines": preview.lines, "counts": preview.counts, "notes": preview.notes }),
    )
}
