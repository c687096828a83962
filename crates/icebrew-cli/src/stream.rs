//! `icebrew stream`.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use clap::Args;
use futures::{FutureExt, StreamExt};
use icebrew::Project;
use icebrew::hooks::MetricsServer;
use icebrew::stream::{Stream, StreamOptions};
use serde_json::json;

use crate::output::show;
use crate::progress::Bars;

#[derive(Args)]
pub(crate) struct StreamCall {
    /// A source that has `kafka`
    source: String,
    /// End once it has caught up
    #[arg(long)]
    until_idle: bool,
    /// If the stored offsets are gone, go on from the earliest message
    #[arg(long)]
    allow_loss: bool,
    /// Serve /metrics on this port
    #[arg(long, value_name = "PORT")]
    metrics_port: Option<u16>,
    /// The address to listen on. The endpoint asks for no password
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into(), requires = "metrics_port")]
    host: IpAddr,
}

impl StreamCall {
    pub(crate) async fn execute(self, project: &Project, json: bool) -> Result<()> {
        let mut stops = crate::stop_signals()?;
        let stream = Stream::new(
            project,
            &self.source,
            StreamOptions { until_idle: self.until_idle, allow_loss: self.allow_loss },
        )?;
        if let Some(port) = self.metrics_port {
            let (server, meter) = (MetricsServer::bind((self.host, port).into()).await?, stream.meter());
            eprintln!("Serving http://{}/metrics", server.address());
            tokio::spawn(server.serve(move || std::future::ready(meter.metrics().map_err(|error| error.to_string()))));
        }
        let report = stream.run(&Bars::default(), stops.next().map(drop)).await?;
        let (messages, malformed, rejected) = (report.messages, report.lines.malformed, report.rejected);
        show(
            json,
            &json!(report),
            &format!(
                "{}: landed {messages} messages; {malformed} malformed, {rejected} rows rejected\n",
                report.source
            ),
        )
    }
}
