//! The pipeline crate's templates and tasks, for Airflow to call.

use std::sync::Arc;

use icebrew::Zone;
use icebrew::pipeline::{self, Dag, Instant, Interval, Scheduler, Store, Task};
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::errors::UsageError;
use crate::from_json;

#[pyclass(frozen, module = "icebrew._native")]
pub(crate) struct Variables(pipeline::Variables);

#[derive(Deserialize)]
struct Try {
    dag: String,
    task: String,
    try_number: u32,
    start: Instant,
    end: Instant,
    zone: Zone,
    params: Map<String, Value>,
}

#[pymethods]
impl Variables {
    /// `pull` takes a task's id, and gives its XCom as JSON.
    #[new]
    fn new(of_try: &str, pull: Py<PyAny>) -> PyResult<Self> {
        let Try { dag, task, try_number, start, end, zone, params } = from_json(of_try)?;
        let pull = Arc::new(move |task: &str| {
            Python::attach(|py| from_json(&pull.call1(py, (task,))?.extract::<String>(py)?))
                .map_err(|raised| raised.to_string())
        });
        Ok(Self(pipeline::Variables { dag, task, try_number, interval: Interval { start, end }, zone, params, pull }))
    }

    fn render(&self, quoting: &str, template: &str) -> PyResult<String> {
        self.0.render(from_json(&json!(quoting).to_string())?, template).map_err(UsageError::new_err)
    }

    fn render_json(&self, value: &str) -> PyResult<String> {
        Ok(self.0.render_json(&from_json(value)?).map_err(UsageError::new_err)?.to_string())
    }

    /// The run's first and last day, or minute.
    fn days(&self) -> (String, String) {
        let days = self.0.interval.slots(self.0.zone);
        (days.start().to_string(), days.end().to_string())
    }
}

/// One try, under a scheduler whose state is thrown away.
pub(crate) async fn run_alone(
    project: &Arc<icebrew::Project>,
    task: Task,
    of_try: &Variables,
) -> anyhow::Result<(Option<String>, String)> {
    let pipeline::Variables { dag: name, task: id, interval, zone, params, .. } = &of_try.0;
    let dag = Dag { timezone: Some(*zone), params: params.clone(), ..Dag::default() }.task(id, task);
    let (mut pipeline, folder) = (project.pipeline().await?, tempfile::tempdir()?);
    pipeline.dags = [(name.clone(), dag)].into();
    let store = Store::sqlite(folder.path().join("state.db")).await?;
    let scheduler = Scheduler::new(pipeline, store.clone())?.with_lease(std::time::Duration::from_secs(86_400));
    scheduler.backfill(name, &[*interval], false, futures::stream::pending()).await?;
    let log = store.logs(name, interval.start, id).await?.into_iter().map(|log| log.text).collect();
    Ok((
        store.task(name, interval.start, id).await?.map_or(Some("it did not run".to_owned()), |ended| ended.problem),
        log,
    ))
}
