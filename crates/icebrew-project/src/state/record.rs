//! The JSON files under `_icebrew`, each stamped with its format.

use icebrew_io::Storage;
use icebrew_table::TableError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{ProjectError, Result};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record<T> {
    format: u32,
    content: T,
}

pub(super) fn encode_record(location: &str, content: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&Record { format: FORMAT, content }).map_err(|error| invalid_record(location, error))
}

pub(super) async fn read_record<T: DeserializeOwned>(storage: &Storage, location: &str) -> Result<T> {
    decode_record(location, &storage.read(location).await?)
}

fn decode_record<T: DeserializeOwned>(location: &str, json: &[u8]) -> Result<T> {
    let record: Record<&serde_json::value::RawValue> =
        serde_json::from_slice(json).map_err(|error| invalid_record(location, error))?;
    if record.format != FORMAT {
        return Err(invalid_record(
            location,
            format!("it has format {}, from a newer icebrew; upgrade this one", record.format),
        ));
    }
    serde_json::from_str(record.content.get()).map_err(|error| invalid_record(location, error))
}

pub(crate) async fn read_record_or_default<T: DeserializeOwned + Default>(
    storage: &Storage,
    location: &str,
) -> Result<T> {
    match read_record(storage, location).await {
        Err(ProjectError::Table(TableError::Io(error))) if error.is_not_found() => Ok(T::default()),
        record => record,
    }
}

pub(crate) async fn replace_record(storage: &Storage, location: &str, content: &impl Serialize) -> Result<()> {
    Ok(storage.replace(location, encode_record(location, content)?).await?)
}

/// `change` runs again if another machine writes the record meanwhile.
pub(crate) async fn update_record<T: Serialize + DeserializeOwned + Default>(
    storage: &Storage,
    location: &str,
    mut change: impl FnMut(&mut T),
) -> Result<()> {
    let change = |json: Option<&[u8]>| {
        let mut content = json.map(|json| decode_record(location, json)).transpose()?.unwrap_or_default();
        change(&mut content);
        encode_record(location, &content)
    };
    storage.update(location, change).await
}

fn invalid_record(location: &str, problem: impl ToString) -> ProjectError {
    ProjectError::InvalidRecord { location: location.to_owned(), problem: problem.to_string() }
}
