//! The project's part in its feature store: declarations, checks, definitions and the address of the online store.

use std::sync::Arc;

use datafusion::prelude::DataFrame;
use icebrew_features::{
    FeatureSetSpec, FeatureStore, Manifest, OnlineStore, RedisSettings, RedisStore, WriteReport, set_table,
};
use icebrew_table::AsOf;

use crate::erase::Erased;
use crate::quality::Inspector;
use crate::state::{Ledger, TrainingSets};
use crate::{Project, ProjectError, Result};

impl Project {
    pub fn features(&self) -> FeatureStore {
        FeatureStore::new(self.warehouse.clone())
            .with_declared(self.file.features.clone())
            .with_compression(self.file.compression)
    }

    /// Like [`FeatureStore::write`], if each day that gets rows then passes the project's checks.
    pub async fn write_features(
        &self,
        name: &str,
        rows: DataFrame,
        spec: &FeatureSetSpec,
        timestamp: Option<i64>,
    ) -> Result<WriteReport> {
        let rows = Erased::load(self).await?.filter(rows)?;
        let (staged, mut inspector) =
            (self.features().stage(name, rows, spec, timestamp).await?, Inspector::new(self, None));
        let mut failure = None;
        for &day in staged.days() {
            let own = inspector.gate(staged.table(), day.into(), || Ok(staged.rows_after(day)?.into())).await?;
            failure = failure.or(own.map(|failure| format!("{day} fails {failure}")));
        }
        let (table, days) = (staged.table().clone(), staged.days().iter().map(|&day| day.into()).collect());
        let written = match failure {
            Some(failure) => staged.discard().await.map_err(Into::into).and(Err(ProjectError::ChecksFailed(failure))),
            None => staged.commit().await.map_err(Into::into),
        };
        if let Ok(written) = &written {
            inspector.attribute(&table, &days, written.snapshot_id);
        }
        inspector.store().await?;
        self.send_alerts().await.and(written)
    }

    /// Tags the manifest's snapshots, and returns it with the definitions that they were built from.
    pub async fn pin(&self, manifest: &Manifest) -> Result<Manifest> {
        let (store, mut defined) = (self.features(), manifest.clone());
        store.pin(manifest).await?;
        for pinned in &mut defined.sets {
            let set = store.set(&pinned.name).await?;
            TrainingSets::add(&set.table, manifest, pinned).await?;
            let set = set.as_of(&AsOf::Snapshot(pinned.snapshot_id))?;
            let ledger = if set.is_computed() { Ledger::of(Some(&set.table)).await? } else { Ledger::default() };
            pinned.definition = ledger.definition.map(|definition| serde_json::json!(definition));
        }
        Ok(defined)
    }

    /// Like [`FeatureStore::drop_set`]. It also refuses a set that is checked, and unless `force`, one that is online.
    pub async fn drop_features(&self, name: &str, force: bool) -> Result<()> {
        let table = set_table(name)?;
        let in_use =
            |why: String| Err(icebrew_features::FeatureError::Unusable(format!("`{table}` is in use: {why}")).into());
        if let Some((suite, _)) = self.file.checks.iter().find(|(_, suite)| suite.table.as_ref() == Some(&table)) {
            return in_use(format!("`checks.{suite}` names it"));
        }
        let online = if self.file.online.is_some() { Some(self.online_store().await?) } else { None };
        if let Some(online) = online.as_ref().filter(|_| !force)
            && online.count(&table.table).await? > 0
        {
            return in_use("it is online; pass --force to remove it there too".to_owned());
        }
        self.features().drop_set(name, force).await?;
        if let Some(online) = online {
            online.remove(&table.table).await?;
        }
        Ok(())
    }

    pub async fn online_store(&self) -> Result<Arc<dyn OnlineStore>> {
        let Some(settings) = &self.file.online else {
            return Err(self.invalid("online", r#"it is not set; add `online { url = "redis://HOST:6379" }`"#));
        };
        // Projects may share a server, and name their sets alike.
        let prefix = settings.prefix.clone().or((!self.name().is_empty()).then(|| format!("icebrew:{}", self.name())));
        Ok(Arc::new(RedisStore::connect(&RedisSettings { prefix, ..settings.clone() }).await?))
    }
}
