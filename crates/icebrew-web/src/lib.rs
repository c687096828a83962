#![doc = include_str!("../README.md")]

mod api;
mod assets;
mod extract;
mod guard;
mod problem;
mod site;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::serve::ListenerExt;
use icebrew_core::Secret;
use icebrew_project::{Project, ProjectError};
use tokio::net::TcpListener;

use crate::site::Site;

const SHORTEST_TOKEN: usize = 16;

#[derive(Clone, Debug)]
pub struct ServerOptions {
    pub host: IpAddr,
    /// 0 picks a free one.
    pub port: u16,
    /// What requests must bring as `Authorization: Bearer`. Any `host` but loopback needs one.
    pub token: Option<Secret>,
    /// The names under which it is reached, besides `localhost` and addresses.
    pub allowed_hosts: Vec<String>,
    /// Refuses to save and retire actions.
    pub read_only: bool,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self { host: Ipv4Addr::LOCALHOST.into(), port: 8470, token: None, allowed_hosts: Vec::new(), read_only: false }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum WebError {
    #[error("other machines can reach {0}, so it needs a token; set ICEBREW_TOKEN")]
    NeedsToken(IpAddr),
    #[error("a token has at least {SHORTEST_TOKEN} characters, in ASCII and without spaces")]
    WeakToken,
    #[error("could not serve on {address}")]
    Serve {
        address: SocketAddr,
        #[source]
        cause: std::io::Error,
    },
    #[error(transparent)]
    Project(#[from] ProjectError),
}

impl WebError {
    /// Whether the call or the project file is at fault.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::NeedsToken(_) | Self::WeakToken => true,
            Self::Serve { .. } => false,
            Self::Project(error) => error.is_usage(),
        }
    }
}

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    site: Arc<Site>,
}

impl Server {
    /// It reads the project before it returns, and follows changes to its files from then on.
    pub async fn bind(project: Project, options: ServerOptions) -> Result<Self, WebError> {
        match options.token.as_ref().map(Secret::expose) {
            None if !options.host.is_loopback() => return Err(WebError::NeedsToken(options.host)),
            Some(token) if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                return Err(WebError::WeakToken);
            }
            _ => {}
        }
        let address = SocketAddr::new(options.host, options.port);
        let bound = TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|cause| WebError::Serve { address, cause })?;
        Ok(Self { listener, address, site: Site::open(project, options).await?.into() })
    }

    /// With the port that was chosen, if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Once `stop` is ready, it answers the requests that it has, and ends.
    pub async fn serve(self, stop: impl Future<Output = ()> + Send + 'static) -> Result<(), WebError> {
        let guard = axum::middleware::from_fn_with_state(Arc::clone(&self.site), guard::admit);
        let routes = api::routes().fallback(assets::asset).layer(guard).with_state(self.site);
        let listener = self.listener.tap_io(|connection| _ = connection.set_nodelay(true));
        let served = axum::serve(listener, routes).with_graceful_shutdown(stop).await;
        served.map_err(|cause| WebError::Serve { address: self.address, cause })
    }
}
