//! The newest value of each key, in a store that services read from.

mod encoding;
mod push;
mod reader;
mod redis;

use async_trait::async_trait;

pub use self::encoding::OnlineKey;
pub use self::push::{PushReport, Verification};
pub use self::reader::{OnlineReader, OnlineRow, OnlineStatus};
pub use self::redis::{RedisSettings, RedisStore};
use crate::Result;

/// A key, with its new value or `None` to delete it.
pub type Change = (Vec<u8>, Option<Vec<u8>>);

/// One push of one set, from [`OnlineStore::begin`] to [`OnlineStore::finish`].
#[derive(Clone, Debug)]
pub struct Push {
    pub set: String,
    /// No other push has it.
    pub token: String,
    /// Whether what it writes stays unseen, and at the end replaces all that the set has.
    pub replaces_all: bool,
}

/// Bytes by set and key.
///
/// Only the push that began last may write, and others fail with [`Overtaken`](crate::FeatureError::Overtaken). A push
/// reads its table after it begins, so a value from an older snapshot never replaces one from a newer.
#[async_trait]
pub trait OnlineStore: Send + Sync {
    /// What the last push finished with. `None` if it did not finish, or if values were lost since.
    async fn state(&self, set: &str) -> Result<Option<Vec<u8>>>;

    /// Takes over from any other push, and returns the state until then.
    async fn begin(&self, push: &Push) -> Result<Option<Vec<u8>>>;

    async fn write(&self, push: &Push, changes: Vec<Change>) -> Result<()>;

    async fn finish(&self, push: &Push, state: &[u8]) -> Result<()>;

    /// A value or `None` for each key, in order.
    async fn get(&self, set: &str, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>>;

    /// The number of keys that have a value.
    async fn count(&self, set: &str) -> Result<u64>;

    async fn remove(&self, set: &str) -> Result<()>;
}
