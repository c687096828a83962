//! The real binary on the local disk, killed at random.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use icebrew::table::{Settings, Warehouse};
use rand::prelude::*;

use crate::reader::{Tables, compare, read_all};

/// Each round goes through these, and kills each a few times before it lets it end.
const COMMANDS: [&[&str]; 7] = [
    &["run", "--to", "2026-01-06"],
    &["run"],
    &["table", "compact", "actions.list_viewed_v1", "--all"],
    &["table", "expire", "actions.list_viewed_v1", "--keep", "1"],
    &["erase", "account=700001"],
    &["run", "--rebuild"],
    &["table", "remove-orphans", "actions.list_viewed_v1", "--older-than", "0s"],
];

pub(crate) async fn run(icebrew: &Path, seed: u64, kills: usize) -> Result<()> {
    let (folder, mut random, mut killed) = (tempfile::tempdir()?, StdRng::seed_from_u64(seed), 0);
    let command = |arguments: &[&str]| {
        let mut command = Command::new(icebrew);
        command.arg("-C").arg(folder.path()).args(arguments).stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    let finish = async |arguments: &[&str]| -> Result<(Duration, Tables)> {
        let (started, output) = (Instant::now(), command(arguments).stderr(Stdio::piped()).output()?);
        ensure!(output.status.success(), "{arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok((started.elapsed(), tables_in(folder.path()).await?))
    };
    finish(&["init", ".", "--events", "1000", "--days", "3", "--seed", &seed.to_string()]).await?;
    let mut undisturbed = Vec::new();
    for arguments in COMMANDS {
        undisturbed.push(finish(arguments).await?);
    }
    while killed < kills {
        std::fs::remove_dir_all(folder.path().join("warehouse"))?;
        for (arguments, (time, expected)) in COMMANDS.into_iter().zip(&undisturbed) {
            for _ in 0..random.random_range(1..4) {
                let mut process = command(arguments).spawn()?;
                std::thread::sleep(time.mul_f64(random.random()));
                process.kill()?;
                killed += usize::from(process.wait()?.code().is_none());
                tables_in(folder.path()).await.with_context(|| format!("after a kill of {arguments:?}"))?;
            }
            compare(&finish(arguments).await?.1, expected).with_context(|| format!("after kills of {arguments:?}"))?;
        }
    }
    println!("{killed} kills, after which every table equalled that of undisturbed runs");
    Ok(())
}

async fn tables_in(project: &Path) -> Result<Tables> {
    read_all(&Warehouse::local(&project.join("warehouse"), Settings::default())?).await
}
