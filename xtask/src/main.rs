//! Development tasks: `cargo xtask --help`.

mod layers;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::Value;

#[derive(Parser)]
enum Task {
    /// Generate a sample shop, build it and show the results
    Demo,
    /// Check the layers, and run every test that needs only Rust
    Test,
    /// Fail on a dependency that points the wrong way
    Layers,
    /// Race a release build against other engines (needs Python, and Java for Spark)
    Bench {
        /// Passed to benches/race/race.py; see `cargo xtask bench -- --help`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
}

fn main() -> Result<()> {
    let task = Task::parse();
    let workspace = Workspace::find()?;
    match task {
        Task::Demo => demo(&workspace),
        Task::Test => layers::check(&workspace.metadata).and_then(|()| run(cargo().args(["test", "--workspace"]))),
        Task::Layers => layers::check(&workspace.metadata),
        Task::Bench { arguments } => bench(&workspace, &arguments),
    }
}

struct Workspace {
    metadata: Value,
    root: PathBuf,
    target: PathBuf,
}

impl Workspace {
    fn find() -> Result<Self> {
        let output = cargo().args(["metadata", "--no-deps", "--format-version", "1"]).output()?;
        ensure!(output.status.success(), "cargo metadata failed: {}", String::from_utf8_lossy(&output.stderr));
        let metadata: Value = serde_json::from_slice(&output.stdout)?;
        let path =
            |key: &str| metadata[key].as_str().map(PathBuf::from).with_context(|| format!("cargo gave no {key}"));
        Ok(Self { root: path("workspace_root")?, target: path("target_directory")?, metadata })
    }

    /// Builds the `icebrew` binary, and returns its path.
    fn build(&self, release: bool) -> Result<PathBuf> {
        run(cargo().args(["build", "--package", "icebrew-cli"]).args(release.then_some("--release")))?;
        Ok(self.target.join(if release { "release" } else { "debug" }).join("icebrew"))
    }
}

fn demo(workspace: &Workspace) -> Result<()> {
    let (icebrew, folder) = (workspace.build(false)?, workspace.target.join("demo"));
    if folder.exists() {
        std::fs::remove_dir_all(&folder)?;
    }
    run(Command::new(&icebrew).arg("init").arg(&folder))?;
    for arguments in [
        &["run"][..],
        &["status"],
        &["sql", "SELECT day, sku, shown_7d, clicked_7d FROM features.sku_interest_v1 ORDER BY shown_7d DESC LIMIT 5"],
        &["sql", "SELECT file, line, action, reason FROM rejects.app ORDER BY file, line LIMIT 5"],
        &["run"],
    ] {
        let quoted =
            arguments.iter().map(|word| if word.contains(' ') { format!("{word:?}") } else { (*word).to_owned() });
        println!("\n$ icebrew {}", quoted.collect::<Vec<_>>().join(" "));
        run(Command::new(&icebrew).current_dir(&folder).args(arguments))?;
    }
    println!("\nThe project is in {}, and the command is {}.", folder.display(), icebrew.display());
    Ok(())
}

fn bench(workspace: &Workspace, arguments: &[String]) -> Result<()> {
    let (icebrew, race) = (workspace.build(true)?, workspace.root.join("benches/race"));
    let python = python_with(&workspace.target.join("bench-python"), &race.join("requirements.txt"))?;
    let data = workspace.target.join("bench-data");
    run(Command::new(python)
        .arg(race.join("race.py"))
        .arg("--icebrew")
        .arg(icebrew)
        .arg("--data")
        .arg(data)
        .args(arguments))
}

fn python_with(environment: &Path, requirements: &Path) -> Result<PathBuf> {
    let python = environment.join("bin/python");
    if !python.exists() {
        run(Command::new("python3").args(["-m", "venv"]).arg(environment))?;
    }
    run(Command::new(&python).args(["-m", "pip", "install", "--quiet", "--requirement"]).arg(requirements))?;
    Ok(python)
}

fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` set these for this task. A build script watches them, and would rebuild DataFusion.
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("could not start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}
