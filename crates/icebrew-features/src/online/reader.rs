//! Reads online values. It needs no warehouse.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use icebrew_core::Suggestion;
use itertools::Itertools;
use rmpv::Value;
use serde::Serialize;
use serde_json::json;

use super::encoding::{Column, FORMAT, LAYOUT_KEY, Layout};
use super::{OnlineKey, OnlineStore};
use crate::{Result, invalid, set_table, unusable};

pub struct OnlineReader {
    store: Arc<dyn OnlineStore>,
    set: String,
    layout: RwLock<Arc<Layout>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OnlineStatus {
    Found,
    Missing,
    /// The key has a value, which is older than the set's `ttl`.
    Expired,
}

/// One key's features. All are nil unless it is found.
#[derive(Clone, Debug)]
pub struct OnlineRow {
    pub status: OnlineStatus,
    /// In microseconds after the epoch.
    pub timestamp: Option<i64>,
    /// In the set's order.
    pub values: Vec<Value>,
    layout: Arc<Layout>,
}

impl OnlineReader {
    pub async fn open(store: Arc<dyn OnlineStore>, set: &str) -> Result<Self> {
        let set = set_table(set)?.table;
        Ok(Self { layout: RwLock::new(read_layout(&*store, &set).await?), store, set })
    }

    fn layout(&self) -> Arc<Layout> {
        Arc::clone(&self.layout.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn key_columns(&self) -> Vec<String> {
        self.layout().key.iter().map(|column| column.name.clone()).collect()
    }

    /// A key from the names of its columns and their values as people type them.
    pub fn key(&self, named: &[(String, String)]) -> Result<OnlineKey> {
        let layout = self.layout();
        let mut given: HashMap<_, _> = named.iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
        let names = || layout.key.iter().map(|column| &column.name);
        let part = |Column { name, data_type }: &Column| match (given.remove(&name.to_lowercase()), data_type.as_str())
        {
            (None, _) => {
                invalid(format!("the key of `{}` is {}, and `{name}` has no value", self.set, names().join(", ")))
            }
            (Some(text), "INT" | "BIGINT") => text
                .trim()
                .parse::<i64>()
                .map(|number| number.to_string())
                .or_else(|_| invalid(format!("`{name}` is a whole number, not `{text}`"))),
            (Some(text), _) => Ok(text.clone()),
        };
        let parts: Vec<_> = layout.key.iter().map(part).try_collect()?;
        match given.into_keys().next() {
            Some(other) => invalid(format!(
                "`{other}` is not in the key of `{}`{}",
                self.set,
                Suggestion::nearest(&other, names())
            )),
            None if named.len() > parts.len() => invalid("a key's column has two values"),
            None => Ok(OnlineKey::new(parts)),
        }
    }

    /// A row for each key, in order, in one round trip.
    pub async fn get(&self, keys: &[OnlineKey]) -> Result<Vec<OnlineRow>> {
        let mut layout = self.layout();
        if let Some(wrong) = keys.iter().find(|key| key.parts != layout.key.len()) {
            return invalid(format!(
                "a key of `{}` has {} parts, and `{}` has {}",
                self.set,
                layout.key.len(),
                wrong.text,
                wrong.parts
            ));
        }
        let stored = self.store.get(&self.set, &keys.iter().map(|key| key.text.as_bytes()).collect_vec()).await?;
        let (now, mut rows) = (chrono::Utc::now().timestamp_micros(), Vec::with_capacity(keys.len()));
        for bytes in &stored {
            let mut row = decode(&layout, bytes.as_deref(), now);
            if row.is_none() {
                layout = read_layout(&*self.store, &self.set).await?;
                *self.layout.write().unwrap_or_else(PoisonError::into_inner) = Arc::clone(&layout);
                row = decode(&layout, bytes.as_deref(), now);
            }
            rows.push(row.map_or_else(
                || unusable(format!("an online value of `{}` does not fit its layout; push it with --full", self.set)),
                Ok,
            )?);
        }
        Ok(rows)
    }
}

async fn read_layout(store: &dyn OnlineStore, set: &str) -> Result<Arc<Layout>> {
    let Some(json) = store.get(set, &[LAYOUT_KEY]).await?.pop().flatten() else {
        return unusable(format!("`{set}` is not online; `icebrew features push {set}` puts it there"));
    };
    let layout = serde_json::from_slice::<Layout>(&json).ok().filter(|layout| layout.format == FORMAT);
    layout.map_or_else(
        || unusable(format!("`{set}` was pushed by a newer icebrew; upgrade this one")),
        |layout| Ok(Arc::new(layout)),
    )
}

/// `None` if the bytes have another layout.
fn decode(layout: &Arc<Layout>, bytes: Option<&[u8]>, now: i64) -> Option<OnlineRow> {
    let count = layout.features.len();
    let row = |status, timestamp, values| Some(OnlineRow { status, timestamp, values, layout: Arc::clone(layout) });
    let Some(mut bytes) = bytes else { return row(OnlineStatus::Missing, None, vec![Value::Nil; count]) };
    let (length, id) =
        (rmp::decode::read_array_len(&mut bytes).ok()?, rmp::decode::read_int::<u32, _>(&mut bytes).ok()?);
    let timestamp: i64 =
        rmp::decode::read_int(&mut bytes).ok().filter(|_| (length as usize, id) == (count + 2, layout.id))?;
    if layout.ttl_micros.is_some_and(|ttl| now.saturating_sub(timestamp) > ttl) {
        return row(OnlineStatus::Expired, Some(timestamp), vec![Value::Nil; count]);
    }
    let mut values = Vec::with_capacity(count);
    for _ in 0..count {
        values.push(rmpv::decode::read_value(&mut bytes).ok()?);
    }
    row(OnlineStatus::Found, Some(timestamp), values)
}

impl OnlineRow {
    /// The name and SQL type of each value.
    pub fn columns(&self) -> impl Iterator<Item = (&str, &str)> {
        self.layout.features.iter().map(|column| (column.name.as_str(), column.data_type.as_str()))
    }

    /// Rows of one read differ only while a push changes the set's columns.
    pub fn has_columns_of(&self, other: &Self) -> bool {
        self.layout.id == other.layout.id
    }

    pub fn get(&self, feature: &str) -> Option<&Value> {
        self.values.get(self.layout.features.iter().position(|column| column.name == feature)?)
    }

    /// An object of the features. NaN and infinity become null, and bytes become hex.
    pub fn to_json(&self) -> serde_json::Value {
        let member = |(column, value): (&Column, &Value)| {
            // A decimal is stored as text, and stays so only if a double would change it.
            let digits = value
                .as_str()
                .filter(|text| column.data_type.starts_with("DECIMAL") && text.trim_end_matches('0').len() <= 16);
            (column.name.clone(), digits.and_then(|digits| digits.parse().ok()).unwrap_or_else(|| to_json(value)))
        };
        self.layout.features.iter().zip(&self.values).map(member).collect()
    }
}

fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Boolean(truth) => json!(truth),
        Value::Integer(number) => json!(number.as_i64()),
        Value::F32(number) => number.to_string().parse().unwrap_or_default(),
        Value::F64(number) => json!(number),
        Value::String(text) => json!(text.as_str()),
        Value::Binary(bytes) => json!(bytes.iter().map(|byte| format!("{byte:02x}")).join("")),
        Value::Array(elements) => elements.iter().map(to_json).collect(),
        Value::Map(pairs) => pairs
            .iter()
            .map(|(key, value)| (key.as_str().map_or_else(|| key.to_string(), str::to_owned), to_json(value)))
            .collect(),
        Value::Nil | Value::Ext(..) => serde_json::Value::Null,
    }
}
