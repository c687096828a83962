"""The reference shop, compared row by row with its DuckDB reference through PyIceberg."""

import json
import shutil

import pytest
from conftest import script

DAYS = [f"2026-03-0{number}" for number in range(1, 6)]


def generate(folder, *flags):
    return json.loads(script("generate.py", folder, "--events", "6000", "--days", str(len(DAYS)), *flags))


def verify(project, *flags):
    assert "10 tables equal the reference" in script("verify.py", project.folder, *flags)


def test_one_run(project):
    generated = generate(project.folder)
    assert project.run()["sources"][0]["lines"] == generated["lines"]
    verify(project)
    assert project.run()["tables"] == []


def test_day_by_day(project):
    generate(project.folder)
    for day in DAYS:
        project.run("--from", day, "--to", day)
    verify(project)


@pytest.mark.parametrize("order", [[4, 2, 0, 2, 3, 1, 0], [4, 3, 2, 1, 0]])
def test_days_out_of_order_and_repeated(project, order):
    generate(project.folder)
    for turn, number in enumerate(order):
        again = ["--rebuild"] if number in order[:turn] else []
        project.run("actions", "--from", DAYS[number], "--to", DAYS[number], *again)
    project.run()
    verify(project)


def test_an_earlier_day_settles_later_ones_whose_files_are_gone(project, tmp_path_factory):
    twin = tmp_path_factory.mktemp("twin")
    generate(project.folder), generate(twin)
    project.run("actions", "--from", DAYS[1])
    for day in DAYS[1:]:
        shutil.rmtree(project.folder / "raw" / f"dt={day}")
    project.run()
    verify(project, "--clean", twin)


def test_dirty_input_rejects_exactly_the_bad_lines(project, tmp_path_factory):
    clean = tmp_path_factory.mktemp("clean")
    generate(clean)
    generated = generate(project.folder, "--dirty")
    project.run()
    verify(project, "--clean", clean)

    bad = set()
    for file in project.folder.glob("raw/*/*"):
        name = file.relative_to(project.folder)
        good = set((clean / name).read_text().splitlines())
        lines = enumerate(file.read_text().splitlines(), start=1)
        bad |= {(str(name), number, line) for number, line in lines if line not in good}
    rejects = project.catalog().load_table("rejects.clickstream").scan().to_arrow().to_pylist()
    assert len(rejects) == len(bad) == generated["rejected"]
    assert {(row["file"], row["line"], row["raw"]) for row in rejects} == bad
