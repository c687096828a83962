//! Changes to a table's columns, partitioning, order and properties.

use std::collections::{BTreeSet, HashMap};

use iceberg::spec::{
    FormatVersion, PartitionSpecRef, TableMetadata, TableMetadataBuilder, Transform, UnboundPartitionField,
    UnboundPartitionSpec,
};

use crate::layout::{id_of, sort_order, take_format_version};
use crate::{ColumnChange, PartitionField, Result, SortField, Table, columns};

#[derive(Clone, Debug)]
pub enum Alteration {
    Column {
        path: Vec<String>,
        change: ColumnChange,
    },
    /// For the files written from now on.
    AddPartitionField {
        field: PartitionField,
        name: Option<String>,
    },
    /// An identity also stands for the partition field of that name.
    DropPartitionField(PartitionField),
    SortBy(Vec<SortField>),
    SetProperties(HashMap<String, String>),
    UnsetProperties(Vec<String>),
}

impl Table {
    /// Commits all of `alterations`, or none. No data file is rewritten.
    pub async fn alter(&self, alterations: &[Alteration]) -> Result<Table> {
        let manifests = self.manifest_list().await?;
        let manifests = manifests.iter().filter(|manifest| crate::manifest_list::live_files(manifest) != Some(0));
        let specs_in_use: BTreeSet<_> = manifests.map(|manifest| manifest.partition_spec_id).collect();
        let updated = self.update(|table| {
            let (mut metadata, mut updates) = (table.metadata().clone(), Vec::new());
            for alteration in alterations {
                let changed = table.altered(&metadata, alteration, &specs_in_use)?.build()?;
                metadata = changed.metadata;
                updates.extend(changed.changes);
            }
            Ok(updates)
        });
        Ok(updated.await?.1)
    }

    /// The table with a spec that has no fields, under which a delete applies to every partition. It is added if needed.
    pub async fn with_unpartitioned_spec(&self) -> Result<(Table, PartitionSpecRef)> {
        let find =
            |table: &Table| table.metadata().partition_specs_iter().find(|spec| spec.fields().is_empty()).cloned();
        let add = || vec![iceberg::TableUpdate::AddSpec { spec: UnboundPartitionSpec::builder().build() }];
        let (_, table) = self.update(|table| Ok(find(table).map_or_else(add, |_| Vec::new()))).await?;
        let spec = find(&table).ok_or_else(|| self.refused("the catalog did not add a partition spec"))?;
        Ok((table, spec))
    }

    fn altered(
        &self,
        metadata: &TableMetadata,
        alteration: &Alteration,
        specs_in_use: &BTreeSet<i32>,
    ) -> Result<TableMetadataBuilder> {
        let (builder, schema) = (metadata.clone().into_builder(None), metadata.current_schema());
        let mut fields = metadata.default_partition_spec().as_ref().clone().into_unbound().fields().to_vec();
        let respec = |builder: TableMetadataBuilder, fields| {
            builder.add_default_partition_spec(UnboundPartitionSpec::builder().add_partition_fields(fields)?.build())
        };
        Ok(match alteration {
            Alteration::Column { path, change } => {
                let changed = columns::apply(schema, path, change, &mut metadata.last_column_id());
                let changed = changed.map_err(|problem| self.refused(problem))?;
                let (is_gone, name) = (|id| changed.field_by_id(id).is_none(), path.join("."));
                let partitions_by_it = |spec_id: &i32| {
                    let spec = metadata.partition_spec_by_id(*spec_id);
                    spec.is_some_and(|spec| spec.fields().iter().any(|field| is_gone(field.source_id)))
                };
                if partitions_by_it(&metadata.default_partition_spec_id()) {
                    return Err(self.refused(format!("it is partitioned by `{name}`; drop that partition field first")));
                } else if specs_in_use.iter().any(partitions_by_it) {
                    return Err(self.refused(format!("some files are still partitioned by `{name}`; compact it first")));
                } else if metadata.default_sort_order().fields.iter().any(|field| is_gone(field.source_id)) {
                    return Err(
                        self.refused(format!("it is sorted by `{name}`; change that first with WRITE ORDERED BY"))
                    );
                }
                builder.add_current_schema(changed)?
            }
            Alteration::AddPartitionField { field, name } => {
                let (source_id, transform) = (field.source(schema)?, field.transform);
                let is_same = |other: &&iceberg::spec::PartitionField| {
                    (other.source_id, other.transform) == (source_id, transform)
                };
                if metadata.default_partition_spec().fields().iter().any(|other| is_same(&other)) {
                    return Err(self.refused(format!("it is already partitioned by {field}")));
                }
                let name = name.clone().unwrap_or_else(|| field.name(schema));
                // Format 1 numbers the fields by position, so a dropped one keeps its place and cannot come back.
                let field_id =
                    (metadata.format_version() == FormatVersion::V1).then(|| metadata.last_partition_id() + 1);
                fields.push(UnboundPartitionField { source_id, field_id, name, transform });
                respec(builder, fields)?
            }
            Alteration::DropPartitionField(field) => {
                let source = id_of(schema, &field.column).ok();
                let is_meant = |other: &UnboundPartitionField| {
                    (Some(other.source_id), other.transform) == (source, field.transform)
                        || field.transform == Transform::Identity && other.name.eq_ignore_ascii_case(&field.column)
                };
                let at = fields.iter().position(is_meant);
                let mut dropped =
                    fields.remove(at.ok_or_else(|| self.refused(format!("it is not partitioned by {field}")))?);
                if let (FormatVersion::V1, Some(at)) = (metadata.format_version(), at) {
                    dropped.name = format!("{}_{}", dropped.name, dropped.field_id.unwrap_or_default());
                    fields.insert(at, UnboundPartitionField { transform: Transform::Void, ..dropped });
                }
                respec(builder, fields)?
            }
            Alteration::SortBy(fields) => builder
                .add_sort_order(sort_order(fields, schema)?)?
                .set_default_sort_order(TableMetadataBuilder::LAST_ADDED.into())?,
            Alteration::SetProperties(properties) => {
                let mut properties = properties.clone();
                let version = take_format_version(&mut properties)?.unwrap_or(metadata.format_version());
                builder.upgrade_format_version(version)?.set_properties(properties)?
            }
            Alteration::UnsetProperties(keys) => builder.remove_properties(keys)?,
        })
    }
}
