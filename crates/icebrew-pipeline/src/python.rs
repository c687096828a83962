//! Calls a Python function in a process of its own.

use serde_json::{Map, Value, json};
use tokio::process::Command;

use crate::process::execute;
use crate::{Context, Outcome, TaskError, Xcom};

pub(crate) async fn call(function: &str, context: &Context) -> Outcome {
    let (task, variables) = (context.task(), context.variables());
    let kwargs = variables.render_json(task.op_kwargs.as_ref().unwrap_or(&json!({}))).map_err(TaskError::Fail)?;
    let xcoms = context.dag().ancestors(context.task_id()).map(|id| match context.xcom(id) {
        Xcom::Value(value) => (id.to_owned(), json!([value])),
        Xcom::TooLarge => (id.to_owned(), json!([])),
    });
    let request = json!({
        "function": function,
        "kwargs": kwargs,
        "context": variables.to_json(),
        "try_number": variables.try_number,
        "xcoms": xcoms.collect::<Map<_, _>>(),
    });
    let interpreter = task.interpreter.clone().unwrap_or_else(icebrew_core::python_command);
    let mut command =
        Command::new(if interpreter.contains('/') { context.folder().join(interpreter) } else { interpreter.into() });
    command.args(["-u", "-c", include_str!("call_function.py")]).envs(context.environment()?);
    let answer = execute(command, Some(format!("{request}\n").as_bytes()), context).await?.outcome()?;
    match serde_json::from_str::<Result<Value, String>>(&answer) {
        Ok(answer) => answer.map_err(TaskError::Fail),
        Err(_) => Err(TaskError::Fail("it returned nothing that JSON holds in 1 MiB".to_owned())),
    }
}
