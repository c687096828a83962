//! What is stored of runs and tasks.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::values::children;
use crate::{Instant, Interval, TaskState};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Queued,
    Running,
    Success,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct DagRun {
    pub interval: Interval,
    pub state: RunState,
}

/// A task within one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskInstance {
    pub state: TaskState,
    pub tries: u32,
    pub started_at: Option<Instant>,
    pub ended_at: Option<Instant>,
    /// When a sensor times out, or a retry starts.
    pub due_at: Option<Instant>,
    /// Why it failed or was skipped.
    pub problem: Option<String>,
    pub xcom: Option<Xcom>,
    /// Those from before it was last cleared, which use up no retries.
    pub(crate) earlier_tries: u32,
    /// How often it had been cleared when this was stored.
    pub(crate) clears: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Xcom {
    Value(Value),
    /// Only a task that pulls it fails.
    TooLarge,
}

#[derive(Clone, Debug, Serialize)]
pub struct TryLog {
    pub task: String,
    pub try_number: u32,
    pub text: String,
}

impl std::fmt::Display for RunState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl TaskInstance {
    /// It starts afresh if it was cleared since it was stored.
    pub(super) fn after_clears(self, clears: i64) -> Self {
        if clears == self.clears {
            return self;
        }
        Self { tries: self.tries, earlier_tries: self.tries, clears, ..Self::default() }
    }
}

impl Xcom {
    pub const MAX_BYTES: usize = 64 << 10;

    pub(crate) fn of(value: Value) -> Self {
        fn is_within(value: &Value, depth: u8) -> bool {
            depth > 0 && children(value).all(|value| is_within(value, depth - 1))
        }
        // Deeper JSON would not be read back.
        if is_within(&value, 100) && value.to_string().len() <= Self::MAX_BYTES {
            Self::Value(value)
        } else {
            Self::TooLarge
        }
    }

    pub(crate) fn into_value(self, task: &str) -> Result<Value, String> {
        match self {
            Self::Value(value) => Ok(value),
            Self::TooLarge => {
                Err(format!("the value of `{task}` is over the {} KiB of an XCom", Self::MAX_BYTES >> 10))
            }
        }
    }
}
