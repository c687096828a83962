//! Check results, profiles, drafted suites and alerts as text.

use std::path::Path;

use anyhow::Result;
use icebrew::project::Undelivered;
use icebrew::quality::{CheckResult, ColumnProfile, Constraint, Level, Profile, Status};
use itertools::Itertools;
use quick_xml::Writer;
use quick_xml::events::BytesText;
use serde_json::{Value, json};

use super::{printable, table};

const VALUES_SHOWN: usize = 3;

fn days(result: &CheckResult) -> String {
    result.day.iter().chain(&result.last_day).join(" to ")
}

/// Why it did not pass, with its sample rows.
pub(super) fn explanation(result: &CheckResult) -> String {
    result.message.iter().cloned().chain(result.samples.iter().map(|row| format!("    {row}"))).join("\n")
}

pub fn check_table(results: &[CheckResult]) -> String {
    let line = |result: &CheckResult| {
        let (value, status) = (result.value.iter().join(""), result.status.to_string());
        vec![result.suite.clone(), days(result), result.measure.clone(), value, result.bounds.clone(), status]
    };
    let note = |result: &CheckResult| {
        format!("{}: {}\n", [&result.suite, &days(result)].iter().join(" ").trim(), printable(&explanation(result)))
    };
    table(["suite", "day", "metric", "value", "bounds", "status"], results.iter().map(line).collect())
        + &results.iter().filter(|result| result.message.is_some()).map(note).join("")
}

pub(crate) fn check_summary(results: &[CheckResult]) -> String {
    format!(
        "{} of {} checks passed.",
        results.iter().filter(|result| result.status == Status::Passed).count(),
        results.len()
    )
}

/// A warning is `skipped`, as it fails no run.
pub(crate) fn junit(results: &[CheckResult]) -> Result<String> {
    let element = |result: &CheckResult| match (result.status, result.level) {
        (Status::Passed, _) => None,
        (_, Level::Warning) => Some("skipped"),
        (Status::Error, _) => Some("error"),
        _ => Some("failure"),
    };
    let write_case = |xml: &mut Writer<Vec<u8>>, result: &CheckResult| {
        let name = printable([&days(result), &result.measure, &result.bounds].iter().join(" ").trim());
        let case = xml
            .create_element("testcase")
            .with_attributes([("classname", printable(&result.subject).as_str()), ("name", &name)]);
        let Some(element) = element(result) else { return case.write_empty().map(drop) };
        let (message, text) = (printable(&result.message.iter().join("")), printable(&explanation(result)));
        case.write_inner_content(|xml| {
            xml.create_element(element)
                .with_attribute(("message", message.as_str()))
                .write_text_content(BytesText::new(&text))
                .map(drop)
        })
        .map(drop)
    };
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.create_element("testsuites").write_inner_content(|xml| {
        for suite in results.chunk_by(|a, b| a.suite == b.suite) {
            let count = |kind| suite.iter().filter(|result| element(result) == Some(kind)).count().to_string();
            let values = [
                printable(&suite[0].suite),
                suite.len().to_string(),
                count("failure"),
                count("error"),
                count("skipped"),
            ];
            let attributes =
                ["name", "tests", "failures", "errors", "skipped"].into_iter().zip(values.iter().map(String::as_str));
            xml.create_element("testsuite")
                .with_attributes(attributes)
                .write_inner_content(|xml| suite.iter().try_for_each(|result| write_case(xml, result)))?;
        }
        Ok(())
    })?;
    Ok(format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", String::from_utf8(xml.into_inner())?))
}

pub(crate) fn profile_table(profile: &Profile) -> String {
    let number =
        |number: Option<f64>| number.iter().map(|number| format!("{number:.5e}").parse().unwrap_or(*number)).join("");
    let extreme = |value: &Option<Value>| {
        value.iter().map(|value| value.as_str().map_or_else(|| value.as_f64().iter().join(""), str::to_owned)).join("")
    };
    let line = |column: &ColumnProfile| {
        vec![
            column.name.clone(),
            column.data_type.clone(),
            number(column.completeness),
            column.distinct.iter().join(""),
            extreme(&column.min),
            extreme(&column.max),
            number(column.mean),
            number(column.standard_deviation),
            number(column.median),
            column.min_length.iter().chain(&column.max_length).join(" to "),
            column
                .values
                .iter()
                .flatten()
                .take(VALUES_SHOWN)
                .map(|(value, rows)| format!("{value:.24} ({rows})"))
                .join(", "),
        ]
    };
    let header = [
        "column",
        "type",
        "complete",
        "distinct",
        "min",
        "max",
        "mean",
        "deviation",
        "median",
        "length",
        "most frequent",
    ];
    format!("{}{} rows\n", table(header, profile.columns.iter().map(line).collect()), profile.rows)
}

/// A suite as a project file has it. It is named after the first of `keys`.
pub(crate) fn suite_text(keys: &[(&str, String)], constraints: &[Constraint]) -> String {
    let name = match &keys[0] {
        ("file", path) => Path::new(path).file_stem().unwrap_or_default().to_string_lossy(),
        (_, table) => table.into(),
    };
    let name: String = name.chars().map(|char| if char.is_ascii_alphanumeric() { char } else { '_' }).collect();
    let key = |(key, value): (String, Value)| match (key.as_str(), value.as_str(), value.as_f64()) {
        ("metric", Some(metric), _) => format!("{key} = {metric}"),
        (.., Some(number)) => format!("{key} = {number}"),
        _ => format!("{key} = {value}"),
    };
    let constraints = constraints
        .iter()
        .map(|constraint| format!("    {{ {} }}\n", constraint.keys().into_iter().map(key).join(", ")));
    let keys = keys.iter().map(|(key, value)| format!("  {key} = {}\n", json!(value))).join("");
    format!("checks.drafted_{name} {{\n{keys}  constraints = [\n{}  ]\n}}\n", constraints.format(""))
}

pub fn alert_warnings(waiting: &[Undelivered]) -> String {
    let warning = |first: &Undelivered| {
        format!(
            "warning: alert `{}` is not delivered: {}; `icebrew alerts` or the next run tries again\n",
            first.alert,
            first.problem.iter().join("")
        )
    };
    printable(&waiting.iter().unique_by(|message| &message.alert).map(warning).join(""))
}

pub(crate) fn alert_table(waiting: &[Undelivered]) -> String {
    let line = |waiting: &Undelivered| {
        let [queued, not_before] = [Some(waiting.queued_at), waiting.not_before]
            .map(|time| time.iter().map(|time| time.format("%F %T UTC")).join(""));
        vec![waiting.alert.clone(), queued, waiting.problem.iter().join(""), not_before, waiting.message.text.clone()]
    };
    match waiting {
        [] => "Every alert has been delivered.\n".to_owned(),
        _ => table(["alert", "queued", "problem", "not before", "message"], waiting.iter().map(line).collect()),
    }
}
