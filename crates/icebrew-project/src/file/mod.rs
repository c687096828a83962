//! `icebrew.conf` and the files under `definitions/`.

pub(crate) mod render;
mod settings;
mod substitution;
mod texts;

use std::path::Path;

use bytesize::ByteSize;
use icebrew_actions::{ActionSpec, ParserSpec, SourceSpec};
use icebrew_catalog::CatalogSettings;
use icebrew_core::{Secret, Zone};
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
use crate::graph::RAW;
use crate::quality::AlertSpec;
use crate::retention::TableSettings;

pub(crate) const MAIN_FILE: &str = "icebrew.conf";

const SMALLEST_MEMORY_LIMIT: ByteSize = ByteSize::mib(16);

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct ProjectFile {
    /// The project's name, in alerts, other catalogs and the keys of the online store.
    pub(crate) name: String,
    /// Where tables are stored: a folder or a URL. By default, `warehouse`.
    pub(crate) warehouse: Option<String>,
    /// What keeps track of the tables. By default, SQLite in `warehouse/catalog.db`.
    pub(crate) catalog: CatalogSettings,
    /// How to reach S3, GCS and Azure.
    pub(crate) storage: StorageSettings,
    /// A Ballista scheduler's address, such as `df://ballista:50050`. With none, all work is done in this process.
    pub(crate) cluster: Option<String>,
    /// Where days begin, and the zone of a time written without one. By default, `UTC`.
    pub(crate) timezone: Zone,
    /// For rows in memory; the rest spills to disk. By default, half of the machine's or container's.
    #[serde(deserialize_with = "memory_limit")]
    pub(crate) memory_limit: Option<usize>,
    /// Of new files of action tables and feature sets. By default, `zstd`.
    pub(crate) compression: Option<Codec>,
    /// The Redis that feature sets are pushed to.
    pub(crate) online: Option<RedisSettings>,
    /// Where raw events and copies of databases come from.
    pub(crate) sources: IndexMap<String, SourceSpec>,
    /// The sources that are databases, which are not among `sources`.
    #[serde(skip)]
    pub(crate) databases: IndexMap<String, SourceSpec>,
    /// Retention for any table, by the table's name in quotes.
    pub(crate) tables: IndexMap<TableName, TableSettings>,
    /// How to read each attribute of an event. Names end in `_vN`.
    pub(crate) parsers: IndexMap<String, ParserSpec>,
    /// Kinds of events, each of which becomes the table `actions.NAME`. Names end in `_vN`.
    pub(crate) actions: IndexMap<String, ActionSpec>,
    /// Feature sets, each of which is the table `features.NAME`. Names end in `_vN`.
    pub(crate) features: IndexMap<String, FeatureSetSpec>,
    /// Suites of constraints on tables and files.
    pub(crate) checks: IndexMap<String, Suite>,
    /// The servers that tasks, alerts and copies use.
    pub(crate) connections: IndexMap<String, Connection>,
    /// Whom to tell when a constraint starts to fail or recovers.
    pub(crate) alerts: IndexMap<String, AlertSpec>,
    /// Tasks that run in order, on a schedule or when asked to.
    pub(crate) dags: IndexMap<String, Dag>,
    /// Where the state of DAG runs is kept, and how schedulers share the work.
    pub(crate) scheduler: SchedulerSettings,
    /// Where runs and checks send OpenLineage events.
    pub(crate) openlineage: Option<OpenLineageSettings>,
    /// The OpenMetadata server that tables, lineage and check results are pushed to.
    pub(crate) openmetadata: Option<OpenMetadataSettings>,
    /// Values for `${…}` to pick up.
    templates: IgnoredAny,
    /// The variables of the environment that the files use, with their values.
    #[serde(skip)]
    pub(crate) variables: Vec<(String, Secret)>,
}

impl ProjectFile {
    pub(crate) fn parse(texts: &Texts, folder: &Path) -> Result<Self> {
        let (document, variables) = texts.merged(folder)?;
        let mut file = Self { variables, ..hocon::from_value(&document).map_err(|error| texts.explain(&error))? };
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

    /// Those of events, and then the databases.
    pub(crate) fn all_sources(&self) -> impl Iterator<Item = (&String, &SourceSpec)> {
        self.sources.iter().chain(&self.databases)
    }

    /// The texts that a log must not show, beside those of `connections`.
    pub(crate) fn secrets(&self) -> Vec<Secret> {
        let online = self.online.iter().flat_map(|online| online.password.iter().chain([&online.url]));
        let kafka = self.sources.values().filter_map(|source| Some(&source.kafka.as_ref()?.sasl.as_ref()?.password));
        let own = itertools::chain!(self.scheduler.secrets(), online, kafka).cloned();
        own.chain(self.catalog.secrets()).chain(self.storage.secrets()).collect()
    }
}

fn memory_limit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    let text = String::deserialize(deserializer)?;
    match text.parse::<ByteSize>() {
        Ok(size) if size >= SMALLEST_MEMORY_LIMIT => Ok(usize::try_from(size.as_u64()).ok()),
        _ => Err(D::Error::custom(format!("`{text}` is not a size of at least {SMALLEST_MEMORY_LIMIT}, such as 4GiB"))),
    }
}
