//! Results as text. Data goes to stdout, and messages to stderr. What is public is for the Python package.

pub(crate) mod dags;
pub mod features;
pub mod quality;
mod reports;
mod rows;
pub(crate) mod tables;

use std::io::{Write, stdout};

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};

pub use self::reports::{day_table, erasure_text, run_messages, run_tables};
pub(crate) use self::reports::{parser_table, preview_json, preview_text};
pub use self::rows::{Batches, write_stream};
pub(crate) use self::rows::{Draft, rows_as_json_and_text, write_rows};
pub(crate) use self::tables::upkeep_text;

pub(crate) fn print_json(document: &serde_json::Value) -> Result<()> {
    Ok(writeln!(stdout(), "{document:#}")?)
}

pub(crate) fn show(json: bool, document: &serde_json::Value, text: &str) -> Result<()> {
    if json { print_json(document) } else { Ok(write!(stdout(), "{text}")?) }
}

/// Whether a command succeeded. The exit code must tell of a failure even if the reader of what was `shown` has gone.
pub(crate) fn verdict(succeeded: bool, shown: Result<()>) -> Result<bool> {
    if succeeded { shown.map(|()| true) } else { Ok(false) }
}

/// Returns the message.
pub(crate) fn print_error(error: &anyhow::Error) -> String {
    let message = icebrew_core::describe(error.as_ref());
    eprintln!("error: {}", printable(&message));
    message
}

/// Text from events must not steer the terminal.
pub(crate) fn printable(text: &str) -> String {
    let escape = |char: char| {
        if char.is_control() && char != '\n' { char.escape_default().to_string() } else { char.to_string() }
    };
    text.chars().map(escape).collect()
}

/// A table with its columns of numbers set to the right.
fn table<S: AsRef<str>>(header: impl IntoIterator<Item = S>, rows: Vec<Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::ASCII_FULL_CONDENSED).set_header(header.into_iter().map(|name| printable(name.as_ref())));
    for (position, column) in table.column_iter_mut().enumerate() {
        if rows.iter().all(|row| matches!(row[position].as_str(), "" | "NULL") || row[position].parse::<f64>().is_ok())
        {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.add_rows(rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    format!("{table}\n")
}

pub(crate) fn diagnosis_table(findings: &[icebrew::project::Diagnosis]) -> String {
    let line = |found: &icebrew::project::Diagnosis| {
        format!("{:<7} {}: {}\n", if found.ok { "ok" } else { "FAILED" }, found.subject, printable(&found.detail))
    };
    findings.iter().map(line).collect()
}
