use std::collections::BTreeMap;

use icebrew_features::{LabelSource, Manifest, PinnedSet};
use icebrew_table::Table;
use serde::{Deserialize, Serialize};

use super::{Ledger, read_record_or_default, update_record};
use crate::Result;

/// The training sets that a feature set is part of, for lineage: each by the name of its labels, with the features
/// that it last took. It lies beside the table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TrainingSets(pub(crate) BTreeMap<String, Vec<String>>);

impl TrainingSets {
    pub(crate) fn location(table: &Table) -> String {
        format!("{}/training-sets.json", Ledger::folder(table))
    }

    pub(crate) async fn of(table: &Table) -> Result<Self> {
        read_record_or_default(table.storage(), &Self::location(table)).await
    }

    pub(crate) async fn add(table: &Table, manifest: &Manifest, set: &PinnedSet) -> Result<()> {
        let name = match &manifest.labels {
            Some(LabelSource::File { file, .. }) => file.file_name().unwrap_or_default().display().to_string(),
            Some(LabelSource::Table { table, .. }) => table.to_string(),
            None => "data frame".to_owned(),
        };
        let features: Vec<_> = set.columns.values().cloned().collect();
        if table.check_writable().is_err() || Self::of(table).await?.0.get(&name) == Some(&features) {
            return Ok(());
        }
        let add = |sets: &mut Self| drop(sets.0.insert(name.clone(), features.clone()));
        update_record(table.storage(), &Self::location(table), add).await
    }
}
