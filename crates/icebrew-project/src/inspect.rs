//! Looking at definitions and raw files, without writing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use icebrew_actions::{ActionDefinition, Attribute, ParseStage, Preview, RawFile, SourceSpec, StagedAction};
use icebrew_core::{Slot, Suggestion, describe};
use icebrew_io::Storage;
use icebrew_table::{Engine, Settings};
use serde::Serialize;

use crate::file::render::entry;
use crate::graph::ACTIONS;
use crate::{Project, ProjectError, Result, file_error};

#[derive(Clone, Debug, Serialize)]
pub struct ParserUse {
    pub name: String,
    pub definition: Attribute,
    /// In HOCON. One that is written in Rust has none.
    #[serde(skip)]
    pub text: Option<String>,
    /// Each `ACTION.COLUMN` that it gives or is an input of.
    pub used_by: Vec<String>,
}

impl Project {
    /// A source of events, by a name that a caller gave.
    pub(crate) fn source(&self, name: &str) -> Result<&SourceSpec> {
        self.file.sources.get(name).ok_or_else(|| {
            let nearest = Suggestion::nearest(name, self.file.sources.keys());
            ProjectError::InvalidRequest(format!("there is no source `{name}`{nearest}"))
        })
    }

    /// The actions of a source. Retired ones too, as far as their parsers are still there.
    pub(crate) fn actions_of(&self, source: &str) -> impl Iterator<Item = (&str, ActionDefinition)> {
        // Looking up an action's parsers costs far more than asking for its source.
        let is_own = move |name: &&str| self.registry.action(name).is_ok_and(|it| it.pre_transform().source == source);
        let own = self.registry.action_names().filter(is_own);
        own.filter_map(|name| Some((name, self.registry.definition(name, self.file.timezone).ok()?)))
    }

    pub(crate) fn live_actions_of(&self, source: &str) -> impl Iterator<Item = (&str, ActionDefinition)> {
        self.actions_of(source).filter(|(name, _)| self.file.actions.get(*name).is_none_or(|action| !action.retired))
    }

    /// Every parser, and who uses it.
    pub fn parsers(&self) -> Result<Vec<ParserUse>> {
        let registry = &self.registry;
        let mut columns: Vec<(String, BTreeSet<String>)> = Vec::new();
        for action in registry.action_names() {
            for (column, parser) in registry.action(action)?.parse_columns().parsers {
                columns.push((format!("{action}.{column}"), registry.parsers_behind(&parser).unwrap_or_default()));
            }
        }
        let describe = |name: &str| {
            let users = columns.iter().filter(|(_, parsers)| parsers.contains(name)).map(|(column, _)| column.clone());
            let text =
                self.file.parsers.get(name).map(|it| self.masked(&entry("parsers", name, &serde_json::json!(it))));
            Ok(ParserUse {
                text,
                name: name.to_owned(),
                definition: registry.attribute(name)?,
                used_by: users.collect(),
            })
        };
        registry.parser_names().map(describe).collect()
    }

    /// What `action` makes of `file`: its first `limit` rows and rejects, and counts of all.
    /// If the file is one of a dated source's, its day's limits on lateness apply.
    pub async fn try_action(&self, action: &str, file: &Path, limit: usize) -> Result<Preview> {
        let name = action.strip_prefix(&format!("{ACTIONS}.")).unwrap_or(action);
        self.registry.action(name).map_err(|error| ProjectError::InvalidRequest(error.to_string()))?;
        let invalid = |error| self.invalid(&format!("{ACTIONS}.{name}"), describe(&error));
        let definition = self.registry.definition(name, self.file.timezone).map_err(invalid)?;
        definition.layout(self.engine(), &self.registry).map_err(invalid)?;

        let path = if file.exists() { file.to_owned() } else { icebrew_io::path_from(&self.folder, file) };
        let files = find(self.engine().storage(), &self.folder, &[path]).await?;
        let source = self.file.sources.get(&definition.source).cloned().unwrap_or_default();
        let mut arrival_day: Option<Slot> = None;
        if source.is_dated() && source.path.is_some() {
            let holds_all =
                |listed: &Vec<RawFile>| files.iter().all(|file| listed.iter().any(|listed| listed.name == file.name));
            arrival_day = source
                .list(&self.warehouse, &self.folder)
                .await?
                .files
                .into_iter()
                .find(|(_, listed)| holds_all(listed))
                .and_then(|(day, _)| day);
        }
        let actions = vec![StagedAction { name: name.to_owned(), definition, build: true }];
        let erased = crate::erase::Erased::load(self).await?.of_source(self, &actions[0].definition.source);
        let stage = ParseStage { files, arrival_day, max_lateness: source.max_lateness, actions, erased };
        Ok(stage.preview(self.engine(), &self.registry, limit).await?)
    }
}

/// Drafts a project file from a sample of raw events. Folders are taken whole.
pub async fn infer(paths: &[PathBuf]) -> Result<String> {
    let engine = Engine::new(Storage::new()?, Settings::default())?;
    // Relative to nothing, so that the draft runs wherever it is saved.
    let files = find(engine.storage(), Path::new("/nowhere"), paths).await?;
    Ok(icebrew_actions::infer(&engine, files).await?)
}

/// The files at `paths`, named relative to `folder`.
async fn find(storage: &Storage, folder: &Path, paths: &[PathBuf]) -> Result<Vec<RawFile>> {
    let mut files = Vec::new();
    for path in paths {
        let absolute = icebrew_io::path_from(&std::env::current_dir().map_err(file_error("find", path))?, path);
        let found = RawFile::find(storage, folder, &icebrew_io::Glob::escape(&absolute.to_string_lossy())).await?;
        if found.is_empty() {
            return Err(ProjectError::InvalidRequest(format!("there is no file at `{}`", path.display())));
        }
        files.extend(found);
    }
    Ok(files)
}
