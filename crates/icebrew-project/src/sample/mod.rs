//! An example project: a homeware shop with made-up events.

mod events;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use icebrew_core::{Day, Zone};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use self::events::Shop;
use crate::file::MAIN_FILE;
use crate::{ProjectError, Result, file_error};

const FILES_PER_DAY: usize = 4;
const LIVE_EVENTS_PER_HOUR: i64 = 40;
/// Definitions that are off until they are copied.
const MORE: [(&str, &str); 5] = [
    ("backend.conf", include_str!("more/backend.conf")),
    ("backend.sql", include_str!("more/backend.sql")),
    ("hourly.conf", include_str!("more/hourly.conf")),
    ("retention.conf", include_str!("more/retention.conf")),
    ("sessions.conf", include_str!("more/sessions.conf")),
];

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub events_per_day: u64,
    pub first_day: Day,
    pub days: u16,
    pub seed: u64,
    /// Whether about one line in a thousand is broken.
    pub bad_lines: bool,
}

impl Default for Sample {
    fn default() -> Self {
        Self { events_per_day: 5_000, first_day: Day::from_epoch_days(20_458), days: 7, seed: 1, bad_lines: true }
    }
}

impl Sample {
    /// Writes `icebrew.conf`, `more/` and events into `folder`. It overwrites nothing.
    pub fn write(&self, folder: &Path) -> Result<()> {
        if let Some(taken) =
            [MAIN_FILE, "raw", "live", "more"].map(|name| folder.join(name)).iter().find(|path| path.exists())
        {
            return Err(ProjectError::InvalidRequest(format!("`{}` exists; choose another folder", taken.display())));
        }
        let written = fs::create_dir_all(folder).and_then(|()| self.write_events(&folder.join("raw")));
        written
            .and_then(|()| self.write_more(folder))
            .and_then(|()| fs::write(folder.join(MAIN_FILE), include_str!("icebrew.conf")))
            .map_err(file_error("write", folder))
    }

    /// With the hourly events of the last day.
    fn write_more(&self, folder: &Path) -> io::Result<()> {
        let (mut shop, day) = (Shop::new(!self.seed, 0), self.first_day + i32::from(self.days) - 1);
        let (live, more) = (folder.join(format!("live/{day}")), folder.join("more"));
        [&live, &more].iter().try_for_each(fs::create_dir_all)?;
        for hour in 0..24 {
            let start = Zone::UTC.start_of(day) / 1000 + hour * 3_600_000;
            let events = (0..LIVE_EVENTS_PER_HOUR)
                .map(|number| shop.event(start + number * 3_600_000 / LIVE_EVENTS_PER_HOUR) + "\n");
            fs::write(live.join(format!("{hour:02}.jsonl")), events.collect::<String>())?;
        }
        MORE.iter().try_for_each(|(name, text)| {
            fs::write(more.join(name), text.replace("FIRST_DAY", &self.first_day.to_string()))
        })
    }

    fn write_events(&self, raw: &Path) -> io::Result<()> {
        let mut shop = Shop::new(self.seed, self.events_per_day);
        let mut network = SmallRng::seed_from_u64(!self.seed);
        let mut delayed: BTreeMap<Day, Vec<String>> = BTreeMap::new();
        for day in (0..self.days).map(|number| self.first_day + number.into()) {
            let folder = raw.join(day.to_string());
            fs::create_dir_all(&folder)?;
            let create = |number| File::create(folder.join(format!("events-{number}.jsonl"))).map(BufWriter::new);
            let mut files = (0..FILES_PER_DAY).map(create).collect::<io::Result<Vec<_>>>()?;
            let mut overdue = delayed.remove(&day).unwrap_or_default();
            for number in 0..self.events_per_day {
                let millis = Zone::UTC.start_of(day) / 1000 + (number * 86_400_000 / self.events_per_day) as i64;
                let mut lines = vec![shop.event(millis)];
                match network.random_range(0..1000) {
                    0..12 => lines.push(lines[0].clone()),
                    12..18 => delayed.entry(day + 1).or_default().push(lines[0].clone()),
                    18..34 => delayed.entry(day + network.random_range(1..=2)).or_default().append(&mut lines),
                    34 if self.bad_lines && network.random() => {
                        lines.push(lines[0].replacen("\"sent_at\":", "\"sent_at\":\"\",\"clock\":", 1))
                    }
                    34 if self.bad_lines => lines.push(lines[0].chars().take(200).collect()),
                    _ => {}
                }
                let file = &mut files[network.random_range(0..FILES_PER_DAY)];
                lines.into_iter().chain(overdue.pop()).try_for_each(|line| writeln!(file, "{line}"))?;
            }
            files.iter_mut().try_for_each(Write::flush)?;
        }
        Ok(())
    }
}
