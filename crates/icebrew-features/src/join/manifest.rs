//! What a training set was made of: enough to make the same rows again.

use std::path::PathBuf;

use arrow::datatypes::Schema;
use datafusion::prelude::DataFrame;
use icebrew_core::{Span, Suggestion, Zone};
use icebrew_metadata::NewRef;
use icebrew_table::{AsOf, Table, TableName};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{JoinSpec, SetChoice};
use crate::{FeatureError, FeatureStore, Result, field, invalid, set_table, unusable};

const FORMAT: u32 = 1;
/// A pinned snapshot's tag is this and its id.
pub(crate) const TAG_PREFIX: &str = "training-";

#[derive(Clone, Debug)]
pub enum Labels {
    File(PathBuf),
    Table(TableName),
    /// A manifest cannot name these, so the caller must bring them again.
    Rows(Box<DataFrame>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum LabelSource {
    File { file: PathBuf, blake3: String },
    Table { table: TableName, snapshot_id: i64 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub labels: Option<LabelSource>,
    pub time: String,
    /// Of label times that have no offset.
    pub timezone: Zone,
    pub strict: bool,
    pub sets: Vec<PinnedSet>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PinnedSet {
    pub name: String,
    pub snapshot_id: i64,
    /// The label column of each key column.
    pub key: IndexMap<String, String>,
    /// The feature of each output column.
    pub columns: IndexMap<String, String>,
    pub ttl: Option<Span>,
    pub delay: Option<Span>,
    /// Of a computed set, as that snapshot was built. It is for people, and a join does not read it.
    pub definition: Option<serde_json::Value>,
}

impl Manifest {
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let not_one = |error| FeatureError::Unusable(format!("it is not the manifest of a training set: {error}"));
        let document: serde_json::Value = serde_json::from_slice(json).map_err(not_one)?;
        match document["format"].as_u64().filter(|&format| format != u64::from(FORMAT)) {
            Some(format) => unusable(format!("it has format {format}, from a newer icebrew; upgrade this one")),
            None => serde_json::from_value(document).map_err(not_one),
        }
    }
}

impl FeatureStore {
    pub(super) async fn open_labels(&self, labels: Labels) -> Result<(DataFrame, Option<LabelSource>)> {
        match labels {
            Labels::Rows(rows) => Ok((*rows, None)),
            Labels::Table(name) => self.open_table(self.warehouse.table(&name).await?),
            Labels::File(file) => {
                let content = self.engine().storage().on_disk(&file.to_string_lossy()).await?;
                let (path, name) = (file.clone(), file.display());
                let hash = tokio::task::spawn_blocking(move || hashed(path, content));
                let rows = self.engine().read_local_file(&file).await?;
                Ok((rows, Some(hash.await?.or_else(|error| unusable(format!("could not read `{name}`: {error}")))?)))
            }
        }
    }

    fn open_table(&self, table: Table) -> Result<(DataFrame, Option<LabelSource>)> {
        let source = table
            .snapshot()
            .map(|snapshot| LabelSource::Table { table: table.name().clone(), snapshot_id: snapshot.snapshot_id() });
        Ok((self.engine().read(&table)?, source))
    }

    /// The very labels that a manifest names.
    pub(super) async fn reopen_labels(&self, source: Option<&LabelSource>) -> Result<(DataFrame, Option<LabelSource>)> {
        match source {
            Some(LabelSource::Table { table, snapshot_id }) => {
                self.open_table(self.warehouse.table(table).await?.as_of(&AsOf::Snapshot(*snapshot_id))?)
            }
            Some(LabelSource::File { file, .. }) => match self.open_labels(Labels::File(file.clone())).await? {
                same if same.1.as_ref() == source => Ok(same),
                _ => unusable(format!(
                    "`{}` has changed since the manifest was made; name it to use it as it is now",
                    file.display()
                )),
            },
            None => invalid("the manifest names no labels, so give them"),
        }
    }

    pub(super) async fn plan(
        &self,
        spec: &JoinSpec,
        columns: &Schema,
        labels: Option<LabelSource>,
    ) -> Result<Manifest> {
        let mut sets = Vec::new();
        for choice in &spec.sets {
            sets.push(self.plan_set(spec, choice, columns).await?);
        }
        let key_names = sets.iter().flat_map(|set| {
            set.key.keys().flat_map(|key| [key.to_lowercase(), format!("{}.{key}", set.name).to_lowercase()])
        });
        let key_names = key_names.collect_vec();
        if let Some(unused) = spec.keys.keys().find(|key| !key_names.contains(&key.to_lowercase())) {
            return invalid(format!("no chosen set has the key `{unused}`{}", Suggestion::nearest(unused, key_names)));
        } else if sets.is_empty() {
            return invalid("a join needs one or more feature sets");
        }
        let time = field(columns, &spec.time)?.name().clone();
        Ok(Manifest { format: FORMAT, labels, time, timezone: self.engine().zone(), strict: spec.strict, sets })
    }

    async fn plan_set(&self, spec: &JoinSpec, choice: &SetChoice, labels: &Schema) -> Result<PinnedSet> {
        let set = self.set(&choice.name).await?;
        let set = set.as_of(spec.as_of.as_ref().unwrap_or(&AsOf::Snapshot(set.snapshot_id())))?;
        let (name, mut key, mut columns) = (set.name(), IndexMap::new(), IndexMap::new());
        for own in &set.key {
            let mapped = |wanted: &str| {
                spec.keys.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|(_, column)| column)
            };
            let column = field(labels, mapped(&format!("{name}.{own}")).or(mapped(own)).unwrap_or(own));
            let unmatched =
                |error| invalid(format!("the labels lack the key of `{name}`, which --key {own}=COLUMN maps: {error}"));
            key.insert(own.clone(), column.or_else(unmatched)?.name().clone());
        }
        let all = set.features().map(|field| field.name.clone()).collect_vec();
        for wanted in if choice.features.is_empty() { &all } else { &choice.features } {
            let Some(feature) = all.iter().find(|feature| feature.eq_ignore_ascii_case(wanted)) else {
                return invalid(format!("`{name}` has no feature `{wanted}`{}", Suggestion::nearest(wanted, &all)));
            };
            columns.insert(if spec.prefixes { format!("{name}__{feature}") } else { feature.clone() }, feature.clone());
        }
        let (ttl, snapshot_id) = (spec.ttl.or(set.ttl), set.snapshot_id());
        Ok(PinnedSet { name: name.to_owned(), snapshot_id, key, columns, ttl, delay: set.delay, definition: None })
    }

    /// Tags the snapshots that a manifest names, so that they never expire.
    pub async fn pin(&self, manifest: &Manifest) -> Result<()> {
        let mut snapshots: Vec<_> =
            manifest.sets.iter().map(|set| set_table(&set.name).map(|table| (table, set.snapshot_id))).try_collect()?;
        if let Some(LabelSource::Table { table, snapshot_id }) = &manifest.labels {
            snapshots.push((table.clone(), *snapshot_id));
        }
        for (name, id) in snapshots {
            let (table, tag) = (self.warehouse.table(&name).await?, format!("{TAG_PREFIX}{id}"));
            // Nothing here expires the snapshots of a read-only table.
            if !table.refs().contains_key(&tag) && table.check_writable().is_ok() {
                table.create_ref(&NewRef { at: Some(AsOf::Snapshot(id)), replace: true, ..NewRef::tag(tag) }).await?;
            }
        }
        Ok(())
    }
}

fn hashed(file: PathBuf, content: std::fs::File) -> std::io::Result<LabelSource> {
    let blake3 = blake3::Hasher::new().update_reader(content)?.finalize().to_string();
    let file = if icebrew_io::is_url(&file.to_string_lossy()) { file } else { std::path::absolute(file)? };
    Ok(LabelSource::File { file, blake3 })
}
