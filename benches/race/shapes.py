"""Inputs of unusual shapes, each at two sizes, beside DuckDB doing the same work without tables."""

import os
import shutil
import tempfile
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import duckdb
from timing import Contest, measured, seconds

FIRST_DAY = date(2024, 1, 1)


class Shape(NamedTuple):
    events: int
    columns: int = 6
    types: int = 1
    files: int = 4
    """On each day."""
    days: int = 1
    is_hot: bool = False
    """Whether nine in ten events are one user's."""


SHAPES = {
    "500 columns": [Shape(10_000, columns=500), Shape(100_000, columns=500)],
    "200 event types": [Shape(200_000, types=200), Shape(2_000_000, types=200)],
    "tiny files": [Shape(20_000, files=1_000), Shape(200_000, files=10_000)],
    "one file": [Shape(1_000_000, files=1), Shape(10_000_000, files=1)],
    "one hot key": [Shape(500_000, is_hot=True), Shape(5_000_000, is_hot=True)],
    "many days": [Shape(100_000, files=1, days=100), Shape(1_000_000, files=1, days=1_000)],
}


def make(shape: Shape, folder: Path) -> None:
    values = ", ".join(
        f"hash(range, {n}) % 1000 AS c{n}" if n % 2 else f"'text-' || hash(range, {n}) % 5000 AS c{n}"
        for n in range(shape.columns)
    )
    user = f"CASE WHEN {shape.is_hot} AND range % 10 > 0 THEN 0 ELSE hash(range, 'u') % {shape.events // 20} END"
    per_file = shape.events // shape.days // shape.files
    for number in range(shape.days * shape.files):
        day = FIRST_DAY + timedelta(number // shape.files)
        (folder / f"raw/{day}").mkdir(parents=True, exist_ok=True)
        rows = f"""SELECT range - (range % 100 = 1)::INT AS id, 't' || range // 2 % {shape.types} AS type,
            {user} AS who, epoch_ms(TIMESTAMP '{day}') + (hash(range) % 86400000)::BIGINT AS sent, {values}
            FROM range({number * per_file}, {(number + 1) * per_file})"""
        duckdb.execute(f"COPY ({rows}) TO '{folder}/raw/{day}/{number}.jsonl' (FORMAT json)")
    types = column_types(shape)
    lines = ['sources.app.path = "raw/{{ ds }}/*"', "parsers.sent_v1 { path = sent, type = timestamp, unit = ms }"]
    lines += [f"parsers.{name}_v1 {{ path = {name}, type = {kind} }}" for name, kind in types.items()]
    columns = ", ".join(f"{name} = {name}_v1" for name in [*types, "sent"])
    lines += [
        f"templates.all {{ source = app, time = sent, dedup.key = [id], sort = [who, sent], columns {{ {columns} }} }}"
    ]
    lines += [f"actions.t{n}_v1 = ${{templates.all}} {{ match.type = t{n} }}" for n in range(shape.types)]
    aggregates = "n { op = count, windows = [7d] }, total { op = sum, column = c1, windows = [7d] }"
    lines += [f"features.recent_v1 {{ key = [who], from = actions.t0_v1, aggregate {{ {aggregates} }} }}"]
    (folder / "icebrew.conf").write_text("\n".join(lines))


def column_types(shape: Shape) -> dict[str, str]:
    return {"id": "long", "who": "long"} | {f"c{n}": "long" if n % 2 else "string" for n in range(shape.columns)}


def with_duckdb(shape: Shape, project: Path) -> float:
    """A sorted zstd file for each type and day, and one of features for each day."""
    columns = column_types(shape) | {"type": "string", "sent": "long"}
    with tempfile.TemporaryDirectory(dir=project) as out, duckdb.connect() as database:
        events = f"""SELECT * REPLACE (epoch_ms(sent) AS sent), epoch_ms(sent)::DATE AS day
            FROM read_json('{project}/raw/*/*', format = 'nd', columns = {columns})
            QUALIFY row_number() OVER (PARTITION BY type, day, id) = 1 ORDER BY type, day, who, sent"""
        features = f"""SELECT who, day + back::INT AS day, sum(n) AS n, sum(total) AS total
            FROM (SELECT who, day, count(*) AS n, sum(c1) AS total
                FROM '{out}/events/type=t0/*/*.parquet' GROUP BY ALL),
            range(7) AS backs(back) WHERE day + back::INT < DATE '{FIRST_DAY}' + {shape.days}
            GROUP BY ALL ORDER BY 2, 1"""
        options = "FORMAT parquet, COMPRESSION zstd, PARTITION_BY"
        both = f"COPY ({events}) TO '{out}/events' ({options} (type, day));"
        both += f"COPY ({features}) TO '{out}/sets' ({options} day)"
        return seconds(lambda: database.execute(both))


class ShapeRace(Contest):
    def shapes(self) -> None:
        for name, sizes in SHAPES.items():
            for shape in sizes:
                self.shape(name, shape)

    def shape(self, name: str, shape: Shape) -> None:
        project = self.inputs.kept(f"shape-{'-'.join(map(str, shape))}", partial(make, shape))
        ours, theirs = [], []
        for _ in range(self.rounds):
            shutil.rmtree(project / "warehouse", ignore_errors=True)
            os.sync()
            ours.append(measured([self.inputs.icebrew, "-C", project, "run"]))
            theirs.append(with_duckdb(shape, project))
        peer, own, peak = median(theirs), median(it.seconds for it in ours), max(it.peak_mib for it in ours)
        print(
            f"| {name} | {shape.events:,} | {peer:.3g} s | {own:.3g} s | {peer / own:.2f}x | {peak:.0f} MiB |",
            flush=True,
        )
