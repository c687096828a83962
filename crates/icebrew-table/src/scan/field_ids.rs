//! Finds a table's columns in each file by field id, so that renames and re-added columns read right.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray, new_null_array};
use arrow::datatypes::{DataType, Field, Fields, Schema as ArrowSchema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{exec_err, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use datafusion::scalar::ScalarValue;
use iceberg::spec::{NestedField, NestedFieldRef, Schema, Type};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

#[derive(Debug)]
pub(super) struct FieldIdAdapter {
    schema: Arc<Schema>,
}

impl FieldIdAdapter {
    pub(super) fn new(schema: Arc<Schema>) -> Self {
        Self { schema }
    }
}

impl PhysicalExprAdapterFactory for FieldIdAdapter {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        if file.fields().iter().all(|field| id_of(field).is_none()) {
            return exec_err!("a data file has no Iceberg field ids, which icebrew does not support");
        }
        Ok(Arc::new(FileColumns { schema: Arc::clone(&self.schema), table, file }))
    }
}

#[derive(Debug)]
struct FileColumns {
    schema: Arc<Schema>,
    table: SchemaRef,
    file: SchemaRef,
}

impl FileColumns {
    fn column(&self, name: &str) -> Result<Arc<dyn PhysicalExpr>> {
        let field =
            self.schema.as_struct().field_by_name(name).ok_or_else(|| internal_datafusion_err!("no column {name}"))?;
        let data_type = self.table.field_with_name(name)?.data_type().clone();
        let Some(position) = position_of(field, self.file.fields()) else {
            return Ok(Arc::new(Literal::new(ScalarValue::try_new_null(&data_type)?)));
        };
        let stored = self.file.field(position);
        let column: Arc<dyn PhysicalExpr> = Arc::new(Column::new(stored.name(), position));
        Ok(match *field.field_type {
            Type::Primitive(_) if *stored.data_type() == data_type => column,
            Type::Primitive(_) => Arc::new(CastExpr::new(column, data_type, None)),
            _ => Arc::new(Reshape { column, field: Arc::clone(field), data_type }),
        })
    }
}

impl PhysicalExprAdapter for FileColumns {
    fn rewrite(&self, expression: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        expression
            .transform_up(|part| match part.downcast_ref::<Column>() {
                Some(column) => self.column(column.name()).map(Transformed::yes),
                None => Ok(Transformed::no(part)),
            })
            .data()
    }
}

fn id_of(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

fn position_of(wanted: &NestedField, stored: &Fields) -> Option<usize> {
    stored.iter().position(|field| id_of(field) == Some(wanted.id))
}

/// A nested column in the table's current shape.
#[derive(Debug)]
struct Reshape {
    column: Arc<dyn PhysicalExpr>,
    field: NestedFieldRef,
    data_type: DataType,
}

fn reshape(values: &ArrayRef, wanted: &Type, data_type: &DataType) -> Result<ArrayRef> {
    Ok(match (wanted, data_type, values.data_type()) {
        (Type::Struct(wanted), DataType::Struct(members), DataType::Struct(stored)) => {
            let member = |(wanted, member): (&NestedFieldRef, &Arc<Field>)| match position_of(wanted, stored) {
                Some(position) => reshape(values.as_struct().column(position), &wanted.field_type, member.data_type()),
                None => Ok(new_null_array(member.data_type(), values.len())),
            };
            let columns = wanted.fields().iter().zip(members).map(member).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(members.clone(), columns, values.nulls().cloned())?)
        }
        (Type::List(_), _, DataType::LargeList(element)) => {
            reshape(&arrow::compute::cast(values, &DataType::List(Arc::clone(element)))?, wanted, data_type)?
        }
        (Type::List(wanted), DataType::List(element), DataType::List(_)) => {
            let list = values.as_list::<i32>();
            let elements = reshape(list.values(), &wanted.element_field.field_type, element.data_type())?;
            Arc::new(ListArray::try_new(Arc::clone(element), list.offsets().clone(), elements, list.nulls().cloned())?)
        }
        (Type::Map(wanted), DataType::Map(entry, sorted), DataType::Map(..))
            if let DataType::Struct(pair) = entry.data_type() =>
        {
            let map = values.as_map();
            let keys = reshape(map.keys(), &wanted.key_field.field_type, pair[0].data_type())?;
            let values = reshape(map.values(), &wanted.value_field.field_type, pair[1].data_type())?;
            let entries = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
            Arc::new(MapArray::try_new(
                Arc::clone(entry),
                map.offsets().clone(),
                entries,
                map.nulls().cloned(),
                *sorted,
            )?)
        }
        _ => arrow::compute::cast(values, data_type)?,
    })
}

impl PhysicalExpr for Reshape {
    fn data_type(&self, _: &ArrowSchema) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn nullable(&self, _: &ArrowSchema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, rows: &RecordBatch) -> Result<ColumnarValue> {
        let values = self.column.evaluate(rows)?.into_array(rows.num_rows())?;
        reshape(&values, &self.field.field_type, &self.data_type).map(ColumnarValue::Array)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.column]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self {
            column: children.remove(0),
            field: Arc::clone(&self.field),
            data_type: self.data_type.clone(),
        }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.column.fmt_sql(f)
    }
}

impl fmt::Display for Reshape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "reshape({})", self.column)
    }
}

impl PartialEq for Reshape {
    fn eq(&self, other: &Self) -> bool {
        *self.column == *other.column && self.field == other.field
    }
}

impl Eq for Reshape {}

impl Hash for Reshape {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.column, self.field.id).hash(state);
    }
}
