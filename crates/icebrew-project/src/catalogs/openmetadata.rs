//! Tables, lineage and test results for OpenMetadata's REST API. Each request can be repeated.

use std::collections::BTreeMap;

use iceberg::spec::{PrimitiveType, Type};
use icebrew_core::Fingerprint;
use icebrew_hooks::{Courier, HookError};
use icebrew_quality::{Series, Status};
use icebrew_table::{TableName, type_name};
use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json};

use crate::state::Holds;
use crate::{Project, Result, TableInfo, TableKind};

const TEST_DEFINITION: &str = "icebrewConstraint";

/// How many of each were sent.
#[derive(Clone, Debug, Default, Serialize)]
pub struct MetadataPush {
    pub tables: usize,
    pub lineage_edges: usize,
    pub test_results: usize,
}

/// As the server named it.
#[derive(serde::Deserialize)]
struct Entity {
    id: String,
    #[serde(rename = "fullyQualifiedName")]
    name: String,
}

impl Project {
    /// Sends each table that exists, the lineage between them, and each constraint's newest result. No row is sent.
    pub async fn push_to_openmetadata(&self) -> Result<MetadataPush> {
        let Some(settings) = &self.file.openmetadata else {
            return Err(self.invalid("openmetadata", "it is not set; add `openmetadata { connection = NAME }`"));
        };
        let (overview, courier) = (self.overview(None).await?, self.file.connections[&settings.connection].courier()?);
        let service = json!({
            "name": settings.service.as_deref().unwrap_or("icebrew"),
            "serviceType": "CustomDatabase",
            "connection": { "config": { "type": "CustomDatabase" } },
        });
        let service = put(&courier, "services/databaseServices", service).await?;
        let database = json!({ "name": self.file.name_or_default(), "service": service.name });
        let database = put(&courier, "databases", database).await?;

        let published =
            overview.tables.values().filter(|info| info.table.is_some() && Holds::owner_of(&info.name) == info.name);
        let (mut sent, mut report) = (BTreeMap::new(), MetadataPush::default());
        for tables in published.collect_vec().chunk_by(|a, b| a.name.namespace == b.name.namespace) {
            let schema = json!({ "name": tables[0].name.namespace, "database": database.name });
            let schema = put(&courier, "databaseSchemas", schema).await?;
            for info in tables {
                sent.insert(info.name.clone(), put(&courier, "tables", table(info, &schema)).await?);
            }
        }
        report.tables = sent.len();
        for info in overview.tables.values() {
            let raw = info.source.as_ref().and_then(|source| self.file.sources.get(source)?.table.as_ref());
            for edge in info.inputs.iter().chain(raw).filter_map(|input| edge(info, input, &sent)) {
                courier.put("v1/lineage", &edge).await?;
                report.lineage_edges += 1;
            }
        }

        let definition = json!({
            "name": TEST_DEFINITION,
            "description": "A constraint that icebrew checks.",
            "entityType": "TABLE",
            "testPlatforms": ["Other"],
        });
        let definition = put(&courier, "dataQuality/testDefinitions", definition).await?;
        for series in &overview.checks {
            if let Some(table) = self.file.checks[&series.suite].table.as_ref().and_then(|table| sent.get(table)) {
                self.push_result(&courier, series, table, &definition).await?;
                report.test_results += 1;
            }
        }
        Ok(report)
    }

    async fn push_result(
        &self,
        courier: &Courier<'_>,
        series: &Series,
        table: &Entity,
        definition: &Entity,
    ) -> Result<()> {
        let Some(point) = series.points.last() else { return Ok(()) };
        let case = json!({
            // A measure can hold any SQL, and a name cannot.
            "name": format!("{}_{}_{:x}", series.suite, series.metric, Fingerprint::of(&series.measure).short()),
            "displayName": self.masked(&format!("{}: {}", series.suite, series.measure)),
            "testDefinition": definition.name,
            "entityLink": format!("<#E::table::{}>", table.name),
        });
        let case = put(courier, "dataQuality/testCases", case).await?;
        let result = json!({
            "timestamp": point.checked_at / 1000,
            "testCaseStatus": match point.status {
                Status::Passed => "Success",
                Status::Failed => "Failed",
                Status::NoData | Status::Error => "Aborted",
            },
            "result": format!("{}{}", point.status, point.day.iter().map(|day| format!(" on {day}")).join("")),
            "testResultValue": [{ "name": series.metric, "value": point.value.map(|value| value.to_string()) }],
            "minBound": point.lower_bound,
            "maxBound": point.upper_bound,
        });
        let endpoint =
            format!("v1/dataQuality/testCases/testCaseResults/{}", utf8_percent_encode(&case.name, NON_ALPHANUMERIC));
        match courier.post(&endpoint, &result).await {
            // An earlier push sent it.
            Ok(_) | Err(HookError::Refused { status: 409, .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

async fn put(courier: &Courier<'_>, collection: &str, entity: Value) -> Result<Entity> {
    let answer = courier.put(&format!("v1/{collection}"), &entity).await?;
    let unknown =
        |_| format!("the answer to `v1/{collection}` is not OpenMetadata's; the connection's `url` ends in /api");
    Ok(serde_json::from_str(&answer).map_err(unknown).map_err(HookError::Invalid)?)
}

fn table(info: &TableInfo, schema: &Entity) -> Value {
    let column = |entry: &crate::ColumnEntry| {
        let origin =
            entry.parser.as_ref().map(|parser| format!("Read by `{parser}` from `{}`.", entry.paths.join("`, `")));
        column(&entry.name, &entry.stored, entry.doc.clone().or(origin))
    };
    // An owner there is a user or a team that must exist, and here any text.
    let description =
        info.description.iter().cloned().chain(info.owner.iter().map(|owner| format!("Owner: {owner}"))).join("\n\n");
    let key = info.key.iter().map(String::as_str).chain([icebrew_features::TIMESTAMP]).collect_vec();
    json!({
        "name": info.name.table,
        "databaseSchema": schema.name,
        "tableType": "Iceberg",
        "description": Some(description).filter(|text| !text.is_empty()),
        "locationPath": info.table.as_ref().map(|table| table.metadata().location()),
        "schemaDefinition": info.definition,
        "columns": info.columns.iter().map(column).collect_vec(),
        "tableConstraints": (info.kind == TableKind::FeatureSet && !info.key.is_empty())
            .then(|| json!([{ "constraintType": "PRIMARY_KEY", "columns": key }])),
    })
}

fn column(name: &str, stored: &Type, description: Option<String>) -> Value {
    let mut column = json!({
        "name": name,
        "dataType": data_type(stored),
        "dataTypeDisplay": type_name(stored).to_lowercase(),
        "description": description,
    });
    match stored {
        Type::List(list) => column["arrayDataType"] = data_type(&list.element_field.field_type).into(),
        Type::Struct(members) => {
            let members = members.fields().iter();
            column["children"] = members.map(|it| self::column(&it.name, &it.field_type, it.doc.clone())).collect();
        }
        Type::Primitive(PrimitiveType::Decimal { precision, scale }) => {
            (column["precision"], column["scale"]) = (json!(precision), json!(scale));
        }
        _ => {}
    }
    column
}

fn data_type(stored: &Type) -> &'static str {
    match stored {
        Type::List(_) => "ARRAY",
        Type::Map(_) => "MAP",
        Type::Struct(_) => "STRUCT",
        Type::Primitive(primitive) => match primitive {
            PrimitiveType::Boolean => "BOOLEAN",
            PrimitiveType::Int => "INT",
            PrimitiveType::Long => "BIGINT",
            PrimitiveType::Float => "FLOAT",
            PrimitiveType::Double => "DOUBLE",
            PrimitiveType::Decimal { .. } => "DECIMAL",
            PrimitiveType::Date => "DATE",
            PrimitiveType::Time => "TIME",
            PrimitiveType::Timestamp | PrimitiveType::TimestampNs => "TIMESTAMP",
            PrimitiveType::Timestamptz | PrimitiveType::TimestamptzNs => "TIMESTAMPZ",
            PrimitiveType::String => "STRING",
            PrimitiveType::Uuid => "UUID",
            PrimitiveType::Fixed(_) | PrimitiveType::Binary => "BYTES",
        },
        _ => "VARIANT",
    }
}

fn edge(info: &TableInfo, input: &TableName, sent: &BTreeMap<TableName, Entity>) -> Option<Value> {
    let (from, to) = (sent.get(input)?, sent.get(&info.name)?);
    let qualified = |table: &Entity, name: &str| match name.contains('.') {
        true => format!("{}.\"{name}\"", table.name),
        false => format!("{}.{name}", table.name),
    };
    let columns = info.columns.iter().filter_map(|column| {
        let origins = info.lineage.columns.get(&column.name)?.iter().filter(|(table, _)| table == input);
        let origins = origins.map(|(_, name)| qualified(from, name)).collect_vec();
        (!origins.is_empty()).then(|| json!({ "fromColumns": origins, "toColumn": qualified(to, &column.name) }))
    });
    Some(json!({ "edge": {
        "fromEntity": { "id": from.id, "type": "table" },
        "toEntity": { "id": to.id, "type": "table" },
        "lineageDetails": { "source": "PipelineLineage", "columnsLineage": columns.collect_vec() },
    } }))
}
