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
    /// The catalog's name within SQLite or PostgreSQL. By default, `icebrew`.
    pub name: Option<String>,
    /// PostgreSQL's, in place of one in the URL.
    pub password: Option<Secret>,
    /// What a REST server calls the warehouse.
    pub warehouse: Option<String>,
    /// A bearer token for a REST server.
    pub token: Option<Secret>,
    /// In place of `token`: logs in with OAuth2's client credentials.
    pub oauth2: Option<OAuth2>,
    /// In place of `token`: signs requests with the AWS credentials of `storage.s3`.
    pub sigv4: Option<SigV4>,
    /// More HTTP headers for each request to a REST server.
    pub headers: BTreeMap<String, Secret>,
}

/// The client credentials flow.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OAuth2 {
    /// The client to log in as.
    pub client_id: String,
    /// The client's secret.
    pub client_secret: Secret,
    /// The scope to ask for. By default, `catalog`.
    pub scope: Option<String>,
    /// Where tokens come from. By default, the catalog's own `/v1/oauth/tokens`.
    pub url: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SigV4 {
    /// The AWS service to sign for, such as `glue` or `s3tables`.
    pub service: String,
    /// The AWS region to sign for. By default, that of `storage.s3`.
    pub region: Option<String>,
}

impl CatalogSettings {
    /// SQLite's file, if that is the kind.
    pub fn file(&self, folder: &Path) -> Option<PathBuf> {
        self.url.is_none().then(|| folder.join(self.path.as_deref().unwrap_or("warehouse/catalog.db")))
    }

    /// The texts that a log must not show.
    pub fn secrets(&self) -> Vec<Secret> {
        let client = self.oauth2.iter().map(|client| &client.client_secret);
        let plain = [&self.url, &self.password, &self.token].into_iter().flatten();
        plain.chain(client).chain(self.headers.values()).cloned().collect()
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
