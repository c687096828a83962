"""What OpenLineage and OpenMetadata are sent, validated against their makers' Python models."""

import importlib
import json
import sys
import threading
import types
import typing
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import attrs
import pytest
from conftest import free_port
from openlineage.client import event_v2, facet_v2

FACETS = {
    "schema": facet_v2.schema_dataset.SchemaDatasetFacet,
    "columnLineage": facet_v2.column_lineage_dataset.ColumnLineageDatasetFacet,
    "dataQualityAssertions": facet_v2.data_quality_assertions_dataset.DataQualityAssertionsDatasetFacet,
    "outputStatistics": facet_v2.output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet,
    "symlinks": facet_v2.symlinks_dataset.SymlinksDatasetFacet,
    "documentation": facet_v2.documentation_dataset.DocumentationDatasetFacet,
    "ownership": facet_v2.ownership_dataset.OwnershipDatasetFacet,
    "errorMessage": facet_v2.error_message_run.ErrorMessageRunFacet,
    "jobType": facet_v2.job_type_job.JobTypeJobFacet,
}
REQUESTS = {
    "services/databaseServices": ("services.createDatabaseService.CreateDatabaseServiceRequest", None),
    "databases": ("data.createDatabase.CreateDatabaseRequest", "service"),
    "databaseSchemas": ("data.createDatabaseSchema.CreateDatabaseSchemaRequest", "database"),
    "tables": ("data.createTable.CreateTableRequest", "databaseSchema"),
    "lineage": ("lineage.addLineage.AddLineageRequest", None),
    "dataQuality/testDefinitions": ("tests.createTestDefinition.CreateTestDefinitionRequest", None),
    "dataQuality/testCases": ("tests.createTestCase.CreateTestCaseRequest", "entityLink"),
    "dataQuality/testCases/testCaseResults": ("tests.createTestCaseResult.CreateTestCaseResult", None),
}


@pytest.fixture
def shop(project):
    project.call("init", ".", "--events", "1500", "--days", "1", "--from", "2026-03-01")
    project.add('actions.ordered_v1 { description = "Paid orders", owner = checkout }')
    project.add("checks.few { table = actions.searched_v1, constraints = [{ metric = size, max = 1 }] }")
    return project


def modelled(kind, value):
    """Builds OpenLineage's classes, which refuse unknown and missing keys."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if value is None else modelled(arguments[0], value)
    if origin is list:
        return [modelled(arguments[0], each) for each in value]
    if origin is dict:
        is_facets = getattr(arguments[1], "__name__", "").endswith("Facet")
        return {key: modelled(FACETS[key] if is_facets else arguments[1], each) for key, each in value.items()}
    if not attrs.has(kind):
        assert kind not in (str, bool, int) or isinstance(value, kind), value
        return value if kind is typing.Any else kind(value)
    value, hints = dict(value), typing.get_type_hints(kind)
    for key in {"schemaURL", "_schemaURL"} & value.keys():
        assert value.pop(key) == kind._get_schema()
    return kind(**{key.lstrip("_"): modelled(hints[key], each) for key, each in value.items()})


def test_runs_and_checks_emit_openlineage_events(shop, receiver):
    shop.add(f'connections.marquez {{ kind = http, url = "http://127.0.0.1:{receiver.server_port}" }}')
    shop.add("openlineage.connection = marquez")
    shop.run("--dry-run")
    receiver.answers.append((503, {}))
    shop.run(code=1)
    assert {call["path"] for call in receiver.calls} == {"/api/v1/lineage"}
    events = [modelled(event_v2.RunEvent, call["body"]) for call in receiver.calls[1:]]
    for start, end in zip(events[::2], events[1::2], strict=True):
        assert (start.eventType.value, start.run.runId, start.job.namespace) == ("START", end.run.runId, "hearth")
    ends = {event.job.name: event for event in events[1::2]}
    failed = [name for name, event in ends.items() if event.eventType.value == "FAIL"]
    assert failed == ["actions.searched_v1", "actions.searched_v1.checks"]

    [raw], [orders] = ends["actions.ordered_v1"].inputs, ends["actions.ordered_v1"].outputs
    assert (raw.namespace, raw.name) == ("file", f"{shop.folder}/raw")
    assert [(orders.outputFacets["outputStatistics"].rowCount,)] == shop.sql("SELECT count(*) FROM actions.ordered_v1")
    stored = shop.catalog().load_table("actions.ordered_v1")
    assert [field.name for field in orders.facets["schema"].fields] == stored.schema().column_names
    assert f"file://{orders.name}" == stored.location()
    assert orders.facets["columnLineage"].fields["price"].inputFields[0].field == "details.items[*].price"
    [spend] = ends["features.account_spend_v1"].outputs[0].facets["columnLineage"].fields["spend_7d"].inputFields
    assert (spend.name, spend.field) == (orders.name, "price")

    receiver.calls.clear()
    shop.call("check", "orders")
    [checked] = modelled(event_v2.RunEvent, receiver.calls[-1]["body"]).inputs
    assert checked.name == orders.name
    assert [each.success for each in checked.inputFacets["dataQualityAssertions"].assertions] == [True] * 4


def test_a_lineage_server_that_is_down_fails_no_run(shop):
    shop.add(
        f'connections.down {{ kind = http, url = "http://127.0.0.1:{free_port()}" }}\nopenlineage.connection = down'
    )
    assert "OpenLineage events were not delivered" in shop.run("actions.ordered_v1")["notes"][-1]


class OpenMetadata(BaseHTTPRequestHandler):
    """Takes what the models accept, if all that it names is there."""

    def do_PUT(self):
        body, known = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.known
        route, _, case = self.path.removeprefix("/api/v1/").partition("Results/")
        route += "Results" * bool(case)
        if self.headers["Authorization"] != "Bearer right-token":
            return self.answer(401, {"message": f"{self.headers['Authorization']} is wrong"})
        (module, _, name), parent = REQUESTS[route][0].rpartition("."), REQUESTS[route][1]
        getattr(importlib.import_module(f"metadata.generated.schema.api.{module}"), name).model_validate(body)
        assert self.command == ("POST" if case else "PUT")
        if case:
            assert unquote(case) in known
            is_new = self.server.results.setdefault((unquote(case), body["timestamp"]), body) is body
            return self.answer(201 if is_new else 409, {})
        parents = [body[parent].removeprefix("<#E::table::").removesuffix(">")] if parent else []
        assert set(parents) <= known.keys()
        name = ".".join([*parents, body.get("name") or json.dumps(body)])
        known[name] = body
        self.answer(200, {"id": str(uuid.uuid5(uuid.NAMESPACE_URL, name)), "fullyQualifiedName": name})

    do_POST = do_PUT

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def openmetadata(monkeypatch):
    # The package's own `__init__` would import every connector.
    package = types.ModuleType("metadata")
    package.__path__ = [f"{sys.prefix}/openmetadata/metadata"]
    monkeypatch.setitem(sys.modules, "metadata", package)
    with HTTPServer(("127.0.0.1", 0), OpenMetadata) as server:
        server.known, server.results = {}, {}
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_tables_lineage_and_results_are_pushed_to_openmetadata(shop, openmetadata):
    shop.run(code=1)
    shop.call(
        "sql", "CREATE SCHEMA s; CREATE TABLE s.t (a ARRAY<INT>, b STRUCT<c: DECIMAL(9, 2)>, d MAP<STRING, BINARY>)"
    )
    url = f"http://127.0.0.1:{openmetadata.server_port}/api"
    shop.add(f'connections.om {{ kind = http, url = "{url}", headers.Authorization = "Bearer wrong-token" }}')
    shop.add("openmetadata.connection = om")
    refusal = shop.call("openmetadata", "push", "--json", code=1)
    assert "401" in refusal and "wrong-token" not in refusal
    shop.add('connections.om.headers.Authorization = "Bearer right-token"')
    for _ in range(2):
        assert json.loads(shop.call("openmetadata", "push", "--json")) == {
            "tables": 13,
            "lineage_edges": 3,
            "test_results": 5,
        }
    known, orders = openmetadata.known, "icebrew.hearth.actions.ordered_v1"
    assert known[orders]["description"] == "Paid orders\n\nOwner: checkout"
    assert known["icebrew.hearth.s.t"]["columns"][1]["children"][0]["precision"] == 9
    start = str(uuid.uuid5(uuid.NAMESPACE_URL, orders))
    [edge] = [body["edge"] for body in known.values() if "edge" in body and body["edge"]["fromEntity"]["id"] == start]
    spend = {"fromColumns": [f"{orders}.price"], "toColumn": "icebrew.hearth.features.account_spend_v1.spend_7d"}
    assert spend in edge["lineageDetails"]["columnsLineage"]
    assert sorted(result["testCaseStatus"] for result in openmetadata.results.values()) == ["Failed"] + ["Success"] * 4
