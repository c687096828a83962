"""The installed wheel: frames of each library in and out, errors, signals, forks, and the code in the docs."""

import datetime as dt
import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import time
from decimal import Decimal

import duckdb
import icebrew
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import ROOT, script

NOON, BIG = dt.datetime(2026, 3, 1, 12, tzinfo=dt.UTC), 2**53 + 1
TABLE = pa.table({"id": [1, 2], "seen": [NOON] * 2, "name": ["é", None], "n": [BIG, None], "tags": [["a"], []]})
ENDLESS = "SELECT sum(value % 7) FROM generate_series(1, 1000000000000)"


@pytest.fixture
def empty(project):
    project.write("icebrew.conf", "name = test")
    return icebrew.open(project.folder)


@pytest.fixture
def sample(project):
    project.call("init", ".", "--events", "1500", "--days", "2")
    return icebrew.open(project.folder)


@pytest.fixture(scope="module")
def spark():
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    builder = builder.config("spark.driver.bindAddress", "127.0.0.1").config("spark.driver.host", "127.0.0.1")
    with builder.config("spark.sql.session.timeZone", "UTC").getOrCreate() as session:
        yield session


FRAMES = {
    "arrow": lambda _: TABLE,
    "reader": lambda _: TABLE.to_reader(),
    "pandas": lambda _: TABLE.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get).iloc[[1, 0]],
    "pandas_index": lambda _: TABLE.to_pandas(types_mapper=pd.ArrowDtype).set_index("id"),
    "polars": lambda _: pl.DataFrame(TABLE).with_columns(pl.col("name").cast(pl.Categorical)),
    "polars_lazy": lambda _: pl.DataFrame(TABLE).lazy(),
    "duckdb": lambda _: duckdb.from_arrow(TABLE),
    "spark": lambda request: request.getfixturevalue("spark").createDataFrame(TABLE),
}


@pytest.mark.parametrize("library", FRAMES)
def test_a_frame_is_stored_and_joined_with_its_values(empty, library, request):
    written = empty.features.write(FRAMES[library](request), name="users", version=2, key="id", timestamp="seen")
    stored = empty.features.read("users", version=2).to_arrow().sort_by("id")
    assert written.rows == 2 and stored.column_names == ["id", "timestamp", "day", "name", "n", "tags"]
    assert stored.drop_columns("day").rename_columns(TABLE.column_names).to_pylist() == TABLE.to_pylist()
    joined = empty.features.join(FRAMES[library](request), "users_v2:n", time="seen", prefix=True).to_arrow()
    assert joined["users_v2__n"].to_pylist() == joined["n"].to_pylist() and len(joined) == 2


def test_rows_go_to_each_library_and_show_themselves(empty, spark, tmp_path):
    rows = empty.sql(f"SELECT * FROM (VALUES ({BIG}, '<b>\n'), (NULL, NULL)) AS t(n, text)")
    assert rows.to_pandas()["n"][0] == rows.to_polars()["n"][0] == pl.DataFrame(rows)["n"][0] == BIG
    assert duckdb.sql("SELECT max(n) FROM rows").fetchall()[0][0] == rows.to_spark(spark).first().n == BIG
    assert pa.table(rows) == pa.Table.from_batches(rows.batches())
    assert repr(rows).splitlines()[1] == f"{BIG}  <b>\\n" and "<td>&lt;b&gt;" in rows._repr_html_()
    rows.write(tmp_path / "rows.parquet")
    assert pl.read_parquet(tmp_path / "rows.parquet").equals(rows.to_polars())
    # It would never end, were it not streamed.
    assert len(next(empty.sql("SELECT * FROM generate_series(1, 1000000000000)").batches())) > 0


def test_a_training_set_is_read_again_unless_its_labels_ran_dry(empty):
    empty.features.write(TABLE.select(["id", "n"]), "users_v1", key="id", timestamp=NOON, ttl=dt.timedelta(hours=1))
    labels = pa.table({"user": [1, 1, 3], "at": [NOON, NOON + dt.timedelta(hours=2), NOON]})
    training = empty.features.join(labels, ["users_v1"], time="at", keys={"id": "user"})
    manifest = training.pin()
    empty.features.write(pa.table({"id": [1], "n": [5]}), "users_v1", timestamp=NOON)
    for rows in (training, training, empty.features.join(labels, manifest=manifest)):
        assert rows.to_arrow()["n"].to_pylist() == [BIG, None, None]
    assert (training.reports[0]["matched"], training.reports[0]["expired"]) == (1, 1)
    once = empty.features.join(labels.to_reader(), manifest=manifest)
    assert "user" in repr(once) and len(once.to_arrow()) == 3
    with pytest.raises(icebrew.IcebrewError, match="only once"):
        once.to_arrow()


def test_run_status_check_and_actions(sample, project):
    assert sample.run(dry_run=True).tables and not (project.folder / "warehouse").exists()
    assert "malformed" in repr(sample.run("actions", end=dt.date(2026, 1, 6)))
    assert sample.status() == json.loads(project.call("status", "--json")) and sample.check("orders")
    rows = sample.actions.read("searched", version=1, day=pd.Timestamp("2026-01-05"), columns="hits", where="hits > 9")
    query = "SELECT count(*) FROM actions.searched_v1 WHERE hits > 9 AND time::date = '2026-01-05'"
    assert [(len(rows.to_arrow()),)] == project.sql(query) != [(0,)]
    project.add("checks.orders.constraints = [{ metric = size, max = 0 }]")
    strict = icebrew.open(project.folder)
    assert not strict.check()
    with pytest.raises(icebrew.RunFailedError, match="held back") as failure:
        strict.run("ordered_v1", rebuild=True)
    assert failure.value.report.tables[0]["withheld"] > 0


def test_errors_have_types(empty, tmp_path):
    twice = pa.table({"id": [1, 1], "n": [1, 2]})
    for kind, message, call in [
        (icebrew.ProjectFileError, "icebrew init", lambda: icebrew.open(tmp_path / "none")),
        (icebrew.NotFoundError, "no feature set", lambda: empty.features.read("x_v1")),
        (icebrew.NotFoundError, "actions.x_v1", lambda: empty.actions.read("x_v1")),
        (icebrew.UsageError, "YYYY-MM-DD", lambda: empty.run(start="1.3.2026")),
        (icebrew.UsageError, "builds no", lambda: empty.run("nothing")),
        (icebrew.UsageError, "no frame", lambda: empty.features.write([1], "x_v1")),
        (icebrew.SqlError, "nope", lambda: empty.sql("SELECT nope")),
        (icebrew.SqlError, "zero", lambda: empty.sql("SELECT 1 / (value - 9) FROM range(10)").to_arrow()),
        (icebrew.DataError, "unique", lambda: empty.features.write(twice, "x_v1", key="id", timestamp="2026-03-01")),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_importing_it_leaves_huge_pages_to_the_process():
    show = "print(*(line for line in open('/proc/self/status') if line.startswith('THP_enabled')), end='')"
    # 41 is PR_SET_THP_DISABLE, which this process may have inherited.
    code = f"import ctypes; ctypes.CDLL(None).prctl(41, 0, 0, 0, 0); {show}; import icebrew; {show}"
    before, after = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert before == after


def test_other_threads_run_meanwhile_and_ctrl_c_ends_the_work(empty):
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        empty.sql(ENDLESS).to_arrow()
    time.sleep(0.5)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.25


def test_online_values_have_their_types_here_and_in_a_forked_process(project, start_redis):
    project.write("icebrew.conf", f'online.url = "redis://127.0.0.1:{start_redis()[0]}"')
    features = icebrew.open(project.folder).features
    values = {"n": BIG, "price": Decimal("1.50"), "on": NOON.date(), "at": NOON, "tags": ["a"], "raw": b"\0"}
    features.write(pa.Table.from_pylist([values | {"id": 7}]), "users_v1", key="id", timestamp=NOON)
    assert features.push("users", version=1).written == 1
    assert features.get("users_v1", [7, {"id": 7.0}, 8]) == [values, values, dict.fromkeys(values)]
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(features.get("users_v1", 7) != values))
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


FUNCTION = """
import polars as pl

def hits(searched_v1, day):
    # Per device.
    rows = pl.DataFrame(searched_v1).group_by("device").agg(hits=pl.col("hits").sum())
    return rows.with_columns(weekday=day.weekday())
"""


def test_a_python_function_computes_a_set_and_is_part_of_its_version(sample, project):
    project.write("sets.py", FUNCTION)
    shared = 'key = [device], inputs { "actions.searched_v1" = 7d }'
    columns = "columns { device = string, hits = bigint, weekday = int }"
    project.add(f'features.hits_v1 {{ {shared}, python = "sets:hits", {columns} }}')
    query = "SELECT device, sum(hits) AS hits FROM actions.searched_v1 GROUP BY device"
    project.add(f'features.sql_v1 {{ {shared}, sql = "{query}" }}')
    opened = icebrew.open(project.folder)
    opened.run(["hits_v1", "sql_v1"])
    ours, theirs = (
        project.sql(f"SELECT day, device, hits FROM features.{n}_v1 ORDER BY 1, 2") for n in ("hits", "sql")
    )
    assert ours == theirs != [] and project.sql("SELECT max(weekday) FROM features.hits_v1") == [(1,)]

    project.write("sets.py", FUNCTION.replace("Per device", "By device") + "\nOTHER = 1\n")
    assert project.run("hits_v1")["tables"] == []
    project.write("sets.py", FUNCTION.replace(".sum()", ".mean()"))
    with pytest.raises(icebrew.RunFailedError, match="open it again"):
        opened.run("hits_v1", rebuild=True)
    with pytest.raises(icebrew.DefinitionChangedError):
        icebrew.open(project.folder).run("hits_v1")
    with pytest.raises(icebrew.RunFailedError, match="hits"):
        icebrew.open(project.folder).run("hits_v1", rebuild=True)


def test_the_wheel_alone_builds_the_shop_in_a_clean_environment(project, tmp_path_factory):
    clean = tmp_path_factory.mktemp("clean")
    subprocess.run([sys.executable, "-m", "venv", clean], check=True)
    subprocess.run([clean / "bin/pip", "install", "--quiet", os.environ["ICEBREW_WHEEL"]], check=True)
    script("generate.py", project.folder, "--events", "3000", "--days", "2")
    subprocess.run([clean / "bin/icebrew", "run", "actions"], cwd=project.folder, check=True)
    subprocess.run([clean / "bin/python", "-c", "import icebrew; icebrew.open().run()"], cwd=project.folder, check=True)
    assert "10 tables equal the reference" in script("verify.py", project.folder)
    assert subprocess.run([clean / "bin/icebrew", "run", "nothing"], cwd=project.folder).returncode == 2


def test_the_stubs_are_those_of_the_native_module(tmp_path):
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "icebrew._native"], cwd=tmp_path, check=True)


def test_the_tutorial_runs(tmp_path, start_redis):
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    variables = os.environ | {"REDIS_URL": f"redis://127.0.0.1:{start_redis()[0]}", "PATH": path}
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    code = {language: "".join(text for own, text in blocks if own == language) for language in ("sh", "python")}
    subprocess.run(["sh", "-ec", code["sh"]], cwd=tmp_path, env=variables, check=True)
    checks = "assert auc > 0.6 and len(ranked) == 3 and ranked['shown_7d'].notna().all(), (auc, ranked)"
    subprocess.run([sys.executable, "-c", code["python"] + checks], cwd=tmp_path, env=variables, check=True)
