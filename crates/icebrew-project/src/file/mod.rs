//! `icebrew.conf` and the files under `definitions/`.

mod overlays;
pub(crate) mod render;
mod texts;

use crate::graph::RAW;
use crate::retention::TableSettings;
use std::path::Path;

use bytesize::ByteSize;
use icebrew_actions::{ActionSpec, ParserSpec, SourceSpec};
use icebrew_catalog::CatalogSettings;
use icebrew_core::Zone;
use icebrew_features::{FeatureSetSpec, RedisSettings};
use icebrew_hooks::Connection;
use icebrew_io::StorageSettings;
use icebrew_pipeline::Dag;
use icebrew_quality::Suite;
use icebrew_table::{Codec, TableName};
use indexmap::IndexMap;
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};

pub(crate) use self::texts::Texts;
use crate::Result;
use crate::catalogs::{OpenLineageSettings, OpenMetadataSettings};
use crate::dags::SchedulerSettings;
use crate::quality::AlertSpec;

pub(crate) const MAIN_FILE: &str = "icebrew.conf";

const SMALLEST_MEMORY_LIMIT: ByteSize = ByteSize::mib(16);

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct ProjectFile {
    pub(crate) name: String,
    pub(crate) warehouse: Option<String>,
    pub(crate) catalog: CatalogSettings,
    pub(crate) storage: StorageSettings,
    pub(crate) cluster: Option<String>,
    pub(crate) timezone: Zone,
    #[serde(deserialize_with = "memory_limit")]
    pub(crate) memory_limit: Option<usize>,
    pub(crate) compression: Option<Codec>,
    pub(crate) online: Option<RedisSettings>,
    pub(crate) sources: IndexMap<String, SourceSpec>,
    /// The sources that are databases, which are not among `sources`.
    #[serde(skip)]
    pub(crate) databases: IndexMap<String, SourceSpec>,
    pub(crate) tables: IndexMap<TableName, TableSettings>,
    pub(crate) parsers: IndexMap<String, ParserSpec>,
    pub(crate) actions: IndexMap<String, ActionSpec>,
    pub(crate) features: IndexMap<String, FeatureSetSpec>,
    pub(crate) checks: IndexMap<String, Suite>,
    pub(crate) connections: IndexMap<String, Connection>,
    pub(crate) alerts: IndexMap<String, AlertSpec>,
    pub(crate) dags: IndexMap<String, Dag>,
    pub(crate) scheduler: SchedulerSettings,
    pub(crate) openlineage: Option<OpenLineageSettings>,
    pub(crate) openmetadata: Option<OpenMetadataSettings>,
    /// Values for `${…}` to pick up.
    templates: IgnoredAny,
}

impl ProjectFile {
    pub(crate) fn parse(texts: &Texts, folder: &Path) -> Result<Self> {
        let mut file: Self = hocon::from_value(&texts.merged(folder)?).map_err(|error| texts.explain(&error))?;
        file.databases = file.sources.extract_if(.., |_, source| source.postgres.is_some()).collect();
        for (name, source) in file.sources.iter_mut().filter(|(_, source)| source.path.is_none()) {
            let Some(kafka) = &mut source.kafka else { continue };
            source.table.get_or_insert_with(|| TableName::new(RAW, name));
            kafka.every = source.every;
            kafka.ca_file = kafka.ca_file.take().map(|path| folder.join(path).display().to_string());
        }
        for (name, set) in file.features.iter_mut().filter(|(_, set)| !set.retired) {
            let settled = set.python.iter_mut().try_for_each(|function| function.settle_in(folder));
            settled.map_err(|error| texts.invalid(&format!("features.{name}.python"), error))?;
        }
        file.connections.values_mut().for_each(|connection| connection.settle_in(folder));
        Ok(file)
    }
}

fn memory_limit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    let text = String::deserialize(deserializer)?;
    match text.parse::<ByteSize>() {
        Ok(size) if size >= SMALLEST_MEMORY_LIMIT => Ok(usize::try_from(size.as_u64()).ok()),
        _ => Err(D::Error::custom(format!("`{text}` is not a size of at least {SMALLEST_MEMORY_LIMIT}, such as 4GiB"))),
    }
}
