"""Each stated limit on input, at it and past it, under a cap on memory and time."""

import datetime as dt
import json
import os
import re
import resource
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest
from conftest import Project, wait_for
from test_streams import Cluster
from test_web import Server

MIB = 1 << 20
CONF = """
memory_limit = 512MiB
sources.s { path = "raw/*", max_rejected = 1 }
parsers { at_v1 { path = at, type = timestamp }, a_v1 { path = a, type = string }, n_v1 { path = "n[*]", type = long } }
actions.a_v1 { source = s, time = at, columns { at = at_v1, a = a_v1, n = n_v1 } }
"""


def cap():
    """It is on writable memory, which counts what the allocator has only reserved."""
    resource.setrlimit(resource.RLIMIT_DATA, (4096 * MIB, 4096 * MIB))


def capped(project, *arguments, code=0):
    command = [os.environ["ICEBREW"], "-C", project.folder, "--json", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, preexec_fn=cap)
    assert done.returncode == code and "panicked" not in done.stderr, done.stderr[-2000:]
    return done.stdout


def event(length=0, rows=1, more=""):
    return f'{{"at": "2026-03-01", "n": {[0] * rows}, "a": "{"x" * length}"{more}}}'


def nested(depth):
    return event(more=f', "deep": {"[" * (depth - 1)}{"]" * (depth - 1)}')


@pytest.mark.parametrize(
    "lines, malformed, rejected",
    [
        (lambda: [event(64 * MIB - len(event())), event(64 * MIB)], 1, 0),
        (lambda: [nested(254), nested(255), nested(1_000_000)], 2, 0),
        (lambda: [event(MIB, rows=300)], 0, 44),
    ],
    ids=["line", "nesting", "rows of a line"],
)
def test_a_line_past_a_limit_is_set_aside_and_its_neighbours_stay(project, lines, malformed, rejected):
    project.add(CONF)
    project.write("raw/events.jsonl", "\n".join([event(), *lines(), event()]))
    report = json.loads(capped(project, "run"))
    assert (report["sources"][0]["malformed"], report["tables"][0]["rejected"]) == (malformed, rejected)
    assert report["tables"][0]["written"] >= 3


def test_an_event_of_an_array_past_the_limit_fails_its_file(project):
    project.add(CONF)
    project.write("raw/events.json", f"[{event()},\n{event(65 * MIB)}]")
    assert "64 MiB" in capped(project, "run", code=1)


@pytest.mark.parametrize(
    "text, limit",
    [
        (lambda size: f'parsers.p_v1 {{ path = "{".".join("a" * size)}", type = long }}', 32),
        (lambda size: f"templates {'{ a ' * (size - 1)}= 1{' }' * (size - 1)}", 64),
        (
            lambda size: (
                "features.f_v1 { key = [a], from = actions.a_v1, "
                f"aggregate.l {{ op = last_k, k = {size}, column = n, windows = [1d] }} }}"
            ),
            10_000,
        ),
    ],
    ids=["steps of a path", "nesting of the project file", "k"],
)
def test_a_definition_past_a_limit_is_refused_by_its_number(project, text, limit):
    project.add(CONF)
    for size, code in [(limit, 0), (limit + 2, 2), (100_000, 2)]:
        project.write("definitions/more.conf", text(size))
        assert (str(limit) in capped(project, "status", code=code)) == bool(code)


def test_statements_past_a_limit_are_refused(project):
    project.add(CONF)
    for depth, code in [(32, 0), (34, 1), (10_000, 1)]:
        capped(project, "sql", f"CREATE TABLE t.t{depth} (a {'ARRAY<' * depth}INT{'>' * depth})", code=code)
    capped(project, "sql", f"SELECT {'(' * 50_000}1{')' * 50_000}", code=1)
    assert "100 years" in capped(project, "run", "--from", "1000-01-01", code=2)
    project.add('dags.often { schedule = "* * * * *", tasks.t.bash = "true" }')
    assert "100" in capped(project, "dag", "run", "often", "--from", "2000-01-01", "--to", "2026-01-01", code=2)


class Capped(Project):
    def start(self, *arguments, **variables):
        command = [os.environ["ICEBREW"], "-C", self.folder, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, text=True, env=os.environ | variables, preexec_fn=cap, **pipes)


def serving(project, *arguments, **variables):
    return Server(Capped(project.folder), *arguments, **variables)


@contextmanager
def running(project, *arguments):
    with Capped(project.folder).start(*arguments) as process:
        try:
            yield process
        finally:
            process.kill()


def define(project, **sections):
    project.write("definitions/more.conf", json.dumps(sections))


def day(number):
    return str(dt.date(2020, 1, 1) + dt.timedelta(number))


# The HTTP API and the pages

DRAFT = {"name": "b_v1", "source": "s", "time": "at", "columns": {"at": "at_v1", "a": "a_v1"}}


@pytest.fixture
def server(project):
    project.add(CONF)
    project.write("raw/events.jsonl", event(1))
    with serving(project) as server:
        yield server


def test_a_body_is_refused_past_2_mib_or_if_it_nests_deeply(server):
    room = 2 * MIB - len(json.dumps(DRAFT | {"description": ""}))
    server.call("/api/preview", DRAFT | {"description": "x" * room})
    assert "limit" in server.call("/api/preview", DRAFT | {"description": "x" * (room + 1)}, 413)["error"]
    server.call("/api/online/a_v1", b'{"keys": [{"a": ' + b"[" * 500_000 + b"]" * 500_000 + b"}]}", 400)


def test_counts_in_an_address_are_refused_past_their_limits(server):
    periods = ["days", "dags", "dags/sources.s", "sources/s/days"]
    for path, limit in [(f"{path}?days=", 1000) for path in periods] + [("search?q=a&limit=", 10_000)]:
        server.call(f"/api/{path}{limit}")
        for count in (0, limit + 1, 2**64 - 1):
            assert str(limit) in server.call(f"/api/{path}{count}", status=400)["error"]
    server.call(f"/api/search?q={'a' * 200}")
    server.call(f"/api/search?q={'a' * 201}", status=400)


def test_a_suite_shows_30_days_and_at_most_1000(project):
    project.add("checks.c { file = rows.csv, time = day, constraints = [{ metric = size, min = 1 }] }")
    project.write("rows.csv", "\n".join(["day", *map(day, range(1001))]))
    capped(project, "check")
    with serving(project) as server:
        for query, days in [("", range(971, 1001)), ("days=1000", range(1, 1001)), (f"to={day(1)}", range(2))]:
            (series,) = server.call(f"/api/checks/c?{query}")["series"]
            assert [point["day"] for point in series["points"]] == [*map(day, days)]
        server.call("/api/checks/c?days=1001", status=400)


def test_rows_end_at_10000_and_their_texts_at_2000_characters(project):
    project.add(CONF)
    text = "repeat('é', CASE WHEN value < 2 THEN 2000 + value ELSE 32000000 END)"
    capped(project, "sql", f"CREATE TABLE t.t AS SELECT {text} AS a FROM range(3)")
    capped(project, "sql", "CREATE TABLE t.many AS SELECT value FROM range(10001)")
    with serving(project) as server:
        assert sorted(server.call("/api/tables/t.t/rows")["rows"]) == [["é" * 2000]] + [["é" * 2000 + "…"]] * 2
        assert sorted(map(len, server.call("/api/tables/t.t/rows?format=csv").split())) == [1, 2000, 2001, 32_000_000]
        assert len(server.call("/api/tables/t.many/rows?limit=10000")["rows"]) == 10_000
        server.call("/api/tables/t.many/rows?limit=10001", status=400)


def test_a_download_ends_at_256_mib(project):
    project.add(CONF)
    capped(project, "sql", "CREATE TABLE t.t (a string)")
    for _ in range(3):
        capped(project, "sql", "INSERT INTO t.t SELECT repeat('x', 1000000) FROM range(90)")
    with serving(project) as server:
        assert len(server.call("/api/tables/t.t/rows?format=csv&limit=268").split()) == 269
        assert "256 MiB" in server.call("/api/tables/t.t/rows?format=csv&limit=269", status=400)["error"]


def test_storage_shows_the_newest_100_snapshots(project):
    project.add(CONF)
    capped(project, "sql", "CREATE TABLE t.t (a INT);" + "INSERT INTO t.t VALUES (1);" * 101)
    with serving(project) as server:
        snapshots = server.call("/api/tables/t.t/storage")["snapshots"]
    assert [snapshot["rows"] for snapshot in snapshots] == [*range(101, 1, -1)]


def test_the_ten_most_common_reject_reasons_are_shown(project):
    names = "bcdefghijkl"
    project.add(CONF)
    define(
        project,
        parsers={f"{name}_v1": {"path": name, "type": "long"} for name in names},
        actions={"a_v1": {"columns": {name: f"{name}_v1" for name in names}}},
    )
    lines = [event(more=f', "{name}": "x"') for times, name in enumerate(names, 1) for _ in range(times)]
    project.write("raw/events.jsonl", "\n".join(lines))
    capped(project, "run")
    with serving(project) as server:
        assert [reason["count"] for reason in server.call("/api/sources/s/rejects")["reasons"]] == [*range(11, 1, -1)]


def test_an_online_batch_has_up_to_10000_keys(project, start_redis):
    project.add(f'online.url = "redis://127.0.0.1:{start_redis()[0]}"')
    project.write("rows.csv", "\n".join(["id,score", *(f"{key},{key}" for key in range(10_000))]))
    capped(project, "features", "write", "a_v1", "rows.csv", "--key", "id", "--timestamp", day(0))
    capped(project, "features", "push", "a_v1")
    keys = [{"id": key} for key in range(10_001)]
    with serving(project) as server:
        rows = server.call("/api/online/a_v1", {"keys": keys[:-1]})["rows"]
        assert [row["features"]["score"] for row in rows] == [*range(10_000)]
        assert "10000" in server.call("/api/online/a_v1", {"keys": keys}, 400)["error"]


def test_an_answer_is_at_most_5_seconds_old(project, server):
    project.add("name = later")
    time.sleep(5)
    assert server.call("/api/project")["name"] == "later"


def test_a_token_has_16_characters_and_a_value_of_8_from_the_environment_is_hidden(project, monkeypatch):
    project.add(CONF + "actions.a_v1 { description = ${SEVEN}, owner = ${EIGHT} }")
    for name, value in {"SEVEN": "7" * 7, "EIGHT": "8" * 8, "ICEBREW_TOKEN": "t" * 15}.items():
        monkeypatch.setenv(name, value)
    assert "16" in capped(project, "serve", "--port", "0", code=2)
    with serving(project, ICEBREW_TOKEN="t" * 16) as server:
        definition = server.call("/api/tables/actions.a_v1", authorization=f"Bearer {'t' * 16}")["definition"]
    assert "7" * 7 in definition and "${EIGHT}" in definition and "8" * 8 not in definition


def test_sql_in_a_draft_is_short_and_makes_no_value_of_any_size(server):
    def preview(sql, status):
        return server.call("/api/preview", DRAFT | {"where": sql}, status)

    preview(f"a < '{'é' * 3994}'", 200)
    assert "4000" in preview(f"a < '{'é' * 3995}'", 400)["error"]
    preview(f"{'(' * 1998}true{')' * 1998}", 400)
    for name in ("repeat", "range", "generate_series", "array_repeat", "array_resize"):
        assert name in preview(f"{name} (a, 2000000000) IS NULL", 400)["error"]


def test_the_editor_reads_only_the_start_of_a_day(project):
    def line(kind):
        more = f', "type": "{kind}"'
        return event(1023 - len(event(more=more)), more=more) + "\n"

    project.add(CONF + "actions.a_v1.match.type = early")
    project.write("raw/events.jsonl", line("early") * (63 << 10) + line("within") + line("early") * 2048 + line("late"))
    with serving(project) as server:
        assert 31 << 10 <= server.call("/api/preview", DRAFT)["lines"]["lines"] <= 33 << 10
        for kind, events in [("early", 1000), ("within", 1), ("late", 0)]:
            assert server.call(f"/api/sources/s/attributes?type={kind}")["events"] == events


# Pipelines


def run_tasks(project, tasks, code=0):
    """Returns each task's problem, or else its state."""
    project.add("name = limits")
    define(project, dags={"d": {"tasks": tasks}})
    (run,) = json.loads(capped(project, "dag", "run", "d", "--to", day(0), code=code))["runs"]
    return {task["task"]: task["problem"] or task["state"] for task in run["tasks"]}


def letters(count):
    return f"head -c {count} /dev/zero | tr '\\0' x"


def test_a_backfill_takes_up_to_100000_intervals(project):
    project.add('dags.d { schedule = "0-49 0-19 * * *", tasks.t.wait_for_file = never }')
    assert "100000" in capped(project, "dag", "run", "d", "--from", day(0), "--to", day(100), code=2)
    with running(project, "--json", "dag", "run", "d", "--from", day(0), "--to", day(99)) as backfill:
        assert "running" in backfill.stderr.readline()
        backfill.terminate()
        assert len(json.loads(backfill.communicate(timeout=120)[0])["runs"]) == 100_000


def test_an_xcom_past_64_kib_fails_the_task_that_pulls_it(project):
    # As JSON, a text has two quotes more.
    sizes, tasks = [(64 << 10) - 2, (64 << 10) - 1, MIB, MIB + 1, 64 * MIB + 1], {}
    for size in sizes:
        check = f"test {{{{ ti.xcom_pull('give{size}') | length }}}} = {size}"
        tasks |= {f"give{size}": {"bash": f"{letters(size)}; echo"}, str(size): {"bash": check, "after": f"give{size}"}}
    ended = run_tasks(project, tasks, code=1)
    assert ended[str(sizes[0])] == "success"
    assert [size for size in sizes if "over the 64 KiB" in ended[str(size)]] == sizes[1:]


@pytest.mark.parametrize("mebibytes", [24, 1024])
def test_a_log_past_24_mib_keeps_its_first_and_last_8(project, mebibytes):
    count = mebibytes << 10
    run_tasks(project, {"t": {"bash": f"seq -f '%-1023.0f' {count} | tr ' ' x"}})
    (log,) = json.loads(capped(project, "dag", "logs", "d"))["logs"]
    kept = {*re.findall(r"^\d+", log["text"], re.MULTILINE)}
    wanted = range(1, count + 1) if mebibytes == 24 else [*range(1, 8 << 10), *range(count - (8 << 10) + 2, count + 1)]
    assert kept >= {*map(str, wanted)} and len(log["text"]) <= 56 * MIB


def test_a_secret_is_masked_from_four_characters_up(project, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "abc")
    monkeypatch.setenv("B_TOKEN", "wxyz")
    run_tasks(project, {"t": {"bash": "echo $A_TOKEN $B_TOKEN"}})
    assert json.loads(capped(project, "dag", "logs", "d"))["logs"][0]["text"] == "abc ***\n"


@pytest.mark.parametrize("days, tasks, slots", [(1, 17, []), (17, 1, ["--slots", "32"])], ids=["slots", "runs"])
def test_16_tasks_and_16_runs_are_under_way_at_once(project, days, tasks, slots):
    task = {"bash": "touch started-{{ ds }}-{{ task.task_id }}; until [ -e go ]; do sleep 0.1; done"}
    project.add("name = limits")
    define(project, dags={"d": {"tasks": {f"t{number}": task for number in range(tasks)}}})

    def started():
        return len([*project.folder.glob("started-*")])

    with running(project, "dag", "run", "d", "--from", day(1), "--to", day(days), *slots) as backfill:
        wait_for(lambda: started() >= 16)
        time.sleep(2)
        assert started() == 16
        project.write("go", "")
        backfill.communicate(timeout=120)
        assert (backfill.returncode, started()) == (0, 17)


def test_a_retry_that_backs_off_waits_at_most_a_day(project):
    project.add('dags.d.tasks.t { bash = "false", retries = 1, retry_delay = 99y, retry_exponential_backoff = true }')
    with running(project, "dag", "run", "d") as backfill:
        assert any("up_for_retry" in line for line in backfill.stderr)
        (task,) = json.loads(capped(project, "dag", "runs", "d"))["runs"][0]["tasks"]
    assert dt.datetime.fromisoformat(task["due_at"]) - dt.datetime.fromisoformat(task["ended_at"]) == dt.timedelta(1)


# Streams


def stream_from(project, brokers, memory="512MiB", more=""):
    kafka = f'kafka {{ brokers = "{brokers}", topic = events, {more} }}'
    project.add(CONF.replace('path = "raw/*", max_rejected = 1', kafka).replace("512MiB", memory))


@pytest.mark.parametrize("memory, batch", [("512MiB", 32 * MIB), ("3GiB", 128 * MIB)])
def test_a_batch_ends_at_128_mib_or_a_sixteenth_of_the_memory(project, memory, batch):
    # The mock keeps 5 MB of a partition, counted as they were sent.
    cluster, size = Cluster(**{"compression.type": "zstd"}), MIB // 2
    stream_from(project, cluster.address, memory, "batch_interval = 1h")
    cluster.send([event(size - len(event()))] * (2 * batch // size + 1))
    capped(project, "stream", "s", "--until-idle")
    added = project.sql("SELECT summary['added-records'] FROM raw.s.snapshots ORDER BY committed_at")
    assert [int(rows) * size for (rows,) in added] == [batch, batch, size]


def test_a_stream_that_is_meant_to_end_gives_up_after_30_seconds(project):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        stream_from(project, f"127.0.0.1:{deaf.getsockname()[1]}")
        started = time.monotonic()
        assert "could not read the topic" in capped(project, "stream", "s", "--until-idle", code=1)
    assert 30 <= time.monotonic() - started < 60


def test_a_share_of_5_percent_fails_at_the_fifth_bad_message(project):
    cluster = Cluster()
    stream_from(project, cluster.address)
    for count, failing in [(4, 0), (5, 1)]:
        cluster.send(["{"] * count)
        assert len(json.loads(capped(project, "stream", "s", "--until-idle"))["failing"]) == failing


# Checks and alerts


def judge(project, rows, constraints, *arguments, code=0, **suite):
    """`rows` is a query."""
    project.add("memory_limit = 128MiB")
    capped(project, "sql", rows, "-o", project.folder / "rows.parquet")
    define(project, checks={"c": {"file": "rows.parquet", "constraints": constraints} | suite})
    return json.loads(capped(project, "check", *arguments, code=code))["results"]


def test_a_histogram_has_up_to_1000_bins_or_ten_ranges_for_over_20_numbers(project):
    columns = {"a": "(value % 1000)::TEXT", "b": "(value % 1001)::TEXT", "c": "value::TEXT"}
    columns |= {"d": "value % 20", "e": "value % 21"}
    rows = f"SELECT {', '.join(f'{sql} AS {name}' for name, sql in columns.items())} FROM range(2000000)"
    results = judge(project, rows, [{"metric": "histogram", "column": name, "min": 0} for name in columns])
    found = [(result["value"], len(result["bins"] or {})) for result in results]
    assert found == [(1000, 1000), (1001, 0), (2_000_000, 0), (20, 20), (21, 10)]


def test_drift_compares_up_to_1000_texts_over_any_number_of_days(project):
    rows = """SELECT to_date(18262 + value / 2002) AS day, (value % 1000)::TEXT AS a, (value % 1001)::TEXT AS b
              FROM range(4004)"""
    constraints = [{"metric": "distribution_drift", "column": name, "max": 1, "days": 65_535} for name in "ab"]
    within, past = judge(project, rows, constraints, "--from", day(1), code=1, time="day")
    assert (within["status"], within["message"]) == ("passed", None)
    assert past["status"] == "error" and "over 1000" in past["message"]


def test_keys_that_do_not_fit_are_counted_exactly_and_estimates_keep_their_error(project):
    count = 3_000_000
    constraints = [
        {"metric": "count_distinct", "column": "value", "equals": count},
        {"metric": "exact_quantile", "column": "value", "quantile": 0.5, "equals": (count + 1) / 2},
        # Three standard errors.
        {"metric": "approx_count_distinct", "column": "value", "min": count * 0.976, "max": count * 1.024},
        {"metric": "approx_quantile", "column": "value", "quantile": 0.5, "min": count * 0.498, "max": count * 0.502},
    ]
    judge(project, f"SELECT value FROM generate_series(1, {count})", constraints)


def test_a_failure_shows_up_to_five_rows(project):
    constraints = [{"metric": "compliance", "predicate": f"value >= {bad}"} for bad in (4, 5, 6, 1_000_000)]
    results = judge(project, "SELECT value FROM range(1000000)", constraints, code=1)
    assert [len(result["samples"]) for result in results] == [4, 5, 5, 5]


@pytest.mark.parametrize(
    "anomaly, enough, too_few",
    [
        ({"strategy": "absolute_change", "max_rate_increase": 1}, [90], [91]),
        ({"strategy": "batch_normal"}, range(1, 6), range(1, 5)),
        ({"strategy": "online_normal"}, range(1, 6), range(1, 5)),
        ({"strategy": "holt_winters"}, range(1, 15), range(1, 14)),
    ],
    ids=["90 days back", "batch_normal", "online_normal", "holt_winters"],
)
def test_an_anomaly_needs_enough_days_of_history(project, anomaly, enough, too_few):
    """`enough` and `too_few` say how many days back the earlier values lie."""
    for name, earlier, code in [("enough", enough, 1), ("too_few", too_few, 0)]:
        values = ", ".join(f"(DATE '{day(100 - back)}', {10 if back else 1000})" for back in [*earlier, 0])
        rows = f"SELECT * FROM (VALUES {values}) AS rows (day, {name})"
        constraints = [{"metric": "mean", "column": name, "anomaly": anomaly}]
        last = judge(project, rows, constraints, code=code, time="day")[-1]
        assert ("too little history" in last["message"]) == (name == "too_few")


def alert_to(project, receiver):
    url = f"http://127.0.0.1:{receiver.server_port}"
    project.add(f'connections.team {{ kind = slack, url = "{url}" }}\nalerts.data.connection = team')


@pytest.mark.parametrize("count", [20, 21, 500])
def test_slack_is_told_at_most_20_changes(project, receiver, count):
    alert_to(project, receiver)
    constraints = [{"metric": "compliance", "predicate": f"a < -{number}"} for number in range(count)]
    judge(project, "SELECT 1 AS a", constraints, code=1)
    (call,) = receiver.calls
    assert len({*re.findall(r"&lt; -\d+", call["body"]["text"])}) == 20


@pytest.mark.parametrize("asked, kept", [(31, 31), (86_400, 86_400), (2**64 - 1, 86_400)])
def test_a_retry_after_past_30_seconds_is_kept_for_up_to_a_day(project, receiver, asked, kept):
    alert_to(project, receiver)
    receiver.answers = [(429, {"Retry-After": str(asked)})]
    judge(project, "SELECT 1 AS a", [{"metric": "size", "min": 2}], code=1)
    (waiting,) = json.loads(capped(project, "alerts", code=1))["undelivered_alerts"]
    assert kept - 20 < dt.datetime.fromisoformat(waiting["not_before"]).timestamp() - time.time() <= kept
    with running(project, "alerts") as unread:
        unread.stdout.close()
        assert unread.wait(120) == 1
