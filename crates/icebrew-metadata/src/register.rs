//! Adopting a table that another engine wrote.

use std::collections::HashMap;
use std::sync::Arc;

use icebrew_catalog::{Catalog, CatalogError, TableName, TableVersion};
use icebrew_io::Storage;

use crate::table::RELOCATE;
use crate::{MetadataError, Result, Table};

/// Where the files of a table have moved to.
#[derive(Clone, Debug)]
pub struct Relocation {
    /// Prefixes as the metadata records them, each with what stands in its place now.
    pub prefixes: Vec<(String, String)>,
    /// For the copy of the metadata file that remembers them. The table's own folder is left untouched.
    pub folder: String,
}

impl Table {
    /// Enters the table that `metadata_file` describes in the catalog. A relocated table is read-only.
    pub async fn register(
        catalog: &Arc<dyn Catalog>,
        storage: &Storage,
        name: &TableName,
        metadata_file: &str,
        relocation: Option<Relocation>,
    ) -> Result<Self> {
        let mut version = TableVersion::read(storage, metadata_file.to_owned()).await?;
        if let Some(Relocation { prefixes, folder }) = &relocation {
            let trim = |prefix: &String| prefix.trim_end_matches('/').to_owned();
            let prefixes: Vec<_> = prefixes.iter().map(|(old, new)| [trim(old), trim(new)]).collect();
            let properties = HashMap::from([
                (RELOCATE.to_owned(), serde_json::json!(prefixes).to_string()),
                ("write.metadata.path".to_owned(), format!("{folder}/metadata")),
                ("gc.enabled".to_owned(), "false".to_owned()),
            ]);
            let builder = version.metadata.as_ref().clone().into_builder(None).set_properties(properties)?;
            version = TableVersion { refs: version.refs, ..TableVersion::unwritten(builder.build()?.metadata) };
        }
        let table = Self::of(catalog, storage, name, version);
        match table.manifest_list().await {
            Err(cause @ MetadataError::Io(_)) => {
                let (location, cause) = (table.metadata().location().to_owned(), Box::new(cause));
                return Err(MetadataError::NotAtLocation { location, cause });
            }
            other => other?,
        };
        if relocation.is_some() {
            return table.create().await;
        }
        match catalog.register(name, metadata_file).await? {
            true => Self::load(catalog, storage, name).await?.ok_or(CatalogError::NoSuchTable(name.clone()).into()),
            false => Err(MetadataError::Exists(name.clone())),
        }
    }
}
