//! Each command: one call into the library, then its output.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use icebrew::actions::Registry;
use icebrew::project::{MetadataPush, RunReport, Sample};
use icebrew::{Project, RunOptions};
use serde_json::json;

use crate::arguments::{AirflowCommand, Arguments, Command, OpenMetadataCommand};
use crate::features::FeatureCommand;
use crate::output::verdict;
use crate::progress::Bars;
use crate::quality::QualityCommand;
use crate::{Usage, output};

/// Returns false for a run or check that failed.
pub(crate) async fn execute(arguments: Arguments, registry: Registry) -> Result<bool> {
    let Arguments { folder, json, cluster, command } = arguments;
    let is_query = matches!(command, Command::Sql(_) | Command::Features(FeatureCommand::Join(_)));
    let can_use_cluster = is_query
        || matches!(command, Command::Quality(QualityCommand::Check { .. }))
        || matches!(command, Command::Run { .. } | Command::Publish { .. } | Command::Dag(_) | Command::Scheduler(_));
    if cluster.is_some() && !can_use_cluster {
        return Err(
            Usage("--cluster is for run, publish, sql, check, features join, dag and scheduler".to_owned()).into()
        );
    }
    let open = async {
        let mut project = Project::open_with(&folder, registry.clone()).await?;
        if can_use_cluster {
            project = icebrew::cluster::attach(project, cluster.as_deref())?;
        }
        // Runs and checks do this themselves.
        if is_query {
            project.check_cluster().await?;
        }
        Ok(project)
    };
    let show = |document: serde_json::Value, text: String| output::show(json, &document, &text);
    match command {
        Command::Init { dir, events, from, days, seed, clean } => {
            let dir = if folder.as_os_str() == "." { dir } else { folder.join(dir) };
            Sample { events_per_day: events, first_day: from, days, seed, bad_lines: !clean }.write(&dir)?;
            eprintln!("Wrote an example project. Build it with: icebrew -C {} run", dir.display());
            show(json!({ "project": dir }), String::new())?;
        }
        Command::Infer { files } => {
            let files: Vec<_> = files.into_iter().map(|file| found_from(&folder, file)).collect();
            let draft = icebrew::project::infer(&files).await?;
            show(json!({ "project_file": draft }), draft.clone())?;
        }
        Command::Run { targets, days, rebuild, allow_loss, dry_run } => {
            let options = RunOptions { targets, days: days.into(), rebuild, allow_loss, dry_run };
            return show_run(&open.await?.run(&options, Arc::new(Bars::default())).await?, dry_run, json);
        }
        Command::Status => {
            let tables = open.await?.status().await?;
            show(json!({ "tables": tables }), output::day_table(&tables))?;
        }
        Command::Cluster(command) => command.execute(registry.clone()).await?,
        Command::Serve(call) => call.execute(open.await?, json).await?,
        Command::Openmetadata(OpenMetadataCommand::Push) => {
            let sent = open.await?.push_to_openmetadata().await?;
            let MetadataPush { tables, lineage_edges: edges, test_results: results } = sent;
            show(json!(sent), format!("Sent {tables} tables, {edges} lineage edges and {results} test results.\n"))?;
        }
        Command::Stream(call) => call.execute(&open.await?, json).await?,
        Command::Dag(command) => return command.execute(open.await?, json).await,
        Command::Scheduler(slots) => slots.serve(open.await?).await?,
        Command::Airflow(AirflowCommand::Export { dir, dag, project_path }) => {
            let files = Arc::new(open.await?).export_to_airflow(&dir, &dag, project_path).await?;
            show(json!({ "files": files }), files.iter().map(|file| format!("{}\n", file.display())).collect())?;
        }
        Command::Doctor => {
            let findings = icebrew::stream::diagnose(&open.await?).await;
            let shown = show(json!({ "connections": findings }), output::diagnosis_table(&findings));
            return verdict(findings.iter().all(|finding| finding.ok), shown);
        }
        Command::Sql(call) => crate::sql::execute(call, open.await, folder.clone(), json).await?,
        Command::Table(command) => {
            let (document, text) = command.execute(&open.await?, &folder).await?;
            show(document, text)?;
        }
        Command::Maintain { tables, dry_run } => {
            let tables = open.await?.maintain(&tables, dry_run, &Bars::default()).await?;
            let shown = show(json!({ "dry_run": dry_run, "tables": tables }), output::upkeep_text(&tables, dry_run));
            return verdict(tables.iter().all(|table| table.error.is_none()), shown);
        }
        Command::Erase { ids, dry_run } => {
            let erasure = open.await?.erase(&ids, dry_run, &Bars::default()).await?;
            let mut document = json!(erasure);
            document["dry_run"] = dry_run.into();
            let shown = show(document, output::erasure_text(&erasure, dry_run));
            return verdict(erasure.failures.is_empty(), shown);
        }
        Command::Features(command) => return command.execute(&open.await?, &folder, json).await,
        Command::Quality(command) => return command.execute(open.await, &folder, json).await,
        Command::Publish { table, day, reason } => {
            return show_run(&open.await?.publish(&table, day, &reason, Arc::new(Bars::default())).await?, false, json);
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut <Arguments as clap::CommandFactory>::command(), "icebrew", &mut script);
            let script = String::from_utf8(script)?;
            show(json!({ "script": script }), script.clone())?;
        }
        Command::Parsers => {
            let parsers = open.await?.parsers()?;
            show(json!({ "parsers": parsers }), output::parser_table(&parsers))?;
        }
        Command::Try { action, file, limit } => {
            let preview = open.await?.try_action(&action, &file, limit).await?;
            show(output::preview_json(&preview)?, output::preview_text(&preview)?)?;
            preview.notes.iter().for_each(|note| eprintln!("note: {note}"));
        }
    }
    Ok(true)
}

fn show_run(report: &RunReport, dry_run: bool, json: bool) -> Result<bool> {
    let mut document = json!(report);
    document["succeeded"] = report.succeeded().into();
    let shown = output::show(json, &document, &output::run_tables(report, dry_run));
    eprint!("{}", output::run_messages(report, dry_run));
    verdict(report.succeeded(), shown)
}

/// A path as it was typed, or if nothing is there, from the project's folder.
pub(crate) fn found_from(folder: &Path, path: PathBuf) -> PathBuf {
    if path.exists() { path } else { icebrew::io::path_from(folder, path) }
}
