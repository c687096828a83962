//! What an earlier commit stored must open, whole, in today's code.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{Workspace, cargo, run};

/// Between them they write each kind of record that needs no server.
const WRITES: [&[&str]; 7] = [
    &["init", ".", "--events", "1500", "--days", "3"],
    &["dag", "run", "nightly", "--from", "2026-01-05", "--to", "2026-01-06"],
    &["run"],
    &[
        "sql",
        "CREATE TABLE shop.labels AS SELECT id, slot, account, time FROM actions.ordered_v1; DELETE FROM shop.labels WHERE slot = 1",
    ],
    &[
        "sql",
        "SELECT DISTINCT account, platform FROM actions.ordered_v1 WHERE account IS NOT NULL",
        "-o",
        "platforms.csv",
    ],
    &["features", "write", "platform_v1", "platforms.csv", "--key", "account", "--timestamp", "2026-01-01"],
    &[
        "features",
        "join",
        "shop.labels",
        "--time",
        "time",
        "--use",
        "account_spend_v1",
        "platform_v1",
        "-o",
        "training.csv",
    ],
];

pub(crate) fn check(workspace: &Workspace, commit: &str) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let [source, project, earlier] = ["source", "project", "icebrew"].map(|name| scratch.path().join(name));
    run(Command::new("git").args(["clone", "--quiet", "--no-checkout"]).args([&workspace.root, &source]))?;
    run(Command::new("git").args(["checkout", "--quiet", "--detach", commit]).current_dir(&source))?;
    // In the same target folder, so that the libraries are built once. Cargo goes by times, so today's are built anew.
    let own = std::fs::read_dir(source.join("crates"))?
        .flatten()
        .flat_map(|entry| ["--package".into(), entry.file_name()])
        .collect::<Vec<_>>();
    let forget = || run(cargo().args(["clean", "--quiet"]).args(&own).current_dir(&workspace.root));
    forget()?;
    let built = run(cargo()
        .args(["build", "--workspace", "--bin", "icebrew", "--target-dir"])
        .arg(&workspace.target)
        .current_dir(&source));
    let built = built.and_then(|()| Ok(std::fs::copy(workspace.target.join("debug/icebrew"), &earlier)?));
    forget().and(built)?;
    let today = workspace.build("icebrew", false)?;

    std::fs::create_dir(&project)?;
    WRITES.iter().try_for_each(|arguments| call(&earlier, &project, arguments).map(drop))?;
    let tables = call(&earlier, &project, &["sql", "--format", "csv", "SHOW TABLES"])?;
    let tables: Vec<_> = tables.lines().skip(1).map(|line| line.replace(',', ".")).collect();
    let rows = |icebrew: &Path, table: &String| {
        let rows = call(icebrew, &project, &["sql", "--format", "csv", &format!("SELECT * FROM {table}")])?;
        let mut rows: Vec<_> = rows.lines().map(str::to_owned).collect();
        rows.sort();
        anyhow::Ok(rows)
    };
    let stored = tables.iter().map(|table| rows(&earlier, table)).collect::<Result<Vec<_>>>()?;
    let compare = |when: &str, skipped: &str| {
        for (table, stored) in tables.iter().zip(&stored).filter(|(table, _)| *table != skipped) {
            ensure!(rows(&today, table)? == *stored, "`{table}` has other rows {when}");
        }
        Ok(())
    };
    compare("in today's code", "")?;
    ensure!(call(&today, &project, &["dag", "runs", "nightly"])?.contains("success"), "the runs of the DAG are gone");
    for arguments in [
        &["run"][..],
        &["check"],
        &["maintain"],
        &["features", "join", "--manifest", "training.csv.manifest.json", "-o", "again.csv"],
    ] {
        call(&today, &project, arguments)?;
    }
    compare("after a run and upkeep", "quality.results")?;
    ensure!(
        std::fs::read(project.join("again.csv"))? == std::fs::read(project.join("training.csv"))?,
        "the manifest gives other rows"
    );
    println!("The {} tables, the runs and the manifest that {commit} stored open whole.", tables.len());
    Ok(())
}

fn call(icebrew: &Path, project: &Path, arguments: &[&str]) -> Result<String> {
    let output = Command::new(icebrew).args(arguments).current_dir(project).output()?;
    ensure!(output.status.success(), "{arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
