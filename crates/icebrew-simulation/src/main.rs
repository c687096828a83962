//! Tries to break icebrew. See "Faults" in `docs/architecture.md`.

mod catalog;
mod faults;
mod fuzz;
mod kills;
mod online;
mod reader;
mod schedules;
mod shop;
mod store;

use std::path::PathBuf;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Try at least this many schedules of faults
    #[arg(long, default_value_t = 0)]
    schedules: usize,
    /// Try only one in this many of each seed's schedules
    #[arg(long, default_value_t = 1)]
    one_in: usize,
    /// Kill the binary this many times
    #[arg(long, default_value_t = 0, requires = "icebrew")]
    kills: usize,
    /// The binary
    #[arg(long)]
    icebrew: Option<PathBuf>,
    /// Give each parser this many mutated inputs
    #[arg(long, default_value_t = 0)]
    mutations: usize,
}

fn main() -> anyhow::Result<()> {
    let Arguments { seed, schedules, one_in, kills, icebrew, mutations } = Arguments::parse();
    let mut failures = fuzz::run(seed, mutations)?;
    failures.extend(schedules::run(seed, schedules, one_in)?);
    if let Some(icebrew) = icebrew {
        on_own_runtime(kills::run(&icebrew, seed, kills))?;
    }
    failures.iter().for_each(|failure| eprintln!("{failure}"));
    anyhow::ensure!(failures.is_empty(), "{} failures", failures.len());
    Ok(())
}

/// One thread, so that operations come in nearly the same order each time. Tasks that are left end with it.
fn on_own_runtime<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().thread_stack_size(16 << 20).enable_all().build()?;
    let outcome = runtime.block_on(Box::pin(work));
    runtime.shutdown_timeout(std::time::Duration::from_secs(10));
    outcome
}
