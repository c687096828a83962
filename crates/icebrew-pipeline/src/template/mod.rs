//! Jinja templates, with Airflow's variables.

mod quoting;

use std::fmt::{self, Write};
use std::sync::Arc;

use chrono::{DateTime, FixedOffset, NaiveDate, TimeDelta};
use icebrew_core::{Suggestion, Zone};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Object, ObjectRepr, Serde, from_args};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, Value};
use serde_json::{Map, Value as Json, json};

pub use self::quoting::Quoting;
use crate::Interval;

type Pull = Arc<dyn Fn(&str) -> Result<Json, String> + Send + Sync>;

/// What the templates of one try can name.
#[derive(Clone)]
pub struct Variables {
    pub dag: String,
    pub task: String,
    pub try_number: u32,
    pub interval: Interval,
    pub zone: Zone,
    pub params: Map<String, Json>,
    /// The XCom of a task.
    pub pull: Pull,
}

const FORMATS: [(&str, &str); 4] =
    [("ds", "%Y-%m-%d"), ("ds_nodash", "%Y%m%d"), ("ts", "%Y-%m-%dT%H:%M:%S%:z"), ("ts_nodash", "%Y%m%dT%H%M%S")];
const MOMENTS: [&str; 3] = ["logical_date", "data_interval_start", "data_interval_end"];

impl Variables {
    pub fn render(&self, quoting: Quoting, template: &str) -> Result<String, String> {
        if !template.contains('{') {
            return Ok(template.to_owned());
        }
        let mut environment = environment();
        environment
            .set_formatter(move |output, _, value| Ok(output.write_str(&quoting.mark(value).map_err(invalid)?)?));
        quoting.quote(&environment.render_str(template, self.values()).map_err(explain)?)
    }

    /// Renders each text within `value`.
    pub fn render_json(&self, value: &Json) -> Result<Json, String> {
        Ok(match value {
            Json::String(template) => self.render(Quoting::None, template)?.into(),
            Json::Array(values) => values.iter().map(|value| self.render_json(value)).collect::<Result<_, _>>()?,
            Json::Object(members) => {
                let member = |(name, value): (&String, _)| Ok((name.clone(), self.render_json(value)?));
                Json::Object(members.iter().map(member).collect::<Result<_, String>>()?)
            }
            other => other.clone(),
        })
    }

    /// Refuses wrong syntax and unknown names.
    pub(crate) fn check(&self, template: &str) -> Result<(), String> {
        let (environment, values) = (environment(), self.values());
        let names = values.try_iter().into_iter().flatten().map(|name| name.to_string());
        let known: Vec<_> = names.chain(environment.globals().map(|(name, _)| name.to_owned())).collect();
        let used = environment.template_from_str(template).map_err(explain)?.undeclared_variables(true);
        for name in used {
            let mut steps = name.split('.');
            let unknown = match (steps.next().unwrap_or_default(), steps.next()) {
                ("params", Some(key)) if !self.params.contains_key(key) => Suggestion::nearest(key, self.params.keys()),
                (root, _) if !known.iter().any(|known| known == root) => Suggestion::nearest(root, &known),
                _ => continue,
            };
            return Err(format!("the template has no `{name}`{unknown}"));
        }
        Ok(())
    }

    /// The variables that JSON can hold. Times are in ISO 8601.
    pub(crate) fn to_json(&self) -> Map<String, Json> {
        let [start, end] = [self.interval.start, self.interval.end].map(|time| self.zone.local(time));
        let texts = FORMATS.map(|(name, format)| (name, json!(start.format(format).to_string())));
        let moments = MOMENTS.into_iter().zip([start, start, end].map(|time| json!(time.to_rfc3339())));
        let rest = [
            ("run_id", json!(format!("scheduled__{}", self.interval.start.to_rfc3339()))),
            ("params", json!(self.params)),
            ("dag", json!({ "dag_id": self.dag })),
            ("task", json!({ "task_id": self.task })),
        ];
        itertools::chain!(texts, moments, rest).map(|(name, value)| (name.to_owned(), value)).collect()
    }

    fn values(&self) -> Value {
        let plain = self.to_json().into_iter().map(|(name, value)| match value.as_str().map(str::parse) {
            Some(Ok(time)) if MOMENTS.contains(&name.as_str()) => (name, Value::from_object(Moment(time))),
            _ => (name, Serde(value).into()),
        });
        let pull = Arc::clone(&self.pull);
        let xcom_pull = move |task: Option<&str>, named: Kwargs| {
            let task = task.map_or_else(|| named.get("task_ids"), Ok)?;
            named.assert_all_used().and_then(|()| pull(task).map(|value| Value::from(Serde(value))).map_err(invalid))
        };
        let instance = Value::from_pairs([
            ("dag_id", Value::from(self.dag.as_str())),
            ("task_id", self.task.as_str().into()),
            ("try_number", self.try_number.into()),
            ("xcom_pull", Value::from_function(xcom_pull)),
        ]);
        let macros = Value::from_pairs([
            ("ds_add", Value::from_function(ds_add)),
            ("ds_format", Value::from_function(ds_format)),
        ]);
        let objects = [("ti", instance.clone()), ("task_instance", instance), ("macros", macros)];
        Value::from_pairs(plain.chain(objects.map(|(name, value)| (name.to_owned(), value))))
    }
}

fn environment<'a>() -> Environment<'a> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default());
    for (name, format) in FORMATS {
        environment.add_filter(name, move |value: Value| {
            let moment =
                value.downcast_object_ref::<Moment>().ok_or_else(|| invalid(format!("`{name}` takes a time")))?;
            written(moment.0.format(format))
        });
    }
    environment
}

#[derive(Debug)]
struct Moment(DateTime<FixedOffset>);

impl Object for Moment {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call_method(self: &Arc<Self>, _: &mut State<'_, '_>, method: &str, arguments: &[Value]) -> Result<Value, Error> {
        Ok(match method {
            "strftime" => written(self.0.format(from_args::<(&str,)>(arguments)?.0))?.into(),
            "isoformat" => self.0.to_rfc3339().into(),
            "timestamp" => self.0.timestamp().into(),
            _ => return Err(ErrorKind::UnknownMethod.into()),
        })
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.format("%Y-%m-%d %H:%M:%S%:z"))
    }
}

fn ds_add(day: &str, days: i32) -> Result<String, Error> {
    let date = day.parse::<NaiveDate>().ok().and_then(|date| date.checked_add_signed(TimeDelta::days(days.into())));
    date.map(|date| date.to_string()).ok_or_else(|| invalid(format!("{days} days cannot be added to `{day}`")))
}

fn ds_format(day: &str, from: &str, to: &str) -> Result<String, Error> {
    let time = chrono::NaiveDateTime::parse_from_str(day, from)
        .or_else(|_| NaiveDate::parse_from_str(day, from).map(Into::into));
    written(time.map_err(|_| invalid(format!("`{day}` is not written as `{from}`")))?.format(to))
}

/// `to_string` would panic on an unknown specifier.
fn written(time: impl fmt::Display) -> Result<String, Error> {
    let mut text = String::new();
    write!(text, "{time}").map_err(|_| invalid("the time format has an unknown `%` code".to_owned()))?;
    Ok(text)
}

fn invalid(problem: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem)
}

fn explain(error: Error) -> String {
    let detail = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
    format!("line {} of the template: {detail}", error.line().unwrap_or(1))
}
