//! Window aggregates on a cluster. One job reduces the input's days, and a second sweeps a run of days per task.

use std::sync::Arc;

use iceberg::spec::Schema;
use icebrew_core::{Slot, describe};
use icebrew_table::remote::{Remote, Task, TaskResult, Work};
use icebrew_table::{FileDescription, WriteTarget};
use serde::{Deserialize, Serialize};

use super::Windows;
use super::partials::{Partials, Piece};
use crate::{FeatureError, FeatureSetSpec, Input, Result, StagedDay, Timeline};

#[derive(Serialize, Deserialize)]
pub(crate) struct WindowTask {
    set: FeatureSetSpec,
    input: (Schema, Timeline),
    folder: String,
    pieces: Vec<Piece>,
    target: WriteTarget,
    /// By partition.
    days: Vec<Vec<Slot>>,
    /// Stores the partial aggregates that neighbouring tasks would otherwise each compute, and writes no day.
    only_reduces: bool,
}

impl Task for WindowTask {
    const NAME: &str = "windows";
}

impl Windows {
    /// `days` are in order.
    pub(super) async fn stage_on(
        &self,
        remote: &Remote,
        input: &Schema,
        partials: &Partials,
        days: &[Slot],
        target: &WriteTarget,
    ) -> Result<Vec<StagedDay>> {
        let Some((&first, &last)) = days.first().zip(days.last()) else { return Ok(Vec::new()) };
        let mut task = WindowTask {
            set: self.set.clone(),
            input: (input.clone(), self.input.timeline.clone()),
            folder: partials.folder.clone(),
            pieces: partials.seen_by(first, last).cloned().collect(),
            target: target.clone(),
            days: days.chunks(days.len().div_ceil(remote.slots().await?)).map(<[_]>::to_vec).collect(),
            only_reduces: true,
        };
        if task.days.len() > 1 {
            remote.replies::<()>(remote.spread(&task, task.days.len())?).await?;
        }
        task.only_reduces = false;
        let staged = |(day, files): (Slot, Result<Vec<FileDescription>, String>)| match files {
            Ok(files) => Ok((day, Ok(target.data_files(&files)?))),
            Err(problem) => Ok((day, Err(FeatureError::Unusable(problem).into()))),
        };
        let mut replies = remote.replies(remote.spread(&task, task.days.len())?).await?;
        replies.sort_by_key(|reply: &icebrew_table::remote::Packet<(Slot, _)>| reply.head.0);
        replies.into_iter().map(|reply| staged(reply.head)).collect()
    }
}

impl WindowTask {
    pub(crate) async fn run(self, work: Work) -> TaskResult {
        let (schema, timeline) = self.input;
        let rows = work.engine.read_files(&schema, Vec::new())?;
        let input = Input { rows, timeline, table: None, stored: Some(schema.into()) };
        let windows = Arc::new(Windows::compile(&self.set, &work.engine, &input)?);
        if self.only_reduces {
            for piece in self.pieces.into_iter().skip(work.partition).step_by(self.days.len()) {
                // The sweep meets the same failure, and knows which days it fails.
                let _ = Arc::clone(&windows).parts_of(piece, self.folder.clone(), 0, true).await;
            }
            return Ok(());
        }
        let partials = Partials { windows: Arc::clone(&windows), folder: self.folder, pieces: self.pieces };
        for (day, files) in windows.sweep(&partials, &self.days[work.partition], &self.target, &|| {}).await? {
            let files =
                files.map_or_else(|error| Ok(Err(describe(&*error))), |files| self.target.describe(files).map(Ok))?;
            work.reply(&(day, files), None).await?;
        }
        Ok(())
    }
}
