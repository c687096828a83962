use std::sync::Arc;

use chrono::DateTime;
use iceberg::spec::{
    Literal, PartitionField, PartitionSpecRef, PrimitiveLiteral, PrimitiveType, SchemaRef, Transform, Type,
};
use itertools::Itertools;
use serde_json::Value;

use crate::ranges::start_in_micros;
use crate::{Result, Table, Tuple};

/// A partition spec, with what it takes to read and write its values.
#[derive(Debug, PartialEq)]
pub struct Partitioning {
    pub spec: PartitionSpecRef,
    /// The newest schema that has the spec's columns.
    pub schema: SchemaRef,
    pub types: Vec<PrimitiveType>,
}

impl Partitioning {
    /// The fields of a partition, each with its value in the JSON form of the Iceberg spec.
    pub fn json_values<'a>(&'a self, tuple: &'a Tuple) -> impl Iterator<Item = (&'a PartitionField, Value)> {
        let json = |stored: &PrimitiveType, value: PrimitiveLiteral| match (stored, value) {
            // The `iceberg` crate panics on a fraction of a second before 1970.
            (PrimitiveType::Timestamp | PrimitiveType::Timestamptz, PrimitiveLiteral::Long(micros)) => {
                let zone = if *stored == PrimitiveType::Timestamptz { "+00:00" } else { "" };
                Some(format!("{:?}{zone}", DateTime::from_timestamp_micros(micros)?.naive_utc()).into())
            }
            (_, value) => Literal::Primitive(value).try_into_json(&Type::Primitive(stored.clone())).ok(),
        };
        let fields = self.spec.fields().iter().zip(&self.types).zip(tuple);
        fields.map(move |((field, stored), value)| {
            (field, value.clone().and_then(|value| json(stored, value)).unwrap_or_default())
        })
    }

    /// A partition as people write it, such as `day=2026-03-01/country=de`.
    pub fn describe(&self, tuple: &Tuple) -> String {
        let shown = |(field, value): (&PartitionField, Value)| {
            let pattern = match field.transform {
                Transform::Year => "%Y",
                Transform::Month => "%Y-%m",
                _ => "%Y-%m-%d-%H",
            };
            let start = value
                .as_i64()
                .and_then(|number| DateTime::from_timestamp_micros(start_in_micros(field.transform, number)?));
            let text = start.map(|start| start.format(pattern).to_string()).or(value.as_str().map(str::to_owned));
            format!("{}={}", field.name, text.unwrap_or_else(|| value.to_string()))
        };
        self.json_values(tuple).filter(|(field, _)| field.transform != Transform::Void).map(shown).join("/")
    }
}

impl Table {
    pub fn partitioning(&self, spec_id: i32) -> Result<Arc<Partitioning>> {
        let metadata = self.metadata();
        let missing = || self.unsupported(format!("files of a partition spec ({spec_id}) that it does not describe"));
        let spec = metadata.partition_spec_by_id(spec_id).ok_or_else(missing)?;
        if let Some(field) = spec.fields().iter().find(|field| field.transform == Transform::Unknown) {
            return Err(self.unsupported(format!("an unknown transform in the partition field `{}`", field.name)));
        }
        let older = metadata.schemas_iter().sorted_by_key(|schema| -schema.schema_id());
        let has_sources =
            |schema: &&SchemaRef| spec.fields().iter().all(|field| schema.field_by_id(field.source_id).is_some());
        let schema = std::iter::once(metadata.current_schema()).chain(older).find(has_sources).ok_or_else(missing)?;
        let fields = spec.partition_type(schema)?;
        let types = fields.fields().iter().filter_map(|field| field.field_type.as_primitive_type().cloned()).collect();
        Ok(Arc::new(Partitioning { spec: Arc::clone(spec), schema: Arc::clone(schema), types }))
    }
}
