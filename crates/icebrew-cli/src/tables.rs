//! `icebrew table …`

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand};
use icebrew::metadata::{NewRef, ORPHAN_AGE, RefKind, Retention};
use icebrew::table::{AsOf, Codec, Compaction, Health, Table, TableName};
use icebrew::{Project, Span};
use serde::Serialize;
use serde_json::{Value, json};

use crate::arguments::pair;
use crate::commands::found_from;
use crate::output::{printable, rows_as_json_and_text, tables as text};

#[derive(Subcommand)]
pub(crate) enum TableCommand {
    /// Adopt a table that another engine wrote
    Register {
        /// Its name here, as NAMESPACE.NAME
        name: TableName,
        /// Its current metadata file
        metadata_file: PathBuf,
        /// Read files recorded under OLD from NEW. The table is then read-only
        #[arg(long, value_name = "OLD=NEW", value_parser = pair)]
        relocate: Vec<(String, String)>,
    },
    /// Show what each layer of metadata prunes for a condition
    Explain {
        /// The table, as NAMESPACE.NAME
        name: TableName,
        /// The condition, in SQL [default: all rows]
        #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
        condition: Option<String>,
    },
    /// Draw the layers from the catalog down to the files
    Tree {
        /// The table, as NAMESPACE.NAME
        name: TableName,
        #[command(flatten)]
        at: Point,
        /// The most files to show of each manifest
        #[arg(long, value_name = "N", default_value_t = 10)]
        files: usize,
    },
    /// Name what makes tables slow or large, and the command that mends it
    Health {
        /// Tables, as NAMESPACE.NAME [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<TableName>,
    },
    /// List the snapshots, oldest first
    History {
        /// The table, as NAMESPACE.NAME
        name: TableName,
    },
    /// Make an earlier snapshot current
    Rollback {
        /// The table, as NAMESPACE.NAME
        name: TableName,
        /// A snapshot's id, a tag or a branch
        #[arg(value_name = "SNAPSHOT", required_unless_present = "Point", conflicts_with = "Point")]
        to: Option<String>,
        #[command(flatten)]
        at: Point,
    },
    /// Name a snapshot, which then never expires
    Tag {
        /// The table, as NAMESPACE.NAME
        name: TableName,
        /// The tag's name
        tag: String,
        #[command(flatten)]
        at: Point,
        /// Move the tag if it exists
        #[arg(long)]
        replace: bool,
        /// Remove the tag
        #[arg(long, conflicts_with_all = ["Point", "replace"])]
        drop: bool,
    },
    /// Rewrite small files, and files with deletes, as few sorted ones
    Compact {
        #[command(flatten)]
        upkeep: Upkeep,
        /// zstd, snappy, gzip, brotli, lz4 or uncompressed. It rewrites all files, and becomes the table's codec
        #[arg(long)]
        codec: Option<Codec>,
        /// Rewrite every file, as a new sort order needs
        #[arg(long)]
        all: bool,
    },
    /// Forget old snapshots, and delete the files that only they need
    Expire {
        #[command(flatten)]
        upkeep: Upkeep,
        /// Such as 12h or 30d [default: 5d, or all past the newest 100]
        #[arg(long, value_name = "AGE")]
        older_than: Option<Span>,
        /// Keep the newest N whatever their age. Alone, it keeps no others
        #[arg(long, value_name = "N", alias = "retain-last")]
        keep: Option<std::num::NonZeroUsize>,
    },
    /// Pack the list of files into few manifests
    RewriteManifests(Upkeep),
    /// Delete files in the table's folder that nothing refers to
    RemoveOrphans {
        #[command(flatten)]
        upkeep: Upkeep,
        /// Make it longer than any write by another engine takes [default: 3d]
        #[arg(long, value_name = "AGE")]
        older_than: Option<Span>,
    },
    /// Delete the metadata files that have left the table's log
    RemoveOldMetadata(Upkeep),
}

#[derive(Args)]
pub(crate) struct Upkeep {
    /// The table, as NAMESPACE.NAME
    name: TableName,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
#[group(multiple = false)]
pub(crate) struct Point {
    /// A snapshot's id, a tag or a branch
    #[arg(long)]
    snapshot: Option<String>,
    /// The snapshot that was current at this time
    #[arg(long)]
    time: Option<String>,
}

impl Point {
    async fn resolve(self, project: &Project) -> Result<Option<AsOf>> {
        match self.time {
            Some(time) => Ok(Some(project.sql_session().point_at(&time).await?)),
            None => Ok(self.snapshot.map(AsOf::Name)),
        }
    }
}

/// A result as JSON and as text.
type Shown = (Value, String);

impl TableCommand {
    pub(crate) async fn execute(self, project: &Project, folder: &Path) -> Result<Shown> {
        let warehouse = project.warehouse();
        let (document, text) = match self {
            Self::Register { name, metadata_file, relocate } => {
                let here = std::env::current_dir()?;
                let locate = |path: PathBuf| icebrew::io::resolve(&here, &found_from(folder, path).to_string_lossy());
                let prefixes = relocate.into_iter().map(|(old, new)| (old, locate(new.into()))).collect();
                now_at(&warehouse.register(&name, &locate(metadata_file), prefixes).await?, "is registered")
            }
            Self::Explain { name, condition } => {
                shown(project.sql_session().explain(&name, condition.as_deref()).await?, text::explanation)
            }
            Self::Tree { name, at, files } => {
                let table = warehouse.table(&name).await?;
                let table = at.resolve(project).await?.map_or(Ok(table.clone()), |at| table.as_of(&at))?;
                shown(table.tree(files).await?, text::tree)
            }
            Self::Health { names } => {
                let mut tables = Vec::new();
                for name in if names.is_empty() { warehouse.tables().await? } else { names } {
                    tables.push(Health::of(&warehouse.table(&name).await?).await?);
                }
                (json!({ "tables": tables }), tables.iter().map(text::health).collect())
            }
            Self::History { name } => {
                let (snapshots, text) =
                    rows_as_json_and_text(warehouse.engine().history(&warehouse.table(&name).await?)?).await?;
                (json!({ "snapshots": snapshots }), text)
            }
            Self::Rollback { name, to, at } => {
                let to = at.resolve(project).await?.unwrap_or(AsOf::Name(to.unwrap_or_default()));
                now_at(&warehouse.table_to_change(&name).await?.rollback(&to).await?, "is rolled back")
            }
            Self::Tag { name, tag, drop: true, .. } => now_at(
                &warehouse.table_to_change(&name).await?.drop_ref(RefKind::Tag, &tag).await?,
                &format!("has no tag `{tag}` now"),
            ),
            Self::Tag { name, tag, at, replace, .. } => {
                let new = NewRef { at: at.resolve(project).await?, replace, ..NewRef::tag(&tag) };
                let table = warehouse.table_to_change(&name).await?.create_ref(&new).await?;
                now_at(&table.as_of(&AsOf::Name(new.name))?, &format!("has the tag `{tag}`"))
            }
            Self::Compact { upkeep, codec, all } => {
                let options = Compaction { codec, all, only_where_due: false, dry_run: upkeep.dry_run };
                upkeep
                    .run(
                        project,
                        async |table| Ok(warehouse.engine().compact(table, &options).await?),
                        text::compaction,
                    )
                    .await?
            }
            Self::Expire { upkeep, older_than, keep } => {
                let retention = Retention { older_than: older_than.map(Span::duration), keep: keep.map(Into::into) };
                upkeep
                    .run(project, async |table| Ok(table.expire(retention, upkeep.dry_run).await?), text::expiry)
                    .await?
            }
            Self::RewriteManifests(upkeep) => {
                upkeep
                    .run(project, async |table| Ok(table.rewrite_manifests(upkeep.dry_run).await?), text::manifests)
                    .await?
            }
            Self::RemoveOrphans { upkeep, older_than } => {
                let age = older_than.map_or(ORPHAN_AGE, Span::duration);
                upkeep
                    .run(project, async |table| Ok(table.remove_orphans(age, upkeep.dry_run).await?), text::removal)
                    .await?
            }
            Self::RemoveOldMetadata(upkeep) => {
                upkeep
                    .run(project, async |table| Ok(table.remove_old_metadata(upkeep.dry_run).await?), text::removal)
                    .await?
            }
        };
        Ok((document, printable(&text)))
    }
}

impl Upkeep {
    async fn run<T: Serialize>(
        &self,
        project: &Project,
        work: impl AsyncFnOnce(&Table) -> Result<T>,
        describe: fn(&T) -> Option<String>,
    ) -> Result<Shown> {
        let done = work(&project.warehouse().table_to_change(&self.name).await?).await?;
        let mut document = json!(done);
        (document["table"], document["dry_run"]) = (json!(self.name), json!(self.dry_run));
        Ok((document, text::steps(&self.name, describe(&done), self.dry_run)))
    }
}

fn shown<T: Serialize>(result: T, text: fn(&T) -> String) -> Shown {
    (json!(result), text(&result))
}

fn now_at(table: &Table, what: &str) -> Shown {
    let id = table.snapshot().map(|snapshot| snapshot.snapshot_id());
    let at = id.map(|id| format!(", at snapshot {id}")).unwrap_or_default();
    (json!({ "table": table.name(), "snapshot_id": id }), format!("{} {what}{at}\n", table.name()))
}
