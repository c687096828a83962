//! The arrival day or interval of each file, from its path.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use futures::{StreamExt, stream};
use icebrew_core::{Day, Every, Slot, fill_template};
use icebrew_io::{Glob, resolve};
use icebrew_table::Engine;
use itertools::Itertools;

use super::{Listing, RawFile};
use crate::{Result, SourceSpec, invalid};

const LOOKUPS_AT_ONCE: usize = 32;
const ANY_DAY: &str = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]";
const ANY_NUMBER: &str = "{[0-9],[0-9][0-9]}";

impl SourceSpec {
    pub(super) async fn list_files(&self, engine: &Engine, folder: &Path, path: &str) -> Result<Listing> {
        let (storage, zone) = (engine.storage(), engine.zone());
        let on = |day: Option<Day>| day.map(|day| day.to_string()).unwrap_or_default();
        let any_time = |day: &str| filled(path, day, [ANY_NUMBER; 2]);
        let (base, mut days) = (Glob::new(folder, &any_time(ANY_DAY))?.base().len(), BTreeMap::<_, Vec<_>>::new());
        let days_in = |file: &RawFile| match file.location() {
            Some(location) if self.is_dated() => days_in(&location[base..]).map(Some).collect(),
            _ => BTreeSet::from([None]),
        };
        let mut unclear = BTreeSet::new();
        for file in RawFile::find(storage, folder, &any_time(ANY_DAY)).await? {
            match days_in(&file).into_iter().exactly_one() {
                Ok(day) => days.entry(day).or_default().push(file),
                Err(days) => unclear.extend(days),
            }
        }
        // Where a path holds several dates, the day's own pattern decides.
        for day in unclear {
            days.insert(day, RawFile::find(storage, folder, &any_time(&on(day))).await?);
        }

        let patterns = [self.spellings(folder, path, 0)?, self.spellings(folder, path, 1)?];
        let (mut listing, mut markers) = (Listing::default(), BTreeSet::new());
        for (day, file) in days.into_iter().flat_map(|(day, files)| files.into_iter().map(move |file| (day, file))) {
            let [hour, minute] = [spelled_in(&file, &patterns[0])?, spelled_in(&file, &patterns[1])?];
            let minutes = hour.parse().unwrap_or(0) * 60 + minute.parse().unwrap_or(0);
            let slot = day.map(|day| self.every.first_in(Every::MINUTE.first_in(day) + minutes));
            // A skipped hour would end when the one before does.
            let slot = std::iter::successors(slot, |&slot| Some(slot + 1))
                .find(|&slot| self.every.is_daily() || !zone.skips(slot));
            let marker = |ready| resolve(folder, &filled(&(marker_folder(path) + ready), &on(day), [&hour, &minute]));
            let marker = self.ready.as_deref().map(marker);
            if marker.is_none() || file.location() != marker.as_deref() {
                listing.files.entry(slot).or_default().push(file);
            }
            markers.extend(marker.map(|marker| (slot, marker)));
        }
        let lookups = markers.into_iter().map(|(slot, marker)| async move { (slot, storage.exists(&marker).await) });
        for (slot, is_ready) in stream::iter(lookups.collect_vec()).buffered(LOOKUPS_AT_ONCE).collect::<Vec<_>>().await
        {
            listing.waiting.extend((!is_ready?).then_some(slot));
        }
        Ok(listing)
    }

    /// Each way to write an hour (`part` 0) or a minute (1), with the pattern of the files that have it.
    fn spellings(&self, folder: &Path, path: &str, part: usize) -> Result<Vec<(String, Glob)>> {
        let (name, count) = [("hour", 24), ("minute", 60)][part];
        let numbers = (0..count).filter(|_| self.path_has(name));
        // Spark writes `hour=5`, and most others `05`.
        let texts = numbers.flat_map(|number| [format!("{number:02}"), number.to_string()]).dedup();
        let pattern = |text: String| {
            let mut time = [ANY_NUMBER; 2];
            time[part] = &text;
            let glob = Glob::new(folder, &filled(path, ANY_DAY, time))?;
            Ok((text, glob))
        };
        texts.map(pattern).collect()
    }
}

fn filled(template: &str, day: &str, [hour, minute]: [&str; 2]) -> String {
    fill_template(template, &[("ds", day), ("hour", hour), ("minute", minute)])
}

/// Which of `spellings` the file's path has. Two digits win over one, which `{{ hour }}*` would match too.
fn spelled_in(file: &RawFile, spellings: &[(String, Glob)]) -> Result<String> {
    let matching = spellings.iter().filter(|(_, glob)| glob.is_match(file.location().unwrap_or_default()));
    match &matching.map(|(text, _)| text).max_set_by_key(|text| text.len())[..] {
        [] if spellings.is_empty() => Ok(String::new()),
        [text] => Ok(text.to_string()),
        _ => invalid(format!("the `path` does not tell at what time `{}` arrived", file.name)),
    }
}

/// Every date written in `path`.
pub(crate) fn days_in(path: &str) -> impl Iterator<Item = Day> {
    let dates = (0..path.len()).filter_map(|start| path.get(start..start + "YYYY-MM-DD".len()));
    dates
        .filter(|date| date.as_bytes()[4] == b'-')
        .filter_map(|date| date.parse().ok().filter(|day: &Day| day.to_string() == date))
}

/// The folders of a template up to its first wildcard or its file name.
fn marker_folder(template: &str) -> String {
    let is_fixed = |part: &&str| !Slot::from(Day::MIN).fill(part).contains(['*', '?', '[', '{']);
    let is_folder = |part: &&str| part.ends_with('/') || !part.contains('.');
    let folder: String = template.split_inclusive('/').take_while(is_fixed).take_while(is_folder).collect();
    if folder.is_empty() || folder.ends_with('/') { folder } else { folder + "/" }
}
