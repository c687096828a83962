//! What other data catalogs are told of the project.

mod openlineage;
mod openmetadata;

use icebrew_core::Suggestion;
use icebrew_hooks::{Connection, ConnectionKind};
use serde::Deserialize;

pub use self::openmetadata::MetadataPush;
use crate::file::ProjectFile;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OpenLineageSettings {
    /// The name of a connection of kind `http`.
    connection: String,
    /// The namespace of the jobs. By default, the project's name.
    namespace: Option<String>,
    /// The path below the connection's `url`. By default, `api/v1/lineage`.
    endpoint: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OpenMetadataSettings {
    /// The name of a connection of kind `http`, whose `url` ends in `/api`.
    connection: String,
    /// The database service to put the tables under. By default, `icebrew`.
    service: Option<String>,
}

impl ProjectFile {
    /// The error is a key and its problem.
    pub(crate) fn check_catalogs(&self) -> Result<(), (String, String)> {
        let named = [
            ("openlineage", self.openlineage.as_ref().map(|settings| &settings.connection)),
            ("openmetadata", self.openmetadata.as_ref().map(|settings| &settings.connection)),
        ];
        for (key, name) in named.into_iter().filter_map(|(key, name)| Some((key, name?))) {
            let problem = match self.connections.get(name) {
                Some(Connection { kind: ConnectionKind::Http, .. }) => continue,
                Some(other) => format!("`{name}` is of kind {}, and not http", other.kind),
                None => {
                    format!("there is no connection `{name}`{}", Suggestion::nearest(name, self.connections.keys()))
                }
            };
            return Err((format!("{key}.connection"), problem));
        }
        Ok(())
    }

    fn name_or_default(&self) -> &str {
        if self.name.is_empty() { "default" } else { &self.name }
    }
}
