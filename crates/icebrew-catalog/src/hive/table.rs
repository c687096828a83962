//! An Iceberg table as the metastore holds it. Numbers are field ids of `hive_metastore.thrift`.

use std::collections::BTreeMap;

use iceberg::spec::{NestedFieldRef, PrimitiveType, Type};
use thrift::protocol::TType;

use super::wire::{Value, fields, list, text, texts};
use crate::{TableName, TableVersion};

pub(super) const POINTER: &str = "metadata_location";
const STORAGE: i16 = 7;
const PARAMETERS: i16 = 9;

pub(super) struct HiveTable(pub(super) Value);

impl HiveTable {
    pub(super) fn new(name: &TableName, version: &TableVersion) -> Self {
        let none = || texts::<&str>([]);
        let serde = fields([(2, text("org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe")), (3, none())]);
        let storage = fields([
            (2, text(version.metadata.location())),
            (3, text("org.apache.hadoop.mapred.FileInputFormat")),
            (4, text("org.apache.hadoop.mapred.FileOutputFormat")),
            (7, serde),
            (10, none()),
        ]);
        let table = fields([
            (3, text(user())),
            (STORAGE, storage),
            (8, list(TType::Struct, [])),
            (PARAMETERS, texts([("EXTERNAL", "TRUE"), ("table_type", "ICEBERG")])),
            (12, text("EXTERNAL_TABLE")),
        ]);
        Self(table).named(name).pointing_to(version).with_columns(version)
    }

    pub(super) fn name(&self) -> TableName {
        let part = |id| self.0.field(id).map(Value::text).unwrap_or_default();
        TableName::new(part(2), part(1))
    }

    fn parameters(&self) -> BTreeMap<String, String> {
        self.0.field(PARAMETERS).map(Value::texts).unwrap_or_default()
    }

    /// `None` for a table of another format.
    pub(super) fn pointer(&self) -> Option<String> {
        let mut parameters = self.parameters();
        parameters.get("table_type").filter(|kind| kind.eq_ignore_ascii_case("iceberg"))?;
        parameters.remove(POINTER)
    }

    pub(super) fn named(self, name: &TableName) -> Self {
        Self(self.0.with([(1, text(&name.table)), (2, text(&name.namespace))]))
    }

    pub(super) fn pointing_to(&self, version: &TableVersion) -> Self {
        let mut parameters = self.parameters();
        if let Some(previous) = parameters.insert(POINTER.to_owned(), version.location.clone()) {
            parameters.insert("previous_metadata_location".to_owned(), previous);
        }
        parameters.insert("uuid".to_owned(), version.metadata.uuid().to_string());
        Self(self.0.clone().with([(PARAMETERS, texts(parameters))]))
    }

    /// They are only for show: engines read the metadata file.
    pub(super) fn with_columns(&self, version: &TableVersion) -> Self {
        let column = |field: &NestedFieldRef| fields([(1, text(&field.name)), (2, text(hive_type(&field.field_type)))]);
        let columns = list(TType::Struct, version.metadata.current_schema().as_struct().fields().iter().map(column));
        Self(self.0.clone().with(self.0.field(STORAGE).map(|storage| (STORAGE, storage.clone().with([(1, columns)])))))
    }
}

pub(super) fn user() -> String {
    std::env::var("HADOOP_USER_NAME").or_else(|_| std::env::var("USER")).unwrap_or_else(|_| "icebrew".to_owned())
}

fn hive_type(kind: &Type) -> String {
    use PrimitiveType::*;
    match kind {
        Type::Primitive(plain @ (Boolean | Int | Float | Double | Date)) => plain.to_string(),
        Type::Primitive(Long) => "bigint".to_owned(),
        Type::Primitive(Decimal { precision, scale }) => format!("decimal({precision},{scale})"),
        Type::Primitive(Timestamp | Timestamptz | TimestampNs | TimestamptzNs) => "timestamp".to_owned(),
        Type::Primitive(Binary | Fixed(_)) => "binary".to_owned(),
        Type::List(list) => format!("array<{}>", hive_type(&list.element_field.field_type)),
        Type::Map(map) => {
            format!("map<{},{}>", hive_type(&map.key_field.field_type), hive_type(&map.value_field.field_type))
        }
        Type::Struct(members) => {
            let members =
                members.fields().iter().map(|field| format!("{}:{}", field.name, hive_type(&field.field_type)));
            format!("struct<{}>", members.collect::<Vec<_>>().join(","))
        }
        _ => "string".to_owned(),
    }
}
