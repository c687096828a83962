//! Where the lines of each arrival day went. The records lie beside the source's rejects.

use std::collections::BTreeMap;

use icebrew_actions::{ActionCounts, LineCounts};
use icebrew_core::{Fingerprint, Slot};
use icebrew_table::Table;
use serde::{Deserialize, Serialize};

use super::{Ledger, read_record_or_default, update_record};
use crate::Result;

pub(crate) const LINES_FOLDER: &str = "lines";

/// What parsing one arrival day found, or an undated source whole.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LineRecord {
    /// The token of the raw files, as ledgers have it.
    pub(crate) input: Fingerprint,
    pub(crate) lines: LineCounts,
    pub(crate) event_types: BTreeMap<String, u64>,
    /// By action: its definition then, and its counts.
    pub(crate) actions: BTreeMap<String, (Fingerprint, ActionCounts)>,
}

impl LineRecord {
    /// It has no lines if the day was never parsed.
    pub(crate) async fn of(rejects: &Table, day: Option<Slot>) -> Result<Self> {
        read_record_or_default(rejects.storage(), &location(rejects, day)).await
    }

    /// Keeps the counts of other actions, if they are of the same files.
    pub(crate) async fn store(self, rejects: &Table, day: Option<Slot>) -> Result<()> {
        update_record(rejects.storage(), &location(rejects, day), |stored: &mut Self| {
            let earlier = std::mem::replace(stored, self.clone());
            for (action, counts) in earlier.actions.into_iter().filter(|_| earlier.input == self.input) {
                stored.actions.entry(action).or_insert(counts);
            }
        })
        .await
    }
}

fn location(rejects: &Table, day: Option<Slot>) -> String {
    format!(
        "{}/{LINES_FOLDER}/{}.json",
        Ledger::folder(rejects),
        day.map_or("all".to_owned(), |day| day.to_string().replace([':', '/'], "-"))
    )
}
