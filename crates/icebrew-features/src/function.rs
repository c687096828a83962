//! A set that a Python function computes. Each day gets a process of its own, so no stale module can run.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use icebrew_core::Slot;
use icebrew_table::{Engine, TableName, cast_exactly, parse_type, without_views};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{FeatureError, FeatureSetSpec, Result, field, invalid, unusable};

const LINES_OF_TRACEBACK: usize = 12;

/// Written `module:function`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct PythonFunction {
    name: String,
    /// Part of the definition, so that an edit under a built version is refused.
    code: String,
    #[serde(skip)]
    folder: PathBuf,
}

impl From<String> for PythonFunction {
    fn from(name: String) -> Self {
        Self { name, code: String::new(), folder: PathBuf::new() }
    }
}

impl PythonFunction {
    /// Finds the function in a module below `folder`.
    pub fn settle_in(&mut self, folder: &Path) -> Result<()> {
        self.folder = folder.to_owned();
        self.code = self.read_code()?;
        Ok(())
    }

    /// Its lines, without comment lines and empty ones.
    fn read_code(&self) -> Result<String> {
        let Some((module, function)) = self.name.split_once(':') else {
            return invalid("write it as \"module:function\"");
        };
        let file = format!("{}.py", module.replace('.', "/"));
        let text = std::fs::read_to_string(self.folder.join(&file))
            .or_else(|error| invalid(format!("could not read `{file}`: {error}")))?;
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim_end);
        let lines = lines.filter(|line| !line.is_empty() && !line.trim_start().starts_with('#')).collect_vec();
        let Some(start) = lines.iter().rposition(|line| line.starts_with(&format!("def {function}("))) else {
            return invalid(format!("`{file}` has no `def {function}(` at its top level"));
        };
        // A string in triple quotes may have lines that are not indented.
        let mut quotes = 0;
        let body = lines[start + 1..].iter().take_while(|line| {
            let is_inside = quotes % 2 == 1 || line.starts_with([' ', '\t', ')']);
            quotes += line.matches("\"\"\"").count() + line.matches("'''").count();
            is_inside
        });
        Ok([&lines[start]].into_iter().chain(body).join("\n"))
    }

    /// The result has the columns of `schema`.
    pub(crate) async fn call(
        &self,
        engine: &Engine,
        inputs: Vec<(TableName, DataFrame)>,
        day: Slot,
        schema: SchemaRef,
    ) -> Result<DataFrame> {
        if self.read_code()? != self.code {
            return unusable(format!("`{}` has changed since the project was opened; open it again", self.name));
        }
        let failed = |error: std::io::Error| FeatureError::Unusable(format!("could not call `{}`: {error}", self.name));
        let scratch = tempfile::tempdir().map_err(failed)?;
        for (name, rows) in inputs {
            let mut batches = without_views(rows.execute_stream().await?);
            let file = File::create(scratch.path().join(format!("{}.input", name.table))).map_err(failed)?;
            let mut writer = StreamWriter::try_new(BufWriter::new(file), &batches.schema())?;
            while let Some(batch) = batches.try_next().await? {
                writer.write(&batch)?;
            }
            writer.finish()?;
        }
        let end =
            engine.zone().local(chrono::DateTime::from_timestamp_micros(engine.zone().end_of(day)).unwrap_or_default());
        let python = icebrew_core::python_command();
        let mut command = tokio::process::Command::new(&python);
        command
            .args(["-c", include_str!("compute_set.py"), &self.name, &day.day().to_string(), &end.to_rfc3339()])
            .arg(scratch.path());
        command.current_dir(&self.folder).stdin(Stdio::null()).kill_on_drop(true);
        let output =
            command.output().await.or_else(|error| unusable(format!("could not start `{python}`: {error}")))?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr).lines().tail(LINES_OF_TRACEBACK).join("\n");
            return unusable(format!("`{}` failed ({}):\n{complaint}", self.name, output.status));
        }
        let batches =
            StreamReader::try_new(BufReader::new(File::open(scratch.path().join("output")).map_err(failed)?), None)?;
        let given = batches.schema();
        let names =
            |schema: &Schema| schema.fields().iter().map(|field| field.name().to_lowercase()).sorted().join(", ");
        if names(&given) != names(&schema) {
            return unusable(format!(
                "`{}` returns {}, and `columns` has {}",
                self.name,
                names(&given),
                names(&schema)
            ));
        }
        let wanted = Arc::clone(&schema);
        let typed = move |batch: RecordBatch| -> Result<_> {
            let column = |own: &Arc<Field>| {
                Ok(cast_exactly(own.name(), &batch[field(&given, own.name())?.name()], own.data_type())?)
            };
            Ok(RecordBatch::try_new(Arc::clone(&wanted), wanted.fields().iter().map(column).collect::<Result<_>>()?)?)
        };
        let batches = batches.map(move |batch| typed(batch?).map_err(|error| ArrowError::ExternalError(error.into())));
        Ok(engine.read_stream(Box::new(RecordBatchIterator::new(batches, schema)))?)
    }
}

impl FeatureSetSpec {
    pub(crate) fn declared_schema(&self) -> Result<SchemaRef> {
        let field = |(name, written): (&String, &String)| {
            let stored = parse_type(written).or_else(|error| invalid(format!("column `{name}`: {error}")))?;
            Ok(Field::new(name, iceberg::arrow::type_to_arrow_type(&stored)?, true))
        };
        Ok(Arc::new(Schema::new(self.columns.iter().map(field).collect::<Result<Vec<_>>>()?)))
    }
}
