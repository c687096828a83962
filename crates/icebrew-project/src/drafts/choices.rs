//! What there is to pick from: the event types of a source, and the attributes of one.

use std::collections::BTreeMap;

use icebrew_actions::{Discovery, FoundAttribute, RawFile, ValueType, identifier};
use icebrew_core::{Slot, split_version};
use itertools::Itertools;
use serde::Serialize;

use super::{ActionDraft, next_version, refused};
use crate::state::LineRecord;
use crate::{Overview, Project, Result};

/// Of the days that runs have read, how many are searched for event types.
const RECENT_DAYS: usize = 30;

#[derive(Clone, Debug, Serialize)]
pub struct EventTypes {
    /// The path that tells events apart, if one does.
    pub path: Option<String>,
    /// Those with no action first, then the most frequent.
    pub types: Vec<EventType>,
}

#[derive(Clone, Debug, Serialize)]
pub struct EventType {
    pub name: String,
    /// The newest arrival day that has it.
    pub day: Option<Slot>,
    /// On that day. Unknown until a run has read it.
    pub count: Option<u64>,
    pub actions: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct AttributeChoices {
    /// How many events were sampled.
    pub events: usize,
    /// The parsers that the project has and these events suit, the most used first.
    pub parsers: Vec<KnownParser>,
    /// The other attributes, each with a free name for its parser.
    pub attributes: Vec<(String, FoundAttribute)>,
    /// A start, with what all of the source's actions share.
    pub draft: ActionDraft,
}

#[derive(Clone, Debug, Serialize)]
pub struct KnownParser {
    pub name: String,
    pub uses: usize,
    /// With the name that most actions give its column.
    #[serde(flatten)]
    pub found: FoundAttribute,
}

impl Project {
    /// The types that runs met lately, and those at the start of the newest raw files.
    pub async fn event_types(&self, overview: &Overview, source: &str) -> Result<EventTypes> {
        let (day, files) = self.raw_day(source, None).await?;
        let sampled = Discovery::of(self.engine(), files, self.type_path(source), None).await?;
        let mut seen = BTreeMap::new();
        let days = overview.sources.iter().filter(|known| known.name == source).flat_map(|known| &known.days);
        if let Some(rejects) = overview.rejects(source) {
            let read = async |&day: &Option<Slot>| LineRecord::of(rejects, day).await.map(|record| (day, record));
            for (day, record) in futures::future::try_join_all(days.rev().take(RECENT_DAYS).map(read)).await? {
                record
                    .event_types
                    .into_iter()
                    .for_each(|(name, count)| _ = seen.entry(name).or_insert((day, Some(count))));
            }
        }
        sampled.types.into_keys().for_each(|name| _ = seen.entry(name).or_insert((day, None)));
        let mut named = self.actions_by_type(source);
        let types = seen.into_iter().map(|(name, (day, count))| EventType {
            actions: named.remove(&name).unwrap_or_default(),
            name,
            day,
            count,
        });
        let types = types.sorted_by_key(|kind| (!kind.actions.is_empty(), std::cmp::Reverse(kind.count)));
        Ok(EventTypes { path: sampled.type_path, types: types.collect() })
    }

    /// The attributes of the events of one type, or with none of all, at the start of an arrival day.
    pub async fn attribute_choices(
        &self,
        source: &str,
        event_type: Option<&str>,
        day: Option<Slot>,
    ) -> Result<AttributeChoices> {
        let (engine, (_, files)) = (self.engine(), self.raw_day(source, day).await?);
        let type_path = match self.type_path(source) {
            // A sample of one type would not show which path tells types apart.
            None => Discovery::of(engine, files.clone(), None, None).await?.type_path,
            known => known,
        };
        let found = Discovery::of(engine, files, type_path, event_type.map(str::to_owned)).await?;
        let siblings: Vec<_> = self.live_actions_of(source).map(|(name, _)| self.draft_of(name)).try_collect()?;
        let columns =
            siblings.iter().flat_map(|action| &action.columns).map(|(column, parser)| (parser.as_str(), column));
        let (columns, mut parsers) = (columns.into_group_map(), Vec::new());
        for name in self.registry.parser_names() {
            let (attribute, columns) =
                (self.registry.attribute(name)?, columns.get(name).map_or(&[][..], Vec::as_slice));
            if let Some(&rarest) = found.read_by(&attribute).iter().min_by(|a, b| a.share.total_cmp(&b.share)) {
                let commonest = columns.iter().counts().into_iter().max_by_key(|&(column, count)| (count, column));
                let stem = split_version(name).map_or(name, |(stem, _)| stem);
                let column = commonest.map_or(stem, |(column, _)| column).to_owned();
                let parser = icebrew_actions::ParserSpec { sql: None, ..attribute.parser };
                let found = FoundAttribute { column, parser, ..rarest.clone() };
                parsers.push(KnownParser { name: name.to_owned(), uses: columns.len(), found });
            }
        }
        parsers.sort_by_key(|parser| std::cmp::Reverse(parser.uses));
        let is_known = |attribute: &FoundAttribute| {
            let paths = parsers.iter().filter_map(|known| known.found.parser.path.as_deref());
            paths.map(|path| path.trim_start_matches("$.")).any(|path| Some(path) == attribute.parser.path.as_deref())
        };
        let named =
            |attribute: FoundAttribute| (next_version(&attribute.column, self.registry.parser_names()), attribute);
        let attributes = found.attributes.into_iter().filter(|attribute| !is_known(attribute)).map(named).collect_vec();

        let name = next_version(&identifier(event_type.unwrap_or(source)), self.registry.action_names());
        let mut draft = ActionDraft { name, source: source.to_owned(), ..shared_by(&siblings, &parsers) };
        if let Some((path, event_type)) = found.type_path.zip(event_type) {
            draft.matches.insert(path, vec![event_type.into()]);
        }
        let is_time = |(_, found): &&(_, FoundAttribute)| found.parser.value_type == Some(ValueType::Timestamp);
        if let Some((name, time)) = attributes.iter().find(is_time).filter(|_| draft.time.is_empty()) {
            draft.time.clone_from(&time.column);
            draft.columns.insert(time.column.clone(), name.clone());
            draft.parsers.insert(name.clone(), time.parser.clone());
        }
        Ok(AttributeChoices { events: found.events, parsers, attributes, draft })
    }

    /// The files of an arrival day, by default the newest that has any.
    pub(super) async fn raw_day(&self, source: &str, day: Option<Slot>) -> Result<(Option<Slot>, Vec<RawFile>)> {
        let days = self.source(source)?.list(&self.warehouse, &self.folder).await?.files.into_iter();
        let found = days.rev().find(|(own, files)| !files.is_empty() && (day.is_none() || *own == day));
        let on_day = day.map(|day| format!(" for {day}")).unwrap_or_default();
        found.ok_or_else(|| refused(format!("source `{source}` has no raw events{on_day}")))
    }

    fn type_path(&self, source: &str) -> Option<String> {
        let definitions = self.live_actions_of(source).map(|(_, definition)| definition).collect_vec();
        icebrew_actions::type_path(definitions.iter()).cloned()
    }

    /// The actions of a source that name each event type.
    pub(crate) fn actions_by_type(&self, source: &str) -> std::collections::HashMap<String, Vec<String>> {
        let definitions = self.live_actions_of(source).collect_vec();
        let path = icebrew_actions::type_path(definitions.iter().map(|(_, definition)| definition));
        let named = definitions.iter().flat_map(|(name, definition)| {
            let values = path.and_then(|path| definition.matches.get(path)).into_iter().flatten();
            values.filter_map(move |value| Some((value.text()?.to_owned(), (*name).to_owned())))
        });
        named.into_group_map()
    }
}

/// What all `actions` have in common, as far as `parsers` can read it.
fn shared_by(actions: &[ActionDraft], parsers: &[KnownParser]) -> ActionDraft {
    let Some(mut shared) = actions.first().cloned() else { return ActionDraft::default() };
    shared.matches.retain(|path, values| actions.iter().all(|action| action.matches.get(path) == Some(values)));
    shared.columns.retain(|column, parser| {
        actions.iter().all(|action| action.columns.get(column) == Some(parser))
            && parsers.iter().any(|known| known.name == *parser)
    });
    let has_all =
        |terms: &[String]| terms.iter().all(|term| shared.columns.contains_key(term.split(' ').next().unwrap_or(term)));
    // A part of a key would drop rows that are no duplicates.
    let mut keys = actions.iter().filter_map(|action| action.dedup.as_ref());
    ActionDraft {
        dedup: keys.find(|dedup| has_all(&dedup.key) && has_all(&dedup.order)).cloned(),
        sort: actions.iter().map(|action| &action.sort).find(|sort| has_all(sort)).cloned().unwrap_or_default(),
        time: Some(shared.time.clone()).filter(|time| shared.columns.contains_key(time)).unwrap_or_default(),
        matches: shared.matches,
        columns: shared.columns,
        ..ActionDraft::default()
    }
}
