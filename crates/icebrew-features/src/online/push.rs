//! Makes the online store agree with a set's table, and tells whether it does.
//!
//! A key's online value is what a join would find for it now, so both go through the same lookup.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::TimestampMicrosecondArray;
use datafusion::logical_expr::Expr;
use futures::{StreamExt, TryStreamExt, stream};
use icebrew_table::{AsOf, ContentToken, LiveFile, StoredFile, column};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::encoding::{LAYOUT_KEY, Layout};
use super::{Change, OnlineStore, Push};
use crate::join::{LabelIndex, Lookup, chunk_bytes, joined_column, next_chunk};
use crate::{FeatureError, FeatureSet, FeatureStore, Result, TIMESTAMP};

const KEYS_PER_WRITE: usize = 2000;
const WRITES_AT_ONCE: usize = 4;
const EXAMPLES: usize = 5;

#[derive(Clone, Debug, Default, Serialize)]
pub struct PushReport {
    pub set: String,
    /// Whether it replaced all of the set's values, and not only the changed ones.
    pub full: bool,
    pub written: u64,
    /// Not counted in a full push.
    pub deleted: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Verification {
    pub set: String,
    /// Those that have a value offline.
    pub keys: u64,
    pub missing: u64,
    pub different: u64,
    /// Keys that are online only.
    pub extra: u64,
    /// Some of the missing and different keys.
    pub examples: Vec<String>,
}

impl Verification {
    pub fn agrees(&self) -> bool {
        self.missing + self.different + self.extra == 0
    }
}

/// What a push left in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct State {
    layout: u32,
    snapshot_id: i64,
    /// Rows with a later timestamp were not due yet.
    pushed_at: i64,
    /// Of the files that were due.
    content: ContentToken,
}

/// A set's values at one time.
struct View {
    lookup: Arc<Lookup>,
    layout: Layout,
    time: i64,
    files: Vec<LiveFile>,
}

impl View {
    async fn new(store: &FeatureStore, set: FeatureSet, time: i64) -> Result<Self> {
        let columns =
            [TIMESTAMP.to_owned()].into_iter().chain(set.features().map(|field| field.name.clone())).collect();
        let (layout, files) = (Layout::of(&set), set.files_for(time, time).await?);
        // Readers apply the `ttl`, so that they can tell an expired value from none.
        Ok(Self { lookup: Arc::new(Lookup::new(store.engine(), set, columns, 0, None)), layout, time, files })
    }

    async fn now(store: &FeatureStore, name: &str) -> Result<Self> {
        Self::new(store, store.set(name).await?, chrono::Utc::now().timestamp_micros()).await
    }

    fn set(&self) -> &FeatureSet {
        &self.lookup.set
    }

    fn state(&self) -> State {
        State {
            layout: self.layout.id,
            snapshot_id: self.set().snapshot_id(),
            pushed_at: self.time,
            content: self.files.iter().map(LiveFile::token).sum(),
        }
    }

    fn has_newly_due_rows(&self, file: &LiveFile, since: i64) -> bool {
        self.set().may_hold(file, since.min(self.time) + 1, since.max(self.time))
    }

    fn is_at(&self, state: &State) -> bool {
        let own = self.state();
        (own.layout, own.content) == (state.layout, state.content)
            && !self.files.iter().any(|file| self.has_newly_due_rows(file, state.pushed_at))
    }

    /// The files of either view that may hold a key whose value differs.
    fn differing_files(&self, before: &Self) -> Result<Vec<StoredFile>> {
        let marks = |view: &Self| {
            view.files.iter().map(|file| (file.entry.path().to_owned(), file.token())).collect::<HashSet<_>>()
        };
        let shared = &marks(self) & &marks(before);
        let differs = |file: &&LiveFile| {
            !shared.contains(&(file.entry.path().to_owned(), file.token()))
                || self.has_newly_due_rows(file, before.time)
        };
        Ok(StoredFile::all(&self.set().table, self.files.iter().chain(&before.files).filter(differs))?)
    }

    /// Hands `take` the keys of `files` with their values, a few at a time. With `before`, only those that differ from it.
    async fn for_values<F: Future<Output = Result<T>>, T>(
        &self,
        files: Vec<StoredFile>,
        before: Option<&Self>,
        take: impl Fn(Vec<Change>) -> F,
    ) -> Result<Vec<T>> {
        let (engine, set, mut taken) = (&self.lookup.search.engine, &self.lookup.set, Vec::new());
        let key = || set.key.iter().map(|name| column(name));
        let rows = engine.read_files(set.table.schema(), files)?.select(key().collect_vec())?;
        let mut keys = key()
            .map(Expr::is_not_null)
            .try_fold(rows, |rows, has_key| rows.filter(has_key))?
            .distinct()?
            .execute_stream()
            .await?;
        let bytes_per_key = 2 * self.lookup.bytes_per_label().await?;
        while let Some(chunk) = next_chunk(chunk_bytes(engine), &mut keys, bytes_per_key).await? {
            let key: Vec<_> = set.key.iter().map(|name| joined_column(&chunk, name)).try_collect()?;
            let (count, mut found) = (key[0].len(), Vec::new());
            for view in [Some(self), before].into_iter().flatten() {
                let times = TimestampMicrosecondArray::from_value(view.time, count);
                let index =
                    LabelIndex::new(view.lookup.search.key_types()?, &key, &times, engine.settings().cores).await?;
                found.push(view.lookup.search.find(&index, &view.lookup.files_for(&times).await?).await?);
            }
            let changes = |first: usize| {
                let length = KEYS_PER_WRITE.min(count - first);
                let key = key.iter().map(|values| values.slice(first, length)).collect_vec();
                let mut changes = self.layout.encode(&key, &found[0].columns(first, length)?)?;
                let mut olds = found
                    .get(1)
                    .map(|old| self.layout.encode(&key, &old.columns(first, length)?))
                    .transpose()?
                    .into_iter()
                    .flatten();
                changes.retain(|(_, value)| *value != olds.next().and_then(|(_, old)| old));
                Ok(changes)
            };
            let mut pieces = stream::iter((0..count).step_by(KEYS_PER_WRITE))
                .map(changes)
                .map_ok(&take)
                .try_buffer_unordered(WRITES_AT_ONCE);
            while let Some(piece) = pieces.try_next().await? {
                taken.push(piece);
            }
        }
        Ok(taken)
    }
}

impl FeatureStore {
    /// Gives each key its newest value online. It sends only what has changed since the last push that finished, unless
    /// it is told to be `full`. It is safe to repeat, to kill, and to run twice at once.
    pub async fn push(&self, name: &str, online: &dyn OnlineStore, full: bool) -> Result<PushReport> {
        const ATTEMPTS: usize = 5;
        const LONGEST_WAIT: Duration = Duration::from_secs(60);
        let mut outcome = self.push_once(name, online, full).await;
        for _ in 1..ATTEMPTS {
            let (Err(FeatureError::Overtaken(set)), started) = (&outcome, Instant::now()) else { break };
            // The other push brings the same values or newer ones.
            while online.state(set).await?.is_none() && started.elapsed() < LONGEST_WAIT {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            outcome = self.push_once(name, online, false).await;
        }
        outcome
    }

    async fn push_once(&self, name: &str, online: &dyn OnlineStore, full: bool) -> Result<PushReport> {
        let parsed = |state: Option<Vec<u8>>| serde_json::from_slice::<State>(&state?).ok().filter(|_| !full);
        let view = View::now(self, name).await?;
        let set = view.set().name().to_owned();
        if parsed(online.state(&set).await?).is_some_and(|state| view.is_at(&state)) {
            return Ok(PushReport { set, ..PushReport::default() });
        }
        let mut push = Push { set: set.clone(), token: uuid::Uuid::new_v4().to_string(), replaces_all: true };
        let state = parsed(online.begin(&push).await?);
        let (view, mut before) = (View::now(self, name).await?, None);
        if let Some(state) = state.filter(|state| state.layout == view.layout.id)
            && let Ok(old) = view.set().as_of(&AsOf::Snapshot(state.snapshot_id))
            // A computed set's new day changes every value, and readers should get them all at once.
            && old.built_by(state.pushed_at) == view.set().built_by(view.time)
        {
            before = Some(View::new(self, old, state.pushed_at).await?);
        }
        push.replaces_all = before.is_none();
        let files = before.as_ref().map_or_else(
            || Ok(StoredFile::all(&view.set().table, &view.files)?),
            |before| view.differing_files(before),
        )?;
        let write = async |changes: Vec<Change>| {
            let (all, written) =
                (changes.len() as u64, changes.iter().filter(|(_, value)| value.is_some()).count() as u64);
            online.write(&push, changes).await.map(|()| (written, all - written))
        };
        let counts = view.for_values(files, before.as_ref(), write).await?;
        online
            .write(&push, vec![(LAYOUT_KEY.to_vec(), Some(serde_json::json!(view.layout).to_string().into()))])
            .await?;
        online.finish(&push, serde_json::json!(view.state()).to_string().as_bytes()).await?;
        let (written, deleted) = counts.into_iter().fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
        Ok(PushReport { set, full: push.replaces_all, written, deleted })
    }

    /// Compares every key's online value with the table's.
    pub async fn verify(&self, name: &str, online: &dyn OnlineStore) -> Result<Verification> {
        let view = View::now(self, name).await?;
        let set = view.set().name();
        let compare = async |expected: Vec<Change>| {
            let found = online.get(set, &expected.iter().map(|(key, _)| &key[..]).collect_vec()).await?;
            let wrong = expected.iter().zip(&found).filter(|((_, expected), found)| expected != *found);
            let examples = wrong
                .clone()
                .take(EXAMPLES)
                .map(|((key, _), _)| String::from_utf8_lossy(key).into_owned())
                .collect_vec();
            Ok((expected.len(), found.iter().filter(|found| found.is_none()).count(), wrong.count(), examples))
        };
        let mut result = Verification { set: set.to_owned(), ..Verification::default() };
        for (keys, missing, wrong, examples) in
            view.for_values(StoredFile::all(&view.set().table, &view.files)?, None, compare).await?
        {
            result.keys += keys as u64;
            result.missing += missing as u64;
            result.different += (wrong - missing) as u64;
            result.examples.extend(examples.into_iter().take(EXAMPLES - result.examples.len()));
        }
        let layouts = online.get(set, &[LAYOUT_KEY]).await?.into_iter().flatten().count() as u64;
        result.extra = online.count(set).await?.saturating_sub(layouts + result.keys - result.missing);
        Ok(result)
    }
}
