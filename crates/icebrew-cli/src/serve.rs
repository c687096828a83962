//! `icebrew serve`.

use std::net::IpAddr;

use anyhow::Result;
use clap::Args;
use futures::{FutureExt, StreamExt};
use icebrew::Project;
use icebrew::web::{Server, ServerOptions};
use serde_json::json;

#[derive(Args)]
pub(crate) struct ServeCall {
    /// 0 picks a free one
    #[arg(long, default_value_t = ServerOptions::default().port)]
    port: u16,
    /// The address to listen on. Any but loopback needs a token in ICEBREW_TOKEN
    #[arg(long, default_value_t = ServerOptions::default().host)]
    host: IpAddr,
    /// A name under which it is reached, besides localhost and addresses
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Refuse to save and retire actions
    #[arg(long)]
    read_only: bool,
}

impl ServeCall {
    pub(crate) async fn execute(self, project: Project, json: bool) -> Result<()> {
        let Self { port, host, allow_host: allowed_hosts, read_only } = self;
        // On the command line, other users of the machine would see it.
        let token = std::env::var_os("ICEBREW_TOKEN").map(|token| token.to_string_lossy().into_owned().into());
        let server = Server::bind(project, ServerOptions { host, port, token, allowed_hosts, read_only }).await?;
        let (stop, url) = (crate::stop_signals()?.into_future().map(drop), format!("http://{}", server.address()));
        eprintln!("Serving {url}");
        crate::output::show(json, &json!({ "url": url }), "")?;
        Ok(server.serve(stop).await?)
    }
}
