//! The Iceberg field id of each column in a file, however its format records them.

use arrow::datatypes::{DataType, FieldRef, Fields};
use iceberg::spec::MappedField;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde_json::Value;

/// A column's id, and those within it: a struct's members, a list's element, or a map's key and value.
#[derive(Clone, Debug, Default)]
pub(super) struct FieldIds {
    pub(super) id: Option<i32>,
    pub(super) within: Vec<FieldIds>,
}

fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(members) => members,
        DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
            std::slice::from_ref(element)
        }
        DataType::Map(entries, _) => children(entries.data_type()),
        _ => &[],
    }
}

impl FieldIds {
    pub(super) fn are_missing(&self) -> bool {
        self.within.iter().all(|column| column.id.is_none())
    }

    pub(super) fn position_of(&self, id: i32) -> Option<usize> {
        self.within.iter().position(|column| column.id == Some(id))
    }

    pub(super) fn of_parquet(columns: &[FieldRef]) -> Self {
        let column = |field: &FieldRef| Self {
            id: field.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| id.parse().ok()),
            ..Self::of_parquet(children(field.data_type()))
        };
        Self { id: None, within: columns.iter().map(column).collect() }
    }

    pub(super) fn of_orc(types: &[orc_rust::proto::Type], position: usize) -> Self {
        let Some(own) = types.get(position) else { return Self::default() };
        let id =
            own.attributes.iter().find(|pair| pair.key() == "iceberg.id").and_then(|pair| pair.value().parse().ok());
        let later = own.subtypes.iter().map(|&child| child as usize).filter(|&child| child > position);
        Self { id, within: later.map(|child| Self::of_orc(types, child)).collect() }
    }

    pub(super) fn of_avro(id: &Value, schema: &Value) -> Self {
        // An optional value is a union with null.
        let schema =
            schema.as_array().and_then(|union| union.iter().find(|option| *option != "null")).unwrap_or(schema);
        let members = |record: &Value| {
            let fields = record["fields"].as_array().into_iter().flatten();
            fields.map(|field| Self::of_avro(&field["field-id"], &field["type"])).collect()
        };
        let within = match schema["type"].as_str() {
            Some("array") if schema["logicalType"] == "map" => members(&schema["items"]),
            Some("array") => vec![Self::of_avro(&schema["element-id"], &schema["items"])],
            Some("map") => vec![Self::default(), Self::of_avro(&schema["value-id"], &schema["values"])],
            _ => members(schema),
        };
        Self { id: id.as_i64().map(|id| id as i32), within }
    }

    /// By the table's name mapping.
    pub(super) fn of_names(columns: &Fields, mapping: &[MappedField]) -> Self {
        Self::named(&DataType::Struct(columns.clone()), None, &mapping.iter().collect::<Vec<_>>())
    }

    fn named(data_type: &DataType, id: Option<i32>, mapping: &[&MappedField]) -> Self {
        let column = |(position, field): (usize, &FieldRef)| {
            let name = match data_type {
                DataType::Struct(_) => field.name().as_str(),
                DataType::Map(..) => ["key", "value"][position.min(1)],
                _ => "element",
            };
            let find = |same: fn(&str, &str) -> bool| {
                mapping.iter().find(|mapped| mapped.names().iter().any(|known| same(known, name)))
            };
            // Hive folds the names in its tables to lower case, and not those in its files.
            let mapped = find(|a, b| a == b).or_else(|| find(str::eq_ignore_ascii_case));
            let within: Vec<_> = mapped.into_iter().flat_map(|mapped| mapped.fields()).map(AsRef::as_ref).collect();
            Self::named(field.data_type(), mapped.and_then(|mapped| mapped.field_id()), &within)
        };
        Self { id, within: children(data_type).iter().enumerate().map(column).collect() }
    }
}
