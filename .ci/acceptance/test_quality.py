"""Deequ's own cases, drafted suites on a real shop, and alerts against a receiver on loopback."""

import json
import os
import re
import subprocess
import urllib.request
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import SHARED

RETAIL = SHARED / "data" / "online-retail"
TYPES = {"int": pa.int32(), "double": pa.float64(), "string": pa.string()}


def check(project, *arguments, code=0):
    return json.loads(project.call("check", "--json", *arguments, code=code))


def test_deequs_cases_give_its_values(project):
    cases, suites = json.loads((SHARED / "data/deequ/cases.json").read_text())["cases"], {}
    for case in cases:
        schema = pa.schema([(column["name"], TYPES[column["type"]]) for column in case["table"]["schema"]])
        pq.write_table(pa.Table.from_pylist(case["table"]["rows"], schema), project.folder / f"{case['id']}.parquet")
        metric = re.sub("(?<!^)(?=[A-Z])", "_", case["metric"]).lower()
        constraint = {"metric": metric, "columns": case["columns"], "where": case.get("where"), "min": -1e9}
        suites[case["id"]] = {"file": f"{case['id']}.parquet", "constraints": [constraint | case.get("params", {})]}
    project.write("icebrew.conf", json.dumps({"checks": suites}))
    results, wrong = check(project, code=1)["results"], []
    assert len(results) == len(cases) == 97
    for case, result in zip(cases, results, strict=True):
        expected = case.get("expected")
        if expected is None:
            holds = result["status"] == ("no_data" if case["expected_failure"].startswith("empty") else "error")
        elif isinstance(expected, dict):
            holds = result["bins"] == {name.lower().replace("unknown", "null"): n for name, n in expected.items()}
        elif isinstance(expected, str):
            holds = (result["value"], result["status"] == "failed") == (expected, expected == "NaN")
        else:
            holds = result["value"] == pytest.approx(expected, rel=1e-9)
        if not holds:
            wrong.append(f"{case['id']}: {expected} but {result['value']} {result['message']}")
    assert not wrong, "\n".join(wrong)


def test_a_drafted_suite_passes_its_own_and_later_days_and_catches_damage(project):
    first = (RETAIL / "2010-12-01.csv").read_text()
    project.write("sales.csv", first)
    profile = json.loads(project.call("profile", "--json", "sales.csv"))
    quantity = next(column for column in profile["columns"] if column["name"] == "Quantity")
    assert (profile["rows"], quantity["min"], quantity["max"]) == (3108, -24, 600)

    project.write("icebrew.conf", project.call("suggest", "sales.csv"))
    for day in sorted(RETAIL.glob("*.csv")):
        project.write("sales.csv", day.read_text())
        assert len(check(project)["results"]) > 12
    project.write("sales.csv", first.replace(",United Kingdom", ","))
    assert "is_complete(Country)" in [
        r["measure"] for r in check(project, code=1)["results"] if r["status"] != "passed"
    ]


def watch(project, receiver, kind="webhook", samples="false"):
    project.write(
        "icebrew.conf",
        f"""checks.people {{
          file = people.csv
          constraints = [
            {{ metric = compliance, predicate = "age < 150" }}, {{ metric = maximum, column = age, max = 150 }}
          ]
        }}
        connections.team {{
          kind = {kind}, url = "http://127.0.0.1:{receiver.server_port}/s3cret", headers.X-Key = "k3y"
        }}
        alerts.data {{ connection = team, samples = {samples} }}""",
    )
    set_age(project, 777)


def set_age(project, age):
    project.write("people.csv", f"name,age\n<!channel>,{age}\nbo,30\n")


def test_each_change_of_state_is_told_once_and_without_rows(project, receiver):
    watch(project, receiver)
    receiver.answers = [(429, {"Retry-After": "1"})]
    for age, code in [(777, 1), (777, 1), (40, 0), (40, 0), (777, 1)]:
        set_age(project, age)
        check(project, code=code)
    refused, *told = receiver.calls
    assert told[0]["at"] - refused["at"] >= 1
    assert (told[0]["body"], told[0]["headers"]["X-Key"]) == (refused["body"], "k3y")
    assert [call["body"]["changes"][0]["state"] for call in told] == ["failing", "recovered", "failing"]
    assert not re.search("777|channel", json.dumps([call["body"] | {"id": ""} for call in told]))


def test_slack_gets_rows_as_plain_text_if_asked(project, receiver):
    watch(project, receiver, "slack", "true")
    check(project, code=1)
    assert '{"name":"&lt;!channel&gt;","age":777}' in receiver.calls[0]["body"]["text"]


def test_a_failed_delivery_shows_and_is_tried_again_in_order(project, receiver):
    watch(project, receiver)
    receiver.answers = [(500, {})] * 4 + [(302, {"Location": "/elsewhere"})]
    (waiting,) = check(project, code=1)["undelivered_alerts"]
    assert "500" in waiting["problem"]
    set_age(project, 40)
    report = check(project)
    assert len(report["undelivered_alerts"]) == 2
    assert "s3cret" not in json.dumps(report)
    assert 'icebrew_alerts_undelivered{alert="data"} 2' in project.call("metrics")
    project.call("alerts")
    assert [call["body"]["changes"][0]["state"] for call in receiver.calls[5:]] == ["failing", "recovered"]
    assert {call["path"] for call in receiver.calls} == {"/s3cret"}


def test_a_long_retry_after_outlasts_the_process(project, receiver):
    watch(project, receiver)
    receiver.answers = [(429, {"Retry-After": "3600"})]
    check(project, code=1)
    assert "429" in project.call("alerts", code=1)
    assert len(receiver.calls) == 1


def test_results_come_as_junit_and_for_prometheus(project, receiver):
    watch(project, receiver)
    suite = ElementTree.fromstring(project.call("check", "--format", "junit", code=1)).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "2")
    assert "<!channel>" in suite.find("testcase/failure").text
    command = [os.environ["ICEBREW"], "-C", project.folder, "metrics", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = server.stderr.readline().split()[-1]
            assert address.startswith("http://127.0.0.1:")
            page = urllib.request.urlopen(address, timeout=30).read().decode()
        finally:
            server.kill()
    assert 'icebrew_check_value{level="error",measure="maximum(age)",subject="people.csv",suite="people"} 777' in page
