//! The first stage of a build: raw files to rows. Each line is parsed once for all actions, on every core.

mod builder;
mod chunk;
mod compile;
mod compute;
mod counts;
mod erasure;
mod event_types;
mod extract;
mod finish;
mod preview;
mod rejects;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;

use icebrew_core::{Slot, Span};
use icebrew_table::{Engine, FileDescription, WriteTarget};
use serde::{Deserialize, Serialize};

pub(crate) use self::compile::CompiledAction;
pub use self::counts::{ActionCounts, FileCounts, LineCounts};
pub use self::erasure::{ERASED_REASON, Identifier, LineProbe};
pub use self::event_types::{near_misses, type_path};
pub use self::preview::{Glance, Preview};
pub use self::rejects::{Reject, rejects_layout, rejects_partitions};
use self::worker::Job;
use crate::{ActionDefinition, DayRows, RawFile, Registry, Result};

/// The column that follows an action's own in parsed rows: the file's number, then the line's.
pub(crate) const POSITION: &str = "_position";

/// Files to parse and the actions to parse them for, as plain data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ParseStage {
    /// In order of name, which breaks ties between duplicates.
    pub files: Vec<RawFile>,
    /// `None` in an undated source, where each event arrives on its own day.
    pub arrival_day: Option<Slot>,
    pub max_lateness: Span,
    pub actions: Vec<StagedAction>,
    /// People whose rows are left out, and whose rejects are blanked.
    pub erased: Vec<Identifier>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagedAction {
    pub name: String,
    pub definition: ActionDefinition,
    /// If false, the action gives no rows and only decides which lines count as matched.
    pub build: bool,
}

#[derive(Debug, Default)]
pub struct Parsed {
    /// By the action's position in the stage, and by arrival day.
    pub rows: BTreeMap<(usize, Slot), DayRows>,
    /// By the file's position in the stage.
    pub counts: Vec<FileCounts>,
    /// The values found at the path that the actions match on most, and how often.
    pub event_types: BTreeMap<String, u64>,
    pub rejects: Vec<FileDescription>,
}

impl ParseStage {
    /// Parses the files, and writes bad input to `rejects`. `progress` hears of each part of a file, in bytes.
    pub async fn run(
        self,
        engine: &Engine,
        registry: &Registry,
        rejects: &WriteTarget,
        progress: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<Parsed> {
        self.run_from(0, engine, registry, rejects, progress).await
    }

    /// For files that come after `files_before` others.
    pub(crate) async fn run_from(
        self,
        files_before: usize,
        engine: &Engine,
        registry: &Registry,
        rejects: &WriteTarget,
        progress: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<Parsed> {
        /// Stops the workers if one fails, or if this future is dropped.
        struct StopOnDrop(Arc<Job>);
        impl Drop for StopOnDrop {
            fn drop(&mut self) {
                self.0.stop();
            }
        }

        // A worker holds a chunk, its rows and perhaps a spill.
        let workers = engine.settings().cores.min(engine.settings().memory_limit / (64 << 20)).max(1);
        let job = StopOnDrop(Arc::new(Job::new(self, engine, registry, rejects, Box::new(progress))?));
        let start = |_| {
            let job = Arc::clone(&job.0);
            let worker = tokio::task::spawn_blocking(move || job.work(files_before));
            async move { worker.await? }
        };
        futures::future::try_join_all((0..workers).map(start)).await?;
        job.0.finish(rejects).await
    }
}
