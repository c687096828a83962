"""A scheduler and two executor processes give what one process gives."""

import contextlib
import itertools
import json
import os
import random
import secrets
import shutil
import signal
import subprocess
import time
import urllib.request

import boto3
import pytest
import test_public_tables as public
from conftest import SHARED, Project, free_port, script, verify_in, wait_for
from pyiceberg.catalog import load_catalog


class Cluster:
    def __init__(self):
        self.port, self.processes = free_port(), []
        self.url = f"df://127.0.0.1:{self.port}"
        self.start("scheduler", "--port", str(self.port), "--executor-timeout", "8s")

    def start(self, *arguments, **variables):
        command = [os.environ["ICEBREW"], "cluster", *arguments]
        self.processes.append(subprocess.Popen(command, cwd="/", env=os.environ | variables))
        return self.processes[-1]

    def ask(self, what):
        try:
            return json.load(urllib.request.urlopen(f"http://127.0.0.1:{self.port}/api/{what}"))
        except OSError:
            return None

    def add_executor(self, **variables):
        wait_for(lambda: self.ask("executors") is not None)
        before = len(self.ask("executors"))
        executor = self.start("executor", "--scheduler", self.url, "--slots", "2", **variables)
        wait_for(lambda: len(self.ask("executors")) > before)
        return executor

    @contextlib.contextmanager
    def working(self, jobs=2):
        """The first job of a command only tries the storage."""
        before = len(self.ask("jobs"))
        yield
        assert len(self.ask("jobs")) >= before + jobs

    def close(self):
        for process in reversed(self.processes):
            process.terminate()
            process.wait(30)


@pytest.fixture(scope="module")
def cluster():
    with contextlib.closing(Cluster()) as cluster:
        cluster.add_executor(), cluster.add_executor()
        yield cluster


@pytest.fixture
def own_cluster():
    with contextlib.closing(Cluster()) as cluster:
        yield cluster


def on_minio(project):
    bucket = boto3.resource("s3").Bucket(f"test-{secrets.token_hex(4)}")
    bucket.create()
    script("generate.py", project.folder, "--events", "6000", "--days", "3")
    for file in project.folder.glob("raw/*/*"):
        bucket.upload_file(file, str(file.relative_to(project.folder)))
    project.add(f'sources.clickstream.path = "s3://{bucket.name}/raw/dt={{{{ ds }}}}/*"')
    project.add(f'warehouse = "s3://{bucket.name}/warehouse"')


def assert_reference_rows(project):
    properties = {
        "uri": f"sqlite:///{project.folder}/warehouse/catalog.db",
        "s3.endpoint": os.environ["AWS_ENDPOINT_URL"],
    }
    verify_in(load_catalog("icebrew", type="sql", **properties), project.folder)


def test_the_shop_is_built_and_checked_over_minio(project, cluster):
    on_minio(project)
    project.add(f'cluster = "{cluster.url}"\n{(SHARED / "shop/wide_checks.conf").read_text()}')
    with cluster.working(10):
        project.run("--from", "2026-03-02", "actions")
        project.run()
    assert_reference_rows(project)
    assert project.run()["tables"] == []
    for whole in ([], ["--whole"]):
        with cluster.working():
            there = json.loads(project.call("check", "--json", "--rescan", *whole))["results"]
        here = json.loads(project.call("check", "--json", "--rescan", "--cluster", "local", *whole))["results"]
        assert [result["value"] for result in there] == pytest.approx([result["value"] for result in here], rel=0.02)


@pytest.mark.parametrize("pause", [0, 3])
def test_killing_an_executor_changes_neither_rows_nor_accounting(project, own_cluster, pause):
    on_minio(project)
    doomed, _ = own_cluster.add_executor(), own_cluster.add_executor()
    run = project.start("run", "--json", "--cluster", own_cluster.url)
    # Stopped, it takes tasks that it never answers, and the other executor runs out of work.
    wait_for(lambda: len(own_cluster.ask("jobs")) >= 2)
    doomed.send_signal(signal.SIGSTOP)
    time.sleep(pause)
    doomed.kill()
    assert run.poll() is None
    report, messages = run.communicate(timeout=300)
    assert run.returncode == 0, messages
    assert_reference_rows(project)
    again = project.run("--rebuild")
    assert [json.loads(report)[key] for key in ("sources", "tables")] == [again["sources"], again["tables"]]


EVENTS = """
timezone = Asia/Tokyo
sources.s { path = "PATH", max_rejected = 0.5 }
parsers { id_v1 { path = id, type = long }, at_v1 { path = at, type = timestamp }, n_v1 { path = n, type = long } }
templates.a { source = s, time = at, columns { id = id_v1, at = at_v1, n = n_v1 } }
actions {
  all_v1 = ${templates.a}
  daily_v1 = ${templates.a} { dedup.key = [id] }
  near_v1 = ${templates.a} { dedup { key = [id], within = 5h }, where = "n % 7 > 0" }
}
features.w_v1 { key = [id], from = actions.daily_v1, derived.twice = "2 * s_2d"
  aggregate { s { op = sum, column = n, windows = [2d] }, l { op = last_k, column = n, k = 2, windows = [3d] } } }
features.q_v1 { key = [id], inputs."actions.near_v1" = 2d
  sql = "SELECT id, to_timestamp(to_char(max(at), '%F %T')) AS seen FROM actions.near_v1 WHERE id > 0 GROUP BY id" }
checks.c { table = actions.daily_v1, level = warning, constraints = [
  { metric = uniqueness, columns = [id], equals = 1 }, { metric = exact_quantile, column = n, quantile = 0.3, min = 0 }
  { metric = references, column = n, table = actions.near_v1, equals = 1 }, { metric = histogram, column = id, min = 0 }
  { metric = custom_sql, sql = "SELECT sum(n) FROM rows", min = 0 }, { metric = mean, column = nothing, min = 0 } ] }
"""


@pytest.mark.parametrize("path", ["raw/{{ ds }}/*", "raw/*/*"])
def test_late_duplicate_and_bad_events_end_as_on_one_machine(project, tmp_path_factory, cluster, path):
    alone, chance = Project(tmp_path_factory.mktemp("alone")), random.Random(3)
    (project.folder / "raw").mkdir()
    (alone.folder / "raw").symlink_to(project.folder / "raw")
    for each in (project, alone):
        each.write("icebrew.conf", EVENTS.replace("PATH", path))

    def arrive(day, name):
        def event():
            at = f"2026-03-0{day - chance.choice([0, 0, 1])} {chance.randrange(24):02}:{chance.randrange(60):02}:00"
            fields = {"id": chance.choice([None, *range(40)]), "at": at, "n": chance.choice(["x", *range(200)])}
            return json.dumps(fields)[: chance.choice([-1, *[None] * 50])]

        project.write(f"raw/2026-03-0{day}/{name}", "\n".join(event() for _ in range(300)))

    # Blank lines make the day large enough to be shuffled to several tasks.
    project.write("raw/2026-03-04/blank", f"{' ' * 2**16}\n" * 2100)
    for days, name in [((3, 4, 5), "a"), ((4,), "z"), ((2, 3), "late")]:
        for day in days:
            arrive(day, name)
        with cluster.working():
            there = project.run("--cluster", cluster.url)
        here = alone.run()
        for report in (there, here):
            report["checks"] = [
                (it["day"], it["measure"], it["value"], it["status"], len(it["samples"])) for it in report["checks"]
            ]
        assert there == here
        actions = [f"actions.{name}_v1" for name in ("all", "daily", "near")]
        for table in [*actions, "features.w_v1", "features.q_v1", "rejects.s"]:
            assert sorted(project.sql(f"FROM {table}"), key=str) == sorted(alone.sql(f"FROM {table}"), key=str), table
    shutil.rmtree(project.folder / "raw")


def test_a_file_that_cannot_be_read_holds_back_only_its_day(project, cluster):
    project.call("init", ".", "--events", "1500", "--days", "2", "--from", "2026-03-01")
    project.add('sources.app.path = "raw/{{ ds }}/*"')
    project.write("raw/2026-03-02/cut.jsonl.gz", "no gzip")
    [table] = project.run("actions.searched_v1", "--cluster", cluster.url, code=1)["tables"]
    assert [day["state"] for day in table["days"]] == ["built", "held_back"]
    assert table["days"][1]["reason"].startswith("could not read `raw/2026-03-02/cut.jsonl.gz`")


QUERIES = [
    "SELECT b, count(DISTINCT id % 77), min(s.y) FILTER (WHERE id BETWEEN 5 AND 99) FROM d.t GROUP BY 1 ORDER BY 1",
    "SELECT id, b FROM d.t ORDER BY id DESC LIMIT 3 OFFSET 2",
    "SELECT count(*) FROM (SELECT t.id FROM d.t JOIN d.u USING (id) WHERE t.id < 9000 LIMIT 5)",
    "SELECT count(*) AS n, count(u.id) FROM (SELECT id FROM d.t WHERE id < 9000) v FULL JOIN d.u ON v.id = u.id + 1",
    "SELECT t.id FROM d.u JOIN d.t ON t.id = u.id * 2 WHERE t.id < 40 ORDER BY t.id DESC",
    "SELECT count(*) FROM d.t WHERE id < 9000 AND id IN (SELECT id + 9 FROM d.u) AND id < (SELECT avg(id) FROM d.u)",
    "SELECT count(*) FROM d.u WHERE NOT EXISTS (SELECT 1 FROM d.t WHERE t.id > u.id + 9 AND t.id < 50)",
    "SELECT count(*) FROM (SELECT nullif(id, 1) FROM d.t WHERE id < 9000 INTERSECT SELECT nullif(id, 1) FROM d.u)",
    "SELECT id, lag(nullif(id, 1)) IGNORE NULLS OVER (PARTITION BY part ORDER BY id) FROM d.t WHERE id < 9 ORDER BY id",
    "SELECT array_agg(id ORDER BY id DESC), array_agg(b ORDER BY id) FROM d.t WHERE id < 9 GROUP BY part ORDER BY part",
    "SELECT id, unnest(names) FROM d.t JOIN (VALUES (7, ['seven'])) AS v (id, names) USING (id) WHERE t.id < 9",
    "SELECT 1 AS k, count(*) FROM d.t WHERE part = 1 UNION ALL SELECT 2, count(*) FROM d.u WHERE id < 0 ORDER BY k",
]
# Ballista would get these wrong, so they stay on the driver.
DRIVER_QUERIES = [
    "SELECT count(*) FROM d.u WHERE id NOT IN (SELECT nullif(id * 2, 4) FROM d.t WHERE id < 9000)",
    "SELECT first_value(b ORDER BY id), last_value(b ORDER BY id) FROM (SELECT id, b FROM d.t ORDER BY id LIMIT 9)",
]


def test_deletes_and_renamed_columns_survive_the_way_to_the_executors(project, cluster):
    project.write("icebrew.conf", f'cluster = "{cluster.url}"')
    columns = "value AS id, value % 3 AS part, 'a' || (value % 10) AS a, named_struct('x', value) AS s"
    rows = f"SELECT {columns} FROM range(1200000)"
    project.call("sql", f"CREATE TABLE d.t PARTITIONED BY (part) AS {rows}")
    with cluster.working(4):
        project.call("sql", "DELETE FROM d.t WHERE id % 1000 = 0; UPDATE d.t SET a = 'new' WHERE id = 7")
        project.call("sql", "ALTER TABLE d.t RENAME COLUMN a TO b; ALTER TABLE d.t ADD COLUMN a STRING")
        project.call(
            "sql", "ALTER TABLE d.t RENAME COLUMN s.x TO y; CREATE TABLE d.u AS SELECT * FROM d.t WHERE id < 5000"
        )
    with cluster.working():
        assert project.sql("SELECT count(*), count(a), max(b), sum(s.y - id) FROM d.t") == [(1198800, 0, "new", 0)]
    # A small table is one task's work, and a large one is shuffled, so their plans differ.
    for template, table in itertools.product(QUERIES + DRIVER_QUERIES, ["d.t", "d.u"]):
        query = template.replace("d.t", f"{table} AS t")
        with cluster.working(2 if template in QUERIES else 1):
            assert project.call("sql", query) == project.call("sql", "--cluster", "local", query), query
    assert '"DivideByZero"' in project.call("sql", "--json", "SELECT 1 / (id - 7) FROM d.u", code=1)


@pytest.mark.parametrize("table", ["v2_equality_partitioned", "v3_deletion_vectors"])
def test_other_engines_deletes_are_applied(project, cluster, table):
    project.write("icebrew.conf", f'cluster = "{cluster.url}"')
    with cluster.working():
        public.test_owners_queries_run_as_written(project, table)


def test_a_training_set_keeps_the_order_of_its_labels(project, cluster):
    project.write("icebrew.conf", "memory_limit = 16MiB")
    history = "SELECT 'u' || (value % 900) AS id, to_timestamp(value * 99) AS timestamp, [value] AS f FROM range(5000)"
    columns = "nullif('u' || (value * 7 % 1000), 'u0') AS id, to_timestamp(value * 7919 % 600000) AS ts"
    labels = f"SELECT {columns} FROM range(60000)"
    for name, rows in {"history": history, "labels": labels}.items():
        project.call("sql", rows, "-o", project.folder / f"{name}.parquet")
    project.call("features", "write", "h_v1", "history.parquet", "--key", "id")
    join = [
        "features",
        "join",
        "labels.parquet",
        "--time",
        "ts",
        "--use",
        "h_v1",
        "--json",
        "-o",
        project.folder / "out.csv",
    ]
    here = project.call(*join), (project.folder / "out.csv").read_text()
    with cluster.working(4):
        assert (project.call(*join, "--cluster", cluster.url), (project.folder / "out.csv").read_text()) == here


def test_what_executors_cannot_reach_is_an_error_before_any_work(project, own_cluster):
    on_minio(project)
    for key in ("access_key_id", "secret_access_key"):
        project.add(f'storage.s3.{key} = "{os.environ[f"AWS_{key.upper()}"]}"')
    assert "there is no scheduler at" in project.run("--cluster", f"df://127.0.0.1:{free_port()}", code=1)["error"]
    assert "df://HOST:PORT" in project.run("--cluster", "localhost", code=2)["error"]
    wait_for(lambda: own_cluster.ask("executors") == [])
    assert "has no executors" in project.run("--cluster", own_cluster.url, code=1)["error"]
    # It would succeed if the project's keys came with the plan.
    own_cluster.add_executor(AWS_ACCESS_KEY_ID="nobody")
    assert "cannot reach the warehouse" in project.run("--cluster", own_cluster.url, code=1)["error"]
    project.add("warehouse = warehouse")
    assert "cannot reach the source `clickstream`" in project.run("--cluster", own_cluster.url, code=1)["error"]
    assert project.sql("SELECT 1 FROM information_schema.tables WHERE table_schema = 'actions'") == []


def test_hours_sessions_and_erasures_are_the_same_on_a_cluster(project, cluster):
    project.call("init", ".", "--events", "500", "--days", "1")
    for name in ["hourly", "sessions"]:
        project.write(f"definitions/{name}.conf", (project.folder / f"more/{name}.conf").read_text())
    for hour in range(3, 24):
        (project.folder / f"live/2026-01-05/{hour:02}.jsonl").unlink()
    project.call("erase", "account=700001")
    tables, outcomes = ["actions.live_viewed_v1", "features.sku_trending_v1", "features.sessions_v1"], []
    for place in ["local", cluster.url]:
        report = project.run(*tables, "--rebuild", "--cluster", place)
        assert sum(table["erased"] for table in report["tables"]) > 0
        outcomes.append([sorted(project.sql(f"SELECT * FROM {table}"), key=str) for table in tables])
    assert outcomes[0] == outcomes[1]
