//! Each kind of task as an operator of Airflow's, or where it has none, of the icebrew provider's.

use icebrew_hooks::ConnectionKind;
use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use super::{AirflowExport, Arguments, Preamble, literal};
use crate::{Dag, Kind, SensorMode, Task};

const OWN: &str = "icebrew.airflow";
const PROJECT: &str = "PROJECT";

/// One operator's call, as it is put together.
struct Call<'a> {
    preamble: &'a mut Preamble,
    arguments: Arguments,
}

impl Call<'_> {
    fn code(&mut self, name: &'static str, code: impl Into<String>) -> &mut Self {
        self.arguments.push((name, code.into()));
        self
    }

    /// It is left out if it is `None`.
    fn value(&mut self, name: &'static str, value: impl Serialize) -> &mut Self {
        let value = json!(value);
        if value.is_null() { self } else { self.code(name, literal(&value)) }
    }

    /// Airflow's own rendering would paste values in, and take `ds` in UTC.
    fn template(&mut self, name: &'static str, renderer: &'static str, value: impl Serialize, more: &str) -> &mut Self {
        let value = json!(value);
        if value.is_null() {
            return self;
        }
        let code =
            format!("{}({}{more})", self.preamble.import("icebrew.airflow.templates", renderer), literal(&value));
        self.code(name, code)
    }

    fn connection(&mut self, name: &'static str, task: &Task) -> &mut Self {
        self.preamble.connections.extend(task.connection.clone());
        self.value(name, &task.connection)
    }

    fn class(&mut self, module: &'static str, name: &'static str) -> &'static str {
        self.preamble.import(module, name)
    }
}

impl AirflowExport<'_> {
    /// The error says what Airflow has no way to do.
    pub(super) fn operator(
        &self,
        dag: &Dag,
        id: &str,
        task: &Task,
        preamble: &mut Preamble,
    ) -> Result<(&'static str, Arguments), String> {
        let (kind, mut call) = (task.kind()?, Call { preamble, arguments: Vec::new() });
        call.value("task_id", id);
        let class = if kind.is_sensor() {
            self.sensor(kind, dag, task, &mut call)?
        } else {
            self.worker(kind, task, &mut call)?
        };
        call.value("trigger_rule", task.trigger_rule).value("retries", task.retries);
        call.value("retry_exponential_backoff", task.retry_exponential_backoff.filter(|&doubles| doubles).map(|_| 2.0));
        let lengths = [
            ("retry_delay", task.retry_delay),
            ("max_retry_delay", task.max_retry_delay),
            ("execution_timeout", task.execution_timeout),
            ("poke_interval", task.poke_interval),
            ("timeout", task.timeout),
            ("max_wait", task.max_wait),
            ("execution_delta", task.execution_delta),
        ];
        for (name, length) in lengths.into_iter().filter_map(|(name, length)| Some((name, length?))) {
            let code = call.preamble.length(length);
            call.code(name, code);
        }
        call.value("soft_fail", task.soft_fail)
            .value("silent_fail", task.silent_fail)
            .value("exponential_backoff", task.exponential_backoff);
        Ok((class, call.arguments))
    }

    fn worker(&self, kind: Kind, task: &Task, call: &mut Call) -> Result<&'static str, String> {
        Ok(match kind {
            Kind::Bash(script) => call
                .template("bash_command", "shell", script, "")
                .code("cwd", PROJECT)
                .template("env", "text", &task.env, "")
                .value("append_env", task.env.as_ref().map(|_| true))
                .class("airflow.providers.standard.operators.bash", "BashOperator"),
            Kind::Python(function) => {
                python(function, task, call)?.class("airflow.providers.standard.operators.python", "PythonOperator")
            }
            Kind::Run(targets) => {
                let asset = call.preamble.import(OWN, "table_asset");
                let outlets = (self.built_by)(&targets.0)
                    .into_iter()
                    .map(|table| format!("{asset}({})", json!(table)))
                    .join(", ");
                call.code("project", PROJECT).value("targets", targets).value("earlier_days", task.earlier_days);
                call.code("outlets", format!("[{outlets}]")).class(OWN, "IcebrewRunOperator")
            }
            Kind::Check(suites) => {
                call.code("project", PROJECT).value("suites", suites).class(OWN, "IcebrewCheckOperator")
            }
            Kind::Push(set) => {
                call.code("project", PROJECT).value("feature_set", set).class(OWN, "IcebrewPushOperator")
            }
            Kind::Sql(sql) => {
                self.sql(sql, task, call).class("airflow.providers.common.sql.operators.sql", "SQLExecuteQueryOperator")
            }
            Kind::Ssh(script) => call
                .connection("ssh_conn_id", task)
                .template("command", "shell", script, "")
                .code("cmd_timeout", "None")
                .value("skip_on_exit_code", 99)
                .class("airflow.providers.ssh.operators.ssh", "SSHOperator"),
            Kind::Http(endpoint) => http(endpoint, task, call)
                .template("data", "json_body", &task.data, "")
                .class("airflow.providers.http.operators.http", "HttpOperator"),
            Kind::Slack(_) if self.connection_kind(task) != Some(ConnectionKind::Slack) => {
                return Err("its Slack operator sends to no other webhook; use `http`".to_owned());
            }
            Kind::Slack(message) => call
                .connection("slack_webhook_conn_id", task)
                .template("message", "slack_text", message, "")
                .class("airflow.providers.slack.operators.slack_webhook", "SlackWebhookOperator"),
            Kind::CopyInto(_) if json!(task).to_string().contains("xcom_pull") => {
                return Err("there, a transfer can pull no XCom".to_owned());
            }
            Kind::CopyInto(table) => {
                call.code("project", PROJECT).value("table", table).value("connection", &task.connection);
                call.value("from_file", &task.from_file)
                    .value("from_table", &task.from_table)
                    .value("from_sql", &task.from_sql);
                call.value("storage", &task.storage)
                    .value("preoperator", &task.preoperator)
                    .value("copy_options", &task.copy_options);
                call.class(OWN, "IcebrewCopyOperator")
            }
            Kind::Empty(_) => call.class("airflow.providers.standard.operators.empty", "EmptyOperator"),
            _ => return Err("it is Rust code".to_owned()),
        })
    }

    fn sensor(&self, kind: Kind, dag: &Dag, task: &Task, call: &mut Call) -> Result<&'static str, String> {
        let mode = task.mode.unwrap_or_default();
        // Triggers know neither backoff nor `silent_fail`, and with `soft_fail` Airflow's own skip on any error.
        let is_own = matches!(kind, Kind::WaitForTable(_) | Kind::WaitForSource(_));
        let needs_pokes =
            [task.exponential_backoff, task.silent_fail, task.soft_fail.filter(|_| !is_own)].contains(&Some(true));
        let has_trigger = !matches!(kind, Kind::WaitForBash(_) | Kind::WaitForPython(_) | Kind::WaitUntil(_));
        let class = match kind {
            Kind::WaitForTable(table) => {
                call.code("project", PROJECT).value("table", table).class(OWN, "IcebrewTableSensor")
            }
            Kind::WaitForSource(source) => {
                call.code("project", PROJECT).value("source", source).class(OWN, "IcebrewSourceSensor")
            }
            Kind::WaitForFile(pattern) => self.file_sensor(pattern, task, call)?,
            Kind::WaitForSql(sql) => {
                self.sql(sql, task, call).class("airflow.providers.common.sql.sensors.sql", "SqlSensor")
            }
            Kind::WaitForHttp(_) if task.data.is_some() => return Err("its HTTP sensor sends no JSON".to_owned()),
            Kind::WaitForHttp(endpoint) => {
                http(endpoint, task, call).class("airflow.providers.http.sensors.http", "HttpSensor")
            }
            Kind::WaitForTask(name) => call
                .value("external_dag_id", name.split('/').next())
                .value("external_task_id", name.split('/').nth(1))
                .class("airflow.providers.standard.sensors.external_task", "ExternalTaskSensor"),
            Kind::WaitForBash(_) if task.env.is_some() => {
                return Err("its bash sensor cannot add to the environment".to_owned());
            }
            Kind::WaitForBash(script) => call
                .template("bash_command", "shell", script, ", cwd=PROJECT")
                .class("airflow.providers.standard.sensors.bash", "BashSensor"),
            Kind::WaitForPython(function) => {
                python(function, task, call)?.class("airflow.providers.standard.sensors.python", "PythonSensor")
            }
            Kind::WaitUntil(time) => call
                .template("target_time", "time_on_last_day", time, "")
                .class("airflow.providers.standard.sensors.date_time", "DateTimeSensor"),
            Kind::Wait(_) if dag.schedule.is_none() => {
                return Err("there, a run with no schedule has no interval to wait after".to_owned());
            }
            Kind::Wait(delay) => {
                let delay = call.preamble.length(*delay);
                call.code("delta", delay).class("airflow.providers.standard.sensors.time_delta", "TimeDeltaSensor")
            }
            _ => return Err("it is Rust code".to_owned()),
        };
        // The trigger for S3 needs a package that its provider leaves out.
        let defers = mode == SensorMode::Deferred && has_trigger && !needs_pokes && class != "S3KeySensor";
        call.value("deferrable", has_trigger.then_some(defers));
        call.value("mode", (!defers).then_some(if mode == SensorMode::Poke { mode } else { SensorMode::Reschedule }));
        Ok(class)
    }

    fn file_sensor(&self, pattern: &str, task: &Task, call: &mut Call) -> Result<&'static str, String> {
        let root =
            task.connection.as_ref().map(|name| self.pipeline.connections[name].url.expose().trim_end_matches('/'));
        let location = root
            .filter(|_| !icebrew_io::is_url(pattern))
            .map_or(pattern.to_owned(), |root| format!("{root}/{}", pattern.trim_start_matches('/')));
        let outside_tags = location.split("{{").map(|part| part.rsplit("}}").next().unwrap_or_default());
        if outside_tags.flat_map(|part| part.split('{').skip(1)).any(|rest| !rest.starts_with(['%', '#'])) {
            return Err("its patterns have no `{a,b}`".to_owned());
        } else if location.starts_with("s3://") {
            call.connection("aws_conn_id", task)
                .template("bucket_key", "pattern", &location, "")
                .value("wildcard_match", true);
            return Ok(call.class("airflow.providers.amazon.aws.sensors.s3", "S3KeySensor"));
        } else if icebrew_io::is_url(&location) && icebrew_io::local_path(&location).is_none() {
            return Err("only files and keys on S3 are mapped to its sensors".to_owned());
        }
        call.preamble.has_file_sensor = true;
        call.template(
            "filepath",
            "pattern",
            icebrew_io::local_path(&location).unwrap_or(&location),
            ", folder=PROJECT",
        );
        Ok(call
            .value("fs_conn_id", "icebrew_files")
            .value("recursive", true)
            .class("airflow.providers.standard.sensors.filesystem", "FileSensor"))
    }

    fn sql<'a, 'b>(&self, sql: &str, task: &Task, call: &'a mut Call<'b>) -> &'a mut Call<'b> {
        let renderer =
            if self.connection_kind(task) == Some(ConnectionKind::Redshift) { "redshift_sql" } else { "sql" };
        call.connection("conn_id", task).template("sql", renderer, sql, "")
    }

    fn connection_kind(&self, task: &Task) -> Option<ConnectionKind> {
        Some(self.pipeline.connections.get(task.connection.as_ref()?)?.kind)
    }
}

fn python<'a, 'b>(function: &str, task: &Task, call: &'a mut Call<'b>) -> Result<&'a mut Call<'b>, String> {
    if task.env.is_some() || task.interpreter.is_some() {
        return Err("it calls a function in its own process, with no `env` or `interpreter`; use `bash`".to_owned());
    }
    let kwargs = task.op_kwargs.iter().map(|kwargs| format!(", op_kwargs={}", literal(kwargs))).join("");
    Ok(call.template("python_callable", "function", function, &format!(", folder=PROJECT{kwargs}")))
}

fn http<'a, 'b>(endpoint: &str, task: &Task, call: &'a mut Call<'b>) -> &'a mut Call<'b> {
    let mut headers = task.headers.clone().unwrap_or_default();
    if task.data.is_some() && !headers.keys().any(|name| name.eq_ignore_ascii_case("content-type")) {
        headers.insert("Content-Type".to_owned(), "application/json".to_owned());
    }
    call.connection("http_conn_id", task).template("endpoint", "url", endpoint, "");
    call.value("method", task.method.as_ref().map(|method| method.to_uppercase()));
    call.template("headers", "text", Some(headers).filter(|headers| !headers.is_empty()), "")
}
