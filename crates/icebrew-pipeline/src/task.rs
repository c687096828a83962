//! What a task does, and its options.

use chrono::NaiveTime;
use icebrew_hooks::ConnectionKind;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Code, Length, Names, TriggerRule};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SensorMode {
    /// It holds a slot while it waits.
    Poke,
    /// It takes a slot for each poke.
    Reschedule,
    /// It takes no slot.
    #[default]
    Deferred,
}

const SENSOR_OPTIONS: &str = "mode poke_interval timeout soft_fail silent_fail exponential_backoff max_wait";

macro_rules! task_keys {
    ($($(#[$attribute:meta])* $key:ident: $type:ty,)*) => {
        /// One kind, such as `bash`, and its options. Each has a method of its name that sets it.
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Task {
            $($(#[$attribute])* #[serde(skip_serializing_if = "Option::is_none")] pub $key: Option<$type>,)*
        }

        impl Task {
            $(pub fn $key(self, value: impl Into<$type>) -> Self {
                Self { $key: Some(value.into()), ..self }
            })*

            pub(crate) fn keys(&self) -> impl Iterator<Item = &'static str> {
                [$(self.$key.as_ref().map(|_| stringify!($key))),*].into_iter().flatten()
            }

            /// Takes the options that it lacks, and that its kind has.
            pub(crate) fn inherit(&mut self, defaults: &Self) {
                let options: Vec<_> = self.kind().map(|kind| kind.options().collect()).unwrap_or_default();
                $(if self.$key.is_none() && options.contains(&stringify!($key)) {
                    self.$key = defaults.$key.clone();
                })*
            }
        }
    };
}

task_keys! {
    /// A command. Exit code 99 skips the task.
    bash: String,
    /// A function to call in a process of its own, as `module:function`.
    python: String,
    /// Targets to build. With none, all.
    run: Names,
    /// Suites to run. With none, all.
    check: Names,
    /// A feature set to push to the online store.
    push: String,
    /// Statements to run on `connection`, as one transaction.
    sql: String,
    /// A command to run on `connection`.
    ssh: String,
    /// An endpoint to call.
    http: String,
    /// A message for Slack or another webhook.
    slack: String,
    /// A table of PostgreSQL or Redshift.
    copy_into: String,
    /// It does nothing, and joins branches.
    empty: bool,
    /// Rust code that holds a slot. It must not block its thread.
    #[serde(skip_deserializing)]
    closure: Code,

    /// A pattern that a file or key must match.
    wait_for_file: String,
    /// A table in which the run's days must be built and not stale.
    wait_for_table: String,
    /// A source at which the run's days must have arrived.
    wait_for_source: String,
    /// A query whose first cell must not be null, 0, false or empty.
    wait_for_sql: String,
    /// An endpoint that must answer with 2xx. A 404 means not yet.
    wait_for_http: String,
    /// `DAG/TASK`, or `DAG` for its whole run.
    wait_for_task: String,
    /// A command that must succeed.
    wait_for_bash: String,
    /// A function that must give a true value, as `module:function`.
    wait_for_python: String,
    /// A time on the day on which the interval ends.
    wait_until: NaiveTime,
    /// A delay after the end of the interval.
    wait: Length,
    /// Rust code that waits. It is dropped at its deadline, and started afresh after a restart.
    #[serde(skip_deserializing)]
    trigger: Code,

    /// The tasks that it follows.
    after: Names,
    /// How those must end for it to run. By default, `all_success`.
    trigger_rule: TriggerRule,
    /// How often it is tried again after an error. By default 0.
    retries: i32,
    /// The pause before a retry. By default 5 minutes.
    retry_delay: Length,
    /// Doubles that pause each time, with jitter, up to a day.
    retry_exponential_backoff: bool,
    /// The longest pause before a retry.
    max_retry_delay: Length,
    /// The longest that one try may take. By default, no limit.
    execution_timeout: Length,

    /// When a sensor takes a slot. By default `deferred`, which is never.
    mode: SensorMode,
    /// The time between pokes. By default a minute.
    poke_interval: Length,
    /// How long a sensor waits before it fails, with no retry. By default 7 days.
    timeout: Length,
    /// A time-out skips the task.
    soft_fail: bool,
    /// An error in a poke counts as "not yet".
    silent_fail: bool,
    /// Doubles the time between pokes, with jitter.
    exponential_backoff: bool,
    /// The longest time between pokes.
    max_wait: Length,

    /// The name of a connection.
    #[serde(alias = "conn_id")]
    connection: String,
    /// Variables to add to the process's environment.
    env: IndexMap<String, String>,
    /// Named arguments for the function.
    op_kwargs: Value,
    /// The Python to call. By default `ICEBREW_PYTHON`, or else `python3`.
    interpreter: String,
    /// Also builds the stale days before the run's.
    earlier_days: bool,
    /// By default `POST`, and for a sensor `GET`.
    method: String,
    /// Added to the connection's.
    headers: IndexMap<String, String>,
    /// The body, sent as JSON.
    data: Value,
    /// A pattern of files to copy. For Redshift, an S3 key or prefix.
    from_file: String,
    /// A table to copy: the run's days, or all if it has no days.
    from_table: String,
    /// A query whose rows are copied.
    from_sql: String,
    /// The connection that `from_file` is in.
    storage: String,
    /// SQL that runs before the `COPY`, in its transaction.
    preoperator: String,
    /// For Redshift, in place of those that the file's extension gives.
    copy_options: Names,
    /// How much earlier the interval of `wait_for_task` starts.
    execution_delta: Length,
}

/// What a task does, with the value of that key.
#[derive(Clone, Copy, Debug)]
pub enum Kind<'a> {
    Bash(&'a String),
    Python(&'a String),
    Run(&'a Names),
    Check(&'a Names),
    Push(&'a String),
    Sql(&'a String),
    Ssh(&'a String),
    Http(&'a String),
    Slack(&'a String),
    CopyInto(&'a String),
    Empty(&'a bool),
    Closure(&'a Code),
    WaitForFile(&'a String),
    WaitForTable(&'a String),
    WaitForSource(&'a String),
    WaitForSql(&'a String),
    WaitForHttp(&'a String),
    WaitForTask(&'a String),
    WaitForBash(&'a String),
    WaitForPython(&'a String),
    WaitUntil(&'a NaiveTime),
    Wait(&'a Length),
    Trigger(&'a Code),
}

macro_rules! kinds {
    ($($key:ident => $variant:ident $options:literal,)*) => {
        impl Task {
            /// An error, unless it has exactly one.
            pub fn kind(&self) -> Result<Kind<'_>, String> {
                let kinds = [$(self.$key.as_ref().map(Kind::$variant)),*].into_iter().flatten();
                kinds.exactly_one().map_err(|kinds| match kinds.map(Kind::key).join("` and `") {
                    none if none.is_empty() => "it needs a kind, such as `bash`, `run` or `wait_for_file`".to_owned(),
                    many => format!("a task has one kind, and this has `{many}`"),
                })
            }
        }

        impl Kind<'_> {
            pub fn key(self) -> &'static str {
                match self { $(Self::$variant(_) => stringify!($key),)* }
            }

            fn own_options(self) -> &'static str {
                match self { $(Self::$variant(_) => $options,)* }
            }
        }
    };
}

kinds! {
    bash => Bash "env",
    python => Python "env op_kwargs interpreter",
    run => Run "earlier_days",
    check => Check "",
    push => Push "",
    sql => Sql "connection",
    ssh => Ssh "connection",
    http => Http "connection method headers data",
    slack => Slack "connection",
    copy_into => CopyInto "connection from_file from_table from_sql storage preoperator copy_options",
    empty => Empty "",
    closure => Closure "",
    wait_for_file => WaitForFile "connection",
    wait_for_table => WaitForTable "",
    wait_for_source => WaitForSource "",
    wait_for_sql => WaitForSql "connection",
    wait_for_http => WaitForHttp "connection method headers data",
    wait_for_task => WaitForTask "execution_delta",
    wait_for_bash => WaitForBash "env",
    wait_for_python => WaitForPython "env op_kwargs interpreter",
    wait_until => WaitUntil "",
    wait => Wait "",
    trigger => Trigger "",
}

impl Task {
    pub fn new() -> Self {
        Self::default()
    }

    /// The tasks that it comes directly after.
    pub fn upstream(&self) -> &[String] {
        self.after.as_ref().map_or(&[], |names| &names.0)
    }
}

impl Kind<'_> {
    pub(crate) fn is_sensor(self) -> bool {
        self.key().starts_with("wait") || matches!(self, Self::Trigger(_))
    }

    pub(crate) fn options(self) -> impl Iterator<Item = &'static str> {
        let of_all = "trigger_rule retries retry_delay retry_exponential_backoff max_retry_delay execution_timeout";
        [of_all, self.own_options(), if self.is_sensor() { SENSOR_OPTIONS } else { "" }]
            .into_iter()
            .flat_map(str::split_whitespace)
    }

    pub(crate) fn is_sensor_option(key: &str) -> bool {
        SENSOR_OPTIONS.split(' ').contains(&key)
    }

    /// The kinds of connection that it can use.
    pub(crate) fn connections(self) -> &'static [ConnectionKind] {
        use ConnectionKind::{Http, Postgres, Redshift, Slack, Ssh, Storage, Webhook};
        match self {
            Self::Sql(_) | Self::WaitForSql(_) | Self::CopyInto(_) => &[Postgres, Redshift],
            Self::Ssh(_) => &[Ssh],
            Self::Http(_) | Self::WaitForHttp(_) => &[Http],
            Self::Slack(_) => &[Slack, Webhook],
            Self::WaitForFile(_) => &[Storage],
            _ => &[],
        }
    }

    /// Whether a try that was cut off may simply start again.
    pub(crate) fn is_repeatable(self) -> bool {
        self.is_sensor() || matches!(self, Self::Run(_) | Self::Check(_) | Self::Push(_) | Self::Empty(_))
    }
}
