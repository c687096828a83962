//! One event to the rows of one action.

use arrow::datatypes::DataType;
use icebrew_core::Zone;

use super::builder::ColumnBuilder;
use super::compile::{CompiledAction, Leaf};
use super::counts::ActionCounts;
use crate::json::{Cell, Event, Lists, Value};
use crate::{OnError, ValueType};

/// A value outside an array is copied into each element's row, so a line can grow far beyond its own size.
const MAX_BYTES_PER_LINE: usize = 256 << 20;

/// An action's rows since its last batch.
pub(super) struct RowBuilder {
    pub(super) leaves: Vec<(ColumnBuilder, DataType)>,
    /// The line of each row.
    pub(super) lines: Vec<u64>,
    pub(super) bytes: usize,
    pub(super) counts: ActionCounts,
    /// The line and reason of each rejected row.
    pub(super) rejects: Vec<(u64, String)>,
}

impl RowBuilder {
    pub(super) fn new(action: &CompiledAction, zone: Zone) -> Self {
        let types = action.leaves.iter().map(|leaf| leaf.value_type.data_type(zone));
        let leaves = types.map(|data_type| (ColumnBuilder::new(&data_type, 0, 0), data_type)).collect();
        Self { leaves, lines: Vec::new(), bytes: 0, counts: ActionCounts::default(), rejects: Vec::new() }
    }
}

/// What extraction needs for one chunk of lines.
pub(super) struct Scratch<'json> {
    pub(super) event: Event<'json>,
    /// As many as any action has leaves.
    pub(super) cells: Vec<Cell<'json>>,
    pub(super) lists: &'json Lists<'json>,
}

impl CompiledAction {
    /// Whether the event, or the element now entered for `scope`, meets its conditions.
    #[inline]
    pub(super) fn holds(&self, scope: usize, event: &mut Event) -> bool {
        let scope = &self.scopes[scope];
        scope.conditions.iter().all(|(node, wanted)| wanted.iter().any(|wanted| wanted.equals(event.value(*node))))
            && scope.tested.iter().all(|&inner| self.holds_for_any(inner, event))
    }

    fn holds_for_any(&self, scope: usize, event: &mut Event) -> bool {
        event.any_element(self.scopes[scope].each, |event| self.holds(scope, event))
    }

    /// Adds the rows of an event that matches.
    pub(super) fn extract(&self, scratch: &mut Scratch, line: u64, rows: &mut RowBuilder) {
        let byte_limit = rows.bytes + MAX_BYTES_PER_LINE;
        Extraction { action: self, scratch, rows, line, byte_limit }.level(0, None);
    }
}

struct Extraction<'a, 'json> {
    action: &'a CompiledAction,
    scratch: &'a mut Scratch<'json>,
    rows: &'a mut RowBuilder,
    line: u64,
    byte_limit: usize,
}

impl<'json> Extraction<'_, 'json> {
    /// `problem` is what is wrong at an outer level, which rejects every row within it.
    fn level(&mut self, depth: usize, problem: Option<&str>) {
        let action = self.action;
        let own_problem = if problem.is_none() { self.read_leaves(depth).err() } else { None };
        let problem = problem.or(own_problem.as_deref());
        let Some(inner) = action.levels.get(depth + 1) else { return self.add_row(problem) };
        let (each, rows_before) = (action.scopes[inner.scope].each, self.rows.counts.rows);
        let mut element = self.scratch.event.array(each);
        if let Value::Broken = element {
            return self.add_row(Some("the array lies in a string that is not valid JSON"));
        }
        while let Some(next) = self.scratch.event.enter(each, element) {
            if action.holds(inner.scope, &mut self.scratch.event) {
                self.level(depth + 1, problem);
            }
            element = next;
        }
        if self.rows.counts.rows == rows_before {
            self.rows.counts.rows += 1;
            self.rows.counts.filtered += 1;
        }
    }

    #[inline]
    fn read_leaves(&mut self, depth: usize) -> Result<(), String> {
        let (action, Scratch { event, cells, lists }) = (self.action, &mut *self.scratch);
        for &number in &action.levels[depth].leaves {
            let leaf = &action.leaves[number];
            // The commonest case, kept short.
            if let (ValueType::String, Value::Text(text)) = (&leaf.value_type, event.value(leaf.node)) {
                cells[number] = Cell::Text(text);
                continue;
            }
            let problem = match &leaf.value_type {
                ValueType::List(element) if !leaf.gathered.is_empty() => match action.list(leaf, element, event, lists)
                {
                    Ok(cell) => {
                        cells[number] = cell;
                        None
                    }
                    Err(value) => Some((value, &**element)),
                },
                wanted => match leaf.converter.convert(event.value(leaf.node), wanted, event.texts, lists) {
                    Some(cell) => {
                        cells[number] = cell;
                        None
                    }
                    None => Some((event.value(leaf.node), wanted)),
                },
            };
            match problem {
                None if leaf.required && matches!(cells[number], Cell::Null) => {
                    return Err(format!("{} is missing or null, and is required", leaf.label));
                }
                None => {}
                Some((value, wanted)) if leaf.required || leaf.on_error == OnError::Reject => {
                    return Err(format!("{}: {}", leaf.label, leaf.converter.problem(value, wanted)));
                }
                Some(_) => {
                    self.rows.counts.nulled += 1;
                    cells[number] = Cell::Null;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn add_row(&mut self, problem: Option<&str>) {
        let rows = &mut *self.rows;
        rows.counts.rows += 1;
        let too_large = || (rows.bytes > self.byte_limit).then_some("the line's rows exceed the limit of 256 MiB");
        if let Some(problem) = problem.or_else(too_large) {
            return rows.rejects.push((self.line, problem.to_owned()));
        }
        let appended = rows.leaves.iter_mut().zip(&self.scratch.cells).map(|((builder, _), cell)| builder.append(cell));
        rows.bytes += appended.sum::<usize>();
        rows.lines.push(self.line);
    }
}

/// Lists that gather the values under one or more `[*]`. An error is the value that does not convert.
impl CompiledAction {
    fn list<'a>(
        &self,
        leaf: &Leaf,
        element: &ValueType,
        event: &mut Event<'a>,
        lists: &'a Lists<'a>,
    ) -> Result<Cell<'a>, Value<'a>> {
        if let Value::Missing = event.array(self.scopes[leaf.gathered[0]].each) {
            return Ok(Cell::Null);
        }
        let mut values = Vec::new();
        self.gather(leaf, &leaf.gathered, event, &mut values);
        let cells =
            values.into_iter().map(|value| leaf.converter.convert(value, element, event.texts, lists).ok_or(value));
        Ok(Cell::List(lists.alloc_extend(cells.collect::<Result<Vec<_>, _>>()?)))
    }

    fn gather<'a>(&self, leaf: &Leaf, scopes: &[usize], event: &mut Event<'a>, values: &mut Vec<Value<'a>>) {
        let Some((&scope, inner)) = scopes.split_first() else { return values.push(event.value(leaf.node)) };
        let each = self.scopes[scope].each;
        values.extend(Some(event.array(each)).filter(|array| *array == Value::Broken));
        event.any_element(each, |event| {
            if self.holds(scope, event) {
                self.gather(leaf, inner, event, values);
            }
            false
        });
    }
}
