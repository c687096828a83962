use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use icebrew_table::{Engine, SortedWriter};
use tokio::sync::Semaphore;

/// Small days share one lane's memory, since they mostly wait for the disk.
const PARTS_PER_LANE: usize = 24;

/// Shares the memory for settling among actions and days.
pub(super) struct Memory {
    parts: Arc<Semaphore>,
    part_bytes: usize,
}

impl Memory {
    pub(super) fn new(engine: &Engine) -> Self {
        let parts = Arc::new(Semaphore::new(engine.lanes() * PARTS_PER_LANE));
        Self { parts, part_bytes: SortedWriter::capacity(engine) / PARTS_PER_LANE }
    }

    /// Runs `work` on `bytes` of rows once there is room. Work on more than a lane holds spills within that lane.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl Future<Output = T> + Send + 'static,
    ) -> SpawnedTask<T> {
        let room =
            Arc::clone(&self.parts).acquire_many_owned(bytes.div_ceil(self.part_bytes).clamp(1, PARTS_PER_LANE) as u32);
        SpawnedTask::spawn(async move {
            let _room = room.await;
            work.await
        })
    }
}
