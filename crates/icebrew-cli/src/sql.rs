//! `icebrew sql`: one call's statements, or a prompt.

use std::io::{IsTerminal, stdin};
use std::path::PathBuf;

use anyhow::Result;
use icebrew::project::ProjectError;
use icebrew::table::{Outcome, Settings, SqlSession, Statement, TableError};
use icebrew::{Project, Warehouse};
use rustyline::error::ReadlineError;
use serde_json::json;

use crate::Usage;
use crate::arguments::SqlCall;
use crate::output::{print_error, print_json, printable, write_rows};

struct Console {
    session: SqlSession,
    call: SqlCall,
    json: bool,
    /// The project file that is missing, if only files can be queried.
    missing_project: Option<PathBuf>,
}

pub(crate) async fn execute(
    call: SqlCall,
    project: Result<Project, ProjectError>,
    folder: PathBuf,
    json: bool,
) -> Result<()> {
    let mut scratch = None;
    let (session, missing_project) = match project {
        Err(ProjectError::NoProject(missing)) if folder.is_dir() => {
            let empty = Warehouse::local(scratch.insert(tempfile::tempdir()?).path(), Settings::default())?;
            (SqlSession::new(empty).with_folder(folder.canonicalize()?), Some(missing))
        }
        project => (project?.sql_session(), None),
    };
    let mut console = Console { session, call, json, missing_project };
    match console.call.query.take() {
        Some(sql) => console.run(&sql).await,
        None if stdin().is_terminal() => console.prompt().await,
        None => console.run(&std::io::read_to_string(icebrew::table::decode_text(stdin()))?).await,
    }
}

impl Console {
    async fn run(&mut self, sql: &str) -> Result<()> {
        let (statements, output) = (Statement::parse_all(sql)?, self.call.rows.output.as_deref());
        let queries = statements.iter().filter(|statement| statement.is_query()).count();
        if statements.is_empty() {
            return Err(Usage("there is no statement to run".to_owned()).into());
        } else if output.is_some() && queries != 1 || self.json && queries > 1 {
            return Err(Usage(format!("-o and --json take the rows of one query, and this has {queries}")).into());
        }
        let no_project =
            || self.missing_project.clone().map(|missing| anyhow::Error::from(ProjectError::NoProject(missing)));
        if let Some(error) = no_project().filter(|_| queries < statements.len()) {
            return Err(error);
        }
        let (format, mut effects) = (self.call.rows.format(self.json), Vec::new());
        for statement in &statements {
            match self.session.execute(statement).await {
                Ok(Outcome::Rows(rows)) => {
                    write_rows(*rows, format, output, self.session.warehouse().engine().storage()).await?
                }
                Ok(Outcome::Done(effect)) => {
                    eprintln!("{}", printable(&effect.to_string()));
                    effects.push(effect);
                }
                Err(error @ TableError::NoSuchTable { .. }) => return Err(no_project().unwrap_or(error.into())),
                Err(error) => return Err(error.into()),
            }
        }
        match output {
            Some(file) if self.json => print_json(&json!({ "file": file })),
            None if self.json && queries == 0 => print_json(&json!({ "statements": effects })),
            _ => Ok(()),
        }
    }

    async fn prompt(&mut self) -> Result<()> {
        if self.call.rows.output.is_some() {
            return Err(Usage("-o needs a query".to_owned()).into());
        }
        let (mut editor, history) = (rustyline::DefaultEditor::new()?, history_file());
        // The prompt works without its history.
        let _ = history.as_ref().map(|file| editor.load_history(file));
        eprintln!("End each statement with `;`. Ctrl-C cancels one, and Ctrl-D leaves.");
        let mut sql = String::new();
        loop {
            match editor.readline(if sql.is_empty() { "icebrew> " } else { "     ... " }) {
                Ok(line) if sql.is_empty() && ["exit", "quit", "\\q"].contains(&line.trim().trim_end_matches(';')) => {
                    return Ok(());
                }
                Ok(line) if sql.is_empty() && line.trim().is_empty() => {}
                Ok(line) => sql += &format!("{line}\n"),
                Err(ReadlineError::Interrupted) => sql.clear(),
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
            if Statement::is_complete(&sql) {
                editor.add_history_entry(sql.trim_end())?;
                let _ = history.as_ref().map(|file| editor.append_history(file));
                tokio::select! {
                    ran = self.run(&sql) => drop(ran.inspect_err(|error| drop(print_error(error)))),
                    _ = tokio::signal::ctrl_c() => eprintln!("Cancelled. A change has landed whole or not at all; `icebrew table history` tells which."),
                }
                sql.clear();
            }
        }
    }
}

fn history_file() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
    std::fs::create_dir_all(state.join("icebrew")).ok()?;
    Some(state.join("icebrew/sql-history"))
}
