//! `icebrew features …`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use icebrew::features::{FeatureSetSpec, JoinSpec, Labels, Manifest, OnlineReader, Period, SetChoice};
use icebrew::project::ProjectError;
use icebrew::table::{AsOf, Codec};
use icebrew::{Day, Project, Span};
use serde_json::json;

use crate::arguments::{RowOutput, pair};
use crate::commands::found_from;
use crate::output::{Batches, Draft, features as text, print_json, printable, show, verdict, write_rows, write_stream};

#[derive(Subcommand)]
pub(crate) enum FeatureCommand {
    /// Store a Parquet, CSV or JSON Lines file as a feature set
    Write(WriteCall),
    /// Show the sets, or those that hold all of some words
    List {
        /// Words to look for in names and docs
        words: Vec<String>,
    },
    /// Print a set's rows
    Read(ReadCall),
    /// Drop one version, and delete its files
    Drop {
        /// The feature set
        name: String,
        /// Even if it is online, or a training set pins it
        #[arg(long)]
        force: bool,
    },
    /// Make a training set: each label with the values known at its time
    Join(JoinCall),
    /// Send each key's newest values to the online store
    Push {
        /// The feature set
        name: String,
        /// Send all values, and not only the changed ones
        #[arg(long)]
        full: bool,
    },
    /// Print one key's online values, as JSON
    Get {
        /// The feature set
        name: String,
        /// Once for each column of the key
        #[arg(long, value_name = "COLUMN=VALUE", required = true, num_args = 1.., value_parser = pair)]
        key: Vec<(String, String)>,
    },
    /// Compare the online values with the stored ones
    Verify {
        /// The feature set
        name: String,
    },
}

#[derive(Args)]
pub(crate) struct WriteCall {
    /// It ends in its version, as in user_stats_v1
    name: String,
    /// The rows to store
    file: PathBuf,
    /// The key's columns [default: those of the stored set]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    key: Vec<String>,
    /// One time for all rows, if they have no `timestamp` column
    #[arg(long, value_name = "TIME")]
    timestamp: Option<String>,
    /// How long after its timestamp a value stays good
    #[arg(long)]
    ttl: Option<Span>,
    /// How long after its timestamp production has a value
    #[arg(long)]
    delay: Option<Span>,
    /// What the set holds
    #[arg(long)]
    description: Option<String>,
    /// Whom to ask about it
    #[arg(long)]
    owner: Option<String>,
    /// What a column means; repeat it for more
    #[arg(long, value_name = "COLUMN=TEXT", value_parser = pair)]
    doc: Vec<(String, String)>,
    /// zstd, snappy, gzip, brotli, lz4 or uncompressed [default: the project's]
    #[arg(long, value_name = "CODEC")]
    compression: Option<Codec>,
}

#[derive(Args)]
pub(crate) struct ReadCall {
    /// The feature set
    name: String,
    /// One day, as YYYY-MM-DD [default: all]
    #[arg(long, alias = "date", conflicts_with_all = ["from", "to"])]
    day: Option<Day>,
    /// The first day
    #[arg(long, value_name = "DAY")]
    from: Option<Day>,
    /// The last day, included
    #[arg(long, value_name = "DAY")]
    to: Option<Day>,
    /// Each key's newest values that are still good
    #[arg(long, conflicts_with_all = ["day", "from", "to"])]
    latest: bool,
    /// As it was stored at this time
    #[arg(long, value_name = "TIME")]
    as_of: Option<String>,
    #[command(flatten)]
    rows: RowOutput,
}

#[derive(Args)]
pub(crate) struct JoinCall {
    /// A file, or a table
    #[arg(required_unless_present = "manifest")]
    labels: Option<PathBuf>,
    /// The labels' column of times
    #[arg(long, value_name = "COLUMN", required_unless_present = "manifest")]
    time: Option<String>,
    /// The sets, each as SET or SET:FEATURE,FEATURE
    #[arg(long = "use", value_name = "SET", num_args = 1.., required_unless_present = "manifest")]
    sets: Vec<String>,
    /// The labels' column for a key of another name
    #[arg(long, value_name = "[SET.]KEY=COLUMN", value_parser = pair)]
    key: Vec<(String, String)>,
    /// Take only values from before a label's time
    #[arg(long)]
    strict: bool,
    /// Read the sets as they were stored at this time
    #[arg(long, value_name = "TIME")]
    as_of: Option<String>,
    /// In place of each set's own
    #[arg(long)]
    ttl: Option<Span>,
    /// Name each feature SET__FEATURE
    #[arg(long)]
    prefix: bool,
    /// Make the rows of an earlier join again, from the OUTPUT.manifest.json that it wrote
    #[arg(long, value_name = "FILE", conflicts_with_all = ["time", "sets", "key", "strict", "as_of", "ttl", "prefix"])]
    manifest: Option<PathBuf>,
    #[command(flatten)]
    rows: RowOutput,
}

/// So that a wrong call exits as one.
fn called<T>(result: Result<T, icebrew::features::FeatureError>) -> Result<T, ProjectError> {
    result.map_err(Into::into)
}

impl FeatureCommand {
    /// Returns false if the online store disagrees.
    pub(crate) async fn execute(self, project: &Project, folder: &Path, json: bool) -> Result<bool> {
        let store = project.features();
        match self {
            Self::Write(call) => call.execute(project, folder, json).await?,
            Self::Read(call) => call.execute(project, json).await?,
            Self::Join(call) => call.execute(project, folder, json).await?,
            Self::List { words } => {
                let sets = store.list(&words).await?;
                show(json, &json!({ "sets": sets }), &text::sets(&sets))?;
            }
            Self::Drop { name, force } => {
                project.drop_features(&name, force).await?;
                show(json, &json!({ "dropped": name }), &format!("{name}: dropped\n"))?;
            }
            Self::Push { name, full } => {
                let pushed = called(store.push(&name, &*project.online_store().await?, full).await)?;
                show(json, &json!(pushed), &format!("{}\n", text::pushed(&pushed)))?;
            }
            Self::Get { name, key } => {
                let reader = called(OnlineReader::open(project.online_store().await?, &name).await)?;
                for row in reader.get(&[called(reader.key(&key))?]).await? {
                    text::absence(&row).inspect(|why| eprintln!("{why}"));
                    print_json(&row.to_json())?;
                }
            }
            Self::Verify { name } => {
                let result = called(store.verify(&name, &*project.online_store().await?).await)?;
                let shown = show(json, &json!(result), &printable(&text::verification(&result)));
                return verdict(result.agrees(), shown);
            }
        }
        Ok(true)
    }
}

pub async fn instant(project: &Project, time: Option<&String>) -> Result<Option<i64>> {
    let Some(time) = time else { return Ok(None) };
    let wrong = |_| crate::Usage(format!("`{time}` is not a time, such as 2026-03-01 or 2026-03-01T12:00:00Z"));
    Ok(Some(project.sql_session().instant(time).await.map_err(wrong)?))
}

impl WriteCall {
    async fn execute(self, project: &Project, folder: &Path, json: bool) -> Result<()> {
        let Self { name, file, key, timestamp, ttl, delay, description, owner, doc, compression } = self;
        let (key, docs) = (key.iter().map(|name| name.trim().to_owned()).collect(), doc.into_iter().collect());
        let spec =
            FeatureSetSpec { key, ttl, delay, description, owner, docs, compression, ..FeatureSetSpec::default() };
        let (timestamp, file) = (instant(project, timestamp.as_ref()).await?, found_from(folder, file));
        let rows = project.warehouse().engine().read_local_file(&file).await?;
        let done = project
            .write_features(&name, rows, &spec, timestamp)
            .await
            .with_context(|| format!("could not store `{}`", file.display()))?;
        show(
            json,
            &json!(done),
            &format!("{}: stored {} rows, of which {} replaced others\n", done.set, done.rows, done.replaced),
        )
    }
}

impl ReadCall {
    async fn execute(self, project: &Project, json: bool) -> Result<()> {
        let (store, as_of) = (project.features(), instant(project, self.as_of.as_ref()).await?);
        let period = (!self.latest).then_some(Period::Days(self.day.or(self.from), self.day.or(self.to)));
        write_rows(
            called(store.read_as_of(&self.name, period, as_of).await)?,
            self.rows.format(json),
            self.rows.output.as_deref(),
            project.warehouse().engine().storage(),
        )
        .await?;
        self.rows.output.map_or(Ok(()), |file| show(json, &json!({ "file": file }), ""))
    }
}

impl JoinCall {
    async fn execute(self, project: &Project, folder: &Path, json: bool) -> Result<()> {
        let (store, output) = (project.features(), self.rows.output.as_deref());
        let storage = project.warehouse().engine().storage();
        let labels = match self.labels {
            Some(labels) => Some(labels_named(project, folder, labels).await?),
            None => None,
        };
        let training = match (self.manifest, labels) {
            (Some(file), labels) => {
                let file = found_from(folder, file);
                let content = storage.on_disk(&file.to_string_lossy()).await?;
                let manifest = std::io::read_to_string(content)
                    .map_err(anyhow::Error::from)
                    .and_then(|json| Ok(Manifest::from_json(json.as_bytes())?));
                store
                    .join_again(&manifest.with_context(|| format!("could not read `{}`", file.display()))?, labels)
                    .await
            }
            (None, labels) => {
                let (time, as_of) =
                    (self.time.unwrap_or_default(), instant(project, self.as_of.as_ref()).await?.map(AsOf::at_micros));
                // A comma after a `:` separates features, and any other separates sets.
                let sets = self.sets.iter().flat_map(|set| set.split(|char| char == ',' && !set.contains(':')));
                let sets = sets.map(str::parse::<SetChoice>).collect::<Result<_, _>>()?;
                let keys = self.key.into_iter().collect();
                let spec =
                    JoinSpec { time, sets, keys, strict: self.strict, as_of, ttl: self.ttl, prefixes: self.prefix };
                store.join(labels.context("there are no labels")?, &spec).await
            }
        };
        let (training, memory_limit) = (called(training)?, project.warehouse().engine().settings().memory_limit);
        write_stream(Batches { stream: training.rows(), memory_limit }, self.rows.format(json), output, storage)
            .await?;
        let reports = training.reports();
        let Some(output) = output else {
            eprint!("{}", text::matches(&reports));
            return Ok(());
        };
        let manifest = output.with_added_extension("manifest.json");
        let draft = Draft::of(&manifest)?;
        writeln!(draft.file.as_file(), "{:#}", json!(project.pin(&training.manifest).await?))?;
        draft.finish(storage).await?;
        let rows = reports.first().map(|report| report.labels);
        show(
            json,
            &json!({ "file": output, "manifest": manifest, "rows": rows, "sets": reports }),
            &text::matches(&reports),
        )
    }
}

pub async fn labels_named(project: &Project, folder: &Path, name: PathBuf) -> Result<Labels> {
    let (table, file) = (name.to_string_lossy().parse().ok(), found_from(folder, name));
    let is_namespace = |known: &[String], table: &icebrew::table::TableName| {
        known.iter().any(|known| known.eq_ignore_ascii_case(&table.namespace))
    };
    Ok(match table {
        Some(table) if !file.exists() && is_namespace(&project.warehouse().catalog().namespaces().await?, &table) => {
            Labels::Table(table)
        }
        _ => Labels::File(file),
    })
}
