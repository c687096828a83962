//! Each job with each fault at each of its operations, and the promises checked after it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use icebrew::project::{DayState, ProjectError, Silent};
use icebrew::{Day, RunOptions};
use itertools::Itertools;
use rand::prelude::*;
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::faults::{FAULTS, Fault, Faults};
use crate::on_own_runtime;
use crate::online::Values;
use crate::reader::{Row, Tables, compare, read_all};
use crate::shop::{BAD_PRICE, FIRST_DAY, Job, Shop, events};

/// Schedules spend much of their time in pauses between attempts.
const AT_ONCE: usize = 6;
const LONGEST: Duration = Duration::from_secs(180);

/// What readers see.
struct Seen {
    tables: Tables,
    online: Values,
}

/// A job, from the state before it, as it goes with no fault.
struct Scenario {
    job: Job,
    start: Shop,
    before: Seen,
    after: Seen,
    /// The days that a run would then build.
    stale: Vec<String>,
    operations: usize,
}

/// Returns the failures.
pub(crate) fn run(first_seed: u64, least: usize, one_in: usize) -> Result<Vec<String>> {
    let (mut tried, mut failures) = (0, Vec::new());
    for seed in first_seed.. {
        if tried >= least {
            break;
        }
        let (mut random, kafka) = (StdRng::seed_from_u64(seed), MockCluster::new(1)?);
        kafka.create_topic("events", 2, 1)?;
        let scenarios = on_own_runtime(scenarios(&mut random, &kafka.bootstrap_servers()))
            .with_context(|| format!("seed {seed}"))?;
        let all = scenarios.iter().flat_map(|it| itertools::iproduct!([it], FAULTS, 0..it.operations));
        let chosen = all.filter(|_| random.random_range(0..one_in) == 0).collect_vec();
        let next = AtomicUsize::new(0);
        let work = || {
            let outcomes = std::iter::from_fn(|| chosen.get(next.fetch_add(1, Ordering::Relaxed))).map(
                |&(scenario, fault, at)| {
                    let outcome =
                        on_own_runtime(async { tokio::time::timeout(LONGEST, scenario.try_with(fault, at)).await? });
                    outcome
                        .err()
                        .map(|error| format!("seed {seed}, {:?}, {fault:?} at operation {at}: {error:#}", scenario.job))
                },
            );
            outcomes.flatten().collect_vec()
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..AT_ONCE)
                .map(|_| std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, work))
                .try_collect()?;
            failures.extend(
                threads.into_iter().flat_map(|thread| thread.join().unwrap_or(vec![format!("seed {seed}: a panic")])),
            );
            anyhow::Ok(())
        })?;
        tried += chosen.len();
        let sizes = scenarios.iter().map(|it| format!("{:?} {}", it.job, it.operations)).join(", ");
        println!("{tried} schedules, {} failures. Operations of seed {seed}: {sizes}", failures.len());
    }
    Ok(failures)
}

async fn scenarios(random: &mut StdRng, brokers: &str) -> Result<Vec<Scenario>> {
    let (shop, mut files) = (Shop::new(brokers)?, BTreeMap::new());
    let mut arrive = async |day: i32, file: &'static str, price| {
        let lines = events(random, FIRST_DAY + day, price);
        shop.arrive(FIRST_DAY + day, file, &lines).await.map(|()| files.insert((FIRST_DAY + day, file), lines))
    };
    for day in 0..2 {
        arrive(day, "b", None).await?;
    }
    for job in [Job::Run, Job::Push] {
        shop.work(job, &Arc::default()).await?;
    }
    for (day, file, price) in [(0, "a", None), (2, "b", None), (3, "b", Some(BAD_PRICE))] {
        arrive(day, file, price).await?;
    }
    let producer: BaseProducer = ClientConfig::new().set("bootstrap.servers", brokers).create()?;
    for (number, line) in files.values().flatten().enumerate() {
        let record =
            BaseRecord::<(), _>::to("events").partition(number as i32 % 2).timestamp(1_767_614_400_000).payload(line);
        producer.send(record).map_err(|(error, _)| error)?;
    }
    producer.flush(LONGEST)?;

    let mut scenarios = Vec::new();
    for job in [Job::Stream, Job::Run, Job::Push, Job::Upkeep, Job::Retention, Job::Erase] {
        let (start, before, faults) = (shop.copy().await?, seen(&shop).await?, Arc::default());
        shop.work(job, &faults).await.with_context(|| format!("{job:?} with no fault"))?;
        let (after, stale) = (seen(&shop).await?, stale(&shop).await?);
        match job {
            Job::Run => check_against_the_files(&after.tables, &files)?,
            Job::Stream => {
                ensure!(after.tables["raw.app"].len() == files.values().flatten().count(), "messages are missing")
            }
            Job::Upkeep => compare(&after.tables, &before.tables)?,
            _ => ensure!(after.tables != before.tables || after.online != before.online, "{job:?} had nothing to do"),
        }
        scenarios.push(Scenario { job, start, before, after, stale, operations: faults.operations() });
    }
    Ok(scenarios)
}

async fn seen(shop: &Shop) -> Result<Seen> {
    let tables = read_all(&shop.warehouse(&Arc::default())?).await?;
    Ok(Seen { tables, online: shop.online.stored().values.clone() })
}

async fn stale(shop: &Shop) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let tables = shop.project(folder.path(), "", &Arc::default()).await?.status().await?;
    let days = tables.iter().flat_map(|table| table.days.iter().map(move |status| (&table.table, status)));
    Ok(days
        .filter(|(_, status)| status.state == DayState::Stale)
        .map(|(table, status)| format!("{table} {:?}", status.day))
        .collect())
}

/// Promises 1 and 3, by a model: every line is somewhere, and a day's features see only what had arrived.
fn check_against_the_files(tables: &Tables, files: &BTreeMap<(Day, &str), Vec<String>>) -> Result<()> {
    let (mut events, mut spend, mut malformed) = (BTreeMap::new(), BTreeMap::<_, i64>::new(), 0);
    for ((arrival, _), line) in files.iter().flat_map(|(file, lines)| lines.iter().map(move |line| (file, line))) {
        let Ok(event) = serde_json::from_str::<serde_json::Value>(line) else {
            malformed += 1;
            continue;
        };
        let day: Day = event["at"].as_str().context("no time")?[..10].parse()?;
        events.entry((day, event["id"].as_i64())).or_insert((*arrival, event));
    }
    events.retain(|_, (arrival, _)| *arrival < FIRST_DAY + 3);
    for (&(day, _), (arrival, event)) in &events {
        for seen_on in (*arrival).through((day + 1).min(FIRST_DAY + 2)) {
            *spend.entry([seen_on.to_string(), event["user"].as_str().context("no user")?.to_owned()]).or_default() +=
                event["price"].as_i64().context("no price")?;
        }
    }
    let stored = tables["features.spend_v1"]
        .iter()
        .map(|row| ([&row["day"], &row["user"]].map(String::clone), row["spend_2d"].parse().unwrap_or(-1)));
    ensure!(stored.collect::<BTreeMap<_, _>>() == spend, "the features are not those of the model");
    ensure!(
        (tables["actions.buy_v1"].len(), tables["rejects.web"].len()) == (events.len(), malformed),
        "lines are unaccounted for"
    );
    Ok(())
}

impl Scenario {
    async fn try_with(&self, fault: Fault, at: usize) -> Result<()> {
        let (shop, faults) = (self.start.copy().await?, Arc::new(Faults::at(fault, at)));
        let others = async {
            tokio::select! {
                () = faults.has_crashed.notified() => return,
                () = faults.has_stalled.notified() => {}
            }
            // Its failure would be told to its own user.
            let _ = shop.work(if at.is_multiple_of(2) { self.job } else { Job::Upkeep }, &Arc::default()).await;
            faults.may_go_on.notify_one();
            std::future::pending().await
        };
        let has_succeeded = tokio::select! {
            outcome = Box::pin(shop.work(self.job, &faults)) => outcome.is_ok(),
            () = Box::pin(others) => false,
        };
        self.check_whole(&seen(&shop).await?).context("after the fault")?;
        if !has_succeeded {
            shop.work(self.job, &Arc::default()).await.context("doing it again")?;
        }
        let (now, when) =
            (seen(&shop).await?, if has_succeeded { "though it succeeded" } else { "after doing it again" });
        compare(&now.tables, &self.after.tables).context(when)?;
        ensure!(now.online == self.after.online, "the online values differ {when}");
        let stale = stale(&shop).await?;
        ensure!(stale == self.stale, "{stale:?} are stale {when}, and not {:?}", self.stale);
        check_a_changed_definition_is_refused(&shop).await
    }

    /// Promises 5 and 6: another engine reads each day as it was or as it will be, and none that fails its checks.
    fn check_whole(&self, now: &Seen) -> Result<()> {
        // Messages land in batches, and a held-back day is settled against whichever earlier days could be read.
        let is_built = |name: &&String| !name.starts_with("raw.") && !name.starts_with("held_");
        for name in now.tables.keys().chain(self.before.tables.keys()).filter(is_built) {
            let by_day = |seen: &Seen| {
                let day = |row: &Row| row.get("day").or(row.get("arrival_day")).cloned();
                seen.tables.get(name).into_iter().flatten().cloned().into_group_map_by(day)
            };
            let [now, before, after] = [now, &self.before, &self.after].map(by_day);
            if let Some(day) = now
                .keys()
                .chain(before.keys())
                .find(|day| now.get(day) != before.get(day) && now.get(day) != after.get(day))
            {
                bail!("{day:?} of `{name}` is neither old nor new: {:?}", now.get(day));
            }
        }
        ensure!(now.online == self.before.online || now.online == self.after.online, "the online values are a mixture");
        Ok(())
    }
}

async fn check_a_changed_definition_is_refused(shop: &Shop) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let changed = shop.project(folder.path(), "actions.buy_v1.where = \"price > 1\"", &Arc::default()).await?;
    let outcome = changed.run(&RunOptions { dry_run: true, ..RunOptions::default() }, Arc::new(Silent)).await;
    ensure!(matches!(outcome, Err(ProjectError::DefinitionChanged(_))), "a changed definition was not refused");
    Ok(())
}
