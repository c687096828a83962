#![doc = include_str!("../README.md")]

mod airflow;
mod clock;
mod context;
mod dag;
mod log;
mod operators;
mod pipeline;
mod process;
mod python;
mod requests;
mod rules;
mod schedule;
mod scheduler;
mod sensors;
mod store;
mod tables;
mod task;
mod template;
mod values;

pub use airflow::AirflowExport;
pub use clock::{Clock, Instant};
pub use context::Context;
pub use dag::Dag;
pub use log::Log;
pub use pipeline::Pipeline;
pub use requests::Clearing;
pub use rules::{TaskState, TriggerRule};
pub use schedule::{Interval, Schedule, Timetable};
pub use scheduler::{Event, Scheduler};
pub use store::{DagRun, RunState, Store, TaskInstance, TryLog, Xcom};
pub use tables::{DaySpan, RowSource, Tables};
pub use task::{Kind, SensorMode, Task};
pub use template::{Quoting, Variables};
pub use values::{Code, Length, Names};

#[derive(Debug, thiserror::Error)]
pub enum PipelineError {
    /// `key` is the place in a project file, such as `dags.daily.tasks.load.after`.
    #[error("{key}: {problem}")]
    Invalid { key: String, problem: String },
    #[error("{0}")]
    InvalidRequest(String),
    #[error("the scheduler's state in {place} cannot be used: {problem}")]
    Store { place: String, problem: String },
    #[error("another scheduler has taken the run over")]
    TakenOver,
    #[error("this scheduler could not renew its lease in time")]
    LeaseLost,
    #[error("could not write to `{}`", .0.display())]
    Export(std::path::PathBuf, #[source] std::io::Error),
}

impl PipelineError {
    /// Whether the call or a DAG is at fault.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Invalid { .. } | Self::InvalidRequest(_))
    }
}

/// Why a try of a task did not succeed. `?` turns any error into [`TaskError::Error`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskError {
    /// It is tried again, if it has retries left.
    Error(String),
    /// It is not tried again.
    Fail(String),
    Skip(String),
}

impl<E: std::error::Error + 'static> From<E> for TaskError {
    fn from(error: E) -> Self {
        Self::Error(icebrew_core::describe(&error))
    }
}

impl std::fmt::Display for TaskError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Error(why) | Self::Fail(why) | Self::Skip(why)) = self;
        f.write_str(why)
    }
}

/// What a task gives. The value is its XCom.
pub type Outcome<T = serde_json::Value> = std::result::Result<T, TaskError>;

type Result<T, E = PipelineError> = std::result::Result<T, E>;
