//! From settings to one value, with every `${…}` filled in.
//!
//! `hocon-parser` 1.14 only parses. Its own merging loses a template when a later key adds to the definition.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use hocon::{HoconValue as Value, ScalarValue};
use icebrew_core::Secret;
use indexmap::IndexMap;
use itertools::Itertools;

use super::settings::{Effect, MAX_NESTING, Mistake, Setting, Substitution, Written};

/// Of all the values that substitutions copy. Each can double the one before.
const MOST_COPIED: ByteSize = ByteSize::mib(256);
/// Of substitutions, lists and objects that wait for one another.
const MAX_DEPTH: usize = 2 * MAX_NESTING;
const MIXED: &str = "it joins values of different kinds, such as text and an object; is a comma missing?";

/// `None` is for a `${?…}` of something that is not set.
type Outcome = Result<Option<Value>, Mistake>;

/// Returns the document, and the variables of the environment that went into it.
pub(super) fn resolve(settings: &[Setting]) -> Result<(Value, Vec<(String, Secret)>), Mistake> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    settings.iter().enumerate().for_each(|(at, setting)| by_key.entry(&setting.key[..]).or_default().push(at));
    let outcomes = vec![None; settings.len()];
    let mut resolver = Resolver { settings, by_key, outcomes, variables: IndexMap::new(), depth: 0, copied: 0 };
    let document = merged(settings.iter().enumerate().map(|(at, setting)| (setting, resolver.outcome(at))))?;
    Ok((document, resolver.variables.into_iter().collect()))
}

struct Resolver<'a> {
    settings: &'a [Setting],
    /// Positions in `settings`.
    by_key: BTreeMap<&'a [String], Vec<usize>>,
    outcomes: Vec<Option<Outcome>>,
    variables: IndexMap<String, Secret>,
    depth: usize,
    copied: usize,
}

impl Resolver<'_> {
    fn outcome(&mut self, at: usize) -> Outcome {
        if let Some(known) = &self.outcomes[at] {
            return known.clone();
        }
        let setting = &self.settings[at];
        // What a substitution finds if it leads back here.
        self.outcomes[at] = Some(Err(setting.place.mistake("its substitutions go in a circle")));
        let outcome = self.evaluate(&setting.value, setting);
        self.outcomes[at].insert(outcome).clone()
    }

    fn evaluate(&mut self, written: &Written, owner: &Setting) -> Outcome {
        if self.depth > MAX_DEPTH {
            return Err(owner.place.mistake(format!("its substitutions lead over {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let outcome = match written {
            Written::Plain(value) | Written::Space(value) => Ok(Some(value.clone())),
            Written::List(items) => {
                let items = items.iter().filter_map(|item| self.evaluate(item, owner).transpose());
                items.try_collect().map(|items| Some(Value::Array(items)))
            }
            Written::Object(members) => {
                merged(members.iter().map(|member| (member, self.evaluate(&member.value, owner)))).map(Some)
            }
            Written::Joined(parts) => self.join(parts, owner),
            Written::Substitution(wanted) => self.substitute(wanted, owner),
        };
        self.depth -= 1;
        outcome
    }

    fn join(&mut self, parts: &[Written], owner: &Setting) -> Outcome {
        let mut values = Vec::new();
        for part in parts {
            values.extend(self.evaluate(part, owner)?.map(|value| (value, matches!(part, Written::Space(_)))));
        }
        let is_text = values.iter().all(|(value, _)| matches!(value, Value::Scalar(_)));
        let mut values = values.into_iter().filter(|(_, is_space)| is_text || !is_space).map(|(value, _)| value);
        let Some(mut joined) = values.next() else { return Ok(None) };
        for value in values {
            match (&mut joined, value) {
                (Value::Scalar(start), Value::Scalar(more)) => {
                    *start = ScalarValue::string(std::mem::take(&mut start.raw) + &more.raw);
                }
                (Value::Array(items), Value::Array(more)) => items.extend(more),
                (Value::Object(_), more @ Value::Object(_)) => merge(&mut joined, more),
                _ => return Err(owner.place.mistake(MIXED)),
            }
        }
        Ok(Some(joined))
    }

    fn substitute(&mut self, wanted: &Substitution, owner: &Setting) -> Outcome {
        let name = wanted.key.join(".");
        let mut found = self.find(&[&wanted.within[..], &wanted.key].concat(), owner)?;
        if found.is_none() && !wanted.within.is_empty() {
            found = self.find(&wanted.key, owner)?;
        }
        let found = found.or_else(|| match wanted.is_list {
            false => self.variable(name.clone()),
            true => {
                let items = (0..).map_while(|number| self.variable(format!("{name}_{number}"))).collect_vec();
                (!items.is_empty()).then_some(Value::Array(items))
            }
        });
        let (bytes, nesting) = found.as_ref().map_or((0, 0), extent);
        self.copied += bytes;
        let problem = match found {
            None if !wanted.is_optional => format!("`${{{name}}}` is neither a key nor a variable of the environment"),
            _ if nesting > MAX_NESTING => format!("`${{{name}}}` nests over {MAX_NESTING} deep"),
            _ if self.copied as u64 > MOST_COPIED.as_u64() => format!("substitutions copy over {MOST_COPIED}"),
            found => return Ok(found),
        };
        Err(owner.place.mistake(problem))
    }

    /// The value that `key` ends with or, if `owner` sets it, the value that it had before.
    fn find(&mut self, key: &[String], owner: &Setting) -> Outcome {
        let end = if key.starts_with(&owner.key) { owner.earlier } else { self.settings.len() };
        let above = (1..key.len()).filter_map(|length| self.by_key.get(&key[..length]));
        let within = self.by_key.range(key..).take_while(|(own, _)| own.starts_with(key)).map(|(_, at)| at);
        let bearing = above.chain(within).flatten().copied().filter(|&at| at < end).sorted().collect_vec();
        let settings = self.settings;
        let document = merged(bearing.into_iter().map(|at| (&settings[at], self.outcome(at))))?;
        Ok(key.iter().try_fold(document, |mut outer, name| members(&mut outer).swap_remove(name)))
    }

    fn variable(&mut self, name: String) -> Option<Value> {
        let text = std::env::var(&name).ok()?;
        self.variables.insert(name, text.clone().into());
        Some(Value::Scalar(ScalarValue::string(text)))
    }
}

/// The object that settings make in turn. A mistake does not count if a later value replaces it.
fn merged<'a>(settings: impl Iterator<Item = (&'a Setting, Outcome)>) -> Result<Value, Mistake> {
    let (mut document, mut mistakes) = (Value::Object(IndexMap::new()), Vec::<(&[String], _)>::new());
    for (setting, outcome) in settings {
        let replaces = setting.effect == Effect::Set && !matches!(outcome, Ok(None | Some(Value::Object(_))) | Err(_));
        mistakes.retain(|(key, _)| !(replaces && key.starts_with(&setting.key)));
        if let Err(mistake) = outcome.and_then(|value| apply(&mut document, setting, value)) {
            mistakes.push((&setting.key, mistake));
        }
    }
    mistakes.into_iter().next().map_or(Ok(document), |(_, mistake)| Err(mistake))
}

fn apply(document: &mut Value, setting: &Setting, value: Option<Value>) -> Result<(), Mistake> {
    let Some((name, above)) = setting.key.split_last() else { return Ok(()) };
    let outer = above.iter().fold(members(document), |outer, name| members(member(outer, name)));
    match (setting.effect, value) {
        (Effect::Append, item) => match outer.entry(name.clone()).or_insert(Value::Array(Vec::new())) {
            Value::Array(items) => items.extend(item),
            _ => return Err(setting.place.mistake(format!("`+=` needs a list, and `{name}` is none"))),
        },
        (_, None) => {}
        (Effect::Set, Some(value)) | (Effect::Merge, Some(value @ Value::Object(_))) => {
            merge(member(outer, name), value);
        }
        (Effect::Merge, Some(_)) => return Err(setting.place.mistake(MIXED)),
    }
    Ok(())
}

fn merge(old: &mut Value, new: Value) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) if !old.is_empty() => {
            new.into_iter().for_each(|(name, value)| merge(member(old, &name), value));
        }
        (old, new) => *old = new,
    }
}

/// One that is missing starts as an empty object.
fn member<'a>(outer: &'a mut IndexMap<String, Value>, name: &str) -> &'a mut Value {
    outer.entry(name.to_owned()).or_insert_with(|| Value::Object(IndexMap::new()))
}

/// Any other value gives way to an empty object.
fn members(value: &mut Value) -> &mut IndexMap<String, Value> {
    match value {
        Value::Object(members) => members,
        other => {
            *other = Value::Object(IndexMap::new());
            members(other)
        }
    }
}

/// Its bytes in memory, and how deep it nests.
fn extent(value: &Value) -> (usize, usize) {
    let add = |(bytes, deepest): (usize, usize), (more, depth): (usize, usize)| (bytes + more, deepest.max(depth + 1));
    match value {
        Value::Object(members) => {
            let names = size_of::<Value>() + members.keys().map(|name| size_of::<String>() + name.len()).sum::<usize>();
            members.values().map(extent).fold((names, 1), add)
        }
        Value::Array(items) => items.iter().map(extent).fold((size_of::<Value>(), 1), add),
        Value::Scalar(scalar) => (size_of::<Value>() + scalar.raw.len(), 0),
        _ => (0, 0),
    }
}
