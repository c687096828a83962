"""Exported DAGs and the provider, under a real Airflow."""

import json
import os
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import pytest
from conftest import HOSTILE, script

# A manual run is about the last interval that has ended, so this date gives March 1.
DATE = "2026-03-02T12:00:00"


class Airflow:
    def __init__(self, home):
        self.dags = home / "dags"
        self.variables = {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "false", "PYTHONUNBUFFERED": "1"}

    def start(self, *arguments, **variables):
        command, variables = [os.environ["TEST_AIRFLOW"], *arguments], os.environ | self.variables | variables
        return subprocess.Popen(command, env=variables, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def call(self, *arguments, on_deferral=None, code=0, **variables):
        with self.start(*arguments, **variables) as process:
            timer, lines = threading.Timer(120, process.kill), []
            timer.start()
            for line in process.stdout:
                lines.append(line)
                if on_deferral and "running trigger in line" in line.lower():
                    on_deferral()
                    on_deferral = None
        timer.cancel()
        assert (process.returncode, on_deferral) == (code, None), "".join(lines[-150:])
        return "".join(lines)


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    airflow = Airflow(tmp_path_factory.mktemp("airflow"))
    airflow.call("db", "migrate")
    return airflow


@pytest.fixture
def export(airflow, project):
    yield lambda code=0: project.call("airflow", "export", airflow.dags, code=code)
    for file in airflow.dags.glob("*.py"):
        file.unlink()


def test_the_implied_dags_build_the_reference_and_a_sensor_defers(airflow, project, export):
    script("generate.py", project.folder, "--events", "3000", "--days", "2")
    wait = 'tasks.wait { wait_for_table = "actions.view_product_v1", poke_interval = 1 }'
    project.add(f'dags.waits {{ schedule = "@daily", {wait} }}')
    assert len(export().splitlines()) == 4
    airflow.call(
        "dags", "test", "waits", DATE, on_deferral=lambda: airflow.call("dags", "test", "sources.clickstream", DATE)
    )
    assert project.sql("SELECT DISTINCT arrival_day FROM actions.view_product_v1") == [("2026-03-01",)]
    for dag in ("sources.clickstream", "features.sku_ctr_v1", "features.device_views_v1"):
        airflow.call("dags", "test", dag, "2026-03-03")
    assert "10 tables equal the reference" in script("verify.py", project.folder)
    assert "features.sku_ctr_v1" in airflow.call("assets", "list", "--output", "json")


def test_each_kind_of_task_does_the_same_under_both_schedulers(airflow, project, export, database, receiver):
    url, keys, ssh = f"http://127.0.0.1:{receiver.server_port}", os.environ["TEST_CERTIFICATES"], os.environ["TEST_SSH"]
    boto3.client("s3").put_object(Bucket="lake", Key="airflow/2026-03-01/a.csv", Body=b"day,note\n2026-03-01,copied\n")
    database("CREATE TABLE t (day date, note text)")
    project.write("in 2026-03-01.sh", "")
    project.write("jobs.py", "def echo(ds, data_interval_end, v):\n    return [ds, data_interval_end.hour, v]\n")
    db, api = {"connection": "db"}, {"connection": "api"}
    values = "{{ ts }} {{ ti.xcom_pull('python')[1] }} {{ ti.xcom_pull('python')[2] }} {{ ti.xcom_pull('ssh') }}"
    chain = {
        "file": {"wait_for_file": "in {{ ds }}*.sh"},
        "key": {"wait_for_file": "{{ ds }}/*.csv", "connection": "lake"},
        "time": {"wait_until": "06:30"},
        "delay": {"wait": "1h"},
        "poll": {"wait_for_bash": "test -e jobs.py", "mode": "poke"},
        "truthy": {"wait_for_python": "jobs:echo", "op_kwargs": {"v": 1}},
        "python": {"python": "jobs:echo", "op_kwargs": {"v": "{{ params.v }}"}},
        "ssh": {"ssh": "echo first; echo {{ ds }}", "connection": "box"},
        "bash": {"bash": f"printf '%s|' \"$V\" {values} >> out", "env": {"V": "{{ ds }}"}, "execution_timeout": 60},
        "sql": db | {"sql": "INSERT INTO t VALUES ({{ ds }}, {{ params.v }} || '%')"},
        "copy": db | {"copy_into": "t", "from_file": "{{ ds }}/*.csv", "storage": "lake"},
        "rows": db | {"wait_for_sql": "SELECT count(*) FROM t"},
        "ready": api | {"wait_for_http": "ready/{{ ds }}"},
        "http": api | {"http": "days?q={{ params.v }}", "data": {"v": "{{ params.v }}"}},
        "slack": {"slack": "<{{ ds }}>", "connection": "chat"},
        "never": {"wait_for_file": "never", "timeout": 0, "soft_fail": True},
        "end": {"empty": True, "trigger_rule": "none_failed", "retries": 1, "retry_exponential_backoff": True},
    }
    for before, task in zip(chain, list(chain.values())[1:], strict=False):
        task["after"] = before
    connections = {
        "db": database.connection,
        "api": {"kind": "http", "url": url},
        "chat": {"kind": "slack", "url": f"{url}/hook"},
        "lake": {"kind": "storage", "url": "s3://lake/airflow"},
        "box": {"kind": "ssh", "url": ssh, "key_file": f"{keys}/user_key", "known_hosts": f"{keys}/known_hosts"},
    }
    # There, March 1 starts on February 28 in UTC.
    dag = {"schedule": "0 2 * * *", "timezone": "Asia/Tokyo", "params": {"v": HOSTILE}, "tasks": chain}
    follower = {"schedule": "0 2 * * *", "timezone": "Asia/Tokyo", "tasks": {"a": {"wait_for_task": "d/end"}}}
    project.write("icebrew.conf", json.dumps({"connections": connections, "dags": {"d": dag, "follower": follower}}))

    def effects():
        calls = [
            (call["path"], (call["body"] or {}).get("v") or (call["body"] or {}).get("text")) for call in receiver.calls
        ]
        seen = (project.folder / "out").read_text(), database("DELETE FROM t RETURNING *"), calls
        project.write("out", "")
        receiver.calls.clear()
        return seen

    project.call("dag", "run", "d", "--to", "2026-03-01")
    ours, box = effects(), urlsplit(ssh)
    assert ours[0] == f"2026-03-01|2026-03-01T02:00:00+09:00|2|{HOSTILE}|2026-03-01|"
    export()
    host_key = " ".join(Path(f"{keys}/host_key.pub").read_text().split()[:2])
    extra = {"key_file": f"{keys}/user_key", "host_key": host_key}
    box = {"host": box.hostname, "port": box.port, "login": box.username, "extra": extra}
    theirs = {
        "DB": database.connection["url"].replace("postgresql:", "postgres:"),
        "API": url,
        "CHAT": json.dumps({"conn_type": "slackwebhook", "password": f"{url}/hook"}),
        "LAKE": json.dumps({"conn_type": "aws", "extra": {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]}}),
        "BOX": json.dumps({"conn_type": "ssh"} | box),
    }
    airflow.call("dags", "test", "d", DATE, **{f"AIRFLOW_CONN_{name}": value for name, value in theirs.items()})
    assert effects() == ours
    airflow.call("dags", "test", "follower", DATE)


WRITTEN = """
from airflow.sdk import DAG, CronDataIntervalTimetable
from icebrew.airflow import IcebrewCheckOperator, IcebrewPushOperator, IcebrewRunOperator, IcebrewTableSensor

with DAG("written", schedule=CronDataIntervalTimetable("@daily", timezone="UTC")):
    table = "features.account_spend_v1"
    absent = IcebrewTableSensor(task_id="absent", table=table, timeout=0, soft_fail=True, deferrable=False)
    run = IcebrewRunOperator(task_id="run", targets=table, trigger_rule="all_skipped")
    waits = [IcebrewTableSensor(task_id=mode, table=table, mode=mode) for mode in ("poke", "reschedule")]
    check = IcebrewCheckOperator(task_id="check", suites="orders")
    absent >> run >> waits >> check >> IcebrewPushOperator(task_id="push", feature_set="account_spend_v1")
"""


def test_a_dag_written_by_hand_finds_the_project_through_its_connection(airflow, project, export, start_redis):
    project.call("init", ".", "--events", "1500", "--days", "1", "--from", "2026-03-01")
    port, client = start_redis()
    project.add(f'online.url = "redis://127.0.0.1:{port}"')
    export()
    (airflow.dags / "written.py").write_text(WRITTEN)
    connection = json.dumps({"conn_type": "icebrew", "host": str(project.folder)})
    airflow.call("dags", "test", "written", DATE, AIRFLOW_CONN_ICEBREW_DEFAULT=connection)
    assert client.dbsize() > 0
    assert "icebrew.airflow.hook.IcebrewHook" in airflow.call("providers", "hooks", "--output", "json")


def test_an_hourly_dag_waits_for_its_hour_and_builds_it(airflow, project, export):
    project.call("init", ".", "--events", "10", "--days", "1", "--from", "2026-03-02")
    project.write("definitions/hourly.conf", (project.folder / "more/hourly.conf").read_text())
    for hour in range(12, 24):
        (project.folder / f"live/2026-03-02/{hour}.jsonl").unlink()
    export()
    assert '"@hourly"' in (airflow.dags / "icebrew-sources.live.py").read_text()
    for dag in ["sources.live", "features.sku_trending_v1"]:
        airflow.call("dags", "test", dag, DATE)
    assert project.sql("SELECT max(timestamp) FROM features.sku_trending_v1") == [("2026-03-02T12:00:00Z",)]


def test_an_export_is_whole_or_refused_and_touches_only_its_own_files(project, tmp_path_factory):
    folder = Path(tmp_path_factory.mktemp("dags"))
    project.write("icebrew.conf", "dags { a.tasks.t.bash = x, b.tasks.t.bash = x }")
    project.call("airflow", "export", folder)
    (folder / "icebrew-c.py").write_text("mine")
    for name, task, message in [
        ("a", 'wait_for_file = "gs://lake/x"', "icebrew.conf:1: dags.a.tasks.t: it cannot be exported"),
        ("c", "bash = x", "not an export of this project"),
    ]:
        project.write("icebrew.conf", f"dags.{name}.tasks.t {{ {task} }}")
        assert message in project.call("airflow", "export", "--json", folder, code=2)
    project.write("icebrew.conf", "dags.a.tasks.t.bash = x")
    project.call("airflow", "export", folder)
    assert sorted(file.name for file in folder.iterdir()) == ["icebrew-a.py", "icebrew-c.py"]
