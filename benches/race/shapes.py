"""Inputs of unusual shapes, and the SQL in which DuckDB does the same work without tables."""

import json
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

import duckdb

FIRST_DAY = date(2024, 1, 1)
WRITE = "FORMAT parquet, COMPRESSION zstd, PARTITION_BY"


class Shape(NamedTuple):
    events: int
    columns: int = 6
    types: int = 1
    files: int = 4
    """On each day."""
    days: int = 1
    is_hot: bool = False
    """Whether nine in ten events are one user's."""

    @staticmethod
    def of(project: Path) -> "Shape":
        return Shape(*json.loads((project / "shape.json").read_text()))

    def column_types(self) -> dict[str, str]:
        return {"id": "long", "who": "long"} | {f"c{n}": "long" if n % 2 else "string" for n in range(self.columns)}

    def make(self, folder: Path) -> None:
        values = ", ".join(
            f"hash(range, {n}) % 1000 AS c{n}" if n % 2 else f"'text-' || hash(range, {n}) % 5000 AS c{n}"
            for n in range(self.columns)
        )
        user = f"CASE WHEN {self.is_hot} AND range % 10 > 0 THEN 0 ELSE hash(range, 'u') % {self.events // 20} END"
        per_file = self.events // self.days // self.files
        for number in range(self.days * self.files):
            day = FIRST_DAY + timedelta(number // self.files)
            (folder / f"raw/{day}").mkdir(parents=True, exist_ok=True)
            rows = f"""SELECT range - (range % 100 = 1)::INT AS id, 't' || range // 2 % {self.types} AS type,
                {user} AS who, epoch_ms(TIMESTAMP '{day}') + (hash(range) % 86400000)::BIGINT AS sent, {values}
                FROM range({number * per_file}, {(number + 1) * per_file})"""
            duckdb.execute(f"COPY ({rows}) TO '{folder}/raw/{day}/{number}.jsonl' (FORMAT json)")
        (folder / "icebrew.conf").write_text(self.project_file())
        (folder / "shape.json").write_text(json.dumps(self))

    def project_file(self) -> str:
        types = self.column_types()
        columns = ", ".join(f"{name} = {name}_v1" for name in [*types, "sent"])
        aggregates = "n { op = count, windows = [7d] }, total { op = sum, column = c1, windows = [7d] }"
        lines = [
            'sources.app.path = "raw/{{ ds }}/*"',
            "parsers.sent_v1 { path = sent, type = timestamp, unit = ms }",
            *(f"parsers.{name}_v1 {{ path = {name}, type = {kind} }}" for name, kind in types.items()),
            "templates.all { source = app, time = sent, dedup.key = [id], sort = [who, sent] }",
            f"templates.all.columns {{ {columns} }}",
            *(f"actions.t{n}_v1 = ${{templates.all}} {{ match.type = t{n} }}" for n in range(self.types)),
            f"features.recent_v1 {{ key = [who], from = actions.t0_v1, aggregate {{ {aggregates} }} }}",
        ]
        return "\n".join(lines)

    def events_sql(self, project: Path, out: Path) -> str:
        """A sorted file for each type and day."""
        columns = self.column_types() | {"type": "string", "sent": "long"}
        return f"""COPY (SELECT * REPLACE (epoch_ms(sent) AS sent), epoch_ms(sent)::DATE AS day
                FROM read_json('{project}/raw/*/*', format = 'nd', columns = {columns})
                QUALIFY row_number() OVER (PARTITION BY type, day, id) = 1 ORDER BY type, day, who, sent)
            TO '{out}/events' ({WRITE} (type, day));"""

    def features_sql(self, events: str, day: str, out: Path) -> str:
        """A sorted file for each day, from the files `events`."""
        return f"""COPY (SELECT who, day + back::INT AS day, sum(n) AS n, sum(total) AS total
                FROM (SELECT who, {day} AS day, count(*) AS n, sum(c1) AS total FROM '{events}' GROUP BY ALL),
                range(7) AS backs(back) WHERE day + back::INT < DATE '{FIRST_DAY}' + {self.days}
                GROUP BY ALL ORDER BY 2, 1)
            TO '{out}/sets' ({WRITE} day)"""


SHAPES = {
    "500 columns": [Shape(10_000, columns=500), Shape(100_000, columns=500)],
    "200 event types": [Shape(200_000, types=200), Shape(2_000_000, types=200)],
    "1,000 and 10,000 tiny files": [Shape(20_000, files=1_000), Shape(200_000, files=10_000)],
    "one file": [Shape(1_000_000, files=1), Shape(10_000_000, files=1)],
    "one hot key": [Shape(500_000, is_hot=True), Shape(5_000_000, is_hot=True)],
    "100 and 1,000 days": [Shape(100_000, files=1, days=100), Shape(1_000_000, files=1, days=1_000)],
}
