//! The changes to columns that Iceberg allows without rewriting a file.

use std::sync::Arc;

use iceberg::spec::{ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type};
use icebrew_core::Suggestion;

use crate::layout::renumber;

#[derive(Clone, Debug)]
pub enum ColumnChange {
    /// An optional column, which is null in the rows so far. The table assigns the field ids.
    Add {
        field_type: Type,
        doc: Option<String>,
    },
    Rename(String),
    Drop,
    Widen(Type),
    MakeOptional,
    Comment(String),
    MoveFirst,
    MoveAfter(String),
}

type Outcome<T> = Result<T, String>;

/// `schema` with the column at `path` changed. Within lists and maps, the steps are `element`, `key` and `value`.
pub(crate) fn apply(schema: &Schema, path: &[String], change: &ColumnChange, last_id: &mut i32) -> Outcome<Schema> {
    let fields = edit(schema.as_struct().fields().to_vec(), path, change, last_id)?;
    let schema = Schema::builder().with_fields(fields).with_identifier_field_ids(schema.identifier_field_ids());
    schema.build().map_err(|error| error.message().to_owned())
}

/// Finds the field of this name, in this letter case or else in another. The error is for [`Table::refused`](crate::Table::refused).
pub fn column_position(fields: &[NestedFieldRef], name: &str) -> Outcome<usize> {
    let exact = fields.iter().position(|field| field.name == name);
    exact.or_else(|| fields.iter().position(|field| field.name.eq_ignore_ascii_case(name))).ok_or_else(|| {
        format!("it has no column `{name}`{}", Suggestion::nearest(name, fields.iter().map(|field| &field.name)))
    })
}

fn edit(
    mut fields: Vec<NestedFieldRef>,
    path: &[String],
    change: &ColumnChange,
    last_id: &mut i32,
) -> Outcome<Vec<NestedFieldRef>> {
    let (name, rest) = path.split_first().ok_or("a column needs a name")?;
    let check_free = |fields: &[NestedFieldRef], name: &str, own: Option<usize>| match column_position(fields, name) {
        Ok(other) if Some(other) != own => Err(format!("it already has a column `{}`", fields[other].name)),
        _ => Ok(()),
    };
    if let (ColumnChange::Add { field_type, doc }, []) = (change, rest) {
        check_free(&fields, name, None)?;
        let field = NestedField { doc: doc.clone(), ..NestedField::optional(0, name, field_type.clone()) };
        fields.push(renumber(&field, last_id));
        return Ok(fields);
    }
    let at = column_position(&fields, name)?;
    let mut field = NestedField::clone(&fields[at]);
    match change {
        _ if !rest.is_empty() => *field.field_type = edit_within(&field, rest, change, last_id)?,
        ColumnChange::Rename(to) => field.name = check_free(&fields, to, Some(at)).map(|()| to.clone())?,
        ColumnChange::Widen(to) if widens(&field.field_type, to) => *field.field_type = to.clone(),
        ColumnChange::Widen(to) => {
            return Err(format!(
                "`{name}` is {}, and cannot become {to}. Only int to long, float to double and more digits in a \
                 decimal keep the stored values",
                field.field_type
            ));
        }
        ColumnChange::MakeOptional => field.required = false,
        ColumnChange::Comment(doc) => field.doc = Some(doc.clone()),
        ColumnChange::Drop if fields.len() == 1 => return Err(format!("`{name}` is the only column there")),
        ColumnChange::Add { .. } | ColumnChange::Drop | ColumnChange::MoveFirst | ColumnChange::MoveAfter(_) => {
            let field = fields.remove(at);
            match change {
                ColumnChange::MoveFirst => fields.insert(0, field),
                ColumnChange::MoveAfter(other) => fields.insert(column_position(&fields, other)? + 1, field),
                _ => {}
            }
            return Ok(fields);
        }
    }
    fields[at] = Arc::new(field);
    Ok(fields)
}

fn edit_within(parent: &NestedField, path: &[String], change: &ColumnChange, last_id: &mut i32) -> Outcome<Type> {
    let mut edit_inner = |inner: &NestedFieldRef| {
        // Like Spark, take `points.x` for `points.element.x`.
        let skips_step = inner.field_type.is_struct() && !path[0].eq_ignore_ascii_case(&inner.name);
        let path = [&[inner.name.clone()][..usize::from(skips_step)], path].concat();
        if path.len() == 1 && !matches!(change, ColumnChange::Widen(_) | ColumnChange::MakeOptional) {
            return Err(format!("only the type of `{}.{}` can change", parent.name, inner.name));
        }
        Ok(edit(vec![Arc::clone(inner)], &path, change, last_id)?.remove(0))
    };
    Ok(match &*parent.field_type {
        Type::Struct(members) => Type::Struct(StructType::new(edit(members.fields().to_vec(), path, change, last_id)?)),
        Type::List(list) => Type::List(ListType::new(edit_inner(&list.element_field)?)),
        Type::Map(_) if path[0].eq_ignore_ascii_case("key") => return Err("the keys of a map cannot change".to_owned()),
        Type::Map(map) => Type::Map(MapType::new(Arc::clone(&map.key_field), edit_inner(&map.value_field)?)),
        other => return Err(format!("`{}` is {other}, which has no `{}`", parent.name, path[0])),
    })
}

fn widens(from: &Type, to: &Type) -> bool {
    use PrimitiveType::{Decimal, Double, Float, Int, Long};
    match (from.as_primitive_type(), to.as_primitive_type()) {
        (Some(Int), Some(Long)) | (Some(Float), Some(Double)) => true,
        (Some(Decimal { precision, scale }), Some(Decimal { precision: wider, scale: same })) => {
            wider >= precision && same == scale
        }
        (from, to) => from.is_some() && from == to,
    }
}
