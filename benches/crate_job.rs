//! `crate-job PROJECT WORDS…` does with the crate what the command does for those words, and prints the seconds taken.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use icebrew::features::{FeatureSetSpec, JoinSpec, Labels, Period};
use icebrew::project::{CheckOptions, Silent};
use icebrew::stream::{Stream, StreamOptions};
use icebrew::table::write_parquet;
use icebrew::{Project, RunOptions};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let Some((folder, words)) = arguments.split_first() else { bail!("name a project") };
    let started = Instant::now();
    call(&Project::open(folder).await?, &Vec::from_iter(words.iter().map(String::as_str))).await?;
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}

async fn call(project: &Project, words: &[&str]) -> Result<()> {
    let (engine, store) = (project.warehouse().engine(), project.features());
    let memory_limit = engine.settings().memory_limit;
    match *words {
        ["run", ref targets @ ..] => {
            let options = RunOptions { targets: targets.iter().map(|&it| it.into()).collect(), ..Default::default() };
            ensure!(project.run(&options, Arc::new(Silent)).await?.succeeded(), "the run failed");
        }
        ["check", suite, "--rescan"] => {
            project.check(&CheckOptions { suites: vec![suite.into()], rescan: true, ..Default::default() }).await?;
        }
        ["sql", statement] => drop(project.sql(statement).await?.collect().await?),
        ["features", "write", name, file, "--key", key] => {
            let spec = FeatureSetSpec { key: vec![key.into()], ..Default::default() };
            project.write_features(name, engine.read_local_file(Path::new(file)).await?, &spec, None).await?;
        }
        ["features", "join", labels, "--time", time, "--use", set, "-o", out] => {
            let spec = JoinSpec { time: time.into(), sets: vec![set.parse()?], ..Default::default() };
            let training = store.join(Labels::File(labels.into()), &spec).await?;
            write_parquet(training.rows(), File::create(out)?, memory_limit).await?;
        }
        ["features", "read", name, "-o", out] => {
            let rows = store.read_as_of(name, Some(Period::ALL), None).await?;
            write_parquet(rows.execute_stream().await?, File::create(out)?, memory_limit).await?;
        }
        ["features", "push", name, "--full"] => drop(store.push(name, &*project.online_store().await?, true).await?),
        ["maintain"] => {
            let tables = project.maintain(&[], false, &Silent).await?;
            ensure!(tables.iter().all(|table| table.error.is_none()), "the upkeep failed");
        }
        ["erase", person] if let Some((column, id)) = person.split_once('=') => {
            let erasure = project.erase(&[(column.into(), id.into())], false, &Silent).await?;
            ensure!(erasure.failures.is_empty(), "the erasure failed");
        }
        ["stream", source, "--until-idle"] => {
            let stream = Stream::new(project, source, StreamOptions { until_idle: true, allow_loss: false })?;
            stream.run(&Silent, std::future::pending()).await?;
        }
        _ => bail!("there is no job `{}`", words.join(" ")),
    }
    Ok(())
}
