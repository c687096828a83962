#![doc = include_str!("../README.md")]

mod client;
mod codec;
mod failure;
mod processes;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use datafusion::prelude::SessionConfig;
use icebrew_project::{Project, ProjectError};

pub use self::client::Ballista;
pub use self::processes::{ExecutorOptions, SchedulerOptions, serve_executor, serve_scheduler};

const DEFAULT_PORT: u16 = 50050;
/// A stage's plan lists all of its files, and a join's has the keys of its labels.
const MAX_MESSAGE_BYTES: u32 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("`{0}` is not a cluster's address; write df://HOST:PORT, in quotes in a project file")]
    InvalidAddress(String),
    #[error("could not serve on {address}")]
    Serve {
        address: std::net::SocketAddr,
        #[source]
        cause: std::io::Error,
    },
    #[error("{0}")]
    Stopped(String),
}

/// A scheduler's, written `df://HOST:PORT`.
#[derive(Clone, Debug)]
pub struct Address {
    host: String,
    port: u16,
}

impl FromStr for Address {
    type Err = ClusterError;

    fn from_str(text: &str) -> Result<Self, ClusterError> {
        let url = reqwest::Url::parse(text).ok().filter(|url| url.scheme() == "df" && url.path().len() <= 1);
        let address = url
            .and_then(|url| Some(Self { host: url.host_str()?.to_owned(), port: url.port().unwrap_or(DEFAULT_PORT) }));
        address.ok_or_else(|| ClusterError::InvalidAddress(text.to_owned()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "df://{}:{}", self.host, self.port)
    }
}

/// The project on the cluster at `url`, or with none, on the one that its file names. `local` stands for no cluster.
pub fn attach(project: Project, url: Option<&str>) -> Result<Project, ProjectError> {
    let address = url.or(project.cluster_url()).filter(|url| *url != "local").map(str::parse::<Address>).transpose();
    match address.map_err(|error| ProjectError::InvalidRequest(error.to_string()))? {
        Some(address) => Ok(project.with_cluster(Arc::new(Ballista::new(address)?))),
        None => Ok(project),
    }
}

fn configured(config: SessionConfig) -> SessionConfig {
    let config = config.upgrade_for_ballista().with_ballista_grpc_client_max_message_size(MAX_MESSAGE_BYTES as usize);
    // Ballista would turn sort-merge joins into hash joins after planning, and lose the order that later steps rely on.
    let config = config.set_u64("ballista.optimizer.broadcast_join_threshold_bytes", 0);
    // A sort-based shuffle holds a task's rows once more, and a stage has only as many partitions as there are slots.
    config.set_bool("ballista.shuffle.sort_based.enabled", false)
}
