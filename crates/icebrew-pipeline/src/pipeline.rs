//! DAGs with all that their tasks use, and the faults that can be found before any runs.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use icebrew_core::{Secret, Suggestion, Zone};
use icebrew_hooks::{Connection, ConnectionKind};
use icebrew_io::Storage;
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::values::children;
use crate::{Dag, Interval, Kind, PipelineError, Quoting, Result, Tables, Task, Variables};

#[derive(Clone)]
pub struct Pipeline {
    /// Where tasks run, and relative paths start.
    pub folder: PathBuf,
    pub storage: Storage,
    /// Of the DAGs that name none.
    pub zone: Zone,
    pub dags: IndexMap<String, Dag>,
    pub connections: IndexMap<String, Connection>,
    pub tables: Option<Arc<dyn Tables>>,
    /// Masked in logs, like those of the connections.
    pub secrets: Vec<Secret>,
}

/// A key, and what is wrong there.
type Fault = (String, String);

impl Pipeline {
    pub fn new(folder: impl Into<PathBuf>, storage: Storage) -> Self {
        let (zone, dags, connections, tables, secrets) = Default::default();
        Self { folder: folder.into(), storage, zone, dags, connections, tables, secrets }
    }

    pub fn with_dag(mut self, name: impl Into<String>, dag: Dag) -> Self {
        self.dags.insert(name.into(), dag);
        self
    }

    pub fn dag(&self, name: &str) -> Result<&Dag> {
        let unknown = || format!("there is no DAG `{name}`{}", Suggestion::nearest(name, self.dags.keys()));
        self.dags.get(name).ok_or_else(|| PipelineError::InvalidRequest(unknown()))
    }

    /// Hands each DAG its zone and each task its defaults, and refuses what cannot run.
    pub fn checked(mut self) -> Result<Self> {
        for dag in self.dags.values_mut() {
            dag.timezone.get_or_insert(self.zone);
            dag.tasks.values_mut().for_each(|task| task.inherit(&dag.default_args));
        }
        for (name, dag) in &self.dags {
            let invalid = |(key, problem)| PipelineError::Invalid { key: format!("dags.{name}{key}"), problem };
            self.check_dag(name, dag).map_err(invalid)?;
        }
        Ok(self)
    }

    /// With no `kinds`, any will do.
    pub(crate) fn connection(&self, name: &str, kinds: &[ConnectionKind]) -> Result<&Connection, String> {
        match self.connections.get(name) {
            Some(connection) if kinds.is_empty() || kinds.contains(&connection.kind) => Ok(connection),
            Some(connection) => {
                Err(format!("`{name}` is of kind {}, not {}", connection.kind, kinds.iter().join(" or ")))
            }
            None => {
                Err(format!("there is no connection `{name}`{}", Suggestion::nearest(name, self.connections.keys())))
            }
        }
    }

    fn check_dag(&self, name: &str, dag: &Dag) -> Result<(), Fault> {
        let defaults = &dag.default_args;
        check_id(name).map_err(at(""))?;
        ensure(!dag.tasks.is_empty(), "", "it has no `tasks`")?;
        ensure(!dag.catchup || dag.start.is_some(), ".catchup", "it needs a `start`")?;
        ensure(dag.start.zip(dag.end).is_none_or(|(start, end)| start <= end), ".end", "it is before `start`")?;
        let is_option = |key: &&'static str| {
            dag.tasks.values().filter_map(|task| task.kind().ok()).any(|kind| kind.options().contains(key))
        };
        for (id, task) in &dag.tasks {
            self.check_task(name, dag, id, task).map_err(|(key, problem)| (format!(".tasks.{id}{key}"), problem))?;
        }
        if let Some(key) = defaults.keys().find(|key| !is_option(key) && !Kind::is_sensor_option(key)) {
            return Err((format!(".default_args.{key}"), "it is an option of none of the tasks".to_owned()));
        }
        dag.order().map(drop).map_err(at(".tasks"))
    }

    fn check_task(&self, name: &str, dag: &Dag, id: &str, task: &Task) -> Result<(), Fault> {
        let kind = check_id(id).and_then(|()| task.kind()).map_err(at(""))?;
        let own = format!(".{}", kind.key());
        if let Some(key) = task.keys().find(|key| !["after", kind.key()].contains(key) && !kind.options().contains(key))
        {
            let hint = if key == "timeout" { "; did you mean `execution_timeout`?" } else { "" };
            return Err((format!(".{key}"), format!("a `{}` task has no such option{hint}", kind.key())));
        }
        task.upstream().iter().try_for_each(|before| dag.position(before).map(drop)).map_err(at(".after"))?;
        ensure(task.retries.is_none_or(|retries| retries >= 0), ".retries", "it cannot be negative")?;
        ensure(task.op_kwargs.as_ref().is_none_or(Value::is_object), ".op_kwargs", "it takes { name = value }")?;
        ensure(
            !task.data.as_ref().is_some_and(Value::is_string),
            ".data",
            "it takes an object or a list, to send as JSON",
        )?;
        let connection = task.connection.as_ref().map(|name| self.connection(name, kind.connections()));
        let connection = connection.transpose().map_err(at(".connection"))?;
        let needs_none = kind.connections().is_empty() || matches!(kind, Kind::WaitForFile(_));
        ensure(needs_none || connection.is_some(), "", "it needs a `connection`")?;
        match kind {
            Kind::Python(function) | Kind::WaitForPython(function) => {
                ensure(
                    function.split(':').map(str::is_empty).eq([false, false]),
                    &own,
                    "write it as \"module:function\"",
                )?;
            }
            Kind::WaitForTask(other) => {
                let (other, task) =
                    other.split_once('/').map_or((other.as_str(), None), |(dag, task)| (dag, Some(task)));
                let other = self.dag(other).map_err(|error| (own.clone(), error.to_string()))?;
                task.map(|task| other.position(task)).transpose().map_err(at(&own))?;
            }
            Kind::CopyInto(_) => {
                let is_redshift = connection.is_some_and(|connection| connection.kind == ConnectionKind::Redshift);
                let sources = [&task.from_file, &task.from_table, &task.from_sql].into_iter().flatten().count();
                ensure(sources == 1, "", "it needs one of `from_file`, `from_table` and `from_sql`")?;
                ensure(!is_redshift || task.from_file.is_some(), "", "Redshift loads only `from_file`")?;
                ensure(is_redshift || task.copy_options.is_none(), ".copy_options", "it is for Redshift")?;
                task.storage
                    .iter()
                    .try_for_each(|name| self.connection(name, &[ConnectionKind::Storage]).map(drop))
                    .map_err(at(".storage"))?;
            }
            _ => {}
        }
        check_templates(name, dag, id, task)
    }
}

/// A trial rendering finds the tasks whose values are pulled.
fn check_templates(name: &str, dag: &Dag, id: &str, task: &Task) -> Result<(), Fault> {
    let Value::Object(options) = json!(task) else { return Ok(()) };
    let mut unvisited = options.iter().collect_vec();
    while let Some((key, value)) = unvisited.pop() {
        unvisited.extend(children(value).map(|value| (key, value)));
        let Some(template) = value.as_str().filter(|text| text.contains('{')) else { continue };
        let pulled = Arc::new(Mutex::new(Vec::new()));
        let noted = Arc::clone(&pulled);
        let variables = Variables {
            dag: name.to_owned(),
            task: id.to_owned(),
            try_number: 1,
            interval: Interval { start: Default::default(), end: Default::default() },
            zone: dag.zone(),
            params: dag.params.clone(),
            pull: Arc::new(move |task| {
                noted.lock().unwrap_or_else(PoisonError::into_inner).push(task.to_owned());
                Ok(Value::Null)
            }),
        };
        let _ = variables.render(Quoting::None, template);
        let pulled = pulled.lock().unwrap_or_else(PoisonError::into_inner);
        let checked =
            variables.check(template).and_then(|()| pulled.iter().try_for_each(|other| dag.check_upstream(other, id)));
        checked.map_err(at(&format!(".{key}")))?;
    }
    Ok(())
}

/// As Airflow has it.
fn check_id(id: &str) -> Result<(), String> {
    match (1..=250).contains(&id.len()) && id.chars().all(|char| char.is_alphanumeric() || "_-.".contains(char)) {
        true => Ok(()),
        false => Err("a name has up to 250 letters, digits, `_`, `-` and `.`".to_owned()),
    }
}

fn ensure(holds: bool, key: &str, problem: &str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err((key.to_owned(), problem.to_owned())) }
}

fn at(key: &str) -> impl Fn(String) -> Fault {
    move |problem| (key.to_owned(), problem)
}
