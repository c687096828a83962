#![doc = include_str!("../README.md")]

mod connection;
mod metrics;

pub use connection::{Connection, ConnectionKind, Message};
pub use metrics::{Gauge, MetricsServer, exposition};

/// None of these holds a connection's address, which is often its secret.
#[derive(Debug, thiserror::Error)]
pub enum HookError {
    #[error("{0}")]
    Invalid(String),
    #[error("{problem}")]
    Undelivered {
        problem: String,
        /// How long the receiver asked to be left alone.
        retry_after: Option<std::time::Duration>,
    },
    #[error("could not serve on {address}")]
    Serve {
        address: std::net::SocketAddr,
        #[source]
        cause: std::io::Error,
    },
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
}

type Result<T, E = HookError> = std::result::Result<T, E>;
