//! Development tasks: `cargo xtask --help`.

mod layers;
mod reference;
mod upgrade;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::Value;

#[derive(Parser)]
enum Task {
    /// Generate a sample shop, build it and show the results
    Demo,
    /// Generate a sample shop, and run its DAG for three days
    Pipeline,
    /// Check the layers, and run every test that needs only Rust
    Test {
        /// Then install and start the servers, and run the tests that need them (needs Debian, Python and micromamba)
        #[arg(long)]
        services: bool,
    },
    /// Build the Python package's wheel (needs Python)
    Wheel,
    /// Try 10,000 schedules of faults, 200 kills and 5,000 mutations of each parser's input, on a release build
    Simulate {
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// Build a warehouse with an earlier commit, and open it with today's code
    Upgrade { commit: String },
    /// Write the references of the commands and the project file
    Reference,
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
        Task::Demo => show(&workspace, "demo", &DEMO),
        Task::Pipeline => show(&workspace, "pipeline", &PIPELINE),
        Task::Test { services } => test(&workspace, services),
        Task::Wheel => workspace.wheel(true).map(|wheel| println!("{}", wheel.display())),
        Task::Simulate { seed } => {
            workspace.simulate(true, &format!("--seed {seed} --schedules 10000 --kills 200 --mutations 5000"))
        }
        Task::Upgrade { commit } => upgrade::check(&workspace, &commit),
        Task::Reference => reference::write(&workspace, false),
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

    /// Builds a binary, and returns its path.
    fn build(&self, name: &str, release: bool) -> Result<PathBuf> {
        // With every package selected, libraries get the features that they have in tests, and are built once.
        run(cargo().args(["build", "--workspace", "--bin", name]).args(release.then_some("--release")))?;
        Ok(self.target.join(if release { "release" } else { "debug" }).join(name))
    }

    fn simulate(&self, release: bool, arguments: &str) -> Result<()> {
        let mut simulate = Command::new(self.build("simulate", release)?);
        run(simulate.args(arguments.split(' ')).arg("--icebrew").arg(self.build("icebrew", release)?))
    }

    /// Builds the wheel, and returns its path.
    fn wheel(&self, release: bool) -> Result<PathBuf> {
        let python = python_with(&self.target.join("maturin-python"), &["maturin>=1.9.4,<2".as_ref()])?;
        let folder = self.target.join(if release { "wheels" } else { "debug-wheels" });
        if folder.exists() {
            std::fs::remove_dir_all(&folder)?;
        }
        let mut maturin = without_cargo_variables(Command::new(python.with_file_name("maturin")));
        maturin.args(["build", "--locked"]).arg(if release { "--release" } else { "--compression-level=1" });
        run(maturin.arg("--out").arg(&folder).current_dir(self.root.join("crates/icebrew-python")))?;
        Ok(std::fs::read_dir(&folder)?.next().context("maturin made no wheel")??.path())
    }
}

const DEMO: [&[&str]; 5] = [
    &["run"],
    &["status"],
    &["sql", "SELECT day, sku, shown_7d, clicked_7d FROM features.sku_interest_v1 ORDER BY shown_7d DESC LIMIT 5"],
    &["sql", "SELECT file, line, action, reason FROM rejects.app ORDER BY file, line LIMIT 5"],
    &["run"],
];
const PIPELINE: [&[&str]; 4] = [
    &["dag", "graph", "nightly"],
    &["dag", "run", "nightly", "--from", "2026-01-05", "--to", "2026-01-07"],
    &["dag", "logs", "nightly"],
    &["dag", "list"],
];

/// Runs `commands` on a new sample project.
fn show(workspace: &Workspace, name: &str, commands: &[&[&str]]) -> Result<()> {
    let (icebrew, folder) = (workspace.build("icebrew", false)?, workspace.target.join(name));
    if folder.exists() {
        std::fs::remove_dir_all(&folder)?;
    }
    run(Command::new(&icebrew).arg("init").arg(&folder))?;
    for &arguments in commands {
        let quoted =
            arguments.iter().map(|word| if word.contains(' ') { format!("{word:?}") } else { (*word).to_owned() });
        println!("\n$ icebrew {}", quoted.collect::<Vec<_>>().join(" "));
        run(Command::new(&icebrew).current_dir(&folder).args(arguments))?;
    }
    println!("\nThe project is in {}, and the command is {}.", folder.display(), icebrew.display());
    Ok(())
}

fn test(workspace: &Workspace, with_services: bool) -> Result<()> {
    layers::check(&workspace.metadata)?;
    run(cargo().args(["test", "--workspace"]))?;
    reference::write(workspace, true)?;
    workspace.simulate(false, "--schedules 1 --one-in 60 --kills 1 --mutations 100")?;
    if !with_services {
        return Ok(());
    }
    let (scripts, cache, wheel) =
        (workspace.root.join(".ci/services"), install_services(workspace)?, workspace.wheel(false)?);
    ["python", "airflow"].iter().try_for_each(|environment| install_wheel(&cache.join(environment), &wheel))?;
    let usual: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let path =
        std::env::join_paths([vec![cache.join("python/bin")], usual, vec![cache.join("services/bin")]].concat())?;
    let tests = "cargo test --workspace --tests -- --ignored && pytest --verbose -p no:cacheprovider .ci/acceptance";
    let mut serve = without_cargo_variables(Command::new("python"));
    serve.arg(scripts.join("serve.py")).args(["sh", "-c", tests]).current_dir(&workspace.root).env("PATH", path);
    serve.env("ICEBREW_WHEEL", wheel).env("TEST_AIRFLOW", cache.join("airflow/bin/airflow"));
    run(serve.env("ICEBREW", workspace.target.join("debug/icebrew")).env("PYTHONDONTWRITEBYTECODE", "1"))
}

/// Returns the folder that has the servers, a Python with their clients, and one with Airflow.
fn install_services(workspace: &Workspace) -> Result<PathBuf> {
    let cache =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let cache = cache.context("there is no home folder")?.join("icebrew");
    run(Command::new(workspace.root.join(".ci/services/install.sh")).arg(&cache))?;
    Ok(cache)
}

/// Its version stays the same from build to build, so pip must be told to replace it.
fn install_wheel(environment: &Path, wheel: &Path) -> Result<()> {
    python_with(environment, &["--force-reinstall".as_ref(), "--no-deps".as_ref(), wheel.as_ref()]).map(drop)
}

fn bench(workspace: &Workspace, arguments: &[String]) -> Result<()> {
    let (icebrew, race) = (workspace.build("icebrew", true)?, workspace.root.join("benches/race"));
    let environment = workspace.target.join("bench-python");
    let python = python_with(&environment, &["--requirement".as_ref(), race.join("requirements.txt").as_ref()])?;
    install_wheel(&environment, &workspace.wheel(true)?)?;
    let data = workspace.target.join("bench-data");
    run(Command::new(python)
        .arg(race.join("race.py"))
        .arg("--icebrew")
        .arg(icebrew)
        .arg("--crate-job")
        .arg(workspace.build("crate-job", true)?)
        .arg("--data")
        .arg(data)
        .args(arguments))
}

fn python_with(environment: &Path, packages: &[&OsStr]) -> Result<PathBuf> {
    let python = environment.join("bin/python");
    if !python.exists() {
        run(Command::new("python3").args(["-m", "venv"]).arg(environment))?;
    }
    run(Command::new(&python).args(["-m", "pip", "install", "--quiet"]).args(packages))?;
    Ok(python)
}

fn cargo() -> Command {
    without_cargo_variables(Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into())))
}

/// `cargo run` set these for this task. A build script watches them, and would rebuild DataFusion.
fn without_cargo_variables(mut command: Command) -> Command {
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("could not start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}
