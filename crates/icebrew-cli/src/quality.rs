//! The commands around checks.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use icebrew::Project;
use icebrew::hooks::MetricsServer;
use icebrew::io::{Storage, is_url, path_from};
use icebrew::project::{CheckOptions, ProjectError, Subject};
use icebrew::table::{Engine, Settings, TableName};
use serde_json::json;

use crate::Usage;
use crate::arguments::DayRange;
use crate::commands::found_from;
use crate::output::{quality as output, show, verdict};

#[derive(Subcommand)]
pub(crate) enum QualityCommand {
    /// Run checks on what is published
    Check {
        /// Names under `checks` [default: all]
        #[arg(value_name = "SUITE")]
        suites: Vec<String>,
        #[command(flatten)]
        days: DayRange,
        /// Judge the days as one
        #[arg(long)]
        whole: bool,
        /// Read the rows, even where stored states have the answer
        #[arg(long)]
        rescan: bool,
        /// How to print the results
        #[arg(long, default_value = "table", conflicts_with = "json")]
        format: ResultFormat,
    },
    /// Show statistics of each column of a table or file
    Profile(Sample),
    /// Print a suite of checks drafted from a table or file
    Suggest(Sample),
    /// Send the alerts that have yet to arrive, and list those that still do not
    Alerts,
    /// Print the newest check results for Prometheus, or serve them
    Metrics {
        /// Serve /metrics on this port
        #[arg(long)]
        port: Option<u16>,
        /// The address to listen on. The endpoint asks for no password
        #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into(), requires = "port")]
        host: IpAddr,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum ResultFormat {
    Table,
    Json,
    Junit,
}

#[derive(Args)]
pub(crate) struct Sample {
    /// A table, or a file, which needs no project
    #[arg(value_name = "TABLE|FILE")]
    subject: String,
    /// The column that gives a row's day, unless it is an action table or feature set
    #[arg(long, value_name = "COLUMN")]
    time: Option<String>,
    #[command(flatten)]
    days: DayRange,
}

impl QualityCommand {
    /// Returns false for a check that failed, or an alert that did not arrive.
    pub(crate) async fn execute(
        self,
        project: Result<Project, ProjectError>,
        folder: &Path,
        json: bool,
    ) -> Result<bool> {
        match self {
            Self::Check { suites, days, whole, rescan, format } => {
                let report = project?.check(&CheckOptions { suites, days: days.into(), whole, rescan }).await?;
                let text = if format == ResultFormat::Junit {
                    output::junit(&report.results)?
                } else {
                    output::check_table(&report.results)
                };
                let shown = show(json || format == ResultFormat::Json, &json!(report), &text);
                report.notes.iter().for_each(|note| eprintln!("note: {note}"));
                eprintln!(
                    "{}{}",
                    output::alert_warnings(&report.undelivered_alerts),
                    output::check_summary(&report.results)
                );
                return verdict(!report.results.iter().any(|result| result.blocks()), shown);
            }
            Self::Profile(sample) => {
                let profile = sample.open(project, folder).await?.0.profile(sample.days.into()).await?;
                show(json, &json!(profile), &output::profile_table(&profile))?;
            }
            Self::Suggest(sample) => {
                let (subject, place) = sample.open(project, folder).await?;
                let keys = [Some(place), sample.time.map(|time| ("time", time))];
                let suite = output::suite_text(
                    &keys.into_iter().flatten().collect::<Vec<_>>(),
                    &subject.suggest(sample.days.into()).await?,
                );
                show(json, &json!({ "project_file": suite }), &suite)?;
            }
            Self::Alerts => {
                let waiting = project?.send_alerts().await?;
                let shown = show(json, &json!({ "undelivered_alerts": waiting }), &output::alert_table(&waiting));
                return verdict(waiting.is_empty(), shown);
            }
            Self::Metrics { port: None, .. } => {
                let text = project?.metrics().await?;
                show(json, &json!({ "metrics": text }), &text)?;
            }
            Self::Metrics { port: Some(port), host } => {
                let (project, server) = (Arc::new(project?), MetricsServer::bind((host, port).into()).await?);
                eprintln!("Serving http://{}/metrics", server.address());
                let read = move || {
                    let project = Arc::clone(&project);
                    async move { project.metrics().await.map_err(|error| icebrew_core::describe(&error)) }
                };
                server.serve(read).await?;
            }
        }
        Ok(true)
    }
}

impl Sample {
    /// Also returns the key and value by which a suite names it.
    async fn open(
        &self,
        project: Result<Project, ProjectError>,
        folder: &Path,
    ) -> Result<(Subject, (&'static str, String))> {
        let path = found_from(folder, PathBuf::from(&self.subject));
        if path.exists() || is_url(&self.subject) {
            let engine = match project {
                Err(ProjectError::NoProject(_)) => Engine::new(Storage::new()?, Settings::default())?,
                project => project?.warehouse().engine().clone(),
            };
            let path = path_from(&std::env::current_dir()?, path);
            let name = path.strip_prefix(std::path::absolute(folder)?).unwrap_or(&path).display().to_string();
            return Ok((Subject::of_file(&engine, &path, self.time.clone()).await?, ("file", name)));
        }
        match (self.subject.parse::<TableName>(), project) {
            (Err(_), _) | (_, Err(ProjectError::NoProject(_))) => {
                Err(Usage(format!("there is no table or file `{}`", self.subject)).into())
            }
            (Ok(name), project) => Ok((project?.subject(&name, self.time.clone()).await?, ("table", name.to_string()))),
        }
    }
}
