//! Times the crate's API on the sample shop: `cargo bench -p icebrew-benches`. `cargo xtask bench` races other engines.

use std::path::Path;
use std::sync::Arc;

use criterion::{BatchSize, BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use icebrew::project::{CheckOptions, Sample, Silent};
use icebrew::{Project, RunOptions};
use tokio::runtime::Runtime;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DAYS: u16 = 3;

async fn run(folder: &Path, target: &str, rebuild: bool) {
    let options = RunOptions { targets: vec![target.to_owned()], rebuild, ..RunOptions::default() };
    let project = Project::open(folder).await.expect("the sample opens");
    assert!(project.run(&options, Arc::new(Silent)).await.expect("the sample runs").succeeded());
}

fn sample_shop(criterion: &mut Criterion) {
    let runtime = Runtime::new().expect("a runtime starts");
    let mut group = criterion.benchmark_group("shop");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for events_per_day in [10_000, 100_000] {
        let folder = tempfile::tempdir().expect("a temporary folder can be made");
        let (folder, events) = (folder.path(), events_per_day * u64::from(DAYS));
        Sample { events_per_day, days: DAYS, bad_lines: false, ..Sample::default() }
            .write(folder)
            .expect("the sample is written");
        group.throughput(Throughput::Elements(events));

        group.bench_function(BenchmarkId::new("actions", events), |bencher| {
            let forget = || drop(std::fs::remove_dir_all(folder.join("warehouse")));
            bencher.iter_batched(forget, |()| runtime.block_on(run(folder, "actions", false)), BatchSize::PerIteration);
        });
        runtime.block_on(run(folder, "actions", false));
        group.bench_function(BenchmarkId::new("nothing to do", events), |bencher| {
            bencher.iter(|| runtime.block_on(run(folder, "actions", false)));
        });
        group.bench_function(BenchmarkId::new("features", events), |bencher| {
            bencher.iter(|| runtime.block_on(run(folder, "features", true)));
        });
        let project = runtime.block_on(Project::open(folder)).expect("the sample opens");
        group.bench_function(BenchmarkId::new("checks", events), |bencher| {
            bencher.iter(|| {
                runtime
                    .block_on(project.check(&CheckOptions { rescan: true, ..CheckOptions::default() }))
                    .expect("the checks run")
            });
        });
        group.bench_function(BenchmarkId::new("query", events), |bencher| {
            let query =
                "SELECT country, count(DISTINCT device), avg(price) FROM actions.list_viewed_v1 GROUP BY country";
            bencher.iter(|| {
                runtime
                    .block_on(async { project.sql(query).await.expect("it plans").collect().await.expect("it runs") })
            });
        });
    }
}

criterion_group!(benches, sample_shop);
criterion_main!(benches);
