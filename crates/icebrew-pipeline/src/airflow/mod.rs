//! A DAG as a Python file for Airflow 3.

mod operators;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use chrono::Datelike;
use icebrew_core::Day;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::{Dag, Length, Pipeline, PipelineError, Result};

/// The first line of a file that an export may replace or delete.
const MARK: &str = "# Written by `icebrew airflow export`, which replaces it. Edit the project instead.";
/// A file named like a module, such as `email.py`, would hide that module.
const PREFIX: &str = "icebrew-";

pub struct AirflowExport<'a> {
    pub pipeline: &'a Pipeline,
    /// The project's folder, as Airflow's workers see it.
    pub project: String,
    /// The tables that a `run` of these targets builds.
    pub built_by: &'a dyn Fn(&[String]) -> Vec<String>,
}

/// What one file needs above its DAG.
#[derive(Default)]
struct Preamble {
    imports: BTreeSet<(&'static str, &'static str)>,
    connections: BTreeSet<String>,
    has_file_sensor: bool,
}

impl AirflowExport<'_> {
    /// Writes a file for each of `names`, or with none for each DAG, and then also deletes those of DAGs that are gone.
    /// If anything cannot be expressed, it writes nothing.
    pub fn write(&self, folder: &Path, names: &[String]) -> Result<Vec<PathBuf>> {
        let chosen = if names.is_empty() { self.pipeline.dags.keys().collect_vec() } else { names.iter().collect() };
        let files: Vec<_> = chosen
            .into_iter()
            .map(|name| self.file(name).map(|text| (folder.join(format!("{PREFIX}{name}.py")), text)))
            .try_collect()?;
        let project_line = format!("\nPROJECT = {}\n", json!(self.project));
        let is_ours = |path: &Path| {
            std::fs::read_to_string(path).is_ok_and(|text| text.starts_with(MARK) && text.contains(&project_line))
        };
        if let Some((path, _)) = files.iter().find(|(path, _)| path.exists() && !is_ours(path)) {
            return Err(PipelineError::InvalidRequest(format!(
                "`{}` is not an export of this project; move it away",
                path.display()
            )));
        }
        let write = || {
            std::fs::create_dir_all(folder)?;
            files.iter().try_for_each(|(path, text)| std::fs::write(path, text))?;
            for entry in std::fs::read_dir(folder)?.filter(|_| names.is_empty()) {
                let path = entry?.path();
                let is_named_so = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX));
                if is_named_so && files.iter().all(|(written, _)| *written != path) && is_ours(&path) {
                    std::fs::remove_file(path)?;
                }
            }
            Ok(())
        };
        write().map_err(|cause| PipelineError::Export(folder.to_owned(), cause))?;
        Ok(files.into_iter().map(|(path, _)| path).collect())
    }

    pub fn file(&self, name: &str) -> Result<String> {
        let (dag, mut preamble, mut body) = (self.pipeline.dag(name)?, Preamble::default(), String::new());
        let _ = writeln!(body, "with {} as dag:", call("DAG", &dag_arguments(name, dag, &mut preamble), 0));
        for (id, task) in dag.tasks_in_order() {
            let unexpressed = |why| PipelineError::Invalid {
                key: format!("dags.{name}.tasks.{id}"),
                problem: format!("it cannot be exported to Airflow: {why}"),
            };
            let (class, arguments) = self.operator(dag, id, task, &mut preamble).map_err(unexpressed)?;
            let upstream = task.upstream().iter().unique().map(|id| format!("dag.get_task({})", json!(id))).join(", ");
            let order = if upstream.is_empty() { upstream } else { format!(" << [{upstream}]") };
            let _ = writeln!(body, "    {}{order}", call(class, &arguments, 1));
        }
        Ok(format!("{}\n{body}", preamble.text(&self.project)))
    }
}

type Arguments = Vec<(&'static str, String)>;

fn dag_arguments(name: &str, dag: &Dag, preamble: &mut Preamble) -> Arguments {
    let zone = json!(dag.zone());
    preamble.import("airflow.sdk", "DAG");
    preamble.import("pendulum", "datetime");
    let moment = |day: Day, time: &str| {
        format!("datetime({}, {}, {}{time}, tz={zone})", day.date().year(), day.date().month(), day.date().day())
    };
    let schedule = dag.schedule.as_ref().map_or("None".to_owned(), |cron| {
        format!("{}({}, timezone={zone})", preamble.import("airflow.sdk", "CronDataIntervalTimetable"), json!(cron))
    });
    let arguments = [
        ("dag_id", Some(literal(&json!(name)))),
        ("description", dag.description.as_ref().map(|text| literal(&json!(text)))),
        ("schedule", Some(schedule)),
        // It also gives the DAG its zone.
        ("start_date", Some(moment(dag.start.unwrap_or(Day::from_epoch_days(0)), ""))),
        ("end_date", dag.end.map(|day| moment(day, ", 23, 59, 59"))),
        ("catchup", Some(literal(&json!(dag.catchup)))),
        ("max_active_runs", Some(dag.max_active_runs.to_string())),
        ("params", (!dag.params.is_empty()).then(|| literal(&json!(dag.params)))),
        ("tags", Some("[\"icebrew\"]".to_owned())),
    ];
    arguments.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

impl Preamble {
    fn import(&mut self, module: &'static str, name: &'static str) -> &'static str {
        self.imports.insert((module, name));
        name
    }

    fn length(&mut self, Length(length): Length) -> String {
        format!("{}(seconds={})", self.import("datetime", "timedelta"), length.as_seconds_f64())
    }

    fn text(mut self, project: &str) -> String {
        let mut lines = vec![MARK.to_owned()];
        if !self.connections.is_empty() {
            lines.push(format!("# It needs these connections in Airflow: {}.", json!(self.connections)));
        }
        self.imports.extend(self.has_file_sensor.then_some(("os", "environ")));
        for (module, names) in &self.imports.iter().chunk_by(|(module, _)| module) {
            lines.push(format!("from {module} import {}", names.map(|(_, name)| name).join(", ")));
        }
        lines.push(format!("\nPROJECT = {}", json!(project)));
        if self.has_file_sensor {
            lines.push("# FileSensor needs a connection, and Airflow comes with none.".to_owned());
            lines.push("environ.setdefault(\"AIRFLOW_CONN_ICEBREW_FILES\", \"fs://\")".to_owned());
        }
        lines.join("\n") + "\n"
    }
}

fn call(function: &str, arguments: &Arguments, depth: usize) -> String {
    let indent = "    ".repeat(depth);
    let lines = arguments.iter().map(|(name, value)| format!("{indent}    {name}={value},\n")).join("");
    format!("{function}(\n{lines}{indent})")
}

/// Python reads JSON's strings and numbers as they are.
fn literal(value: &Value) -> String {
    match value {
        Value::Null => "None".to_owned(),
        Value::Bool(truth) => if *truth { "True" } else { "False" }.to_owned(),
        Value::Array(values) => format!("[{}]", values.iter().map(literal).join(", ")),
        Value::Object(members) => {
            format!(
                "{{{}}}",
                members.iter().map(|(name, value)| format!("{}: {}", json!(name), literal(value))).join(", ")
            )
        }
        other => other.to_string(),
    }
}
