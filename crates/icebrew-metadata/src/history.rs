//! Earlier snapshots, and the tags and branches that name them.

use std::fmt;
use std::sync::Arc;

use chrono::DateTime;
use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, SnapshotRef, SnapshotReference, SnapshotRetention};
use icebrew_core::Suggestion;

use crate::table::Head;
use crate::{MetadataError, Result, Table};

/// A point in a table's history.
#[derive(Clone, Debug, PartialEq)]
pub enum AsOf {
    Snapshot(i64),
    /// A tag or a branch, or failing that a snapshot's id.
    Name(String),
    /// What was current at this many milliseconds after the epoch.
    Time(i64),
}

impl AsOf {
    pub fn at_micros(instant: i64) -> Self {
        Self::Time(instant.div_euclid(1000))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefKind {
    Tag,
    Branch,
}

impl RefKind {
    pub fn of(reference: &SnapshotReference) -> Self {
        if reference.is_branch() { Self::Branch } else { Self::Tag }
    }
}

impl fmt::Display for RefKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Tag { "tag" } else { "branch" })
    }
}

/// A tag or branch to make.
#[derive(Clone, Debug)]
pub struct NewRef {
    pub name: String,
    pub kind: RefKind,
    /// `None` is the current snapshot.
    pub at: Option<AsOf>,
    /// Whether it may move one that exists.
    pub replace: bool,
    /// Expiry drops it once its snapshot is older than this.
    pub max_age_ms: Option<i64>,
}

impl NewRef {
    /// A tag of the current snapshot, kept for good.
    pub fn tag(name: impl Into<String>) -> Self {
        Self { name: name.into(), kind: RefKind::Tag, at: None, replace: false, max_age_ms: None }
    }
}

impl Table {
    /// The table at a point in its history. Commits to a branch move that branch; all else is read-only.
    pub fn as_of(&self, point: &AsOf) -> Result<Table> {
        let mut table = self.clone();
        table.head = match point {
            AsOf::Name(name)
                if name == MAIN_BRANCH || self.refs().get(name).is_some_and(SnapshotReference::is_branch) =>
            {
                Head::Branch(name.clone())
            }
            _ => Head::Snapshot(Arc::clone(self.resolve(point)?)),
        };
        Ok(table)
    }

    fn resolve(&self, point: &AsOf) -> Result<&SnapshotRef> {
        let missing = |what: String| MetadataError::NotInHistory { table: self.name().clone(), what };
        let id = match point {
            AsOf::Snapshot(id) => *id,
            AsOf::Name(name) => {
                let id = self.refs().get(name).map(|reference| reference.snapshot_id).or(name.parse().ok());
                let nearest = || Suggestion::nearest(name, self.refs().keys());
                id.ok_or_else(|| missing(format!("tag or branch `{name}`{}", nearest())))?
            }
            AsOf::Time(time) => {
                let log = self.metadata().history();
                let shown = |time| DateTime::from_timestamp_millis(time).unwrap_or_default();
                let oldest = log.first().map(|first| format!("; its history starts at {}", shown(first.timestamp_ms)));
                let entry = log.iter().rfind(|entry| entry.timestamp_ms <= *time);
                entry
                    .ok_or_else(|| missing(format!("snapshot as of {}{}", shown(*time), oldest.unwrap_or_default())))?
                    .snapshot_id
            }
        };
        let why = if self.was_erased(id) { "it held a person who was erased since" } else { "it may have expired" };
        self.metadata().snapshot_by_id(id).ok_or_else(|| missing(format!("snapshot {id}; {why}")))
    }

    /// Makes an earlier snapshot current. Later ones stay until they expire, so this too can be undone.
    /// The columns stay as they are now.
    pub async fn rollback(&self, to: &AsOf) -> Result<Table> {
        let id = self.resolve(to)?.snapshot_id();
        let updated = self.update(|table| {
            table.resolve(&AsOf::Snapshot(id))?;
            // The caller has not seen the commit that this would undo.
            if table.metadata().current_snapshot_id() != self.metadata().current_snapshot_id() {
                return Err(MetadataError::Conflict { table: self.name().clone(), what: "the rows" });
            }
            let retention = table.refs().get(MAIN_BRANCH).map(|main| main.retention.clone());
            let reference =
                SnapshotReference::new(id, retention.unwrap_or(SnapshotRetention::branch(None, None, None)));
            Ok(vec![TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.to_owned(), reference }])
        });
        Ok(updated.await?.1)
    }

    pub async fn create_ref(&self, new: &NewRef) -> Result<Table> {
        let NewRef { name, kind, at, replace, max_age_ms: max_ref_age_ms } = new.clone();
        let snapshot = at.map_or(Ok(self.snapshot()), |at| self.resolve(&at).map(Some))?;
        let id =
            snapshot.ok_or_else(|| self.refused(format!("it has no snapshot yet for a {kind} to name")))?.snapshot_id();
        let updated = self.update(|table| {
            table.resolve(&AsOf::Snapshot(id))?;
            let known = table.refs().get(&name).map(RefKind::of);
            if let Some(known) = known.filter(|&known| !replace || known != kind || name == MAIN_BRANCH) {
                return Err(table.refused(format!("it already has a {known} `{name}`")));
            }
            let retention = match kind {
                RefKind::Tag => SnapshotRetention::Tag { max_ref_age_ms },
                RefKind::Branch => SnapshotRetention::branch(None, None, max_ref_age_ms),
            };
            Ok(vec![TableUpdate::SetSnapshotRef {
                ref_name: name.clone(),
                reference: SnapshotReference::new(id, retention),
            }])
        });
        Ok(updated.await?.1)
    }

    /// Its snapshots can then expire.
    pub async fn drop_ref(&self, kind: RefKind, name: &str) -> Result<Table> {
        let updated = self.update(|table| match table.refs().get(name).map(RefKind::of) {
            _ if name == MAIN_BRANCH => Err(table.refused("the branch `main` cannot be dropped")),
            Some(known) if known == kind => Ok(vec![TableUpdate::RemoveSnapshotRef { ref_name: name.to_owned() }]),
            _ => Err(MetadataError::NotInHistory { table: table.name().clone(), what: format!("{kind} `{name}`") }),
        });
        Ok(updated.await?.1)
    }
}
