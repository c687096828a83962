//! What tasks ask of tables, which this crate does not know.

use std::ops::RangeInclusive;

use async_trait::async_trait;
use icebrew_core::{Day, SlotSpan};
use icebrew_hooks::CopyRows;
use icebrew_io::Storage;

use crate::{Log, Outcome};

pub type DaySpan = RangeInclusive<Day>;

pub enum RowSource {
    /// Locations in a storage.
    Files(Storage, Vec<String>),
    /// Those days of a table that has days, and all of any other.
    Table(String, SlotSpan),
    Query(String),
}

/// A call is dropped when its task times out.
#[async_trait]
pub trait Tables: Send + Sync {
    async fn run(&self, targets: Vec<String>, days: SlotSpan, with_earlier_days: bool, log: Log) -> Outcome<()>;

    async fn check(&self, suites: Vec<String>, days: DaySpan, log: Log) -> Outcome<()>;

    async fn push(&self, set: String, log: Log) -> Outcome<()>;

    /// Why the table's days are not built and up to date, if they are not.
    async fn table_lacks(&self, table: String, days: SlotSpan) -> Outcome<Option<String>>;

    /// Why the source's days have not arrived, if they have not.
    async fn source_lacks(&self, source: String, days: SlotSpan) -> Outcome<Option<String>>;

    async fn rows(&self, source: RowSource) -> Outcome<CopyRows>;
}
