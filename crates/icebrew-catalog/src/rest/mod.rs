//! Iceberg's REST catalog.

mod changes;
mod client;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, StatusCode};
use iceberg::TableUpdate;
use icebrew_core::Secret;
use icebrew_io::{Grant, Grantor, Storage};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::client::{Answer, Client};
use crate::{Catalog, CatalogSettings, CommitOutcome, Result, TableName, TableVersion};

const LISTINGS_AT_ONCE: usize = 8;
/// Between the levels of a namespace, in an address.
const SEPARATOR: &str = "\u{1f}";

#[derive(Debug)]
pub struct RestCatalog {
    client: Arc<Client>,
    storage: Storage,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    metadata_location: Option<String>,
    metadata: Box<RawValue>,
    config: Option<BTreeMap<String, Secret>>,
    storage_credentials: Option<Vec<Credential>>,
}

#[derive(Deserialize)]
struct Credential {
    prefix: String,
    config: BTreeMap<String, Secret>,
}

impl Loaded {
    /// The properties of storage, with the credentials whose prefix fits `folder` best.
    fn grant(&self, folder: &str) -> Grant {
        let fitting =
            self.storage_credentials.iter().flatten().filter(|given| format!("{folder}/").starts_with(&given.prefix));
        let best = fitting.max_by_key(|given| given.prefix.len()).map(|given| &given.config);
        let all = self.config.iter().chain(best).flatten().map(|(key, value)| (key.clone(), value.clone()));
        Grant(
            all.filter(|(key, _)| ["s3.", "gcs.", "adls.", "client."].iter().any(|start| key.starts_with(start)))
                .collect(),
        )
    }
}

/// Gets new credentials by making again the request that gave the first.
#[derive(Debug)]
struct Renewal {
    client: Arc<Client>,
    name: TableName,
    folder: String,
    /// For a table that does not exist yet.
    staging: Option<Value>,
}

#[async_trait]
impl Grantor for Renewal {
    async fn renew(&self) -> std::io::Result<Grant> {
        let ask = async {
            let mut answer = on_table(&self.client, Method::GET, &self.name, None).await?;
            if let Some(staging) = self.staging.as_ref().filter(|_| answer.status == StatusCode::NOT_FOUND) {
                answer = in_namespace(&self.client, &self.name, "tables", staging).await?;
            }
            self.client.read::<Loaded>(answer)
        };
        ask.await.map(|loaded| loaded.grant(&self.folder)).map_err(std::io::Error::other)
    }
}

fn levels(namespace: &str) -> Vec<&str> {
    namespace.split('.').collect()
}

fn in_path(namespace: &str) -> String {
    namespace.replace('.', SEPARATOR)
}

fn identifier(name: &TableName) -> Value {
    json!({ "namespace": levels(&name.namespace), "name": name.table })
}

async fn on_table(client: &Client, method: Method, name: &TableName, body: Option<&Value>) -> Result<Answer> {
    client.call(method, &["namespaces", &in_path(&name.namespace), "tables", &name.table], body).await
}

async fn in_namespace(client: &Client, name: &TableName, endpoint: &str, body: &Value) -> Result<Answer> {
    client.call(Method::POST, &["namespaces", &in_path(&name.namespace), endpoint], Some(body)).await
}

impl RestCatalog {
    /// It connects when it is first used.
    pub fn new(settings: &CatalogSettings, storage: Storage) -> Result<Self> {
        Ok(Self { client: Arc::new(Client::new(settings, &storage)?), storage })
    }

    /// Takes in the credentials that come with a table.
    fn version(&self, name: &TableName, answer: Answer, staging: Option<Value>) -> Result<TableVersion> {
        let loaded: Loaded = self.client.read(answer)?;
        let version = TableVersion::from_json(
            loaded.metadata.get().as_bytes(),
            loaded.metadata_location.clone().unwrap_or_default(),
        )?;
        let folder = version.metadata.location();
        let renewal =
            Renewal { client: Arc::clone(&self.client), name: name.clone(), folder: folder.to_owned(), staging };
        self.storage.accept(folder, &loaded.grant(folder), renewal)?;
        Ok(version)
    }

    /// False for a status that says no.
    fn succeeded(&self, answer: &Answer, refusals: &[StatusCode]) -> Result<bool> {
        if refusals.contains(&answer.status) { Ok(false) } else { self.client.check(answer).map(|()| true) }
    }
}

#[async_trait]
impl Catalog for RestCatalog {
    async fn tables(&self) -> Result<Vec<TableName>> {
        #[derive(Deserialize)]
        struct Identifier {
            name: String,
        }
        let list = |namespace: String| async move {
            let url = self.client.address(&["namespaces", &in_path(&namespace), "tables"]).await?;
            let found = self.client.pages::<Identifier>(url, "identifiers").await?;
            Ok::<Vec<_>, crate::CatalogError>(
                found.into_iter().map(|table| TableName::new(&namespace, table.name)).collect(),
            )
        };
        let mut names: Vec<_> =
            stream::iter(self.namespaces().await?).map(list).buffered(LISTINGS_AT_ONCE).try_concat().await?;
        names.sort();
        Ok(names)
    }

    async fn load(&self, name: &TableName) -> Result<Option<TableVersion>> {
        let answer = on_table(&self.client, Method::GET, name, None).await?;
        self.succeeded(&answer, &[StatusCode::NOT_FOUND])?.then(|| self.version(name, answer, None)).transpose()
    }

    async fn announce(&self, name: &TableName, draft: &TableVersion) -> Result<()> {
        self.create_namespace(&name.namespace).await?;
        let staging = changes::creation(name, &draft.metadata, true);
        let answer = in_namespace(&self.client, name, "tables", &staging).await?;
        // The commit tells of a name that is taken.
        self.succeeded(&answer, &[StatusCode::CONFLICT])?
            .then(|| self.version(name, answer, Some(staging)))
            .transpose()
            .map(drop)
    }

    async fn commit(&self, name: &TableName, base: &TableVersion, updates: Vec<TableUpdate>) -> Result<CommitOutcome> {
        let adds_snapshot = updates.iter().any(|update| matches!(update, TableUpdate::AddSnapshot { .. }));
        if !base.is_written() {
            self.create_namespace(&name.namespace).await?;
        } else if !adds_snapshot && self.load(name).await?.is_none_or(|now| now.location != base.location) {
            // Expiry must not miss a new tag, which no requirement can rule out.
            return Ok(CommitOutcome::Overtaken);
        }
        let answer = if base.is_written() || adds_snapshot {
            on_table(&self.client, Method::POST, name, Some(&changes::commit(identifier(name), base, updates)?)).await
        } else if updates.is_empty() && base.metadata.snapshots().len() == 0 {
            in_namespace(&self.client, name, "tables", &changes::creation(name, &base.metadata, false)).await
        } else {
            // A new table can bring its history only in a file.
            let body = json!({ "name": name.table, "metadata-location": base.write_next(&self.storage, updates).await?.location });
            in_namespace(&self.client, name, "register", &body).await
        };
        Ok(match answer {
            Ok(answer) if answer.status == StatusCode::CONFLICT => CommitOutcome::Overtaken,
            Ok(answer) if answer.status == StatusCode::NOT_FOUND && base.is_written() => CommitOutcome::Overtaken,
            Ok(answer) if answer.status.is_client_error() && answer.status != StatusCode::REQUEST_TIMEOUT => {
                return self.client.check(&answer).map(|()| CommitOutcome::Overtaken);
            }
            answer => answer
                .and_then(|answer| self.version(name, answer, None))
                .map_or_else(CommitOutcome::Unconfirmed, CommitOutcome::Landed),
        })
    }

    async fn register(&self, name: &TableName, metadata_file: &str) -> Result<bool> {
        self.create_namespace(&name.namespace).await?;
        let body = json!({ "name": name.table, "metadata-location": metadata_file });
        self.succeeded(&in_namespace(&self.client, name, "register", &body).await?, &[StatusCode::CONFLICT])
    }

    async fn rename(&self, from: &TableName, to: &TableName) -> Result<bool> {
        self.create_namespace(&to.namespace).await?;
        let body = json!({ "source": identifier(from), "destination": identifier(to) });
        let answer = self.client.call(Method::POST, &["tables", "rename"], Some(&body)).await?;
        // A server that cannot rename also answers "not found".
        let is_missing = answer.status == StatusCode::NOT_FOUND && self.load(from).await?.is_none();
        Ok(!is_missing && self.succeeded(&answer, &[StatusCode::CONFLICT])?)
    }

    async fn drop_table(&self, name: &TableName) -> Result<bool> {
        self.succeeded(&on_table(&self.client, Method::DELETE, name, None).await?, &[StatusCode::NOT_FOUND])
    }

    async fn namespaces(&self) -> Result<Vec<String>> {
        let children = |parent: Vec<String>| async move {
            let mut url = self.client.address(&["namespaces"]).await?;
            if !parent.is_empty() {
                url.query_pairs_mut().append_pair("parent", &parent.join(SEPARATOR));
            }
            match self.client.pages::<Vec<String>>(url, "namespaces").await {
                // A server with one level may refuse a parent, or ignore it.
                Err(_) if !parent.is_empty() => Ok(Vec::new()),
                found => found.map(|found| {
                    found.into_iter().filter(|child| child.len() > parent.len() && child.starts_with(&parent)).collect()
                }),
            }
        };
        let (mut names, mut level) = (std::collections::BTreeSet::new(), vec![Vec::new()]);
        while !level.is_empty() {
            level = stream::iter(level).map(children).buffered(LISTINGS_AT_ONCE).try_concat().await?;
            level.retain(|levels| names.insert(levels.join(".")));
        }
        Ok(names.into_iter().collect())
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        // Someone who may write tables need not have the right to create namespaces.
        if self.client.call(Method::GET, &["namespaces", &in_path(namespace)], None).await?.status.is_success() {
            return Ok(());
        }
        if let Some((parent, _)) = namespace.rsplit_once('.') {
            self.create_namespace(parent).await?;
        }
        let body = json!({ "namespace": levels(namespace), "properties": {} });
        self.succeeded(&self.client.call(Method::POST, &["namespaces"], Some(&body)).await?, &[StatusCode::CONFLICT])
            .map(drop)
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<()> {
        let answer = self.client.call(Method::DELETE, &["namespaces", &in_path(namespace)], None).await?;
        self.succeeded(&answer, &[StatusCode::NOT_FOUND, StatusCode::CONFLICT]).map(drop)
    }
}
