//! `SHOW` and `DESCRIBE`.

use arrow::datatypes::DataType::{Boolean, Utf8};
use datafusion::prelude::DataFrame;
use iceberg::spec::SortDirection;
use icebrew_metadata::{PartitionField, Table};
use itertools::Itertools;
use serde_json::json;

use super::SqlSession;
use super::scope::Scope;
use super::syntax::{Show, quoted, type_name};
use crate::Result;
use crate::item_rows::rows_of;

impl SqlSession {
    pub(super) async fn show(&self, scope: &mut Scope<'_>, what: Show) -> Result<DataFrame> {
        let rows = match what {
            Show::Namespaces => {
                let namespaces = self.warehouse.catalog().namespaces().await?;
                rows_of(namespaces, &[("namespace", Utf8, &|it| json!(it))])
            }
            Show::Tables(namespace) => {
                let mut tables = self.warehouse.tables().await?;
                if let Some(namespace) = namespace {
                    let namespace = self.existing_namespace(&namespace).await?;
                    tables.retain(|table| table.namespace == namespace);
                }
                rows_of(
                    tables,
                    &[("table_schema", Utf8, &|it| json!(it.namespace)), ("table_name", Utf8, &|it| json!(it.table))],
                )
            }
            Show::Columns(path) => {
                let table = scope.table(&path).await?;
                rows_of(
                    table.schema().as_struct().fields(),
                    &[
                        ("column_name", Utf8, &|it| json!(it.name)),
                        ("data_type", Utf8, &|it| json!(type_name(&it.field_type))),
                        ("is_nullable", Boolean, &|it| json!(!it.required)),
                        ("comment", Utf8, &|it| json!(it.doc)),
                    ],
                )
            }
            Show::Properties(path) => {
                let table = scope.table(&path).await?;
                rows_of(properties(&table), &[("key", Utf8, &|it| json!(it.0)), ("value", Utf8, &|it| json!(it.1))])
            }
            Show::Creation(path) => {
                let table = scope.table(&path).await?;
                rows_of([creation(&table)], &[("statement", Utf8, &|it| json!(it))])
            }
        };
        Ok(scope.context().read_batch(rows?)?)
    }
}

fn properties(table: &Table) -> Vec<(String, String)> {
    let version = ("format-version".to_owned(), (table.metadata().format_version() as u8).to_string());
    table.metadata().properties().clone().into_iter().chain([version]).sorted().collect()
}

/// A statement that makes an empty table like this one.
fn creation(table: &Table) -> String {
    let (metadata, schema) = (table.metadata(), table.schema());
    let text = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let name_of = |id| {
        crate::types::path_to(schema.as_struct(), id)
            .into_iter()
            .flatten()
            .map(|(_, field)| quoted(&field.name))
            .join(".")
    };
    let columns = schema.as_struct().fields().iter().map(|field| {
        let (required, doc) = (
            if field.required { " NOT NULL" } else { "" },
            field.doc.iter().map(|doc| format!(" COMMENT {}", text(doc))).join(""),
        );
        format!("  {} {}{required}{doc}", quoted(&field.name), type_name(&field.field_type))
    });
    let partitioning = metadata.default_partition_spec().fields().iter();
    let partitioning =
        partitioning.map(|field| PartitionField { column: name_of(field.source_id), transform: field.transform });
    let order = metadata.default_sort_order().fields.iter();
    let order = order.map(|field| {
        name_of(field.source_id) + if field.direction == SortDirection::Descending { " DESC" } else { "" }
    });
    let properties = properties(table).into_iter().filter(|(key, _)| !key.starts_with("icebrew."));
    let clauses = [
        ("PARTITIONED BY", partitioning.format(", ").to_string()),
        ("WRITE ORDERED BY", order.format(", ").to_string()),
        ("TBLPROPERTIES", properties.map(|(key, value)| format!("{} = {}", text(&key), text(&value))).join(", ")),
    ];
    let clauses = clauses
        .iter()
        .filter(|(_, items)| !items.is_empty())
        .map(|(clause, items)| format!("\n{clause} ({items})"))
        .join("");
    let name = table.name();
    format!(
        "CREATE TABLE {}.{} (\n{}\n) USING iceberg{clauses}",
        quoted(&name.namespace),
        quoted(&name.table),
        columns.format(",\n")
    )
}
