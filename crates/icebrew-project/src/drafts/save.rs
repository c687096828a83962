//! Writes drafts and retirements under `definitions/`. No file is written unless the project works with it.

use std::io::Write;
use std::sync::Arc;

use icebrew_table::TableName;

use super::{ActionDraft, refused};
use crate::graph::ACTIONS;
use crate::state::Ledger;
use crate::{Project, ProjectError, Result, file_error};

pub(super) fn file_of(action: &str) -> String {
    format!("definitions/{action}.conf")
}

impl Project {
    /// Writes `definitions/NAME.conf`, and returns that name. Open the project again to see the action.
    ///
    /// With `replace`, it may take the place of an [editable](Project::editable) action.
    pub async fn save(&self, draft: &ActionDraft, replace: bool) -> Result<String> {
        let project = self.with_draft(draft).await?;
        if !replace && self.registry.action(&draft.name).is_ok() {
            return Err(ProjectError::DefinitionChanged(format!("there is an action `{}` already", draft.name)));
        }
        self.refuse_if_built(&draft.name).await?;
        self.write_definition(project, file_of(&draft.name), &draft.name).await
    }

    /// Writes `definitions/NAME.retired.conf`, and returns that name. The table stays, and is no longer built.
    pub async fn retire(&self, name: &str) -> Result<String> {
        self.registry.action(name).map_err(refused)?;
        let file = file_of(&format!("{name}.retired"));
        match self.file.actions.get(name) {
            None => return Err(refused(format!("`{name}` is written in Rust"))),
            Some(action) if action.retired => return Err(refused(format!("`{name}` is retired already"))),
            _ if self.texts.get(&file).is_some() => return Err(refused(format!("`{file}` exists"))),
            _ => {}
        }
        let project = self.with_file(&file, format!("{ACTIONS}.{name}.retired = true\n"))?;
        if !project.file.actions[name].retired {
            return Err(refused(format!("a later file sets `retired` of `{name}`; change it there")));
        }
        self.write_definition(project, file, name).await
    }

    /// The draft of an action that is not built, and whose file is as [`Project::save`] wrote it.
    pub async fn editable(&self, name: &str) -> Result<ActionDraft> {
        let mut draft = self.draft_of(name)?;
        self.refuse_if_built(name).await?;
        let text = self.texts.get(&file_of(name)).unwrap_or_default();
        let declared =
            text.lines().filter_map(|line| line.strip_prefix("parsers.")?.split([' ', '"']).find(|it| !it.is_empty()));
        draft.parsers =
            declared.filter_map(|name| Some((name.to_owned(), self.file.parsers.get(name)?.clone()))).collect();
        if draft.text() != text {
            return Err(ProjectError::DefinitionChanged(format!(
                "`{name}` is written by hand; edit its file, or add a new version"
            )));
        }
        Ok(draft)
    }

    pub(super) fn has_file(&self, action: &str) -> bool {
        self.folder.join(file_of(action)).symlink_metadata().is_ok()
    }

    async fn refuse_if_built(&self, name: &str) -> Result<()> {
        let table = self.warehouse.find(&TableName::new(ACTIONS, name)).await?;
        match Ledger::of(table.as_ref()).await?.days.is_empty() {
            true => Ok(()),
            false => Err(ProjectError::DefinitionChanged(format!(
                "`{name}` is built, so it cannot be edited; add a new version"
            ))),
        }
    }

    /// `project` is this one with `file` in it, which must change no action but `action`.
    async fn write_definition(&self, project: Self, file: String, action: &str) -> Result<String> {
        let meaning = |project: &Self, name| project.registry.definition(name, self.file.timezone).ok();
        let mut others = self.registry.action_names().filter(|name| *name != action);
        if let Some(other) = others.find(|name| meaning(self, name) != meaning(&project, name)) {
            return Err(ProjectError::DefinitionChanged(format!("that would change `{other}`, which shares a parser")));
        }
        let project = Arc::new(project);
        project.pipeline().await?;
        let (path, folder) = (self.folder.join(&file), self.folder.join("definitions"));
        let write = || {
            std::fs::create_dir_all(&folder)?;
            // Its name starts with a dot, so no project reads it half written.
            let mut draft = tempfile::Builder::new().make_in(&folder, |path| std::fs::File::create_new(path))?;
            draft.write_all(project.texts.get(&file).unwrap_or_default().as_bytes())?;
            draft.as_file().sync_all()?;
            Ok(if self.texts.get(&file).is_some() { draft.persist(&path)? } else { draft.persist_noclobber(&path)? })
        };
        write().map_err(file_error("write", &path))?;
        Ok(file)
    }
}
