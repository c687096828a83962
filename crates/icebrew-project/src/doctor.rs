//! Tries each connection of a project.

use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use icebrew_actions::{RawFile, SourceSpec};
use icebrew_core::describe;
use icebrew_metadata::RECORDS_FOLDER;
use serde::Serialize;

use crate::{Project, ProjectError, Result};

const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    /// Its key in the project file.
    pub subject: String,
    pub ok: bool,
    /// What was found, or what is wrong.
    pub detail: String,
}

impl Diagnosis {
    pub async fn of<E: std::error::Error + 'static>(
        subject: String,
        attempt: impl Future<Output = Result<String, E>>,
    ) -> Self {
        let (ok, detail) = match tokio::time::timeout(PATIENCE, attempt).await {
            Ok(Ok(found)) => (true, found),
            Ok(Err(error)) => (false, describe(&error)),
            Err(_) => (false, format!("there is no answer after {} seconds", PATIENCE.as_secs())),
        };
        Self { subject, ok, detail }
    }
}

impl Project {
    /// All connections but Kafka's, which `icebrew-stream` adds. It leaves nothing behind and alerts nobody.
    pub async fn diagnose(&self) -> Vec<Diagnosis> {
        let catalog = async { Ok(format!("{} tables", self.warehouse.tables().await?.len())) };
        let mut attempts =
            vec![("catalog".to_owned(), catalog.boxed()), ("warehouse".to_owned(), self.try_warehouse().boxed())];
        for (name, source) in self.file.sources.iter().filter(|(_, source)| source.kafka.is_none()) {
            attempts.push((format!("sources.{name}"), self.try_source(source).boxed()));
        }
        if self.file.online.is_some() {
            attempts.push((
                "online".to_owned(),
                async { self.online_store().await.map(|_| "Redis answers".to_owned()) }.boxed(),
            ));
        }
        for (name, connection) in &self.file.connections {
            let probe = async { Ok(connection.probe().await?) };
            attempts.push((format!("connections.{name}"), probe.boxed()));
        }
        join_all(attempts.into_iter().map(|(subject, attempt)| Diagnosis::of::<ProjectError>(subject, attempt))).await
    }

    async fn try_warehouse(&self) -> Result<String> {
        // A catalog may hand out credentials only for its tables' folders.
        let mut root = self.warehouse.location().to_owned();
        for name in self.warehouse.tables().await.unwrap_or_default().iter().take(20) {
            if let Some(table) = self.warehouse.find(name).await?.filter(|table| self.warehouse.holds(table)) {
                root = table.metadata().location().to_owned();
                break;
            }
        }
        let (storage, folder) = (self.engine().storage(), format!("{root}/{RECORDS_FOLDER}"));
        let probe = format!("{folder}/probe-{}.json", uuid::Uuid::new_v4());
        storage.create(&probe, "{}").await?;
        let (read, listed) = (storage.read(&probe).await, storage.list(&folder).await);
        storage.delete(&probe).await.and(read).and(listed)?;
        Ok(format!("`{}` can be written, read, listed and deleted from", self.warehouse.location()))
    }

    async fn try_source(&self, source: &SourceSpec) -> Result<String> {
        let files: Vec<RawFile> =
            source.list(&self.warehouse, &self.folder).await?.files.into_values().flatten().collect();
        let Some(newest) = files.iter().rfind(|file| file.size > 0) else {
            let problem = source
                .path
                .as_ref()
                .map_or("its table is empty".to_owned(), |path| format!("no file matches `{path}`"));
            return Err(ProjectError::InvalidRequest(problem));
        };
        let Some(location) = newest.location() else { return Ok(format!("`{}` has rows", newest.name)) };
        self.engine().storage().read_range(location, 0..1).await?;
        Ok(format!("{} files, up to `{}`", files.len(), newest.name))
    }
}
