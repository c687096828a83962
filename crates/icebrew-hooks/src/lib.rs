#![doc = include_str!("../README.md")]

mod connection;
mod courier;
mod http;
mod message;
mod metrics;
mod postgres;
mod postgres_columns;
mod ssh;
mod storage;

pub use connection::{Connection, ConnectionKind};
pub use courier::Courier;
pub use http::{Answer, Request};
pub use message::Message;
pub use metrics::{Gauge, MetricsServer, exposition};
pub use postgres::{CopyRows, PostgresHook, TextRows};
pub use postgres_columns::{SqlColumn, SqlType};
pub use ssh::shell_word;
pub use storage::StorageHook;

/// None of these holds a password, or the address of a webhook, which is its secret.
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
    #[error("`{endpoint}` answered {status}: {text}")]
    Refused { endpoint: String, status: u16, text: String },
    #[error("could not reach {0}")]
    Unreachable(String, #[source] std::io::Error),
    #[error("{0}")]
    Sql(String),
    #[error(transparent)]
    Rows(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Io(#[from] icebrew_io::IoError),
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
