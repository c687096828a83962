//! A small project, its machines, and the jobs that they do.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use icebrew::catalog::SqliteCatalog;
use icebrew::io::Storage;
use icebrew::metadata::Retention;
use icebrew::project::{DayState, Silent};
use icebrew::stream::{Stream, StreamOptions};
use icebrew::table::{Compaction, Engine, Settings, Warehouse};
use icebrew::{Day, Project, RunOptions, Zone};
use opendal::Operator;
use rand::prelude::*;
use serde_json::json;
use tempfile::TempDir;

use crate::faults::Faults;
use crate::online::Online;
use crate::store::Faulty;

const BUCKET: &str = "lake://shop";
pub(crate) const FIRST_DAY: Day = Day::from_epoch_days(20_458);
/// No day with this price passes its check.
pub(crate) const BAD_PRICE: i64 = 999;
pub(crate) const ERASED_USER: &str = "u1";

const PROJECT: &str = r#"
    sources.web { path = "lake://shop/events/{{ ds }}/*", max_rejected = 1 }
    parsers {
      id_v1 { path = id, type = long }, at_v1 { path = at, type = timestamp }
      user_v1 { path = user, type = string }, price_v1 { path = price, type = long }
    }
    actions.buy_v1 { source = web, time = at, dedup.key = [id], columns { id = id_v1, at = at_v1, user = user_v1, price = price_v1 } }
    features.spend_v1 { key = [user], from = actions.buy_v1, aggregate.spend { op = sum, column = price, windows = [2d] } }
    checks.prices { table = actions.buy_v1, constraints = [{ metric = maximum, column = price, max = 100 }] }
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Job {
    Stream,
    Run,
    Push,
    /// It leaves the rows as they are.
    Upkeep,
    Retention,
    Erase,
}

/// All that outlives a process.
pub(crate) struct Shop {
    store: Operator,
    folder: TempDir,
    pub(crate) online: Online,
    brokers: String,
}

/// Events with few ids and users, up to a day late, and a line that is cut off.
pub(crate) fn events(random: &mut StdRng, day: Day, price: Option<i64>) -> Vec<String> {
    let mut event = |id: i64, price: Option<i64>| {
        let (at, user) =
            (format!("{} 12:00", day - random.random_range(0..2)), format!("u{}", random.random_range(0..3)));
        json!({ "id": id, "at": at, "user": user, "price": price.unwrap_or(random.random_range(1..100)) }).to_string()
    };
    let mut lines: Vec<_> = (0..6).map(|number| event(number % 4, None)).collect();
    lines.extend([event(100 + i64::from(day.epoch_days()), price), event(0, None).replace('}', "")]);
    lines
}

impl Shop {
    pub(crate) fn new(brokers: &str) -> Result<Self> {
        let (store, folder) = (Operator::new(opendal::services::Memory::default())?, tempfile::tempdir()?);
        Ok(Self { store, folder, online: Online::default(), brokers: brokers.to_owned() })
    }

    pub(crate) async fn copy(&self) -> Result<Self> {
        let copy =
            Self { online: Online(Arc::new(Mutex::new(self.online.stored().clone()))), ..Self::new(&self.brokers)? };
        for entry in self.store.list_with("").recursive(true).await?.iter().filter(|entry| entry.metadata().is_file()) {
            copy.store.write(entry.path(), self.store.read(entry.path()).await?).await?;
        }
        for entry in std::fs::read_dir(self.folder.path())? {
            let entry = entry?;
            std::fs::copy(entry.path(), copy.folder.path().join(entry.file_name()))?;
        }
        Ok(copy)
    }

    pub(crate) async fn arrive(&self, day: Day, file: &str, lines: &[String]) -> Result<()> {
        Ok(self.store.write(&format!("events/{day}/{file}"), lines.join("\n")).await.map(drop)?)
    }

    pub(crate) fn warehouse(&self, faults: &Arc<Faults>) -> Result<Warehouse> {
        let storage = Storage::new()?;
        storage.mount(BUCKET, self.store.clone().layer(Faulty((), Arc::clone(faults))))?;
        let catalog = SqliteCatalog::new(&self.folder.path().join("catalog.db"), "icebrew", storage.clone());
        let engine = Engine::new(storage, Settings { zone: Zone::UTC, memory_limit: 256 << 20, cores: 1 })?;
        Ok(Warehouse::new(engine, Arc::new(Faulty(catalog, Arc::clone(faults))), format!("{BUCKET}/warehouse")))
    }

    /// `folder` is the machine's own, so machines share no lock.
    pub(crate) async fn project(&self, folder: &Path, more: &str, faults: &Arc<Faults>) -> Result<Project> {
        let topic =
            format!(r#"sources.app.kafka {{ brokers = "{}", topic = events, batch_interval = 1s }}"#, self.brokers);
        std::fs::write(folder.join("icebrew.conf"), [PROJECT, &topic, more].join("\n"))?;
        Ok(Project::open(folder).await?.with_warehouse(self.warehouse(faults)?))
    }

    /// On a machine of its own. An error is any failure that the user would be told of.
    pub(crate) async fn work(&self, job: Job, faults: &Arc<Faults>) -> Result<()> {
        let days = Zone::UTC.today().epoch_days() - (FIRST_DAY + 1).epoch_days();
        let keep = format!("actions.buy_v1.keep = {days}d, features.spend_v1.keep = {days}d");
        let folder = tempfile::tempdir()?;
        let project = self.project(folder.path(), if job == Job::Retention { &keep } else { "" }, faults).await?;
        match job {
            Job::Stream => {
                let stream = Stream::new(&project, "app", StreamOptions { until_idle: true, allow_loss: false })?;
                stream.run(&Silent, std::future::pending()).await?;
            }
            Job::Run => {
                let report = project.run(&RunOptions::default(), Arc::new(Silent)).await?;
                for status in report.tables.iter().flat_map(|table| &table.days) {
                    let is_meant =
                        status.reason.as_ref().is_some_and(|reason| reason.contains(&format!("is {BAD_PRICE}")));
                    ensure!(status.state != DayState::HeldBack || is_meant, "{status:?}");
                }
                for rows in report.tables.iter().filter_map(|table| table.accounting) {
                    let fates = rows.written + rows.withheld + rows.filtered + rows.rejected + rows.erased;
                    assert!(rows.rows == fates + rows.duplicates, "the rows do not add up: {rows:?}");
                }
            }
            Job::Push => drop(
                project.features().push("spend_v1", &Faulty(self.online.clone(), Arc::clone(faults)), false).await?,
            ),
            Job::Upkeep => {
                for name in project.warehouse().tables().await? {
                    let table = project.warehouse().table(&name).await?;
                    project
                        .warehouse()
                        .engine()
                        .compact(&table, &Compaction { all: true, ..Compaction::default() })
                        .await?;
                    table
                        .reload()
                        .await?
                        .expire(Retention { older_than: Some(Duration::ZERO), keep: Some(1) }, false)
                        .await?;
                }
            }
            Job::Retention => {
                let tables = project.maintain(&[], false, &Silent).await?;
                ensure!(tables.iter().all(|table| table.error.is_none()), "{tables:?}");
            }
            Job::Erase => {
                let erasure = project.erase(&[("user".to_owned(), ERASED_USER.to_owned())], false, &Silent).await?;
                ensure!(erasure.failures.is_empty(), "{:?}", erasure.failures);
            }
        }
        Ok(())
    }
}
