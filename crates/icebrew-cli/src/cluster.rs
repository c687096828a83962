//! `icebrew cluster`.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZero;

use anyhow::Result;
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use futures::StreamExt;
use icebrew::Span;
use icebrew::actions::Registry;
use icebrew::cluster::{Address, ExecutorOptions, SchedulerOptions, serve_executor, serve_scheduler};

#[derive(Subcommand)]
pub(crate) enum ClusterCommand {
    /// Start the process that hands tasks to executors
    Scheduler {
        /// The port to listen on
        #[arg(long, default_value_t = SchedulerOptions::default().port, value_parser = clap::value_parser!(u16).range(1..))]
        port: u16,
        /// After this long without a word, an executor's tasks go to the others [default: 20s]
        #[arg(long, value_name = "TIME")]
        executor_timeout: Option<Span>,
        #[command(flatten)]
        place: Place,
    },
    /// Start a process that runs tasks. It needs no project, and takes its credentials from its environment
    Executor {
        /// The scheduler to work for
        #[arg(long, value_name = "df://HOST:PORT")]
        scheduler: Address,
        /// It takes this port and the next [default: any two that are free]
        #[arg(long)]
        port: Option<u16>,
        /// Tasks at once [default: one for each core]
        #[arg(long)]
        slots: Option<NonZero<usize>>,
        /// For all of its tasks [default: half of the machine's memory]
        #[arg(long, value_name = "SIZE")]
        memory_limit: Option<ByteSize>,
        #[command(flatten)]
        place: Place,
    },
}

#[derive(Args)]
pub(crate) struct Place {
    /// The address to listen on. Ballista asks for no password, so keep it on a private network
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// The name under which the other processes reach this one [default: the address]
    #[arg(long, value_name = "NAME")]
    advertise: Option<String>,
}

impl ClusterCommand {
    pub(crate) async fn execute(self, registry: Registry) -> Result<()> {
        let (Self::Scheduler { place, .. } | Self::Executor { place, .. }) = &self;
        let (host, advertise) = (place.host, place.advertise.clone());
        // Ballista tells of lost executors and failed tasks only through its log.
        env_logger::try_init_from_env(env_logger::Env::new().filter_or("ICEBREW_LOG", "warn"))?;
        if !host.is_loopback() {
            eprintln!("warning: whoever reaches {host} can read and write all that the executors can");
        }
        match self {
            Self::Scheduler { port, executor_timeout, .. } => {
                let executor_timeout =
                    executor_timeout.map_or(SchedulerOptions::default().executor_timeout, Span::duration);
                let mut stops = crate::stop_signals()?;
                eprintln!("Scheduling at df://{}", std::net::SocketAddr::new(host, port));
                tokio::select! {
                    served = serve_scheduler(SchedulerOptions { host, port, advertise, executor_timeout }) => served?,
                    _ = stops.next() => {}
                }
            }
            Self::Executor { scheduler, port, slots, memory_limit, .. } => {
                eprintln!("Working for {scheduler}");
                let memory_limit = memory_limit.map(|size| size.as_u64() as usize);
                serve_executor(ExecutorOptions { scheduler, host, port, advertise, slots, memory_limit }, registry)
                    .await?;
            }
        }
        Ok(())
    }
}
