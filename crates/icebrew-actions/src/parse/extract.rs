//! One event to the rows of one action.

use arrow::datatypes::DataType;
use icebrew_core::Zone;

use super::builder::ColumnBuilder;
use super::compile::{CompiledAction, Leaf};
use super::counts::ActionCounts;
use crate::json::{Cell, Event, Slot};
use crate::{OnError, ValueType};

/// A value outside an array is copied into each element's row, so a line can grow far beyond its own size.
const MAX_BYTES_PER_LINE: usize = 256 << 20;

const BROKEN_JSON: &str = "lies in a string that is not valid JSON";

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

impl CompiledAction {
    /// Whether the event, or the element now entered for `scope`, meets its conditions.
    #[inline]
    pub(super) fn holds(&self, scope: usize, event: &mut Event) -> bool {
        let scope = &self.scopes[scope];
        scope
            .conditions
            .iter()
            .all(|(node, wanted)| wanted.iter().any(|wanted| wanted.equals(event.slot(*node).value())))
            && scope.tested.iter().all(|&inner| self.holds_for_any(inner, event))
    }

    fn holds_for_any(&self, scope: usize, event: &mut Event) -> bool {
        let each = self.scopes[scope].each;
        event.elements(each).any(|element| {
            event.enter(each, element);
            self.holds(scope, event)
        })
    }

    /// Adds the rows of an event that matches.
    pub(super) fn extract(&self, event: &mut Event, line: u64, rows: &mut RowBuilder) {
        let (cells, byte_limit) = (vec![Cell::Null; self.leaves.len()], rows.bytes + MAX_BYTES_PER_LINE);
        Extraction { action: self, event, cells, rows, line, byte_limit }.level(0, None);
    }
}

struct Extraction<'a, 'json> {
    action: &'a CompiledAction,
    event: &'a mut Event<'json>,
    cells: Vec<Cell<'json>>,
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
        let each = action.scopes[inner.scope].each;
        if let Slot::Broken = self.event.array(each) {
            return self.add_row(Some(&format!("the array {BROKEN_JSON}")));
        }
        let rows_before = self.rows.counts.rows;
        for element in self.event.elements(each) {
            self.event.enter(each, element);
            if action.holds(inner.scope, self.event) {
                self.level(depth + 1, problem);
            }
        }
        if self.rows.counts.rows == rows_before {
            self.rows.counts.rows += 1;
            self.rows.counts.filtered += 1;
        }
    }

    fn read_leaves(&mut self, depth: usize) -> Result<(), String> {
        let action = self.action;
        for &number in &action.levels[depth].leaves {
            let leaf = &action.leaves[number];
            self.cells[number] = match self.read(leaf) {
                Ok(Cell::Null) if leaf.required => {
                    return Err(format!("{} is missing or null, and is required", leaf.label));
                }
                Ok(cell) => cell,
                Err(problem) if leaf.required || leaf.on_error == OnError::Reject => {
                    return Err(format!("{}: {problem}", leaf.label));
                }
                Err(_) => {
                    self.rows.counts.nulled += 1;
                    Cell::Null
                }
            };
        }
        Ok(())
    }

    #[inline]
    fn read(&mut self, leaf: &Leaf) -> Result<Cell<'json>, String> {
        match (&leaf.value_type, leaf.gathered.first()) {
            (ValueType::List(element), Some(&scope))
                if !matches!(self.event.array(self.action.scopes[scope].each), Slot::Missing) =>
            {
                let mut cells = Vec::new();
                self.gather(leaf, element, &leaf.gathered, &mut cells).map(|()| Cell::List(cells))
            }
            (_, Some(_)) => Ok(Cell::Null),
            (value_type, None) => self.convert(leaf, value_type),
        }
    }

    #[inline]
    fn convert(&self, leaf: &Leaf, value_type: &ValueType) -> Result<Cell<'json>, String> {
        match self.event.slot(leaf.node) {
            Slot::Found(value) => leaf.converter.convert(value, value_type),
            Slot::Missing => Ok(Cell::Null),
            Slot::Broken => Err(format!("it {BROKEN_JSON}")),
        }
    }

    fn gather(
        &mut self,
        leaf: &Leaf,
        element_type: &ValueType,
        scopes: &[usize],
        cells: &mut Vec<Cell<'json>>,
    ) -> Result<(), String> {
        let Some((&scope, inner)) = scopes.split_first() else {
            return self.convert(leaf, element_type).map(|cell| cells.push(cell));
        };
        let each = self.action.scopes[scope].each;
        if let Slot::Broken = self.event.array(each) {
            return Err(format!("it {BROKEN_JSON}"));
        }
        for element in self.event.elements(each) {
            self.event.enter(each, element);
            if self.action.holds(scope, self.event) {
                self.gather(leaf, element_type, inner, cells)?;
            }
        }
        Ok(())
    }

    fn add_row(&mut self, problem: Option<&str>) {
        let rows = &mut *self.rows;
        rows.counts.rows += 1;
        let too_large = || (rows.bytes > self.byte_limit).then_some("the line's rows exceed the limit of 256 MiB");
        if let Some(problem) = problem.or_else(too_large) {
            return rows.rejects.push((self.line, problem.to_owned()));
        }
        for ((builder, _), cell) in rows.leaves.iter_mut().zip(&self.cells) {
            rows.bytes += builder.append(cell);
        }
        rows.lines.push(self.line);
    }
}
