//! What a hook needs to reach its server.

use std::path::{Path, PathBuf};

use icebrew_core::Secret;
use icebrew_io::StorageSettings;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::{HookError, Result};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    /// What it reaches, which decides the other keys.
    pub kind: ConnectionKind,
    /// The server's address. For `storage`, a bucket or folder.
    pub url: Secret,
    /// Sent with each request of `slack`, `webhook` and `http`.
    #[serde(default)]
    pub headers: IndexMap<String, Secret>,
    /// For `postgres` and `redshift`, in place of one in the URL.
    pub password: Option<Secret>,
    /// The role with which Redshift reads S3. By default, the cluster's own.
    pub iam_role: Option<String>,
    /// A private key for SSH, without a passphrase. By default, the user's keys and agent.
    pub key_file: Option<PathBuf>,
    /// The host keys to accept. By default, the user's.
    pub known_hosts: Option<PathBuf>,
    /// For the kind `storage`: its endpoint and credentials. It does not take the project's.
    pub storage: Option<Box<StorageSettings>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionKind {
    /// An incoming webhook of Slack, which gets a message's text.
    Slack,
    /// It gets the whole message as JSON.
    Webhook,
    /// The address that endpoints are added to.
    Http,
    Postgres,
    Redshift,
    Ssh,
    /// A bucket, or a folder in one.
    Storage,
}

impl std::fmt::Display for ConnectionKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Connection {
    pub fn new(kind: ConnectionKind, url: impl Into<Secret>) -> Self {
        let (headers, password, iam_role, key_file, known_hosts, storage) = Default::default();
        Self { kind, url: url.into(), headers, password, iam_role, key_file, known_hosts, storage }
    }

    /// Makes its paths start at `folder`.
    pub fn settle_in(&mut self, folder: &Path) {
        for path in self.key_file.iter_mut().chain(&mut self.known_hosts) {
            let home = path.strip_prefix("~").ok().zip(std::env::home_dir());
            *path = home.map_or_else(|| folder.join(&path), |(rest, home)| home.join(rest));
        }
        if self.kind == ConnectionKind::Storage && !self.url.expose().ends_with(':') {
            self.url = icebrew_io::resolve(folder, self.url.expose()).into();
        }
    }

    /// It reaches no server.
    pub fn check(&self) -> Result<()> {
        use ConnectionKind::{Http, Postgres, Redshift, Slack, Ssh, Storage, Webhook};
        let keys = [
            ("headers", !self.headers.is_empty(), &[Slack, Webhook, Http][..]),
            ("password", self.password.is_some(), &[Postgres, Redshift]),
            ("iam_role", self.iam_role.is_some(), &[Redshift]),
            ("key_file", self.key_file.is_some(), &[Ssh]),
            ("known_hosts", self.known_hosts.is_some(), &[Ssh]),
            ("storage", self.storage.is_some(), &[Storage]),
        ];
        if let Some((key, ..)) = keys.iter().find(|(_, is_set, kinds)| *is_set && !kinds.contains(&self.kind)) {
            return Err(HookError::Invalid(format!("a connection of kind {} takes no `{key}`", self.kind)));
        }
        match self.kind {
            Slack | Webhook | Http => self.address().and(self.header_map()).map(drop),
            Postgres | Redshift => self.postgres_server().map(drop),
            Ssh => self.ssh_command("").map(drop),
            Storage => self.storage().map(drop),
        }
    }

    /// Reaches the server, changes nothing there, and says what it found.
    pub async fn probe(&self) -> Result<String> {
        match self.kind {
            ConnectionKind::Slack | ConnectionKind::Webhook | ConnectionKind::Http => self.probe_http().await,
            ConnectionKind::Postgres | ConnectionKind::Redshift => {
                self.postgres().await?.query("SELECT 1", usize::MAX).await.map(|_| "the database answers".to_owned())
            }
            ConnectionKind::Ssh => self.probe_ssh().await,
            ConnectionKind::Storage => match self.storage()?.check_for_bucket().await? {
                true => Ok("it can be listed".to_owned()),
                false => Err(HookError::Invalid("there is no such bucket or folder".to_owned())),
            },
        }
    }

    /// The texts that a log must not show.
    pub fn secrets(&self) -> Vec<Secret> {
        let mut secrets = Vec::new();
        for value in self.headers.values() {
            // Also the token of `Bearer TOKEN` alone.
            secrets.extend([value.clone(), value.expose().rsplit(' ').next().unwrap_or_default().into()]);
        }
        match self.kind {
            ConnectionKind::Slack | ConnectionKind::Webhook => secrets.push(self.url.clone()),
            ConnectionKind::Http => {
                let address = self.address().ok();
                secrets.extend(address.iter().flat_map(|url| [url.password(), url.query()]).flatten().map(Into::into));
            }
            ConnectionKind::Postgres | ConnectionKind::Redshift => {
                secrets.push(self.url.clone());
                secrets.extend(self.postgres_server().ok().and_then(|server| server.password()));
            }
            ConnectionKind::Storage => secrets.extend(self.storage.iter().flat_map(|storage| storage.secrets())),
            ConnectionKind::Ssh => {}
        }
        secrets
    }
}
