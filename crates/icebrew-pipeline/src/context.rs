//! What one try of a task can see and use.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use icebrew_core::{Day, SlotSpan};
use icebrew_hooks::{Connection, StorageHook};
use indexmap::IndexMap;
use serde_json::Value;
use tokio::process::Child;

use crate::scheduler::ActiveRun;
use crate::{Clock, Dag, DaySpan, Interval, Log, Outcome, Quoting, Tables, Task, TaskError, Variables, Xcom};

#[derive(Clone)]
pub struct Context {
    pub(crate) run: Arc<ActiveRun>,
    position: usize,
    try_number: u32,
    log: Log,
    ending_groups: Arc<Mutex<Vec<Child>>>,
}

impl Context {
    pub(crate) fn new(run: Arc<ActiveRun>, position: usize, try_number: u32) -> Self {
        let log = Log::new(run.shared.masker.clone());
        Self { run, position, try_number, log, ending_groups: Arc::default() }
    }

    pub fn interval(&self) -> Interval {
        self.run.claim.interval
    }

    /// The day on which the interval starts: a template's `ds`.
    pub fn day(&self) -> Day {
        *self.days().start()
    }

    pub fn task_id(&self) -> &str {
        self.entry().0
    }

    /// From 1.
    pub fn try_number(&self) -> u32 {
        self.try_number
    }

    pub fn dag(&self) -> &Dag {
        self.run.dag()
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn clock(&self) -> &Clock {
        &self.run.shared.clock
    }

    pub fn folder(&self) -> &Path {
        &self.run.shared.pipeline.folder
    }

    pub fn connection(&self, name: &str) -> Outcome<&Connection> {
        self.run.shared.pipeline.connection(name, &[]).map_err(TaskError::Fail)
    }

    /// What an upstream task gave. It is null if that did not succeed.
    pub fn xcom_pull(&self, task: &str) -> Outcome {
        self.dag()
            .check_upstream(task, self.task_id())
            .and_then(|()| self.xcom(task).into_value(task))
            .map_err(TaskError::Fail)
    }

    pub fn render(&self, quoting: Quoting, template: &str) -> Outcome<String> {
        self.variables().render(quoting, template).map_err(TaskError::Fail)
    }

    pub(crate) fn variables(&self) -> Variables {
        let context = self.clone();
        Variables {
            dag: self.run.claim.dag.clone(),
            task: self.task_id().to_owned(),
            try_number: self.try_number,
            interval: self.interval(),
            zone: self.dag().zone(),
            params: self.dag().params.clone(),
            pull: Arc::new(move |task| context.xcom_pull(task).map_err(|error| error.to_string())),
        }
    }

    pub(crate) fn task(&self) -> &Task {
        self.entry().1
    }

    pub(crate) fn days(&self) -> DaySpan {
        self.interval().days(self.dag().zone())
    }

    pub(crate) fn slots(&self) -> SlotSpan {
        self.interval().slots(self.dag().zone())
    }

    pub(crate) fn xcom(&self, task: &str) -> Xcom {
        let value = self.dag().tasks.get_index_of(task).and_then(|position| self.run.xcoms[position].get());
        value.cloned().unwrap_or(Xcom::Value(Value::Null))
    }

    pub(crate) fn own_connection(&self) -> Outcome<&Connection> {
        self.connection(self.task().connection.as_deref().unwrap_or_default())
    }

    /// With no name, the pipeline's folder and storage.
    pub(crate) fn storage(&self, connection: Option<&String>) -> Outcome<StorageHook> {
        match connection {
            Some(name) => Ok(self.connection(name)?.storage()?),
            None => {
                let folder = icebrew_io::resolve(self.folder(), ".");
                Ok(StorageHook::new(self.run.shared.pipeline.storage.clone(), &folder))
            }
        }
    }

    pub(crate) fn tables(&self) -> Outcome<&dyn Tables> {
        self.run
            .shared
            .pipeline
            .tables
            .as_deref()
            .ok_or_else(|| TaskError::Fail("the pipeline has no tables".to_owned()))
    }

    pub(crate) fn environment(&self) -> Outcome<IndexMap<String, String>> {
        self.render_values(self.task().env.as_ref())
    }

    pub(crate) fn render_values(
        &self,
        templates: Option<&IndexMap<String, String>>,
    ) -> Outcome<IndexMap<String, String>> {
        let render = |(name, value): (&String, &String)| Ok((name.clone(), self.render(Quoting::None, value)?));
        templates.into_iter().flatten().map(render).collect()
    }

    /// The leaders of process groups that were told to end.
    pub(crate) fn ending_groups(&self) -> MutexGuard<'_, Vec<Child>> {
        self.ending_groups.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn entry(&self) -> (&String, &Task) {
        self.dag().tasks.get_index(self.position).expect("positions come from the DAG")
    }
}
