//! Ballista's scheduler and executor, with icebrew's codec and tasks.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::start_server;
use datafusion::prelude::SessionConfig;
use icebrew_actions::Registry;
use icebrew_table::Settings;
use icebrew_table::remote::Worker;

use crate::codec::Codec;
use crate::{Address, ClusterError, DEFAULT_PORT, MAX_MESSAGE_BYTES, configured, failure};

const HEARTBEAT_SECONDS: u64 = 1;

#[derive(Clone, Debug)]
pub struct SchedulerOptions {
    /// Whoever reaches it can run anything on the executors.
    pub host: IpAddr,
    pub port: u16,
    /// The name under which executors reach it. By default, `host`.
    pub advertise: Option<String>,
    /// After this long without a word, an executor's tasks go to the others.
    pub executor_timeout: Duration,
}

impl Default for SchedulerOptions {
    fn default() -> Self {
        Self {
            host: Ipv4Addr::LOCALHOST.into(),
            port: DEFAULT_PORT,
            advertise: None,
            executor_timeout: Duration::from_secs(20),
        }
    }
}

#[derive(Clone, Debug)]
pub struct ExecutorOptions {
    pub scheduler: Address,
    pub host: IpAddr,
    /// It takes this one and the next. By default, any two that are free.
    pub port: Option<u16>,
    /// The name under which the others reach it. By default, `host`.
    pub advertise: Option<String>,
    /// By default, one for each core.
    pub slots: Option<NonZero<usize>>,
    /// For all of its tasks. By default, half of the machine's memory.
    pub memory_limit: Option<usize>,
}

/// It serves until it fails.
pub async fn serve_scheduler(options: SchedulerOptions) -> Result<(), ClusterError> {
    let address = free(options.host, options.port)?.1;
    let config = SchedulerConfig {
        external_host: advertised(options.advertise, options.host)?,
        bind_host: options.host.to_string(),
        bind_port: options.port,
        task_distribution: TaskDistributionPolicy::RoundRobin,
        executor_timeout_seconds: options.executor_timeout.as_secs().max(2 * HEARTBEAT_SECONDS),
        expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
        // Results lie on the executors' disks until then, and a slow reader must still find them.
        finished_job_data_clean_up_interval_seconds: 3600,
        grpc_server_max_decoding_message_size: MAX_MESSAGE_BYTES,
        grpc_server_max_encoding_message_size: MAX_MESSAGE_BYTES,
        override_physical_codec: Some(Arc::new(Codec::default())),
        override_config_producer: Some(Arc::new(|| configured(SessionConfig::new()))),
        // By default, pages of two other origins could call it.
        cors_allowed_origins: "null.invalid".to_owned(),
        ..SchedulerConfig::default()
    };
    let cluster = BallistaCluster::new_from_config(&config).await.map_err(stopped)?;
    start_server(cluster, address, config.into()).await.map_err(stopped)
}

/// It serves until SIGTERM or Ctrl-C. `registry` must have the parsers and actions that are written in Rust.
pub async fn serve_executor(options: ExecutorOptions, registry: Registry) -> Result<(), ClusterError> {
    let ExecutorOptions { scheduler, host, port, advertise, slots, memory_limit } = options;
    let machine = Settings::default();
    let (slots, memory) = (slots.map_or(machine.cores, NonZero::get), memory_limit.unwrap_or(machine.memory_limit));
    let ports = [free(host, port.unwrap_or(0))?, free(host, port.map_or(0, |port| port.saturating_add(1)))?];
    let [port, grpc_port] = ports.map(|(_, address)| address.port());
    let folder = tempfile::Builder::new().prefix("icebrew-shuffle-").tempdir().map_err(stopped)?;
    // Tasks have threads of their own, so that they cannot hold up the heartbeat. Deep JSON needs the larger stack.
    let tasks = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(slots)
        .thread_stack_size(16 << 20)
        .enable_all()
        .build();
    let tasks = tasks.map_err(stopped)?;
    let worker = Worker::new(
        Settings { memory_limit: memory / slots, cores: 1, ..machine },
        tasks.handle().clone(),
        failure::wrap,
    );
    let worker = icebrew_quality::add_tasks(icebrew_features::add_tasks(icebrew_actions::add_tasks(worker, registry)));
    let external_host = advertised(advertise, host);
    let served = async {
        let config = ExecutorProcessConfig {
            bind_host: bracketed(host),
            external_host: Some(external_host?),
            port,
            grpc_port,
            scheduler_host: scheduler.host.clone(),
            scheduler_port: scheduler.port,
            // It waits for the scheduler to start.
            scheduler_connect_timeout_seconds: u16::MAX,
            concurrent_tasks: slots,
            memory_pool_size: Some(memory as u64 / 2),
            work_dir: Some(folder.path().display().to_string()),
            executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
            grpc_max_decoding_message_size: MAX_MESSAGE_BYTES,
            grpc_max_encoding_message_size: MAX_MESSAGE_BYTES,
            override_physical_codec: Some(Arc::new(Codec::with_worker(worker))),
            override_config_producer: Some(Arc::new(|| configured(SessionConfig::new()))),
            ..ExecutorProcessConfig::default()
        };
        start_executor_process(config.into()).await.map_err(stopped)
    };
    let outcome = served.await;
    tasks.shutdown_background();
    outcome
}

/// Ballista binds by itself, so this only finds out whether it can.
fn free(host: IpAddr, port: u16) -> Result<(TcpListener, SocketAddr), ClusterError> {
    let address = SocketAddr::new(host, port);
    let bound =
        TcpListener::bind(address).and_then(|listener| listener.local_addr().map(|address| (listener, address)));
    bound.map_err(|cause| ClusterError::Serve { address, cause })
}

fn advertised(name: Option<String>, host: IpAddr) -> Result<String, ClusterError> {
    name.or((!host.is_unspecified()).then(|| bracketed(host)))
        .ok_or_else(|| stopped(format!("the others cannot reach it as {host}; pass --advertise NAME")))
}

fn bracketed(host: IpAddr) -> String {
    if host.is_ipv6() { format!("[{host}]") } else { host.to_string() }
}

fn stopped(why: impl ToString) -> ClusterError {
    ClusterError::Stopped(why.to_string())
}
