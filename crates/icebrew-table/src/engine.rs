use std::num::NonZero;
use std::sync::Arc;

use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use icebrew_core::Zone;
use icebrew_io::{Storage, StorageSettings};

use crate::Result;
use crate::remote::{Cluster, ClusterPlanner, Remote};

/// The name of the SQL catalog that holds every table.
pub(crate) const CATALOG: &str = "icebrew";

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Where days begin, and the zone of a time written without one.
    pub zone: Zone,
    /// Bytes of rows to hold in memory. Work that needs more spills to the temporary folder.
    pub memory_limit: usize,
    pub cores: usize,
}

impl Default for Settings {
    /// UTC, every core, and half of the machine's or the container's memory.
    fn default() -> Self {
        const IF_UNKNOWN: u64 = 2 << 30;
        let memory = sysinfo::System::new().map_or(IF_UNKNOWN, |mut system| {
            system.refresh_memory();
            system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
        });
        Self {
            zone: Zone::UTC,
            memory_limit: usize::try_from(memory / 2).unwrap_or(usize::MAX),
            cores: std::thread::available_parallelism().map_or(1, NonZero::get),
        }
    }
}

/// What reading and writing rows takes: storage, memory and cores. It needs no catalog. Clones share all of it.
#[derive(Clone, Debug)]
pub struct Engine {
    storage: Storage,
    settings: Settings,
    blank: Arc<SessionState>,
    remote: Option<Arc<Remote>>,
    /// Whether queries see text as views. Between machines, a view takes along all the text of its batch.
    pub(crate) has_views: bool,
}

impl Engine {
    pub fn new(storage: Storage, settings: Settings) -> Result<Self> {
        // The other half is for the writers that take a query's rows.
        let pool = FairSpillPool::new(settings.memory_limit / 2);
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(pool))
            .with_max_temp_directory_size(u64::MAX)
            .with_object_list_cache_limit(0)
            .build_arc()?;
        runtime.register_object_store(Self::store_url()?.as_ref(), storage.object_store());
        let mut config = SessionConfig::new()
            .with_target_partitions(settings.cores)
            .with_default_catalog_and_schema(CATALOG, "default")
            .with_information_schema(true);
        config.options_mut().execution.time_zone = Some(crate::types::zone_name(settings.zone).to_owned());
        // In DataFusion 54 this rule fails on valid queries, such as a member of a struct beside a renamed column.
        config.options_mut().optimizer.enable_leaf_expression_pushdown = false;
        let blank = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
        let blank = crate::mended::mended(blank).build();
        Ok(Self { storage, settings, blank: Arc::new(blank), remote: None, has_views: true })
    }

    /// An engine whose queries of tables run on `cluster`. Its executors reach the storage by `storage`, with
    /// credentials of their own.
    pub fn with_cluster(&self, cluster: Arc<dyn Cluster>, storage: StorageSettings) -> Self {
        // More than one, which would keep a query on the driver.
        let config = cluster.configure(self.blank.config().clone().with_target_partitions(self.settings.cores.max(2)));
        let remote = Remote::new(cluster, self.zone(), storage, config.clone());
        let state = SessionStateBuilder::new_from_existing(SessionState::clone(&self.blank)).with_config(config);
        let blank = state.with_query_planner(Arc::new(ClusterPlanner(remote.clone()))).build().into();
        Self { blank, remote: Some(remote.into()), ..self.clone() }.without_views()
    }

    pub(crate) fn without_views(self) -> Self {
        let mut blank = SessionState::clone(&self.blank);
        blank.config_mut().options_mut().sql_parser.map_string_types_to_utf8view = false;
        Self { blank: blank.into(), has_views: false, ..self }
    }

    pub fn remote(&self) -> Option<&Remote> {
        self.remote.as_deref()
    }

    /// How many queries to run side by side, where `locally` is right without a cluster.
    pub async fn queries_at_once(&self, locally: usize) -> Result<usize> {
        if let Some(remote) = self.remote() { remote.slots().await } else { Ok(locally) }
    }

    pub(crate) fn store_url() -> datafusion::error::Result<ObjectStoreUrl> {
        ObjectStoreUrl::parse("icebrew://storage")
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    pub fn zone(&self) -> Zone {
        self.settings.zone
    }

    /// How many memory-hungry jobs to run side by side.
    pub fn lanes(&self) -> usize {
        const SMALLEST_SHARE: usize = 256 << 20;
        self.settings.cores.min(self.settings.memory_limit / SMALLEST_SHARE).max(1)
    }

    pub(crate) fn state(&self) -> &SessionState {
        &self.blank
    }

    /// A SQL session with no tables in it.
    pub fn session(&self) -> SessionContext {
        let catalogs = Arc::new(datafusion::catalog::MemoryCatalogProviderList::new());
        let config = self.blank.config().clone().with_create_default_catalog_and_schema(true);
        let state = SessionStateBuilder::new_from_existing(SessionState::clone(&self.blank));
        SessionContext::new_with_state(state.with_config(config).with_catalog_list(catalogs).build())
    }
}

/// Runs a query on one core, so that rows come in the order of its files.
pub async fn stream_in_order(rows: DataFrame) -> Result<SendableRecordBatchStream> {
    let (mut state, plan) = rows.into_parts();
    state.config_mut().options_mut().execution.target_partitions = 1;
    Ok(DataFrame::new(state, plan).execute_stream().await?)
}
