//! An action's definition, made ready to run.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use icebrew_core::{ARRIVAL_DAY, ARRIVED_BY, Day, Suggestion};
use icebrew_table::{Engine, HashedIds, RowExpression, check_repeatable, timestamp_type};
use itertools::Itertools;

use super::POSITION;
use super::compute::{Computation, Function};
use crate::json::{Converter, Literal, NodeId, Step, TimeFormat, Trie, parse_path};
use crate::{Action, ActionDefinition, ActionError, Attribute, OnError, Registry, Result, ValueType, invalid};

pub(crate) struct CompiledAction {
    /// The event, and the element of each array that a path runs over.
    pub(super) scopes: Vec<Scope>,
    /// The scopes that give rows, from the event inwards.
    pub(super) levels: Vec<Level>,
    pub(super) leaves: Vec<Leaf>,
    pub(super) columns: Vec<Computation>,
    pub(super) schema: SchemaRef,
    /// `schema`, then the arrival and the position.
    pub(super) parsed_schema: SchemaRef,
    pub(super) time: usize,
    pub(super) key: Vec<usize>,
    pub(super) filter: Option<RowExpression>,
    pub(super) code: Option<Arc<dyn Action>>,
    /// The positions of columns, each with the values whose rows are erased.
    pub(super) erased: Vec<(usize, HashedIds)>,
}

#[derive(Default)]
pub(super) struct Scope {
    pub(super) each: NodeId,
    pub(super) conditions: Vec<(NodeId, Vec<Literal>)>,
    /// Inner scopes in which some element must meet conditions.
    pub(super) tested: Vec<usize>,
}

pub(super) struct Level {
    pub(super) scope: usize,
    pub(super) leaves: Vec<usize>,
}

/// A value that is read from the event, not computed.
pub(super) struct Leaf {
    /// "column (path)", for reasons.
    pub(super) label: String,
    pub(super) node: NodeId,
    /// The scopes of the path's `[*]`s. Once compiled, only those that a list gathers.
    pub(super) gathered: Vec<usize>,
    pub(super) value_type: ValueType,
    pub(super) converter: Converter,
    pub(super) required: bool,
    pub(super) on_error: OnError,
}

impl CompiledAction {
    /// Adds the action's paths to `trie`.
    pub(crate) fn new(
        definition: &ActionDefinition,
        engine: &Engine,
        registry: &Registry,
        trie: &mut Trie,
    ) -> Result<Self> {
        if definition.timezone != engine.zone() {
            return invalid(format!(
                "the action's time zone is {}, and the engine's {}",
                definition.timezone,
                engine.zone()
            ));
        }
        let mut compiler = Compiler { engine, registry, trie, scopes: vec![Scope::default()], leaves: Vec::new() };
        for (path, values) in &definition.matches {
            compiler.condition(path, values)?;
        }
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        for (name, attribute) in &definition.columns {
            let column = compiler
                .attribute(name, attribute, OnError::Reject)
                .map_err(|error| error.within(format!("column `{name}`")))?;
            fields.push(Field::new(name, column.data_type.clone(), true));
            columns.push(column);
        }
        let schema = Arc::new(Schema::new(fields.clone()));
        check_names(definition)?;
        let position = |key, column: &str| {
            let nearest = Suggestion::nearest(column, definition.columns.keys());
            schema.index_of(column).map_err(|_| ActionError::UnknownColumn { key, column: column.to_owned(), nearest })
        };
        let time = position("time", &definition.time)?;
        if *schema.field(time).data_type() != timestamp_type(engine.zone()) {
            return invalid(format!("the `time` column `{}` is not a timestamp", definition.time));
        }
        let dedup = definition.dedup.clone().unwrap_or_default();
        if definition.dedup.is_some() && dedup.key.is_empty() {
            return invalid("`dedup.key` names no column");
        }
        for (key, term) in definition
            .sort
            .iter()
            .map(|term| ("sort", term))
            .chain(dedup.order.iter().map(|term| ("dedup.order", term)))
        {
            if schema.field(position(key, &ActionDefinition::sort_field(term).column)?).data_type().is_nested() {
                return invalid(format!("`{key}` cannot use the list `{term}`"));
            }
        }
        let filter = |sql: &String| {
            let condition = engine.parse_condition(sql, &schema)?;
            check_repeatable(&condition)?;
            engine.compile(condition, &schema)
        };
        let arrival = crate::arrival::columns(Some(definition.every.first_in(Day::MIN)), engine.zone(), 0);
        fields.extend(arrival.iter().map(|(name, values)| Field::new(*name, values.data_type().clone(), true)));
        fields.push(Field::new(POSITION, DataType::UInt64, false));
        Ok(Self {
            levels: compiler.levels()?,
            scopes: compiler.scopes,
            leaves: compiler.leaves,
            columns,
            parsed_schema: Arc::new(Schema::new(fields)),
            time,
            key: dedup.key.iter().map(|column| position("dedup.key", column)).try_collect()?,
            filter: definition
                .filter
                .as_ref()
                .map(filter)
                .transpose()
                .map_err(|error| ActionError::from(error).within("`where`".into()))?,
            code: definition.code.as_ref().map(|name| registry.action(name).cloned()).transpose()?,
            schema,
            erased: Vec::new(),
        })
    }

    /// One attribute of every event. It has no time, so its rows cannot be finished.
    pub(super) fn of_attribute(
        attribute: &Attribute,
        engine: &Engine,
        registry: &Registry,
        trie: &mut Trie,
    ) -> Result<Self> {
        let mut compiler = Compiler { engine, registry, trie, scopes: vec![Scope::default()], leaves: Vec::new() };
        let (columns, schema) =
            (vec![compiler.attribute("id", attribute, OnError::Reject)?], Arc::new(Schema::empty()));
        let (levels, (time, key, filter, code, erased)) = (compiler.levels()?, Default::default());
        let Compiler { scopes, leaves, .. } = compiler;
        Ok(Self {
            scopes,
            levels,
            leaves,
            columns,
            parsed_schema: Arc::clone(&schema),
            schema,
            time,
            key,
            filter,
            code,
            erased,
        })
    }

    pub(crate) fn table_schema(&self) -> Schema {
        Schema::new(&self.parsed_schema.fields()[..self.parsed_schema.fields().len() - 1])
    }
}

fn check_names(definition: &ActionDefinition) -> Result<()> {
    let names = definition.columns.keys().map(String::as_str).chain([ARRIVAL_DAY, ARRIVED_BY, POSITION]);
    match names.duplicates_by(|name| name.to_lowercase()).next() {
        Some(name @ (ARRIVAL_DAY | ARRIVED_BY | POSITION)) => {
            invalid(format!("icebrew adds the column `{name}` itself; choose another name"))
        }
        Some(name) => invalid(format!("two columns are named `{name}`, in different letter case")),
        None => Ok(()),
    }
}

struct Compiler<'a> {
    engine: &'a Engine,
    registry: &'a Registry,
    trie: &'a mut Trie,
    scopes: Vec<Scope>,
    leaves: Vec<Leaf>,
}

impl Compiler<'_> {
    /// The node of the path's value, and the scope of each of its `[*]`s.
    fn path(&mut self, path: &str) -> Result<(NodeId, Vec<usize>)> {
        let steps = parse_path(path)?;
        let nodes = self.trie.add(&steps);
        let scope_of = |(_, &each): (&Step, &NodeId)| {
            self.scopes.iter().position(|scope| scope.each == each).unwrap_or_else(|| {
                self.scopes.push(Scope { each, ..Scope::default() });
                self.scopes.len() - 1
            })
        };
        let scopes = steps.iter().zip(&nodes).filter(|(step, _)| **step == Step::Each).map(scope_of).collect();
        Ok((nodes.last().copied().unwrap_or(0), scopes))
    }

    fn condition(&mut self, path: &str, values: &[Literal]) -> Result<()> {
        let (node, scopes) = self.path(path)?;
        let mut outer = 0;
        for inner in scopes {
            if !self.scopes[outer].tested.contains(&inner) {
                self.scopes[outer].tested.push(inner);
            }
            outer = inner;
        }
        self.scopes[outer].conditions.push((node, values.to_vec()));
        Ok(())
    }

    /// `on_error = null` on a computed attribute covers its inputs too.
    fn attribute(&mut self, column: &str, attribute: &Attribute, outer: OnError) -> Result<Computation> {
        let parser = &attribute.parser;
        let on_error = if outer == OnError::Null { outer } else { parser.on_error };
        let mut inputs = Vec::new();
        if let (Some(path), Some(value_type)) = (&parser.path, &parser.value_type) {
            let (node, gathered) = self.path(path)?;
            let converter = Converter {
                time_format: TimeFormat::new(parser.unit, parser.format.as_deref())?,
                zone: self.engine.zone(),
            };
            let (label, required) = (format!("{column} ({path})"), parser.required);
            self.leaves.push(Leaf {
                label,
                node,
                gathered,
                value_type: value_type.clone(),
                converter,
                required,
                on_error,
            });
            let leaf = Computation::leaf(self.leaves.len() - 1, value_type.data_type(self.engine.zone()));
            if parser.sql.is_none() {
                return Ok(leaf);
            }
            inputs.push(("value".to_owned(), leaf));
        }
        for (name, input) in &attribute.inputs {
            inputs.push((name.clone(), self.attribute(column, input, on_error)?));
        }
        let function = match (&attribute.code, &parser.sql) {
            (Some(name), _) => Function::Code(self.registry.parser_code(name)?),
            (None, Some(sql)) => Function::sql(self.engine, sql, &inputs)?,
            (None, None) => return invalid("the parser has no `path` with a `type`, and no `sql`"),
        };
        let declared = parser.value_type.as_ref().filter(|_| parser.path.is_none());
        Computation::computed(column, function, inputs, declared, parser.required, on_error, self.engine.zone())
    }

    /// Finds the one line of nested arrays that gives rows, and the level at which each leaf is read.
    fn levels(&mut self) -> Result<Vec<Level>> {
        let is_list = |leaf: &Leaf| matches!(leaf.value_type, ValueType::List(_));
        let scalars = || self.leaves.iter().filter(|leaf| !is_list(leaf));
        let deepest = scalars().max_by_key(|leaf| leaf.gathered.len());
        let arrays = deepest.map(|leaf| leaf.gathered.clone()).unwrap_or_default();
        if let Some((deepest, other)) = deepest.zip(scalars().find(|leaf| !arrays.starts_with(&leaf.gathered))) {
            return invalid(format!(
                "{} and {} give a row per element of two different arrays; make one a list<…>, or use two actions",
                deepest.label, other.label
            ));
        }
        let mut levels: Vec<_> = [0].iter().chain(&arrays).map(|&scope| Level { scope, leaves: Vec::new() }).collect();
        for (number, leaf) in self.leaves.iter_mut().enumerate() {
            // A list gathers its last array even where that array gives rows.
            let shareable = leaf.gathered.len().saturating_sub(usize::from(is_list(leaf)));
            let shared =
                leaf.gathered[..shareable].iter().zip(&arrays).take_while(|(own, shared)| own == shared).count();
            leaf.gathered.drain(..shared);
            levels[shared].leaves.push(number);
        }
        Ok(levels)
    }
}
