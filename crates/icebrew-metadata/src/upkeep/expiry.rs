//! Forgetting old snapshots, and deleting the files that only they needed.

use crate::Alteration;
use itertools::Itertools;
use std::collections::HashSet;
use std::time::Duration;

use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, SnapshotRef, SnapshotRetention};
use serde::Serialize;

use super::Removal;
use crate::{Result, Table};

/// The property that lists the tagged snapshots which an erasure removed.
const ERASED: &str = "icebrew.erased-snapshots";
const DEFAULT_AGE_MS: i64 = 5 * 24 * 3_600_000;
/// Every commit rewrites the metadata file, which lists all snapshots.
const DEFAULT_MOST_SNAPSHOTS: usize = 100;
/// How long a running query can count on its files under the default rules.
const READER_GRACE_MS: i64 = 3_600_000;

/// Which snapshots to keep, beside those of tags and the newest of each branch.
///
/// With neither set, the table's `history.expire.*` properties decide. Without those, it keeps five days, and at
/// most 100 snapshots of a branch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub older_than: Option<Duration>,
    /// The newest snapshots of each branch that stay whatever their age. Alone, it keeps no others.
    pub keep: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Expiry {
    pub snapshots: Vec<i64>,
    /// Tags and branches that were given a lifetime, and have outlived it.
    pub refs: Vec<String>,
    #[serde(flatten)]
    pub removal: Removal,
}

impl Table {
    pub async fn expire(&self, retention: Retention, dry_run: bool) -> Result<Expiry> {
        let now = chrono::Utc::now().timestamp_millis();
        self.forget(|table| table.due_to_expire(retention, now), dry_run).await
    }

    /// Forgets these snapshots whatever their age, with the tags and branches that name them. Asking for a tagged one
    /// then fails, and says that it was erased. The current snapshot stays.
    pub async fn erase_snapshots(&self, ids: &HashSet<i64>, dry_run: bool) -> Result<Expiry> {
        let due = |table: &Table| {
            let goes = |id: &i64| ids.contains(id) && (dry_run || Some(*id) != table.metadata().current_snapshot_id());
            let refs = table.refs().iter().filter(|(name, to)| *name != MAIN_BRANCH && goes(&to.snapshot_id));
            let snapshots = table.metadata().snapshots().map(|snapshot| snapshot.snapshot_id()).filter(goes).collect();
            Ok(Expiry { snapshots, refs: refs.map(|(name, _)| name.clone()).collect(), ..Expiry::default() })
        };
        let tagged = due(self)?.refs.into_iter().map(|name| self.refs()[&name].snapshot_id.to_string()).collect_vec();
        if !tagged.is_empty() && !dry_run {
            let all = self.metadata().properties().get(ERASED).into_iter().chain(&tagged).join(",");
            self.alter(&[Alteration::SetProperties([(ERASED.to_owned(), all)].into())]).await?;
        }
        self.forget(due, dry_run).await
    }

    pub(crate) fn was_erased(&self, snapshot_id: i64) -> bool {
        self.metadata().properties().get(ERASED).is_some_and(|all| all.split(',').contains(&&*snapshot_id.to_string()))
    }

    async fn forget(&self, due: impl Fn(&Table) -> Result<Expiry> + Sync, dry_run: bool) -> Result<Expiry> {
        self.check_may_delete()?;
        let decide = |table: &Table| {
            let Expiry { snapshots, refs, .. } = due(table)?;
            let mut updates: Vec<_> =
                refs.into_iter().map(|ref_name| TableUpdate::RemoveSnapshotRef { ref_name }).collect();
            for &snapshot_id in &snapshots {
                if table.metadata().statistics_for_snapshot(snapshot_id).is_some() {
                    updates.push(TableUpdate::RemoveStatistics { snapshot_id });
                }
                if table.metadata().partition_statistics_for_snapshot(snapshot_id).is_some() {
                    updates.push(TableUpdate::RemovePartitionStatistics { snapshot_id });
                }
            }
            updates.extend((!snapshots.is_empty()).then_some(TableUpdate::RemoveSnapshots { snapshot_ids: snapshots }));
            Ok(updates)
        };
        // Files go only after the commit, so a crash leaves orphans and never a broken table.
        let before = if dry_run { self.clone() } else { self.update(decide).await?.0 };
        let expiry = due(&before)?;
        if expiry.snapshots.is_empty() {
            return Ok(expiry);
        }
        let ids: HashSet<_> = expiry.snapshots.iter().collect();
        let (gone, kept): (Vec<_>, Vec<_>) =
            before.snapshots().into_iter().partition(|snapshot| ids.contains(&snapshot.snapshot_id()));
        let (mut dead, live) = (before.manifests_in(&gone).await?, before.manifests_in(&kept).await?);
        dead.retain(|path, _| !live.contains_key(path));
        let (mut files, needed) = (before.files_under(&gone, dead).await?, before.files_under(&kept, live).await?);
        files.retain(|file, _| !needed.contains_key(file));
        Ok(Expiry { removal: before.remove(before.own_among(files).await?, dry_run).await?, ..expiry })
    }

    /// The snapshots that [`Table::expire`] would forget now.
    pub fn expirable(&self, retention: Retention) -> Result<Vec<i64>> {
        Ok(self.due_to_expire(retention, chrono::Utc::now().timestamp_millis())?.snapshots)
    }

    fn due_to_expire(&self, retention: Retention, now: i64) -> Result<Expiry> {
        let asked_age = retention.older_than.map(|age| i64::try_from(age.as_millis()).unwrap_or(i64::MAX));
        let age = asked_age.or(retention.keep.map(|_| 0)).or(self.property("history.expire.max-snapshot-age-ms")?);
        let least = retention.keep.or(self.property("history.expire.min-snapshots-to-keep")?).unwrap_or(1);
        let ref_age: Option<i64> = self.property("history.expire.max-ref-age-ms")?;
        let is_younger =
            |snapshot: &SnapshotRef, age: i64| age > 0 && now.saturating_sub(snapshot.timestamp_ms()) < age;

        let (mut expiry, mut kept, mut on_branch) = (Expiry::default(), HashSet::new(), HashSet::new());
        for (name, reference) in self.refs() {
            let Some(head) = self.metadata().snapshot_by_id(reference.snapshot_id) else { continue };
            let (SnapshotRetention::Branch { max_ref_age_ms, .. } | SnapshotRetention::Tag { max_ref_age_ms }) =
                reference.retention;
            if name != MAIN_BRANCH && max_ref_age_ms.or(ref_age).is_some_and(|age| !is_younger(head, age)) {
                expiry.refs.push(name.clone());
                continue;
            }
            // The way back to the values that it carries must stay whole.
            let carrier = self.carrier(Some(head)).unwrap_or(head);
            let way = self.ancestors(Some(head)).take_while(|snapshot| snapshot.snapshot_id() != carrier.snapshot_id());
            kept.extend(way.chain([carrier]).map(|snapshot| snapshot.snapshot_id()));
            let SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, .. } = reference.retention
            else {
                continue;
            };
            let (age, least) =
                (max_snapshot_age_ms.or(age), min_snapshots_to_keep.map_or(least, |least| least as usize));
            for (position, snapshot) in self.ancestors(Some(head)).enumerate() {
                on_branch.insert(snapshot.snapshot_id());
                let is_recent = is_younger(snapshot, age.unwrap_or(DEFAULT_AGE_MS));
                if position < least || is_recent && (age.is_some() || position < DEFAULT_MOST_SNAPSHOTS) {
                    kept.insert(snapshot.snapshot_id());
                }
                // The snapshot before a removal holds every file that a query from before then may still open.
                if age.is_none() && is_younger(snapshot, READER_GRACE_MS) && removes_files(snapshot) {
                    kept.extend(snapshot.parent_snapshot_id());
                }
            }
        }
        let mut snapshots = self.snapshots();
        snapshots.sort_by_key(|snapshot| (snapshot.timestamp_ms(), snapshot.sequence_number()));
        let is_kept = |snapshot: &SnapshotRef| {
            let id = snapshot.snapshot_id();
            kept.contains(&id) || !on_branch.contains(&id) && is_younger(snapshot, age.unwrap_or(DEFAULT_AGE_MS))
        };
        expiry.snapshots =
            snapshots.iter().filter(|snapshot| !is_kept(snapshot)).map(|snapshot| snapshot.snapshot_id()).collect();
        Ok(expiry)
    }
}

fn removes_files(snapshot: &SnapshotRef) -> bool {
    ["deleted-data-files", "removed-delete-files"]
        .iter()
        .any(|key| snapshot.summary().additional_properties.contains_key(*key))
}
