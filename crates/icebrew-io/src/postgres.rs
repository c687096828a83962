//! Reaches a PostgreSQL server.

use std::time::Duration;
use std::{fmt, io};

use icebrew_core::Secret;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

/// It prints without its password.
#[derive(Clone, Debug)]
pub struct PostgresServer(Config);

#[derive(Debug, thiserror::Error)]
#[error("`url` is not like postgresql://USER@HOST:PORT/DATABASE?sslmode=require")]
pub struct InvalidPostgresUrl;

impl PostgresServer {
    /// With no password here or in `url`, it takes `PGPASSWORD`.
    pub fn at(url: &Secret, password: Option<&Secret>) -> Result<Self, InvalidPostgresUrl> {
        // JDBC and SQLAlchemy spell the scheme in their own ways. TLS always checks the certificate and the host.
        let (_, rest) = url.expose().split_once("://").ok_or(InvalidPostgresUrl)?;
        let rest =
            rest.replace("sslmode=verify-full", "sslmode=require").replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config = format!("postgresql://{rest}").parse().map_err(|_| InvalidPostgresUrl)?;
        let usual = std::env::var("PGPASSWORD").ok().filter(|_| config.get_password().is_none());
        if let Some(password) = password.map(Secret::expose).or(usual.as_deref()) {
            config.password(password);
        }
        config.application_name("icebrew").connect_timeout(Duration::from_secs(10));
        Ok(Self(config))
    }

    pub fn password(&self) -> Option<Secret> {
        self.0.get_password().map(|password| String::from_utf8_lossy(password).into())
    }

    pub async fn connect(&self) -> io::Result<Client> {
        let connected: Result<(_, futures::future::BoxFuture<_>), _> = match self.tls()? {
            Some(tls) => self.0.connect(tls).await.map(|(client, connection)| (client, Box::pin(connection) as _)),
            None => self.0.connect(NoTls).await.map(|(client, connection)| (client, Box::pin(connection) as _)),
        };
        let (client, connection) = connected.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// Ends the statement that `client` is running. Closing the connection would not.
    pub async fn cancel(&self, client: &Client) -> io::Result<()> {
        match self.tls()? {
            Some(tls) => client.cancel_token().cancel_query(tls).await,
            None => client.cancel_token().cancel_query(NoTls).await,
        }
        .map_err(io::Error::other)
    }

    fn tls(&self) -> io::Result<Option<MakeRustlsConnect>> {
        let no_roots =
            |_| io::Error::other("this machine has no root certificates; set SSL_CERT_FILE, or sslmode=disable");
        match self.0.get_ssl_mode() {
            SslMode::Disable => Ok(None),
            _ => MakeRustlsConnect::with_native_certs().map(|(tls, _)| Some(tls)).map_err(no_roots),
        }
    }
}

impl fmt::Display for PostgresServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = if let Some(Host::Tcp(host)) = self.0.get_hosts().first() { host } else { "" };
        let port = self.0.get_ports().first().unwrap_or(&5432);
        write!(f, "postgresql://{host}:{port}/{}", self.0.get_dbname().unwrap_or_default())
    }
}
