"""Each stated limit on input, at it and past it, under a cap on memory and time."""

import json
import os
import resource
import subprocess

import pytest

MIB = 1 << 20
CONF = """
memory_limit = 512MiB
sources.s { path = "raw/*", max_rejected = 1 }
parsers { at_v1 { path = at, type = timestamp }, a_v1 { path = a, type = string }, n_v1 { path = "n[*]", type = long } }
actions.a_v1 { source = s, time = at, columns { at = at_v1, a = a_v1, n = n_v1 } }
"""


def capped(project, *arguments, code=0):
    """The cap is on writable memory, which counts what the allocator has only reserved."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (4096 * MIB, 4096 * MIB))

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
