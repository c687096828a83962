//! A commit, as a REST catalog takes it: what must still hold, and what changes.

use iceberg::spec::TableMetadata;
use iceberg::{TableRequirement, TableUpdate};
use serde_json::{Value, json};

use crate::{Result, TableName, TableVersion};

pub(super) fn creation(name: &TableName, table: &TableMetadata, is_staged: bool) -> Value {
    let mut properties = table.properties().clone();
    properties.insert("format-version".to_owned(), (table.format_version() as u8).to_string());
    json!({
        "name": name.table,
        "location": table.location(),
        "schema": table.current_schema(),
        "partition-spec": table.default_partition_spec(),
        "write-order": table.default_sort_order(),
        "stage-create": is_staged,
        "properties": properties,
    })
}

pub(super) fn commit(identifier: Value, base: &TableVersion, mut updates: Vec<TableUpdate>) -> Result<Value> {
    number_partition_fields(&base.metadata, &mut updates)?;
    let (requirements, updates) = match base.is_written() {
        true => (requirements(base, &updates), updates),
        false => (vec![TableRequirement::NotExist], [first_updates(&base.metadata), updates].concat()),
    };
    Ok(json!({ "identifier": identifier, "requirements": requirements, "updates": updates }))
}

/// The `iceberg` crate leaves the ids of new fields to the server, while manifests have them already.
fn number_partition_fields(base: &TableMetadata, updates: &mut [TableUpdate]) -> Result<()> {
    let Some(last) = updates.iter().rposition(|update| matches!(update, TableUpdate::AddSpec { .. })) else {
        return Ok(());
    };
    let next = updates
        .iter()
        .take(last + 1)
        .try_fold(base.clone().into_builder(None), |next, update| update.clone().apply(next));
    let next = next?.build()?.metadata;
    for update in updates {
        if let TableUpdate::AddSpec { spec } = update
            && let Some(numbered) = spec.spec_id().and_then(|id| next.partition_spec_by_id(id))
        {
            *spec = numbered.as_ref().clone().into_unbound();
        }
    }
    Ok(())
}

/// All that the protocol can say of "the table is still at `base`".
fn requirements(base: &TableVersion, updates: &[TableUpdate]) -> Vec<TableRequirement> {
    let new_refs = updates.iter().filter_map(|update| match update {
        TableUpdate::SetSnapshotRef { ref_name, .. } if !base.refs.contains_key(ref_name) => Some(ref_name),
        _ => None,
    });
    let refs = base.refs.keys().chain(new_refs).map(|name| TableRequirement::RefSnapshotIdMatch {
        r#ref: name.clone(),
        snapshot_id: base.refs.get(name).map(|reference| reference.snapshot_id),
    });
    let table = &base.metadata;
    let layout = [
        TableRequirement::UuidMatch { uuid: table.uuid() },
        TableRequirement::CurrentSchemaIdMatch { current_schema_id: table.current_schema_id() },
        TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: table.last_column_id() },
        TableRequirement::DefaultSpecIdMatch { default_spec_id: table.default_partition_spec_id() },
        TableRequirement::LastAssignedPartitionIdMatch { last_assigned_partition_id: table.last_partition_id() },
        TableRequirement::DefaultSortOrderIdMatch { default_sort_order_id: table.default_sort_order_id() },
    ];
    layout.into_iter().chain(refs).collect()
}

/// From nothing to a table without rows, with the field ids that its files already have.
fn first_updates(table: &TableMetadata) -> Vec<TableUpdate> {
    const LAST_ADDED: i32 = -1;
    vec![
        TableUpdate::AssignUuid { uuid: table.uuid() },
        TableUpdate::UpgradeFormatVersion { format_version: table.format_version() },
        TableUpdate::AddSchema { schema: table.current_schema().as_ref().clone() },
        TableUpdate::SetCurrentSchema { schema_id: LAST_ADDED },
        TableUpdate::AddSpec { spec: table.default_partition_spec().as_ref().clone().into_unbound() },
        TableUpdate::SetDefaultSpec { spec_id: LAST_ADDED },
        TableUpdate::AddSortOrder { sort_order: table.default_sort_order().as_ref().clone() },
        TableUpdate::SetDefaultSortOrder { sort_order_id: LAST_ADDED.into() },
        TableUpdate::SetLocation { location: table.location().to_owned() },
        TableUpdate::SetProperties { updates: table.properties().clone() },
    ]
}
