"""Races of the table engine: planning, scans, row changes and the cost of a commit."""

import shutil
import struct
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from timing import Contest, seconds

SCANS = {
    "sum of a column": "SELECT sum(price) FROM {}",
    "filter on text": "SELECT count(*) FROM {} WHERE url LIKE '%/77%'",
    "group by": "SELECT country, count(DISTINCT device), avg(price) FROM {} GROUP BY country",
    "one key": "SELECT * FROM {} WHERE id = 1234567",
    "every column": "SELECT max(id), max(at), max(device), max(country), max(url), max(price) FROM {}",
}

EVENTS = """SELECT value AS id, to_timestamp(1767225600 + value * 864000 / {rows}) AS at,
    'device-' || (value * 7919 % 300007) AS device, 'c' || (value % 41) AS country,
    'https://shop.example/p/' || (value * 104729 % 1000003) AS url, (value * 31 % 9973) / 100.0 AS price
    FROM range({rows})"""


def catalog(project: Path) -> SqlCatalog:
    return SqlCatalog("icebrew", uri=f"sqlite:///{project}/warehouse/catalog.db")


class TableRace(Contest):
    def create(self, project: Path, sql: str) -> None:
        (project / "icebrew.conf").write_text("name = race\n")
        self.call(project, "sql", sql)

    def listed_files(self, project: Path, days: int) -> None:
        """Manifests for 500 files a day, with bounds for 12 columns. The files themselves are not there."""
        columns = ", ".join(f"c{number} BIGINT" for number in range(2, 13))
        self.create(project, f"CREATE TABLE race.t (day BIGINT, {columns}) PARTITIONED BY (day)")
        table, ids = catalog(project).load_table("race.t"), range(1, 13)
        for day in range(days):
            with table.transaction() as change, change.update_snapshot().fast_append() as append:
                for number in range(500 * day, 500 * (day + 1)):
                    file = DataFile.from_args(
                        content=DataFileContent.DATA,
                        file_path=f"{table.location()}/data/{number}.parquet",
                        file_format=FileFormat.PARQUET,
                        partition=Record(day),
                        record_count=10,
                        file_size_in_bytes=9000,
                        column_sizes=dict.fromkeys(ids, 700),
                        value_counts=dict.fromkeys(ids, 10),
                        null_value_counts=dict.fromkeys(ids, 0),
                        lower_bounds=dict.fromkeys(ids, struct.pack("<q", 10 * number)),
                        upper_bounds=dict.fromkeys(ids, struct.pack("<q", 10 * number + 9)),
                    )
                    file.spec_id = 0
                    append.append_data_file(file)

    def planning(self) -> None:
        for days in (10, 100):
            self.plan(days)

    def plan(self, days: int) -> None:
        project = self.inputs.kept(f"listed-{days}", lambda folder: self.listed_files(folder, days))
        self.report(
            f"planning {500 * days} files, PyIceberg",
            lambda: list(catalog(project).load_table("race.t").scan("c2 = 12345").plan_files()),
            lambda: self.call(project, "table", "explain", "race.t", "--where", "c2 = 12345"),
        )

    def events(self, rows: int) -> Path:
        sql = f"CREATE TABLE race.t PARTITIONED BY (days(at)) WRITE ORDERED BY id AS {EVENTS.format(rows=rows)}"
        return self.inputs.kept(f"events-{rows}", lambda folder: self.create(folder, sql))

    def scans(self) -> None:
        for rows in (3_000_000, 30_000_000):
            for name, query in SCANS.items():
                self.scan(f"{name}, {rows} rows", self.events(rows), query)

    def scan(self, label: str, project: Path, query: str) -> None:
        self.report(
            f"{label}, bare Parquet",
            lambda: self.call(project, "sql", query.format("'warehouse/race/t/data/*.parquet'")),
            lambda: self.call(project, "sql", query.format("race.t")),
            rounds=3 * self.rounds,
        )

    def changes(self) -> None:
        """Each engine deletes a row in a hundred, from a copy of its own."""
        with tempfile.TemporaryDirectory(dir=self.inputs.data) as scratch:
            project, files = Path(scratch), self.events(3_000_000) / "warehouse/race/t/data/*.parquet"
            for mode in ("merge-on-read", "copy-on-write"):
                shutil.rmtree(project / "warehouse", ignore_errors=True)
                layout = f"PARTITIONED BY (days(at)) TBLPROPERTIES ('write.delete.mode' = '{mode}')"
                self.create(project, ";".join(f"CREATE TABLE race.{name} {layout} AS FROM '{files}'" for name in "ab"))
                self.delete(project, mode)

    def delete(self, project: Path, mode: str) -> None:
        theirs, ours = iter(range(1, 100)), iter(range(1, 100))
        self.report(
            f"DELETE, {mode}, PyIceberg",
            lambda: catalog(project).load_table("race.a").delete(f"price < {next(theirs)}"),
            lambda: self.call(project, "sql", f"DELETE FROM race.b WHERE price < {next(ours)}"),
        )

    def commits(self) -> None:
        """5,000 inserts, with `maintain` after every 100. A session reports each commit as it lands."""
        with tempfile.TemporaryDirectory(dir=self.inputs.data) as scratch:
            project, times, upkeep = Path(scratch), [], []
            self.create(project, "CREATE TABLE race.t (id BIGINT, note STRING)")
            for first in range(0, 5000, 100):
                script = "USE race;" + "".join(f"INSERT INTO t VALUES ({n}, 'x');" for n in range(first, first + 100))
                command = [str(self.inputs.icebrew), "-C", scratch, "sql", script]
                with subprocess.Popen(command, stderr=subprocess.PIPE) as session:
                    times += [end - start for start, end in pairwise(time.perf_counter() for _ in session.stderr or [])]
                if session.returncode != 0:
                    raise RuntimeError("an insert failed")
                upkeep.append(seconds(lambda: self.call(project, "maintain")))
            early, late = median(times[40:60]), median(times[-20:])
            figures = f"{1000 * early:.1f} ms | 5,000th {1000 * late:.1f} ms | {late / early:.2f}x"
            print(f"| 50th commit | {figures} | maintain {median(upkeep[-10:]):.2f} s |")
