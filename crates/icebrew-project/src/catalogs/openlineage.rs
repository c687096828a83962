//! OpenLineage run events: a job for each table that is built, and one for each table that is checked.

use chrono::{DateTime, Utc};
use icebrew_core::describe;
use icebrew_features::Origins;
use icebrew_quality::CheckResult;
use icebrew_table::TableName;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use crate::graph::Graph;
use crate::{Project, Result, TableInfo, TableReport};

const PRODUCER: &str = concat!("pkg:cargo/icebrew@", env!("CARGO_PKG_VERSION"));
const SPEC: &str = "https://openlineage.io/spec";

#[derive(Default)]
struct Job {
    name: String,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    failure: Option<String>,
}

impl Project {
    /// Tells of work that began at `started`, and that `error` may have cut short. Returns why it could not.
    pub(crate) async fn emit_lineage(
        &self,
        started: DateTime<Utc>,
        built: &[TableReport],
        checks: &[CheckResult],
        error: Option<String>,
    ) -> Option<String> {
        let settings = self.file.openlineage.as_ref()?;
        let namespace = settings.namespace.as_deref().unwrap_or(self.file.name_or_default());
        let emit = async {
            let (graph, mut jobs) = (Graph::compile(self).await?, Vec::new());
            for report in built.iter().filter(|report| report.accounting.is_some()) {
                jobs.push(self.build_job(&graph, report).await?);
            }
            for (subject, results) in
                checks.iter().into_group_map_by(|result| &result.subject).into_iter().sorted_by_key(|it| it.0)
            {
                jobs.push(self.check_job(subject, &results).await?);
            }
            jobs.extend(error.map(|error| Job { name: "run".to_owned(), failure: Some(error), ..Job::default() }));
            let courier = self.file.connections[&settings.connection].courier()?;
            for event in jobs.into_iter().flat_map(|job| job.events(namespace, started)) {
                courier.post(settings.endpoint.as_deref().unwrap_or("api/v1/lineage"), &event).await?;
            }
            Result::<()>::Ok(())
        };
        emit.await.err().map(|error| format!("OpenLineage events were not delivered: {}", describe(&error)))
    }

    async fn build_job(&self, graph: &Graph, report: &TableReport) -> Result<Job> {
        let info = self.table_info(graph, &report.table, self.warehouse.find(&report.table).await?).await?;
        let (mut inputs, source) = (Vec::new(), info.source.as_ref().map(|name| (name, &self.file.sources[name])));
        for name in info.inputs.iter().chain(source.and_then(|(_, source)| source.table.as_ref())) {
            inputs.push((name.clone(), self.dataset(name).await?));
        }
        let files = source.and_then(|(_, source)| source.path.as_ref()).map(|pattern| {
            let location = self.masked(&icebrew_io::resolve(&self.folder, pattern));
            let fixed = location.split(['{', '*', '?', '[']).next().unwrap_or_default();
            dataset_at(if fixed == location {
                fixed
            } else {
                fixed.rsplit_once('/').map_or(fixed, |(folder, _)| folder)
            })
        });
        let raw = files.as_ref().or(inputs.first().map(|(_, dataset)| dataset));
        let mut output = self.dataset(&info.name).await?;
        let fields =
            info.columns.iter().map(|it| json!({ "name": it.name, "type": it.type_name, "description": it.doc }));
        let facets = &mut output["facets"];
        facets["schema"] = facet("1-2-0", "SchemaDataset", json!({ "fields": fields.collect_vec() }));
        facets["columnLineage"] = column_lineage(&info, raw, &inputs);
        if let Some(description) = &info.description {
            facets["documentation"] = facet("1-1-0", "DocumentationDataset", json!({ "description": description }));
        }
        if let Some(owner) = &info.owner {
            facets["ownership"] = facet("1-0-1", "OwnershipDataset", json!({ "owners": [{ "name": owner }] }));
        }
        let written = json!({ "rowCount": report.accounting.map(|rows| rows.written) });
        output["outputFacets"] =
            json!({ "outputStatistics": facet("1-0-2", "OutputStatisticsOutputDataset", written) });
        // Reasons quote raw values, which must not leave the warehouse.
        let failed = report.days.iter().filter(|status| status.state.is_failure());
        let failure = failed
            .map(|it| format!("{} is {}", it.day.map_or("all".to_owned(), |day| day.to_string()), it.state))
            .join(", ");
        Ok(Job {
            name: info.name.to_string(),
            inputs: files.into_iter().chain(inputs.into_iter().map(|(_, dataset)| dataset)).collect(),
            outputs: vec![output],
            failure: Some(failure).filter(|failure| !failure.is_empty()),
        })
    }

    async fn check_job(&self, subject: &str, results: &[&CheckResult]) -> Result<Job> {
        let mut dataset = match results.first().and_then(|result| self.file.checks.get(&result.suite)?.table.as_ref()) {
            Some(table) => self.dataset(table).await?,
            None => dataset_at(&self.masked(&icebrew_io::resolve(&self.folder, subject))),
        };
        let assertion = |result: &&CheckResult| {
            json!({
                "assertion": result.metric,
                "name": self.masked(&format!("{}: {}", result.suite, result.measure)),
                "success": result.has_passed(),
                "severity": if result.level == icebrew_quality::Level::Error { "error" } else { "warn" },
                "expected": result.bounds,
                "actual": result.value.map(|value| value.to_string()),
                "params": { "day": result.day },
            })
        };
        let assertions = json!({ "assertions": results.iter().map(assertion).collect_vec() });
        dataset["inputFacets"] =
            json!({ "dataQualityAssertions": facet("1-2-0", "DataQualityAssertionsDataset", assertions) });
        let failed = results.iter().filter(|result| result.blocks()).count();
        let failure = (failed > 0).then(|| format!("{failed} of {} checks did not pass", results.len()));
        Ok(Job { name: format!("{subject}.checks"), inputs: vec![dataset], outputs: Vec::new(), failure })
    }

    /// Named by its location, as Spark names it, so that both land on one node.
    async fn dataset(&self, name: &TableName) -> Result<Value> {
        let (warehouse, table) = (self.warehouse.location(), self.warehouse.find(name).await?);
        let usual = format!("{warehouse}/{}/{}", name.namespace, name.table);
        let mut dataset = dataset_at(table.as_ref().map_or(&usual, |table| table.metadata().location()));
        let link = json!({ "identifiers": [{ "namespace": warehouse, "name": name, "type": "TABLE" }] });
        dataset["facets"] = json!({ "symlinks": facet("1-0-1", "SymlinksDataset", link) });
        Ok(dataset)
    }
}

impl Job {
    fn events(self, namespace: &str, started: DateTime<Utc>) -> [Value; 2] {
        let kind = facet("2-0-4", "JobTypeJob", json!({ "processingType": "BATCH", "integration": "ICEBREW" }));
        let start = json!({
            "eventType": "START",
            "eventTime": started,
            "producer": PRODUCER,
            "schemaURL": format!("{SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent"),
            "run": { "runId": uuid::Uuid::now_v7().to_string() },
            "job": { "namespace": namespace, "name": self.name, "facets": { "jobType": kind } },
        });
        let mut end = start.clone();
        (end["eventTime"], end["inputs"], end["outputs"]) =
            (json!(Utc::now()), self.inputs.into(), self.outputs.into());
        end["eventType"] = if self.failure.is_some() { "FAIL" } else { "COMPLETE" }.into();
        if let Some(message) = self.failure {
            let error = json!({ "message": message, "programmingLanguage": "Rust" });
            end["run"]["facets"] = json!({ "errorMessage": facet("1-0-1", "ErrorMessageRun", error) });
        }
        [start, end]
    }
}

/// The fields of `raw` are JSON paths.
fn column_lineage(info: &TableInfo, raw: Option<&Value>, inputs: &[(TableName, Value)]) -> Value {
    let field = |dataset: &Value, name: &String, kind: &str| {
        let (namespace, table) = (&dataset["namespace"], &dataset["name"]);
        json!({ "namespace": namespace, "name": table, "field": name, "transformations": [{ "type": kind }] })
    };
    let fields = |origins: &Origins, kind| {
        let known = origins.iter().filter_map(|(table, name)| Some((inputs.iter().find(|(it, _)| it == table)?, name)));
        known.map(|((_, dataset), name)| field(dataset, name, kind)).collect_vec()
    };
    let columns = info.columns.iter().filter_map(|column| {
        let mut read =
            info.lineage.columns.get(&column.name).map(|origins| fields(origins, "DIRECT")).unwrap_or_default();
        read.extend(column.paths.iter().filter_map(|path| Some(field(raw?, path, "DIRECT"))));
        (!read.is_empty()).then(|| (column.name.clone(), json!({ "inputFields": read })))
    });
    let lineage =
        json!({ "fields": columns.collect::<Map<_, _>>(), "dataset": fields(&info.lineage.rows, "INDIRECT") });
    facet("1-2-0", "ColumnLineageDataset", lineage)
}

fn dataset_at(location: &str) -> Value {
    let (scheme, rest) = location.split_once("://").unwrap_or(("file", location));
    match rest.split_once('/').unwrap_or((rest, "/")) {
        _ if scheme == "file" => json!({ "namespace": "file", "name": rest }),
        (host, path) if scheme == "hdfs" => {
            json!({ "namespace": format!("hdfs://{host}"), "name": format!("/{path}") })
        }
        (bucket, key) => json!({ "namespace": format!("{scheme}://{bucket}"), "name": key }),
    }
}

fn facet(version: &str, kind: &str, mut content: Value) -> Value {
    content["_producer"] = PRODUCER.into();
    content["_schemaURL"] = format!("{SPEC}/facets/{version}/{kind}Facet.json#/$defs/{kind}Facet").into();
    content
}
