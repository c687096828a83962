use std::sync::Arc;

use iceberg::spec::{Literal, PartitionSpecRef, PrimitiveType, SchemaRef, Transform, Type};
use itertools::Itertools;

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
    /// A partition as people write it, such as `day=2026-03-01/country=de`.
    pub fn describe(&self, tuple: &Tuple) -> String {
        let fields = self.spec.fields().iter().zip(&self.types).zip(tuple);
        let fields =
            fields.filter(|((field, _), _)| field.transform != Transform::Void).map(|((field, stored), value)| {
                let value = value.clone().map(Literal::Primitive);
                format!(
                    "{}={}",
                    field.name,
                    field.transform.to_human_string(&Type::Primitive(stored.clone()), value.as_ref())
                )
            });
        fields.collect::<Vec<_>>().join("/")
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
