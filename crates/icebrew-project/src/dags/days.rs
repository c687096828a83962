//! Whether a day of a source has arrived, and whether a day of a table is there to be read.

use icebrew_actions::Listing;
use icebrew_core::{Every, Slot, SlotSpan};
use icebrew_table::TableName;

use crate::graph::Graph;
use crate::state::World;
use crate::{DayState, Project, Result};

impl Project {
    /// Why the table's days are not all built and up to date, if they are not.
    /// A table that the project does not build needs rows on each day, or any rows if it has no days.
    pub async fn table_lacks(&self, table: &TableName, days: SlotSpan) -> Result<Option<String>> {
        let graph = Graph::compile(self).await?;
        if !graph.nodes.contains_key(table) {
            return self.written_table_lacks(table, days).await;
        }
        let is_needed = |name: &TableName| name == table || graph.downstream(name).contains(&table);
        let mut world = World::load(self, &graph, |node| is_needed(&node.name)).await?;
        for node in graph.nodes.values().filter(|node| is_needed(&node.name)) {
            let statuses = world.survey(node, Default::default(), Some(days.end().day()), false).await?;
            world.statuses.insert(node.name.clone(), statuses);
        }
        let (statuses, source) = (&world.statuses[table], graph.nodes[table].action().map(|action| &action.source));
        let lack = |day: Slot| match (statuses.get(&None).or(statuses.get(&Some(day))), source) {
            (Some(status), _) if !matches!(status.state, DayState::Built | DayState::Frozen) => Some(format!(
                "{day} of `{table}` is {}: {}",
                status.state,
                status.reason.as_deref().unwrap_or_default()
            )),
            // Its raw files may have expired since.
            (Some(_), Some(source)) if world.listings[source].open_from.is_none() => None,
            (_, Some(source)) if world.source_days(source).is_some_and(|known| day < *known.start()) => None,
            (_, Some(source)) => self.day_lacks(source, &world.listings[source], day),
            (Some(_), None) => None,
            (None, None) => Some(format!("`{table}` has no {day}")),
        };
        Ok(self.slots_in(&days, graph.nodes[table].every()).find_map(lack))
    }

    /// Why the source's days have not all arrived, if they have not.
    pub async fn source_lacks(&self, name: &str, days: SlotSpan) -> Result<Option<String>> {
        let source = self.source(name)?;
        let listing = source.list(&self.warehouse, &self.folder).await?;
        Ok(self.slots_in(&days, source.every).find_map(|day| self.day_lacks(name, &listing, day)))
    }

    fn slots_in(&self, span: &SlotSpan, every: Every) -> impl Iterator<Item = Slot> + use<> {
        let ((first, last), zone) = (every.covering(span).into_inner(), self.file.timezone);
        first.through(last).filter(move |&slot| !zone.skips(slot))
    }

    fn day_lacks(&self, name: &str, listing: &Listing, day: Slot) -> Option<String> {
        let source = &self.file.sources[name];
        let key = source.is_dated().then_some(day);
        let what = if listing.open_from.is_some_and(|open| day >= open) {
            "has not been streamed to the end of"
        } else if listing.waiting.contains(&key) {
            "lacks its `ready` file for"
        } else if listing.files.contains_key(&key) || listing.is_quiet(day) {
            return None;
        } else {
            "has nothing for"
        };
        Some(format!("source `{name}` {what} {day}"))
    }

    async fn written_table_lacks(&self, table: &TableName, days: SlotSpan) -> Result<Option<String>> {
        if self.warehouse.find(table).await?.is_none() {
            return Ok(Some(format!("there is no table `{table}`")));
        }
        let subject = self.subject(table, self.day_column(table).await?).await?;
        for day in self.slots_in(&days, Every::DAY) {
            if subject.within(Some((day, day)))?.limit(0, Some(1))?.count().await? == 0 {
                return Ok(Some(format!("`{table}` has no rows for {day}")));
            }
        }
        Ok(None)
    }

    /// The first date or time that the table is partitioned by.
    pub(crate) async fn day_column(&self, name: &TableName) -> Result<Option<String>> {
        use iceberg::spec::PrimitiveType::{Date, Timestamp, Timestamptz};
        let table = self.warehouse.table(name).await?;
        let columns = table.metadata().default_partition_spec().fields().iter();
        let mut columns = columns.filter_map(|field| table.schema().as_struct().field_by_id(field.source_id));
        let timed = columns
            .find(|column| matches!(column.field_type.as_primitive_type(), Some(Date | Timestamp | Timestamptz)));
        Ok(timed.map(|column| column.name.clone()))
    }
}
