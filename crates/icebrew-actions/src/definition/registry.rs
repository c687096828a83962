use std::collections::BTreeSet;
use std::sync::Arc;

use icebrew_core::{Suggestion, Zone, check_versioned_name};
use indexmap::IndexMap;

use super::{Action, ActionDefinition, ActionSpec, Attribute, AttributeParser, Input, ParserSpec};
use crate::{ActionError, Result, invalid};

/// The most attributes that one column may be computed from, which also ends a cycle of `inputs`.
const MAX_INPUTS: usize = 100;

/// Parsers and actions by versioned name, declared or written in Rust.
#[derive(Clone, Default)]
pub struct Registry {
    parsers: IndexMap<String, Parser>,
    actions: IndexMap<String, Registered>,
}

#[derive(Clone)]
enum Parser {
    Declared(ParserSpec),
    Code(Arc<dyn AttributeParser>),
}

#[derive(Clone)]
struct Registered {
    action: Arc<dyn Action>,
    is_code: bool,
}

impl Registry {
    pub fn declare_parser(&mut self, name: &str, parser: ParserSpec) -> Result<&mut Self> {
        parser.check()?;
        insert(&mut self.parsers, name, Parser::Declared(parser)).map(|()| self)
    }

    /// The name stands for the code: give changed code a new version.
    pub fn add_parser(&mut self, name: &str, parser: impl AttributeParser + 'static) -> Result<&mut Self> {
        insert(&mut self.parsers, name, Parser::Code(Arc::new(parser))).map(|()| self)
    }

    pub fn declare_action(&mut self, name: &str, action: ActionSpec) -> Result<&mut Self> {
        insert(&mut self.actions, name, Registered { action: Arc::new(action), is_code: false }).map(|()| self)
    }

    /// The name stands for the code: give changed code a new version.
    pub fn add_action(&mut self, name: &str, action: impl Action + 'static) -> Result<&mut Self> {
        insert(&mut self.actions, name, Registered { action: Arc::new(action), is_code: true }).map(|()| self)
    }

    pub fn parser_names(&self) -> impl Iterator<Item = &str> {
        self.parsers.keys().map(String::as_str)
    }

    pub fn action_names(&self) -> impl Iterator<Item = &str> {
        self.actions.keys().map(String::as_str)
    }

    pub fn action(&self, name: &str) -> Result<&Arc<dyn Action>> {
        self.registered(name).map(|registered| &registered.action)
    }

    /// Looks up all that an action names.
    pub fn definition(&self, name: &str, timezone: Zone) -> Result<ActionDefinition> {
        let Registered { action, is_code } = self.registered(name)?;
        let (before, columns, after) = (action.pre_transform(), action.parse_columns(), action.post_transform());
        let column = |(column, parser): (String, String)| match self.attribute(&parser) {
            Ok(attribute) => Ok((column, attribute)),
            Err(error) => Err(error.within(format!("column `{column}`"))),
        };
        Ok(ActionDefinition {
            source: before.source,
            matches: before.matches,
            time: columns.time,
            columns: columns.parsers.into_iter().map(column).collect::<Result<_>>()?,
            filter: after.filter,
            dedup: after.dedup.filter(|dedup| *dedup != super::Dedup::default()),
            sort: after.sort,
            timezone,
            every: Default::default(),
            code: is_code.then(|| name.to_owned()),
        })
    }

    pub fn attribute(&self, parser: &str) -> Result<Attribute> {
        self.resolve(&Input::Parser(parser.to_owned()), &mut Vec::new())
    }

    /// The parser and those that it takes as inputs, at any depth.
    pub fn parsers_behind(&self, parser: &str) -> Result<BTreeSet<String>> {
        let mut used = Vec::new();
        self.resolve(&Input::Parser(parser.to_owned()), &mut used)?;
        Ok(used.into_iter().collect())
    }

    pub(crate) fn parser_code(&self, name: &str) -> Result<Arc<dyn AttributeParser>> {
        match self.parser(name)? {
            Parser::Code(code) => Ok(Arc::clone(code)),
            Parser::Declared(_) => invalid(format!("`{name}` is not a parser written in Rust")),
        }
    }

    fn resolve(&self, input: &Input, used: &mut Vec<String>) -> Result<Attribute> {
        let (mut parser, code) = match input {
            Input::Declared(parser) => parser.check().map(|()| (parser.clone(), None))?,
            Input::Parser(name) if used.len() >= MAX_INPUTS => {
                return invalid(format!("`{name}` is its own input, or one of over {MAX_INPUTS}"));
            }
            Input::Parser(name) => {
                used.push(name.clone());
                match self.parser(name)? {
                    Parser::Declared(parser) => (parser.clone(), None),
                    Parser::Code(code) => {
                        let parser = ParserSpec {
                            required: code.required(),
                            on_error: code.on_error(),
                            ..ParserSpec::default()
                        };
                        (parser, Some((name, code)))
                    }
                }
            }
        };
        let inputs: Vec<_> = match code {
            Some((_, code)) => {
                code.inputs().into_iter().enumerate().map(|(position, input)| (position.to_string(), input)).collect()
            }
            None => parser.inputs.drain(..).map(|(alias, name)| (alias, Input::Parser(name))).collect(),
        };
        let inputs =
            inputs.into_iter().map(|(alias, input)| Ok((alias, self.resolve(&input, used)?))).collect::<Result<_>>()?;
        Ok(Attribute { parser, inputs, code: code.map(|(name, _)| name.clone()) })
    }

    fn parser(&self, name: &str) -> Result<&Parser> {
        let unknown = || ActionError::UnknownParser {
            name: name.to_owned(),
            nearest: Suggestion::nearest(name, self.parsers.keys()),
        };
        self.parsers.get(name).ok_or_else(unknown)
    }

    fn registered(&self, name: &str) -> Result<&Registered> {
        let unknown =
            || invalid(format!("there is no action `{name}`{}", Suggestion::nearest(name, self.actions.keys())));
        self.actions.get(name).map_or_else(unknown, Ok)
    }
}

fn insert<T>(entries: &mut IndexMap<String, T>, name: &str, entry: T) -> Result<()> {
    check_versioned_name(name)?;
    if entries.contains_key(name) {
        return invalid(format!("`{name}` is defined twice"));
    }
    entries.insert(name.to_owned(), entry);
    Ok(())
}
