//! Forgetting old snapshots, and deleting the files that only they needed.

use std::collections::HashSet;
use std::time::Duration;

use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, SnapshotRef, SnapshotRetention};
use serde::Serialize;

use super::Removal;
use crate::{Result, Table};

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
        self.check_may_delete()?;
        let now = chrono::Utc::now().timestamp_millis();
        let decide = |table: &Table| {
            let Expiry { snapshots, refs, .. } = table.due_to_expire(retention, now)?;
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
        let expiry = before.due_to_expire(retention, now)?;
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
