//! The field ids of the columns in files that record none.

use std::collections::HashMap;

use iceberg::spec::{NestedFieldRef, Type};
use icebrew_metadata::Table;
use serde_json::{Value, json};

/// The table's name mapping, as JSON.
///
/// Hive's early migrations numbered nested fields in one order in the mapping and in another in the schema. Such a
/// mapping would mix columns up, so the names of the table's first schema stand in for it.
pub(super) fn of(table: &Table) -> Option<String> {
    let stored = table.metadata().properties().get("schema.name-mapping.default")?;
    let first = table.metadata().schemas_iter().min_by_key(|schema| schema.schema_id())?.as_struct().fields();
    let derived = mapping(first.iter().collect());
    let (mut given, mut known) = (HashMap::new(), HashMap::new());
    note_parents(&serde_json::from_str(stored).unwrap_or_default(), None, &mut given);
    note_parents(&derived, None, &mut known);
    let fits = given.iter().all(|(id, parent)| known.get(id).is_none_or(|known| known == parent));
    Some(if fits { stored.clone() } else { derived.to_string() })
}

fn mapping(fields: Vec<&NestedFieldRef>) -> Value {
    let mapped = |field: &NestedFieldRef| {
        let within = match &*field.field_type {
            Type::Struct(members) => members.fields().iter().collect(),
            Type::List(list) => vec![&list.element_field],
            Type::Map(map) => vec![&map.key_field, &map.value_field],
            _ => Vec::new(),
        };
        json!({ "field-id": field.id, "names": [field.name], "fields": mapping(within) })
    };
    fields.into_iter().map(mapped).collect()
}

fn note_parents(mapping: &Value, parent: Option<i64>, parents: &mut HashMap<i64, Option<i64>>) {
    for field in mapping.as_array().into_iter().flatten() {
        if let Some(id) = field["field-id"].as_i64() {
            parents.insert(id, parent);
            note_parents(&field["fields"], Some(id), parents);
        }
    }
}
