//! What each kind of task does.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use icebrew_hooks::{Answer, ConnectionKind, Message, Request, TextRows};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::process::{Exit, execute};
use crate::{Code, Context, Kind, Outcome, Quoting, RowSource, TaskError, Xcom, python};

pub(crate) async fn operate(kind: Kind<'_>, context: &Context) -> Outcome {
    let (log, days) = (context.log().clone(), context.days());
    match kind {
        Kind::Bash(script) => return bash(script, context).await?.outcome().map(Value::from),
        Kind::Python(function) => return python::call(function, context).await,
        Kind::Closure(code) => return call(code, context).await,
        Kind::Sql(sql) => return Ok(json!(query(sql, context).await?)),
        Kind::CopyInto(table) => return copy_into(table, context).await,
        Kind::Http(endpoint) => return successful(request(endpoint, context).await?),
        Kind::Ssh(script) => {
            let command = context.own_connection()?.ssh_command(&context.render(Quoting::Shell, script)?)?;
            return execute(command, Some(b""), context).await?.outcome().map(Value::from);
        }
        Kind::Slack(text) => {
            let id =
                format!("{}/{}/{}", context.run.claim.dag, context.interval().start.to_rfc3339(), context.task_id());
            let text = context.run.shared.masker.mask(&context.render(Quoting::None, text)?);
            context.own_connection()?.send(&Message { id, text, details: Default::default() }).await?;
        }
        Kind::Run(targets) => {
            context
                .tables()?
                .run(targets.0.clone(), context.slots(), context.task().earlier_days == Some(true), log)
                .await?;
        }
        Kind::Check(suites) => context.tables()?.check(suites.0.clone(), days, log).await?,
        Kind::Push(set) => context.tables()?.push(set.clone(), log).await?,
        _ => {}
    }
    Ok(Value::Null)
}

pub(crate) async fn bash(script: &str, context: &Context) -> Outcome<Exit> {
    let mut command = Command::new("bash");
    command.args(["-c", "--"]).arg(context.render(Quoting::Shell, script)?).envs(context.environment()?);
    execute(command, None, context).await
}

pub(crate) async fn call(code: &Code, context: &Context) -> Outcome {
    let called = AssertUnwindSafe(async { code.0(context.clone()).await }).catch_unwind().await;
    called.unwrap_or_else(|_| Err(TaskError::Error("its code panicked".to_owned())))
}

pub(crate) async fn query(sql: &str, context: &Context) -> Outcome<TextRows> {
    let sql = render_sql(sql, context)?;
    Ok(context.own_connection()?.postgres().await?.query(&sql, Xcom::MAX_BYTES).await?)
}

fn render_sql(sql: &str, context: &Context) -> Outcome<String> {
    let is_redshift = context.own_connection()?.kind == ConnectionKind::Redshift;
    context.render(if is_redshift { Quoting::Redshift } else { Quoting::Sql }, sql)
}

pub(crate) async fn request(endpoint: &str, context: &Context) -> Outcome<Answer> {
    let task = context.task();
    let data =
        task.data.as_ref().map(|data| context.variables().render_json(data)).transpose().map_err(TaskError::Fail)?;
    let request = Request {
        method: task.method.clone().or(task.http.as_ref().map(|_| "POST".to_owned())),
        endpoint: context.render(Quoting::Url, endpoint)?,
        headers: context.render_values(task.headers.as_ref())?,
        body: data.map(|data| data.to_string()),
    };
    Ok(context.own_connection()?.request(&request).await?)
}

pub(crate) fn successful(Answer { status, text }: Answer) -> Outcome {
    match status {
        200..300 => Ok(text.into()),
        _ => Err(TaskError::Error(format!("the server answered {status}: {text}"))),
    }
}

/// All of it is one transaction. It gives the number of rows, where that is known.
async fn copy_into(table: &str, context: &Context) -> Outcome {
    let (task, connection) = (context.task(), context.own_connection()?);
    let (table, storage) = (render_sql(table, context)?, context.storage(task.storage.as_ref())?);
    let begin = format!("BEGIN; {}", render_sql(task.preoperator.as_deref().unwrap_or_default(), context)?);
    let source = match (&task.from_file, &task.from_table, &task.from_sql) {
        (Some(key), ..) if connection.kind == ConnectionKind::Redshift => {
            let options = task.copy_options.clone().unwrap_or_default().0;
            let copy =
                connection.redshift_copy(&table, &storage.location(&context.render(Quoting::None, key)?), &options)?;
            context.log().line(&copy);
            connection.postgres().await?.query(&format!("{begin}\n; {copy}; COMMIT"), 0).await?;
            return Ok(Value::Null);
        }
        (Some(pattern), ..) => {
            let pattern = context.render(Quoting::Glob, pattern)?;
            let files = storage.find(&pattern).await?;
            if files.is_empty() {
                return Err(TaskError::Error(format!("no file matches `{pattern}`")));
            }
            RowSource::Files(storage.storage().clone(), files)
        }
        (_, Some(name), _) => RowSource::Table(name.clone(), context.slots()),
        (.., sql) => RowSource::Query(context.render(Quoting::Sql, sql.as_deref().unwrap_or_default())?),
    };
    let (rows, mut database) = (context.tables()?.rows(source).await?, connection.postgres().await?);
    database.query(&begin, 0).await?;
    let count = database.copy_in(&table, rows).await?;
    database.query("COMMIT", 0).await?;
    context.log().line(&format!("Copied {count} rows into {table}."));
    Ok(count.into())
}
