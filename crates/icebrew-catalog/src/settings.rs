//! Which catalog to use, and how to log in to it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use icebrew_core::Secret;
use icebrew_io::Storage;
use serde::Deserialize;

use crate::{Catalog, CatalogError, Result, SqliteCatalog};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct CatalogSettings {
    /// Its scheme picks the kind: `postgresql`, `http` or `https` for REST, or `thrift` for Hive. With none, SQLite.
    #[serde(alias = "uri")]
    pub url: Option<Secret>,
    /// SQLite's file. By default, `warehouse/catalog.db`.
    pub path: Option<String>,
    /// Within an SQL database. By default, `icebrew`.
    pub name: Option<String>,
    /// PostgreSQL's, in place of one in the URL.
    pub password: Option<Secret>,
    /// What a REST server calls the warehouse.
    pub warehouse: Option<String>,
    pub token: Option<Secret>,
    pub oauth2: Option<OAuth2>,
    pub sigv4: Option<SigV4>,
    pub headers: BTreeMap<String, Secret>,
}

/// The client credentials flow.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OAuth2 {
    pub client_id: String,
    pub client_secret: Secret,
    /// By default, `catalog`.
    pub scope: Option<String>,
    /// By default, the catalog's own `/v1/oauth/tokens`.
    pub url: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SigV4 {
    /// Such as `glue` or `s3tables`.
    pub service: String,
    pub region: Option<String>,
}

impl CatalogSettings {
    /// SQLite's file, if that is the kind.
    pub fn file(&self, folder: &Path) -> Option<PathBuf> {
        self.url.is_none().then(|| folder.join(self.path.as_deref().unwrap_or("warehouse/catalog.db")))
    }

    /// Checks the settings, and connects to nothing yet. A relative `path` starts at `folder`.
    pub fn open(&self, folder: &Path, storage: &Storage) -> Result<Arc<dyn Catalog>> {
        let (name, storage) = (self.name.as_deref().unwrap_or("icebrew"), storage.clone());
        if let Some(file) = self.file(folder) {
            self.check_keys("SQLite", &["path", "name"])?;
            return Ok(Arc::new(SqliteCatalog::new(&file, name, storage)));
        }
        let url = self.url.clone().unwrap_or_default();
        match url.expose().split_once("://") {
            #[cfg(feature = "postgres")]
            Some((scheme, _)) if scheme.contains("postgres") => {
                self.check_keys("PostgreSQL", &["name", "password"])?;
                Ok(Arc::new(crate::PostgresCatalog::connect(&url, self.password.as_ref(), name, storage)?))
            }
            #[cfg(feature = "rest")]
            Some(("http" | "https", _)) => {
                self.check_keys("REST", &["warehouse", "token", "oauth2", "sigv4", "headers"])?;
                Ok(Arc::new(crate::RestCatalog::new(self, storage)?))
            }
            #[cfg(feature = "hive")]
            Some(("thrift", addresses)) => {
                self.check_keys("Hive", &[])?;
                Ok(Arc::new(crate::HiveCatalog::new(addresses.replace("thrift://", "").split(','), storage)))
            }
            _ => Err(CatalogError::InvalidSettings(
                "`url` must be in quotes, and start with postgresql://, http://, https:// or thrift://".to_owned(),
            )),
        }
    }

    fn check_keys(&self, kind: &str, taken: &[&str]) -> Result<()> {
        let given = [
            ("path", self.path.is_some()),
            ("name", self.name.is_some()),
            ("password", self.password.is_some()),
            ("warehouse", self.warehouse.is_some()),
            ("token", self.token.is_some()),
            ("oauth2", self.oauth2.is_some()),
            ("sigv4", self.sigv4.is_some()),
            ("headers", !self.headers.is_empty()),
        ];
        match given.into_iter().find(|(key, is_given)| *is_given && !taken.contains(key)) {
            Some((key, _)) => Err(CatalogError::InvalidSettings(format!("a {kind} catalog takes no `{key}`"))),
            None => Ok(()),
        }
    }
}
