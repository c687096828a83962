#![cfg(test)]

mod differential;
mod duplicates;
mod formats;
mod in_rust;
mod shapes;
mod values;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use icebrew_actions::{ActionError, ParseStage, Preview, RawFile, Registry, StagedAction};
use icebrew_core::{Span, describe};
use icebrew_io::Storage;
use icebrew_table::{Engine, Settings};
use serde_json::{Value, json};

/// An action `test_v1` with a column per parser, and the time `at`. Parsers named `_…` are only inputs.
struct Case {
    registry: Registry,
    settings: Settings,
}

impl Case {
    fn new(parsers: Value) -> Self {
        Self::with(Registry::default(), parsers, json!({}))
    }

    fn with(mut registry: Registry, mut parsers: Value, mut action: Value) -> Self {
        parsers.as_object_mut().unwrap().entry("at").or_insert(json!({ "path": "at", "type": "timestamp" }));
        (action["source"], action["time"]) = ("test".into(), "at".into());
        for (name, parser) in parsers.as_object().unwrap() {
            let versioned = format!("{}_v1", name.trim_start_matches('_'));
            registry.declare_parser(&versioned, serde_json::from_value(parser.clone()).unwrap()).unwrap();
            if !name.starts_with('_') {
                action["columns"][name] = versioned.into();
            }
        }
        registry.declare_action("test_v1", serde_json::from_value(action).unwrap()).unwrap();
        Self { registry, settings: Settings::default() }
    }

    fn in_zone(self, zone: &str) -> Self {
        Self { settings: Settings { zone: zone.parse().unwrap(), ..self.settings }, ..self }
    }

    fn stage(&self, name: &str, files: Vec<RawFile>) -> Result<ParseStage, ActionError> {
        let definition = self.registry.definition(name, self.settings.zone)?;
        let actions = vec![StagedAction { name: name.to_owned(), definition, build: true }];
        Ok(ParseStage { files, arrival_day: None, max_lateness: Span::days(30), actions, erased: Vec::new() })
    }

    async fn preview(&self, action: &str, file: &str, content: &[u8]) -> Result<Preview, ActionError> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(file), content).unwrap();
        let engine = Engine::new(Storage::new().unwrap(), self.settings).unwrap();
        let files = RawFile::find(engine.storage(), folder.path(), file).await?;
        self.stage(action, files)?.preview(&engine, &self.registry, usize::MAX).await
    }

    /// The rows without their time, then the rejects; or the error.
    async fn read_file(&self, file: &str, content: &[u8]) -> Vec<String> {
        match self.preview("test_v1", file, content).await {
            Err(error) => vec![describe(&error)],
            Ok(mut preview) => {
                preview.rows.remove_column(preview.rows.schema().index_of("at").unwrap());
                let rejects =
                    preview.rejects.iter().map(|(_, reject)| format!("line {}: {}", reject.line, reject.reason));
                lines(&preview.rows).into_iter().chain(rejects).collect()
            }
        }
    }

    /// `events` are JSON objects' members, to which a time is added.
    async fn read(&self, events: &[&str]) -> Vec<String> {
        let text: String = events.iter().map(|members| format!("{{\"at\": \"2026-01-05\", {members}}}\n")).collect();
        self.read_file("events.jsonl", text.as_bytes()).await
    }
}

fn lines(rows: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("null");
    let columns: Vec<_> =
        rows.columns().iter().map(|values| ArrayFormatter::try_new(values, &options).unwrap()).collect();
    (0..rows.num_rows())
        .map(|row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join(" "))
        .collect()
}
