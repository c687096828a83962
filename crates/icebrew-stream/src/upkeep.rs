//! Keeps a stream's table small, beside the stream.

use iceberg::spec::Operation;
use icebrew_metadata::Retention;
use icebrew_table::{Compaction, Engine, Table};
use tokio::task::JoinHandle;

use crate::Result;

/// Each compaction writes the day's last small file again, so it should not come too often.
const COMMITS_BETWEEN: usize = 50;

#[derive(Default)]
pub(crate) struct Upkeep {
    /// The table's sequence number when this stream last started upkeep.
    last_started: i64,
    running: Option<JoinHandle<Result<()>>>,
}

impl Upkeep {
    /// Starts upkeep if it is due. An error is that of the one before.
    pub(crate) async fn after_commit(&mut self, engine: &Engine, table: &Table) -> Result<()> {
        // Those of earlier and other streams count too, so that short ones get their upkeep.
        let appends = table.ancestors(table.snapshot()).take_while(|snapshot| {
            snapshot.summary().operation == Operation::Append && snapshot.sequence_number() > self.last_started
        });
        if appends.count() < COMMITS_BETWEEN || self.running.as_ref().is_some_and(|task| !task.is_finished()) {
            return Ok(());
        }
        let (earlier, engine, table) = (self.finish().await, engine.clone(), table.clone());
        self.last_started = table.metadata().last_sequence_number();
        self.running = Some(tokio::spawn(async move {
            engine.compact(&table, &Compaction { only_where_due: true, ..Compaction::default() }).await?;
            if table.check_may_delete().is_ok() {
                table.reload().await?.expire(Retention::default(), false).await?;
            }
            Ok(())
        }));
        earlier
    }

    pub(crate) async fn finish(&mut self) -> Result<()> {
        let Some(task) = &mut self.running else { return Ok(()) };
        let outcome = task.await;
        self.running = None;
        outcome?
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        self.running.iter().for_each(JoinHandle::abort);
    }
}
