//! Training sets: each label row with the feature values that were known at its time.

mod index;
mod lookup;
mod manifest;
mod remote;
mod search;
mod values;

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::prelude::DataFrame;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use icebrew_core::Span;
use icebrew_table::{AsOf, Engine, StoredFile, bytes_in, stream_in_order};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;
use tokio::sync::mpsc::Sender;

use self::index::KeyTypes;
pub(crate) use self::index::LabelIndex;
pub(crate) use self::lookup::Lookup;
pub(crate) use self::manifest::TAG_PREFIX;
pub use self::manifest::{LabelSource, Labels, Manifest, PinnedSet};
pub(crate) use self::remote::JoinTask;
use self::search::{Found, Search};
use crate::store::instants;
use crate::{FeatureError, FeatureStore, Result, field, in_parallel, invalid};

#[derive(Clone, Debug, Default)]
pub struct JoinSpec {
    /// The label column that holds each row's time.
    pub time: String,
    pub sets: Vec<SetChoice>,
    /// The label column for `KEY` or `SET.KEY`, where the names differ.
    pub keys: IndexMap<String, String>,
    /// Takes only values from before a label's time, and none from that very instant.
    pub strict: bool,
    /// Reads the sets as they were stored then.
    pub as_of: Option<AsOf>,
    /// In place of each set's own.
    pub ttl: Option<Span>,
    /// Names each feature `SET__FEATURE`.
    pub prefixes: bool,
}

/// Written `SET` for all of its features, or `SET:a,b`.
#[derive(Clone, Debug)]
pub struct SetChoice {
    pub name: String,
    pub features: Vec<String>,
}

impl FromStr for SetChoice {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, features) = text.split_once(':').unwrap_or((text, ""));
        Ok(Self {
            name: name.to_owned(),
            features: features.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect(),
        })
    }
}

/// How well one set served the labels. An age is the time from a value's timestamp to its label's.
#[derive(Clone, Debug, Default, Serialize)]
pub struct MatchReport {
    pub set: String,
    pub labels: u64,
    pub matched: u64,
    /// The labels whose newest value was older than the `ttl`.
    pub expired: u64,
    pub match_rate: Option<f64>,
    pub mean_age_seconds: Option<f64>,
    pub max_age_seconds: Option<f64>,
    #[serde(skip)]
    ages: i128,
    #[serde(skip)]
    oldest: i64,
}

impl MatchReport {
    fn count_match(&mut self, age: i64) {
        (self.matched, self.ages, self.oldest) = (self.matched + 1, self.ages + i128::from(age), self.oldest.max(age));
    }

    fn add(&mut self, other: &Self) {
        (self.labels, self.matched, self.expired) =
            (self.labels + other.labels, self.matched + other.matched, self.expired + other.expired);
        (self.ages, self.oldest) = (self.ages + other.ages, self.oldest.max(other.oldest));
        self.match_rate = (self.labels > 0).then(|| self.matched as f64 / self.labels as f64);
        self.mean_age_seconds = (self.matched > 0).then(|| self.ages as f64 / self.matched as f64 / 1e6);
        self.max_age_seconds = (self.matched > 0).then(|| self.oldest as f64 / 1e6);
    }
}

/// A join that is planned, and runs as its rows are read.
pub struct TrainingSet {
    /// [`FeatureStore::pin`] keeps it usable for good.
    pub manifest: Manifest,
    labels: DataFrame,
    schema: SchemaRef,
    /// Each with the label columns of its key.
    lookups: Vec<(Arc<Lookup>, KeyTypes)>,
    reports: Arc<Mutex<Vec<MatchReport>>>,
}

impl FeatureStore {
    pub async fn join(&self, labels: Labels, spec: &JoinSpec) -> Result<TrainingSet> {
        let (labels, source) = self.open_labels(labels).await?;
        self.prepare(self.plan(spec, labels.schema().as_arrow(), source).await?, labels).await
    }

    /// The same rows as when `manifest` was made, or with other `labels`, their rows from the same snapshots.
    pub async fn join_again(&self, manifest: &Manifest, labels: Option<Labels>) -> Result<TrainingSet> {
        let (rows, labels) = match labels {
            Some(labels) => self.open_labels(labels).await?,
            None => self.reopen_labels(manifest.labels.as_ref()).await?,
        };
        self.prepare(Manifest { labels, ..manifest.clone() }, rows).await
    }

    async fn prepare(&self, manifest: Manifest, labels: DataFrame) -> Result<TrainingSet> {
        let (given, mut lookups) = (labels.schema().as_arrow(), Vec::new());
        let mut fields =
            given.fields().iter().map(|field| (Field::clone(field), "the labels".to_owned())).collect_vec();
        for pinned in &manifest.sets {
            let set = self.set(&pinned.name).await?.as_of(&AsOf::Snapshot(pinned.snapshot_id))?;
            let (columns, wait) = (
                pinned.columns.values().cloned().collect(),
                pinned.delay.map_or(0, Span::micros) + i64::from(manifest.strict),
            );
            let lookup = Lookup::new(self.engine(), set, columns, wait, pinned.ttl.map(Span::micros));
            let mut key = lookup.search.key_types()?;
            for (name, data_type) in &mut key {
                let column = field(given, pinned.key.get(name).unwrap_or(name))?;
                // 12.0 would be sought as "12.0".
                if column.data_type().is_floating() && !data_type.is_numeric() {
                    return invalid(format!(
                        "the labels' `{}` holds floats, and the key `{name}` of `{}` is {data_type}",
                        column.name(),
                        pinned.name
                    ));
                }
                name.clone_from(column.name());
            }
            let stored = lookup.search.stream(&[], &lookup.search.terms.columns)?.schema();
            let outputs = pinned
                .columns
                .keys()
                .zip(stored.fields())
                .map(|(name, field)| Field::new(name, field.data_type().clone(), true));
            fields.extend(outputs.map(|field| (field, format!("`{}`", pinned.name))));
            lookups.push((Arc::new(lookup), key));
        }
        let mut owners = HashMap::new();
        for (field, owner) in &fields {
            if let Some(other) = owners.insert(field.name().to_lowercase(), owner) {
                let ways = "pass --prefix to name features SET__FEATURE, or choose features with --use SET:a,b";
                return invalid(format!("{other} and {owner} both have a column `{}`; {ways}", field.name()));
            }
        }
        let schema = Arc::new(Schema::new(fields.into_iter().map(|(field, _)| field).collect_vec()));
        let reports =
            manifest.sets.iter().map(|set| MatchReport { set: set.name.clone(), ..MatchReport::default() }).collect();
        Ok(TrainingSet { manifest, labels, schema, lookups, reports: Arc::new(Mutex::new(reports)) })
    }
}

impl TrainingSet {
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// One row per label, in the labels' order: their columns, then the features.
    pub fn rows(&self) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(Arc::clone(&self.schema), 2);
        let (manifest, labels, schema) = (self.manifest.clone(), self.labels.clone(), Arc::clone(&self.schema));
        let (join, out) = (
            Self { manifest, labels, schema, lookups: self.lookups.clone(), reports: Arc::clone(&self.reports) },
            stream.tx(),
        );
        stream.spawn(async move { join.run(out).await.map_err(|error| DataFusionError::External(error.into())) });
        stream.build()
    }

    /// It is complete once the rows have been read.
    pub fn reports(&self) -> Vec<MatchReport> {
        self.reports.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    async fn run(self, out: Sender<datafusion::error::Result<RecordBatch>>) -> Result<()> {
        let (engine, mut bytes_per_label) = (&self.lookups[0].0.search.engine, 0);
        for (lookup, _) in &self.lookups {
            bytes_per_label += lookup.bytes_per_label().await?;
        }
        let mut reports = self
            .reports()
            .into_iter()
            .map(|report| MatchReport { set: report.set, ..MatchReport::default() })
            .collect_vec();
        let at_once = engine.queries_at_once(1).await?;
        let most_bytes =
            (chunk_bytes(engine) / at_once).min(engine.remote().map_or(usize::MAX, |_| remote::CHUNK_BYTES));
        let chunks = stream::try_unfold(stream_in_order(self.labels.clone()).await?, move |mut labels| async move {
            Ok::<_, FeatureError>(
                next_chunk(most_bytes, &mut labels, bytes_per_label).await?.map(|chunk| (chunk, labels)),
            )
        });
        let mut rows = 0;
        let join = |chunk: Vec<RecordBatch>| {
            let rows_before = rows;
            rows += chunk.iter().map(RecordBatch::num_rows).sum::<usize>();
            self.join_chunk(engine, chunk, rows_before)
        };
        let mut joined = chunks.map_ok(join).try_buffered(at_once).boxed();
        while let Some((mut batches, own)) = joined.try_next().await? {
            reports.iter_mut().zip(&own).for_each(|(report, own)| report.add(own));
            self.reports.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&reports);
            while let Some(batch) = batches.try_next().await? {
                if out.send(Ok(batch)).await.is_err() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The joined rows, and each set's report.
    async fn join_chunk(
        &self,
        engine: &Engine,
        chunk: Vec<RecordBatch>,
        rows_before: usize,
    ) -> Result<(BoxStream<'static, Result<RecordBatch>>, Vec<MatchReport>)> {
        let (time, zone) = (&self.manifest.time, self.manifest.timezone);
        let times = instants(time, &joined_column(&chunk, time)?, zone, rows_before)?;
        if let Some(remote) = engine.remote() {
            let (rows, reports) = self.join_on(remote, chunk, times).await?;
            return Ok((stream::iter(rows).map(Ok).boxed(), reports));
        }
        let mut searches = Vec::new();
        for (lookup, key) in &self.lookups {
            searches.push((Arc::clone(&lookup.search), key.clone(), lookup.files_for(&times).await?));
        }
        let (found, mut next) = (Arc::new(find_all(&searches, &chunk, &times).await?), 0);
        let job = |labels: RecordBatch| {
            let (found, schema, first) = (Arc::clone(&found), Arc::clone(&self.schema), next);
            next += labels.num_rows();
            async move {
                let features: Vec<_> =
                    found.iter().map(|found| found.columns(first, labels.num_rows())).flatten_ok().try_collect()?;
                Ok(RecordBatch::try_new(schema, [labels.columns(), &features].concat())?)
            }
        };
        let batches = in_parallel(chunk.into_iter().map(job).collect(), 4 * engine.settings().cores);
        Ok((batches, found.iter().map(|found| found.report.clone()).collect()))
    }
}

/// Each search comes with the label columns of its key, and its files. Those with the same key share an index.
async fn find_all(
    searches: &[(Arc<Search>, KeyTypes, Vec<StoredFile>)],
    chunk: &[RecordBatch],
    times: &TimestampMicrosecondArray,
) -> Result<Vec<Found>> {
    let (mut found, mut indexes) = (Vec::new(), HashMap::new());
    for (search, key, files) in searches {
        if !indexes.contains_key(key) {
            let columns: Vec<_> = key.iter().map(|(name, _)| joined_column(chunk, name)).try_collect()?;
            indexes.insert(key, LabelIndex::new(key.clone(), &columns, times, search.engine.settings().cores).await?);
        }
        found.push(search.find(&indexes[key], files).await?);
    }
    Ok(found)
}

/// The memory for some labels and what is looked up for them. One array holds 2 GiB of text.
pub(crate) fn chunk_bytes(engine: &Engine) -> usize {
    (engine.settings().memory_limit / 2).min(2 << 30)
}

/// As many rows as fit in `most` bytes.
pub(crate) async fn next_chunk(
    most: usize,
    rows: &mut SendableRecordBatchStream,
    bytes_per_row: usize,
) -> Result<Option<Vec<RecordBatch>>> {
    let (mut chunk, mut bytes) = (Vec::new(), 0);
    while bytes < most {
        let Some(batch) = rows.try_next().await? else { break };
        bytes += bytes_in(&batch) + batch.num_rows() * bytes_per_row;
        chunk.push(batch);
    }
    Ok((!chunk.is_empty()).then_some(chunk))
}

pub(crate) fn joined_column(chunk: &[RecordBatch], name: &str) -> Result<ArrayRef> {
    let name = field(chunk[0].schema_ref(), name)?.name().as_str();
    Ok(arrow::compute::concat(&chunk.iter().map(|batch| batch[name].as_ref()).collect_vec())?)
}
