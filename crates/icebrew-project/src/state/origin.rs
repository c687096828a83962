//! The raw files that a day was built from, kept to notice when some are lost.

use std::collections::BTreeMap;

use icebrew_core::{Fingerprint, Slot};
use icebrew_table::Table;
use serde::{Deserialize, Serialize};

use super::record::{read_record, replace_record};
use crate::{DayState, DayStatus, Result};

/// By file name, a count of rows that must not fall, or 0 where only the name matters.
pub(crate) type Amounts = BTreeMap<String, u64>;

/// Longer lists lie beside the ledger, and are read only when a day's files have changed.
const INLINE_FILES: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    Files(Amounts),
    List(Fingerprint),
}

impl Origin {
    pub(crate) async fn store(table: Table, files: Amounts) -> Result<Self> {
        if files.len() <= INLINE_FILES {
            return Ok(Self::Files(files));
        }
        let (list, storage) = (Fingerprint::of(&files), table.storage());
        let location = location(&table, list);
        replace_record(storage, &location, &files).await?;
        storage.sync_names([location.as_str()]).await?;
        Ok(Self::List(list))
    }

    pub(super) fn file(&self, table: &Table) -> Option<String> {
        if let Self::List(list) = self { Some(location(table, *list)) } else { None }
    }

    /// The files for which `now` gives no amount, or a smaller one.
    pub(crate) async fn lost(&self, table: &Table, now: impl Fn(&str) -> Option<u64>) -> Result<Vec<String>> {
        let files = match self {
            Self::Files(files) => files.clone(),
            Self::List(list) => read_record(table.storage(), &location(table, *list)).await?,
        };
        Ok(files
            .into_iter()
            .filter(|(name, amount)| now(name).is_none_or(|now| now < *amount))
            .map(|(name, _)| name)
            .collect())
    }
}

fn location(table: &Table, list: Fingerprint) -> String {
    format!("{}/files-{list}.json", super::Ledger::folder(table))
}

/// An empty `lost` stands for all of the day's files.
pub(crate) fn frozen_status(day: Slot, lost: &[String]) -> DayStatus {
    let what = match lost {
        [] => "its raw files are gone".to_owned(),
        [only] => format!("`{only}` is gone or has lost rows"),
        [first, others @ ..] => format!("`{first}` and {} more files are gone or have lost rows", others.len()),
    };
    DayStatus::new(day, DayState::Frozen, format!("{what}; --allow-loss rebuilds it from what is left"))
}
