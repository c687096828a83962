//! Online reads against the bare Redis round trip for the same bytes. It needs `redis-server`.

use std::hint::black_box;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use icebrew::Warehouse;
use icebrew::features::{
    FeatureSetSpec, FeatureStore, OnlineKey, OnlineReader, OnlineStatus, RedisSettings, RedisStore,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const KEYS: u64 = 500_000;
const READS: u64 = 5000;

type Fallible = Result<(), Box<dyn std::error::Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Fallible {
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    let mut server = Command::new("redis-server")
        .args(["--bind", "127.0.0.1", "--save", "", "--port", &port])
        .stdout(Stdio::null())
        .spawn()?;
    let raced = race(format!("redis://127.0.0.1:{port}")).await;
    server.kill().and_then(|()| server.wait())?;
    raced
}

async fn race(url: String) -> Fallible {
    let folder = tempfile::tempdir()?;
    let warehouse = Warehouse::local(folder.path(), Default::default())?;
    let features: String = (1..=8).map(|n| format!(", value / {n}.5 AS f{n}")).collect();
    let (rows, store) = (
        warehouse.sql(&format!("SELECT value AS id {features} FROM range({KEYS})")).await?,
        FeatureStore::new(warehouse),
    );
    store.write("race_v1", rows, &FeatureSetSpec { key: vec!["id".into()], ..Default::default() }, Some(0)).await?;
    let online =
        Arc::new(RedisStore::connect(&RedisSettings { url: url.as_str().into(), ..Default::default() }).await?);
    store.push("race_v1", &*online, true).await?;
    let reader = OnlineReader::open(online, "race_v1").await?;
    let mut bare = redis::Client::open(url)?.get_multiplexed_async_connection().await?;

    for count in [1, 100] {
        let (mut theirs, mut ours) = (Vec::new(), Vec::new());
        for read in 0..READS {
            // Each side reads keys of its own, so that neither warms the server's cache for the other.
            let ids = |side: u64| (0..count).map(move |key| ((2 * read + side) * count + key) * 7919 % KEYS);
            let started = Instant::now();
            let mut command = redis::cmd("HMGET");
            ids(0).fold(command.arg("icebrew:{race_v1:0}"), |command, id| command.arg(id));
            assert!(
                black_box(command.query_async::<Vec<Option<Vec<u8>>>>(&mut bare).await?).iter().all(Option::is_some)
            );
            theirs.push(started.elapsed());
            let started = Instant::now();
            let keys: Vec<_> = ids(1).map(|id| OnlineKey::new([id])).collect();
            assert!(black_box(reader.get(&keys).await?).iter().all(|row| row.status == OnlineStatus::Found));
            ours.push(started.elapsed());
        }
        let [theirs, ours] = [theirs, ours].map(median);
        println!(
            "| {count} keys | bare {theirs:.1?} | icebrew {ours:.1?} | {:.2}x the time |",
            ours.div_duration_f64(theirs)
        );
    }
    Ok(())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
