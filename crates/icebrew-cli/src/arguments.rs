use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use icebrew::Day;
use icebrew::project::{Days, Sample};
use icebrew::table::TableName;

use crate::cluster::ClusterCommand;
use crate::dags::{DagCommand, Slots};
use crate::features::FeatureCommand;
use crate::quality::QualityCommand;
use crate::serve::ServeCall;
use crate::stream::StreamCall;
use crate::tables::TableCommand;

/// Raw clickstream to clean event tables and feature sets on Apache Iceberg, checked before each commit.
#[derive(Parser)]
#[command(
    name = "icebrew",
    version,
    after_help = "Exit codes: 0 success, 1 a failed run or check, 2 a wrong call or project file."
)]
pub(crate) struct Arguments {
    /// The project's folder
    #[arg(short = 'C', value_name = "DIR", global = true, default_value = ".")]
    pub(crate) folder: PathBuf,
    /// Print one JSON document
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Leave the rows to this cluster, or with `local` to none [default: the project file's]
    #[arg(long, global = true, value_name = "df://HOST:PORT")]
    pub(crate) cluster: Option<String>,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Write an example project, with sample events
    Init {
        /// The folder to write it to
        dir: PathBuf,
        /// Events per day
        #[arg(long, default_value_t = Sample::default().events_per_day)]
        events: u64,
        /// The first day
        #[arg(long, value_name = "DAY", default_value_t = Sample::default().first_day)]
        from: Day,
        /// How many days of events
        #[arg(long, default_value_t = Sample::default().days)]
        days: u16,
        /// The same seed gives the same events
        #[arg(long, default_value_t = Sample::default().seed)]
        seed: u64,
        /// Write no broken lines
        #[arg(long)]
        clean: bool,
    },
    /// Print a project file drafted from raw events
    Infer {
        /// Files or folders to sample
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Build what is stale, upstream first
    Run {
        /// Namespaces (actions, features) or tables [default: all]
        #[arg(value_name = "TARGET")]
        targets: Vec<String>,
        #[command(flatten)]
        days: DayRange,
        /// Build the targets even if they are up to date, and accept a changed definition
        #[arg(long)]
        rebuild: bool,
        /// Rebuild the targets' frozen days from the raw files that are left
        #[arg(long)]
        allow_loss: bool,
        /// Show what would be built and why, and build nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Show what is built, stale or failing, and why
    Status,
    /// Serve the data catalog: pages for a browser, and a JSON API
    Serve(ServeCall),
    /// Start the processes of a cluster
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Tell OpenMetadata of the project
    #[command(subcommand)]
    Openmetadata(OpenMetadataCommand),
    /// Land a source's Kafka topic in raw.SOURCE, and check it as it comes
    Stream(StreamCall),
    /// List, run and inspect pipelines
    #[command(subcommand)]
    Dag(DagCommand),
    /// Run each DAG on its schedule, until stopped
    Scheduler(Slots),
    /// Hand the DAGs to Apache Airflow
    #[command(subcommand)]
    Airflow(AirflowCommand),
    /// Try each connection, and say what is wrong
    Doctor,
    /// Query or change tables, and query files
    Sql(SqlCall),
    /// Inspect a table, or keep it fast and small
    #[command(subcommand)]
    Table(TableCommand),
    /// Do the upkeep that each table needs
    Maintain {
        /// Tables, as NAMESPACE.NAME [default: all in the warehouse]
        #[arg(value_name = "TABLE")]
        tables: Vec<TableName>,
        /// Show what would be done, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Remove a person from every table, snapshot and online set, for good
    Erase {
        /// A column and the person's id in it [default: finish earlier erasures]
        #[arg(value_name = "COLUMN=ID", value_parser = pair)]
        ids: Vec<(String, String)>,
        /// Show the reach, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Store, read, join and serve feature sets
    #[command(subcommand)]
    Features(FeatureCommand),
    #[command(flatten)]
    Quality(QualityCommand),
    /// Publish a held-back day although it fails its checks
    Publish {
        /// The action table or feature set, as NAMESPACE.NAME
        table: TableName,
        /// As YYYY-MM-DD, or for a part of a day YYYY-MM-DDTHH:MM
        #[arg(long)]
        day: icebrew_core::Slot,
        /// Why; it is recorded in quality.results
        #[arg(long)]
        reason: String,
    },
    /// Print a script that completes commands in a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// List each parser and who uses it
    Parsers,
    /// Show the rows and rejects that an action makes of a file, and write nothing
    Try {
        /// The action's name
        action: String,
        /// A file of raw events
        file: PathBuf,
        /// The most rows, and rejects, to show
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },
}

#[derive(Subcommand)]
pub(crate) enum OpenMetadataCommand {
    /// Send tables, lineage and the newest check results
    Push,
}

#[derive(Subcommand)]
pub(crate) enum AirflowCommand {
    /// Write a file for Airflow 3 for each DAG, written or implied
    Export {
        /// The folder to write them to, such as Airflow's `dags`
        dir: PathBuf,
        /// Only this DAG; repeat it for more
        #[arg(long, value_name = "NAME")]
        dag: Vec<String>,
        /// The project's folder as Airflow's workers see it [default: where it is now]
        #[arg(long, value_name = "DIR")]
        project_path: Option<String>,
    },
}

#[derive(Args)]
pub(crate) struct SqlCall {
    /// Statements, separated by `;` [default: a prompt, or what is piped in]
    pub(crate) query: Option<String>,
    #[command(flatten)]
    pub(crate) rows: RowOutput,
}

#[derive(Args)]
pub(crate) struct RowOutput {
    /// How to write the rows [default: table, or by the extension of --output]
    #[arg(long)]
    format: Option<Format>,
    /// Write to a .csv, .jsonl, .json or .parquet file, here or on remote storage
    #[arg(short, long, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,
}

impl RowOutput {
    pub(crate) fn format(&self, json: bool) -> Option<Format> {
        self.format.or((json && self.output.is_none()).then_some(Format::Json))
    }
}

#[derive(Args)]
pub(crate) struct DayRange {
    /// The first day, as YYYY-MM-DD
    #[arg(long, value_name = "DAY")]
    from: Option<Day>,
    /// The last day, included
    #[arg(long, value_name = "DAY")]
    to: Option<Day>,
}

impl From<DayRange> for Days {
    fn from(DayRange { from, to }: DayRange) -> Self {
        Self { from, to }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Jsonl,
    /// One array of objects
    Json,
    Parquet,
}

pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("it needs a `=` between its two parts")
}
