//! A project whose rows are read and written on a cluster.

use std::sync::Arc;

use icebrew_actions::Listing;
use icebrew_table::Warehouse;
use icebrew_table::remote::Cluster;

use crate::{Project, Result};

impl Project {
    /// The address that the project file gives.
    pub fn cluster_url(&self) -> Option<&str> {
        self.file.cluster.as_deref()
    }

    /// Runs, checks, queries and joins then leave their rows to `cluster`. Only this process commits.
    pub fn with_cluster(self, cluster: Arc<dyn Cluster>) -> Self {
        let (engine, old) = (self.engine().with_cluster(cluster, self.file.storage.clone()), &self.warehouse);
        let warehouse = Warehouse::new(engine, Arc::clone(old.catalog()), old.location().to_owned());
        self.with_warehouse(warehouse)
    }

    /// With a cluster, it fails unless the executors can read the warehouse. It writes nothing.
    pub async fn check_cluster(&self) -> Result<()> {
        let Some(remote) = self.engine().remote() else { return Ok(()) };
        let mut readable = Vec::new();
        for name in self.warehouse.tables().await? {
            if let Some(table) =
                self.warehouse.find(&name).await.ok().flatten().filter(|table| self.warehouse.holds(table))
            {
                readable.push((WAREHOUSE.to_owned(), table.metadata_file().to_owned()));
                break;
            }
        }
        Ok(remote.check_reach(readable, None).await?)
    }

    /// With a cluster, it fails unless the executors can read these sources, and write to the very same warehouse.
    pub(crate) async fn check_cluster_for_run(
        &self,
        sources: &std::collections::BTreeMap<String, Listing>,
    ) -> Result<()> {
        let Some(remote) = self.engine().remote() else { return Ok(()) };
        remote.slots().await?;
        let (storage, mark) =
            (self.engine().storage(), format!("{}/.reach-{}", self.warehouse.location(), uuid::Uuid::new_v4()));
        let mut readable = vec![(WAREHOUSE.to_owned(), mark.clone())];
        for (name, listing) in sources {
            let newest = listing.files.values().rev().flatten().find_map(|file| file.location());
            readable.extend(newest.map(|file| (format!("the source `{name}`"), file.to_owned())));
        }
        storage.write_unsynced(&mark, Vec::new()).await?;
        let reached = remote.check_reach(readable, Some(mark.clone())).await;
        storage.delete(&mark).await?;
        Ok(reached?)
    }
}

const WAREHOUSE: &str = "the warehouse";
