//! Rows in and out, through the Arrow C stream interface.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatchIterator;
use arrow::error::ArrowError;
use arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use arrow_pyarrow::FromPyArrow;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::EmptyRecordBatchStream;
use datafusion::prelude::DataFrame;
use futures::{FutureExt, TryStreamExt};
use icebrew::features::TrainingSet;
use icebrew::table::{BatchReader, TableError, without_views};
use icebrew_cli::output::{Batches, write_stream};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use serde_json::json;

use crate::errors::{UsageError, to_python};
use crate::runtime::wait;

/// `open` gives an object with `__arrow_c_stream__` each time that it is called.
pub(crate) fn frame(project: &icebrew::Project, open: Bound<'_, PyAny>) -> PyResult<DataFrame> {
    fn read(open: &Bound<'_, PyAny>) -> PyResult<BatchReader> {
        Ok(Box::new(ArrowArrayStreamReader::from_pyarrow_bound(&open.call0()?)?))
    }
    let (first, open) = (read(&open)?, open.unbind());
    let reopen = move || {
        Python::attach(|py| {
            read(open.bind(py)).map_err(|raised| DataFusionError::Execution(raised.value(py).to_string()))
        })
    };
    project.warehouse().engine().read_reopening(first, reopen).map_err(|error| to_python(error.into()))
}

pub(crate) enum Plan {
    Query(DataFrame),
    Join(TrainingSet),
}

/// Planned rows, which are computed each time that they are read.
#[pyclass(frozen, module = "icebrew._native")]
pub(crate) struct Rows {
    project: Arc<icebrew::Project>,
    plan: Plan,
    /// The C interface carries only an error's text.
    failure: Arc<Mutex<Option<PyErr>>>,
}

impl Rows {
    pub(crate) fn new(project: &Arc<icebrew::Project>, plan: Plan) -> Self {
        Self { project: Arc::clone(project), plan, failure: Arc::default() }
    }

    async fn stream(&self, limit: Option<usize>) -> anyhow::Result<SendableRecordBatchStream> {
        match &self.plan {
            // Starting it would use up labels that can be read once.
            Plan::Join(training) if limit == Some(0) => Ok(Box::pin(EmptyRecordBatchStream::new(training.schema()))),
            Plan::Query(rows) => {
                let rows = limit.map_or(Ok(rows.clone()), |_| rows.clone().limit(0, limit))?;
                Ok(rows.execute_stream().await.map_err(TableError::from)?)
            }
            Plan::Join(training) => Ok(training.rows()),
        }
    }

    fn training(&self) -> PyResult<&TrainingSet> {
        if let Plan::Join(training) = &self.plan {
            Ok(training)
        } else {
            Err(UsageError::new_err("it is no training set"))
        }
    }
}

#[pymethods]
impl Rows {
    /// It may give more than `limit` rows.
    fn capsule<'py>(&self, py: Python<'py>, limit: Option<usize>) -> PyResult<Bound<'py, PyCapsule>> {
        let (mut stream, runtime) =
            wait(py, async || Ok((without_views(self.stream(limit).await?), tokio::runtime::Handle::current())))?;
        let (schema, failure, process) = (stream.schema(), Arc::clone(&self.failure), std::process::id());
        let mut next = move || {
            if process != std::process::id() {
                return Err(UsageError::new_err("a stream cannot be read after a fork"));
            }
            // Whoever reads may or may not hold the GIL.
            Python::attach(|py| {
                py.check_signals()?;
                let ready = py.detach(|| runtime.block_on(async { stream.try_next().now_or_never() }));
                let batch = ready.map_or_else(|| wait(py, async || Ok(stream.try_next().await)), Ok)?;
                batch.map_err(|error| to_python(TableError::from(error).into()))
            })
        };
        let keep = move |raised: PyErr| {
            let text = raised.to_string().replace('\0', " ");
            *failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(raised);
            ArrowError::ExternalError(text.into())
        };
        let batches = RecordBatchIterator::new(std::iter::from_fn(move || next().map_err(&keep).transpose()), schema);
        PyCapsule::new(py, FFI_ArrowArrayStream::new(Box::new(batches)), Some(c"arrow_array_stream".into()))
    }

    /// Raises what last broke off a stream.
    fn raise_failure(&self) -> PyResult<()> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
    }

    fn write(&self, py: Python<'_>, file: PathBuf) -> PyResult<()> {
        let engine = self.project.warehouse().engine();
        wait(py, async || {
            let batches = Batches { stream: self.stream(None).await?, memory_limit: engine.settings().memory_limit };
            write_stream(batches, None, Some(&file), engine.storage()).await
        })
    }

    fn reports(&self) -> PyResult<String> {
        Ok(json!(self.training()?.reports()).to_string())
    }

    fn pin(&self, py: Python<'_>) -> PyResult<String> {
        let manifest = &self.training()?.manifest;
        wait(py, async || Ok(json!(self.project.pin(manifest).await?).to_string()))
    }
}
