//! Writing a query's rows on the executors, and finding out whether they reach the storage.

use futures::TryStreamExt;
use iceberg::spec::DataFile;
use icebrew_core::describe;
use serde::{Deserialize, Serialize};

use super::{Plan, Remote, Task, TaskResult, Work};
use crate::{FileDescription, Result, SortedWriter, WriteTarget};

#[derive(Serialize, Deserialize)]
pub(super) struct Write(WriteTarget);

impl Task for Write {
    const NAME: &str = "write";
}

impl Write {
    pub(super) async fn run(self, work: Work) -> TaskResult {
        let mut writer = SortedWriter::new(&work.engine, &self.0)?;
        for mut rows in work.inputs() {
            while let Some(batch) = rows.try_next().await? {
                writer.write(&batch).await?;
            }
        }
        work.reply(&self.0.describe(writer.finish().await?)?, None).await
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reach {
    /// What each is, and a file of it.
    readable: Vec<(String, String)>,
    writable: Option<String>,
}

impl Task for Reach {
    const NAME: &str = "reach";
}

impl Reach {
    pub(super) async fn run(self, work: Work) -> TaskResult {
        const HINT: &str = "each executor needs credentials of its own, and storage that it shares with the driver";
        let (storage, host) = (work.engine.storage(), sysinfo::System::host_name().unwrap_or_default());
        let refused = |what: &str, why: String| format!("the executor on {host} cannot reach {what}: {why}; {HINT}");
        for (what, file) in &self.readable {
            if !storage.exists(file).await.map_err(|error| refused(what, describe(&error)))? {
                return Err(refused(what, format!("it finds no `{file}`")).into());
            }
        }
        if let Some(start) = &self.writable {
            let file = format!("{start}-{}", uuid::Uuid::new_v4());
            let written = async { storage.write_unsynced(&file, Vec::new()).await.and(storage.delete(&file).await) };
            written.await.map_err(|error| refused("the warehouse", describe(&error)))?;
        }
        Ok(())
    }
}

impl Remote {
    pub(crate) async fn write(&self, target: &WriteTarget, rows: Plan) -> Result<Vec<DataFile>> {
        let replies = self.replies::<Vec<FileDescription>>(self.over(&Write(target.clone()), vec![rows])?).await?;
        target.data_files(&replies.into_iter().flat_map(|reply| reply.head).collect::<Vec<_>>())
    }

    /// Fails unless the executors find each of the `readable` files, which come after what to call them, and can
    /// make files whose names start with `writable`.
    pub async fn check_reach(&self, readable: Vec<(String, String)>, writable: Option<String>) -> Result<()> {
        self.replies::<()>(self.spread(&Reach { readable, writable }, self.slots().await?)?).await.map(drop)
    }
}
