//! Actions that are put together from raw events, tried, and saved under `definitions/`.

mod choices;
mod save;

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use icebrew_actions::{Dedup, Literal, ParseStage, ParserSpec, Preview, StagedAction};
use icebrew_core::{Slot, check_versioned_name, describe, split_version};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::choices::{AttributeChoices, EventType, EventTypes, KnownParser};
use crate::file::render::entry;
use crate::graph::ACTIONS;
use crate::{Project, ProjectError, Result};

/// How much of a day's raw text a preview reads.
const PREVIEW_BYTES: usize = 32 << 20;
const MAX_SQL_CHARS: usize = 4000;
/// These make values of any size from a few characters, and a preview runs in a shared server.
const UNBOUNDED_FUNCTIONS: [&str; 9] = [
    "repeat",
    "lpad",
    "rpad",
    "range",
    "generate_series",
    "array_repeat",
    "list_repeat",
    "array_resize",
    "list_resize",
];

/// An action with the keys of the project file, and the new parsers that it needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ActionDraft {
    pub name: String,
    pub description: Option<String>,
    pub owner: Option<String>,
    pub source: String,
    #[serde(rename = "match")]
    pub matches: BTreeMap<String, Vec<Literal>>,
    pub time: String,
    pub columns: IndexMap<String, String>,
    #[serde(rename = "where")]
    pub filter: Option<String>,
    pub dedup: Option<Dedup>,
    pub sort: Vec<String>,
    pub parsers: IndexMap<String, ParserSpec>,
}

impl ActionDraft {
    /// In HOCON.
    pub fn text(&self) -> String {
        let mut action = json!(self);
        for (path, values) in &self.matches {
            if let [only] = &values[..]
                && let Some(text) = only.text()
            {
                action["match"][path] = text.parse::<bool>().map_or(json!(text), |truth| json!(truth));
            }
        }
        action.as_object_mut().into_iter().for_each(|keys| keys.retain(|key, _| key != "name" && key != "parsers"));
        let parsers = self.parsers.iter().map(|(name, parser)| entry("parsers", name, &json!(parser))).join("");
        let gap = if parsers.is_empty() { "" } else { "\n" };
        format!("{parsers}{gap}{}", entry(ACTIONS, &self.name, &action))
    }

    fn check(&self) -> Result<()> {
        let mut names = self.parsers.keys().chain([&self.name]);
        names.try_for_each(|name| check_versioned_name(name)).map_err(refused)?;
        if self.columns.is_empty() {
            return Err(refused("pick one or more attributes"));
        }
        for sql in self.parsers.values().filter_map(|parser| parser.sql.as_ref()).chain(&self.filter) {
            if sql.chars().count() > MAX_SQL_CHARS {
                return Err(refused(format!("SQL in a draft has at most {MAX_SQL_CHARS} characters")));
            }
            let tokens = Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default();
            for pair in tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).tuple_windows() {
                if let (Token::Word(name), Token::LParen) = pair
                    && UNBOUNDED_FUNCTIONS.contains(&name.value.to_lowercase().as_str())
                {
                    return Err(refused(format!("a draft cannot use `{}`; write this action by hand", name.value)));
                }
            }
        }
        Ok(())
    }
}

impl Project {
    pub(crate) fn draft_of(&self, name: &str) -> Result<ActionDraft> {
        let action = self.registry.action(name).map_err(refused)?;
        let (before, columns, after) = (action.pre_transform(), action.parse_columns(), action.post_transform());
        let declared = self.file.actions.get(name);
        Ok(ActionDraft {
            name: name.to_owned(),
            description: declared.and_then(|action| action.description.clone()),
            owner: declared.and_then(|action| action.owner.clone()),
            source: before.source,
            matches: before.matches,
            time: columns.time,
            columns: columns.parsers,
            filter: after.filter,
            dedup: after.dedup,
            sort: after.sort,
            parsers: IndexMap::new(),
        })
    }

    /// A copy of an action, under its next free version.
    pub fn successor_of(&self, name: &str) -> Result<ActionDraft> {
        let draft = self.draft_of(name)?;
        if !self.file.actions.contains_key(name) {
            return Err(refused(format!("`{name}` is written in Rust")));
        } else if self.masked(&draft.text()) != draft.text() {
            return Err(refused(format!("`{name}` takes values from the environment; copy it by hand")));
        }
        Ok(ActionDraft { name: next_version(name, self.registry.action_names()), ..draft })
    }

    /// What `draft` makes of the start of an arrival day, by default the newest. It writes nothing.
    pub async fn preview(&self, draft: &ActionDraft, day: Option<Slot>, limit: usize) -> Result<Preview> {
        let project = self.with_draft(draft).await?;
        let definition = project.registry.definition(&draft.name, self.file.timezone)?;
        let (arrival_day, files) = self.raw_day(&draft.source, day).await?;
        let actions = vec![StagedAction { name: draft.name.clone(), definition, build: true }];
        let erased = crate::erase::Erased::load(self).await?.of_source(self, &draft.source);
        let stage =
            ParseStage { files, arrival_day, max_lateness: self.source(&draft.source)?.max_lateness, actions, erased };
        Ok(stage.preview_start(self.engine(), &project.registry, limit, PREVIEW_BYTES).await?)
    }

    /// The project as it would be with `draft` saved.
    async fn with_draft(&self, draft: &ActionDraft) -> Result<Self> {
        draft.check()?;
        self.source(&draft.source)?;
        let own = match self.registry.action(&draft.name) {
            Ok(_) => self.editable(&draft.name).await?.parsers,
            Err(_) if self.has_file(&draft.name) => {
                return Err(ProjectError::DefinitionChanged(format!("`{}` exists", save::file_of(&draft.name))));
            }
            Err(_) => IndexMap::new(),
        };
        // HOCON would merge the two, and so change the tables that use the first.
        let is_taken = |name: &&String| !own.contains_key(*name) && self.registry.attribute(name).is_ok();
        if let Some(name) = draft.parsers.keys().find(is_taken) {
            return Err(refused(format!("there is a parser `{name}` already; pick it, or give yours another name")));
        }
        let project = self.with_file(&save::file_of(&draft.name), draft.text())?;
        let definition = project.registry.definition(&draft.name, self.file.timezone).map_err(described)?;
        definition.layout(self.engine(), &project.registry).map_err(described)?;
        match definition.column_lost_to_dedup() {
            Some(column) => Err(refused(format!(
                "`{column}` gives a row per element, and all but one would be dropped as duplicates; \
                 add a column that tells the elements apart to the key"
            ))),
            None => Ok(project),
        }
    }
}

/// `name`, with or without a version, under the first version that is after all `taken` ones.
fn next_version<'a>(name: &str, taken: impl Iterator<Item = &'a str>) -> String {
    let stem = split_version(name).map_or(name, |(stem, _)| stem);
    let versions = taken.filter_map(split_version).filter(|(other, _)| *other == stem);
    let last = versions.map(|(_, version)| u64::from(version)).max();
    format!("{stem}_v{}", last.unwrap_or(0) + 1)
}

fn refused(problem: impl ToString) -> ProjectError {
    ProjectError::InvalidRequest(problem.to_string())
}

fn described(error: icebrew_actions::ActionError) -> ProjectError {
    refused(describe(&error))
}
