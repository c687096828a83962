"""Operators against PostgreSQL, sshd, MinIO and a receiver, and schedulers that share PostgreSQL and get killed."""

import datetime as dt
import json
import os
import re
import signal
import subprocess
import time
import uuid
from decimal import Decimal
from pathlib import Path

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import HOSTILE

DAY = ["--from", "2026-03-01", "--to", "2026-03-01"]


def define(project, tasks, dag=None, **sections):
    dags = {"d": {"params": {"v": HOSTILE}, "tasks": tasks} | (dag or {})}
    project.write("icebrew.conf", json.dumps({"dags": dags} | sections, indent=1))


def run(project, code=0):
    (only,) = json.loads(project.call("dag", "run", "d", "--json", "--rerun", *DAY, code=code))["runs"]
    return {task["task"]: task["problem"] or task["state"] for task in only["tasks"]}


def runs(project):
    return json.loads(project.call("dag", "runs", "d", "--json", "--from", "2020-01-01"))["runs"]


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture
def start_scheduler(project):
    started = []

    def start(**variables):
        command = [os.environ["ICEBREW"], "-C", project.folder, "scheduler"]
        with (project.folder / f"scheduler-{len(started)}.log").open("w") as log:
            started.append(subprocess.Popen(command, stderr=log, env=os.environ | variables))
        return started[-1]

    yield start
    for scheduler in started:
        scheduler.kill()
        scheduler.wait()


def test_sql_keeps_values_as_text_passes_rows_on_and_is_cancelled_at_its_time_out(project, database):
    insert = "INSERT INTO t VALUES ({{ ds }}, {{ params.v }}, '{{ params.v }}', E'{{ params.v }}') RETURNING 41 + 1"
    tasks = {
        "write": {"sql": f"CREATE TABLE t (day date, a text, b text, c text); {insert}"},
        "wait": {"wait_for_sql": "SELECT count(*) FROM t", "after": "write"},
        "never": {"wait_for_sql": "SELECT false", "timeout": 0, "soft_fail": True},
        "use": {"bash": "echo {{ ti.xcom_pull('write')[0][0] }} > answer", "after": "wait"},
        "slow": {"sql": "DELETE FROM t; SELECT pg_sleep(600)", "execution_timeout": 1, "after": "wait"},
        "leak": {"bash": "echo $TEST_POSTGRES; sleep 2", "after": "slow", "trigger_rule": "all_done"},
    }
    define(project, tasks, {"default_args": {"connection": "db"}}, connections={"db": database.connection})
    states = run(project)
    assert "timed out" in states["never"] and "execution_timeout" in states["slow"]
    assert (project.folder / "answer").read_text() == "42\n"
    assert database("SELECT * FROM t") == [(dt.date(2026, 3, 1), HOSTILE, HOSTILE, HOSTILE)]
    assert not database("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
    assert ":***@127.0.0.1" in project.call("dag", "logs", "d", "leak")
    assert "the database answers" in project.call("doctor")


def test_transfers_keep_types_and_are_all_or_nothing(project, database):
    when, prefix, s3 = dt.datetime(2026, 3, 1, 5, tzinfo=dt.UTC), uuid.uuid4().hex, boto3.client("s3")
    row = {"ID": 2**62, "code": HOSTILE + "\n", "at": when, "tags": ['a"\\', None], "price": Decimal("1.10")}
    row |= {"raw": b"\0\xff", "more": {"k": [1]}}
    pq.write_table(pa.Table.from_pylist([row, {"ID": 2, "code": ""}]), project.folder / "rows.parquet")
    s3.upload_file(project.folder / "rows.parquet", "lake", f"{prefix}/2026-03-01/a.parquet")
    s3.put_object(Bucket="lake", Key=f"{prefix}/a.csv", Body="\ufeffid;code\r\n3;007\r\n4;\r\n".encode())
    s3.put_object(Bucket="lake", Key=f"{prefix}/b.csv", Body=b"Code,Id\n1.50,5\n")
    columns = "id bigint, code text, at timestamptz, tags text[], price numeric, raw bytea, more jsonb"
    database(f"CREATE TABLE t ({columns}); CREATE TABLE days (ts timestamptz, n int)")
    into = {"copy_into": "t", "connection": "db", "storage": "lake"}
    tasks = {
        "wait": {"wait_for_file": "{{ ds }}/*.parquet", "connection": "lake"},
        "parquet": into | {"from_file": "{{ ds }}/*", "preoperator": "TRUNCATE t", "after": "wait"},
        "csv": into | {"from_file": "*.csv", "after": "parquet"},
        "bad": into | {"from_sql": "SELECT 'x' AS id", "preoperator": "TRUNCATE t", "after": "csv"},
        "day": {"wait_for_table": "shop.days"},
        "table": {"copy_into": "days", "connection": "db", "from_table": "shop.days", "after": "day"},
    }
    lake = {"kind": "storage", "url": f"s3://lake/{prefix}"}
    define(project, tasks, connections={"db": database.connection, "lake": lake})
    create = "CREATE SCHEMA shop; CREATE TABLE shop.days (ts timestamp, n int) PARTITIONED BY (days(ts))"
    project.call("sql", f"{create}; INSERT INTO shop.days VALUES ('2026-03-01 05:00:00', 1), ('2026-03-02', 2)")
    assert 'line 1, column id: "x"' in run(project, code=1)["bad"]
    (first,) = database("SELECT * FROM t WHERE id > 9")
    assert [bytes(cell) if isinstance(cell, memoryview) else cell for cell in first] == list(row.values())
    assert database("SELECT id, code FROM t WHERE id < 9 ORDER BY 1") == [(2, ""), (3, "007"), (4, None), (5, "1.50")]
    assert database("SELECT * FROM days") == [(when, 1)]


def test_a_date_with_two_readings_is_not_left_to_the_database(project, database):
    database("CREATE TABLE t (note text, day date)")
    project.write("a.csv", "note,day\n03/04/2026,2026-03-04\nx,03/04/2026\n")
    task = {"copy_into": "t", "connection": "db", "from_file": "a.csv"}
    define(project, {"a": task}, connections={"db": database.connection})
    run(project, code=1)
    assert "row 2: `03/04/2026` in column `day`" in project.call("dag", "logs", "d")
    assert database("SELECT count(*) FROM t") == [(0,)]


def test_redshift_is_sent_its_own_copy_statement(project, database):
    """There is no Redshift to test on, so PostgreSQL refuses the statement."""
    connections = {"db": database.connection | {"kind": "redshift", "iam_role": "arn:aws:iam::1:role/r"}}
    task = {"copy_into": "t", "connection": "db", "from_file": "s3://lake/{{ ds }}/a.parquet"}
    define(project, {"a": task}, connections=connections)
    run(project, code=1)
    statement = "COPY t FROM 's3://lake/2026-03-01/a.parquet' IAM_ROLE 'arn:aws:iam::1:role/r' FORMAT AS PARQUET"
    assert statement in project.call("dag", "logs", "d")


def test_ssh_verifies_the_host_and_ends_its_command_at_the_time_out(project):
    keys, beats = Path(os.environ["TEST_CERTIFICATES"]), project.folder / "beats"
    good = {"kind": "ssh", "url": os.environ["TEST_SSH"], "key_file": str(keys / "user_key")}
    host = (keys / "known_hosts").read_text().split()[0]
    project.write("other hosts", f"{host} {(keys / 'user_key.pub').read_text()}")
    project.write("no hosts", "")
    files = {"good": str(keys / "known_hosts"), "changed": "other hosts", "unknown": "no hosts"}
    tasks = {name: {"ssh": "printf %s {{ params.v }}", "connection": name} for name in files}
    tasks["keep"] = {"bash": "printf %s {{ ti.xcom_pull('good') }} > kept", "after": "good"}
    tasks["fails"] = {"ssh": "echo no >&2; exit 7", "connection": "good"}
    loop = f"while :; do echo >> {beats}; sleep 0.05; done"
    tasks["slow"] = {"ssh": loop, "connection": "good", "execution_timeout": 5}
    define(project, tasks, connections={name: good | {"known_hosts": file} for name, file in files.items()})
    states = run(project, code=1)
    assert (project.folder / "kept").read_text() == HOSTILE and states["fails"] == "exit code 7: no"
    assert states["changed"] == states["unknown"] == "exit code 255: Host key verification failed."
    count = beats.stat().st_size
    time.sleep(0.5)
    assert beats.stat().st_size == count


def test_http_slack_and_python(project, receiver):
    url = f"http://127.0.0.1:{receiver.server_port}"
    api = {"kind": "http", "url": f"{url}/v1", "headers": {"Authorization": "Bearer s3cr3t"}}
    job = """
class AirflowSkipException(Exception): ...
def count(ds, data_interval_end, text):
    print("counting")
    return {"day": ds, "end": data_interval_end.day, "text": text}
def skip(ti, **context):
    raise AirflowSkipException(ti.xcom_pull(task_ids="count")["end"])
"""
    project.write("jobs.py", job)
    call = {"connection": "api", "data": {"text": "{{ ti.xcom_pull('count').text }}"}}
    tasks = {
        "count": {"python": "jobs:count", "op_kwargs": {"text": "{{ params.v }}"}},
        "skip": {"python": "jobs:skip", "after": "count"},
        "wait": call | {"wait_for_http": "ready", "method": "POST", "poke_interval": 0.1, "after": "count"},
        "call": call | {"http": "days/{{ ds }}?q={{ 'a&b' }}", "after": "wait"},
        "tell": {"slack": "<!here> {{ ds }} s3cr3t", "connection": "chat", "after": "call"},
    }
    define(project, tasks, connections={"api": api, "chat": {"kind": "slack", "url": f"{url}/hook"}})
    receiver.answers.append((404, {}))
    assert run(project)["skip"] == "exit code 99: 2"
    assert [call["path"] for call in receiver.calls] == ["/v1/ready"] * 2 + ["/v1/days/2026-03-01?q=a%26b", "/hook"]
    assert receiver.calls[2]["body"] == {"text": HOSTILE}
    assert receiver.calls[2]["headers"]["Authorization"] == "Bearer s3cr3t"
    assert receiver.calls[3]["body"]["text"] == "&lt;!here&gt; 2026-03-01 ***"
    assert "counting" in project.call("dag", "logs", "d", "count")


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_losing_one_of_two_schedulers_loses_no_run_and_starts_no_try_twice(project, database, start_scheduler, blow):
    note = "echo {{ ds }} {{ task.task_id }} {{ ti.try_number }} $WHO >> starts"
    hold = "while [ $WHO = one -a {{ ds }} '>' 2026-03-04 -a ! -e woken ]; do sleep 0.1; done"
    tasks = {"a": {"bash": note}, "b": {"bash": f"{note}; sleep 0.2; {hold}", "after": "a"}}
    tasks["c"] = {"bash": note, "after": "b"}
    dag = {"schedule": "@daily", "start": "2026-03-01", "end": "2026-03-30", "catchup": True, "max_active_runs": 6}
    dag["default_args"] = {"retries": 1, "retry_delay": 0}
    define(project, tasks, dag, scheduler={"url": database.connection["url"], "lease": "4s", "slots": 2})
    project.write("starts", "")
    starts = project.folder / "starts"
    one = start_scheduler(WHO="one")
    until(lambda: "03-05 b" in starts.read_text())
    two = start_scheduler(WHO="two")
    until(lambda: "two" in starts.read_text())
    one.send_signal(blow)
    until(lambda: [run["state"] for run in runs(project)] == ["success"] * 30)
    # One that only stalled must not go on with what it held.
    before = runs(project)
    project.write("woken", "")
    one.send_signal(signal.SIGCONT)
    time.sleep(1.5)
    two.terminate()
    assert two.wait() == 0 and runs(project) == before
    tries = [tuple(line.split()[:3]) for line in starts.read_text().splitlines()]
    assert len(tries) == len(set(tries)) and len({(day, task) for day, task, _ in tries}) == 90
    assert ("2026-03-05", "b", "2") in tries and ("2026-03-05", "a", "2") not in tries


def test_a_killed_scheduler_takes_its_tasks_processes_with_it(project, start_scheduler):
    define(project, {"a": {"bash": "sleep 600 & echo $! > pid; wait"}}, {"schedule": "@daily"})
    project.write("pid", "")
    scheduler = start_scheduler()
    until((project.folder / "pid").read_text)
    scheduler.kill()
    status = Path(f"/proc/{(project.folder / 'pid').read_text().strip()}/status")
    until(lambda: not status.exists() or "zombie" in status.read_text())


def test_ten_thousand_deferred_sensors_wait_in_200_mib_while_other_tasks_run(project, start_scheduler):
    tasks = {f"s{n}": {"wait_for_file": "go", "poke_interval": 5} for n in range(100)} | {"work": {"bash": "true"}}
    dag = {"schedule": "@daily", "start": "2026-01-01", "end": "2026-04-10", "catchup": True, "max_active_runs": 100}
    define(project, tasks, dag)
    scheduler = start_scheduler()

    def count(state):
        return sum(task["state"] == state for run in runs(project) for task in run["tasks"])

    until(lambda: (count("deferred"), count("success")) == (10_000, 100))
    project.write("go", "")
    until(lambda: count("success") == 10_100)
    status = Path(f"/proc/{scheduler.pid}/status").read_text()
    peak, program = (int(re.search(rf"{name}:\s*(\d+)", status)[1]) for name in ("VmHWM", "RssFile"))
    print(f"peak: {peak // 1024} MiB, of which the program's own pages are {program // 1024}")
    # A debug build has about twice the code of a release.
    assert peak - program // 2 < 200 * 1024
