//! The rows to judge, and what is known of them without reading any.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use datafusion::logical_expr::{Cast, Expr};
use datafusion::prelude::DataFrame;
use iceberg::spec::{DataFile, PrimitiveLiteral, PrimitiveType};
use icebrew_core::{Fingerprint, Slot};
use icebrew_metadata::RECORDS_FOLDER;
use icebrew_table::{ContentToken, Engine, LiveFile, StoredFile, Table};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::probe::Probe;
use crate::state::{Extremes, Hits, Kind, State};
use crate::{Result, invalid};

/// Within the folder of a table's records.
pub const STATES_FOLDER: &str = "states";
/// Part of every token, so that states of another format are passed over.
const FORMAT: u32 = 1;

#[derive(Clone)]
pub struct Rows {
    pub(crate) frame: DataFrame,
    pub(crate) day: Option<Slot>,
    /// If there are any, the states of these merge to those of all.
    pub(crate) parts: Vec<Rows>,
    /// Files that hold exactly these rows.
    listed: Option<Arc<(Table, Vec<LiveFile>)>>,
    stored: Option<StoredStates>,
}

#[derive(Clone)]
struct StoredStates {
    location: String,
    token: Fingerprint,
}

/// A day's file of states. It is a cache: one that is damaged or outdated counts as empty.
#[derive(Serialize, Deserialize)]
struct StateFile {
    token: Fingerprint,
    states: HashMap<String, State>,
}

impl From<DataFrame> for Rows {
    fn from(frame: DataFrame) -> Self {
        Self { frame, day: None, parts: Vec::new(), listed: None, stored: None }
    }
}

impl Rows {
    /// A stream can be read only once, so its failures have no sample rows, and it cannot take `custom_sql`.
    pub fn of_stream(engine: &Engine, batches: impl RecordBatchReader + Send + 'static) -> Result<Self> {
        Ok(engine.read_stream(Box::new(batches))?.into())
    }

    /// Files of a table, whose manifest entries then answer what they can.
    pub fn of_files(engine: &Engine, table: &Table, files: Vec<LiveFile>) -> Result<Self> {
        let frame = engine.read_files(table.schema(), StoredFile::all(table, &files)?)?;
        Ok(Self { listed: Some(Arc::new((table.clone(), files))), ..frame.into() })
    }

    /// A day's files that are not committed yet. Their states are stored for when they are.
    pub fn of_staged(engine: &Engine, table: &Table, day: Slot, files: &[DataFile]) -> Result<Self> {
        let rows = Self::from(engine.read_files(table.schema(), files.iter().map(StoredFile::from).collect())?).on(day);
        Ok(rows.stored_beside(
            engine,
            table,
            &files.iter().map(|file| ContentToken::of_path(file.file_path())).sum::<ContentToken>(),
        ))
    }

    /// Says which day, or part of one, these rows are.
    pub fn on(self, day: impl Into<Slot>) -> Self {
        Self { day: Some(day.into()), ..self }
    }

    /// Keeps the small states in the table's folder. `content` must change whenever the rows do.
    pub fn stored_beside(self, engine: &Engine, table: &Table, content: &impl Serialize) -> Self {
        let name = self.day.map_or("whole".to_owned(), |day| day.to_string().replace([':', '/'], "-"));
        let location = format!("{}/{RECORDS_FOLDER}/{STATES_FOLDER}/{name}.msgpack", table.metadata().location());
        let token = Fingerprint::of(&(FORMAT, content, table.schema().as_struct(), engine.zone()));
        Self { stored: Some(StoredStates { location, token }), ..self }
    }

    /// Uses no stored state and no manifest.
    pub fn read_afresh(self) -> Self {
        Self { listed: None, stored: None, parts: self.parts.into_iter().map(Self::read_afresh).collect(), ..self }
    }

    /// Several days as one, judged by their merged states.
    pub fn joined(parts: Vec<Self>) -> Result<Self> {
        let mut frames: Vec<_> = parts.iter().map(|part| part.frame.clone()).collect();
        let Some(last) = frames.pop() else { return invalid("there are no rows to join") };
        let (state, plan) = last.into_parts();
        let plans = frames
            .into_iter()
            .map(DataFrame::into_unoptimized_plan)
            .chain([plan.clone()])
            .map(Arc::new)
            .collect::<Vec<_>>();
        let plan = if plans.len() == 1 {
            plan
        } else {
            datafusion::logical_expr::LogicalPlan::Union(datafusion::logical_expr::Union::try_new(plans)?)
        };
        Ok(Self { parts, ..DataFrame::new(state, plan).into() })
    }

    pub fn frame(&self) -> &DataFrame {
        &self.frame
    }

    pub fn day(&self) -> Option<Slot> {
        self.day
    }

    /// The first and last, among its parts too.
    pub(crate) fn days(&self) -> Option<(Slot, Slot)> {
        self.parts.iter().chain([self]).filter_map(|rows| rows.day).minmax().into_option()
    }

    pub(crate) async fn load_states(&self, engine: &Engine) -> HashMap<String, State> {
        let load = async {
            let stored = self.stored.as_ref()?;
            let bytes = engine.storage().read(&stored.location).await.ok()?;
            let (checksum, content) = bytes.split_first_chunk()?;
            let file: StateFile = rmp_serde::from_slice(content).ok().filter(|_| *checksum == checksum_of(content))?;
            (file.token == stored.token).then_some(file.states)
        };
        load.await.unwrap_or_default()
    }

    pub(crate) async fn store_states(&self, engine: &Engine, states: HashMap<String, State>) {
        if let Some(StoredStates { location, token }) = &self.stored
            && let Ok(content) = rmp_serde::to_vec(&StateFile { token: *token, states })
        {
            // A check must work where it may only read.
            let _ = engine.storage().write_unsynced(location, [&checksum_of(&content), &content[..]].concat()).await;
        }
    }

    /// The state of a probe that manifests give exactly.
    pub(crate) fn listed_state(&self, probe: &Probe) -> Option<State> {
        let (table, files) = self
            .listed
            .as_deref()
            .filter(|(_, files)| probe.filter.is_none() && files.iter().all(|file| file.deletes.is_empty()))?;
        let rows = files.iter().map(|file| file.entry.records()).sum();
        let column = |value: &Expr| {
            table
                .schema()
                .as_struct()
                .field_by_name(&value.try_as_col()?.name)
                .filter(|field| field.field_type.is_primitive())
        };
        match (probe.kind, &probe.values[..]) {
            (Kind::Hits, []) => Some(State::Hits(Hits { rows, known: rows, hits: rows })),
            (Kind::Hits, [Expr::IsNotNull(value)]) => {
                let column = column(value)?;
                let nulls: u64 = files.iter().map(|file| file.entry.column_range(column).nulls).sum::<Option<_>>()?;
                Some(State::Hits(Hits { rows, known: rows, hits: rows.checked_sub(nulls)? }))
            }
            // Iceberg's bounds need not be tight, but those of numbers are in the tables that icebrew makes.
            (Kind::Extremes, [Expr::Cast(Cast { expr, .. })]) if table.was_made_here() => {
                let (column, mut all) = (column(expr)?, Extremes::default());
                let number = |bound| match (bound?, column.field_type.as_primitive_type()?) {
                    (PrimitiveLiteral::Int(number), PrimitiveType::Int) => Some(f64::from(number)),
                    (PrimitiveLiteral::Long(number), PrimitiveType::Long) => Some(number as f64),
                    (PrimitiveLiteral::Double(number), _) => Some(number.0 + 0.0),
                    _ => None,
                };
                for range in
                    files.iter().map(|file| file.entry.column_range(column)).filter(|range| range.nulls != range.rows)
                {
                    all.merge(Extremes(Some((number(range.lower)?, number(range.upper)?))));
                }
                Some(State::Extremes(all))
            }
            _ => None,
        }
    }
}

fn checksum_of(content: &[u8]) -> [u8; 8] {
    xxhash_rust::xxh3::xxh3_64(content).to_le_bytes()
}
