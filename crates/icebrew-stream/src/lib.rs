#![doc = include_str!("../README.md")]

mod broker;
mod landing;
mod meter;
mod reader;
mod stream;
mod upkeep;

use icebrew_project::{Diagnosis, Project};
use icebrew_table::TableError;

pub use meter::{Meter, StreamReport};
pub use stream::{Stream, StreamOptions};

#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error("{0}")]
    Invalid(String),
    #[error("could not read the topic `{topic}` at {brokers}: {problem}")]
    Kafka {
        topic: String,
        brokers: String,
        problem: String,
        /// Whether waiting cannot mend it.
        is_lasting: bool,
    },
    #[error("{0}. To go on from the earliest message that the topic still has, pass --allow-loss")]
    Lost(String),
    #[error(transparent)]
    Action(#[from] icebrew_actions::ActionError),
    #[error(transparent)]
    Project(#[from] icebrew_project::ProjectError),
    #[error(transparent)]
    Table(#[from] TableError),
}

impl StreamError {
    /// Whether the call or the project file is at fault.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Invalid(_)) || matches!(self, Self::Project(error) if error.is_usage())
    }

    fn kafka(spec: &icebrew_actions::KafkaSpec, problem: String, is_lasting: bool) -> Self {
        Self::Kafka { topic: spec.topic.clone(), brokers: spec.brokers.clone(), problem, is_lasting }
    }
}

impl From<icebrew_metadata::MetadataError> for StreamError {
    fn from(error: icebrew_metadata::MetadataError) -> Self {
        Self::Table(error.into())
    }
}

impl From<tokio::task::JoinError> for StreamError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Table(error.into())
    }
}

type Result<T, E = StreamError> = std::result::Result<T, E>;

/// Tries each connection of a project, Kafka's too.
pub async fn diagnose(project: &Project) -> Vec<Diagnosis> {
    let topics = project.topics().map(|(source, ..)| {
        let lag = async move { Stream::new(project, source, StreamOptions::default())?.lag().await };
        Diagnosis::of(format!("sources.{source}"), lag)
    });
    let (others, topics) = futures::join!(project.diagnose(), futures::future::join_all(topics));
    [others, topics].concat()
}
