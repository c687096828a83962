//! Gauges in Prometheus's text format, and a server for them.

use std::net::SocketAddr;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use prometheus::{GaugeVec, Opts, Registry, TextEncoder};
use tokio::net::TcpListener;

use crate::{HookError, Result};

/// One whose name ends in `_total` is a counter.
pub struct Gauge {
    pub name: &'static str,
    pub help: &'static str,
    pub labels: &'static [&'static str],
    /// Each with a value for each label.
    pub series: Vec<(Vec<String>, f64)>,
}

pub fn exposition(gauges: &[Gauge]) -> Result<String> {
    let registry = Registry::new();
    for gauge in gauges {
        let family = GaugeVec::new(Opts::new(gauge.name, gauge.help), gauge.labels)?;
        for (labels, value) in &gauge.series {
            family.get_metric_with_label_values(labels)?.set(*value);
        }
        registry.register(Box::new(family))?;
    }
    let text = TextEncoder::new().encode_to_string(&registry.gather())?;
    Ok(text.replace("_total gauge\n", "_total counter\n"))
}

pub struct MetricsServer {
    listener: TcpListener,
    address: SocketAddr,
}

impl MetricsServer {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let bound = TcpListener::bind(address)
            .await
            .and_then(|listener| Ok(Self { address: listener.local_addr()?, listener }));
        bound.map_err(|cause| HookError::Serve { address, cause })
    }

    /// With the port that was chosen, if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers each request for `/metrics` with the [`exposition`] that `read` then gives, or with its problem.
    pub async fn serve<F>(self, read: impl Fn() -> F + Clone + Send + Sync + 'static) -> Result<()>
    where
        F: Future<Output = Result<String, String>> + Send + 'static,
    {
        let answer = move || async move {
            let text = read().await.map_err(|problem| (StatusCode::INTERNAL_SERVER_ERROR, problem));
            text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
        };
        let routes = axum::Router::new().route("/metrics", axum::routing::get(answer));
        axum::serve(self.listener, routes).await.map_err(|cause| HookError::Serve { address: self.address, cause })
    }
}
